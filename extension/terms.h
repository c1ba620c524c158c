/* What the aggregates over sum terms share. */
#ifndef BULLA_EXTENSION_TERMS_H
#define BULLA_EXTENSION_TERMS_H

#include "glue.h"

/* Defines the setting bulla.vectorize. */
void bulla_terms_init(void);

static inline MemoryContext aggregate_context(FunctionCallInfo fcinfo)
{
    MemoryContext context;

    if (!AggCheckCallContext(fcinfo, &context))
        elog(ERROR, "aggregate function called in non-aggregate context");
    return context;
}

static inline void *state_argument(FunctionCallInfo fcinfo, int number)
{
    return PG_ARGISNULL(number) ? NULL : PG_GETARG_POINTER(number);
}

static inline Datum return_state(FunctionCallInfo fcinfo, void *state)
{
    fcinfo->isnull = !state;
    return PointerGetDatum(state);
}

static inline bytea *new_bytea(size_t size)
{
    bytea *bytes = palloc0(VARHDRSZ + size);

    SET_VARSIZE(bytes, VARHDRSZ + size);
    return bytes;
}

static inline void CheckTerm(bool well_formed, const char *scheme)
{
    if (unlikely(!well_formed))
        ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
                errmsg("malformed %s term", scheme));
}

#endif
