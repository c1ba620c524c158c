"""ALTER TABLE SET (storage = 'packed'): stopped, resumed, and with others at work."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import pgbulla
from pgbulla.owner import packing as steps
from pgbulla.server import packing
from pgbulla.verify.window import ALL_TIME
from support import estate
from support.broker import temporary_broker, wait_for
from support.gateway import running_gateway
from support.lifecycle import START, create, load, prune, readings, run
from support.shards import distribute, linked_shards

pytestmark = pytest.mark.extension

PACK = "ALTER TABLE air SET (storage = 'packed')"
SCAN = "SELECT * FROM air ORDER BY 1, 2, 3"
SIGNED = """
    SELECT (SELECT array_agg(seal ORDER BY device, epoch) FROM bulla_data.seals_1),
           (SELECT array_agg(pack ORDER BY id) FROM bulla.prove_epochs(
                'air', ARRAY(SELECT id FROM bulla_data.nodes_1 WHERE id & 63 = 0)))
"""


@pytest.fixture
def air(world, monkeypatch):
    """Two devices have ten epochs each, and each step packs two."""
    monkeypatch.setattr(steps, "_ROWS_AT_ONCE", 40)
    create(world, "storage = 'rows'")
    load(world, readings(range(60)))
    return world


def one(world, query):
    return world.raw.execute(query).fetchone()[0]


def whole(world, packed=True):
    world.same(SCAN)
    world.same("SELECT station, count(*), sum(pm) FROM air GROUP BY 1 ORDER BY 1")
    report = world.audit()
    [(count,)] = world.twin.execute("SELECT count(*) FROM air")
    assert (report.findings, report.records, report.lingering) == ([], count, 0)
    assert world.conn.tables()["air"].packed == packed
    assert one(world, "SELECT count(*) FROM air") == (0 if packed else count)


def before_step(monkeypatch, name, count, action):
    """Runs `action` before that call of a step."""
    step, calls = getattr(packing, name), iter(range(1, 10**6))

    def interrupted(*arguments):
        if next(calls) == count:
            action()
        return step(*arguments)

    monkeypatch.setattr(packing, name, interrupted)


def kill(world):
    """Ends the session that is converting, as the death of its client would."""
    world.raw.execute(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
        " WHERE datname = current_database() AND state = 'idle in transaction'"
    )


def test_no_signature_pin_or_saved_proof_changes(air, tmp_path):
    run(air, "heartbeat", "air")
    prune(air, 12)
    saved = run(air, "sql", SCAN, "--proof", tmp_path / "old.proof", "--format", "csv").out
    behind, signed = shutil.copytree(air.keys, tmp_path / "behind"), [*air.raw.execute(SIGNED)]
    with air.connect(autocommit=True, cache=64) as cached:
        rows = cached.execute(SCAN).fetchall()
        air.conn.execute(PACK)
        assert cached.execute(SCAN).fetchall() == rows
    assert [*air.raw.execute(SIGNED)] == signed
    assert one(air, "SELECT count(*) FROM bulla_data.packs_1") == 16
    assert one(air, "SELECT pg_relation_size('air')") == 0
    assert run(air, "verify", tmp_path / "old.proof", "--format", "csv").out == saved
    assert run(air, "sql", SCAN, "--keys", behind, "--format", "csv").out == saved
    air.conn.execute(PACK)
    assert "skipped 96 duplicate rows" in load_again(air, readings(range(12, 60)))
    load(air, readings(range(60, 70)))
    whole(air)


def load_again(world, rows):
    path = world.keys.with_name("again.csv")
    path.write_text("\n".join(["station,ts,pm,n,wd", *(",".join(map(str, row)) for row in rows)]))
    return run(world, "load", "air", path).err


@pytest.mark.parametrize(
    ("step", "count", "packs"), [("pack_some", 4, 6), ("finish", 1, 20), ("drop_rows", 1, 20)]
)
def test_killed_and_resumed(air, monkeypatch, step, count, packs):
    with monkeypatch.context() as patch:
        before_step(patch, step, count, lambda: kill(air))
        assert air.bulla("sql", PACK).status == 1
    done = "SELECT array_agg(xmin::text ORDER BY id) FROM bulla_data.packs_1 WHERE id < 3 * 64"
    first = one(air, done)
    assert one(air, "SELECT count(*) FROM bulla_data.packs_1") == packs
    air.same(SCAN)
    load(air, readings(range(60, 70), "ac"))
    run(air, "retract", load(air, readings(range(70, 80), extra=900), twin=False), "--reason", "x")
    assert air.audit().findings == []
    air.conn.execute(PACK)
    assert one(air, done) == first
    whole(air)


def test_writers_and_exclusions_go_on_meanwhile(air, monkeypatch, tmp_path):
    def meanwhile():
        air.same("SELECT * FROM air WHERE station < 'board' ORDER BY 1, 2")
        prune(air, 18, "--no-rewrite")
        load(air, readings(range(60, 70), "ac"))

    def record(number):
        row = "board", START.replace(day=9, minute=number), number
        board.append({"ts": row[1], "pm": number})
        air.twin.execute("INSERT INTO air VALUES (%s, %s, %s)", row)

    with (
        temporary_broker() as broker,
        running_gateway(air.dsn, "--mqtt", broker.url),
        estate.board(air, broker, tmp_path, "board") as board,
    ):
        record(1)
        board.flush()
        record(2)
        before_step(monkeypatch, "pack_some", 4, meanwhile)
        before_step(monkeypatch, "finish", 1, lambda: (board.flush(), record(3)))
        run(air, "sql", PACK)
        record(4)
        board.flush()
    whole(air)


def test_it_waits_for_a_writer_and_a_reader_and_holds_up_neither(air, monkeypatch):
    tries = []
    before_step(monkeypatch, "finish", 2, lambda: tries.append("again"))
    with air.session() as reading, ThreadPoolExecutor(1) as pool:
        with reading.snapshot() as snapshot:
            with psycopg.connect(air.dsn) as writer:
                writer.execute("SELECT bulla.lock_devices('air', '{b}')")
                converting = pool.submit(air.connect(autocommit=True).execute, PACK)
                wait_for(lambda: tries, "a second try")
                air.insert("air", readings([70], "a"))
            wait_for(lambda: one(air, "SELECT packed FROM bulla_data.tables"), "the turn")
            air.same(SCAN)
            history = snapshot.history(table := snapshot.table("air"))
            old = history.rows(history.leaves(ALL_TIME), table.schema.payload)
            assert sum(len(rows.seqs) for rows in old) == 120 and not converting.done()
        converting.result().connection.close()
    whole(air)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE air SET time = time + '1 s' WHERE seq = 20",
        "DELETE FROM air WHERE seq = 20",
        "DELETE FROM bulla_data.nodes_1 WHERE id = bulla.node_id(0, 3, 0)",
        "DELETE FROM bulla_data.seals_1 WHERE epoch = 3",
    ],
)
def test_a_damaged_table_keeps_its_rows(air, damage):
    air.raw.execute(damage)
    count = one(air, "SELECT count(*) FROM air")
    with pytest.raises(pgbulla.OperationalError, match="keeps its rows: run bulla audit"):
        air.conn.execute(PACK)
    assert one(air, "SELECT count(*) FROM air") == count
    air.conn.execute("ALTER TABLE air RESET (storage)")
    assert one(air, "SELECT to_regclass('bulla_data.packs_1')") is None


def test_it_goes_back_for_an_epoch_that_was_restored(air):
    leaf = "FROM bulla_data.nodes_1 WHERE id = bulla.node_id(0, 3, 0)"
    air.raw.execute(f"CREATE TEMP TABLE backup AS SELECT * {leaf}; DELETE {leaf}")
    with pytest.raises(pgbulla.OperationalError, match="keeps its rows"):
        air.conn.execute(PACK)
    air.raw.execute("INSERT INTO bulla_data.nodes_1 TABLE backup")
    air.conn.execute(PACK)
    whole(air)


def test_refusals(air):
    air.conn.execute("ALTER TABLE air SET (equality = 'wd')")
    with pytest.raises(pgbulla.NotSupportedError, match="terms"):
        air.conn.execute(PACK)
    with pytest.raises(pgbulla.ProgrammingError, match="alone"):
        air.conn.execute("ALTER TABLE air SET (storage = 'packed', equality = '')")
    air.conn.execute("ALTER TABLE air RESET (equality)")
    air.raw.execute("INSERT INTO air SELECT device, 60, time, payload FROM air LIMIT 1")
    air.conn.execute(PACK)
    with pytest.raises(pgbulla.NotSupportedError, match="stays packed"):
        air.conn.execute("ALTER TABLE air SET (storage = 'rows')")
    whole(air)


@pytest.mark.parametrize("order", ["packed first", "distributed first"])
def test_with_shards(air, machines, tmp_path, order):
    load(air, readings(range(20), "ef"))
    with linked_shards(air.raw, machines) as shards:
        if order == "packed first":
            air.conn.execute(PACK)
        distribute(air.raw, "air", shards)
        air.conn.execute(PACK)
        packs = "SELECT count(*) FROM bulla_data.packs_1"
        counts = [shard.run(packs)[0][0] for shard in shards]
        assert (sum(counts), min(counts) > 0, one(air, packs)) == (28, True, 0)
        load(air, readings(range(60, 70), "aeg"))
        with temporary_broker() as broker:
            for name, on_shard in (("roof", False), ("barn", True)):
                with estate.board(air, broker, tmp_path, name) as board:
                    dsn = shards[one(air, f"SELECT bulla.place_device('air', '{name}')")].dsn
                    with running_gateway(dsn if on_shard else air.dsn, "--mqtt", broker.url):
                        for hours in (50, 51):
                            [(_, ts, pm, *_)] = readings([hours], "x")
                            board.append({"ts": ts, "pm": pm})
                            air.twin.execute("INSERT INTO air VALUES (%s, %s, %s)", [name, ts, pm])
                            board.flush()
        prune(air, 12)
        whole(air)
        air.conn.execute("DROP TABLE air")
        assert shards[0].run("SELECT to_regclass('bulla_data.packs_1')") == [(None,)]
