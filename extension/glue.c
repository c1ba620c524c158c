/* Moving values between PostgreSQL and the C core, and turning its statuses into errors. */
#include "glue.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#define MAX_FIELDS 16

bulla_pack DatumGetPack(Datum datum)
{
    const bytea *value = DatumGetByteaPP(datum);

    return (bulla_pack){(const uint8_t *)VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value)};
}

Datum BytesGetDatum(const void *bytes, size_t size)
{
    return PointerGetDatum(cstring_to_text_with_len(bytes, (int)size));
}

const uint8_t *CheckSize(Datum datum, size_t size, const char *what)
{
    const bulla_pack value = DatumGetPack(datum);

    if (value.size != size)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("%s must have %zu bytes, not %zu", what, size, value.size));
    return value.bytes;
}

void CheckStatus(bulla_status status, const char *what)
{
    if (status != BULLA_OK)
        ereport(ERROR,
                errcode(status == BULLA_MALFORMED || status == BULLA_UNSUPPORTED
                            ? ERRCODE_INVALID_BINARY_REPRESENTATION
                            : ERRCODE_CHECK_VIOLATION),
                errmsg("%s is %s", what, bulla_status_text(status)));
}

Datum CheckTime(int64 time)
{
    CheckStatus(bulla_time_valid(time) ? BULLA_OK : BULLA_OUT_OF_RANGE, "a time");
    return TimestampTzGetDatum(time - UNIX_OFFSET);
}

void StartRows(FunctionCallInfo fcinfo)
{
    ReturnSetInfo *result = (ReturnSetInfo *)fcinfo->resultinfo;

    if (!result || !IsA(result, ReturnSetInfo) || !(result->allowedModes & SFRM_Materialize))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("set-valued function called in context that cannot accept a set"));
    MemoryContext caller = MemoryContextSwitchTo(result->econtext->ecxt_per_query_memory);

    if (get_call_result_type(fcinfo, NULL, &result->setDesc) != TYPEFUNC_COMPOSITE ||
        result->setDesc->natts > MAX_FIELDS)
        elog(ERROR, "return type must be a row type");
    result->returnMode = SFRM_Materialize;
    result->setResult =
        tuplestore_begin_heap(result->allowedModes & SFRM_Materialize_Random, false, work_mem);
    MemoryContextSwitchTo(caller);
}

void AddRow(FunctionCallInfo fcinfo, Datum *values)
{
    const ReturnSetInfo *result = (ReturnSetInfo *)fcinfo->resultinfo;
    bool nulls[MAX_FIELDS] = {false};

    CHECK_FOR_INTERRUPTS();
    tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}
