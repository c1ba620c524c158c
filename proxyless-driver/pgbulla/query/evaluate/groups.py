"""The table of groups on which a query runs when terms have added up its rows."""

from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.core.terms import Total
from pgbulla.manifest.state import Table
from pgbulla.model.schema import MAX_PRECISION, Column
from pgbulla.query.evaluate.evaluator import Evaluator
from pgbulla.query.plan.aggregate import WEIGHT
from pgbulla.query.plan.grouping import PARTIAL
from pgbulla.query.plan.lexer import quote


class GroupTable:
    """A temporary table that hides the shadow. Beside each record are partial aggregates.

    `added` are the columns that have one.
    """

    def __init__(self, evaluator: Evaluator, table: Table, added: Collection[Column]) -> None:
        self._evaluator, self._added = evaluator, sorted(added, key=lambda column: column.id)
        self._relation = f"pg_temp.{quote(table.name)}"
        parts = [f"LIKE public.{quote(table.name)}", *_partial(WEIGHT, "other")]
        for column in self._added:
            parts += _partial(
                f"{PARTIAL}{column.id}", column.type.name if column.type.exact else "other"
            )
        evaluator.run(
            f"SAVEPOINT groups; CREATE TABLE {self._relation} ({', '.join(parts)},"
            " bulla_dropped int);"
            f" ALTER TABLE {self._relation} DROP bulla_dropped;"
            " SET LOCAL search_path = bulla_partial"
        )

    def abandon(self) -> None:
        self._evaluator.run("ROLLBACK TO groups")

    def add(
        self, rows: pa.RecordBatch, counts: Sequence[int], totals: Mapping[Column, Sequence[Total]]
    ) -> None:
        """Each record stands for a count of rows. A column without totals adds its value."""
        weights = pa.array(counts, pa.int64())
        batch = rows.append_column(f"{WEIGHT}_n", weights)
        for column in self._added:
            name, scale = f"{PARTIAL}{column.id}", column.type.scale
            if column in totals:
                values = pa.array([total.values for total in totals[column]], pa.int64())
                sums = [Decimal(f"{total.sum}e-{scale}") for total in totals[column]]
                total = pa.array(sums, pa.decimal128(MAX_PRECISION, scale))
                batch = batch.append_column(f"{name}_total", total)
            else:
                values = pc.if_else(rows[column.name].is_valid(), weights, 0)
                if column.type.exact:
                    total = rows[column.name].cast(pa.decimal128(MAX_PRECISION, scale))
                    batch = batch.append_column(f"{name}_total", total)
            batch = batch.append_column(f"{name}_n", values)
        self._evaluator.load(self._relation, [batch])

    def repeat(self, columns: Sequence[Column]) -> None:
        """Adds copies, which have no partial aggregates, until there is one for each row."""
        names = ", ".join(quote(column.name) for column in columns)
        self._evaluator.run(
            f"INSERT INTO {self._relation} ({names})"
            f" SELECT {names} FROM {self._relation}, generate_series(2, {WEIGHT}_n) {WEIGHT}_copy"
        )


def _partial(name: str, base: str) -> list[str]:
    type = f"bulla_partial.of_{base}"
    value = f"CASE WHEN {name}_n > 0 THEN ROW({name}_n, {name}_total, NULL, NULL, NULL)::{type} END"
    return [
        f"{name}_n bigint",
        f"{name}_total numeric",
        f"{name} {type} GENERATED ALWAYS AS ({value}) STORED",
    ]
