/*
 * A thread of its own connects, reads and writes, since each of those can block for many seconds.
 * The device's hooks only use two queues, and never wait.
 */
#include <errno.h>
#include <string.h>
#include <zephyr/kernel.h>
#include <zephyr/logging/log.h>
#include <zephyr/net/socket.h>

#include "bulla/zephyr.h"

LOG_MODULE_REGISTER(bulla_mqtt, CONFIG_BULLA_LOG_LEVEL);

#define PACKETS_A_TURN 32
#define UNANSWERED_PINGS 2
#define TURN_MS 100
#define PATIENCE_S 30

typedef struct {
    void *link; /* the FIFO's */
    size_t size;
    uint8_t bytes[];
} outgoing;

static uint16_t next_id(bulla_zephyr_broker *broker)
{
    return broker->message_id = broker->message_id % UINT16_MAX + 1;
}

static struct mqtt_topic topic_of(const char *name)
{
    return (struct mqtt_topic){{(const uint8_t *)name, strlen(name)}, MQTT_QOS_1_AT_LEAST_ONCE};
}

static int subscribe(bulla_zephyr_broker *broker)
{
    struct mqtt_topic topic = topic_of(broker->down);
    const struct mqtt_subscription_list list = {&topic, 1, next_id(broker)};

    return mqtt_subscribe(&broker->client, &list);
}

/* The library reads nothing more until the whole payload has been taken, however long. */
static int take_message(bulla_zephyr_broker *broker, const struct mqtt_publish_param *message)
{
    const size_t size = message->message.payload.len;
    const struct mqtt_puback_param receipt = {.message_id = message->message_id};
    bulla_zephyr_frame frame = {.size = size};

    for (size_t done = 0; done < size; done += sizeof frame.bytes) {
        const int error = mqtt_readall_publish_payload(&broker->client, frame.bytes,
                                                       MIN(size - done, sizeof frame.bytes));

        if (error)
            return error;
    }
    /* The newest acknowledgement says all that the older ones did. */
    while (size && size <= sizeof frame.bytes && k_msgq_put(&broker->inbox, &frame, K_NO_WAIT))
        k_msgq_purge(&broker->inbox);
    if (message->message.topic.qos == MQTT_QOS_1_AT_LEAST_ONCE)
        return mqtt_publish_qos1_ack(&broker->client, &receipt);
    return 0;
}

static int handle(bulla_zephyr_broker *broker, const struct mqtt_evt *event)
{
    switch (event->type) {
    case MQTT_EVT_CONNACK:
        if (!event->result)
            return subscribe(broker);
        LOG_ERR("the broker refused the connection with code %d", event->result);
        return -ECONNREFUSED;
    case MQTT_EVT_SUBACK:
        if (event->result || event->param.suback.return_codes.len != 1 ||
            event->param.suback.return_codes.data[0] == MQTT_SUBACK_FAILURE) {
            LOG_ERR("the broker refused the subscription to %s", broker->down);
            return -EACCES;
        }
        LOG_INF("connected to %s", broker->hostname);
        atomic_set(&broker->subscribed, true);
        return 0;
    case MQTT_EVT_PUBLISH:
        return event->result ? event->result : take_message(broker, &event->param.publish);
    case MQTT_EVT_DISCONNECT:
        return event->result ? event->result : -ENOTCONN;
    default:
        return event->result;
    }
}

static void on_event(struct mqtt_client *client, const struct mqtt_evt *event)
{
    bulla_zephyr_broker *broker = CONTAINER_OF(client, bulla_zephyr_broker, client);
    const int error = handle(broker, event);

    if (!broker->error)
        broker->error = error;
}

static int read_packets(bulla_zephyr_broker *broker)
{
    struct zsock_pollfd watched = {broker->client.transport.tls.sock, ZSOCK_POLLIN, 0};
    int error = 0;

    for (int count = 0; count < PACKETS_A_TURN && !error && !broker->error; count++) {
        const int ready = zsock_poll(&watched, 1, 0);

        if (ready <= 0)
            return ready ? -errno : 0;
        error = mqtt_input(&broker->client);
    }
    return broker->error ? broker->error : error;
}

static int publish_next(bulla_zephyr_broker *broker)
{
    outgoing *next = k_fifo_get(&broker->outbox, K_MSEC(TURN_MS));

    if (!next)
        return 0;
    const struct mqtt_publish_param message = {
        .message = {topic_of(broker->up), {next->bytes, next->size}},
        .message_id = next_id(broker)};
    const int error = mqtt_publish(&broker->client, &message);

    k_heap_free(&broker->heap, next);
    return error;
}

