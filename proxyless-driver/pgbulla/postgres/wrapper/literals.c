/*
 * Literals: values that a record holds as text, which PostgreSQL's own functions read and print.
 * Both happen under fixed settings, so that stored text means the same in every session.
 */
#include "wrapper.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "pgtime.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/bytea.h"
#include "utils/float.h"
#include "utils/lsyscache.h"

typedef struct Settings {
    pg_tz *zone;
    int date_style, date_order, interval_style, float_digits, bytea_style;
    bool array_nulls;
} Settings;

/* Returns those from before. */
static Settings Use(Settings new)
{
    const Settings old = {session_timezone,   DateStyle,    DateOrder,  IntervalStyle,
                          extra_float_digits, bytea_output, Array_nulls};

    session_timezone = new.zone;
    DateStyle = new.date_style;
    DateOrder = new.date_order;
    IntervalStyle = new.interval_style;
    extra_float_digits = new.float_digits;
    bytea_output = new.bytea_style;
    Array_nulls = new.array_nulls;
    return old;
}

static Settings UseFixed(void)
{
    static pg_tz *utc;

    utc = utc ? utc : pg_tzset("GMT");
    return Use((Settings){utc, USE_ISO_DATES, DATEORDER_MDY, INTSTYLE_POSTGRES, 1, BYTEA_OUTPUT_HEX,
                          true});
}

/* `element` is the type itself, unless that is an array. */
static void CheckTimeless(const char *spelling, Oid element)
{
    if (element != TIMEOID && element != TIMETZOID && element != DATEOID &&
        element != TIMESTAMPOID && element != TIMESTAMPTZOID)
        return;
    if (strcasestr(spelling, "now") || strcasestr(spelling, "today") ||
        strcasestr(spelling, "tomorrow") || strcasestr(spelling, "yesterday"))
        ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
                errmsg("\"%s\" would change with the time of the query", spelling));
}

Datum ReadLiteral(FmgrInfo *input, char *spelling, Oid element, int32 modifier)
{
    volatile Datum value;

    CheckTimeless(spelling, element);
    const Settings session = UseFixed();

    PG_TRY();
    {
        value = InputFunctionCall(input, spelling, element, modifier);
    }
    PG_FINALLY();
    {
        Use(session);
    }
    PG_END_TRY();
    return value;
}

char *PrintLiteral(Oid type, Datum value)
{
    char *volatile spelling;
    Oid output;
    bool varlena;

    getTypeOutputInfo(type, &output, &varlena);
    const Settings session = UseFixed();

    PG_TRY();
    {
        spelling = OidOutputFunctionCall(output, value);
    }
    PG_FINALLY();
    {
        Use(session);
    }
    PG_END_TRY();
    return spelling;
}

static Datum Printed(Oid type, Datum value)
{
    return CStringGetTextDatum(PrintLiteral(type, value));
}

PG_FUNCTION_INFO_V1(bulla_literal);
Datum bulla_literal(PG_FUNCTION_ARGS)
{
    return Printed(get_fn_expr_argtype(fcinfo->flinfo, 0), PG_GETARG_DATUM(0));
}

/*
 * Reads a user's text as COPY would, under the session's settings, for a column with the type of
 * the second argument. A cast would not do: it cuts a string that is too long.
 */
PG_FUNCTION_INFO_V1(bulla_as_literal);
Datum bulla_as_literal(PG_FUNCTION_ARGS)
{
    const Node *example = lsecond(castNode(FuncExpr, fcinfo->flinfo->fn_expr)->args);
    const Oid type = exprType(example);
    Oid input, element;

    if (PG_ARGISNULL(0))
        PG_RETURN_NULL();
    getTypeInputInfo(type, &input, &element);
    char *spelling = TextDatumGetCString(PG_GETARG_DATUM(0));

    return Printed(type, OidInputFunctionCall(input, spelling, element, exprTypmod(example)));
}
