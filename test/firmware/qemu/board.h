/* QEMU's mps2-an385: a Cortex-M3 with a CMSDK UART and timer. */
#ifndef BULLA_TEST_BOARD_H
#define BULLA_TEST_BOARD_H

#include "bulla/device.h"

#define BOARD_BLOCK_SIZE 4096
#define BOARD_BLOCKS 64

/* QEMU loads this where a real board's programmer would. */
typedef struct {
    uint32_t records; /* to append in the device's whole history */
    uint32_t cut_at;  /* power fails half-way through that write, unless it is 0 */
    uint32_t blob_size;
    uint8_t blob[];
} board_orders;

extern const board_orders orders;
extern uint8_t board_flash[BOARD_BLOCKS * BOARD_BLOCK_SIZE];

/* The flash is a file of the host's, the transport is the UART, and the clock the host's. */
void board_start(bulla_device_config *config);

/* Sleeps until the UART has a byte, or for a few milliseconds. */
void board_idle(void);

/* Under -icount shift=0. It counts in steps of 40. */
uint32_t board_instructions(void);

/* The deepest that the stack has been since board_start(). */
uint32_t board_stack_used(void);

void board_print(const char *name, uint32_t number);

/* Ends the run unless the status is BULLA_OK. */
void board_check(bulla_status status);

#endif
