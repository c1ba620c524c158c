"""A server that changes what it stores is caught, by queries and by the audit."""

import re
import shutil

import pytest

import pgbulla
from pgbulla import AlteredError, MissingError, RolledBackError, WrongKeyError
from pgbulla.core.crypto import SigningKey
from pgbulla.owner import admin
from support.tampering import both_kinds, holders, tamper
from support.world import temporary_world

SCAN = "SELECT * FROM air ORDER BY 1, 2"
QUERIES = [
    SCAN,
    "SELECT station, count(*), avg(v) FROM air GROUP BY 1 ORDER BY 1",
    "SELECT sum(v) FROM air WHERE ts > '2024-01-01 02:15'",
    "SELECT DISTINCT ON (station) * FROM air ORDER BY station, ts DESC",
]
ROW = "device = 'b' AND seq = 13"  # in epoch 2
LEAF = "bulla.node_id(1, 2, 0)"
FLIP = "set_byte({0}, {1}, get_byte({0}, {1}) # 1)"
NEWEST = "SELECT max(serial) FROM bulla_data.manifest"
COPY_FROM = (
    "DELETE FROM air; INSERT INTO air TABLE other; DELETE FROM bulla_data.seals_1;"
    " INSERT INTO bulla_data.seals_1 TABLE bulla_data.seals_2; DELETE FROM bulla_data.nodes_1;"
    " INSERT INTO bulla_data.nodes_1 TABLE bulla_data.nodes_2"
)


def fill(world, table="air"):
    world.create(
        f"CREATE TABLE {table} (station text, ts timestamptz, v int)"
        " WITH (device = 'station', time = 'ts')"
    )
    add(world, 0, table)


def add(world, day, table="air", value="i"):
    world.both(
        f"INSERT INTO {table} SELECT s, timestamptz '2024-01-01Z' + {day} * interval '1 day' +"
        f" i * interval '10 min', {value} FROM unnest('{{a, b}}'::text[]) s,"
        " generate_series(0, 29) i"
    )


def stored(world):
    return [*holders(world.raw, "air"), "bulla_data.manifest", "bulla_data.roster"]


def backup(world):
    for at, name in enumerate(stored(world)):
        world.raw.execute(
            f"DROP TABLE IF EXISTS pg_temp.b{at}; CREATE TEMP TABLE b{at} AS TABLE {name}"
        )


def restore(world):
    for at, name in enumerate(stored(world)):
        world.raw.execute(f"DELETE FROM {name}; INSERT INTO {name} TABLE b{at}")


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("rows", marks=pytest.mark.extension),
        "columnar epochs",
        pytest.param("packs of records", marks=pytest.mark.extension),
    ],
)
def filled(request, server, tmp_path_factory):
    storage = "packed" if request.param == "columnar epochs" else "rows"
    with temporary_world(server, tmp_path_factory.mktemp("keys"), storage) as world:
        for table in ("air", "other"):
            fill(world, table)
            if request.param == "packs of records":
                world.conn.execute(f"ALTER TABLE {table} SET (storage = 'packed')")
        backup(world)
        yield world


@pytest.fixture
def air(filled):
    yield filled
    restore(filled)


