"""Adding columns to a table that has rows, proofs and boards."""

from datetime import timedelta
from decimal import Decimal

import psycopg
import pytest

import pgbulla
from firmware.deployment import temporary_site
from support import with_extension
from support.broker import temporary_broker
from support.gateway import running_gateway
from support.lifecycle import START, create, every_plan_agrees, listed, load, readings, run

# Past eight payload columns, the NULL bitmap grows.
MORE = "ALTER TABLE air ADD COLUMN rh numeric(4,1), ADD note text, " + ", ".join(
    f"ADD COLUMN c{at} {type}" for at, type in enumerate(["bigint", "uuid", "real", "boolean"])
)


def test_old_rows_and_proofs_outlast_new_columns(world, tmp_path):
    create(world)
    load(world, readings(range(27)))
    query, proof = "SELECT * FROM air ORDER BY 1, 2", tmp_path / "proof"
    answer = run(world, "sql", query, "--proof", proof).out
    world.both(MORE)
    world.same("SELECT count(rh), sum(rh), max(c0) FROM air", plan="summaries")
    rows = [(*row, row[2] / 10, "é" * row[2], -row[2]) for row in readings(range(27, 60))]
    world.insert("air", rows)
    every_plan_agrees(world)
    totals = "SELECT count(rh), avg(rh), min(c0), stddev(pm) FROM air"
    assert world.same(totals, plan="summaries").verdict.tables[0].records_read == 0
    assert run(world, "verify", proof).out == answer

    if world.edition == "extension":
        world.conn.execute("ALTER TABLE air SET (summable = 'pm, rh', equality = 'wd, note')")
        query = "SELECT note, count(*), count(rh), sum(rh) FROM air GROUP BY 1 ORDER BY 1"
        world.same(query, plan="groups by terms", verify="authentic")
    assert world.audit().findings == []


def test_a_table_that_had_no_payload_and_rows_not_yet_committed(world):
    world.create("CREATE TABLE t (ts timestamptz, d int) WITH (device = 'd', time = 'ts')")
    world.both("INSERT INTO t SELECT to_timestamp(i * 3000), 1 FROM generate_series(1, 9) i")
    star, named = (world.conn.follow(f"SELECT {what} FROM t", new_only=True) for what in "*d")
    with world.conn.transaction():
        world.both("INSERT INTO t VALUES ('2024-01-01', 2)")
        world.both("ALTER TABLE t ADD v int")
        world.both("INSERT INTO t VALUES ('2024-01-02', 1, 5)")
        world.both('ALTER TABLE t ADD IF NOT EXISTS v int, ADD COLUMN IF NOT EXISTS "a, ""b" text')
        world.same("SELECT * FROM t ORDER BY 1")
    world.same("SELECT * FROM t ORDER BY 1")
    world.same("SELECT count(*), count(v), sum(v) FROM t", plan="summaries")
    assert world.audit().findings == []
    assert next(named) == (1,)
    with pytest.raises(pgbulla.NotSupportedError, match="follow it again"):
        next(star)


def test_what_cannot_be_added_is_refused_whole(world):
    create(world, "")
    for action, said in [
        ("ADD a int, ADD pm int", "already exists"),
        ("ADD a int NOT NULL", "cannot be NOT NULL"),
        ("ADD a int DEFAULT 0", "cannot have a default"),
        ("ADD a money", "cannot be stored"),
        ("ADD a int, DROP pm", "write: ALTER"),
        ("ADD CONSTRAINT c CHECK (pm > 0)", "write: ALTER"),
        ("ADD", "write: ALTER"),
        ("DROP COLUMN pm", "cannot DROP"),
        (", ".join(f"ADD c{at} int" for at in range(246)), "at most 250"),
    ]:
        with pytest.raises(psycopg.Error, match=said):
            world.conn.execute(f"ALTER TABLE air {action}")
    world.same("SELECT * FROM air")


