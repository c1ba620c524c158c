"""Many frames in a message, from devices to the gateway."""

import random
import struct

import psycopg
import pytest

import pgbulla
from firmware.deployment import borrowed, connected_site
from pgbulla.gateway.store import Store
from support.broker import temporary_broker, wait_for
from support.gateway import (
    ANSWER,
    BATCH,
    RECORD,
    Radio,
    create_fleet,
    running_gateway,
    stored,
    term,
)
from support.servers import temporary_database


@pytest.fixture(scope="module")
def shared(server, tmp_path_factory):
    with connected_site(server, tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def site(shared, tmp_path):
    with borrowed(shared, tmp_path) as site:
        yield site


@pytest.mark.parametrize(
    "options", ["", "ordered = 'temp', summable = 'temp'", "signing = 'gsc', budget = 40"]
)
def test_a_device_keeps_to_the_size_of_a_message(site, options):
    site.create_air(options)
    blob = site.add("air", "roof", "--epoch-rows", 70, "--column-keys")
    journal, url = site.directory / "journal", site.broker.url
    with pytest.raises(pgbulla.InterfaceError, match="message_size must be from"):
        pgbulla.Device(blob, journal, mqtt=url, message_size=300)
    with pgbulla.Device(blob, journal, serial=site.directory / "no port") as device:
        for n in range(200):
            device.append({"temp": n % 9})
    with (
        Radio(site.broker, topics=f"bulla/{site.link_name}/up") as listener,
        pgbulla.Device(blob, journal, mqtt=url, message_size=4000) as device,
    ):
        device.flush(90)
    sent = [message for message in listener.heard.queue if message[1] != ANSWER]
    assert {message[1] for message in sent} == {BATCH} and 3800 < max(map(len, sent)) <= 4000
    total = sum(n % 9 for n in range(200))
    assert site.rows("SELECT count(*), sum(temp) FROM air") == [(200, total)]
    site.run("audit")


@pytest.fixture(scope="module")
def fleet(server):
    with (
        temporary_database(server) as dsn,
        psycopg.connect(dsn, autocommit=True) as db,
        temporary_broker() as broker,
    ):
        sensors = create_fleet(db, 16)
        with running_gateway(dsn, "--mqtt", broker.url) as gateway, Radio(broker) as radio:
            yield db, gateway, radio, sensors


def altered(sensor, frame):
    return sensor.frame(frame[1], frame[22:-5] + bytes([frame[-5] ^ 1]))


def rows_of(db, sensor):
    return [row for row in stored(db) if row[0] == sensor.station]


def test_batches_that_overlap_repeat_and_come_in_any_order(fleet):
    db, _, radio, sensors = fleet
    for seed in range(6):
        sensor, chance = sensors.pop(), random.Random(seed)
        frames = [frame for rows in (40, 0, 1, 25) for frame in sensor.epoch(rows)]
        pieces = [frames[at : at + chance.randint(7, 20)] for at in range(0, len(frames), 7)]
        chance.shuffle(pieces)
        for piece in pieces:
            radio.send(sensor, piece if chance.random() < 0.2 else sensor.batches(piece))
            if seed % 2 and piece is not pieces[-1]:
                radio.ack(sensor)
        radio.send(sensor, frames[:1])
        radio.ack(sensor, sensor.done)
        assert rows_of(db, sensor) == sensor.rows


@pytest.mark.parametrize("with_the_seal", [False, True])
def test_junk_in_a_batch_is_displaced(fleet, with_the_seal):
    db, gateway, radio, sensors = fleet
    sensor = sensors.pop()
    frames = sensor.epoch(30)
    junk = [*frames[:9], altered(sensor, frames[9]), *frames[10:]]
    before = gateway.metric("set_aside_total", reason="refused")
    if not with_the_seal:
        radio.send(sensor, sensor.batches(junk[:30]))
        radio.ack(sensor, [30])
    radio.send(sensor, sensor.batches(junk[0 if with_the_seal else 30 :]))
    wait_for(lambda: gateway.metric("set_aside_total", reason="refused") > before, "the refusal")
    assert rows_of(db, sensor) == []
    radio.deliver(sensor, sensor.batches([frames[9], frames[-1]]))
    assert rows_of(db, sensor) == sensor.rows


def test_a_bad_batch_or_a_bad_body_costs_nothing_else(fleet):
    db, _, radio, sensors = fleet
    sensor = sensors.pop()
    frames = sensor.epoch(5)
    [whole] = sensor.batches(frames)
    forged = altered(sensor, frames[-1])
    bad = [
        sensor.frame(BATCH, whole[22:-5]),
        sensor.frame(BATCH, whole[22:-4] + b"\1"),
        sensor.frame(BATCH, struct.pack("<BI", RECORD, 0) * 1000),
        *sensor.batches([whole]),
    ]
    mixed = sensor.batches([*frames[:3], sensor.frame(RECORD, bytes(50)), *frames[3:], forged])
    radio.deliver(sensor, [*bad, *mixed])
    assert rows_of(db, sensor) == sensor.rows
    query = "SELECT reason FROM bulla_data.set_aside WHERE source = %s ORDER BY id"
    reasons = db.execute(query, [sensor.name]).fetchall()
    assert [reason for (reason,) in reasons] == [
        *["malformed"] * 3,
        "unsupported",
        "malformed",
        "bad signature",
    ]


def test_a_run_may_span_epochs_that_are_sealed_one_by_one(fleet):
    db, _, radio, sensors = fleet
    sensor = sensors.pop()
    epochs = [([sensor.record() for _ in range(n)], sensor.seal(), sensor.done) for n in (3, 50, 2)]
    radio.send(sensor, sensor.batches([frame for records, *_ in epochs for frame in records]))
    radio.ack(sensor, [55])
    held = "SELECT count(*) FROM bulla_data.pending_records WHERE device = %s"
    assert db.execute(held, [sensor.number]).fetchone() == (2,)
    for count, (_, parts, done) in enumerate(epochs, 1):
        radio.send(sensor, parts)
        radio.ack(sensor, [55, count])
        assert rows_of(db, sensor) == sensor.rows[: done.next_seq]
    assert db.execute(held, [sensor.number]).fetchone() == (0,)


def test_a_term_of_the_wrong_size_cannot_hide_in_a_run(fleet):
    db, _, radio, sensors = fleet
    sensor = sensors.pop()
    frames = [sensor.record(term(1, 3, bytes(size))) for size in (33, 33, 32, 32, 33)]
    radio.send(sensor, sensor.batches(frames))
    assert radio.ack(sensor).next_seq == 2
    query = "SELECT detail FROM bulla_data.set_aside WHERE source = %s"
    assert db.execute(query, [sensor.name]).fetchall() == [("term 1 cannot have 32 bytes",)] * 2


def test_junk_among_many_epochs_that_are_tried_together_stops_no_other(dsn):
    with psycopg.connect(dsn, autocommit=True) as db:
        sensors = create_fleet(db, 70)
        sent = {sensor: [*sensor.epoch(4), *sensor.epoch(2)] for sensor in sensors}
        for sensor, place in ((sensors[5], 1), (sensors[66], 7)):
            sent[sensor][place] = altered(sensor, sent[sensor][place])
        store = Store(dsn, 1 << 26, 0)
        with store.connection:
            batches = {sensor.address: sensor.batches(frames) for sensor, frames in sent.items()}
            outcome = store.commit(sensors[0].address[:16], batches)
        assert sorted((one.source, one.reason) for one in outcome.rejected) == sorted(
            (sensors[number].name, "refused") for number in (5, 66)
        )
        del sensors[5].rows[:], sensors[66].rows[4:]
        assert stored(db) == sorted(row for sensor in sensors for row in sensor.rows)
