#include "bulla/comb.h"

#ifdef BULLA_SODIUM_SOURCE

#include <sodium/private/ed25519_ref10.h>
#include <sodium/utils.h>

#include "../bytes.h"

#define WORDS 16

/* Reads every point, so that neither a branch nor an address depends on the scalar. */
static void choose(ge25519_p3 *point, const uint8_t *points, uint32_t wanted)
{
    uint32_t words[WORDS] = {0};

    for (uint32_t j = 0; j < BULLA_COMB_POINTS; j++) {
        uint32_t mask = 0 - (((j ^ wanted) - 1) >> 31);

        /* The compiler must not learn that the mask has only two values. */
        __asm__("" : "+r"(mask));
        for (size_t i = 0; i < WORDS; i++, points += 4)
            words[i] |= (uint32_t)load_le(points, 4) & mask;
    }
    fe25519_frombytes(point->X, (const uint8_t *)words);
    fe25519_frombytes(point->Y, (const uint8_t *)words + 32);
    fe25519_1(point->Z);
    fe25519_mul(point->T, point->X, point->Y);
}

/* The formulas are complete, so this doubles too. */
static void add(ge25519_p3 *sum, const ge25519_p3 *other)
{
    ge25519_cached cached;
    ge25519_p1p1 result;

    ge25519_p3_to_cached(&cached, other);
    ge25519_add(&result, sum, &cached);
    ge25519_p1p1_to_p3(sum, &result);
}

int bulla_comb_multiply(uint8_t *product, const uint8_t *scalar, const uint8_t *comb)
{
    ge25519_p3 sum = {.Y = {1}, .Z = {1}}, chosen;

    for (size_t bit = 64; bit-- > 0;) {
        uint32_t teeth = 0;

        for (size_t tooth = 0; tooth < 4; tooth++)
            teeth |= (scalar[8 * tooth + bit / 8] >> bit % 8 & 1U) << tooth;
        choose(&chosen, comb + 32, teeth);
        add(&sum, &sum);
        add(&sum, &chosen);
    }
    ristretto255_p3_tobytes(product, &sum);
    return -sodium_is_zero(product, 32);
}

#else

#include <sodium/crypto_scalarmult_ristretto255.h>

int bulla_comb_multiply(uint8_t *product, const uint8_t *scalar, const uint8_t *comb)
{
    return crypto_scalarmult_ristretto255(product, scalar, comb);
}

#endif
