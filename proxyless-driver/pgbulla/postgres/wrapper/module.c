/* The wrapper's entry points. The private PostgreSQL loads no other module, so no hook is chained.
 */
#include "serve.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planner.h"

PG_MODULE_MAGIC;

void _PG_init(void); /* NOLINT: PostgreSQL calls it by this name */

PG_FUNCTION_INFO_V1(bulla_wrapper);
Datum bulla_wrapper(PG_FUNCTION_ARGS)
{
    FdwRoutine *routine = makeNode(FdwRoutine);

    (void)fcinfo;
    SetPlanningRoutines(routine);
    SetScanRoutines(routine);
    SetChangingRoutines(routine);
    PG_RETURN_POINTER(routine);
}

/* The foreign tables in a query, before the planner drops any. An INSERT's target is not read. */
static bool FindTables(Node *node, List **found)
{
    if (!node)
        return false;
    if (!IsA(node, Query))
        return expression_tree_walker(node, FindTables, found);
    Query *query = (Query *)node;

    for (int i = 0; i < list_length(query->rtable); i++) {
        const RangeTblEntry *entry = list_nth(query->rtable, i);

        if (entry->rtekind == RTE_RELATION && entry->relkind == RELKIND_FOREIGN_TABLE &&
            (query->resultRelation != i + 1 || query->commandType != CMD_INSERT))
            *found = list_append_unique_oid(*found, entry->relid);
    }
    return query_tree_walker(query, FindTables, found, 0);
}

/* The foreign table that an UPDATE or a DELETE changes, if any. The driver may refuse it. */
static Oid TargetOf(const Query *query)
{
    if (query->commandType != CMD_UPDATE && query->commandType != CMD_DELETE)
        return InvalidOid;
    const RangeTblEntry *entry = list_nth(query->rtable, query->resultRelation - 1);

    return entry->relkind == RELKIND_FOREIGN_TABLE ? entry->relid : InvalidOid;
}

static void CheckChanges(const Query *query)
{
    if (query->hasModifyingCTE)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("INSERT, UPDATE or DELETE must be a statement of its own"),
                errhint("A table is append-only unless it has corrections = 'on'."));
}

static void DescribeOids(StringInfo out, const char *name, const List *oids)
{
    appendStringInfo(out, "\"%s\":[", name);
    for (int i = 0; i < list_length(oids); i++)
        appendStringInfo(out, i ? ",%u" : "%u", list_nth_oid(oids, i));
    appendStringInfoString(out, "],");
}

/* `views` are those whose definitions the driver has yet to check against the query's snapshot. */
PlannedStmt *PlanWithDriver(Query *query, const char *text, int options, ParamListInfo bound,
                            List *views)
{
    const Oid target = TargetOf(query);
    List *tables = NIL;

    FindTables((Node *)query, &tables);
    PlannedStmt *statement = standard_planner(query, text, options, bound);

    if (tables || views) {
        Questions questions = {NIL, CreateStandaloneExprContext()};
        StringInfo request = makeStringInfo();

        questions.context->ecxt_param_list_info = bound;
        appendStringInfoChar(request, '{');
        DescribeZone(request);
        DescribeStatement(request, statement, &questions.expressions);
        if (target)
            appendStringInfo(request, "\"target\":%u,", target);
        DescribeOids(request, "tables", tables);
        if (views)
            DescribeOids(request, "views", views);
        appendStringInfoString(request, "\"ask\":\"plan\"}");
        Message orders = AskDriver(request, &questions);

        Reshape(statement, questions.expressions, &orders);
        FreeExprContext(questions.context, true);
    }
    return statement;
}

static PlannedStmt *PlanQuery(Query *query, const char *text, int options, ParamListInfo bound)
{
    CheckChanges(query);
    ReadSampledTables(query);
    return PlanWithDriver(query, text, options, bound, NIL);
}

void StartExecutor(QueryDesc *query, int flags)
{
    standard_ExecutorStart(query, flags);
    PrepareLookingAhead(query->planstate);
}

static void EndTransaction(XactEvent event, void *unused)
{
    (void)event, (void)unused;
    HangUp();
    ForgetChanges();
}

void _PG_init(void) /* NOLINT */
{
    if (StartServing())
        return;
    RegisterXactCallback(EndTransaction, NULL);
    planner_hook = PlanQuery;
    ExecutorStart_hook = StartExecutor;
}
