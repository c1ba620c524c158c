#include "bulla/frame.h"

#include "bulla/record.h"
#include "bytes.h"

_Static_assert(sizeof(bulla_address) == BULLA_FRAME_HEADER - 2, "an address has no padding");
_Static_assert(sizeof(bulla_ack) == 48 && sizeof(bulla_question) == 20 &&
                   sizeof(bulla_answer) == 24,
               "bodies have no padding");

/* The CRC is linear, so a byte's entry is the sum of its bits' entries. */
#define BIT(byte, bit, entry) ((byte) >> (bit)&1 ? UINT32_C(entry) : 0)
#define CRC1(n)                                                                                    \
    (BIT(n, 0, 0x77073096) ^ BIT(n, 1, 0xee0e612c) ^ BIT(n, 2, 0x076dc419) ^                       \
     BIT(n, 3, 0x0edb8832) ^ BIT(n, 4, 0x1db71064) ^ BIT(n, 5, 0x3b6e20c8) ^                       \
     BIT(n, 6, 0x76dc4190) ^ BIT(n, 7, 0xedb88320))
#define CRC4(n) CRC1(n), CRC1((n) + 1), CRC1((n) + 2), CRC1((n) + 3)
#define CRC16(n) CRC4(n), CRC4((n) + 4), CRC4((n) + 8), CRC4((n) + 12)
#define CRC64(n) CRC16(n), CRC16((n) + 16), CRC16((n) + 32), CRC16((n) + 48)

uint32_t bulla_crc32(uint32_t crc, const uint8_t *bytes, size_t size)
{
    static const uint32_t table[256] = {CRC64(0), CRC64(64), CRC64(128), CRC64(192)};

    crc = ~crc;
    /* A word at a time takes half the instructions on a Cortex-M3. */
    for (; size >= 4; size -= 4, bytes += 4) {
        crc ^= (uint32_t)load_le(bytes, 4);
        crc = table[crc & 0xff] ^ crc >> 8;
        crc = table[crc & 0xff] ^ crc >> 8;
        crc = table[crc & 0xff] ^ crc >> 8;
        crc = table[crc & 0xff] ^ crc >> 8;
    }
    for (; size; size--)
        crc = table[(crc ^ *bytes++) & 0xff] ^ crc >> 8;
    return ~crc;
}

size_t bulla_frame_close(uint8_t *out, const bulla_address *address, bulla_frame_kind kind,
                         size_t body_size)
{
    const size_t size = BULLA_FRAME_HEADER + body_size;

    out[0] = BULLA_FRAME_VERSION;
    out[1] = (uint8_t)kind;
    put_bytes(out + 2, address, sizeof *address);
    put_le(out + size, bulla_crc32(0, out, size), 4);
    return size + 4;
}

bulla_status bulla_frame_parse(bulla_frame *frame, const uint8_t *bytes, size_t size)
{
    if (size < BULLA_FRAME_OVERHEAD)
        return BULLA_MALFORMED;
    if (size > BULLA_FRAME_MAX)
        return BULLA_TOO_LARGE;
    if (bulla_crc32(0, bytes, size - 4) != load_le(bytes + size - 4, 4))
        return BULLA_ALTERED;
    if (bytes[0] != BULLA_FRAME_VERSION)
        return BULLA_UNSUPPORTED;
    frame->kind = bytes[1];
    memcpy(&frame->address, bytes + 2, sizeof frame->address);
    frame->body = bytes + BULLA_FRAME_HEADER;
    frame->size = size - BULLA_FRAME_OVERHEAD;
    return BULLA_OK;
}

void bulla_topic(char topic[BULLA_TOPIC_SIZE], const bulla_address *address, bool up)
{
    static const char digits[] = "0123456789abcdef";
    uint8_t *out = put_bytes((uint8_t *)topic, "bulla/", 6);
    uint32_t place = 1;

    for (size_t i = 0; i < BULLA_UUID_SIZE; i++) {
        *out++ = digits[address->table[i] >> 4];
        *out++ = digits[address->table[i] & 15];
    }
    *out++ = '-';
    while (address->device / place >= 10)
        place *= 10;
    for (; place; place /= 10)
        *out++ = digits[address->device / place % 10];
    put_bytes(out, up ? "/up" : "/down", up ? sizeof "/up" : sizeof "/down");
}

