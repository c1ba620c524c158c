#ifndef SAMPLE_TRANSPORT_H
#define SAMPLE_TRANSPORT_H

#include "bulla/zephyr.h"

/* Sets the transport of a configuration that has its blob. Returns 0 or a negative errno. */
int open_transport(bulla_device_config *config);

#endif
