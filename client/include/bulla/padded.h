/*
 * Padded sum terms: a value plus a one-time pad modulo 2^127 - 1, with a linearly homomorphic MAC.
 *
 * The pads of a record follow from its sum key, its epoch's incarnation and its sequence number.
 * Never encrypt two different values under the same three: that gives away the MAC key.
 */
#ifndef BULLA_PADDED_H
#define BULLA_PADDED_H

#include <stdint.h>

#include "bulla/keys.h"

#define BULLA_PADDED_VERSION 1
#define BULLA_PADDED_SIZE 33

/* The key of one incarnation's pads, or of its ElGamal and Paillier randomness. */
void bulla_sum_stream(uint8_t stream[BULLA_KEY_SIZE], const uint8_t sum_key[BULLA_KEY_SIZE],
                      const uint8_t incarnation[BULLA_INCARNATION_SIZE]);

/* Keeps the last block of pads, so that consecutive records cost half a ChaCha20 block each. */
typedef struct {
    uint8_t stream[BULLA_KEY_SIZE];
    uint32_t mac[4];
    uint32_t pads[16];
    uint64_t block;
} bulla_padder;

void bulla_padder_init(bulla_padder *padder, const uint8_t sum_key[BULLA_KEY_SIZE],
                       const uint8_t incarnation[BULLA_INCARNATION_SIZE]);

/* `value` is in units of the column's last digit, or NULL for SQL's NULL. */
void bulla_padded_encrypt(uint8_t term[BULLA_PADDED_SIZE], bulla_padder *padder, uint64_t seq,
                          const int64_t *value);

#endif
