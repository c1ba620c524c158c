"""Widening and renaming columns, defaults and comments, against the plaintext twin."""

import re
import subprocess
from datetime import timedelta

import psycopg
import pytest
import sqlalchemy

import pgbulla
from firmware.deployment import connected_site
from support import ROOT, with_extension
from support.edges import EDGES
from support.lifecycle import START, create, every_plan_agrees, load, readings, run
from support.world import temporary_world

WIDENINGS = [
    ("smallint", "integer", "numeric(12,2)", "numeric(30,5)"),
    ("smallint", "real", "double precision"),
    ("integer", "bigint", "numeric"),
    ("bigint", "numeric(19,0)", "numeric(38,0)"),
    ("numeric(6,1)", "numeric(9,1)", "double precision"),
    ("numeric(9,9)", "numeric(18,9)", "numeric"),
    ("numeric(18,0)", "bigint"),
    ("real", "double precision"),
    ("date", "timestamp"),
]


@pytest.fixture(scope="module")
def either(server, tmp_path_factory, storage):
    with temporary_world(server, tmp_path_factory.mktemp("keys"), storage) as world:
        yield world


def table(world, name, columns, options=""):
    world.create(
        f"CREATE TABLE {name} (d text, t timestamptz, {columns})"
        f" WITH (device = 'd', time = 't'{options})"
    )


def test_extreme_values_read_and_add_up_alike_after_each_widening(either):
    table(either, "wide", ", ".join(f"c{at} {types[0]}" for at, types in enumerate(WIDENINGS)))
    for step in range(4):
        now = [types[min(step, len(types) - 1)] for types in WIDENINGS]
        either.both(
            "ALTER TABLE wide " + ", ".join(f"ALTER c{at} TYPE {t}" for at, t in enumerate(now))
        )
        edges = [EDGES.get(type, ["1", "-7"]) + [None] * 5 for type in now]
        either.insert(
            "wide",
            [["d", START + timedelta(step, n * 3000), *(e[n] for e in edges)] for n in range(5)],
        )
        either.same("SELECT * FROM wide ORDER BY t")
        either.same("SELECT c0 FROM wide")
        exact = [at for at, type in enumerate(now) if re.search(r"int|\(", type)]
        calls = [f"{f}(c{at})" for at in exact for f in ("sum", "avg", "min", "max", "stddev")]
        calls += [f"count(c{at})" for at in range(len(now))]
        totals = f"SELECT {', '.join(calls)} FROM wide"
        assert either.same(totals, plan="summaries").verdict.tables[0].records_read == 0
        either.same(f"{totals} WHERE t > '2024-01-01 00:10Z'", plan="summaries")
        either.same("SELECT min(c1), max(c4), max(c7), sum(c2), min(c8) FROM wide")
    assert either.audit().findings == []


def test_skipping_and_the_cache_see_both_types(either):
    table(either, "rain", "mm integer NOT NULL", ", skipping = 'mm'")
    rows = "INSERT INTO rain SELECT 'd', to_timestamp(n * 600), {} FROM generate_series({}) n"
    either.both(rows.format("CASE n WHEN 50 THEN 9 ELSE 0 END", "1, 200"))
    with either.connect(cache=1 << 24) as cached:
        queries = "SELECT sum(mm) FROM rain", "SELECT mm FROM rain WHERE mm > 0.1 ORDER BY t"
        assert [cached.execute(query).fetchall() for query in queries] == [[(9,)], [(9,)]]
        either.both("ALTER TABLE rain ALTER COLUMN mm SET DATA TYPE numeric(11,1)")
        either.both(rows.format("CASE n WHEN 250 THEN 0.2 ELSE 0 END", "201, 400"))
        for query in queries:
            assert repr(cached.execute(query).fetchall()) == repr([*either.twin.execute(query)])
    for query in (queries[1], "SELECT mm FROM rain ORDER BY mm DESC LIMIT 2"):
        assert either.same(query).verdict.tables[0].records_read < 100
    with pytest.raises(pgbulla.IntegrityError):
        either.conn.execute("INSERT INTO rain VALUES ('d', now(), NULL)")


@pytest.mark.extension
def test_every_plan_and_old_proofs_outlast_widening_and_renaming(world, tmp_path):
    create(world)
    load(world, readings(range(27)))
    query, proof = "SELECT sum(pm), max(n) FROM air", tmp_path / "proof"
    answer = run(world, "sql", query, "--proof", proof).out
    with pytest.raises(pgbulla.NotSupportedError, match="RESET it"):
        world.conn.execute("ALTER TABLE air ALTER pm TYPE numeric(11,1)")
    world.conn.execute("ALTER TABLE air RESET (ordered, summable)")
    world.both("ALTER TABLE air ALTER pm TYPE numeric(11,1)")
    world.insert("air", [(*row[:2], row[2] + 0.2, *row[3:]) for row in readings(range(27, 60))])
    world.conn.execute("ALTER TABLE air SET (ordered = 'pm', summable = 'pm, n:elgamal')")
    names = {"station": '"A ""b"""', "ts": "t", "pm": '"p:m"', "wd": "w", "n": "m"}
    for old, new in names.items():
        world.both(f"ALTER TABLE air RENAME COLUMN {old} TO {new}")
    world.conn.execute("ALTER TABLE air SET (equality = 'w')")
    query = 'SELECT w, sum("p:m") FROM air GROUP BY 1 ORDER BY 1'
    world.same(query, plan="groups by terms", verify="authentic")
    for old, new in names.items():
        world.both(f"ALTER TABLE air RENAME {new} TO {old}")
    every_plan_agrees(world)
    assert run(world, "verify", proof).out == answer
    newer = run(world, "sql", "SELECT sum(pm) FROM air", "--proof", proof, "--format=csv").out
    assert run(world, "verify", proof, "--format=csv").out == newer


