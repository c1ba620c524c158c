#include "bulla/host/columnar.h"

#include <sodium/crypto_stream_chacha20.h>
#include <sodium/utils.h>
#include <stdlib.h>
#include <zstd.h>

#include "../bytes.h"
#include "bulla/host/disclosed.h"
#include "bulla/host/encoding.h"
#include "bulla/host/totals.h"
#include "bulla/summary.h"

/* The sizes of the encoded column and of what is stored of it, which are equal if it is as it was.
 */
#define HEADER 8
#define LEAST_STEP 32

/* Pages that are never touched cost nothing, so a codec is only as large as its largest block. */
struct bulla_codec {
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    bulla_decoded decoded;
    bool kept[BULLA_MAX_EPOCH_ROWS];
    int32_t offsets[BULLA_MAX_EPOCH_ROWS + 1]; /* with `values`, a column that is audited */
    uint8_t values[BULLA_MAX_EPOCH_BYTES];
    uint8_t encoded[BULLA_MAX_ENCODED];
    uint8_t block[BULLA_MAX_BLOCK];
};

static const bulla_column TIME = {BULLA_EXACT, 8};

bulla_codec *bulla_codec_new(void)
{
    bulla_codec *codec = malloc(sizeof *codec);

    if (!codec)
        return NULL;
    codec->compressor = ZSTD_createCCtx();
    codec->decompressor = ZSTD_createDCtx();
    if (codec->compressor && codec->decompressor)
        return codec;
    bulla_codec_free(codec);
    return NULL;
}

void bulla_codec_free(bulla_codec *codec)
{
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    free(codec);
}

/* Four steps to each doubling, so that a length shows only roughly how well a column compresses. */
static size_t padded(size_t size)
{
    const size_t quarter = (size_t)1 << (63 - __builtin_clzll(size)) >> 2;
    const size_t step = quarter < LEAST_STEP ? LEAST_STEP : quarter;

    return (size + step - 1) / step * step;
}

/* A record's nonce ends in zeros, so no block shares a key stream with one. */
static void block_xor(uint8_t *out, const uint8_t *in, size_t size, const uint8_t *key,
                      size_t index)
{
    const uint8_t nonce[crypto_stream_chacha20_ietf_NONCEBYTES] = {[0] = (uint8_t)index, [8] = 1};

    crypto_stream_chacha20_ietf_xor(out, in, size, nonce, key);
}

/* Appends a block, after its size. */
static void put_block(bulla_buffer *pack, bulla_codec *codec, const uint8_t *key, size_t index,
                      const bulla_array *array, bulla_column column, size_t rows)
{
    uint8_t *block = pack->bytes + pack->size + BULLA_BLOCK_PREFIX;
    const size_t size = bulla_column_encode(codec->encoded, &codec->decoded, array, column, rows);
    size_t stored = size;

    if (HEADER + size > LEAST_STEP) {
        /* Among numbers a short match is chance, and costs more than the bytes that it saves. */
        ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_compressionLevel, 1);
        ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_minMatch, 7);
        stored = ZSTD_compress2(codec->compressor, codec->block, sizeof codec->block,
                                codec->encoded, size);
    }
    if (ZSTD_isError(stored) || padded(HEADER + stored) >= padded(HEADER + size))
        stored = size;
    const size_t total = padded(HEADER + stored);
    uint8_t *end = put_bytes(put_le(put_le(block, size, 4), stored, 4),
                             stored == size ? codec->encoded : codec->block, stored);

    memset(end, 0, total - HEADER - stored);
    block_xor(block, block, total, key, index);
    put_le(block - BULLA_BLOCK_PREFIX, total, BULLA_BLOCK_PREFIX);
    pack->size += BULLA_BLOCK_PREFIX + total;
}

