/*
 * Carrying out the driver's orders on a finished plan. query/plan/orders.py gives them.
 *
 * A scan may give stand-ins: rows that each stand for a group of records, with the group's counts
 * and sums in extra columns. Those are handed up to the step that aggregates, whose calls are then
 * replaced by ones that read them.
 */
#include "wrapper.h"

#include "access/table.h"
#include "catalog/pg_aggregate.h"
#include "nodes/makefuncs.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

enum { WATCH, LOOK_AHEAD, ADD_COLUMN, HAND_UP, REPLACE_CALLS };

typedef struct Replacing {
    List *old, *new;
    int count;
} Replacing;

static Plan *FindStep(const List *plans, int64 id)
{
    for (int i = 0; i < list_length(plans); i++) {
        Plan *plan = list_nth(plans, i);

        if (plan && plan->plan_node_id != id)
            plan = FindStep(
                list_concat(list_make2(plan->lefttree, plan->righttree), OtherInputs(plan)), id);
        if (plan)
            return plan;
    }
    return NULL;
}

static void AddOutput(List **outputs, void *value)
{
    const AttrNumber place = (AttrNumber)(list_length(*outputs) + 1);

    /* A step that does not project may share its list with its input. */
    *outputs = lappend(list_copy(*outputs), makeTargetEntry(value, place, NULL, false));
}

static Node *ReadFromScanList(Node *node, void *unused)
{
    node = expression_tree_mutator(node, ReadFromScanList, unused);
    if (node && IsA(node, Var))
        ((Var *)node)->varno = INDEX_VAR;
    return node;
}

static void AddColumn(ForeignScan *scan, PlannedStmt *statement, Message *orders)
{
    const Oid type = (Oid)TakeWord(orders);
    Plan *plan = &scan->scan.plan;

    if (!scan->fdw_scan_tlist) {
        Relation table =
            table_open(rt_fetch(scan->scan.scanrelid, statement->rtable)->relid, NoLock);

        for (AttrNumber i = 0; i < RelationGetNumberOfAttributes(table); i++) {
            const FormData_pg_attribute *column = TupleDescAttr(RelationGetDescr(table), i);

            AddOutput(&scan->fdw_scan_tlist,
                      makeVar((int)scan->scan.scanrelid, column->attnum, column->atttypid,
                              column->atttypmod, column->attcollation, 0));
        }
        table_close(table, NoLock);
        plan->targetlist = (List *)ReadFromScanList((Node *)plan->targetlist, NULL);
        plan->qual = (List *)ReadFromScanList((Node *)plan->qual, NULL);
    }
    AddOutput(&scan->fdw_scan_tlist, makeNullConst(type, -1, InvalidOid));
    AddOutput(&plan->targetlist, makeVar(INDEX_VAR, (AttrNumber)list_length(scan->fdw_scan_tlist),
                                         type, -1, InvalidOid, 0));
}

/* One of the last `count` outputs of the step's outer or inner input. */
static Var *AddedOutput(Plan *plan, bool inner, int64 count, int64 index)
{
    const List *outputs = (inner ? plan->righttree : plan->lefttree)->targetlist;

    return makeVarFromTargetEntry(inner ? INNER_VAR : OUTER_VAR,
                                  list_nth(outputs, (int)(list_length(outputs) - count + index)));
}

static void HandUp(Plan *plan, Message *orders)
{
    const bool inner = TakeWord(orders);
    const int64 count = TakeWord(orders);

    for (int64 i = 0; i < count; i++)
        AddOutput(&plan->targetlist, AddedOutput(plan, inner, count, i));
}

