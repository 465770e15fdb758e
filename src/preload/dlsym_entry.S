/*
 * dlsym() and dlvsym() tell from their return address who is asking, which decides what RTLD_NEXT
 * and RTLD_DEFAULT mean. So the hooks must reach libc by a jump, and C cannot promise one. Each
 * entry asks dlsym.c where to go, and jumps there with the caller's arguments and return address.
 */

#if defined(__x86_64__)

#include <cet.h>

.macro choose_and_jump chooser
	_CET_ENDBR
	sub	$24, %rsp
	.cfi_adjust_cfa_offset 24
	mov	%rdi, (%rsp)
	mov	%rsi, 8(%rsp)
	mov	%rdx, 16(%rsp)
	call	\chooser
	mov	(%rsp), %rdi
	mov	8(%rsp), %rsi
	mov	16(%rsp), %rdx
	add	$24, %rsp
	.cfi_adjust_cfa_offset -24
	jmp	*%rax
.endm

#elif defined(__aarch64__)

.macro choose_and_jump chooser
	hint	34 /* bti c */
	stp	x29, x30, [sp, -48]!
	.cfi_def_cfa_offset 48
	.cfi_offset x29, -48
	.cfi_offset x30, -40
	mov	x29, sp
	stp	x0, x1, [sp, 16]
	str	x2, [sp, 32]
	bl	\chooser
	mov	x16, x0
	ldp	x0, x1, [sp, 16]
	ldr	x2, [sp, 32]
	ldp	x29, x30, [sp], 48
	.cfi_restore x29
	.cfi_restore x30
	.cfi_def_cfa_offset 0
	br	x16
.endm

#else
#error "adverb supports x86-64 and aarch64"
#endif

.macro entry name, chooser
	.globl	\name
	.type	\name, %function
	.p2align 4
\name:
	.cfi_startproc
	choose_and_jump \chooser
	.cfi_endproc
	.size	\name, . - \name
.endm

	.text
	entry dlsym, adv_choose_dlsym
	entry dlvsym, adv_choose_dlvsym

	.section .note.GNU-stack, "", %progbits
