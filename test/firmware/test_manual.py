"""The pages on the broker, the gateway, devices and Zephyr, with every host on loopback."""

import os
import shlex
import shutil
import subprocess

from support import ROOT
from support.broker import Broker, wait_for
from support.machine import other_machine
from support.manual import AIR, following


def test_the_brokers_page_on_debians_own_service(world, tmp_path):
    world.conn.execute(AIR)
    (tmp_path / "mosquitto").symlink_to(ROOT / "mosquitto")
    with other_machine("/etc/mosquitto", "/var/lib/mosquitto", "/var/log/mosquitto") as there:
        there = [*there, f"--wdns={tmp_path}"]
        # With no systemd, the init script writes the pid file as root, and Mosquitto then cannot.
        without_systemd = "mkdir /run/mosquitto; sed -i /^pid_file/d /etc/mosquitto/mosquitto.conf"
        subprocess.run([*there, "sh", "-ec", without_systemd], check=True)
        spell = {"broker.example.org": "127.0.0.1", "sudo": shlex.join(there), "NAME": "roof"}
        with following("docs/guides/broker.md", tmp_path, world.environment, spell) as page:
            page.run(8)
            request = ["openssl", "req", "-new", "-subj", "/CN=x", "-out", "board.csr"]
            subprocess.run([*request, "-key", "pki/roof.key"], cwd=tmp_path, check=True)
            page.run()
        publish = [*there, "mosquitto_pub", "-h", "127.0.0.1", "-p", "8883", "-q", "1", "-n"]
        publish += ["-t", "bulla/roof/up", "--cafile", "pki/ca.crt"]
        as_roof = [*publish, "--cert", "pki/roof.crt", "--key", "pki/roof.key"]
        wait_for(lambda: subprocess.run(as_roof).returncode == 0, "the broker to admit the device")
        assert subprocess.run(publish).returncode != 0


def test_from_a_board_through_the_broker_and_the_gateway(world, tmp_path):
    world.conn.execute(AIR)
    name = f"{world.conn.tables()['air'].uuid.hex}-0"
    (pki := tmp_path / "pki").mkdir()
    broker = Broker(pki, tls=True)
    url = broker.url
    for client in ("gateway", name):
        broker.authority("issue", client)
    for suffix in ("crt", "key"):
        shutil.copy(pki / f"{name}.{suffix}", pki / f"roof.{suffix}")

    broker.start()
    ports = [os.openpty() for _ in range(2)]
    spell = {f"/dev/ttyUSB{n}": os.ttyname(port) for n, (_, port) in enumerate(ports)}
    spell |= {"mqtts://broker.example.org": url, "mqtts://broker.example": url, "9464": 0}
    try:
        with (
            following("docs/guides/gateway.md", pki, world.environment, spell) as gateway,
            following("docs/guides/devices.md", pki, world.environment, spell) as devices,
        ):
            _, serial = gateway.start(), gateway.start()
            assert name in devices.run()
            devices.run(prelude="import pgbulla")
            wait_for(lambda: serial.read_text().count(": connected") == 3, "both ports")
            assert "(0 rows)" in gateway.run(psql=world.dsn)
    finally:
        broker.kill()
        for descriptor in (each for pair in ports for each in pair):
            os.close(descriptor)
    assert world.conn.execute("SELECT station, wd FROM air").fetchall() == [("roof", "NW")]


def test_the_zephyr_sample_has_the_header_that_its_page_makes(world, tmp_path):
    header = "zephyr/samples/sensor/src/air.h"
    (tmp_path / header).parent.mkdir(parents=True)
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    with following("docs/guides/zephyr.md", tmp_path, world.environment) as page:
        page.finish()
    assert (tmp_path / "build/firmware-sources/libsodium/src/libsodium/include/sodium.h").is_file()
    made, kept = ((root / header).read_text().split() for root in (tmp_path, ROOT))
    assert made == kept
