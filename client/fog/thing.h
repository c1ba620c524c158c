/* What the parts of a thing share. */
#ifndef BULLA_FOG_THING_H
#define BULLA_FOG_THING_H

#include "../bytes.h"
#include "bulla/thing.h"

#define SECOND INT64_C(1000000)
#define NONCE_SIZE 12
/* It starts a series. The nonces of a sender of 0.1.0 are all random, and name none. */
#define SERIES_MARK "\xb5\x1a\x01"
#define SERIES_MARK_SIZE 3

static inline int64_t clock_of(const bulla_thing *thing)
{
    return thing->config.clock.now(thing->config.clock.context);
}

static inline uint8_t *body_of(const bulla_thing *thing)
{
    return thing->config.buffer + BULLA_FRAME_HEADER;
}

/* Also if the clock has gone back. */
static inline bool elapsed(int64_t since, int64_t now, int64_t seconds)
{
    return (uint64_t)now - (uint64_t)since >= (uint64_t)(seconds * SECOND);
}

static inline bool same_id(const uint8_t *a, const uint8_t *b)
{
    return memcmp(a, b, BULLA_FOG_ID_SIZE) == 0;
}

/* Sends the body that is in the buffer. */
bool bulla_thing_send(bulla_thing *thing, bulla_fog_kind kind, size_t size);

/* Bytes that no other draw of any run repeats. */
void bulla_thing_draw(uint8_t bytes[BULLA_KEY_SIZE], bulla_thing *thing);

void bulla_thing_commit(uint8_t commitment[BULLA_COMMITMENT_SIZE],
                        const uint8_t key[BULLA_KEY_SIZE]);

void bulla_outlets_poll(bulla_thing *thing);
bulla_status bulla_outlets_hear(bulla_thing *thing, const bulla_frame *frame);
bulla_status bulla_inlets_hear(bulla_message *message, bulla_thing *thing,
                               const bulla_frame *frame);

#endif
