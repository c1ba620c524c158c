/*
 * Evaluating parts of a query for the driver. The query itself might never evaluate them, or not
 * on these values, so an error in one only makes the answer "unknown".
 */
#include "wrapper.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "common/int.h"
#include "executor/executor.h"
#include "executor/nodeSubplan.h"
#include "pgtime.h"
#include "utils/array.h"
#include "utils/date.h"
#include "utils/datum.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/timestamp.h"

/* The years 1 and 10000, in seconds from 1970. */
#define FIRST_SECOND INT64CONST(-62135596800)
#define LAST_SECOND INT64CONST(253402300800)

typedef struct Job {
    StringInfo out;
    Expr *expression;
    ExprContext *context;
    Message *values;
} Job;

/* Integers, times and dates as numbers that sort as they do. Times count from 1970. */
static bool AsNumber(int64 *number, Oid type, Datum value)
{
    switch (type) {
    case BOOLOID:
        *number = DatumGetBool(value);
        return true;
    case INT2OID:
        *number = DatumGetInt16(value);
        return true;
    case INT4OID:
        *number = DatumGetInt32(value);
        return true;
    case INT8OID:
        *number = DatumGetInt64(value);
        return true;
    case DATEOID:
        *number = (int64)DatumGetDateADT(value) + DAYS_TO_2000;
        return true;
    case TIMESTAMPOID:
    case TIMESTAMPTZOID:
        *number = Min(DatumGetTimestamp(value), PG_INT64_MAX - DAYS_TO_2000 * USECS_PER_DAY) +
                  DAYS_TO_2000 * USECS_PER_DAY;
        return true;
    default:
        return false;
    }
}

static bool AsMicroseconds(int64 *number, const Interval *span)
{
    return !span->month && !pg_mul_s64_overflow(span->day, USECS_PER_DAY, number) &&
           !pg_add_s64_overflow(*number, span->time, number);
}

static void DescribeArray(StringInfo out, Datum value)
{
    ArrayType *array = DatumGetArrayTypeP(value);
    ArrayIterator elements = array_create_iterator(array, 0, NULL);
    bool null;

    appendStringInfoChar(out, '[');
    for (int count = 0; array_iterate(elements, &value, &null); count++) {
        appendStringInfoString(out, count ? "," : "");
        DescribeValue(out, ARR_ELEMTYPE(array), value, null);
    }
    appendStringInfoChar(out, ']');
}

/* A number, a list or text. An interval without months is its microseconds. */
void DescribeValue(StringInfo out, Oid type, Datum value, bool null)
{
    int64 number;

    if (null) {
        appendStringInfoString(out, "null");
    } else if (type == INTERVALOID ? AsMicroseconds(&number, DatumGetIntervalP(value))
                                   : AsNumber(&number, type, value)) {
        appendStringInfo(out, INT64_FORMAT, number);
    } else if (type_is_array(type)) {
        DescribeArray(out, value);
    } else if (get_typtype(type) == TYPTYPE_PSEUDO) {
        appendStringInfoString(out, "false");
    } else {
        /* A client of `bulla serve` may have chosen styles that round, or that would be misread. */
        escape_json(out, PrintLiteral(type, value));
    }
}

/* Whether the job ran to its end. If not, it has written nothing. */
static bool Attempt(void (*work)(const Job *), const Job *job)
{
    MemoryContext memory = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    const int start = job->out->len;
    volatile bool done = false;

    BeginInternalSubTransaction(NULL);
    MemoryContextSwitchTo(CurTransactionContext);
    PG_TRY();
    {
        work(job);
        MemoryContextSwitchTo(memory);
        RollbackAndReleaseCurrentSubTransaction();
        done = true;
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(memory);
        ErrorData *error = CopyErrorData();

        FlushErrorState();
        RollbackAndReleaseCurrentSubTransaction();
        if (ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_OPERATOR_INTERVENTION)
            ReThrowError(error);
        job->out->len = start;
    }
    PG_END_TRY();
    MemoryContextSwitchTo(memory);
    CurrentResourceOwner = owner;
    return done;
}

static bool Settle(Node *node, void *context)
{
    if (node && IsA(node, Param) && ((Param *)node)->paramkind == PARAM_EXEC)
        ExecSetParamPlanMulti(bms_make_singleton(((Param *)node)->paramid), context);
    return expression_tree_walker(node, Settle, context);
}

/* Runs the subqueries whose results the expression uses. They may read tables themselves. */
void SettleParameters(Node *expression, ExprContext *context)
{
    Settle(expression, context);
}

