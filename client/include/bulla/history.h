/*
 * The history tree: a mountain range with one leaf for each epoch of a device.
 *
 * A node's struct is its wire format. An entry is a node, its encrypted summary and its encrypted
 * filter. A bundle is a seal and the entries of the nodes that its epoch completes, lowest first.
 */
#ifndef BULLA_HISTORY_H
#define BULLA_HISTORY_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/seal.h"

#define BULLA_NODE_SIZE 216
/* The version of a node whose writer sums up floats. Every other's is BULLA_FORMAT. */
#define BULLA_NODE_FLOATS 2
#define BULLA_MAX_PEAKS 32
#define BULLA_MAX_PART 1048576

typedef struct {
    uint8_t version;
    uint8_t height;
    uint16_t columns;
    uint32_t generation;
    uint32_t device;
    uint32_t epoch; /* the last of its 2^height epochs */
    uint64_t first_seq;
    uint64_t rows;
    int64_t min_time; /* both times are 0 if there are no rows */
    int64_t max_time;
    uint32_t summary_size; /* 0 if it has none */
    uint32_t filter_size;
    uint8_t incarnation[BULLA_INCARNATION_SIZE];
    uint8_t commitment[BULLA_COMMITMENT_SIZE];
    uint8_t left[BULLA_HASH_SIZE];  /* in a leaf, the epoch hash */
    uint8_t right[BULLA_HASH_SIZE]; /* in a leaf, see bulla_leaf_salt() */
    uint8_t summary_hash[BULLA_HASH_SIZE];
    uint8_t filter_hash[BULLA_HASH_SIZE];
} bulla_node;

void bulla_node_hash(uint8_t hash[BULLA_HASH_SIZE], const bulla_node *node);

/* How the server names a node: device << 38 | epoch << 6 | height. Children sort before parents. */
int64_t bulla_node_id(const bulla_node *node);

/* These two fill in what needs no key: position, extent and children. The rest is zeroed. */
void bulla_node_leaf(bulla_node *leaf, const bulla_seal *seal, int64_t min_time, int64_t max_time);
void bulla_node_join(bulla_node *parent, const bulla_node *left, const bulla_node *right);

/*
 * A leaf's `right`: a salted seal's commitment and `signing`, and otherwise zeros. With it, levels
 * can be counted from leaves alone.
 */
void bulla_leaf_salt(uint8_t right[BULLA_HASH_SIZE], const bulla_seal *seal);

size_t bulla_entry_size(const bulla_node *node);

/*
 * Reads the entry that `bytes` starts with, and checks its parts against the node's hashes.
 * Returns BULLA_OK, BULLA_MALFORMED, BULLA_UNSUPPORTED or BULLA_ALTERED.
 */
BULLA_CHECKED bulla_status bulla_entry_parse(bulla_node *node, const uint8_t *bytes, size_t size);

/* Start a root with this, add each peak's hash, highest first, and finish the hasher. */
void bulla_root_init(bulla_hasher *hasher, uint32_t epochs);

#endif
