/*
 * What things, fog gateways and owners say to each other. See docs/spec/fog-protocol.md.
 *
 * The structs here are wire formats. Names and topics are padded with at least one zero.
 */
#ifndef BULLA_FOG_H
#define BULLA_FOG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/frame.h"
#include "bulla/record.h"
#include "bulla/wrap.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BULLA_FOG_VERSION 1
#define BULLA_FOG_NAME_SIZE 32
#define BULLA_FOG_TOPIC_SIZE 64
#define BULLA_FOG_ID_SIZE 16
#define BULLA_FOG_CHALLENGE_SIZE 32
/* So many bytes start the nonce of every epoch in which a topic's seq goes on from the last. */
#define BULLA_FOG_SERIES_SIZE 8
#define BULLA_FOG_MAX_FILTERS 16
#define BULLA_FOG_MAX_MESSAGE 65536
/* What a frame adds to a message. */
#define BULLA_FOG_OVERHEAD 138
/* An epoch takes no message later than this after its first. */
#define BULLA_FOG_EPOCH_SECONDS 600

/* Kinds of frame. Those from a gateway have 128 added. */
typedef enum {
    BULLA_FOG_HELLO = 32,
    BULLA_FOG_KEY = 33,
    BULLA_FOG_MESSAGE = 34,
    BULLA_FOG_WANT = 35,
    BULLA_FOG_GREETING = 36,
    BULLA_FOG_OFFER = 160,
    BULLA_FOG_KEY_DOWN = 161,
    BULLA_FOG_MESSAGE_DOWN = 162,
    BULLA_FOG_WANT_DOWN = 163,
    BULLA_FOG_WELCOME = 164,
    BULLA_FOG_PENDING = 165,
    BULLA_FOG_PERMIT = 166,
    BULLA_FOG_RECEIPT = 167,
    BULLA_FOG_CHALLENGE = 168,
    BULLA_FOG_ADMITTED = 169
} bulla_fog_kind;

/* All that one thing knows. */
typedef struct {
    uint8_t magic[4]; /* "BFOG" */
    uint32_t version;
    uint32_t generation;
    bulla_address address;
    char name[BULLA_FOG_NAME_SIZE];
    uint8_t owner[BULLA_PUBLIC_KEY_SIZE];
    uint8_t shared[BULLA_KEY_SIZE]; /* with the owner */
    uint8_t seed[BULLA_KEY_SIZE];   /* the thing's alone */
    uint32_t crc;
} bulla_credential;

/* The delegation request attestation: it gives the scalar to the owner, for one gateway. */
typedef struct {
    uint32_t generation;
    bulla_address address;
    char name[BULLA_FOG_NAME_SIZE];
    uint8_t owner[BULLA_PUBLIC_KEY_SIZE];
    uint8_t gateway[BULLA_PUBLIC_KEY_SIZE];
    uint8_t public_key[BULLA_PUBLIC_KEY_SIZE];
    uint8_t nonce[12];
    uint8_t box[48]; /* the scalar; all before the nonce is associated data */
} bulla_request;

/* Filters follow. */
typedef struct {
    uint8_t run[BULLA_FOG_ID_SIZE]; /* differs after each start */
    uint32_t longest;               /* message that the thing takes */
    uint32_t welcomed;              /* 1 if it has the proof already */
    bulla_request request;
} bulla_hello;

/* A hello that answers a gateway's challenge. Filters follow, and then the thing's signature. */
typedef struct {
    uint8_t challenge[BULLA_FOG_CHALLENGE_SIZE];
    uint8_t run[BULLA_FOG_ID_SIZE];
    uint32_t longest;
    uint32_t welcomed;
} bulla_greeting;

typedef struct {
    uint8_t proof[BULLA_HASH_SIZE];
    uint32_t denied; /* a bit for each filter that the policy lets nothing through */
} bulla_welcome;

typedef enum { BULLA_ROLE_THING = 1, BULLA_ROLE_PEER = 2 } bulla_role;

/* An owner's word that a thing's key, or the things of a peer, may publish on some topics. */
typedef struct {
    uint16_t version;
    uint16_t role;
    uint32_t generation; /* 0 for a peer */
    int64_t until;
    uint8_t public_key[BULLA_PUBLIC_KEY_SIZE];
    char name[BULLA_FOG_NAME_SIZE];
    char filter[BULLA_FOG_TOPIC_SIZE];
    uint8_t signature[BULLA_SIGNATURE_SIZE];
} bulla_permit;

