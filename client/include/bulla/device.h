/*
 * A device: it encrypts and signs its own records, journals them, and resends them until a gateway
 * acknowledges their epoch. See docs/guides/devices.md.
 *
 * Nothing here allocates, sleeps or locks. Call it from one thread at a time, and never from a
 * hook. After BULLA_STORAGE, every call returns the same until the next bulla_device_init(). After
 * BULLA_DAMAGED, no record is added unless the gateway proves to have all that has decayed.
 */
#ifndef BULLA_DEVICE_H
#define BULLA_DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/frame.h"
#include "bulla/provision.h"
#include "bulla/writer.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An epoch is sealed once it takes so much of the journal, so that any gateway can hold it. */
#define BULLA_DEVICE_EPOCH_BYTES 4194304

/*
 * Storage that behaves like NOR flash: a byte is written at most once between two erasures of its
 * block. A hook returns true once its work would survive a power cut. `read` returns false both for
 * cells with a wrong ECC and for a fault of the bus: the journal tells which by reading again.
 */
typedef struct {
    void *context;
    bool (*read)(void *context, uint32_t offset, uint8_t *bytes, size_t size);
    bool (*write)(void *context, uint32_t offset, const uint8_t *bytes, size_t size);
    bool (*erase)(void *context, uint32_t offset, size_t size); /* one block */
    uint32_t block_size; /* a multiple of 32 and of the erase page; a frame must fit in it */
    uint32_t blocks;
    uint8_t write_size; /* 1, 2, 4, 8, 16 or 32: it divides the offset and size of every write */
    uint8_t erased;     /* what an erased byte reads as */
} bulla_storage;

/* It may lose, repeat, reorder and corrupt frames. */
typedef struct {
    void *context;
    /* Returns false if it cannot take the frame now. */
    bool (*send)(void *context, const uint8_t *frame, size_t size);
    /* Copies a frame of at most BULLA_FRAME_DOWN_MAX bytes, and returns its size or 0 for none. */
    size_t (*receive)(void *context, uint8_t *frame);
} bulla_transport;

typedef struct {
    void *context;
    /* Microseconds since 1970 UTC. It may be wrong and may jump, but it must run. */
    int64_t (*now)(void *context);
} bulla_clock;

typedef struct {
    const uint8_t *blob; /* from `bulla device add`; it must outlive the device */
    size_t blob_size;
    uint64_t *memory; /* likewise */
    size_t memory_size;
    bulla_storage storage;
    bulla_transport transport;
    bulla_clock clock;
    const uint8_t *seed;    /* 32 bytes, if the board made its own signing key */
    const uint8_t *entropy; /* 16 fresh random bytes, or NULL if the board has none */
    uint32_t window;        /* records in flight; 0 for 64, or with `message` for about 8 of them */
    uint32_t timeout_ms;    /* before the first resend; 0 for 2000 */
    /*
     * With this buffer, which must outlive the device, frames go out many to a message. Its size is
     * the largest message's: from the least block size to BULLA_FRAME_MAX.
     */
    uint8_t *message;
    size_t message_size;
    uint32_t message_interval_ms; /* the least time between two such messages; 0 for 50 */
} bulla_device_config;

/* What a blob asks of a board, in bytes. */
typedef struct {
    size_t memory_size;
    size_t block_size; /* the least */
} bulla_needs;

typedef struct {
    uint64_t records;      /* appended in the device's whole history */
    uint32_t epochs;       /* sealed */
    uint32_t acknowledged; /* of those epochs */
    uint32_t open_records; /* not yet sealed */
    uint32_t free_blocks;
} bulla_progress;

/* The structs from here to bulla_device are private. They are shown so that callers can hold one.
 */

/* Block numbers only rise: the ring stores each at its remainder. */
typedef struct {
    uint32_t block, offset;
} bulla_position;

