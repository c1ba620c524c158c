/* A pack carries an epoch's records in order, each as seq, time, payload size and payload. */
#ifndef BULLA_PACK_H
#define BULLA_PACK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/history.h"

#define BULLA_PACK_HEADER 20
#define BULLA_MAX_EPOCH_BYTES 16777216

typedef struct {
    uint64_t seq;
    int64_t time;
    const uint8_t *payload;
    uint32_t size;
} bulla_record;

typedef struct {
    const uint8_t *bytes;
    size_t size;
} bulla_pack;

/* Whether a time lies in the years 1 to 9999. */
bool bulla_time_valid(int64_t time);

/* Writes BULLA_PACK_HEADER + record->size bytes. */
void bulla_pack_put(uint8_t *out, const bulla_record *record);

/* Takes the first record off a pack. Returns false if there is no whole one. */
BULLA_CHECKED bool bulla_pack_next(bulla_record *record, bulla_pack *pack);

/*
 * Checks that a pack is exactly the epoch that a seal and its leaf describe. Returns BULLA_OK,
 * BULLA_MISSING, BULLA_SURPLUS, BULLA_ALTERED or BULLA_MALFORMED.
 */
BULLA_CHECKED bulla_status bulla_pack_check(bulla_pack pack, const bulla_seal *seal,
                                            const bulla_node *leaf);

#endif
