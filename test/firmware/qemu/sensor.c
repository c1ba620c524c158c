/* A weather station whose readings follow from their number, so that a test can predict them. */
#include "air.h"
#include "board.h"

#define START INT64_C(1750000000000000)
#define INTERVAL INT64_C(600000000)

static bulla_device device;
static uint64_t memory[AIR_MEMORY_SIZE / 8];

static bulla_status append(uint32_t number)
{
    static const bulla_value winds[] = {
        {(const uint8_t *)"N", 1}, {(const uint8_t *)"S\xc3\x98", 3}, {(const uint8_t *)"", 0}};
    const air_row row = {.pm25 = (int32_t)(number * 37 % 500),
                         .temp = (int32_t)(number % 90) - 40,
                         .wd = winds[number % 3],
                         .is_null.pm25 = number % 11 == 0};

    return air_append(&device, START + number * INTERVAL, &row);
}

int main(void)
{
    bulla_device_config config;
    bulla_progress progress;

    board_start(&config);
    config.memory = memory;
    config.memory_size = sizeof memory;
    board_check(air_init(&device, &config));
    for (uint32_t deepest = 0;;) {
        board_check(bulla_device_poll(&device));
        bulla_device_progress(&progress, &device);
        if (progress.records < orders.records) {
            const bulla_status status = append((uint32_t)progress.records);

            if (status != BULLA_FULL) {
                board_check(status);
                continue;
            }
        } else if (progress.open_records) {
            board_check(bulla_device_seal(&device));
        } else if (progress.acknowledged == progress.epochs && board_stack_used() > deepest) {
            /* It stays on, to answer questions about order. */
            deepest = board_stack_used();
            board_print("stack", deepest);
        }
        board_idle();
    }
}
