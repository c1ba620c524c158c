/* A thing's life, and its side of the delegation flow. */
#include "thing.h"

#include <sodium/crypto_sign_ed25519.h>
#include <sodium/utils.h>

#define LONGEST_RETRY_SECONDS 8
#define HEARTBEAT_SECONDS 30
/* The start of 2025. A board's clock that is not set yet reads 1970, 2000 or the like. */
#define EARLIEST_START (1735689600 * SECOND)

bool bulla_thing_send(bulla_thing *thing, bulla_fog_kind kind, size_t size)
{
    const bulla_thing_config *config = &thing->config;

    size = bulla_frame_close(config->buffer, &thing->hello.request.address, (bulla_frame_kind)kind,
                             size);
    return config->transport.send(config->transport.context, config->buffer, size);
}

void bulla_thing_draw(uint8_t bytes[BULLA_KEY_SIZE], bulla_thing *thing)
{
    bulla_derive(bytes, thing->stream, "fog draw", (const uint8_t *)&thing->draws, 8);
    thing->draws++;
}

void bulla_thing_commit(uint8_t commitment[BULLA_COMMITMENT_SIZE],
                        const uint8_t key[BULLA_KEY_SIZE])
{
    uint8_t hash[BULLA_HASH_SIZE];

    bulla_hash(hash, BULLA_HASH_KEY, key, BULLA_KEY_SIZE);
    memcpy(commitment, hash, BULLA_COMMITMENT_SIZE);
}

static size_t hello_size(const bulla_thing_config *config)
{
    return sizeof(bulla_hello) + config->filter_count * BULLA_FOG_TOPIC_SIZE;
}

static bulla_status check_config(const bulla_thing_config *config, int64_t now)
{
    /* Replays are told by the time of the start, so it must be the true one. */
    if (!bulla_time_valid(now) || now < EARLIEST_START)
        return BULLA_OUT_OF_RANGE;
    if (sodium_is_zero(config->run, sizeof config->run))
        return BULLA_MALFORMED;
    if (config->filter_count > BULLA_FOG_MAX_FILTERS ||
        config->buffer_size < BULLA_FRAME_OVERHEAD + hello_size(config) ||
        (config->filter_count && !config->inlet_count))
        return BULLA_TOO_LARGE;
    for (size_t i = 0; i < config->filter_count; i++)
        if (!bulla_fog_topic_valid(config->filters[i], true))
            return BULLA_MALFORMED;
    return BULLA_OK;
}

static void wipe_lets(const bulla_thing_config *config)
{
    for (size_t i = 0; i < config->outlet_count; i++)
        sodium_memzero(&config->outlets[i], sizeof(bulla_outlet));
    for (size_t i = 0; i < config->inlet_count; i++)
        sodium_memzero(&config->inlets[i], sizeof(bulla_inlet));
}

static void take_keys(bulla_thing *thing, const bulla_credential *credential, int64_t now)
{
    bulla_request *request = &thing->hello.request;
    uint8_t secret[BULLA_KEY_SIZE], start[BULLA_FOG_ID_SIZE + 8];

    request->generation = credential->generation;
    request->address = credential->address;
    memcpy(request->name, credential->name, sizeof request->name);
    memcpy(request->owner, credential->owner, sizeof request->owner);
    memcpy(thing->shared, credential->shared, sizeof thing->shared);
    bulla_derive(secret, credential->seed, "fog signing", NULL, 0);
    crypto_sign_ed25519_seed_keypair(request->public_key, thing->secret_key, secret);
    bulla_derive(secret, credential->seed, "fog scalar", NULL, 0);
    bulla_scalar_from(thing->scalar, secret);
    put_le(put_bytes(start, thing->config.run, BULLA_FOG_ID_SIZE), (uint64_t)now, 8);
    bulla_derive(thing->stream, credential->seed, "fog run", start, sizeof start);
    bulla_thing_draw(secret, thing);
    memcpy(thing->hello.run, secret, sizeof thing->hello.run);
    bulla_request_close(request, thing->scalar, thing->shared);
}

bulla_status bulla_thing_init(bulla_thing *thing, const bulla_thing_config *config)
{
    const int64_t now = config->clock.now(config->clock.context);
    bulla_credential credential;
    bulla_status status = check_config(config, now);

    if (!status)
        status = bulla_credential_parse(&credential, config->credential, config->credential_size);
    if (!status) {
        const size_t longest = config->buffer_size - BULLA_FOG_OVERHEAD;

        *thing = (bulla_thing){.config = *config};
        thing->config.window_seconds = config->window_seconds ? config->window_seconds : 30;
        thing->config.epoch_messages = config->epoch_messages ? config->epoch_messages : 4096;
        thing->hello.longest = longest < BULLA_FOG_MAX_MESSAGE ? longest : BULLA_FOG_MAX_MESSAGE;
        thing->floor = config->newest > now ? config->newest : now;
        if (!config->newest)
            thing->floor = now + thing->config.window_seconds * SECOND;
        wipe_lets(config);
        take_keys(thing, &credential, now);
    }
    sodium_memzero(&credential, sizeof credential);
    return status;
}

static uint8_t *put_filters(uint8_t *at, const bulla_thing_config *config)
{
    memset(at, 0, config->filter_count * BULLA_FOG_TOPIC_SIZE);
    for (size_t i = 0; i < config->filter_count; i++, at += BULLA_FOG_TOPIC_SIZE)
        put_bytes(at, config->filters[i], strlen(config->filters[i]));
    return at;
}

