#include "bulla/blocks.h"

#include "bulla/record.h"
#include "bytes.h"

_Static_assert(BULLA_MAX_BLOCKS == BULLA_MAX_COLUMNS + 1, "a block for the time and each column");

/* A pack's first byte. */
enum { SELECTION = 0, WHOLE = 1 };

#define OFFSET_SIZE 4
#define MOST_HASHES (2 * BULLA_MAX_BLOCKS + BULLA_MERKLE_LEVELS)

static size_t tree_start(uint32_t count)
{
    return 1 + OFFSET_SIZE * ((size_t)count + 1);
}

static size_t tree_size(uint32_t count)
{
    size_t hashes = 1;

    for (; count > 1; count = (count + 1) / 2)
        hashes += count;
    return hashes * BULLA_HASH_SIZE;
}

size_t bulla_index_size(uint32_t count)
{
    return tree_start(count) + tree_size(count);
}

/* Takes the next block, and hashes it. */
static bulla_pack take_block(uint8_t hash[BULLA_HASH_SIZE], cursor *in)
{
    const size_t size = take_le(in, BULLA_BLOCK_PREFIX);
    const uint8_t *bytes = take(in, size);

    if (bytes)
        bulla_hash(hash, BULLA_HASH_BLOCK, bytes, size);
    return (bulla_pack){bytes, size};
}

/* Makes the index of the blocks in `in`, which start where it ends. */
static void make_index(uint8_t *index, bulla_pack *blocks, cursor *in, uint32_t count)
{
    uint8_t *offset = put_le(index, WHOLE, 1), *hashes = index + tree_start(count);
    size_t at = bulla_index_size(count);

    for (uint32_t i = 0; i < count; i++) {
        offset = put_le(offset, at, OFFSET_SIZE);
        blocks[i] = take_block(hashes + i * BULLA_HASH_SIZE, in);
        at += BULLA_BLOCK_PREFIX + blocks[i].size;
    }
    put_le(offset, at, OFFSET_SIZE);
    if (!in->failed)
        bulla_merkle_build(hashes, count);
}

void bulla_index_write(uint8_t *pack, uint32_t count, bulla_merkle *tree)
{
    bulla_pack blocks[BULLA_MAX_BLOCKS];
    cursor in = {pack + bulla_index_size(count), SIZE_MAX, false};

    make_index(pack, blocks, &in, count);
    for (uint32_t i = 0; i < count; i++)
        bulla_merkle_add(tree, pack + tree_start(count) + i * BULLA_HASH_SIZE);
}

/* The index is checked too, since later selections are cut by it. */
static bulla_status check_whole(bulla_pack *blocks, cursor *in, uint32_t count,
                                const uint8_t digest[BULLA_HASH_SIZE])
{
    uint8_t index[1 + OFFSET_SIZE * (BULLA_MAX_BLOCKS + 1) + MOST_HASHES * BULLA_HASH_SIZE];
    const size_t size = bulla_index_size(count);
    const uint8_t *offered = take(in, size);

    make_index(index, blocks, in, count);
    if (in->failed)
        return BULLA_MISSING;
    if (memcmp(index, offered, size) != 0 || !same_hash(index + size - BULLA_HASH_SIZE, digest))
        return BULLA_ALTERED;
    return BULLA_OK;
}

/* After the blocks come the siblings that they do not give: level by level, from left to right. */
static bulla_status check_selection(bulla_pack *blocks, cursor *in, uint32_t count,
                                    const uint8_t digest[BULLA_HASH_SIZE], const bool *wanted)
{
    uint8_t hashes[BULLA_MAX_BLOCKS][BULLA_HASH_SIZE];
    bool known[BULLA_MAX_BLOCKS] = {false};

    take(in, 1);
    for (uint32_t i = 0; i < count; i++) {
        known[i] = wanted[i];
        if (wanted[i])
            blocks[i] = take_block(hashes[i], in);
    }
    for (; count > 1 && !in->failed; count = (count + 1) / 2) {
        for (uint32_t i = 0; i < count; i += 2) {
            const bool paired = i + 1 < count, any = known[i] || (paired && known[i + 1]);

            if (paired && known[i] != known[i + 1])
                take_bytes(hashes[i + known[i]], in, BULLA_HASH_SIZE);
            if (any && paired)
                bulla_hash_joined(hashes[i / 2], BULLA_HASH_PAIR, hashes[i], BULLA_HASH_SIZE,
                                  hashes[i + 1], BULLA_HASH_SIZE);
            else if (any)
                copy_hash(hashes[i / 2], hashes[i]);
            known[i / 2] = any;
        }
    }
    if (in->failed)
        return BULLA_MISSING;
    return known[0] && same_hash(hashes[0], digest) ? BULLA_OK : BULLA_ALTERED;
}

bulla_status bulla_blocks_check(bulla_pack blocks[BULLA_MAX_BLOCKS], bulla_pack pack,
                                const bulla_seal *seal, const bulla_node *leaf, const bool *wanted)
{
    const uint32_t count = seal->columns + 1U;
    bulla_pack found[BULLA_MAX_BLOCKS];
    cursor in = {pack.bytes, pack.size, false};
    uint8_t hash[BULLA_HASH_SIZE];

    bulla_epoch_hash(hash, seal);
    if (leaf->height || !same_hash(hash, leaf->left))
        return BULLA_ALTERED;
    if (leaf->rows != seal->rows || leaf->first_seq != seal->first_seq || !seal->rows)
        return BULLA_MALFORMED;
    if (!pack.size)
        return BULLA_MISSING;
    const bulla_status status = wanted && pack.bytes[0] == SELECTION
                                    ? check_selection(found, &in, count, seal->digest, wanted)
                                    : check_whole(found, &in, count, seal->digest);

    if (status || in.left)
        return status ? status : BULLA_SURPLUS;
    for (uint32_t i = 0; i < count; i++) {
        if (wanted && !wanted[i])
            continue;
        if (found[i].size > BULLA_MAX_BLOCK)
            return BULLA_MALFORMED;
        blocks[i] = found[i];
    }
    return BULLA_OK;
}

bulla_status bulla_epoch_check(bulla_pack pack, const bulla_seal *seal, const bulla_node *leaf)
{
    bulla_pack blocks[BULLA_MAX_BLOCKS];

    if (seal->signing == BULLA_SIGNING_COLUMNAR)
        return bulla_blocks_check(blocks, pack, seal, leaf, NULL);
    return bulla_pack_check(pack, seal, leaf);
}