def test_a_load_says_how_to_widen_and_doubles_no_row_afterwards(either, tmp_path):
    table(either, '"Days"', "rain integer, r real, n numeric(3,1), day date")
    dry, wet = tmp_path / "dry.csv", tmp_path / "wet.csv"
    dry.write_text("d,t,rain,r,n,day\na,2024-01-01,,0.1,0.25,2024-01-01\n")
    wet.write_text("d,t,rain,r,n,day\na,2024-01-01,0.2,0.1,0.25,2024-01-01\n")
    run(either, "load", "Days", dry)
    [advice] = re.findall(r"run: (ALTER .*\d\))", either.bulla("load", "Days", wet).err)
    assert advice == 'ALTER TABLE "Days" ALTER COLUMN rain TYPE numeric(11,1)'
    run(either, "sql", f"{advice}, ALTER r TYPE float8, ALTER n TYPE numeric")
    run(either, "sql", 'ALTER TABLE "Days" ALTER day TYPE timestamp')
    assert "loaded 1 row " in run(either, "load", "Days", wet).err
    assert "loaded 0 rows" in run(either, "load", "Days", dry, wet).err


def test_rows_that_wait_for_the_commit_take_the_new_type(either):
    either.create(
        "CREATE TABLE late (d int, t timestamp(0), v smallint, s varchar(1), a int[])"
        " WITH (device = 'd', time = 't', key = 's')"
    )
    with either.conn.transaction():
        either.both("INSERT INTO late VALUES (1, '2024-01-01', -5, 'a', '{1}')")
        either.both(
            "ALTER TABLE late ALTER v TYPE numeric(7,2), ALTER d TYPE bigint, ALTER s TYPE text,"
            " ALTER t TYPE timestamp, ALTER a TYPE bigint[]"
        )
        either.both("ALTER TABLE late RENAME v TO w")
        either.both("ALTER TABLE late ALTER w TYPE numeric")
        either.same("SELECT * FROM late")
        either.both(
            "INSERT INTO late VALUES (1e10, '2024-01-01 0:0:0.5', 0.25, 'ab', '{9999999999}')"
        )
    either.same("SELECT * FROM late ORDER BY t")
    assert str(either.conn.latest("late", "a")[2]) == "-5.00"


def test_a_board_goes_on_with_the_old_type_until_it_is_replaced(server, tmp_path):
    def send(blob, day, **row):
        with pgbulla.Device(blob, blob.with_suffix(".journal"), mqtt=site.broker.url) as device:
            device.append({"ts": START + timedelta(day), **row})
            device.flush()

    with connected_site(server, tmp_path) as site:
        for name in with_extension(["rows", "packed"], ["packed"]):
            site.create_table(name, "rain integer NOT NULL, j jsonb, f real", f"storage = '{name}'")
            old = site.add(name, "roof")
            send(old, 0, rain=1, j={"a": [1]}, f=0.5)
            site.conn.execute(
                f"ALTER TABLE {name} ALTER rain TYPE numeric(11,1), ALTER f TYPE float"
            )
            site.conn.execute(f"ALTER TABLE {name} RENAME rain TO mm")
            send(old, 1, rain=2, f=1)
            header = tmp_path / f"{name}.h"
            new = site.add(name, "roof", "--header", header, action="replace")
            send(new, 2, mm=0.2, j="null", f=2)
            send(new, 3, mm=0.1)
            totals = f"SELECT sum(mm)::text, min(mm)::text, count(mm), count(f) FROM {name}"
            assert site.rows(totals) == [("3.3", "0.1", 4, 3)]
            assert site.verdict.tables[0].records_read == 0
            assert site.rows(f"SELECT sum(f), max(j -> 'a' ->> 0) FROM {name}") == [(3.5, "1")]
            assert "int64_t mm;" in header.read_text() and "rain" not in header.read_text()
            include = f"-I{ROOT}/client/include"
            subprocess.run(["cc", "-fsyntax-only", "-Werror", include, header], check=True)
        assert site.audit().findings == []


