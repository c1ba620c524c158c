#include "bulla/device.h"

#include <sodium/crypto_sign_ed25519.h>
#include <sodium/utils.h>

#include "../bytes.h"
#include "bulla/summary.h"
#include "journal.h"
#include "link.h"
#include "terms.h"

/* The caller's memory holds these, in this order. */
typedef struct {
    size_t terms, work, item, plain;
} shares;

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static size_t leaf_size(const bulla_layout *layout)
{
    return BULLA_NODE_SIZE + bulla_summary_size(layout->columns, layout->count) +
           layout->filter_size;
}

static size_t seal_size(const bulla_layout *layout)
{
    return BULLA_SEAL_SIZE + (layout->signing & BULLA_SIGNING_BUDGET ? BULLA_DIGESTS_SIZE : 0);
}

static shares share_memory(const bulla_provision *provision)
{
    const bulla_layout *layout = &provision->layout;
    /* Text is padded by at most 16 bytes. */
    size_t payload = (layout->count + 7U) / 8 + provision->text_size + 16 + BULLA_TAG_SIZE;

    for (size_t i = 0; i < layout->count; i++)
        payload += layout->columns[i].size;
    const size_t record = BULLA_FRAME_RECORD_HEADER + payload + bulla_terms_frame_size(provision);
    const size_t frame =
        larger(BULLA_FRAME_OVERHEAD + larger(record, larger(leaf_size(layout), seal_size(layout))),
               BULLA_FRAME_DOWN_MAX);

    return (shares){bulla_terms_memory_size(provision), bulla_writer_work_size(layout),
                    (ITEM_HEADER + frame + MAX_WRITE_SIZE - 1) / MAX_WRITE_SIZE * MAX_WRITE_SIZE,
                    payload};
}

static bulla_needs needs_of(shares memory)
{
    return (bulla_needs){(memory.terms + memory.work + memory.item + memory.plain + 7) / 8 * 8,
                         NOTE_SIZE + memory.item};
}

bulla_status bulla_device_needs(bulla_needs *needs, const uint8_t *blob, size_t size)
{
    bulla_provision provision;

    TRY(bulla_provision_parse(&provision, blob, size));
    *needs = needs_of(share_memory(&provision));
    return BULLA_OK;
}

void bulla_device_public_key(uint8_t public_key[BULLA_PUBLIC_KEY_SIZE],
                             const uint8_t seed[BULLA_KEY_SIZE])
{
    uint8_t secret_key[BULLA_SECRET_KEY_SIZE];

    crypto_sign_ed25519_seed_keypair(public_key, secret_key, seed);
    sodium_memzero(secret_key, sizeof secret_key);
}

static bulla_status read_clock(int64_t *now, const bulla_device *device)
{
    *now = device->clock.now(device->clock.context);
    return bulla_time_valid(*now) ? BULLA_OK : BULLA_OUT_OF_RANGE;
}

static int64_t period_of(const bulla_device *device, int64_t time)
{
    return bulla_period(time, device->writer.layout.epoch_length);
}

static bool storage_suits(const bulla_storage *storage, size_t block_size)
{
    return storage->write_size && MAX_WRITE_SIZE % storage->write_size == 0 &&
           storage->block_size >= block_size && storage->block_size % MAX_WRITE_SIZE == 0 &&
           storage->blocks <= INT32_MAX / storage->block_size;
}

