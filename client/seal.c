#include "bulla/seal.h"

#include <sodium/crypto_sign_ed25519.h>

#include "bulla/merkle.h"
#include "bulla/record.h"
#include "bytes.h"

_Static_assert(sizeof(bulla_seal) == BULLA_SEAL_SIZE, "a seal has no padding");

bulla_status bulla_seal_parse(bulla_seal *seal, const uint8_t *bytes, size_t size)
{
    if (size < sizeof *seal)
        return BULLA_MALFORMED;
    memcpy(seal, bytes, sizeof *seal);
    if (seal->version != BULLA_FORMAT || seal->signing == BULLA_SIGNING_SALTED ||
        seal->signing > BULLA_SIGNING_COLUMNAR)
        return BULLA_UNSUPPORTED;
    if (seal->rows > BULLA_MAX_EPOCH_ROWS || seal->columns > BULLA_MAX_COLUMNS ||
        seal->first_seq >> 62 || seal->epoch == UINT32_MAX)
        return BULLA_MALFORMED;
    return BULLA_OK;
}

void bulla_epoch_hash(uint8_t hash[BULLA_HASH_SIZE], const bulla_seal *seal)
{
    bulla_hash(hash, BULLA_HASH_EPOCH, (const uint8_t *)seal, offsetof(bulla_seal, history_root));
}

void bulla_seal_hash(uint8_t hash[BULLA_HASH_SIZE], const bulla_seal *seal)
{
    bulla_hash(hash, BULLA_HASH_SEAL, (const uint8_t *)seal, offsetof(bulla_seal, signature));
}

bulla_status bulla_seal_verify(const bulla_seal *seal,
                               const uint8_t public_key[BULLA_PUBLIC_KEY_SIZE])
{
    uint8_t hash[BULLA_HASH_SIZE];

    bulla_seal_hash(hash, seal);
    if (crypto_sign_ed25519_verify_detached(seal->signature, hash, sizeof hash, public_key))
        return BULLA_BAD_SIGNATURE;
    return BULLA_OK;
}
