"""A server that sends too much is hung up on, and an honest one never is."""

import contextlib
import socket
import struct
import tempfile
import threading

import pytest

from pgbulla import AlteredError, NotSupportedError
from pgbulla.manifest import state as manifest
from pgbulla.read import session
from pgbulla.server import proofs, replies
from pgbulla.server.connection import Server
from pgbulla.server.replies import ReplyTooLargeError
from support import with_extension

MIB = 1 << 20
TERMS = with_extension(", equality = 'k', ordered = 'v', summable = 'v'")
TABLES = f"""
    CREATE TABLE air (d text, ts timestamptz, k int, v int) WITH (device = 'd', time = 'ts',
        key = 'k', keys = 500{TERMS});
    CREATE TABLE notes (d text, ts timestamptz, note text) WITH (device = 'd', time = 'ts');
    CREATE TABLE dense (d text, ts timestamptz, k int, v int) WITH (device = 'd', time = 'ts');
    INSERT INTO air SELECT d, timestamptz '2024-01-01Z' + i * interval '15 min', i, i * 7 % 90
    FROM generate_series(1, 20) d, generate_series(0, 99) i;
    INSERT INTO dense SELECT * FROM air WHERE ts < '2024-01-01 12:00Z'
"""


def message(kind, body=b""):
    return kind + struct.pack("!I", len(body) + 4) + body


COLUMN = message(b"T", b"\0\1a\0" + struct.pack("!IHIhiH", 0, 0, 17, -1, -1, 1))
ROW = message(b"D", struct.pack("!HI", 1, 1000) + bytes(1000))
FLOODS = {
    "rows": (COLUMN, ROW),
    "one value": (COLUMN + b"D" + struct.pack("!IHI", 900 * MIB + 10, 1, 900 * MIB), b"\0"),
    "results": (b"", COLUMN + ROW + message(b"C", b"SELECT 1\0")),
    "notices": (b"", message(b"N", b"M" + b"x" * 1000 + b"\0\0")),
    "notifications": (b"", message(b"A", bytes(4) + b"channel\0" + b"x" * 1000 + b"\0")),
}


@contextlib.contextmanager
def flooding(family, start, repeated):
    """The DSN of something that logs a client in, and then answers with up to 512 MiB."""

    def serve():
        client, _ = listener.accept()
        with client, contextlib.suppress(ConnectionError):
            client.recv(4096)
            client.sendall(message(b"R", bytes(4)) + message(b"Z", b"I"))
            client.recv(4096)
            client.sendall(start)
            for _ in range(8192):
                client.sendall(repeated * (65536 // len(repeated)))

    with tempfile.TemporaryDirectory() as directory, socket.socket(family) as listener:
        tcp = family == socket.AF_INET
        listener.bind(("127.0.0.1", 0) if tcp else f"{directory}/.s.PGSQL.1")
        listener.listen()
        host, port = listener.getsockname() if tcp else (directory, 1)
        (thread := threading.Thread(target=serve, daemon=True)).start()
        yield f"host={host} port={port} sslmode=disable gssencmode=disable"
        thread.join()


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX], ids=["tcp", "unix"])
@pytest.mark.parametrize("flood", FLOODS)
def test_floods(family, flood, monkeypatch):
    monkeypatch.setattr(replies, "ALLOWANCE", MIB)
    with flooding(family, *FLOODS[flood]) as dsn, contextlib.closing(Server.connect(dsn)) as server:
        with pytest.raises(ReplyTooLargeError, match="1,048,576 bytes"):
            server.connection.execute("COMMIT")
        assert server.connection.closed


@pytest.fixture(scope="module")
def fleet(shared_world):
    """The older half of `dense` is packs of records, and the newer half is columnar."""
    shared_world.conn.execute(TABLES)
    shared_world.conn.execute("ALTER TABLE dense SET (storage = 'packed')")
    shared_world.conn.execute("INSERT INTO dense SELECT * FROM air WHERE ts >= '2024-01-01 12:00Z'")
    return shared_world


@contextlib.contextmanager
def lying(world, name, body):
    """Puts another query in a prover's place."""
    signature = "pg_get_function_arguments(%(f)s::regproc), pg_get_function_result(%(f)s::regproc)"
    [(arguments, result)] = world.raw.execute(f"SELECT {signature}", {"f": f"bulla.{name}"})
    world.raw.execute(
        f"ALTER FUNCTION bulla.{name} RENAME TO honest; CREATE FUNCTION bulla.{name}({arguments})"
        f" RETURNS {result} LANGUAGE sql STABLE AS $$ {body} $$"
    )
    try:
        yield
    finally:
        world.raw.execute(
            f"DROP FUNCTION bulla.{name}; ALTER FUNCTION bulla.honest RENAME TO {name}"
        )


JUNK, ENDLESS = "repeat('x', 10000)::bytea", "generate_series(1, 1e15::bigint)"


@pytest.mark.parametrize(
    ("prover", "body", "query"),
    [
        ("prove_heads", f"'1', 0, {ENDLESS}, now(), {JUNK}", "SELECT count(*) FROM air"),
        ("prove_parts", f"{ENDLESS}, {JUNK}, {JUNK}, {JUNK}", "SELECT sum(v) FROM air"),
        pytest.param(
            "prove_epochs",
            f"{ENDLESS}, {JUNK}, {JUNK}",
            "SELECT * FROM air WHERE d = '1'",
            marks=pytest.mark.extension,
        ),
        ("prove_blocks", f"{ENDLESS}, {JUNK}, {JUNK}", "SELECT v FROM dense WHERE d = '1'"),
        pytest.param(
            "prove_runs",
            f"(0 * {ENDLESS})::int, {JUNK}, {JUNK}",
            "SELECT * FROM air WHERE k = 1",
            marks=pytest.mark.extension,
        ),
    ],
    ids=lambda value: value if value.startswith("prove") else "",
)
def test_a_prover_that_never_ends(fleet, prover, body, query):
    with lying(fleet, prover, f"SELECT {body}"):
        ran = fleet.bulla("sql", query, "--verify", "authentic")
    assert (ran.status, ran.out) == (1, "")
    # The signed counts of so small a table add little to the allowance.
    assert "reply is longer than the 33," in ran.err


