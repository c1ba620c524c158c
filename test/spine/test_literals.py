"""The types that only PostgreSQL reads, and those with a length or a precision."""

import json
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from ipaddress import ip_address

import pandas as pd
import psycopg
import pyarrow as pa
import pytest
import sqlalchemy

import pgbulla
from pgbulla.core import values
from pgbulla.model.schema import Column
from pgbulla.model.types import LITERALS, TYPES, Type
from pgbulla.owner import admin, write
from support import with_extension
from support.edges import LITERAL_EDGES as EDGES
from support.files import parquet

ROWS = [
    ["d", f"2024-01-01 0{n}:00Z", *((each + [None] * 6)[n] for each in EDGES.values())]
    for n in range(6)
]
COLUMNS = "d varchar(8), t timestamptz(3), " + ", ".join(f"c{n} {t}" for n, t in enumerate(EDGES))


def create(world, name, columns=COLUMNS, more=""):
    world.create(f"CREATE TABLE {name} ({columns}) WITH (device = 'd', time = 't'{more})")


@pytest.fixture(scope="module")
def every(shared_world):
    create(shared_world, "every")
    shared_world.set_zone("Asia/Kolkata")
    shared_world.insert("every", ROWS)
    shared_world.set_zone("UTC")
    return shared_world


def test_values_print_and_compare_as_in_postgresql(every):
    every.same("SELECT * FROM every")
    every.same("SELECT every FROM every ORDER BY t DESC LIMIT 2")
    every.same("SELECT t FROM every WHERE c2 = 1.5 OR c1 = 'abc' OR c13 << '10/8' ORDER BY t")
    every.same("SELECT c5 -> 'a', c17[1], c16 <-> '(0,0)', t + c9 FROM every ORDER BY t")
    every.same("SELECT sum(c3), min(c2), max(c6), avg(c9), min(c17) FROM every")
    every.same("SELECT count(c5), count(c2), count(c0) FROM every", plan="summaries")
    every.same("SELECT d::text FROM every")
    assert every.audit().findings == []


def test_an_exported_file_loads_alike_and_adds_nothing_to_its_table(every, tmp_path):
    file = tmp_path / "every.csv"
    file.write_text(every.twin_csv("SELECT * FROM every"))
    again = every.bulla("load", "every", file, "--null", "")
    assert "loaded 0 rows" in again.err, again.err
    create(every, "loaded")
    every.twin.execute("INSERT INTO loaded TABLE every")
    assert every.bulla("load", "loaded", file, "--null", "").status == 0
    every.same("SELECT * FROM loaded ORDER BY t")


def test_a_file_is_read_as_postgresql_reads_it(every, tmp_path):
    file = tmp_path / "raw.csv"
    names = ["d", "t", *(f"c{at}" for at in range(len(EDGES)))]
    quoted = [['"' + c.replace('"', '""') + '"' if c is not None else "" for c in r] for r in ROWS]
    file.write_text("".join(",".join(row) + "\n" for row in [names, *quoted]))
    create(every, "raw")
    every.twin.execute("INSERT INTO raw TABLE every")
    loaded = every.bulla("load", "raw", file, "--timezone", "+05:30", "--null", "")
    assert loaded.status == 0, loaded.err
    every.same("SELECT * FROM raw ORDER BY t")


def test_bad_cells_are_named_and_can_be_set_aside(shared_world, tmp_path):
    create(shared_world, "picky", "d varchar(2), t timestamptz, s varchar(3), ip inet, n numeric")
    file, rejects = tmp_path / "bad.csv", tmp_path / "rejects.csv"
    file.write_text(
        "d;t;s;ip;n\na;2024-01-01;abc;NA;1,50\na;2024-01-02;abcd;::1;2,5\n"
        "a;2024-01-03;;1.2.3.400;\nlong;2024-01-04;;;\n"
    )
    refused = shared_world.bulla("load", "picky", file)
    assert 'line 3, column "s": "abcd" is no value of varchar(3): value too long' in refused.err
    assert shared_world.bulla("load", "picky", file, "--rejects", rejects).status == 0
    assert len(rejects.read_text().splitlines()) == 4
    rows = shared_world.conn.execute("SELECT s, ip, n::text FROM picky").fetchall()
    assert rows == [("abc", None, "1.50")]


