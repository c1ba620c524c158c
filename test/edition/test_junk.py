"""What the SQL edition refuses, and what its writers keep out in its place."""

from contextlib import closing

import psycopg
import pytest

import pgbulla
from pgbulla.core.columnar import ColumnarWriter
from pgbulla.gateway.store import Store
from pgbulla.server.pending import Pending
from support import weather
from support.gateway import RECORD, create_fleet, stored
from support.world import World

CREATE = "CREATE TABLE other (d text, ts timestamptz, v int) WITH (device = 'd', time = 'ts', {})"
COUNT = "SELECT count(*) FROM air"


@pytest.fixture(scope="module")
def air(rented, tmp_path_factory):
    with closing(World(rented.database(), tmp_path_factory.mktemp("keys"))) as world:
        weather.fill(world, 90, "")
        yield world


@pytest.mark.parametrize(
    "statement",
    [
        *map(
            CREATE.format, ["storage = 'rows'", "equality = 'v'", "budget = 9", "signing = 'gsc'"]
        ),
        "ALTER TABLE air SET (summable = 'n')",
    ],
)
def test_the_driver_says_what_needs_the_extension(air, statement):
    with pytest.raises(pgbulla.NotSupportedError, match="needs the extension"):
        air.conn.execute(statement)
    assert list(air.conn.tables()) == ["air"]


@pytest.mark.parametrize(
    "call",
    [
        "distribute('air', '{one}')",
        "unpack('')",
        "check_sample('', '', '', '', 1)",
        "read_seal('')",
    ],
)
def test_the_server_says_what_needs_the_extension(air, call):
    with pytest.raises(psycopg.Error, match="needs the extension"):
        air.raw.execute(f"SELECT bulla.{call}")


def test_the_server_takes_only_seals_that_continue_their_devices_chain(air):
    def changed(bundle, at):
        return bundle[:at] + bytes([bundle[at] ^ 1]) + bundle[at + 1 :]

    def offer(name, *bundles):
        query = "SELECT bulla.accept_packs('air', %s, %s::bytea[], %s)"
        air.raw.execute(query, [[name] * len(bundles), list(bundles), [b""] * len(bundles)])

    with air.raw.transaction(force_rollback=True):
        query = "SELECT bundle FROM bulla.prove_bundles('air', 0, 1, 2)"
        [(second,), (third,)] = air.raw.execute(query)
        air.raw.execute(
            "DELETE FROM bulla_data.seals_1 WHERE epoch > 0; DELETE FROM bulla_data.packs_1;"
            "DELETE FROM bulla_data.nodes_1 WHERE bulla.node_epoch(id) > 0"
        )
        # The offsets are those of the epoch, first_seq, previous, owner and table.
        for error, *wrong in [
            ("epoch 1 .* out of order", "s0", third),
            ("epoch 2 .* out of order", "s0", second, second),
            *(("epoch 1 .* out of order", "s0", changed(second, at)) for at in (12, 16, 160)),
            ("epoch 2 .* out of order", "s0", changed(second, 192), third),
            *(("another device's", "s0", changed(second, at)) for at in (48, 80)),
            ("another device's", "s1", second),
            ("not enrolled", "s9", second),
            ("malformed", "s0", second[:320]),
            ("malformed", "s0", None),
        ]:
            with pytest.raises(psycopg.Error, match=error), air.raw.transaction():
                offer(*wrong)
        offer("s0", second, third)


@pytest.mark.filterwarnings("ignore::pgbulla.ForkWarning")
@pytest.mark.parametrize(("part", "at"), [("packs", -1), ("bundles", 300), ("bundles", -1)])
def test_a_writer_stores_no_epoch_that_a_fault_has_damaged(air, monkeypatch, part, at):
    def seal(writer, honest=ColumnarWriter.seal):
        honest(writer)
        damaged = bytearray(getattr(writer, part).pop())
        damaged[at] ^= 1
        getattr(writer, part).append(bytes(damaged))

    monkeypatch.setattr(ColumnarWriter, "seal", seal)
    with pytest.raises(pgbulla.OperationalError, match=r'device "s1" is .*nothing was stored'):
        air.conn.execute("INSERT INTO air (station, ts, big) VALUES ('s1', now(), 1)")
    monkeypatch.undo()
    air.same(COUNT)
    assert air.audit().findings == []


def test_a_gateway_stores_nothing_forged_or_signed_with_a_replaced_key(rented, monkeypatch):
    def refusals(sensor, frames):
        outcome = store.commit(sensor.address[:16], {sensor.address: frames})
        return " ".join(rejected.detail for rejected in outcome.rejected)

    def replace_the_key_meanwhile(*arguments, honest=Pending.bodies):
        db.execute("SELECT bulla.enrol('air', 1, %s, %s)", [other.station, bytes(32)])
        return honest(*arguments)

    dsn = rented.database()
    with psycopg.connect(dsn, autocommit=True) as db:
        sensor, other = create_fleet(db, 2, edition="sql")
        store = Store(dsn, 1 << 20, 0)
        with store.connection:
            first, *rest = sensor.epoch(3)
            forged = sensor.frame(RECORD, first[22:-5] + bytes([first[-5] ^ 1]))
            assert "records of epoch 0" in refusals(sensor, [forged, *rest])
            assert stored(db) == []
            assert refusals(sensor, [first, *rest]) == ""
            monkeypatch.setattr(Pending, "bodies", replace_the_key_meanwhile)
            assert "key has been replaced" in refusals(other, other.epoch(3))
        assert stored(db) == sensor.rows
