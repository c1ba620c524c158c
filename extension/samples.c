/* Drawing and checking samples, and the arithmetic of budgets. */
#include "glue.h"

#include "catalog/pg_type.h"
#include "utils/array.h"

#include "bulla/host/sample.h"

static bulla_seal CheckSeal(Datum datum)
{
    const bulla_pack bytes = DatumGetPack(datum);
    bulla_seal seal;

    CheckStatus(bulla_seal_parse(&seal, bytes.bytes, bytes.size), "the seal");
    return seal;
}

/* The sampler is large, so one serves all the calls from one place in a query. */
static bulla_sampler *CheckPlan(FunctionCallInfo fcinfo, const bulla_seal *seal, double percent,
                                int64 seed, int32 round)
{
    if (!(percent >= 0 && percent <= 100))
        ereport(ERROR, errcode(ERRCODE_INVALID_TABLESAMPLE_ARGUMENT),
                errmsg("sample percentage must be between 0 and 100"));
    if (round < 0 || round > BULLA_LEVELS)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("a round must be between 0 and %d", BULLA_LEVELS));
    if (!fcinfo->flinfo->fn_extra)
        fcinfo->flinfo->fn_extra =
            MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(bulla_sampler));
    bulla_sample_plan(fcinfo->flinfo->fn_extra, seal->signing, percent, (uint8_t)round,
                      (uint64)seed);
    return fcinfo->flinfo->fn_extra;
}

static const uint8_t *CheckDigests(Datum datum)
{
    return CheckSize(datum, BULLA_DIGESTS_SIZE, "the digests of the levels");
}

static bulla_drawn Draw(bulla_sampler *sampler, const bulla_seal *seal, bulla_pack stored,
                        const uint8_t *digests)
{
    bulla_drawn drawn = {palloc(stored.size), palloc(seal->rows * BULLA_HASH_SIZE), 0, 0};

    CheckStatus(bulla_sample_prove(&drawn, sampler, seal, stored, digests), "the pack");
    return drawn;
}

PG_FUNCTION_INFO_V1(bulla_draw_sample);
Datum bulla_draw_sample(PG_FUNCTION_ARGS)
{
    const bulla_seal seal = CheckSeal(PG_GETARG_DATUM(0));
    const Datum digests = PG_GETARG_DATUM(2);
    bulla_sampler *sampler =
        CheckPlan(fcinfo, &seal, PG_GETARG_FLOAT8(3), PG_GETARG_INT64(4), PG_GETARG_INT32(5));
    const bulla_drawn drawn = Draw(sampler, &seal, DatumGetPack(PG_GETARG_DATUM(1)),
                                   DatumGetPack(digests).size ? CheckDigests(digests) : NULL);
    Datum values[] = {BytesGetDatum(drawn.pack, drawn.pack_size),
                      BytesGetDatum(drawn.proof, drawn.proof_size)};

    StartRows(fcinfo);
    AddRow(fcinfo, values);
    PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(bulla_check_sample);
Datum bulla_check_sample(PG_FUNCTION_ARGS)
{
    const uint8_t *key = CheckSize(PG_GETARG_DATUM(0), BULLA_PUBLIC_KEY_SIZE, "a public key");
    const bulla_pack bytes = DatumGetPack(PG_GETARG_DATUM(1));
    bulla_seal seal;

    if (bulla_seal_parse(&seal, bytes.bytes, bytes.size) || bulla_seal_verify(&seal, key))
        PG_RETURN_BOOL(false);
    bulla_sampler *sampler =
        CheckPlan(fcinfo, &seal, PG_GETARG_FLOAT8(4), PG_GETARG_INT64(5), PG_GETARG_INT32(6));

    PG_RETURN_BOOL(!bulla_sample_check(sampler, &seal, NULL, DatumGetPack(PG_GETARG_DATUM(2)),
                                       DatumGetPack(PG_GETARG_DATUM(3))));
}

PG_FUNCTION_INFO_V1(bulla_check_kept);
Datum bulla_check_kept(PG_FUNCTION_ARGS)
{
    const bulla_seal seal = CheckSeal(PG_GETARG_DATUM(0));
    const bulla_pack pack = DatumGetPack(PG_GETARG_DATUM(1));
    bulla_sampler *sampler = CheckPlan(fcinfo, &seal, 100, 0, PG_GETARG_INT32(3));
    const bulla_drawn drawn = Draw(sampler, &seal, pack, CheckDigests(PG_GETARG_DATUM(2)));
    const bulla_status status =
        bulla_sample_check(sampler, &seal, NULL, pack, (bulla_pack){drawn.proof, drawn.proof_size});

    if (status)
        CheckStatus(status, psprintf("the set of kept records of epoch %u of device %u", seal.epoch,
                                     seal.device));
    PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(bulla_sample_level);
Datum bulla_sample_level(PG_FUNCTION_ARGS)
{
    PG_RETURN_INT32(bulla_level((uint32)PG_GETARG_INT32(0), (uint32)PG_GETARG_INT64(1),
                                (uint64)PG_GETARG_INT64(2)));
}

PG_FUNCTION_INFO_V1(bulla_sealed_level);
Datum bulla_sealed_level(PG_FUNCTION_ARGS)
{
    const bulla_seal seal = CheckSeal(PG_GETARG_DATUM(0));

    PG_RETURN_INT32(bulla_seal_level(&seal, (uint64)PG_GETARG_INT64(1)));
}

static ArrayType *CountLevels(const bulla_seal *seal)
{
    int64 counts[BULLA_LEVELS] = {0};
    Datum values[BULLA_LEVELS];

    for (uint64 i = 0; i < seal->rows; i++)
        counts[bulla_seal_level(seal, seal->first_seq + i)]++;
    for (int level = 0; level < BULLA_LEVELS; level++)
        values[level] = Int64GetDatum(counts[level]);
    return construct_array(values, BULLA_LEVELS, INT8OID, sizeof(int64), FLOAT8PASSBYVAL,
                           TYPALIGN_DOUBLE);
}

PG_FUNCTION_INFO_V1(bulla_sealed_counts);
Datum bulla_sealed_counts(PG_FUNCTION_ARGS)
{
    const bulla_seal seal = CheckSeal(PG_GETARG_DATUM(0));

    PG_RETURN_ARRAYTYPE_P(CountLevels(&seal));
}

PG_FUNCTION_INFO_V1(bulla_level_counts);
Datum bulla_level_counts(PG_FUNCTION_ARGS)
{
    const bulla_seal seal = {.device = (uint32)PG_GETARG_INT32(0),
                             .epoch = (uint32)PG_GETARG_INT64(1),
                             .first_seq = (uint64)PG_GETARG_INT64(2),
                             .rows = (uint64)PG_GETARG_INT64(3)};

    CheckStatus(seal.rows > BULLA_MAX_EPOCH_ROWS ? BULLA_OUT_OF_RANGE : BULLA_OK,
                "the count of rows");
    PG_RETURN_ARRAYTYPE_P(CountLevels(&seal));
}
