/* Notes and items: the two things that the journal writes. */
#include "../bytes.h"
#include "journal.h"

#define READ_TURNS 12

_Static_assert(offsetof(bulla_seal, epoch) == offsetof(bulla_node, epoch), "one peek reads both");

/*
 * Drivers report cells with a wrong ECC and a fault of the bus alike. It is the cells only if they
 * fail every time while a read of the same length elsewhere never does. The turns grow longer, so
 * that no fault with a period falls in step with them.
 */
static bulla_status read_again(const bulla_storage *storage, uint32_t offset, void *bytes,
                               size_t size)
{
    uint32_t elsewhere = 0;

    while (!storage->read(storage->context, elsewhere, bytes, size))
        if ((elsewhere += storage->block_size) == storage->blocks * storage->block_size)
            return BULLA_STORAGE;
    for (int turn = 1; turn <= READ_TURNS; turn++) {
        if (storage->read(storage->context, offset, bytes, size))
            return BULLA_OK;
        for (int i = 0; i < turn; i++)
            if (!storage->read(storage->context, elsewhere, bytes, size))
                return BULLA_STORAGE;
    }
    return BULLA_DAMAGED;
}

bulla_status bulla_storage_read(const bulla_journal *journal, uint32_t offset, void *bytes,
                                size_t size)
{
    const bulla_storage *storage = &journal->storage;

    if (storage->read(storage->context, offset, bytes, size))
        return BULLA_OK;
    return read_again(storage, offset, bytes, size);
}

bulla_status bulla_storage_write(const bulla_journal *journal, uint32_t offset, const void *bytes,
                                 size_t size)
{
    const bulla_storage *storage = &journal->storage;

    return storage->write(storage->context, offset, bytes, size) ? BULLA_OK : BULLA_STORAGE;
}

bulla_status bulla_storage_erase(const bulla_journal *journal, uint32_t offset, uint32_t blocks)
{
    const bulla_storage *storage = &journal->storage;

    for (; blocks; blocks--, offset += storage->block_size)
        if (!storage->erase(storage->context, offset, storage->block_size))
            return BULLA_STORAGE;
    return BULLA_OK;
}

bulla_status bulla_storage_survey(cells *found, const bulla_journal *journal, uint32_t offset,
                                  uint32_t size)
{
    uint8_t chunk[128];

    *found = CELLS_BLANK;
    for (uint32_t done = 0; done < size; done += sizeof chunk) {
        const size_t length = size - done < sizeof chunk ? size - done : sizeof chunk;
        const bulla_status status = bulla_storage_read(journal, offset + done, chunk, length);

        if (status) {
            *found = CELLS_UNREADABLE;
            return status == BULLA_DAMAGED ? BULLA_OK : status;
        }
        for (size_t i = 0; i < length; i++)
            if (chunk[i] != journal->storage.erased)
                *found = CELLS_WRITTEN;
    }
    return BULLA_OK;
}

bulla_status bulla_note_read(void *note, const bulla_journal *journal, uint32_t offset,
                             uint32_t salt)
{
    uint8_t bytes[NOTE_SIZE];

    TRY(bulla_storage_read(journal, offset, bytes, sizeof bytes));
    if (bulla_crc32(salt, bytes, NOTE_BODY) != load_le(bytes + NOTE_BODY, 4))
        return BULLA_DAMAGED;
    memcpy(note, bytes, NOTE_BODY);
    return BULLA_OK;
}

bulla_status bulla_note_write(const bulla_journal *journal, uint32_t offset, const void *note,
                              uint32_t salt)
{
    uint8_t bytes[NOTE_SIZE];

    put_le(put_bytes(bytes, note, NOTE_BODY), bulla_crc32(salt, note, NOTE_BODY), 4);
    return bulla_storage_write(journal, offset, bytes, sizeof bytes);
}

static bool size_valid(const bulla_journal *journal, uint32_t frame_size)
{
    return frame_size >= BULLA_FRAME_OVERHEAD + BULLA_INCARNATION_SIZE &&
           frame_size <= journal->item_capacity - ITEM_HEADER;
}

bulla_status bulla_item_peek(journal_item *item, const bulla_journal *journal, uint32_t offset,
                             uint32_t room)
{
    uint8_t start[ITEM_HEADER + BULLA_FRAME_HEADER + 20];
    const uint8_t *body = start + ITEM_HEADER + BULLA_FRAME_HEADER;

    if (room < sizeof start)
        return BULLA_DAMAGED;
    TRY(bulla_storage_read(journal, offset, start, sizeof start));
    const uint32_t frame_size = (uint32_t)load_le(start, ITEM_HEADER);

    item->offset = offset;
    item->size = journal_item_size(journal, frame_size - BULLA_FRAME_OVERHEAD);
    item->kind = start[ITEM_HEADER + 1];
    item->epoch = (uint32_t)load_le(
        item->kind == BULLA_FRAME_RECORD ? body : body + offsetof(bulla_seal, epoch), 4);
    item->seq = load_le(body + 4, 8);
    item->time = (int64_t)load_le(body + 12, 8);
    return size_valid(journal, frame_size) && item->size <= room ? BULLA_OK : BULLA_DAMAGED;
}

bulla_status bulla_item_load(bulla_frame *frame, const bulla_journal *journal, uint32_t offset)
{
    uint32_t size;

    TRY(bulla_storage_read(journal, offset, &size, ITEM_HEADER));
    if (!size_valid(journal, size))
        return BULLA_DAMAGED;
    /* With its padding, which a bank's copy of the item will have to read. */
    TRY(bulla_storage_read(journal, offset + ITEM_HEADER, journal_frame(journal),
                           journal_item_size(journal, size - BULLA_FRAME_OVERHEAD) - ITEM_HEADER));
    return bulla_frame_parse(frame, journal_frame(journal), size) ? BULLA_DAMAGED : BULLA_OK;
}

bulla_status bulla_item_write(const bulla_journal *journal, uint32_t offset, bulla_frame_kind kind,
                              size_t body_size)
{
    const size_t size =
        bulla_frame_close(journal_frame(journal), &journal->address, kind, body_size);
    const size_t padded = journal_item_size(journal, body_size);

    put_le(journal->item, size, ITEM_HEADER);
    memset(journal_frame(journal) + size, 0, padded - ITEM_HEADER - size);
    return bulla_storage_write(journal, offset, journal->item, padded);
}
