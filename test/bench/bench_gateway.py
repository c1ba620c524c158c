"""1,000 devices, each on a connection of its own, send an epoch as fast as Mosquitto takes it."""

import re
import socket
import statistics
import struct
import subprocess
import time
from contextlib import ExitStack

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgbulla.link import packets
from support.broker import temporary_broker, wait_for
from support.gateway import ACK, create_fleet, running_gateway, stored
from support.measure import report
from support.releases import first_release
from support.servers import temporary_database, temporary_server

DEVICES, RECORDS, ROUNDS = 1000, 256, 3
MESSAGE_SIZE = 4096


class Device:
    """Its packets are made beforehand, so that the load costs the machine little."""

    def __init__(self, sensor, frames):
        topic = f"bulla/{sensor.name}/up".encode()
        self.name, self.frames = sensor.name, len(frames)
        self.stream = b"".join(packets.publish(topic, f, i) for i, f in enumerate(frames, 2))
        self.last = sensor.frame(ACK, struct.pack("<QQ32s", *sensor.done))

    def connect(self, broker):
        self.socket = socket.create_connection(("127.0.0.1", broker.port))
        self.socket.sendall(packets.connect(self.name, 600, None, None))
        self.socket.sendall(packets.subscribe(f"bulla/{self.name}/down".encode()))
        self.socket.recv(9, socket.MSG_WAITALL)
        self.socket.setblocking(False)
        self.splitter, self.unsent, self.acknowledged = packets.Splitter(1024), self.stream, False
        return self.socket

    def poll(self):
        try:
            if self.unsent:
                self.unsent = self.unsent[self.socket.send(self.unsent) :]
            for first, body in self.splitter.feed(self.socket.recv(65_536)):
                if first >> 4 == packets.PUBLISH:
                    _, frame, receipt = packets.delivery(first, body)
                    self.unsent += receipt
                    self.acknowledged |= frame == self.last
        except BlockingIOError:
            pass


def send(broker, devices, finished):
    """Seconds from the first frame until `finished`. No device sends anything twice."""
    with ExitStack() as connections:
        for device in devices:
            connections.enter_context(device.connect(broker))
        start = time.perf_counter()
        while True:
            for device in devices:
                device.poll()
            if finished():
                return time.perf_counter() - start
            assert time.perf_counter() < start + 300, "frames were lost"
            time.sleep(0.1)


def do_nothing(devices):
    with temporary_broker() as broker:
        count = str(sum(device.frames for device in devices))
        command = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(broker.port), "-q", "1", "-i", "n"]
        command += ["-t", "bulla/+/up", "-C", count, "-F", " ", "-N"]
        subscriber = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        try:
            wait_for(lambda: " as n " in broker.log.read_text(), "the subscriber")
            return send(broker, devices, lambda: subscriber.poll() == 0)
        finally:
            subscriber.kill()
            subscriber.wait()


def ingest(server, template, devices, rows):
    with temporary_database(server, template) as dsn, temporary_broker() as broker:
        with running_gateway(make_conninfo(dsn, user="gateway"), "--mqtt", broker.url):
            seconds = send(broker, devices, lambda: all(device.acknowledged for device in devices))
        with psycopg.connect(dsn) as db:
            assert stored(db) == rows
    return seconds


def released_rate():
    """By 0.1.0's own benchmark of its gateway."""
    with first_release() as python:
        said = python("test/bench/run.py", "gateway")
    return int(re.search(rb"([\d,]+) against [\d,]+ records/s", said)[1].replace(b",", b""))


def main():
    with temporary_server() as server, temporary_database(server) as empty:
        with psycopg.connect(empty, autocommit=True) as db:
            sensors = create_fleet(db, DEVICES)
            db.execute("CREATE ROLE gateway LOGIN; SELECT bulla.grant_gateway('air', 'gateway')")
        epochs = [(sensor, sensor.epoch(RECORDS)) for sensor in sensors]
        plain = [Device(sensor, frames) for sensor, frames in epochs]
        batching = [Device(s, s.batches(frames, MESSAGE_SIZE)) for s, frames in epochs]
        rows = sorted(row for sensor in sensors for row in sensor.rows)
        template = conninfo_to_dict(empty)["dbname"]
        rounds = [
            (do_nothing(plain), *(ingest(server, template, d, rows) for d in (plain, batching)))
            for _ in range(ROUNDS)
        ]
    idle, gateway, batched = (len(rows) / statistics.median(t) for t in zip(*rounds, strict=True))
    stored_once = f"records/s; all {len(rows):,} stored once"
    report(
        f"gateway's record rate against mosquitto_sub's, {DEVICES:,} devices",
        gateway / idle,
        at_least=0.5,
        detail=f"{gateway:,.0f} against {idle:,.0f} {stored_once}",
    )
    released = released_rate()
    report(
        f"with messages of {MESSAGE_SIZE:,} bytes, against 0.1.0's gateway",
        batched / released,
        at_least=3,
        detail=f"{batched:,.0f} against {released:,} {stored_once}",
    )
