/* Sending the journal, and what comes back. */
#ifndef BULLA_DEVICE_LINK_H
#define BULLA_DEVICE_LINK_H

#include "bulla/device.h"

bulla_status bulla_link_open(bulla_device *device, const bulla_device_config *config);

/* Returns BULLA_OUT_OF_ORDER or BULLA_MISSING for an acknowledgement that it cannot follow. */
bulla_status bulla_link_receive(bulla_device *device, int64_t now);

bulla_status bulla_link_send(bulla_device *device, int64_t now);

#endif
