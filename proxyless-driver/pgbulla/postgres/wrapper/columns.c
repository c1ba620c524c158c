/* Making PostgreSQL's values of the columns that postgres/batches.py encodes. */
#include "wrapper.h"

#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/uuid.h"

/* In place of a scale. */
#define AS_TEXT (-1)

Column TakeColumn(Message *message)
{
    Column column = {0};
    int64 size;

    column.index = (int)TakeWord(message);
    column.type = (Oid)TakeWord(message);
    column.scale = (int)TakeWord(message);
    column.first_bit = (int)TakeWord(message);
    column.validity = (const uint8 *)TakeBytes(message, &size);
    column.offsets = (const int32 *)TakeBytes(message, &size);
    column.data = TakeBytes(message, &size);
    if (column.offsets &&
        (column.scale == AS_TEXT || (column.type != TEXTOID && column.type != BYTEAOID))) {
        Oid input;

        getTypeInputInfo(column.type, &input, &column.element);
        fmgr_info(input, column.input = palloc(sizeof(FmgrInfo)));
    }
    return column;
}

/* Text and bytea come as they are. Any type may come as the text that it reads. */
static Datum VariableValue(const Column *column, int row, int32 modifier)
{
    const int size = column->offsets[row + 1] - column->offsets[row];
    const char *start = size ? column->data + (column->offsets[row] - column->offsets[0]) : "";

    if (column->input || column->type != BYTEAOID)
        pg_verifymbstr(start, size, false);
    if (!column->input)
        return PointerGetDatum(cstring_to_text_with_len(start, size));
    if (column->scale == AS_TEXT)
        return InputFunctionCall(column->input, pnstrdup(start, size), column->element, -1);
    return ReadLiteral(column->input, pnstrdup(start, size), column->element, modifier);
}

/* The value lasts as long as both the message and the current memory context. */
Datum ColumnValue(const Column *column, int row, int32 modifier, bool *null)
{
    const int bit = column->first_bit + row;
    const void *data = column->data;

    *null = column->validity && !(column->validity[bit / 8] >> bit % 8 & 1);
    if (*null)
        return 0;
    if (column->offsets)
        return VariableValue(column, row, modifier);
    switch (column->type) {
    case BOOLOID:
        return BoolGetDatum(((const uint8 *)data)[row]);
    case INT2OID:
        return Int16GetDatum(((const int16 *)data)[row]);
    case INT4OID:
        return Int32GetDatum(((const int32 *)data)[row]);
    case INT8OID:
        return Int64GetDatum(((const int64 *)data)[row]);
    case FLOAT4OID:
        return Float4GetDatum(((const float4 *)data)[row]);
    case FLOAT8OID:
        return Float8GetDatum(((const float8 *)data)[row]);
    case DATEOID:
        return Int32GetDatum(((const int32 *)data)[row] - DAYS_TO_2000);
    case TIMESTAMPOID:
    case TIMESTAMPTZOID:
        return Int64GetDatum(((const int64 *)data)[row] - DAYS_TO_2000 * USECS_PER_DAY);
    case NUMERICOID:
        return NumericGetDatum(
            int64_div_fast_to_numeric(((const int64 *)data)[row], column->scale));
    case UUIDOID:
        return PointerGetDatum(column->data + (size_t)row * UUID_LEN);
    default:
        elog(ERROR, "the driver sent a column of the unknown type %u", column->type);
    }
}

/* Replaces the error in hand. The driver puts the device and the time first, to name the record. */
static void BlameRecord(TupleTableSlot *row, const Column *columns, const Column *bad)
{
    ErrorData *error = CopyErrorData();
    StringInfo place = makeStringInfo();

    FlushErrorState();
    if (ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_OPERATOR_INTERVENTION)
        ReThrowError(error);
    for (const Column *column = columns; column < Min(bad, columns + 2); column++) {
        Oid output;
        bool varlena;

        if (row->tts_isnull[column->index])
            continue;
        getTypeOutputInfo(column->type, &output, &varlena);
        appendStringInfo(place, ", %s",
                         OidOutputFunctionCall(output, row->tts_values[column->index]));
    }
    ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
            errmsg("a device signed a value that its %s column cannot hold (column %d%s): %s",
                   format_type_be(bad->type), bad->index + 1, place->data, error->message),
            errhint("Leave that column, device or time out of the query, or exclude the epoch."));
}

static void FillLiteral(TupleTableSlot *row, const Column *columns, const Column *column, int at)
{
    const int32 modifier = TupleDescAttr(row->tts_tupleDescriptor, column->index)->atttypmod;
    MemoryContext memory = CurrentMemoryContext;

    PG_TRY();
    {
        row->tts_values[column->index] =
            ColumnValue(column, at, modifier, &row->tts_isnull[column->index]);
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(memory);
        BlameRecord(row, columns, column);
    }
    PG_END_TRY();
}

/* The columns that the driver leaves out are those that the query does not read. */
void FillRow(TupleTableSlot *row, const Column *columns, int count, int at)
{
    const TupleDesc shape = row->tts_tupleDescriptor;

    memset(row->tts_isnull, true, shape->natts);
    for (const Column *column = columns; column < columns + count; column++) {
        if (column->index == SelfItemPointerAttributeNumber) {
            SetRowId(row, ((const int64 *)column->data)[at]);
            continue;
        }
        if (column->index >= shape->natts ||
            TupleDescAttr(shape, column->index)->atttypid != column->type)
            elog(ERROR, "the driver sent a column that the table does not have");
        if (column->input && column->scale != AS_TEXT)
            FillLiteral(row, columns, column, at);
        else
            row->tts_values[column->index] =
                ColumnValue(column, at, -1, &row->tts_isnull[column->index]);
    }
}