static bulla_status adopt(bulla_device *device, const bulla_identity *identity,
                          const bulla_device_config *config, bool must_exist)
{
    const bulla_provision *provision = &device->provision;
    const uint8_t *seed = provision->seed.size ? provision->seed.bytes : config->seed;
    const shares memory = share_memory(provision);
    const bulla_needs needs = needs_of(memory);
    uint8_t public_key[BULLA_PUBLIC_KEY_SIZE];
    bulla_writer *writer = &device->writer;

    if (config->memory_size < needs.memory_size ||
        !storage_suits(&config->storage, needs.block_size) ||
        (config->message &&
         (config->message_size < needs.block_size || config->message_size > BULLA_FRAME_MAX)))
        return BULLA_TOO_LARGE;
    if (!seed)
        return BULLA_WRONG_KEY;
    crypto_sign_ed25519_seed_keypair(public_key, device->secret_key, seed);
    if (!same_hash(public_key, identity->public_key))
        return BULLA_WRONG_KEY;
    memset(config->memory, 0, needs.memory_size);
    device->clock = config->clock;
    device->terms = config->memory;
    device->terms_size = bulla_terms_frame_size(provision);
    device->epoch_rows = identity->epoch_rows;
    device->range.generation = writer->open.generation = identity->generation;
    memcpy(device->range.key, identity->range_key, BULLA_KEY_SIZE);
    writer->layout = provision->layout;
    writer->keys = (bulla_keys){&device->range, 1};
    writer->work = (uint8_t *)config->memory + memory.terms;
    writer->open.device = identity->device;
    memcpy(writer->open.owner, identity->owner, sizeof identity->owner);
    memcpy(writer->open.table, identity->table, sizeof identity->table);
    memcpy(writer->open.manifest, identity->manifest, sizeof identity->manifest);
    device->journal = (bulla_journal){
        .storage = config->storage,
        .address = provision->address,
        .item = writer->work + memory.work,
        .item_capacity = memory.item,
        .seal_size = seal_size(&writer->layout),
        .leaf_size = leaf_size(&writer->layout),
        .filter_size = writer->layout.filter_size,
        .filter_height = writer->layout.filter_height,
        .version = bulla_summary_version(writer->layout.columns, writer->layout.count),
        .must_exist = must_exist};
    return bulla_journal_open(&device->journal, identity->id, provision->history);
}

/*
 * Firmware of release 0.1.0 passes over a blob's floats, and lays out its journal for smaller
 * nodes. A board that has such a journal goes on with it after an upgrade.
 */
static bulla_status open_journal(bulla_device *device, const bulla_identity *identity,
                                 const bulla_device_config *config)
{
    bulla_provision *provision = &device->provision;
    const bulla_column *columns = provision->layout.columns;

    if (columns != provision->plain_columns) {
        provision->layout.columns = provision->plain_columns;
        const bulla_status status = adopt(device, identity, config, true);

        if (status != BULLA_MISSING && status != BULLA_UNSUPPORTED)
            return status;
        provision->layout.columns = columns;
        /* Closing the device wipes as much memory as its layout needs, which may not be there. */
        device->terms = NULL;
    }
    return adopt(device, identity, config, false);
}

/* Rebuilds the writer from the last seal and the records after it. */
static bulla_status resume(bulla_device *device, int64_t now)
{
    const bulla_journal *journal = &device->journal;
    uint8_t incarnation[BULLA_INCARNATION_SIZE] = {0};
    bulla_frame_record read;
    journal_item item;
    bulla_frame frame;
    bulla_seal seal;

    if (journal->epochs) {
        TRY(bulla_item_load(&frame, journal, journal->last_seal));
        if (bulla_seal_parse(&seal, frame.body, frame.size) || seal.epoch != journal->epochs - 1)
            return BULLA_DAMAGED;
        bulla_writer_follow(&device->writer, &seal);
        now = seal.sealed_at;
    }
    device->period = period_of(device, now);
    for (bulla_position at = journal->sealed; position_before(at, journal->head);) {
        TRY(bulla_journal_next(&item, journal, &at));
        TRY(bulla_item_load(&frame, journal, item.offset));
        if (frame.kind == FRAME_INCARNATION)
            memcpy(incarnation, frame.body, sizeof incarnation);
        else if (bulla_frame_read_record(&read, &frame) ||
                 read.record.size > share_memory(&device->provision).plain ||
                 bulla_writer_replay(&device->writer, journal->item + journal->item_capacity,
                                     &read.record, incarnation))
            return BULLA_DAMAGED;
    }
    return BULLA_OK;
}

/*
 * The stored counter alone makes an incarnation new. Entropy and the clock are a second guard, for
 * a board whose storage was wiped or copied.
 */
static bulla_status incarnate(bulla_device *device, const bulla_identity *identity,
                              const uint8_t *entropy, int64_t now)
{
    uint8_t context[16 + 4 + 8 + 16] = {0}, key[BULLA_KEY_SIZE];

    TRY(bulla_bank_tick(&device->journal));
    uint8_t *at = put_bytes(context, identity->id, sizeof identity->id);

    at = put_le(put_le(at, device->journal.ticks, 4), (uint64_t)now, 8);
    if (entropy)
        put_bytes(at, entropy, 16);
    bulla_derive(key, device->secret_key, "incarnation", context, sizeof context);
    memcpy(device->writer.incarnation, key, BULLA_INCARNATION_SIZE);
    bulla_terms_open(device);
    return BULLA_OK;
}

