#include "bulla/host/sample.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "../bytes.h"
#include "bulla/record.h"

#define WHOLE (UINT64_C(1) << 32)
#define ALL_LEVELS ((1U << BULLA_LEVELS) - 1)
#define BLOCK_BITS (BULLA_LEVELS - 1)

/* The nearest multiple of 1 / `units`, but not 0 for a rate above 0. */
static uint64_t in_units(double rate, uint64_t units)
{
    const uint64_t twice = (uint64_t)(2 * rate * (double)units), nearest = (twice + 1) / 2;

    return nearest ? nearest : rate > 0;
}

double bulla_sample_plan(bulla_sampler *sampler, uint8_t signing, double percent, uint8_t round,
                         uint64_t seed)
{
    const double rate = percent / 100, kept = round < BULLA_LEVELS ? 1.0 / (1U << round) : 0;

    sampler->levels = ALL_LEVELS >> round << round;
    sampler->fraction = WHOLE;
    sampler->seed = seed;
    if (rate >= kept)
        return kept;
    if (!(signing & BULLA_SIGNING_GSC)) {
        sampler->fraction = in_units(rate / kept, WHOLE);
        return kept * (double)sampler->fraction / (double)WHOLE;
    }
    const uint64_t bits = in_units(rate, 1U << BLOCK_BITS);

    if (bits >= 1U << (BLOCK_BITS - round))
        return kept;
    sampler->levels = 0;
    for (unsigned level = 0; level < BLOCK_BITS; level++)
        sampler->levels |= (uint32_t)(bits >> (BLOCK_BITS - 1 - level) & 1) << level;
    return (double)bits / (1U << BLOCK_BITS);
}

void bulla_seal_levels(uint8_t *levels, const bulla_seal *seal)
{
    for (size_t i = 0; i < seal->rows; i++)
        levels[i] = bulla_seal_level(seal, seal->first_seq + i);
}

uint8_t bulla_round(const int64_t counts[BULLA_LEVELS], int64_t budget)
{
    uint8_t round = BULLA_LEVELS;

    for (; round && counts[round - 1] <= budget; round--)
        budget -= counts[round - 1];
    return round;
}

/* The input is longer than a level's, so that no seed ties the two together. */
static uint64_t draw(const bulla_sampler *sampler, const bulla_seal *seal, uint64_t step)
{
    const uint64_t input[3] = {seal->device, seal->epoch, step};

    return XXH64(input, sizeof input, sampler->seed);
}

uint32_t bulla_sample_choose(bulla_sampler *sampler, const bulla_seal *seal)
{
    uint16_t *order = sampler->order;
    uint32_t count = 0;

    bulla_seal_levels(sampler->level, seal);
    for (uint32_t i = 0; i < seal->rows; i++) {
        sampler->chosen[i] = false;
        order[count] = (uint16_t)i;
        count += sampler->levels >> sampler->level[i] & 1;
    }
    /* Rounding at random gives each record the exact rate, however small its epoch. */
    const uint64_t size = (count * sampler->fraction + (draw(sampler, seal, 0) >> 32)) >> 32;

    /* The first steps of a Fisher-Yates shuffle. */
    for (uint32_t i = 0; i < size && i < count; i++) {
        const uint64_t j = size < count ? i + draw(sampler, seal, i + 1) % (count - i) : i;

        sampler->chosen[order[j]] = true;
        order[j] = order[i];
    }
    return (uint32_t)size;
}

/* One traversal serves both sides: a prover writes to `out` the hashes that a checker reads. */
typedef struct {
    bulla_sampler *sampler;
    uint8_t *out;
    const uint8_t *stored;
    cursor in;
    uint8_t digests[BULLA_LEVELS][BULLA_HASH_SIZE];
} traversal;

static void absorb(traversal *walk, const bulla_seal *seal, const bulla_record *record)
{
    const uint64_t i = record->seq - seal->first_seq;

    if (seal->signing & BULLA_SIGNING_GSC)
        bulla_chain_record(walk->digests[walk->sampler->level[i]], record);
    else
        bulla_record_hash(walk->sampler->hashes[i], record->seq, record->time, record->payload,
                          record->size);
}

static bool any_chosen(const bulla_sampler *sampler, const uint16_t *records, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if (sampler->chosen[records[i]])
            return true;
    return false;
}

static void exchange(uint8_t hash[BULLA_HASH_SIZE], traversal *walk)
{
    if (walk->out)
        walk->out = put_bytes(walk->out, hash, BULLA_HASH_SIZE);
    else
        take_bytes(hash, &walk->in, BULLA_HASH_SIZE);
}

static void whole_root(uint8_t root[BULLA_HASH_SIZE], const bulla_sampler *sampler,
                       const uint16_t *records, uint32_t count)
{
    bulla_merkle tree;

    tree.count = 0;
    for (uint32_t i = 0; i < count; i++)
        bulla_merkle_add(&tree, sampler->hashes[records[i]]);
    bulla_merkle_root(root, &tree);
}

/* The proof has the root of each greatest subtree without a chosen record, from left to right. */
// NOLINTNEXTLINE(misc-no-recursion): a tree is at most 16 deep
static void pruned_root(uint8_t root[BULLA_HASH_SIZE], traversal *walk, const uint16_t *records,
                        uint32_t count)
{
    if (!any_chosen(walk->sampler, records, count)) {
        if (walk->out)
            whole_root(root, walk->sampler, records, count);
        exchange(root, walk);
    } else if (count == 1) {
        memcpy(root, walk->sampler->hashes[*records], BULLA_HASH_SIZE);
    } else {
        const uint32_t left = 1U << (31 - __builtin_clz(count - 1));
        uint8_t pair[2 * BULLA_HASH_SIZE];

        pruned_root(pair, walk, records, left);
        pruned_root(pair + BULLA_HASH_SIZE, walk, records + left, count - left);
        bulla_hash(root, BULLA_HASH_PAIR, pair, sizeof pair);
    }
}

