/*
 * Multiplying a fixed ristretto255 point by Lim and Lee's comb, with a quarter of the doublings.
 *
 * A comb is the compressed point P and 16 points, each as Edwards x and y. Point j is the sum of
 * 2^(64 b) P over the bits b of j.
 */
#ifndef BULLA_COMB_H
#define BULLA_COMB_H

#include <stdint.h>

#include "bulla/status.h"

#define BULLA_COMB_POINTS 16
#define BULLA_COMB_SIZE 1056

/* For hosts only. Returns BULLA_OK, or BULLA_MALFORMED for the identity or what is not a point. */
BULLA_CHECKED bulla_status bulla_comb_make(uint8_t comb[BULLA_COMB_SIZE], const uint8_t point[32]);

/*
 * As crypto_scalarmult_ristretto255(), for a reduced scalar. Only with BULLA_SODIUM_SOURCE does it
 * use the 16 points: a shared libsodium does not export the addition.
 */
int bulla_comb_multiply(uint8_t *product, const uint8_t *scalar, const uint8_t *comb);

#endif
