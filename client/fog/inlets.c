/* Subscribing. Nothing that a gateway says is believed without an owner's or sender's signature. */
#include <sodium/crypto_aead_chacha20poly1305.h>
#include <sodium/crypto_sign_ed25519.h>
#include <sodium/utils.h>

#include "thing.h"

/* The body is the sender's permit and, if it has another owner, ours for that owner. */
static bulla_status hear_permit(bulla_thing *thing, const bulla_frame *frame)
{
    const uint8_t *owner = thing->hello.request.owner;
    bulla_permit permits[2] = {0};
    bulla_status status = BULLA_OK;

    if (frame->size != sizeof permits && frame->size != sizeof permits[0])
        return BULLA_MALFORMED;
    memcpy(permits, frame->body, frame->size);
    if (permits[0].role && memcmp(permits, thing->permits, sizeof permits) == 0)
        return BULLA_OK;
    if (frame->size == sizeof permits) {
        status = bulla_permit_check(&permits[1], BULLA_ROLE_PEER, owner);
        owner = permits[1].public_key;
    }
    if (!status)
        status = bulla_permit_check(&permits[0], BULLA_ROLE_THING, owner);
    if (!status)
        memcpy(thing->permits, permits, sizeof permits);
    return status;
}

static bool permitted(const bulla_thing *thing, const char *topic)
{
    const bulla_permit *permits = thing->permits;
    bool wanted = false;

    for (size_t i = 0; i < thing->config.filter_count; i++)
        wanted |= bulla_fog_topics_meet(thing->config.filters[i], topic);
    return wanted && bulla_fog_topics_meet(permits[0].filter, topic) &&
           (!permits[1].role || bulla_fog_topics_meet(permits[1].filter, topic));
}

static bulla_inlet *inlet_for(bulla_thing *thing, const uint8_t *public_key, const char *topic)
{
    bulla_inlet *oldest = thing->config.inlets;

    for (size_t i = 0; i < thing->config.inlet_count; i++) {
        bulla_inlet *inlet = &thing->config.inlets[i];

        if (same_hash(inlet->public_key, public_key) && strcmp(inlet->topic, topic) == 0)
            return inlet;
        if (inlet->used < oldest->used)
            oldest = inlet;
    }
    /* What is forgotten of one sender raises the bar for all who come later. */
    if (oldest->used && oldest->newest > thing->floor)
        thing->floor = oldest->newest;
    *oldest = (bulla_inlet){.newest = thing->floor};
    memcpy(oldest->public_key, public_key, sizeof oldest->public_key);
    memcpy(oldest->topic, topic, sizeof oldest->topic);
    return oldest;
}

static void admit(bulla_thing *thing, const bulla_fog_epoch *epoch, const uint8_t *hash,
                  const uint8_t *key)
{
    const bulla_permit *permit = &thing->permits[0], *peer = &thing->permits[1];
    bulla_inlet *inlet = inlet_for(thing, permit->public_key, epoch->topic);

    memset(inlet->key_series, 0, sizeof inlet->key_series);
    if (memcmp(epoch->nonce, SERIES_MARK, SERIES_MARK_SIZE) == 0)
        memcpy(inlet->key_series, epoch->nonce, sizeof inlet->key_series);
    memcpy(inlet->name, permit->name, sizeof inlet->name);
    memcpy(inlet->peer, peer->name, sizeof inlet->peer);
    memcpy(inlet->hash, hash, sizeof inlet->hash);
    memcpy(inlet->key, key, sizeof inlet->key);
    inlet->until = peer->role && peer->until < permit->until ? peer->until : permit->until;
    inlet->used = ++thing->ticks;
}

/* The body is an epoch, then its key wrapped for this thing. */
static bulla_status hear_key(bulla_thing *thing, const bulla_frame *frame)
{
    const bulla_permit *permit = &thing->permits[0], *peer = &thing->permits[1];
    uint8_t hash[BULLA_HASH_SIZE], base[BULLA_POINT_SIZE], key[BULLA_KEY_SIZE];
    uint8_t commitment[BULLA_COMMITMENT_SIZE];
    bulla_sender sender = {.generation = permit->generation};
    bulla_fog_epoch epoch;

    if (frame->size != sizeof epoch + BULLA_POINT_SIZE)
        return BULLA_MALFORMED;
    if (!permit->role)
        return BULLA_FOREIGN;
    memcpy(&epoch, frame->body, sizeof epoch);
    memcpy(sender.owner, peer->role ? peer->public_key : thing->hello.request.owner,
           sizeof sender.owner);
    memcpy(sender.name, permit->name, sizeof sender.name);
    memcpy(sender.public_key, permit->public_key, sizeof sender.public_key);
    bulla_status status = bulla_fog_epoch_check(hash, &epoch, &sender);

    if (status || !permitted(thing, epoch.topic))
        return status ? status : BULLA_FOREIGN;
    bulla_fog_epoch_base(base, &epoch, &sender);
    status = bulla_unwrap(key, frame->body + sizeof epoch, thing->scalar, base);
    if (status)
        return status;
    bulla_thing_commit(commitment, key);
    if (sodium_memcmp(commitment, epoch.commitment, sizeof commitment))
        status = BULLA_WRONG_KEY;
    else
        admit(thing, &epoch, hash, key);
    sodium_memzero(key, sizeof key);
    return status;
}

