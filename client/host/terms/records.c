/*
 * An incarnation encrypts one thing at each position, and stops if anything that it wrote is given
 * up. So a record that opens under it, before the end of its last sealed epoch, is the sealed one.
 */
#include <sodium/utils.h>

#include "../../bytes.h"
#include "bulla/cipher.h"
#include "bulla/host/terms.h"

#define START_SIZE 12

static const bulla_seal *run_of(const bulla_runs *runs, uint64_t seq)
{
    size_t low = 0, high = runs->seal_count;

    while (low < high) {
        const size_t middle = low + (high - low) / 2;

        if (runs->seals[middle].first_seq + runs->seals[middle].rows <= seq)
            low = middle + 1;
        else
            high = middle;
    }
    return low < runs->seal_count ? &runs->seals[low] : NULL;
}

/* A wrong answer gives a wrong key. */
static uint32_t epoch_of(const bulla_runs *runs, uint64_t seq)
{
    size_t low = 0, high = runs->start_count;

    while (low < high) {
        const size_t middle = low + (high - low) / 2;

        if (load_le(runs->starts + middle * START_SIZE + 4, 8) <= seq)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? (uint32_t)load_le(runs->starts + (low - 1) * START_SIZE, 4) : 0;
}

bulla_status bulla_records_open(bulla_table *table, int64_t *epoch, const bulla_layout *layout,
                                const bulla_keys *keys, const bulla_runs *runs, bulla_pack pack)
{
    const bulla_seal *keyed = NULL;
    bulla_status status = BULLA_OK;
    uint8_t key[BULLA_KEY_SIZE];
    bulla_record record;
    bulla_seal seal;

    while (!status && pack.size) {
        *epoch = -1;
        if (!bulla_pack_next(&record, &pack) || record.size > BULLA_MAX_PAYLOAD) {
            status = BULLA_MALFORMED;
            break;
        }
        const bulla_seal *run = run_of(runs, record.seq);

        if (!run || run->columns > layout->count) {
            status = run ? BULLA_MALFORMED : BULLA_SURPLUS;
            break;
        }
        *epoch = epoch_of(runs, record.seq);
        if (keyed != run || seal.epoch != *epoch) {
            seal = *(keyed = run);
            seal.epoch = (uint32_t)*epoch;
            seal.period = bulla_period(record.time, layout->epoch_length);
            status = bulla_epoch_commit(key, &seal, keys);
        }
        if (!status)
            status = bulla_record_decrypt(table->scratch, record.payload, record.size, key,
                                          record.seq, record.time);
        if (!status)
            status = bulla_table_append(table, layout, run->columns, &record);
    }
    sodium_memzero(key, sizeof key);
    return status;
}
