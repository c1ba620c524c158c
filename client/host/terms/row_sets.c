/*
 * Checks padded sums. The groups of a result share each device's pads, so the work goes device by
 * device and word by word, and no pad is computed twice.
 */
#include <sodium/crypto_stream_chacha20.h>
#include <sodium/utils.h>
#include <stdlib.h>

#include "../../terms/p127.h"
#include "bulla/host/terms.h"
#include "row_set.h"

#define PADS_SIZE 32
#define RADIX_BITS 11
/* With more pads than this wanted from one word, the vectorised stream is the cheaper way. */
#define FEW_PADS 8

typedef unsigned __int128 uint128_t;

/* One device's part of one group. */
typedef struct {
    uint128_t halves[2];
    cursor words;
    size_t group, source;
    uint64_t word_count, rows, first_seq;
} subtotal;

typedef struct {
    row_word word;
    subtotal *owner;
} entry;

static const uint128_t PRIME = ~(uint128_t)0 >> 1;

static uint128_t load127(const void *bytes)
{
    uint128_t value;

    memcpy(&value, bytes, sizeof value);
    return value & PRIME;
}

static uint128_t add127(uint128_t a, uint128_t b)
{
    return ((a + b) & PRIME) + ((a + b) >> 127);
}

static int compare_name(const void *name, const void *source)
{
    const bulla_source *a = name, *b = source;
    const int order =
        memcmp(a->name, b->name, a->name_size < b->name_size ? a->name_size : b->name_size);

    return order ? order : (a->name_size > b->name_size) - (a->name_size < b->name_size);
}

static int compare_source(const void *a, const void *b)
{
    const size_t left = ((const subtotal *)a)->source, right = ((const subtotal *)b)->source;

    return (left > right) - (left < right);
}

/* Adds one result's subtotals to `count`, and stores them unless `subtotals` is NULL. */
static bulla_status parse(subtotal *subtotals, size_t *count, cursor in, size_t group, bool summed,
                          const bulla_source *sources, size_t source_count)
{
    if (!in.left)
        return BULLA_OK;
    if (take_le(&in, 1) != BULLA_ROW_SET_VERSION)
        return BULLA_UNSUPPORTED;
    if (take_le(&in, 1) != summed)
        return BULLA_MALFORMED;
    for (; in.left && !in.failed; ++*count) {
        bulla_source wanted = {.name_size = take_varint(&in)};
        subtotal part = {.group = group};

        wanted.name = take(&in, wanted.name_size);
        take_bytes(part.halves, &in, summed ? sizeof part.halves : 0);
        part.word_count = take_le(&in, 4);
        part.words.left = take_le(&in, 4);
        part.words.at = take(&in, part.words.left);
        if (in.failed || !part.word_count || part.word_count > part.words.left ||
            part.halves[0] >= PRIME || part.halves[1] >= PRIME)
            return BULLA_MALFORMED;
        if (!subtotals)
            continue;
        const bulla_source *source =
            source_count ? bsearch(&wanted, sources, source_count, sizeof wanted, compare_name)
                         : NULL;

        if (!source)
            return BULLA_FOREIGN;
        part.source = (size_t)(source - sources);
        subtotals[*count] = part;
    }
    return in.failed ? BULLA_MALFORMED : BULLA_OK;
}

/* Returns whichever of the two arrays ends up sorted by word. */
static entry *sort_entries(entry *entries, entry *spare, size_t count)
{
    uint64_t varying = 0;
    bool sorted = true;

    for (size_t i = 1; i < count; i++) {
        varying |= entries[i].word.index ^ entries[0].word.index;
        sorted &= entries[i].word.index >= entries[i - 1].word.index;
    }
    for (int shift = 0; !sorted && shift < 64 && varying >> shift; shift += RADIX_BITS) {
        const uint64_t digit = (1 << RADIX_BITS) - 1;
        size_t starts[(1 << RADIX_BITS) + 1] = {0};
        entry *const from = entries;

        for (size_t i = 0; i < count; i++)
            starts[(from[i].word.index >> shift & digit) + 1]++;
        for (size_t i = 0; i < digit; i++)
            starts[i + 1] += starts[i];
        for (size_t i = 0; i < count; i++)
            spare[starts[from[i].word.index >> shift & digit]++] = from[i];
        entries = spare;
        spare = from;
    }
    return entries;
}

