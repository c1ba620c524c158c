#include "bulla/host/sign.h"

#include <sodium/core.h>
#include <sodium/crypto_sign_ed25519.h>

bool bulla_start(void)
{
    return sodium_init() >= 0;
}

void bulla_signing_key(uint8_t secret_key[BULLA_SECRET_KEY_SIZE],
                       const uint8_t seed[BULLA_KEY_SIZE])
{
    uint8_t public_key[BULLA_PUBLIC_KEY_SIZE];

    crypto_sign_ed25519_seed_keypair(public_key, secret_key, seed);
}

void bulla_sign(uint8_t signature[BULLA_SIGNATURE_SIZE], const uint8_t hash[BULLA_HASH_SIZE],
                const uint8_t secret_key[BULLA_SECRET_KEY_SIZE])
{
    crypto_sign_ed25519_detached(signature, NULL, hash, BULLA_HASH_SIZE, secret_key);
}

bool bulla_signed(const uint8_t signature[BULLA_SIGNATURE_SIZE],
                  const uint8_t hash[BULLA_HASH_SIZE],
                  const uint8_t public_key[BULLA_PUBLIC_KEY_SIZE])
{
    return crypto_sign_ed25519_verify_detached(signature, hash, BULLA_HASH_SIZE, public_key) == 0;
}
