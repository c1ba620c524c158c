/*
 * EC-ElGamal sum terms on ristretto255. Encryption needs only the public key.
 *
 * With public points H and K and the base point G, a term is r*H and (r + value)*G. That of a
 * nullable column has a third point, (r + 1)*K for a value and r*K for NULL.
 */
#ifndef BULLA_ELGAMAL_H
#define BULLA_ELGAMAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/keys.h"
#include "bulla/status.h"

#define BULLA_ELGAMAL_VERSION 1
#define BULLA_ELGAMAL_PUBLIC_SIZE 64
/* The sizes as sent. The server stores what bulla.elgamal_expand() makes of a term. */
#define BULLA_ELGAMAL_SIZE 65
#define BULLA_ELGAMAL_NULLABLE_SIZE 97

/* The scalars that multiply a term's three points, for a stream from bulla_sum_stream(). */
void bulla_elgamal_scalars(uint8_t scalars[96], const uint8_t stream[BULLA_KEY_SIZE], uint64_t seq,
                           const int64_t *value);

/*
 * Writes BULLA_ELGAMAL_SIZE bytes, or BULLA_ELGAMAL_NULLABLE_SIZE. Returns BULLA_OK,
 * BULLA_OUT_OF_RANGE for NULL in a column that is not nullable, or BULLA_MALFORMED for a bad key.
 */
BULLA_CHECKED bulla_status bulla_elgamal_encrypt(
    uint8_t *term, const uint8_t public_key[BULLA_ELGAMAL_PUBLIC_SIZE], bool nullable,
    const uint8_t stream[BULLA_KEY_SIZE], uint64_t seq, const int64_t *value);

/* H and K in some form, and the like of crypto_scalarmult_ristretto255() that takes that form. */
typedef struct {
    int (*multiply)(uint8_t *product, const uint8_t *scalar, const uint8_t *point);
    const uint8_t *h, *k;
} bulla_elgamal_points;

/* The same bytes and results as bulla_elgamal_encrypt(). */
BULLA_CHECKED bulla_status bulla_elgamal_encrypt_with(uint8_t *term, bulla_elgamal_points key,
                                                      bool nullable,
                                                      const uint8_t stream[BULLA_KEY_SIZE],
                                                      uint64_t seq, const int64_t *value);

#endif
