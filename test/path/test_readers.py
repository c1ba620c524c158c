"""What a query checks of the paths of the epochs that it reads, and what its verdict admits."""

import json
import shutil
from types import SimpleNamespace

import pytest
from path.network import Relays, create_boards

from pgbulla.errors import AlteredError, MissingError
from pgbulla.manifest.paths import Relay, alike
from pgbulla.server.connection import Server
from support.broker import temporary_broker
from support.gateway import Radio, running_gateway

READS = (
    "SELECT * FROM {}",
    "SELECT * FROM {} ORDER BY ts DESC LIMIT 1",
    "SELECT * FROM {} TABLESAMPLE BERNOULLI (90)",
    "SELECT sum(a * b) FROM {}",
)


@pytest.fixture(scope="module")
def net(each_world, tmp_path_factory):
    """Each table has epochs of 4, 5 and 0 records. In three, only the last took the path."""
    world, relays = each_world, Relays(tmp_path_factory.mktemp("relays"), ["mast"])
    tables = ("taken", "swapped", "bypassed", "cleared", "indexed", "late", "plain")
    boards = {table: create_boards(world, table, rows=table == "indexed")[0] for table in tables}
    for table in tables[:5]:
        relays.require(world, table, [boards[table]], ["mast"])
    own = {table: f"table_id = {world.conn.tables()[table].id}" for table in tables}
    with temporary_broker() as broker, Radio(broker) as radio:

        def deliver(table, *sizes):
            radio.deliver(boards[table], [f for rows in sizes for f in boards[table].epoch(rows)])

        world.raw.execute("UPDATE bulla_data.paths SET path = NULL")
        with running_gateway(world.dsn, "--mqtt", broker.url):
            for table in tables[2:]:
                deliver(table, 4, 5)
        relays.require(world, "late", [boards["late"]], ["mast"])
        path = world.conn.tables()["taken"].roster[0].path(0)
        world.raw.execute("UPDATE bulla_data.paths SET path = %s", [path.hash])
        with running_gateway(world.dsn, "--mqtt", broker.url, *relays.options("mast")):
            for table in tables:
                deliver(table, *((4, 5, 0) if table in tables[:2] else (0,)))
    return SimpleNamespace(world=world, relays=relays, own=own, path=path)


def verdict(net, query):
    with net.world.connect() as conn:
        return conn.execute(query).verdict


@pytest.mark.parametrize("query", READS)
def test_a_heartbeat_vouches_for_no_other_epoch(net, query):
    with pytest.raises(MissingError, match=r"epoch [01]: there is no proof of the path"):
        verdict(net, query.format("bypassed"))
    assert f" read endorsed by {net.path}" in str(verdict(net, query.format("taken")))


def test_the_verdict_counts_what_was_checked(net):
    whole = verdict(net, "SELECT * FROM taken")
    assert str(whole).endswith(f"1 newest seal and 2 epochs read endorsed by {net.path}")
    [relay] = net.path.relays
    assert whole.as_json()["tables"][0]["endorsements"] == {
        "checked": [{"relays": [["mast", relay.fingerprint]], "epochs": 2}],
        "unchecked": {},
        "without_path": 0,
    }
    assert str(verdict(net, "SELECT * FROM late")).endswith(
        f"1 newest seal endorsed by {net.path}, 2 epochs read had no path"
    )
    assert "path" not in str(verdict(net, "SELECT * FROM plain"))


@pytest.mark.parametrize("query", ["SELECT count(*) FROM {}", "SELECT sum(b) FROM {}"])
def test_summaries_say_what_they_leave_unchecked(net, query):
    text = str(verdict(net, query.format("bypassed")))
    assert text.endswith("path not checked for 2 epochs behind summaries")
    assert str(verdict(net, query.format("late"))).endswith("2 epochs read had no path")


def test_terms_say_that_they_leave_the_path_unchecked(net):
    net.world.conn.execute("ALTER TABLE indexed SET (equality = 'b')")
    with net.world.connect(verify="authentic") as conn:
        cursor = conn.execute("SELECT c FROM indexed WHERE b = 3")
        assert cursor.fetchall() == [(6,)]
    assert str(cursor.verdict).endswith("path not checked for what terms found")


def test_the_proof_of_another_epoch_is_refused_even_after_a_true_one(net):
    net.world.conn.execute("SELECT * FROM swapped")
    own = net.own["swapped"]
    net.world.raw.execute(
        "UPDATE bulla_data.path_proofs SET proof = (SELECT proof FROM bulla_data.path_proofs"
        f" WHERE {own} AND epoch = 1) WHERE {own} AND epoch = 0"
    )
    with pytest.raises(AlteredError, match="epoch 0: the proof is not that of the path"):
        net.world.conn.execute("SELECT * FROM swapped")


