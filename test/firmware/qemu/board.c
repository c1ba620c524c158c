#include "board.h"

#include <semihost.h>
#include <string.h>

#define POWER_CUT 99
#define PAINT 0xa5
#define PAINTED 16384
#define TICKS_A_MILLISECOND 25000

/* The link command gives the addresses of these. */
extern volatile struct {
    uint32_t data, state, control, interrupts, divider;
} uart;
extern volatile struct {
    uint32_t control, value, reload, interrupt;
} counter, alarm;
extern volatile struct {
    uint32_t enable[96], clear_pending;
} nvic;
extern uint8_t stack_top[];

enum { UART_TX_FULL = 1, UART_RX_FULL = 2, UART_RX_INTERRUPT = 2 };
enum { UART_TX = 1, UART_RX = 2, INTERRUPTS_ON = 8, TIMER_ON = 1 };
enum { IRQ_UART_RX = 1 << 0, IRQ_ALARM = 1 << 9 };

static int flash_file;
static uint32_t writes;
static bulla_slip_reader reader;

static bool read_flash(void *context, uint32_t offset, uint8_t *bytes, size_t size)
{
    (void)context;
    memcpy(bytes, board_flash + offset, size);
    return true;
}

static bool save(uint32_t offset, size_t size)
{
    const bool cut = ++writes == orders.cut_at;
    const bool saved = !sys_semihost_seek(flash_file, offset) &&
                       !sys_semihost_write(flash_file, board_flash + offset, size >> cut);

    if (cut)
        sys_semihost_exit_extended(POWER_CUT);
    return saved;
}

static bool write_flash(void *context, uint32_t offset, const uint8_t *bytes, size_t size)
{
    (void)context;
    memcpy(board_flash + offset, bytes, size);
    return save(offset, size);
}

static bool erase_flash(void *context, uint32_t offset, size_t size)
{
    (void)context;
    memset(board_flash + offset, 0xff, size);
    return save(offset, size);
}

static void put_byte(void *context, uint8_t byte)
{
    (void)context;
    while (uart.state & UART_TX_FULL) {
    }
    uart.data = byte;
}

static bool send_frame(void *context, const uint8_t *frame, size_t size)
{
    bulla_slip_write(put_byte, context, frame, size);
    return true;
}

static size_t receive_frame(void *context, uint8_t *frame)
{
    size_t size = 0;

    (void)context;
    while (!size && uart.state & UART_RX_FULL)
        size = bulla_slip_read(&reader, (uint8_t)uart.data);
    memcpy(frame, reader.bytes, size);
    return size;
}

static int64_t now(void *context)
{
    (void)context;
    return (int64_t)sys_semihost_time() * 1000000;
}

static volatile uint8_t *stack_at(uint32_t depth)
{
    /* Hides from the compiler that this is outside the object it knows. */
    uint8_t *volatile top = stack_top;

    return top - depth;
}

void board_start(bulla_device_config *config)
{
    for (uint32_t depth = 512; depth <= PAINTED; depth++)
        *stack_at(depth) = PAINT;
    /* Interrupts only end a sleep. None is taken. */
    __asm__ volatile("cpsid i");
    nvic.enable[0] = IRQ_UART_RX | IRQ_ALARM;
    counter.reload = counter.value = UINT32_MAX;
    counter.control = TIMER_ON;
    alarm.reload = alarm.value = 5 * TICKS_A_MILLISECOND;
    alarm.control = TIMER_ON | INTERRUPTS_ON;
    uart.divider = 16;
    uart.control = UART_TX | UART_RX | INTERRUPTS_ON;
    /* QEMU offers no input until the data register has been read once. */
    (void)uart.data;
    flash_file = sys_semihost_open("flash", SH_OPEN_R_PLUS_B);
    if (flash_file < 0 || sys_semihost_read(flash_file, board_flash, sizeof board_flash))
        board_check(BULLA_STORAGE);
    *config = (bulla_device_config){.blob = orders.blob,
                                    .blob_size = orders.blob_size,
                                    .storage = {NULL, read_flash, write_flash, erase_flash,
                                                BOARD_BLOCK_SIZE, BOARD_BLOCKS, 4, 0xff},
                                    .transport = {NULL, send_frame, receive_frame},
                                    .clock = {NULL, now}};
}

void board_idle(void)
{
    alarm.interrupt = 1;
    uart.interrupts = UART_RX_INTERRUPT;
    nvic.clear_pending = IRQ_UART_RX | IRQ_ALARM;
    if (!(uart.state & UART_RX_FULL))
        __asm__ volatile("wfi");
}

uint32_t board_instructions(void)
{
    return ~counter.value * (1000000 / TICKS_A_MILLISECOND);
}

uint32_t board_stack_used(void)
{
    uint32_t depth = PAINTED;

    while (*stack_at(depth) == PAINT)
        depth--;
    return depth;
}

void board_print(const char *name, uint32_t number)
{
    char text[] = " 0000000000\n";

    for (size_t i = 10; number; number /= 10)
        text[i--] = (char)('0' + number % 10);
    sys_semihost_write0(name);
    sys_semihost_write0(text);
}

void board_check(bulla_status status)
{
    if (status) {
        sys_semihost_write0(bulla_status_text(status));
        sys_semihost_exit_extended(1);
    }
}
