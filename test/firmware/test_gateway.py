"""The gateway between Mosquitto or a serial line and PostgreSQL, frame by frame."""

import os
import select
import struct
import sys
import tty
import uuid
from types import SimpleNamespace

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pgbulla import cli
from support.broker import free_port, temporary_broker, wait_for
from support.gateway import (
    ACK,
    ANSWER,
    NODE,
    RECORD,
    SEAL,
    START,
    Radio,
    Sensor,
    create_fleet,
    framed,
    running_gateway,
    stored,
    term,
)
from support.servers import temporary_database

LIMIT = 32 << 20


@pytest.fixture(scope="module")
def site(server):
    with (
        temporary_database(server) as dsn,
        psycopg.connect(dsn, autocommit=True) as db,
        temporary_broker() as broker,
    ):
        create_fleet(db, 0, "unused", 0)
        with (
            running_gateway(dsn, "--mqtt", broker.url, "--pending-limit", 32) as gateway,
            Radio(broker) as radio,
        ):
            yield SimpleNamespace(dsn=dsn, db=db, gateway=gateway, radio=radio, tables=0)


@pytest.fixture(params=[pytest.param("rows", marks=pytest.mark.extension), "packed"])
def air(site, request):
    """A new table of two sensors on the running gateway."""
    site.tables += 1
    site.table = f"air_{site.tables}"
    site.sensor, site.other = create_fleet(
        site.db, 2, site.table, site.tables, storage=request.param
    )
    return site


def set_aside(air, count=1, source=None):
    def rows():
        found = air.db.execute(
            "SELECT reason, detail, frame FROM bulla_data.set_aside WHERE source = %s ORDER BY id",
            [source or air.sensor.name],
        ).fetchall()
        return len(found) >= count and found

    return wait_for(rows, "frames to be set aside")


def pending_bytes(air):
    return air.db.execute("SELECT bulla.pending_bytes(%s, 0)", [air.tables]).fetchone()[0]


def junk(sensor, seq, size=40, time=START, terms=b""):
    return sensor.frame(RECORD, struct.pack("<IQqI", 0, seq, time, size) + bytes(size) + terms)


def test_records_reach_the_table_only_with_their_seal(air):
    sensor, radio = air.sensor, air.radio
    radio.send(sensor, [sensor.record() for _ in range(5)])
    assert radio.ack(sensor, [5]) == (5, 0, bytes(32))
    assert stored(air.db, air.table) == []
    radio.deliver(sensor, sensor.seal())
    assert stored(air.db, air.table) == sensor.rows
    assert pending_bytes(air) == 0
    assert air.gateway.metric("records_total", table=air.table) == 5
    assert air.gateway.metric("epochs_total", table=air.table) == 1


def test_epochs_and_heartbeats_wait_for_their_predecessors(air):
    sensor, radio = air.sensor, air.radio
    first, *rest = (frame for size in (3, 0, 4, 1, 0, 0, 2, 5) for frame in sensor.epoch(size))
    radio.send(sensor, reversed(rest))
    assert radio.ack(sensor) == (0, 0, bytes(32))
    radio.deliver(sensor, [first])
    assert stored(air.db, air.table) == sensor.rows


def test_repeats_are_acknowledged_and_stored_once(air):
    frames = air.sensor.epoch(4)
    air.radio.deliver(air.sensor, frames * 2)
    air.radio.deliver(air.sensor, frames[:1])
    air.radio.deliver(air.sensor, frames[-1:])
    assert stored(air.db, air.table) == air.sensor.rows
    assert pending_bytes(air) == 0


@pytest.mark.parametrize("kind", [RECORD, NODE])
def test_junk_is_refused_by_the_seal_and_displaced_by_a_resend(air, kind):
    sensor, radio = air.sensor, air.radio
    *frames, seal = sensor.epoch(3)
    impostor = Sensor(uuid.UUID(bytes=sensor.address[:16]), 0, bytes(32)).epoch(3)
    radio.send(sensor, [*frames, next(frame for frame in impostor if frame[1] == kind), seal])
    assert [(reason, frame) for reason, _, frame in set_aside(air)] == [("refused", seal)]
    assert stored(air.db, air.table) == []
    radio.deliver(sensor, [*frames, seal])
    assert stored(air.db, air.table) == sensor.rows


def test_a_forged_seal_does_not_displace_the_true_one(air):
    sensor = air.sensor
    first, *rest = sensor.epoch(3)
    forged = Sensor(uuid.UUID(bytes=sensor.address[:16]), 0, bytes(32)).epoch(3)[-1]
    air.radio.deliver(sensor, [*rest, forged, first])
    assert set_aside(air)[0][0] == "bad signature"


def test_a_second_history_under_the_same_key_is_a_fork(air):
    air.radio.deliver(air.sensor, air.sensor.epoch(2))
    twin = Sensor(uuid.UUID(bytes=air.sensor.address[:16]), 0)
    air.radio.send(twin, twin.epoch(2))
    assert set_aside(air)[0][0] == "fork"
    air.radio.send(twin, twin.epoch(1))
    assert set_aside(air, 2)[1][0] == "refused"
    assert stored(air.db, air.table) == air.sensor.rows


