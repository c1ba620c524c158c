"""Three gateways and three brokers on loopback, and readers of what the last one stores."""

import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from path.network import Relays, create_boards
from spine.reference import digest, little

from pgbulla.errors import AlteredError, MissingError, RolledBackError, StaleError
from pgbulla.manifest.endorsements import Claim, Proof
from support import estate
from support.broker import temporary_broker, wait_for
from support.gateway import RECORD, Radio, running_gateway

NAMES = ("mast", "valley", "depot")
SHOWN = " > ".join(rf"{name} \[[a-z2-7]{{16}}\]" for name in NAMES)


@pytest.fixture(scope="module")
def net(each_world, tmp_path_factory):
    world, relays = each_world, Relays(tmp_path_factory.mktemp("relays"), [*NAMES, "other"])
    tables = ("honest", "skipping", "changed", "lied", "moved", "saved", "lost", "hidden")
    boards = {table: create_boards(world, table)[0] for table in tables}
    boards["skipping_in_a_batch"] = create_boards(world, "skipping_in_a_batch")[0]
    boards["unendorsed"] = create_boards(world, "unendorsed")[0]
    boards["budgeted"] = create_boards(world, "budgeted", budget=1000)[0]
    for table, board in boards.items():
        relays.require(world, table, [board], NAMES)
    boards["free"] = create_boards(world, "free")[0]
    with ExitStack() as stack:
        brokers = [stack.enter_context(temporary_broker()) for _ in NAMES]
        onward = [["--forward", broker.url] for broker in brokers[1:]] + [[]]
        gateways = [
            stack.enter_context(
                running_gateway(world.dsn, "--mqtt", broker.url, *relays.options(name), *to)
            )
            for name, broker, to in zip(NAMES, brokers, onward, strict=True)
        ]
        radios = [stack.enter_context(Radio(broker)) for broker in brokers]
        yield SimpleNamespace(
            world=world, relays=relays, gateways=gateways, radios=radios, **boards
        )


def count(net, table):
    with net.world.connect() as conn:
        return conn.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def refused(gateway, reason, send):
    before = gateway.metric("set_aside_total", reason=reason)
    send()
    wait_for(lambda: gateway.metric("set_aside_total", reason=reason) > before, reason)


def test_a_batch_hides_no_seal_from_the_last_gateway(net):
    frames = net.skipping_in_a_batch.epoch(3)
    board = net.skipping_in_a_batch
    refused(net.gateways[2], "wrong path", lambda: net.radios[2].send(board, board.batches(frames)))
    assert count(net, "skipping_in_a_batch") == 0


def test_audit_and_verdict_report_the_path(net):
    epochs = [frame for rows in (5, 0, 7) for frame in net.honest.epoch(rows)]
    net.radios[0].deliver(net.honest, net.honest.batches(epochs))
    net.radios[0].deliver(net.honest, epochs)
    cursor = net.world.conn.execute("SELECT count(*), sum(b) FROM honest")
    assert cursor.fetchall() == [(12, 66)]
    assert cursor.verdict.tables[0].paths == {"station 0": NAMES}
    assert re.search(f"1 newest seal endorsed by {SHOWN}", str(cursor.verdict))
    assert net.world.bulla("audit", "honest").out.endswith("12 records, 3 path proofs\n")
    listed = net.world.bulla("path", "list").out
    assert re.search(f"honest, 'station 0', from epoch 0: {SHOWN}", listed)


def test_a_path_under_a_budget(net):
    net.radios[0].deliver(net.budgeted, net.budgeted.epoch(3))
    assert net.world.bulla("audit", "budgeted").out.endswith("3 records, 1 path proof\n")


def test_a_device_with_no_path_passes_as_it_is(net):
    net.radios[0].deliver(net.free, net.free.epoch(3))
    cursor = net.world.conn.execute("SELECT count(*) FROM free")
    assert (cursor.fetchall(), cursor.verdict.tables[0].paths) == ([(3,)], {})


def test_a_skipped_hop_is_refused_and_loses_nothing(net):
    frames = net.skipping.epoch(4)
    for gateway, radio in zip(net.gateways[1:], net.radios[1:], strict=True):
        refused(gateway, "wrong path", lambda radio=radio: radio.send(net.skipping, frames))
    assert count(net, "skipping") == 0
    net.radios[0].deliver(net.skipping, frames)
    assert count(net, "skipping") == 4


def test_a_changed_payload_is_refused(net):
    frames = net.changed.epoch(4)
    body = frames[0][22:-4]
    forged = [net.changed.frame(RECORD, body[:-1] + bytes([body[-1] ^ 1])), *frames[1:]]
    refused(net.gateways[2], "refused", lambda: net.radios[0].send(net.changed, forged))
    assert count(net, "changed") == 0
    net.radios[0].deliver(net.changed, frames)
    assert count(net, "changed") == 4


