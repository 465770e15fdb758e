/*
 * Mapped files and on-demand regions. Only the kernel touches them, as the buffer of a pread(2) or
 * pwrite(2), so that a fault is an error and not a signal.
 *
 * The other side of that call is the memfd that the bytes are in, if that is a conduit, and
 * otherwise a small memfd of our own. This is one copy more than process_vm_readv(2) on ourselves
 * would make, and yet faster: nothing is pinned, and it is memcpy that moves the lines of a ring
 * between cores, which the kernel's page-by-page copy does slowly.
 */
#include "memory/fragile.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "base/lock.h"
#include "base/sync.h"
#include "base/sys.h"
#include "explain/explain.h"
#include "memory/conduit.h"
#include "memory/kind.h"

#define BOUNCE_PIECE ((size_t)64 * ADV_KIB)
#define BOUNCE_SIZE (BOUNCE_PIECE + ADV_TAIL_SIZE) /* The tail comes in one piece. */
#define SHORTEST_UNBOUNCED 256 /* A shorter piece is copied faster than its padding is skipped. */

/* Under the device lock */
static struct {
	int fd;
	void *bytes;
} bounce = { .fd = -1 };

static void close_bounce(void)
{
	adv_sys_munmap(bounce.bytes, BOUNCE_SIZE);
	adv_sys_close(&bounce.fd);
	bounce.bytes = NULL;
}

static ADV_COLD bool open_bounce(void)
{
	static struct adv_fork_hook fork_hook = { .in_child = close_bounce };

	adv_on_fork(&fork_hook);
	bounce.fd = (int)ADV_SYSCALL(memfd_create, "adverb-bounce", MFD_CLOEXEC);
	if (bounce.fd >= 0 && ADV_SYSCALL(ftruncate, bounce.fd, BOUNCE_SIZE) == 0)
		bounce.bytes = adv_sys_mmap(NULL, BOUNCE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
					    bounce.fd);
	if (bounce.bytes) {
		ADV_SYSCALL(fcntl, bounce.fd, F_SETFL, O_NOATIME);
		return true;
	}
	adv_explain_resource(-errno, "a buffer for copying mapped files");
	close_bounce();
	return false;
}

static bool fragile_read(void *to, const void *from, size_t size)
{
	struct adv_conduit_place place = adv_conduit_find(to, size);

	if (place.fd >= 0)
		return ADV_SYSCALL(pwrite64, place.fd, from, size, place.offset) == (long)size;
	if (!bounce.bytes && !open_bounce())
		return false;
	for (size_t done = 0, piece; done < size; done += piece) {
		piece = ADV_MIN(size - done, BOUNCE_PIECE);
		if (ADV_SYSCALL(pwrite64, bounce.fd, (const char *)from + done, piece, 0L) !=
		    (long)piece)
			return false;
		memcpy((char *)to + done, bounce.bytes, piece);
	}
	return true;
}

static bool store(char *to, struct adv_conduit_place from, size_t size)
{
	return ADV_SYSCALL(pread64, from.fd, to, size, from.offset) == (long)size;
}

/* Returns how many bytes were stored. */
static long store_in_order(const struct iovec *parts, unsigned count, struct adv_conduit_place from)
{
#ifdef __x86_64__
	/* Only x86 keeps the stores of one system call's parts in order. */
	if (count > 1)
		return ADV_SYSCALL(preadv, from.fd, parts, count, from.offset, 0L);
#endif
	off_t start = from.offset;

	for (unsigned i = 0; i < count && store(parts[i].iov_base, from, parts[i].iov_len); i++) {
		atomic_thread_fence(memory_order_release);
		from.offset += (off_t)parts[i].iov_len;
	}
	return from.offset - start;
}

/* Returns how many @parts that makes. */
static unsigned split_off_tail(struct iovec parts[2], char *to, size_t size)
{
	size_t body = size - ADV_MIN(size, ADV_TAIL_SIZE);

	parts[0] = (struct iovec){ to, body };
	parts[body > 0] = (struct iovec){ to + body, size - body };
	return 1 + (body > 0);
}

static bool store_tail_last(char *to, struct adv_conduit_place from, size_t size)
{
	struct iovec parts[2];

	return store_in_order(parts, split_off_tail(parts, to, size), from) == (long)size;
}

static bool fragile_write(void *to, const void *from, size_t size)
{
	struct adv_conduit_place place = adv_conduit_find(from, size);
	size_t done = 0;

	if (place.fd >= 0)
		return store_tail_last(to, place, size);
	if (!bounce.bytes && !open_bounce())
		return false;
	place = (struct adv_conduit_place){ bounce.fd };
	for (; size - done > BOUNCE_SIZE; done += BOUNCE_PIECE) {
		memcpy(bounce.bytes, (const char *)from + done, BOUNCE_PIECE);
		if (!store((char *)to + done, place, BOUNCE_PIECE))
			return false;
	}
	memcpy(bounce.bytes, (const char *)from + done, size - done);
	return store_tail_last((char *)to + done, place, size - done);
}

