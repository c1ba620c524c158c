#include "bulla/provision.h"

#include "../bytes.h"
#include "bulla/comb.h"

_Static_assert(sizeof(bulla_identity) == 200 && sizeof(bulla_rule) == 33 &&
                   sizeof(bulla_term_spec) == 40 && sizeof(bulla_column) == 2,
               "the parts of a blob have no padding");

#define FIELD(blob, name)                                                                          \
    load_le((blob) + offsetof(bulla_identity, name), sizeof((bulla_identity *)0)->name)

static bool column_valid(bulla_column column)
{
    if (column.kind == BULLA_EXACT)
        return column.size == 2 || column.size == 4 || column.size == 8 || column.size == 16;
    if (column.kind == BULLA_VARIABLE)
        return column.size == 4;
    return column.kind == BULLA_FIXED && column.size && column.size <= 16;
}

static bool same_but_for_floats(bulla_column column, bulla_column plain)
{
    if (column.kind == BULLA_FLOAT && (column.size == 4 || column.size == 8))
        column.kind = BULLA_FIXED;
    return column.kind == plain.kind && column.size == plain.size;
}

static bool term_valid(const bulla_term_spec *term, const bulla_layout *layout)
{
    if (term->column >= layout->count || !term->scheme || term->scheme > BULLA_SCHEME_ELGAMAL)
        return false;
    const bulla_column column = layout->columns[term->column];

    if (term->scheme >= BULLA_SCHEME_PADDED)
        return column.kind == BULLA_EXACT;
    if (column.kind == BULLA_VARIABLE)
        return term->form == BULLA_FORM_BYTES && !term->width;
    if (term->form == BULLA_FORM_FLOAT)
        return term->width == 8 && (column.size == 4 || column.size == 8);
    if (term->form == BULLA_FORM_BYTES)
        return term->width == column.size;
    return term->form == BULLA_FORM_INTEGER && term->width && term->width <= 16;
}

static bool parts_valid(const bulla_provision *provision)
{
    const bulla_layout *layout = &provision->layout;
    const uint64_t rows = FIELD(provision->identity, epoch_rows);
    cursor in = {provision->terms.bytes, provision->terms.size, false};
    bulla_term_spec term;
    size_t combs = 0;

    for (size_t i = 0; i < layout->count; i++)
        if (!column_valid(provision->plain_columns[i]) ||
            !same_but_for_floats(layout->columns[i], provision->plain_columns[i]))
            return false;
    while (in.left) {
        take_bytes(&term, &in, sizeof term);
        if (in.failed || !term_valid(&term, layout))
            return false;
        combs += term.scheme == BULLA_SCHEME_ELGAMAL ? 2 : 0;
    }
    return provision->combs.size == combs * BULLA_COMB_SIZE && layout->epoch_length > 0 &&
           layout->filter_size <= BULLA_MAX_PART && rows &&
           provision->text_size <= BULLA_MAX_PAYLOAD &&
           (uint64_t)provision->seal_within < UINT64_C(1) << 56 &&
           (!provision->seed.size || provision->seed.size == BULLA_KEY_SIZE);
}

