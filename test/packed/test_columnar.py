"""Columnar epochs: every value comes back, and a query gets only the columns that it reads."""

import copy
import math
import random
import struct
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

import pgbulla
from pgbulla.core.writer import Writer
from pgbulla.owner import admin
from pgbulla.owner.write import appending
from pgbulla.server.proofs import Prover
from support.world import temporary_world

START = datetime(2024, 1, 1, tzinfo=UTC)
OPTIONS = "WITH (device = 'd', time = 'ts', epoch = '1 hour')"
FILL = """INSERT INTO {} SELECT d, timestamptz '2024-01-01Z' + i * interval '1 min', {}
          FROM unnest('{{a, b}}'::text[]) d, generate_series({}, {}) i"""


@pytest.fixture(scope="module")
def world(server, tmp_path_factory):
    with temporary_world(server, tmp_path_factory.mktemp("keys"), "packed") as world:
        yield world


def write(world, name, columns, seconds=1):
    """As one device, a row every so many seconds."""
    count = len(columns[0])
    with world.session() as session:
        admin.enrol(session, name, {"a": None})
        with appending(session, {name: ["a"]}) as appenders:
            schema = appenders[name].table.schema.arrow
            times = pa.array(np.arange(count) * int(seconds * 1e6)).view(schema[1].type)
            batch = pa.record_batch([pa.repeat("a", count), times, *columns], schema)
            appenders[name].append(batch)
    return batch


def packs(world, name):
    [(id,)] = world.raw.execute("SELECT id FROM bulla_data.tables WHERE name = %s", [name])
    return [p for (p,) in world.raw.execute(f"SELECT pack FROM bulla_data.packs_{id} ORDER BY id")]


def block_sizes(pack, count):
    return (np.diff(struct.unpack_from(f"<{count + 1}I", pack, 1)) - 4).tolist()


@pytest.fixture
def asked(monkeypatch):
    """The blocks of each request for epochs, and the bytes of packs that came."""
    requests, ask = [], Prover.epochs

    def epochs(self, leaves, selection=None):
        sent = ask(self, leaves, selection)
        requests.append((selection and selection.blocks, sum(len(pack) for *_, pack in sent)))
        return sent

    monkeypatch.setattr(Prover, "epochs", epochs)
    return requests


def test_floats_come_back_bit_for_bit(world):
    rng = random.Random(1)
    odd = [math.nan, -0.0, 0.0, math.inf, -math.inf, 5e-324, 1.7e308, 0.1 + 0.2, 2.0**53, 1e-18]
    odd.append(struct.unpack("<d", struct.pack("<Q", 0xFFF8_0000_DEAD_BEEF))[0])
    draws = [
        lambda: rng.randint(-500, 500) / 10,
        lambda: float(rng.randint(0, 100)),
        lambda: rng.choice(odd) if rng.random() < 0.1 else rng.randint(0, 10**6) / 1000,
        lambda: rng.randint(0, 10**9) / 10 ** rng.randint(0, 18),
        lambda: rng.choice(odd),
        lambda: rng.uniform(-1, 1),
    ]
    doubles = np.array([draw() for draw in draws for _ in range(360)])
    with np.errstate(all="ignore"):
        singles = doubles.astype(np.float32)
    world.conn.execute(f"CREATE TABLE floats (d text, ts timestamptz, v float8, w real) {OPTIONS}")
    write(world, "floats", [doubles, singles], 10)
    found = world.conn.execute("SELECT v, w FROM floats").fetch_arrow()
    assert found["v"].to_numpy().tobytes() == doubles.tobytes()
    assert found["w"].to_numpy().tobytes() == singles.tobytes()
    # Short decimals and integers take what their digits do, a few odd values notwithstanding.
    sizes = [block_sizes(pack, 3) for pack in packs(world, "floats")]
    assert [time for time, *_ in sizes] == [32] * 6
    assert max(sizes[0][1:]) <= 640 and max(sizes[1][1:]) <= 384 and sizes[2][1] <= 1536
    assert sizes[5][1] >= 360 * 6


def test_decimals_that_would_take_more_room_stay_floats(world):
    rng = random.Random(2)
    values = [rng.randint(1, 10**6) * 10.0 ** rng.randint(-4, 5) for _ in range(360)]
    world.conn.execute(f"CREATE TABLE spread (d text, ts timestamptz, v real) {OPTIONS}")
    write(world, "spread", [singles := np.array(values, np.float32)], 10)
    found = world.conn.execute("SELECT v FROM spread").fetch_arrow()
    assert found["v"].to_numpy().tobytes() == singles.tobytes()
    assert block_sizes(packs(world, "spread")[0], 2)[1] <= 1536


