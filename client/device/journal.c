/* The ring. A block starts with a note, and an item never spans two blocks. */
#include "journal.h"

typedef struct {
    uint32_t block;
    uint32_t previous_end; /* where the items of the block before it stop */
    uint32_t zeros[5];
} block_note;

_Static_assert(sizeof(block_note) == NOTE_BODY, "it fills a note");

/* Returns BULLA_DAMAGED if the next block has not been opened. */
static bulla_status block_end(uint32_t *end, const bulla_journal *journal, uint32_t block)
{
    block_note note;

    TRY(bulla_note_read(&note, journal, block_start(journal, block + 1), journal->salt));
    *end = note.previous_end;
    return note.block == block + 1 && within_block(journal, *end) ? BULLA_OK : BULLA_DAMAGED;
}

bulla_status bulla_journal_next(journal_item *item, const bulla_journal *journal,
                                bulla_position *at)
{
    uint32_t end;

    for (;; *at = (bulla_position){at->block + 1, NOTE_SIZE}) {
        end = journal->head.offset;
        if (at->block == journal->head.block)
            break;
        TRY(block_end(&end, journal, at->block));
        if (at->offset < end)
            break;
    }
    TRY(bulla_item_peek(item, journal, block_start(journal, at->block) + at->offset,
                        end - at->offset));
    at->offset += item->size;
    return BULLA_OK;
}

static bool item_commits(const journal_item *item)
{
    return item->kind == BULLA_FRAME_RECORD || item->kind == BULLA_FRAME_SEAL;
}

static void track(bulla_journal *journal, uint8_t kind, uint32_t offset, bulla_position end)
{
    if (kind == BULLA_FRAME_NODE) {
        journal->last_node = offset;
    } else if (kind == BULLA_FRAME_SEAL) {
        journal->peaks[__builtin_ctz(++journal->epochs)] = journal->last_node;
        journal->last_seal = offset;
        journal->sealed = end;
    }
}

/*
 * A power cut tears only the last thing written. So if the rest of a block has unreadable cells and
 * also a whole record or seal, of `epoch` or later, they are no tear, and must not be written off.
 */
static bulla_status check_torn(const bulla_journal *journal, bulla_position at, uint32_t epoch)
{
    const uint32_t start = block_start(journal, at.block), end = journal->storage.block_size;
    journal_item item;
    bulla_frame frame;
    cells found;

    TRY(bulla_storage_survey(&found, journal, start + at.offset, end - at.offset));
    for (; found == CELLS_UNREADABLE && at.offset < end; at.offset += journal->storage.write_size) {
        bulla_status status = bulla_item_peek(&item, journal, start + at.offset, end - at.offset);

        if (!status)
            status = bulla_item_load(&frame, journal, item.offset);
        if (status == BULLA_STORAGE)
            return status;
        if (!status && item_commits(&item) && item.epoch >= epoch)
            return BULLA_DAMAGED;
    }
    return BULLA_OK;
}

/* Sets the head after the last whole item, committed or not. */
static bulla_status find_head(bulla_journal *journal)
{
    const uint32_t block_size = journal->storage.block_size;
    bulla_position *head = &journal->head;
    bulla_status status;
    journal_item item;
    bulla_frame frame;
    uint32_t end;

    *head = journal->checkpoint;
    while (!(status = block_end(&end, journal, head->block)))
        *head = (bulla_position){head->block + 1, NOTE_SIZE};
    if (status == BULLA_STORAGE)
        return status;
    /* A gap in the blocks is decay. Writing on from before it would fork the chain. */
    for (uint32_t ahead = 1; ahead < journal->ring_blocks; ahead++) {
        status = block_end(&end, journal, head->block + ahead);
        if (status != BULLA_DAMAGED)
            return status ? status : BULLA_DAMAGED;
    }
    do {
        status = bulla_item_peek(&item, journal, block_start(journal, head->block) + head->offset,
                                 block_size - head->offset);
        if (!status)
            status = bulla_item_load(&frame, journal, item.offset);
        if (!status)
            head->offset += item.size;
    } while (!status);
    if (status == BULLA_STORAGE)
        return status;
    TRY(check_torn(journal, *head, 0));
    /* The next block is the tail's if the ring is full. Otherwise all in it is acknowledged. */
    if (head->block + 1 - journal->tail.block >= journal->ring_blocks)
        return BULLA_OK;
    return check_torn(journal, (bulla_position){head->block + 1, 0}, journal->acknowledged);
}