bool bulla_frame_next_term(bulla_frame_term *term, bulla_pack *terms)
{
    cursor in = {terms->bytes, terms->size, false};

    term->id = (uint32_t)take_le(&in, 4);
    term->scheme = (uint8_t)take_le(&in, 1);
    term->size = (uint16_t)take_le(&in, 2);
    term->bytes = take(&in, term->size);
    if (in.failed)
        return false;
    *terms = (bulla_pack){in.at, in.left};
    return true;
}

bulla_status bulla_frame_read_record(bulla_frame_record *out, const bulla_frame *frame)
{
    const bulla_record *record = &out->record;
    bulla_frame_term term;

    if (frame->kind != BULLA_FRAME_RECORD || frame->size < 4)
        return BULLA_MALFORMED;
    out->epoch = (uint32_t)load_le(frame->body, 4);
    out->terms = (bulla_pack){frame->body + 4, frame->size - 4};
    if (!bulla_pack_next(&out->record, &out->terms) || record->seq >> 62 ||
        !bulla_time_valid(record->time) || record->size < BULLA_TAG_SIZE ||
        record->size > BULLA_MAX_PAYLOAD)
        return BULLA_MALFORMED;
    for (bulla_pack rest = out->terms; rest.size;)
        if (!bulla_frame_next_term(&term, &rest))
            return BULLA_MALFORMED;
    return BULLA_OK;
}

bool bulla_frame_next(bulla_frame *frame, bulla_pack *batch)
{
    cursor in = {batch->bytes, batch->size, false};

    frame->kind = (uint8_t)take_le(&in, 1);
    frame->size = (size_t)take_le(&in, 4);
    frame->body = take(&in, frame->size);
    if (in.failed)
        return false;
    *batch = (bulla_pack){in.at, in.left};
    return true;
}

static bool terms_alike(bulla_pack ours, bulla_pack theirs)
{
    bulla_frame_term one, other;

    while (bulla_frame_next_term(&one, &ours))
        if (!bulla_frame_next_term(&other, &theirs) || one.id != other.id ||
            one.scheme != other.scheme || one.size != other.size)
            return false;
    return !theirs.size;
}

size_t bulla_frame_next_run(bulla_pack *batch, size_t limit)
{
    const size_t size = batch->size;
    bulla_frame_record first = {.epoch = 0}, next;
    bulla_frame frame;
    size_t count = 0;

    for (bulla_pack rest = *batch;
         bulla_frame_next(&frame, &rest) && !bulla_frame_read_record(&next, &frame);
         *batch = rest, count++) {
        if (!count)
            first = next;
        else if (size - rest.size > limit || next.record.seq != first.record.seq + count ||
                 !terms_alike(first.terms, next.terms))
            break;
    }
    return count;
}

enum { END = 0xc0, ESC = 0xdb, ESC_END = 0xdc, ESC_ESC = 0xdd };

void bulla_slip_write(void (*put)(void *context, uint8_t byte), void *context, const uint8_t *frame,
                      size_t size)
{
    /* The first END cuts off line noise, or half a packet from before a reset. */
    put(context, END);
    for (size_t i = 0; i < size; i++) {
        if (frame[i] == END || frame[i] == ESC) {
            put(context, ESC);
            put(context, frame[i] == END ? ESC_END : ESC_ESC);
        } else {
            put(context, frame[i]);
        }
    }
    put(context, END);
}

size_t bulla_slip_read(bulla_slip_reader *reader, uint8_t byte)
{
    const bool escaped = reader->escaped;

    reader->escaped = byte == ESC;
    if (byte == END) {
        const size_t size = reader->overflowed ? 0 : reader->size;

        reader->size = 0;
        reader->overflowed = false;
        return size;
    }
    if (byte == ESC)
        return 0;
    if (escaped)
        byte = byte == ESC_END ? END : ESC;
    if (reader->size == sizeof reader->bytes)
        reader->overflowed = true;
    else
        reader->bytes[reader->size++] = byte;
    return 0;
}
