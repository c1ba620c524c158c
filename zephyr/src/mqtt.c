#include <errno.h>
#include <string.h>
#include <zephyr/kernel.h>
#include <zephyr/net/socket.h>

#include "bulla/zephyr.h"

#define PACKETS_A_CALL 128
#define UNANSWERED_PINGS 2

static uint16_t next_id(bulla_zephyr_broker *broker)
{
    return broker->message_id = broker->message_id % UINT16_MAX + 1;
}

static struct mqtt_topic topic_of(const char *name)
{
    return (struct mqtt_topic){{(const uint8_t *)name, strlen(name)}, MQTT_QOS_1_AT_LEAST_ONCE};
}

static void subscribe(bulla_zephyr_broker *broker)
{
    struct mqtt_topic topic = topic_of(broker->down);
    const struct mqtt_subscription_list list = {&topic, 1, next_id(broker)};

    /* After a failure the connection never becomes usable, and is made again. */
    (void)mqtt_subscribe(&broker->client, &list);
}

/* The library reads nothing more until the whole payload has been taken, however long. */
static void take_message(bulla_zephyr_broker *broker, const struct mqtt_publish_param *message)
{
    const size_t size = message->message.payload.len;
    const struct mqtt_puback_param receipt = {.message_id = message->message_id};

    for (size_t done = 0; done < size; done += BULLA_FRAME_DOWN_MAX)
        if (mqtt_readall_publish_payload(&broker->client, broker->frame,
                                         MIN(size - done, BULLA_FRAME_DOWN_MAX)))
            return;
    if (message->message.topic.qos == MQTT_QOS_1_AT_LEAST_ONCE)
        (void)mqtt_publish_qos1_ack(&broker->client, &receipt);
    broker->frame_size = size <= BULLA_FRAME_DOWN_MAX ? size : 0;
}

static void on_event(struct mqtt_client *client, const struct mqtt_evt *event)
{
    bulla_zephyr_broker *broker = CONTAINER_OF(client, bulla_zephyr_broker, client);

    if (event->type == MQTT_EVT_DISCONNECT || event->result)
        broker->subscribed = broker->open = false;
    else if (event->type == MQTT_EVT_CONNACK)
        subscribe(broker);
    else if (event->type == MQTT_EVT_SUBACK)
        broker->subscribed = event->param.suback.return_codes.len == 1 &&
                             event->param.suback.return_codes.data[0] != MQTT_SUBACK_FAILURE;
    else if (event->type == MQTT_EVT_PUBLISH)
        take_message(broker, &event->param.publish);
}

static void reconnect(bulla_zephyr_broker *broker)
{
    (void)mqtt_abort(&broker->client);
    broker->subscribed = false;
    broker->open = mqtt_connect(&broker->client) == 0;
    broker->retry_at = k_uptime_get() + CONFIG_BULLA_MQTT_RETRY_MS;
}

static bool readable(const bulla_zephyr_broker *broker)
{
    struct zsock_pollfd watched = {broker->client.transport.tls.sock, ZSOCK_POLLIN, 0};

    return broker->open && zsock_poll(&watched, 1, 0) > 0;
}

static size_t receive_frame(void *context, uint8_t *frame)
{
    bulla_zephyr_broker *broker = context;

    if ((!broker->subscribed || broker->client.unacked_ping > UNANSWERED_PINGS) &&
        k_uptime_get() >= broker->retry_at)
        reconnect(broker);
    broker->frame = frame;
    broker->frame_size = 0;
    for (int count = 0; count < PACKETS_A_CALL && !broker->frame_size && readable(broker); count++)
        if (mqtt_input(&broker->client))
            broker->subscribed = broker->open = false;
    if (broker->subscribed)
        (void)mqtt_live(&broker->client);
    return broker->frame_size;
}

static bool send_frame(void *context, const uint8_t *frame, size_t size)
{
    bulla_zephyr_broker *broker = context;
    const struct mqtt_publish_param message = {
        .message = {topic_of(broker->up), {(uint8_t *)frame, size}}, .message_id = next_id(broker)};

    return broker->subscribed && mqtt_publish(&broker->client, &message) == 0;
}

int bulla_zephyr_mqtt(bulla_transport *transport, bulla_zephyr_broker *broker, const uint8_t *blob,
                      size_t blob_size)
{
    struct mqtt_client *client = &broker->client;
    bulla_provision provision;

    if (bulla_provision_parse(&provision, blob, blob_size))
        return -EINVAL;
    bulla_topic(broker->up, &provision.address, true);
    bulla_topic(broker->down, &provision.address, false);
    broker->subscribed = broker->open = false;
    broker->retry_at = 0;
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
    *transport = (bulla_transport){broker, send_frame, receive_frame};
    return 0;
}
