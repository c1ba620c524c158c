/*
 * Describing plans and expressions in JSON, which query/plan/tree.py reads.
 *
 * Every node is listed with all its inputs. One that has no name here is "other", of which the
 * driver assumes nothing.
 */
#include "wrapper.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "optimizer/clauses.h"
#include "parser/parsetree.h"
#include "pgtime.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

typedef struct Writer {
    StringInfo out;
    List **numbered;
    PlannedStmt *statement;
} Writer;

/* Members and items are all written with a comma after them. */
static void Close(StringInfo out, char bracket)
{
    out->len -= out->data[out->len - 1] == ',';
    appendStringInfo(out, "%c,", bracket);
}

static void PutNumber(StringInfo out, const char *name, int64 number)
{
    appendStringInfo(out, "\"%s\":" INT64_FORMAT ",", name, number);
}

static void PutText(StringInfo out, const char *name, const char *text)
{
    appendStringInfo(out, "\"%s\":", name);
    escape_json(out, text);
    appendStringInfoChar(out, ',');
}

static void PutNumbers(StringInfo out, const char *name, const List *numbers)
{
    appendStringInfo(out, "\"%s\":[", name);
    for (int i = 0; i < list_length(numbers); i++)
        appendStringInfo(out, "%d,", list_nth_int(numbers, i));
    Close(out, ']');
}

static List *Places(const AttrNumber *places, int count)
{
    List *list = NIL;

    for (int i = 0; i < count; i++)
        list = lappend_int(list, places[i]);
    return list;
}

static void PutCall(StringInfo out, const char *kind, Oid function, Oid collation)
{
    PutText(out, "kind", kind);
    PutText(out, "name", function < FirstGenbkiObjectId ? get_func_name(function) : "");
    PutNumber(out, "collation", collation);
}

/* An operator is known by its symbol and by the function behind it. */
static void PutOperator(StringInfo out, const char *kind, Oid operator, Oid collation)
{
    PutCall(out, kind, get_opcode(operator), collation);
    PutText(out, "operator", get_opname(operator));
}

static bool IsVolatile(Oid function, void *unused)
{
    (void)unused;
    return func_volatile(function) == PROVOLATILE_VOLATILE;
}

static bool PutExpression(Node *node, void *context);

static void PutExpressions(Writer *writer, const char *name, void *expressions)
{
    appendStringInfo(writer->out, "\"%s\":[", name);
    PutExpression(expressions, writer);
    Close(writer->out, ']');
}

static void PutAggregate(Writer *writer, Aggref *call)
{
    PutCall(writer->out, "aggregate", call->aggfnoid, call->inputcollid);
    PutNumber(writer->out, "distinct", call->aggdistinct != NIL);
    PutNumber(writer->out, "ordered", call->aggorder != NIL);
    PutExpressions(writer, "args", call->args);
    PutExpressions(writer, "filter", call->aggfilter);
    PutExpressions(writer, "direct", call->aggdirectargs);
}

