/* Bundles, peaks, nodes and packs: from a lying server, and from a device that signs anything. */
#include "bulla/host/disclosed.h"
#include "bulla/host/gather.h"
#include "bulla/host/nodes.h"
#include "bulla/host/short_packs.h"
#include "bulla/host/totals.h"
#include "history.h"

static const bulla_column FLOATS[] = {{BULLA_FLOAT, 8}, {BULLA_EXACT, 4}, {BULLA_FLOAT, 4}};

static bool read_pack(const epoch *honest, const bulla_node *leaf, field seal, field pack)
{
    bulla_array arrays[COLUMN_COUNT];
    bulla_table table = new_table(arrays, leaf->rows, pack.size);
    const bulla_status status = bulla_batch_read(
        &table, &honest->layout, &KEYS, leaf, pack_of(seal), pack_of(pack), INT64_MIN, INT64_MAX);

    CHECK(status || table.count == leaf->rows);
    free_table(&table);
    return !status;
}

static bool open_part(const epoch *honest, const bulla_node *node, bulla_part part, field bytes)
{
    const size_t size = part == BULLA_PART_SUMMARY ? bulla_summary_size(COLUMNS, COLUMN_COUNT)
                                                   : honest->layout.filter_size;
    uint8_t *plain = calloc(size, 1), *totals = calloc(size, 1);
    bulla_hashed_node hashed;
    size_t done;
    bool found;

    bulla_nodes_hash(&hashed, (const uint8_t *)node, 1);
    const bulla_status status = bulla_nodes_open(plain, size, &done, &hashed, 1, part,
                                                 pack_of(bytes), &KEYS, &honest->layout);

    if (!status && part == BULLA_PART_SUMMARY)
        for (int twice = 0; twice < 2; twice++)
            bulla_fold_summaries(totals, &(int64_t){0}, &honest->layout, plain, 1);
    else if (!status)
        bulla_filters_test(&found, plain, size, 1, (bulla_value){plain, 1});
    free(plain);
    free(totals);
    return !status;
}

static bool audit(const epoch *honest, field bundle, field pack)
{
    static uint8_t scratch[BULLA_MAX_PAYLOAD], slots[sizeof honest->slots], again[sizeof slots];
    bulla_memory_peaks peaks = {slots, SLOT, {again, 0, sizeof again}};
    bulla_writer writer = new_writer(&honest->layout);

    memcpy(slots, honest->slots, sizeof slots);
    const bulla_status status =
        bulla_batch_audit(&writer, &peaks, scratch, NULL, pack_of(bundle), pack_of(pack));

    free(writer.work);
    return !status;
}

/* Whatever is accepted from the server must be what the device made. */
static bool served_bundle(uint8_t variant, field fields[FIELDS])
{
    const epoch *honest = epoch_of(variant);
    bulla_chain chain = honest->before;
    const bool accepted = !bulla_chain_extend(&chain, fields[0].bytes, fields[0].size, public_key);

    CHECK(accepted == same(fields[0], honest->bundle));
    CHECK(accepted || chain.epochs == honest->before.epochs);
    return accepted;
}

static bool served_head(uint8_t variant, field fields[FIELDS])
{
    const field peaks = fields[1];
    bulla_chain chain = {.epochs = 0};
    bulla_seal seal;
    bool known = false;

    if (bulla_seal_parse(&seal, fields[0].bytes, fields[0].size) ||
        bulla_chain_resume(&chain, &seal, peaks.bytes, peaks.size, variant ? NULL : public_key))
        return false;
    for (size_t i = 0; i < COUNT(epochs); i++)
        known |= !memcmp(&seal, &epochs[i].seal, sizeof seal);
    CHECK(known || variant);
    return true;
}

static bool served_pack(uint8_t variant, field fields[FIELDS])
{
    const epoch *honest = epoch_of(variant);
    const bool accepted = read_pack(honest, &honest->leaf, fields[0], fields[1]);

    CHECK(!accepted || same(fields[1], honest->pack));
    return accepted;
}

static void describe(bulla_seal *seal, int64_t times[2], bulla_pack pack)
{
    bulla_merkle trees[BULLA_LEVELS] = {0};
    bulla_record record;

    times[0] = INT64_MAX;
    times[1] = INT64_MIN;
    for (seal->rows = 0; bulla_pack_next(&record, &pack); seal->rows++) {
        bulla_digest_add(trees, seal, &record);
        times[0] = record.time < times[0] ? record.time : times[0];
        times[1] = record.time > times[1] ? record.time : times[1];
    }
    bulla_digest_final(seal->digest, trees, seal->signing);
}

