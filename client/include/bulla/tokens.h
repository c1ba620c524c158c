/*
 * Equality and order terms. Both are tokens: a value under deterministic authenticated encryption
 * (SIV), so equal values give equal tokens and a key holder can read one back.
 */
#ifndef BULLA_TOKENS_H
#define BULLA_TOKENS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/keys.h"
#include "bulla/status.h"

#define BULLA_TOKEN_VERSION 1
/* A longer value has no token: its term is left absent, and queries read its record instead. */
#define BULLA_TOKEN_MAX_VALUE 1023
#define BULLA_TOKEN_MAX_SIZE 1041

/* A value as bytes that memcmp orders as SQL does. `bytes` is NULL for SQL's NULL, the greatest. */
typedef struct {
    const uint8_t *bytes;
    size_t size;
} bulla_sortable;

/* An integer, a fixed-point number, a boolean, a date or a time, in `width` bytes (1 to 16). */
void bulla_sortable_integer(uint8_t *bytes, int64_t value, size_t width);

/* Either floating-point type. As in PostgreSQL, -0 is 0 and NaN is above infinity. */
void bulla_sortable_float(uint8_t bytes[8], double value);

/* `width` is the size of every value of the column, or 0 for text and bytea. */
typedef struct {
    uint8_t mac[BULLA_KEY_SIZE];
    uint8_t cipher[BULLA_KEY_SIZE];
    size_t width;
} bulla_token_key;

void bulla_token_key_init(bulla_token_key *key, const uint8_t column_key[BULLA_KEY_SIZE],
                          size_t width);

/* The size of the token of a value of `size` bytes (0 for NULL), or 0 if it has none. */
size_t bulla_token_size(const bulla_token_key *key, size_t size);

/* Writes bulla_token_size() bytes, and returns that size. */
size_t bulla_token_make(uint8_t *token, const bulla_token_key *key, bulla_sortable value);

/*
 * Decrypts in place, and leaves `value` pointing into `token`. Returns BULLA_OK, BULLA_MALFORMED,
 * BULLA_UNSUPPORTED or BULLA_ALTERED.
 */
BULLA_CHECKED bulla_status bulla_token_open(bulla_sortable *value, const bulla_token_key *key,
                                            uint8_t *token, size_t size);

/*
 * One round of placing `value`. `node` holds rising tokens, each after its size as two
 * little-endian bytes, and is overwritten. `below` becomes the number of them under `value`, and
 * `equal` says whether the next one is `value` itself. Returns what bulla_token_open does.
 */
BULLA_CHECKED bulla_status bulla_order_choose(size_t *below, bool *equal,
                                              const bulla_token_key *key, bulla_sortable value,
                                              uint8_t *node, size_t node_size);

#endif