bool adv_fragile_add(struct adv_fragile_pieces *pieces, void *place, void *buffer, uint32_t size)
{
	if (pieces->count == ADV_FRAGILE_PIECES || size > BOUNCE_SIZE - pieces->size)
		return false;
	pieces->piece[pieces->count++] = (struct adv_fragile_piece){ place, buffer, size };
	pieces->size += size;
	return true;
}

/* Where the kernel finds the other side of some pieces, one after the other. */
struct staging {
	struct adv_conduit_place place;
	uint32_t alignment; /* Of each piece */
	bool bounces;
};

/* Pieces that follow each other in a conduit, as a ring's do, need no copy through the bounce. */
static bool stage(const struct adv_fragile_pieces *pieces, struct staging *staging)
{
	const struct adv_fragile_piece *piece = pieces->piece;
	char *next = piece->buffer;
	unsigned i = 0;

	while (i < pieces->count && piece[i].buffer == next && piece[i].size >= SHORTEST_UNBOUNCED)
		next += adv_align_up(piece[i++].size, ADV_CACHE_LINE);
	if (i == pieces->count) {
		*staging = (struct staging){ adv_conduit_find(piece->buffer, pieces->size),
					     ADV_CACHE_LINE };
		if (staging->place.fd >= 0)
			return true;
	}
	if (!bounce.bytes && !open_bounce())
		return false;
	*staging = (struct staging){ { bounce.fd }, 1, true };
	return true;
}

/* Adds a part for what lies between a piece of @size and the next. Returns how many it added. */
static unsigned pad(struct iovec *part, const struct staging *staging, uint32_t size, void *filler)
{
	*part = (struct iovec){ filler, adv_align_up(size, staging->alignment) - size };
	return part->iov_len > 0;
}

/* How many of the pieces @copied bytes cover; none if that is an error. */
static unsigned count_complete(const struct adv_fragile_pieces *pieces,
			       const struct staging *staging, long copied)
{
	unsigned count = 0;

	while (count < pieces->count && copied >= pieces->piece[count].size)
		copied -= (long)adv_align_up(pieces->piece[count++].size, staging->alignment);
	return count;
}

unsigned adv_fragile_read_pieces(const struct adv_fragile_pieces *pieces)
{
	static char zeros[ADV_CACHE_LINE];
	const struct adv_fragile_piece *piece = pieces->piece;
	struct iovec parts[2 * ADV_FRAGILE_PIECES];
	struct staging staging;
	unsigned count = 0;

	if (!stage(pieces, &staging))
		return 0;
	for (unsigned i = 0; i < pieces->count; i++) {
		if (i)
			count += pad(parts + count, &staging, piece[i - 1].size, zeros);
		parts[count++] = (struct iovec){ piece[i].place, piece[i].size };
	}

	unsigned complete = count_complete(
		pieces, &staging,
		ADV_SYSCALL(pwritev, staging.place.fd, parts, count, staging.place.offset, 0L));

	for (unsigned i = 0, at = 0; staging.bounces && i < complete; at += piece[i++].size)
		adv_copy(piece[i].buffer, (char *)bounce.bytes + at, piece[i].size);
	return complete;
}

unsigned adv_fragile_write_pieces(const struct adv_fragile_pieces *pieces)
{
	const struct adv_fragile_piece *piece = pieces->piece;
	struct iovec parts[3 * ADV_FRAGILE_PIECES];
	char unwanted[ADV_CACHE_LINE];
	struct staging staging;
	unsigned count = 0;

	if (!stage(pieces, &staging))
		return 0;
	for (unsigned i = 0, at = 0; i < pieces->count; at += piece[i++].size) {
		if (staging.bounces)
			adv_copy((char *)bounce.bytes + at, piece[i].buffer, piece[i].size);
		if (i)
			count += pad(parts + count, &staging, piece[i - 1].size, unwanted);
		count += split_off_tail(parts + count, piece[i].place, piece[i].size);
	}
	return count_complete(pieces, &staging, store_in_order(parts, count, staging.place));
}

/* Makes a word present and writable. */
static bool touch(void *address)
{
	uint32_t nobody = 0;

	/* The kernel adds zero to the word, atomically, and wakes nobody. */
	return ADV_SYSCALL(futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0L, address,
			   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0)) >= 0;
}

/*
 * The page can still go between the two steps. Copies by the kernel would not be atomic among
 * processes that share the file; docs/memory.md has the other ways that fail.
 */
static bool fragile_atomic(void *word, const struct adv_atomic *atomic, uint64_t *old)
{
	return touch(word) && adv_plain_memory.atomic(word, atomic, old);
}

/* It was mapped under an on-demand region, too late for writes to it to have been flushed. */
static int refuse_devdax(void *address, size_t size)
{
	(void)address;
	(void)size;
	return -ENODEV;
}

static int fragile_flush(void *address, size_t size)
{
	return adv_sync_files(address, size, refuse_devdax);
}

static bool is_file(const struct adv_mapping *mapping)
{
	return mapping->file_backed;
}

const struct adv_memory_ops adv_fragile_memory = {
	.claims_mapping = is_file,
	.read = fragile_read,
	.write = fragile_write,
	.atomic = fragile_atomic,
	.flush = fragile_flush,
	.direct_read = true,
	.direct_write = true,
};
