/* The addition of points.c on eight points at once. */
#include <stdlib.h>

#include "bulla/host/points.h"
#include "field.h"

#ifdef __x86_64__
#include <immintrin.h>

#define IFMA __attribute__((target("avx512f,avx512ifma")))
#define IFMA_INLINE FIELD_INLINE IFMA
#define UNROLL _Pragma("GCC unroll 10")

typedef uint64_t vector __attribute__((vector_size(64)));

/* The multiplier reads 52 bits of each limb, so every operation ends by carrying. */
typedef struct {
    vector limb[5];
} fields;

IFMA_INLINE vector times19(vector a)
{
    return (a << 4) + (a << 1) + a;
}

IFMA_INLINE fields carry(fields a)
{
    fields carried;

    carried.limb[0] = (a.limb[0] & FIELD_MASK) + times19(a.limb[4] >> 51);
    UNROLL for (int i = 1; i < 5; i++) carried.limb[i] =
        (a.limb[i] & FIELD_MASK) + (a.limb[i - 1] >> 51);
    return carried;
}

IFMA_INLINE fields add(fields a, fields b)
{
    UNROLL for (int i = 0; i < 5; i++) a.limb[i] += b.limb[i];
    return carry(a);
}

IFMA_INLINE fields subtract(fields a, fields b)
{
    UNROLL for (int i = 0; i < 5; i++) a.limb[i] += 2 * (FIELD_MASK - (i ? 0 : 18)) - b.limb[i];
    return carry(a);
}

IFMA_INLINE fields multiply(fields a, fields b)
{
    __m512i low[10] = {0}, high[10] = {0};

    UNROLL for (int i = 0; i < 5; i++)
    {
        UNROLL for (int j = 0; j < 5; j++)
        {
            const __m512i x = (__m512i)a.limb[i], y = (__m512i)b.limb[j];

            low[i + j] = _mm512_madd52lo_epu64(low[i + j], x, y);
            high[i + j + 1] = _mm512_madd52hi_epu64(high[i + j + 1], x, y);
        }
    }
    /* A product splits at bit 52 and limbs at bit 51, so the high half counts twice. */
    UNROLL for (int i = 0; i < 5; i++) a.limb[i] =
        (vector)low[i] + ((vector)high[i] << 1) +
        times19((vector)low[i + 5] + ((vector)high[i + 5] << 1));
    return carry(a);
}

IFMA_INLINE fields from_words(const void *words)
{
    vector w[4];

    memcpy(w, words, sizeof w);
    return (fields){{w[0] & FIELD_MASK, (w[0] >> 51 | w[1] << 13) & FIELD_MASK,
                     (w[1] >> 38 | w[2] << 26) & FIELD_MASK, (w[2] >> 25 | w[3] << 39) & FIELD_MASK,
                     w[3] >> 12 & FIELD_MASK}};
}

IFMA_INLINE fields load(const void *limbs)
{
    fields a;

    UNROLL for (int i = 0; i < 5; i++) a.limb[i] =
        (vector)_mm512_loadu_si512((const uint8_t *)limbs + 64 * i);
    return a;
}

IFMA_INLINE void store(void *limbs, fields a)
{
    UNROLL for (int i = 0; i < 5; i++)
        _mm512_storeu_si512((uint8_t *)limbs + 64 * i, (__m512i)a.limb[i]);
}

static IFMA void add_waiting(bulla_lanes *lanes)
{
    const fields x = from_words(lanes->waiting[0]), y = from_words(lanes->waiting[4]);
    const fields sum_x = load(lanes->sums[0]), sum_y = load(lanes->sums[1]);
    const fields sum_z = load(lanes->sums[2]), sum_t = load(lanes->sums[3]);
    fields d2;

    UNROLL for (int i = 0; i < 5; i++) d2.limb[i] = (vector){0} + FIELD_D2.limb[i];
    const fields a = multiply(subtract(sum_y, sum_x), subtract(y, x));
    const fields b = multiply(add(sum_y, sum_x), add(y, x));
    const fields c = multiply(multiply(sum_t, d2), multiply(x, y));
    const fields d = add(sum_z, sum_z);
    const fields e = subtract(b, a), f = subtract(d, c), g = add(d, c), h = add(b, a);

    store(lanes->sums[0], multiply(e, f));
    store(lanes->sums[1], multiply(g, h));
    store(lanes->sums[2], multiply(g, f));
    store(lanes->sums[3], multiply(e, h));
}

bool bulla_lanes_available(void)
{
    return __builtin_cpu_supports("avx512ifma");
}
#else
static void add_waiting(bulla_lanes *lanes)
{
    (void)lanes;
    abort();
}

bool bulla_lanes_available(void)
{
    return false;
}
#endif

void bulla_lanes_init(bulla_lanes *lanes)
{
    *lanes = (bulla_lanes){0};
    for (int lane = 0; lane < BULLA_LANES; lane++)
        lanes->sums[1][0][lane] = lanes->sums[2][0][lane] = 1;
}

void bulla_lanes_add_affine(bulla_lanes *lanes, const uint8_t affine[BULLA_AFFINE_SIZE])
{
    const size_t lane = lanes->count;

#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
        lanes->waiting[i][lane] = load_le(affine + 8 * i, 8);
    lanes->count = (lane + 1) % BULLA_LANES;
    if (!lanes->count)
        add_waiting(lanes);
}

void bulla_lanes_fold(bulla_point *sum, const bulla_lanes *lanes)
{
    for (size_t lane = 0; lane < BULLA_LANES; lane++) {
        uint8_t affine[BULLA_AFFINE_SIZE];
        field parts[4];

        for (int i = 0; i < 4 * 5; i++)
            parts[i / 5].limb[i % 5] = lanes->sums[i / 5][i % 5][lane];
        bulla_point_add(sum, &(bulla_point){parts[0], parts[1], parts[2], parts[3]});
        for (int i = 0; i < 8; i++)
            put_le(affine + 8 * i, lanes->waiting[i][lane], 8);
        if (lane < lanes->count)
            bulla_point_add_affine(sum, affine);
    }
}
