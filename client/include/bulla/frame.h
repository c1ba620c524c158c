/*
 * Frames: what devices and gateways say to each other. See docs/spec/frames.md.
 *
 * A frame is a header, a body and a CRC-32. The CRC finds accidents; only a seal proves anything.
 */
#ifndef BULLA_FRAME_H
#define BULLA_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/pack.h"

#define BULLA_FRAME_VERSION 1
#define BULLA_FRAME_HEADER 22
#define BULLA_FRAME_OVERHEAD 26
#define BULLA_FRAME_MAX 4194304
/* Of a frame sent to a device. */
#define BULLA_FRAME_DOWN_MAX 512
/* What a record's body holds before the payload, and a term before its bytes. */
#define BULLA_FRAME_RECORD_HEADER 24
#define BULLA_FRAME_TERM_HEADER 7
/*
 * Under a budget a record's body ends with its level, since the gateway lacks the salt. It has the
 * form of a term: number 0, scheme 5, and one byte. These are the 7 bytes before that one.
 */
#define BULLA_FRAME_LEVEL_MARK "\0\0\0\0\5\1\0"
#define BULLA_FRAME_LEVEL_SIZE 8
/* In a batch, each body comes after its kind (1 byte) and its size (4). */
#define BULLA_BATCH_HEADER 5
#define BULLA_COOKIE_SIZE 16
/* With the final zero. */
#define BULLA_TOPIC_SIZE 55

/* Kinds from 128 up travel to the device. */
typedef enum {
    BULLA_FRAME_RECORD = 1,
    BULLA_FRAME_NODE = 2,
    BULLA_FRAME_SEAL = 3,
    BULLA_FRAME_ANSWER = 4,
    BULLA_FRAME_BATCH = 5,
    BULLA_FRAME_ACK = 128,
    BULLA_FRAME_QUESTION = 129,
    BULLA_FRAME_ROUND = 130
} bulla_frame_kind;

/* The first byte of a term's bytes is its scheme's own version. */
typedef enum {
    BULLA_SCHEME_EQUALITY = 1,
    BULLA_SCHEME_ORDERED = 2,
    BULLA_SCHEME_PADDED = 3,
    BULLA_SCHEME_ELGAMAL = 4
} bulla_scheme;

typedef struct {
    uint8_t table[BULLA_UUID_SIZE];
    uint32_t device;
} bulla_address;

typedef struct {
    bulla_address address;
    uint8_t kind;
    const uint8_t *body;
    size_t size;
} bulla_frame;

/* zlib's CRC-32. Start with 0. */
uint32_t bulla_crc32(uint32_t crc, const uint8_t *bytes, size_t size);

/* Puts header and CRC around the body at out + BULLA_FRAME_HEADER. Returns the frame's size. */
size_t bulla_frame_close(uint8_t *out, const bulla_address *address, bulla_frame_kind kind,
                         size_t body_size);

/*
 * Checks size, CRC and version, but not the kind or the body. Returns BULLA_OK, BULLA_MALFORMED,
 * BULLA_TOO_LARGE, BULLA_ALTERED for a wrong CRC, or BULLA_UNSUPPORTED.
 */
BULLA_CHECKED bulla_status bulla_frame_parse(bulla_frame *frame, const uint8_t *bytes, size_t size);

/* The MQTT topic that a device publishes on if `up`, or else subscribes to. */
void bulla_topic(char topic[BULLA_TOPIC_SIZE], const bulla_address *address, bool up);

typedef struct {
    uint32_t id;
    uint8_t scheme;
    uint16_t size;
    const uint8_t *bytes;
} bulla_frame_term;

typedef struct {
    uint32_t epoch;
    bulla_record record;
    bulla_pack terms; /* read them with bulla_frame_next_term() */
} bulla_frame_record;

/* Reads a record frame and checks its terms' sizes. Returns BULLA_OK or BULLA_MALFORMED. */
BULLA_CHECKED bulla_status bulla_frame_read_record(bulla_frame_record *out,
                                                   const bulla_frame *frame);

/* Takes the first frame off a batch's body, but for its address. False if there is no whole one. */
BULLA_CHECKED bool bulla_frame_next(bulla_frame *frame, bulla_pack *batch);

/*
 * Takes a run off a batch's body: well-formed records with consecutive sequence numbers, whose
 * terms have the same numbers, schemes and sizes. Only its first may end past `limit` bytes.
 * Returns how many it has, which is 0 if the batch starts with anything else.
 */
size_t bulla_frame_next_run(bulla_pack *batch, size_t limit);

/* Takes the first term off a list. Returns false if there is no whole one. */
BULLA_CHECKED bool bulla_frame_next_term(bulla_frame_term *term, bulla_pack *terms);

/* These three structs are their bodies' wire formats. */
typedef struct {
    uint64_t next_seq;             /* every record before this one is committed, sealed or not */
    uint64_t epochs;               /* so many epochs are accepted and committed */
    uint8_t seal[BULLA_HASH_SIZE]; /* bulla_seal_hash() of the last of them, or zeros */
} bulla_ack;

/* Tokens follow, each after its size in two bytes: the one to place, then rising ones. */
typedef struct {
    uint8_t cookie[BULLA_COOKIE_SIZE];
    uint32_t term;
} bulla_question;

typedef struct {
    uint8_t cookie[BULLA_COOKIE_SIZE];
    uint32_t term;
    uint16_t below; /* how many of the rising tokens are under the one to place */
    uint16_t equal; /* 1 if the next is that token itself */
} bulla_answer;

/* A serial line carries frames as SLIP packets (RFC 1055). */
void bulla_slip_write(void (*put)(void *context, uint8_t byte), void *context, const uint8_t *frame,
                      size_t size);

/* Zeroed, it is between packets. */
typedef struct {
    uint8_t bytes[BULLA_FRAME_DOWN_MAX];
    uint16_t size;
    bool escaped, overflowed;
} bulla_slip_reader;

/* Returns 0, or the size of the packet in `bytes` that this byte ends. Long ones are dropped. */
size_t bulla_slip_read(bulla_slip_reader *reader, uint8_t byte);

#endif