/* Takes the pads of the records in `within` off the subtotals of one word's entries. */
static void remove_pads(const entry *entries, size_t count, uint64_t within,
                        const uint8_t stream[BULLA_KEY_SIZE])
{
    static const uint8_t zeros[66 * PADS_SIZE];
    const uint64_t block = entries->word.index * 32;
    uint8_t pads[sizeof zeros];
    uint64_t wanted = 0, last = 0;

    for (size_t i = 0; i < count; i++) {
        const uint64_t mask = entries[i].word.mask & within;

        wanted |= mask ^ mask << 1;
        last |= mask >> 63;
    }
    /* Bit 2n now stands for block n, which holds the pads of records 2n and 2n + 1. */
    wanted = (wanted | wanted >> 1) & UINT64_C(0x5555555555555555);
    if (__builtin_popcountll(wanted) > FEW_PADS) {
        crypto_stream_chacha20_xor_ic(pads, zeros, 64 * PADS_SIZE, zeros, block, stream);
        wanted = 0;
    }
    for (; wanted; wanted &= wanted - 1) {
        const size_t at = (size_t)__builtin_ctzll(wanted);

        crypto_stream_chacha20_xor_ic(pads + at * PADS_SIZE, zeros, 2 * PADS_SIZE, zeros,
                                      block + at / 2, stream);
    }
    if (last)
        crypto_stream_chacha20_xor_ic(pads + 64 * PADS_SIZE, zeros, 2 * PADS_SIZE, zeros,
                                      block + 32, stream);
    for (size_t i = 0; i < count; i++) {
        const uint64_t mask = entries[i].word.mask & within;
        uint64_t firsts = mask & ~(mask << 1), lasts = mask & ~(mask >> 1);
        uint128_t value = entries[i].owner->halves[0], tag = entries[i].owner->halves[1];

        for (; firsts; firsts &= firsts - 1, lasts &= lasts - 1) {
            const uint8_t *added = pads + __builtin_ctzll(firsts) * PADS_SIZE;
            const uint8_t *taken = pads + (__builtin_ctzll(lasts) + 1) * PADS_SIZE;

            value = add127(value, add127(load127(taken), PRIME ^ load127(added)));
            tag = add127(tag, add127(load127(taken + 16), PRIME ^ load127(added + 16)));
        }
        entries[i].owner->halves[0] = value;
        entries[i].owner->halves[1] = tag;
    }
}

/* The bits of a word whose records come before `seq`. */
static uint64_t bits_before(uint64_t index, uint64_t seq)
{
    if (index != seq / 64)
        return index < seq / 64 ? UINT64_MAX : 0;
    return (UINT64_C(1) << seq % 64) - 1;
}

static bulla_status sweep(const entry *entries, size_t count, bool summed,
                          const bulla_source *source)
{
    const bulla_span *span = source->spans;
    const uint8_t *keyed = NULL;
    size_t spans_left = source->span_count;
    uint8_t stream[BULLA_KEY_SIZE];

    for (size_t first = 0, end = 0; first < count; first = end) {
        const uint64_t index = entries[first].word.index;
        uint64_t rows = 0;

        for (; end < count && entries[end].word.index == index; end++) {
            if (rows & entries[end].word.mask)
                return BULLA_SURPLUS;
            rows |= entries[end].word.mask;
        }
        for (; spans_left; span++, spans_left--) {
            const uint64_t within =
                bits_before(index, span->end) & ~bits_before(index, span->first);

            if (summed && rows & within) {
                if (!keyed || memcmp(keyed, span->incarnation, BULLA_INCARNATION_SIZE) != 0)
                    bulla_sum_stream(stream, source->sum_key, span->incarnation);
                keyed = span->incarnation;
                remove_pads(entries + first, end - first, within, stream);
            }
            rows &= ~within;
            if (!rows)
                break;
        }
        if (rows)
            return BULLA_SURPLUS;
    }
    sodium_memzero(stream, sizeof stream);
    return BULLA_OK;
}

