/* Arithmetic modulo 2^255 - 19, on five limbs of 51 bits. Products take limbs below 2^54. */
#ifndef BULLA_FIELD_H
#define BULLA_FIELD_H

#include "../../bytes.h"
#include "bulla/host/points.h"

typedef bulla_field field;
typedef unsigned __int128 uint128_t;

#define FIELD_MASK ((UINT64_C(1) << 51) - 1)
#define FIELD_INLINE static inline __attribute__((always_inline))

static const field FIELD_ZERO = {{0}};
static const field FIELD_ONE = {{1}};
static const field FIELD_D = {
    {0x34dca135978a3, 0x1a8283b156ebd, 0x5e7a26001c029, 0x739c663a03cbb, 0x52036cee2b6ff}};
static const field FIELD_D2 = {
    {0x69b9426b2f159, 0x35050762add7a, 0x3cf44c0038052, 0x6738cc7407977, 0x2406d9dc56dff}};
static const field FIELD_SQRT_M1 = {
    {0x61b274a0ea0b0, 0xd5a5fc8f189d, 0x7ef5e9cbd0c60, 0x78595a6804c9e, 0x2b8324804fc1d}};
static const field FIELD_INVSQRT_A_MINUS_D = {
    {0xfdaa805d40ea, 0x2eb482e57d339, 0x7610274bc58, 0x6510b613dc8ff, 0x786c8905cfaff}};

FIELD_INLINE field field_load(const uint8_t bytes[32])
{
    return (field){{load_le(bytes, 8) & FIELD_MASK, load_le(bytes + 6, 8) >> 3 & FIELD_MASK,
                    load_le(bytes + 12, 8) >> 6 & FIELD_MASK,
                    load_le(bytes + 19, 8) >> 1 & FIELD_MASK,
                    load_le(bytes + 24, 8) >> 12 & FIELD_MASK}};
}

FIELD_INLINE field field_add(field a, field b)
{
#pragma GCC unroll 5
    for (int i = 0; i < 5; i++)
        a.limb[i] += b.limb[i];
    return a;
}

/* Adds four times the prime, so the limbs of `b` must be those of a product or a sum of two. */
FIELD_INLINE field field_subtract(field a, field b)
{
#pragma GCC unroll 5
    for (int i = 0; i < 5; i++)
        a.limb[i] += 4 * (FIELD_MASK - (i ? 0 : 18)) - b.limb[i];
    return a;
}

FIELD_INLINE field field_multiply(field a, field b)
{
    uint128_t sum = 0;
    field product;

#pragma GCC unroll 5
    for (int k = 0; k < 5; k++) {
#pragma GCC unroll 5
        for (int i = 0; i < 5; i++)
            sum += (uint128_t)a.limb[i] * (i <= k ? b.limb[k - i] : 19 * b.limb[k + 5 - i]);
        product.limb[k] = (uint64_t)sum & FIELD_MASK;
        sum >>= 51;
    }
    const uint64_t first = product.limb[0] + 19 * (uint64_t)sum;

    product.limb[0] = first & FIELD_MASK;
    product.limb[1] += first >> 51;
    return product;
}

/* Adds `carry`, leaves 51 bits in each limb, and returns what comes out of the top. */
static inline uint64_t field_carry(field *a, uint64_t carry)
{
    for (int i = 0; i < 5; i++) {
        carry += a->limb[i];
        a->limb[i] = carry & FIELD_MASK;
        carry >>= 51;
    }
    return carry;
}

/* The least representative. Once below 2p, a value is p or more if adding 19 carries out. */
static inline field field_reduce(field a)
{
    const uint64_t top = field_carry(&a, 0);

    a.limb[0] += 19 * top;
    field trial = a;

    field_carry(&a, 19 * field_carry(&trial, 19));
    return a;
}

field bulla_field_invert(field a);

#endif
