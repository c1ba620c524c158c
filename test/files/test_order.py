"""With tiny chunks and runs, small files take the paths of huge ones."""

import csv
import io
import itertools
import random

import pytest

from pgbulla.errors import DataError
from pgbulla.files import Options, read_files, sorter, source
from support.files import read, table

SCHEMA = table(d="text", t="timestamp", n="integer", note="text")


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 1500)
    monkeypatch.setattr(source, "KEPT_BYTES", 40_000)
    monkeypatch.setattr(sorter, "RUN_BYTES", 8000)
    monkeypatch.setattr(sorter, "BLOCK_BYTES", 500)
    monkeypatch.setattr(sorter, "MERGE_BYTES", 1500)


def random_file(rng, devices, days):
    notes = ["x", 'say "a,b"', "two\r\nlines", "long\n" * 900]
    rows = [
        (f"d{rng.randrange(devices)}", f"2024-01-{rng.randint(1, days):02}", n, note)
        for n, note in enumerate(rng.choices(notes, [200, 50, 50, 1], k=900))
    ]
    text = io.StringIO()
    csv.writer(text).writerows([("d", "t", "n", "note"), *rows])
    return text.getvalue(), rows


@pytest.mark.parametrize(("devices", "days"), [(1, 1), (3, 28), (500, 2)])
def test_rows_come_by_device_time_file_and_line(write, devices, days):
    rng = random.Random(devices)
    files = [random_file(rng, devices, days) for _ in range(3)]
    paths = [write(text, f"{n}.csv") for n, (text, _) in enumerate(files)]
    steps = []
    with read_files(paths, Options(), SCHEMA, lambda *step: steps.append(step)) as found:
        batches = [batch.to_pylist() for batch in found.batches()]

    assert all(len({row["d"] for row in batch}) == 1 for batch in batches)
    assert [name for name, _ in itertools.groupby(b[0]["d"] for b in batches)] == found.devices
    rows = [(r["d"], str(r["t"].date()), r["file"], r["n"], r["note"]) for b in batches for r in b]
    expected = [(d, t, at, n, note) for at, (_, rs) in enumerate(files) for d, t, n, note in rs]
    assert rows == sorted(expected, key=lambda row: (found.devices.index(row[0]), row))
    assert found.rows == len(expected)
    assert steps == sorted(steps)
    assert steps[-1][1] == steps[-1][2]


def test_line_numbers_count_the_lines_inside_quotes(write):
    text, _ = random_file(random.Random(0), 3, 28)
    line = len(text.splitlines()) + 1
    with pytest.raises(DataError, match=f'line {line}, column "n"'):
        read(write(text + "d0,2024-01-01,x,\n"), SCHEMA)


def test_a_json_key_may_first_appear_late(write):
    line = '{"d": "a", "t": "2024-01-01"%s}\n'
    _, rows = read(write(line % "" * 100 + line % ', "n": 1' + line % "" * 100), SCHEMA)
    assert [row[2] for row in rows] == [None] * 100 + [1] + [None] * 100


def test_files_that_are_kept_after_inference_and_files_that_are_not(write):
    sizes = (300, 3000, 300)
    paths = [
        write("device,ts,n\n" + "".join(f"d{at},2024-01-01,{n}\n" for n in range(size)), f"{at}")
        for at, size in enumerate(sizes)
    ]
    assert [row[2] for row in read(paths)[1]] == [n for size in sizes for n in range(size)]