/* The old call with one other argument, and with another aggregate unless that is 0. */
static Aggref *CallOn(const Aggref *old, Oid aggregate, Var *argument)
{
    Aggref *call = copyObjectImpl(old);

    if (aggregate) {
        call->aggfnoid = aggregate;
        call->aggtype = get_func_rettype(aggregate);
        HeapTuple row = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(aggregate));

        if (!HeapTupleIsValid(row))
            elog(ERROR, "function %u is not an aggregate", aggregate);
        call->aggtranstype = ((Form_pg_aggregate)GETSTRUCT(row))->aggtranstype;
        ReleaseSysCache(row);
    }
    call->aggstar = false;
    call->inputcollid = InvalidOid;
    call->aggargtypes = list_make1_oid(argument->vartype);
    call->args = list_make1(makeTargetEntry((Expr *)argument, 1, NULL, false));
    return call;
}

/* The executor wants the calls numbered from 0 with no gap. None shares its state. */
static Node *Renumber(Node *node, void *context)
{
    Replacing *calls = context;

    if (!node || !IsA(node, Aggref))
        return expression_tree_mutator(node, Renumber, calls);
    for (int i = 0; i < list_length(calls->old); i++)
        if (list_nth(calls->old, i) == node)
            return Renumber(list_nth(calls->new, i), calls);
    Aggref *call = copyObjectImpl(node);

    call->aggno = call->aggtransno = calls->count++;
    return (Node *)call;
}

/* Each call becomes one aggregate, or a function of several. */
static void ReplaceCalls(Plan *plan, List *expressions, Message *orders)
{
    const int64 columns = TakeWord(orders);
    Replacing calls = {0};

    for (int64 left = TakeWord(orders); left > 0; left--) {
        Aggref *old = list_nth(expressions, (int)TakeWord(orders));
        const Oid function = (Oid)TakeWord(orders);
        List *parts = NIL;

        for (int64 count = TakeWord(orders); count > 0; count--) {
            const Oid aggregate = (Oid)TakeWord(orders);

            parts = lappend(
                parts, CallOn(old, aggregate, AddedOutput(plan, false, columns, TakeWord(orders))));
        }
        Node *new = function ? (Node *)makeFuncExpr(function, get_func_rettype(function), parts,
                                                    InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL)
                             : list_nth(parts, 0);

        if (exprType(new) != old->aggtype)
            elog(ERROR, "the driver would change the type of an aggregate");
        calls.old = lappend(calls.old, old);
        calls.new = lappend(calls.new, new);
    }
    plan->targetlist = (List *)Renumber((Node *)plan->targetlist, &calls);
    plan->qual = (List *)Renumber((Node *)plan->qual, &calls);
}

static void Note(Plan *plan, int member, int64 number)
{
    ListCell *cell = list_nth_cell(((ForeignScan *)plan)->fdw_private, member);

    lfirst(cell) = lappend_int(lfirst(cell), (int)number);
}

static void ShareExpressions(const List *plans, List *expressions)
{
    for (int i = 0; i < list_length(plans); i++) {
        Plan *plan = list_nth(plans, i);

        if (plan && IsA(plan, ForeignScan))
            lfirst(list_nth_cell(((ForeignScan *)plan)->fdw_private, SCAN_EXPRESSIONS)) =
                expressions;
        else if (plan)
            ShareExpressions(
                list_concat(list_make2(plan->lefttree, plan->righttree), OtherInputs(plan)),
                expressions);
    }
}

void Reshape(PlannedStmt *statement, List *expressions, Message *orders)
{
    const List *plans = lcons(statement->planTree, list_copy(statement->subplans));

    ShareExpressions(plans, expressions);
    while (orders->at < orders->end) {
        const int64 order = TakeWord(orders);
        Plan *plan = FindStep(plans, TakeWord(orders));

        if (!plan || (order <= ADD_COLUMN) != IsA(plan, ForeignScan))
            elog(ERROR, "the driver gave an order for the wrong step");
        if (order == WATCH || order == LOOK_AHEAD)
            Note(plan, order == WATCH ? SCAN_WATCHED : SCAN_LOOPS, TakeWord(orders));
        else if (order == ADD_COLUMN)
            AddColumn((ForeignScan *)plan, statement, orders);
        else if (order == HAND_UP)
            HandUp(plan, orders);
        else
            ReplaceCalls(plan, expressions, orders);
    }
}