static void traverse(uint8_t digest[BULLA_HASH_SIZE], traversal *walk, const bulla_seal *seal)
{
    bulla_sampler *sampler = walk->sampler;
    uint32_t ends[BULLA_LEVELS + 1] = {0};

    if (seal->signing == BULLA_SIGNING_DTC)
        memset(sampler->level, 0, seal->rows);
    for (uint32_t i = 0; i < seal->rows; i++)
        ends[sampler->level[i] + 1]++;
    for (size_t level = 1; level < BULLA_LEVELS; level++)
        ends[level] += ends[level - 1];
    for (uint32_t i = 0; i < seal->rows; i++)
        sampler->order[ends[sampler->level[i]]++] = (uint16_t)i;
    for (uint32_t level = 0, start = 0; level < BULLA_LEVELS; start = ends[level++]) {
        const uint16_t *records = sampler->order + start;
        const uint32_t count = ends[level] - start;
        const bool unused = count && !any_chosen(sampler, records, count);
        uint8_t *hash = walk->digests[level];

        if (unused && walk->stored)
            memcpy(hash, walk->stored + level * BULLA_HASH_SIZE, BULLA_HASH_SIZE);
        if (unused && (walk->stored || seal->signing & BULLA_SIGNING_GSC))
            exchange(hash, walk);
        else if (count && !(seal->signing & BULLA_SIGNING_GSC))
            pruned_root(hash, walk, records, count);
    }
    if (seal->signing == BULLA_SIGNING_DTC)
        memcpy(digest, walk->digests[0], BULLA_HASH_SIZE);
    else
        bulla_hash(digest, BULLA_HASH_STAR, (const uint8_t *)walk->digests, sizeof walk->digests);
}

bulla_status bulla_sample_prove(bulla_drawn *drawn, bulla_sampler *sampler, const bulla_seal *seal,
                                bulla_pack stored, const uint8_t *digests)
{
    traversal walk = {.sampler = sampler, .out = drawn->proof, .stored = digests};
    uint8_t digest[BULLA_HASH_SIZE];
    bulla_record record;

    bulla_sample_choose(sampler, seal);
    memset(sampler->hashes, 0, seal->rows * BULLA_HASH_SIZE);
    drawn->pack_size = 0;
    while (bulla_pack_next(&record, &stored)) {
        if (record.seq - seal->first_seq >= seal->rows)
            return BULLA_MALFORMED;
        absorb(&walk, seal, &record);
        if (sampler->chosen[record.seq - seal->first_seq]) {
            bulla_pack_put(drawn->pack + drawn->pack_size, &record);
            drawn->pack_size += BULLA_PACK_HEADER + record.size;
        }
    }
    traverse(digest, &walk, seal);
    drawn->proof_size = (size_t)(walk.out - drawn->proof);
    return stored.size ? BULLA_MALFORMED : BULLA_OK;
}

static bulla_status absorb_chosen(traversal *walk, const bulla_seal *seal, bulla_pack pack,
                                  int64_t min_time, int64_t max_time)
{
    bulla_record record;

    for (uint64_t i = 0; i < seal->rows; i++) {
        if (!walk->sampler->chosen[i])
            continue;
        if (!bulla_pack_next(&record, &pack))
            return pack.size ? BULLA_MALFORMED : BULLA_MISSING;
        if (record.seq != seal->first_seq + i)
            return record.seq < seal->first_seq + i ? BULLA_SURPLUS : BULLA_MISSING;
        if (record.size < BULLA_TAG_SIZE || record.size > BULLA_MAX_PAYLOAD ||
            !bulla_time_valid(record.time) || record.time < min_time || record.time > max_time)
            return BULLA_ALTERED;
        absorb(walk, seal, &record);
    }
    return pack.size ? BULLA_SURPLUS : BULLA_OK;
}

bulla_status bulla_sample_check(bulla_sampler *sampler, const bulla_seal *seal,
                                const bulla_node *leaf, bulla_pack pack, bulla_pack proof)
{
    traversal walk = {.sampler = sampler, .in = {proof.bytes, proof.size, false}};
    uint8_t hash[BULLA_HASH_SIZE];

    if (leaf) {
        bulla_epoch_hash(hash, seal);
        if (leaf->height || !same_hash(hash, leaf->left))
            return BULLA_ALTERED;
        bulla_leaf_salt(hash, seal);
        if (!same_hash(hash, leaf->right) || leaf->rows != seal->rows ||
            leaf->first_seq != seal->first_seq || leaf->device != seal->device ||
            leaf->epoch != seal->epoch)
            return BULLA_MALFORMED;
    }
    bulla_sample_choose(sampler, seal);
    const bulla_status status = absorb_chosen(&walk, seal, pack, leaf ? leaf->min_time : INT64_MIN,
                                              leaf ? leaf->max_time : INT64_MAX);

    if (status)
        return status;
    traverse(hash, &walk, seal);
    return walk.in.failed || walk.in.left || !same_hash(hash, seal->digest) ? BULLA_ALTERED
                                                                            : BULLA_OK;
}
