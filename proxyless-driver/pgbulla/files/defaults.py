"""The columns that a load's files leave to their defaults."""

from collections.abc import Mapping

import pyarrow as pa

from pgbulla.errors import DataError
from pgbulla.files.chunk import quoted
from pgbulla.files.convert import Target, parse
from pgbulla.files.literals import Literals
from pgbulla.model.schema import Column, Schema

# Most defaults are constant, and then one value is enough.
_VALUES = """
    WITH made AS MATERIALIZED (
        SELECT bulla_private.literal(({expression})::{type}) COLLATE "C" AS value
        FROM generate_series(1, {count}))
    SELECT CASE WHEN min(value) = max(value) AND count(value) = {count} THEN ARRAY[min(value)]
                ELSE array_agg(value) END
    FROM made
"""


class Defaults:
    """A default such as now() differs from load to load, so it must not make a stored row new."""

    def __init__(
        self, schema: Schema, expressions: Mapping[Column, str], literals: Literals
    ) -> None:
        self._expressions, self._literals = expressions, literals
        self._places = {column: schema.columns.index(column) for column in expressions}
        if expressions:
            # One transaction, for one now().
            literals.connection.execute("BEGIN")

    def blanked(self, stored: pa.RecordBatch) -> pa.RecordBatch:
        """As the files would have given these rows."""
        for at in self._places.values():
            if at < stored.num_columns:
                field = stored.field(at)
                stored = stored.set_column(at, field, pa.nulls(len(stored), field.type))
        return stored

    def filled(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        for column, expression in self._expressions.items() if len(rows) else ():
            at = self._places[column]
            rows = rows.set_column(at, rows.field(at), self._values(column, expression, len(rows)))
        return rows

    def _values(self, column: Column, expression: str, count: int) -> pa.Array:
        query = _VALUES.format(expression=expression, type=column.type, count=count)
        [(texts,)] = self._literals.connection.execute(query.encode(), binary=True)
        text, kind = pa.array(texts, pa.string()), column.type
        try:
            if kind.temporal or kind.utf8:
                values = text.cast(kind.arrow)
            else:
                result = parse(text, Target(kind, lambda text: text, None, self._literals))
                values = result.values
                if result.problems:
                    raise ValueError
        except ValueError:
            raise DataError(f"the default of {quoted(column.name)} cannot be stored") from None
        return values if len(values) == count else pa.repeat(values[0], count)
