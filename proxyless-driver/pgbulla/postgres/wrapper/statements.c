/*
 * The statements of a client of `bulla serve`.
 *
 * A statement that reads a served table or view gets a number when it is planned, and the service
 * keeps a snapshot and a verdict under that number until the statement ends. Several may be open at
 * once, as cursors, so the service is told whenever the requests turn to another. A plan carries
 * its number as its queryId, and runs once: a prepared statement is planned anew each time.
 */
#include "serve.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/objectaccess.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/planner.h"
#include "pgtime.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#if PG_VERSION_NUM >= 160000
#include "utils/guc_hooks.h"
#endif
#include "utils/inval.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* `number` is 0 until the service knows of it. */
typedef struct Statement {
    uint32 number;
    bool cursor;
    const pg_tz *zone;
    QueryDesc *query;
    MemoryContextCallback freed;
    struct Statement *next;
} Statement;

/* The one that is being planned or run, if any; those started; and one planned but not started. */
static Statement *current, *started, planned;
/* The newest number, the one that the service takes requests for, and that of bulla.verdict(). */
static uint32 newest, addressed, last;
/* Whether this transaction has opened a statement, and whether the catalogue is yet to be checked.
 */
static bool has_read, unchecked;

/* Makes the plan cache drop the statement's plan, which nothing else depends on. */
static void ForgetPlan(uint32 number)
{
    CallSyscacheCallbacks(PROCOID, number);
}

static void Close(Statement *statement)
{
    char message[NAMEDATALEN];

    if (!statement->number)
        return;
    snprintf(message, sizeof message, "{\"serve\":\"close\",\"number\":%u,\"last\":%u}",
             statement->number, last);
    TellDriverAtOnce(message);
    ForgetPlan(statement->number);
    statement->number = 0;
}

static void CheckZone(const Statement *statement)
{
    if (statement->zone != session_timezone)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("the time zone has changed since the query was planned"),
                errhint("Set it before the query starts, or the cursor is declared."));
}

static void Address(void)
{
    if (!current || (current->query && !current->number))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("the query's snapshot has ended"), errhint("Run the query again."));
    CheckZone(current);
    if (current->number && current->number == addressed && IsConnected())
        return;
    StringInfo message = makeStringInfo();

    if (current->number) {
        appendStringInfoString(message, "{\"serve\":\"turn\",");
    } else {
        appendStringInfo(message, "{\"serve\":\"open\",\"repeatable\":%d,\"first\":%d,",
                         IsolationUsesXactSnapshot(), !has_read);
        DescribeSettings(message);
        current->number = ++newest;
        has_read = true;
        last = 0;
    }
    appendStringInfo(message, "\"number\":%u}", addressed = current->number);
    TellDriver(message);
}

static PlannedStmt *PlanStatement(Query *query, const char *text, int options, ParamListInfo bound)
{
    Statement own = {.cursor = options & CURSOR_OPT_FAST_PLAN, .zone = session_timezone};
    Statement *const outer = current;
    PlannedStmt *volatile plan = NULL;

    current = &own;
    PG_TRY();
    {
        List *views = ReadServedTables(query);

        plan = PlanWithDriver(query, text, options & ~CURSOR_OPT_PARALLEL_OK, bound, views);
    }
    PG_CATCH();
    {
        last = 0;
        Close(current);
        current = outer;
        PG_RE_THROW();
    }
    PG_END_TRY();
    current = outer;
    if ((plan->queryId = own.number)) {
        PlanInvalItem *item = makeNode(PlanInvalItem);

        item->cacheId = PROCOID;
        item->hashValue = own.number;
        plan->invalItems = lappend(plan->invalItems, item);
        Close(&planned);
        planned = own;
    }
    return plan;
}

/* PostgreSQL frees the executor's memory however the statement ends. */
static void Freed(void *statement)
{
    Statement **place = &started;

    while (*place != statement)
        place = &(*place)->next;
    *place = (*place)->next;
    Close(statement);
}

/* A verdict says nothing of them, so it names them, and a query of them alone has none. */
static void NoteTemporaryTables(const PlannedStmt *plan)
{
    for (int i = 0; i < list_length(plan->rtable); i++) {
        const RangeTblEntry *entry = list_nth(plan->rtable, i);

        if (entry->rtekind != RTE_RELATION || entry->relkind != RELKIND_RELATION ||
            entry->relid < FirstNormalObjectId || list_member_int(plan->resultRelations, i + 1))
            continue;
        last = 0;
        if (plan->queryId) {
            StringInfo message = makeStringInfo();

            appendStringInfo(
                message, "{\"serve\":\"temporary\",\"number\":%u,\"name\":", (uint32)plan->queryId);
            escape_json(message, get_rel_name(entry->relid));
            appendStringInfoChar(message, '}');
            TellDriver(message);
        }
    }
}

