/* Publishing. */
#include <sodium/crypto_aead_chacha20poly1305.h>
#include <sodium/crypto_sign_ed25519.h>
#include <sodium/utils.h>

#include "thing.h"

_Static_assert(BULLA_FOG_OVERHEAD == BULLA_FRAME_OVERHEAD + sizeof(bulla_envelope) +
                                         BULLA_TAG_SIZE + BULLA_SIGNATURE_SIZE,
               "a message's frame");

static bulla_sender sender_of(const bulla_thing *thing)
{
    bulla_sender sender;

    bulla_request_sender(&sender, &thing->hello.request);
    return sender;
}

static bulla_status find(bulla_outlet **found, bulla_thing *thing, const char *topic)
{
    bulla_outlet *outlet = thing->config.outlets;

    if (!bulla_fog_topic_valid(topic, false))
        return BULLA_MALFORMED;
    if (!thing->config.outlet_count)
        return BULLA_FULL;
    for (size_t i = 1; i < thing->config.outlet_count && strcmp(outlet->topic, topic) != 0; i++) {
        bulla_outlet *other = &thing->config.outlets[i];

        if (other->used < outlet->used || strcmp(other->topic, topic) == 0)
            outlet = other;
    }
    if (strcmp(outlet->topic, topic) != 0) {
        sodium_memzero(outlet, sizeof *outlet);
        put_bytes((uint8_t *)outlet->topic, topic, strlen(topic));
    }
    outlet->used = ++thing->ticks;
    *found = outlet;
    return BULLA_OK;
}

/*
 * A series, drawn whenever seq starts from 0, then a count from a random start. Subscribers tell
 * by the series whether two epochs' seqs are of one count.
 */
static void next_nonce(uint8_t nonce[BULLA_FOG_ID_SIZE], bulla_thing *thing)
{
    uint8_t random[BULLA_KEY_SIZE], *count = nonce + BULLA_FOG_SERIES_SIZE;

    if (sodium_is_zero(nonce, BULLA_FOG_SERIES_SIZE)) {
        bulla_thing_draw(random, thing);
        put_bytes(put_bytes(nonce, SERIES_MARK, SERIES_MARK_SIZE), random,
                  BULLA_FOG_ID_SIZE - SERIES_MARK_SIZE);
    }
    put_le(count, load_le(count, 8) + 1, 8);
}

static bulla_status prepare(bulla_thing *thing, bulla_outlet *outlet)
{
    const bulla_sender sender = sender_of(thing);
    bulla_fog_epoch *next = &outlet->next;
    uint8_t random[BULLA_KEY_SIZE], base[BULLA_POINT_SIZE];

    if (outlet->prepared)
        return BULLA_OK;
    next_nonce(next->nonce, thing);
    memcpy(next->topic, outlet->topic, sizeof next->topic);
    bulla_fog_epoch_base(base, next, &sender);
    bulla_thing_draw(random, thing);
    const bulla_status status =
        bulla_wrap(outlet->next_key, next->wrapped, thing->scalar, base, random);

    bulla_thing_commit(next->commitment, outlet->next_key);
    sodium_memzero(random, sizeof random);
    outlet->prepared = !status;
    return status;
}

bulla_status bulla_thing_prepare(bulla_thing *thing, const char *topic)
{
    bulla_outlet *outlet;
    const bulla_status status = find(&outlet, thing, topic);

    return status ? status : prepare(thing, outlet);
}

void bulla_outlets_poll(bulla_thing *thing)
{
    for (size_t i = 0; i < thing->config.outlet_count; i++) {
        bulla_outlet *outlet = &thing->config.outlets[i];

        if (outlet->used && !outlet->prepared && !prepare(thing, outlet))
            return;
    }
}

static bool announce(bulla_thing *thing, const bulla_outlet *outlet)
{
    put_bytes(body_of(thing), &outlet->epoch, sizeof outlet->epoch);
    return bulla_thing_send(thing, BULLA_FOG_KEY, sizeof outlet->epoch);
}

