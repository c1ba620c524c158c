"""The option, and what the server then holds."""

from datetime import UTC, datetime, timedelta

import psycopg
import pytest

import pgbulla
from pgbulla.manifest import state

AIR = (
    "CREATE TABLE {} (station text, ts timestamptz, pm25 numeric(6,1), wd text)"
    " WITH (device = 'station', time = 'ts'{})"
)
START = datetime(2024, 1, 1, tzinfo=UTC)
ROWS = [
    (
        station,
        START + timedelta(minutes=7 * i, microseconds=i),
        i if i % 5 else None,
        "N" * (i % 40),
    )
    for station in "ab"
    for i in range(60)
]


def packed(world):
    with world.session() as session:
        tables = session.read(lambda snapshot: snapshot.manifest.tables)
    return {name: table.packed for name, table in tables.items()}


def test_the_server_has_one_row_for_each_epoch(world):
    world.create(AIR.format("air", ", storage = 'packed'"))
    world.insert("air", ROWS)
    world.insert("air", [("a", START + timedelta(days=1), 1, "E")])
    assert world.bulla("heartbeat", "air").status == 0
    world.same("SELECT * FROM air ORDER BY station, ts")
    world.same("SELECT station, sum(pm25) FROM air GROUP BY 1 ORDER BY 1")
    report = world.audit()
    assert (report.findings, report.records, report.epochs) == ([], 121, 17)
    stored = "SELECT count(*), sum(rows), (SELECT count(*) FROM air) FROM bulla_data.packs_1"
    assert world.raw.execute(stored).fetchone() == (15, 121, 0)


@pytest.mark.extension
def test_sql_takes_bundles_apart_as_the_core_does(packed_world):
    packed_world.create(AIR.format("air", ", key = 'wd'"))
    ends = [datetime.min, datetime(1969, 12, 31, 23, 59, 59, 999_999), datetime.max]
    packed_world.insert("air", ROWS + [("c", end.replace(tzinfo=UTC), 1, "N") for end in ends])
    bundles = "generate_series(0, 2) d, bulla.prove_bundles('air', d, 0, 99) b"
    for theirs, ours in [
        (f"n.* FROM {bundles}, bulla.read_nodes(bundle) n", "nodes_1"),
        (f"device, s.epoch, sealed_at, seal FROM {bundles}, bulla.read_seal(bundle) s", "seals_1"),
    ]:
        differ = f"SELECT count(*) FROM (TABLE bulla_data.{ours} INTERSECT SELECT {theirs}) same"
        [(same,)] = packed_world.raw.execute(differ)
        assert [(same,)] == [*packed_world.raw.execute(f"SELECT count(*) FROM bulla_data.{ours}")]
        assert same >= 17


@pytest.mark.extension
def test_a_database_has_a_default(world):
    assert world.bulla("init", "--storage", "rows").status == 0
    world.create(AIR.format("before", ""))
    assert world.bulla("init", "--storage", "packed").status == 0
    world.create(AIR.format("after", ""))
    world.create(AIR.format("asked", ", storage = 'rows'"))
    assert packed(world) == {"before": False, "after": True, "asked": False}
    world.conn.execute("DROP TABLE after")
    assert world.raw.execute("SELECT to_regclass('bulla_data.packs_2')").fetchone() == (None,)


@pytest.mark.extension
def test_a_load_creates_either_kind_and_prints_it(world, tmp_path):
    def load(table, *options):
        return world.bulla("load", table, file, *options)

    file = tmp_path / "air.csv"
    file.write_text("station,ts,v\na,2024-01-01 00:00Z,1\na,2024-01-01 00:01Z,2\n")
    asked = "--create", "--storage", "packed"
    assert load("air", *asked[1:]).status == 2
    assert load("air", *asked, "--dry-run").out.endswith(", storage = 'packed');\n")
    assert packed(world) == {}
    assert load("air", *asked).out.endswith(", storage = 'packed');\n")
    assert "loaded 0 rows" in load("air", *asked).err
    assert "storage" not in load("usual", "--create").out
    refused = load("usual", *asked)
    assert refused.status == 1 and "ALTER TABLE" in refused.err
    assert world.bulla("init", "--storage", "packed").status == 0
    assert "storage = 'packed'" in load("later", "--create").out
    assert "storage = 'rows'" in load("plain", "--create", "--storage", "rows").out
    assert packed(world) == {"air": True, "usual": False, "later": True, "plain": False}


def test_a_reader_that_knows_only_rows_refuses_the_manifest(world, monkeypatch):
    world.create(AIR.format("air", ", storage = 'packed'"))
    monkeypatch.delitem(state._CHANGES, "set_storage")
    with pytest.raises(pgbulla.NotSupportedError, match="set_storage"), world.connect() as conn:
        conn.execute("SELECT * FROM air")


def test_what_needs_rows_is_refused_with_the_reason(packed_world):
    run = packed_world.conn.execute
    for option, reason in [
        ("equality = 'wd'", "terms: .* row for each record"),
        ("budget = 10", "a budget: .* single records"),
        ("signing = 'gsc'", "samples"),
    ]:
        with pytest.raises(pgbulla.NotSupportedError, match=reason):
            run(AIR.format("air", f", {option}"))
    with pytest.raises(pgbulla.ProgrammingError, match="one of rows, packed"):
        run(AIR.format("air", ", storage = 'columns'"))
    assert packed(packed_world) == {}
    run(AIR.format("air", ""))
    with pytest.raises(pgbulla.NotSupportedError, match="terms"):
        run("ALTER TABLE air SET (equality = 'wd')")


@pytest.mark.extension
def test_the_server_keeps_junk_out(packed_world):
    packed_world.create(AIR.format("air", ""))
    packed_world.insert("air", ROWS)
    raw = packed_world.raw
    epochs = raw.execute(
        "SELECT bundle, pack FROM bulla.prove_bundles('air', 0, 0, 2)"
        " JOIN bulla_data.packs_1 ON id = bulla.node_id(0, epoch, 0) ORDER BY id"
    )
    bundles, packs = map(list, zip(*epochs, strict=True))
    raw.execute("TRUNCATE bulla_data.seals_1, bulla_data.nodes_1, bulla_data.packs_1")
    accept = "SELECT bulla.accept_packs('air', %s, %s, %s)"
    altered = packs[2][:-1] + bytes([packs[2][-1] ^ 1])
    for wrong, error in [
        ((["a"] * 3, bundles, [*packs[:2], altered]), "epoch 2"),
        ((["a"] * 2, bundles[1:], packs[1:]), "epoch 0"),
        ((["b"] * 3, bundles, packs), "epoch 0"),
        ((["z"] * 3, bundles, packs), "not enrolled"),
        ((["a"] * 3, bundles, packs[:2]), "each epoch needs"),
    ]:
        with pytest.raises(psycopg.Error, match=error):
            raw.execute(accept, wrong)
    raw.execute(accept, (["a"] * 3, bundles, packs))
    assert raw.execute("SELECT count(*) FROM bulla_data.packs_1").fetchone() == (3,)
