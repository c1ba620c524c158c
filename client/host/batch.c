#include "bulla/host/batch.h"

#include <endian.h>
#include <sodium/utils.h>

#include "../bytes.h"
#include "bulla/cipher.h"
#include "bulla/host/columnar.h"
#include "bulla/host/disclosed.h"
#include "bulla/summary.h"

/* PostgreSQL counts time from the year 2000. */
#define POSTGRES_EPOCH INT64_C(946684800000000)

static bulla_status load_peak(void *context, uint8_t height, uint8_t *entry, size_t size)
{
    const bulla_memory_peaks *peaks = context;

    if (size > peaks->slot_size)
        return BULLA_TOO_LARGE;
    memcpy(entry, peaks->slots + height * peaks->slot_size, size);
    return BULLA_OK;
}

static bulla_status emit_entry(void *context, uint8_t height, const uint8_t *entry, size_t size)
{
    bulla_memory_peaks *peaks = context;
    const uint64_t epoch = load_le(entry + offsetof(bulla_node, epoch), 4);

    if (size > peaks->slot_size)
        return BULLA_TOO_LARGE;
    memcpy(peaks->bundle.bytes + peaks->bundle.size, entry, size);
    peaks->bundle.size += size;
    /* A node that has a left sibling is merged at once, and that sibling is still needed. */
    if (!(epoch >> height & 1))
        memcpy(peaks->slots + height * peaks->slot_size, entry, size);
    return BULLA_OK;
}

bulla_status bulla_batch_seal(bulla_writer *writer, bulla_memory_peaks *peaks, int64_t now,
                              const uint8_t *secret_key)
{
    const bulla_peak_store store = {peaks, load_peak, emit_entry};
    bulla_seal seal;

    peaks->bundle.size = sizeof seal;
    const bulla_status status = bulla_writer_seal(writer, &seal, &store, now, secret_key);

    if (!status)
        memcpy(peaks->bundle.bytes, &seal, sizeof seal);
    return status;
}

bulla_value bulla_array_value(const bulla_array *array, bulla_column column, size_t row)
{
    const size_t i = array->offset + row;

    if (array->validity && !(array->validity[i / 8] >> i % 8 & 1))
        return (bulla_value){NULL, 0};
    if (array->offsets)
        return (bulla_value){array->data + array->offsets[i],
                             (uint32_t)(array->offsets[i + 1] - array->offsets[i])};
    return (bulla_value){array->data + i * array->stride, column.size};
}

static uint8_t *put_field(uint8_t *out, bulla_value value)
{
    out = put_le(out, htobe32(value.bytes ? value.size : UINT32_MAX), 4);
    return value.bytes ? put_bytes(out, value.bytes, value.size) : out;
}

static uint8_t *put_integer(uint8_t *out, uint64_t value)
{
    return put_le(put_le(out, htobe32(8), 4), htobe64(value), 8);
}

static bulla_value extra_value(const bulla_rows *rows, size_t i)
{
    bulla_value value = bulla_array_value(&rows->extras[i], (bulla_column){0}, rows->next);

    if (value.bytes && !rows->extras[i].offsets)
        value.size = (uint32_t)rows->extras[i].stride;
    return value;
}

bulla_status bulla_batch_write(bulla_writer *writer, bulla_buffer *copy, bulla_rows *rows)
{
    const bulla_layout *layout = &writer->layout;
    bulla_value values[BULLA_MAX_COLUMNS];

    for (; rows->next < rows->count; rows->next++) {
        const int64_t time = rows->times[rows->next];

        for (size_t i = 0; i < layout->count; i++)
            values[i] = bulla_array_value(&rows->columns[i], layout->columns[i], rows->next);
        const uint64_t size = bulla_payload_size(layout, values);
        uint64_t needed = 34 + rows->device.size + size;

        for (size_t i = 0; i < rows->extra_count; i++)
            needed += 4 + extra_value(rows, i).size;
        if (size > BULLA_MAX_PAYLOAD || needed > copy->capacity - copy->size)
            return BULLA_TOO_LARGE;
        if (!bulla_writer_fits(writer, time, size))
            break;
        uint8_t *out = put_le(copy->bytes + copy->size, htobe16(4 + rows->extra_count), 2);

        out = put_field(out, rows->device);
        out = put_integer(out, writer->open.first_seq + writer->open.rows);
        out = put_integer(out, (uint64_t)time - POSTGRES_EPOCH);
        out = put_le(out, htobe32((uint32_t)size), 4);
        bulla_record_encode(out, size, layout, values);
        const bulla_status status = bulla_writer_append(writer, out, size, time);

        if (status)
            return status;
        out += size;
        for (size_t i = 0; i < rows->extra_count; i++)
            out = put_field(out, extra_value(rows, i));
        copy->size += needed;
    }
    return BULLA_OK;
}