static void ask_for_key(bulla_thing *thing, const bulla_envelope *envelope, int64_t now)
{
    if (same_id(thing->wanted, envelope->epoch) && !elapsed(thing->wanted_at, now, 2))
        return;
    memcpy(thing->wanted, envelope->epoch, sizeof thing->wanted);
    thing->wanted_at = now;
    put_bytes(body_of(thing), envelope, sizeof(bulla_want));
    bulla_thing_send(thing, BULLA_FOG_WANT, sizeof(bulla_want));
}

static bulla_status open_message(bulla_thing *thing, const bulla_inlet *inlet,
                                 const bulla_frame *frame, int64_t time, int64_t now)
{
    const int64_t window = thing->config.window_seconds * SECOND;
    const size_t size = frame->size - BULLA_SIGNATURE_SIZE;
    uint8_t nonce[NONCE_SIZE] = {0}, hash[BULLA_HASH_SIZE];

    bulla_derive(hash, inlet->hash, "fog message", frame->body, size);
    if (crypto_sign_ed25519_verify_detached(frame->body + size, hash, sizeof hash,
                                            inlet->public_key))
        return BULLA_BAD_SIGNATURE;
    if (!bulla_time_valid(now) || time < now - window || time > now + window ||
        time > inlet->until || now > inlet->until)
        return BULLA_OUT_OF_RANGE;
    if (time <= inlet->newest)
        return BULLA_OUT_OF_ORDER;
    put_le(nonce, (uint64_t)time, 8);
    return crypto_aead_chacha20poly1305_ietf_decrypt(
               thing->config.buffer, NULL, NULL, frame->body + sizeof(bulla_envelope),
               size - sizeof(bulla_envelope), NULL, 0, nonce, inlet->key)
               ? BULLA_MALFORMED
               : BULLA_OK;
}

static bulla_status hear_message(bulla_message *message, bulla_thing *thing,
                                 const bulla_frame *frame)
{
    const size_t overhead = BULLA_FOG_OVERHEAD - BULLA_FRAME_OVERHEAD;
    const int64_t now = clock_of(thing);
    bulla_inlet *inlet = NULL;
    bulla_envelope envelope;

    if (frame->size < overhead)
        return BULLA_MALFORMED;
    if (frame->size - overhead > thing->hello.longest)
        return BULLA_TOO_LARGE;
    memcpy(&envelope, frame->body, sizeof envelope);
    for (size_t i = 0; i < thing->config.inlet_count && !inlet; i++)
        if (thing->config.inlets[i].used && same_id(thing->config.inlets[i].hash, envelope.epoch))
            inlet = &thing->config.inlets[i];
    if (!inlet) {
        ask_for_key(thing, &envelope, now);
        return BULLA_OK;
    }
    const bulla_status status = open_message(thing, inlet, frame, envelope.time, now);

    if (status)
        return status;
    *message = (bulla_message){.bytes = thing->config.buffer,
                               .size = frame->size - overhead,
                               .topic = inlet->topic,
                               .sender = inlet->name,
                               .peer = inlet->peer,
                               .time = envelope.time,
                               .seq = envelope.seq};
    /* A sender that starts again counts from 0. */
    if (inlet->next_seq) {
        message->restarted =
            envelope.seq < inlet->next_seq ||
            memcmp(inlet->key_series, inlet->taken_series, sizeof inlet->key_series) != 0;
        message->missed = envelope.seq - (message->restarted ? 0 : inlet->next_seq);
    }
    memcpy(inlet->taken_series, inlet->key_series, sizeof inlet->taken_series);
    inlet->newest = envelope.time;
    inlet->next_seq = envelope.seq + 1;
    inlet->used = ++thing->ticks;
    return BULLA_OK;
}

bulla_status bulla_inlets_hear(bulla_message *message, bulla_thing *thing, const bulla_frame *frame)
{
    if (frame->kind == BULLA_FOG_MESSAGE_DOWN)
        return hear_message(message, thing, frame);
    return frame->kind == BULLA_FOG_PERMIT ? hear_permit(thing, frame) : hear_key(thing, frame);
}
