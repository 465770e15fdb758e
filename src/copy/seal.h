/* Protects the messages of one direction of one connection. Does no I/O. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ADV_CP_TAG_SIZE 16

/* Made for one attempt to connect, and handed to both ends through ssh. */
struct adv_cp_secret {
	uint8_t key[32];
	uint64_t seed; /* Of every XXH3. It is apart from the key because XXH3 does not hide it. */
};

struct adv_cp_seal {
	struct evp_cipher_ctx_st *cipher;
	uint64_t seed;
	uint64_t sequence;
	uint32_t direction;
	bool encrypts;
};

/* Before any use of OpenSSL, which can crash if it is refused memory: the process ends instead. */
void adv_cp_guard_openssl(void);

/* The two ends use the same @direction, 0 or 1, for the same messages. */
void adv_cp_seal_init(struct adv_cp_seal *seal, const struct adv_cp_secret *secret,
		      uint32_t direction, bool encrypts);
void adv_cp_seal_destroy(struct adv_cp_seal *seal);

/* Works in place, and puts the tag after the @length bytes. */
void adv_cp_seal(struct adv_cp_seal *seal, uint8_t *message, size_t length);

/* The reverse. False unless this is, unchanged, the next message that the other end sealed. */
bool adv_cp_unseal(struct adv_cp_seal *seal, uint8_t *message, size_t length);
