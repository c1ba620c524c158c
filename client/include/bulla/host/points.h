/*
 * Adding ristretto255 points in bulk, which libsodium cannot: it compresses every result. For hosts
 * only. Nothing here takes a key or runs in constant time.
 */
#ifndef BULLA_POINTS_H
#define BULLA_POINTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/status.h"

/* The coordinates x and y, little-endian. */
#define BULLA_AFFINE_SIZE 64
#define BULLA_LANES 4

typedef struct {
    uint64_t limb[5];
} bulla_field;

/* Extended Edwards coordinates. */
typedef struct {
    bulla_field x, y, z, t;
} bulla_point;

void bulla_point_identity(bulla_point *point);
void bulla_point_add(bulla_point *sum, const bulla_point *other);

/* Does not check the operand. One that is off the curve takes the sum off it. */
void bulla_point_add_affine(bulla_point *sum, const uint8_t affine[BULLA_AFFINE_SIZE]);

/* Both return BULLA_OK, or BULLA_MALFORMED for what is not an element of the group. */
BULLA_CHECKED bulla_status bulla_point_expand(uint8_t affine[BULLA_AFFINE_SIZE],
                                              const uint8_t compressed[32]);
BULLA_CHECKED bulla_status bulla_point_compress(uint8_t compressed[32], const bulla_point *point);

/* Four running sums, added side by side with AVX2. */
typedef struct {
    uint64_t sums[4][10][BULLA_LANES];
    uint64_t waiting[8][BULLA_LANES];
    size_t count;
} bulla_lanes;

/* Whether this processor can run the three functions below. */
bool bulla_lanes_available(void);
void bulla_lanes_init(bulla_lanes *lanes);
void bulla_lanes_add_affine(bulla_lanes *lanes, const uint8_t affine[BULLA_AFFINE_SIZE]);
void bulla_lanes_fold(bulla_point *sum, const bulla_lanes *lanes);

#endif
