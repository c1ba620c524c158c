/*
 * Hybrid symmetric proxy re-encryption on ristretto255, after Ferretti, Marchetti and Colajanni.
 *
 * A key is the hash of a random point K, and is wrapped as K + scalar * base. Adding
 * (other - scalar) * base wraps it under the other scalar. A wrapped key is malleable: compare what
 * comes out with a signed commitment. A base must serve one key only.
 */
#ifndef BULLA_WRAP_H
#define BULLA_WRAP_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/keys.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BULLA_SCALAR_SIZE 32
#define BULLA_POINT_SIZE 32

/* A uniform scalar, from a secret that serves nothing else. */
void bulla_scalar_from(uint8_t scalar[BULLA_SCALAR_SIZE], const uint8_t secret[BULLA_KEY_SIZE]);
void bulla_scalar_add(uint8_t sum[BULLA_SCALAR_SIZE], const uint8_t a[BULLA_SCALAR_SIZE],
                      const uint8_t b[BULLA_SCALAR_SIZE]);
void bulla_scalar_subtract(uint8_t difference[BULLA_SCALAR_SIZE],
                           const uint8_t a[BULLA_SCALAR_SIZE], const uint8_t b[BULLA_SCALAR_SIZE]);

/* Hashes a nonce to the group. */
void bulla_wrap_base(uint8_t base[BULLA_POINT_SIZE], const uint8_t *nonce, size_t size);

/* These three return BULLA_OK, or BULLA_MALFORMED for what is no point or for a scalar of zero. */
BULLA_CHECKED bulla_status bulla_wrap(uint8_t key[BULLA_KEY_SIZE],
                                      uint8_t wrapped[BULLA_POINT_SIZE],
                                      const uint8_t scalar[BULLA_SCALAR_SIZE],
                                      const uint8_t base[BULLA_POINT_SIZE],
                                      const uint8_t random[BULLA_KEY_SIZE]);
BULLA_CHECKED bulla_status bulla_unwrap(uint8_t key[BULLA_KEY_SIZE],
                                        const uint8_t wrapped[BULLA_POINT_SIZE],
                                        const uint8_t scalar[BULLA_SCALAR_SIZE],
                                        const uint8_t base[BULLA_POINT_SIZE]);

/* `delta` is the new scalar less the old. It may be zero. */
BULLA_CHECKED bulla_status bulla_rewrap(uint8_t out[BULLA_POINT_SIZE],
                                        const uint8_t wrapped[BULLA_POINT_SIZE],
                                        const uint8_t delta[BULLA_SCALAR_SIZE],
                                        const uint8_t base[BULLA_POINT_SIZE]);

#ifdef __cplusplus
}
#endif

#endif
