/*
 * A short pack is how a server stores a pack: without the 20 bytes before each record, which mostly
 * follow from the record before. Nothing signs this form. A reader lengthens it, and checks the
 * pack. See docs/spec/formats.md.
 */
#ifndef BULLA_HOST_SHORT_PACKS_H
#define BULLA_HOST_SHORT_PACKS_H

#include <stddef.h>
#include <stdint.h>

#include "bulla/pack.h"

/*
 * `out` has room for pack.size bytes. Returns how many it wrote, or 0 if the pack is to be stored
 * as it is: it would be no shorter, or is not consecutive records.
 */
size_t bulla_pack_shorten(uint8_t *out, bulla_pack pack);

/* The size of the pack that it stands for, which is under 2.25 times its own. 0 if it is none. */
size_t bulla_pack_long_size(bulla_pack stored);

/* Writes bulla_pack_long_size() bytes. */
void bulla_pack_lengthen(uint8_t *out, bulla_pack stored);

#endif