def test_lengths_go_by_steps(world):
    world.conn.execute(f"CREATE TABLE steps (d text, ts timestamptz, v bytea) {OPTIONS}")
    rng = random.Random(2)
    write(world, "steps", [[rng.randbytes(size) for size in range(0, 1500, 15)]], 3600)
    sizes = {block_sizes(pack, 2)[1] for pack in packs(world, "steps")}
    assert sorted(sizes) == [
        *range(32, 256, 32),
        *range(256, 512, 64),
        512,
        640,
        768,
        896,
        1024,
        1280,
        1536,
    ]


def test_lengths_are_those_of_the_threat_model(world):
    rng, door = np.random.default_rng(5), np.zeros(360, bool)
    door[[*range(40, 43), *range(170, 172), *range(300, 305)]] = True
    columns = [np.full(360, 3.5), pa.nulls(360, pa.float64()), np.arange(360) / 10, door]
    columns += [rng.integers(-3, 4, 360).cumsum(), rng.integers(0, 101, 360), rng.normal(size=360)]
    world.conn.execute(
        "CREATE TABLE shown (d text, ts timestamptz, a float8, b float8, c float8, door bool,"
        f" e bigint, f bigint, g float8) {OPTIONS}"
    )
    write(world, "shown", columns, 10)
    [pack] = packs(world, "shown")
    assert block_sizes(pack, 8) == [32, 32, 32, 32, 64, 192, 384, 3072]
    plan = world.conn.execute("EXPLAIN SELECT g FROM shown").fetchall()
    assert "which columns" in str(plan)


def test_equal_columns_have_key_streams_of_their_own(world):
    world.conn.execute(f"CREATE TABLE same (d text, ts timestamptz, v int, w int) {OPTIONS}")
    write(world, "same", [pa.array([7, 7], pa.int32())] * 2, 3600)
    blocks = [pack[end - 32 : end or None] for pack in packs(world, "same") for end in (-36, 0)]
    assert len({block[:8] for block in blocks}) == 4


def test_epochs_end_at_the_limits_and_much_text_comes_in_parts(world):
    world.conn.execute(f"CREATE TABLE long (d text, ts timestamptz, v int, t text) {OPTIONS}")
    texts = ["x" * 1_000_000] * 40 + [None, "y"] * 35_000
    batch = write(world, "long", [pa.array(range(len(texts)), pa.int32()), texts], 0.01)
    assert len(packs(world, "long")) == 4 and sum(map(len, packs(world, "long"))) < 20_000
    assert world.conn.execute("SELECT * FROM long").fetch_arrow().equals(pa.table(batch))
    with pytest.raises(pgbulla.DataError, match="1 MiB"):
        world.conn.execute("INSERT INTO long VALUES ('a', now(), 1, repeat('x', 1048576))")


@pytest.fixture(scope="module")
def wide(world):
    names = [f"c{i}" for i in range(10)]
    world.create(
        f"CREATE TABLE wide (d text, ts timestamptz, {' int, '.join(names)} int) {OPTIONS}"
    )
    values = ", ".join(f"nullif(hashint4(i * {n + 1}), hashint4(7))" for n in range(10))
    world.both(FILL.format("wide", values, 0, 179))
    return names


def test_any_set_of_columns_is_cut_and_proved(world, wide):
    rng = random.Random(3)
    with world.connect(cache=0) as conn:
        for some in [[], *([name] for name in wide), *(rng.sample(wide, n) for n in range(2, 11))]:
            query = f"""SELECT {", ".join(["d", "ts", *some])} FROM wide
                WHERE ts BETWEEN '2024-01-01 00:20Z' AND '2024-01-01 02:10Z' ORDER BY 1, 2"""
            assert conn.execute(query).fetchall() == world.twin.execute(query).fetchall()


def test_a_query_fetches_the_columns_that_it_reads_and_the_cache_lacks(world, wide, asked):
    with world.connect(cache=1 << 20) as conn:
        for columns in ["c3", "c3", "c3, c8", "c8", "ts", "*", "c0, c9"]:
            query = f"SELECT {columns} FROM wide ORDER BY d, ts"
            assert conn.execute(query).fetchall() == world.twin.execute(query).fetchall()
    assert [blocks for blocks, _ in asked] == [[0, 4], [0, 9], [0, 1, 2, 3, 5, 6, 7, 8, 10]]
    assert asked[0][1] < sum(map(len, packs(world, "wide"))) / 6


