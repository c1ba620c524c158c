/*
 * Sample levels, and an epoch's digest under each way of signing. See docs/sampling.md.
 *
 * A record is at level i with probability 2^-(i+1), and the last level takes the rest. Its position
 * alone decides, so whoever has a seal can count each level and tell which records are in it.
 */
#ifndef BULLA_LEVELS_H
#define BULLA_LEVELS_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/merkle.h"
#include "bulla/pack.h"

#define BULLA_LEVELS 17
#define BULLA_DIGESTS_SIZE 544 /* a hash for each level; zeros for an empty one */

uint8_t bulla_level(uint32_t device, uint32_t epoch, uint64_t seq);

/* Geometric star chaining: extends the chain of the record's level. */
void bulla_chain_record(uint8_t digest[BULLA_HASH_SIZE], const bulla_record *record);

/*
 * How many zeroed trees the functions below need. DTC under a budget has one for each level. GSC
 * keeps its chains in the room of one.
 */
size_t bulla_digest_trees(uint8_t signing);

/* Of the seal, only `signing`, `device` and `epoch` are read. */
void bulla_digest_add(bulla_merkle *trees, const bulla_seal *seal, const bulla_record *record);

/* Not for plain DTC, which has no levels. */
void bulla_digest_levels(uint8_t digests[BULLA_DIGESTS_SIZE], const bulla_merkle *trees,
                         uint8_t signing);

void bulla_digest_final(uint8_t digest[BULLA_HASH_SIZE], const bulla_merkle *trees,
                        uint8_t signing);

#endif
