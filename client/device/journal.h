/*
 * The journal's place in storage: a label block, two banks, and a ring of the remaining blocks.
 *
 * The ring holds frames as items. A record or a seal commits itself and the items before it. The
 * live bank holds the peaks and seal that the ring may no longer have, then notes of the tail.
 */
#ifndef BULLA_DEVICE_JOURNAL_H
#define BULLA_DEVICE_JOURNAL_H

#include "bulla/device.h"

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const bulla_status tried = (call);                                                         \
        if (tried)                                                                                 \
            return tried;                                                                          \
    } while (0)

#define ITEM_HEADER 4
#define MAX_WRITE_SIZE 32
/* A note is a small struct and its CRC, which any flash can write at once. */
#define NOTE_SIZE 32
#define NOTE_BODY 28
/* A kind of frame that is never sent: the incarnation of the records that follow. */
#define FRAME_INCARNATION ((bulla_frame_kind)0)

/* What the start of an item says. */
typedef struct {
    uint32_t offset, size; /* in storage, with padding */
    uint32_t epoch;
    uint64_t seq; /* these two of a record only */
    int64_t time;
    uint8_t kind;
} journal_item;

static inline uint8_t *journal_frame(const bulla_journal *journal)
{
    return journal->item + ITEM_HEADER;
}

static inline uint8_t *journal_body(const bulla_journal *journal)
{
    return journal_frame(journal) + BULLA_FRAME_HEADER;
}

static inline uint32_t journal_item_size(const bulla_journal *journal, size_t body_size)
{
    const uint32_t mask = journal->storage.write_size - 1U;

    return (ITEM_HEADER + BULLA_FRAME_OVERHEAD + (uint32_t)body_size + mask) & ~mask;
}

static inline uint32_t journal_entry_size(const bulla_journal *journal, uint32_t height)
{
    return journal->leaf_size - (height > journal->filter_height ? journal->filter_size : 0);
}

static inline uint32_t block_start(const bulla_journal *journal, uint32_t block)
{
    return (1 + 2 * journal->bank_blocks + block % journal->ring_blocks) *
           journal->storage.block_size;
}

/* A CRC does not make a stored offset safe to follow. */
static inline bool within_block(const bulla_journal *journal, uint32_t offset)
{
    return offset >= NOTE_SIZE && offset <= journal->storage.block_size;
}

static inline bool position_before(bulla_position a, bulla_position b)
{
    return a.block != b.block ? a.block < b.block : a.offset < b.offset;
}

/* Whether a frame that is not yet acknowledged is known to be lost. */
static inline bool journal_decayed(const bulla_journal *journal)
{
    return position_before(journal->tail, journal->decay);
}

/* storage.c */

typedef enum { CELLS_BLANK, CELLS_WRITTEN, CELLS_UNREADABLE } cells;

/* Returns BULLA_DAMAGED for cells that cannot be read, and BULLA_STORAGE if the bus is at fault. */
bulla_status bulla_storage_read(const bulla_journal *journal, uint32_t offset, void *bytes,
                                size_t size);
bulla_status bulla_storage_write(const bulla_journal *journal, uint32_t offset, const void *bytes,
                                 size_t size);
bulla_status bulla_storage_erase(const bulla_journal *journal, uint32_t offset, uint32_t blocks);
bulla_status bulla_storage_survey(cells *found, const bulla_journal *journal, uint32_t offset,
                                  uint32_t size);

/* Reading returns BULLA_DAMAGED unless a whole note with this salt is there. */
bulla_status bulla_note_read(void *note, const bulla_journal *journal, uint32_t offset,
                             uint32_t salt);
bulla_status bulla_note_write(const bulla_journal *journal, uint32_t offset, const void *note,
                              uint32_t salt);

/* These two return BULLA_DAMAGED for what is not an item. Only loading checks the CRC. */
bulla_status bulla_item_peek(journal_item *item, const bulla_journal *journal, uint32_t offset,
                             uint32_t room);
bulla_status bulla_item_load(bulla_frame *frame, const bulla_journal *journal, uint32_t offset);

/* Writes the body that is in the buffer. */
bulla_status bulla_item_write(const bulla_journal *journal, uint32_t offset, bulla_frame_kind kind,
                              size_t body_size);

/* bank.c */

/*
 * Finds the live bank, or makes the first from `history`. Returns BULLA_MISSING instead of making
 * one that `must_exist`, and BULLA_UNSUPPORTED for a journal of another version.
 */
bulla_status bulla_bank_open(bulla_journal *journal, const uint8_t id[16], bulla_pack history);

/* Stores the tail, and raises `ticks` for good. */
bulla_status bulla_bank_tick(bulla_journal *journal);

/* Moves the checkpoint up to the last seal. */
bulla_status bulla_bank_switch(bulla_journal *journal);

/* journal.c */

/* The caller has set the fields before `salt` and zeroed the rest. */
bulla_status bulla_journal_open(bulla_journal *journal, const uint8_t id[16], bulla_pack history);

/* Whether there is room for a record (none if its size is 0) and then for its epoch's seal. */
bool bulla_journal_has_room(const bulla_journal *journal, size_t record_size);

/* Appends the body that is in the buffer. */
bulla_status bulla_journal_put(bulla_journal *journal, bulla_frame_kind kind, size_t body_size);

/* Steps over the item at a position before the head. */
bulla_status bulla_journal_next(journal_item *item, const bulla_journal *journal,
                                bulla_position *at);

/* Loads the item that ends at `after`. If it returns BULLA_DAMAGED, it has noted the decay. */
bulla_status bulla_journal_load(bulla_frame *frame, bulla_journal *journal,
                                const journal_item *item, bulla_position after);

/* Looks for decay in all that is unacknowledged, or only in the oldest epoch of that. */
bulla_status bulla_journal_inspect(bulla_journal *journal, bool all);

/*
 * Finds where a freed epoch starts, and its seal. Returns BULLA_MISSING unless the ring still has
 * it and all that follows, and can spare them.
 */
bulla_status bulla_journal_recall(bulla_position *start, bulla_seal *seal,
                                  const bulla_journal *journal, uint32_t epoch);

/* Moves the tail to `end`, where the last of so many epochs ends. What comes before is free. */
bulla_status bulla_journal_release(bulla_journal *journal, bulla_position end, uint32_t epochs);

#endif
