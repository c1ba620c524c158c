#include "bulla/host/boxes.h"

#include <sodium/crypto_aead_xchacha20poly1305.h>
#include <sodium/crypto_box.h>
#include <sodium/crypto_pwhash.h>
#include <sodium/crypto_scalarmult.h>
#include <sodium/randombytes.h>

#define NONCE_SIZE crypto_aead_xchacha20poly1305_ietf_NPUBBYTES
#define TAG_SIZE crypto_aead_xchacha20poly1305_ietf_ABYTES

_Static_assert(BULLA_SALT_SIZE == crypto_pwhash_SALTBYTES, "salt");
_Static_assert(BULLA_BOX_OVERHEAD == NONCE_SIZE + TAG_SIZE, "box");
_Static_assert(BULLA_SEALED_OVERHEAD == crypto_box_SEALBYTES, "sealed box");

bool bulla_stretch(uint8_t key[BULLA_KEY_SIZE], const char *passphrase, size_t size,
                   const uint8_t salt[BULLA_SALT_SIZE], uint32_t passes, size_t memory)
{
    return crypto_pwhash(key, BULLA_KEY_SIZE, passphrase, size, salt, passes, memory,
                         crypto_pwhash_ALG_ARGON2ID13) == 0;
}

void bulla_box_close(uint8_t *box, const uint8_t *plain, size_t size,
                     const uint8_t key[BULLA_KEY_SIZE])
{
    randombytes_buf(box, NONCE_SIZE);
    crypto_aead_xchacha20poly1305_ietf_encrypt(box + NONCE_SIZE, NULL, plain, size, NULL, 0, NULL,
                                               box, key);
}

bool bulla_box_open(uint8_t *plain, const uint8_t *box, size_t size,
                    const uint8_t key[BULLA_KEY_SIZE])
{
    return crypto_aead_xchacha20poly1305_ietf_decrypt(plain, NULL, NULL, box + NONCE_SIZE,
                                                      size + TAG_SIZE, NULL, 0, box, key) == 0;
}

void bulla_recipient(uint8_t public_key[BULLA_KEY_SIZE], const uint8_t secret[BULLA_KEY_SIZE])
{
    crypto_scalarmult_base(public_key, secret);
}

bool bulla_sealed_close(uint8_t *box, const uint8_t *plain, size_t size,
                        const uint8_t public_key[BULLA_KEY_SIZE])
{
    return crypto_box_seal(box, plain, size, public_key) == 0;
}

bool bulla_sealed_open(uint8_t *plain, const uint8_t *box, size_t size,
                       const uint8_t secret[BULLA_KEY_SIZE])
{
    uint8_t public_key[BULLA_KEY_SIZE];

    bulla_recipient(public_key, secret);
    return crypto_box_seal_open(plain, box, size + BULLA_SEALED_OVERHEAD, public_key, secret) == 0;
}
