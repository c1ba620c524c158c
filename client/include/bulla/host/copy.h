/* From Arrow's columns to PostgreSQL's binary COPY format, for the private PostgreSQL. */
#ifndef BULLA_HOST_COPY_H
#define BULLA_HOST_COPY_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/host/batch.h"

/* The most that a field takes, apart from the bytes of a variable value. */
#define BULLA_COPY_FIELD 36

typedef enum { BULLA_COPY_BYTES, BULLA_COPY_NUMBER, BULLA_COPY_NUMERIC } bulla_copy_kind;

typedef struct {
    bulla_array array;
    bulla_copy_kind kind;
    int64_t origin; /* subtracted from a number */
    uint8_t scale;  /* of a numeric */
} bulla_copy_column;

/* Returns the size written. A row takes 2 bytes besides its fields. */
size_t bulla_copy_rows(uint8_t *out, const bulla_copy_column *columns, size_t count, size_t rows);

/* Keeps row i of well-formed rows, in place, where keep[i]. Returns the new size. */
size_t bulla_copy_filter(uint8_t *rows, size_t size, const bool *keep);

#endif