static bulla_status start(bulla_device *device, bulla_identity *identity,
                          const bulla_device_config *config)
{
    const int64_t now = config->clock.now(config->clock.context);

    TRY(bulla_provision_parse(&device->provision, config->blob, config->blob_size));
    memcpy(identity, device->provision.identity, sizeof *identity);
    TRY(open_journal(device, identity, config));
    TRY(resume(device, now));
    TRY(incarnate(device, identity, config->entropy, now));
    return bulla_link_open(device, config);
}

bulla_status bulla_device_init(bulla_device *device, const bulla_device_config *config)
{
    bulla_identity identity;

    memset(device, 0, sizeof *device);
    device->failure = start(device, &identity, config);
    sodium_memzero(&identity, sizeof identity);
    return device->failure;
}

void bulla_device_close(bulla_device *device)
{
    if (device->terms)
        sodium_memzero(device->terms, needs_of(share_memory(&device->provision)).memory_size);
    sodium_memzero(device, sizeof *device);
    device->failure = BULLA_NO_KEY;
}

static bulla_status load_peak(void *context, uint8_t height, uint8_t *entry, size_t size)
{
    const bulla_journal *journal = context;
    bulla_frame frame;

    TRY(bulla_item_load(&frame, journal, journal->peaks[height]));
    if (frame.kind != BULLA_FRAME_NODE || frame.size < size ||
        frame.body[offsetof(bulla_node, height)] != height)
        return BULLA_DAMAGED;
    memcpy(entry, frame.body, size);
    return BULLA_OK;
}

static bulla_status emit_node(void *journal, uint8_t height, const uint8_t *entry, size_t size)
{
    (void)height;
    memcpy(journal_body(journal), entry, size);
    return bulla_journal_put(journal, BULLA_FRAME_NODE, size);
}

static bulla_status write_seal(bulla_device *device, int64_t now)
{
    const bulla_peak_store store = {&device->journal, load_peak, emit_node};
    const size_t size = device->journal.seal_size;
    struct {
        bulla_seal seal;
        uint8_t digests[BULLA_DIGESTS_SIZE];
    } body;

    if (size > sizeof body.seal)
        bulla_writer_digests(body.digests, &device->writer);
    TRY(bulla_writer_seal(&device->writer, &body.seal, &store, now, device->secret_key));
    memcpy(journal_body(&device->journal), &body, size);
    device->period = period_of(device, now);
    return bulla_journal_put(&device->journal, BULLA_FRAME_SEAL, size);
}

/* A failure part-way leaves the writer ahead of the journal, so only a new start may go on. */
static bulla_status seal_at(bulla_device *device, int64_t now)
{
    if (!bulla_journal_has_room(&device->journal, 0))
        return BULLA_FULL;
    return device->failure = write_seal(device, now);
}

bulla_status bulla_device_seal(bulla_device *device)
{
    int64_t now;

    TRY(device->failure);
    TRY(read_clock(&now, device));
    return seal_at(device, now);
}

/* Half the ring is the limit, so that one epoch can be written while another is acknowledged. */
static bool epoch_complete(const bulla_device *device)
{
    const bulla_journal *journal = &device->journal;
    const bulla_writer *writer = &device->writer;
    const uint32_t blocks = journal->head.block - journal->sealed.block;
    const uint32_t bytes =
        blocks * journal->storage.block_size + journal->head.offset - journal->sealed.offset;

    return writer->open.rows >= device->epoch_rows || blocks >= journal->ring_blocks / 2 ||
           bytes >= BULLA_DEVICE_EPOCH_BYTES ||
           !same_16_bytes(writer->open.incarnation, writer->incarnation);
}

/* Whether the open epoch's first record has waited long enough. Call it with each new time. */
static bool overdue(bulla_device *device, int64_t now)
{
    if (!device->provision.seal_within)
        return false;
    /* A clock that is set back takes the deadline with it. */
    if (now < device->checked_at)
        device->seal_by -= device->checked_at - now;
    device->checked_at = now;
    return now >= device->seal_by;
}

/* A blob's memory was sized without the level, so the very largest records go without it. */
static size_t level_size(const bulla_device *device, size_t body_size)
{
    const size_t item = ITEM_HEADER + BULLA_FRAME_OVERHEAD + body_size + BULLA_FRAME_LEVEL_SIZE;

    if (device->writer.layout.signing & BULLA_SIGNING_BUDGET &&
        item <= device->journal.item_capacity)
        return BULLA_FRAME_LEVEL_SIZE;
    return 0;
}

