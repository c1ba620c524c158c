/*
 * The ways to scan a table that the planner can choose from: whole, in the order of time, or once
 * for each row of another table. PostgreSQL tests every condition itself, so the estimates here
 * decide only how long a query takes.
 */
#include "wrapper.h"

#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/sysattr.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_statistic.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"

/* In the planner's units. A request costs as much as a thousand rows. */
#define REQUEST_COST 50.0
#define ROW_COST 0.05
#define ORDER_FACTOR 1.2

#if PG_VERSION_NUM >= 180000
#define get_op_btree_interpretation get_op_index_interpretation
#endif

/* What the driver says of a table. An ordinary one has no device and no time. */
typedef struct Facts {
    double devices;
    AttrNumber device, time;
    PathKey *order;
} Facts;

static Bitmapset *ColumnsOf(void *expression, const RelOptInfo *table)
{
    Bitmapset *columns = NULL;

    pull_varattnos(expression, table->relid, &columns);
    return columns;
}

static bool OnlyDeviceAndTime(void *expression, const RelOptInfo *table)
{
    const Facts *facts = table->fdw_private;
    Bitmapset *columns = ColumnsOf(expression, table);

    columns = bms_del_member(columns, facts->device - FirstLowInvalidHeapAttributeNumber);
    columns = bms_del_member(columns, facts->time - FirstLowInvalidHeapAttributeNumber);
    return facts->device && bms_is_empty(columns);
}

/* The table's expression by which the query wants its rows sorted first, if there is one. */
static Expr *WantedOrder(const PlannerInfo *root, const RelOptInfo *table)
{
    const EquivalenceClass *key =
        root->query_pathkeys ? linitial_node(PathKey, root->query_pathkeys)->pk_eclass : NULL;

    for (int i = 0; key && !key->ec_has_volatile && i < list_length(key->ec_members); i++) {
        const EquivalenceMember *member = list_nth(key->ec_members, i);

        if (bms_equal(member->em_relids, table->relids))
            return member->em_expr;
    }
    return NULL;
}

static void GetSize(PlannerInfo *root, RelOptInfo *table, Oid id)
{
    Facts *facts = table->fdw_private = palloc0(sizeof *facts);
    Questions questions = {NIL, CreateStandaloneExprContext()};
    StringInfo request = makeStringInfo();
    Expr *order = WantedOrder(root, table);

    appendStringInfoChar(request, '{');
    DescribeZone(request);
    /* Sorting rows by a function of the time pays only if a LIMIT may stop the scan. */
    if (order && (IsA(order, Var) || root->tuple_fraction > 0)) {
        appendStringInfoString(request, "\"order\":");
        DescribeExpression(request, (Node *)order, &questions.expressions);
    }
    appendStringInfo(request, "\"ask\":\"facts\",\"table\":%u,\"sampled\":%d}", id,
                     planner_rt_fetch(table->relid, root)->tablesample != NULL);
    Message answer = AskDriver(request, &questions);

    table->tuples = (double)TakeWord(&answer);
    facts->devices = (double)TakeWord(&answer);
    facts->device = (AttrNumber)TakeWord(&answer);
    facts->time = (AttrNumber)TakeWord(&answer);
    facts->order = TakeWord(&answer) ? linitial(root->query_pathkeys) : NULL;
    set_baserel_size_estimates(root, table);
    FreeExprContext(questions.context, true);
}

static void FreeStatistics(HeapTuple row)
{
    heap_freetuple(row);
}

/* Tells the planner how many devices there are. */
static bool GetStatistics(PlannerInfo *root, RangeTblEntry *entry, AttrNumber column,
                          VariableStatData *out)
{
    const Facts *facts = out->rel && out->rel->fdwroutine ? out->rel->fdw_private : NULL;
    const int header = MAXALIGN(SizeofHeapTupleHeader);

    (void)root;
    if (!facts || !facts->device || column != facts->device || entry->rtekind != RTE_RELATION)
        return false;
    /* Every slot is empty, so no field past the fixed ones is read. */
    HeapTuple row = palloc0(HEAPTUPLESIZE + header + sizeof(FormData_pg_statistic));

    row->t_data = (HeapTupleHeader)((char *)row + HEAPTUPLESIZE);
    row->t_data->t_hoff = header;
    ((Form_pg_statistic)GETSTRUCT(row))->stadistinct = (float4)facts->devices;
    out->statsTuple = row;
    out->freefunc = FreeStatistics;
    return true;
}

