/* ElGamal with the secret key: faster encryption, and decryption by baby-step giant-step. */
#include <sodium/crypto_core_ristretto255.h>
#include <sodium/crypto_scalarmult_ristretto255.h>
#include <sodium/utils.h>
#include <stdlib.h>

#include "bulla/host/terms.h"
#include "field.h"

/* A point and its negative share their y, so the table serves -BABY_STEPS to BABY_STEPS. */
#define BABY_STEPS (BULLA_BABY_STEP_SLOTS / 2)
#define GIANT_STEP (INT64_C(2) * BABY_STEPS)
/* A slot holds the step plus one in these bits, and bits of its y in the others. */
#define STEP_BITS ((UINT64_C(1) << 22) - 1)
#define BATCH 256

/* libsodium reports the identity as a failure, after writing it. */
static void times_base(uint8_t point[32], const uint8_t scalar[32])
{
    if (crypto_scalarmult_ristretto255_base(point, scalar))
        memset(point, 0, 32);
}

static void multiple(uint8_t point[32], int64_t factor)
{
    uint8_t magnitude[32] = {0}, negated[32];

    put_le(magnitude, (uint64_t)llabs(factor), 8);
    crypto_core_ristretto255_scalar_negate(negated, magnitude);
    times_base(point, factor < 0 ? negated : magnitude);
}

static void expand(uint8_t affine[BULLA_AFFINE_SIZE], const uint8_t valid[32])
{
    if (bulla_point_expand(affine, valid))
        abort();
}

void bulla_elgamal_key_init(bulla_elgamal_key *key, const uint8_t column_key[BULLA_KEY_SIZE])
{
    uint8_t wide[64];

    for (uint8_t i = 0; i < 2; i++) {
        bulla_derive(wide, column_key, "elgamal", (const uint8_t[]){i, 0}, 2);
        bulla_derive(wide + 32, column_key, "elgamal", (const uint8_t[]){i, 1}, 2);
        crypto_core_ristretto255_scalar_reduce(key->secret[i], wide);
        if (crypto_core_ristretto255_scalar_invert(key->inverse[i], key->secret[i]))
            abort();
        times_base(key->public_key + 32 * i, key->secret[i]);
    }
    sodium_memzero(wide, sizeof wide);
}

void bulla_elgamal_encrypt_many(uint8_t *terms, const bulla_elgamal_key *key, bool nullable,
                                const uint8_t stream[BULLA_KEY_SIZE], uint64_t first_seq,
                                bulla_numbers numbers, size_t count)
{
    uint8_t scalars[96], point[32];

    for (size_t i = 0; i < count; i++) {
        bulla_elgamal_scalars(scalars, stream, first_seq + i,
                              numbers.present[i] ? &numbers.values[i] : NULL);
        crypto_core_ristretto255_scalar_mul(scalars, scalars, key->secret[0]);
        crypto_core_ristretto255_scalar_mul(scalars + 64, scalars + 64, key->secret[1]);
        *terms++ = BULLA_ELGAMAL_STORED;
        for (int j = 0; j < 2 + nullable; j++, terms += BULLA_AFFINE_SIZE) {
            times_base(point, scalars + 32 * j);
            expand(terms, point);
        }
    }
    sodium_memzero(scalars, sizeof scalars);
}

/* Four times a point: the same for all four points that stand for one group element. */
static bulla_point cleared(const uint8_t compressed[32])
{
    uint8_t affine[BULLA_AFFINE_SIZE];
    bulla_point point;

    expand(affine, compressed);
    bulla_point_identity(&point);
    for (int i = 0; i < 4; i++)
        bulla_point_add_affine(&point, affine);
    return point;
}

static bulla_point cleared_multiple(int64_t factor)
{
    uint8_t point[32];

    multiple(point, factor);
    return cleared(point);
}

/* The y of the next `count` points of a walk, for the price of one inversion. */
static void walk(field *ys, bulla_point *at, const bulla_point *step, size_t count)
{
    field zs[BATCH], product = FIELD_ONE;

    for (size_t i = 0; i < count; i++) {
        ys[i] = field_multiply(at->y, product);
        zs[i] = at->z;
        product = field_multiply(product, at->z);
        bulla_point_add(at, step);
    }
    product = bulla_field_invert(product);
    for (size_t i = count; i-- > 0;) {
        ys[i] = field_reduce(field_multiply(ys[i], product));
        product = field_multiply(product, zs[i]);
    }
}

