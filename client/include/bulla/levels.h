/*
 * Sample levels, and an epoch's digest under each way of signing. See docs/spec/sample-proofs.md.
 *
 * A record is at level i with probability 2^-(i+1), and the last level takes the rest. Whoever has
 * a seal can count each level and tell which records are in it.
 *
 * A gateway can move a record to another epoch, or to another seq by letting the journal fill. So
 * it must not know which level a position will have. Levels are therefore keyed with a salt, the
 * epoch's commitment, which nothing may reveal before the epoch is sealed.
 */
#ifndef BULLA_LEVELS_H
#define BULLA_LEVELS_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/merkle.h"
#include "bulla/pack.h"

#define BULLA_LEVELS 17
#define BULLA_DIGESTS_SIZE 544 /* a hash for each level; zeros for an empty one */

/* Of the seal, only `signing`, `device`, `epoch` and `commitment` are read. */
uint8_t bulla_seal_level(const bulla_seal *seal, uint64_t seq);

/* The level under a seal that is not salted. Anyone knows it in advance. */
uint8_t bulla_level(uint32_t device, uint32_t epoch, uint64_t seq);

/* Geometric star chaining: extends the chain of the record's level. */
void bulla_chain_record(uint8_t digest[BULLA_HASH_SIZE], const bulla_record *record);

/*
 * How many zeroed trees the functions below need. DTC under a budget has one for each level. GSC
 * keeps its chains in the room of one.
 */
size_t bulla_digest_trees(uint8_t signing);

/* Returns the record's level, or 0 under plain DTC. */
uint8_t bulla_digest_add(bulla_merkle *trees, const bulla_seal *seal, const bulla_record *record);

/* Not for plain DTC, which has no levels. */
void bulla_digest_levels(uint8_t digests[BULLA_DIGESTS_SIZE], const bulla_merkle *trees,
                         uint8_t signing);

void bulla_digest_final(uint8_t digest[BULLA_HASH_SIZE], const bulla_merkle *trees,
                        uint8_t signing);

#endif
