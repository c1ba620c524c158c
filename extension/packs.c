/* Packing an epoch's records, and proving them one by one. */
#include "glue.h"

#include "lib/stringinfo.h"
#include "utils/timestamp.h"

#include "bulla/merkle.h"

/* Wraps around for infinity, which then fails verification like any other changed time. */
static int64 DatumGetUnixTime(Datum datum)
{
    return (int64)((uint64)DatumGetTimestampTz(datum) + UNIX_OFFSET);
}

PG_FUNCTION_INFO_V1(bulla_pack_step);
Datum bulla_pack_step(PG_FUNCTION_ARGS)
{
    StringInfo state = PG_ARGISNULL(0) ? NULL : (StringInfo)PG_GETARG_POINTER(0);
    MemoryContext context;

    if (!AggCheckCallContext(fcinfo, &context))
        elog(ERROR, "bulla_pack_step called in non-aggregate context");
    if (!state) {
        MemoryContext caller = MemoryContextSwitchTo(context);

        state = makeStringInfo();
        MemoryContextSwitchTo(caller);
    }
    if (!PG_ARGISNULL(1) && !PG_ARGISNULL(2) && !PG_ARGISNULL(3)) {
        const bulla_pack payload = DatumGetPack(PG_GETARG_DATUM(3));
        const bulla_record record = {(uint64)PG_GETARG_INT64(1),
                                     DatumGetUnixTime(PG_GETARG_DATUM(2)), payload.bytes,
                                     (uint32)payload.size};
        const int size = (int)(BULLA_PACK_HEADER + payload.size);

        enlargeStringInfo(state, size);
        bulla_pack_put((uint8_t *)state->data + state->len, &record);
        state->len += size;
    }
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(bulla_pack_finish);
Datum bulla_pack_finish(PG_FUNCTION_ARGS)
{
    if (PG_ARGISNULL(0))
        return BytesGetDatum("", 0);
    StringInfo state = (StringInfo)PG_GETARG_POINTER(0);

    return BytesGetDatum(state->data, state->len);
}

PG_FUNCTION_INFO_V1(bulla_unpack);
Datum bulla_unpack(PG_FUNCTION_ARGS)
{
    bulla_pack pack = DatumGetPack(PG_GETARG_DATUM(0)), rest = pack;
    const size_t most = Min(pack.size / BULLA_PACK_HEADER, BULLA_MAX_EPOCH_ROWS);
    uint8_t *tree = palloc((2 * most + BULLA_MERKLE_LEVELS) * BULLA_HASH_SIZE);
    uint8_t path[BULLA_MERKLE_LEVELS * BULLA_HASH_SIZE];
    bulla_record record;
    uint32 count = 0;

    while (count < most && bulla_pack_next(&record, &rest))
        bulla_record_hash(tree + count++ * BULLA_HASH_SIZE, record.seq, record.time, record.payload,
                          record.size);
    CheckStatus(rest.size ? BULLA_MALFORMED : BULLA_OK, "the pack");
    bulla_merkle_build(tree, count);
    StartRows(fcinfo);
    for (uint32 i = 0; bulla_pack_next(&record, &pack); i++) {
        Datum values[] = {Int64GetDatum((int64)record.seq), CheckTime(record.time),
                          BytesGetDatum(record.payload, record.size),
                          BytesGetDatum(path, bulla_merkle_prove(path, tree, count, i))};

        AddRow(fcinfo, values);
    }
    PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(bulla_check_record);
Datum bulla_check_record(PG_FUNCTION_ARGS)
{
    const uint8_t *key = CheckSize(PG_GETARG_DATUM(0), BULLA_PUBLIC_KEY_SIZE, "a public key");
    const bulla_pack bytes = DatumGetPack(PG_GETARG_DATUM(1));
    const bulla_pack payload = DatumGetPack(PG_GETARG_DATUM(4));
    const bulla_pack path = DatumGetPack(PG_GETARG_DATUM(5));
    const uint64 seq = (uint64)PG_GETARG_INT64(2);
    uint8_t leaf[BULLA_HASH_SIZE];
    bulla_seal seal;

    bulla_record_hash(leaf, seq, DatumGetUnixTime(PG_GETARG_DATUM(3)), payload.bytes, payload.size);
    PG_RETURN_BOOL(!bulla_seal_parse(&seal, bytes.bytes, bytes.size) &&
                   !bulla_seal_verify(&seal, key) &&
                   !bulla_merkle_check(seal.digest, seal.rows, seq - seal.first_seq, leaf,
                                       path.bytes, path.size));
}
