"""One table over two PostgreSQL servers, behind a third."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest
from path.network import create_boards

import pgbulla
from pgbulla.gateway.lanes import Lanes
from pgbulla.owner import admin
from pgbulla.owner.write import Appender
from pgbulla.read.session import Snapshot
from support import estate, sampling, weather
from support.broker import temporary_broker, wait_for
from support.clusters import kill
from support.gateway import running_gateway
from support.shards import distribute, linked_shards
from support.tampering import tamper

pytestmark = pytest.mark.extension

LEVELS = "complete", "authentic", "none"
LOCKS = (
    "SELECT count(*) FROM pg_locks"
    " WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
BY_TERMS = [
    "SELECT station, sum(pm), avg(n), sum(big) FROM air WHERE pm > 0 GROUP BY 1 ORDER BY 1",
    "SELECT date_trunc('day', ts), sum(pm) FROM air WHERE wd <> 'N' GROUP BY 1 ORDER BY 1",
    "SELECT wd, min(pm), max(ts), sum(n), sum(big) FROM air GROUP BY 1 ORDER BY 1",
    "SELECT count(*) FILTER (WHERE pm < 9), avg(pm) FROM air WHERE wd IS NOT NULL",
    "SELECT DISTINCT wd FROM air ORDER BY 1",
    "SELECT count(*), sum(pm), sum(n), sum(big), max(pm) FROM air WHERE wd = 'nowhere'",
    "SELECT * FROM air WHERE wd <> 'N' ORDER BY pm, ts LIMIT 20",
]


@pytest.fixture(scope="module")
def fleet(shared_world, machines):
    """Half of air is there before it is distributed, and half of its terms."""
    world = shared_world
    with linked_shards(world.raw, machines) as world.shards:
        weather.fill(world, 90, estate.TERMS)
        distribute(world.raw, "air", world.shards)
        world.conn.execute("ALTER TABLE air SET (summable = 'pm, n:elgamal, big:paillier')")
        world.insert("air", [(f"t{i % 4}", *row[1:]) for i, row in enumerate(weather.rows(60, 2))])
        yield world


def homes(world, table):
    """For each shard, the devices whose records it has."""
    query = f"SELECT DISTINCT device FROM {table} ORDER BY 1"
    return [[device for (device,) in shard.run(query)] for shard in world.shards]


def small_table(world, name, options="signing = 'dtc'"):
    """Returns a device of each shard."""
    sampling.create(world, name, options)
    distribute(world.raw, name, world.shards)
    sampling.fill(world, name, "abcdef", 20, 300)
    firsts = """SELECT min(r.name) FROM bulla_data.roster r JOIN bulla_data.tables t
                ON t.id = r.table_id WHERE t.name = %s GROUP BY r.shard ORDER BY r.shard"""
    return [device for (device,) in world.raw.execute(firsts, [name])]


@contextmanager
def logged(world):
    """The statements that each shard runs for a new connection of the driver."""
    starts, logs = [], []
    for shard in world.shards:
        shard.run("ALTER ROLE CURRENT_USER SET log_statement = 'all'")
        starts.append(shard.server.log.stat().st_size)
    with estate.visit(world.dsn, world.keys) as visitor:
        yield visitor, logs
    for shard, start in zip(world.shards, starts, strict=True):
        shard.run("ALTER ROLE CURRENT_USER RESET log_statement")
        logs.append(shard.server.log.read_bytes()[start:].decode())


def test_each_device_is_on_one_shard_and_none_on_the_coordinator(fleet, tmp_path):
    file = tmp_path / "air.csv"
    rows = [(f"u{i % 3}", *row[1:]) for i, row in enumerate(weather.rows(30, 3))]
    fleet.twin.cursor().executemany(f"INSERT INTO air VALUES ({', '.join(['%s'] * 15)})", rows)
    file.write_text(fleet.twin_csv("SELECT * FROM air WHERE station >= 'u'"))
    assert fleet.bulla("load", "air", file).status == 0
    first, second = homes(fleet, "air")
    assert first and second and not set(first) & set(second)
    for number, devices in enumerate((first, second)):
        query = "SELECT DISTINCT bulla.place_device('air', unnest(%s::text[]))"
        assert fleet.raw.execute(query, [devices]).fetchall() == [(number,)]
    for relation in ("air", "bulla_data.seals_1", "bulla_data.nodes_1"):
        assert fleet.raw.execute(f"SELECT FROM ONLY {relation}").fetchall() == []
    estate.check_air(fleet)
    assert len(fleet.raw.execute("TABLE air_latest").fetchall()) == len(first + second)
    assert fleet.audit().findings == []


def test_a_load_takes_no_lock_for_each_device(fleet, monkeypatch):
    small_table(fleet, "many")
    finish, held = Appender.finish, []

    def counting(appender):
        finish(appender)
        held.append(fleet.raw.execute(LOCKS).fetchone()[0])

    monkeypatch.setattr(Appender, "finish", counting)
    for devices in (20, 60):
        sampling.fill(fleet, "many", [f"{devices}-{n}" for n in range(devices)], 1, 1)
    assert held[1] - held[0] < 20


def test_provers_run_on_the_shards(fleet):
    small_table(fleet, "stars", "signing = 'gsc'")
    with logged(fleet) as (visitor, logs):
        for _, plan, query in estate.AIR[:3]:
            visitor.same(query, plan=plan)
        rows, _ = sampling.sampled(visitor, "SELECT * FROM stars TABLESAMPLE BERNOULLI (50)")
        assert rows and set(rows) < set(fleet.twin.execute("TABLE stars"))
    for log in logs:
        provers = set(re.findall(r'bulla\.answer\(.*"function": "prove_(\w+)"', log))
        assert provers == {"heads", "nodes", "parts", "epochs", "sample"}
        assert set(re.findall(r"FROM (\w+\.\w+)", log)) == {"bulla.door"}


@pytest.mark.parametrize("query", BY_TERMS)
def test_terms_answer_alike(fleet, query):
    for level in LEVELS[1:]:
        [table] = fleet.same(query, verify=level).verdict.tables
    assert "terms" in table.plan


def test_subtotals_are_made_on_the_shards(fleet):
    with logged(fleet) as (visitor, logs):
        for query in BY_TERMS[:3]:
            visitor.same(query, plan="groups by terms", verify="none")
    for log in logs:
        for scheme, count in (("padded", 2), ("elgamal", 2), ("paillier", 2)):
            assert len(re.findall(rf"bulla\.{scheme}_sum\(.* GROUP BY ", log)) == count, scheme
        # No record leaves a shard, but for the one that labels a group.
        for statement in re.findall(r"SELECT (.*) FROM public.air(.*)", log):
            assert re.search(r"GROUP BY|seq = \$|term_\d+ IS NULL", statement[1]), statement


def test_unplaced_terms_and_long_ranges(fleet, monkeypatch):
    monkeypatch.setattr("pgbulla.read.order._MOST_LISTED", 2)
    monkeypatch.setattr("pgbulla.owner.write.place_written", lambda *_: None)
    fleet.insert("air", weather.rows(12, seed=7))
    [(name,)] = fleet.raw.execute("SELECT max(dictionary) FROM bulla.device_terms('air')")
    assert fleet.raw.execute(f"TABLE bulla_data.{name}_pending").fetchall()
    estate.check_air(fleet)
    assert fleet.bulla("maintain", "air").status == 0
    assert not fleet.raw.execute(f"TABLE bulla_data.{name}_pending").fetchall()
    fleet.same(BY_TERMS[0], plan="groups by terms", verify="none")


@pytest.mark.parametrize("kind", ["rows", "packed"])
def test_a_lying_shard_is_caught(fleet, kind):
    small_table(fleet, "lied", f"storage = '{kind}'")
    [(number,)] = fleet.raw.execute("SELECT id FROM bulla_data.tables WHERE name = 'lied'")
    with psycopg.connect(fleet.shards[0].dsn) as shard:
        tamper(shard, "DELETE FROM lied WHERE seq < 12")
    sampling.caught(fleet, pgbulla.MissingError, "SELECT * FROM lied")
    fleet.shards[1].run(f"DELETE FROM bulla_data.seals_{number} WHERE epoch > 0")
    sampling.caught(fleet, pgbulla.RolledBackError, "SELECT count(*) FROM lied")
    fleet.both("DROP TABLE lied")
    for shard in fleet.shards:
        assert shard.run("SELECT to_regclass('lied')") == [(None,)]


def test_a_shard_that_is_down_is_an_error(fleet):
    (alive, *_), (lost, *_) = homes(fleet, "air")
    fleet.shards[1].server.stop("immediate")
    try:
        for level in LEVELS:
            for query in [*(query for *_, query in estate.AIR), *BY_TERMS]:
                with pytest.raises(pgbulla.OperationalError, match='server "shard 1"'):
                    fleet.conn.execute(query, verify=level)
        assert fleet.bulla("audit").status == 1
        with pytest.raises(pgbulla.OperationalError):
            fleet.conn.execute("INSERT INTO air (station, ts, big) VALUES (%s, now(), 1)", [lost])
        fleet.same("SELECT count(*), sum(pm) FROM air WHERE station = %s", [alive])
    finally:
        fleet.shards[1].server.start()
    estate.check_air(fleet)


def test_a_seal_newer_than_the_coordinators_snapshot_is_no_alarm(fleet, monkeypatch, tmp_path):
    device, _ = small_table(fleet, "raced")
    history = Snapshot.history

    def overtaken(*arguments, **options):
        monkeypatch.setattr(Snapshot, "history", history)
        sampling.fill(fleet, "raced", [device, "new"], 1, 1, 20, "1 day")
        return history(*arguments, **options)

    monkeypatch.setattr(Snapshot, "history", overtaken)
    monkeypatch.setattr("pgbulla.query.query._FEW_DEVICES", 0)
    asked = fleet.bulla("sql", "SELECT count(*) FROM raced", "--proof", tmp_path / "proof")
    assert "122" in asked.out and fleet.bulla("verify", tmp_path / "proof").out == asked.out


@pytest.mark.parametrize("command", ["audit", "loads", "status"])
def test_nor_is_it_to_other_commands(fleet, monkeypatch, command):
    device, _ = small_table(fleet, table := f"raced_{command}")
    find = Snapshot.table

    def overtaken(*arguments):
        monkeypatch.undo()
        sampling.fill(fleet, table, [device, "new"], 1, 1, 20, "1 day")
        return find(*arguments)

    monkeypatch.setattr(Snapshot, "table", overtaken)
    monkeypatch.setattr("pgbulla.owner.audit.open_shards", lambda *_: None)
    ran = fleet.bulla(command, table)
    assert ran.status == 0, ran.err


@contextmanager
def held_commits(world, table):
    """For each shard, a connection whose lock keeps a transaction on the table from committing."""
    with ExitStack() as stack:
        holders = [
            stack.enter_context(psycopg.connect(s.dsn, autocommit=True)) for s in world.shards
        ]
        for holder in holders:
            holder.execute(
                "CREATE OR REPLACE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql"
                " AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';"
                f"CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON {table} INITIALLY DEFERRED"
                " FOR EACH ROW EXECUTE FUNCTION hold(); SELECT pg_advisory_lock(1)"
            )
        yield holders


def committing(holders):
    query = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    return wait_for(lambda: [h for h in holders if h.execute(query).fetchone()], "a commit", 60)[0]


def test_a_crash_between_two_shards_commits(fleet, tmp_path):
    devices = small_table(fleet, "split", "ordered = 'n', summable = 'n'")
    file = tmp_path / "more.csv"
    file.write_text("dev,ts,n\n" + "".join(f"{d},2025-01-01,{90 + ord(d)}\n" for d in devices))

    def new_rows():
        query = "SELECT dev FROM split WHERE n > 90 ORDER BY 1"
        [rows] = {tuple(fleet.conn.execute(query, verify=level)) for level in LEVELS}
        assert fleet.bulla("audit", "split").status == 0
        return [device for (device,) in rows]

    with ThreadPoolExecutor(1) as pool, held_commits(fleet, "split") as holders:
        loading = pool.submit(fleet.bulla, "load", "split", file)
        first = holders.index(committing(holders))
        holders[first].close()
        committing([holders[1 - first]])
        kill(victim := fleet.shards[1 - first].server)
        holders[1 - first].close()
        assert loading.result().status == 1
    victim.start()
    assert new_rows() == [devices[first]]
    assert fleet.bulla("load", "split", file).status == 0
    assert new_rows() == sorted(devices)


def test_the_gateway_writes_to_the_owning_shard_and_survives_a_lost_commit(fleet, tmp_path):
    small_table(fleet, "wired")
    query = (
        "SELECT DISTINCT ON (shard) name FROM unnest('{g,h,i,j,k,l,m}'::text[]) name,"
        " bulla.place_device('wired', name) shard ORDER BY shard"
    )
    names = [name for (name,) in fleet.raw.execute(query)]
    with ExitStack() as stack:
        broker = stack.enter_context(temporary_broker())
        boards = [
            stack.enter_context(estate.board(fleet, broker, tmp_path, n, "wired")) for n in names
        ]
        stack.enter_context(running_gateway(fleet.dsn, "--mqtt", broker.url))
        with held_commits(fleet, "wired") as holders:
            for n in range(10):
                boards[0].append({"n": n})
            boards[0].seal()
            committing(holders)
            fleet.raw.execute(
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity"
                " WHERE application_name = 'bulla gateway' AND datname = current_database()"
            )
            assert boards[0].progress.acknowledged == 0
        for board, first in zip(boards, (10, 0), strict=True):
            for n in range(first, 20):
                board.append({"n": n})
            board.flush(90)
    for name, devices in zip(names, homes(fleet, "wired"), strict=True):
        assert name in devices
        rows = fleet.conn.execute("SELECT n FROM wired WHERE dev = %s ORDER BY 1", [name])
        assert rows.fetchall() == [(n,) for n in range(20)]
    assert fleet.bulla("audit", "wired").status == 0


def test_a_shard_in_a_later_format_is_named(fleet):
    fleet.shards[1].run("UPDATE bulla_data.format SET version = 99")
    try:
        assert "the tables are in format 99" in fleet.bulla("sql", "SELECT count(*) FROM air").err
    finally:
        fleet.shards[1].run("UPDATE bulla_data.format SET version = bulla.current_format()")


def test_a_large_batch_reaches_both_shards_in_one_transaction(fleet):
    boards = create_boards(fleet, "burst", 40)
    distribute(fleet.raw, "burst", fleet.shards)
    with closing(Lanes(fleet.dsn, 1 << 25, 0)) as lanes:
        for _ in range(3):
            batches = {board.address: board.epoch(2) for board in boards}
            outcomes = lanes.commit(boards[0].address[:16], batches, [])
            assert [outcome.epochs for outcome in outcomes] == [40]
    assert all(homes(fleet, "burst"))
    assert fleet.bulla("audit", "burst").out.endswith("240 records\n")


def test_a_gateway_may_write_straight_to_a_shard(fleet, tmp_path):
    [(number,)] = fleet.raw.execute("SELECT bulla.place_device('air', 'near')")
    with (
        temporary_broker() as broker,
        estate.board(fleet, broker, tmp_path, "near") as board,
        running_gateway(fleet.shards[number].dsn, "--mqtt", broker.url),
    ):
        estate.measure(fleet, board, "near", range(70, 75))
        board.flush(90)
    estate.check_air(fleet)
    assert fleet.bulla("audit", "air").status == 0


def test_a_retirement_is_tried_again_if_a_shard_took_a_seal_meanwhile(fleet, monkeypatch):
    device, _ = small_table(fleet, "busy")
    [(number,)] = fleet.raw.execute("SELECT bulla.place_device('busy', %s)", [device])
    history, seals = Snapshot.history, [admin._TRIES + 1]

    def overtaken(*arguments):
        heads = history(*arguments)
        if seals[0]:
            seals[0] -= 1
            fleet.shards[number].run(f"SELECT bulla.accept('busy', '{device}', '{{}}')")
        return heads

    monkeypatch.setattr(Snapshot, "history", overtaken)
    assert "stop that gateway" in fleet.bulla("device", "retire", "busy", device).err
    assert fleet.bulla("device", "retire", "busy", device).status == 0 and seals == [0]


def test_an_enrolment_that_only_a_shard_committed_is_forgotten(fleet):
    small_table(fleet, "enrolled")
    for shard in fleet.shards:
        shard.run("SELECT bulla.enrol_all('enrolled', '{6, 7}', '{ghost, x}', '{\"\", \"\"}')")
    sampling.fill(fleet, "enrolled", "xyz", 3, 1)
    fleet.same("SELECT dev, count(*) FROM enrolled GROUP BY 1 ORDER BY 1")


def test_what_cannot_be_distributed_stays_as_it_is(fleet):
    sampling.create(fleet, "thin", "budget = 5")
    sampling.create(fleet, "whole", "signing = 'dtc'")
    sampling.fill(fleet, "whole", "ab", 5, 1)
    for table, servers, problem in (
        ("air", ["shard 0"], "distributed already"),
        ("thin", ["shard 0"], "a budget"),
        ("whole", [], "from 1 to 1024"),
        ("whole", ["shard 0", "nowhere"], '"nowhere" is no foreign server'),
        ("whole", ["shard 0", "shard 0"], "another of the shards"),
    ):
        with pytest.raises(psycopg.Error, match=problem):
            fleet.raw.execute("SELECT bulla.distribute(%s, %s::name[])", [table, servers])
    fleet.same("SELECT * FROM whole ORDER BY 1, 2")
    assert fleet.shards[0].run("SELECT to_regclass('whole')") == [(None,)]
