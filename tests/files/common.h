/* Mapped files, FLUSH as rdma-core 45 spells it, and a way to watch the device's msync(2) calls. */
#pragma once

#include <sys/mman.h>

#include "local/process.h"

#define ACCESS_FLUSH_GLOBAL (1U << 8)
#define ACCESS_FLUSH_PERSISTENT (1U << 9)
#define DURABLE_RIGHTS (ALL_RIGHTS | ACCESS_FLUSH_GLOBAL | ACCESS_FLUSH_PERSISTENT)
#define QP_EX_WITH_FLUSH (1U << 11)

enum {
	FLUSH_GLOBAL = 1,
	FLUSH_PERSISTENT = 2,
};

enum {
	FLUSH_RANGE,
	FLUSH_MR,
};

/* A sparse file in the working directory that has no name. */
int make_file(size_t size);
/* The same, but the test is skipped if that directory is in memory. */
int make_disk_file(size_t size);
/* Writable, at @at unless that is NULL. */
uint8_t *map_file(void *at, size_t size, int flags, int fd);
/* Blank, in a shared mapping of a new file, with DURABLE_RIGHTS. */
struct buffer make_file_buffer(size_t size);

/* Both ends call this, with buffers of one size: every operation goes to and from them. */
void exercise(struct buffer buffer);

/* Both ends call this first: from then on the kernel copies straight between files and the ring. */
void open_conduits(void);

/* Both ends call this: a WRITE to @lost, memory of the responder that faults, fails cleanly. */
void expect_write_to_fault(struct remote lost, size_t length);

/* Both ends call this. The QP can also FLUSH and ATOMIC_WRITE. */
struct ibv_qp *flushing_qp(void);

struct flush {
	struct remote remote;
	size_t length;
	uint8_t type, level;
	uint32_t srq_number; /* On XRC */
	enum ibv_wc_status status;
};

#define FLUSH(...) ((struct flush){ .type = FLUSH_PERSISTENT, __VA_ARGS__ })

int try_post_flush(struct ibv_qp *qp, struct flush flush);
void expect_flushed(struct ibv_qp *qp, enum ibv_wc_status status);
void perform_flush(struct ibv_qp *qp, struct flush flush);
void perform_atomic_write(struct ibv_qp *qp, struct remote remote, uint64_t value);

struct sync {
	uint64_t id, start, length;
};

/* Before the device is opened: from now on each msync() waits for release_sync(). */
void hold_syncs(void);
struct sync next_sync(void);
/* Waits for the next call, which must be for exactly the pages of this range. Returns its id. */
uint64_t expect_sync(const void *bytes, size_t length);
/* Lets the call go on, or makes it fail with @error. */
void release_sync(uint64_t id, int error);
void expect_no_sync(void);

/* Both ends call this: the requester's @qp completes nothing until the range has been synced. */
void expect_sync_before_completion(struct ibv_qp *qp, const void *bytes, size_t length);
