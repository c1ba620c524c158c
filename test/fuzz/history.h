/* One device's honest history under each way of signing, and room to read records into. */
#ifndef BULLA_TEST_FUZZ_HISTORY_H
#define BULLA_TEST_FUZZ_HISTORY_H

#include "bulla/chain.h"
#include "bulla/host/batch.h"
#include "bulla/host/sign.h"
#include "bulla/summary.h"
#include "fuzz.h"

#define SIGNINGS 4
#define EPOCHS 8
#define SLOT 512
#define COLUMN_COUNT 4

static const bulla_column COLUMNS[COLUMN_COUNT] = {
    {BULLA_EXACT, 2}, {BULLA_VARIABLE, 4}, {BULLA_EXACT, 16}, {BULLA_FIXED, 8}};

typedef struct {
    bulla_layout layout;
    bulla_chain before;
    uint8_t slots[BULLA_MAX_PEAKS * SLOT]; /* the writer's peaks before it */
    field bundle, pack;
    bulla_seal seal;
    bulla_node leaf;
} epoch;

static epoch epochs[SIGNINGS * EPOCHS];
static uint8_t secret_key[BULLA_SECRET_KEY_SIZE];
static const uint8_t *const public_key = secret_key + 32;
static bulla_range_key root_key;
static const bulla_keys KEYS = {&root_key, 1};

static inline const epoch *epoch_of(uint8_t variant)
{
    return &epochs[variant % COUNT(epochs)];
}

static inline bulla_writer new_writer(const bulla_layout *layout)
{
    const bulla_writer writer = {.layout = *layout,
                                 .keys = KEYS,
                                 .work = calloc(bulla_writer_work_size(layout), 1),
                                 .incarnation = {1}};

    CHECK(writer.work);
    return writer;
}

static inline field write_records(bulla_writer *writer, uint32_t rows, uint64_t *state)
{
    uint8_t pack[4096], *out = pack, random[40], payload[128];

    for (; rows; rows--) {
        for (size_t i = 0; i < sizeof random; i++)
            random[i] = (uint8_t)next_random(state);
        const bulla_value values[COLUMN_COUNT] = {{random[0] & 1 ? random : NULL, 2},
                                                  {random, random[1] % 20},
                                                  {random + 3, 16},
                                                  {random + 20, 8}};
        const bulla_record record = {writer->open.first_seq + writer->open.rows,
                                     writer->open.epoch * 1000 + random[2], payload,
                                     (uint32_t)bulla_payload_size(&writer->layout, values)};

        bulla_record_encode(payload, record.size, &writer->layout, values);
        CHECK(!bulla_writer_append(writer, payload, record.size, record.time));
        bulla_pack_put(out, &record);
        out += BULLA_PACK_HEADER + record.size;
    }
    return copy_of(pack, (size_t)(out - pack));
}

static inline void write_history(void)
{
    static const uint32_t rows[EPOCHS] = {1, 2, 0, 3, 13, 0, 1, 6};
    static uint8_t slots[BULLA_MAX_PEAKS * SLOT], bundle[sizeof slots];
    const uint8_t key[BULLA_KEY_SIZE] = {7};
    uint64_t state = 1;

    bulla_signing_key(secret_key, key);
    bulla_range_root(&root_key, key, 0);
    for (uint8_t signing = 0; signing < SIGNINGS; signing++) {
        const bulla_layout layout = {COLUMNS, 1000, 16, COLUMN_COUNT, 1, 1, signing};
        bulla_memory_peaks peaks = {slots, SLOT, {bundle, 0, sizeof bundle}};
        bulla_writer writer = new_writer(&layout);
        bulla_chain chain = {.epochs = 0};

        for (size_t i = 0; i < EPOCHS; i++) {
            epoch *made = &epochs[(size_t)signing * EPOCHS + i];

            made->layout = layout;
            made->before = chain;
            memcpy(made->slots, slots, sizeof slots);
            made->pack = write_records(&writer, rows[i], &state);
            CHECK(!bulla_batch_seal(&writer, &peaks, 0, secret_key));
            CHECK(!bulla_chain_extend(&chain, bundle, peaks.bundle.size, public_key));
            made->bundle = copy_of(bundle, peaks.bundle.size);
            memcpy(&made->seal, bundle, sizeof made->seal);
            memcpy(&made->leaf, bundle + sizeof made->seal, sizeof made->leaf);
        }
        free(writer.work);
    }
}

/* Has just the room that bulla_batch_read() asks for. */
static inline bulla_table new_table(bulla_array arrays[COLUMN_COUNT], size_t rows, size_t pack_size)
{
    static uint8_t scratch[BULLA_MAX_PAYLOAD];

    for (size_t i = 0; i < COLUMN_COUNT; i++) {
        const bool variable = COLUMNS[i].kind == BULLA_VARIABLE;

        arrays[i] = (bulla_array){calloc((rows + 7) / 8, 1),
                                  calloc(variable ? pack_size : rows * COLUMNS[i].size, 1),
                                  variable ? calloc(rows + 1, 4) : NULL, 0, COLUMNS[i].size};
    }
    return (bulla_table){calloc(rows, 8), calloc(rows, 8), arrays, scratch, 0, NULL};
}

static inline void free_table(bulla_table *table)
{
    for (size_t i = 0; i < COLUMN_COUNT; i++) {
        free(table->columns[i].validity);
        free(table->columns[i].data);
        free(table->columns[i].offsets);
    }
    free(table->seqs);
    free(table->times);
}

#endif
