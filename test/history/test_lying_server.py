"""Every hash of every proof is corrupted in turn, and none goes unnoticed."""

from datetime import UTC, datetime, timedelta

import pyarrow
import pytest

from pgbulla import AlteredError, MissingError, VerificationError
from pgbulla.query.evidence import Evidence, RecordingSession, ReplaySession
from pgbulla.query.plan.buckets import Buckets
from pgbulla.verify.ends import ByTime, first_rows
from pgbulla.verify.summaries import partial_aggregates
from pgbulla.verify.window import Window
from support.tampering import both_kinds, tamper

pytestmark = both_kinds

START = datetime(2024, 1, 1, tzinfo=UTC)
HOUR = 3_600_000_000
# Where a hash, a commitment or a signature starts, and some other fields besides.
OFFSETS = {
    "head": [12, 40, 96, 144, 160, 192, 224, 256, 288],
    "node": [32, 72, 88, 120, 152, 184],
    "seal": [144, 160, 192],
    "summary": [0],
    "filter": [0],
    "pack": [8, -1],
}
CREATE = (
    "CREATE TABLE t (d int, ts timestamptz, k int, v int) WITH (device = 'd', time = 'ts', key ="
    " 'k', keys = 200)"
)


def ask(session, epochs):
    """An aggregate with both edges inside epochs, and the latest version of an old key."""
    with session.snapshot() as snapshot:
        table = snapshot.table("t")
        history, columns = snapshot.history(table), table.schema.payload
        first = int(START.timestamp()) * 1_000_000
        window = Window(first + epochs // 3 * HOUR + 1, first + (epochs - 1) * HOUR + 1)
        groups = partial_aggregates(history, window, columns, Buckets(None, []))
        count = sum(int(group.rows.sum()) for group in groups)
        key = pyarrow.array([epochs // 2], pyarrow.int32())
        return count, first_rows(history, Window(), columns, ByTime(-1), 1, keys=key).seqs.tolist()


def test_every_hash_for_trees_of_up_to_100_epochs(world):
    world.conn.execute(CREATE)
    # The trees of both kinds are alike, so a few serve for a packed table.
    tried, most = 0, 100 if world.storage == "rows" else 12
    with world.session() as live:
        for epochs in range(1, most + 1):
            times = [START + timedelta(hours=epochs - 1, minutes=m) for m in (0, 30)]
            world.conn.execute("INSERT INTO t SELECT 1, unnest(%s), %s, 1", [times, epochs - 1])
            evidence = Evidence()
            truth = (2 * (epochs - 1 - epochs // 3), [epochs // 2 * 2 + 1])
            assert ask(RecordingSession(live.server, live.keyring, evidence), epochs) == truth
            replay = ReplaySession(live.keyring, evidence)
            assert ask(replay, epochs) == truth
            for name, found in list(evidence.items.items()):
                for number, honest in list(found.items()):
                    for offset in OFFSETS.get(name.removeprefix("1/"), []):
                        lie = bytearray(honest)
                        lie[offset] ^= 1
                        found[number] = bytes(lie)
                        replay.forget(heads_only=True)
                        with pytest.raises(VerificationError):
                            ask(replay, epochs)
                        tried += 1
                    found[number] = honest
    assert tried > (10_000 if most == 100 else 500)


@pytest.fixture
def versions(world):
    world.create(CREATE)
    for hours, key in enumerate([7, 1, 2, 3, 4, 7, 5, 6]):
        world.insert("t", [[1, START + timedelta(hours=hours), key, hours]])
    assert world.conn.latest("t", 7)[3] == 5
    return world


@pytest.mark.parametrize(
    ("attack", "kind"),
    [
        ("DELETE FROM t WHERE seq = 5", MissingError),
        ("DELETE FROM bulla_data.nodes_1 WHERE id = bulla.node_id(0, 5, 0)", MissingError),
        (
            "UPDATE bulla_data.nodes_1 SET filter = (SELECT filter FROM bulla_data.nodes_1"
            " WHERE id = bulla.node_id(0, 7, 1)) WHERE id = bulla.node_id(0, 5, 1)",
            AlteredError,
        ),
        ("UPDATE bulla_data.nodes_1 SET filter = '' WHERE id & 63 = 2", MissingError),
        (
            "UPDATE bulla_data.nodes_1 SET node = overlay(node PLACING substr(node, 33, 8) FROM 41)"
            " WHERE id = bulla.node_id(0, 7, 2)",
            AlteredError,
        ),
    ],
)
def test_hiding_the_newest_version(versions, attack, kind):
    tamper(versions.raw, attack)
    with pytest.raises(kind):
        versions.conn.latest("t", 7)
    assert versions.audit().findings


def test_wrong_hints_cost_only_time(versions):
    versions.raw.execute("UPDATE bulla_data.nodes_1 SET min_time = 'epoch', max_time = 'epoch'")
    versions.same("SELECT sum(v) FROM t WHERE ts > '2024-01-01 02:00Z'", plan="summaries")
    versions.same("SELECT * FROM t ORDER BY ts")


@pytest.mark.parametrize(
    "answer", ["1, 'text'::text", "NULL::int, NULL::bytea", "0, '\\x00'::bytea"]
)
def test_a_prover_that_returns_nonsense(versions, answer):
    types = "text" if "text" in answer else "bytea"
    versions.raw.execute(
        "ALTER FUNCTION bulla.prove_heads RENAME TO honest; CREATE FUNCTION bulla.prove_heads(text,"
        f" text[], OUT device int, OUT seal {types}) LANGUAGE sql AS $$ SELECT {answer} $$"
    )
    with pytest.raises(AlteredError):
        versions.conn.latest("t", 7)
