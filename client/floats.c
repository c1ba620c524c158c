#include "floats.h"

void bulla_floats_load(float_part *out, const uint8_t *part, size_t size)
{
    memcpy(out, part, FLOAT_TOTALS_SIZE);
    out->least = load_signed(part + FLOAT_TOTALS_SIZE, size);
    out->greatest = load_signed(part + FLOAT_TOTALS_SIZE + size, size);
}

void bulla_floats_store(uint8_t *part, const float_part *in, size_t size)
{
    part = put_bytes(part, in, FLOAT_TOTALS_SIZE);
    put_bytes(put_bytes(part, &in->least, size), &in->greatest, size);
}

uint32_t bulla_floats_scale(const float_part *part, size_t size)
{
    const uint32_t exponent =
        exponent_of(part->greatest > ~part->least ? part->greatest : part->least, size);
    uint32_t scale = exponent;

    /* The totals have room for 2^32 values. More than that make the unit coarser. */
    for (uint32_t more = (uint32_t)(part->count >> 32); more; more >>= 1)
        scale++;
    return exponent == special_exponent(size) ? 0 : scale;
}

static void negate(uint32_t sum[SUM_LIMBS])
{
    bool carry = true;

    for (size_t i = 0; i < SUM_LIMBS; i++) {
        sum[i] = ~sum[i] + carry;
        carry = carry && !sum[i];
    }
}

static void shift_down(uint32_t *number, size_t limbs, uint32_t bits)
{
    for (size_t i = 0, from = bits / 32; i < limbs; i++, from++) {
        const uint32_t low = from < limbs ? number[from] : 0;
        const uint32_t high = from + 1 < limbs ? number[from + 1] : 0;

        number[i] = low >> bits % 32 | high << 1 << (31 - bits % 32);
    }
}

static void add_limbs(uint32_t *total, const uint32_t *term, size_t limbs)
{
    uint64_t carry = 0;

    for (size_t i = 0; i < limbs; i++, carry >>= 32) {
        carry += (uint64_t)total[i] + term[i];
        total[i] = (uint32_t)carry;
    }
}

/* Adds a part's totals in the coarser unit of `scale`, rounded towards zero. It spoils the part. */
static void add_totals(float_part *both, uint32_t scale, float_part *part, size_t size)
{
    const uint32_t bits = scale - bulla_floats_scale(part, size);
    const bool negative = part->sum[SUM_LIMBS - 1] >> 31;

    if (bits) {
        if (negative)
            negate(part->sum);
        shift_down(part->sum, SUM_LIMBS, bits);
        if (negative)
            negate(part->sum);
        shift_down(part->squares, SQUARES_LIMBS, 2 * bits);
    }
    add_limbs(both->sum, part->sum, SUM_LIMBS);
    add_limbs(both->squares, part->squares, SQUARES_LIMBS);
}

static void combine(uint8_t *part, float_part *added, size_t size)
{
    float_part before, both = {.least = added->least, .greatest = added->greatest};

    bulla_floats_load(&before, part, size);
    both.count = before.count + added->count;
    if (before.count && before.least < both.least)
        both.least = before.least;
    if (before.count && before.greatest > both.greatest)
        both.greatest = before.greatest;
    const uint32_t scale = bulla_floats_scale(&both, size);

    /* With an infinity or a NaN, the bounds tell what the sum is. */
    if (scale) {
        add_totals(&both, scale, added, size);
        if (before.count)
            add_totals(&both, scale, &before, size);
    }
    bulla_floats_store(part, &both, size);
}

void bulla_floats_add(uint8_t *part, const uint8_t *value, size_t size)
{
    const int64_t rank = rank_of(value, size);
    const uint64_t units = units_of(rank, size);
    const uint32_t low = (uint32_t)units, high = (uint32_t)(units >> 32);
    /* Nothing overflows, since `high` has 31 bits and `low` ends in ten zeros. */
    const uint64_t bottom = (uint64_t)low * low;
    const uint64_t middle = 2 * ((uint64_t)low * high) + (bottom >> 32);
    const uint64_t top = (uint64_t)high * high + (middle >> 32);
    float_part one = {1,
                      {low, high},
                      {(uint32_t)bottom, (uint32_t)middle, (uint32_t)top, (uint32_t)(top >> 32)},
                      rank,
                      rank};

    if (rank < 0)
        negate(one.sum);
    combine(part, &one, size);
}

void bulla_floats_merge(uint8_t *part, const uint8_t *other, size_t size)
{
    float_part added;

    bulla_floats_load(&added, other, size);
    if (added.count)
        combine(part, &added, size);
}