static bulla_status add_to_total(bulla_total *total, const subtotal *part, p127 mac)
{
    uint8_t expected[16], found[16];

    if (part->rows > BULLA_PADDED_MAX_ROWS)
        return BULLA_TOO_LARGE;
    p127_store(expected, p127_multiply(p127_load(&part->halves[0]), mac));
    p127_store(found, p127_load(&part->halves[1]));
    if (sodium_memcmp(expected, found, sizeof found))
        return BULLA_ALTERED;
    const __int128 message = (__int128)(part->halves[0] - (part->halves[0] >> 126 ? PRIME : 0));
    const uint128_t sum = ((uint128_t)total->high << 64 | total->low) + (uint128_t)(message >> 32);

    if ((uint32_t)message > part->rows)
        return BULLA_ALTERED;
    *total = (bulla_total){(uint64_t)sum, (int64_t)(sum >> 64), total->count + (uint32_t)message};
    return BULLA_OK;
}

static bulla_status open_source(bulla_group *groups, subtotal *parts, size_t count, bool summed,
                                const bulla_source *source)
{
    size_t entry_count = 0;
    bulla_status status = BULLA_OK;
    uint8_t mac[BULLA_KEY_SIZE] = {0};

    for (size_t i = 0; i < count; i++)
        entry_count += parts[i].word_count;
    entry *const entries = malloc((2 * entry_count + 1) * sizeof(entry));
    entry *end = entries;

    if (!entries)
        return BULLA_TOO_LARGE;
    for (subtotal *part = parts; part < parts + count; part++) {
        for (uint64_t i = 0, next = 0; i < part->word_count; i++, end++) {
            *end = (entry){take_word(&part->words, next), part};
            next = end->word.index + 1;
            if (!i && end->word.mask)
                part->first_seq = end->word.index * 64 + (uint64_t)__builtin_ctzll(end->word.mask);
            part->rows += (uint64_t)__builtin_popcountll(end->word.mask);
        }
        if (part->words.failed || part->words.left)
            status = BULLA_MALFORMED;
    }
    if (!status)
        status = sweep(sort_entries(entries, end, entry_count), entry_count, summed, source);
    free(entries);
    if (summed)
        bulla_derive(mac, source->sum_key, "sum mac", NULL, 0);
    for (const subtotal *part = parts; !status && part < parts + count; part++) {
        bulla_group *group = &groups[part->group];

        if (!group->sources++) {
            group->source = part->source;
            group->seq = part->first_seq;
        }
        group->rows += part->rows;
        if (summed)
            status = add_to_total(&group->total, part, p127_load(mac));
    }
    sodium_memzero(mac, sizeof mac);
    return status;
}

bulla_status bulla_row_sets_open(bulla_group *groups, int64_t *culprit, const uint8_t *results,
                                 const int64_t *offsets, size_t count, bool summed,
                                 const bulla_source *sources, size_t source_count)
{
    subtotal *parts = NULL;
    size_t part_count = 0;
    bulla_status status = BULLA_OK;

    *culprit = -1;
    /* The first pass only counts. */
    for (int pass = 0; pass < 2 && !status; pass++) {
        if (pass && !(parts = calloc(part_count + 1, sizeof *parts)))
            return BULLA_TOO_LARGE;
        part_count = 0;
        for (size_t i = 0; i < count && !status; i++) {
            const cursor in = {results + offsets[i], (size_t)(offsets[i + 1] - offsets[i]), false};

            groups[i] = (bulla_group){0};
            status = parse(parts, &part_count, in, i, summed, sources, source_count);
        }
    }
    if (!status)
        qsort(parts, part_count, sizeof *parts, compare_source);
    for (size_t first = 0, end = 0; !status && first < part_count; first = end) {
        const size_t source = parts[first].source;

        while (end < part_count && parts[end].source == source)
            end++;
        status = open_source(groups, parts + first, end - first, summed, &sources[source]);
        *culprit = status ? (int64_t)source : -1;
    }
    free(parts);
    return status;
}

bool bulla_row_sets_match(const uint8_t *result, const uint8_t *other, size_t size)
{
    cursor in = {result, size, false};
    size_t from = 0;

    for (take(&in, 2); in.left && !in.failed;) {
        take(&in, take_varint(&in));
        if (memcmp(result + from, other + from, size - in.left - from) != 0)
            return false;
        take(&in, PADS_SIZE);
        from = size - in.left;
        take(&in, 4);
        take(&in, take_le(&in, 4));
    }
    return !in.failed && !memcmp(result + from, other + from, size - from);
}