def test_a_relay_forwards_to_a_broker_with_its_own_set_up(net):
    (board,) = create_boards(net.world, "guarded")
    net.relays.require(net.world, "guarded", [board], NAMES[:2])
    with temporary_broker() as near, temporary_broker(tls=True) as far, Radio(near) as radio:
        for name in ("relay", "gateway"):
            far.authority("issue", name)
        first = "--mqtt", near.url, "--forward", far.url, *net.relays.options("mast")
        onward = far.tls_options("relay", ("--forward-cafile", "--forward-cert", "--forward-key"))
        last = "--mqtt", far.url, *far.tls_options("gateway")
        with (
            running_gateway(net.world.dsn, *last, *net.relays.options("valley")),
            running_gateway(net.world.dsn, *first, *onward),
        ):
            radio.deliver(board, board.epoch(3))
    assert net.world.bulla("audit", "guarded").out.endswith("3 records, 1 path proof\n")


def test_old_routes_store_nothing(net):
    net.radios[0].deliver(net.moved, net.moved.epoch(2))
    net.relays.require(net.world, "moved", [net.moved], ["other"])
    frames = net.moved.epoch(2)
    refused(net.gateways[2], "refused", lambda: net.radios[0].send(net.moved, frames))
    assert count(net, "moved") == 2
    with temporary_broker() as broker, Radio(broker) as radio:
        with running_gateway(net.world.dsn, "--mqtt", broker.url, *net.relays.options("other")):
            radio.deliver(net.moved, frames)
        assert net.world.bulla("path", "clear", "moved", "station 0").status == 0
        with running_gateway(net.world.dsn, "--mqtt", broker.url):
            radio.deliver(net.moved, net.moved.epoch(2))
    assert net.world.bulla("audit", "moved").out.endswith("6 records, 2 path proofs\n")


def test_a_lying_server(net):
    world, keys = net.world, net.relays.keys
    net.radios[0].deliver(net.lied, [*net.lied.epoch(2), *net.lied.epoch(2)])
    with world.session() as session, session.snapshot() as snapshot:
        table = snapshot.table("lied")
    own = f"table_id = {table.id}"
    query = f"SELECT proof FROM bulla_data.path_proofs WHERE {own} ORDER BY epoch"
    first, second = (proof for (proof,) in world.raw.execute(query))

    def by(*names):
        claim = Claim(table.roster[0].path(1), net.lied.hash, Proof.start(0))
        for name in names:
            claim = claim._replace(proof=keys[name].endorse(claim))
        return bytes(claim.proof)

    def store(epoch, proof):
        update = f"UPDATE bulla_data.path_proofs SET proof = %s WHERE {own} AND epoch = %s"
        world.raw.execute(update, [proof, epoch])

    for lie in (first, by("mast", "valley"), by("mast", "other", "depot"), b"", second + b"0"):
        store(1, lie)
        with pytest.raises(AlteredError, match="epoch 1: the proof"):
            count(net, "lied")
    store(1, second)
    store(0, second)
    ran = world.bulla("audit", "lied")
    assert ran.status == 3 and "epoch 0: the proof is not that of the path" in ran.err
    world.raw.execute(f"DELETE FROM bulla_data.path_proofs WHERE {own}")
    with pytest.raises(MissingError, match="no proof of the path"):
        count(net, "lied")
    assert world.bulla("audit", "lied").out.startswith("2 problems")


def test_a_saved_proof_has_the_path(net, tmp_path):
    world, file = net.world, tmp_path / "proof"
    net.radios[0].deliver(net.saved, net.saved.epoch(3))
    assert world.bulla("sql", "SELECT sum(b) FROM saved", "--proof", file).status == 0
    ran = world.bulla("verify", file)
    assert ran.status == 0 and re.search(f"endorsed by {SHOWN}", ran.err)
    file.write_text(file.read_text().replace("/path", "/other"))
    ran = world.bulla("verify", file)
    assert ran.status == 3 and "no proof of the path" in ran.err


def test_an_epoch_whose_proof_is_lost_can_be_given_up(net):
    world = net.world
    net.radios[0].deliver(net.lost, [*net.lost.epoch(2), *net.lost.epoch(3)])
    own = f"table_id = {world.conn.tables()['lost'].id}"
    world.raw.execute(f"DELETE FROM bulla_data.path_proofs WHERE {own} AND epoch = 1")
    assert world.bulla("device", "retire", "lost", "station 0").status == 3
    assert world.bulla("exclude", "lost", "station 0", "--epochs=1", "--reason=disk").status == 0
    assert world.bulla("device", "retire", "lost", "station 0").status == 0
    cursor = world.conn.execute("SELECT count(*) FROM lost")
    assert (cursor.fetchall(), cursor.verdict.tables[0].paths) == ([(2,)], {"station 0": NAMES})
    assert world.bulla("audit", "lost").status == 0


