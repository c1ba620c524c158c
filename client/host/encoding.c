#include "bulla/host/encoding.h"

#include "../bytes.h"

/* In a sequence's first byte, beside the count of bytes that each residual has. */
#define DELTAS 16
#define MAX_DIGITS 18
#define SAMPLES 24
#define MAX_SEQUENCE_HEADER 31

static const double POWERS[MAX_DIGITS + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,
                                              1e7,  1e8,  1e9,  1e10, 1e11, 1e12, 1e13,
                                              1e14, 1e15, 1e16, 1e17, 1e18};

static uint64_t zigzag(uint64_t number)
{
    return number << 1 ^ -(number >> 63);
}

static uint64_t unzigzag(uint64_t number)
{
    return number >> 1 ^ -(number & 1);
}

static size_t bits_of(uint64_t number)
{
    return number ? 64 - (size_t)__builtin_clzll(number) : 0;
}

static bool bit(const uint8_t *bitmap, size_t i)
{
    return bitmap[i / 8] >> i % 8 & 1;
}

static uint8_t *put_varint(uint8_t *out, uint64_t number)
{
    for (; number >= 128; number >>= 7)
        *out++ = (uint8_t)(number | 128);
    return put_le(out, number, 1);
}

static uint64_t take_varint(cursor *in)
{
    uint64_t number = 0;

    for (size_t shift = 0; shift < 64; shift += 7) {
        const uint64_t byte = take_le(in, 1);

        number |= (byte & 127) << shift;
        if (byte < 128)
            return number;
    }
    in->failed = true;
    return 0;
}

static uint64_t gcd(uint64_t a, uint64_t b)
{
    while (a) {
        const uint64_t rest = b % a;

        b = a;
        a = rest;
    }
    return b;
}

/* Rewrites each number as least + unit * number, with the greatest unit that allows it. */
static void reduce(uint64_t *numbers, size_t count, uint64_t *least, uint64_t *unit)
{
    int64_t low = (int64_t)numbers[0];
    uint64_t divisor = 0;

    for (size_t i = 1; i < count; i++)
        low = (int64_t)numbers[i] < low ? (int64_t)numbers[i] : low;
    for (size_t i = 0; i < count; i++)
        numbers[i] -= (uint64_t)low;
    for (size_t i = 0; i < count && divisor != 1; i++)
        divisor = gcd(divisor, numbers[i]);
    for (size_t i = 0; i < count && divisor > 1; i++)
        numbers[i] /= divisor;
    *least = (uint64_t)low;
    *unit = divisor;
}

/* The median of three differences, so that one gap in a regular series does not mislead. */
static uint64_t usual_step(const uint64_t *numbers, size_t count)
{
    int64_t steps[3] = {0};

    for (size_t i = 0; i < 3 && count > 1; i++) {
        const size_t at = (count - 1) * (i + 1) / 4;

        steps[i] = (int64_t)(numbers[at + 1] - numbers[at]);
    }
    const int64_t low = steps[0] < steps[1] ? steps[0] : steps[1];
    const int64_t high = steps[0] < steps[1] ? steps[1] : steps[0];

    return (uint64_t)(steps[2] < low ? low : steps[2] > high ? high : steps[2]);
}

/* Overwrites `numbers`. Residuals go byte by byte, so that their high bytes make runs of zeros. */
static uint8_t *put_sequence(uint8_t *out, uint64_t *numbers, size_t count)
{
    uint64_t least, unit, all = 0;
    size_t plain_bits = 0, delta_bits = 0, stepped_bits = 0;

    if (!count)
        return out;
    reduce(numbers, count, &least, &unit);
    uint64_t step = usual_step(numbers, count);

    for (size_t i = 1; i < count; i++) {
        plain_bits += bits_of(numbers[i]);
        delta_bits += bits_of(zigzag(numbers[i] - numbers[i - 1]));
        stepped_bits += bits_of(zigzag(numbers[i] - numbers[i - 1] - step));
    }
    step = stepped_bits < delta_bits ? step : 0;
    const bool deltas = (step ? stepped_bits : delta_bits) < plain_bits;
    const uint64_t start = deltas ? least + unit * (numbers[0] - step) : least;

    if (deltas) {
        for (size_t i = count - 1; i; i--)
            numbers[i] = zigzag(numbers[i] - numbers[i - 1] - step);
        numbers[0] = 0;
    }
    for (size_t i = 0; i < count; i++)
        all |= numbers[i];
    const size_t width = (bits_of(all) + 7) / 8;

    out = put_le(out, width | (deltas ? DELTAS : 0), 1);
    out = put_varint(put_varint(out, zigzag(start)), unit);
    if (deltas)
        out = put_varint(out, zigzag(step));
    for (size_t byte = 0; byte < width; byte++)
        for (size_t i = 0; i < count; i++)
            *out++ = (uint8_t)(numbers[i] >> 8 * byte);
    return out;
}