def test_load_adds_columns_and_doubles_no_row(world, tmp_path):
    create(world, "")
    old, new = tmp_path / "old.csv", tmp_path / "new.csv"
    old.write_text("station,ts,pm,n,wd,RH %\na,2024-01-01 00:00Z,1,1,N,40.5\n")
    new.write_text("station,ts,pm,n,rh,Fault,empty\na,2024-01-02 00:00Z,2,2,41.25,true,\n")
    assert "not loaded" in run(world, "load", "air", old).err
    assert "--add-columns" in world.bulla("load", "air", new).err

    command = ["load", "air", old, new, "--add-columns"]
    rehearsed = run(world, *command, "--dry-run")
    world.same("SELECT * FROM air LIMIT 0")
    ran = run(world, *command)
    assert ran.out == rehearsed.out and "ADD COLUMN fault boolean" in ran.out
    assert all("skipped 1 row stored before with fewer" in r.err for r in (ran, rehearsed))
    query = "SELECT pm, rh, fault FROM air ORDER BY ts"
    assert world.conn.execute(query).fetchall() == [(1, None, None), (2, Decimal("41.25"), True)]

    run(world, "retract", listed(world, "loads")[0]["load"], "--reason", "lacks humidity")
    assert run(world, *command).out == ""
    assert world.conn.execute("SELECT rh FROM air ORDER BY ts").fetchall() == [(40.5,), (41.25,)]

    new.write_text("station,ts,pm,wind\na,2024-01-03,1,3\na,never,2,4\n")
    assert world.bulla("load", "air", new, "--add-columns").status == 1
    assert len(world.conn.execute("SELECT * FROM air").description) == 7


@pytest.mark.parametrize(
    ("options", "refusal"),
    [("", "is retired"), pytest.param("budget = 2", "dropped", marks=pytest.mark.extension)],
)
def test_a_refused_load_adds_no_column_and_no_device(world, tmp_path, options, refusal):
    create(world, options)
    load(world, readings(range(6)))
    if not options:
        run(world, "device", "retire", "air", "a")
    file = tmp_path / "more.csv"
    file.write_text("station,ts,pm,rh\nnew,2024-05-01,1,4\na,2024-01-01 01:30,1,4\n")
    for more in (["--dry-run"], []):
        ran = world.bulla("load", "air", file, "--add-columns", *more)
        assert ran.status == 1 and refusal in ran.err
    table = world.conn.tables()["air"]
    assert (len(table.schema.columns), list(table.devices)) == (5, ["a", "b"])


def test_a_board_goes_on_after_new_columns_and_a_prune(server, tmp_path):
    def send(blob, days, **more):
        with pgbulla.Device(blob, blob.with_suffix(".journal"), mqtt=broker.url) as device:
            for day in days:
                device.append({"ts": START + timedelta(day), "temp": day, "wd": "N", **more})
            device.flush()

    totals = "SELECT count(*), sum(temp), count(rh), sum(rh) FROM air"
    with temporary_site(server, tmp_path) as site, temporary_broker() as broker:
        site.create_air(with_extension("summable = 'temp'"))
        blob = site.add("air", "roof")
        with running_gateway(site.dsn, "--mqtt", broker.url):
            send(blob, range(3))
            site.run("sql", MORE)
            send(blob, range(3, 5))
            assert site.rows(totals) == [(5, 10, 0, None)]
            assert listed(site, "loads") == []
            site.run("prune", "--before", "2030-01-01")
            send(blob, range(5, 7))
            assert site.rows(totals) == [(2, 11, 0, None)]
            send(site.add("air", "roof", action="replace"), range(7, 10), rh=50)
        assert site.rows(totals) == [(5, 35, 3, 150)]
        assert site.verdict.tables[0].records_read == 0
        assert site.rows("SELECT rh FROM air ORDER BY ts") == [(None,)] * 2 + [(50,)] * 3
        assert site.audit().findings == []
