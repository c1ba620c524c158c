#include "bulla/sha256.h"

#include "bytes.h"

#define BLOCK ((size_t)64)

#ifdef BULLA_OPENSSL
/* EVP's dispatch and allocation would cost more than hashing a record does. */
#undef OPENSSL_API_COMPAT
#define OPENSSL_API_COMPAT 0x10101000L
#include <openssl/sha.h>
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

#ifdef BULLA_OPENSSL
/* OpenSSL is a sixth faster on a short message that it gets padded and in one piece. */
#define SHORT_BLOCKS 4
#define COPY(out, bytes, size) memcpy(out, bytes, size)
#define ZERO(out, size) memset(out, 0, size)
#define WORDS(s) (s)->h
#define ABSORB(s, blocks, size) UPDATE(s, blocks, size)
#elif defined(BULLA_SODIUM_SOURCE)
/* On a board, libsodium's buffering, padding and wiping cost most of a block's hashing. */
#include "device/wipe.h"
#define SHORT_BLOCKS 2
#define ZERO(out, size) bulla_wipe(out, size)
#define WORDS(s) (s)->state

static void COPY(uint8_t *out, const uint8_t *bytes, size_t size)
{
    for (; size >= 8; size -= 8, bytes += 8)
        out = put_le(out, load_le(bytes, 8), 8);
    while (size--)
        *out++ = *bytes++;
}

/* It would copy the first block to its buffer a byte at a time, so it is left one byte to copy. */
static void ABSORB(state *sha, const uint8_t *blocks, size_t size)
{
    COPY(sha->buf, blocks, BLOCK);
    sha->count = 8 * (BLOCK - 1);
    UPDATE(sha, blocks + BLOCK - 1, size - (BLOCK - 1));
}
#endif

void bulla_hash_joined(uint8_t hash[BULLA_HASH_SIZE], bulla_hash_use use, const uint8_t *head,
                       size_t head_size, const uint8_t *tail, size_t tail_size)
{
    bulla_hasher hasher;

#ifdef SHORT_BLOCKS
    _Alignas(8) uint8_t blocks[SHORT_BLOCKS * BLOCK];
    const size_t size = 1 + head_size + tail_size, padded = (size + 8 + BLOCK) / BLOCK * BLOCK;

    if (tail_size < sizeof blocks && padded <= sizeof blocks) {
        state sha;

        ZERO(blocks, sizeof blocks);
        blocks[0] = (uint8_t)use;
        COPY(blocks + 1, head, head_size);
        COPY(blocks + 1 + head_size, tail, tail_size);
        blocks[size] = 0x80;
        put_le(blocks + padded - 8, __builtin_bswap64(8 * size), 8);
        INIT(&sha);
        ABSORB(&sha, blocks, padded);
        for (size_t i = 0; i < 8; i++)
            put_le(hash + 4 * i, __builtin_bswap32(WORDS(&sha)[i]), 4);
        return;
    }
#endif
    bulla_hash_init(&hasher, use);
    bulla_hash_update(&hasher, head, head_size);
    bulla_hash_update(&hasher, tail, tail_size);
    bulla_hash_final(hash, &hasher);
}
