/*
 * The pack of a columnar epoch, which can be checked without a key. See docs/spec/columnar.md.
 *
 * Block 0 holds the times, and block i + 1 payload column i. The seal's digest is the Merkle root
 * of their hashes. A whole pack has an index, from which plain SQL cuts a selection: some of the
 * blocks, and the hashes that tie them to the root.
 */
#ifndef BULLA_BLOCKS_H
#define BULLA_BLOCKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/merkle.h"
#include "bulla/pack.h"

#define BULLA_MAX_BLOCKS 251
/* What a block may hold, compressed or not, and then its size with a header and padding. */
#define BULLA_MAX_ENCODED 18874368
#define BULLA_MAX_BLOCK 20971520
/* Each block comes after its size. */
#define BULLA_BLOCK_PREFIX 4

/* The bytes of a whole pack that come before its first block. */
size_t bulla_index_size(uint32_t count);

/* Fills in the index of a pack whose blocks are in place, and gives their hashes to `tree`. */
void bulla_index_write(uint8_t *pack, uint32_t count, bulla_merkle *tree);

/*
 * Checks a whole pack, or the selection of the `wanted` blocks, against a columnar seal and its
 * leaf. Only then does it set those `blocks`. If `wanted` is NULL, the pack must be whole. Returns
 * BULLA_OK, BULLA_MISSING, BULLA_SURPLUS, BULLA_ALTERED or BULLA_MALFORMED.
 */
BULLA_CHECKED bulla_status bulla_blocks_check(bulla_pack blocks[BULLA_MAX_BLOCKS], bulla_pack pack,
                                              const bulla_seal *seal, const bulla_node *leaf,
                                              const bool *wanted);

/* Checks a whole pack of either kind, and returns what bulla_pack_check() does. */
BULLA_CHECKED bulla_status bulla_epoch_check(bulla_pack pack, const bulla_seal *seal,
                                             const bulla_node *leaf);

#endif
