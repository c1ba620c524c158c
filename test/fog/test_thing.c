/* Wrapping, and two things with this program as their gateway, under the sanitizers. */
#include <sodium.h>
#include <string.h>

#include "bulla/thing.h"
#include "support/check.h"

typedef struct {
    bulla_thing thing;
    bulla_outlet outlets[2];
    bulla_inlet inlets[1];
    bulla_credential credential;
    uint8_t buffer[512], sent[5][512]; /* the last frame of each kind */
    size_t sizes[5];
    bool jammed;
} peer;

static peer roof, fan;
static uint8_t owner[32], owner_secret[64];
static int64_t moment = INT64_C(1750000000000000);

static int64_t now(void *context)
{
    (void)context;
    return moment;
}

static bool keep(void *context, const uint8_t *frame, size_t size)
{
    peer *self = context;

    memcpy(self->sent[frame[1] - BULLA_FOG_HELLO], frame, size);
    self->sizes[frame[1] - BULLA_FOG_HELLO] = size;
    return !self->jammed;
}

/* The frame is on the heap, so that reading past it is caught. */
static bulla_status tell(bulla_message *message, peer *to, int kind, const void *body, size_t size)
{
    uint8_t *frame = malloc(size + BULLA_FRAME_OVERHEAD);

    CHECK(frame);
    memcpy(frame + BULLA_FRAME_HEADER, body, size);
    size = bulla_frame_close(frame, &to->credential.address, (bulla_frame_kind)kind, size);
    const bulla_status status = bulla_thing_receive(message, &to->thing, frame, size);

    free(frame);
    return status;
}

static void start(peer *self, uint8_t number)
{
    static const char *const filters[] = {"air/+"};
    bulla_credential *credential = &self->credential;
    bulla_thing_config config = {.credential = (const uint8_t *)credential,
                                 .credential_size = sizeof *credential,
                                 .run = {1},
                                 .transport = {self, keep, NULL},
                                 .clock = {NULL, now},
                                 .buffer = self->buffer,
                                 .buffer_size = 300,
                                 .outlets = self->outlets,
                                 .outlet_count = 2,
                                 .inlets = self->inlets,
                                 .inlet_count = 1,
                                 .filters = filters,
                                 .filter_count = 1,
                                 .newest = 1};
    bulla_welcome welcome = {0};
    bulla_message message;

    *credential = (bulla_credential){
        .magic = "BFOG", .version = 1, .address.device = number, .name = "a", .seed = {number}};
    memcpy(credential->owner, owner, sizeof owner);
    CHECK(bulla_thing_init(&self->thing, &config) == BULLA_TOO_LARGE);
    config.buffer_size = sizeof self->buffer;
    config.run[0] = 0;
    CHECK(bulla_thing_init(&self->thing, &config) == BULLA_MALFORMED);
    config.run[0] = 1;
    CHECK(bulla_thing_init(&self->thing, &config) == BULLA_ALTERED);
    credential->crc = bulla_crc32(0, config.credential, sizeof *credential - 4);
    CHECK(!bulla_thing_init(&self->thing, &config));
    CHECK(bulla_thing_publish(&self->thing, "air/a", owner, 1) == BULLA_NO_KEY);
    bulla_request_proof(welcome.proof, &self->thing.hello.request, credential->shared);
    CHECK(!tell(&message, self, BULLA_FOG_WELCOME, &welcome, sizeof welcome));
}

static void test_wrapping(void)
{
    uint8_t a[32], b[32], delta[32], base[32], wrapped[32], moved[32], key[32], found[32];

    for (uint8_t i = 0; i < 8; i++) {
        bulla_scalar_from(a, (const uint8_t[32]){i});
        bulla_scalar_from(b, (const uint8_t[32]){i % 2});
        bulla_scalar_subtract(delta, b, a);
        bulla_wrap_base(base, &i, 1);
        CHECK(!bulla_wrap(key, wrapped, a, base, owner));
        CHECK(!bulla_rewrap(moved, wrapped, delta, base));
        CHECK(!bulla_unwrap(found, moved, b, base) && !memcmp(found, key, 32));
        CHECK(!bulla_unwrap(found, wrapped, b, base) && !memcmp(found, key, 32) == (i < 2));
        memset(wrapped, 0xff, sizeof wrapped);
        CHECK(bulla_rewrap(moved, wrapped, delta, base) == BULLA_MALFORMED);
        CHECK(bulla_unwrap(found, wrapped, a, base) == BULLA_MALFORMED);
    }
    CHECK(bulla_wrap(key, wrapped, (const uint8_t[32]){0}, base, owner) == BULLA_MALFORMED);
}