def test_nested_values_of_json_lines_and_parquet_stay_whole(shared_world, tmp_path):
    (lines := tmp_path / "a.jsonl").write_text(
        '{"d": "a", "t": "2024-01-01", "meta": {"v": 1.10, "w": ["x"]}, "list": [[1], [null]]}\n'
        '{"d": "a", "t": "2024-01-02", "meta": "word", "list": null, "span": "2 hours"}\n'
    )
    (table := tmp_path / "b.parquet").write_bytes(
        parquet(
            d=["b"],
            t=[datetime(2024, 1, 3, tzinfo=UTC)],
            meta=[{"v": 2.5}],
            list=[[3, 4]],
            span=[timedelta(seconds=-1.5)],
        )
    )
    types = ["--type=meta=jsonb", "--type=list=integer[]", "--type=span=interval"]
    loaded = shared_world.bulla(
        "load", "nest", lines, table, "--create", "--device-column", "d", *types
    )
    assert loaded.status == 0, loaded.err
    query = "SELECT meta::text, list::text, span::text FROM nest ORDER BY t"
    assert shared_world.conn.execute(query).fetchall() == [
        ('{"v": 1.10, "w": ["x"]}', "{{1},{NULL}}", None),
        ('"word"', None, "02:00:00"),
        ('{"v": 2.5}', "{3,4}", "-00:00:01.5"),
    ]


def test_arrow_and_pandas(every):
    table = every.conn.execute("SELECT * FROM every ORDER BY t").fetch_arrow()
    by_type = dict(zip(EDGES, table.columns[2:], strict=True))
    firsts = {name: column[0].as_py() for name, column in by_type.items()}
    assert by_type["integer[]"].type == pa.list_(pa.int32())
    assert by_type["integer[]"].to_pylist()[:4] == [[1, None], [], [1, 2], None]
    assert by_type["double precision[]"].type == pa.list_(pa.list_(pa.float64()))
    assert json.loads(firsts["jsonb"]) == {"a": {"c": None}, "b": 100}
    assert (firsts["time(0)"], firsts["char(3)"]) == (time(12, 0, 1), "a  ")
    assert firsts["numeric(50,2)"] == Decimal("1.01")
    assert firsts["text[]"] == ["a,b", "NULL", None, '"', ""]
    frame = every.conn.execute("SELECT * FROM every").fetch_df()
    assert (frame["c2"][0], frame["c9"][2]) == (1.5, pd.Timedelta(days=7))
    assert every.conn.execute("SELECT 1e100::numeric").fetch_arrow()[0][0].as_py() == f"{10**100}"


def test_sqlalchemy_reflects_writes_and_reads(every):
    engine = sqlalchemy.create_engine("bulla://", creator=every.connect)
    create(every, "orm", "d varchar(8), t timestamp(3), j jsonb, a smallint[], i interval, ip inet")
    with engine.begin() as connection:
        orm = sqlalchemy.Table("orm", sqlalchemy.MetaData(), autoload_with=connection)
        assert [column.type.compile(engine.dialect) for column in orm.c] == [
            *("VARCHAR(8)", "TIMESTAMP(3) WITHOUT TIME ZONE", "JSONB", "SMALLINT[]", "INTERVAL"),
            "INET",
        ]
        row = "a", datetime(2024, 1, 1), {"k": [1]}, [1, 2], timedelta(1), ip_address("10.0.0.1")
        connection.execute(orm.insert().values(row))
        assert connection.execute(orm.select().where(orm.c.j["k"][0].as_integer() == 1)).all() == [
            row
        ]
        assert len(pd.read_sql_table("every", connection)) == len(ROWS)
    engine.dispose()


def test_varchar_serves_as_device_key_and_term(shared_world):
    world, columns = shared_world, "d varchar(5), t timestamptz, k varchar(5), e varchar(5)"
    create(
        world,
        "keyed",
        columns,
        ", key = 'k'" + with_extension(", equality = 'e', storage = 'rows'"),
    )
    rows = [[f"d{n % 2}", f"2024-01-0{n} 00:00Z", f"k{n}", f"e{n % 3}"] for n in range(1, 9)]
    world.insert("keyed", rows)
    assert len(world.same("SELECT k FROM keyed WHERE d = 'd1'").verdict.tables[0].devices) == 1
    query = "SELECT * FROM keyed WHERE k = 'k3' ORDER BY t DESC LIMIT 1"
    world.same(query, plan="freshness proof")
    query = "SELECT count(*) FROM keyed WHERE e IN ('e1', 'too long')"
    level = world.same(query, verify="authentic").verdict.level
    assert level == with_extension("authentic", "complete")