@pytest.mark.parametrize(
    ("prover", "table"),
    [pytest.param("prove_epochs", "air", marks=pytest.mark.extension), ("prove_blocks", "dense")],
)
def test_a_request_for_many_batches_is_bounded_too(fleet, monkeypatch, prover, table):
    monkeypatch.setattr("pgbulla.read.packs._FIRST_BATCH_ROWS", 20)
    with lying(fleet, prover, f"SELECT {ENDLESS}, {JUNK}, repeat('x', 9000000)::bytea"):
        ran = fleet.bulla("sql", f"SELECT * FROM {table} WHERE d = '1' AND ts < '2024-01-01 8:00Z'")
    assert (ran.status, ran.out) in ((1, ""), (3, ""))


@pytest.mark.parametrize("table", ["air", "dense"])
def test_a_seal_that_claims_every_epoch(fleet, table):
    """Its counts are not believed before its signature is."""
    seal = "overlay(seal PLACING '\\xfeffffff' FROM 13)"
    body = f"SELECT name, device, epochs, sealed_at, {seal} FROM bulla.honest($1, $2)"
    with lying(fleet, "prove_heads", body):
        ran = fleet.bulla("sql", f"SELECT count(*) FROM {table}")
    assert (ran.status, ran.out) == (3, "")


@pytest.mark.extension
def test_signed_counts_cover_every_honest_reply(fleet, monkeypatch):
    """The allowance would hide an estimate that fails only on a large table."""
    rows, large = Server.rows, []

    def measured(server, query, params=()):
        found = rows(server, query, params)
        size = sum(7 + sum(4 + (len(v) if type(v) is bytes else 8) for v in row) for row in found)
        if size > 500:
            assert size <= replies.longest_reply() - replies.ALLOWANCE, query
            large.append(query)
        return found

    monkeypatch.setattr(Server, "rows", measured)
    with fleet.connect(verify="authentic") as conn:
        for query in [
            "SELECT * FROM air",
            "SELECT * FROM dense",
            "SELECT v FROM dense",
            "SELECT * FROM air TABLESAMPLE BERNOULLI (50)",
            "SELECT d, avg(v) FROM air WHERE ts > '2024-01-01 03:10' GROUP BY 1",
            "SELECT DISTINCT ON (d) * FROM air WHERE k = 3 ORDER BY d, ts DESC",
            "SELECT * FROM air WHERE k = 3",
            "SELECT * FROM air ORDER BY v LIMIT 50",
            "SELECT k, sum(v), max(v) FROM air GROUP BY 1",
        ]:
            assert conn.execute(query).fetchall()
    assert not fleet.audit().findings
    provers = ["heads", "nodes", "parts", "epochs", "blocks", "sample", "bundles", "runs"]
    for asked in [*(f"prove_{name}" for name in provers), "padded_sum", "bulla.pack"]:
        assert any(asked in query for query in large), asked


def test_an_honest_reply_may_pass_the_allowance(fleet, monkeypatch):
    monkeypatch.setattr(replies, "ALLOWANCE", 4096)
    fleet.conn.execute("INSERT INTO notes SELECT 'a', now(), repeat('x', 1000000) FROM air LIMIT 4")
    assert fleet.conn.execute("SELECT sum(length(note)) FROM notes").fetchall() == [(4_000_000,)]


def test_the_manifest_comes_in_checked_pages(fleet, monkeypatch):
    for module in (proofs, session):
        monkeypatch.setattr(module, "PAGE_BYTES", 300)
    with fleet.session() as fresh, fresh.snapshot() as snapshot:
        [(count,)] = fleet.raw.execute("SELECT count(*) FROM bulla_data.manifest")
        assert len(fresh.entries(0)) < len(snapshot.manifest.hashes) == count


@pytest.mark.parametrize(
    ("size", "count", "error"),
    # libpq may read the whole of one row before the driver can look.
    [(MIB, 200, AlteredError), (40 * MIB, 1, (ReplyTooLargeError, AlteredError))],
)
def test_a_huge_manifest(fleet, monkeypatch, size, count, error):
    monkeypatch.setattr(replies, "ALLOWANCE", MIB)
    monkeypatch.setattr(proofs, "MAX_ENTRY", MIB)
    fleet.raw.execute(
        f"ALTER TABLE bulla_data.manifest RENAME TO honest; CREATE VIEW bulla_data.manifest AS"
        f" SELECT serial, repeat(repeat('x', 1024), {size >> 10})::bytea AS entry"
        f" FROM generate_series(0, {count - 1}) serial"
    )
    try:
        with pytest.raises(error), fleet.session() as fresh, fresh.snapshot():
            pass
    finally:
        fleet.raw.execute(
            "DROP VIEW bulla_data.manifest; ALTER TABLE bulla_data.honest RENAME TO manifest"
        )


def test_an_entry_that_readers_would_refuse_is_not_written(fleet, monkeypatch):
    monkeypatch.setattr(manifest, "MAX_ENTRY", 2000)
    with pytest.raises(NotSupportedError, match="fewer devices"):
        fleet.conn.execute("INSERT INTO notes SELECT i, now(), '' FROM generate_series(1, 50) i")
    assert fleet.conn.execute("SELECT FROM notes WHERE d = '1'").fetchall() == []
