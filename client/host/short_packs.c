#include "bulla/host/short_packs.h"

#include "../bytes.h"
#include "bulla/record.h"

/* No pack starts like this, since no sequence number is so high. */
#define MARKER UINT64_MAX
#define HEADER 62

/* Each number of a series is least + unit * n, and only n is stored, in `width` bytes. */
typedef struct {
    uint64_t least, unit;
    uint8_t width;
} series;

/* What is known of a series so far. `unit` divides every difference. */
typedef struct {
    int64_t least, greatest;
    uint64_t unit, count;
} survey;

typedef struct {
    uint64_t first_seq, count, first_time;
    series steps, sizes;
    const uint8_t *numbers;
    cursor payloads;
} short_pack;

static void note(survey *seen, int64_t value)
{
    if (!seen->count++)
        seen->least = seen->greatest = value;
    for (uint64_t rest =
             (uint64_t)(value < seen->least ? seen->least - value : value - seen->least);
         rest;) {
        const uint64_t next = seen->unit % rest;

        seen->unit = rest;
        rest = next;
    }
    seen->least = value < seen->least ? value : seen->least;
    seen->greatest = value > seen->greatest ? value : seen->greatest;
}

static series series_of(const survey *seen)
{
    series made = {(uint64_t)seen->least, seen->unit ? seen->unit : 1, 0};

    for (uint64_t most = (uint64_t)(seen->greatest - seen->least) / made.unit; most; most >>= 8)
        made.width++;
    return made;
}

static uint8_t *put_series(uint8_t *out, const series *numbers)
{
    return put_le(put_le(put_le(out, numbers->least, 8), numbers->unit, 8), numbers->width, 1);
}

static uint8_t *put_number(uint8_t *out, const series *numbers, uint64_t value)
{
    return put_le(out, (value - numbers->least) / numbers->unit, numbers->width);
}

size_t bulla_pack_shorten(uint8_t *out, bulla_pack pack)
{
    survey seen_steps = {0}, seen_sizes = {0};
    bulla_record first = {0}, record;
    bulla_pack rest = pack;
    uint64_t count = 0;
    int64_t time = 0;

    for (; bulla_pack_next(&record, &rest); count++, time = record.time) {
        if (!count)
            first = record;
        if (record.seq != first.seq + count || !bulla_time_valid(record.time) ||
            record.size < BULLA_TAG_SIZE)
            return 0;
        if (count)
            note(&seen_steps, record.time - time);
        note(&seen_sizes, record.size);
    }
    const series steps = series_of(&seen_steps), sizes = series_of(&seen_sizes);
    const size_t numbers = count * (steps.width + sizes.width);

    if (rest.size || count > UINT32_MAX || HEADER + numbers >= count * BULLA_PACK_HEADER)
        return 0;
    uint8_t *at = put_le(put_le(put_le(out, MARKER, 8), first.seq, 8), count, 4);

    at = put_series(put_series(put_le(at, (uint64_t)first.time, 8), &steps), &sizes);
    uint8_t *payload = at + numbers;

    for (count = 0; bulla_pack_next(&record, &pack); count++, time = record.time) {
        at = put_number(at, &steps, count ? (uint64_t)(record.time - time) : steps.least);
        at = put_number(at, &sizes, record.size);
        payload = put_bytes(payload, record.payload, record.size);
    }
    return (size_t)(payload - out);
}

static series take_series(cursor *in)
{
    series numbers;

    numbers.least = take_le(in, 8);
    numbers.unit = take_le(in, 8);
    numbers.width = (uint8_t)take_le(in, 1);
    in->failed |= numbers.width > 8;
    return numbers;
}

static bool parse(short_pack *out, bulla_pack stored)
{
    cursor in = {stored.bytes, stored.size, false};

    if (take_le(&in, 8) != MARKER)
        return false;
    out->first_seq = take_le(&in, 8);
    out->count = take_le(&in, 4);
    out->first_time = take_le(&in, 8);
    out->steps = take_series(&in);
    out->sizes = take_series(&in);
    out->numbers = take(&in, out->count * (out->steps.width + out->sizes.width));
    out->payloads = in;
    return !in.failed;
}

static uint64_t next_number(short_pack *pack, const series *numbers)
{
    pack->numbers += numbers->width;
    return numbers->least + numbers->unit * load_le(pack->numbers - numbers->width, numbers->width);
}

size_t bulla_pack_long_size(bulla_pack stored)
{
    short_pack pack;

    if (!parse(&pack, stored))
        return 0;
    const size_t payloads = pack.payloads.left;

    for (uint64_t i = 0; i < pack.count; i++) {
        pack.numbers += pack.steps.width;
        const uint64_t size = next_number(&pack, &pack.sizes);

        if (size < BULLA_TAG_SIZE || size > UINT32_MAX || !take(&pack.payloads, size))
            return 0;
    }
    return pack.payloads.left ? 0 : payloads + pack.count * BULLA_PACK_HEADER;
}

void bulla_pack_lengthen(uint8_t *out, bulla_pack stored)
{
    short_pack pack;

    if (!bulla_pack_long_size(stored) || !parse(&pack, stored))
        return;
    for (uint64_t i = 0, time = pack.first_time; i < pack.count; i++) {
        const uint64_t step = next_number(&pack, &pack.steps);
        const uint32_t size = (uint32_t)next_number(&pack, &pack.sizes);

        time += i ? step : 0;
        bulla_pack_put(out, &(bulla_record){pack.first_seq + i, (int64_t)time,
                                            take(&pack.payloads, size), size});
        out += BULLA_PACK_HEADER + size;
    }
}
