"""Real firmware on an emulated Cortex-M3, read back through the driver."""

import socket
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import paho.mqtt.client as mqtt
import pytest

from firmware.board import POWER_CUT, Toolchain, footprint, powered, until_delivered
from firmware.deployment import borrowed, connected_site, run_with_every_term
from support import ROOT

END, ESC = b"\xc0", b"\xdb"
START = datetime.fromtimestamp(1_750_000_000, UTC)
EVERYTHING = "SELECT ts, pm25, temp, wd FROM air ORDER BY ts"


def readings(count):
    """What qemu/sensor.c measures."""
    return [
        (
            START + timedelta(minutes=10 * n),
            Decimal(n * 37 % 500) / 10 if n % 11 else None,
            Decimal(n % 90 - 40) / 10,
            ["N", "SØ", ""][n % 3],
        )
        for n in range(count)
    ]


@pytest.fixture(scope="module")
def toolchain(tmp_path_factory):
    return Toolchain(tmp_path_factory.mktemp("objects"))


@pytest.fixture(scope="module")
def shared(server, tmp_path_factory):
    with connected_site(server, tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def site(shared, tmp_path):
    with borrowed(shared, tmp_path) as site:
        yield site


@contextmanager
def modem(broker, name):
    """Stands for a board's radio: its UART's packets are MQTT messages. Yields QEMU's options."""
    near, far = socket.socketpair()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    subscribed = threading.Event()

    def down(_, __, message):
        with suppress(OSError):
            near.sendall(
                END + message.payload.replace(ESC, ESC + b"\xdd").replace(END, ESC + b"\xdc") + END
            )

    def receive():
        with suppress(ConnectionResetError):
            return near.recv(65_536)

    def up():
        rest = b""
        while chunk := receive():
            *packets, rest = (rest + chunk).split(END)
            for packet in filter(None, packets):
                frame = packet.replace(ESC + b"\xdc", END).replace(ESC + b"\xdd", ESC)
                client.publish(f"bulla/{name}/up", frame, 1)

    client.on_connect = lambda *_: client.subscribe(f"bulla/{name}/down", 1)
    client.on_subscribe, client.on_message = lambda *_: subscribed.set(), down
    client.connect("127.0.0.1", broker.port)
    client.loop_start()
    (reader := threading.Thread(target=up)).start()
    try:
        assert subscribed.wait(20)
        yield far.fileno()
    finally:
        far.close()
        near.shutdown(socket.SHUT_RDWR)
        reader.join()
        client.disconnect()
        client.loop_stop()
        near.close()


def test_through_mosquitto_with_power_cuts(site, toolchain):
    site.create_air()
    blob, here = site.add("air", "roof", "--epoch-rows", 50).read_bytes(), site.directory
    assert (here / "air.h").read_text() == (ROOT / "zephyr/samples/sensor/src/air.h").read_text()
    image = toolchain.link("sensor", here)
    with modem(site.broker, site.link_name) as line:
        for cut_at in (30, 140, 3, 57, 2, 211):
            with powered(image, here, blob, 600, line=line, cut_at=cut_at) as qemu:
                assert qemu.wait(60) == POWER_CUT
            # The board is never told, and its NULL bitmap comes to be shorter than the table's.
            site.conn.execute(f"ALTER TABLE air ADD COLUMN later_{cut_at} integer")
        with powered(image, here, blob, 600, line=line) as qemu:
            until_delivered(qemu, here)
    assert site.rows("SELECT count(*), count(later_30), sum(later_211) FROM air") == [
        (600, 0, None)
    ]
    assert site.rows(EVERYTHING, max_staleness=timedelta(minutes=5)) == readings(600)
    assert site.verdict.level == "complete"
    site.run("audit")


@pytest.mark.parametrize("options", ["signing = 'gsc'", "signing = 'gsc', budget = 20"])
def test_star_chaining_with_a_power_cut(site, toolchain, options):
    site.create_air(options)
    blob, here = site.add("air", "roof").read_bytes(), site.directory
    image = toolchain.link("sensor", here)
    with modem(site.broker, site.link_name) as line:
        with powered(image, here, blob, 150, line=line, cut_at=30) as qemu:
            assert qemu.wait(60) == POWER_CUT
        with powered(image, here, blob, 150, line=line) as qemu:
            until_delivered(qemu, here)
    rows = site.rows("SELECT ts, pm25, temp, wd FROM air TABLESAMPLE BERNOULLI (50)")
    assert set() < set(rows) < set(readings(150))
    total = sum(temp for _, _, temp, _ in readings(150))
    assert site.rows("SELECT count(*), sum(temp) FROM air") == [(150, total)]
    site.run("audit")


def test_every_term_over_a_serial_line(site, toolchain):
    image, stack = run_with_every_term(site, toolchain, 30)
    stored = site.raw.execute("SELECT * FROM air").fetchall()
    assert len(stored) == 30 and not any(None in row for row in stored)

    rows = readings(30)
    assert site.rows(EVERYTHING) == rows
    _, dust, temps, _ = zip(*rows[::3], strict=True)
    north = "FROM air WHERE wd = 'N'"
    for level, query, expected in (
        ("none", f"SELECT sum(pm25), count(pm25) {north}", (sum(filter(None, dust)), 9)),
        ("authentic", f"SELECT sum(temp) {north}", (sum(temps),)),
        ("none", "SELECT count(*) FROM air WHERE temp > -2.5", (14,)),
    ):
        assert site.rows(query, verify=level) == [expected]
        assert site.verdict.level != "complete", "the terms were not used"
    site.run("audit")

    flash, ram, symbols = footprint(image)
    assert flash <= 100_000 and ram <= 8_000 and stack <= 6_000
    assert "main" in symbols and not {"malloc", "sbrk", "randombytes_buf"} & set(symbols)
