/*
 * A thing: it publishes and subscribes through a gateway that cannot read its messages. See
 * docs/guides/fog.md.
 *
 * Nothing here allocates, sleeps or locks. Call it from one thread at a time, and never from a
 * hook.
 */
#ifndef BULLA_THING_H
#define BULLA_THING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/device.h"
#include "bulla/fog.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One topic that a thing publishes on. Callers may read the first four members. */
typedef struct {
    char topic[BULLA_FOG_TOPIC_SIZE];
    uint64_t next_seq;
    uint64_t taken; /* the gateway says that it has the message before this seq */
    bool refused;   /* and that the policy forbids it; a caller may clear this */
    bool open, prepared;
    uint32_t count;
    uint64_t used;
    bulla_fog_epoch epoch, next;
    uint8_t hash[BULLA_HASH_SIZE], key[BULLA_KEY_SIZE], next_key[BULLA_KEY_SIZE];
} bulla_outlet;

/* One sender's messages on one topic. It is private. */
typedef struct {
    char topic[BULLA_FOG_TOPIC_SIZE], name[BULLA_FOG_NAME_SIZE], peer[BULLA_FOG_NAME_SIZE];
    uint8_t public_key[BULLA_PUBLIC_KEY_SIZE], hash[BULLA_HASH_SIZE], key[BULLA_KEY_SIZE];
    uint8_t key_series[BULLA_FOG_SERIES_SIZE], taken_series[BULLA_FOG_SERIES_SIZE];
    int64_t newest, until;
    uint64_t next_seq, used;
} bulla_inlet;

/* All that it points to must outlive the thing, but for the credential. */
typedef struct {
    const uint8_t *credential; /* from `bulla fog add` */
    size_t credential_size;
    /* No two starts may share it, or keys repeat: random bytes, or a stored boot counter from 1. */
    uint8_t run[BULLA_FOG_ID_SIZE];
    bulla_transport transport; /* only `send` is called */
    bulla_clock clock;         /* it must be right to within the window, from the start */
    uint8_t *buffer;           /* for one frame; 512 bytes serve up to three filters */
    size_t buffer_size;
    bulla_outlet *outlets; /* one for each topic in use; the least recently used gives way */
    size_t outlet_count;
    bulla_inlet *inlets; /* likewise for each pair of a sender and a topic */
    size_t inlet_count;
    const char *const *filters;
    size_t filter_count;
    /*
     * No message of an earlier run was dated after this; 1 will do before the first. With 0, for a
     * board that stores nothing, a thing takes no message until one window after its start.
     */
    int64_t newest;
    uint32_t window_seconds; /* how far a message's time may be from the clock; 0 for 30 */
    uint32_t epoch_messages; /* under one key; 0 for 4096 */
} bulla_thing_config;

typedef enum {
    BULLA_THING_ALONE,    /* no gateway has answered */
    BULLA_THING_PENDING,  /* the gateway says that the request waits for the owner */
    BULLA_THING_DELEGATED /* the owner's proof has been checked */
} bulla_thing_state;

/* Callers may read the first two members. */
typedef struct {
    bulla_thing_state state;
    uint32_t denied; /* as in bulla_welcome */
    bulla_thing_config config;
    bulla_hello hello;
    uint8_t shared[BULLA_KEY_SIZE], scalar[BULLA_SCALAR_SIZE], stream[BULLA_KEY_SIZE];
    uint8_t secret_key[BULLA_SECRET_KEY_SIZE];
    bulla_permit permits[2]; /* checked, for the key that comes next: a thing's and its owner's */
    uint8_t wanted[BULLA_FOG_ID_SIZE];
    int64_t wanted_at, greeted_at, sent_at, floor;
    uint64_t draws, ticks;
    uint32_t pause_seconds;
    bool may_answer; /* one challenge for each hello, since signing is slow */
} bulla_thing;

/* It holds until the next call on the thing. */
typedef struct {
    const uint8_t *bytes; /* NULL if the frame gave no message */
    size_t size;
    const char *topic, *sender;
    const char *peer; /* the owner's name for the sender's owner; empty for its own things */
    int64_t time;
    uint64_t seq;
    uint64_t missed; /* of this sender and topic, since the last message that was taken */
    /* The sender began to count anew, so the end of its last run may be lost and not in `missed`.
     */
    bool restarted;
} bulla_message;

/*
 * Returns BULLA_OK; what bulla_credential_parse() does; BULLA_MALFORMED for a bad filter or a run
 * of zeros; BULLA_TOO_LARGE for too many filters, too small a buffer or filters with no inlet; or
 * BULLA_OUT_OF_RANGE for a clock that is not set, and so before 2025.
 */
BULLA_CHECKED bulla_status bulla_thing_init(bulla_thing *thing, const bulla_thing_config *config);

/* Greets the gateway when that is due, and wraps at most one key ahead of need. Call it often. */
void bulla_thing_poll(bulla_thing *thing);

/* Wraps a topic's next key now. Returns BULLA_OK, BULLA_MALFORMED, or BULLA_FULL with no outlet. */
BULLA_CHECKED bulla_status bulla_thing_prepare(bulla_thing *thing, const char *topic);

/*
 * Encrypts, signs and sends. Returns BULLA_OK; BULLA_NO_KEY until the thing is delegated;
 * BULLA_MALFORMED for the topic; BULLA_TOO_LARGE; BULLA_OUT_OF_RANGE for the clock; or BULLA_FULL
 * if the transport did not take it. `bytes` must not lie in the thing's buffer.
 */
BULLA_CHECKED bulla_status bulla_thing_publish(bulla_thing *thing, const char *topic,
                                               const uint8_t *bytes, size_t size);

/*
 * Takes a frame from the transport, and ignores one that is not for it. The frame must not lie in
 * the thing's buffer. Anything but BULLA_OK says why the frame was refused, and the thing goes on:
 *
 *   what bulla_frame_parse() returns, BULLA_MALFORMED or BULLA_TOO_LARGE
 *   BULLA_BAD_SIGNATURE  a forged proof, permit, epoch or message
 *   BULLA_FOREIGN        a topic that the sender has no permit for, or that matches no filter
 *   BULLA_WRONG_KEY      a key that is not the one that the sender committed to
 *   BULLA_OUT_OF_ORDER   a replay: it is no newer than one taken before, or than this run
 *   BULLA_OUT_OF_RANGE   a time outside the window, or after a permit's end
 */
BULLA_CHECKED bulla_status bulla_thing_receive(bulla_message *message, bulla_thing *thing,
                                               const uint8_t *frame, size_t size);

/* Wipes the keys and the buffer. */
void bulla_thing_close(bulla_thing *thing);

#ifdef __cplusplus
}
#endif

#endif
