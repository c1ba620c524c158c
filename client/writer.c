#include "bulla/writer.h"

#include <sodium/crypto_sign_ed25519.h>
#include <sodium/utils.h>

#include "bulla/cipher.h"
#include "bulla/summary.h"
#include "bytes.h"

/* The work area holds the plain summary and filter of the newest node, then room for one entry. */
static size_t summary_size(const bulla_layout *layout)
{
    return bulla_summary_size(layout->columns, layout->count);
}

static size_t parts_size(const bulla_layout *layout)
{
    return summary_size(layout) + layout->filter_size;
}

/* Where one tree is not enough, they come after that, aligned. */
static size_t trees_size(const bulla_layout *layout)
{
    const size_t count = bulla_digest_trees(layout->signing);

    return count > 1 ? count * sizeof(bulla_merkle) + _Alignof(bulla_merkle) : 0;
}

size_t bulla_writer_work_size(const bulla_layout *layout)
{
    return 2 * parts_size(layout) + sizeof(bulla_node) + trees_size(layout);
}

static bulla_merkle *trees(bulla_writer *writer)
{
    if (!trees_size(&writer->layout))
        return &writer->tree;
    uint8_t *after = writer->work + 2 * parts_size(&writer->layout) + sizeof(bulla_node);

    return (bulla_merkle *)(after + -(uintptr_t)after % _Alignof(bulla_merkle));
}

void bulla_writer_digests(uint8_t digests[BULLA_DIGESTS_SIZE], bulla_writer *writer)
{
    bulla_digest_levels(digests, trees(writer), writer->layout.signing);
}

void bulla_writer_follow(bulla_writer *writer, const bulla_seal *seal)
{
    bulla_seal *open = &writer->open;

    bulla_seal_hash(open->previous, seal);
    open->epoch = seal->epoch + 1;
    open->first_seq = seal->first_seq + seal->rows;
    open->rows = 0;
    open->period = 0;
    memset(open->incarnation, 0, sizeof open->incarnation);
    memset(open->commitment, 0, sizeof open->commitment);
    memset(&writer->tree, 0, sizeof writer->tree);
    writer->bytes = 0;
    sodium_memzero(writer->key, sizeof writer->key);
    sodium_memzero(writer->work, bulla_writer_work_size(&writer->layout));
}

static bool fits(const bulla_writer *writer, int64_t time, size_t size,
                 const uint8_t incarnation[BULLA_INCARNATION_SIZE])
{
    const bulla_seal *open = &writer->open;

    /* Until a record sets the period, it may be any that an audited seal names. */
    if (!open->rows)
        return true;
    const int64_t start = open->period * writer->layout.epoch_length;

    return time >= start && time < start + writer->layout.epoch_length &&
           open->rows < BULLA_MAX_EPOCH_ROWS && size <= BULLA_MAX_EPOCH_BYTES - writer->bytes &&
           same_16_bytes(open->incarnation, incarnation);
}

bool bulla_writer_fits(const bulla_writer *writer, int64_t time, size_t payload_size)
{
    return fits(writer, time, payload_size, writer->incarnation);
}

static uint8_t signing(const bulla_writer *writer)
{
    const uint8_t table = writer->layout.signing;

    if (writer->open.rows && writer->open.signing == BULLA_SIGNING_COLUMNAR)
        return BULLA_SIGNING_COLUMNAR;
    return table && !writer->unsalted ? table | BULLA_SIGNING_SALTED : table;
}

/* Checks that a record may come next and, for an epoch's first, derives the key. */
static bulla_status admit(bulla_writer *writer, int64_t time, size_t size,
                          const uint8_t incarnation[BULLA_INCARNATION_SIZE])
{
    if (!bulla_time_valid(time))
        return BULLA_OUT_OF_RANGE;
    if (size > BULLA_MAX_PAYLOAD || !fits(writer, time, size, incarnation))
        return BULLA_TOO_LARGE;
    if (writer->open.rows)
        return BULLA_OK;
    writer->open.signing = signing(writer);
    writer->open.period = bulla_period(time, writer->layout.epoch_length);
    writer->min_time = writer->max_time = time;
    memcpy(writer->open.incarnation, incarnation, BULLA_INCARNATION_SIZE);
    return bulla_epoch_commit(writer->key, &writer->open, &writer->keys);
}

