/* Merkle paths, samples, picked records, tokens, row sets and sums, from a lying server. */
#include "../../client/host/terms/row_set.h"
#include "bulla/host/points.h"
#include "bulla/host/terms.h"
#include "history.h"

#define LEAVES 21
#define LAST_SEQ 300

static const uint8_t KEY[BULLA_KEY_SIZE] = {1, 2, 3};
static const bulla_span SPANS[] = {{3, 70, {8}}, {70, 200, {9}}, {260, LAST_SEQ, {8}}};
static const bulla_source SOURCES[] = {{(const uint8_t *)"a", 1, {5}, SPANS, 3},
                                       {(const uint8_t *)"bc", 2, {6}, SPANS, 2}};
static uint8_t tree[2 * LEAVES + BULLA_MERKLE_LEVELS][BULLA_HASH_SIZE], root[BULLA_HASH_SIZE];
static bulla_sampler sampler;
static bulla_token_key token_keys[2];
static bulla_paillier_key paillier;

static bool merkle_path(uint8_t index, field fields[FIELDS])
{
    uint8_t honest[BULLA_MERKLE_LEVELS * BULLA_HASH_SIZE];
    cursor in = {fields[1].bytes, fields[1].size, false};
    const uint64_t count = take_le(&in, 8);
    const size_t size = bulla_merkle_prove(honest, tree[0], LEAVES, index % LEAVES);
    const bool accepted = !bulla_merkle_check(root, count, index, tree[index % LEAVES],
                                              fields[0].bytes, fields[0].size);

    CHECK(!accepted || same(fields[0], (field){honest, size}));
    return accepted;
}

/* The caller frees both. */
static bool draw(field *pack, field *proof, uint8_t variant, field stored)
{
    static const double percents[] = {0, 1, 12.5, 25, 40, 62.5, 99.9999, 100};
    const bulla_seal *seal = &epoch_of(variant)->seal;
    bulla_drawn drawn = {calloc(stored.size, 1), calloc(seal->rows, BULLA_HASH_SIZE), 0, 0};

    bulla_sample_plan(&sampler, seal->signing, percents[variant / COUNT(epochs)], 0, variant);
    const bulla_status status = bulla_sample_prove(&drawn, &sampler, seal, pack_of(stored), NULL);

    *pack = (field){drawn.pack, drawn.pack_size};
    *proof = (field){drawn.proof, drawn.proof_size};
    return !status;
}

/* The extension draws from whatever its table holds. */
static bool stored_records(uint8_t variant, field fields[FIELDS])
{
    field pack, proof;
    const bool drawn = draw(&pack, &proof, variant, fields[0]);

    free(pack.bytes);
    free(proof.bytes);
    return drawn;
}

static bool sample(uint8_t variant, field fields[FIELDS])
{
    const epoch *honest = epoch_of(variant);
    field pack, proof;

    CHECK(draw(&pack, &proof, variant, honest->pack));
    const bool accepted = !bulla_sample_check(&sampler, &honest->seal, &honest->leaf,
                                              pack_of(fields[0]), pack_of(fields[1]));

    CHECK(accepted == (same(fields[0], pack) && same(fields[1], proof)));
    free(pack.bytes);
    free(proof.bytes);
    return accepted;
}

static bool picked_records(uint8_t variant, field fields[FIELDS])
{
    const epoch *first = epoch_of(variant / EPOCHS * EPOCHS);
    const bulla_runs runs = {&first[EPOCHS - 1].seal, 1, fields[1].bytes, fields[1].size / 12};
    bulla_array arrays[COLUMN_COUNT];
    bulla_table table =
        new_table(arrays, fields[0].size / (BULLA_PACK_HEADER + BULLA_TAG_SIZE), fields[0].size);
    bulla_pack pack = pack_of(fields[0]);
    bulla_record record;
    int64_t at;
    const bool accepted = !bulla_records_open(&table, &at, &first->layout, &KEYS, &runs, pack);

    while (accepted && bulla_pack_next(&record, &pack)) {
        bool genuine = false;

        for (const epoch *made = epochs; made < epochs + COUNT(epochs); made++)
            genuine |=
                !!memmem(made->pack.bytes, made->pack.size, record.payload - BULLA_PACK_HEADER,
                         BULLA_PACK_HEADER + record.size);
        CHECK(genuine);
    }
    free_table(&table);
    return accepted;
}