@pytest.mark.parametrize(
    ("attack", "kind", "device", "epoch"),
    [
        (f"UPDATE air SET payload = {FLIP.format('payload', 1)} WHERE {ROW}", AlteredError, "b", 2),
        (f"UPDATE air SET payload = '' WHERE {ROW}", AlteredError, "b", 2),
        (f"UPDATE air SET time = time + '1 us' WHERE {ROW}", AlteredError, "b", 2),
        (f"UPDATE air SET time = 'infinity' WHERE {ROW}", AlteredError, "b", 2),
        (f"DELETE FROM air WHERE {ROW}", MissingError, "b", 2),
        ("DELETE FROM air WHERE device = 'b' AND seq = 29", MissingError, "b", 4),
        (f"INSERT INTO air SELECT * FROM air WHERE {ROW}", AlteredError, "b", 2),
        (f"UPDATE air SET device = 'a' WHERE {ROW}", AlteredError, "a", 2),
        (f"UPDATE air SET seq = 99 WHERE {ROW}", MissingError, "b", 2),
        ("UPDATE air SET seq = 27 - seq WHERE seq IN (13, 14)", AlteredError, "a", 2),
        ("UPDATE air SET device = translate(device, 'ab', 'ba')", AlteredError, "a", 0),
        ("DELETE FROM air WHERE device = 'b' AND seq / 6 = 2", MissingError, "b", 2),
        ("DELETE FROM bulla_data.seals_1 WHERE (device, epoch) = (1, 2)", MissingError, "b", 2),
        ("DELETE FROM bulla_data.seals_1 WHERE (device, epoch) = (1, 4)", RolledBackError, "b", 4),
        (f"DELETE FROM bulla_data.nodes_1 WHERE id = {LEAF}", MissingError, "b", 2),
        ("DELETE FROM air WHERE device = 'b'", MissingError, "b", 0),
        ("DELETE FROM bulla_data.seals_1 WHERE device = 1", RolledBackError, "b", 0),
        ("DELETE FROM bulla_data.roster WHERE name = 'b'", MissingError, "b", 0),
        (
            f"UPDATE air SET payload = (SELECT payload FROM other WHERE {ROW}) WHERE {ROW}",
            AlteredError,
            "b",
            2,
        ),
        (COPY_FROM, AlteredError, "a", 4),
    ],
)
def test_caught_or_answered_correctly(air, attack, kind, device, epoch):
    tamper(air.raw, attack)
    if air.storage == "packed" and re.search("seq = (13|29)$", attack):
        kind = AlteredError  # no single record can go missing from a columnar epoch
    with pytest.raises(kind) as caught:
        air.conn.execute(SCAN)
    assert (caught.value.device, caught.value.epoch) == (device, epoch)
    for query in QUERIES[1:]:
        try:
            air.same(query)
        except pgbulla.VerificationError as error:
            assert error.device and error.epoch is not None
    assert (device, epoch) in [(found.device, found.epoch) for found in air.audit().findings]


@pytest.mark.parametrize(
    "attack",
    [
        f"INSERT INTO air SELECT device, 30, time, payload FROM air WHERE {ROW}",
        f"INSERT INTO air SELECT device, -1, time, payload FROM air WHERE {ROW}",
        f"INSERT INTO air SELECT 'c', 0, time, payload FROM air WHERE {ROW}",
        f"UPDATE bulla_data.seals_1 SET seal = {FLIP.format('seal', 300)} WHERE epoch = 1",
        f"UPDATE bulla_data.nodes_1 SET summary = {FLIP.format('summary', 0)} WHERE id ="
        f" {LEAF} - 128",
    ],
)
def test_audit_finds_what_no_answer_rests_on(air, attack):
    tamper(air.raw, attack)
    for query in QUERIES:
        air.same(query)
    assert air.audit().findings


def test_command_exits_with_3_and_prints_no_row(air):
    tamper(air.raw, "DELETE FROM air WHERE seq IN (13, 20) AND device = 'b'")
    status, out, err = air.bulla("sql", SCAN, "--format", "csv")
    assert (status, out) == (3, "")
    assert "device 'b', epoch 2" in err
    status, out, err = air.bulla("audit")
    assert status == 3
    assert "epoch 2" in err and "epoch 3" in err and "2 problems" in out


@pytest.mark.parametrize(
    ("attack", "kind"),
    [
        (f"UPDATE bulla_data.manifest SET entry = {FLIP.format('entry', 80)}", AlteredError),
        ("UPDATE bulla_data.manifest SET entry = '' WHERE serial = 1", AlteredError),
        ("DELETE FROM bulla_data.manifest WHERE serial = 1", MissingError),
        (f"DELETE FROM bulla_data.manifest WHERE serial = ({NEWEST})", RolledBackError),
        ("DELETE FROM bulla_data.manifest", RolledBackError),
    ],
)
def test_damaged_manifest(air, attack, kind):
    tamper(air.raw, attack)
    with air.connect() as conn, pytest.raises(kind):
        conn.execute(SCAN)
    assert air.bulla("audit").status == 3


