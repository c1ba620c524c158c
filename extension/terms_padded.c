/*
 * bulla.padded_sum and bulla.row_set: for each device, a subtotal and the records in it.
 *
 * A padded term is a value plus a pad that only a key holder can make. The server adds the terms,
 * and lists the sequence numbers that it added, so that the reader can take their pads off. Pads
 * differ by device, so the state is a hash table of subtotals. The result has the same form as the
 * state that parallel workers exchange, so one function writes both.
 */
#include "terms.h"

#include "common/hashfn.h"

#include "../client/host/terms/row_set.h"
#include "bulla/host/terms.h"

typedef unsigned __int128 uint128_t __attribute__((aligned(8)));

#define PRIME (~(uint128_t)0 >> 1)

typedef struct {
    uint128_t halves[2];
    row_word *words;
    size_t count, room;
    bool unsorted;
    size_t name_size;
    char name[];
} subtotal;

/* An open-addressed table of subtotals by device, at most half full. */
typedef struct {
    MemoryContext context;
    subtotal **slots;
    size_t count, room;
    subtotal *last;
    bool summed;
} row_set;

static row_set *new_set(MemoryContext context, bool summed)
{
    row_set *set = MemoryContextAlloc(context, sizeof *set);

    *set = (row_set){.context = context, .room = 2, .summed = summed};
    set->slots = MemoryContextAllocZero(context, set->room * sizeof *set->slots);
    return set;
}

static inline bool named(const subtotal *part, const char *name, size_t size)
{
    return part->name_size == size && !memcmp(part->name, name, size);
}

static subtotal **find_slot(const row_set *set, const char *name, size_t size)
{
    size_t at = hash_bytes((const unsigned char *)name, (int)size) & (set->room - 1);

    while (set->slots[at] && !named(set->slots[at], name, size))
        at = (at + 1) & (set->room - 1);
    return &set->slots[at];
}

static void grow(row_set *set)
{
    subtotal **old = set->slots;

    set->room *= 2;
    set->slots = MemoryContextAllocZero(set->context, set->room * sizeof *set->slots);
    for (size_t i = 0; i < set->room / 2; i++)
        if (old[i])
            *find_slot(set, old[i]->name, old[i]->name_size) = old[i];
    pfree(old);
}

static subtotal *find_subtotal(row_set *set, const char *name, size_t size)
{
    subtotal *part = *find_slot(set, name, size);

    if (part)
        return part;
    if (2 * ++set->count > set->room)
        grow(set);
    part = MemoryContextAllocZero(set->context, sizeof *part + size);
    part->room = 4;
    part->words = MemoryContextAlloc(set->context, part->room * sizeof(row_word));
    part->name_size = size;
    memcpy(part->name, name, size);
    return *find_slot(set, name, size) = part;
}

static void report_repeat(const subtotal *part, uint64_t index, uint64_t mask)
{
    ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
            errmsg("record %llu of device \"%.*s\" was added twice",
                   (unsigned long long)(index * 64 + __builtin_ctzll(mask)), (int)part->name_size,
                   part->name));
}

static inline void add_word(subtotal *part, row_word word)
{
    if (part->count) {
        row_word *last = &part->words[part->count - 1];

        if (last->index == word.index) {
            if (unlikely(last->mask & word.mask))
                report_repeat(part, word.index, last->mask & word.mask);
            last->mask |= word.mask;
            return;
        }
        part->unsorted |= word.index < last->index;
    }
    if (part->count == part->room) {
        part->words = repalloc_huge(part->words, 2 * part->room * sizeof word);
        part->room *= 2;
    }
    part->words[part->count++] = word;
}

static inline void add_halves(subtotal *part, const void *bytes)
{
    uint128_t halves[2];

    memcpy(halves, bytes, sizeof halves);
    CheckTerm(halves[0] < PRIME && halves[1] < PRIME, "padded");
    for (int i = 0; i < 2; i++) {
        const uint128_t sum = part->halves[i] + halves[i];

        part->halves[i] = (sum + ((sum + 1) >> 127)) & PRIME;
    }
}

#define ST_SORT sort_words
#define ST_ELEMENT_TYPE row_word
#define ST_COMPARE(a, b) (((a)->index > (b)->index) - ((a)->index < (b)->index))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static void put_in_order(subtotal *part)
{
    const size_t count = part->count;

    if (!part->unsorted)
        return;
    sort_words(part->words, count);
    part->count = 0;
    part->unsorted = false;
    for (size_t i = 0; i < count; i++)
        add_word(part, part->words[i]);
}

static inline subtotal *add_row(row_set *set, const text *device, int64 seq)
{
    const char *name = VARDATA_ANY(device);
    const size_t size = VARSIZE_ANY_EXHDR(device);

    if (unlikely(seq < 0))
        ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
                errmsg("a sequence number cannot be negative"));
    if (!set->last || !named(set->last, name, size))
        set->last = find_subtotal(set, name, size);
    add_word(set->last, (row_word){(uint64_t)seq / 64, UINT64_C(1) << (seq & 63)});
    return set->last;
}

static inline void CheckRecord(FunctionCallInfo fcinfo, int device)
{
    if (unlikely(PG_ARGISNULL(device) || PG_ARGISNULL(device + 1)))
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
                errmsg("a record needs a device and a sequence number"));
}