bulla_status bulla_journal_open(bulla_journal *journal, const uint8_t id[16], bulla_pack history)
{
    journal_item item;
    cells rest;

    TRY(bulla_bank_open(journal, id, history));
    TRY(find_head(journal));
    bulla_position committed = journal->sealed = journal->checkpoint;

    /* A last block with no whole item has only its note, which no step would pass. */
    if (journal->head.offset == NOTE_SIZE) {
        TRY(block_end(&journal->head.offset, journal, journal->head.block - 1));
        TRY(bulla_storage_erase(journal, block_start(journal, journal->head.block--), 1));
    }
    for (bulla_position at = committed; position_before(at, journal->head);) {
        TRY(bulla_journal_next(&item, journal, &at));
        track(journal, item.kind, item.offset, at);
        if (item_commits(&item))
            committed = at;
    }
    if (position_before(journal->sealed, journal->tail))
        return BULLA_DAMAGED;
    /* Taking back the blocks of an unfinished seal means that no run of power cuts fills the ring.
     */
    for (; journal->head.block > committed.block; journal->head.block--)
        TRY(bulla_storage_erase(journal, block_start(journal, journal->head.block), 1));
    journal->head = committed;
    TRY(bulla_storage_survey(&rest, journal,
                             block_start(journal, committed.block) + committed.offset,
                             journal->storage.block_size - committed.offset));
    journal->head_spoiled = rest != CELLS_BLANK;
    return BULLA_OK;
}

static void place(bulla_position *at, const bulla_journal *journal, size_t body_size)
{
    const uint32_t size = journal_item_size(journal, body_size);

    if (size > journal->storage.block_size - at->offset)
        *at = (bulla_position){at->block + 1, NOTE_SIZE};
    at->offset += size;
}

static bool room_from(bulla_position tail, const bulla_journal *journal, size_t record_size,
                      bool spoiled)
{
    bulla_position at = journal->head;

    if (spoiled)
        at.offset = journal->storage.block_size;
    if (record_size) {
        place(&at, journal, BULLA_INCARNATION_SIZE);
        place(&at, journal, record_size);
        /* A power cut may spoil the rest of the record's block. */
        at.offset = journal->storage.block_size;
    }
    for (uint32_t height = 0; height < BULLA_MAX_PEAKS; height++) {
        place(&at, journal, journal_entry_size(journal, height));
        if (!(journal->epochs >> height & 1))
            break;
    }
    place(&at, journal, journal->seal_size);
    return at.block - tail.block < journal->ring_blocks;
}

bool bulla_journal_has_room(const bulla_journal *journal, size_t record_size)
{
    return room_from(journal->tail, journal, record_size, journal->head_spoiled);
}

static bulla_status open_block(bulla_journal *journal)
{
    const block_note note = {journal->head.block + 1, journal->head.offset, {0}};
    const uint32_t start = block_start(journal, note.block);

    if (note.block - journal->tail.block >= journal->ring_blocks)
        return BULLA_FULL;
    if (note.block - journal->checkpoint.block >= journal->ring_blocks)
        TRY(bulla_bank_switch(journal));
    TRY(bulla_storage_erase(journal, start, 1));
    TRY(bulla_note_write(journal, start, &note, journal->salt));
    journal->head = (bulla_position){note.block, NOTE_SIZE};
    journal->head_spoiled = false;
    return BULLA_OK;
}