static bool hash_part(uint8_t hash[BULLA_HASH_SIZE], cursor *in, size_t size)
{
    const uint8_t *part = take(in, size);

    memset(hash, 0, BULLA_HASH_SIZE);
    if (part && size)
        bulla_hash(hash, BULLA_HASH_PART, part, size);
    return part;
}

/* Makes every hash and the signature of a bundle fit its pack and its parts. */
static void sign_again(field bundle, field pack, bulla_chain chain)
{
    cursor in = {bundle.bytes, bundle.size, false};
    uint8_t hash[BULLA_HASH_SIZE];
    bulla_node node, shape;
    bulla_hasher root;
    bulla_seal seal;
    int64_t times[2];

    if (bulla_seal_parse(&seal, bundle.bytes, bundle.size))
        return;
    take(&in, sizeof seal);
    describe(&seal, times, pack_of(pack));
    bulla_node_leaf(&shape, &seal, times[0], times[1]);
    for (size_t height = 0; height < BULLA_MAX_PEAKS; height++) {
        uint8_t *place = bundle.bytes + (bundle.size - in.left);

        take_bytes(&node, &in, sizeof node);
        if (!hash_part(node.summary_hash, &in, node.summary_size) ||
            !hash_part(node.filter_hash, &in, node.filter_size))
            break;
        memcpy(&node, &shape, offsetof(bulla_node, summary_size));
        memcpy(node.left, shape.left, sizeof node.left);
        memcpy(node.right, shape.right, sizeof node.right);
        memcpy(place, &node, sizeof node);
        bulla_node_join(&shape, &chain.peaks[height], &node);
        chain.peaks[height] = node;
    }
    bulla_root_init(&root, seal.epoch + 1);
    for (int height = BULLA_MAX_PEAKS - 1; height >= 0; height--) {
        if ((seal.epoch + 1) >> height & 1) {
            bulla_node_hash(hash, &chain.peaks[height]);
            bulla_hash_update(&root, hash, sizeof hash);
        }
    }
    bulla_hash_final(seal.history_root, &root);
    bulla_seal_hash(hash, &seal);
    crypto_sign_detached(seal.signature, NULL, hash, sizeof hash, secret_key);
    memcpy(bundle.bytes, &seal, sizeof seal);
}

static bool signed_epoch(uint8_t variant, field fields[FIELDS])
{
    const epoch *honest = epoch_of(variant);
    const field bundle = fields[0], pack = fields[1];
    bulla_chain chain = honest->before;
    bulla_node node, leaf;
    bulla_seal seal;

    sign_again(bundle, pack, chain);
    if (bulla_chain_extend(&chain, bundle.bytes, bundle.size, public_key))
        return false;
    for (size_t at = sizeof seal; at < bundle.size; at += bulla_entry_size(&node)) {
        uint8_t *parts = bundle.bytes + at + sizeof node;

        CHECK(!bulla_entry_parse(&node, bundle.bytes + at, bundle.size - at));
        open_part(honest, &node, BULLA_PART_SUMMARY, (field){parts, node.summary_size});
        open_part(honest, &node, BULLA_PART_FILTER,
                  (field){parts + node.summary_size, node.filter_size});
    }
    memcpy(&seal, bundle.bytes, sizeof seal);
    memcpy(&leaf, bundle.bytes + sizeof seal, sizeof leaf);
    const bool readable = read_pack(honest, &leaf, bundle, pack);
    const bool clean =
        !bulla_pack_check(pack_of(pack), &seal, &leaf) && audit(honest, bundle, pack);

    CHECK(readable || !clean);
    return clean;
}

/* Any plaintext as a summary of floats. The variant gives the node's version and its columns. */
static bool signed_floats(uint8_t variant, field fields[FIELDS])
{
    const bulla_layout layout = {
        .columns = FLOATS, .count = COUNT(FLOATS), .epoch_length = epochs[0].layout.epoch_length};
    const size_t size = bulla_summary_size(FLOATS, COUNT(FLOATS));
    const field summary = fields[0];
    uint8_t *plain = calloc(size, 1), *totals = calloc(size, 1), key[BULLA_KEY_SIZE];
    bulla_hashed_node leaf = {.node = epochs[0].leaf};
    bulla_moments moments;
    size_t done;

    leaf.node.version = variant & 1 ? BULLA_NODE_FLOATS : BULLA_FORMAT;
    leaf.node.columns = variant >> 1;
    leaf.node.summary_size = (uint32_t)summary.size;
    CHECK(!bulla_reader_node_key(key, &leaf.node, &KEYS, layout.epoch_length));
    bulla_part_xor(summary.bytes, summary.bytes, summary.size, key, BULLA_PART_SUMMARY);
    bulla_hash(leaf.node.summary_hash, BULLA_HASH_PART, summary.bytes, summary.size);
    const bool opened = !bulla_nodes_open(plain, size, &done, &leaf, 1, BULLA_PART_SUMMARY,
                                          pack_of(summary), &KEYS, &layout);

    for (int twice = 0; opened && twice < 2; twice++) {
        bulla_fold_summaries(totals, &(int64_t){0}, &layout, plain, 1);
        bulla_moments_of(&moments, totals, FLOATS[0], 1);
        bulla_moments_of(&moments, totals + bulla_summary_size(FLOATS, 2), FLOATS[2], 1);
        /* Records join the totals too, and any bytes will do as their values. */
        bulla_summary_add_array(totals, FLOATS[0], &(bulla_array){.data = plain, .stride = 8}, 0,
                                size / 8);
    }
    free(plain);
    free(totals);
    return opened;
}

