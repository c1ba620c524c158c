/* The aggregates first() and last(): the value in the row with the least or greatest key. */
#include "postgres.h"

#include "fmgr.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/typcache.h"

typedef struct Kept {
    const TypeCacheEntry *type;
    Datum datum;
    bool null;
} Kept;

typedef struct Bookend {
    Kept value, key;
} Bookend;

static void Keep(Kept *kept, NullableDatum given)
{
    if (!kept->null && !kept->type->typbyval)
        pfree(DatumGetPointer(kept->datum));
    kept->null = given.isnull;
    if (!given.isnull)
        kept->datum = datumCopy(given.value, kept->type->typbyval, kept->type->typlen);
}

static Bookend *Start(FunctionCallInfo fcinfo, MemoryContext group)
{
    Bookend *state = MemoryContextAlloc(group, sizeof *state);
    const Oid key = get_fn_expr_argtype(fcinfo->flinfo, 2);

    state->value = (Kept){lookup_type_cache(get_fn_expr_argtype(fcinfo->flinfo, 1), 0), 0, true};
    state->key = (Kept){lookup_type_cache(key, TYPECACHE_CMP_PROC_FINFO), 0, true};
    if (!OidIsValid(state->key.type->cmp_proc))
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
                errmsg("values of type %s have no order", format_type_be(key)));
    return state;
}

/* A row with a NULL key is passed over. Of rows with equal keys, the one that came first stays. */
static Datum Step(FunctionCallInfo fcinfo, int direction)
{
    MemoryContext group;

    if (!AggCheckCallContext(fcinfo, &group))
        elog(ERROR, "not called as an aggregate");
    Bookend *state = PG_ARGISNULL(0) ? Start(fcinfo, group) : (Bookend *)PG_GETARG_POINTER(0);

    if (PG_ARGISNULL(2))
        PG_RETURN_POINTER(state);
    if (!state->key.null) {
        const int order = DatumGetInt32(
            FunctionCall2Coll((FmgrInfo *)&state->key.type->cmp_proc_finfo, PG_GET_COLLATION(),
                              PG_GETARG_DATUM(2), state->key.datum));

        if (direction < 0 ? order >= 0 : order <= 0)
            PG_RETURN_POINTER(state);
    }
    MemoryContext caller = MemoryContextSwitchTo(group);

    Keep(&state->value, fcinfo->args[1]);
    Keep(&state->key, fcinfo->args[2]);
    MemoryContextSwitchTo(caller);
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(bulla_first_step);
Datum bulla_first_step(PG_FUNCTION_ARGS)
{
    return Step(fcinfo, -1);
}

PG_FUNCTION_INFO_V1(bulla_last_step);
Datum bulla_last_step(PG_FUNCTION_ARGS)
{
    return Step(fcinfo, 1);
}

PG_FUNCTION_INFO_V1(bulla_bookend);
Datum bulla_bookend(PG_FUNCTION_ARGS)
{
    const Bookend *state = PG_ARGISNULL(0) ? NULL : (Bookend *)PG_GETARG_POINTER(0);

    if (!state || state->value.null)
        PG_RETURN_NULL();
    return datumCopy(state->value.datum, state->value.type->typbyval, state->value.type->typlen);
}
