/* Ed25519 for the manifest, and libsodium's start-up. */
#ifndef BULLA_HOST_SIGN_H
#define BULLA_HOST_SIGN_H

#include <stdbool.h>
#include <stdint.h>

#include "bulla/seal.h"

/* Chooses the fastest implementations that the processor has. */
BULLA_CHECKED bool bulla_start(void);

/* The second half of a secret key is its public key. */
void bulla_signing_key(uint8_t secret_key[BULLA_SECRET_KEY_SIZE],
                       const uint8_t seed[BULLA_KEY_SIZE]);

void bulla_sign(uint8_t signature[BULLA_SIGNATURE_SIZE], const uint8_t hash[BULLA_HASH_SIZE],
                const uint8_t secret_key[BULLA_SECRET_KEY_SIZE]);

BULLA_CHECKED bool bulla_signed(const uint8_t signature[BULLA_SIGNATURE_SIZE],
                                const uint8_t hash[BULLA_HASH_SIZE],
                                const uint8_t public_key[BULLA_PUBLIC_KEY_SIZE]);

#endif