bulla_status bulla_journal_put(bulla_journal *journal, bulla_frame_kind kind, size_t body_size)
{
    const uint32_t size = journal_item_size(journal, body_size);

    if (journal->head_spoiled || size > journal->storage.block_size - journal->head.offset)
        TRY(open_block(journal));
    const uint32_t offset = block_start(journal, journal->head.block) + journal->head.offset;

    TRY(bulla_item_write(journal, offset, kind, body_size));
    journal->head.offset += size;
    track(journal, (uint8_t)kind, offset, journal->head);
    return BULLA_OK;
}

bulla_status bulla_journal_load(bulla_frame *frame, bulla_journal *journal,
                                const journal_item *item, bulla_position after)
{
    const bulla_status status = bulla_item_load(frame, journal, item->offset);

    if (status == BULLA_DAMAGED && position_before(journal->decay, after))
        journal->decay = after;
    return status;
}

bulla_status bulla_journal_inspect(bulla_journal *journal, bool all)
{
    journal_item item = {.kind = BULLA_FRAME_RECORD};
    bulla_frame frame;

    for (bulla_position at = journal->tail;
         position_before(at, journal->head) && (all || item.kind != BULLA_FRAME_SEAL);) {
        TRY(bulla_journal_next(&item, journal, &at));
        if (bulla_journal_load(&frame, journal, &item, at) == BULLA_STORAGE)
            return BULLA_STORAGE;
    }
    return BULLA_OK;
}

/* Goes back to a block that starts before the epoch does, or else to the oldest there is. */
static bulla_status step_back(bulla_position *at, const bulla_journal *journal, uint32_t epoch)
{
    journal_item item;
    uint32_t end;

    *at = (bulla_position){journal->tail.block + 1, NOTE_SIZE};
    for (; at->block > 1; at->block--) {
        bulla_position first = {at->block - 1, NOTE_SIZE};
        const bulla_status status = block_end(&end, journal, first.block - 1);

        if (status)
            return status == BULLA_STORAGE ? status : BULLA_OK;
        TRY(bulla_journal_next(&item, journal, &first));
        if (item.kind != FRAME_INCARNATION && item.epoch < epoch) {
            at->block--;
            break;
        }
    }
    return BULLA_OK;
}

static bulla_status find_freed(bulla_position *start, bulla_seal *seal,
                               const bulla_journal *journal, uint32_t epoch)
{
    bool found = false;
    bulla_position at;
    journal_item item;
    bulla_frame frame;

    TRY(step_back(&at, journal, epoch));
    /* Nothing comes before block 1. Elsewhere only a seal shows where an epoch starts. */
    bool whole = at.block == 1;

    for (*start = at; position_before(at, journal->tail);) {
        TRY(bulla_journal_next(&item, journal, &at));
        TRY(bulla_item_load(&frame, journal, item.offset));
        if (found || item.kind != BULLA_FRAME_SEAL)
            continue;
        if (item.epoch < epoch) {
            *start = at;
            whole = true;
        } else if (!whole || item.epoch > epoch || bulla_seal_parse(seal, frame.body, frame.size)) {
            break;
        } else {
            found = true;
        }
    }
    return found ? BULLA_OK : BULLA_MISSING;
}

bulla_status bulla_journal_recall(bulla_position *start, bulla_seal *seal,
                                  const bulla_journal *journal, uint32_t epoch)
{
    const bulla_status status = find_freed(start, seal, journal, epoch);

    if (status)
        return status == BULLA_DAMAGED ? BULLA_MISSING : status;
    /* The open epoch's seal must still fit, even after a power cut. */
    return room_from(*start, journal, 0, true) ? BULLA_OK : BULLA_MISSING;
}

bulla_status bulla_journal_release(bulla_journal *journal, bulla_position end, uint32_t epochs)
{
    const bool frees_a_block = end.block != journal->tail.block;

    journal->tail = end;
    journal->acknowledged = epochs;
    return frees_a_block ? bulla_bank_tick(journal) : BULLA_OK;
}
