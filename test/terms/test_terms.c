/* Tokens, points against libsodium, and the openers of sums on damaged input. */
#include <math.h>
#include <sodium.h>
#include <string.h>

#include "../../client/host/terms/row_set.h"
#include "bulla/host/points.h"
#include "bulla/host/terms.h"
#include "support/check.h"

static const uint8_t KEY[BULLA_KEY_SIZE] = {1, 2, 3};
static uint64_t seed = 4;

static void fill(uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)next_random(&seed);
}

static void test_tokens(void)
{
    uint8_t value[BULLA_TOKEN_MAX_VALUE + 1], token[BULLA_TOKEN_MAX_SIZE], copy[sizeof token];
    bulla_token_key key;
    bulla_sortable opened;

    bulla_token_key_init(&key, KEY, 0);
    fill(value, sizeof value);
    CHECK(!bulla_token_make(token, &key, (bulla_sortable){value, sizeof value}));
    for (size_t length = 0; length < sizeof value; length++) {
        const size_t size = bulla_token_make(token, &key, (bulla_sortable){value, length});

        memcpy(copy, token, size);
        copy[next_random(&seed) % size] ^= 2;
        CHECK(bulla_token_open(&opened, &key, copy, size) != BULLA_OK);
        CHECK(bulla_token_open(&opened, &key, token, size) == BULLA_OK);
        CHECK(opened.size == length && !memcmp(opened.bytes, value, length));
    }
    const size_t size = bulla_token_make(token, &key, (bulla_sortable){0});

    CHECK(bulla_token_open(&opened, &key, token, size) == BULLA_OK && !opened.bytes);
}

static void test_order(void)
{
    const double rising[] = {-INFINITY, -2.5, -1e-300, 0, 1e-300, 7, INFINITY, NAN};
    uint8_t node[8 * 28], copy[sizeof node], value[8], *end = node;
    bulla_token_key key;
    size_t below;
    bool equal;

    bulla_token_key_init(&key, KEY, 8);
    for (size_t i = 1; i < 8; i += 2) {
        bulla_sortable_float(value, rising[i]);
        const size_t size = bulla_token_make(end + 2, &key, (bulla_sortable){value, 8});

        end = put_le(end, size, 2) + size;
    }
    for (size_t i = 0; i <= 8; i++) {
        const bulla_sortable wanted = {i < 8 ? value : NULL, 8};

        bulla_sortable_float(value, rising[i % 8]);
        memcpy(copy, node, (size_t)(end - node));
        CHECK(!bulla_order_choose(&below, &equal, &key, wanted, copy, (size_t)(end - node)));
        CHECK(below == i / 2 && equal == i % 2);
    }
    CHECK(bulla_order_choose(&below, &equal, &key, (bulla_sortable){0}, node, 27) ==
          BULLA_MALFORMED);
}

static void test_points(void)
{
    uint8_t random[64], point[32], affine[BULLA_AFFINE_SIZE], expected[32] = {0}, found[32];
    const bool vector = bulla_lanes_available();
    bulla_point sum, folded;
    bulla_lanes lanes;

    bulla_point_identity(&sum);
    bulla_lanes_init(&lanes);
    for (int i = 0; i < 300; i++) {
        fill(random, sizeof random);
        random[31] &= 0x7f;
        CHECK((bulla_point_expand(affine, random) == BULLA_OK) ==
              crypto_core_ristretto255_is_valid_point(random));
        crypto_core_ristretto255_from_hash(point, random);
        /* Doubling and cancelling are where incomplete formulas fail. */
        if (i % 50 == 10)
            memcpy(point, expected, sizeof point);
        if (i % 50 == 20)
            CHECK(!crypto_core_ristretto255_sub(point, (const uint8_t[32]){0}, expected));
        CHECK(!crypto_core_ristretto255_add(expected, expected, point));
        CHECK(!bulla_point_expand(affine, point));
        bulla_point_add_affine(&sum, affine);
        CHECK(!bulla_point_compress(found, &sum) && !memcmp(found, expected, sizeof found));
        if (vector) {
            bulla_lanes_add_affine(&lanes, affine);
            bulla_point_identity(&folded);
            bulla_lanes_fold(&folded, &lanes);
            CHECK(!bulla_point_compress(found, &folded) && !memcmp(found, expected, sizeof found));
        }
    }
    affine[3] ^= 1;
    bulla_point_add_affine(&sum, affine);
    CHECK(bulla_point_compress(found, &sum) == BULLA_MALFORMED);
}

static void test_public_encryption(void)
{
    const int64_t values[] = {INT64_MIN, -1, 0, 5, INT64_MAX};
    const uint8_t present[] = {1, 1, 1, 0, 1};
    uint8_t stored[5][193], sent[BULLA_ELGAMAL_NULLABLE_SIZE], affine[BULLA_AFFINE_SIZE];
    bulla_elgamal_key key;

    bulla_elgamal_key_init(&key, KEY);
    bulla_elgamal_encrypt_many((uint8_t *)stored, &key, true, KEY, 7,
                               (bulla_numbers){values, present}, 5);
    for (size_t i = 0; i < 5; i++) {
        CHECK(!bulla_elgamal_encrypt(sent, key.public_key, true, KEY, 7 + i,
                                     present[i] ? &values[i] : NULL));
        for (size_t j = 0; j < 3; j++) {
            CHECK(!bulla_point_expand(affine, sent + 1 + 32 * j));
            CHECK(!memcmp(affine, stored[i] + 1 + sizeof affine * j, sizeof affine));
        }
    }
    CHECK(bulla_elgamal_encrypt(sent, key.public_key, false, KEY, 0, NULL) == BULLA_OUT_OF_RANGE);
}

static void test_damaged_sums(void)
{
    const bulla_span span = {60, 200, {9}};
    const bulla_source source = {(const uint8_t *)"a", 1, {5}, &span, 1};
    const int64_t value = -42;
    uint8_t result[64] = {BULLA_ROW_SET_VERSION, 1, 1, 'a'}, term[BULLA_PADDED_SIZE];
    bulla_padder padder;
    bulla_group group;
    int64_t culprit;

    bulla_padder_init(&padder, source.sum_key, span.incarnation);
    bulla_padded_encrypt(term, &padder, 127, &value);
    uint8_t *end = put_le(put_le(put_bytes(result + 4, term + 1, 32), 1, 4), 2, 4);
    const int64_t size = put_word(end, (row_word){1, UINT64_C(1) << 63}, 0) - result;

    CHECK(
        !bulla_row_sets_open(&group, &culprit, result, (int64_t[]){0, size}, 1, true, &source, 1));
    CHECK((int64_t)group.total.low == value && group.total.count == 1 && group.rows == 1);
    for (int64_t cut = 3; cut < size; cut++)
        CHECK(bulla_row_sets_open(&group, &culprit, result, (int64_t[]){0, cut}, 1, true, &source,
                                  1));
    for (int64_t bit = 0; bit < 8 * size; bit++) {
        result[bit / 8] ^= 1 << bit % 8;
        CHECK(bulla_row_sets_open(&group, &culprit, result, (int64_t[]){0, size}, 1, true, &source,
                                  1));
        result[bit / 8] ^= 1 << bit % 8;
    }
}

int main(void)
{
    CHECK(sodium_init() >= 0);
    test_tokens();
    test_order();
    test_points();
    test_public_encryption();
    test_damaged_sums();
    return 0;
}