/* A sender's announcement of an epoch of one topic. */
typedef struct {
    uint8_t nonce[BULLA_FOG_ID_SIZE];
    char topic[BULLA_FOG_TOPIC_SIZE];
    uint8_t wrapped[BULLA_POINT_SIZE];
    uint8_t commitment[BULLA_COMMITMENT_SIZE];
    int64_t time;
    uint8_t signature[BULLA_SIGNATURE_SIZE];
} bulla_fog_epoch;

/* It is the start of a message. The ciphertext, its tag and a signature follow. */
typedef struct {
    uint8_t epoch[BULLA_FOG_ID_SIZE]; /* the start of bulla_fog_epoch_hash() */
    uint64_t seq;
    int64_t time;
} bulla_envelope;

/* Asks for an epoch's key, and for its messages from `seq` on. */
typedef struct {
    uint8_t epoch[BULLA_FOG_ID_SIZE];
    uint64_t seq;
} bulla_want;

typedef struct {
    uint8_t epoch[BULLA_FOG_ID_SIZE];
    uint64_t next_seq;
    uint64_t refused; /* 1 if the policy does not let the thing publish there */
} bulla_receipt;

/*
 * A gateway multiplies whatever base a sender announces, so no two credentials may share one. An
 * address would not do: it passes to a thing's next generation.
 */
typedef struct {
    uint8_t owner[BULLA_PUBLIC_KEY_SIZE];
    uint32_t generation;
    char name[BULLA_FOG_NAME_SIZE];
    uint8_t public_key[BULLA_PUBLIC_KEY_SIZE];
} bulla_sender;

/*
 * A topic is 1 to 63 visible ASCII characters, in levels between slashes. In a filter, a level may
 * be + for any one level, and the last may be # for any number. It reads at most 64 bytes.
 */
bool bulla_fog_topic_valid(const char *topic, bool filter);

/* Whether some topic matches both. Each is a valid topic or filter. */
bool bulla_fog_topics_meet(const char *a, const char *b);

/* Returns BULLA_OK, BULLA_MALFORMED, BULLA_UNSUPPORTED, or BULLA_ALTERED for a wrong CRC. */
BULLA_CHECKED bulla_status bulla_credential_parse(bulla_credential *credential,
                                                  const uint8_t *bytes, size_t size);

/* Fills in the nonce and the box. The same inputs give the same bytes. */
void bulla_request_close(bulla_request *request, const uint8_t scalar[BULLA_SCALAR_SIZE],
                         const uint8_t shared[BULLA_KEY_SIZE]);

void bulla_request_sender(bulla_sender *sender, const bulla_request *request);

/* Returns BULLA_OK or BULLA_ALTERED. */
BULLA_CHECKED bulla_status bulla_request_open(uint8_t scalar[BULLA_SCALAR_SIZE],
                                              const bulla_request *request,
                                              const uint8_t shared[BULLA_KEY_SIZE]);

/* The proof that the owner granted this request. */
void bulla_request_proof(uint8_t proof[BULLA_HASH_SIZE], const bulla_request *request,
                         const uint8_t shared[BULLA_KEY_SIZE]);

/* What a thing signs, for a greeting with its filters. */
void bulla_greeting_hash(uint8_t hash[BULLA_HASH_SIZE], const uint8_t *greeting, size_t size,
                         const uint8_t gateway[BULLA_PUBLIC_KEY_SIZE]);

/* What the owner signs. */
void bulla_permit_hash(uint8_t hash[BULLA_HASH_SIZE], const bulla_permit *permit,
                       const uint8_t owner[BULLA_PUBLIC_KEY_SIZE]);

/*
 * Returns BULLA_OK, BULLA_UNSUPPORTED, BULLA_MALFORMED or BULLA_BAD_SIGNATURE. A name has 1 to 31
 * letters, digits and ._-, and starts with neither a dot nor a hyphen.
 */
BULLA_CHECKED bulla_status bulla_permit_check(const bulla_permit *permit, bulla_role role,
                                              const uint8_t owner[BULLA_PUBLIC_KEY_SIZE]);

/* The base of an epoch's wrapped key. It needs only the nonce and the topic. */
void bulla_fog_epoch_base(uint8_t base[BULLA_POINT_SIZE], const bulla_fog_epoch *epoch,
                          const bulla_sender *sender);

/* What the sender signs. */
void bulla_fog_epoch_hash(uint8_t hash[BULLA_HASH_SIZE], const bulla_fog_epoch *epoch,
                          const bulla_sender *sender);

/* Also gives the hash. Returns BULLA_OK, BULLA_MALFORMED or BULLA_BAD_SIGNATURE. */
BULLA_CHECKED bulla_status bulla_fog_epoch_check(uint8_t hash[BULLA_HASH_SIZE],
                                                 const bulla_fog_epoch *epoch,
                                                 const bulla_sender *sender);

#ifdef __cplusplus
}
#endif

#endif
