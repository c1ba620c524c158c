"""A server that changes its tables, or its answers, is caught at `authentic` and by the audit."""

import datetime as dt

import pytest

from pgbulla.errors import AlteredError, VerificationError
from pgbulla.owner import admin
from pgbulla.owner.write import appending
from pgbulla.server.search import Search
from pgbulla.server.upkeep import TermStore
from support import weather

ORDER, EQUAL, SUM = "term_1", "term_2", "term_3"
ROWS = "SELECT ts, note FROM air WHERE wd = 'N' ORDER BY ts"
TOP = "SELECT pm FROM air ORDER BY pm DESC NULLS LAST LIMIT 5"
HIGH = "SELECT note FROM air WHERE pm > 60 ORDER BY ts"
SUMS = "SELECT wd, sum(pm), count(*) FROM air GROUP BY 1 ORDER BY 1"
FILTERED = "SELECT sum(pm) FROM air WHERE wd = 'N'"
COUNT = "SELECT count(*) FROM air WHERE wd = 'N'"
TERMS = "equality = 'wd', ordered = 'pm', summable = 'pm'"


@pytest.fixture(scope="module")
def filled(shared_world):
    """`north` and `other` select one record each; the later rows have another writer."""
    world = shared_world
    weather.fill(world, 240, TERMS)
    world.insert("air", weather.rows(30, seed=2))
    world.raw.execute("CREATE TABLE honest AS TABLE air")
    world.raw.execute("CREATE TABLE honest_order AS TABLE bulla_data.order_1_1")
    for name, test in (("north", "wd = 'N' AND pm < 50"), ("other", "wd = 'NE' AND pm < 0")):
        query = f"SELECT ts FROM air WHERE {test} ORDER BY ts DESC LIMIT 1"
        [(time,)] = world.twin.execute(query)
        world.raw.execute(f"CREATE VIEW {name} AS SELECT * FROM air WHERE time = '{time}'")
    return world


@pytest.fixture
def air(filled):
    yield filled
    filled.raw.execute(
        "TRUNCATE air, bulla_data.order_1_1, bulla_data.order_1_1_pending;"
        " INSERT INTO bulla_data.order_1_1 TABLE honest_order; INSERT INTO air TABLE honest"
    )


def caught(world, query):
    with pytest.raises(VerificationError) as error:
        world.conn.execute(query, verify="authentic")
    assert error.value.table == "air"
    return error.value


def flipped(column):
    return f"{column} = set_bit({column}, 80, 1 - get_bit({column}, 80))"


def copied(changes):
    copy = "CREATE TEMPORARY TABLE c ON COMMIT DROP AS TABLE north"
    return f"{copy}; UPDATE c SET {changes}; INSERT INTO air TABLE c"


@pytest.mark.parametrize(
    ("change", "queries"),
    [
        (f"UPDATE north SET {flipped('payload')}", [ROWS]),
        ("UPDATE north SET payload = ''", [ROWS]),
        ("UPDATE north SET payload = (SELECT payload FROM other)", [ROWS]),
        ("UPDATE north SET time = time + '1 second'", [ROWS]),
        ("UPDATE north SET seq = seq + 1000", [ROWS, SUMS, COUNT]),
        ("UPDATE north SET seq = -1", [ROWS, SUMS]),
        ("UPDATE north SET device = 'intruder'", [ROWS, SUMS, COUNT]),
        (copied("seq = seq"), [ROWS, SUMS, COUNT]),
        (copied(f"{EQUAL} = (SELECT {EQUAL} FROM other)"), [SUMS]),
        (copied(f"{EQUAL} = NULL"), [ROWS, SUMS, COUNT]),
        (f"UPDATE other SET {EQUAL} = (SELECT {EQUAL} FROM north)", [ROWS]),
        (f"UPDATE north SET {flipped(SUM)}", [SUMS, FILTERED]),
        (f"UPDATE north SET {SUM} = '\\x01'", [SUMS, FILTERED]),
        (f"UPDATE north SET {SUM} = (SELECT {SUM} FROM other)", [SUMS, FILTERED]),
        (
            f"UPDATE other SET {ORDER} = (SELECT token FROM bulla_data.order_1_1"
            " ORDER BY code DESC OFFSET 1 LIMIT 1)",
            [TOP, HIGH],
        ),
        ("UPDATE bulla_data.order_1_1 SET code = (1::bigint << 62) - code", [TOP]),
        ("INSERT INTO bulla_data.order_1_1_pending VALUES ('junk')", [HIGH]),
    ],
)
def test_changed_tables(air, change, queries):
    for query in queries:
        air.same(query, verify="authentic")
    air.raw.execute(change)
    for query in queries:
        caught(air, query)
    assert air.audit().findings


def test_failures_name_the_device_and_the_epoch(air):
    air.raw.execute(f"UPDATE north SET {flipped('payload')}")
    [(device,)] = air.raw.execute("SELECT device FROM north")
    error, [finding] = caught(air, ROWS), air.audit().findings
    assert (error.device, error.epoch) == (device, finding.epoch)
    ran = air.bulla("sql", "--verify", "authentic", ROWS)
    assert (ran.status, ran.out) == (3, "")