def test_a_small_cache_holds_what_fits_and_stays_right(world, wide):
    rng = random.Random(4)
    with world.connect(cache=40_000) as conn:
        for _ in range(25):
            query = f"""SELECT {", ".join(rng.sample(wide, rng.randint(1, 4)))} FROM wide
                WHERE ts >= '2024-01-01 0{rng.randrange(3)}:10Z' AND d >= '{rng.choice("ab")}'
                ORDER BY d, ts"""
            assert conn.execute(query).fetchall() == world.twin.execute(query).fetchall()


def test_added_columns_uncommitted_rows_keys_and_saved_proofs(world, tmp_path):
    world.create(
        "CREATE TABLE grown (d text, ts timestamptz, tag text)"
        " WITH (device = 'd', time = 'ts', epoch = '1 hour', key = 'tag')"
    )
    world.both(FILL.format("grown", "'t' || i / 50", 0, 99))
    world.both("ALTER TABLE grown ADD COLUMN v numeric(30,2), ADD COLUMN note text")
    world.both(
        FILL.format("grown", "'t' || i / 50, -1e25 * (i % 3) + i, nullif(i % 2, 0)", 100, 199),
    )
    for query in ["d, ts, note FROM grown", "d, ts, v FROM grown WHERE tag = 't2'", "* FROM grown"]:
        world.same(f"SELECT {query} ORDER BY 1, 2")
    with world.connect() as conn:
        conn.execute("INSERT INTO grown VALUES ('a', '2024-01-01 00:00:30Z', 'new', 1, 'n')")
        assert conn.execute("SELECT count(note || '') FROM grown").fetchone() == (101,)
        conn.rollback()
    query = "SELECT max(a.note || b.v) FROM grown a JOIN grown b USING (d, ts)"
    saved = world.bulla("sql", query, "--proof", tmp_path / "proof")
    checked = world.bulla("verify", tmp_path / "proof")
    assert (saved.status, checked.status, checked.out) == (0, 0, saved.out)


def holder_of(world, directory, name, *arguments):
    other, file = copy.copy(world), directory / f"{name}.grant"
    other.keys = directory / name
    assert world.bulla("grant", name, *arguments, "--out", file).status == 0
    assert other.bulla("keys", "import", file).status == 0
    return other


def test_a_follower_a_grantee_and_an_auditor_without_keys(packed_world, tmp_path):
    world = packed_world
    world.create(f"CREATE TABLE air (d text, ts timestamptz, u int, v int) {OPTIONS}")
    world.both(FILL.format("air", "0, i", 0, 99))
    rows = world.conn.follow("SELECT d, v FROM air WHERE v > 98", interval=0)
    assert [next(rows), next(rows)] == [("a", 99), ("b", 99)]
    world.both(FILL.format("air", "0, i", 100, 100))
    assert [next(rows), next(rows)] == [("a", 100), ("b", 100)]
    ann = holder_of(world, tmp_path, "ann", "--table", "air", "--device", "a")
    with ann.connect() as conn:
        found = conn.execute("SELECT v FROM air WHERE d = 'a' ORDER BY ts").fetchall()
        assert found == [(i,) for i in range(101)]
        with pytest.raises(pgbulla.NotGrantedError):
            conn.execute("SELECT v FROM air WHERE d = 'b'")
    auditor = holder_of(world, tmp_path, "auditor", "--audit-only")
    report = auditor.audit()
    assert (report.findings, report.unopened) == ([], 202)
    world.raw.execute("UPDATE bulla_data.packs_1 SET pack = overlay(pack PLACING 'lies' FROM 250)")
    assert len(auditor.audit().findings) == 6


def test_an_audit_makes_every_summary_again(world, wide):
    report = world.audit()
    assert (report.findings, report.unopened) == ([], 0) and report.records >= 360


def test_an_audit_finds_a_summary_that_the_blocks_do_not_give(packed_world, monkeypatch):
    seal = Writer.seal

    def miscounting(self):
        self._work[0] += 1
        seal(self)

    packed_world.create(f"CREATE TABLE air (d text, ts timestamptz, v int) {OPTIONS}")
    monkeypatch.setattr(Writer, "seal", miscounting)
    packed_world.both(FILL.format("air", "i", 0, 9))
    found = packed_world.audit().findings
    assert ["the summary of its records" in str(error) for error in found] == [True, True]
