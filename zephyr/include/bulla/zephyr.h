/* A device's hooks on Zephyr. Each function fills in one part of a bulla_device_config. */
#ifndef BULLA_ZEPHYR_H
#define BULLA_ZEPHYR_H

#include <zephyr/device.h>

#include "bulla/device.h"

/*
 * Gives the journal a whole flash partition, in blocks of `block_size` bytes. Returns 0, what
 * flash_area_open() does, -EINVAL if a block is not a whole number of pages, or -ENOTSUP for flash
 * that writes more than 32 bytes at a time.
 */
int bulla_zephyr_flash(bulla_storage *storage, uint8_t partition_id, uint32_t block_size);

/* The uptime, counted from 1970 until bulla_zephyr_set_time() is called. */
void bulla_zephyr_clock(bulla_clock *clock);

/* Call it from the device's thread, with microseconds since 1970 UTC. */
void bulla_zephyr_set_time(int64_t now);

#ifdef CONFIG_BULLA_UART
#include <zephyr/sys/ring_buffer.h>

/* Its fields are private. */
typedef struct {
    const struct device *port;
    struct ring_buf in, out;
    uint8_t received[2 * BULLA_FRAME_DOWN_MAX], unsent[CONFIG_BULLA_UART_BUFFER_SIZE];
    uint8_t crc[4]; /* of the frame of which `queued` bytes have gone into the ring */
    size_t queued;
    bulla_slip_reader reader;
} bulla_zephyr_line;

/*
 * `port` must not be the console, and `line` must outlive the device. Returns 0, -ENODEV, or what
 * uart_irq_callback_user_data_set() does.
 */
int bulla_zephyr_uart(bulla_transport *transport, bulla_zephyr_line *line,
                      const struct device *port);
#endif

#ifdef CONFIG_BULLA_MQTT
#include <zephyr/kernel.h>
#include <zephyr/net/mqtt.h>

typedef struct {
    size_t size;
    uint8_t bytes[BULLA_FRAME_DOWN_MAX];
} bulla_zephyr_frame;

/* Set the first three fields. The rest are private. */
typedef struct {
    struct sockaddr_storage address;
    const char *hostname;  /* as in the broker's certificate */
    sec_tag_t credentials; /* the authority's certificate, and the device's certificate and key */

    struct mqtt_client client;
    char up[BULLA_TOPIC_SIZE], down[BULLA_TOPIC_SIZE];
    uint8_t rx[128], tx[128];
    uint16_t message_id;
    int error;
    atomic_t subscribed;
    struct k_fifo outbox;
    struct k_heap heap;
    uint64_t unsent[(CONFIG_BULLA_MQTT_MESSAGE_SIZE + 512) / 8]; /* with the heap's own needs */
    struct k_msgq inbox;
    bulla_zephyr_frame received[4];
    struct k_thread thread;
    K_KERNEL_STACK_MEMBER(stack, CONFIG_BULLA_MQTT_STACK_SIZE);
} bulla_zephyr_broker;

/*
 * Starts a thread of the lowest priority, which connects, reconnects and logs why it must. So call
 * it once, with a static `broker`. Returns 0, -EINVAL for a bad blob or no host name, or -EMSGSIZE
 * if the table has frames larger than CONFIG_BULLA_MQTT_MESSAGE_SIZE.
 */
int bulla_zephyr_mqtt(bulla_transport *transport, bulla_zephyr_broker *broker, const uint8_t *blob,
                      size_t blob_size);
#endif

#ifdef CONFIG_BULLA_SENSOR
#include <zephyr/drivers/sensor.h>

/*
 * Reads a channel of one value from the sample last fetched, for a column of `scale` decimals. It
 * rounds as PostgreSQL does. Returns 0, -EINVAL for a scale above 6, -ERANGE, or what
 * sensor_channel_get() does.
 */
int bulla_zephyr_reading(int32_t *number, const struct device *sensor, enum sensor_channel channel,
                         unsigned scale);
#endif

#endif
