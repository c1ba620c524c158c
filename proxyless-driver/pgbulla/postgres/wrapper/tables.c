/*
 * The tables of `bulla serve`. Tools leave foreign tables out of their lists, and PostgreSQL parses
 * no TABLESAMPLE on one. So these are stored tables in the catalogue, and the planner is told to
 * scan them through the wrapper. Their access method refuses any other scan: none is read as empty.
 */
#include "serve.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "optimizer/plancat.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

static TableAmRoutine method;

static TableScanDesc RefuseScan(Relation table, Snapshot snapshot, int count,
                                struct ScanKeyData *keys, ParallelTableScanDesc parallel,
                                uint32 flags)
{
    (void)snapshot, (void)count, (void)keys, (void)parallel, (void)flags;
    ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
            errmsg("\"%s\" can only be read by a query", RelationGetRelationName(table)));
}

static bool NeedsToast(Relation table)
{
    (void)table;
    return false;
}

PG_FUNCTION_INFO_V1(bulla_table_method);
Datum bulla_table_method(PG_FUNCTION_ARGS)
{
    (void)fcinfo;
    PG_RETURN_POINTER(&method);
}

/* The table must be locked. */
static bool IsServedTable(Oid table)
{
    Relation relation = table_open(table, NoLock);
    const bool served = relation->rd_tableam == &method;

    table_close(relation, NoLock);
    return served;
}

static bool MarkForeign(Node *node, List **views)
{
    if (!node || !IsA(node, Query))
        return expression_tree_walker(node, MarkForeign, views);
    Query *query = (Query *)node;

    for (int i = 0; i < list_length(query->rtable); i++) {
        RangeTblEntry *entry = list_nth(query->rtable, i);

        /* A view has been expanded, and an entry is left for the check of its privileges. */
        if (entry->relkind == RELKIND_VIEW && entry->relid >= FirstNormalObjectId &&
            get_rel_persistence(entry->relid) != RELPERSISTENCE_TEMP)
            *views = list_append_unique_oid(*views, entry->relid);
        if (entry->rtekind != RTE_RELATION || entry->relkind != RELKIND_RELATION ||
            entry->relid < FirstNormalObjectId || !IsServedTable(entry->relid))
            continue;
        if (query->resultRelation == i + 1 || entry->rellockmode != AccessShareLock)
            ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
                    errmsg("bulla serve is read-only, except for temporary tables"),
                    errhint("Write with bulla load, bulla sql or the Python driver."));
        entry->relkind = RELKIND_FOREIGN_TABLE;
    }
    return query_tree_walker(query, MarkForeign, views, 0);
}

/* Returns the served views that the query uses. */
List *ReadServedTables(Query *query)
{
    List *views = NIL;

    MarkForeign((Node *)query, &views);
    return views;
}

/* serve/setup.sql lists each table in pg_foreign_table, where the executor looks too. */
static void UseWrapper(PlannerInfo *root, Oid id, bool parent, RelOptInfo *table)
{
    (void)parent;
    if (planner_rt_fetch(table->relid, root)->relkind == RELKIND_FOREIGN_TABLE)
        table->fdwroutine = GetFdwRoutineByRelId(id);
}

void SetTableHooks(void)
{
    method = *GetHeapamTableAmRoutine();
    method.scan_begin = RefuseScan;
    method.relation_needs_toast_table = NeedsToast;
    get_relation_info_hook = UseWrapper;
}
