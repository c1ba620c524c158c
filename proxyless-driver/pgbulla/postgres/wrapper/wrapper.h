/*
 * The foreign data wrapper through which the private PostgreSQL pulls checked rows from the driver.
 *
 * It holds no key and makes no decision. It describes each plan to the driver (describe.c), changes
 * the plan as it is told (reshape.c), and asks for rows as the executor needs them (scan.c). While
 * the driver works on such a request, it may have the plan's expressions evaluated (evaluate.c).
 * postgres/channel.py is the other end. An expression is named by its place in the description.
 */
#ifndef BULLA_WRAPPER_H
#define BULLA_WRAPPER_H

#include "postgres.h"

#include "catalog/pg_class.h"
#include "datatype/timestamp.h"
#include "foreign/fdwapi.h"
#include "lib/stringinfo.h"
#include "nodes/execnodes.h"
#include "nodes/nodeFuncs.h"

/* The driver counts time from 1970, and PostgreSQL from 2000. */
#define DAYS_TO_2000 (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE)

/* What is left to read of a message from the driver. All that it holds is aligned to 8 bytes. */
typedef struct Message {
    const char *at, *end;
} Message;

/* One column of a batch, laid out as in Arrow. It has `input` if its values are to be parsed. */
typedef struct Column {
    int index;
    Oid type;
    int scale, first_bit;
    const uint8 *validity;
    const int32 *offsets;
    const char *data;
    FmgrInfo *input;
    Oid element;
} Column;

/* The expressions that the driver may have evaluated, and where their parameters are. */
typedef struct Questions {
    List *expressions;
    ExprContext *context;
} Questions;

/* The members of a ForeignScan's fdw_private. The last three are filled in by reshape.c. */
enum { SCAN_COLUMNS, SCAN_SAMPLING, SCAN_ORDERED, SCAN_EXPRESSIONS, SCAN_WATCHED, SCAN_LOOPS };

/* link.c */
Message AskDriver(StringInfo request, const Questions *questions);
void HangUp(void);
int64 TakeWord(Message *message);
const char *TakeBytes(Message *message, int64 *size);

/* changes.c */
void SetChangingRoutines(FdwRoutine *routine);
void SetRowId(TupleTableSlot *row, int64 id);
void ForgetChanges(void);

/* columns.c */
Column TakeColumn(Message *message);
Datum ColumnValue(const Column *column, int row, int32 modifier, bool *null);
void FillRow(TupleTableSlot *row, const Column *columns, int count, int at);

/* literals.c */
char *PrintLiteral(Oid type, Datum value);
Datum ReadLiteral(FmgrInfo *input, char *text, Oid element, int32 modifier);

/* evaluate.c */
void DescribeValue(StringInfo out, Oid type, Datum value, bool null);
void DescribeResult(StringInfo out, Expr *expression, ExprContext *context);
void SettleParameters(Node *expression, ExprContext *context);
void ProbeExpression(StringInfo out, Expr *expression, ExprContext *context, Message *values);
void ListOffsets(StringInfo out, const char *zone);

/* describe.c */
void DescribeExpression(StringInfo out, Node *expression, List **numbered);
void DescribeStatement(StringInfo out, PlannedStmt *statement, List **numbered);
void DescribeZone(StringInfo out);
List *OtherInputs(Plan *plan);

/* reshape.c */
void Reshape(PlannedStmt *statement, List *expressions, Message *orders);

/* paths.c */
void SetPlanningRoutines(FdwRoutine *routine);
void ReadSampledTables(Query *query);

/* scan.c */
void SetScanRoutines(FdwRoutine *routine);
void PrepareLookingAhead(PlanState *root);

#endif
