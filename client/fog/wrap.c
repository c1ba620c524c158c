#include "bulla/wrap.h"

#include <sodium/crypto_core_ristretto255.h>
#include <sodium/crypto_hash_sha512.h>
#include <sodium/crypto_scalarmult_ristretto255.h>
#include <sodium/utils.h>
#include <string.h>

static void widen(uint8_t wide[64], const char *label, const uint8_t *bytes, size_t size)
{
    crypto_hash_sha512_state hash;

    crypto_hash_sha512_init(&hash);
    crypto_hash_sha512_update(&hash, (const uint8_t *)label, strlen(label) + 1);
    crypto_hash_sha512_update(&hash, bytes, size);
    crypto_hash_sha512_final(&hash, wide);
}

static void hash_to_group(uint8_t point[BULLA_POINT_SIZE], const char *label, const uint8_t *bytes,
                          size_t size)
{
    uint8_t wide[64];

    widen(wide, label, bytes, size);
    crypto_core_ristretto255_from_hash(point, wide);
    sodium_memzero(wide, sizeof wide);
}

void bulla_scalar_from(uint8_t scalar[BULLA_SCALAR_SIZE], const uint8_t secret[BULLA_KEY_SIZE])
{
    uint8_t wide[64];

    widen(wide, "bulla/1/fog scalar", secret, BULLA_KEY_SIZE);
    crypto_core_ristretto255_scalar_reduce(scalar, wide);
    sodium_memzero(wide, sizeof wide);
}

void bulla_scalar_add(uint8_t sum[BULLA_SCALAR_SIZE], const uint8_t a[BULLA_SCALAR_SIZE],
                      const uint8_t b[BULLA_SCALAR_SIZE])
{
    crypto_core_ristretto255_scalar_add(sum, a, b);
}

void bulla_scalar_subtract(uint8_t difference[BULLA_SCALAR_SIZE],
                           const uint8_t a[BULLA_SCALAR_SIZE], const uint8_t b[BULLA_SCALAR_SIZE])
{
    crypto_core_ristretto255_scalar_sub(difference, a, b);
}

void bulla_wrap_base(uint8_t base[BULLA_POINT_SIZE], const uint8_t *nonce, size_t size)
{
    hash_to_group(base, "bulla/1/fog base", nonce, size);
}

/* point + scalar * base, or with `combine` a subtraction. */
static bulla_status shift(uint8_t out[BULLA_POINT_SIZE], const uint8_t point[BULLA_POINT_SIZE],
                          int (*combine)(uint8_t *, const uint8_t *, const uint8_t *),
                          const uint8_t scalar[BULLA_SCALAR_SIZE],
                          const uint8_t base[BULLA_POINT_SIZE])
{
    uint8_t pad[BULLA_POINT_SIZE];
    const int failed =
        crypto_scalarmult_ristretto255(pad, scalar, base) || combine(out, point, pad);

    sodium_memzero(pad, sizeof pad);
    return failed ? BULLA_MALFORMED : BULLA_OK;
}

bulla_status bulla_wrap(uint8_t key[BULLA_KEY_SIZE], uint8_t wrapped[BULLA_POINT_SIZE],
                        const uint8_t scalar[BULLA_SCALAR_SIZE],
                        const uint8_t base[BULLA_POINT_SIZE], const uint8_t random[BULLA_KEY_SIZE])
{
    uint8_t point[BULLA_POINT_SIZE];

    hash_to_group(point, "bulla/1/fog point", random, BULLA_KEY_SIZE);
    const bulla_status status = shift(wrapped, point, crypto_core_ristretto255_add, scalar, base);

    if (!status)
        bulla_derive(key, point, "fog key", base, BULLA_POINT_SIZE);
    sodium_memzero(point, sizeof point);
    return status;
}

bulla_status bulla_unwrap(uint8_t key[BULLA_KEY_SIZE], const uint8_t wrapped[BULLA_POINT_SIZE],
                          const uint8_t scalar[BULLA_SCALAR_SIZE],
                          const uint8_t base[BULLA_POINT_SIZE])
{
    uint8_t point[BULLA_POINT_SIZE];
    const bulla_status status = shift(point, wrapped, crypto_core_ristretto255_sub, scalar, base);

    if (!status)
        bulla_derive(key, point, "fog key", base, BULLA_POINT_SIZE);
    sodium_memzero(point, sizeof point);
    return status;
}

bulla_status bulla_rewrap(uint8_t out[BULLA_POINT_SIZE], const uint8_t wrapped[BULLA_POINT_SIZE],
                          const uint8_t delta[BULLA_SCALAR_SIZE],
                          const uint8_t base[BULLA_POINT_SIZE])
{
    if (!sodium_is_zero(delta, BULLA_SCALAR_SIZE))
        return shift(out, wrapped, crypto_core_ristretto255_add, delta, base);
    memmove(out, wrapped, BULLA_POINT_SIZE);
    return crypto_core_ristretto255_is_valid_point(out) ? BULLA_OK : BULLA_MALFORMED;
}
