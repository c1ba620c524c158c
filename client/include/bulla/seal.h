/*
 * A seal's signature asserts: this device's history is these epochs and no others, up to this one.
 *
 * The struct is the wire format, on the little-endian processors that the core builds for.
 */
#ifndef BULLA_SEAL_H
#define BULLA_SEAL_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/keys.h"
#include "bulla/sha256.h"
#include "bulla/status.h"

#define BULLA_FORMAT 1
#define BULLA_SEAL_SIZE 320
#define BULLA_UUID_SIZE 16
#define BULLA_PUBLIC_KEY_SIZE 32
#define BULLA_SECRET_KEY_SIZE 64
#define BULLA_SIGNATURE_SIZE 64

/*
 * A table has DTC or GSC, plus BUDGET if levels may be dropped. A seal that has levels adds SALTED,
 * unless it is of release 0.1.0. See bulla/levels.h. COLUMNAR stands alone: see bulla/blocks.h.
 */
typedef enum {
    BULLA_SIGNING_DTC = 0,
    BULLA_SIGNING_GSC = 1,
    BULLA_SIGNING_BUDGET = 2,
    BULLA_SIGNING_SALTED = 4,
    BULLA_SIGNING_COLUMNAR = 8
} bulla_signing;

typedef struct {
    uint8_t version;
    uint8_t signing;
    uint16_t columns; /* how many of the table's columns the payloads hold */
    uint32_t generation;
    uint32_t device; /* its number in the roster */
    uint32_t epoch;
    uint64_t first_seq;
    uint64_t rows;
    int64_t period;
    int64_t sealed_at;
    uint8_t owner[BULLA_PUBLIC_KEY_SIZE];
    uint8_t table[BULLA_UUID_SIZE];
    uint8_t manifest[BULLA_HASH_SIZE];
    uint8_t incarnation[BULLA_INCARNATION_SIZE];
    uint8_t commitment[BULLA_COMMITMENT_SIZE];
    uint8_t previous[BULLA_HASH_SIZE];
    uint8_t digest[BULLA_HASH_SIZE];
    uint8_t history_root[BULLA_HASH_SIZE];
    uint8_t signature[BULLA_SIGNATURE_SIZE];
} bulla_seal;

/* Returns BULLA_OK, BULLA_MALFORMED or BULLA_UNSUPPORTED. Bytes after the seal are not read. */
BULLA_CHECKED bulla_status bulla_seal_parse(bulla_seal *seal, const uint8_t *bytes, size_t size);

/* Covers the fields before `history_root`. The epoch's leaf in the history tree holds it. */
void bulla_epoch_hash(uint8_t hash[BULLA_HASH_SIZE], const bulla_seal *seal);

/* Covers all but the signature. It is what is signed, and the next seal's `previous`. */
void bulla_seal_hash(uint8_t hash[BULLA_HASH_SIZE], const bulla_seal *seal);

/* Returns BULLA_OK or BULLA_BAD_SIGNATURE. */
BULLA_CHECKED bulla_status bulla_seal_verify(const bulla_seal *seal,
                                             const uint8_t public_key[BULLA_PUBLIC_KEY_SIZE]);

#endif