static void PutFields(StringInfo out, Node *node)
{
    switch (nodeTag(node)) {
    case T_Var: {
        const Var *var = (Var *)node;

        PutText(out, "kind", "column");
        PutText(out, "name",
                var->varno == OUTER_VAR   ? "outer"
                : var->varno == INNER_VAR ? "inner"
                                          : "own");
        PutNumber(out, "number", var->varattno);
        break;
    }
    case T_Const: {
        const Const *constant = (Const *)node;

        appendStringInfoString(out, "\"kind\":\"constant\",\"value\":");
        DescribeValue(out, constant->consttype, constant->constvalue, constant->constisnull);
        appendStringInfoChar(out, ',');
        break;
    }
    case T_Param:
        PutText(out, "kind", ((Param *)node)->paramkind == PARAM_EXEC ? "parameter" : "other");
        PutNumber(out, "number", ((Param *)node)->paramid);
        break;
    case T_FuncExpr:
        PutCall(out, "call", ((FuncExpr *)node)->funcid, ((FuncExpr *)node)->inputcollid);
        break;
    case T_OpExpr:
        PutOperator(out, "call", ((OpExpr *)node)->opno, ((OpExpr *)node)->inputcollid);
        break;
    case T_ScalarArrayOpExpr: {
        const ScalarArrayOpExpr *test = (ScalarArrayOpExpr *)node;

        PutOperator(out, test->useOr ? "any" : "all", test->opno, test->inputcollid);
        break;
    }
    case T_BoolExpr: {
        const BoolExprType type = ((BoolExpr *)node)->boolop;

        PutText(out, "kind", type == AND_EXPR ? "and" : type == OR_EXPR ? "or" : "not");
        break;
    }
    case T_NullTest:
        PutText(out, "kind", ((NullTest *)node)->nulltesttype == IS_NULL ? "null" : "not null");
        break;
    case T_RelabelType:
        PutText(out, "kind", "relabel");
        break;
    case T_SubPlan:
        PutText(out, "kind", "subquery");
        PutNumber(out, "number", ((SubPlan *)node)->plan_id - 1);
        PutNumbers(out, "passes", ((SubPlan *)node)->parParam);
        PutNumbers(out, "sets", ((SubPlan *)node)->setParam);
        break;
    case T_CaseExpr:
    case T_ArrayCoerceExpr:
        PutText(out, "kind", "case");
        break;
    case T_CaseTestExpr:
        PutText(out, "kind", "placeholder");
        break;
    default:
        PutText(out, "kind", "other");
    }
}

/* Whether it has no value of its own, and only holds expressions. */
static bool OnlyHolds(const Node *node)
{
#if PG_VERSION_NUM >= 170000
    if (IsA(node, WindowFuncRunCondition))
        return true;
#endif
    return IsA(node, List) || IsA(node, TargetEntry) || IsA(node, RangeTblFunction) ||
           IsA(node, TableFunc);
}

static bool PutExpression(Node *node, void *context)
{
    Writer *writer = context;
    StringInfo out = writer->out;

    if (!node)
        return false;
    if (OnlyHolds(node))
        return expression_tree_walker(node, PutExpression, writer);
    appendStringInfo(out, "{\"id\":%d,\"type\":%u,", list_length(*writer->numbered),
                     exprType(node));
    *writer->numbered = lappend(*writer->numbered, node);
    if (check_functions_in_node(node, IsVolatile, NULL))
        PutNumber(out, "volatile", 1);
    if (IsA(node, Aggref)) {
        PutAggregate(writer, (Aggref *)node);
    } else {
        PutFields(out, node);
        appendStringInfoString(out, "\"args\":[");
        expression_tree_walker(node, PutExpression, writer);
        Close(out, ']');
    }
    Close(out, '}');
    return false;
}

/* Followed by a comma. */
void DescribeExpression(StringInfo out, Node *expression, List **numbered)
{
    PutExpression(expression, &(Writer){out, numbered, NULL});
}

/* Followed by a comma. */
void DescribeZone(StringInfo out)
{
    PutText(out, "zone", pg_get_timezone_name(session_timezone));
}

/* The inputs besides the outer and the inner one. */
List *OtherInputs(Plan *plan)
{
    switch (nodeTag(plan)) {
    case T_Append:
        return ((Append *)plan)->appendplans;
    case T_MergeAppend:
        return ((MergeAppend *)plan)->mergeplans;
    case T_SubqueryScan:
        return list_make1(((SubqueryScan *)plan)->subplan);
    default:
        return NIL;
    }
}

static void PutSort(StringInfo out, Sort *sort)
{
    PutText(out, "kind", "sort");
    appendStringInfoString(out, "\"order\":[");
    for (int i = 0; i < sort->numCols; i++) {
        const TargetEntry *key = get_tle_by_resno(sort->plan.targetlist, sort->sortColIdx[i]);
        const TypeCacheEntry *type =
            lookup_type_cache(exprType((Node *)key->expr), TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);
        const Oid by = sort->sortOperators[i];

        appendStringInfo(out, "[%d,%d,%d,%u],", sort->sortColIdx[i],
                         (by == type->lt_opr) - (by == type->gt_opr), sort->nullsFirst[i],
                         sort->collations[i]);
    }
    Close(out, ']');
}