def test_defaults_fill_insert_copy_and_load_and_stay_secret(either, tmp_path):
    table(
        either,
        "filled",
        "s text NOT NULL DEFAULT '100% hush', n numeric(3,1) DEFAULT 1.25, j jsonb DEFAULT '{}'",
    )
    either.both("INSERT INTO filled (d, t) VALUES (%s, '2024-01-01')", ["a"])
    either.both("ALTER TABLE filled ALTER n SET DEFAULT 1 + 1, ALTER j DROP DEFAULT")
    either.both("INSERT INTO filled VALUES ('a', '2024-01-02', 'given', DEFAULT, DEFAULT)")
    for connection in (either.conn, either.twin):
        with connection.cursor().copy("COPY filled (d, t) FROM STDIN") as copy:
            copy.write_row(["a", "2024-01-03"])
    (file := tmp_path / "part.csv").write_text("d,t,j\na,2024-01-04,[]\nb,2024-01-05,\n")
    assert (
        'the default, as the file has no such column: "s", "n"'
        in run(either, "load", "filled", file).err
    )
    with either.twin.cursor().copy("COPY filled (d, t, j) FROM STDIN CSV HEADER") as copy:
        copy.write(file.read_text())
    either.same("SELECT * FROM filled ORDER BY t")
    entries = either.raw.execute("SELECT * FROM bulla_data.manifest")
    assert not [entry for _, entry, *_ in entries if b"hush" in entry]

    either.conn.execute("ALTER TABLE filled ADD id uuid, ADD at timestamptz")
    either.conn.execute(
        "ALTER TABLE filled ALTER id SET DEFAULT gen_random_uuid(), ALTER at SET DEFAULT now()"
    )
    file.write_text("d,t\nc,2024-01-06\nc,2024-01-07\ne,2024-01-07\n")
    assert "loaded 3 rows" in run(either, "load", "filled", file).err
    assert "loaded 0 rows" in run(either, "load", "filled", file).err
    distinct = "SELECT count(DISTINCT id), count(DISTINCT at) FROM filled"
    assert either.conn.execute(distinct).fetchone() == (3, 1)
    (other := tmp_path / "other.csv").write_text("d,t,n\nc,2024-01-08,1\n")
    assert "load those separately" in either.bulla("load", "filled", file, other).err


def test_comments_reach_other_readers_and_sqlalchemy(shared_world):
    world = shared_world
    table(world, "noted", "v integer DEFAULT 7")
    with world.connect() as other:
        other.execute("TABLE noted")
        notices = world.conn.execute("COMMENT ON COLUMN public.noted.v IS E'it''s\\n100%'").notices
        assert "the server sees them" in notices[0]
        world.conn.execute("COMMENT ON TABLE noted IS $$rain$$; COMMENT ON COLUMN noted.d IS 'x'")
        world.conn.execute("COMMENT ON COLUMN noted.d IS NULL; ALTER TABLE noted RENAME v TO w")
        query = """
            SELECT obj_description('noted'::regclass), col_description('noted'::regclass, 1),
                   col_description('noted'::regclass, 3)
        """
        assert other.execute(query).fetchone() == ("rain", None, "it's\n100%")
    engine = sqlalchemy.create_engine("bulla://", creator=world.connect)
    noted = sqlalchemy.Table("noted", sqlalchemy.MetaData(), autoload_with=engine)
    assert (noted.comment, noted.c.w.comment) == ("rain", "it's\n100%")
    assert noted.c.w.server_default.arg.text == "7"
    engine.dispose()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("ALTER v TYPE smallint", "hold every value"),
        ("ALTER v TYPE numeric(10,1)", r"such as numeric\(11,1\)"),
        ("ALTER v TYPE real", "hold every value"),
        ("ALTER s TYPE varchar(9)", "hold every value"),
        ("ALTER t TYPE timestamp", "hold every value"),
        ("ALTER v TYPE float8", r"RESET \(skipping\)"),
        ("ALTER k TYPE bigint", "the table's key"),
        ("ALTER v TYPE bigint USING v + 1", "USING"),
        ("ALTER v TYPE bigint, ALTER x TYPE bigint", '"x" of table "firm" does not exist'),
        ("ALTER v SET NOT NULL", "may have NULL"),
        ("ALTER v SET DEFAULT 'x'", "invalid input syntax"),
        ("ALTER v SET DEFAULT 1e10", "out of range"),
        ("ALTER v SET DEFAULT 1 CHECK (true)", "could be enforced"),
        ("ADD w integer DEFAULT 1", "then SET DEFAULT"),
        ("ADD w serial", "could be enforced"),
        ("ADD w integer GENERATED ALWAYS AS (1) STORED", "could be enforced"),
        ("RENAME v TO s", "already exists"),
        ("RENAME v TO xmin", "cannot be named"),
        ("RENAME TO other", "cannot be renamed"),
        ("DROP COLUMN v", "sealed records"),
    ],
)
def test_what_cannot_be_done_is_refused_whole(shared_world, action, message):
    conn = shared_world.conn
    conn.execute(
        "CREATE TABLE IF NOT EXISTS firm (d text, t timestamptz, v integer, k integer, s text)"
        " WITH (device = 'd', time = 't', key = 'k', skipping = 'v')"
    )
    before = conn.tables()["firm"].schema
    with pytest.raises(psycopg.Error, match=message):
        conn.execute(f"ALTER TABLE firm {action}")
    assert conn.tables()["firm"].schema == before
