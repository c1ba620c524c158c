"""The DB-API driver, the keyring and the command."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg.rows import dict_row

import pgbulla
from pgbulla.keyring.keyring import Keyring
from support.world import BULLA

CREATE = "CREATE TABLE t (d text, ts timestamptz, v numeric(4,1)) WITH (device = 'd', time = 'ts')"
INSERT = "INSERT INTO t VALUES (%s, %s, %s)"
COUNT = "SELECT count(*) FROM t"
NOON = datetime(2024, 6, 1, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def small(shared_world):
    shared_world.create(CREATE)
    shared_world.insert("t", [["a", NOON, 1.25], ["b", NOON, None], ["é\n", NOON, -3]])
    return shared_world


def test_inserts_are_sealed_at_commit(world):
    world.conn.execute(CREATE)
    with world.connect() as conn:
        cursor = conn.cursor()
        cursor.executemany(INSERT, [["a", NOON, 1], ["b", NOON, 2]])
        assert cursor.rowcount == 2
        assert cursor.execute(COUNT).fetchone() == (2,)
        assert cursor.verdict.tables[0].uncommitted == 2
        assert world.conn.execute(COUNT).fetchone() == (0,)
        conn.commit()
        assert world.conn.execute(COUNT).fetchone() == (2,)
        conn.execute(INSERT, ["a", NOON, 3])
        conn.rollback()
        with conn.transaction():
            conn.execute("INSERT INTO t SELECT d, ts, v * 10 FROM t WHERE d = 'b'")
            with pytest.raises(KeyError), conn.transaction():
                conn.execute(INSERT, ["a", NOON, 4])
                raise KeyError
        conn.execute(INSERT, ["c", NOON, 5])
    with pytest.raises(KeyError), world.connect() as conn:
        conn.execute(INSERT, ["a", NOON, 6])
        raise KeyError
    assert world.conn.execute("SELECT v FROM t ORDER BY v").fetchall() == [(1,), (2,), (5,), (20,)]
    with pytest.raises(pgbulla.InterfaceError):
        conn.execute(COUNT)


def test_drop_and_create_again(world):
    world.conn.execute(f"{CREATE}; INSERT INTO t VALUES ('a', now(), 1)")
    with pytest.raises(pgbulla.ProgrammingError, match="already exists"):
        world.conn.execute(CREATE)
    assert world.bulla("sql", "DROP TABLE t; DROP TABLE IF EXISTS t, u").status == 0
    with pytest.raises(pgbulla.ProgrammingError, match="does not exist"):
        world.conn.execute(COUNT)
    world.conn.execute(CREATE.replace("v numeric(4,1)", "w text"))
    assert world.conn.execute("SELECT count(w) FROM t").fetchone() == (0,)


@pytest.mark.parametrize("query", ["SELECT d, v FROM t", "SELECT d, v FROM t ORDER BY d"])
def test_fetching(small, query):
    cursor = small.conn.execute(query)
    assert [(c.name, c.precision, c.scale) for c in cursor.description][1] == ("v", 4, 1)
    assert cursor.rowcount == 3
    assert cursor.fetchone() == ("a", Decimal("1.3"))
    assert cursor.fetchmany(1) == [("b", None)]
    assert cursor.fetch_arrow().to_pylist() == [{"d": "é\n", "v": Decimal("-3.0")}]
    assert (cursor.fetchone(), cursor.fetchall()) == (None, [])
    rows = small.conn.cursor(row_factory=dict_row).execute(query)
    assert next(iter(rows)) == {"d": "a", "v": Decimal("1.3")}
    frame = small.conn.execute(query).fetch_df()
    assert list(frame["v"].fillna(0)) == [1.3, 0, -3]


def test_arrow_of_computed_columns(small):
    query = (
        "SELECT avg(v), array_agg(d), array_agg(1), now() - now(), '{}'::json, NULL::numeric FROM t"
    )
    types = small.conn.execute(query).fetch_arrow().schema.types
    assert pa.types.is_decimal(types[0]) and pa.types.is_decimal(types[5])
    assert types[1:5] == [
        pa.list_(pa.string()),
        pa.list_(pa.int32()),
        pa.duration("us"),
        pa.string(),
    ]
    assert small.conn.execute("SELECT * FROM t WHERE ts > now()").fetch_arrow().shape == (0, 3)


def test_output_formats(small, tmp_path):
    query = "SELECT d, ts, v FROM t ORDER BY d"
    assert small.bulla("sql", query, "--format", "csv").out == small.twin_csv(query)
    rows = json.loads(small.bulla("sql", query, "--format", "json").out)
    assert rows[0] == {"d": "a", "ts": "2024-06-01T12:00:00+00:00", "v": 1.3}
    table = small.bulla("sql", query)
    assert table.out.splitlines()[4:] == [" é\\n | 2024-06-01 12:00:00+00 | -3.0", "(3 rows)"]
    assert table.err.startswith("verdict: complete: t by verified scan, 3 devices, sealed through")
    parquet = small.spawn("sql", query, "--format", "parquet", "--verdict-json", text=False)
    out, err = parquet.communicate()
    assert pq.read_table(io.BytesIO(out)).equals(small.conn.execute(query).fetch_arrow())
    assert json.loads(err)["tables"][0]["devices"]["a"]["epochs"] == 1
    assert small.bulla("sql", query, "--verdict-json", tmp_path / "v").status == 0
    assert json.loads((tmp_path / "v").read_text())["level"] == "complete"


def test_time_zone_is_pgtz(small, monkeypatch):
    monkeypatch.setenv("PGTZ", "Asia/Kolkata")
    assert "17:30:00+05:30" in small.bulla("sql", "SELECT max(ts) FROM t").out


def test_exit_statuses(small, tmp_path):
    assert small.bulla("sql", "SELECT 1 / 0")[:2] == (1, "")
    assert small.bulla("sql", COUNT, "--verify", "much").status == 2
    assert small.bulla("sql", " ").status == 2
    missing = small.bulla("sql", COUNT, "--keys", tmp_path)
    assert missing.status == 1 and "bulla init" in missing.err
    Keyring.create(tmp_path)
    wrong = small.bulla("sql", COUNT, "--keys", tmp_path)
    assert wrong.status == 3 and "wrong key" in wrong.err


def test_keyring_is_private_and_never_replaced(small, tmp_path):
    owner = small.keys / "owner.json"
    before = owner.read_bytes()
    assert small.bulla("init").status == 0
    assert owner.read_bytes() == before
    assert {path.stat().st_mode & 0o777 for path in small.keys.iterdir()} == {0o600}
    (tmp_path / "owner.json").write_bytes(before[:40])
    damaged = small.bulla("init", "--keys", tmp_path)
    assert damaged.status == 1 and "damaged" in damaged.err
    assert (tmp_path / "owner.json").read_bytes() == before[:40]


def test_plaintext_is_gone_after_a_kill(small):
    script = (
        "import pgbulla, sys; c = pgbulla.connect(); c.execute('TABLE t');"
        " print(c.executor.evaluator.connection.info.host, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=small.environment, **pipes) as child:
        directory = Path(child.stdout.readline().strip())
        assert directory.stat().st_mode & 0o777 == 0o700
        child.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    while directory.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not directory.exists()


def test_first_commands_of_a_new_user(tmp_path):
    variables = os.environ | {
        "BULLA_LOCAL": str(tmp_path / "a b"),
        "BULLA_KEYS": str(tmp_path / "k"),
    }

    def bulla(*arguments):
        return subprocess.check_output([BULLA, *arguments], env=variables, text=True)

    variables["BULLA_DSN"] = bulla("local", "start").removesuffix("\n")
    try:
        assert bulla("local", "start") == variables["BULLA_DSN"] + "\n"
        assert (
            bulla("init") == bulla("sql", f"{CREATE}; INSERT INTO t VALUES ('a', now(), 1)") == ""
        )
        assert bulla("sql", COUNT, "--format", "csv") == "count\n1\n"
    finally:
        bulla("local", "stop")
        subprocess.run(["rm", "-rf", (tmp_path / "a b" / "server").resolve()], check=True)
