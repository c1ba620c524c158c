#include "bulla/chain.h"

#include "bytes.h"

static bulla_status check_signer(const bulla_chain *chain, const bulla_seal *seal,
                                 const uint8_t *public_key)
{
    if (!same_hash(seal->owner, chain->owner) || seal->device != chain->device ||
        memcmp(seal->table, chain->table, sizeof seal->table) != 0)
        return BULLA_FOREIGN;
    return public_key ? bulla_seal_verify(seal, public_key) : BULLA_OK;
}

/* `lowest` stands in for the chain's lowest peak, which is not stored before it is checked. */
static bool root_matches(const bulla_chain *chain, const bulla_seal *seal, const bulla_node *lowest)
{
    const uint32_t epochs = seal->epoch + 1;
    uint8_t hash[BULLA_HASH_SIZE];
    bulla_hasher root;

    bulla_root_init(&root, epochs);
    for (int height = BULLA_MAX_PEAKS - 1; height >= 0; height--) {
        if (epochs >> height & 1) {
            bulla_node_hash(hash, height == __builtin_ctz(epochs) ? lowest : &chain->peaks[height]);
            bulla_hash_update(&root, hash, sizeof hash);
        }
    }
    bulla_hash_final(hash, &root);
    return same_hash(hash, seal->history_root);
}

static void advance(bulla_chain *chain, const bulla_seal *seal)
{
    chain->epochs = seal->epoch + 1;
    chain->next_seq = seal->first_seq + seal->rows;
    bulla_seal_hash(chain->previous, seal);
}

bulla_status bulla_chain_resume(bulla_chain *chain, const bulla_seal *seal, const uint8_t *peaks,
                                size_t peaks_size, const uint8_t *public_key)
{
    const bulla_status status = check_signer(chain, seal, public_key);
    const uint32_t epochs = seal->epoch + 1;
    cursor in = {peaks, peaks_size, false};

    if (status)
        return status;
    for (int height = BULLA_MAX_PEAKS - 1; height >= 0; height--)
        if (epochs >> height & 1)
            take_bytes(&chain->peaks[height], &in, sizeof(bulla_node));
    if (in.failed)
        return BULLA_MISSING;
    if (in.left || !root_matches(chain, seal, &chain->peaks[__builtin_ctz(epochs)]))
        return BULLA_ALTERED;
    advance(chain, seal);
    return BULLA_OK;
}

/* The version is the writer's choice, like the parts that it tells how to read. */
static bool same_shape(const bulla_node *a, const bulla_node *b)
{
    const size_t first = offsetof(bulla_node, height), end = offsetof(bulla_node, summary_size);

    return memcmp((const uint8_t *)a + first, (const uint8_t *)b + first, end - first) == 0 &&
           same_hash(a->left, b->left) && same_hash(a->right, b->right);
}

bulla_status bulla_chain_extend(bulla_chain *chain, const uint8_t *bundle, size_t size,
                                const uint8_t public_key[BULLA_PUBLIC_KEY_SIZE])
{
    cursor in = {bundle, size, false};
    bulla_seal seal;
    bulla_node node, expected;
    bulla_status status = bulla_seal_parse(&seal, bundle, size);

    if (!status)
        status = check_signer(chain, &seal, public_key);
    if (status)
        return status;
    if (seal.epoch != chain->epochs || seal.first_seq != chain->next_seq ||
        !same_hash(seal.previous, chain->previous))
        return BULLA_OUT_OF_ORDER;
    take(&in, sizeof seal);
    for (uint8_t height = 0;; height++) {
        if (!in.left)
            return BULLA_MISSING;
        status = bulla_entry_parse(&node, in.at, in.left);
        if (status)
            return status;
        take(&in, bulla_entry_size(&node));
        if (!height)
            bulla_node_leaf(&expected, &seal, node.min_time, node.max_time);
        if (!same_shape(&node, &expected))
            return BULLA_ALTERED;
        if (!(seal.epoch >> height & 1))
            break;
        bulla_node_join(&expected, &chain->peaks[height], &node);
    }
    if (in.left)
        return BULLA_SURPLUS;
    if (!root_matches(chain, &seal, &node))
        return BULLA_ALTERED;
    chain->peaks[node.height] = node;
    advance(chain, &seal);
    return BULLA_OK;
}