static bool tokens(uint8_t variant, field fields[FIELDS])
{
    const bulla_token_key *key = &token_keys[variant % 2];
    bulla_sortable value;
    size_t below;
    bool equal;

    return !bulla_token_open(&value, key, fields[0].bytes, fields[0].size) &&
           !bulla_order_choose(&below, &equal, key, value, fields[1].bytes, fields[1].size);
}

/* Every record holds 7, so the size of a group gives its sum. */
static bool row_sets(uint8_t variant, field fields[FIELDS])
{
    const int64_t offsets[] = {0, (int64_t)fields[0].size,
                               (int64_t)(fields[0].size + fields[1].size)};
    uint8_t *results = calloc((size_t)offsets[2], 1);
    const bool summed = variant % 2;
    bulla_group groups[2];
    int64_t culprit;

    put_bytes(put_bytes(results, fields[0].bytes, fields[0].size), fields[1].bytes, fields[1].size);
    const bool accepted =
        !bulla_row_sets_open(groups, &culprit, results, offsets, 2, summed, SOURCES, 2);

    CHECK(culprit >= -1 && culprit < 2);
    for (size_t i = 0; accepted && i < 2; i++) {
        CHECK(groups[i].rows <= 2 * LAST_SEQ);
        CHECK(!summed || groups[i].total.low == 7 * groups[i].rows);
    }
    free(results);
    return accepted;
}

static bool paillier_sum(uint8_t variant, field fields[FIELDS])
{
    bulla_total totals[2];

    return !bulla_paillier_open(totals, 1 + variant % 2, &paillier, fields[0].bytes,
                                fields[0].size);
}

/* The extension's own decoder of the points in ElGamal terms must agree with libsodium's. */
static bool point(uint8_t variant, field fields[FIELDS])
{
    uint8_t affine[BULLA_AFFINE_SIZE], again[32];
    bulla_point sum;

    (void)variant;
    if (fields[0].size != sizeof again)
        return false;
    const bool accepted = !bulla_point_expand(affine, fields[0].bytes);

    /* Old versions of libsodium ignore the top bit. */
    CHECK(accepted ==
          (fields[0].bytes[31] < 0x80 && crypto_core_ristretto255_is_valid_point(fields[0].bytes)));
    if (accepted) {
        bulla_point_identity(&sum);
        bulla_point_add_affine(&sum, affine);
        CHECK(!bulla_point_compress(again, &sum) && same(fields[0], (field){again, sizeof again}));
    }
    return accepted;
}

static parser *pick(uint8_t number)
{
    static parser *const parsers[] = {merkle_path, stored_records, sample,       picked_records,
                                      tokens,      row_sets,       paillier_sum, point};

    return parsers[number % COUNT(parsers)];
}

static void seed_paths(void)
{
    uint8_t path[BULLA_MERKLE_LEVELS * BULLA_HASH_SIZE];
    bulla_merkle whole = {.count = 0};
    uint64_t count = LEAVES;

    for (size_t i = 0; i < LEAVES; i++) {
        bulla_record_hash(tree[i], i, 0, KEY, sizeof KEY);
        bulla_merkle_add(&whole, tree[i]);
    }
    bulla_merkle_root(root, &whole);
    bulla_merkle_build(tree[0], LEAVES);
    for (uint32_t i = 0; i < LEAVES; i += 5)
        SEED(merkle_path, i, {path, bulla_merkle_prove(path, tree[0], LEAVES, i)},
             {(uint8_t *)&count, sizeof count});
}

