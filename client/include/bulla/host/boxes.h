/* What protects keys at rest and in transit: Argon2id, secret boxes and sealed boxes. */
#ifndef BULLA_HOST_BOXES_H
#define BULLA_HOST_BOXES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/keys.h"

#define BULLA_SALT_SIZE 16
#define BULLA_BOX_OVERHEAD 40
#define BULLA_SEALED_OVERHEAD 48

/* Argon2id 1.3 with one lane, over `memory` bytes. Fails if that much cannot be had. */
BULLA_CHECKED bool bulla_stretch(uint8_t key[BULLA_KEY_SIZE], const char *passphrase, size_t size,
                                 const uint8_t salt[BULLA_SALT_SIZE], uint32_t passes,
                                 size_t memory);

/* A box is a random nonce, then XChaCha20-Poly1305. `size` is always that of the plaintext. */
void bulla_box_close(uint8_t *box, const uint8_t *plain, size_t size,
                     const uint8_t key[BULLA_KEY_SIZE]);
BULLA_CHECKED bool bulla_box_open(uint8_t *plain, const uint8_t *box, size_t size,
                                  const uint8_t key[BULLA_KEY_SIZE]);

/* The X25519 key that boxes are sealed to. */
void bulla_recipient(uint8_t public_key[BULLA_KEY_SIZE], const uint8_t secret[BULLA_KEY_SIZE]);

/* libsodium's sealed box, which says nothing of its sender. Closing refuses a key of low order. */
BULLA_CHECKED bool bulla_sealed_close(uint8_t *box, const uint8_t *plain, size_t size,
                                      const uint8_t public_key[BULLA_KEY_SIZE]);
BULLA_CHECKED bool bulla_sealed_open(uint8_t *plain, const uint8_t *box, size_t size,
                                     const uint8_t secret[BULLA_KEY_SIZE]);

#endif