PG_FUNCTION_INFO_V1(bulla_row_set_add);
Datum bulla_row_set_add(PG_FUNCTION_ARGS)
{
    row_set *set = state_argument(fcinfo, 0);

    CheckRecord(fcinfo, 1);
    if (!set)
        set = new_set(aggregate_context(fcinfo), false);
    add_row(set, PG_GETARG_TEXT_PP(1), PG_GETARG_INT64(2));
    PG_RETURN_POINTER(set);
}

PG_FUNCTION_INFO_V1(bulla_padded_sum_add);
Datum bulla_padded_sum_add(PG_FUNCTION_ARGS)
{
    row_set *set = state_argument(fcinfo, 0);

    if (PG_ARGISNULL(1))
        return return_state(fcinfo, set);
    const bytea *term = PG_GETARG_BYTEA_PP(1);

    CheckRecord(fcinfo, 2);
    CheckTerm(VARSIZE_ANY_EXHDR(term) == BULLA_PADDED_SIZE &&
                  *VARDATA_ANY(term) == BULLA_PADDED_VERSION,
              "padded");
    if (!set)
        set = new_set(aggregate_context(fcinfo), true);
    add_halves(add_row(set, PG_GETARG_TEXT_PP(2), PG_GETARG_INT64(3)), VARDATA_ANY(term) + 1);
    PG_RETURN_POINTER(set);
}

static void merge(subtotal *into, subtotal *from, MemoryContext context)
{
    put_in_order(into);
    put_in_order(from);
    row_word *const old = into->words;
    const row_word *a = old, *a_end = a + into->count, *b = from->words, *b_end = b + from->count;

    into->room = into->count + from->count;
    into->words = MemoryContextAllocHuge(context, into->room * sizeof *old);
    into->count = 0;
    while (a < a_end || b < b_end)
        add_word(into, b == b_end || (a < a_end && a->index < b->index) ? *a++ : *b++);
    pfree(old);
    add_halves(into, from->halves);
}

PG_FUNCTION_INFO_V1(bulla_row_set_combine);
Datum bulla_row_set_combine(PG_FUNCTION_ARGS)
{
    row_set *set = state_argument(fcinfo, 0);
    const row_set *other = state_argument(fcinfo, 1);

    if (other && !set)
        set = new_set(aggregate_context(fcinfo), other->summed);
    for (size_t i = 0; other && i < other->room; i++) {
        subtotal *part = other->slots[i];

        if (part)
            merge(find_subtotal(set, part->name, part->name_size), part, set->context);
    }
    return return_state(fcinfo, set);
}

static int compare_names(const void *left, const void *right)
{
    const subtotal *a = *(subtotal *const *)left, *b = *(subtotal *const *)right;
    const int order = memcmp(a->name, b->name, Min(a->name_size, b->name_size));

    return order ? order : (a->name_size > b->name_size) - (a->name_size < b->name_size);
}

/* Both the final and the serial function. One set of records has one form, whatever the plan. */
PG_FUNCTION_INFO_V1(bulla_row_set_write);
Datum bulla_row_set_write(PG_FUNCTION_ARGS)
{
    const row_set *set = state_argument(fcinfo, 0);
    subtotal **parts = palloc(set->count * sizeof *parts);
    size_t count = 0, room = 2;

    for (size_t i = 0; i < set->room; i++) {
        if (!set->slots[i])
            continue;
        subtotal *part = parts[count++] = set->slots[i];

        put_in_order(part);
        room += VARINT_MAX_SIZE + part->name_size + sizeof part->halves + 8;
        room += part->count * WORD_MAX_SIZE;
    }
    qsort(parts, count, sizeof *parts, compare_names);
    bytea *result = palloc(VARHDRSZ + room);
    uint8_t *out =
        put_le(put_le((uint8_t *)VARDATA(result), BULLA_ROW_SET_VERSION, 1), set->summed, 1);

    for (size_t i = 0; i < count; i++) {
        const subtotal *part = parts[i];

        out = put_bytes(put_varint(out, part->name_size), part->name, part->name_size);
        out = put_bytes(out, part->halves, set->summed ? sizeof part->halves : 0);
        uint8_t *const size = put_le(out, part->count, 4);

        out = size + 4;
        for (size_t j = 0; j < part->count; j++)
            out = put_word(out, part->words[j], j ? part->words[j - 1].index + 1 : 0);
        put_le(size, (uint64_t)(out - size - 4), 4);
    }
    SET_VARSIZE(result, out - (uint8_t *)result);
    PG_RETURN_BYTEA_P(result);
}

PG_FUNCTION_INFO_V1(bulla_row_set_read);
Datum bulla_row_set_read(PG_FUNCTION_ARGS)
{
    aggregate_context(fcinfo);
    const bytea *bytes = PG_GETARG_BYTEA_PP(0);
    cursor in = {(const uint8_t *)VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes), false};

    CheckTerm(take_le(&in, 1) == BULLA_ROW_SET_VERSION, "padded");
    row_set *set = new_set(CurrentMemoryContext, take_le(&in, 1));

    while (in.left) {
        const size_t size = take_varint(&in);
        const char *name = (const char *)take(&in, size);

        CheckTerm(!in.failed, "padded");
        subtotal *part = find_subtotal(set, name, size);

        take_bytes(part->halves, &in, set->summed ? sizeof part->halves : 0);
        const size_t count = take_le(&in, 4);

        take(&in, 4);
        for (size_t j = 0; j < count && !in.failed; j++)
            add_word(part,
                     take_word(&in, part->count ? part->words[part->count - 1].index + 1 : 0));
    }
    CheckTerm(!in.failed, "padded");
    PG_RETURN_POINTER(set);
}