static bulla_status open_epoch(bulla_thing *thing, bulla_outlet *outlet, int64_t time)
{
    const bulla_sender sender = sender_of(thing);
    const bulla_status status = prepare(thing, outlet);

    if (status)
        return status;
    outlet->epoch = outlet->next;
    outlet->epoch.time = time;
    memcpy(outlet->key, outlet->next_key, sizeof outlet->key);
    bulla_fog_epoch_hash(outlet->hash, &outlet->epoch, &sender);
    crypto_sign_ed25519_detached(outlet->epoch.signature, NULL, outlet->hash, sizeof outlet->hash,
                                 thing->secret_key);
    outlet->open = true;
    outlet->prepared = false;
    outlet->count = 0;
    return BULLA_OK;
}

/* Returns the size of the body. */
static size_t close_message(bulla_thing *thing, const bulla_outlet *outlet, int64_t time,
                            const uint8_t *bytes, size_t size)
{
    bulla_envelope envelope = {.seq = outlet->next_seq, .time = time};
    uint8_t nonce[NONCE_SIZE] = {0}, hash[BULLA_HASH_SIZE], *body = body_of(thing);

    memcpy(envelope.epoch, outlet->hash, sizeof envelope.epoch);
    put_le(nonce, (uint64_t)time, 8);
    crypto_aead_chacha20poly1305_ietf_encrypt(put_bytes(body, &envelope, sizeof envelope), NULL,
                                              bytes, size, NULL, 0, NULL, nonce, outlet->key);
    size += sizeof envelope + BULLA_TAG_SIZE;
    bulla_derive(hash, outlet->hash, "fog message", body, size);
    crypto_sign_ed25519_detached(body + size, NULL, hash, sizeof hash, thing->secret_key);
    return size + BULLA_SIGNATURE_SIZE;
}

/*
 * The time is the nonce, so under one key it rises even if the clock does not and the sending
 * fails. Subscribers would refuse a time that is far ahead, so there every key ends instead.
 */
static int64_t next_time(bulla_thing *thing, int64_t now)
{
    if (thing->sent_at > now + thing->config.window_seconds * SECOND) {
        for (size_t i = 0; i < thing->config.outlet_count; i++)
            thing->config.outlets[i].count = thing->config.epoch_messages;
    } else if (thing->sent_at >= now) {
        return ++thing->sent_at;
    }
    return thing->sent_at = now;
}

bulla_status bulla_thing_publish(bulla_thing *thing, const char *topic, const uint8_t *bytes,
                                 size_t size)
{
    const int64_t now = clock_of(thing);
    bulla_outlet *outlet;

    if (size > thing->hello.longest)
        return BULLA_TOO_LARGE;
    if (!bulla_time_valid(now))
        return BULLA_OUT_OF_RANGE;
    bulla_status status = find(&outlet, thing, topic);

    if (status || thing->state != BULLA_THING_DELEGATED)
        return status ? status : BULLA_NO_KEY;
    const int64_t time = next_time(thing, now);

    if (!outlet->open || outlet->count >= thing->config.epoch_messages ||
        elapsed(outlet->epoch.time, time, BULLA_FOG_EPOCH_SECONDS))
        status = open_epoch(thing, outlet, time);
    if (status)
        return status;
    if ((!outlet->count && !announce(thing, outlet)) ||
        !bulla_thing_send(thing, BULLA_FOG_MESSAGE,
                          close_message(thing, outlet, time, bytes, size)))
        return BULLA_FULL;
    outlet->count++;
    outlet->next_seq++;
    return BULLA_OK;
}

bulla_status bulla_outlets_hear(bulla_thing *thing, const bulla_frame *frame)
{
    const bool want = frame->kind == BULLA_FOG_WANT_DOWN;
    bulla_receipt receipt = {0};

    if (frame->size != (want ? sizeof(bulla_want) : sizeof receipt))
        return BULLA_MALFORMED;
    memcpy(&receipt, frame->body, frame->size);
    for (size_t i = 0; i < thing->config.outlet_count; i++) {
        bulla_outlet *outlet = &thing->config.outlets[i];

        if (!outlet->open || !same_id(outlet->hash, receipt.epoch))
            continue;
        if (want) {
            announce(thing, outlet);
        } else if (receipt.next_seq > outlet->taken && receipt.next_seq <= outlet->next_seq) {
            outlet->taken = receipt.next_seq;
            outlet->refused = receipt.refused;
        }
    }
    return BULLA_OK;
}