static bulla_status summarize(bulla_writer *writer, const uint8_t *plain, size_t size)
{
    const bulla_layout *layout = &writer->layout;
    bulla_fields fields;
    bulla_value key = {NULL, 0};
    uint8_t *part = writer->work;
    const bulla_status status = bulla_fields_open(&fields, layout, plain, size);

    if (status)
        return status;
    for (size_t i = 0; i < layout->count; i++) {
        const bulla_value value = bulla_fields_next(&fields);

        part = bulla_summary_add(part, layout->columns[i], value);
        if (i == layout->key_column)
            key = value;
    }
    if (layout->filter_size)
        bulla_filter_add(part, layout->filter_size, key);
    return BULLA_OK;
}

static void chain(bulla_writer *writer, const uint8_t *payload, size_t size, int64_t time)
{
    const bulla_record record = {writer->open.first_seq + writer->open.rows++, time, payload,
                                 (uint32_t)size};

    writer->level = bulla_digest_add(trees(writer), &writer->open, &record);
    writer->bytes += size;
    writer->min_time = time < writer->min_time ? time : writer->min_time;
    writer->max_time = time > writer->max_time ? time : writer->max_time;
}

bulla_status bulla_writer_append(bulla_writer *writer, uint8_t *payload, size_t size, int64_t time)
{
    bulla_status status = admit(writer, time, size, writer->incarnation);

    if (!status)
        status = summarize(writer, payload, size);
    if (status)
        return status;
    bulla_record_encrypt(payload, size, writer->key, writer->open.first_seq + writer->open.rows,
                         time);
    chain(writer, payload, size, time);
    return BULLA_OK;
}

bulla_status bulla_writer_replay(bulla_writer *writer, uint8_t *plain, const bulla_record *record,
                                 const uint8_t incarnation[BULLA_INCARNATION_SIZE])
{
    if (record->seq != writer->open.first_seq + writer->open.rows)
        return BULLA_OUT_OF_ORDER;
    bulla_status status = admit(writer, record->time, record->size, incarnation);

    if (!status)
        status = bulla_record_decrypt(plain, record->payload, record->size, writer->key,
                                      record->seq, record->time);
    if (status)
        return status;
    status = summarize(writer, plain, record->size);
    sodium_memzero(plain, record->size);
    if (!status)
        chain(writer, record->payload, record->size, record->time);
    return status;
}

static void encrypt_part(uint8_t *out, uint8_t hash[BULLA_HASH_SIZE], const uint8_t *plain,
                         size_t size, const uint8_t key[BULLA_KEY_SIZE], bulla_part part)
{
    if (size) {
        bulla_part_xor(out, plain, size, key, part);
        bulla_hash(hash, BULLA_HASH_PART, out, size);
    }
}

/* `whole` says whether the work area accounts for every record under the node. */
static bulla_status emit(bulla_writer *writer, bulla_node *node, bool whole,
                         const bulla_peak_store *store)
{
    const bulla_layout *layout = &writer->layout;
    uint8_t *entry = writer->work + parts_size(layout), *parts = entry + sizeof *node;

    node->version = bulla_summary_version(layout->columns, layout->count);
    if (node->rows && whole) {
        uint8_t key[BULLA_KEY_SIZE];

        node->summary_size = summary_size(layout);
        node->filter_size = node->height <= layout->filter_height ? layout->filter_size : 0;
        memcpy(node->incarnation, writer->incarnation, sizeof node->incarnation);
        const bulla_status status =
            bulla_node_commit(key, node, &writer->keys, layout->epoch_length);

        if (status)
            return status;
        encrypt_part(parts, node->summary_hash, writer->work, node->summary_size, key,
                     BULLA_PART_SUMMARY);
        encrypt_part(parts + node->summary_size, node->filter_hash,
                     writer->work + node->summary_size, node->filter_size, key, BULLA_PART_FILTER);
        sodium_memzero(key, sizeof key);
    }
    memcpy(entry, node, sizeof *node);
    return store->emit(store->context, node->height, entry, bulla_entry_size(node));
}

