/*
 * bulla.paillier_sum. Multiplying terms modulo the square of n adds their values. The product is
 * held as two digits in base n, so that no step works with the larger modulus.
 *
 * It uses GMP's functions on limbs, which keep nothing on the heap for an error to leak.
 */
#include "terms.h"

#include <gmp.h>

#include "../client/bytes.h"
#include "bulla/host/terms.h"

#define MAX_LIMBS (BULLA_PAILLIER_MAX_SIZE / sizeof(mp_limb_t))

/* `limbs` holds the modulus n, then the two digits in base n of the product; each has `size`. */
typedef struct {
    uint64_t rows;
    mp_size_t size;
    mp_limb_t limbs[];
} paillier_state;

#define PRODUCT(state) ((state)->limbs + (state)->size)
#define NUMBER_BYTES(state) (2 * (size_t)(state)->size * sizeof(mp_limb_t))
#define STATE_BYTES(modulus_size) (sizeof(paillier_state) + 3 * (modulus_size))

static void CheckModulus(bool valid)
{
    if (!valid)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid Paillier modulus"),
                errdetail("It must be the same for every row, odd, little-endian, and a multiple "
                          "of 16 bytes from %d to %d.",
                          BULLA_PAILLIER_MIN_SIZE, BULLA_PAILLIER_MAX_SIZE));
}

static paillier_state *state_for(FunctionCallInfo fcinfo, const uint8_t *modulus, size_t size)
{
    paillier_state *state = state_argument(fcinfo, 0);

    if (state) {
        CheckModulus(2 * size == NUMBER_BYTES(state) && !memcmp(modulus, state->limbs, size));
        return state;
    }
    CheckModulus(size >= BULLA_PAILLIER_MIN_SIZE && size <= BULLA_PAILLIER_MAX_SIZE &&
                 size % 16 == 0 && modulus[0] % 2 && modulus[size - 1]);
    state = MemoryContextAllocZero(aggregate_context(fcinfo), STATE_BYTES(size));
    state->size = (mp_size_t)(size / sizeof(mp_limb_t));
    memcpy(state->limbs, modulus, size);
    PRODUCT(state)[0] = 1;
    return state;
}

/* Modulo n^2, (a + bn)(c + dn) is ac + (ad + bc)n: a quarter less work than on whole numbers. */
static void multiply(paillier_state *state, const mp_limb_t *factor)
{
    const mp_size_t size = state->size;
    mp_limb_t *low = PRODUCT(state), *high = low + size;
    mp_limb_t crossed[2 * MAX_LIMBS + 1], wide[2 * MAX_LIMBS], quotient[MAX_LIMBS + 2];

    mpn_mul_n(crossed, low, factor + size, size);
    mpn_mul_n(wide, high, factor, size);
    crossed[2 * size] = mpn_add_n(crossed, crossed, wide, 2 * size);
    mpn_mul_n(wide, low, factor, size);
    mpn_tdiv_qr(quotient, low, 0, wide, 2 * size, state->limbs, size);
    mpn_add(crossed, crossed, 2 * size + 1, quotient, size);
    mpn_tdiv_qr(quotient, high, 0, crossed, 2 * size + 1, state->limbs, size);
}

PG_FUNCTION_INFO_V1(bulla_paillier_sum_add);
Datum bulla_paillier_sum_add(PG_FUNCTION_ARGS)
{
    mp_limb_t factor[2 * MAX_LIMBS];

    if (PG_ARGISNULL(1))
        return return_state(fcinfo, state_argument(fcinfo, 0));
    CheckModulus(!PG_ARGISNULL(2));
    const bytea *term = PG_GETARG_BYTEA_PP(1), *modulus = PG_GETARG_BYTEA_PP(2);
    paillier_state *state =
        state_for(fcinfo, (const uint8_t *)VARDATA_ANY(modulus), VARSIZE_ANY_EXHDR(modulus));

    CheckTerm(VARSIZE_ANY_EXHDR(term) == 1 + NUMBER_BYTES(state) &&
                  *VARDATA_ANY(term) == BULLA_PAILLIER_VERSION,
              "Paillier");
    memcpy(factor, VARDATA_ANY(term) + 1, NUMBER_BYTES(state));
    CheckTerm(!mpn_zero_p(factor, state->size) && mpn_cmp(factor, state->limbs, state->size) < 0 &&
                  mpn_cmp(factor + state->size, state->limbs, state->size) < 0,
              "Paillier");
    multiply(state, factor);
    state->rows++;
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(bulla_paillier_sum_combine);
Datum bulla_paillier_sum_combine(PG_FUNCTION_ARGS)
{
    const paillier_state *other = state_argument(fcinfo, 1);

    if (!other)
        return return_state(fcinfo, state_argument(fcinfo, 0));
    paillier_state *state =
        state_for(fcinfo, (const uint8_t *)other->limbs, NUMBER_BYTES(other) / 2);

    multiply(state, PRODUCT(other));
    state->rows += other->rows;
    PG_RETURN_POINTER(state);
}

/* A serialized state passes only between the processes of one query. */
PG_FUNCTION_INFO_V1(bulla_paillier_sum_serialize);
Datum bulla_paillier_sum_serialize(PG_FUNCTION_ARGS)
{
    const paillier_state *state = state_argument(fcinfo, 0);
    bytea *bytes = new_bytea(STATE_BYTES(NUMBER_BYTES(state) / 2));

    memcpy(VARDATA(bytes), state, VARSIZE(bytes) - VARHDRSZ);
    PG_RETURN_BYTEA_P(bytes);
}

PG_FUNCTION_INFO_V1(bulla_paillier_sum_deserialize);
Datum bulla_paillier_sum_deserialize(PG_FUNCTION_ARGS)
{
    aggregate_context(fcinfo);
    const bytea *bytes = PG_GETARG_BYTEA_PP(0);
    const size_t size = VARSIZE_ANY_EXHDR(bytes);

    CheckTerm(size >= sizeof(paillier_state), "Paillier");
    paillier_state *state = memcpy(palloc(size), VARDATA_ANY(bytes), size);

    CheckTerm((size_t)state->size <= MAX_LIMBS && size == STATE_BYTES(NUMBER_BYTES(state) / 2),
              "Paillier");
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(bulla_paillier_sum_final);
Datum bulla_paillier_sum_final(PG_FUNCTION_ARGS)
{
    const paillier_state *state = state_argument(fcinfo, 0);
    bytea *result = new_bytea(9 + NUMBER_BYTES(state));
    uint8_t *out = put_le((uint8_t *)VARDATA(result), BULLA_PAILLIER_VERSION, 1);

    put_bytes(put_le(out, state->rows, 8), PRODUCT(state), NUMBER_BYTES(state));
    PG_RETURN_BYTEA_P(result);
}
