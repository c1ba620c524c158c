#include <errno.h>
#include <zephyr/net/socket.h>
#include <zephyr/net/tls_credentials.h>

#include "transport.h"

#define TAG 1

/* Mbed TLS reads PEM only with a final zero. */
static const uint8_t authority[] = {
#include "ca.crt.inc"
    0};
static const uint8_t certificate[] = {
#include "device.crt.inc"
    0};
static const uint8_t key[] = {
#include "device.key.inc"
    0};

int open_transport(bulla_device_config *config)
{
    static bulla_zephyr_broker broker = {.hostname = CONFIG_SAMPLE_BROKER_HOSTNAME,
                                         .credentials = TAG};
    static uint8_t message[CONFIG_BULLA_MQTT_MESSAGE_SIZE];
    struct sockaddr_in *address = (struct sockaddr_in *)&broker.address;

    config->message = message;
    config->message_size = sizeof message;
    address->sin_family = AF_INET;
    address->sin_port = htons(8883);
    if (zsock_inet_pton(AF_INET, CONFIG_SAMPLE_BROKER_ADDRESS, &address->sin_addr) != 1 ||
        tls_credential_add(TAG, TLS_CREDENTIAL_CA_CERTIFICATE, authority, sizeof authority) ||
        tls_credential_add(TAG, TLS_CREDENTIAL_PUBLIC_CERTIFICATE, certificate,
                           sizeof certificate) ||
        tls_credential_add(TAG, TLS_CREDENTIAL_PRIVATE_KEY, key, sizeof key))
        return -EINVAL;
    return bulla_zephyr_mqtt(&config->transport, &broker, config->blob, config->blob_size);
}
