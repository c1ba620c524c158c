"""A server that uses exclusions as cover: it deletes more, or brings the excluded back."""

import shutil

import pytest

from pgbulla import AlteredError, MissingError, RolledBackError, VerificationError
from pgbulla.query.evidence import Evidence, RecordingSession, ReplaySession
from pgbulla.server import changes
from support.estate import visit
from support.lifecycle import (
    PACKED_PLANS,
    QUERIES,
    TERMS,
    create,
    listed,
    load,
    prune,
    readings,
    run,
)
from support.tampering import holders, tamper
from support.world import temporary_world

SCAN = QUERIES[0][0]


@pytest.fixture(scope="module")
def excluded(each_world):
    """Each device keeps the epochs 3 to 4 and 10 to 12. Schema `old` has what was deleted too."""
    world = each_world
    create(world, TERMS if world.storage == "rows" else "key = 'wd', keys = 8")
    load(world, readings(range(30)))
    wrong = load(world, readings(range(30, 60), extra=900), twin=False)
    load(world, readings(range(60, 78)))
    save(world, "old")
    run(world, "retract", wrong, "--reason", "wrong")
    prune(world, 18)
    save(world, "honest")
    return world


def stored(world):
    return [*holders(world.raw, "air"), "bulla_data.manifest", "bulla_data.loads"]


def save(world, schema):
    world.raw.execute(f"CREATE SCHEMA {schema}")
    for table in stored(world):
        world.raw.execute(f"CREATE TABLE {schema}.{table.split('.')[1]} AS TABLE {table}")


def restore(world, schema, tables=None):
    for table in tables or stored(world):
        world.raw.execute(
            f"DELETE FROM {table}; INSERT INTO {table} TABLE {schema}.{table.split('.')[1]}"
        )


@pytest.fixture
def world(excluded):
    yield excluded
    restore(excluded, "honest")


