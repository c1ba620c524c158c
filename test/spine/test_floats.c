/* Summaries of floats: the fast way gives the board's bytes, and the totals are right. */
#include <math.h>
#include <string.h>

#include "bulla/host/totals.h"
#include "bulla/summary.h"
#include "support/check.h"

#define ROWS 200
#define PART 56

static const bulla_column DOUBLE = {BULLA_FLOAT, 8};

static double draw(uint64_t *seed, uint32_t kind)
{
    static const double edges[] = {0, -0.0, 5e-324, -1e-45, 1e308, -3e38, INFINITY, -INFINITY, NAN};
    const double unit = (next_random(seed) % 2000001) / 1e6 - 1;

    if (kind == 0)
        return 1e9 + unit;
    if (kind == 1)
        return ldexp(unit, (int)(next_random(seed) % 160) - 80);
    return next_random(seed) % 20 ? unit : edges[next_random(seed) % (kind == 2 ? 6 : 9)];
}

static void test_arrays(void)
{
    uint64_t seed = 1;

    for (uint32_t round = 0; round < 4000; round++) {
        const bulla_column column = {BULLA_FLOAT, round & 4 ? 4 : 8};
        const size_t first = next_random(&seed) % 9, count = next_random(&seed) % (ROWS - 10);
        uint8_t data[ROWS * 8], validity[ROWS / 8], slow[PART] = {0}, fast[PART] = {0};
        const bulla_array array = {round & 8 ? validity : NULL, data, NULL, 1, column.size};

        for (size_t i = 0; i < ROWS; i++) {
            const double wide = draw(&seed, round % 4);
            const float narrow = (float)wide;

            memcpy(data + i * column.size, column.size == 4 ? (void *)&narrow : (void *)&wide,
                   column.size);
            validity[i / 8] = (uint8_t)next_random(&seed);
        }
        for (size_t i = first; i < first + count; i++)
            bulla_summary_add(slow, column, bulla_array_value(&array, column, i));
        CHECK(bulla_summary_add_array(fast, column, &array, first, count) ==
              fast + bulla_summary_size(&column, 1));
        CHECK(memcmp(slow, fast, PART) == 0);
    }
}

/* Doubling a summary reaches counts that no test could add one by one. */
static void test_many_values(void)
{
    const double values[] = {-0x1.fffffffffffffp1023, -0x1.8p1023}, step = values[1] - values[0];
    uint8_t part[PART] = {0}, copy[PART];
    bulla_moments moments;

    for (size_t i = 0; i < 2; i++)
        bulla_summary_add(part, DOUBLE, (bulla_value){(const uint8_t *)&values[i], 8});
    for (int power = 1; power < 50; power++) {
        bulla_moments_of(&moments, part, DOUBLE, 1);
        const double mean = ldexp(moments.sum, (int)moments.unit - power);
        const double deviation = ldexp(sqrt(ldexp(moments.spread, -power)), (int)moments.unit);

        CHECK(fabs(mean / (values[0] + step / 2) - 1) < 1e-12);
        CHECK(fabs(deviation / (step / 2) - 1) < 1e-10);
        memcpy(copy, part, PART);
        bulla_summary_merge(part, copy, &DOUBLE, 1);
    }
}

int main(void)
{
    test_arrays();
    test_many_values();
    return 0;
}
