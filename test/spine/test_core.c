/* The core by itself: what a writer makes passes every check, and no changed byte does. */
#include <string.h>

#include "bulla/chain.h"
#include "bulla/host/batch.h"
#include "bulla/host/sign.h"
#include "bulla/summary.h"
#include "support/check.h"

#define SLOT 512
#define ROOM 4096

static const bulla_column COLUMNS[] = {{BULLA_EXACT, 2}, {BULLA_VARIABLE, 4}, {BULLA_EXACT, 16}};
static const bulla_layout LAYOUT = {COLUMNS, 1000, 32, 3, 1, 2, BULLA_SIGNING_DTC};

typedef struct {
    bulla_writer writer;
    bulla_memory_peaks peaks;
    uint8_t work[ROOM], slots[BULLA_MAX_PEAKS * SLOT], bundle[BULLA_MAX_PEAKS * SLOT];
} host;

static void start(host *made, const bulla_range_key *root, uint8_t incarnation)
{
    memset(made, 0, sizeof *made);
    made->writer = (bulla_writer){
        .layout = LAYOUT, .keys = {root, 1}, .work = made->work, .incarnation = {incarnation}};
    made->peaks = (bulla_memory_peaks){made->slots, SLOT, {made->bundle, 0, sizeof made->bundle}};
}

static size_t write_records(uint8_t *pack, bulla_writer *writer, int64_t start, uint64_t *seed)
{
    size_t size = 0;

    for (uint32_t rows = next_random(seed) % 6; rows; rows--) {
        uint8_t random[40], payload[128];

        for (size_t i = 0; i < sizeof random; i++)
            random[i] = (uint8_t)next_random(seed);
        const bulla_value values[] = {
            {random[0] & 1 ? random : NULL, 2}, {random, random[1] % 40}, {random + 3, 16}};
        const bulla_record record = {writer->open.first_seq + writer->open.rows,
                                     start + next_random(seed) % 1000, payload,
                                     (uint32_t)bulla_payload_size(&LAYOUT, values)};

        bulla_record_encode(payload, record.size, &LAYOUT, values);
        CHECK(bulla_writer_append(writer, payload, record.size, record.time) == BULLA_OK);
        bulla_pack_put(pack + size, &record);
        size += BULLA_PACK_HEADER + record.size;
    }
    return size;
}

static void test_chain(void)
{
    static host device, auditor;
    static bulla_chain chain, resumed;
    uint8_t secret[BULLA_SECRET_KEY_SIZE], pack[ROOM], scratch[ROOM], peaks[ROOM];
    const uint8_t key[BULLA_KEY_SIZE] = {7}, *public_key = secret + 32;
    bulla_range_key root;
    bulla_seal seal;
    bulla_node leaf;
    uint64_t seed = 1;

    bulla_signing_key(secret, key);
    bulla_range_root(&root, key, 0);
    start(&device, &root, 1);
    start(&auditor, &root, 2);
    for (int64_t epoch = 0; epoch < 21; epoch++) {
        const size_t size = write_records(pack, &device.writer, (epoch % 9 - 4) * 1000, &seed);

        CHECK(bulla_batch_seal(&device.writer, &device.peaks, epoch, secret) == BULLA_OK);
        const bulla_pack bundle = {device.bundle, device.peaks.bundle.size};

        CHECK(bulla_seal_parse(&seal, bundle.bytes, bundle.size) == BULLA_OK);
        CHECK(bulla_entry_parse(&leaf, bundle.bytes + sizeof seal, SLOT) == BULLA_OK);
        for (size_t i = 0; i < bundle.size; i += epoch < 4 ? 1 : 37) {
            device.bundle[i] ^= 1;
            CHECK(bulla_chain_extend(&chain, bundle.bytes, bundle.size, public_key) != BULLA_OK);
            device.bundle[i] ^= 1;
            CHECK(bulla_chain_extend(&chain, bundle.bytes, i, public_key) != BULLA_OK);
        }
        CHECK(bulla_chain_extend(&chain, bundle.bytes, bundle.size, public_key) == BULLA_OK);
        CHECK(bulla_chain_extend(&chain, bundle.bytes, bundle.size, public_key) ==
              BULLA_OUT_OF_ORDER);
        for (size_t i = 0; i < size; i++) {
            pack[i] ^= 0x80;
            CHECK(bulla_pack_check((bulla_pack){pack, size}, &seal, &leaf) != BULLA_OK);
            pack[i] ^= 0x80;
            CHECK(bulla_pack_check((bulla_pack){pack, i}, &seal, &leaf) != BULLA_OK);
        }
        CHECK(bulla_pack_check((bulla_pack){pack, size}, &seal, &leaf) == BULLA_OK);
        CHECK(bulla_batch_audit(&auditor.writer, &auditor.peaks, scratch, NULL, bundle,
                                (bulla_pack){pack, size}) == BULLA_OK);
    }
    for (size_t i = 0; i < 3; i++) /* 21 = 16 + 4 + 1 */
        memcpy(peaks + i * sizeof leaf, &chain.peaks[4 - 2 * i], sizeof leaf);
    CHECK(bulla_chain_resume(&resumed, &seal, peaks, 2 * sizeof leaf, public_key) == BULLA_MISSING);
    CHECK(bulla_chain_resume(&resumed, &seal, peaks, 3 * sizeof leaf, public_key) == BULLA_OK);
    CHECK(resumed.epochs == 21 && resumed.next_seq == chain.next_seq);
}

static void test_paths(void)
{
    static uint8_t nodes[(2 * 70 + BULLA_MERKLE_LEVELS) * BULLA_HASH_SIZE];
    uint8_t root[BULLA_HASH_SIZE], path[BULLA_MERKLE_LEVELS * BULLA_HASH_SIZE];
    bulla_merkle tree = {.count = 0};

    for (uint32_t count = 1; count <= 70; count++) {
        uint8_t *last = nodes + (count - 1) * BULLA_HASH_SIZE;

        bulla_record_hash(last, count, 0, root, 0);
        bulla_merkle_add(&tree, last);
        bulla_merkle_root(root, &tree);
        bulla_merkle_build(nodes, count);
        for (uint32_t i = 0; i < count; i++) {
            const uint8_t *leaf = nodes + i * BULLA_HASH_SIZE;
            const size_t size = bulla_merkle_prove(path, nodes, count, i);

            CHECK(bulla_merkle_check(root, count, i, leaf, path, size) == BULLA_OK);
            CHECK(bulla_merkle_check(root, count, i ^ 1, leaf, path, size) == BULLA_ALTERED);
            for (size_t at = 0; at < size; at += BULLA_HASH_SIZE) {
                path[at] ^= 1;
                CHECK(bulla_merkle_check(root, count, i, leaf, path, size) == BULLA_ALTERED);
                path[at] ^= 1;
            }
        }
    }
}

static void test_filter_error_rate(void)
{
    uint8_t filter[1227] = {0}; /* 1,024 keys at 1% */
    uint32_t wrong = 0;

    for (uint32_t key = 0; key < 1024; key++)
        bulla_filter_add(filter, sizeof filter, (bulla_value){(const uint8_t *)&key, 4});
    for (uint32_t key = 0; key < 101024; key++) {
        const bool found =
            bulla_filter_may_hold(filter, sizeof filter, (bulla_value){(const uint8_t *)&key, 4});

        CHECK(found || key >= 1024);
        wrong += found && key >= 1024;
    }
    CHECK(wrong > 700 && wrong < 1300);
}

int main(void)
{
    CHECK(bulla_start());
    test_chain();
    test_paths();
    test_filter_error_rate();
    return 0;
}