typedef struct {
    uint64_t start, unit, step;
    bool deltas;
    const uint8_t *planes;
} sequence;

CODEC_INLINE uint64_t residual(const uint8_t *planes, size_t count, size_t width, size_t i)
{
    uint64_t number = 0;

    for (size_t byte = 0; byte < width; byte++)
        number |= (uint64_t)planes[byte * count + i] << 8 * byte;
    return number;
}

CODEC_INLINE void expand(uint64_t *numbers, sequence from, size_t count, size_t width)
{
    uint64_t last = from.start;

    for (size_t i = 0; from.deltas && i < count; i++)
        numbers[i] = last +=
            from.unit * (from.step + unzigzag(residual(from.planes, count, width, i)));
    for (size_t i = 0; !from.deltas && i < count; i++)
        numbers[i] = from.start + from.unit * residual(from.planes, count, width, i);
}

static void take_sequence(uint64_t *numbers, cursor *in, size_t count)
{
    if (!count)
        return;
    const size_t mode = take_le(in, 1), width = mode & ~(size_t)DELTAS;
    sequence from = {.start = unzigzag(take_varint(in)), .deltas = mode & DELTAS};

    from.unit = take_varint(in);
    from.step = from.deltas ? unzigzag(take_varint(in)) : 0;
    from.planes = take(in, width * count);
    in->failed |= width > 8;
    /* The usual widths get loops of their own. */
    if (in->failed || !width)
        expand(numbers, from, count, 0);
    else if (width == 1)
        expand(numbers, from, count, 1);
    else if (width == 2)
        expand(numbers, from, count, 2);
    else
        expand(numbers, from, count, width);
}

/* The bits of the float that stands for a whole number of 10^-digits, extended as an integer's. */
CODEC_INLINE uint64_t from_decimal(uint64_t whole, size_t digits, size_t size)
{
    const double wide = digits ? (double)(int64_t)whole / POWERS[digits] : (double)(int64_t)whole;
    const float narrow = (float)wide;

    return size == 4 ? (uint64_t)load_signed((const uint8_t *)&narrow, 4)
                     : load_le((const uint8_t *)&wide, 8);
}

