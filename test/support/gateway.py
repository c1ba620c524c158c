"""`bulla gateway` as a process, and simulated devices to talk to it."""

import hashlib
import os
import queue
import re
import struct
import subprocess
import sys
import tempfile
import urllib.request
import uuid
import zlib
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import paho.mqtt.client as mqtt
from prometheus_client.parser import text_string_to_metric_families

from pgbulla._core import ffi, lib
from pgbulla.core.crypto import SigningKey
from pgbulla.server import editions
from support import EDITION
from support.broker import wait_for
from support.packs import unpacked

COMMAND = [Path(sys.executable).with_name("bulla"), "gateway"]
RECORD, NODE, SEAL, ANSWER, BATCH, ACK, QUESTION, ROUND = 1, 2, 3, 4, 5, 128, 129, 130
START = 1_750_032_000_000_000
OWNER = bytes(range(32))


class Gateway:
    def __init__(self, dsn, arguments, log):
        self.command = [*COMMAND, "--dsn", dsn, "--metrics-port", "0", *map(str, arguments)]
        self.log = log

    def start(self, wait=True):
        """Returns once every link is connected, unless told not to wait."""
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self.command, stderr=log)
        peers = 1 + wait * (self.command.count("--mqtt") + self.command.count("--serial"))
        self.wait_for_log("metrics: ")
        self.wait_for_log(": connected", peers)

    def wait_for_log(self, text, count=1):
        def logged():
            assert self.process.poll() is None, self.log.read_text()
            return self.log.read_text().count(text) >= count

        wait_for(logged, f"the gateway to log {text!r}")

    def metric(self, name, **labels):
        """The sum of the samples of bulla_gateway_NAME that have these labels."""
        url = re.search(r"metrics: (\S+)", self.log.read_text())[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            families = text_string_to_metric_families(response.read().decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"bulla_gateway_{name}" and labels.items() <= sample.labels.items()
        )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()


@contextmanager
def running_gateway(dsn, *arguments, wait=True):
    with tempfile.NamedTemporaryFile(prefix="bulla-gateway-") as log:
        gateway = Gateway(dsn, arguments, Path(log.name))
        try:
            gateway.start(wait)
            yield gateway
        except Exception as error:
            error.add_note(f"The gateway logged:\n{gateway.log.read_text()}")
            raise
        finally:
            gateway.kill()


class Ack(NamedTuple):
    next_seq: int
    epochs: int
    hash: bytes


def framed(kind, address, body, version=1):
    start = bytes([version, kind]) + address + body
    return start + struct.pack("<I", zlib.crc32(start))


def term(number, scheme, value):
    return struct.pack("<IBH", number, scheme, len(value)) + value


class Sensor:
    """Makes the frames of a device with four integer columns, on the C core's writer."""

    def __init__(self, table, number, seed=None, signing=0):
        self.number, self.station = number, f"station {number}"
        self.address = table.bytes + struct.pack("<I", number)
        self.name = f"{table.hex}-{number}"
        self.rows = []
        seed = seed or hashlib.sha256(self.address).digest()
        self.key = SigningKey(seed)
        self.public_key = self.key.public
        self._columns = ffi.new("bulla_column[]", [(lib.BULLA_EXACT, 4)] * 4)
        self._root = ffi.new("bulla_range_key *")
        lib.bulla_range_root(self._root, seed, 0)
        self.writer = writer = ffi.new("bulla_writer *")
        writer.layout = {"columns": self._columns, "count": 4, "epoch_length": 86_400_000_000}
        writer.layout.signing = signing
        writer.keys = (self._root, 1)
        size = lib.bulla_writer_work_size(ffi.addressof(writer.layout))
        writer.work = self._work = ffi.new("uint8_t[]", size)
        writer.incarnation = os.urandom(16)
        writer.open = {"device": number, "owner": OWNER, "table": table.bytes}
        self._slots, self._bundle = (ffi.new("uint8_t[]", 34 * size) for _ in range(2))
        self._peaks = ffi.new("bulla_memory_peaks *", (self._slots, size))
        self._peaks.bundle = (self._bundle, 0, 34 * size)

    def frame(self, kind, body):
        return framed(kind, self.address, body)

    def batches(self, frames, size=4096):
        """The frames in as few messages of that size as a device would make."""
        bodies = [b""]
        for frame in frames:
            item = struct.pack("<BI", frame[1], len(frame) - 26) + frame[22:-4]
            if 26 + len(bodies[-1]) + len(item) > size:
                bodies.append(b"")
            bodies[-1] += item
        return [self.frame(BATCH, body) for body in bodies]

    def record(self, terms=b""):
        seq, layout = len(self.rows), ffi.addressof(self.writer.layout)
        cells = [ffi.new("uint8_t[4]", struct.pack("<i", seq * i)) for i in range(4)]
        values = ffi.new("bulla_value[]", [(cell, 4) for cell in cells])
        size, time = lib.bulla_payload_size(layout, values), START + seq * 1_000_000
        payload = ffi.new("uint8_t[]", size)
        lib.bulla_record_encode(payload, size, layout, values)
        assert lib.bulla_writer_append(self.writer, payload, size, time) == 0
        self.rows.append((self.station, seq, time, ffi.buffer(payload)[:]))
        head = struct.pack("<IQqI", self.writer.open.epoch, seq, time, size)
        if self.writer.layout.signing & lib.BULLA_SIGNING_BUDGET and not self.writer.unsalted:
            terms += term(0, 5, bytes([self.writer.level]))
        return self.frame(RECORD, head + self.rows[-1][3] + terms)

    def seal(self):
        """The frames of the nodes, and then that of the seal."""
        digests = b""
        if self.writer.layout.signing & lib.BULLA_SIGNING_BUDGET:
            digests = ffi.new("uint8_t[]", lib.BULLA_DIGESTS_SIZE)
            lib.bulla_writer_digests(digests, self.writer)
        assert lib.bulla_batch_seal(self.writer, self._peaks, START, self.key.secret) == 0
        self.hash = bytes(self.writer.open.previous)
        bundle, at, nodes = ffi.buffer(self._bundle, self._peaks.bundle.size)[:], 320, []
        while at < len(bundle):
            size = lib.bulla_entry_size(ffi.cast("bulla_node *", self._bundle + at))
            nodes.append(self.frame(NODE, bundle[at : at + size]))
            at += size
        return [*nodes, self.frame(SEAL, bundle[:320] + bytes(digests))]

    def epoch(self, records):
        return [*(self.record() for _ in range(records)), *self.seal()]

    @property
    def done(self):
        """The acknowledgement of all that it has sealed."""
        return Ack(self.writer.open.first_seq, self.writer.open.epoch, self.hash)


def create_fleet(
    connection, count, table="air", table_id=1, signing=0, storage=None, edition=EDITION
):
    """A table and its roster as the server sees them, with no manifest."""
    identity = uuid.uuid4()
    if connection.execute("SELECT to_regnamespace('bulla') IS NULL").fetchone()[0]:
        connection.execute(editions.script(edition))
    connection.execute("SELECT bulla.setup()")
    if connection.execute("SELECT bulla.edition() = 'sql'").fetchone()[0]:
        storage = "packed"
    connection.execute(
        "SELECT bulla.create_table(%s, %s, %s, 'public', %s)", [table_id, identity, OWNER, table]
    )
    if (storage or os.environ.get("BULLA_TEST_STORAGE")) == "packed" and not signing:
        connection.execute("SELECT bulla.set_packed(%s)", [table])
    sensors = [Sensor(identity, number, signing=signing) for number in range(count)]
    connection.cursor().executemany(
        "SELECT bulla.enrol(%s, %s, %s, %s)",
        [(table, sensor.number, sensor.station, sensor.public_key) for sensor in sensors],
    )
    return sensors


def stored(connection, table="air"):
    """Comparable with the sorted `rows` of sensors."""
    [(id, packs)] = connection.execute("SELECT id, packs FROM bulla.find_table(%s)", [table])
    if packs:
        epochs = connection.execute(
            f"SELECT name, bulla.whole_pack(pack) FROM {packs} JOIN bulla_data.roster"
            f" ON (table_id, device) = ({id}, bulla.node_device(id))"
        )
        return sorted((name, *record) for name, pack in epochs for record in unpacked(pack))
    return connection.execute(
        f"SELECT device, seq, (extract(epoch FROM time) * 1e6)::bigint, payload FROM {table}"
        " ORDER BY 1, 2",
        binary=True,
    ).fetchall()


class Radio:
    """An MQTT client that publishes and listens for any number of sensors."""

    def __init__(self, broker, identity=None, topics="bulla/+/down", client_id=""):
        self.heard = queue.Queue()
        self.subscribed = False
        self.client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, client_id)
        if identity:
            client.tls_set(*broker.credentials(identity))
        client.on_connect = lambda *_: client.subscribe(topics, 1)
        client.on_subscribe = lambda *_: setattr(self, "subscribed", True)
        client.on_message = lambda _, __, message: self.heard.put(message.payload)
        client.reconnect_delay_set(0.1, 0.5)
        client.max_inflight_messages_set(0)
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        wait_for(lambda: self.subscribed, "the subscription")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def send(self, sensor, frames):
        for frame in frames:
            self.client.publish(f"bulla/{sensor.name}/up", frame, 1)

    def receive(self, seconds=20):
        """The kind, address and body of the next frame, which the C codec must accept."""
        frame = self.heard.get(timeout=seconds)
        assert lib.bulla_frame_parse(ffi.new("bulla_frame *"), frame, len(frame)) == 0
        return frame[1], frame[2:22], frame[22:-4]

    def ack(self, sensor, wanted=None):
        """The sensor's next acknowledgement, or the first that starts with `wanted`."""
        while True:
            kind, address, body = self.receive()
            if (kind, address) == (ACK, sensor.address):
                ack = Ack(*struct.unpack("<QQ32s", body))
                if wanted is None or ack[: len(wanted)] == tuple(wanted):
                    return ack

    def deliver(self, sensor, frames):
        self.send(sensor, frames)
        self.ack(sensor, sensor.done)
