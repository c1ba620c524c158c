/* Dynamic tree chaining: an epoch's Merkle tree, of RFC 6962's shape, built as records arrive. */
#ifndef BULLA_MERKLE_H
#define BULLA_MERKLE_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/sha256.h"
#include "bulla/status.h"

#define BULLA_MAX_EPOCH_ROWS 65536
#define BULLA_MERKLE_LEVELS 17

/* Zeroed, it is the empty tree. */
typedef struct {
    uint8_t pending[BULLA_MERKLE_LEVELS][BULLA_HASH_SIZE];
    uint32_t count;
} bulla_merkle;

void bulla_record_hash(uint8_t hash[BULLA_HASH_SIZE], uint64_t seq, int64_t time,
                       const uint8_t *payload, size_t size);

/* The tree must hold fewer than BULLA_MAX_EPOCH_ROWS leaves. */
void bulla_merkle_add(bulla_merkle *tree, const uint8_t leaf[BULLA_HASH_SIZE]);

/* The empty tree's root is all zeros. */
void bulla_merkle_root(uint8_t root[BULLA_HASH_SIZE], const bulla_merkle *tree);

/* Appends the upper levels to `count` leaves. `nodes` has room for 2 * count + 17 hashes. */
void bulla_merkle_build(uint8_t *nodes, uint32_t count);

/* Writes a leaf's siblings in a built tree, lowest first, and returns their size. */
size_t bulla_merkle_prove(uint8_t *path, const uint8_t *nodes, uint32_t count, uint32_t index);

/* Returns BULLA_OK or BULLA_ALTERED. */
BULLA_CHECKED bulla_status bulla_merkle_check(const uint8_t root[BULLA_HASH_SIZE], uint64_t count,
                                              uint64_t index, const uint8_t leaf[BULLA_HASH_SIZE],
                                              const uint8_t *path, size_t path_size);

#endif
