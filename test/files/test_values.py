"""Every cell is accepted, refused and rounded as PostgreSQL does it."""

import csv
import io
import random
from datetime import datetime, timedelta
from uuid import UUID

import psycopg
import pytest

from pgbulla.errors import DataError
from support.files import read, table
from support.servers import temporary_database


@pytest.fixture(scope="module")
def postgres(server):
    with temporary_database(server) as dsn, psycopg.connect(dsn, autocommit=True) as conn:
        conn.execute(
            """CREATE FUNCTION attempt(cell text, INOUT value anyelement) LANGUAGE plpgsql AS $$
               BEGIN EXECUTE format('SELECT %L::%s', cell, current_setting('test.type')) INTO value;
               EXCEPTION WHEN data_exception THEN value := NULL; END $$"""
        )
        yield conn


def compare(postgres, write, kind, cells, zone="UTC"):
    postgres.execute("SELECT set_config('test.type', %s, false)", [kind])
    postgres.execute("SELECT set_config('timezone', %s, false)", [zone])
    value = f"attempt(cell, NULL::{kind})" + " AT TIME ZONE 'UTC'" * (kind == "timestamptz")
    query = f"SELECT {value} FROM unnest(%s::text[]) cell"
    expected = [value for (value,) in postgres.execute(query, [cells], binary=True)]

    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(
        [
            ("d", "t", "v"),
            (-1, "2024-01-01", "NULL" * (kind != "bytea")),
            *((at, "2024-01-01", cell) for at, cell in enumerate(cells)),
        ]
    )
    path = write(text.getvalue())
    schema = table(d="integer", t="timestamp", v=kind)
    source, rows = read(path, schema, rejects=path.with_name("bad"), timezone=zone)
    got = {at: value for at, _, value in rows}
    for at, (cell, value) in enumerate(zip(cells, expected, strict=True)):
        ours = got.get(at)
        if kind == "timestamptz" and ours:
            ours = ours.replace(tzinfo=None)
        if kind == "uuid" and ours:
            ours = UUID(bytes=ours)
        assert ours == value or (ours != ours and value != value), cell
    assert source.rejected == expected.count(None)


def numbers():
    rng = random.Random(1)

    def digits(most):
        return "".join(rng.choices("0123456789599", k=rng.randint(0, most)))

    cells = ["0.05", "-0.05", "0.25", "99999.95", "99999.94999999999999999999999", "-0", "5.", "."]
    cells += ["-2.77555756156289e-17", "1e400", "1e-400", "0e999", "1e-46", "3.5e38", "+1", " 7 "]
    cells += ["1e", "x", "1e+05", "9" * 38, "9" * 39, "0" * 50 + "1", "1e-40", "16777217"]
    for _ in range(1500):
        size = rng.choice([2, 6, 20, 42])
        exponent = f"e{rng.randint(-size, size)}" * (rng.random() < 0.3)
        cells.append(f"{rng.choice(['', '-'])}0{digits(size)}.{digits(size)}{exponent}")
    return cells


@pytest.mark.parametrize(
    "kind",
    [f"numeric({shape})" for shape in ("6,1", "1,0", "3,3", "18,6", "38,0", "38,20", "38,38")]
    + ["real", "double precision"],
)
def test_numbers(postgres, write, kind):
    special = [] if kind.startswith("numeric") else ["NaN", "-inf", "Infinity"]
    compare(postgres, write, kind, numbers() + special)


@pytest.mark.parametrize("kind", ["smallint", "integer", "bigint"])
def test_integers(postgres, write, kind):
    edges = [sign * 2**bits + off for sign in (1, -1) for bits in (15, 31, 63) for off in (-1, 0)]
    compare(postgres, write, kind, [*map(str, edges), "+5", "007", "1.6", "x", "9" * 45, "0x1F"])


def test_booleans_uuids_and_bytes(postgres, write):
    compare(postgres, write, "boolean", ["t", "TRUE", "Yes", "on", "1", "of", "No", "0", "o", "2"])
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    spellings = [uuid, uuid.upper(), f"{{{uuid}}}", uuid.replace("-", ""), uuid[1:], "{" + uuid]
    compare(postgres, write, "uuid", spellings)
    compare(postgres, write, "bytea", [r"\x01Ff", r"\x", r"\x0", "é", r"a\\b\001", r"a\b", ""])


