#include "bulla/host/nodes.h"

#include <sodium/utils.h>

#include "../floats.h"
#include "bulla/host/disclosed.h"
#include "bulla/host/totals.h"
#include "bulla/summary.h"

void bulla_nodes_hash(bulla_hashed_node *out, const uint8_t *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        bulla_node *node = &out[i].node;

        memcpy(node, nodes + i * sizeof *node, sizeof *node);
        bulla_node_hash(out[i].hash, node);
        out[i].id = bulla_node_id(node);
    }
}

static size_t stored_size(bulla_column column, const bulla_node *node)
{
    const bulla_column stored = bulla_summary_column(column, node->version);

    return bulla_summary_size(&stored, 1);
}

static bool summary_fits(const bulla_node *node, const bulla_layout *layout)
{
    size_t size = 0;

    if (node->columns > layout->count)
        return false;
    for (size_t i = 0; i < node->columns; i++)
        size += stored_size(layout->columns[i], node);
    return size == node->summary_size &&
           (node->version == BULLA_FORMAT ||
            node->version == bulla_summary_version(layout->columns, node->columns));
}

/* No value has the lowest rank, and no merge can lose it. */
static void mark_unknown(uint8_t *part, size_t size)
{
    const int64_t highest = size == 4 ? INT32_MAX : INT64_MAX;
    float_part unknown = {.count = load_le(part, sizeof unknown.count)};

    if (unknown.count) {
        unknown.least = ~highest;
        unknown.greatest = highest;
    }
    bulla_floats_store(part, &unknown, size);
}

static void make_room_for_floats(uint8_t *summary, const bulla_node *node,
                                 const bulla_layout *layout)
{
    size_t from = node->summary_size, to = bulla_summary_size(layout->columns, node->columns);

    for (size_t i = node->columns; i--;) {
        const size_t stored = stored_size(layout->columns[i], node);
        const size_t wanted = bulla_summary_size(&layout->columns[i], 1);

        from -= stored;
        to -= wanted;
        memmove(summary + to, summary + from, stored);
        if (wanted != stored)
            mark_unknown(summary + to, layout->columns[i].size);
    }
}

bulla_status bulla_nodes_open(uint8_t *plain, size_t stride, size_t *done,
                              const bulla_hashed_node *nodes, size_t count, bulla_part part,
                              bulla_pack parts, const bulla_keys *keys, const bulla_layout *layout)
{
    cursor in = {parts.bytes, parts.size, false};
    uint8_t key[BULLA_KEY_SIZE], hash[BULLA_HASH_SIZE];

    for (*done = 0; *done < count; ++*done, plain += stride) {
        const bulla_node *node = &nodes[*done].node;
        const bool summary = part == BULLA_PART_SUMMARY;
        const size_t size = summary ? node->summary_size : node->filter_size;
        const uint8_t *bytes = take(&in, size);

        if (in.failed)
            return BULLA_MISSING;
        if (!size || size > stride || (summary ? !summary_fits(node, layout) : size != stride))
            return BULLA_MALFORMED;
        bulla_hash(hash, BULLA_HASH_PART, bytes, size);
        if (!same_hash(hash, summary ? node->summary_hash : node->filter_hash))
            return BULLA_ALTERED;
        const bulla_status status =
            bulla_reader_node_key(key, node, &keys[*done], layout->epoch_length);

        if (status)
            return status;
        bulla_part_xor(plain, bytes, size, key, part);
        sodium_memzero(key, sizeof key);
        if (summary && node->version != bulla_summary_version(layout->columns, node->columns))
            make_room_for_floats(plain, node, layout);
    }
    return BULLA_OK;
}

void bulla_fold_summaries(uint8_t *totals, const int64_t *groups, const bulla_layout *layout,
                          const uint8_t *summaries, size_t count)
{
    const size_t size = bulla_summary_size(layout->columns, layout->count);

    for (size_t i = 0; i < count; i++)
        bulla_summary_merge(totals + groups[i] * size, summaries + i * size, layout->columns,
                            layout->count);
}

void bulla_fold_rows(uint8_t *totals, const int64_t *groups, const bulla_layout *layout,
                     const bulla_array *columns, size_t count)
{
    const size_t size = bulla_summary_size(layout->columns, layout->count);

    for (size_t c = 0; c < layout->count; c++) {
        const bulla_column column = layout->columns[c];
        uint8_t *parts = totals + bulla_summary_size(layout->columns, c);

        for (size_t first = 0, end = 0; columns[c].data && first < count; first = end) {
            while (end < count && groups[end] == groups[first])
                end++;
            bulla_summary_add_array(parts + groups[first] * size, column, &columns[c], first,
                                    end - first);
        }
    }
}

void bulla_filters_test(bool *found, const uint8_t *filters, size_t size, size_t count,
                        bulla_value key)
{
    for (size_t i = 0; i < count; i++)
        found[i] = bulla_filter_may_hold(filters + i * size, size, key);
}
