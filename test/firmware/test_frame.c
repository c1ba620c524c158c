#include <string.h>

#include "bulla/frame.h"
#include "support/check.h"

static const bulla_address address = {{0xab, 1, [15] = 0xff}, 4294967295U};

static void test_any_flipped_bit_is_found(void)
{
    uint8_t bytes[BULLA_FRAME_OVERHEAD + 3] = {[BULLA_FRAME_HEADER] = 7};
    bulla_frame frame;

    CHECK(bulla_crc32(0, (const uint8_t *)"123456789", 9) == 0xcbf43926);
    CHECK(bulla_frame_close(bytes, &address, BULLA_FRAME_SEAL, 3) == sizeof bytes);
    CHECK(!bulla_frame_parse(&frame, bytes, sizeof bytes));
    CHECK(frame.kind == BULLA_FRAME_SEAL && frame.size == 3 && frame.body[0] == 7);
    for (size_t bit = 0; bit < 8 * sizeof bytes; bit++) {
        bytes[bit / 8] ^= 1U << bit % 8;
        CHECK(bulla_frame_parse(&frame, bytes, sizeof bytes) == BULLA_ALTERED);
        bytes[bit / 8] ^= 1U << bit % 8;
    }
    CHECK(bulla_frame_parse(&frame, bytes, BULLA_FRAME_OVERHEAD - 1) == BULLA_MALFORMED);
}

static void test_a_record_ends_after_its_payload_or_a_term(void)
{
    const uint8_t body[49] = {3, [4] = 40, [20] = 16, [40] = 9, [44] = 3, [45] = 2};
    bulla_frame_record read;

    for (size_t size = 0; size <= sizeof body; size++) {
        const bulla_frame frame = {address, BULLA_FRAME_RECORD, body, size};

        CHECK(!bulla_frame_read_record(&read, &frame) == (size == 40 || size == 49));
    }
    CHECK(read.epoch == 3 && read.record.seq == 40 && read.terms.size == 9);
}

static void test_topics(void)
{
    char topic[BULLA_TOPIC_SIZE];

    bulla_topic(topic, &address, false);
    CHECK(strcmp(topic, "bulla/ab0100000000000000000000000000ff-4294967295/down") == 0);
    bulla_topic(topic, &(bulla_address){.device = 0}, true);
    CHECK(strcmp(topic + 38, "-0/up") == 0);
}

static size_t received;

static void deliver(void *reader, uint8_t byte)
{
    received = bulla_slip_read(reader, byte);
}

static void test_a_serial_line_recovers_from_noise(void)
{
    bulla_slip_reader reader = {.size = 0};
    uint8_t frame[BULLA_FRAME_DOWN_MAX + 1];
    uint64_t seed = 1;

    for (size_t size = 1; size <= sizeof frame; size++) {
        for (uint32_t noise = next_random(&seed) % 900; noise; noise--)
            deliver(&reader, (uint8_t)next_random(&seed));
        for (size_t i = 0; i < size; i++)
            frame[i] = 0xc0 | next_random(&seed) % 32;
        bulla_slip_write(deliver, &reader, frame, size);
        CHECK(received == size % sizeof frame && memcmp(reader.bytes, frame, received) == 0);
    }
}

static void test_a_run_ends_where_its_records_stop_being_alike(void)
{
    enum { COUNT = 6, BODY = BULLA_FRAME_RECORD_HEADER + 16 + 9, ITEM = BULLA_BATCH_HEADER + BODY };
    /* In the kind, the size, the sequence number, the payload's size, and the term's header. */
    static const size_t places[] = {0, 1, 4, 9, 25, 45, 49, 50};
    uint8_t items[COUNT][ITEM] = {{0}};

    for (size_t i = 0; i < COUNT; i++)
        memcpy(items[i], (uint8_t[ITEM]){BULLA_FRAME_RECORD, BODY, [9] = i, [25] = 16, [50] = 2},
               ITEM);
    for (size_t size = 0; size <= sizeof items; size++) {
        uint8_t *exact = memcpy(malloc(size + !size), items, size);
        bulla_pack batch = {exact, size};

        CHECK(bulla_frame_next_run(&batch, SIZE_MAX) == size / ITEM && batch.size == size % ITEM);
        free(exact);
    }
    for (size_t limit = 0; limit <= sizeof items; limit++)
        CHECK(bulla_frame_next_run(&(bulla_pack){(uint8_t *)items, sizeof items}, limit) ==
              (limit < ITEM ? 1 : limit / ITEM));
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        items[3][places[i]] ^= 0x80;
        CHECK(bulla_frame_next_run(&(bulla_pack){(uint8_t *)items, sizeof items}, SIZE_MAX) == 3);
        items[3][places[i]] ^= 0x80;
    }
}

int main(void)
{
    test_a_run_ends_where_its_records_stop_being_alike();
    test_any_flipped_bit_is_found();
    test_a_record_ends_after_its_payload_or_a_term();
    test_topics();
    test_a_serial_line_recovers_from_noise();
    return 0;
}
