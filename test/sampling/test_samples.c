/* Samples in the core: they are uniform, their proofs check, and no changed byte does. */
#include <string.h>

#include "bulla/host/sample.h"
#include "support/check.h"

#define MOST 300
#define PAYLOAD 16
#define RECORD (BULLA_PACK_HEADER + PAYLOAD)
/* The 99.9th percentiles of chi-square, by degrees of freedom. */
#define CHI_9 27.9
#define CHI_12 32.9
#define CHI_16 39.3

static bulla_sampler sampler;

static double deviation(double seen, double expected)
{
    return (seen - expected) * (seen - expected) / expected;
}

static void test_levels_are_geometric(uint8_t signing)
{
    double counts[BULLA_LEVELS] = {0}, chi = 0;

    for (uint32_t i = 0; i < 1U << 20; i++) {
        const bulla_seal seal = {.signing = signing,
                                 .device = i % 16,
                                 .epoch = i / 4096,
                                 .commitment = {i % 16, i / 4096}};

        counts[bulla_seal_level(&seal, i / 16)]++;
    }
    for (unsigned level = 0; level < BULLA_LEVELS; level++)
        chi += deviation(counts[level], 1U << (level < 16 ? 19 - level : 4));
    CHECK(chi < CHI_16);
}

/* Every pair of 5 records is as likely as any other, and a tiny epoch gets the exact rate. */
static void test_permutations_are_uniform(void)
{
    bulla_seal seal = {.rows = 5};
    double subsets[32] = {0}, singles[13] = {0}, chi = 0;

    for (uint64_t seed = 0; seed < 10000; seed++) {
        unsigned subset = 0;

        bulla_sample_plan(&sampler, BULLA_SIGNING_DTC, 40, 0, seed);
        CHECK(bulla_sample_choose(&sampler, &seal) == 2);
        for (unsigned i = 0; i < 5; i++)
            subset |= (unsigned)sampler.chosen[i] << i;
        subsets[subset]++;
    }
    for (unsigned subset = 0; subset < 32; subset++)
        chi += __builtin_popcount(subset) == 2 ? deviation(subsets[subset], 1000) : 0;
    CHECK(chi < CHI_9);
    seal.rows = 12;
    bulla_sample_plan(&sampler, BULLA_SIGNING_DTC, 5, 0, 1);
    for (seal.epoch = 0; seal.epoch < 20000; seal.epoch++) {
        singles[12] += !bulla_sample_choose(&sampler, &seal);
        for (unsigned i = 0; i < 12; i++)
            singles[i] += sampler.chosen[i];
    }
    chi = deviation(singles[12], 8000);
    for (unsigned i = 0; i < 12; i++)
        chi += deviation(singles[i], 1000);
    CHECK(chi < CHI_12);
}

static void test_proofs(uint8_t signing, uint64_t *seed)
{
    static bulla_merkle trees[BULLA_LEVELS];
    static uint8_t stored[MOST * RECORD], pack[MOST * RECORD], proof[(MOST + 1) * BULLA_HASH_SIZE];
    static const double percents[] = {0, 1, 12.5, 40, 62.5, 99.9999, 100};
    uint8_t digests[BULLA_DIGESTS_SIZE], payload[PAYLOAD];
    const uint8_t round = signing & BULLA_SIGNING_BUDGET ? next_random(seed) % 5 : 0;
    bulla_seal seal = {.signing = signing, .device = 3, .first_seq = 77};
    bulla_drawn drawn = {pack, proof, 0, 0};
    bulla_pack kept = {stored, 0};

    seal.epoch = next_random(seed);
    seal.commitment[0] = (uint8_t)next_random(seed);
    seal.rows = next_random(seed) % MOST;
    memset(trees, 0, sizeof trees);
    for (uint64_t seq = seal.first_seq; seq < seal.first_seq + seal.rows; seq++) {
        const bulla_record record = {seq, next_random(seed), payload, PAYLOAD};

        memset(payload, (uint8_t)next_random(seed), sizeof payload);
        bulla_digest_add(trees, &seal, &record);
        if (bulla_seal_level(&seal, seq) >= round) {
            bulla_pack_put(stored + kept.size, &record);
            kept.size += RECORD;
        }
    }
    bulla_digest_final(seal.digest, trees, signing);
    bulla_digest_levels(digests, trees, signing);
    bulla_sample_plan(&sampler, signing, percents[next_random(seed) % 7], round, *seed);
    CHECK(!bulla_sample_prove(&drawn, &sampler, &seal, kept, round ? digests : NULL));
    CHECK(drawn.pack_size == bulla_sample_choose(&sampler, &seal) * (size_t)RECORD);

#define VERDICT(pack_size, proof_size)                                                             \
    bulla_sample_check(&sampler, &seal, NULL, (bulla_pack){pack, (pack_size)},                     \
                       (bulla_pack){proof, (proof_size)})
    CHECK(VERDICT(drawn.pack_size, drawn.proof_size) == BULLA_OK);
    CHECK(VERDICT(drawn.pack_size, drawn.proof_size + BULLA_HASH_SIZE) == BULLA_ALTERED);
    CHECK(!drawn.pack_size || VERDICT(drawn.pack_size - RECORD, drawn.proof_size) == BULLA_MISSING);
    for (size_t at = 0; at < drawn.proof_size; at += BULLA_HASH_SIZE) {
        proof[at] ^= 1;
        CHECK(VERDICT(drawn.pack_size, drawn.proof_size) == BULLA_ALTERED);
        proof[at] ^= 1;
    }
    for (size_t at = 0; at < drawn.pack_size; at += 1 + next_random(seed) % 200) {
        pack[at] ^= 1;
        CHECK(VERDICT(drawn.pack_size, drawn.proof_size) != BULLA_OK);
        pack[at] ^= 1;
    }
}

/* The sizes cross every boundary of the padding, and the limit of the short way. */
static void test_joined_hashes_are_plain_sha256(uint64_t *seed)
{
    uint8_t bytes[300], joined[BULLA_HASH_SIZE], plain[BULLA_HASH_SIZE];

    for (size_t size = 0; size < sizeof bytes; size++) {
        const size_t head = next_random(seed) % (size + 1);

        bytes[size] = (uint8_t)next_random(seed);
        bulla_hash_joined(joined, BULLA_HASH_LINK, bytes, head, bytes + head, size - head);
        bulla_hash(plain, BULLA_HASH_LINK, bytes, size);
        CHECK(!memcmp(joined, plain, sizeof plain));
    }
}

int main(void)
{
    const int64_t counts[BULLA_LEVELS] = {50, 20, 12, [16] = 2};
    uint64_t seed = 1;

    CHECK(bulla_round(counts, 84) == 0 && bulla_round(counts, 83) == 1);
    CHECK(bulla_round(counts, 2) == 3 && bulla_round(counts, 1) == BULLA_LEVELS);
    test_levels_are_geometric(BULLA_SIGNING_GSC);
    test_levels_are_geometric(BULLA_SIGNING_GSC | BULLA_SIGNING_SALTED);
    test_permutations_are_uniform();
    for (unsigned turn = 0; turn < 140; turn++)
        test_proofs(turn % 7 + (turn % 7 >= BULLA_SIGNING_SALTED), &seed);
    test_joined_hashes_are_plain_sha256(&seed);
    return 0;
}
