#include "bulla/summary.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "bulla/history.h"
#include "bytes.h"
#include "floats.h"

/*
 * Numbers are two's complement, in 32-bit limbs. With values of w limbs, a sum has w + 2 limbs and
 * a sum of squares 2w + 2, so that 2^63 records cannot overflow either.
 */
#define LIMB 4
#define COUNT_SIZE 8
#define MAX_WIDTH 4

static size_t width_of(bulla_column column)
{
    return (column.size + LIMB - 1U) / LIMB;
}

static size_t part_size(bulla_column column)
{
    if (column.kind == BULLA_FLOAT)
        return FLOAT_TOTALS_SIZE + 2 * (size_t)column.size;
    return COUNT_SIZE + (column.kind == BULLA_EXACT ? (5 * width_of(column) + 4) * LIMB : 0);
}

static uint32_t limb(const void *number, size_t i)
{
    return (uint32_t)load_le((const uint8_t *)number + i * LIMB, LIMB);
}

static inline uint8_t *add(uint8_t *total, const void *term, size_t limbs)
{
    uint64_t carry = 0;

    for (size_t i = 0; i < limbs; i++, carry >>= 32) {
        carry += (uint64_t)limb(total, i) + limb(term, i);
        put_le(total + i * LIMB, carry, LIMB);
    }
    return total + limbs * LIMB;
}

static inline bool less(const void *a, const void *b, size_t limbs)
{
    uint32_t sign = UINT32_C(1) << 31;

    for (size_t i = limbs; i--; sign = 0)
        if (limb(a, i) != limb(b, i))
            return (limb(a, i) ^ sign) < (limb(b, i) ^ sign);
    return false;
}

static inline void widen(uint8_t *bounds, bool first, const void *least, const void *greatest,
                         size_t width)
{
    if (first || less(least, bounds, width))
        memcpy(bounds, least, width * LIMB);
    if (first || less(bounds + width * LIMB, greatest, width))
        memcpy(bounds + width * LIMB, greatest, width * LIMB);
}

static inline void add_number(uint8_t *part, bool first, bulla_value value, size_t width)
{
    const uint32_t sign = -(uint32_t)(value.bytes[value.size - 1] >> 7);
    uint32_t number[MAX_WIDTH + 2], magnitude[MAX_WIDTH], square[2 * MAX_WIDTH + 2] = {0};
    uint64_t carry = sign & 1;

    for (size_t i = 0; i < width + 2; i++)
        number[i] = sign;
    memcpy(number, value.bytes, width * LIMB);
    for (size_t i = 0; i < width; i++, carry >>= 32) {
        carry += number[i] ^ sign;
        magnitude[i] = (uint32_t)carry;
    }
    for (size_t i = 0; i < width; i++) {
        carry = 0;
        for (size_t j = 0; j < width; j++, carry >>= 32) {
            carry += (uint64_t)magnitude[i] * magnitude[j] + square[i + j];
            square[i + j] = (uint32_t)carry;
        }
        square[i + width] = (uint32_t)carry;
    }
    part = add(part, number, width + 2);
    part = add(part, square, 2 * width + 2);
    widen(part, first, number, number, width);
}

/* Adds to a total of 64 bits and more, and returns what carries into the rest. */
static inline uint32_t add_low(uint8_t *total, uint64_t term)
{
    const uint64_t low = load_le(total, 8) + term;

    put_le(total, low, 8);
    return low < term;
}

/* As add_number(), for the usual width of one limb. */
static inline void add_narrow(uint8_t *part, bool first, int32_t number)
{
    uint8_t *sum = part, *squares = sum + 3 * LIMB, *bounds = squares + 4 * LIMB;
    const uint32_t sum_carry = add_low(sum, (uint64_t)(int64_t)number);
    const uint32_t squares_carry = add_low(squares, (uint64_t)((int64_t)number * number));

    put_le(sum + 8, load_le(sum + 8, LIMB) + sum_carry - (number < 0), LIMB);
    add_low(squares + 8, squares_carry);
    if (first || number < (int32_t)load_le(bounds, LIMB))
        put_le(bounds, (uint32_t)number, LIMB);
    if (first || number > (int32_t)load_le(bounds + LIMB, LIMB))
        put_le(bounds + LIMB, (uint32_t)number, LIMB);
}