def test_audit_finds_what_queries_take_on_trust(air):
    air.raw.execute(f"UPDATE north SET {EQUAL} = (SELECT {EQUAL} FROM other)")
    air.raw.execute("DELETE FROM bulla_data.order_1_1 WHERE get_byte(token, 1) < 128")
    problems = {finding.problem.split(" in record")[0] for finding in air.audit().findings}
    assert problems == {
        "the equality term of wd",
        "the dictionary of the ordered term of pm lacks values",
    }


@pytest.mark.parametrize(
    ("method", "query", "lie"),
    [
        ("sums", SUMS, lambda rows: [*rows, rows[0]]),
        ("sums", SUMS, lambda rows: [(rows[0][0][:-1],), *rows[1:]]),
        ("sums", SUMS, lambda rows: [(rows[0][0] + rows[1][0][2:],), *rows[1:]]),
        ("sums", COUNT, lambda rows: [(rows[0][0] + rows[0][0][2:],)]),
        ("packs", ROWS, lambda rows: [*rows, rows[0]]),
        ("packs", ROWS, lambda rows: [(rows[1][0], rows[0][1])]),
        ("packs_at", SUMS, lambda rows: rows[1:]),
        ("top", TOP, lambda rows: rows[::-1]),
        ("top", TOP, lambda rows: [(*rows[0][:3], b""), *rows[1:]]),
        ("top", TOP, lambda rows: [*rows[:-1], (*rows[-1][:2], rows[0][2], rows[-1][3])]),
        ("top", TOP, lambda rows: [rows[0], *rows[:-1]]),
    ],
)
def test_changed_answers(air, monkeypatch, method, query, lie):
    honest = getattr(Search, method)
    monkeypatch.setattr(Search, method, lambda *arguments: lie(honest(*arguments)))
    if query == SUMS and method == "sums":
        query = "SELECT station, wd, sum(pm) FROM air GROUP BY 1, 2"
    caught(air, query)


def test_a_groups_sums_are_all_of_the_same_records(world, monkeypatch):
    """The two sets have one size and one first record."""
    weather.fill(world, 30, "equality = 'ok', summable = 'big, n'")
    calls = [
        f"bulla.padded_sum(term_{term}, device, seq) FILTER (WHERE seq <> {left_out})"
        for term, left_out in ((2, 4), (3, 5))
    ]
    sent = world.raw.execute(f"SELECT {', '.join(calls)} FROM air").fetchall()
    monkeypatch.setattr(Search, "sums", lambda *_: sent)
    query = "SELECT sum(big), sum(n) FROM air WHERE ok OR NOT ok OR ok IS NULL"
    assert "different records" in caught(world, query).problem


def test_every_byte_of_a_run_is_checked(air, monkeypatch):
    honest = TermStore.runs
    with air.connect() as conn:
        for at in [*range(0, 224, 3), "dropped"]:

            def runs(*arguments, at=at):
                (device, starts, seal), *rest = honest(*arguments)
                if at == "dropped":
                    return rest
                return [(device, starts, seal[:at] + bytes([seal[at] ^ 1]) + seal[at + 1 :]), *rest]

            monkeypatch.setattr(TermStore, "runs", runs)
            with pytest.raises(VerificationError):
                conn.execute(SUMS, verify="authentic")


def test_what_a_writer_sent_but_never_committed_is_refused(world, monkeypatch):
    world.create(
        "CREATE TABLE air (station text, ts timestamptz, pm integer, wd text)"
        f" WITH (device = 'station', time = 'ts', {TERMS})"
    )
    with world.session() as session:
        admin.enrol(session, "air", {"a": None})
        with pytest.raises(InterruptedError), appending(session, {"air": ["a"]}) as appenders:
            schema = appenders["air"].table.schema.arrow
            row = {"station": "a", "ts": weather.START, "pm": 999, "wd": "N"}
            appenders["air"].append(schema.empty_table().from_pylist([row], schema).to_batches()[0])
            appenders["air"].finish()
            [abandoned] = session.server.rows(f"SELECT payload, {SUM} FROM air")
            [(seal,)] = session.server.rows("SELECT seal FROM bulla_data.seals_1")
            raise InterruptedError
    world.insert("air", [("a", weather.START + dt.timedelta(hours=i), i, "N") for i in range(3)])
    world.raw.execute(f"UPDATE air SET payload = %s, {SUM} = %s WHERE seq = 0", abandoned)
    queries = ("SELECT pm FROM air WHERE wd = 'N'", FILTERED)
    for query in queries:
        caught(world, query)
    honest = TermStore.runs
    monkeypatch.setattr(TermStore, "runs", lambda *given: [(0, seal[12:24], seal), *honest(*given)])
    with world.connect() as conn, pytest.raises(AlteredError, match="not the one in the history"):
        conn.execute(FILTERED, verify="authentic")
