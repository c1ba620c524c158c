/* A record's payload: its values at fixed sizes, then encrypted. See docs/spec/formats.md. */
#ifndef BULLA_RECORD_H
#define BULLA_RECORD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/keys.h"
#include "bulla/status.h"

#define BULLA_TAG_SIZE 16
#define BULLA_MAX_COLUMNS 250
#define BULLA_MAX_PAYLOAD 1048576

typedef enum {
    BULLA_EXACT,    /* a signed integer of 2, 4, 8 or 16 bytes, which summaries add up */
    BULLA_FIXED,    /* any other value of one size */
    BULLA_VARIABLE, /* text or bytes; its slot of size 4 holds the length */
    BULLA_FLOAT     /* IEEE 754 of 4 or 8 bytes, where summaries add it up; elsewhere it is FIXED */
} bulla_kind;

typedef struct {
    uint8_t kind;
    uint8_t size;
} bulla_column;

/* What the core knows of a table. `columns` leaves out the device and the time. */
typedef struct {
    const bulla_column *columns;
    int64_t epoch_length; /* microseconds */
    uint32_t filter_size; /* bytes; 0 unless the table's key is one of `columns` */
    uint16_t count;
    uint16_t key_column;
    uint8_t filter_height;
    uint8_t signing; /* as in a seal */
} bulla_layout;

/* `bytes` is NULL for SQL's NULL. Numbers are little-endian. */
typedef struct {
    const uint8_t *bytes;
    uint32_t size;
} bulla_value;

/* The size of the payload, tag included, that holds one value for each of the layout's columns. */
uint64_t bulla_payload_size(const bulla_layout *layout, const bulla_value *values);

/* Lays the values out in the `size` bytes that bulla_payload_size() asked for. */
void bulla_record_encode(uint8_t *payload, size_t size, const bulla_layout *layout,
                         const bulla_value *values);

/* Encrypts an encoded payload in place. */
void bulla_record_encrypt(uint8_t *payload, size_t size, const uint8_t key[BULLA_KEY_SIZE],
                          uint64_t seq, int64_t time);

/* Writes size - BULLA_TAG_SIZE bytes. Returns BULLA_OK, BULLA_MALFORMED or BULLA_ALTERED. */
BULLA_CHECKED bulla_status bulla_record_decrypt(uint8_t *plain, const uint8_t *payload, size_t size,
                                                const uint8_t key[BULLA_KEY_SIZE], uint64_t seq,
                                                int64_t time);

/* The same without checking the tag, for a payload and a key that a seal has vouched for. */
void bulla_record_decrypt_sealed(uint8_t *plain, const uint8_t *payload, size_t size,
                                 const uint8_t key[BULLA_KEY_SIZE], uint64_t seq);

typedef struct {
    const bulla_column *columns;
    const uint8_t *nulls, *slot, *variable;
    uint16_t next;
} bulla_fields;

/* Starts reading a decrypted payload of `size` bytes. Returns BULLA_OK or BULLA_MALFORMED. */
BULLA_CHECKED bulla_status bulla_fields_open(bulla_fields *fields, const bulla_layout *layout,
                                             const uint8_t *plain, size_t size);

/* Call once for each of the layout's columns, at most. */
bulla_value bulla_fields_next(bulla_fields *fields);

#endif
