/*
 * What replaces sum, avg, variance and stddev of floats when each row stands for a group of
 * records.
 *
 * A group comes as a bytea of three doubles, which are the state of PostgreSQL's own aggregates.
 * Groups are joined as its parallel workers' states are, and fail as those do on overflow.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "fmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/float.h"

typedef struct Moments {
    double count, sum, spread;
} Moments;

/* The spread is NaN if the group has a value that is not finite. */
static Moments TakeMoments(const bytea *given)
{
    Moments moments;

    if (VARSIZE_ANY_EXHDR(given) != sizeof moments)
        elog(ERROR, "these are not the moments of a group");
    memcpy(&moments, VARDATA_ANY(given), sizeof moments);
    if (isinf(moments.sum) && !isnan(moments.spread))
        float_overflow_error();
    return moments;
}

PG_FUNCTION_INFO_V1(bulla_sum_step);
Datum bulla_sum_step(PG_FUNCTION_ARGS)
{
    if (PG_ARGISNULL(1)) {
        fcinfo->isnull = PG_ARGISNULL(0);
        return PG_GETARG_DATUM(0);
    }
    const double sum = TakeMoments(PG_GETARG_BYTEA_PP(1)).sum;

    PG_RETURN_FLOAT8(PG_ARGISNULL(0) ? sum : float8_pl(PG_GETARG_FLOAT8(0), sum));
}

PG_FUNCTION_INFO_V1(bulla_moments_step);
Datum bulla_moments_step(PG_FUNCTION_ARGS)
{
    const Moments moments = TakeMoments(PG_GETARG_BYTEA_PP(1));
    /* Unlike sum(), avg() starts from 0, and so never gives -0. */
    Datum state[] = {Float8GetDatum(moments.count), Float8GetDatum(moments.sum + 0.0),
                     Float8GetDatum(moments.spread)};

    if (isinf(moments.spread))
        float_overflow_error();
    const ArrayType *added = construct_array(state, lengthof(state), FLOAT8OID, sizeof(double),
                                             FLOAT8PASSBYVAL, TYPALIGN_DOUBLE);

    return DirectFunctionCall2(float8_combine, PG_GETARG_DATUM(0), PointerGetDatum(added));
}
