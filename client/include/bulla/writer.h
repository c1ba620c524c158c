/*
 * Turning one device's values into records, nodes and seals.
 *
 * An incarnation must never encrypt two different things at one position. So take a new one after
 * every restart, and after any failure that makes you rewind.
 */
#ifndef BULLA_WRITER_H
#define BULLA_WRITER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/levels.h"
#include "bulla/merkle.h"
#include "bulla/pack.h"
#include "bulla/record.h"

/* Where the peaks of the history tree are kept. A hook's failure ends the call that made it. */
typedef struct {
    void *context;
    /* Copies the first `size` bytes of the entry of the peak of this height. */
    bulla_status (*load)(void *context, uint8_t height, uint8_t *entry, size_t size);
    /* Takes each entry of the bundle in turn. The last is the peak of its height from now on. */
    bulla_status (*emit)(void *context, uint8_t height, const uint8_t *entry, size_t size);
} bulla_peak_store;

/*
 * To start, zero it and set the first four fields. Then set in `open` the generation, device,
 * owner, table and manifest and, unless this is epoch 0, call bulla_writer_follow().
 */
typedef struct {
    bulla_layout layout;
    bulla_keys keys;
    uint8_t *work; /* bulla_writer_work_size() bytes, zeroed */
    uint8_t incarnation[BULLA_INCARNATION_SIZE];
    bulla_seal open; /* the epoch being written */
    bulla_merkle tree;
    uint8_t key[BULLA_KEY_SIZE];
    int64_t min_time, max_time;
    uint32_t bytes;
    uint8_t level; /* of the newest record */
    bool unsalted; /* seals as release 0.1.0 did, for an audit to compare */
} bulla_writer;

size_t bulla_writer_work_size(const bulla_layout *layout);

/* Opens the empty epoch that comes after a seal. */
void bulla_writer_follow(bulla_writer *writer, const bulla_seal *seal);

/* Whether the open epoch can take this record. If not, seal it first. */
bool bulla_writer_fits(const bulla_writer *writer, int64_t time, size_t payload_size);

/*
 * Adds an encoded payload as record open.first_seq + open.rows, and encrypts it in place. Returns
 * BULLA_OK; BULLA_OUT_OF_RANGE for the time; BULLA_TOO_LARGE for a payload past the limit or one
 * that does not fit; BULLA_MALFORMED; or BULLA_NO_KEY. A failure adds nothing.
 */
BULLA_CHECKED bulla_status bulla_writer_append(bulla_writer *writer, uint8_t *payload, size_t size,
                                               int64_t time);

/*
 * Adds the next record again after a restart, as `incarnation` encrypted it. `plain` is scratch of
 * the payload's size. An epoch of another incarnation fits no new record. Returns what
 * bulla_writer_append() does, BULLA_OUT_OF_ORDER or BULLA_ALTERED.
 */
BULLA_CHECKED bulla_status bulla_writer_replay(bulla_writer *writer, uint8_t *plain,
                                               const bulla_record *record,
                                               const uint8_t incarnation[BULLA_INCARNATION_SIZE]);

/* What goes with the open epoch's seal under a budget. Call it before sealing. */
void bulla_writer_digests(uint8_t digests[BULLA_DIGESTS_SIZE], bulla_writer *writer);

/*
 * Closes the open epoch, even an empty one: emits its nodes, signs unless `secret_key` is NULL, and
 * opens the next. Returns BULLA_OK, a hook's status, or why a stored peak is unusable. After a
 * failure, start the writer afresh and replay.
 */
BULLA_CHECKED bulla_status bulla_writer_seal(bulla_writer *writer, bulla_seal *seal,
                                             const bulla_peak_store *store, int64_t now,
                                             const uint8_t *secret_key);

#endif
