#include <errno.h>
#include <string.h>
#include <zephyr/drivers/uart.h>
#include <zephyr/kernel.h>

#include "bulla/zephyr.h"

/* A byte that finds the ring full is dropped, and its frame then fails the CRC. */
static void on_interrupt(const struct device *port, void *context)
{
    bulla_zephyr_line *line = context;
    uint8_t byte;

    if (uart_irq_update(port) <= 0 || uart_irq_rx_ready(port) <= 0)
        return;
    while (uart_fifo_read(port, &byte, 1) == 1)
        ring_buf_put(&line->ring, &byte, 1);
}

static void put_byte(void *context, uint8_t byte)
{
    const bulla_zephyr_line *line = context;

    uart_poll_out(line->port, byte);
}

static bool send_frame(void *line, const uint8_t *frame, size_t size)
{
    bulla_slip_write(put_byte, line, frame, size);
    return true;
}

static size_t receive_frame(void *context, uint8_t *frame)
{
    bulla_zephyr_line *line = context;
    size_t size = 0;
    uint8_t byte;

    /* With one writer and one reader, a ring buffer needs no lock. */
    while (!size && ring_buf_get(&line->ring, &byte, 1))
        size = bulla_slip_read(&line->reader, byte);
    memcpy(frame, line->reader.bytes, size);
    return size;
}

int bulla_zephyr_uart(bulla_transport *transport, bulla_zephyr_line *line,
                      const struct device *port)
{
    if (!device_is_ready(port))
        return -ENODEV;
    memset(line, 0, sizeof *line);
    line->port = port;
    ring_buf_init(&line->ring, sizeof line->received, line->received);
    const int error = uart_irq_callback_user_data_set(port, on_interrupt, line);

    if (error)
        return error;
    uart_irq_rx_enable(port);
    *transport = (bulla_transport){line, send_frame, receive_frame};
    return 0;
}
