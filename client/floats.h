/*
 * The part of a summary for a column of floats. See docs/spec/formats.md.
 *
 * It is worked out in integers alone, since an audit must get the very bytes that a board got,
 * whatever its compiler and its library make of floating point. The sum and the sum of squares are
 * in fixed point, with a unit that follows the greatest magnitude. So they never overflow, and are
 * exact for values that lie close together, which is where a variance would cancel.
 */
#ifndef BULLA_FLOATS_H
#define BULLA_FLOATS_H

#include "bytes.h"

#define SUM_LIMBS 3
#define SQUARES_LIMBS 5
/* The bit that a value's leading 1 has, if its exponent is the scale. */
#define LEADING_BIT 62

/* As a part is stored, but for the bounds of a real, which have 4 bytes there. */
typedef struct {
    uint64_t count;
    uint32_t sum[SUM_LIMBS], squares[SQUARES_LIMBS];
    int64_t least, greatest; /* ranks */
} float_part;

#define FLOAT_TOTALS_SIZE offsetof(float_part, least)

CODEC_INLINE unsigned fraction_bits(size_t size)
{
    return size == 4 ? 23 : 52;
}

/* The biased exponent of the infinities and of NaN. */
CODEC_INLINE uint32_t special_exponent(size_t size)
{
    return size == 4 ? 0xff : 0x7ff;
}

/* A float's bits without its sign. */
CODEC_INLINE uint64_t magnitude_of(int64_t rank)
{
    return (uint64_t)(rank < 0 ? ~rank : rank);
}

/* An integer that sorts as PostgreSQL sorts the float, with -0 just before 0. */
CODEC_INLINE int64_t rank_of(const uint8_t *bytes, size_t size)
{
    const int64_t bits = load_signed(bytes, size), nan = size == 4 ? INT32_MAX : INT64_MAX;
    const int64_t infinity = (int64_t)special_exponent(size) << fraction_bits(size);

    if ((bits & nan) > infinity)
        return nan;
    return bits < 0 ? bits ^ nan : bits;
}

/* Biased, and 1 for a subnormal number, whose bits have the weights of that exponent's. */
CODEC_INLINE uint32_t exponent_of(int64_t rank, size_t size)
{
    const uint32_t exponent = (uint32_t)(magnitude_of(rank) >> fraction_bits(size));

    return exponent ? exponent : 1;
}

/* A finite value's magnitude, in the unit of a part whose scale is its exponent. */
CODEC_INLINE uint64_t units_of(int64_t rank, size_t size)
{
    const uint64_t above = (uint64_t)(exponent_of(rank, size) - 1) << fraction_bits(size);

    return (magnitude_of(rank) - above) << (LEADING_BIT - fraction_bits(size));
}

/* `size` is that of the column's values, 4 or 8. */
void bulla_floats_load(float_part *out, const uint8_t *part, size_t size);
void bulla_floats_store(uint8_t *part, const float_part *in, size_t size);

/* The biased exponent that sets a part's unit, or 0 if it has a value that is not finite. */
uint32_t bulla_floats_scale(const float_part *part, size_t size);

/* Adds one value, or another part. */
void bulla_floats_add(uint8_t *part, const uint8_t *value, size_t size);
void bulla_floats_merge(uint8_t *part, const uint8_t *other, size_t size);

#endif
