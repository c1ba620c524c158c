/*
 * What a client of `bulla serve` may run besides queries. Its role owns nothing but its temporary
 * objects, so PostgreSQL confines the statements on this list to those. Left out is what any role
 * could use to change things for later clients, such as ALTER ROLE, and code of the client's own,
 * which could run queries that no verdict names.
 */
#include "serve.h"

#include "miscadmin.h"
#include "tcop/utility.h"

/* serve/catalogue.py connects as another role, which clients cannot become. */
bool IsClient(void)
{
    return !strcmp(GetUserNameFromId(GetSessionUserId(), false), "analyst");
}

static bool IsAllowed(const Node *statement)
{
    switch (nodeTag(statement)) {
    case T_TransactionStmt:
    case T_VariableSetStmt:
    case T_VariableShowStmt:
    case T_ConstraintsSetStmt:
    case T_DiscardStmt:
    case T_DeclareCursorStmt:
    case T_FetchStmt:
    case T_ClosePortalStmt:
    case T_PrepareStmt:
    case T_ExecuteStmt:
    case T_DeallocateStmt:
    case T_ExplainStmt:
    case T_CopyStmt:
    case T_UnlistenStmt:
    case T_CreateStmt:
    case T_CreateTableAsStmt:
    case T_CreateSeqStmt:
    case T_ViewStmt:
    case T_IndexStmt:
    case T_AlterTableStmt:
    case T_TruncateStmt:
    case T_DropStmt:
        return true;
    case T_RenameStmt:
        return ((const RenameStmt *)statement)->relation != NULL;
    case T_VacuumStmt:
        return ((const VacuumStmt *)statement)->rels != NIL;
    case T_LockStmt:
        return ((const LockStmt *)statement)->mode == AccessShareLock;
    default:
        return false;
    }
}

static ResTarget *Output(void *field)
{
    ResTarget *output = makeNode(ResTarget);
    ColumnRef *column = makeNode(ColumnRef);

    column->fields = list_make1(field);
    column->location = output->location = -1;
    output->val = (Node *)column;
    return output;
}

/* COPY table TO would scan the table without a plan. */
static PlannedStmt *CopyByQuery(PlannedStmt *statement)
{
    PlannedStmt *changed = copyObjectImpl(statement);
    CopyStmt *copy = (CopyStmt *)changed->utilityStmt;
    SelectStmt *query = makeNode(SelectStmt);

    for (int i = 0; i < list_length(copy->attlist); i++)
        query->targetList = lappend(query->targetList, Output(list_nth(copy->attlist, i)));
    if (!copy->attlist)
        query->targetList = list_make1(Output(makeNode(A_Star)));
    query->fromClause = list_make1(copy->relation);
    copy->relation->inh = false;
    copy->query = (Node *)query;
    copy->relation = NULL;
    copy->attlist = NIL;
    return changed;
}

static void RunUtility(PlannedStmt *statement, const char *text, bool shared,
                       ProcessUtilityContext context, ParamListInfo bound,
                       QueryEnvironment *environment, DestReceiver *receiver, QueryCompletion *done)
{
    Node *command = statement->utilityStmt;

    if (!IsAllowed(command) && context != PROCESS_UTILITY_SUBCOMMAND && IsClient())
        ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
                errmsg("bulla serve does not allow %s", CreateCommandName(command)),
                errhint("It is read-only, except for temporary tables and views."));
    if (IsA(command, CopyStmt) && !((CopyStmt *)command)->is_from &&
        ((CopyStmt *)command)->relation)
        statement = CopyByQuery(statement);
    standard_ProcessUtility(statement, text, shared, context, bound, environment, receiver, done);
    ExpectStatement();
}

void SetGuardHooks(void)
{
    ProcessUtility_hook = RunUtility;
}
