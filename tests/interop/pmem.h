/* The persistent memory of `kernel-lab --pmem`. Each end gets a part of its own. */
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "files/common.h"

#define SIZE (2 * MIB) /* What devdax is aligned to */

static inline int open_fsdax(void)
{
	char path[32];

	snprintf(path, sizeof(path), "/mnt/pmem/%u", rank());

	int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);

	expect_ok(ftruncate(fd, SIZE));
	return fd;
}

/* Only DAX accepts MAP_SYNC. */
static inline uint8_t *map_fsdax(void *at)
{
	return map_file(at, SIZE, MAP_SHARED_VALIDATE | MAP_SYNC, open_fsdax());
}

static inline uint8_t *map_devdax(void *at)
{
	void *bytes = mmap(at, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | (at ? MAP_FIXED : 0),
			   open("/dev/dax", O_RDWR), (off_t)(rank() * SIZE));

	expect(bytes != MAP_FAILED);
	return bytes;
}
