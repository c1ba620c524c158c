"""Sorting times into buckets, and loading partial aggregates, on the private PostgreSQL."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgbulla.core.history import Integers, Mask
from pgbulla.manifest.state import Table
from pgbulla.model.schema import DAY, SECOND, Column
from pgbulla.query.evaluate.evaluator import Evaluator
from pgbulla.query.plan.aggregate import WEIGHT
from pgbulla.query.plan.buckets import Bucket
from pgbulla.query.plan.lexer import quote
from pgbulla.query.plan.scans import Scan
from pgbulla.verify.verdict import to_datetime

# A change of offset can move the local time back across the edge of a bucket, by a day at most.
_REACH = DAY + 7200 * SECOND
_ESCAPES = str.maketrans({"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"})


class Groups(NamedTuple):
    """Each group is of one device, and lies in one bucket."""

    devices: Integers
    rows: Integers
    first_times: Integers
    last_times: Integers
    summaries: NDArray[np.uint8]


class Classifier:
    def __init__(self, evaluator: Evaluator, scan: Scan, buckets: Collection[Bucket]) -> None:
        self._evaluator, self._scan = evaluator, scan
        self._keys = [bucket.key for bucket in buckets]
        time = quote(scan.table.schema.time.name)
        zones = {bucket.zone for bucket in buckets if bucket.zone}
        self._offsets = [f"timezone({zone}, {time}) - timezone('UTC', {time})" for zone in zones]
        self.span: int | None = None
        if buckets:
            spans = ", ".join(f"extract(epoch FROM {bucket.span})" for bucket in buckets)
            self.span = int(evaluator.rows(f"SELECT least({spans})")[0][0] * SECOND)

    def classes(self, times: Integers) -> Integers:
        """Numbers that are equal for times in the same buckets. They hold for this call only."""
        return self._rank(times, self._keys)

    def in_one_bucket(self, first: Integers, last: Integers) -> Mask:
        """Whether all times from first to last are in the same buckets."""
        ends = self.classes(np.concatenate([first, last])).reshape(2, -1)
        near = [first, np.minimum(first + _REACH, last), np.maximum(last - _REACH, first), last]
        offsets = self._rank(np.concatenate(near), self._offsets).reshape(4, -1)
        steady = (offsets[0] == offsets[1]) & (offsets[2] == offsets[3])
        return np.asarray((ends[0] == ends[1]) & steady)

    def _rank(self, times: Integers, expressions: Sequence[str]) -> Integers:
        if not expressions or not len(times):
            return np.zeros(len(times), np.int64)
        distinct, places = np.unique(times, return_inverse=True)
        column = self._scan.table.schema.time
        value = (
            f"{column.type} 'epoch' + {WEIGHT} / 1000000 * interval '1 second'"
            f" + {WEIGHT} % 1000000 * interval '1 microsecond'"
        )
        [(ranks,)] = self._evaluator.rows(
            f"SELECT string_agg(int8send(rank), '' ORDER BY at) FROM (SELECT {WEIGHT} AS at,"
            f" dense_rank() OVER (ORDER BY {', '.join(expressions)}) AS rank FROM"
            f" unnest($1::bigint[]) {WEIGHT}, LATERAL {self._scan.source(column, value)}) ranked",
            f"{{{str(distinct.tolist())[1:-1]}}}",
        )
        return np.frombuffer(ranks, ">i8").astype(np.int64)[places]


def load_partials(
    evaluator: Evaluator, table: Table, columns: Sequence[Column], batches: Iterable[Groups]
) -> None:
    schema, relation = table.schema, f"bulla_partial.{quote(table.name)}"
    names = [schema.device.name, schema.time.name, WEIGHT, *(column.name for column in columns)]
    statement = f"COPY {relation} ({', '.join(map(quote, names))}) FROM STDIN"
    evaluator.run(f"TRUNCATE {relation}")
    for groups in batches:
        if len(groups.rows):
            evaluator.copy_in(statement, ["".join(_lines(table, columns, groups)).encode()])


def _lines(table: Table, columns: Sequence[Column], groups: Groups) -> Iterator[str]:
    places = [(table.schema.payload.index(column), column.type.scale) for column in columns]
    nothing, totals = "\t\\N" * (1 + len(columns)), table.layout.totals
    numbers = zip(*(array.tolist() for array in groups[:4]), strict=True)
    for (device, rows, first, last), summary in zip(numbers, groups.summaries, strict=True):
        name, data = table.roster[device].name.translate(_ESCAPES), summary.tobytes()
        yield f"{name}\t{to_datetime(last)}{nothing}\n{name}\t{to_datetime(first)}\t({rows},,,,)"
        for index, s in places:
            count, total, squares, low, high = totals(data, index)
            part = f"({count},{total}e-{s},{squares}e-{2 * s},{low}e-{s},{high}e-{s})"
            yield f"\t{part}" if count else "\t\\N"
        yield "\n"