static void Start(QueryDesc *query, int flags)
{
    const uint32 number = (uint32)query->plannedstmt->queryId;

    if (number && number != planned.number)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("another query was planned before this one started"),
                errhint("Run the query again."));
    if (number)
        ForgetPlan(number);
    StartExecutor(query, flags);
    NoteTemporaryTables(query->plannedstmt);
    if (!number)
        return;
    Statement *statement = MemoryContextAlloc(query->estate->es_query_cxt, sizeof *statement);

    *statement = planned;
    planned.number = 0;
    statement->query = query;
    statement->freed = (MemoryContextCallback){Freed, statement, NULL};
    statement->next = started;
    started = statement;
    MemoryContextRegisterResetCallback(query->estate->es_query_cxt, &statement->freed);
}

/* Makes the query's statement the current one. `other` stands for one that reads no table. */
static void Enter(QueryDesc *query, Statement *other)
{
    Statement *statement = started;

    while (statement && statement->query != query)
        statement = statement->next;
    if (statement && statement->number) {
        CheckZone(statement);
        last = statement->number;
    }
    *other = (Statement){.query = query};
    current = statement ? statement : other;
}

static void Leave(Statement *outer, bool failed)
{
    if (failed && current->number)
        last = 0;
    current = outer;
    ExpectStatement();
}

#if PG_VERSION_NUM >= 180000
#define RUN_PARAMETERS uint64 count
#define RUN_ARGUMENTS count
#else
#define RUN_PARAMETERS uint64 count, bool once
#define RUN_ARGUMENTS count, once
#endif

static void Run(QueryDesc *query, ScanDirection direction, RUN_PARAMETERS)
{
    Statement other, *const outer = current;

    Enter(query, &other);
    PG_TRY();
    {
        standard_ExecutorRun(query, direction, RUN_ARGUMENTS);
        /* A client's portal may stay until its transaction ends, and the snapshot need not. */
        if (!current->cursor && !query->plannedstmt->hasModifyingCTE &&
            (!count || query->estate->es_processed < count))
            Close(current);
    }
    PG_CATCH();
    {
        Leave(outer, true);
        PG_RE_THROW();
    }
    PG_END_TRY();
    Leave(outer, false);
}

/* It runs what is left of a WITH that changes a temporary table. */
static void Finish(QueryDesc *query)
{
    Statement other, *const outer = current;

    if (!query->plannedstmt->hasModifyingCTE)
        return standard_ExecutorFinish(query);
    Enter(query, &other);
    PG_TRY();
    {
        standard_ExecutorFinish(query);
    }
    PG_CATCH();
    {
        Leave(outer, true);
        PG_RE_THROW();
    }
    PG_END_TRY();
    Leave(outer, false);
}

/*
 * The catalogue must be up to date before a statement's names are looked up, and PostgreSQL has no
 * hook there. But it reports each schema when it works out the search path, and this has it do so.
 */
void ExpectStatement(void)
{
    if (!current) {
        unchecked = true;
        assign_search_path(NULL, NULL);
    }
}

static void CheckCatalogue(ObjectAccessType access, Oid class, Oid id, int part, void *argument)
{
    (void)class, (void)id, (void)part, (void)argument;
    if (access != OAT_NAMESPACE_SEARCH || !unchecked || current || !IsNormalProcessingMode() ||
        !IsTransactionState() || proc_exit_inprogress || !IsClient())
        return;
    StringInfo request = makeStringInfo();

    unchecked = false;
    appendStringInfoString(request, "{\"serve\":\"catalogue\"}");
    Message answer = Exchange(request, &(Questions){0});
    int64 size;
    const char *problem = TakeBytes(&answer, &size);

    if (problem)
        ereport(WARNING, errmsg("could not look for new tables: %.*s", (int)size, problem));
    AcceptInvalidationMessages();
}

static void EndTransaction(XactEvent event, void *unused)
{
    (void)unused;
    if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT)
        return;
    Close(&planned);
    if (has_read)
        TellDriverAtOnce("{\"serve\":\"end\"}");
    has_read = false;
    ExpectStatement();
}

/* bulla.verdict() and bulla.verdict_json() */
PG_FUNCTION_INFO_V1(bulla_verdict);
Datum bulla_verdict(PG_FUNCTION_ARGS)
{
    StringInfo request = makeStringInfo();
    int64 size;

    if (!last)
        PG_RETURN_NULL();
    appendStringInfo(request, "{\"serve\":\"verdict\",\"number\":%u,\"json\":%d}", last,
                     PG_GETARG_BOOL(0));
    Message answer = Exchange(request, &(Questions){0});
    const char *text = TakeBytes(&answer, &size);

    if (!text)
        PG_RETURN_NULL();
    PG_RETURN_TEXT_P(cstring_to_text_with_len(text, (int)size));
}

/* False if this PostgreSQL is a driver's own. */
bool StartServing(void)
{
    if (strcmp(cluster_name, "bulla serve") != 0)
        return false;
    DefineSettings();
    SetTableHooks();
    SetGuardHooks();
    RegisterXactCallback(EndTransaction, NULL);
    before_asking = Address;
    object_access_hook = CheckCatalogue;
    planner_hook = PlanStatement;
    ExecutorStart_hook = Start;
    ExecutorRun_hook = Run;
    ExecutorFinish_hook = Finish;
    return true;
}
