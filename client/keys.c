#include "bulla/keys.h"

#include <sodium/crypto_auth_hmacsha256.h>
#include <sodium/crypto_core_hchacha20.h>
#include <sodium/utils.h>

#include "bulla/sha256.h"
#include "bytes.h"

/* The first byte of HChaCha20's input under a range key; bulla_key_use has the others. */
#define STEP_DOWN 0

void bulla_derive(uint8_t key[BULLA_KEY_SIZE], const uint8_t parent[BULLA_KEY_SIZE],
                  const char *label, const uint8_t *context, size_t context_size)
{
    static const char domain[] = "bulla/1/";
    crypto_auth_hmacsha256_state mac;

    crypto_auth_hmacsha256_init(&mac, parent, BULLA_KEY_SIZE);
    crypto_auth_hmacsha256_update(&mac, (const uint8_t *)domain, sizeof domain - 1);
    crypto_auth_hmacsha256_update(&mac, (const uint8_t *)label, strlen(label) + 1);
    crypto_auth_hmacsha256_update(&mac, context, context_size);
    crypto_auth_hmacsha256_final(&mac, key);
    sodium_memzero(&mac, sizeof mac);
}

int64_t bulla_period(int64_t time, int64_t epoch_length)
{
    return time / epoch_length - (time % epoch_length < 0);
}

/* Flipping the sign bit keeps the order of periods, so a span of time is a span of paths. */
static uint64_t path_of(int64_t period)
{
    return (uint64_t)period ^ (UINT64_C(1) << 63);
}

static uint8_t shared_digits(uint64_t a, uint64_t b)
{
    return a == b ? BULLA_RANGE_DEPTH : (uint8_t)(__builtin_clzll(a ^ b) / 4);
}

void bulla_range_root(bulla_range_key *root, const uint8_t device_key[BULLA_KEY_SIZE],
                      uint32_t generation)
{
    *root = (bulla_range_key){.generation = generation};
    bulla_derive(root->key, device_key, "ranges", NULL, 0);
}

static void descend(bulla_range_key *range, uint64_t path, uint8_t depth)
{
    for (; range->depth < depth; range->depth++) {
        const uint8_t input[16] = {STEP_DOWN, (path >> (60 - 4 * range->depth)) & 15};

        crypto_core_hchacha20(range->key, input, range->key, NULL);
    }
    range->path = depth ? path >> (64 - 4 * depth) << (64 - 4 * depth) : 0;
}

bulla_status bulla_range_find(bulla_range_key *range, const bulla_keys *keys, uint32_t generation,
                              int64_t first, int64_t last)
{
    const uint64_t path = path_of(first);
    const uint8_t depth = shared_digits(path, path_of(last));

    for (size_t i = 0; i < keys->count; i++) {
        const bulla_range_key *held = &keys->ranges[i];

        if (held->generation == generation && held->depth <= depth &&
            held->depth <= shared_digits(held->path, path)) {
            *range = *held;
            descend(range, path, depth);
            return BULLA_OK;
        }
    }
    return BULLA_NO_KEY;
}

void bulla_leaf_key(uint8_t key[BULLA_KEY_SIZE], uint8_t commitment[BULLA_COMMITMENT_SIZE],
                    const bulla_range_key *range, bulla_key_use use,
                    const uint8_t incarnation[BULLA_INCARNATION_SIZE], uint64_t epoch,
                    uint8_t height)
{
    uint8_t input[16] = {(uint8_t)use, height};
    uint8_t hash[BULLA_HASH_SIZE];

    put_le(input + 8, epoch, 8);
    crypto_core_hchacha20(key, input, range->key, NULL);
    crypto_core_hchacha20(key, incarnation, key, NULL);
    bulla_hash(hash, BULLA_HASH_KEY, key, BULLA_KEY_SIZE);
    memcpy(commitment, hash, BULLA_COMMITMENT_SIZE);
}
