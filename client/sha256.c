#include "bulla/sha256.h"

#ifdef BULLA_OPENSSL
/* EVP's dispatch and allocation would cost more than hashing a record does. */
#undef OPENSSL_API_COMPAT
#define OPENSSL_API_COMPAT 0x10101000L
#include <openssl/sha.h>
#include <string.h>
typedef SHA256_CTX state;
#define INIT(s) SHA256_Init(s)
#define UPDATE(s, bytes, size) SHA256_Update(s, bytes, size)
#define FINAL(s, hash) SHA256_Final(hash, s)
#else
#include <sodium/crypto_hash_sha256.h>
typedef crypto_hash_sha256_state state;
#define INIT(s) crypto_hash_sha256_init(s)
#define UPDATE(s, bytes, size) crypto_hash_sha256_update(s, bytes, size)
#define FINAL(s, hash) crypto_hash_sha256_final(s, hash)
#endif

_Static_assert(sizeof(state) <= sizeof(bulla_hasher), "bulla_hasher holds the library's state");

void bulla_hash_init(bulla_hasher *hasher, bulla_hash_use use)
{
    const uint8_t prefix = (uint8_t)use;

    INIT((state *)hasher);
    UPDATE((state *)hasher, &prefix, 1);
}

void bulla_hash_update(bulla_hasher *hasher, const uint8_t *bytes, size_t size)
{
    UPDATE((state *)hasher, bytes, size);
}

void bulla_hash_final(uint8_t hash[BULLA_HASH_SIZE], bulla_hasher *hasher)
{
    FINAL((state *)hasher, hash);
}

void bulla_hash(uint8_t hash[BULLA_HASH_SIZE], bulla_hash_use use, const uint8_t *bytes,
                size_t size)
{
    bulla_hasher hasher;

    bulla_hash_init(&hasher, use);
    bulla_hash_update(&hasher, bytes, size);
    bulla_hash_final(hash, &hasher);
}

void bulla_hash_joined(uint8_t hash[BULLA_HASH_SIZE], bulla_hash_use use, const uint8_t *head,
                       size_t head_size, const uint8_t *tail, size_t tail_size)
{
    bulla_hasher hasher;

#ifdef BULLA_OPENSSL
    /* OpenSSL is a sixth faster on a short message that it gets padded and in one piece. */
    uint8_t blocks[4 * SHA256_CBLOCK];
    const size_t size = 1 + head_size + tail_size;
    const size_t padded = (size + 8 + SHA256_CBLOCK) / SHA256_CBLOCK * SHA256_CBLOCK;

    if (tail_size < sizeof blocks && padded <= sizeof blocks) {
        const uint64_t bits = __builtin_bswap64(8 * size);
        state sha;

        memset(blocks, 0, sizeof blocks);
        blocks[0] = (uint8_t)use;
        memcpy(blocks + 1, head, head_size);
        memcpy(blocks + 1 + head_size, tail, tail_size);
        blocks[size] = 0x80;
        memcpy(blocks + padded - sizeof bits, &bits, sizeof bits);
        INIT(&sha);
        UPDATE(&sha, blocks, padded);
        for (size_t i = 0; i < 8; i++)
            sha.h[i] = __builtin_bswap32(sha.h[i]);
        memcpy(hash, sha.h, BULLA_HASH_SIZE);
        return;
    }
#endif
    bulla_hash_init(&hasher, use);
    bulla_hash_update(&hasher, head, head_size);
    bulla_hash_update(&hasher, tail, tail_size);
    bulla_hash_final(hash, &hasher);
}
