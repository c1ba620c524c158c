/* Writing and reading many records at once, to and from columns in Arrow's layout. */
#ifndef BULLA_HOST_BATCH_H
#define BULLA_HOST_BATCH_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/host/sample.h"
#include "bulla/writer.h"

/* Row i is at position offset + i. A value of one size takes `stride` bytes. */
typedef struct {
    uint8_t *validity; /* a bit for each row; NULL if none is NULL */
    uint8_t *data;
    int32_t *offsets; /* NULL unless values vary in size */
    size_t offset;
    size_t stride;
} bulla_array;

typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
} bulla_buffer;

/* The peaks' entries in memory, and the entries that were emitted since `bundle` was emptied. */
typedef struct {
    uint8_t *slots; /* BULLA_MAX_PEAKS of slot_size bytes, by height */
    size_t slot_size;
    bulla_buffer bundle; /* room for a seal and BULLA_MAX_PEAKS slots */
} bulla_memory_peaks;

/* Seals the open epoch, and leaves its bundle in peaks->bundle. */
BULLA_CHECKED bulla_status bulla_batch_seal(bulla_writer *writer, bulla_memory_peaks *peaks,
                                            int64_t now, const uint8_t *secret_key);

/* Rows to write. `extras` are further bytea fields, copied as they are. */
typedef struct {
    bulla_value device;
    const int64_t *times;
    const bulla_array *columns;
    const bulla_array *extras;
    size_t extra_count;
    size_t count;
    size_t next;
} bulla_rows;

/*
 * Appends rows from rows->next on, until they end or the epoch must be sealed. Each goes to `copy`
 * as (device, seq, time, payload, extras...) in PostgreSQL's binary COPY format.
 */
BULLA_CHECKED bulla_status bulla_batch_write(bulla_writer *writer, bulla_buffer *copy,
                                             bulla_rows *rows);

/* Where decrypted rows go. Columns with no `data` are skipped; validity bits start out clear. */
typedef struct {
    int64_t *seqs;
    int64_t *times;
    bulla_array *columns;
    uint8_t *scratch; /* BULLA_MAX_PAYLOAD bytes */
    size_t count;
    bulla_sampler *sampler; /* if set, each pack is a sample, and its proof follows its seal */
} bulla_table;

/* Appends a record of `stored` columns whose payload is decrypted in `scratch`. */
BULLA_CHECKED bulla_status bulla_table_append(bulla_table *table, const bulla_layout *layout,
                                              uint16_t stored, const bulla_record *record);

/*
 * Checks an epoch against its trusted leaf, and appends its records from first_time to last_time.
 * The table needs room for leaf->rows rows, and for pack.size bytes in each variable column.
 */
BULLA_CHECKED bulla_status bulla_batch_read(bulla_table *table, const bulla_layout *layout,
                                            const bulla_keys *keys, const bulla_node *leaf,
                                            bulla_pack seal, bulla_pack pack, int64_t first_time,
                                            int64_t last_time);

/* For columnar epochs: see bulla/host/columnar.h. */
typedef struct bulla_codec bulla_codec;

/*
 * Writes an epoch again from its records, to check every tag, summary and filter. Returns
 * BULLA_ALTERED if the bundle differs. The bundle and pack must have passed the keyless checks.
 */
BULLA_CHECKED bulla_status bulla_batch_audit(bulla_writer *writer, bulla_memory_peaks *peaks,
                                             uint8_t *scratch, bulla_codec *codec,
                                             bulla_pack bundle, bulla_pack pack);

/* Row `row` of a column. */
bulla_value bulla_array_value(const bulla_array *array, bulla_column column, size_t row);

#endif
