/*
 * bulla.elgamal_sum and bulla.elgamal_expand.
 *
 * A term is a few points of ristretto255, and adding terms point by point adds their values.
 * Decoding a point costs far more than adding it, so bulla.elgamal_expand does that once, before
 * the term is stored. A large group is added in several lanes at once, which are folded at the end.
 */
#include "terms.h"

#include "utils/guc.h"

#include "../client/bytes.h"
#include "bulla/host/points.h"
#include "bulla/host/terms.h"

#define MAX_POINTS 3
/* Lanes take memory and time to fold, which a small group would not earn back. */
#define ROWS_BEFORE_LANES 64

typedef struct {
    uint64_t rows;
    size_t point_count;
    bulla_point points[MAX_POINTS];
    bulla_lanes *lanes;
} elgamal_state;

static bool vectorize = true;

void bulla_terms_init(void)
{
    DefineCustomBoolVariable("bulla.vectorize",
                             "Adds ElGamal terms with AVX2 if the processor has it.", NULL,
                             &vectorize, true, PGC_USERSET, 0, NULL, NULL, NULL);
}

/* Returns the number of points. */
static inline size_t CheckPoints(const bytea *term, uint8_t version, size_t point_size)
{
    const size_t size = VARSIZE_ANY_EXHDR(term);

    CheckTerm((size == 1 + 2 * point_size || size == 1 + 3 * point_size) &&
                  (uint8_t)*VARDATA_ANY(term) == version,
              "ElGamal");
    return size / point_size;
}

PG_FUNCTION_INFO_V1(bulla_elgamal_expand);
Datum bulla_elgamal_expand(PG_FUNCTION_ARGS)
{
    const bytea *sent = PG_GETARG_BYTEA_PP(0);
    const size_t count = CheckPoints(sent, BULLA_ELGAMAL_VERSION, 32);
    const uint8_t *in = (const uint8_t *)VARDATA_ANY(sent) + 1;
    bytea *stored = new_bytea(1 + count * BULLA_AFFINE_SIZE);
    uint8_t *out = put_le((uint8_t *)VARDATA(stored), BULLA_ELGAMAL_STORED, 1);

    for (size_t i = 0; i < count; i++)
        CheckTerm(!bulla_point_expand(out + i * BULLA_AFFINE_SIZE, in + i * 32), "ElGamal");
    PG_RETURN_BYTEA_P(stored);
}

static inline elgamal_state *state_for(FunctionCallInfo fcinfo, size_t point_count)
{
    elgamal_state *state = state_argument(fcinfo, 0);

    if (!state) {
        state = MemoryContextAllocZero(aggregate_context(fcinfo), sizeof *state);
        state->point_count = point_count;
        for (size_t i = 0; i < point_count; i++)
            bulla_point_identity(&state->points[i]);
    }
    CheckTerm(state->point_count == point_count, "ElGamal");
    return state;
}

PG_FUNCTION_INFO_V1(bulla_elgamal_sum_add);
Datum bulla_elgamal_sum_add(PG_FUNCTION_ARGS)
{
    if (PG_ARGISNULL(1))
        return return_state(fcinfo, state_argument(fcinfo, 0));
    const bytea *term = PG_GETARG_BYTEA_PP(1);
    const size_t count = CheckPoints(term, BULLA_ELGAMAL_STORED, BULLA_AFFINE_SIZE);
    const uint8_t *affine = (const uint8_t *)VARDATA_ANY(term) + 1;
    elgamal_state *state = state_for(fcinfo, count);

    if (state->rows++ == ROWS_BEFORE_LANES && vectorize && bulla_lanes_available()) {
        state->lanes = MemoryContextAlloc(aggregate_context(fcinfo), count * sizeof(bulla_lanes));
        for (size_t i = 0; i < count; i++)
            bulla_lanes_init(&state->lanes[i]);
    }
    for (size_t i = 0; i < count; i++, affine += BULLA_AFFINE_SIZE) {
        if (state->lanes)
            bulla_lanes_add_affine(&state->lanes[i], affine);
        else
            bulla_point_add_affine(&state->points[i], affine);
    }
    PG_RETURN_POINTER(state);
}

static elgamal_state folded(const elgamal_state *state)
{
    elgamal_state copy = *state;

    for (size_t i = 0; state->lanes && i < state->point_count; i++)
        bulla_lanes_fold(&copy.points[i], &state->lanes[i]);
    copy.lanes = NULL;
    return copy;
}

PG_FUNCTION_INFO_V1(bulla_elgamal_sum_combine);
Datum bulla_elgamal_sum_combine(PG_FUNCTION_ARGS)
{
    if (PG_ARGISNULL(1))
        return return_state(fcinfo, state_argument(fcinfo, 0));
    const elgamal_state other = folded(state_argument(fcinfo, 1));
    elgamal_state *state = state_for(fcinfo, other.point_count);

    state->rows += other.rows;
    for (size_t i = 0; i < other.point_count; i++)
        bulla_point_add(&state->points[i], &other.points[i]);
    PG_RETURN_POINTER(state);
}

/* A serialized state passes only between the processes of one query. */
PG_FUNCTION_INFO_V1(bulla_elgamal_sum_serialize);
Datum bulla_elgamal_sum_serialize(PG_FUNCTION_ARGS)
{
    const elgamal_state state = folded(state_argument(fcinfo, 0));
    bytea *bytes = new_bytea(sizeof state);

    memcpy(VARDATA(bytes), &state, sizeof state);
    PG_RETURN_BYTEA_P(bytes);
}

PG_FUNCTION_INFO_V1(bulla_elgamal_sum_deserialize);
Datum bulla_elgamal_sum_deserialize(PG_FUNCTION_ARGS)
{
    aggregate_context(fcinfo);
    const bytea *bytes = PG_GETARG_BYTEA_PP(0);
    elgamal_state *state = palloc(sizeof *state);

    CheckTerm(VARSIZE_ANY_EXHDR(bytes) == sizeof *state, "ElGamal");
    memcpy(state, VARDATA_ANY(bytes), sizeof *state);
    CheckTerm(state->point_count <= MAX_POINTS && !state->lanes, "ElGamal");
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(bulla_elgamal_sum_final);
Datum bulla_elgamal_sum_final(PG_FUNCTION_ARGS)
{
    const elgamal_state state = folded(state_argument(fcinfo, 0));
    bytea *result = new_bytea(9 + 32 * state.point_count);
    uint8_t *out =
        put_le(put_le((uint8_t *)VARDATA(result), BULLA_ELGAMAL_VERSION, 1), state.rows, 8);

    for (size_t i = 0; i < state.point_count; i++)
        CheckTerm(!bulla_point_compress(out + 32 * i, &state.points[i]), "ElGamal");
    PG_RETURN_BYTEA_P(result);
}