/* As a short pack from a server, and as a pack to store. */
static bool stored_pack(uint8_t variant, field fields[FIELDS])
{
    const field given = fields[0], shorter = copy_of(given.bytes, given.size);
    const size_t size = bulla_pack_shorten(shorter.bytes, pack_of(given));
    const field stored = copy_of(size ? shorter.bytes : given.bytes, size ? size : given.size);
    const size_t long_size = bulla_pack_long_size(pack_of(stored));
    const field whole = {malloc(long_size + !long_size), long_size};

    (void)variant;
    bulla_pack_lengthen(whole.bytes, pack_of(stored));
    CHECK(4 * long_size <= 9 * stored.size && (!size || same(whole, given)));
    free(shorter.bytes);
    free(stored.bytes);
    free(whole.bytes);
    return long_size;
}

static bool pending_records(uint8_t variant, field fields[FIELDS])
{
    bulla_pack runs = pack_of(fields[0]), singles = pack_of(fields[1]);
    uint8_t *out = malloc(runs.size + singles.size + 1);
    const size_t size = bulla_pack_gather(out, &runs, &singles, variant, UINT64_MAX);

    free(out);
    return size;
}

static void seed_short_pack(void)
{
    static uint8_t pack[8 * 52], shorter[sizeof pack], run[5 + 4 + 52] = {1, 56};

    for (int64_t i = 0; i < 8; i++)
        bulla_pack_put(pack + 52 * i, &(bulla_record){(uint64_t)i, i * i, shorter, 32});
    memcpy(run + 9, pack, 52);
    SEED(stored_pack, 0, {pack, sizeof pack});
    SEED(stored_pack, 0, {shorter, bulla_pack_shorten(shorter, (bulla_pack){pack, sizeof pack})});
    SEED(pending_records, 0, {run, sizeof run}, {pack, sizeof pack});
}

static void seed_floats(void)
{
    uint8_t summary[SLOT] = {0}, *part = summary;
    const bulla_value values[] = {{(const uint8_t *)&(double){-20.5}, 8},
                                  {(const uint8_t *)&(int32_t){7}, 4},
                                  {(const uint8_t *)&(float){0.1F}, 4}};

    for (size_t i = 0; i < COUNT(FLOATS); i++)
        part = bulla_summary_add(part, FLOATS[i], values[i]);
    SEED(signed_floats, 2 * COUNT(FLOATS) + 1, {summary, (size_t)(part - summary)});
    /* Version 1 has only a count for each column of floats. */
    SEED(signed_floats, 2 * COUNT(FLOATS), {summary, 8 + bulla_summary_size(FLOATS + 1, 1) + 8});
}

static parser *pick(uint8_t number)
{
    static parser *const parsers[] = {served_bundle, served_head,     served_pack,  signed_epoch,
                                      stored_pack,   pending_records, signed_floats};

    return parsers[number % COUNT(parsers)];
}

static void prepare(void)
{
    write_history();
    seed_short_pack();
    seed_floats();
    for (size_t i = 0; i < COUNT(epochs); i++) {
        const epoch *made = &epochs[i];
        const field seal = {made->bundle.bytes, sizeof(bulla_seal)};
        bulla_node peaks[BULLA_MAX_PEAKS], *end = peaks;

        SEED(served_bundle, i, made->bundle);
        SEED(served_pack, i, seal, made->pack);
        SEED(signed_epoch, i, made->bundle, made->pack);
        if (i + 1 >= EPOCHS)
            continue;
        for (int height = BULLA_MAX_PEAKS - 1; height >= 0; height--)
            if ((i + 1) >> height & 1)
                *end++ = made[1].before.peaks[height];
        SEED(served_head, 0, seal, {(uint8_t *)peaks, (size_t)(end - peaks) * sizeof *peaks});
    }
}