def test_the_cache_does_not_vouch_for_a_path_that_came_later(net, tmp_path):
    """The server hides two epochs from the owner, so the path covers what a reader has cached."""
    world, [board] = net.world, create_boards(net.world, "cached")
    seals = f"bulla_data.seals_{world.conn.tables()['cached'].id}"
    keys = shutil.copytree(world.keys, tmp_path / "reader")
    with (
        temporary_broker() as broker,
        Radio(broker) as radio,
        world.connect(keys=keys, cache=1 << 20) as reader,
    ):
        with running_gateway(world.dsn, "--mqtt", broker.url):
            radio.deliver(board, [*board.epoch(4), *board.epoch(5)])
        reader.execute("TABLE cached")
        world.raw.execute(f"CREATE TABLE hidden AS TABLE {seals}; DELETE FROM {seals}")
        net.relays.require(world, "cached", [board], ["mast"])
        world.raw.execute(
            f"SET LOCAL session_replication_role = replica; INSERT INTO {seals} TABLE hidden"
        )
        with running_gateway(world.dsn, "--mqtt", broker.url, *net.relays.options("mast")):
            radio.deliver(board, board.epoch(0))
        with pytest.raises(MissingError, match="epoch 0: there is no proof of the path"):
            reader.execute("TABLE cached")


def test_proofs_come_with_their_epochs(net, monkeypatch):
    asked, rows = [], Server.rows
    monkeypatch.setattr(Server, "rows", lambda self, *a: (asked.append(a[0]), rows(self, *a))[1])
    trips = {}
    for table in ("taken", "plain") * 2:
        asked.clear()
        net.world.conn.execute(f"SELECT * FROM {table}")
        trips[table] = len(asked), sum("prove_paths" in str(query) for query in asked)
    assert trips == {"taken": (trips["plain"][0], 1), "plain": (trips["plain"][0], 0)}


def test_a_saved_proof_has_each_epochs_path_proof(net, tmp_path):
    world, file = net.world, tmp_path / "proof"
    assert world.bulla("sql", "SELECT * FROM taken", "--proof", file).status == 0
    assert "2 epochs read endorsed by" in world.bulla("verify", file).err
    stored = json.loads(file.read_text())
    [proofs] = (found for kind, found in stored["items"].items() if kind.endswith("/path_proof"))
    del proofs["0"]
    file.write_text(json.dumps(stored))
    ran = world.bulla("verify", file)
    assert ran.status == 3 and "epoch 0: there is no proof of the path" in ran.err


def test_clearing_a_path_warns_of_what_it_pins(net):
    ran = net.world.bulla("path", "clear", "cleared", "station 0")
    assert ran.status == 0 and "warning: 2 epochs" in ran.err and "epoch 0: there is no" in ran.err
    with pytest.raises(MissingError, match="epoch 0"):
        verdict(net, "SELECT * FROM cleared")
    give_up = "exclude", "cleared", "station 0", "--epochs=0-1", "--reason=bypassed"
    assert net.world.bulla(*give_up).status == 0
    assert verdict(net, "SELECT * FROM cleared").level == "complete"
    assert "warning" not in net.world.bulla("path", "clear", "late", "station 0").err


def test_a_relay_cannot_pass_for_another(net, tmp_path):
    world, [mast] = net.world, net.path.relays
    assert str(mast) == f"mast [{mast.fingerprint}]"
    create_boards(world, "named")
    for name, shown in (("m\u0430st", r"m\u0430st"), ("rnast", "rnast"), ("mast", "mast")):
        made = world.bulla("path", "keygen", name, "--directory", tmp_path).err
        ran = world.bulla("path", "set", "named", "station 0", "--via", tmp_path / f"{name}.relay")
        relay = world.conn.tables()["named"].roster[0].path(0).relays[0]
        for text in (made, ran.err, world.bulla("path", "list").out):
            assert f"{shown} [{relay.fingerprint}]" in text
        assert f"warning: {relay} could be taken for {mast}" in ran.err
    file = (tmp_path / "rnast.relay").rename(tmp_path / "valley.relay")
    ran = world.bulla("path", "set", "named", "station 0", "--via", file)
    assert "valley.relay calls itself rnast" in ran.err


def test_which_names_are_alike():
    for one, other in (
        ("depot", "DEP0T"),
        ("val1ey", "valIey"),
        ("cafe", "caf\xe9"),
        ("a-b", "a_b"),
    ):
        assert alike(one, other) and alike(other, one)
    for one, other in (("mast1", "mast2"), ("\u5317\u4eac", "\u4e0a\u6d77"), ("mast", "masts")):
        assert not alike(one, other)
    assert str(Relay("a\x1b[2J", b"", b"")).startswith(r"a\x1b[2J [")
