/*
 * AES-256-GCM, with the direction and the message's number as its nonce. A key serves one
 * connection, so no nonce recurs; and a message that is lost, repeated, moved or reflected fails
 * its tag.
 *
 * Without encryption the tag is an XXH3-128, seeded by the same two numbers. The first message of
 * each direction is encrypted regardless: that is how an end proves that it belongs to the copy.
 */
#include "copy/seal.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "copy/tell.h"
#include "copy/xxh3.h"

static void release(void *block, const char *file, int line)
{
	(void)file;
	(void)line;
	free(block);
}

static void *reallocate(void *block, size_t size, const char *file, int line)
{
	if (size)
		return adv_cp_allocated(realloc(block, size));
	release(block, file, line);
	return NULL;
}

static void *allocate(size_t size, const char *file, int line)
{
	return reallocate(NULL, size, file, line);
}

void adv_cp_guard_openssl(void)
{
	CRYPTO_set_mem_functions(allocate, reallocate, release);
}

static void require(bool succeeded)
{
	if (!succeeded)
		adv_cp_abort("OpenSSL does not provide AES-256-GCM");
}

void adv_cp_seal_init(struct adv_cp_seal *seal, const struct adv_cp_secret *secret,
		      uint32_t direction, bool encrypts)
{
	*seal = (struct adv_cp_seal){ .cipher = adv_cp_allocated(EVP_CIPHER_CTX_new()),
				      .seed = secret->seed,
				      .direction = direction,
				      .encrypts = encrypts };
	require(EVP_EncryptInit_ex(seal->cipher, EVP_aes_256_gcm(), NULL, secret->key, NULL));
}

void adv_cp_seal_destroy(struct adv_cp_seal *seal)
{
	EVP_CIPHER_CTX_free(seal->cipher);
}

static bool uses_cipher(const struct adv_cp_seal *seal)
{
	return seal->encrypts || seal->sequence == 0;
}

static bool run_cipher(struct adv_cp_seal *seal, uint8_t *message, int length, bool sealing)
{
	EVP_CIPHER_CTX *cipher = seal->cipher;
	uint8_t *tag = message + length;
	uint8_t nonce[12];
	int written;

	memcpy(nonce, &seal->direction, sizeof(seal->direction));
	memcpy(nonce + sizeof(seal->direction), &seal->sequence, sizeof(seal->sequence));
	seal->sequence++;
	return EVP_CipherInit_ex(cipher, NULL, NULL, NULL, nonce, sealing) &&
	       EVP_CipherUpdate(cipher, message, &written, message, length) &&
	       (sealing ||
		EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, ADV_CP_TAG_SIZE, tag)) &&
	       EVP_CipherFinal_ex(cipher, tag, &written) &&
	       (!sealing ||
		EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, ADV_CP_TAG_SIZE, tag));
}

static XXH128_hash_t run_hash(struct adv_cp_seal *seal, const uint8_t *message, size_t length)
{
	uint64_t place = 2 * seal->sequence++ + seal->direction;

	return XXH3_128bits_withSeed(message, length, seal->seed + place);
}

void adv_cp_seal(struct adv_cp_seal *seal, uint8_t *message, size_t length)
{
	if (uses_cipher(seal)) {
		require(run_cipher(seal, message, (int)length, true));
		return;
	}

	XXH128_hash_t hash = run_hash(seal, message, length);

	memcpy(message + length, &hash, ADV_CP_TAG_SIZE);
}

bool adv_cp_unseal(struct adv_cp_seal *seal, uint8_t *message, size_t length)
{
	if (uses_cipher(seal))
		return run_cipher(seal, message, (int)length, false);

	XXH128_hash_t hash = run_hash(seal, message, length);

	return memcmp(message + length, &hash, ADV_CP_TAG_SIZE) == 0;
}
