/* The terms that a device makes itself. */
#ifndef BULLA_DEVICE_TERMS_H
#define BULLA_DEVICE_TERMS_H

#include "bulla/device.h"

/* The same on every processor, so that a host can say how much memory a board needs. */
size_t bulla_terms_memory_size(const bulla_provision *provision);

/* The most bytes that a record's terms take in its frame. */
size_t bulla_terms_frame_size(const bulla_provision *provision);

/* Derives the terms' keys for the writer's incarnation. */
void bulla_terms_open(bulla_device *device);

/* Returns the position after the terms. One that a value cannot have is left out. */
uint8_t *bulla_terms_put(uint8_t *out, bulla_device *device, uint64_t seq,
                         const bulla_value *values);

/* Overwrites the question. Returns false if it must not be answered. */
bool bulla_terms_answer(bulla_answer *answer, const bulla_device *device, uint8_t *question,
                        size_t size);

#endif