/* Leaves a checked block's column in codec->decoded. */
static bulla_status open_block(bulla_codec *codec, bulla_pack block, const uint8_t *key,
                               size_t index, bulla_column column, size_t rows)
{
    cursor in = {codec->block, block.size, false};

    block_xor(codec->block, block.bytes, block.size, key, index);
    const size_t size = take_le(&in, 4), stored = take_le(&in, 4);
    const uint8_t *bytes = take(&in, stored);

    if (in.failed || size > bulla_encoded_limit(column, rows))
        return BULLA_MALFORMED;
    if (stored != size) {
        /* The library would also take the formats from before RFC 8878. */
        if (stored < 4 || load_le(bytes, 4) != ZSTD_MAGICNUMBER ||
            ZSTD_findFrameCompressedSize(bytes, stored) != stored ||
            ZSTD_decompressDCtx(codec->decompressor, codec->encoded, size, bytes, stored) != size)
            return BULLA_MALFORMED;
        bytes = codec->encoded;
    }
    return bulla_column_decode(&codec->decoded, (bulla_pack){bytes, size}, column, rows);
}

/* Opens block 0. The leaf's bounds are what readers go by, so the times must bear them out. */
static bulla_status open_times(bulla_codec *codec, bulla_pack block, const uint8_t *key,
                               const bulla_node *leaf)
{
    const bulla_status status = open_block(codec, block, key, 0, TIME, leaf->rows);
    const int64_t *times = (const int64_t *)codec->decoded.numbers[0];
    int64_t least = INT64_MAX, greatest = INT64_MIN;

    if (status || codec->decoded.nulls)
        return BULLA_MALFORMED;
    for (size_t i = 0; i < leaf->rows; i++) {
        least = times[i] < least ? times[i] : least;
        greatest = times[i] > greatest ? times[i] : greatest;
    }
    return least == leaf->min_time && greatest == leaf->max_time && bulla_time_valid(least) &&
                   bulla_time_valid(greatest)
               ? BULLA_OK
               : BULLA_MALFORMED;
}

/* The limits are those of records, so that a row fits either kind of table or neither. */
bulla_status bulla_columnar_measure(size_t *count, size_t *room, const bulla_layout *layout,
                                    bulla_rows *rows)
{
    bulla_value values[BULLA_MAX_COLUMNS] = {{0}};
    const int64_t period = bulla_period(rows->times[rows->next], layout->epoch_length);
    const uint64_t bare = bulla_payload_size(layout, values);
    size_t varying[BULLA_MAX_COLUMNS], varying_count = 0, row = rows->next;
    uint64_t total = 0;

    for (size_t i = 0; i < layout->count; i++)
        if (layout->columns[i].kind == BULLA_VARIABLE)
            varying[varying_count++] = i;
    for (; row < rows->count && row - rows->next < BULLA_MAX_EPOCH_ROWS; row++) {
        const bool valid = bulla_time_valid(rows->times[row]);
        uint64_t size = bare;

        for (size_t i = 0; i < varying_count; i++) {
            const size_t at = varying[i];

            values[at] = bulla_array_value(&rows->columns[at], layout->columns[at], row);
            size += values[at].size;
        }
        if (!valid ||
            (size > BULLA_MAX_PAYLOAD && bulla_payload_size(layout, values) > BULLA_MAX_PAYLOAD)) {
            rows->next = row;
            return valid ? BULLA_TOO_LARGE : BULLA_OUT_OF_RANGE;
        }
        if (bulla_period(rows->times[row], layout->epoch_length) != period ||
            total + size > BULLA_MAX_EPOCH_BYTES)
            break;
        total += size;
    }
    *count = row - rows->next;
    const size_t block = BULLA_BLOCK_PREFIX + HEADER + bulla_encoded_limit(TIME, *count);

    /* Padding adds a quarter at most. */
    *room = bulla_index_size(layout->count + 1U) +
            ((layout->count + 1U) * (block + LEAST_STEP) + total) / 4 * 5 + 5;
    return BULLA_OK;
}

/* Adds a column to the open epoch's summary, and to its filter, which comes after that. */
static void summarize(bulla_writer *writer, size_t index, const bulla_array *array, size_t rows)
{
    const bulla_layout *layout = &writer->layout;
    const bulla_column column = layout->columns[index];

    bulla_summary_add_array(writer->work + bulla_summary_size(layout->columns, index), column,
                            array, 0, rows);
    if (!layout->filter_size || index != layout->key_column)
        return;
    uint8_t *filter = writer->work + bulla_summary_size(layout->columns, layout->count);

    for (size_t row = 0; row < rows; row++)
        bulla_filter_add(filter, layout->filter_size, bulla_array_value(array, column, row));
}

