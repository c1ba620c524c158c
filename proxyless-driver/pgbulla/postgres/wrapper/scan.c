/* Scanning: asking the driver for batches of rows, and giving them to the executor one by one. */
#include "wrapper.h"

#include "executor/executor.h"
#include "utils/memutils.h"

#define MOST_ROWS_AHEAD 10000

/* A batch's first word. The last kind has all the rows of this run and of the foretold ones. */
enum { BATCH_MORE, BATCH_LAST, BATCH_RUNS };

typedef struct Pull {
    MemoryContext memory; /* holds the batch, until the next is asked for */
    bool started, ended;
    int rows, next, count;
    Column *columns;
    List *foretold; /* for each coming run, the text of its watched values */
    int runs;       /* that have started */
    int held;       /* how many of the first runs have their rows in the batch */
    Message ranges; /* of those rows, for the runs still to come */
} Pull;

static ExecProcNodeMtd nested_loop;

static List *Member(const PlanState *scan, int member)
{
    return list_nth(((ForeignScan *)scan->plan)->fdw_private, member);
}

/* The present values of the expressions that the driver watches. */
static void DescribeWatched(StringInfo out, PlanState *scan)
{
    const List *watched = Member(scan, SCAN_WATCHED);

    appendStringInfoChar(out, '[');
    for (int i = 0; i < list_length(watched); i++) {
        Expr *expression = list_nth(Member(scan, SCAN_EXPRESSIONS), list_nth_int(watched, i));

        SettleParameters((Node *)expression, scan->ps_ExprContext);
        appendStringInfoString(out, i ? "," : "");
        DescribeResult(out, expression, scan->ps_ExprContext);
    }
    appendStringInfoChar(out, ']');
}

static Message Ask(StringInfo request, PlanState *scan)
{
    appendStringInfo(request, ",\"scan\":%d}", scan->plan->plan_node_id);
    return AskDriver(request, &(Questions){Member(scan, SCAN_EXPRESSIONS), scan->ps_ExprContext});
}

static void TakeRange(Pull *pull)
{
    pull->next = (int)TakeWord(&pull->ranges);
    pull->rows = (int)TakeWord(&pull->ranges);
}

/* Goes on to the next run's rows in the batch, if it has them and this run is the one foretold. */
static bool StartHeldRun(Pull *pull, PlanState *scan)
{
    if (pull->runs >= pull->held)
        return false;
    StringInfo watched = makeStringInfo();

    DescribeWatched(watched, scan);
    if (strcmp(watched->data, list_nth(pull->foretold, pull->runs)) != 0)
        return false;
    TakeRange(pull);
    pull->runs++;
    pull->started = pull->ended = true;
    return true;
}

static void NextBatch(Pull *pull, PlanState *scan)
{
    if (!pull->started && StartHeldRun(pull, scan))
        return;
    pull->held = 0;
    MemoryContextReset(pull->memory);
    MemoryContext caller = MemoryContextSwitchTo(pull->memory);
    StringInfo request = makeStringInfo();

    if (pull->started) {
        appendStringInfoString(request, "{\"ask\":\"more\"");
    } else {
        appendStringInfoString(request, "{\"ask\":\"rows\",\"values\":");
        DescribeWatched(request, scan);
    }
    Message batch = Ask(request, scan);
    const int64 kind = TakeWord(&batch);

    pull->runs += !pull->started;
    pull->started = true;
    pull->next = 0;
    pull->ended = kind != BATCH_MORE;
    pull->rows = (int)TakeWord(&batch);
    pull->count = (int)TakeWord(&batch);
    pull->columns = palloc(pull->count * sizeof(Column));
    for (int i = 0; i < pull->count; i++)
        pull->columns[i] = TakeColumn(&batch);
    if (kind == BATCH_RUNS) {
        pull->held = (int)TakeWord(&batch);
        if (pull->runs != 1 || pull->held > list_length(pull->foretold))
            elog(ERROR, "the driver sent the rows of runs that were not foretold");
        pull->ranges = batch;
        TakeRange(pull);
    }
    MemoryContextSwitchTo(caller);
}

static void BeginScan(ForeignScanState *scan, int flags)
{
    Pull *pull = scan->fdw_state = palloc0(sizeof *pull);

    (void)flags;
    pull->memory = AllocSetContextCreate(CurrentMemoryContext, "batch", ALLOCSET_DEFAULT_SIZES);
}

