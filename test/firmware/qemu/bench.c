/*
 * Counts the instructions of a device's whole work on records of four integers: appending, sealing,
 * sending and acknowledging. The flash is RAM, and the transport drops what it is given.
 */
#include <string.h>

#include "board.h"

#define START INT64_C(1750000000000000)

static bulla_device device;
static uint64_t memory[512];
static bulla_ack ack;
static bool ack_due;

static bool write_ram(void *context, uint32_t offset, const uint8_t *bytes, size_t size)
{
    (void)context;
    memcpy(board_flash + offset, bytes, size);
    return true;
}

static bool erase_ram(void *context, uint32_t offset, size_t size)
{
    (void)context;
    memset(board_flash + offset, 0xff, size);
    return true;
}

/* Acknowledges each seal and every sixteenth record. */
static bool send_frame(void *context, const uint8_t *frame, size_t size)
{
    (void)context;
    (void)size;
    if (frame[1] == BULLA_FRAME_RECORD) {
        ack_due |= ++ack.next_seq % 16 == 0;
    } else if (frame[1] == BULLA_FRAME_SEAL) {
        memcpy(ack.seal, device.writer.open.previous, sizeof ack.seal);
        ack.epochs++;
        ack_due = true;
    }
    return true;
}

static size_t receive_frame(void *context, uint8_t *frame)
{
    (void)context;
    if (!ack_due)
        return 0;
    ack_due = false;
    memcpy(frame + BULLA_FRAME_HEADER, &ack, sizeof ack);
    return bulla_frame_close(frame, &device.journal.address, BULLA_FRAME_ACK, sizeof ack);
}

static int64_t now(void *context)
{
    (void)context;
    return START;
}

/* A loop of known length shows that the counter counts instructions. */
static uint32_t count_a_million(void)
{
    const uint32_t before = board_instructions();
    uint32_t turns = 500000;

    __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(turns) : : "cc");
    return board_instructions() - before;
}

int main(void)
{
    bulla_device_config config;
    bulla_progress progress;

    board_start(&config);
    config.memory = memory;
    config.memory_size = sizeof memory;
    config.storage.write = write_ram;
    config.storage.erase = erase_ram;
    config.transport = (bulla_transport){NULL, send_frame, receive_frame};
    config.clock.now = now;
    board_print("million", count_a_million());
    board_check(bulla_device_init(&device, &config));
    const uint32_t before = board_instructions();

    for (uint32_t i = 0; i < orders.records; i++) {
        const uint32_t numbers[] = {i * 37 % 500, i % 90 - 40, 9000 + i % 999, i % 100};
        bulla_value values[4];

        for (size_t column = 0; column < 4; column++)
            values[column] = (bulla_value){(const uint8_t *)&numbers[column], 4};
        board_check(bulla_device_append(&device, START + i, values));
        board_check(bulla_device_poll(&device));
    }
    board_check(bulla_device_poll(&device));
    board_print("instructions", board_instructions() - before);
    bulla_device_progress(&progress, &device);
    board_print("acknowledged", progress.acknowledged);
    board_print("stack", board_stack_used());
    return 0;
}