def test_a_bad_frame_is_set_aside_with_its_reason_and_costs_no_other(air):
    sensor = air.sensor
    good = sensor.epoch(20)
    node, seal = good[-2][22:-4], good[-1][22:-4]
    bad = {
        b"": "malformed",
        b"hello": "malformed",
        good[0][:-1] + bytes([good[0][-1] ^ 1]): "corrupt",
        framed(RECORD, sensor.address, good[0][22:-4], version=2): "unsupported",
        sensor.frame(ACK, bytes(48)): "unsupported",
        sensor.frame(RECORD, b"short"): "malformed",
        sensor.frame(RECORD, good[0][22:-5]): "malformed",
        junk(sensor, 1 << 63): "malformed",
        junk(sensor, 0, size=3): "malformed",
        junk(sensor, 0, time=1 << 62): "malformed",
        junk(sensor, 0, terms=b"\1"): "malformed",
        junk(sensor, 0, terms=term(1, 3, b"too short")): "malformed",
        junk(sensor, 1 << 40): "too far ahead",
        sensor.frame(NODE, node[:-1]): "malformed",
        sensor.frame(NODE, node + b"\0"): "malformed",
        sensor.frame(NODE, node[:1] + b"\3" + node[2:]): "malformed",
        sensor.frame(SEAL, seal[:-1]): "malformed",
        sensor.frame(SEAL, b"\x09" + seal[1:]): "unsupported",
        sensor.frame(ANSWER, b"?"): "malformed",
        air.other.record(): "wrong topic",
    }
    before = air.gateway.metric("set_aside_total", reason="wrong topic")
    air.radio.deliver(
        sensor, [*(f for pair in zip(good, bad, strict=False) for f in pair), *good[20:]]
    )
    assert {frame: reason for reason, _, frame in set_aside(air, len(bad))} == bad
    assert stored(air.db, air.table) == sensor.rows
    assert air.gateway.metric("set_aside_total", reason="wrong topic") == before + 1
    air.gateway.wait_for_log("(wrong topic)")


@pytest.mark.parametrize("number", [2, 2**32 - 1, None])
def test_strangers_are_set_aside(air, number):
    table = uuid.UUID(bytes=air.sensor.address[:16]) if number else uuid.uuid4()
    stranger = Sensor(table, number or 0)
    air.radio.send(stranger, stranger.epoch(1))
    assert {row[0] for row in set_aside(air, 3, stranger.name)} == {"unknown device"}


def test_a_retired_device_adds_nothing(air):
    sensor = air.sensor
    air.radio.deliver(sensor, sensor.epoch(2))
    air.radio.send(sensor, [sensor.record()])
    air.radio.ack(sensor, [3])
    air.db.execute("SELECT bulla.enrol(%s, 0, %s, NULL)", [air.table, sensor.station])
    air.radio.send(sensor, sensor.seal())
    assert {row[0] for row in set_aside(air, 3)} == {"retired"}
    assert stored(air.db, air.table) == sensor.rows[:2]
    assert pending_bytes(air) == 0


def test_a_dropped_table_leaves_nothing_pending(air):
    air.radio.send(air.sensor, [air.sensor.record()])
    air.radio.ack(air.sensor, [1])
    air.db.execute("SELECT bulla.sweep_pending()")
    assert pending_bytes(air) > 0
    air.db.execute("SELECT bulla.drop_table(%s), bulla.sweep_pending()", [air.table])
    assert pending_bytes(air) == 0


def charge(air, size):
    """Stands for so many bytes of earlier traffic."""
    air.radio.send(air.sensor, [junk(air.sensor, 0)])
    air.radio.ack(air.sensor, [1])
    query = "UPDATE bulla_data.pending SET charged = charged + %s WHERE table_id = %s"
    air.db.execute(query, [size, air.tables])


def test_a_flood_of_junk_is_bounded_and_blocks_no_device(air):
    sensor = air.sensor
    charge(air, 31 << 20)
    air.db.execute(
        "INSERT INTO bulla_data.pending_records SELECT %s, 0, seq,"
        " repeat('x', (1 << 20) - 64)::bytea FROM generate_series(100, 130) seq",
        [air.tables],
    )
    for start in range(1, 17, 4):
        air.radio.send(sensor, [junk(sensor, seq, 100_000) for seq in range(start, start + 4)])
        air.radio.deliver(air.other, air.other.epoch(1))
        assert pending_bytes(air) <= LIMIT
    assert set_aside(air)[0][0] == "over limit"
    air.radio.deliver(sensor, sensor.epoch(50))
    assert stored(air.db, air.table) == sensor.rows + air.other.rows


