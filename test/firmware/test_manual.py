"""The pages on the broker, the gateway, devices and Zephyr, with every host on loopback."""

import os
import shutil
import subprocess

from support import ROOT
from support.broker import Broker, wait_for
from support.manual import AIR, following


def test_from_a_board_through_the_broker_and_the_gateway(world, tmp_path):
    (tmp_path / "mosquitto").symlink_to(ROOT / "mosquitto")
    (etc := tmp_path / "etc").joinpath("conf.d").mkdir(parents=True)
    (etc / "bulla").mkdir()
    world.conn.execute(AIR)
    name = f"{world.conn.tables()['air'].uuid.hex}-0"
    broker, pki = Broker(etc / "bulla"), tmp_path / "pki"
    url = f"mqtts://127.0.0.1:{broker.port}"

    spell = {"broker.example.org": "127.0.0.1", "sudo ": "", "-o mosquitto": "", "NAME": name}
    with following("docs/broker.md", tmp_path, spell=spell | {"/etc/mosquitto": etc}) as page:
        page.run(5)
        page.skip("sudo systemctl", because="this test starts a broker of its own")
        page.run()
        request = ["openssl", "req", "-new", "-subj", "/CN=x", "-out", "board.csr", "-key"]
        subprocess.run([*request, pki / f"{name}.key"], cwd=tmp_path, check=True)
        page.run()
    for suffix in ("crt", "key"):
        shutil.copy(pki / f"{name}.{suffix}", pki / f"roof.{suffix}")

    broker.configure((etc / "conf.d" / "bulla.conf").read_text())
    broker.start()
    ports = [os.openpty() for _ in range(2)]
    spell = {f"/dev/ttyUSB{n}": os.ttyname(port) for n, (_, port) in enumerate(ports)}
    spell |= {"mqtts://broker.example.org": url, "mqtts://broker.example": url, "9464": 0}
    spell |= {"ROLE gateway": "ROLE documented", "'gateway')": "'documented')"}
    try:
        with (
            following("docs/gateway.md", pki, world.environment, spell) as gateway,
            following("docs/devices.md", pki, world.environment, spell) as devices,
        ):
            _, serial = gateway.start(), gateway.start()
            assert name in devices.run()
            devices.run(prelude="import pgbulla")
            wait_for(lambda: serial.read_text().count(": connected") == 3, "both ports")
            assert "(0 rows)" in gateway.run(psql=world.dsn)
            gateway.run(psql=world.dsn)
    finally:
        broker.kill()
        for descriptor in (each for pair in ports for each in pair):
            os.close(descriptor)
    assert world.conn.execute("SELECT station, wd FROM air").fetchall() == [("roof", "NW")]


def test_the_zephyr_sample_has_the_header_that_its_page_makes(world, tmp_path):
    header = "zephyr/samples/sensor/src/air.h"
    (tmp_path / header).parent.mkdir(parents=True)
    with following("docs/zephyr.md", tmp_path, world.environment) as page:
        page.skip("scripts/firmware-sources", because="board.py runs it")
        page.run(3)
        page.skip("west build", because="Zephyr is not to be had here")
    made, kept = ((root / header).read_text().split() for root in (tmp_path, ROOT))
    assert made == kept