static TupleTableSlot *NextRow(ForeignScanState *scan)
{
    TupleTableSlot *row = ExecClearTuple(scan->ss.ss_ScanTupleSlot);
    Pull *pull = scan->fdw_state;

    while (pull->next == pull->rows) {
        if (pull->ended)
            return row;
        NextBatch(pull, &scan->ss.ps);
    }
    FillRow(row, pull->columns, pull->count, pull->next++);
    return ExecStoreVirtualTuple(row);
}

static void Rescan(ForeignScanState *scan)
{
    Pull *pull = scan->fdw_state;

    pull->started = pull->ended = false;
    pull->rows = pull->next = 0;
}

static void EndScan(ForeignScanState *scan)
{
    (void)scan;
}

/* The driver takes the rows of an INSERT from RETURNING. */
static TupleTableSlot *Insert(EState *state, ResultRelInfo *table, TupleTableSlot *row,
                              TupleTableSlot *unused)
{
    (void)state, (void)table, (void)unused;
    return row;
}

void SetScanRoutines(FdwRoutine *routine)
{
    routine->BeginForeignScan = BeginScan;
    routine->IterateForeignScan = NextRow;
    routine->ReScanForeignScan = Rescan;
    routine->EndForeignScan = EndScan;
    routine->ExecForeignInsert = Insert;
}

typedef struct Finding {
    int loop;
    List *scans;
} Finding;

static bool FindScans(PlanState *step, void *context)
{
    Finding *finding = context;

    if (IsA(step, ForeignScanState) && list_member_int(Member(step, SCAN_LOOPS), finding->loop))
        finding->scans = list_append_unique_ptr(finding->scans, step);
    return planstate_tree_walker(step, FindScans, finding);
}

static List *ScansFedBy(PlanState *loop)
{
    Finding finding = {loop->plan->plan_node_id, NIL};

    FindScans(innerPlanState(loop), &finding);
    return finding.scans;
}

static void PassParameters(PlanState *loop, TupleTableSlot *outer)
{
    const List *parameters = ((NestLoop *)loop->plan)->nestParams;

    for (int i = 0; i < list_length(parameters); i++) {
        const NestLoopParam *parameter = list_nth(parameters, i);
        ParamExecData *value = &loop->ps_ExprContext->ecxt_param_exec_vals[parameter->paramno];

        value->value = slot_getattr(outer, parameter->paramval->varattno, &value->isnull);
    }
}

/*
 * Before a nested loop starts, its outer side runs once to tell the driver what the inner scans
 * will ask for, which it can then fetch in one trip. The loop's rows do not depend on this.
 */
static TupleTableSlot *LookAhead(PlanState *loop)
{
    const List *scans = ScansFedBy(loop);

    for (int i = 0; i < list_length(scans); i++) {
        StringInfo request = makeStringInfo();
        ForeignScanState *scan = list_nth(scans, i);
        Pull *pull = scan->fdw_state;

        appendStringInfoString(request, "{\"ask\":\"ahead\",\"values\":[");
        for (int count = 0; count < MOST_ROWS_AHEAD; count++) {
            TupleTableSlot *outer = ExecProcNode(outerPlanState(loop));

            if (TupIsNull(outer))
                break;
            PassParameters(loop, outer);
            appendStringInfoString(request, count ? "," : "");
            const int start = request->len;

            DescribeWatched(request, &scan->ss.ps);
            MemoryContext caller = MemoryContextSwitchTo(loop->state->es_query_cxt);

            pull->foretold = lappend(pull->foretold, pstrdup(request->data + start));
            MemoryContextSwitchTo(caller);
        }
        appendStringInfoChar(request, ']');
        ExecReScan(outerPlanState(loop));
        Ask(request, &scan->ss.ps);
    }
    ExecSetExecProcNode(loop, nested_loop);
    return ExecProcNode(loop);
}

static bool Prepare(PlanState *step, void *unused)
{
    if (IsA(step, NestLoopState) && step->ExecProcNodeReal != LookAhead && ScansFedBy(step)) {
        nested_loop = step->ExecProcNodeReal;
        ExecSetExecProcNode(step, LookAhead);
    }
    return planstate_tree_walker(step, Prepare, unused);
}

void PrepareLookingAhead(PlanState *root)
{
    Prepare(root, NULL);
}