static bool Narrows(RestrictInfo *condition, const RelOptInfo *table)
{
    Expr *test = condition->clause;

    if (!OnlyDeviceAndTime(test, table))
        return false;
    /* Of a join's conditions, only a comparison with one side on each table can. */
    return bms_is_subset(condition->clause_relids, table->relids) ||
           (condition->can_join && get_op_btree_interpretation(((OpExpr *)test)->opno));
}

static void AddPath(PlannerInfo *root, RelOptInfo *table, Relids others, PathKey *order)
{
    const ParamPathInfo *join = get_baserel_parampathinfo(root, table, others);
    const List *conditions =
        list_concat_copy(table->baserestrictinfo, join ? join->ppi_clauses : NIL);
    List *narrowing = NIL;

    for (int i = 0; i < list_length(conditions); i++)
        if (Narrows(list_nth(conditions, i), table))
            narrowing = lappend(narrowing, list_nth(conditions, i));
    const double read = table->tuples * clauselist_selectivity(root, narrowing, (int)table->relid,
                                                               JOIN_INNER, NULL);
    const Cost each = ROW_COST + cpu_tuple_cost + table->baserestrictcost.per_tuple;
    const Cost start = REQUEST_COST + table->baserestrictcost.startup;

    add_path(table, (Path *)create_foreignscan_path(
                        root, table, NULL, join ? join->ppi_rows : table->rows,
#if PG_VERSION_NUM >= 180000
                        0,
#endif
                        start, start + read * each * (order ? ORDER_FACTOR : 1),
                        order ? list_make1(order) : NIL, others, NULL,
#if PG_VERSION_NUM >= 170000
                        NIL,
#endif
                        NIL));
}

/* Whether the member is the column, or a function of it alone. */
static bool IsOfColumn(PlannerInfo *root, RelOptInfo *table, EquivalenceClass *class,
                       EquivalenceMember *member, void *column)
{
    const int number = *(AttrNumber *)column - FirstLowInvalidHeapAttributeNumber;

    (void)root, (void)class;
    return bms_equal(ColumnsOf(member->em_expr, table), bms_make_singleton(number));
}

/*
 * PostgreSQL tries min() and max() as ORDER BY with LIMIT 1, in a query with this one output. An
 * ordered scan is withheld from it where summaries do better, and where that LIMIT has inherited
 * the outer query's WITH TIES, which would give a row for each device.
 */
static bool WithholdsOrder(const PlannerInfo *root, const RelOptInfo *table)
{
    const List *outputs = root->parse->targetList;
    const char *name = outputs ? linitial_node(TargetEntry, outputs)->resname : NULL;

    return name && !strcmp(name, "agg_target") && root->parent_root &&
           (root->parse->limitOption == LIMIT_OPTION_WITH_TIES ||
            OnlyDeviceAndTime(extract_actual_clauses(table->baserestrictinfo, false), table));
}

static void GetPaths(PlannerInfo *root, RelOptInfo *table, Oid id)
{
    Facts *facts = table->fdw_private;
    List *joins = list_copy(table->joininfo);
    Relids all = table->lateral_relids;

    (void)id;
    AddPath(root, table, table->lateral_relids, NULL);
    if (facts->order && !WithholdsOrder(root, table))
        AddPath(root, table, table->lateral_relids, facts->order);
    /* Each scan of a sample might draw another. */
    if (!facts->device || planner_rt_fetch(table->relid, root)->tablesample)
        return;
    for (int i = 0; i < 2 && table->has_eclass_joins; i++)
        joins = list_concat(joins, generate_implied_equalities_for_column(
                                       root, table, IsOfColumn, i ? &facts->time : &facts->device,
                                       table->lateral_referencers));
    for (int i = 0; i < list_length(joins); i++) {
        RestrictInfo *join = list_nth(joins, i);

        if (join_clause_is_movable_to(join, table) && Narrows(join, table)) {
            Relids others = bms_union(bms_difference(join->clause_relids, table->relids),
                                      table->lateral_relids);

            AddPath(root, table, others, NULL);
            all = bms_union(all, others);
        }
    }
    AddPath(root, table, all, NULL);
}