@pytest.mark.parametrize(
    ("type", "bad"),
    [
        ("jsonb", "{"),
        ("json", "[" * 200_000),
        ("integer[]", "[1:1000000000]={1}"),
        ("numeric", "1e999999999"),
        ("varchar(3)", "four"),
        ("inet", "1.2.3.4\0"),
        ("timestamptz[]", "{Now}"),
        ("point", b"\xff"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_devices_malformed_value_fails_only_queries_that_read_it(shared_world, type, bad):
    conn = shared_world.conn
    conn.execute("DROP TABLE IF EXISTS odd")
    conn.execute(f"CREATE TABLE odd (v {type}, d text, t timestamp) WITH (device='d', time='t')")
    conn.execute("INSERT INTO odd VALUES (NULL, 'good', '2024-01-01')")
    with shared_world.session() as session:
        admin.enrol(session, "odd", {"faulty": None})
        with write.appending(session, {"odd": ["faulty"]}) as appenders:
            text = pa.array([bad], pa.binary()).view(pa.string())
            row = [text, ["faulty"], [datetime(2024, 1, 2)]]
            appenders["odd"].append(pa.record_batch(row, appenders["odd"].table.schema.arrow))
    with pytest.raises(psycopg.DataError, match="signed a value that its") as raised:
        conn.execute("SELECT v FROM odd").fetch_arrow()
    assert isinstance(bad, bytes) or "faulty, 2024-01-02 00:00:00" in str(raised.value)
    assert conn.execute("SELECT v FROM odd WHERE d = 'good'").fetchall() == [(None,)]
    assert conn.execute("SELECT count(*), count(v) FROM odd").fetchone() == (2, 1)


def test_stored_text_means_the_same_under_any_setting(every):
    query = "SELECT c9, c17, c19, c23 FROM every ORDER BY t"
    settings = "IntervalStyle = sql_standard", "array_nulls = off", "DateStyle = 'SQL, DMY'"
    with every.connect() as conn:
        for setting in settings:
            conn.executor.evaluator.run(f"SET {setting}")
        ours = conn.execute(query).result.cursor.pgresult
        with every.twin.transaction(force_rollback=True):
            every.twin.execute("; ".join(f"SET LOCAL {setting}" for setting in settings))
            theirs = every.twin.execute(query).pgresult
        for row, column in ((row, column) for row in range(len(ROWS)) for column in range(4)):
            assert ours.get_value(row, column) == theirs.get_value(row, column)


@pytest.mark.parametrize(
    ("type", "value"),
    [
        ("jsonb", {"a": [1, None, "ü"]}),
        ("text[]", ['a"\\', None, "NULL"]),
        ("integer[]", [[1], [2]]),
        ("interval", timedelta(days=-3, microseconds=5)),
        ("time", time(1, 2, 3, 4)),
        ("numeric", Decimal("1E+30")),
        ("inet", ip_address("::1")),
    ],
)
def test_a_python_device_spells_values_as_postgresql_reads_them(shared_world, type, value):
    text = values.encode(Column(1, "v", Type.parse(type)), value).decode()
    assert shared_world.twin.execute(f"SELECT %s::{type}", [text]).fetchone() == (value,)


@pytest.mark.parametrize(("type", "value"), [("json", "{"), ("jsonb", "NaN"), ("char(2)", "abc")])
def test_a_python_device_refuses_what_it_can_tell_is_wrong(type, value):
    with pytest.raises(pgbulla.DataError, match="cannot hold"):
        values.encode(Column(1, "v", Type.parse(type)), value)


def test_names_and_oids_are_postgresqls(shared_world):
    names = [f"{name}(5)" if "char" in name else name for name in {**TYPES, **LITERALS}]
    for name in [*names, *(f"{name}[]" for name in names), *EDGES]:
        result = shared_world.twin.execute(f"SELECT NULL::{name}").pgresult
        query, found = "SELECT format_type(%s::oid, %s::int)", [result.ftype(0), result.fmod(0)]
        kind = Type.from_catalog(shared_world.twin.execute(query, found).fetchone()[0])
        assert (str(kind), kind.oid) == (name, found[0])