size_t bulla_summary_size(const bulla_column *columns, size_t count)
{
    size_t size = 0;

    for (size_t i = 0; i < count; i++)
        size += part_size(columns[i]);
    return size;
}

uint8_t bulla_summary_version(const bulla_column *columns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (columns[i].kind == BULLA_FLOAT)
            return BULLA_NODE_FLOATS;
    return BULLA_FORMAT;
}

bulla_column bulla_summary_column(bulla_column column, uint8_t version)
{
    if (column.kind == BULLA_FLOAT && version != BULLA_NODE_FLOATS)
        column.kind = BULLA_FIXED;
    return column;
}

uint8_t *bulla_summary_add(uint8_t *part, bulla_column column, bulla_value value)
{
    const uint64_t count = load_le(part, COUNT_SIZE);

    if (value.bytes && column.kind == BULLA_FLOAT) {
        bulla_floats_add(part, value.bytes, column.size);
    } else if (value.bytes) {
        uint8_t *numbers = put_le(part, count + 1, COUNT_SIZE);

        /* Constant widths let the compiler unroll each case. */
        if (column.kind == BULLA_EXACT && column.size <= 4)
            add_narrow(numbers, !count, (int32_t)load_signed(value.bytes, column.size));
        else if (column.kind == BULLA_EXACT && column.size == 8)
            add_number(numbers, !count, value, 2);
        else if (column.kind == BULLA_EXACT)
            add_number(numbers, !count, value, MAX_WIDTH);
    }
    return part + part_size(column);
}

void bulla_summary_merge(uint8_t *summary, const uint8_t *other, const bulla_column *columns,
                         size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const uint64_t before = load_le(summary, COUNT_SIZE), added = load_le(other, COUNT_SIZE);
        const size_t width = width_of(columns[i]);

        if (columns[i].kind == BULLA_FLOAT)
            bulla_floats_merge(summary, other, columns[i].size);
        uint8_t *at = put_le(summary, before + added, COUNT_SIZE);

        if (columns[i].kind == BULLA_EXACT && added) {
            at = add(at, other + (at - summary), width + 2);
            at = add(at, other + (at - summary), 2 * width + 2);
            const uint8_t *least = other + (at - summary);

            widen(at, !before, least, least + width * LIMB, width);
        }
        summary += part_size(columns[i]);
        other += part_size(columns[i]);
    }
}

/* Double hashing. The filter is encrypted, so the hash needs no key. */
static uint32_t bit_of(uint64_t hash, uint32_t i, size_t size)
{
    return ((uint32_t)hash + i * (uint32_t)(hash >> 32)) % (uint32_t)(8 * size);
}

void bulla_filter_add(uint8_t *filter, size_t size, bulla_value key)
{
    if (!key.bytes)
        return;
    const uint64_t hash = XXH64(key.bytes, key.size, 0);

    for (uint32_t i = 0; i < BULLA_FILTER_HASHES; i++) {
        const uint32_t bit = bit_of(hash, i, size);

        filter[bit / 8] |= 1U << bit % 8;
    }
}

bool bulla_filter_may_hold(const uint8_t *filter, size_t size, bulla_value key)
{
    if (!key.bytes)
        return false;
    const uint64_t hash = XXH64(key.bytes, key.size, 0);

    for (uint32_t i = 0; i < BULLA_FILTER_HASHES; i++) {
        const uint32_t bit = bit_of(hash, i, size);

        if (!(filter[bit / 8] >> bit % 8 & 1))
            return false;
    }
    return true;
}
