/*
 * What a device must never forget. A bank is a note, the items of the peaks and of the last seal,
 * and more notes. Its first note is written last, so a half-made bank is no bank.
 */
#include "../bytes.h"
#include "journal.h"

#define SPARE_NOTES 16
/* Any salt would do under which neither all zeros nor all ones is a note. */
#define LABEL_SALT 0x4c4e524aU

typedef struct {
    uint8_t version, write_size;
    uint16_t bank_blocks;
    uint32_t block_size, blocks;
    uint8_t id[16];
} label;

typedef struct {
    uint32_t ticks, items_size, acknowledged;
    bulla_position checkpoint, tail;
} state;

_Static_assert(sizeof(label) == NOTE_BODY && sizeof(state) == NOTE_BODY, "each fills a note");

static uint32_t bank_size(const bulla_journal *journal)
{
    return journal->bank_blocks * journal->storage.block_size;
}

static uint32_t bank_start(const bulla_journal *journal, uint32_t bank)
{
    return journal->storage.block_size + bank * bank_size(journal);
}

static bulla_status write_state(bulla_journal *journal, uint32_t at)
{
    const state note = {++journal->ticks, journal->bank_items, journal->acknowledged,
                        journal->checkpoint, journal->tail};

    return bulla_note_write(journal, bank_start(journal, journal->bank) + at, &note, journal->salt);
}

static bulla_status commit(bulla_journal *journal, uint32_t end)
{
    journal->bank_used = end - bank_start(journal, journal->bank);
    journal->bank_items = journal->bank_used - NOTE_SIZE;
    return write_state(journal, 0);
}

/* Copies in chunks, since the buffer may hold a frame that is waiting for its block. */
static bulla_status move_item(const bulla_journal *journal, uint32_t *offset, uint32_t *end)
{
    uint8_t chunk[4 * MAX_WRITE_SIZE];
    journal_item item;

    TRY(bulla_item_peek(&item, journal, *offset, bank_start(journal, journal->bank + 1) - *end));
    for (uint32_t done = 0; done < item.size; done += sizeof chunk) {
        const size_t size = item.size - done < sizeof chunk ? item.size - done : sizeof chunk;

        TRY(bulla_storage_read(journal, *offset + done, chunk, size));
        TRY(bulla_storage_write(journal, *end + done, chunk, size));
    }
    *offset = *end;
    *end += item.size;
    return BULLA_OK;
}

bulla_status bulla_bank_switch(bulla_journal *journal)
{
    const uint32_t old = bank_start(journal, journal->bank);

    journal->bank ^= 1;
    uint32_t end = bank_start(journal, journal->bank) + NOTE_SIZE;

    TRY(bulla_storage_erase(journal, end - NOTE_SIZE, journal->bank_blocks));
    for (int height = BULLA_MAX_PEAKS - 1; height >= 0; height--)
        if (journal->epochs >> height & 1)
            TRY(move_item(journal, &journal->peaks[height], &end));
    if (journal->epochs)
        TRY(move_item(journal, &journal->last_seal, &end));
    journal->checkpoint = journal->sealed;
    TRY(commit(journal, end));
    /* If the new bank decays, the device must stop rather than go back in time. */
    return bulla_storage_erase(journal, old, 1);
}

bulla_status bulla_bank_tick(bulla_journal *journal)
{
    if (journal->bank_used + NOTE_SIZE > bank_size(journal))
        return bulla_bank_switch(journal);
    journal->bank_used += NOTE_SIZE;
    return write_state(journal, journal->bank_used - NOTE_SIZE);
}

static bulla_status inherit(const bulla_journal *journal, uint32_t *end, bulla_frame_kind kind,
                            const uint8_t *bytes, size_t size)
{
    memcpy(journal_body(journal), bytes, size);
    TRY(bulla_item_write(journal, *end, kind, size));
    *end += journal_item_size(journal, size);
    return BULLA_OK;
}

static bulla_status check_ring_unused(const bulla_journal *journal)
{
    uint8_t note[NOTE_BODY];

    for (uint32_t block = 0; block < journal->ring_blocks; block++) {
        const bulla_status status =
            bulla_note_read(note, journal, block_start(journal, block), journal->salt);

        if (status != BULLA_DAMAGED)
            return status ? status : BULLA_DAMAGED;
    }
    return BULLA_OK;
}

static bulla_status format(bulla_journal *journal, bulla_pack history)
{
    uint32_t end = bank_start(journal, 0) + NOTE_SIZE;
    cursor in = {history.bytes, history.size, false};
    bulla_seal seal;
    bulla_node node;

    TRY(check_ring_unused(journal));
    if (journal->must_exist)
        return BULLA_MISSING;
    TRY(bulla_storage_erase(journal, 0, journal->storage.blocks));
    if (history.size) {
        TRY(bulla_seal_parse(&seal, history.bytes, history.size));
        take(&in, sizeof seal);
        journal->acknowledged = seal.epoch + 1;
        for (int height = BULLA_MAX_PEAKS - 1; height >= 0; height--) {
            if (!(journal->acknowledged >> height & 1))
                continue;
            TRY(bulla_entry_parse(&node, in.at, in.left));
            const size_t size = bulla_entry_size(&node);

            if (node.height != height || size > journal_entry_size(journal, node.height))
                return BULLA_MALFORMED;
            TRY(inherit(journal, &end, BULLA_FRAME_NODE, in.at, size));
            take(&in, size);
        }
        TRY(inherit(journal, &end, BULLA_FRAME_SEAL, history.bytes, sizeof seal));
    }
    /* Block 0 of the ring is never written: it stands as one that is full. */
    journal->checkpoint = journal->tail = (bulla_position){0, journal->storage.block_size};
    return commit(journal, end);
}