static void seed_records(void)
{
    uint8_t start[12];
    field pack, proof;

    for (unsigned variant = 0; variant < 256; variant += 3) {
        CHECK(draw(&pack, &proof, (uint8_t)variant, epoch_of((uint8_t)variant)->pack));
        SEED(sample, variant, pack, proof);
        free(pack.bytes);
        free(proof.bytes);
    }
    for (size_t i = 0; i < COUNT(epochs); i++) {
        put_le(put_le(start, epochs[i].seal.epoch, 4), epochs[i].seal.first_seq, 8);
        SEED(stored_records, i + 4 * COUNT(epochs), epochs[i].pack);
        SEED(picked_records, i, epochs[i].pack, {start, sizeof start});
    }
}

static void seed_tokens(void)
{
    uint8_t token[BULLA_TOKEN_MAX_SIZE], node[4 * sizeof token];

    for (size_t i = 0; i < 2; i++) {
        const bulla_token_key *key = &token_keys[i];
        uint8_t *end = node;

        bulla_token_key_init(&token_keys[i], KEY, 8 * i);
        for (size_t at = 3; at--;) {
            const size_t size = bulla_token_make(end + 2, key, (bulla_sortable){KEY + 2 - at, 8});

            end = put_le(end, size, 2) + size;
        }
        SEED(tokens, i, {token, bulla_token_make(token, key, (bulla_sortable){KEY + 1, 8})},
             {node, (size_t)(end - node)});
    }
}

static uint8_t *put_subtotal(uint8_t *out, const bulla_source *source, row_word word, bool summed)
{
    const unsigned __int128 prime = ~(unsigned __int128)0 >> 1;
    unsigned __int128 sums[2] = {0}, halves[2];
    uint8_t term[BULLA_PADDED_SIZE];
    bulla_padder padder;

    for (uint64_t seq = 64 * word.index; seq < 64 * (word.index + 1); seq++) {
        if (!(word.mask >> seq % 64 & 1))
            continue;
        bulla_padder_init(&padder, source->sum_key, SPANS[seq >= 70].incarnation);
        bulla_padded_encrypt(term, &padder, seq, &(int64_t){7});
        memcpy(halves, term + 1, sizeof halves);
        for (size_t i = 0; i < 2; i++)
            sums[i] = (sums[i] + halves[i]) % prime;
    }
    out = put_bytes(put_varint(out, source->name_size), source->name, source->name_size);
    out = put_le(put_bytes(out, sums, summed ? sizeof sums : 0), 1, 4);
    uint8_t *end = put_word(out + 4, word, 0);

    put_le(out, (uint64_t)(end - out - 4), 4);
    return end;
}

static void seed_sums(void)
{
    uint8_t result[9 + 2 * BULLA_PAILLIER_MIN_SIZE], encoded[32];

    for (uint8_t summed = 0; summed < 2; summed++) {
        uint8_t a[256] = {BULLA_ROW_SET_VERSION, summed}, b[256] = {BULLA_ROW_SET_VERSION, summed};
        uint8_t *a_end = put_subtotal(a + 2, &SOURCES[0], (row_word){1, UINT64_MAX}, summed);
        uint8_t *b_end = put_subtotal(b + 2, &SOURCES[0], (row_word){0, 0xf0f0}, summed);

        a_end = put_subtotal(a_end, &SOURCES[1], (row_word){2, 0x100}, summed);
        SEED(row_sets, summed, {a, (size_t)(a_end - a)}, {b, (size_t)(b_end - b)});
    }
    bulla_paillier_key_init(&paillier, KEY, BULLA_PAILLIER_MIN_SIZE);
    bulla_paillier_encrypt_many(result + 8, &paillier, KEY, 0,
                                &(bulla_numbers){&(int64_t){7}, &(uint8_t){1}}, 1, 1);
    put_le(put_le(result, BULLA_PAILLIER_VERSION, 1), 1, 8);
    SEED(paillier_sum, 0, {result, sizeof result});
    CHECK(!crypto_scalarmult_ristretto255_base(encoded, KEY));
    SEED(point, 0, {encoded, sizeof encoded});
}

static void prepare(void)
{
    write_history();
    seed_paths();
    seed_records();
    seed_tokens();
    seed_sums();
}