@pytest.mark.parametrize(("own_keys", "kind"), [(True, AlteredError), (False, WrongKeyError)])
def test_swapped_manifest(air, server, tmp_path, own_keys, kind):
    with temporary_world(server, air.keys if own_keys else tmp_path) as other:
        entries = other.raw.execute("TABLE bulla_data.manifest").fetchall()
    air.raw.execute("DELETE FROM bulla_data.manifest")
    air.raw.cursor().executemany("INSERT INTO bulla_data.manifest VALUES (%s, %s)", entries)
    with air.connect() as conn, pytest.raises(kind):
        conn.execute(SCAN)


@both_kinds
def test_restored_and_then_forked_database(world, tmp_path):
    fill(world)
    backup(world)
    elsewhere = shutil.copytree(world.keys, tmp_path / "second laptop")
    add(world, 1)
    restore(world)
    for query in QUERIES:
        with pytest.raises(RolledBackError, match="device 'a', epoch 5"):
            world.conn.execute(query)
    with pytest.raises(RolledBackError):
        add(world, 2)
    with world.connect(keys=elsewhere) as conn:
        conn.execute(
            "INSERT INTO air SELECT station, ts + d * interval '9 day', 0 FROM air,"
            " generate_series(1, 2) d"
        )
    with pytest.raises(RolledBackError, match="forked"):
        world.conn.execute(SCAN)
    assert world.bulla("init").status == 0
    assert world.bulla("audit").status == 3
    assert world.bulla("init", "--start-over").status == 0
    assert world.conn.execute("SELECT count(*) FROM air").fetchone() == (180,)


@both_kinds
def test_dropped_relations_are_not_an_empty_answer(world):
    fill(world)
    world.raw.execute(f"DROP TABLE {stored(world)[0]}")
    with pytest.raises(MissingError):
        world.conn.execute(SCAN)
    assert world.bulla("audit").status == 3
    world.raw.execute("DROP SCHEMA bulla_data CASCADE")
    assert world.bulla("sql", SCAN).status == world.bulla("init").status == 3


@pytest.mark.parametrize("key", [None, SigningKey(bytes(32)).public])
@both_kinds
def test_old_key_cannot_continue_after_it_is_replaced_or_retired(world, tmp_path, key):
    fill(world)
    backup(world)
    stolen = shutil.copytree(world.keys, tmp_path / "stolen")
    with world.session() as session:
        admin.set_signer(session, "air", "b", key)
    world.same(SCAN)
    with pytest.raises(pgbulla.ProgrammingError, match='device "b"'):
        add(world, 1)
    entries = world.raw.execute("TABLE bulla_data.manifest").fetchall()
    restore(world)
    with world.connect(keys=stolen) as conn:
        conn.execute("INSERT INTO air VALUES ('b', now(), 0)")
    world.raw.execute("INSERT INTO bulla_data.manifest VALUES (%s, %s)", entries[-1])
    with pytest.raises(AlteredError, match="device 'b', epoch 5"):
        world.conn.execute(SCAN)


@both_kinds
def test_a_pin_that_loses_a_race_still_counts(world):
    fill(world)
    with world.session() as slow, world.session() as other:
        seen = slow.seen()
        add(world, 1)
        backup(world)
        with other.snapshot() as snapshot:
            middle = snapshot.history(table := snapshot.table("air")).heads[0].pin
        add(world, 2)
        newest = other.seen().seals[table.uuid.bytes][0]
        other.keyring.pins.move_seals(table, [(0, newest, middle)])
        with slow.server.transaction(""):
            slow.view(seen).history(table, table.roster[:1])
        assert other.seen().seals[table.uuid.bytes][0] == middle
    restore(world)
    with pytest.raises(RolledBackError):
        world.conn.execute("SELECT count(*) FROM air WHERE station = 'a'")
