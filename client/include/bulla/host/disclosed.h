/*
 * Reading with the keys of single epochs and nodes, which a proof has disclosed.
 *
 * Such a key is held as a bulla_range_key of depth BULLA_DISCLOSED, whose path is that of
 * bulla_disclosed_path(). A bulla_keys has only such keys, in the order of their paths, or none.
 */
#ifndef BULLA_HOST_DISCLOSED_H
#define BULLA_HOST_DISCLOSED_H

#include <stdint.h>

#include "bulla/cipher.h"

#define BULLA_DISCLOSED 255

uint64_t bulla_disclosed_path(bulla_key_use use, uint32_t epoch, uint8_t height);

/* As bulla_epoch_key() and bulla_node_key(), for keys of either kind. */
BULLA_CHECKED bulla_status bulla_reader_epoch_key(uint8_t key[BULLA_KEY_SIZE],
                                                  const bulla_seal *seal, const bulla_keys *keys);
BULLA_CHECKED bulla_status bulla_reader_node_key(uint8_t key[BULLA_KEY_SIZE],
                                                 const bulla_node *node, const bulla_keys *keys,
                                                 int64_t epoch_length);

#endif