static void put_value(bulla_array *array, size_t row, bulla_value value)
{
    if (value.bytes)
        array->validity[row / 8] |= 1U << row % 8;
    if (array->offsets) {
        if (value.bytes)
            memcpy(array->data + array->offsets[row], value.bytes, value.size);
        array->offsets[row + 1] = array->offsets[row] + (int32_t)value.size;
    } else if (value.bytes) {
        uint8_t *out = array->data + row * array->stride;

        /* Only a number is ever narrower than its stride. */
        if (value.size < array->stride)
            memset(out, value.bytes[value.size - 1] & 0x80 ? 0xff : 0, array->stride);
        memcpy(out, value.bytes, value.size);
    }
}

bulla_status bulla_table_append(bulla_table *table, const bulla_layout *layout, uint16_t stored,
                                const bulla_record *record)
{
    bulla_layout written = *layout;
    bulla_fields fields;

    written.count = stored;
    const bulla_status status = bulla_fields_open(&fields, &written, table->scratch, record->size);

    if (status)
        return status;
    for (size_t i = 0; i < layout->count; i++) {
        const bulla_value value = i < stored ? bulla_fields_next(&fields) : (bulla_value){NULL, 0};

        if (table->columns[i].data)
            put_value(&table->columns[i], table->count, value);
    }
    table->seqs[table->count] = (int64_t)record->seq;
    table->times[table->count++] = record->time;
    return BULLA_OK;
}

bulla_status bulla_batch_read(bulla_table *table, const bulla_layout *layout,
                              const bulla_keys *keys, const bulla_node *leaf, bulla_pack seal_bytes,
                              bulla_pack pack, int64_t first_time, int64_t last_time)
{
    uint8_t key[BULLA_KEY_SIZE];
    bulla_seal seal;
    bulla_record record;

    if (bulla_seal_parse(&seal, seal_bytes.bytes, seal_bytes.size))
        return BULLA_ALTERED;
    const bulla_pack proof = {seal_bytes.bytes + sizeof seal, seal_bytes.size - sizeof seal};
    bulla_status status = table->sampler
                              ? bulla_sample_check(table->sampler, &seal, leaf, pack, proof)
                              : bulla_pack_check(pack, &seal, leaf);

    if (status || !seal.rows)
        return status;
    if (seal.columns > layout->count)
        return BULLA_MALFORMED;
    status = bulla_reader_epoch_key(key, &seal, keys);
    while (!status && bulla_pack_next(&record, &pack)) {
        if (record.time < first_time || record.time > last_time)
            continue;
        bulla_record_decrypt_sealed(table->scratch, record.payload, record.size, key, record.seq);
        status = bulla_table_append(table, layout, seal.columns, &record);
    }
    sodium_memzero(key, sizeof key);
    return status;
}

bulla_status bulla_batch_audit(bulla_writer *writer, bulla_memory_peaks *peaks, uint8_t *scratch,
                               bulla_codec *codec, bulla_pack bundle, bulla_pack pack)
{
    const bulla_layout layout = writer->layout;
    bulla_column columns[BULLA_MAX_COLUMNS];
    bulla_record record;
    bulla_seal seal;
    bulla_node leaf, node;
    bulla_status status = bulla_seal_parse(&seal, bundle.bytes, bundle.size);

    if (!status)
        status = bulla_entry_parse(&leaf, bundle.bytes + sizeof seal, bundle.size - sizeof seal);
    if (status || seal.columns > layout.count)
        return status ? status : BULLA_MALFORMED;
    for (size_t i = 0; i < seal.columns; i++)
        columns[i] = bulla_summary_column(layout.columns[i], leaf.version);
    if (seal.rows)
        status = bulla_epoch_key(writer->key, &seal, &writer->keys);
    /* An empty leaf names no incarnation, but the nodes above it may. */
    for (size_t at = sizeof seal; !status && at < bundle.size; at += bulla_entry_size(&node)) {
        status = bulla_entry_parse(&node, bundle.bytes + at, bundle.size - at);
        if (node.rows) {
            memcpy(writer->incarnation, node.incarnation, sizeof node.incarnation);
            break;
        }
    }
    writer->open = seal;
    writer->open.rows = 0;
    writer->layout.columns = columns;
    writer->layout.count = seal.columns;
    writer->unsalted = !(seal.signing & BULLA_SIGNING_SALTED);
    if (seal.signing != BULLA_SIGNING_COLUMNAR) {
        while (!status && bulla_pack_next(&record, &pack))
            status = bulla_writer_replay(writer, scratch, &record, seal.incarnation);
    } else if (!status) {
        status = bulla_columnar_replay(writer, codec, &seal, &leaf, pack);
    }
    if (!status)
        status = bulla_batch_seal(writer, peaks, seal.sealed_at, NULL);
    writer->layout = layout;
    if (!status && (peaks->bundle.size != bundle.size ||
                    memcmp(peaks->bundle.bytes, bundle.bytes, bundle.size) != 0))
        return BULLA_ALTERED;
    return status;
}
