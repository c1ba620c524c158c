"""An answer that is only a scan's columns. It stays in Arrow unless Python rows are asked for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import psycopg
import pyarrow as pa
from psycopg.rows import RowFactory

from pgbulla.model.schema import Column
from pgbulla.postgres.batches import END, Batch, EncodedColumn
from pgbulla.postgres.channel import Parts, words
from pgbulla.query.evaluator import Evaluator
from pgbulla.query.plan.lexer import quote
from pgbulla.query.plan.tree import parse_request
from pgbulla.query.query import Query


class Direct(NamedTuple):
    columns: Sequence[Column]
    rows: pa.Table

    @classmethod
    def of(cls, query: Query, width: int) -> "Direct | None":
        """`width` is that of the answer: a plan may have more outputs, which it only sorts by."""
        feed = next((feed for feed in query.table_feeds if feed.collected is not None), None)
        if not feed or feed.collected is None:
            return None
        source = feed.scan.source
        columns = [c for output in source.step.outputs[:width] if (c := source.column(output))]
        schema = pa.schema([(column.name, column.type.arrow) for column in source.columns])
        rows = pa.Table.from_batches(feed.collected, schema)
        return cls(columns, rows.select([column.name for column in columns]))

    def as_cursor(
        self, evaluator: Evaluator, names: Sequence[str], row_factory: RowFactory[Any]
    ) -> psycopg.Cursor[Any]:
        """Passes the rows through PostgreSQL after all, so that the values are psycopg's."""
        batches = (self._encoded(batch) for batch in self.rows.to_batches() if len(batch))

        def answer(message: bytes) -> Parts:
            ask = parse_request(message.decode())["ask"]
            return (
                [words([0] * 5)] if ask == "facts" else [] if ask == "plan" else next(batches, END)
            )

        places = [f"c{at}" for at in range(len(names))]
        columns = [(at, str(column.type)) for at, column in zip(places, self.columns, strict=True)]
        outputs = [f"{at} AS {quote(name)}" for at, name in zip(places, names, strict=True)]
        with evaluator.transaction(), evaluator.answering(answer):
            evaluator.create_table("bulla_sampled", "answer", columns)
            cursor = evaluator.connection.cursor(row_factory=row_factory)
            return cursor.execute(f"SELECT {', '.join(outputs)} FROM bulla_sampled.answer".encode())

    def _encoded(self, batch: pa.RecordBatch) -> Parts:
        columns = enumerate(zip(self.columns, batch.columns, strict=True))
        encoded = [EncodedColumn(at, c.type.oid, array) for at, (c, array) in columns]
        return Batch(len(batch), encoded).whole()