static size_t first_slot(field y)
{
    return y.limb[0] % BULLA_BABY_STEP_SLOTS;
}

static uint64_t fingerprint(field y)
{
    return y.limb[1] << 13 & ~STEP_BITS;
}

void bulla_baby_steps(uint64_t table[BULLA_BABY_STEP_SLOTS])
{
    const bulla_point step = cleared_multiple(1);
    bulla_point at = cleared_multiple(0);
    field ys[BATCH];

    memset(table, 0, BULLA_BABY_STEP_SLOTS * sizeof *table);
    for (uint64_t first = 0; first <= BABY_STEPS; first += BATCH) {
        walk(ys, &at, &step, BATCH);
        for (size_t i = 0; i < BATCH; i++) {
            size_t slot = first_slot(ys[i]);

            while (table[slot])
                slot = (slot + 1) % BULLA_BABY_STEP_SLOTS;
            table[slot] = fingerprint(ys[i]) | (first + i + 1);
        }
    }
}

/* A match in the table only suggests a value; multiplying it out decides. */
static bool look_up(int64_t *value, const uint64_t *table, field y, int64_t center,
                    const uint8_t target[32])
{
    for (size_t slot = first_slot(y); table[slot]; slot = (slot + 1) % BULLA_BABY_STEP_SLOTS) {
        if ((table[slot] & ~STEP_BITS) != fingerprint(y))
            continue;
        for (int64_t sign = 1; sign >= -1; sign -= 2) {
            uint8_t point[32];

            *value = center + sign * (int64_t)((table[slot] & STEP_BITS) - 1);
            multiple(point, *value);
            if (!memcmp(point, target, sizeof point))
                return true;
        }
    }
    return false;
}

/* Searches outwards from zero, so the time grows with the magnitude of the answer. */
static bool logarithm(int64_t *value, const uint64_t *table, const uint8_t target[32],
                      int64_t limit)
{
    const bulla_point steps[2] = {cleared_multiple(-GIANT_STEP), cleared_multiple(GIANT_STEP)};
    bulla_point at[2] = {cleared(target), cleared(target)};
    field ys[BATCH];

    for (int64_t done = 0, count = 8; (done - 1) * GIANT_STEP < limit; count = BATCH) {
        for (int side = 0; side < 2; side++) {
            walk(ys, &at[side], &steps[side], (size_t)count);
            for (int64_t i = 0; i < count; i++)
                if (look_up(value, table, ys[i], (done + i) * GIANT_STEP * (1 - 2 * side), target))
                    return llabs(*value) < limit;
        }
        done += count;
    }
    return false;
}

bulla_status bulla_elgamal_open(bulla_total *total, const bulla_elgamal_key *key,
                                const uint64_t table[BULLA_BABY_STEP_SLOTS], const uint8_t *result,
                                size_t size)
{
    const int64_t range = INT64_C(1) << BULLA_ELGAMAL_RANGE_BITS;
    uint8_t mask[32], target[32], counter[32];
    int64_t sum, count;

    if (size && result[0] != BULLA_ELGAMAL_VERSION)
        return BULLA_UNSUPPORTED;
    if (size != 8 + BULLA_ELGAMAL_SIZE && size != 8 + BULLA_ELGAMAL_NULLABLE_SIZE)
        return BULLA_MALFORMED;
    const int64_t rows = (int64_t)load_le(result + 1, 8);
    const uint8_t *points = result + 9;

    if (rows < 1 || rows >= range || crypto_scalarmult_ristretto255(mask, key->inverse[0], points))
        return BULLA_MALFORMED;
    count = rows;
    if (size == 8 + BULLA_ELGAMAL_NULLABLE_SIZE &&
        (crypto_scalarmult_ristretto255(counter, key->inverse[1], points + 64) ||
         crypto_core_ristretto255_sub(target, counter, mask) ||
         !logarithm(&count, table, target, rows + 1) || count < 0))
        return BULLA_MALFORMED;
    if (crypto_core_ristretto255_sub(target, points + 32, mask))
        return BULLA_MALFORMED;
    if (!logarithm(&sum, table, target, range))
        return BULLA_OUT_OF_RANGE;
    *total = (bulla_total){(uint64_t)sum, sum >> 63, (uint64_t)count};
    return BULLA_OK;
}
