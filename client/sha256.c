#include "bulla/sha256.h"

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
