/* SHA-256 from libsodium, or from OpenSSL where BULLA_OPENSSL is defined. */
#ifndef BULLA_SHA256_H
#define BULLA_SHA256_H

#include <stddef.h>
#include <stdint.h>

#define BULLA_HASH_SIZE 32

/* The first byte of everything that Bulla hashes, so that no two uses can be confused. */
typedef enum {
    BULLA_HASH_RECORD = 0,
    BULLA_HASH_PAIR = 1,
    BULLA_HASH_NODE = 2,
    BULLA_HASH_PEAKS = 3,
    BULLA_HASH_EPOCH = 4,
    BULLA_HASH_SEAL = 5,
    BULLA_HASH_PART = 6,
    BULLA_HASH_MANIFEST = 7,
    BULLA_HASH_KEY = 8,
    BULLA_HASH_LINK = 16,
    BULLA_HASH_STAR = 17,
    BULLA_HASH_BLOCK = 18
} bulla_hash_use;

typedef struct {
    uint64_t opaque[14];
} bulla_hasher;

void bulla_hash_init(bulla_hasher *hasher, bulla_hash_use use);
void bulla_hash_update(bulla_hasher *hasher, const uint8_t *bytes, size_t size);
void bulla_hash_final(uint8_t hash[BULLA_HASH_SIZE], bulla_hasher *hasher);

/* SHA-256(use || bytes). */
void bulla_hash(uint8_t hash[BULLA_HASH_SIZE], bulla_hash_use use, const uint8_t *bytes,
                size_t size);

/* SHA-256(use || head || tail), for what is hashed once a record. `hash` may be an input. */
void bulla_hash_joined(uint8_t hash[BULLA_HASH_SIZE], bulla_hash_use use, const uint8_t *head,
                       size_t head_size, const uint8_t *tail, size_t tail_size);

#endif