/* A copy in which every column is the only one of the outer row, and no subquery has to run. */
static Node *Standalone(Node *node, void *context)
{
    if (!node)
        return NULL;
    if (IsA(node, Param) && ((Param *)node)->paramkind == PARAM_EXEC) {
        const ParamExecData *values = ((ExprContext *)context)->ecxt_param_exec_vals;

        if (!values || values[((Param *)node)->paramid].execPlan)
            elog(ERROR, "the parameter has no value yet");
    }
    node = expression_tree_mutator(node, Standalone, context);
    if (IsA(node, Var)) {
        if (!((ExprContext *)context)->ecxt_outertuple)
            elog(ERROR, "the expression needs a row");
        ((Var *)node)->varno = OUTER_VAR;
        ((Var *)node)->varattno = 1;
    }
    return node;
}

static ExprState *Compile(ExprContext **context, const Job *job, TupleTableSlot *row)
{
    *context = CreateStandaloneExprContext();
    (*context)->ecxt_param_exec_vals = job->context->ecxt_param_exec_vals;
    (*context)->ecxt_param_list_info = job->context->ecxt_param_list_info;
    (*context)->ecxt_outertuple = row;
    return ExecInitExpr((Expr *)Standalone((Node *)job->expression, *context), NULL);
}

static void Evaluate(const Job *job)
{
    ExprContext *context;
    ExprState *state = Compile(&context, job, NULL);
    bool null;
    const Datum value = ExecEvalExpr(state, context, &null);

    DescribeValue(job->out, exprType((Node *)job->expression), value, null);
}

/* JSON's false stands for unknown. */
void DescribeResult(StringInfo out, Expr *expression, ExprContext *context)
{
    const Param *parameter = (Param *)expression;

    if (IsA(expression, Param) && parameter->paramkind == PARAM_EXEC &&
        context->ecxt_param_exec_vals) {
        const ParamExecData *given = &context->ecxt_param_exec_vals[parameter->paramid];

        if (!given->execPlan) {
            DescribeValue(out, parameter->paramtype, given->value, given->isnull);
            return;
        }
    }
    if (!Attempt(Evaluate, &(Job){out, expression, context, NULL}))
        appendStringInfoString(out, "false");
}

static void Probe(const Job *job)
{
    const int count = (int)TakeWord(job->values);
    const Column column = TakeColumn(job->values);
    const Oid type = exprType((Node *)job->expression);
    TupleDesc shape = CreateTemplateTupleDesc(1);
    ExprContext *context;
    Datum previous = 0;
    int64 changes = 0;
    int16 length;
    bool by_value, null;

    TupleDescInitEntry(shape, 1, NULL, column.type, -1, 0);
    TupleTableSlot *row = MakeSingleTupleTableSlot(shape, &TTSOpsVirtual);
    ExprState *state = Compile(&context, job, row);

    get_typlenbyval(type, &length, &by_value);
    for (int i = 0; i < count; i++) {
        int64 number = PG_INT64_MIN;

        ExecClearTuple(row);
        row->tts_values[0] = ColumnValue(&column, i, -1, row->tts_isnull);
        ExecStoreVirtualTuple(row);
        const Datum value = ExecEvalExpr(state, context, &null);

        if (!null && !AsNumber(&number, type, value)) {
            changes += !changes || !datumIsEqual(value, previous, by_value, length);
            previous = datumCopy(value, by_value, length);
            number = changes;
        }
        appendBinaryStringInfo(job->out, (char *)&number, sizeof number);
    }
}

/*
 * One word for each of the values that the expression's only column is given: the least for NULL,
 * else the result as a number, or else a count of how often it has changed. Nothing for unknown.
 */
void ProbeExpression(StringInfo out, Expr *expression, ExprContext *context, Message *values)
{
    Attempt(Probe, &(Job){out, expression, context, values});
}

/* Pairs of words: a second from 1970, and the zone's offset from then on. None if it is unknown. */
void ListOffsets(StringInfo out, const char *zone)
{
    const pg_tz *rules = pg_tzset(zone);
    pg_time_t at = FIRST_SECOND, next;
    long before, after;
    int unused, found = rules != NULL;

    while (found > 0 && at < LAST_SECOND) {
        found = pg_next_dst_boundary(&at, &before, &unused, &next, &after, &unused, rules);
        if (found < 0) {
            resetStringInfo(out);
            return;
        }
        const int64 pair[] = {at, before};

        appendBinaryStringInfo(out, (const char *)pair, sizeof pair);
        at = found ? next : at;
    }
}
