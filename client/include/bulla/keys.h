/*
 * Key derivation.
 *
 *   master -> table key (per generation) -> device key -> range keys -> epoch and node keys
 *
 * Range keys form a tree of radix 16 over periods, so that a few of them open a span of time and
 * nothing outside it. An epoch or node key also depends on its writer's incarnation.
 */
#ifndef BULLA_KEYS_H
#define BULLA_KEYS_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/status.h"

#define BULLA_KEY_SIZE 32
#define BULLA_INCARNATION_SIZE 16
#define BULLA_COMMITMENT_SIZE 16
#define BULLA_RANGE_DEPTH 16

/* HMAC-SHA-256(parent, "bulla/1/" || label || 0 || context). */
void bulla_derive(uint8_t key[BULLA_KEY_SIZE], const uint8_t parent[BULLA_KEY_SIZE],
                  const char *label, const uint8_t *context, size_t context_size);

/* Opens the periods whose path starts with the first `depth` hex digits of `path`. */
typedef struct {
    uint8_t key[BULLA_KEY_SIZE];
    uint64_t path;
    uint32_t generation;
    uint8_t depth;
} bulla_range_key;

/* The range keys that someone holds for one device. */
typedef struct {
    const bulla_range_key *ranges;
    size_t count;
} bulla_keys;

/* The period that a time falls in, for epochs of `epoch_length` microseconds. */
int64_t bulla_period(int64_t time, int64_t epoch_length);

/* The key of all periods. */
void bulla_range_root(bulla_range_key *root, const uint8_t device_key[BULLA_KEY_SIZE],
                      uint32_t generation);

/* The key of the narrowest range that holds both periods. Returns BULLA_OK or BULLA_NO_KEY. */
BULLA_CHECKED bulla_status bulla_range_find(bulla_range_key *range, const bulla_keys *keys,
                                            uint32_t generation, int64_t first, int64_t last);

typedef enum { BULLA_KEY_RECORDS = 1, BULLA_KEY_NODE = 2 } bulla_key_use;

/* The key of one epoch's records (height 0) or of one node, and the commitment to publish. */
void bulla_leaf_key(uint8_t key[BULLA_KEY_SIZE], uint8_t commitment[BULLA_COMMITMENT_SIZE],
                    const bulla_range_key *range, bulla_key_use use,
                    const uint8_t incarnation[BULLA_INCARNATION_SIZE], uint64_t epoch,
                    uint8_t height);

#endif