@pytest.mark.parametrize("seq", [18, 29, 60])
def test_a_deletion_beside_a_gap_is_caught(world, seq):
    tamper(world.raw, f"DELETE FROM public.air WHERE device = 'b' AND seq = {seq}")
    with pytest.raises(MissingError if world.storage == "rows" else AlteredError) as raised:
        world.conn.execute(SCAN)
    assert (raised.value.device, raised.value.epoch) == ("b", seq // 6)
    assert [(f.device, f.epoch) for f in world.audit().findings] == [("b", seq // 6)]


def test_the_servers_own_list_of_exclusions_has_no_say(world):
    [(kept,)] = world.raw.execute("SELECT excluded_epochs FROM bulla_data.roster WHERE device = 0")
    world.raw.execute("SELECT bulla.exclude('air', '{0}', '{3}', '{4}')")
    world.same(SCAN)
    world.raw.execute("SELECT bulla.delete_excluded('air', '{0}', '{3}', '{4}', '{18}', '{24}')")
    world.raw.execute("UPDATE bulla_data.roster SET excluded_epochs = %s", [kept])
    with pytest.raises(MissingError):
        world.conn.execute(SCAN)
    assert [(f.device, f.epoch) for f in world.audit().findings] == [("a", 3)]


def test_the_audit_notices_the_loss_of_each_seal_and_node(world):
    """But for the nodes within the retracted epochs, which only old pins need."""
    nodes = (
        "SELECT id FROM honest.nodes_1 WHERE id >> 38 = 0"
        " AND NOT bulla.node_epochs(id) <@ int8range(5, 10)"
    )
    for table, key, values in [
        ("bulla_data.seals_1", "device = 0 AND epoch", [3, 4, 10, 11, 12]),
        ("bulla_data.nodes_1", "id", [id for (id,) in world.raw.execute(nodes)]),
    ]:
        for value in values:
            world.raw.execute(f"DELETE FROM {table} WHERE {key} = %s", [value])
            assert {finding.device for finding in world.audit().findings} == {"a"}, (table, value)
            restore(world, "honest", [table])


def test_withholding_an_exclusion_is_a_rollback(world):
    restore(world, "old")
    with pytest.raises(RolledBackError), world.connect() as conn:
        conn.execute(SCAN)


def test_excluded_rows_that_come_back_change_no_answer(world, monkeypatch):
    restore(world, "old", stored(world)[:3])
    queries = [each for each in QUERIES if world.storage == "rows" or each[2] in PACKED_PLANS]
    for query, level, plan in queries:
        world.same(query, plan=plan, verify=level)
    # Now it also denies having them, so that no condition keeps them out.
    monkeypatch.setattr("pgbulla.server.exclusions._lingering", lambda *_: [])
    for query, level, plan in queries:
        if level == "complete":
            world.same(query, plan=plan)
        else:
            with pytest.raises(AlteredError), world.connect() as conn:
                conn.execute(query, verify=level)


def test_a_history_other_than_the_one_that_was_excluded_from_is_refused(server, storage, tmp_path):
    """The second writer and the reader have seen nothing, so only the exclusion's pin tells."""
    with temporary_world(server, tmp_path / "keys", storage) as world:
        create(world, "")
        load(world, readings(range(12), "a"))
        for name in ("writer", "reader"):
            shutil.copytree(world.keys, tmp_path / name)
        save(world, "old")
        run(world, "retract", load(world, readings(range(12, 24), "a")), "--reason", "x")
        save(world, "honest")
        restore(world, "old")
        insert = "INSERT INTO air SELECT 'a', to_timestamp(i * 1e5) FROM generate_series(1, 3) i"
        run(world, "sql", insert, "--keys", tmp_path / "writer")
        restore(world, "honest", ["bulla_data.manifest"])
        ran = world.bulla("sql", SCAN, "--keys", tmp_path / "reader")
        assert ran.status == 3 and "forked" in ran.err


def test_a_history_that_shrinks_while_it_is_pruned(world, tmp_path, monkeypatch):
    keys, lock = shutil.copytree(world.keys, tmp_path / "keys"), changes.lock_devices
    with visit(world.dsn, shutil.copytree(keys, tmp_path / "other")) as other:
        load(other, readings(range(78, 90)), twin=False)

    def shrinking(server, *arguments):
        server.rows("DELETE FROM bulla_data.seals_1 WHERE epoch > 12")
        lock(server, *arguments)

    monkeypatch.setattr(changes, "lock_devices", shrinking)
    ran = world.bulla("prune", "--before", "2030-01-01", "--keys", keys)
    assert ran.status == 3 and "shows 13 epochs, but 15 were sealed" in ran.err


def test_a_load_that_was_partly_withheld_is_retracted_again(world, tmp_path):
    keys = shutil.copytree(world.keys, tmp_path / "keys")
    with visit(world.dsn, shutil.copytree(keys, tmp_path / "other")) as other:
        wrong = load(other, readings(range(78, 84), extra=900), twin=False)
    withheld = "bulla_data.seals_1 WHERE device = 1 AND epoch > 12"
    world.raw.execute(f"CREATE TEMP TABLE withheld AS SELECT * FROM {withheld}")
    world.raw.execute(f"DELETE FROM {withheld}")
    with visit(world.dsn, keys) as owner:
        run(owner, "retract", wrong, "--reason", "wrong")
        world.raw.execute("INSERT INTO bulla_data.seals_1 TABLE withheld")
        assert owner.conn.execute("SELECT FROM air WHERE pm >= 900").rowcount == 6
        run(owner, "retract", wrong, "--reason", "wrong")
        owner.same(SCAN)
    world.raw.execute("UPDATE bulla_data.roster SET excluded_epochs = '{[0, 3), [5, 10)}'")


def test_every_node_that_cuts_a_gap_is_checked(world):
    def roots(session):
        with session.snapshot() as snapshot:
            return snapshot.history(snapshot.table("air")).roots["rows"].sum()

    with world.session() as live:
        evidence = Evidence()
        assert roots(RecordingSession(live.server, live.keyring, evidence)) == 60
        nodes = evidence.items["1/node"]
        assert len(nodes) > 20
        for id, node in list(nodes.items()):
            for offset in (12, 24, 88):
                nodes[id] = node[:offset] + bytes([node[offset] ^ 1]) + node[offset + 1 :]
                with pytest.raises(VerificationError):
                    roots(ReplaySession(live.keyring, evidence))
            nodes[id] = node


def test_loads_are_listed_from_the_seals(world):
    honest = listed(world, "loads")
    world.raw.execute("UPDATE bulla_data.loads SET note = (SELECT note FROM honest.loads LIMIT 1)")
    assert world.bulla("loads").status == 3
    world.raw.execute("DELETE FROM bulla_data.loads")
    assert listed(world, "loads") == [each | {"files": []} for each in honest]
    world.raw.execute(
        "UPDATE bulla_data.seals_1 SET seal = set_byte(seal, 41, get_byte(seal, 41) # 1)"
        " WHERE epoch = 10"
    )
    assert world.bulla("loads").status == 3
