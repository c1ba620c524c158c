#include "bulla/host/copy.h"

#include "../bytes.h"

static uint8_t *put_be(uint8_t *out, uint64_t value, size_t size)
{
    return put_le(out, __builtin_bswap64(value) >> (64 - 8 * size), size);
}

/* Digits are in base 10,000 and aligned at the point. The reader strips zeros at either end. */
static uint8_t *put_numeric(uint8_t *out, const uint8_t *bytes, uint8_t scale)
{
    static const uint16_t powers[] = {1, 10, 100, 1000};
    const bool negative = bytes[15] >> 7;
    unsigned __int128 rest;
    uint16_t digits[11];
    size_t count = 0;

    memcpy(&rest, bytes, sizeof rest);
    rest = negative ? -rest : rest;
    if (scale % 4) {
        digits[count++] = (uint16_t)(rest % powers[scale % 4] * powers[4 - scale % 4]);
        rest /= powers[scale % 4];
    }
    for (; rest >> 64; rest /= 10000)
        digits[count++] = (uint16_t)(rest % 10000);
    for (uint64_t small = (uint64_t)rest; small; small /= 10000)
        digits[count++] = (uint16_t)(small % 10000);
    out = put_be(out, 8 + 2 * count, 4);
    out = put_be(out, count, 2);
    out = put_be(out, count - 1 - (scale + 3U) / 4, 2);
    out = put_be(out, negative ? 0x4000 : 0, 2);
    out = put_be(out, scale, 2);
    while (count)
        out = put_be(out, digits[--count], 2);
    return out;
}

static uint8_t *put_field(uint8_t *out, const bulla_copy_column *column, size_t row)
{
    const bulla_column whole = {BULLA_FIXED, (uint8_t)column->array.stride};
    const bulla_value value = bulla_array_value(&column->array, whole, row);

    if (!value.bytes)
        return put_be(out, UINT32_MAX, 4);
    if (column->kind == BULLA_COPY_NUMERIC)
        return put_numeric(out, value.bytes, column->scale);
    out = put_be(out, value.size, 4);
    if (column->kind == BULLA_COPY_BYTES)
        return put_bytes(out, value.bytes, value.size);
    return put_be(out, load_le(value.bytes, value.size) - (uint64_t)column->origin, value.size);
}

size_t bulla_copy_rows(uint8_t *out, const bulla_copy_column *columns, size_t count, size_t rows)
{
    uint8_t *at = out;

    for (size_t row = 0; row < rows; row++) {
        at = put_be(at, count, 2);
        for (size_t i = 0; i < count; i++)
            at = put_field(at, &columns[i], row);
    }
    return (size_t)(at - out);
}

size_t bulla_copy_filter(uint8_t *rows, size_t size, const bool *keep)
{
    size_t kept = 0;

    for (size_t at = 0; at < size; keep++) {
        const size_t start = at;
        unsigned fields = __builtin_bswap16((uint16_t)load_le(rows + at, 2));

        for (at += 2; fields; fields--) {
            const uint32_t length = __builtin_bswap32((uint32_t)load_le(rows + at, 4));

            at += 4 + (length == UINT32_MAX ? 0 : length);
        }
        if (*keep) {
            memmove(rows + kept, rows + start, at - start);
            kept += at - start;
        }
    }
    return kept;
}
