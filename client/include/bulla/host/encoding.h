/*
 * A column's values as bytes that compress well, and back. See docs/spec/columnar.md.
 *
 * Every value comes back bit for bit. The encoding goes by a column's size alone, so a new type
 * needs nothing here.
 */
#ifndef BULLA_HOST_ENCODING_H
#define BULLA_HOST_ENCODING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/host/batch.h"

/* Room to work in. After bulla_column_decode() it holds the column. */
typedef struct {
    uint64_t numbers[2][BULLA_MAX_EPOCH_ROWS]; /* of the values that are not NULL */
    const uint8_t *nulls;                      /* a bit for each row; NULL if none is set */
    bulla_pack bytes;                          /* of a variable column, whose numbers are lengths */
} bulla_decoded;

/* The most bytes that a column of an epoch is encoded in. */
size_t bulla_encoded_limit(bulla_column column, size_t rows);

/* Encodes the first `rows` of an array, which fit in an epoch. Returns the size. */
size_t bulla_column_encode(uint8_t *out, bulla_decoded *work, const bulla_array *array,
                           bulla_column column, size_t rows);

/* Returns BULLA_OK or BULLA_MALFORMED. `decoded` points into `encoded`. */
BULLA_CHECKED bulla_status bulla_column_decode(bulla_decoded *decoded, bulla_pack encoded,
                                               bulla_column column, size_t rows);

/*
 * Puts a decoded column's rows into an array, from position `at` on. It leaves out those that are
 * false in `kept`, if that is given. The array has room, and its validity bits start out clear.
 */
void bulla_column_put(bulla_array *array, size_t at, const bulla_decoded *decoded,
                      bulla_column column, size_t rows, const bool *kept);

#endif