bulla_status bulla_provision_parse(bulla_provision *provision, const uint8_t *blob, size_t size)
{
    bulla_pack sections[BULLA_SECTION_SEAL_WITHIN + 1] = {{NULL, 0}}, names = {NULL, 0};
    const bulla_pack *columns = &sections[BULLA_SECTION_COLUMNS];
    bulla_pack floats = {NULL, 0};

    if (size < sizeof(bulla_identity) + 4 || memcmp(blob, "BDEV", 4) != 0)
        return BULLA_MALFORMED;
    if (bulla_crc32(0, blob, size - 4) != load_le(blob + size - 4, 4))
        return BULLA_ALTERED;
    if (FIELD(blob, version) != BULLA_PROVISION_VERSION ||
        FIELD(blob, signing) > (BULLA_SIGNING_GSC | BULLA_SIGNING_BUDGET))
        return BULLA_UNSUPPORTED;
    cursor in = {blob + sizeof(bulla_identity), size - sizeof(bulla_identity) - 4, false};

    while (in.left) {
        const uint64_t type = take_le(&in, 2);
        const size_t length = (size_t)take_le(&in, 4);
        const bulla_pack section = {take(&in, length), length};

        if (in.failed)
            return BULLA_MALFORMED;
        if (type && type <= BULLA_SECTION_SEAL_WITHIN)
            sections[type] = section;
        else if (type == BULLA_SECTION_NAMES)
            names = section;
        else if (type == BULLA_SECTION_FLOATS)
            floats = section;
        else if (type < BULLA_SECTION_NAMES)
            return BULLA_UNSUPPORTED;
    }
    const size_t count = columns->size / sizeof(bulla_column);
    const bulla_pack within = sections[BULLA_SECTION_SEAL_WITHIN];

    if (count > BULLA_MAX_COLUMNS || (within.size && within.size != 8) ||
        (floats.size && floats.size != columns->size) ||
        sections[BULLA_SECTION_RULES].size != count * sizeof(bulla_rule))
        return BULLA_MALFORMED;
    *provision = (bulla_provision){
        .identity = blob,
        .address.device = (uint32_t)FIELD(blob, device),
        .layout = {.columns = (const bulla_column *)(floats.size ? floats.bytes : columns->bytes),
                   .epoch_length = (int64_t)FIELD(blob, epoch_length),
                   .filter_size = (uint32_t)FIELD(blob, filter_size),
                   .count = (uint16_t)count,
                   .key_column = (uint16_t)FIELD(blob, key_column),
                   .filter_height = (uint8_t)FIELD(blob, filter_height),
                   .signing = (uint8_t)FIELD(blob, signing)},
        .plain_columns = (const bulla_column *)columns->bytes,
        .rules = (const bulla_rule *)sections[BULLA_SECTION_RULES].bytes,
        .terms = sections[BULLA_SECTION_TERMS],
        .seed = sections[BULLA_SECTION_SEED],
        .history = sections[BULLA_SECTION_HISTORY],
        .combs = sections[BULLA_SECTION_COMBS],
        .names = names,
        .text_size = (uint32_t)FIELD(blob, text_size),
        .seal_within = within.size ? (int64_t)load_le(within.bytes, 8) : 0};
    memcpy(provision->address.table, blob + offsetof(bulla_identity, table), BULLA_UUID_SIZE);
    return parts_valid(provision) ? BULLA_OK : BULLA_MALFORMED;
}

static bool less(const uint8_t *a, const uint8_t *b, size_t size)
{
    if (size == 4)
        return load_signed(a, 4) < load_signed(b, 4);
    for (unsigned sign = 0x80; size--; sign = 0)
        if (a[size] != b[size])
            return (a[size] ^ sign) < (b[size] ^ sign);
    return false;
}

/* PostgreSQL's text: UTF-8 by RFC 3629, without U+0000. */
static bool text_valid(const uint8_t *text, size_t size)
{
    static const uint32_t least[] = {1, 0x80, 0x800, 0x10000};

    for (size_t i = 0; i < size;) {
        const uint8_t lead = text[i++];
        const size_t more = (size_t)(lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);
        uint32_t point = lead & 0x7fU >> more;

        if ((lead & 0xc0) == 0x80 || more > size - i)
            return false;
        for (const size_t end = i + more; i < end; i++) {
            if ((text[i] & 0xc0) != 0x80)
                return false;
            point = point << 6 | (text[i] & 0x3f);
        }
        if (point < least[more] || point > 0x10ffff || point >> 11 == 0xd800 >> 11)
            return false;
    }
    return true;
}

bulla_status bulla_values_check(const bulla_provision *provision, const bulla_value *values)
{
    uint32_t room = provision->text_size;

    for (size_t i = 0; i < provision->layout.count; i++) {
        const bulla_column column = provision->layout.columns[i];
        const bulla_rule *rule = &provision->rules[i];
        const bulla_value value = values[i];

        if (!value.bytes) {
            if (rule->flags & BULLA_RULE_NOT_NULL)
                return BULLA_OUT_OF_RANGE;
        } else if (column.kind == BULLA_VARIABLE) {
            if (value.size > room)
                return BULLA_TOO_LARGE;
            if (rule->flags & BULLA_RULE_TEXT && !text_valid(value.bytes, value.size))
                return BULLA_MALFORMED;
            room -= value.size;
        } else if (value.size != column.size) {
            return BULLA_MALFORMED;
        } else if (rule->flags & BULLA_RULE_RANGE &&
                   (less(value.bytes, rule->least, value.size) ||
                    less(rule->greatest, value.bytes, value.size))) {
            return BULLA_OUT_OF_RANGE;
        }
    }
    return BULLA_OK;
}
