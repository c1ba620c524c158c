#include "bulla/cipher.h"

#include <sodium/crypto_stream_chacha20.h>
#include <sodium/utils.h>

#include "bytes.h"

bulla_status bulla_epoch_commit(uint8_t key[BULLA_KEY_SIZE], bulla_seal *seal,
                                const bulla_keys *keys)
{
    bulla_range_key range;
    const bulla_status status =
        bulla_range_find(&range, keys, seal->generation, seal->period, seal->period);

    if (!status)
        bulla_leaf_key(key, seal->commitment, &range, BULLA_KEY_RECORDS, seal->incarnation,
                       seal->epoch, 0);
    sodium_memzero(&range, sizeof range);
    return status;
}

bulla_status bulla_node_commit(uint8_t key[BULLA_KEY_SIZE], bulla_node *node,
                               const bulla_keys *keys, int64_t epoch_length)
{
    bulla_range_key range;
    const bulla_status status =
        bulla_range_find(&range, keys, node->generation, bulla_period(node->min_time, epoch_length),
                         bulla_period(node->max_time, epoch_length));

    if (!status)
        bulla_leaf_key(key, node->commitment, &range, BULLA_KEY_NODE, node->incarnation,
                       node->epoch, node->height);
    sodium_memzero(&range, sizeof range);
    return status;
}

bulla_status bulla_epoch_key(uint8_t key[BULLA_KEY_SIZE], const bulla_seal *seal,
                             const bulla_keys *keys)
{
    bulla_seal copy = *seal;
    const bulla_status status = bulla_epoch_commit(key, &copy, keys);

    if (!status && memcmp(copy.commitment, seal->commitment, BULLA_COMMITMENT_SIZE) != 0)
        return BULLA_WRONG_KEY;
    return status;
}

bulla_status bulla_node_key(uint8_t key[BULLA_KEY_SIZE], const bulla_node *node,
                            const bulla_keys *keys, int64_t epoch_length)
{
    bulla_node copy = *node;
    const bulla_status status = bulla_node_commit(key, &copy, keys, epoch_length);

    if (!status && memcmp(copy.commitment, node->commitment, BULLA_COMMITMENT_SIZE) != 0)
        return BULLA_WRONG_KEY;
    return status;
}

void bulla_part_xor(uint8_t *out, const uint8_t *in, size_t size, const uint8_t key[BULLA_KEY_SIZE],
                    bulla_part part)
{
    const uint8_t nonce[crypto_stream_chacha20_ietf_NONCEBYTES] = {(uint8_t)part};

    crypto_stream_chacha20_ietf_xor(out, in, size, nonce, key);
}