static void PutJoin(Writer *writer, Join *join, List *conditions)
{
    static const char *const types[] = {
        [JOIN_INNER] = "inner", [JOIN_LEFT] = "left", [JOIN_FULL] = "full",
        [JOIN_RIGHT] = "right", [JOIN_SEMI] = "semi", [JOIN_ANTI] = "anti"};

    PutText(writer->out, "kind", "join");
    PutText(writer->out, "join", join->jointype < lengthof(types) ? types[join->jointype] : "");
    PutExpressions(writer, "more", list_concat_copy(conditions, join->joinqual));
}

static void PutLoop(Writer *writer, NestLoop *loop)
{
    List *numbers = NIL, *values = NIL;

    PutJoin(writer, &loop->join, NIL);
    for (int i = 0; i < list_length(loop->nestParams); i++) {
        NestLoopParam *parameter = list_nth(loop->nestParams, i);

        numbers = lappend_int(numbers, parameter->paramno);
        values = lappend(values, parameter->paramval);
    }
    PutNumbers(writer->out, "passes", numbers);
    PutExpressions(writer, "passed", values);
}

static void PutAggregation(StringInfo out, Agg *node)
{
    List *keys = Places(node->grpColIdx, node->numCols);

    for (int i = 0; i < list_length(node->chain); i++) {
        const Agg *set = list_nth(node->chain, i);

        keys = list_concat(keys, Places(set->grpColIdx, set->numCols));
    }
    PutText(out, "kind", node->aggsplit == AGGSPLIT_SIMPLE ? "group" : "other");
    PutNumbers(out, "keys", keys);
}

static void PutScan(Writer *writer, ForeignScan *scan)
{
    PutText(writer->out, "kind", "scan");
    PutNumber(writer->out, "table",
              rt_fetch(scan->scan.scanrelid, writer->statement->rtable)->relid);
    PutNumbers(writer->out, "columns", list_nth(scan->fdw_private, SCAN_COLUMNS));
    PutText(writer->out, "sampling", strVal(list_nth(scan->fdw_private, SCAN_SAMPLING)));
    PutNumber(writer->out, "ordered", intVal(list_nth(scan->fdw_private, SCAN_ORDERED)));
    PutExpressions(writer, "more", scan->fdw_exprs);
}

static List *LateExpressions(const ModifyTable *change)
{
    List *all = list_make3(change->returningLists, change->onConflictSet, change->onConflictWhere);

    return contain_subplans((Node *)all) ? all : NIL;
}

static void PutTemporaryTable(Writer *writer, Plan *plan)
{
    if (!(IsA(plan, SeqScan) || IsA(plan, SampleScan) || IsA(plan, IndexScan) ||
          IsA(plan, IndexOnlyScan) || IsA(plan, BitmapHeapScan) || IsA(plan, TidScan) ||
          IsA(plan, TidRangeScan)))
        return;
    const Oid table = rt_fetch(((Scan *)plan)->scanrelid, writer->statement->rtable)->relid;

    if (table >= FirstNormalObjectId)
        PutNumber(writer->out, "table", table);
}

/* The nodes that the driver knows nothing of, but for the expressions that can hold subqueries. */
static void PutOther(Writer *writer, Plan *plan)
{
    void *more = NULL;

    if (IsA(plan, FunctionScan))
        more = ((FunctionScan *)plan)->functions;
    else if (IsA(plan, TableFuncScan))
        more = ((TableFuncScan *)plan)->tablefunc;
    else if (IsA(plan, ValuesScan) && contain_subplans((Node *)((ValuesScan *)plan)->values_lists))
        more = ((ValuesScan *)plan)->values_lists;
    else if (IsA(plan, WindowAgg))
        more = list_make2(((WindowAgg *)plan)->startOffset, ((WindowAgg *)plan)->endOffset);
    else if (IsA(plan, IndexScan))
        more = list_make2(((IndexScan *)plan)->indexqual, ((IndexScan *)plan)->indexorderby);
    else if (IsA(plan, IndexOnlyScan))
        more =
            list_make2(((IndexOnlyScan *)plan)->indexqual, ((IndexOnlyScan *)plan)->indexorderby);
    else if (IsA(plan, BitmapHeapScan))
        more = ((BitmapHeapScan *)plan)->bitmapqualorig;
    else if (IsA(plan, TidScan))
        more = ((TidScan *)plan)->tidquals;
    else if (IsA(plan, ModifyTable))
        more = LateExpressions((ModifyTable *)plan);
    else if (IsA(plan, CteScan))
        PutNumber(writer->out, "shared", ((CteScan *)plan)->ctePlanId - 1);
    else if (IsA(plan, RecursiveUnion))
        PutNumbers(writer->out, "feeds", list_make1_int(((RecursiveUnion *)plan)->wtParam));
    PutTemporaryTable(writer, plan);
    PutText(writer->out, "kind",
            IsA(plan, ProjectSet) || IsA(plan, SubqueryScan) ? "row by row" : "other");
    PutExpressions(writer, "more", more);
}

