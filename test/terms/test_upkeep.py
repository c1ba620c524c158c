"""Declaring, filling in and placing terms, and what the server is sent."""

import random
import threading
import uuid
from dataclasses import replace
from decimal import Decimal

import psycopg
import pytest

from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.keyring.term_keys import TermKeys
from pgbulla.owner import maintain
from pgbulla.server.connection import Server
from pgbulla.server.upkeep import TermStore
from support import weather
from support.manual import following

TERMS = "equality = 'wd', ordered = 'pm', summable = 'pm, n'"
SUMS = "SELECT wd, sum(pm), avg(n), max(pm) FROM air WHERE pm > 3 GROUP BY 1 ORDER BY 1"


def one(world, query):
    return world.raw.execute(query).fetchone()[0]


def term_columns(world):
    return [column.name for column in world.raw.execute("TABLE air LIMIT 0").description[4:]]


def test_terms_come_and_go_on_a_filled_table(world):
    weather.fill(world, 200, "")
    world.insert("air", weather.rows(20, seed=2))
    world.same(SUMS, plan="verified scan", verify="authentic")
    ran = world.bulla("sql", f"ALTER TABLE air SET ({TERMS})")
    assert 'equality on "wd" shows the server which records have equal values' in ran.err
    assert 'ordered on "pm" shows the server the order' in ran.err
    cursor = world.same(SUMS, plan="groups by terms", verify="authentic")
    assert cursor.verdict.tables[0].records_read < 30
    assert world.bulla("maintain").out == "air: 0 records filled in, 0 values placed\n"
    world.conn.execute("ALTER TABLE air RESET (ordered, summable)")
    assert term_columns(world) == ["term_2"]
    assert not world.conn.execute("ALTER TABLE air SET (summable = 'pm')").notices
    assert term_columns(world) == ["term_2", "term_5"]
    world.same(SUMS, plan="verified scan", verify="authentic")
    world.conn.execute("ALTER TABLE air SET (ordered = 'n')")
    assert not world.audit().findings
    world.conn.execute("DROP TABLE air")
    assert not one(world, "SELECT count(*) FROM pg_class WHERE relname LIKE 'order%'")


def test_the_manual(world, tmp_path):
    world.conn.execute(
        "CREATE TABLE air (station text, ts timestamptz, pm25 integer, temp integer, wd text)"
        " WITH (device = 'station', time = 'ts');"
        " INSERT INTO air SELECT 'a', to_timestamp(i), 100 * i, 70 + i, 'N'"
        " FROM generate_series(1, 3) i"
    )
    with following("docs/guides/terms.md", tmp_path, world.environment) as page:
        assert "shows the server" in page.run()
        averages = page.run()
        assert "72.5" in averages and "authentic: air by groups by terms" in averages
        assert "Top rows by terms" in page.run()
        assert "0 records filled in" in page.run()
        page.finish()