bulla_status bulla_columnar_write(bulla_writer *writer, bulla_buffer *pack, bulla_codec *codec,
                                  bulla_rows *rows, size_t count)
{
    const bulla_layout *layout = &writer->layout;
    const int64_t *times = rows->times + rows->next;
    const bulla_array time_array = {.data = (uint8_t *)times, .stride = sizeof *times};
    bulla_seal *open = &writer->open;

    open->period = bulla_period(times[0], layout->epoch_length);
    memcpy(open->incarnation, writer->incarnation, sizeof open->incarnation);
    const bulla_status status = bulla_epoch_commit(writer->key, open, &writer->keys);

    if (status)
        return status;
    writer->min_time = writer->max_time = times[0];
    for (size_t i = 1; i < count; i++) {
        writer->min_time = times[i] < writer->min_time ? times[i] : writer->min_time;
        writer->max_time = times[i] > writer->max_time ? times[i] : writer->max_time;
    }
    pack->size = bulla_index_size(layout->count + 1U);
    put_block(pack, codec, writer->key, 0, &time_array, TIME, count);
    for (size_t i = 0; i < layout->count; i++) {
        bulla_array array = rows->columns[i];

        array.offset += rows->next;
        put_block(pack, codec, writer->key, i + 1, &array, layout->columns[i], count);
        summarize(writer, i, &array, count);
    }
    bulla_index_write(pack->bytes, layout->count + 1U, &writer->tree);
    open->signing = BULLA_SIGNING_COLUMNAR;
    open->rows = count;
    rows->next += count;
    return BULLA_OK;
}

/* Appends the times in the window, and returns how many those are. */
static size_t put_times(bulla_table *table, bulla_codec *codec, const bulla_node *leaf,
                        int64_t first_time, int64_t last_time)
{
    const int64_t *times = (const int64_t *)codec->decoded.numbers[0];
    int64_t *seqs = table->seqs + table->count, *kept_times = table->times + table->count;
    size_t count = 0;

    for (size_t i = 0; i < leaf->rows; i++) {
        seqs[count] = (int64_t)(leaf->first_seq + i);
        kept_times[count] = times[i];
        count += codec->kept[i] = times[i] >= first_time && times[i] <= last_time;
    }
    return count;
}

static bulla_status read_columnar(bulla_table *table, size_t room, bulla_codec *codec,
                                  const bulla_layout *layout, const bulla_pack *blocks,
                                  const uint8_t *key, const bulla_node *leaf, size_t stored,
                                  int64_t first_time, int64_t last_time)
{
    const size_t at = table->count;
    size_t variable_bytes = 0;
    bulla_status status = open_times(codec, blocks[0], key, leaf);

    if (status)
        return status;
    const size_t count = put_times(table, codec, leaf, first_time, last_time);

    for (size_t i = 0; count && i < layout->count; i++) {
        bulla_array *array = &table->columns[i];

        if (!array->data)
            continue;
        if (i >= stored) {
            for (size_t row = at; array->offsets && row < at + count; row++)
                array->offsets[row + 1] = array->offsets[row];
            continue;
        }
        status = open_block(codec, blocks[i + 1], key, i + 1, layout->columns[i], leaf->rows);
        if (status)
            return status;
        variable_bytes += codec->decoded.bytes.size;
        if (variable_bytes > BULLA_MAX_EPOCH_BYTES)
            return BULLA_MALFORMED;
        if (array->offsets && codec->decoded.bytes.size > room - (size_t)array->offsets[at])
            return BULLA_FULL;
        bulla_column_put(array, at, &codec->decoded, layout->columns[i], leaf->rows,
                         count < leaf->rows ? codec->kept : NULL);
    }
    table->count += count;
    return BULLA_OK;
}

static bool has_room(const bulla_table *table, const bulla_layout *layout, size_t room, size_t size)
{
    for (size_t i = 0; i < layout->count; i++) {
        const int32_t *offsets = table->columns[i].offsets;

        if (offsets && size > room - (size_t)offsets[table->count])
            return false;
    }
    return true;
}