def test_giving_up_an_epoch_vouches_for_none_before_it(net, tmp_path):
    world, board = net.world, net.unendorsed
    id = world.conn.tables()["unendorsed"].id
    seals = f"bulla_data.seals_{id}"
    net.radios[0].deliver(board, [*board.epoch(1), *board.epoch(2)])
    world.raw.execute("UPDATE bulla_data.paths SET path = NULL WHERE table_id = %s", [id])
    net.radios[0].deliver(board, [*board.epoch(9), *board.epoch(0)])
    give_up = "exclude", "unendorsed", "station 0", "--reason=no proof"
    assert world.bulla(*give_up, "--epochs=3").status == 0
    with pytest.raises(MissingError, match="epoch 2: there is no proof"):
        count(net, "unendorsed")
    assert world.bulla(*give_up, "--epochs=2").status == 0
    assert count(net, "unendorsed") == 3
    with pytest.raises(StaleError, match="proves no freshness"):
        world.conn.execute("SELECT count(*) FROM unendorsed", max_staleness="100 years")
    file = tmp_path / "proof"
    assert world.bulla("sql", "SELECT count(*) FROM unendorsed", "--proof", file).status == 0
    assert re.search(f"endorsed by {SHOWN}", world.bulla("verify", file).err)

    first, kept = (
        seal for (seal,) in world.raw.execute(f"SELECT seal FROM {seals} ORDER BY epoch LIMIT 2")
    )
    path = world.conn.tables()["unendorsed"].roster[0].path(1)
    of_another_device = kept[:8] + b"\1" + kept[9:]
    # Histories of one epoch and of two each have one peak, so either count fits this one.
    peak = f"SELECT node FROM bulla_data.nodes_{id} WHERE id = bulla.node_id(0, 1, 1)"
    root = digest(3, little(1, 4) + digest(2, world.raw.execute(peak).fetchone()[0]))
    of_another_epoch = first[:224] + root + board.key.sign(digest(5, first[:224] + root))
    for lie in (first, of_another_device, of_another_epoch, kept[:224] + first[224:], b"\1"):
        # Relays endorse any history root that some device of their path has signed.
        claim = Claim(path, digest(5, lie[:256]), Proof.start(0))
        for name in NAMES:
            claim = claim._replace(proof=net.relays.keys[name].endorse(claim))
        world.raw.execute(f"UPDATE {seals} SET seal = %s WHERE epoch = 1", [lie])
        update = "UPDATE bulla_data.path_proofs SET proof = %s WHERE table_id = %s AND epoch = 1"
        world.raw.execute(update, [bytes(claim.proof), id])
        with pytest.raises(AlteredError, match="epoch 1: the seal"):
            count(net, "unendorsed")
    world.raw.execute(f"DELETE FROM {seals} WHERE epoch = 1")
    with pytest.raises(MissingError, match="epoch 1: the seal is not there"):
        count(net, "unendorsed")


def test_a_seal_that_is_hidden_while_the_path_changes(net, tmp_path):
    world, seals = net.world, f"bulla_data.seals_{net.world.conn.tables()['hidden'].id}"
    net.radios[0].deliver(net.hidden, [*net.hidden.epoch(1), *net.hidden.epoch(1)])
    owner, newcomer = (estate.copy_keys(world, tmp_path / name) for name in "ab")
    world.conn.execute("SELECT count(*) FROM hidden")
    world.raw.execute(
        f"CREATE TEMP TABLE kept AS TABLE {seals}; DELETE FROM {seals} WHERE epoch = 1"
    )
    via = "--via", net.relays.directory / "other.relay"
    assert world.bulla("path", "set", "hidden", "station 0", *via, "--keys", owner).status == 0

    world.raw.execute(f"DELETE FROM {seals}")
    with world.connect(keys=newcomer) as conn, pytest.raises(RolledBackError):
        conn.execute("SELECT count(*) FROM hidden")
    world.raw.execute(f"SET session_replication_role = replica; INSERT INTO {seals} TABLE kept")
    world.raw.execute("RESET session_replication_role")
    with pytest.raises(AlteredError, match="not that of the path other"):
        world.conn.execute("SELECT count(*) FROM hidden")


def test_what_the_owner_is_refused(net, tmp_path):
    world, mast = net.world, net.relays.directory / "mast.relay"
    rogue = json.loads((net.relays.directory / "other.relay").read_text())
    rogue["relay"][1] = net.relays.keys["valley"].relay.key.hex()
    (tmp_path / "rogue").write_text(json.dumps(rogue))
    world.conn.execute("INSERT INTO free VALUES ('desk', now(), 1, 2, 3, 4)")
    for device, via, message in (
        ("station 0", [mast, tmp_path / "rogue"], "does not prove that it holds its key"),
        ("station 0", [mast, mast], "one relay twice"),
        ("station 0", [mast.with_suffix(".key")], "is not a relay file"),
        ("nobody", [mast], 'no device "nobody"'),
        ("desk", [mast], "only a board"),
    ):
        ran = world.bulla("path", "set", "free", device, "--via", *via)
        assert ran.status == 1 and message in ran.err
    assert "exists" in world.bulla("path", "keygen", "mast", "--directory", mast.parent).err
    assert world.bulla("gateway", "--mqtt", "mqtt://127.0.0.1", "--routes", mast).status == 2
