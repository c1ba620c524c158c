#include "bulla/merkle.h"

#include "bytes.h"

static void hash_pair(uint8_t hash[BULLA_HASH_SIZE], const uint8_t left[BULLA_HASH_SIZE],
                      const uint8_t right[BULLA_HASH_SIZE])
{
    bulla_hash_joined(hash, BULLA_HASH_PAIR, left, BULLA_HASH_SIZE, right, BULLA_HASH_SIZE);
}

void bulla_record_hash(uint8_t hash[BULLA_HASH_SIZE], uint64_t seq, int64_t time,
                       const uint8_t *payload, size_t size)
{
    const uint64_t header[2] = {seq, (uint64_t)time};

    bulla_hash_joined(hash, BULLA_HASH_RECORD, (const uint8_t *)header, sizeof header, payload,
                      size);
}

void bulla_merkle_add(bulla_merkle *tree, const uint8_t leaf[BULLA_HASH_SIZE])
{
    uint8_t hash[BULLA_HASH_SIZE];
    size_t level = 0;

    copy_hash(hash, leaf);
    for (; tree->count >> level & 1; level++)
        hash_pair(hash, tree->pending[level], hash);
    copy_hash(tree->pending[level], hash);
    tree->count++;
}

void bulla_merkle_root(uint8_t root[BULLA_HASH_SIZE], const bulla_merkle *tree)
{
    bool first = true;

    memset(root, 0, BULLA_HASH_SIZE);
    for (size_t level = 0; level < BULLA_MERKLE_LEVELS; level++) {
        if (!(tree->count >> level & 1))
            continue;
        if (first)
            memcpy(root, tree->pending[level], BULLA_HASH_SIZE);
        else
            hash_pair(root, tree->pending[level], root);
        first = false;
    }
}

void bulla_merkle_build(uint8_t *nodes, uint32_t count)
{
    for (; count > 1; count = (count + 1) / 2) {
        uint8_t *out = nodes + count * BULLA_HASH_SIZE;

        for (uint32_t i = 0; i < count; i += 2, out += BULLA_HASH_SIZE) {
            const uint8_t *left = nodes + i * BULLA_HASH_SIZE;

            if (i + 1 < count)
                hash_pair(out, left, left + BULLA_HASH_SIZE);
            else
                memcpy(out, left, BULLA_HASH_SIZE);
        }
        nodes += count * BULLA_HASH_SIZE;
    }
}

size_t bulla_merkle_prove(uint8_t *path, const uint8_t *nodes, uint32_t count, uint32_t index)
{
    uint8_t *out = path;

    for (; count > 1; count = (count + 1) / 2, index /= 2) {
        if ((index ^ 1) < count)
            out = put_bytes(out, nodes + (index ^ 1) * BULLA_HASH_SIZE, BULLA_HASH_SIZE);
        nodes += count * BULLA_HASH_SIZE;
    }
    return (size_t)(out - path);
}

bulla_status bulla_merkle_check(const uint8_t root[BULLA_HASH_SIZE], uint64_t count, uint64_t index,
                                const uint8_t leaf[BULLA_HASH_SIZE], const uint8_t *path,
                                size_t path_size)
{
    cursor in = {path, path_size, false};
    uint8_t hash[BULLA_HASH_SIZE], sibling[BULLA_HASH_SIZE];

    if (index >= count || count > BULLA_MAX_EPOCH_ROWS)
        return BULLA_ALTERED;
    memcpy(hash, leaf, sizeof hash);
    for (; count > 1; count = (count + 1) / 2, index /= 2) {
        if ((index ^ 1) >= count)
            continue;
        take_bytes(sibling, &in, sizeof sibling);
        hash_pair(hash, index & 1 ? sibling : hash, index & 1 ? hash : sibling);
    }
    return in.failed || in.left || !same_hash(hash, root) ? BULLA_ALTERED : BULLA_OK;
}
