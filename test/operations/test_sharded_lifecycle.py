"""Exclusions, new columns, rotation, roles and dumps, on a table that is distributed."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.sql import SQL, Identifier

import pgbulla
from pgbulla.read.session import Snapshot
from support import estate
from support.broker import temporary_broker, wait_for
from support.clusters import tool
from support.gateway import running_gateway
from support.lifecycle import (
    START,
    create,
    every_plan_agrees,
    listed,
    load,
    never_deleting,
    prune,
    readings,
    run,
)
from support.servers import temporary_database
from support.shards import distribute, linked_shards

pytestmark = pytest.mark.extension

STATIONS = "abef"
SIZE = (
    "SELECT pg_total_relation_size('air'), pg_total_relation_size('bulla_data.seals_1')"
    " + pg_total_relation_size('bulla_data.nodes_1')"
)


@pytest.fixture(scope="module")
def fleet(shared_world, machines):
    """It has an exclusion from before it was distributed. Each test builds on those before it."""
    world = shared_world
    with linked_shards(world.raw, machines) as world.shards:
        create(world)
        load(world, readings(range(40), STATIONS))
        prune(world, 6)
        distribute(world.raw, "air", world.shards)
        assert all(stored(world))
        yield world


def stored(world):
    return [shard.run("SELECT count(*) FROM air")[0][0] for shard in world.shards]


def kept(world):
    return world.twin.execute("SELECT count(*) FROM air").fetchone()[0]


def wrong_load(world):
    return load(world, readings(range(30, 60, 2), STATIONS, extra=900), twin=False)


def test_a_retracted_load_leaves_every_plan_and_then_the_shards(fleet, monkeypatch):
    before, wrong = stored(fleet), wrong_load(fleet)
    newest = listed(fleet, "loads")[-1]
    assert (newest["load"], newest["devices"], newest["records"]) == (wrong, 4, 60)
    with never_deleting(monkeypatch):
        run(fleet, "retract", wrong, "--reason", "wrong")
    every_plan_agrees(fleet)
    [table] = fleet.conn.execute("SELECT count(*) FROM air").verdict.tables
    assert [each.kind for each in table.exclusions] == ["pruned", "retracted"]
    assert fleet.audit().lingering == 60
    run(fleet, "retract", wrong, "--reason", "wrong")
    assert stored(fleet) == before


def test_lost_epochs_are_given_up(fleet):
    fleet.raw.execute("DELETE FROM public.air WHERE device = 'b' AND seq = 20")
    assert [(f.device, f.epoch) for f in fleet.audit().findings] == [("b", 3)]
    run(fleet, "exclude", "air", "b", "--epochs", "3", "--reason", "disk")
    fleet.twin.execute("DELETE FROM air WHERE station = 'b' AND n BETWEEN 18 AND 23")
    assert (sum(stored(fleet)), fleet.audit().findings) == (kept(fleet), [])


def test_prune_frees_the_shards_disks_and_status_adds_them_up(fleet):
    load(fleet, readings(range(-1200, 0), STATIONS))
    before = [sum(shard.run(SIZE)[0]) for shard in fleet.shards]
    said = prune(fleet, 12).err
    after = [shard.run(SIZE)[0] for shard in fleet.shards]
    assert all(sum(now) < was / 2 for now, was in zip(after, before, strict=True))
    [status] = listed(fleet, "status")
    sizes = status["unverified"]
    assert sizes["record_bytes"] == sum(records for records, _ in after)
    assert sizes["other_bytes"] >= sum(others for _, others in after)
    assert f"now takes {sum(sizes.values()) / 1e6:.1f} MB" in said
    assert sum(stored(fleet)) == kept(fleet) == status["checked"]["records"]


def test_a_query_older_than_an_exclusion_still_finds_the_records(fleet, monkeypatch):
    """At this level nothing would show that they were gone."""
    wrong, history = wrong_load(fleet), Snapshot.history
    signed = len(listed(fleet, "exclusions"))
    entries = "SELECT count(*) FROM bulla_data.manifest"
    [(count,)] = fleet.raw.execute(entries)

    def overtaken(*arguments, **options):
        monkeypatch.setattr(Snapshot, "history", history)
        retracting.append(pool.submit(run, fleet, "retract", wrong, "--reason", "wrong"))
        wait_for(lambda: fleet.raw.execute(entries).fetchone()[0] > count, "the exclusion")
        with pytest.raises(TimeoutError):
            retracting[0].result(0.5)
        return history(*arguments, **options)

    with ThreadPoolExecutor(1) as pool, fleet.connect() as reader:
        retracting = []
        monkeypatch.setattr(Snapshot, "history", overtaken)
        found = reader.execute("SELECT pm FROM air WHERE pm >= 900", verify="authentic")
        assert (found.rowcount, len(found.verdict.tables[0].exclusions)) == (60, signed)
        retracting[0].result()
    assert sum(stored(fleet)) == kept(fleet)


def test_with_a_shard_down_nothing_is_signed_and_nothing_is_listed(fleet):
    before, first = listed(fleet, "exclusions"), listed(fleet, "loads")[-1]["load"]
    fleet.shards[1].server.stop()
    try:
        for command in (
            ["loads"],
            ["status"],
            ["retract", first, "--reason", "x"],
            ["prune", "--before", "2030-01-01"],
            ["keys", "rotate"],
        ):
            ran = fleet.bulla(*command)
            assert (ran.status, ran.out) == (1, "") and '"shard 1"' in ran.err, command
    finally:
        fleet.shards[1].server.start()
    assert listed(fleet, "exclusions") == before


def test_a_new_column_and_new_keys(fleet):
    fleet.both("ALTER TABLE air ADD COLUMN rh integer")
    fleet.conn.execute("ALTER TABLE air SET (ordered = 'pm, rh')")
    run(fleet, "keys", "rotate")
    fleet.insert("air", [(*row, row[3]) for row in readings(range(100, 104), STATIONS)])
    query = "SELECT station, rh FROM air WHERE rh > 101 OR rh IS NULL ORDER BY 1, 2"
    fleet.same(query, plan="rows by terms", verify="authentic")
    every_plan_agrees(fleet)


def test_dumps_of_the_shards_and_the_coordinator_restore(fleet, server, tmp_path):
    with ExitStack() as stack:

        def copy(source, machine):
            target = stack.enter_context(temporary_database(machine))
            tool("pg_dump", "--no-sync", "--format=custom", "--file", tmp_path / "dump", source)
            tool("pg_restore", "--exit-on-error", "--dbname", target, tmp_path / "dump")
            return target

        copies = [conninfo_to_dict(copy(s.dsn, s.server))["dbname"] for s in fleet.shards]
        keys = estate.copy_keys(fleet, tmp_path)
        world = stack.enter_context(estate.visit(copy(fleet.dsn, server), keys))
        for shard, name in zip(fleet.shards, copies, strict=True):
            moved = SQL("ALTER SERVER {} OPTIONS (SET dbname {})")
            world.raw.execute(moved.format(Identifier(shard.name), name))
        world.insert("air", [(*row, None) for row in readings(range(200, 204), STATIONS, 60)])
        every_plan_agrees(world)
    assert sum(stored(fleet)) == kept(fleet)


@pytest.fixture
def as_role(fleet):
    """Each role is the same one on the shards, and has the same grant there."""
    roles = "reader", "gateway"
    places = [fleet.dsn, *(shard.dsn for shard in fleet.shards)]
    with ExitStack() as stack:
        admins = [stack.enter_context(psycopg.connect(dsn, autocommit=True)) for dsn in places]
        for role in roles:
            for admin in admins:
                admin.execute(
                    f"CREATE ROLE {role} LOGIN; SELECT bulla.grant_{role}('air', '{role}')"
                )
            for shard in fleet.shards:
                fleet.raw.execute(
                    f'CREATE USER MAPPING FOR {role} SERVER "{shard.name}"'
                    f" OPTIONS (user '{role}', password_required 'false')"
                )
        yield lambda role: make_conninfo(fleet.dsn, user=role)
        for admin in admins:
            admin.execute(f"DROP OWNED BY {', '.join(roles)}; DROP ROLE {', '.join(roles)}")


def test_a_gateway_and_a_reader_need_only_their_roles(fleet, as_role, tmp_path):
    with (
        temporary_broker() as broker,
        running_gateway(as_role("gateway"), "--mqtt", broker.url),
        estate.board(fleet, broker, tmp_path, "board") as board,
    ):
        board.append({"ts": START, "pm": 777})
        board.flush(60)
    fleet.twin.execute("INSERT INTO air (station, ts, pm) VALUES ('board', %s, 777)", [START])
    with pgbulla.connect(as_role("reader"), keys=fleet.keys) as reader:
        for level in ("complete", "authentic"):
            found = reader.execute("SELECT station FROM air WHERE pm > 700", verify=level)
            assert found.fetchall() == [("board",)]
    for command in ("audit", "status"):
        run(fleet, command, "--dsn", as_role("reader"))
    erase = json.dumps(["air", [0, 1], [0, 0], [99, 99], [0, 0], [999, 999]])
    for role in ("gateway", "reader"):
        with psycopg.connect(as_role(role), autocommit=True) as connection:
            for statement in (
                "DELETE FROM air",
                "SELECT bulla.tell_shards('air', 'shard_drop', '[]')",
                "SELECT bulla.rewrite_shard('air', 0, 'records')",
                f"SELECT bulla.tell_shard(1, 0, 'delete_epochs', '{erase}'),"
                f" bulla.tell_shard(1, 1, 'delete_epochs', '{erase}')",
            ):
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(statement)
    assert sum(stored(fleet)) == kept(fleet)
