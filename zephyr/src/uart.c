/* The interrupt moves bytes between the UART and two rings, so the device's hooks never wait. */
#include <errno.h>
#include <string.h>
#include <zephyr/drivers/uart.h>
#include <zephyr/kernel.h>

#include "bulla/zephyr.h"

/* With one writer and one reader, a ring buffer needs no lock. */
static void on_interrupt(const struct device *port, void *context)
{
    bulla_zephyr_line *line = context;
    uint8_t byte, *next;

    /* Later releases of Zephyr return nothing from it. */
    uart_irq_update(port);
    /* A byte that finds the ring full is dropped, and its frame then fails the CRC. */
    if (uart_irq_rx_ready(port) > 0)
        while (uart_fifo_read(port, &byte, 1) == 1)
            ring_buf_put(&line->in, &byte, 1);
    if (uart_irq_tx_ready(port) > 0) {
        const uint32_t size = ring_buf_get_claim(&line->out, &next, sizeof line->unsent);
        const int sent = size ? uart_fifo_fill(port, next, (int)size) : 0;

        ring_buf_get_finish(&line->out, MAX(sent, 0));
        if (!size)
            uart_irq_tx_disable(port);
    }
}

/* One pass over a frame's packet, which queues its bytes from `from` on while there is room. */
typedef struct {
    struct ring_buf *ring;
    size_t from, room, size;
} pass;

static void put_byte(void *context, uint8_t byte)
{
    pass *packet = context;

    if (packet->size >= packet->from && packet->size - packet->from < packet->room)
        ring_buf_put(packet->ring, &byte, 1);
    packet->size++;
}

/*
 * A frame that the ring could never hold goes in a piece at a time: the device offers it again
 * until it is taken, and its CRC shows that it is still the same one.
 */
static bool send_frame(void *context, const uint8_t *frame, size_t size)
{
    bulla_zephyr_line *line = context;
    const uint32_t room = ring_buf_space_get(&line->out);
    const bool resumed = memcmp(line->crc, frame + size - sizeof line->crc, sizeof line->crc) == 0;
    pass packet = {&line->out, resumed ? line->queued : 0, room, 0};

    if (!packet.from && room < MIN(2 * size + 2, sizeof line->unsent))
        return false;
    bulla_slip_write(put_byte, &packet, frame, size);
    memcpy(line->crc, frame + size - sizeof line->crc, sizeof line->crc);
    line->queued = packet.from + room < packet.size ? packet.from + room : 0;
    uart_irq_tx_enable(line->port);
    return !line->queued;
}

static size_t receive_frame(void *context, uint8_t *frame)
{
    bulla_zephyr_line *line = context;
    size_t size = 0;
    uint8_t byte;

    while (!size && ring_buf_get(&line->in, &byte, 1))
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
    ring_buf_init(&line->in, sizeof line->received, line->received);
    ring_buf_init(&line->out, sizeof line->unsent, line->unsent);
    const int error = uart_irq_callback_user_data_set(port, on_interrupt, line);

    if (error)
        return error;
    uart_irq_rx_enable(port);
    *transport = (bulla_transport){line, send_frame, receive_frame};
    return 0;
}
