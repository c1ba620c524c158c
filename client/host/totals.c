#include "bulla/host/totals.h"

#include <gmp.h>

#include "../floats.h"
#include "bulla/summary.h"

_Static_assert(GMP_NUMB_BITS == 64, "a count is one limb");

typedef unsigned __int128 wide;

static wide load_sum(const float_part *part)
{
    return (wide)(int32_t)part->sum[2] << 64 | load_le((const uint8_t *)part->sum, 8);
}

/* Adds rows while they leave the unit as it is, and returns the first that would not. */
CODEC_INLINE size_t add_within_scale(uint8_t *bytes, size_t size, const bulla_array *array,
                                     size_t row, size_t end)
{
    float_part part;
    wide squares;

    bulla_floats_load(&part, bytes, size);
    const uint32_t scale = bulla_floats_scale(&part, size);

    if (!part.count || !scale || (part.count + (end - row)) >> 32)
        return row;
    wide sum = load_sum(&part);
    uint64_t count = part.count;
    int64_t least = part.least, greatest = part.greatest;
    uint32_t carries = part.squares[SQUARES_LIMBS - 1];

    memcpy(&squares, part.squares, sizeof squares);
    for (; row < end; row++) {
        const size_t i = array->offset + row;

        if (array->validity && !(array->validity[i / 8] >> i % 8 & 1))
            continue;
        const int64_t rank = rank_of(array->data + i * array->stride, size);
        const uint32_t exponent = exponent_of(rank, size);

        if (exponent > scale)
            break;
        const uint32_t bits = scale - exponent < 63 ? scale - exponent : 63;
        const uint64_t units = units_of(rank, size);
        const int64_t term = (int64_t)(units >> bits);
        const wide square = (wide)units * units >> 2 * bits;

        sum += (wide)(rank < 0 ? -term : term);
        squares += square;
        carries += squares < square;
        least = rank < least ? rank : least;
        greatest = rank > greatest ? rank : greatest;
        count++;
    }
    part = (float_part){.count = count, .least = least, .greatest = greatest};
    memcpy(part.sum, &sum, sizeof part.sum);
    memcpy(part.squares, &squares, sizeof squares);
    part.squares[SQUARES_LIMBS - 1] = carries;
    bulla_floats_store(bytes, &part, size);
    return row;
}

uint8_t *bulla_summary_add_array(uint8_t *part, bulla_column column, const bulla_array *array,
                                 size_t first, size_t count)
{
    const size_t end = first + count;

    for (size_t row = first; row < end;) {
        bulla_summary_add(part, column, bulla_array_value(array, column, row++));
        if (column.kind == BULLA_FLOAT && row < end)
            row = column.size == 4 ? add_within_scale(part, 4, array, row, end)
                                   : add_within_scale(part, 8, array, row, end);
    }
    return part + bulla_summary_size(&column, 1);
}

/* count * squares - sum^2 is worked out exactly, and only then rounded. */
static double spread_of(const float_part *part, wide magnitude)
{
    const mp_limb_t sum[2] = {(mp_limb_t)magnitude, (mp_limb_t)(magnitude >> 64)};
    mp_limb_t excess[4] = {0}, square[4];
    double spread = 0;

    memcpy(excess, part->squares, sizeof part->squares);
    excess[3] = mpn_mul_1(excess, excess, 3, part->count);
    mpn_sqr(square, sum, 2);
    if (mpn_sub_n(excess, excess, square, 4))
        return 0;
    for (size_t i = 4; i--;)
        spread = spread * 0x1p64 + (double)excess[i];
    return spread / (double)part->count;
}

void bulla_moments_of(bulla_moments *out, const uint8_t *parts, bulla_column column, size_t count)
{
    const size_t size = bulla_summary_size(&column, 1);
    const int64_t bias = special_exponent(column.size) / 2;
    float_part part;

    for (size_t i = 0; i < count; i++) {
        bulla_floats_load(&part, parts + i * size, column.size);
        const wide sum = load_sum(&part);
        const bool negative = sum >> 127;

        out[i] = (bulla_moments){
            (double)(__int128)sum, part.count ? spread_of(&part, negative ? -sum : sum) : 0,
            (int64_t)bulla_floats_scale(&part, column.size) - bias - LEADING_BIT};
    }
}