def test_filling_in_resumes(world, monkeypatch):
    weather.fill(world, 200, "")
    honest, steps = TermStore.replace, []

    def interrupted(*arguments):
        steps.append(honest(*arguments))
        if len(steps) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(maintain, "_STEP_ROWS", 20)
    monkeypatch.setattr(TermStore, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        world.conn.execute(f"ALTER TABLE air SET ({TERMS})")
    absent = one(world, "SELECT count(*) FROM air WHERE term_1 IS NULL")
    assert 0 < absent < 200
    world.same(SUMS, plan="groups by terms", verify="authentic")
    assert world.bulla("maintain", "air").out.startswith(f"air: {absent} records filled in")
    assert not one(world, "SELECT count(*) FROM air WHERE NOT air IS NOT NULL")
    assert not one(world, "SELECT count(*) FROM bulla_data.order_1_1_pending")
    assert not world.audit().findings


def test_a_number_that_a_restore_or_fork_gives_to_another_term_has_other_keys(large):
    session = large.conn.executor.session
    table = session.manifest.tables["t"]
    keys, (ordered, equality, padded) = TermKeys(session.keyring, table), table.terms
    others = [replace(padded, columns=equality.columns), replace(padded, scheme="elgamal")]
    assert len({keys.sum_key(term, 0) for term in (padded, *others)}) == 3
    assert keys.column_key(ordered) != keys.column_key(replace(equality, number=ordered.number))
    elsewhere = TermKeys(session.keyring, replace(table, database=str(uuid.uuid4())))
    joined = replace(equality, group="sites")
    assert keys.column_key(joined) != elsewhere.column_key(joined)


def test_a_damaged_table_keeps_no_other_from_being_rekeyed(world):
    for table in "abc":
        world.conn.execute(
            f"CREATE TABLE {table} (d text, ts timestamptz, v int)"
            " WITH (device = 'd', time = 'ts', equality = 'v');"
            f" INSERT INTO {table} VALUES ('x', now(), 1)"
        )
    world.raw.execute("UPDATE a SET payload = ''; UPDATE b SET payload = ''")
    ran = world.bulla("keys", "rotate")
    assert ran.status == 3 and "table 'a'" in ran.err and "table 'b'" in ran.err
    assert world.raw.execute("SELECT count(term_2) FROM c").fetchone() == (1,)


def test_bad_declarations_change_nothing(world):
    world.create(
        f"CREATE TABLE air ({weather.COLUMNS})"
        " WITH (device = 'station', time = 'ts', equality = 'wd:x')"
    )
    for change, message in {
        "SET (equality = 'nothing')": "not a column",
        "SET (equality = 'wd, wd')": "twice",
        "SET (equality = 'wd,')": "list of columns",
        "SET (equality = 'wd:x, n:x')": "join group",
        "SET (ordered = 'ts')": "already sees",
        "SET (ordered = 'pm:x')": "only column names",
        "SET (summable = 'f')": "integer type",
        "SET (summable = 'wide')": "at most 18",
        "SET (summable = 'pm:rot13')": "unknown scheme",
        "SET (epoch = '1 day')": "ALTER TABLE can only",
        "RESET (ordered summable)": "ALTER TABLE can only",
        "DROP COLUMN wd": "cannot DROP",
    }.items():
        with pytest.raises((ProgrammingError, NotSupportedError), match=message):
            world.conn.execute(f"ALTER TABLE air {change}")
    assert term_columns(world) == ["term_1"]


def test_load_writes_and_places_terms_under_any_name(world, tmp_path):
    world.conn.execute(
        'CREATE TABLE "100% {a}\'s" (id integer, ts timestamp, "p,m" numeric(4,1))'
        " WITH (device = 'id', time = 'ts', ordered = '\"p,m\"', summable = '\"p,m\"')"
    )
    lines = [f"{i % 2},2024-01-01 00:{i:02},{i / 2}" for i in range(60)]
    (tmp_path / "a.csv").write_text("\n".join(['id,ts,"p,m"', *lines]))
    assert world.bulla("load", "100% {a}'s", tmp_path / "a.csv").status == 0
    assert one(world, "SELECT count(*) FROM bulla_data.order_1_1") == 60
    query = 'SELECT sum("p,m") FROM "100% {a}\'s" WHERE "p,m" > 28 AND id = 1'
    cursor = world.conn.execute(query, verify="authentic")
    assert (cursor.fetchall(), cursor.verdict.level) == ([(Decimal(58),)], "authentic")
    assert not world.audit().findings


def test_answers_hold_while_others_insert_and_rebalance(world, monkeypatch):
    """Each device's value at position i is known, so the verdict says what the answer must be."""
    monkeypatch.setattr("pgbulla.owner.indexing._ENTRIES_PER_PLACEMENT", 2)
    world.conn.execute(
        "CREATE TABLE t (device text, ts timestamptz, x integer)"
        " WITH (device = 'device', time = 'ts', ordered = 'x', summable = 'x')"
    )
    values = {
        "rising and falling": [(1000 + i) * (-1) ** i for i in range(90)],
        "closing in": [(90 - i) * (-1) ** i for i in range(90)],
    }

    def write(device):
        with world.connect(autocommit=True) as conn:
            for at in range(0, 90, 3):
                rows = [(device, x) for x in values[device][at : at + 3]]
                conn.cursor().executemany("INSERT INTO t VALUES (%s, now(), %s)", rows)

    writers = [threading.Thread(target=write, args=[device]) for device in values]
    for writer in writers:
        writer.start()
    draw, running = random.Random(3), True
    while running:
        running, low = any(writer.is_alive() for writer in writers), draw.randint(-100, 100)
        query = "SELECT count(*), sum(x), min(x) FROM t WHERE x >= %s"
        cursor = world.conn.execute(query, [low], verify="authentic")
        sealed = cursor.verdict.tables[0].devices
        seen = [x for name in sealed for x in values[name][: sealed[name].records] if x >= low]
        assert cursor.fetchone() == (
            len(seen),
            sum(seen) if seen else None,
            min(seen, default=None),
        )
    assert one(world, "SELECT count(*) FROM bulla_data.order_1_1") == 180
    assert not world.audit().findings


@pytest.fixture(scope="module")
def large(shared_world):
    world = shared_world
    world.create(
        "CREATE TABLE t (device text, ts timestamptz, x integer, word text)"
        " WITH (device = 'device', time = 'ts', ordered = 'x', equality = 'word', summable = 'x')"
    )
    world.both(
        "INSERT INTO t SELECT 'd' || i % 2, to_timestamp(i), 7000000 + i * 7919 % 20011,"
        " 'canary' || i % 500 FROM generate_series(1, 20000) i"
    )
    world.raw.execute("ANALYZE")
    return world


@pytest.mark.parametrize(
    ("query", "term"),
    [
        ("SELECT ts FROM t WHERE word = 'canary7' ORDER BY ts", 2),
        ("SELECT sum(x) FROM t WHERE word IN ('canary7', 'canary8')", 2),
        ("SELECT count(*) FROM t WHERE word IS NULL", 2),
        ("SELECT ts FROM t WHERE x BETWEEN 7000100 AND 7000200 ORDER BY ts", 1),
        ("SELECT count(*) FROM t WHERE x < 7000030", 1),
        ("SELECT x FROM t ORDER BY x DESC LIMIT 10", 1),
        ("SELECT min(x), max(x) FROM t WHERE x <> 7000001", 1),
        ("SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY x) FROM t WHERE x > 7019900", 1),
    ],
)
def test_server_uses_indexes_and_gets_no_constant(large, monkeypatch, query, term):
    honest, plans = Server.rows, []
    entries = one(large, "SELECT count(*) FROM bulla_data.order_1_1")

    def rows(server, text, params=()):
        sent = psycopg.ClientCursor(server.connection).mogrify(text, params or None)
        assert not any(word in sent for word in ("canary", b"canary".hex(), " 700", " 701"))
        if "term_" in text and "IS NULL" not in text:
            plans.extend(line for (line,) in honest(server, f"EXPLAIN {text}", params))
        return honest(server, text, params)

    monkeypatch.setattr(Server, "rows", rows)
    assert large.same(query, verify="authentic").verdict.level == "authentic"
    assert any(f"bulla_term_1_{term}" in line for line in plans), plans
    assert not any("Seq Scan on t" in line for line in plans), plans
    assert one(large, "SELECT count(*) FROM bulla_data.order_1_1") == entries
