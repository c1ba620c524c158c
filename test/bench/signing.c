/* Signing and verifying one epoch's records, by chaining and one by one, for bench_sampling.py. */
#include <stdlib.h>
#include <string.h>

#include "bulla/host/sign.h"
#include "bulla/levels.h"

static uint8_t secret[BULLA_SECRET_KEY_SIZE];
static uint8_t signatures[BULLA_MAX_EPOCH_ROWS][BULLA_SIGNATURE_SIZE];
static bulla_seal seals[2];

void start(void)
{
    const uint8_t seed[BULLA_KEY_SIZE] = {1};

    if (!bulla_start())
        abort();
    bulla_signing_key(secret, seed);
}

static void digest(uint8_t out[BULLA_HASH_SIZE], const bulla_seal *seal, bulla_pack pack)
{
    bulla_merkle tree = {.count = 0};
    bulla_record record;

    while (bulla_pack_next(&record, &pack))
        bulla_digest_add(&tree, seal, &record);
    bulla_digest_final(out, &tree, seal->signing);
}

bool chained(const uint8_t *bytes, size_t size, uint8_t signing, bool verifying)
{
    bulla_seal *seal = &seals[signing];
    uint8_t hash[BULLA_HASH_SIZE];

    seal->signing = signing;
    digest(seal->digest, seal, (bulla_pack){bytes, size});
    if (verifying)
        return bulla_seal_verify(seal, secret + BULLA_KEY_SIZE) == BULLA_OK;
    bulla_seal_hash(hash, seal);
    bulla_sign(seal->signature, hash, secret);
    return true;
}

bool each(const uint8_t *bytes, size_t size, bool verifying)
{
    bulla_pack pack = {bytes, size};
    uint8_t hash[BULLA_HASH_SIZE];
    bulla_record record;

    for (size_t i = 0; i < BULLA_MAX_EPOCH_ROWS && bulla_pack_next(&record, &pack); i++) {
        bulla_record_hash(hash, record.seq, record.time, record.payload, record.size);
        if (!verifying)
            bulla_sign(signatures[i], hash, secret);
        else if (!bulla_signed(signatures[i], hash, secret + BULLA_KEY_SIZE))
            return false;
    }
    return true;
}