TIMES = [
    *("2024-02-29", "2023-02-29", "2024-13-01", "0001-01-02", "0000-01-01", "9999-12-30 23:59:59"),
    *("2024-03-01T10:20:30Z", "2024-03-01 10:20:30+05:30", "2024-03-01 23:20:30.5-0800"),
    *("2024-03-01 10:20:30.1234565", "2024-03-01 10:20:30.0000005", "2024-03-01 10:20:59.9999999"),
    *("2024-3-1 1:02", "2024/03/01 10:20", "2024-03-01 24:00:01", "2024-03-01 10:20:60"),
    *("2024-03-01 10:60", "2024-03-01 12:00:00 AM", "2024-03-01 12:30 pm", "2024-03-01 13:00 PM"),
    *("1 Mar 2024 10:20", "March 1, 2024 10:20:30", "01-Mar-2024", "20240301", "20240301T102030Z"),
    *("Fri, 01 Mar 2024 10:20:30 GMT", "2024-03-01 10:20+16", "1850-06-01 12:00", "soon"),
]


@pytest.mark.parametrize("kind", ["timestamptz", "timestamp", "date"])
def test_times(postgres, write, kind):
    compare(postgres, write, kind, TIMES, "America/New_York")


@pytest.mark.parametrize("kind", ["timestamptz", "timestamp", "date"])
def test_times_that_all_take_the_fast_way(postgres, write, kind):
    for cells in (TIMES[6:9], TIMES[:1], ["0000-01-01 10:00"], ["2024-03-01 10:20+16"]):
        compare(postgres, write, kind, cells, "Asia/Tokyo")


@pytest.mark.parametrize(
    ("zone", "days"),
    [
        ("America/New_York", ["2024-03-10", "2024-11-03", "2100-03-14", "1883-11-18"]),
        ("Europe/Dublin", ["2024-03-31", "2024-10-27"]),
        ("Australia/Lord_Howe", ["2024-04-07", "2024-10-06"]),
        ("America/Sao_Paulo", ["2017-10-15", "2018-02-18"]),
        ("Pacific/Apia", ["2011-12-30"]),
    ],
)
def test_skipped_and_repeated_hours(postgres, write, zone, days):
    steps = [timedelta(minutes=15 * n, seconds=s) for n in range(-12, 110) for s in (-1, 0)]
    cells = [str(datetime.fromisoformat(day) + step) for day in days for step in steps]
    compare(postgres, write, "timestamptz", cells, zone)


@pytest.mark.parametrize(
    ("kind", "cell", "message"),
    [
        ("numeric(4,1)", "999.95", '"999.95" is out of range for numeric'),
        ("numeric(4,1)", "NaN", "cannot be stored as numeric.*--null"),
        ("integer", "1.6", "is not a whole number"),
        ("text", "a\0", "NUL"),
        ("timestamptz", "9999-12-31 23:00-05", "outside the years 1 to 9999"),
    ],
)
def test_a_bad_value_is_named_by_file_line_and_column(write, kind, cell, message):
    path = write(f"d,t,v\na,2024-01-01,\n\na,2024-01-02,{cell}\n")
    with pytest.raises(DataError, match=f'in.csv, line 4, column "v": .*{message}'):
        read(path, table(d="text", t="timestamptz", v=kind))


def test_rounding_is_counted_and_whole_numbers_may_have_a_point(write):
    path = write("d,t,v,n\n" + "".join(f"a,2024-01-01,{v},12.0\n" for v in (1.50, 1.25, 1.25, 2)))
    source, rows = read(path, table(d="text", t="timestamptz", v="numeric(4,1)", n="integer"))
    (name, rounding), *others = source.rounded.items()
    assert (name, rounding.count, rounding.before, rounding.after) == ("v", 2, "1.25", "1.3")
    assert rounding.where.endswith("line 3")
    assert not others
    assert {row[3] for row in rows} == {12}
