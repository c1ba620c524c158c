import random
from collections import Counter
from functools import reduce
from operator import or_

import pyarrow as pa
import pytest

from pgbulla.files import repeats

TYPES = pa.schema({"t": pa.timestamp("us"), "v": pa.float64(), "s": pa.string()})


def batch(rows, schema):
    return pa.RecordBatch.from_pylist(
        [dict(zip(schema.names, r, strict=True)) for r in rows], schema
    )


@pytest.mark.parametrize("seed", range(30))
def test_the_table_becomes_the_union_of_multisets(monkeypatch, seed):
    monkeypatch.setattr(repeats, "WINDOW_BYTES", 500)
    rng = random.Random(seed)
    instants = rng.choice([1, 10, 200])

    def some_rows():
        return [
            (rng.randrange(instants), rng.choice([None, 0.0, 1.5]), rng.choice([None, ""]))
            for _ in range(rng.choice([0, 5, 100]))
        ]

    stored, files = some_rows(), [some_rows() for _ in range(rng.randint(1, 3))]
    expected = reduce(or_, map(Counter, [stored, *files]))
    rows = sorted(((*row, at) for at, file in enumerate(files) for row in file), key=lambda r: r[0])
    with_file = TYPES.append(pa.field("file", pa.int32()))
    batches = [batch(rows[at : at + 7], with_file) for at in range(0, len(rows), 7)]

    def fetch(first, last):
        return [batch([row for row in stored if first <= row[0] <= last], TYPES)]

    read = 0
    for new, count, _ in repeats.new_rows(batches, 0, fetch):
        times = new["t"].cast(pa.int64()).to_pylist()
        stored += zip(times, new["v"].to_pylist(), new["s"].to_pylist(), strict=True)
        read += count
    assert Counter(stored) == expected
    assert read == len(rows)


def test_the_rows_of_one_instant_need_not_fit_in_memory_if_none_can_be_a_copy(monkeypatch):
    monkeypatch.setattr(repeats, "WINDOW_BYTES", 100)
    batch = pa.record_batch({"t": pa.array([5] * 4, pa.timestamp("us")), "file": [0] * 4})
    for stored, largest, total in (([], 8, 80), ([batch.select([0])], 76, 76)):
        found = repeats.new_rows([batch] * 20, 0, lambda *_, rows=stored: rows, one_file=True)
        sizes = [len(rows) for rows, _, _ in found]
        assert (max(sizes), sum(sizes)) == (largest, total)
