#include "bulla/host/disclosed.h"

#include <stdlib.h>

#include "../bytes.h"

uint64_t bulla_disclosed_path(bulla_key_use use, uint32_t epoch, uint8_t height)
{
    return (uint64_t)use << 40 | (uint64_t)epoch << 8 | height;
}

static bool are_disclosed(const bulla_keys *keys)
{
    return keys->count && keys->ranges[0].depth == BULLA_DISCLOSED;
}

static int by_path(const void *path, const void *held)
{
    const uint64_t a = *(const uint64_t *)path, b = ((const bulla_range_key *)held)->path;

    return (a > b) - (a < b);
}

/* The key comes from a stranger. Only the signed commitment shows that it is the writer's. */
static bulla_status find(uint8_t key[BULLA_KEY_SIZE], const bulla_keys *keys, uint64_t path,
                         const uint8_t commitment[BULLA_COMMITMENT_SIZE])
{
    const bulla_range_key *held = bsearch(&path, keys->ranges, keys->count, sizeof *held, by_path);
    uint8_t hash[BULLA_HASH_SIZE];

    if (!held)
        return BULLA_NO_KEY;
    memcpy(key, held->key, BULLA_KEY_SIZE);
    bulla_hash(hash, BULLA_HASH_KEY, key, BULLA_KEY_SIZE);
    return same_16_bytes(hash, commitment) ? BULLA_OK : BULLA_WRONG_KEY;
}

bulla_status bulla_reader_epoch_key(uint8_t key[BULLA_KEY_SIZE], const bulla_seal *seal,
                                    const bulla_keys *keys)
{
    const uint64_t path = bulla_disclosed_path(BULLA_KEY_RECORDS, seal->epoch, 0);

    return are_disclosed(keys) ? find(key, keys, path, seal->commitment)
                               : bulla_epoch_key(key, seal, keys);
}

bulla_status bulla_reader_node_key(uint8_t key[BULLA_KEY_SIZE], const bulla_node *node,
                                   const bulla_keys *keys, int64_t epoch_length)
{
    const uint64_t path = bulla_disclosed_path(BULLA_KEY_NODE, node->epoch, node->height);

    return are_disclosed(keys) ? find(key, keys, path, node->commitment)
                               : bulla_node_key(key, node, keys, epoch_length);
}