/* Returns why the connection ended. */
static int converse(bulla_zephyr_broker *broker)
{
    const struct zsock_timeval patience = {.tv_sec = PATIENCE_S};
    const int64_t deadline = k_uptime_get() + PATIENCE_S * MSEC_PER_SEC;
    const int socket = broker->client.transport.tls.sock;
    int error = 0;

    if (zsock_setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) ||
        zsock_setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience))
        LOG_WRN("the socket takes no timeouts: %s", strerror(errno));
    while (!error || error == -EAGAIN) {
        if ((error = read_packets(broker)) || (error = publish_next(broker)))
            break;
        if (broker->client.unacked_ping > UNANSWERED_PINGS ||
            (!atomic_get(&broker->subscribed) && k_uptime_get() > deadline))
            return -ETIMEDOUT;
        error = mqtt_live(&broker->client);
    }
    return error;
}

static const char *hint(int error)
{
    if (error == -ETIMEDOUT)
        return ": no answer, or a handshake longer than CONFIG_NET_SOCKETS_CONNECT_TIMEOUT";
    if (error == -ECONNABORTED)
        return ": the TLS handshake was cut off; check the authority, the host name and the key";
    return "";
}

static void run(void *context, void *unused, void *also_unused)
{
    bulla_zephyr_broker *broker = context;

    ARG_UNUSED(unused);
    ARG_UNUSED(also_unused);
    for (;; k_msleep(CONFIG_BULLA_MQTT_RETRY_MS)) {
        broker->error = 0;
        int error = mqtt_connect(&broker->client);

        if (error) {
            LOG_ERR("cannot connect to %s (%d, %s)%s", broker->hostname, error, strerror(-error),
                    hint(error));
            continue;
        }
        error = converse(broker);
        atomic_set(&broker->subscribed, false);
        LOG_ERR("lost %s (%d, %s)", broker->hostname, error, strerror(-error));
        (void)mqtt_abort(&broker->client);
        for (outgoing *stale; (stale = k_fifo_get(&broker->outbox, K_NO_WAIT));)
            k_heap_free(&broker->heap, stale);
    }
}

static size_t receive_frame(void *context, uint8_t *bytes)
{
    bulla_zephyr_broker *broker = context;
    bulla_zephyr_frame frame;

    if (k_msgq_get(&broker->inbox, &frame, K_NO_WAIT))
        return 0;
    memcpy(bytes, frame.bytes, frame.size);
    return frame.size;
}

static bool send_frame(void *context, const uint8_t *frame, size_t size)
{
    bulla_zephyr_broker *broker = context;

    if (!atomic_get(&broker->subscribed))
        return false;
    outgoing *message = k_heap_alloc(&broker->heap, sizeof *message + size, K_NO_WAIT);

    if (!message)
        return false;
    message->size = size;
    memcpy(message->bytes, frame, size);
    k_fifo_put(&broker->outbox, message);
    return true;
}

static void configure(bulla_zephyr_broker *broker)
{
    struct mqtt_client *client = &broker->client;

    mqtt_client_init(client);
    client->broker = &broker->address;
    client->evt_cb = on_event;
    client->client_id = (struct mqtt_utf8){(const uint8_t *)broker->up, strlen(broker->up)};
    client->protocol_version = MQTT_VERSION_3_1_1;
    /* The journal resends, so the broker need keep nothing for this device. */
    client->clean_session = 1;
    client->rx_buf = broker->rx;
    client->rx_buf_size = sizeof broker->rx;
    client->tx_buf = broker->tx;
    client->tx_buf_size = sizeof broker->tx;
    client->transport.type = MQTT_TRANSPORT_SECURE;
    client->transport.tls.config = (struct mqtt_sec_config){.peer_verify = TLS_PEER_VERIFY_REQUIRED,
                                                            .sec_tag_count = 1,
                                                            .sec_tag_list = &broker->credentials,
                                                            .hostname = broker->hostname};
}

int bulla_zephyr_mqtt(bulla_transport *transport, bulla_zephyr_broker *broker, const uint8_t *blob,
                      size_t blob_size)
{
    bulla_provision provision;
    bulla_needs needs;

    if (!broker->hostname || bulla_provision_parse(&provision, blob, blob_size) ||
        bulla_device_needs(&needs, blob, blob_size))
        return -EINVAL;
    if (needs.block_size > CONFIG_BULLA_MQTT_MESSAGE_SIZE)
        return -EMSGSIZE;
    bulla_topic(broker->up, &provision.address, true);
    bulla_topic(broker->down, &provision.address, false);
    configure(broker);
    atomic_set(&broker->subscribed, false);
    k_heap_init(&broker->heap, broker->unsent, sizeof broker->unsent);
    k_fifo_init(&broker->outbox);
    k_msgq_init(&broker->inbox, (char *)broker->received, sizeof *broker->received,
                ARRAY_SIZE(broker->received));
    k_thread_create(&broker->thread, broker->stack, K_KERNEL_STACK_SIZEOF(broker->stack), run,
                    broker, NULL, NULL, K_LOWEST_APPLICATION_THREAD_PRIO, 0, K_NO_WAIT);
    k_thread_name_set(&broker->thread, "bulla_mqtt");
    *transport = (bulla_transport){broker, send_frame, receive_frame};
    return 0;
}