/* Hands the fan the roof's permit, and the key that it last announced. */
static void introduce(void)
{
    bulla_permit permit = {
        .version = 1, .role = BULLA_ROLE_THING, .until = INT64_MAX, .name = "a", .filter = "#"};
    bulla_sender sender;
    uint8_t hash[32], delta[32], base[32], body[sizeof(bulla_fog_epoch) + 32];
    bulla_fog_epoch epoch;
    bulla_message message;

    bulla_request_sender(&sender, &roof.thing.hello.request);
    memcpy(permit.public_key, roof.thing.hello.request.public_key, 32);
    bulla_permit_hash(hash, &permit, owner);
    crypto_sign_detached(permit.signature, NULL, hash, sizeof hash, owner_secret);
    CHECK(!tell(&message, &fan, BULLA_FOG_PERMIT, &permit, sizeof permit));
    memcpy(&epoch, roof.sent[1] + BULLA_FRAME_HEADER, sizeof epoch);
    memcpy(body, &epoch, sizeof epoch);
    bulla_fog_epoch_base(base, &epoch, &sender);
    bulla_scalar_subtract(delta, fan.thing.scalar, roof.thing.scalar);
    CHECK(!bulla_rewrap(body + sizeof epoch, epoch.wrapped, delta, base));
    CHECK(!tell(&message, &fan, BULLA_FOG_KEY_DOWN, body, sizeof body));
}

static bulla_status forward(bulla_message *message)
{
    return tell(message, &fan, BULLA_FOG_MESSAGE_DOWN, roof.sent[2] + BULLA_FRAME_HEADER,
                roof.sizes[2] - BULLA_FRAME_OVERHEAD);
}

static void test_every_size(void)
{
    static const char *const topics[] = {"air/a", "air/b", "air/c"};
    uint8_t text[375];
    bulla_message message;

    memset(text, 7, sizeof text);
    for (size_t size = 0; size < sizeof text; size++) {
        moment++;
        CHECK(!bulla_thing_publish(&roof.thing, topics[size / 50 % 3], text, size));
        if (size % 50 == 0)
            introduce();
        bulla_thing_poll(&roof.thing);
        CHECK(!forward(&message) && message.size == size && !memcmp(message.bytes, text, size));
        CHECK(!strcmp(message.topic, topics[size / 50 % 3]) && message.seq == size % 50);
    }
    CHECK(forward(&message) == BULLA_OUT_OF_ORDER && !message.bytes);
    CHECK(bulla_thing_publish(&roof.thing, "air/a", text, sizeof text) == BULLA_TOO_LARGE);
}

/* A frame that the transport refused may have been overheard, even with the clock stopped. */
static void test_no_nonce_repeats(void)
{
    const size_t at = BULLA_FRAME_HEADER + sizeof(bulla_envelope);
    uint8_t first[32];
    bulla_message message;

    roof.jammed = true;
    CHECK(bulla_thing_publish(&roof.thing, "air/b", owner, 32) == BULLA_FULL);
    memcpy(first, roof.sent[2] + at, sizeof first);
    roof.jammed = false;
    CHECK(!bulla_thing_publish(&roof.thing, "air/b", owner, 32));
    CHECK(memcmp(first, roof.sent[2] + at, sizeof first) != 0);
    CHECK(!forward(&message) && message.bytes && !message.missed);
}

static void test_one_answer_for_each_hello(void)
{
    const uint8_t challenge[BULLA_FOG_CHALLENGE_SIZE] = {7},
                  *body = fan.sent[4] + BULLA_FRAME_HEADER;
    const size_t size = sizeof(bulla_greeting) + BULLA_FOG_TOPIC_SIZE;
    uint8_t hash[32];
    bulla_message message;

    bulla_thing_poll(&fan.thing);
    CHECK(!tell(&message, &fan, BULLA_FOG_CHALLENGE, challenge, sizeof challenge));
    CHECK(!tell(&message, &fan, BULLA_FOG_CHALLENGE, owner, sizeof challenge));
    CHECK(fan.sizes[4] == BULLA_FRAME_OVERHEAD + size + 64 && !memcmp(body, challenge, 32));
    bulla_greeting_hash(hash, body, size, fan.thing.hello.request.gateway);
    CHECK(!crypto_sign_verify_detached(body + size, hash, 32, fan.thing.hello.request.public_key));
}

static void test_junk(void)
{
    uint64_t seed = 5;
    uint8_t body[600];
    bulla_message message;

    for (int kind = BULLA_FOG_OFFER; kind <= BULLA_FOG_ADMITTED + 1; kind++) {
        for (size_t size = 0; size < sizeof body; size++) {
            for (size_t i = 0; i < size; i++)
                body[i] = size % 2 && i < 16 ? fan.inlets->hash[i] : (uint8_t)next_random(&seed);
            CHECK(tell(&message, &fan, kind, body, size) <= BULLA_WRONG_KEY && !message.bytes);
        }
    }
}

int main(void)
{
    CHECK(sodium_init() >= 0);
    crypto_sign_seed_keypair(owner, owner_secret, (const uint8_t[32]){9});
    test_wrapping();
    start(&roof, 1);
    start(&fan, 2);
    test_every_size();
    test_no_nonce_repeats();
    test_one_answer_for_each_hello();
    test_junk();
    bulla_thing_close(&roof.thing);
    CHECK(sodium_is_zero((const uint8_t *)roof.outlets, sizeof roof.outlets));
    return 0;
}