/* False unless these very bits come back, which NaN, infinities and -0 never do. */
CODEC_INLINE bool to_decimal(uint64_t *whole, uint64_t bits, size_t digits, size_t size)
{
    float narrow;
    double wide;

    memcpy(&narrow, &bits, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    const double scaled = (size == 4 ? narrow : wide) * POWERS[digits];

    if (!(scaled > -0x1p52 && scaled < 0x1p52))
        return false;
    const uint64_t rounded = (uint64_t)(int64_t)(scaled + (scaled < 0 ? -0.5 : 0.5));

    if (from_decimal(rounded, digits, size) != bits)
        return false;
    *whole = rounded;
    return true;
}

/* The count of digits after the point that suits a sample best, or -1 if none suits most of it. */
static int likely_digits(const uint64_t *bits, size_t count, size_t size)
{
    const size_t samples = count < SAMPLES ? count : SAMPLES;
    size_t needing[MAX_DIGITS + 1] = {0}, left = samples, least_cost = SIZE_MAX;
    int best = -1;
    uint64_t whole;

    for (size_t i = 0; i < samples; i++) {
        size_t digits = 0;

        while (digits <= MAX_DIGITS && !to_decimal(&whole, bits[i * count / samples], digits, size))
            digits++;
        if (digits <= MAX_DIGITS)
            needing[digits]++;
    }
    for (size_t digits = 0; digits <= MAX_DIGITS; digits++) {
        left -= needing[digits];
        /* In thirds of a bit: a digit costs every value 10, and an exception its own bytes. */
        const size_t cost = 10 * digits * samples + 24 * (size + 1) * left;

        if (2 * left < samples && cost < least_cost) {
            least_cost = cost;
            best = (int)digits;
        }
    }
    return best;
}

/* An exception keeps its bits, and repeats the number before it in the sequence. */
static uint8_t *put_decimals(uint8_t *out, bulla_decoded *work, size_t count, size_t digits,
                             size_t size)
{
    const uint64_t *bits = work->numbers[0];
    uint64_t whole = 0;
    size_t exceptions = 0;

    for (size_t i = 0; i < count; i++) {
        exceptions += !to_decimal(&whole, bits[i], digits, size);
        work->numbers[1][i] = whole;
    }
    out = put_varint(put_sequence(out, work->numbers[1], count), exceptions);
    for (size_t i = 0, next = 0; exceptions; i++) {
        if (to_decimal(&whole, bits[i], digits, size))
            continue;
        out = put_le(put_varint(out, i - next), bits[i], size);
        next = i + 1;
        exceptions--;
    }
    return out;
}

static void take_decimals(uint64_t *numbers, cursor *in, size_t count, size_t digits, size_t size)
{
    take_sequence(numbers, in, count);
    for (size_t i = 0; size == 4 && i < count; i++)
        numbers[i] = from_decimal(numbers[i], digits, 4);
    for (size_t i = 0; size == 8 && digits && i < count; i++)
        numbers[i] = from_decimal(numbers[i], digits, 8);
    for (size_t i = 0; size == 8 && !digits && i < count; i++)
        numbers[i] = from_decimal(numbers[i], 0, 8);
    for (uint64_t left = take_varint(in), next = 0; left && !in->failed; left--) {
        const uint64_t skipped = take_varint(in);

        in->failed |= skipped >= count - next;
        if (!in->failed) {
            numbers[next + skipped] = take_le(in, size);
            next += skipped + 1;
        }
    }
}

size_t bulla_encoded_limit(bulla_column column, size_t rows)
{
    return 128 + 20 * rows + (column.kind == BULLA_VARIABLE ? BULLA_MAX_EPOCH_BYTES : 0);
}

/* Writes the NULL bitmap, and returns how many values there are. */
static size_t gather(uint8_t *nulls, bulla_decoded *work, const bulla_array *array,
                     bulla_column column, size_t rows)
{
    size_t count = 0;

    memset(nulls, 0, (rows + 7) / 8);
    for (size_t row = 0, i = array->offset; row < rows; row++, i++) {
        const uint8_t *value = array->data + i * array->stride;

        if (array->validity && !bit(array->validity, i)) {
            nulls[row / 8] |= 1U << row % 8;
        } else if (column.kind == BULLA_VARIABLE) {
            work->numbers[0][count++] = (uint64_t)(array->offsets[i + 1] - array->offsets[i]);
        } else if (column.size == 16) {
            work->numbers[0][count] = load_le(value, 8);
            work->numbers[1][count++] = load_le(value + 8, 8);
        } else {
            work->numbers[0][count++] =
                column.size == 1 ? *value : (uint64_t)load_signed(value, column.size);
        }
    }
    return count;
}

static bool may_be_float(bulla_column column)
{
    return (column.kind == BULLA_FLOAT || column.kind == BULLA_FIXED) &&
           (column.size == 4 || column.size == 8);
}

size_t bulla_column_encode(uint8_t *out, bulla_decoded *work, const bulla_array *array,
                           bulla_column column, size_t rows)
{
    const size_t count = gather(out + 2, work, array, column, rows);
    const int digits =
        may_be_float(column) ? likely_digits(work->numbers[0], count, column.size) : -1;
    uint8_t *at = out + 2 + (count < rows ? (rows + 7) / 8 : 0);

    out[0] = count < rows;
    out[1] = (uint8_t)(digits + 1);
    if (digits >= 0) {
        const uint8_t *end = put_decimals(at, work, count, (size_t)digits, column.size);

        /* Values of very different sizes take more room as decimals than as they are. */
        if ((size_t)(end - at) <= count * column.size + MAX_SEQUENCE_HEADER)
            return (size_t)(end - out);
        out[1] = 0;
    }
    at = put_sequence(at, work->numbers[0], count);
    if (column.size == 16)
        at = put_sequence(at, work->numbers[1], count);
    for (size_t row = 0; column.kind == BULLA_VARIABLE && row < rows; row++) {
        const bulla_value value = bulla_array_value(array, column, row);

        if (value.bytes)
            at = put_bytes(at, value.bytes, value.size);
    }
    return (size_t)(at - out);
}

bulla_status bulla_column_decode(bulla_decoded *decoded, bulla_pack encoded, bulla_column column,
                                 size_t rows)
{
    cursor in = {encoded.bytes, encoded.size, false};
    const size_t has_nulls = take_le(&in, 1), form = take_le(&in, 1);
    size_t count = rows, total = 0;

    decoded->nulls = has_nulls ? take(&in, (rows + 7) / 8) : NULL;
    if (in.failed || has_nulls > 1 || form > (may_be_float(column) ? MAX_DIGITS + 1 : 0))
        return BULLA_MALFORMED;
    for (size_t row = 0; has_nulls && row < rows; row += 8)
        count -= (size_t)__builtin_popcount(decoded->nulls[row / 8] &
                                            (rows - row < 8 ? (1U << (rows - row)) - 1 : 255));
    if (form)
        take_decimals(decoded->numbers[0], &in, count, form - 1, column.size);
    else
        take_sequence(decoded->numbers[0], &in, count);
    if (column.size == 16)
        take_sequence(decoded->numbers[1], &in, count);
    for (size_t i = 0; column.kind == BULLA_VARIABLE && i < count; i++) {
        if (decoded->numbers[0][i] > BULLA_MAX_PAYLOAD)
            return BULLA_MALFORMED;
        total += decoded->numbers[0][i];
    }
    decoded->bytes = (bulla_pack){take(&in, total), total};
    return in.failed || in.left ? BULLA_MALFORMED : BULLA_OK;
}

/* Only a number is ever narrower than its stride. */
CODEC_INLINE void put_number(uint8_t *out, const bulla_decoded *decoded, size_t i, size_t size,
                             size_t stride)
{
    const uint64_t number = decoded->numbers[0][i];

    if (stride < 16) {
        put_le(out, number, stride);
    } else if (size == 16) {
        put_le(put_le(out, number, 8), decoded->numbers[1][i], 8);
    } else {
        const uint64_t low = size == 4 ? (uint64_t)(int64_t)(int32_t)number : number;

        put_le(put_le(out, low, 8), -(low >> 63), 8);
    }
}

static void set_bits(uint8_t *bitmap, size_t from, size_t end)
{
    for (; from < end && from % 8; from++)
        bitmap[from / 8] |= 1U << from % 8;
    memset(bitmap + from / 8, 0xff, (end - from) / 8);
    for (from += (end - from) / 8 * 8; from < end; from++)
        bitmap[from / 8] |= 1U << from % 8;
}

CODEC_INLINE void put_numbers(bulla_array *array, size_t at, const bulla_decoded *decoded,
                              size_t size, size_t stride, size_t rows, const bool *kept)
{
    uint8_t *data = array->data, *validity = array->validity;
    const uint8_t *nulls = decoded->nulls;

    if (!nulls && !kept) {
        set_bits(validity, at, at + rows);
        if (stride == 8)
            memcpy(data + at * stride, decoded->numbers[0], rows * stride);
        for (size_t row = 0; stride != 8 && row < rows; row++)
            put_number(data + (at + row) * stride, decoded, row, size, stride);
        return;
    }
    for (size_t row = 0, i = 0; row < rows; row++) {
        const bool valid = !nulls || !bit(nulls, row), keeps = !kept || kept[row];

        if (valid && keeps) {
            validity[at / 8] |= 1U << at % 8;
            put_number(data + at * stride, decoded, i, size, stride);
        }
        i += valid;
        at += keeps;
    }
}

static void put_variable(bulla_array *array, size_t at, const bulla_decoded *decoded, size_t rows,
                         const bool *kept)
{
    const uint8_t *bytes = decoded->bytes.bytes;
    int32_t end = array->offsets[at];

    if (!kept)
        memcpy(array->data + end, bytes, decoded->bytes.size);
    if (!kept && !decoded->nulls) {
        set_bits(array->validity, at, at + rows);
        for (size_t row = 0; row < rows; row++)
            array->offsets[at + row + 1] = end += (int32_t)decoded->numbers[0][row];
        return;
    }
    for (size_t row = 0, i = 0; row < rows; row++) {
        const bool valid = !decoded->nulls || !bit(decoded->nulls, row);
        const size_t size = valid ? decoded->numbers[0][i++] : 0;

        if (kept && kept[row])
            memcpy(array->data + end, bytes, size);
        bytes += size;
        if (!kept || kept[row]) {
            array->validity[at / 8] |= (unsigned)valid << at % 8;
            array->offsets[++at] = end += (int32_t)size;
        }
    }
}

void bulla_column_put(bulla_array *array, size_t at, const bulla_decoded *decoded,
                      bulla_column column, size_t rows, const bool *kept)
{
    /* Constant strides make each value one store. */
    if (column.kind == BULLA_VARIABLE)
        put_variable(array, at, decoded, rows, kept);
    else if (array->stride == 16 && column.size == 4)
        put_numbers(array, at, decoded, 4, 16, rows, kept);
    else if (array->stride == 16)
        put_numbers(array, at, decoded, column.size, 16, rows, kept);
    else if (array->stride == 8)
        put_numbers(array, at, decoded, 8, 8, rows, kept);
    else if (array->stride == 4)
        put_numbers(array, at, decoded, 4, 4, rows, kept);
    else
        put_numbers(array, at, decoded, column.size, array->stride, rows, kept);
}