/* The size also tells apart a peak whose floats are summed up otherwise than the writer's. */
static bool can_absorb(const bulla_writer *writer, const bulla_node *peak)
{
    const bulla_layout *layout = &writer->layout;
    const uint32_t filter_size = peak->height <= layout->filter_height ? layout->filter_size : 0;

    return peak->generation == writer->open.generation && peak->columns <= layout->count &&
           peak->summary_size && peak->filter_size == filter_size &&
           peak->summary_size == bulla_summary_size(layout->columns, peak->columns);
}

/* Adds a peak's summary and filter to those in the work area. */
static bulla_status absorb(bulla_writer *writer, bulla_node *peak, const bulla_peak_store *store)
{
    const bulla_layout *layout = &writer->layout;
    const size_t size = bulla_entry_size(peak);
    uint8_t *entry = writer->work + parts_size(layout), *summary = entry + sizeof *peak;
    uint8_t *filter = summary + peak->summary_size, *merged = writer->work + summary_size(layout);
    uint8_t key[BULLA_KEY_SIZE];
    bulla_status status = store->load(store->context, peak->height, entry, size);

    if (!status)
        status = bulla_entry_parse(peak, entry, size);
    if (!status)
        status = bulla_node_key(key, peak, &writer->keys, layout->epoch_length);
    if (status)
        return status;
    bulla_part_xor(summary, summary, peak->summary_size, key, BULLA_PART_SUMMARY);
    bulla_part_xor(filter, filter, peak->filter_size, key, BULLA_PART_FILTER);
    sodium_memzero(key, sizeof key);
    bulla_summary_merge(writer->work, summary, layout->columns, peak->columns);
    for (size_t i = 0; i < peak->filter_size; i++)
        merged[i] |= filter[i];
    return BULLA_OK;
}

/* Emits the open epoch's leaf and the nodes that it completes, and sets the history root. */
static bulla_status grow_tree(bulla_writer *writer, const bulla_peak_store *store)
{
    bulla_seal *open = &writer->open;
    bulla_node node, peak;
    bulla_hasher root;
    bool whole = true;

    bulla_node_leaf(&node, open, writer->min_time, writer->max_time);
    bulla_status status = emit(writer, &node, whole, store);

    while (!status && open->epoch >> node.height & 1) {
        status = store->load(store->context, node.height, (uint8_t *)&peak, sizeof peak);
        if (status)
            return status;
        whole = whole && (!peak.rows || can_absorb(writer, &peak));
        if (whole && peak.rows)
            status = absorb(writer, &peak, store);
        bulla_node_join(&node, &peak, &node);
        if (!status)
            status = emit(writer, &node, whole, store);
    }
    bulla_root_init(&root, open->epoch + 1);
    for (int height = BULLA_MAX_PEAKS - 1; !status && height >= node.height; height--) {
        if (height == node.height)
            peak = node;
        else if (open->epoch >> height & 1)
            status = store->load(store->context, (uint8_t)height, (uint8_t *)&peak, sizeof peak);
        else
            continue;
        bulla_node_hash(open->history_root, &peak);
        bulla_hash_update(&root, open->history_root, BULLA_HASH_SIZE);
    }
    bulla_hash_final(open->history_root, &root);
    return status;
}

bulla_status bulla_writer_seal(bulla_writer *writer, bulla_seal *seal,
                               const bulla_peak_store *store, int64_t now,
                               const uint8_t *secret_key)
{
    bulla_seal *open = &writer->open;
    uint8_t hash[BULLA_HASH_SIZE];

    if (open->epoch == UINT32_MAX || !bulla_time_valid(now))
        return BULLA_OUT_OF_RANGE;
    open->version = BULLA_FORMAT;
    open->columns = writer->layout.count;
    open->sealed_at = now;
    open->signing = signing(writer);
    bulla_digest_final(open->digest, trees(writer), open->signing);
    const bulla_status status = grow_tree(writer, store);

    if (status)
        return status;
    *seal = *open;
    bulla_seal_hash(hash, seal);
    if (secret_key)
        crypto_sign_ed25519_detached(seal->signature, NULL, hash, sizeof hash, secret_key);
    bulla_writer_follow(writer, seal);
    return BULLA_OK;
}
