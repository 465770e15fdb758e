/*
 * A program built with gcc's AddressSanitizer refuses to start behind any preload, lest that
 * preload hide its allocator. We define no allocator, and our hooks pass their calls on to the
 * sanitizer's. ASAN_OPTIONS, and a program's own definition of this function, both take precedence.
 */
#include "preload/hook.h"

ADV_HOOK(const char *, __asan_default_options, void)
{
	return "verify_asan_link_order=0";
}
