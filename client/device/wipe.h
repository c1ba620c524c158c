#ifndef BULLA_DEVICE_WIPE_H
#define BULLA_DEVICE_WIPE_H

#include <stddef.h>

/*
 * Zeroes secrets a word at a time. libsodium wipes over 1 KB for each record, and the memset of a
 * small C library takes four instructions a byte.
 */
void bulla_wipe(void *bytes, size_t size);

#endif
