/* The keys of epochs and nodes, and the encryption of a node's parts. */
#ifndef BULLA_CIPHER_H
#define BULLA_CIPHER_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/history.h"

typedef enum { BULLA_PART_SUMMARY = 0, BULLA_PART_FILTER = 1 } bulla_part;

/* These two derive a key and set the commitment to it. They return BULLA_OK or BULLA_NO_KEY. */
BULLA_CHECKED bulla_status bulla_epoch_commit(uint8_t key[BULLA_KEY_SIZE], bulla_seal *seal,
                                              const bulla_keys *keys);
BULLA_CHECKED bulla_status bulla_node_commit(uint8_t key[BULLA_KEY_SIZE], bulla_node *node,
                                             const bulla_keys *keys, int64_t epoch_length);

/* These two compare with the commitment instead, and may also return BULLA_WRONG_KEY. */
BULLA_CHECKED bulla_status bulla_epoch_key(uint8_t key[BULLA_KEY_SIZE], const bulla_seal *seal,
                                           const bulla_keys *keys);
BULLA_CHECKED bulla_status bulla_node_key(uint8_t key[BULLA_KEY_SIZE], const bulla_node *node,
                                          const bulla_keys *keys, int64_t epoch_length);

/* Encrypts or decrypts. The hash in the node authenticates the ciphertext. */
void bulla_part_xor(uint8_t *out, const uint8_t *in, size_t size, const uint8_t key[BULLA_KEY_SIZE],
                    bulla_part part);

#endif