/* Returns BULLA_DAMAGED if neither bank is whole. */
static bulla_status choose_bank(state *first, bulla_journal *journal)
{
    uint32_t whole = 0;
    state note;

    for (uint32_t bank = 0; bank < 2; bank++) {
        const bulla_status status =
            bulla_note_read(&note, journal, bank_start(journal, bank), journal->salt);

        if (status == BULLA_STORAGE)
            return status;
        if (!status && (!whole++ || note.ticks > first->ticks)) {
            *first = note;
            journal->bank = bank;
        }
    }
    /* A power cut came before the end of a switch. */
    if (whole == 2)
        return bulla_storage_erase(journal, bank_start(journal, journal->bank ^ 1), 1);
    return whole ? BULLA_OK : BULLA_DAMAGED;
}

static bulla_status read_items(bulla_journal *journal)
{
    const uint32_t start = bank_start(journal, journal->bank) + NOTE_SIZE;
    journal_item item;
    bulla_frame frame;

    for (uint32_t at = 0; at < journal->bank_items; at += item.size) {
        TRY(bulla_item_peek(&item, journal, start + at, journal->bank_items - at));
        TRY(bulla_item_load(&frame, journal, item.offset));
        if (item.kind == BULLA_FRAME_NODE) {
            journal->peaks[frame.body[offsetof(bulla_node, height)] % BULLA_MAX_PEAKS] =
                item.offset;
        } else {
            journal->last_seal = item.offset;
            journal->epochs = item.epoch + 1;
        }
    }
    return BULLA_OK;
}

/* A note that is torn or has decayed still counts as a tick. */
static bulla_status read_notes(bulla_journal *journal, state *note)
{
    if (note->items_size > bank_size(journal) - NOTE_SIZE)
        return BULLA_DAMAGED;
    journal->ticks = note->ticks;
    journal->bank_items = note->items_size;
    journal->bank_used = NOTE_SIZE + note->items_size;
    for (; journal->bank_used + NOTE_SIZE <= bank_size(journal); journal->bank_used += NOTE_SIZE) {
        const uint32_t offset = bank_start(journal, journal->bank) + journal->bank_used;
        cells found;

        TRY(bulla_storage_survey(&found, journal, offset, NOTE_SIZE));
        if (found == CELLS_BLANK)
            break;
        if (bulla_note_read(note, journal, offset, journal->salt) == BULLA_STORAGE)
            return BULLA_STORAGE;
        journal->ticks++;
    }
    journal->acknowledged = note->acknowledged;
    journal->checkpoint = note->checkpoint;
    journal->tail = note->tail;
    return within_block(journal, note->checkpoint.offset) &&
                   within_block(journal, note->tail.offset)
               ? BULLA_OK
               : BULLA_DAMAGED;
}

static bulla_status divide_storage(bulla_journal *journal)
{
    const bulla_storage *storage = &journal->storage;
    uint32_t size = (1 + SPARE_NOTES) * NOTE_SIZE + journal_item_size(journal, journal->seal_size);

    for (uint32_t height = 0; height < BULLA_MAX_PEAKS; height++)
        size += journal_item_size(journal, journal_entry_size(journal, height));
    journal->bank_blocks = (size + storage->block_size - 1) / storage->block_size;
    if (storage->blocks <= 1 + 2 * journal->bank_blocks)
        return BULLA_TOO_LARGE;
    journal->ring_blocks = storage->blocks - 1 - 2 * journal->bank_blocks;
    /* An emptied ring must take a record and the largest seal there can be. */
    bulla_journal worst = *journal;

    worst.epochs = UINT32_MAX >> 1;
    worst.head_spoiled = true;
    return bulla_journal_has_room(&worst,
                                  journal->item_capacity - ITEM_HEADER - BULLA_FRAME_OVERHEAD)
               ? BULLA_OK
               : BULLA_TOO_LARGE;
}

bulla_status bulla_bank_open(bulla_journal *journal, const uint8_t id[16], bulla_pack history)
{
    const bulla_storage *storage = &journal->storage;
    label stored,
        own = {journal->version, storage->write_size, 0, storage->block_size, storage->blocks, {0}};
    state note = {.ticks = 0};

    TRY(divide_storage(journal));
    own.bank_blocks = (uint16_t)journal->bank_blocks;
    memcpy(own.id, id, sizeof own.id);
    journal->salt = bulla_crc32(0, (const uint8_t *)&own, sizeof own);
    const bulla_status labelled = bulla_note_read(&stored, journal, 0, LABEL_SALT);

    if (labelled == BULLA_STORAGE)
        return labelled;
    if (!labelled && memcmp(&stored, &own, sizeof own) != 0)
        return stored.version == own.version ? BULLA_FOREIGN : BULLA_UNSUPPORTED;
    bulla_status status = choose_bank(&note, journal);

    /* Starting afresh would repeat positions, so only storage with neither label nor bank may. */
    if (status == BULLA_DAMAGED && labelled == BULLA_DAMAGED) {
        TRY(format(journal, history));
        status = choose_bank(&note, journal);
    }
    TRY(status);
    if (labelled == BULLA_DAMAGED) {
        TRY(bulla_storage_erase(journal, 0, 1));
        TRY(bulla_note_write(journal, 0, &own, LABEL_SALT));
    }
    TRY(read_notes(journal, &note));
    return read_items(journal);
}
