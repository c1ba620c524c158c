/* Checking and adding up many history nodes at once. */
#ifndef BULLA_HOST_NODES_H
#define BULLA_HOST_NODES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/cipher.h"
#include "bulla/host/batch.h"

typedef struct {
    bulla_node node;
    uint8_t hash[BULLA_HASH_SIZE];
    int64_t id;
} bulla_hashed_node;

void bulla_nodes_hash(bulla_hashed_node *out, const uint8_t *nodes, size_t count);

/*
 * Checks one part of each trusted node, and decrypts it into `stride` bytes of `plain`, which
 * starts out zeroed. `parts` has them end to end, and keys[i] is for nodes[i]. On failure, `done`
 * is the index of the node at fault. A summary comes out as the layout has it. One of version 1
 * has only the count of a column of floats, and gets the least and the greatest integer as bounds.
 */
BULLA_CHECKED bulla_status bulla_nodes_open(uint8_t *plain, size_t stride, size_t *done,
                                            const bulla_hashed_node *nodes, size_t count,
                                            bulla_part part, bulla_pack parts,
                                            const bulla_keys *keys, const bulla_layout *layout);

/* Adds summary i, or row i of the columns that have data, to totals[groups[i]]. */
void bulla_fold_summaries(uint8_t *totals, const int64_t *groups, const bulla_layout *layout,
                          const uint8_t *summaries, size_t count);
void bulla_fold_rows(uint8_t *totals, const int64_t *groups, const bulla_layout *layout,
                     const bulla_array *columns, size_t count);

void bulla_filters_test(bool *found, const uint8_t *filters, size_t size, size_t count,
                        bulla_value key);

#endif
