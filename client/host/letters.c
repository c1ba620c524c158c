#include "bulla/host/letters.h"

#include <sodium/crypto_sign_ed25519.h>

bool bulla_letter_public(uint8_t box_key[BULLA_KEY_SIZE],
                         const uint8_t public_key[BULLA_PUBLIC_KEY_SIZE])
{
    return crypto_sign_ed25519_pk_to_curve25519(box_key, public_key) == 0;
}

void bulla_letter_secret(uint8_t box_key[BULLA_KEY_SIZE],
                         const uint8_t secret_key[BULLA_SECRET_KEY_SIZE])
{
    crypto_sign_ed25519_sk_to_curve25519(box_key, secret_key);
}
