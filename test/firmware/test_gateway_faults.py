"""Whatever is lost, repeated, reordered, corrupted or killed, each record is stored once."""

import itertools
import queue
import random
import struct
import time
from types import SimpleNamespace

import psycopg
import pytest

from support.broker import temporary_broker, wait_for
from support.gateway import ACK, RECORD, Radio, create_fleet, running_gateway, stored
from support.servers import temporary_database


class Journal:
    """Keeps a sensor's frames until their epoch is acknowledged, and then forgets them for good."""

    def __init__(self, sensor, sizes):
        self.sensor, self.accepted = sensor, 0
        self.epochs = [(sensor.epoch(size), sensor.hash) for size in sizes]

    def acknowledge(self, body):
        _, epochs, seal_hash = struct.unpack("<QQ32s", body)
        if epochs > self.accepted:
            assert seal_hash == self.epochs[epochs - 1][1]
            self.accepted = epochs

    def unacknowledged(self):
        return [frame for frames, _ in self.epochs[self.accepted :][:2] for frame in frames]


def mangled(rng, sensor, frames):
    out = []
    for frame in frames:
        chance = rng.random()
        if chance < 0.1:
            spoiled = bytearray(frame)
            spoiled[rng.randrange(len(frame))] ^= 1 << rng.randrange(8)
            out.append(bytes(spoiled))
        elif chance < 0.12 and frame[1] == RECORD:
            out.append(sensor.frame(RECORD, frame[22:-8] + rng.randbytes(4)))
        else:
            out += [frame] * rng.choice([0, 1, 1, 1, 2])
    rng.shuffle(out)
    return out


def stream(radio, journals, rng, lossy=False):
    """Sends and resends. After each round, yields the share of epochs acknowledged so far."""
    by_address = {journal.sensor.address: journal for journal in journals}
    total, deadline = sum(len(journal.epochs) for journal in journals), time.monotonic() + 90
    while (accepted := sum(journal.accepted for journal in journals)) < total:
        assert time.monotonic() < deadline, f"only {accepted} of {total} epochs were accepted"
        for journal in journals:
            frames = journal.unacknowledged()
            radio.send(journal.sensor, mangled(rng, journal.sensor, frames) if lossy else frames)
        yield accepted / total
        for seconds in itertools.chain([0.5], itertools.repeat(0.05)):
            try:
                kind, address, body = radio.receive(seconds)
            except queue.Empty:
                break
            if kind == ACK and address in by_address and not (lossy and rng.random() < 0.2):
                by_address[address].acknowledge(body)


@pytest.fixture(scope="module")
def site(server):
    with temporary_database(server) as dsn, temporary_broker() as broker:
        with psycopg.connect(dsn, autocommit=True) as db:
            create_fleet(db, 0, "unused", 0)
        with running_gateway(dsn, "--mqtt", broker.url) as gateway, Radio(broker) as radio:
            ids = itertools.count(1)
            yield SimpleNamespace(dsn=dsn, broker=broker, gateway=gateway, radio=radio, ids=ids)


def fleet(site, rng, sensors, epochs):
    site.id = next(site.ids)
    with psycopg.connect(site.dsn, autocommit=True) as db:
        return [
            Journal(sensor, [rng.choice([0, 1, 7, 20]) for _ in range(epochs)])
            for sensor in create_fleet(db, sensors, f"air_{site.id}", site.id)
        ]


def assert_stored_once(site, journals):
    with psycopg.connect(site.dsn) as db:
        rows = sorted(row for journal in journals for row in journal.sensor.rows)
        assert stored(db, f"air_{site.id}") == rows
        assert db.execute("SELECT count(*) FROM bulla_data.pending_records").fetchone() == (0,)


@pytest.mark.parametrize("seed", range(2))
def test_frames_lost_repeated_reordered_and_corrupted(site, seed):
    rng = random.Random(seed)
    journals = fleet(site, rng, 5, 6)
    corrupt = site.gateway.metric("set_aside_total", reason="corrupt")
    list(stream(site.radio, journals, rng, lossy=True))
    assert site.gateway.metric("set_aside_total", reason="corrupt") > corrupt
    assert site.gateway.metric("repeats_total", table=f"air_{site.id}") > 0
    assert_stored_once(site, journals)


@pytest.mark.parametrize(("sensors", "epochs"), [(8, 8), (80, 4)])
def test_two_gateways_that_hear_the_same_frames(site, sensors, epochs):
    rng = random.Random(2)
    journals = fleet(site, rng, sensors, epochs)
    errors = site.gateway.metric("database_errors_total")
    with running_gateway(site.dsn, "--mqtt", site.broker.url, "--client-id", "spare") as second:
        list(stream(site.radio, journals, rng))
        assert second.metric("database_errors_total") == 0
    assert site.gateway.metric("database_errors_total") == errors
    assert_stored_once(site, journals)


@pytest.mark.parametrize("victim", ["broker", "gateway", "database"])
def test_killed_in_mid_stream(server, site, victim):
    rng, gateway = random.Random(victim), site.gateway
    journals = fleet(site, rng, 8, 14)

    def crash_database():
        server.stop("immediate")
        try:
            site.radio.send(journals[0].sensor, [b"wakes the gateway"])
            wait_for(lambda: not gateway.metric("connected", peer="database"), "it to notice")
        finally:
            server.start()

    kill = {"broker": site.broker.restart, "gateway": gateway.restart, "database": crash_database}
    moments = [0.1, 0.5]
    for progress in stream(site.radio, journals, rng):
        if moments and progress >= moments[0]:
            del moments[0]
            time.sleep(rng.uniform(0, 0.03))
            kill[victim]()
    assert not moments
    assert_stored_once(site, journals)
