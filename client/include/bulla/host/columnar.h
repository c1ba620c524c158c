/*
 * Writing, reading and auditing columnar epochs. See docs/spec/columnar.md.
 *
 * A column is encoded, compressed with Zstandard, padded, and encrypted as one block. A block is
 * opened only after its hash has been checked, and never to more than its column could need.
 */
#ifndef BULLA_HOST_COLUMNAR_H
#define BULLA_HOST_COLUMNAR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/blocks.h"
#include "bulla/host/nodes.h"

/* Zstandard's state and room for one block, for one thread at a time. NULL without memory. */
bulla_codec *bulla_codec_new(void);
void bulla_codec_free(bulla_codec *codec);

/*
 * Sets how many rows from rows->next on the next epoch takes, and the room that its pack may need.
 * Returns BULLA_OK or, with rows->next at the row, BULLA_OUT_OF_RANGE or BULLA_TOO_LARGE.
 */
BULLA_CHECKED bulla_status bulla_columnar_measure(size_t *count, size_t *room,
                                                  const bulla_layout *layout, bulla_rows *rows);

/*
 * Makes those rows the writer's open epoch, which was empty, and writes its pack. Seal it next.
 * Returns BULLA_OK or BULLA_NO_KEY.
 */
BULLA_CHECKED bulla_status bulla_columnar_write(bulla_writer *writer, bulla_buffer *pack,
                                                bulla_codec *codec, bulla_rows *rows, size_t count);

/* Epochs of either kind, as a server sent them. */
typedef struct {
    const bulla_hashed_node *leaves; /* trusted */
    const bulla_keys *keys;
    const uint8_t *bytes; /* each epoch's seal and pack, end to end */
    const int64_t *sizes; /* of each of those */
    size_t count;
    size_t next;
} bulla_epochs;

/*
 * As bulla_batch_read() for each, and gives the device of each row. A columnar pack may be the
 * selection of the times and of the table's columns that have data. On failure, epochs->next is
 * the epoch at fault. BULLA_FULL says that it needs more than the `room` of a variable column: the
 * table holds the epochs before it, and can take no more.
 */
BULLA_CHECKED bulla_status bulla_epochs_read(bulla_table *table, int64_t *devices, size_t room,
                                             bulla_codec *codec, const bulla_layout *layout,
                                             bulla_epochs *epochs, int64_t first_time,
                                             int64_t last_time);

/*
 * For an audit: checks and opens a whole pack, and makes it the writer's open epoch. The writer has
 * the seal's key and count of columns.
 */
BULLA_CHECKED bulla_status bulla_columnar_replay(bulla_writer *writer, bulla_codec *codec,
                                                 const bulla_seal *seal, const bulla_node *leaf,
                                                 bulla_pack pack);

#endif