static bulla_status write_record(bulla_device *device, int64_t time, const bulla_value *values,
                                 size_t size, bool with_level)
{
    bulla_writer *writer = &device->writer;
    const uint64_t seq = writer->open.first_seq + writer->open.rows;
    uint8_t *body = journal_body(&device->journal), *payload = body + BULLA_FRAME_RECORD_HEADER;

    if (!writer->open.rows) {
        memcpy(body, writer->incarnation, BULLA_INCARNATION_SIZE);
        TRY(bulla_journal_put(&device->journal, FRAME_INCARNATION, BULLA_INCARNATION_SIZE));
    }
    put_le(put_le(put_le(put_le(body, writer->open.epoch, 4), seq, 8), (uint64_t)time, 8), size, 4);
    bulla_record_encode(payload, size, &writer->layout, values);
    TRY(bulla_writer_append(writer, payload, size, time));
    uint8_t *end = bulla_terms_put(payload + size, device, seq, values);

    if (with_level)
        end = put_le(put_bytes(end, BULLA_FRAME_LEVEL_MARK, BULLA_FRAME_TERM_HEADER), writer->level,
                     1);
    return bulla_journal_put(&device->journal, BULLA_FRAME_RECORD, (size_t)(end - body));
}

bulla_status bulla_device_append(bulla_device *device, int64_t time, const bulla_value *values)
{
    const bulla_writer *writer = &device->writer;
    int64_t now;

    TRY(device->failure);
    if (journal_decayed(&device->journal))
        return BULLA_DAMAGED;
    TRY(bulla_values_check(&device->provision, values));
    TRY(read_clock(&now, device));
    if (!bulla_time_valid(time))
        return BULLA_OUT_OF_RANGE;
    const size_t size = (size_t)bulla_payload_size(&writer->layout, values);
    const size_t bare_size = BULLA_FRAME_RECORD_HEADER + size + device->terms_size;
    const size_t body_size = bare_size + level_size(device, bare_size);

    if (size > BULLA_MAX_PAYLOAD)
        return BULLA_TOO_LARGE;
    /* Only a sealed epoch can be acknowledged, so a full journal seals too. */
    if (writer->open.rows &&
        (epoch_complete(device) || overdue(device, now) || !bulla_writer_fits(writer, time, size) ||
         !bulla_journal_has_room(&device->journal, body_size)))
        TRY(seal_at(device, now));
    if (!writer->open.rows) {
        if (!bulla_journal_has_room(&device->journal, body_size))
            return BULLA_FULL;
        device->period = period_of(device, now);
        device->checked_at = now;
        device->seal_by = now + device->provision.seal_within;
    }
    return device->failure = write_record(device, time, values, size, body_size > bare_size);
}

static bool seal_due(bulla_device *device, int64_t now)
{
    const bulla_journal *journal = &device->journal;
    const bool boundary = period_of(device, now) != device->period;

    if (device->writer.open.rows)
        return boundary || epoch_complete(device) || overdue(device, now);
    /* Heartbeats that nobody hears would only crowd out records. */
    return boundary && journal->acknowledged == journal->epochs;
}

static bool is_fatal(bulla_status status)
{
    return status == BULLA_STORAGE || status == BULLA_DAMAGED;
}

static bulla_status exchange(bulla_device *device, int64_t now)
{
    const bulla_status received = bulla_link_receive(device, now);

    if (is_fatal(received))
        return received;
    if (seal_due(device, now))
        TRY(seal_at(device, now));
    TRY(bulla_link_send(device, now));
    return received;
}

bulla_status bulla_device_poll(bulla_device *device)
{
    int64_t now;

    TRY(device->failure);
    TRY(read_clock(&now, device));
    const bulla_status status = exchange(device, now);

    if (is_fatal(status))
        return device->failure = status;
    return journal_decayed(&device->journal) ? BULLA_DAMAGED : status;
}

void bulla_device_progress(bulla_progress *progress, const bulla_device *device)
{
    const bulla_journal *journal = &device->journal;
    const bulla_seal *open = &device->writer.open;

    *progress = (bulla_progress){
        open->first_seq + open->rows, journal->epochs, journal->acknowledged, (uint32_t)open->rows,
        journal->ring_blocks - 1 - (journal->head.block - journal->tail.block)};
}
