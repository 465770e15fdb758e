/*
 * Registered memory, and patterns that show where each byte in it came from.
 *
 * There is one endless pattern, and a seed is a place in it: seed + n is what seed has n bytes on.
 * No byte of it is BLANK. A device reaches memory as DMA does, in an order that ThreadSanitizer
 * cannot see when it passes through another process; so tests touch payloads only through here.
 */
#pragma once

#include "support/objects.h"

#define BLANK 0xee
#define PAGE page_size()

#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define ALL_RIGHTS (IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS)

#define AS_DMA __attribute__((no_sanitize("thread"), noinline))

struct remote {
	uint64_t address;
	uint64_t rkey; /* Wide, so that there is no padding to send uninitialised. */
};

struct buffer {
	uint8_t *bytes;
	size_t size;
	struct ibv_mr *mr;
};

size_t page_size(void);

/* Blank pages between two inaccessible ones. They stay until the process ends. */
uint8_t *map_blank(size_t size);

/* Blank and page-aligned, with all rights in the default PD unless said otherwise. */
struct buffer make_buffer(size_t size);
struct buffer make_buffer_in(struct ibv_pd *pd, size_t size, unsigned access);
struct buffer make_filled_buffer(size_t size, uint64_t seed);
struct buffer register_buffer(struct ibv_pd *pd, void *bytes, size_t size, unsigned access);
void free_buffer(struct buffer buffer);

struct ibv_sge part(struct buffer buffer, size_t offset, size_t length);
struct ibv_sge whole(struct buffer buffer);

struct remote remote_of(struct buffer buffer);
struct remote at(struct remote remote, size_t offset);

/* Every end calls these, and gets the responder's. */
struct remote responders(struct remote remote);
struct remote responders_buffer(struct buffer buffer);

uint8_t pattern_byte(uint64_t seed);
void fill(void *bytes, size_t length, uint64_t seed);
void blank(void *bytes, size_t length);
uint8_t load_byte(const void *address);
uint64_t load_word(const void *address);
void store_word(void *address, uint64_t value);
void copy_bytes(void *to, const void *from, size_t length);

void expect_pattern(const void *bytes, size_t length, uint64_t seed);
void expect_blank(const void *bytes, size_t length);
void expect_bytes(const void *bytes, const void *wanted, size_t length);

/* The pattern is at @offset, and the rest of @buffer is blank. */
void expect_only(struct buffer buffer, size_t offset, size_t length, uint64_t seed);
void expect_untouched(struct buffer buffer);

/* Waits, without a verbs call, for the last byte of a pattern. */
void await_last_byte(const void *bytes, size_t length, uint64_t seed);
