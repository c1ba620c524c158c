/* Making packs of the records that a gateway has held. */
#ifndef BULLA_HOST_GATHER_H
#define BULLA_HOST_GATHER_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/pack.h"

/*
 * Takes the records before end_seq off `runs`, which is like a batch's body, and off `singles`,
 * which is like a pack. Each must be in order. Writes those from first_seq on as a pack, and
 * returns its size. A single record displaces a run's. `out` has room for the sizes of both.
 */
size_t bulla_pack_gather(uint8_t *out, bulla_pack *runs, bulla_pack *singles, uint64_t first_seq,
                         uint64_t end_seq);

#endif
