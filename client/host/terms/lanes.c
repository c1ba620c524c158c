/* The addition of points.c on four points at once, with ten limbs of 26 and 25 bits in turn. */
#include <stdlib.h>

#include "bulla/host/points.h"
#include "field.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define AVX2_INLINE FIELD_INLINE AVX2
#define BITS(limb) (26 - (limb) % 2)
#define MASK(limb) ((UINT64_C(1) << BITS(limb)) - 1)
#define START(limb) ((51 * (limb) + 1) / 2)

typedef uint64_t vector __attribute__((vector_size(32), aligned(8), may_alias));

typedef struct __attribute__((may_alias)) {
    vector limb[10];
} fields;

/* Of the low 32 bits of each lane. */
AVX2_INLINE vector times(vector a, vector b)
{
    return (vector)_mm256_mul_epu32((__m256i)a, (__m256i)b);
}

AVX2_INLINE void add_subtract(fields *sum, fields *difference, const fields *a, const fields *b)
{
#pragma GCC unroll 10
    for (int i = 0; i < 10; i++) {
        const vector left = a->limb[i], right = b->limb[i];

        sum->limb[i] = left + right;
        difference->limb[i] = left + 2 * (MASK(i) - (i ? 0 : 18)) - right;
    }
}

/* The limbs of `a` may be four times those of a product, and the limbs of `b` three times. */
static AVX2 __attribute__((noinline)) void multiply(fields *product, const fields *a,
                                                    const fields *b)
{
    static const int carries[] = {0, 4, 1, 5, 2, 6, 3, 7, 4, 8, 9, 0};
    vector wrapped[10], sums[10] = {0};

#pragma GCC unroll 10
    for (int j = 0; j < 10; j++)
        wrapped[j] = times(b->limb[j], (vector){0} + 19);
#pragma GCC unroll 10
    for (int i = 0; i < 10; i++) {
        const vector limb = a->limb[i], doubled = limb + limb;

#pragma GCC unroll 10
        for (int j = 0; j < 10; j++) {
            vector *sum = &sums[(i + j) % 10];

            *sum += times(i & j & 1 ? doubled : limb, i + j < 10 ? b->limb[j] : wrapped[j]);
            /* Or the compiler forms all hundred products first, and spills them. */
            __asm__("" : "+x"(*sum));
        }
    }
#pragma GCC unroll 12
    for (int step = 0; step < 12; step++) {
        const int i = carries[step];
        const vector carry = sums[i] >> BITS(i);

        sums[i] &= MASK(i);
        sums[(i + 1) % 10] += carry;
        if (i == 9)
            sums[0] += (carry << 4) + (carry << 1);
    }
#pragma GCC unroll 10
    for (int i = 0; i < 10; i++)
        product->limb[i] = sums[i];
}

AVX2_INLINE void from_words(fields *a, const vector *words)
{
#pragma GCC unroll 10
    for (int i = 0; i < 10; i++) {
        const int word = START(i) / 64, shift = START(i) % 64;
        vector bits = words[word] >> shift;

        if (shift + BITS(i) > 64)
            bits |= words[word + 1] << (64 - shift);
        a->limb[i] = bits & MASK(i);
    }
}

static AVX2 void add_waiting(bulla_lanes *lanes)
{
    fields *const sum = (fields *)lanes->sums;
    fields x, y, a, b, c, e, f, g, h;

    from_words(&x, (const vector *)lanes->waiting);
    from_words(&y, (const vector *)lanes->waiting + 4);
#pragma GCC unroll 10
    for (int i = 0; i < 10; i++)
        c.limb[i] = (vector){0} + (FIELD_D2.limb[i / 2] >> i % 2 * 26 & MASK(i));
    multiply(&c, &c, &sum[3]);
    multiply(&e, &x, &y);
    add_subtract(&b, &a, &sum[1], &sum[0]);
    add_subtract(&y, &x, &y, &x);
    multiply(&a, &a, &x);
    multiply(&b, &b, &y);
    multiply(&c, &c, &e);
    add_subtract(&h, &e, &b, &a);
#pragma GCC unroll 10
    for (int i = 0; i < 10; i++)
        a.limb[i] = sum[2].limb[i] << 1;
    add_subtract(&g, &f, &a, &c);
    multiply(&sum[3], &h, &e);
    multiply(&sum[0], &f, &e);
    multiply(&sum[1], &h, &g);
    multiply(&sum[2], &f, &g);
}

bool bulla_lanes_available(void)
{
    return __builtin_cpu_supports("avx2");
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
        field parts[4] = {0};

        for (int i = 0; i < 4 * 10; i++)
            parts[i / 10].limb[i % 10 / 2] += lanes->sums[i / 10][i % 10][lane] << i % 2 * 26;
        bulla_point_add(sum, &(bulla_point){parts[0], parts[1], parts[2], parts[3]});
        for (int i = 0; i < 8; i++)
            put_le(affine + 8 * i, lanes->waiting[i][lane], 8);
        if (lane < lanes->count)
            bulla_point_add_affine(sum, affine);
    }
}
