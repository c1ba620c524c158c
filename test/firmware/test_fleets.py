"""Many boards at once: adding them, their broker's set-up, and a board's small installation."""

import csv
import io
import os
import shlex
import subprocess
import sys
import tty
from contextlib import ExitStack

import pytest

import pgbulla
from firmware.deployment import borrowed, temporary_site
from support.broker import free_port, wait_for
from support.gateway import running_gateway


@pytest.fixture(scope="module")
def shared(server, tmp_path_factory):
    with temporary_site(server, tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def site(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with borrowed(shared, tmp_path) as site:
        site.create_air()
        yield site


def entries(site):
    return site.raw.execute("SELECT count(*) FROM bulla_data.manifest").fetchone()[0]


def roster(site):
    listed = site.run("device", "list", "air", "--format", "csv").out
    return {row["device"]: row["link_name"] for row in csv.DictReader(io.StringIO(listed))}


def test_a_fleet_is_one_entry_of_the_manifest(site, tmp_path):
    names = ["a", "b", *(f"mast {n}" for n in range(200))]
    (tmp_path / "names").write_text("\ufeff" + "\r\n".join(names[2:]) + "\r\n\r\n")
    before = entries(site)
    ran = site.run("device", "add", "air", "-o", "fleet", "a", "b", "--names", "names")
    assert entries(site) == before + 1
    assert roster(site) == dict(zip(names, ran.out.split(), strict=True))
    blobs = [tmp_path / "fleet" / f"{name}.blob" for name in names]
    assert set((tmp_path / "fleet").iterdir()) == {*blobs, tmp_path / "fleet/air.h"}
    assert {blob.stat().st_mode & 0o777 for blob in blobs} == {0o600}
    assert len({blob.read_bytes()[168:200] for blob in blobs}) == len(names), "a key is shared"


def test_a_fleet_with_one_mistake_adds_nothing(site, tmp_path):
    site.run("device", "add", "air", "old")
    (tmp_path / "old.blob").rename(tmp_path / "kept.blob")
    (tmp_path / "empty").write_text("\n")
    before = entries(site), {file: file.read_bytes() for file in tmp_path.iterdir()}
    for status, complaint, *arguments in (
        (1, 'already has a device "old"', "a", "old", "b"),
        (1, "kept.blob", "a", "kept"),
        (2, "twice", "a", "b", "a"),
        (2, "no file name", "a", "../b"),
        (1, "128 bytes", "a", "b" * 129),
        (1, "one at a time", "a", "b", "--public-key", "00" * 32),
        (2, "give a device's name", "--names", "empty"),
        (1, "interval", "a", "--seal-within", "soon"),
        (1, "a millisecond to a year", "a", "--seal-within", "0 s"),
    ):
        assert complaint in site.run("device", "add", "air", *arguments, status=status).err
    assert (entries(site), {file: file.read_bytes() for file in tmp_path.iterdir()}) == before


def command_of(unit):
    [line] = (line for line in unit.read_text().splitlines() if line.startswith("ExecStart="))
    return shlex.split(line.removeprefix("ExecStart=").replace("%%", "%"))


def test_the_written_services_carry_a_fleet_within_its_bound(site, tmp_path):
    names = site.run("device", "add", "air", "a", "b", "--seal-within", "0.2 s").out.split()
    site.run("device", "add", "air", "gone")
    site.run("device", "retire", "air", "gone")
    site.conn.execute("INSERT INTO air (station, ts) VALUES ('loaded', now())")
    port, there = free_port(), tmp_path / "100% set-up"
    options = ["--host", "127.0.0.1", "--listen", "127.0.0.1", "--port", port]
    site.run("broker", "written", "air", *options, "--installed-at", there)
    (tmp_path / "written").rename(there)
    assert {folder.name for folder in (there / "devices").iterdir()} == set(names)
    assert f"air,b,{names[1]}" in (there / "devices.csv").read_text()
    assert [path.parent.name for path in there.rglob("ca.key")] == ["authority"]
    assert {key.stat().st_mode & 0o077 for key in there.rglob("*.key")} == {0}
    [dsn] = shlex.split((there / "gateway/environment").read_text())

    with ExitStack() as stack:
        for service in ("broker", "gateway"):
            command = command_of(there / service / f"bulla-{service}.service")
            process = subprocess.Popen(command, env=os.environ | dict([dsn.split("=", 1)]))
            stack.callback(process.wait)
            stack.callback(process.kill)
        for name, link_name in zip("ab", names, strict=True):
            files = {"cafile": "ca.crt", "cert": "device.crt", "key": "device.key"}
            tls = {role: there / "devices" / link_name / file for role, file in files.items()}
            url = f"mqtts://127.0.0.1:{port}"
            device = pgbulla.Device(f"{name}.blob", name, mqtt=url, message_size=4096, **tls)
            stack.enter_context(device).append({"wd": name})
        query = "SELECT station, wd FROM air WHERE wd > '' ORDER BY 1"
        wait_for(
            lambda: site.raw.execute("SELECT count(*) FROM air").fetchone()[0] == 3, "rows", 90
        )
        assert site.rows(query) == [("a", "a"), ("b", "b")]

    keys = {key: key.read_bytes() for key in there.rglob("*.key")}
    site.run("device", "add", "air", "c")
    assert "for 1 of 3 boards" in site.run("broker", there, "air", *options).err
    assert keys.items() < {key: key.read_bytes() for key in there.rglob("*.key")}.items()


def test_the_set_up_refuses_what_would_spoil_a_file(site, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for arguments in (
        [".", "--host", "127.0.0.1"],
        ["new", "--host", "h\nlistener 1883"],
        ["new", "--host", "127.0.0.1", "--user", "a b"],
        ["new", "--host", "127.0.0.1", "--installed-at", "/a\nb"],
        ["new", "absent", "--host", "127.0.0.1"],
    ):
        site.run("broker", *arguments, status=1)
    assert [file.name for file in tmp_path.iterdir()] == ["notes"]


SMALL = """
import sys
from importlib.metadata import packages_distributions

SMALL = {"pgbulla", "cffi", "pycparser", "paho-mqtt", "pyserial", "psycopg", "psycopg-binary",
         "typing_extensions"}
for module, distributions in packages_distributions().items():
    if not SMALL & set(distributions) and module not in sys.modules:
        sys.modules[module] = None

import pgbulla

with pgbulla.Device(sys.argv[1], "journal", serial=sys.argv[2]) as device:
    device.append({"pm25": 12.5, "wd": "NW"})
    device.seal()
    print(device.progress.epochs, sys.modules["pyarrow"], sys.modules["numpy"])
"""


def test_a_device_needs_only_its_small_installation(site, tmp_path):
    command = [sys.executable, "-c", SMALL, site.add("air", "roof"), tmp_path / "no port"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.stdout == "1 None None\n", ran.stderr


def test_appends_go_on_while_a_serial_line_is_stuck(site, tmp_path):
    blob = site.add("air", "roof", "--text-size", 9000)
    (near, board), (far, gateway) = os.openpty(), os.openpty()
    with ExitStack() as stack:
        for descriptor in (near, board, far, gateway):
            stack.callback(os.close, descriptor)
            tty.setraw(descriptor)
        device = stack.enter_context(pgbulla.Device(blob, "journal", serial=os.ttyname(board)))
        for n in range(30):
            device.append({"temp": n, "wd": "x" * 9000})
        # A link that waited for the line would have given up on it by now.
        with pytest.raises(pgbulla.OperationalError, match="no gateway has answered"):
            device.flush(0.3)
        for source, sink in ((near, far), (far, near)):
            cable = subprocess.Popen(["cat"], stdin=source, stdout=sink)
            stack.callback(cable.wait)
            stack.callback(cable.kill)
        with running_gateway(site.dsn, "--serial", os.ttyname(gateway)):
            device.flush(90)
    assert site.rows("SELECT count(*), sum(length(wd)) FROM air") == [(30, 270_000)]
