/*
 * UPDATE and DELETE. Nothing is stored: each row that the statement changes is noted until the
 * transaction ends, and the driver takes the notes from bulla_private.changes().
 *
 * A row's ctid is a number that the driver gave it for this statement.
 */
#include "wrapper.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/appendinfo.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/tuplestore.h"

#define MOST_CHANGES 1000000

/* A deleted row has no `after`. */
typedef struct Change {
    int64 id;
    Datum before, after;
} Change;

static HTAB *changes;

/* Their memory goes with the transaction. */
void ForgetChanges(void)
{
    changes = NULL;
}

void SetRowId(TupleTableSlot *row, int64 id)
{
    ItemPointerSet(&row->tts_tid, (BlockNumber)(id >> 16), (OffsetNumber)id);
}

/* PostgreSQL itself adds the whole row to an UPDATE. */
static void AddTargets(PlannerInfo *root, Index table, RangeTblEntry *entry, Relation relation)
{
    (void)entry, (void)relation;
    add_row_identity_var(
        root, makeVar((int)table, SelfItemPointerAttributeNumber, TIDOID, -1, InvalidOid, 0), table,
        "ctid");
    if (root->parse->commandType == CMD_DELETE)
        add_row_identity_var(root, makeVar((int)table, 0, RECORDOID, -1, InvalidOid, 0), table,
                             "wholerow");
}

static void BeginChanging(ModifyTableState *state, ResultRelInfo *table, List *unused, int index,
                          int flags)
{
    (void)unused, (void)index, (void)flags;
    table->ri_FdwState = outerPlanState(state)->plan->targetlist;
}

static Datum Junk(const ResultRelInfo *table, TupleTableSlot *found, const char *name)
{
    bool null;

    return ExecGetJunkAttribute(found, ExecFindJunkAttributeInTlist(table->ri_FdwState, name),
                                &null);
}

/* As on a stored table, a row that a join finds twice changes once: this then gives NULL. */
static const Change *Note(const ResultRelInfo *table, TupleTableSlot *found, TupleTableSlot *after)
{
    ItemPointer place = (ItemPointer)DatumGetPointer(Junk(table, found, "ctid"));
    const int64 id = (int64)ItemPointerGetBlockNumberNoCheck(place) << 16 |
                     ItemPointerGetOffsetNumberNoCheck(place);
    HASHCTL shape = {
        .keysize = sizeof id, .entrysize = sizeof(Change), .hcxt = TopTransactionContext};
    bool seen;

    if (!changes)
        changes = hash_create("changes", 64, &shape, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
    Change *change = hash_search(changes, &id, HASH_ENTER, &seen);

    if (seen)
        return NULL;
    if (hash_get_num_entries(changes) > MOST_CHANGES)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("a statement corrects at most %d records", MOST_CHANGES),
                errhint("To replace a whole load, run bulla retract, and load it again."));
    HeapTupleHeader old = DatumGetHeapTupleHeader(Junk(table, found, "wholerow"));
    HeapTupleData before = {.t_len = HeapTupleHeaderGetDatumLength(old), .t_data = old};
    const TupleDesc type = RelationGetDescr(table->ri_RelationDesc);
    HeapTuple new = after ? ExecCopySlotHeapTuple(after) : NULL;
    MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

    change->before = heap_copy_tuple_as_datum(&before, type);
    change->after = after ? heap_copy_tuple_as_datum(new, type) : 0;
    MemoryContextSwitchTo(caller);
    if (new)
        heap_freetuple(new);
    return change;
}

static TupleTableSlot *Update(EState *state, ResultRelInfo *table, TupleTableSlot *row,
                              TupleTableSlot *found)
{
    (void)state;
    return Note(table, found, row) ? row : NULL;
}

static TupleTableSlot *Delete(EState *state, ResultRelInfo *table, TupleTableSlot *row,
                              TupleTableSlot *found)
{
    const Change *change = Note(table, found, NULL);

    (void)state;
    if (!change)
        return NULL;
    ExecStoreHeapTupleDatum(change->before, row);
    return row;
}

void SetChangingRoutines(FdwRoutine *routine)
{
    routine->AddForeignUpdateTargets = AddTargets;
    routine->BeginForeignModify = BeginChanging;
    routine->ExecForeignUpdate = Update;
    routine->ExecForeignDelete = Delete;
}

PG_FUNCTION_INFO_V1(bulla_changes);
Datum bulla_changes(PG_FUNCTION_ARGS)
{
    ReturnSetInfo *result = (ReturnSetInfo *)fcinfo->resultinfo;
    MemoryContext caller = MemoryContextSwitchTo(result->econtext->ecxt_per_query_memory);
    const Oid type = get_fn_expr_argtype(fcinfo->flinfo, 0);
    HASH_SEQ_STATUS scan;

    get_call_result_type(fcinfo, NULL, &result->setDesc);
    result->returnMode = SFRM_Materialize;
    result->setResult = tuplestore_begin_heap(true, false, work_mem);
    MemoryContextSwitchTo(caller);
    if (!changes)
        return 0;
    hash_seq_init(&scan, changes);
    for (const Change *change; (change = hash_seq_search(&scan));) {
        Datum values[] = {Int64GetDatum(change->id), change->before, change->after};
        bool nulls[] = {false, false, !change->after};

        if (HeapTupleHeaderGetTypeId(DatumGetHeapTupleHeader(change->before)) != type)
            elog(ERROR, "the changes are of another table");
        tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
    }
    return 0;
}
