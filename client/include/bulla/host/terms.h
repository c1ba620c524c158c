/* What a host does with terms: making them in bulk, and opening the server's sums. */
#ifndef BULLA_TERMS_H
#define BULLA_TERMS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bulla/elgamal.h"
#include "bulla/host/batch.h"
#include "bulla/padded.h"
#include "bulla/status.h"
#include "bulla/tokens.h"

/* A column of numbers. `present` has a byte for each, which is 0 for NULL. */
typedef struct {
    const int64_t *values;
    const uint8_t *present;
} bulla_numbers;

/* A signed 128-bit sum, and the number of values other than NULL in it. */
typedef struct {
    uint64_t low;
    int64_t high;
    uint64_t count;
} bulla_total;

/* Tokens and padded terms */

/* Values and tokens lie end to end, with count + 1 offsets. A value without a token takes none. */
void bulla_tokens_make(uint8_t *tokens, int64_t *token_offsets, const bulla_token_key *key,
                       const uint8_t *values, const int64_t *offsets, const uint8_t *present,
                       size_t count);

/* Opens `tokens` in place into `values`, which needs as much room. Fails as bulla_token_open. */
BULLA_CHECKED bulla_status bulla_tokens_open(uint8_t *values, int64_t *offsets, uint8_t *present,
                                             const bulla_token_key *key, uint8_t *tokens,
                                             const int64_t *token_offsets, size_t count);

/* The terms of `count` consecutive records. */
void bulla_padded_encrypt_many(uint8_t *terms, bulla_padder *padder, uint64_t first_seq,
                               bulla_numbers numbers, size_t count);

/* Records that the server picked */

/*
 * One device's writers. `seals` are trusted: the last of each run of epochs, in order. `starts` is
 * not: for each epoch with records, its number and first sequence number, as in its seal.
 */
typedef struct {
    const bulla_seal *seals;
    size_t seal_count;
    const uint8_t *starts;
    size_t start_count;
} bulla_runs;

/*
 * Appends a pack of any of a device's records, each checked by its tag. The table needs room as for
 * bulla_batch_read(). Returns BULLA_OK, BULLA_SURPLUS for a record past the last seal,
 * BULLA_ALTERED, BULLA_MALFORMED or BULLA_NO_KEY; `epoch` is then where it failed, if known.
 */
BULLA_CHECKED bulla_status bulla_records_open(bulla_table *table, int64_t *epoch,
                                              const bulla_layout *layout, const bulla_keys *keys,
                                              const bulla_runs *runs, bulla_pack pack);

/* Row sets and padded sums */

#define BULLA_ROW_SET_VERSION 1
/* Of one device in one group. With 64-bit values, a sum of so many cannot wrap around. */
#define BULLA_PADDED_MAX_ROWS 1073741823

/* Sealed records of one incarnation, from `first` up to but without `end`. */
typedef struct {
    uint64_t first, end;
    uint8_t incarnation[BULLA_INCARNATION_SIZE];
} bulla_span;

/* What the verifier knows of a device. Its spans rise and do not overlap. */
typedef struct {
    const uint8_t *name;
    size_t name_size;
    uint8_t sum_key[BULLA_KEY_SIZE];
    const bulla_span *spans;
    size_t span_count;
} bulla_source;

/* `source` and `seq` name the group's first record, if it has any. */
typedef struct {
    bulla_total total;
    uint64_t rows, sources;
    uint64_t source, seq;
} bulla_group;

/*
 * Checks and opens one result of bulla.padded_sum() for each group, or of bulla.row_set() if not
 * `summed`. The results lie end to end, with count + 1 offsets; an empty one stands for no rows.
 * `sources` are sorted by name. On failure `culprit` is the source at fault, or -1.
 *
 * Returns BULLA_OK; BULLA_FOREIGN for an unknown device; BULLA_SURPLUS for a record that is in no
 * span or is counted twice; BULLA_ALTERED for a wrong tag; BULLA_TOO_LARGE; BULLA_MALFORMED; or
 * BULLA_UNSUPPORTED.
 */
BULLA_CHECKED bulla_status bulla_row_sets_open(bulla_group *groups, int64_t *culprit,
                                               const uint8_t *results, const int64_t *offsets,
                                               size_t count, bool summed,
                                               const bulla_source *sources, size_t source_count);

/* Whether two results of bulla.padded_sum() differ in nothing but their subtotals and tags. */
bool bulla_row_sets_match(const uint8_t *result, const uint8_t *other, size_t size);

/* ElGamal */

/* The first byte of a stored term, whose points are expanded. */
#define BULLA_ELGAMAL_STORED 129
/* A sum can be opened if its magnitude is below two to this power. */
#define BULLA_ELGAMAL_RANGE_BITS 42
#define BULLA_BABY_STEP_SLOTS 2097152

typedef struct {
    uint8_t secret[2][32];
    uint8_t inverse[2][32];
    uint8_t public_key[BULLA_ELGAMAL_PUBLIC_SIZE];
} bulla_elgamal_key;

void bulla_elgamal_key_init(bulla_elgamal_key *key, const uint8_t column_key[BULLA_KEY_SIZE]);

/* What bulla_elgamal_encrypt() gives for consecutive records, in stored form. */
void bulla_elgamal_encrypt_many(uint8_t *terms, const bulla_elgamal_key *key, bool nullable,
                                const uint8_t stream[BULLA_KEY_SIZE], uint64_t first_seq,
                                bulla_numbers numbers, size_t count);

/* Fills the table that decryption searches. It depends on no key. */
void bulla_baby_steps(uint64_t table[BULLA_BABY_STEP_SLOTS]);

/*
 * Opens a result of bulla.elgamal_sum(). Returns BULLA_OK, BULLA_MALFORMED, BULLA_UNSUPPORTED, or
 * BULLA_OUT_OF_RANGE, which is also what a wrong key looks like.
 */
BULLA_CHECKED bulla_status bulla_elgamal_open(bulla_total *total, const bulla_elgamal_key *key,
                                              const uint64_t table[BULLA_BABY_STEP_SLOTS],
                                              const uint8_t *result, size_t size);

/* Paillier */

#define BULLA_PAILLIER_VERSION 1
#define BULLA_PAILLIER_MIN_SIZE 256
#define BULLA_PAILLIER_MAX_SIZE 512
#define BULLA_PAILLIER_SLOT_SIZE 16

/* Little-endian numbers. The modulus has `size` bytes, and a term 1 + 2 * size. */
typedef struct {
    uint8_t primes[2][256];
    uint8_t modulus[BULLA_PAILLIER_MAX_SIZE];
    size_t size;
} bulla_paillier_key;

/* Finds the primes that follow from `column_key`. `size` is a multiple of 16. */
void bulla_paillier_key_init(bulla_paillier_key *key, const uint8_t column_key[BULLA_KEY_SIZE],
                             size_t size);

/* Packs each record's numbers into one term. The plaintext's last slot must stay free. */
void bulla_paillier_encrypt_many(uint8_t *terms, const bulla_paillier_key *key,
                                 const uint8_t stream[BULLA_KEY_SIZE], uint64_t first_seq,
                                 const bulla_numbers *columns, size_t column_count, size_t count);

/*
 * Opens a result of bulla.paillier_sum() into a total for each column. Returns BULLA_OK,
 * BULLA_MALFORMED, BULLA_UNSUPPORTED, or BULLA_TOO_LARGE for 2^32 rows or more.
 */
BULLA_CHECKED bulla_status bulla_paillier_open(bulla_total *totals, size_t column_count,
                                               const bulla_paillier_key *key, const uint8_t *result,
                                               size_t size);

#endif
