#include "bulla/levels.h"

#include <sodium/crypto_shorthash_siphash24.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "bytes.h"

_Static_assert(BULLA_LEVELS <= BULLA_MERKLE_LEVELS, "GSC's chains fit in a tree's room");
_Static_assert(BULLA_DIGESTS_SIZE == BULLA_LEVELS * BULLA_HASH_SIZE, "a hash for each level");
_Static_assert(BULLA_COMMITMENT_SIZE == crypto_shorthash_siphash24_KEYBYTES, "a salt is a key");

static uint8_t leading_zeros(uint64_t hash)
{
    return (uint8_t)__builtin_clzll(hash | UINT64_C(1) << (64 - BULLA_LEVELS));
}

uint8_t bulla_level(uint32_t device, uint32_t epoch, uint64_t seq)
{
    const uint64_t position[2] = {(uint64_t)epoch << 32 | device, seq};

    return leading_zeros(XXH64(position, sizeof position, 0));
}

/* Under a budget a gateway sees the levels so far. A pseudorandom function hides the next. */
uint8_t bulla_seal_level(const bulla_seal *seal, uint64_t seq)
{
    uint64_t hash;

    if (!(seal->signing & BULLA_SIGNING_SALTED))
        return bulla_level(seal->device, seal->epoch, seq);
    crypto_shorthash_siphash24((uint8_t *)&hash, (const uint8_t *)&seq, sizeof seq,
                               seal->commitment);
    return leading_zeros(hash);
}

void bulla_chain_record(uint8_t digest[BULLA_HASH_SIZE], const bulla_record *record)
{
    uint8_t header[BULLA_HASH_SIZE + 16];

    put_le(put_le(put_bytes(header, digest, BULLA_HASH_SIZE), record->seq, 8),
           (uint64_t)record->time, 8);
    bulla_hash_joined(digest, BULLA_HASH_LINK, header, sizeof header, record->payload,
                      record->size);
}

size_t bulla_digest_trees(uint8_t signing)
{
    return (signing & ~BULLA_SIGNING_SALTED) == BULLA_SIGNING_BUDGET ? BULLA_LEVELS : 1;
}

uint8_t bulla_digest_add(bulla_merkle *trees, const bulla_seal *seal, const bulla_record *record)
{
    const uint8_t level = seal->signing ? bulla_seal_level(seal, record->seq) : 0;
    uint8_t hash[BULLA_HASH_SIZE];

    if (seal->signing & BULLA_SIGNING_GSC) {
        bulla_chain_record(trees->pending[level], record);
    } else {
        bulla_record_hash(hash, record->seq, record->time, record->payload, record->size);
        bulla_merkle_add(&trees[level], hash);
    }
    return level;
}

static void level_digest(uint8_t digest[BULLA_HASH_SIZE], const bulla_merkle *trees,
                         uint8_t signing, size_t level)
{
    if (signing & BULLA_SIGNING_GSC)
        memcpy(digest, trees->pending[level], BULLA_HASH_SIZE);
    else
        bulla_merkle_root(digest, &trees[level]);
}

void bulla_digest_levels(uint8_t digests[BULLA_DIGESTS_SIZE], const bulla_merkle *trees,
                         uint8_t signing)
{
    for (size_t level = 0; level < BULLA_LEVELS; level++)
        level_digest(digests + level * BULLA_HASH_SIZE, trees, signing, level);
}

void bulla_digest_final(uint8_t digest[BULLA_HASH_SIZE], const bulla_merkle *trees, uint8_t signing)
{
    bulla_hasher star;

    if (signing == BULLA_SIGNING_DTC || signing == BULLA_SIGNING_COLUMNAR) {
        bulla_merkle_root(digest, trees);
        return;
    }
    bulla_hash_init(&star, BULLA_HASH_STAR);
    for (size_t level = 0; level < BULLA_LEVELS; level++) {
        level_digest(digest, trees, signing, level);
        bulla_hash_update(&star, digest, BULLA_HASH_SIZE);
    }
    bulla_hash_final(digest, &star);
}
