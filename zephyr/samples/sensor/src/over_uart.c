#include "transport.h"

int open_transport(bulla_device_config *config)
{
    static bulla_zephyr_line line;

    return bulla_zephyr_uart(&config->transport, &line, DEVICE_DT_GET(DT_ALIAS(bulla_uart)));
}
