/* Making PostgreSQL's values of the columns that postgres/batches.py encodes. */
#include "wrapper.h"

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
    Column column;
    int64 size;

    column.index = (int)TakeWord(message);
    column.type = (Oid)TakeWord(message);
    column.scale = (int)TakeWord(message);
    column.first_bit = (int)TakeWord(message);
    column.validity = (const uint8 *)TakeBytes(message, &size);
    column.offsets = (const int32 *)TakeBytes(message, &size);
    column.data = TakeBytes(message, &size);
    return column;
}

/* Text and bytea may come as they are. Any type may come as the text that it reads. */
static Datum VariableValue(const Column *column, int row)
{
    const int size = column->offsets[row + 1] - column->offsets[row];
    const char *start = size ? column->data + (column->offsets[row] - column->offsets[0]) : "";
    Oid input, parameter;

    if (column->type != BYTEAOID)
        pg_verifymbstr(start, size, false);
    if (column->scale != AS_TEXT)
        return PointerGetDatum(cstring_to_text_with_len(start, size));
    getTypeInputInfo(column->type, &input, &parameter);
    return OidInputFunctionCall(input, pnstrdup(start, size), parameter, -1);
}

/* The value lasts as long as both the message and the current memory context. */
Datum ColumnValue(const Column *column, int row, bool *null)
{
    const int bit = column->first_bit + row;
    const void *data = column->data;

    *null = column->validity && !(column->validity[bit / 8] >> bit % 8 & 1);
    if (*null)
        return 0;
    if (column->offsets)
        return VariableValue(column, row);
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
