#include "bulla/pack.h"

#include "bulla/levels.h"
#include "bulla/record.h"
#include "bytes.h"

bool bulla_time_valid(int64_t time)
{
    return time >= INT64_C(-62135596800000000) && time < INT64_C(253402300800000000);
}

void bulla_pack_put(uint8_t *out, const bulla_record *record)
{
    out = put_le(out, record->seq, 8);
    out = put_le(out, (uint64_t)record->time, 8);
    out = put_le(out, record->size, 4);
    put_bytes(out, record->payload, record->size);
}

bool bulla_pack_next(bulla_record *record, bulla_pack *pack)
{
    cursor in = {pack->bytes, pack->size, false};

    record->seq = take_le(&in, 8);
    record->time = (int64_t)take_le(&in, 8);
    record->size = (uint32_t)take_le(&in, 4);
    record->payload = take(&in, record->size);
    if (in.failed)
        return false;
    *pack = (bulla_pack){in.at, in.left};
    return true;
}

bulla_status bulla_pack_check(bulla_pack pack, const bulla_seal *seal, const bulla_node *leaf)
{
    bulla_merkle trees[BULLA_LEVELS];
    uint64_t count = 0;
    bulla_record record;
    uint8_t hash[BULLA_HASH_SIZE];
    int64_t min_time = INT64_MAX, max_time = INT64_MIN;

    bulla_epoch_hash(hash, seal);
    if (leaf->height || !same_hash(hash, leaf->left))
        return BULLA_ALTERED;
    if (leaf->rows != seal->rows || leaf->first_seq != seal->first_seq ||
        seal->signing == BULLA_SIGNING_COLUMNAR)
        return BULLA_MALFORMED;
    memset(trees, 0, bulla_digest_trees(seal->signing) * sizeof *trees);
    for (; bulla_pack_next(&record, &pack); count++) {
        if (count == seal->rows || record.seq < seal->first_seq + count)
            return BULLA_SURPLUS;
        if (record.seq > seal->first_seq + count)
            return BULLA_MISSING;
        if (record.size < BULLA_TAG_SIZE || record.size > BULLA_MAX_PAYLOAD ||
            !bulla_time_valid(record.time))
            return BULLA_ALTERED;
        bulla_digest_add(trees, seal, &record);
        min_time = record.time < min_time ? record.time : min_time;
        max_time = record.time > max_time ? record.time : max_time;
    }
    if (pack.size)
        return BULLA_MALFORMED;
    if (count < seal->rows)
        return BULLA_MISSING;
    bulla_digest_final(hash, trees, seal->signing);
    if (!same_hash(hash, seal->digest))
        return BULLA_ALTERED;
    if (seal->rows && (min_time != leaf->min_time || max_time != leaf->max_time))
        return BULLA_MALFORMED;
    return BULLA_OK;
}
