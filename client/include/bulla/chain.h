/* Following one device's seals and history tree with public keys alone. */
#ifndef BULLA_CHAIN_H
#define BULLA_CHAIN_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/history.h"

/* Zeroed but for its first three fields, it is the chain of a device that has sealed nothing. */
typedef struct {
    uint8_t owner[BULLA_PUBLIC_KEY_SIZE];
    uint8_t table[BULLA_UUID_SIZE];
    uint32_t device;
    uint32_t epochs;
    uint64_t next_seq;
    uint8_t previous[BULLA_HASH_SIZE];
    bulla_node peaks[BULLA_MAX_PEAKS]; /* by height: one for each bit set in `epochs` */
} bulla_chain;

/*
 * Moves a chain to just after `seal`, given the peaks of that moment, highest first. The key is
 * NULL for a seal whose signature was checked before. Returns
 * BULLA_OK, BULLA_FOREIGN, BULLA_BAD_SIGNATURE, BULLA_MISSING or BULLA_ALTERED.
 */
BULLA_CHECKED bulla_status bulla_chain_resume(bulla_chain *chain, const bulla_seal *seal,
                                              const uint8_t *peaks, size_t peaks_size,
                                              const uint8_t *public_key);

/*
 * Checks the next epoch's bundle, but not its records. Returns what bulla_chain_resume() and the
 * parsers do, BULLA_OUT_OF_ORDER or BULLA_SURPLUS. A failure leaves the chain as it was.
 */
BULLA_CHECKED bulla_status bulla_chain_extend(bulla_chain *chain, const uint8_t *bundle,
                                              size_t size,
                                              const uint8_t public_key[BULLA_PUBLIC_KEY_SIZE]);

#endif