static bool IsDescending(const PathKey *order)
{
#if PG_VERSION_NUM >= 180000
    return order->pk_cmptype == COMPARE_GT;
#else
    return order->pk_strategy == BTGreaterStrategyNumber;
#endif
}

static ForeignScan *GetPlan(PlannerInfo *root, RelOptInfo *table, Oid id, ForeignPath *path,
                            List *outputs, List *conditions, Plan *unused)
{
    const TableSampleClause *sample = planner_rt_fetch(table->relid, root)->tablesample;
    const List *order = path->path.pathkeys;
    List *tests = extract_actual_clauses(conditions, false), *columns = NIL;
    /* `outputs` may list every column, or none yet. */
    const Bitmapset *used = ColumnsOf(list_concat_copy(table->reltarget->exprs, tests), table);

    (void)id, (void)unused;
    for (int at = -1; (at = bms_next_member(used, at)) >= 0;)
        columns = lappend_int(columns, at + FirstLowInvalidHeapAttributeNumber);
    List *private =
        list_make5(columns, makeString(sample ? get_func_name(sample->tsmhandler) : ""),
                   makeInteger(order ? IsDescending(linitial(order)) ? -1 : 1 : 0), NIL, NIL);
    List *arguments = sample ? list_copy(sample->args) : NIL;

    if (sample && sample->repeatable)
        arguments = lappend(arguments, sample->repeatable);
    return make_foreignscan(outputs, tests, table->relid, arguments, lappend(private, NIL), NIL,
                            NIL, NULL);
}

void SetPlanningRoutines(FdwRoutine *routine)
{
    routine->GetForeignRelSize = GetSize;
    routine->GetForeignPaths = GetPaths;
    routine->GetForeignPlan = GetPlan;
    get_relation_stats_hook = GetStatistics;
}

/* "target" or "all" while the driver changes a reference table: see query/relations/stored.py. */
static bool UsesStored(const char *which)
{
    const char *setting = GetConfigOption("bulla_private.stored", true, false);

    return setting && !strcmp(setting, which);
}

static bool SwapTables(Node *node, void *context)
{
    if (!node || !IsA(node, Query))
        return expression_tree_walker(node, SwapTables, context);
    Query *query = (Query *)node;

    for (int i = 0; i < list_length(query->rtable); i++) {
        RangeTblEntry *entry = list_nth(query->rtable, i);

        if (entry->rtekind == RTE_RELATION && entry->relkind == RELKIND_SEQUENCE)
            ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                    errmsg("a sequence cannot be read: it serves only its column's default"));
        if (entry->rtekind != RTE_RELATION || entry->relkind != RELKIND_RELATION ||
            entry->relid < FirstNormalObjectId ||
            get_rel_persistence(entry->relid) == RELPERSISTENCE_TEMP ||
            (query->resultRelation == i + 1 && UsesStored("target")))
            continue;
        const Oid table =
            RangeVarGetRelid(makeRangeVar("bulla_sampled", psprintf("%u", entry->relid), -1),
                             entry->rellockmode, false);

#if PG_VERSION_NUM >= 160000
        if (entry->perminfoindex)
            getRTEPermissionInfo(query->rteperminfos, entry)->relid = table;
#endif
        entry->relid = table;
        entry->relkind = RELKIND_FOREIGN_TABLE;
    }
    return query_tree_walker(query, SwapTables, context, 0);
}

/*
 * PostgreSQL parses TABLESAMPLE only on a stored table, so bulla_private.allow_sampling() puts an
 * empty one in a foreign table's place. This puts the foreign one back, or fails: the empty one is
 * never read. A reference table is such a pair all the time. Only its writer reads the stored one,
 * as do the queries that check that writer's foreign keys.
 */
void ReadSampledTables(Query *query)
{
    if (!UsesStored("all") && !(UsesStored("target") && InNoForceRLSOperation()))
        SwapTables((Node *)query, NULL);
}
