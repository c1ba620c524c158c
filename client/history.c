#include "bulla/history.h"

#include "bytes.h"

_Static_assert(sizeof(bulla_node) == BULLA_NODE_SIZE, "a node has no padding");

void bulla_node_hash(uint8_t hash[BULLA_HASH_SIZE], const bulla_node *node)
{
    bulla_hash(hash, BULLA_HASH_NODE, (const uint8_t *)node, sizeof *node);
}

int64_t bulla_node_id(const bulla_node *node)
{
    return (int64_t)(node->device & 0x1ffffff) << 38 | (int64_t)node->epoch << 6 |
           (node->height & 63);
}

void bulla_leaf_salt(uint8_t right[BULLA_HASH_SIZE], const bulla_seal *seal)
{
    memset(right, 0, BULLA_HASH_SIZE);
    if (seal->signing & BULLA_SIGNING_SALTED)
        *put_bytes(right, seal->commitment, BULLA_COMMITMENT_SIZE) = seal->signing;
}

void bulla_node_leaf(bulla_node *leaf, const bulla_seal *seal, int64_t min_time, int64_t max_time)
{
    *leaf = (bulla_node){.version = BULLA_FORMAT,
                         .columns = seal->columns,
                         .generation = seal->generation,
                         .device = seal->device,
                         .epoch = seal->epoch,
                         .first_seq = seal->first_seq,
                         .rows = seal->rows,
                         .min_time = seal->rows ? min_time : 0,
                         .max_time = seal->rows ? max_time : 0};
    bulla_epoch_hash(leaf->left, seal);
    bulla_leaf_salt(leaf->right, seal);
}

void bulla_node_join(bulla_node *parent, const bulla_node *left, const bulla_node *right)
{
    const bulla_node *a = left->rows ? left : right, *b = right->rows ? right : left;
    bulla_node joined = {.version = BULLA_FORMAT,
                         .height = right->height + 1,
                         .columns = right->columns,
                         .generation = right->generation,
                         .device = right->device,
                         .epoch = right->epoch,
                         .first_seq = left->first_seq,
                         .rows = left->rows + right->rows,
                         .min_time = a->min_time < b->min_time ? a->min_time : b->min_time,
                         .max_time = a->max_time > b->max_time ? a->max_time : b->max_time};

    bulla_node_hash(joined.left, left);
    bulla_node_hash(joined.right, right);
    *parent = joined;
}

size_t bulla_entry_size(const bulla_node *node)
{
    return sizeof *node + node->summary_size + node->filter_size;
}

static bool part_matches(const uint8_t expected[BULLA_HASH_SIZE], const uint8_t *part, size_t size)
{
    uint8_t hash[BULLA_HASH_SIZE] = {0};

    if (size)
        bulla_hash(hash, BULLA_HASH_PART, part, size);
    return same_hash(hash, expected);
}

bulla_status bulla_entry_parse(bulla_node *node, const uint8_t *bytes, size_t size)
{
    if (size < sizeof *node)
        return BULLA_MALFORMED;
    memcpy(node, bytes, sizeof *node);
    if (node->version != BULLA_FORMAT && node->version != BULLA_NODE_FLOATS)
        return BULLA_UNSUPPORTED;
    if (node->summary_size > BULLA_MAX_PART || node->filter_size > BULLA_MAX_PART ||
        bulla_entry_size(node) > size)
        return BULLA_MALFORMED;
    bytes += sizeof *node;
    if (!part_matches(node->summary_hash, bytes, node->summary_size) ||
        !part_matches(node->filter_hash, bytes + node->summary_size, node->filter_size))
        return BULLA_ALTERED;
    return BULLA_OK;
}

void bulla_root_init(bulla_hasher *hasher, uint32_t epochs)
{
    bulla_hash_init(hasher, BULLA_HASH_PEAKS);
    bulla_hash_update(hasher, (const uint8_t *)&epochs, sizeof epochs);
}