static void greet(bulla_thing *thing, int64_t now)
{
    const bulla_thing_config *config = &thing->config;
    const uint32_t pause = thing->pause_seconds ? 2 * thing->pause_seconds : 1;

    thing->hello.welcomed = thing->state == BULLA_THING_DELEGATED;
    put_filters(put_bytes(body_of(thing), &thing->hello, sizeof thing->hello), config);
    if (bulla_thing_send(thing, BULLA_FOG_HELLO, hello_size(config))) {
        thing->greeted_at = now;
        thing->may_answer = true;
        thing->pause_seconds = pause < LONGEST_RETRY_SECONDS ? pause : LONGEST_RETRY_SECONDS;
    }
}

void bulla_thing_poll(bulla_thing *thing)
{
    const int64_t now = clock_of(thing);

    if (elapsed(thing->greeted_at, now, thing->pause_seconds))
        greet(thing, now);
    bulla_outlets_poll(thing);
}

static bulla_status hear_offer(bulla_thing *thing, const bulla_frame *frame)
{
    bulla_request *request = &thing->hello.request;

    if (frame->size != sizeof request->gateway)
        return BULLA_MALFORMED;
    if (!same_hash(request->gateway, frame->body)) {
        memcpy(request->gateway, frame->body, sizeof request->gateway);
        bulla_request_close(request, thing->scalar, thing->shared);
        thing->state = BULLA_THING_ALONE;
    }
    thing->pause_seconds = 0;
    return BULLA_OK;
}

_Static_assert(sizeof(bulla_greeting) + BULLA_SIGNATURE_SIZE <= sizeof(bulla_hello),
               "a buffer that holds a hello holds a greeting");

static bulla_status hear_challenge(bulla_thing *thing, const bulla_frame *frame)
{
    bulla_greeting greeting = {.longest = thing->hello.longest, .welcomed = thing->hello.welcomed};
    uint8_t hash[BULLA_HASH_SIZE], *body = body_of(thing);

    if (frame->size != sizeof greeting.challenge)
        return BULLA_MALFORMED;
    if (!thing->may_answer)
        return BULLA_OK;
    thing->may_answer = false;
    memcpy(greeting.challenge, frame->body, sizeof greeting.challenge);
    memcpy(greeting.run, thing->hello.run, sizeof greeting.run);
    uint8_t *end = put_filters(put_bytes(body, &greeting, sizeof greeting), &thing->config);
    const size_t size = (size_t)(end - body);

    bulla_greeting_hash(hash, body, size, thing->hello.request.gateway);
    crypto_sign_ed25519_detached(end, NULL, hash, sizeof hash, thing->secret_key);
    bulla_thing_send(thing, BULLA_FOG_GREETING, size + BULLA_SIGNATURE_SIZE);
    return BULLA_OK;
}

static bulla_status hear_welcome(bulla_thing *thing, const bulla_frame *frame)
{
    uint8_t proof[BULLA_HASH_SIZE];
    bulla_welcome welcome;

    if (frame->size != sizeof welcome)
        return BULLA_MALFORMED;
    memcpy(&welcome, frame->body, sizeof welcome);
    bulla_request_proof(proof, &thing->hello.request, thing->shared);
    if (sodium_memcmp(proof, welcome.proof, sizeof proof)) {
        /* Before any offer there is nothing to check it by: it may be meant for the last run. */
        const bool early = sodium_is_zero(thing->hello.request.gateway, BULLA_PUBLIC_KEY_SIZE);

        return early ? BULLA_OK : BULLA_BAD_SIGNATURE;
    }
    thing->state = BULLA_THING_DELEGATED;
    thing->denied = welcome.denied;
    thing->pause_seconds = HEARTBEAT_SECONDS;
    return BULLA_OK;
}

bulla_status bulla_thing_receive(bulla_message *message, bulla_thing *thing, const uint8_t *frame,
                                 size_t size)
{
    bulla_frame parsed;
    const bulla_status status = bulla_frame_parse(&parsed, frame, size);

    *message = (bulla_message){0};
    if (status ||
        memcmp(&parsed.address, &thing->hello.request.address, sizeof parsed.address) != 0)
        return status;
    switch (parsed.kind) {
    case BULLA_FOG_OFFER:
        return hear_offer(thing, &parsed);
    case BULLA_FOG_CHALLENGE:
        return hear_challenge(thing, &parsed);
    case BULLA_FOG_WELCOME:
        return hear_welcome(thing, &parsed);
    case BULLA_FOG_PENDING:
        if (thing->state == BULLA_THING_DELEGATED)
            thing->pause_seconds = LONGEST_RETRY_SECONDS;
        thing->state = BULLA_THING_PENDING;
        return BULLA_OK;
    case BULLA_FOG_WANT_DOWN:
    case BULLA_FOG_RECEIPT:
        return bulla_outlets_hear(thing, &parsed);
    case BULLA_FOG_PERMIT:
    case BULLA_FOG_KEY_DOWN:
    case BULLA_FOG_MESSAGE_DOWN:
        return bulla_inlets_hear(message, thing, &parsed);
    default:
        return BULLA_OK;
    }
}

void bulla_thing_close(bulla_thing *thing)
{
    wipe_lets(&thing->config);
    sodium_memzero(thing->config.buffer, thing->config.buffer_size);
    sodium_memzero(thing, sizeof *thing);
}
