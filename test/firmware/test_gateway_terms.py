"""Terms that devices make: where they are stored, and mOPE's search through the gateway."""

import queue
import random
import struct
import time

import psycopg
import pytest

from pgbulla._core import ffi, lib
from support.broker import temporary_broker
from support.gateway import ANSWER, QUESTION, Radio, create_fleet, running_gateway, term
from support.servers import temporary_database

pytestmark = pytest.mark.extension

KEY = ffi.new("bulla_token_key *")
lib.bulla_token_key_init(KEY, bytes(32), 0)


def token(value):
    out, source = ffi.new("uint8_t[]", lib.BULLA_TOKEN_MAX_SIZE), ffi.new("uint8_t[]", value)
    return ffi.buffer(out, lib.bulla_token_make(out, KEY, (source, len(value))))[:]


@pytest.fixture(scope="module")
def site(server):
    with (
        temporary_database(server) as dsn,
        psycopg.connect(dsn, autocommit=True) as db,
        temporary_broker() as broker,
    ):
        sensors = create_fleet(db, 4)
        db.execute("ALTER TABLE air ADD term_1 bytea, ADD term_2 bytea, ADD term_3 bytea")
        db.execute("SELECT bulla.order_create('order_1_2', 'air', 'term_2')")
        with running_gateway(dsn, "--mqtt", broker.url) as gateway, Radio(broker) as radio:
            yield db, gateway, radio, sensors


def test_each_term_goes_to_its_column(site):
    db, _, radio, (sensor, *_) = site
    equal, padded, elgamal = token(b"x"), b"\1" + bytes(range(32)), b"\1" + bytes(64)
    records = [
        sensor.record(term(3, 3, padded) + term(1, 1, equal)),
        sensor.record(term(7, 3, padded) + term(3, 4, elgamal)),
        sensor.record(),
    ]
    radio.deliver(sensor, [*records, *sensor.seal()])
    (expanded,) = db.execute("SELECT bulla.elgamal_expand(%s)", [elgamal]).fetchone()
    query = "SELECT term_1, term_2, term_3 FROM air WHERE device = %s ORDER BY seq"
    assert db.execute(query, [sensor.station]).fetchall() == [
        (equal, None, padded),
        (None, None, expanded),
        (None, None, None),
    ]


def test_devices_place_their_order_tokens(site):
    db, _, radio, (_, *sensors) = site
    rng = random.Random(5)
    values = {rng.randbytes(rng.choice([2, 2, 2, 120])) for _ in range(40)}
    plain = {token(value): value for value in sorted(values)}
    for made in rng.sample([*plain, token(bytes(600))], len(plain) + 1):
        sensor = rng.choice(sensors)
        radio.send(sensor, [sensor.record(term(2, 2, made))])
    for sensor in sensors:
        radio.send(sensor, sensor.seal())
    lost, deadline = False, time.monotonic() + 60
    while db.execute("SELECT count(*) FROM bulla_data.order_1_2").fetchone()[0] < len(plain):
        assert time.monotonic() < deadline
        try:
            kind, address, body = radio.receive(0.5)
        except queue.Empty:
            continue
        if kind != QUESTION:
            continue
        assert len(body) <= 512 - 26
        if not lost:
            lost = True
            continue
        offered, at = [], 20
        while at < len(body):
            (size,) = struct.unpack_from("<H", body, at)
            offered.append(plain[body[at + 2 : at + 2 + size]])
            at += 2 + size
        sensor = next(sensor for sensor in sensors if sensor.address == address)
        below = sum(value < offered[0] for value in offered[1:])
        stale = sensor.frame(ANSWER, bytes(16) + body[16:20] + bytes(4))
        radio.send(sensor, [stale, sensor.frame(ANSWER, body[:20] + struct.pack("<HH", below, 0))])
    placed = db.execute("SELECT token FROM bulla_data.order_1_2 ORDER BY code").fetchall()
    assert placed == [(made,) for made in plain]
    waiting = db.execute("SELECT token FROM bulla_data.order_1_2_pending").fetchall()
    assert waiting == [(token(bytes(600)),)]
