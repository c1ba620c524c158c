/* Drawing, proving and checking one epoch's part of a sample. See docs/spec/sample-proofs.md. */
#ifndef BULLA_HOST_SAMPLE_H
#define BULLA_HOST_SAMPLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/levels.h"

/* All after `seed` is scratch, and needs no initial value. */
typedef struct {
    uint32_t levels;   /* a bit for each level that is drawn from */
    uint64_t fraction; /* of those levels' records, in units of 2^-32 */
    uint64_t seed;
    uint8_t level[BULLA_MAX_EPOCH_ROWS];
    bool chosen[BULLA_MAX_EPOCH_ROWS];
    uint16_t order[BULLA_MAX_EPOCH_ROWS];
    uint8_t hashes[BULLA_MAX_EPOCH_ROWS][BULLA_HASH_SIZE];
} bulla_sampler;

/*
 * Aims at `percent` (0 to 100) of all records, using no level below `round` (0 to BULLA_LEVELS).
 * Returns the probability that a record is drawn.
 */
double bulla_sample_plan(bulla_sampler *sampler, uint8_t signing, double percent, uint8_t round,
                         uint64_t seed);

/* Sets `level` and `chosen` for each of the seal's records, and returns how many are chosen. */
uint32_t bulla_sample_choose(bulla_sampler *sampler, const bulla_seal *seal);

typedef struct {
    uint8_t *pack;  /* room for all that is stored */
    uint8_t *proof; /* room for a hash for each record of the seal */
    size_t pack_size, proof_size;
} bulla_drawn;

/*
 * Draws from the stored records of an epoch, whatever state they are in. `digests` may be NULL if
 * no level was dropped. Returns BULLA_OK or BULLA_MALFORMED.
 */
BULLA_CHECKED bulla_status bulla_sample_prove(bulla_drawn *drawn, bulla_sampler *sampler,
                                              const bulla_seal *seal, bulla_pack stored,
                                              const uint8_t *digests);

/*
 * Checks that a pack is exactly the sample of the seal's epoch. `leaf` vouches for the seal, and is
 * NULL if its signature does. Returns what bulla_pack_check() does.
 */
BULLA_CHECKED bulla_status bulla_sample_check(bulla_sampler *sampler, const bulla_seal *seal,
                                              const bulla_node *leaf, bulla_pack pack,
                                              bulla_pack proof);

/* The level of each of the seal's records. */
void bulla_seal_levels(uint8_t *levels, const bulla_seal *seal);

/* The least round that keeps at most `budget` of these records. */
uint8_t bulla_round(const int64_t counts[BULLA_LEVELS], int64_t budget);

#endif
