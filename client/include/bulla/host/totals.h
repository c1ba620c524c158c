/* Adding up whole columns, and reading what the totals of floats come to. */
#ifndef BULLA_HOST_TOTALS_H
#define BULLA_HOST_TOTALS_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/host/batch.h"

/*
 * As bulla_summary_add() on `count` rows from `first` on, with the same bytes as its result, only
 * faster. Returns the next column's part.
 */
uint8_t *bulla_summary_add_array(uint8_t *part, bulla_column column, const bulla_array *array,
                                 size_t first, size_t count);

/*
 * `sum` is in units of 2^unit. `spread`, the sum of squared distances from the mean, is in units of
 * the square of that. Both are 0 unless all values are finite.
 */
typedef struct {
    double sum, spread;
    int64_t unit;
} bulla_moments;

/* Of `count` parts of a column of floats, which lie end to end. */
void bulla_moments_of(bulla_moments *out, const uint8_t *parts, bulla_column column, size_t count);

#endif
