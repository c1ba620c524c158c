#include "bulla/elgamal.h"

#include <sodium/crypto_core_ristretto255.h>
#include <sodium/crypto_scalarmult_ristretto255.h>
#include <sodium/crypto_stream_chacha20.h>
#include <sodium/utils.h>

#include "../bytes.h"

void bulla_elgamal_scalars(uint8_t scalars[96], const uint8_t stream[BULLA_KEY_SIZE], uint64_t seq,
                           const int64_t *value)
{
    static const uint8_t nonce[crypto_stream_chacha20_NONCEBYTES] = "elgamal";
    static const uint8_t offset[32] = {[7] = 0x80};
    uint8_t wide[64] = {0}, small[32] = {0};

    crypto_stream_chacha20_xor_ic(wide, wide, sizeof wide, nonce, seq, stream);
    crypto_core_ristretto255_scalar_reduce(scalars, wide);
    /* Adding 2^63 and taking it away again needs no branch on the sign. */
    put_le(small, (uint64_t)(value ? *value : 0) ^ UINT64_C(1) << 63, 8);
    crypto_core_ristretto255_scalar_sub(wide, small, offset);
    crypto_core_ristretto255_scalar_add(scalars + 32, scalars, wide);
    put_le(small, value != NULL, 8);
    crypto_core_ristretto255_scalar_add(scalars + 64, scalars, small);
    sodium_memzero(wide, sizeof wide);
}

bulla_status bulla_elgamal_encrypt(uint8_t *term,
                                   const uint8_t public_key[BULLA_ELGAMAL_PUBLIC_SIZE],
                                   bool nullable, const uint8_t stream[BULLA_KEY_SIZE],
                                   uint64_t seq, const int64_t *value)
{
    const bulla_elgamal_points key = {crypto_scalarmult_ristretto255, public_key, public_key + 32};

    return bulla_elgamal_encrypt_with(term, key, nullable, stream, seq, value);
}

bulla_status bulla_elgamal_encrypt_with(uint8_t *term, bulla_elgamal_points key, bool nullable,
                                        const uint8_t stream[BULLA_KEY_SIZE], uint64_t seq,
                                        const int64_t *value)
{
    uint8_t scalars[96];

    if (!value && !nullable)
        return BULLA_OUT_OF_RANGE;
    bulla_elgamal_scalars(scalars, stream, seq, value);
    term[0] = BULLA_ELGAMAL_VERSION;
    const bool failed = key.multiply(term + 1, scalars, key.h) ||
                        crypto_scalarmult_ristretto255_base(term + 33, scalars + 32) ||
                        (nullable && key.multiply(term + 65, scalars + 64, key.k));

    sodium_memzero(scalars, sizeof scalars);
    return failed ? BULLA_MALFORMED : BULLA_OK;
}