static void PutStepFields(Writer *writer, Plan *plan)
{
    StringInfo out = writer->out;

    switch (nodeTag(plan)) {
    case T_ForeignScan:
        return PutScan(writer, (ForeignScan *)plan);
    case T_Sort:
    case T_IncrementalSort:
        return PutSort(out, (Sort *)plan);
    case T_Limit:
        PutText(out, "kind", "limit");
        PutExpressions(writer, "count", ((Limit *)plan)->limitCount);
        PutNumber(out, "with_ties", ((Limit *)plan)->limitOption == LIMIT_OPTION_WITH_TIES);
        return PutExpressions(writer, "offset", ((Limit *)plan)->limitOffset);
    case T_Agg:
        return PutAggregation(out, (Agg *)plan);
    case T_Group:
        PutText(out, "kind", "group");
        return PutNumbers(out, "keys",
                          Places(((Group *)plan)->grpColIdx, ((Group *)plan)->numCols));
    case T_Unique:
        PutText(out, "kind", "unique");
        return PutNumbers(out, "keys",
                          Places(((Unique *)plan)->uniqColIdx, ((Unique *)plan)->numCols));
    case T_NestLoop:
        return PutLoop(writer, (NestLoop *)plan);
    case T_HashJoin:
        return PutJoin(writer, (Join *)plan, ((HashJoin *)plan)->hashclauses);
    case T_MergeJoin:
        return PutJoin(writer, (Join *)plan, ((MergeJoin *)plan)->mergeclauses);
    case T_Result:
        PutText(out, "kind", "projection");
        return PutExpressions(writer, "more", ((Result *)plan)->resconstantqual);
    case T_Hash:
    case T_Material:
    case T_Memoize:
        return PutText(out, "kind", "buffer");
    default:
        return PutOther(writer, plan);
    }
}

static void PutStep(Writer *writer, Plan *plan);

static void PutSteps(Writer *writer, const char *name, const List *plans)
{
    appendStringInfo(writer->out, "\"%s\":[", name);
    for (int i = 0; i < list_length(plans); i++)
        PutStep(writer, list_nth(plans, i));
    Close(writer->out, ']');
}

static void PutStep(Writer *writer, Plan *plan)
{
    List *inputs = NIL, *parameters = NIL;

    /* A subquery that the planner has dropped keeps its place in the list. */
    if (!plan) {
        appendStringInfoString(writer->out, "{\"id\":-1,\"kind\":\"other\"},");
        return;
    }
    check_stack_depth();
    if (plan->lefttree)
        inputs = lappend(inputs, plan->lefttree);
    if (plan->righttree)
        inputs = lappend(inputs, plan->righttree);
    for (int id = -1; (id = bms_next_member(plan->allParam, id)) >= 0;)
        parameters = lappend_int(parameters, id);
    appendStringInfo(writer->out, "{\"id\":%d,", plan->plan_node_id);
    PutStepFields(writer, plan);
    PutNumbers(writer->out, "parameters", parameters);
    PutExpressions(writer, "outputs", plan->targetlist);
    PutExpressions(writer, "conditions", plan->qual);
    PutExpressions(writer, "first", plan->initPlan);
    PutSteps(writer, "inputs", list_concat(inputs, OtherInputs(plan)));
    Close(writer->out, '}');
}

/* The members of a JSON object, followed by a comma. */
void DescribeStatement(StringInfo out, PlannedStmt *statement, List **numbered)
{
    Writer writer = {out, numbered, statement};

    PutSteps(&writer, "steps", lcons(statement->planTree, list_copy(statement->subplans)));
}