bulla_status bulla_epochs_read(bulla_table *table, int64_t *devices, size_t room,
                               bulla_codec *codec, const bulla_layout *layout, bulla_epochs *epochs,
                               int64_t first_time, int64_t last_time)
{
    bulla_pack blocks[BULLA_MAX_BLOCKS], pack = {epochs->bytes, 0};
    bool wanted[BULLA_MAX_BLOCKS] = {true};
    uint8_t key[BULLA_KEY_SIZE];
    bulla_status status = BULLA_OK;
    bulla_seal seal;

    for (size_t i = 0; i < layout->count; i++)
        wanted[i + 1] = table->columns[i].data;
    for (epochs->next = 0; epochs->next < epochs->count; epochs->next++) {
        const size_t i = epochs->next, before = table->count;
        const bulla_node *leaf = &epochs->leaves[i].node;
        const bulla_pack sent = {pack.bytes + pack.size, (size_t)epochs->sizes[2 * i]};

        pack = (bulla_pack){sent.bytes + sent.size, (size_t)epochs->sizes[2 * i + 1]};
        if (table->sampler || bulla_seal_parse(&seal, sent.bytes, sent.size) ||
            seal.signing != BULLA_SIGNING_COLUMNAR) {
            status = has_room(table, layout, room, pack.size)
                         ? bulla_batch_read(table, layout, &epochs->keys[i], leaf, sent, pack,
                                            first_time, last_time)
                         : BULLA_FULL;
        } else {
            status = bulla_blocks_check(blocks, pack, &seal, leaf, wanted);
            if (!status && seal.columns > layout->count)
                status = BULLA_MALFORMED;
            if (!status)
                status = bulla_reader_epoch_key(key, &seal, &epochs->keys[i]);
            if (!status)
                status = read_columnar(table, room, codec, layout, blocks, key, leaf, seal.columns,
                                       first_time, last_time);
        }
        if (status)
            break;
        for (size_t row = before; row < table->count; row++)
            devices[row] = leaf->device;
    }
    sodium_memzero(key, sizeof key);
    return status;
}

static void summarize_decoded(bulla_writer *writer, bulla_codec *codec, size_t index, size_t rows)
{
    const bulla_column column = writer->layout.columns[index];
    uint8_t validity[BULLA_MAX_EPOCH_ROWS / 8];
    bulla_array array = {validity, codec->values, NULL, 0, column.size};

    memset(validity, 0, (rows + 7) / 8);
    if (column.kind == BULLA_VARIABLE) {
        array.offsets = codec->offsets;
        array.offsets[0] = 0;
    }
    bulla_column_put(&array, 0, &codec->decoded, column, rows, NULL);
    summarize(writer, index, &array, rows);
}

bulla_status bulla_columnar_replay(bulla_writer *writer, bulla_codec *codec, const bulla_seal *seal,
                                   const bulla_node *leaf, bulla_pack pack)
{
    const bulla_layout *layout = &writer->layout;
    bulla_pack blocks[BULLA_MAX_BLOCKS];
    uint8_t hash[BULLA_HASH_SIZE];
    size_t variable_bytes = 0;
    bulla_status status = bulla_blocks_check(blocks, pack, seal, leaf, NULL);

    if (!status)
        status = open_times(codec, blocks[0], writer->key, leaf);
    if (status)
        return status;
    if (bulla_period(leaf->min_time, layout->epoch_length) != seal->period ||
        bulla_period(leaf->max_time, layout->epoch_length) != seal->period)
        return BULLA_ALTERED;
    for (size_t i = 0; i < layout->count; i++) {
        status =
            open_block(codec, blocks[i + 1], writer->key, i + 1, layout->columns[i], seal->rows);
        if (status || (variable_bytes += codec->decoded.bytes.size) > BULLA_MAX_EPOCH_BYTES)
            return BULLA_MALFORMED;
        summarize_decoded(writer, codec, i, seal->rows);
    }
    for (size_t i = 0; i <= layout->count; i++) {
        bulla_hash(hash, BULLA_HASH_BLOCK, blocks[i].bytes, blocks[i].size);
        bulla_merkle_add(&writer->tree, hash);
    }
    writer->min_time = leaf->min_time;
    writer->max_time = leaf->max_time;
    writer->open.rows = seal->rows;
    return BULLA_OK;
}
