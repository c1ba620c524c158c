/* Taking apart the body of a record frame, as it waits in bulla_data.pending_records. */
#include "glue.h"

#include "bulla/frame.h"

static bulla_frame_record CheckRecord(Datum datum)
{
    const bulla_pack body = DatumGetPack(datum);
    const bulla_frame frame = {.kind = BULLA_FRAME_RECORD, .body = body.bytes, .size = body.size};
    bulla_frame_record record;

    CheckStatus(bulla_frame_read_record(&record, &frame), "a record frame");
    return record;
}

PG_FUNCTION_INFO_V1(bulla_read_run);
Datum bulla_read_run(PG_FUNCTION_ARGS)
{
    bulla_pack run = DatumGetPack(PG_GETARG_DATUM(0));
    bulla_frame_record record;
    bulla_frame frame;

    StartRows(fcinfo);
    while (bulla_frame_next(&frame, &run)) {
        CheckStatus(bulla_frame_read_record(&record, &frame), "a record frame");
        Datum values[] = {Int64GetDatum((int64)record.record.seq),
                          BytesGetDatum(frame.body, frame.size)};

        AddRow(fcinfo, values);
    }
    CheckStatus(run.size ? BULLA_MALFORMED : BULLA_OK, "a run of records");
    PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(bulla_body_time);
Datum bulla_body_time(PG_FUNCTION_ARGS)
{
    return CheckTime(CheckRecord(PG_GETARG_DATUM(0)).record.time);
}

PG_FUNCTION_INFO_V1(bulla_body_payload);
Datum bulla_body_payload(PG_FUNCTION_ARGS)
{
    const bulla_record record = CheckRecord(PG_GETARG_DATUM(0)).record;

    return BytesGetDatum(record.payload, record.size);
}

PG_FUNCTION_INFO_V1(bulla_body_term);
Datum bulla_body_term(PG_FUNCTION_ARGS)
{
    bulla_pack terms = CheckRecord(PG_GETARG_DATUM(0)).terms;
    bulla_frame_term term;

    while (bulla_frame_next_term(&term, &terms))
        if (term.id == PG_GETARG_INT64(1) && term.scheme == PG_GETARG_INT32(2))
            return BytesGetDatum(term.bytes, term.size);
    PG_RETURN_NULL();
}