typedef struct {
    bulla_storage storage;
    bulla_address address;
    uint8_t *item; /* the one buffer: a size, a frame and padding */
    uint32_t item_capacity;
    uint32_t seal_size, leaf_size, filter_size, filter_height;
    uint8_t version; /* that of its nodes */
    bool must_exist;
    uint32_t salt, bank_blocks, ring_blocks;
    uint32_t bank, bank_items, bank_used, ticks;
    bulla_position checkpoint; /* the bank holds the peaks and seal of this moment */
    bulla_position tail;       /* after the last acknowledged seal */
    bulla_position sealed;     /* after the last seal */
    bulla_position head;
    bulla_position decay; /* after the last item found to have decayed */
    bool head_spoiled;    /* its block has the remains of an interrupted write */
    uint32_t acknowledged, epochs;
    uint32_t last_node, last_seal, peaks[BULLA_MAX_PEAKS]; /* offsets in storage */
} bulla_journal;

typedef struct {
    uint8_t *bytes; /* NULL if each frame goes alone */
    size_t size, used;
    int64_t interval, sent_at;
} bulla_outbox;

typedef struct {
    bulla_transport transport;
    bulla_outbox message;
    bulla_position next;
    uint64_t tail_seq, received;
    int64_t since, timeout;
    uint32_t window, retries;
    uint32_t sent_epochs;
    int64_t round_period;
    uint8_t round; /* under a budget, the lowest level that is wanted of that period */
    bool waiting, thorough;
} bulla_link;

typedef struct {
    bulla_provision provision;
    bulla_clock clock;
    bulla_writer writer;
    bulla_journal journal;
    bulla_link link;
    bulla_range_key range;
    uint8_t secret_key[BULLA_SECRET_KEY_SIZE];
    void *terms;
    int64_t period;              /* of the clock, when the open epoch began */
    int64_t seal_by, checked_at; /* the clock's times, under `seal_within` */
    uint32_t epoch_rows, terms_size;
    bulla_status failure;
} bulla_device;

/* Returns what bulla_provision_parse() does. */
BULLA_CHECKED bulla_status bulla_device_needs(bulla_needs *needs, const uint8_t *blob, size_t size);

/* The half to enrol, for a board that makes its own key from 32 random bytes and keeps them. */
void bulla_device_public_key(uint8_t public_key[BULLA_PUBLIC_KEY_SIZE],
                             const uint8_t seed[BULLA_KEY_SIZE]);

/*
 * Resumes from the journal, or starts one on storage that has none. Returns BULLA_OK; what
 * bulla_provision_parse() does; BULLA_TOO_LARGE if memory, storage or `message` does not suit;
 * BULLA_WRONG_KEY for a seed that is absent or not the enrolled one; BULLA_FOREIGN for the journal
 * of another blob or geometry, which is left as it is; BULLA_DAMAGED; or BULLA_STORAGE.
 */
BULLA_CHECKED bulla_status bulla_device_init(bulla_device *device,
                                             const bulla_device_config *config);

/*
 * Adds a record, with one value for each column but device and time. After BULLA_OK it survives a
 * power cut. After BULLA_STORAGE it may or may not: see bulla_device_progress() after the next
 * start. These add nothing: BULLA_FULL, BULLA_DAMAGED, BULLA_OUT_OF_RANGE for the time or the
 * clock, and what bulla_values_check() returns.
 */
BULLA_CHECKED bulla_status bulla_device_append(bulla_device *device, int64_t time,
                                               const bulla_value *values);

/*
 * Seals the open epoch now. Returns BULLA_OK, BULLA_FULL (only if the epoch is empty),
 * BULLA_OUT_OF_RANGE for the clock, BULLA_DAMAGED or BULLA_STORAGE.
 */
BULLA_CHECKED bulla_status bulla_device_seal(bulla_device *device);

/*
 * Receives, seals if an epoch or a heartbeat is due, and sends. Call it often. Returns BULLA_OK,
 * BULLA_OUT_OF_RANGE for the clock, BULLA_STORAGE, or one of these, after which it is worth going
 * on: BULLA_DAMAGED; BULLA_OUT_OF_ORDER if the gateway reports seals that this device did not make;
 * or BULLA_MISSING if it lacks an epoch that it had acknowledged and that is no longer in the
 * journal.
 */
BULLA_CHECKED bulla_status bulla_device_poll(bulla_device *device);

void bulla_device_progress(bulla_progress *progress, const bulla_device *device);

/* Wipes the keys from memory. Nothing needs flushing. */
void bulla_device_close(bulla_device *device);

#ifdef __cplusplus
}
#endif

#endif