def test_traffic_past_the_limit_is_no_trouble_while_it_gets_sealed(air):
    sensor = air.sensor
    charge(air, LIMIT)
    air.radio.send(sensor, [sensor.record() for _ in range(10)])
    air.radio.ack(sensor, [10])
    air.radio.deliver(sensor, sensor.seal())
    assert stored(air.db, air.table) == sensor.rows
    query = "SELECT count(*) FROM bulla_data.set_aside WHERE source = %s"
    assert air.db.execute(query, [sensor.name]).fetchone() == (0,)


def test_only_the_newest_frames_set_aside_are_kept(air):
    air.db.execute(
        "INSERT INTO bulla_data.set_aside (source, reason, detail, size, frame)"
        " SELECT 'old', '', '', 0, '' FROM generate_series(1, 10000)"
    )
    air.radio.send(air.sensor, [bytes(100_000)])
    assert set_aside(air)[0][2] == bytes(4096)
    assert air.db.execute("SELECT count(*) FROM bulla_data.set_aside").fetchone() == (10_000,)


def test_a_failing_table_holds_up_no_other(air):
    sensor, broken = air.sensor, f"bulla_data.nodes_{air.tables}"
    (healthy,) = create_fleet(air.db, 1, f"healthy_{air.tables}", 1000 + air.tables)
    errors = air.gateway.metric("database_errors_total")
    air.db.execute(f"ALTER TABLE {broken} RENAME node TO lost")
    air.radio.send(sensor, frames := sensor.epoch(2))
    air.radio.deliver(healthy, healthy.epoch(2))
    wait_for(lambda: air.gateway.metric("database_errors_total") > errors, "the failure")
    air.gateway.wait_for_log('column "node"')
    air.db.execute(f"ALTER TABLE {broken} RENAME lost TO node")
    air.radio.deliver(sensor, frames)


def test_nothing_is_acknowledged_before_the_commit(air):
    sensor = air.sensor
    with psycopg.connect(air.dsn) as blocker:
        blocker.execute(f"LOCK bulla_data.seals_{air.tables} IN SHARE MODE")
        air.radio.send(sensor, sensor.epoch(3))
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
        wait_for(lambda: air.db.execute(waiting).fetchone(), "the gateway to block")
        while not air.radio.heard.empty():
            _, address, body = air.radio.receive()
            assert address != sensor.address or body[8:] == bytes(40)
    air.radio.ack(sensor, sensor.done)


def slip(frame):
    return b"\xc0" + frame.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc") + b"\xc0"


def test_a_serial_line_with_noise_that_is_unplugged_and_a_role_with_few_rights(dsn, tmp_path):
    port, role = tmp_path / "ttyUSB0", f"gateway_{os.getpid()}"
    with psycopg.connect(dsn, autocommit=True) as db:
        (sensor,), (stranger,) = create_fleet(db, 1), create_fleet(db, 1, "theirs", 2)
        db.execute(f"CREATE ROLE {role} LOGIN; SELECT bulla.grant_gateway('air', '{role}')")
        with running_gateway(
            make_conninfo(dsn, user=role), "--serial", port, wait=False
        ) as gateway:
            gateway.wait_for_log("trying again")
            for plugged in (1, 2):
                board, line = os.openpty()
                tty.setraw(line)
                port.symlink_to(os.ttyname(line))
                gateway.wait_for_log(f"{port}: connected", plugged)
                frames = [stranger.record(), *sensor.epoch(30)]
                os.write(board, b"booting\r\n\xdb" + b"".join(map(slip, frames)))
                heard, ack = b"", sensor.frame(ACK, struct.pack("<QQ32s", *sensor.done))
                while slip(ack) not in heard:
                    assert select.select([board], [], [], 20)[0]
                    heard += os.read(board, 4096)
                port.unlink()
                os.close(board)
                os.close(line)
            assert gateway.metric("set_aside_total") == 4
            gateway.wait_for_log('lacks bulla.grant_gateway on "theirs"')
            gateway.process.terminate()
            assert gateway.process.wait(10) == 0
        assert stored(db) == sensor.rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--mqtt or --serial"),
        (["--mqtt", "http://127.0.0.1"], "mqtts://HOST"),
        (["--mqtt", "mqtt://a..b"], "mqtts://HOST"),
        (["--serial", "absent", "--pending-limit", "31"], "from 32"),
        (["--mqtt", "mqtt://me:secret@127.0.0.1:{port}"], "BULLA_MQTT_PASSWORD"),
        (["--mqtt", "mqtt://127.0.0.1:{port}", "--cafile", "ca.crt"], "mqtts://"),
        (["--mqtt", "mqtts://127.0.0.1:{port}", "--cafile", "absent.crt"], "absent.crt"),
        (["--mqtt", "mqtt://127.0.0.1:{port}"], "bulla init"),
    ],
)
def test_a_wrong_set_up_is_explained(server, capsys, arguments, message):
    arguments = [argument.format(port=free_port()) for argument in arguments]
    empty = make_conninfo(server.dsn, dbname="template1")
    with pytest.raises(SystemExit, match=r"^[12]$"):
        sys.exit(cli.run(["gateway", "--dsn", empty, *arguments]))
    assert message in capsys.readouterr().err
