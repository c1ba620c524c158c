"""Python programs, the commands and a Cortex-M3, through a gateway process and real Mosquitto."""

import json
import os
import select
import shutil
import subprocess
import termios
import threading
import time
from contextlib import ExitStack

import pytest

import pgbulla
from firmware.board import Toolchain, footprint, powered, printed
from firmware.test_gateway import slip
from fog.network import flipped
from fog.premises import Premises, serial_line
from pgbulla import cli
from pgbulla.core import fog
from pgbulla.fog import thing
from support.broker import temporary_broker, wait_for
from support.gateway import Radio
from support.world import BULLA

POLICY = """
things.desk = {publish = ["orders/+", "air/#"], subscribe = ["replies/#"]}
things.board = {publish = ["replies/board"], subscribe = ["orders/#"]}
things.fan = {subscribe = ["air/#"]}
things.late = {subscribe = ["air/#"]}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """desk and fan are delegated, and then the owner's keyring is gone."""
    site = Premises(tmp_path_factory.mktemp("fog"), POLICY)
    site.links = {name: site.add(name) for name in ("desk", "board", "fan", "late")}
    with ExitStack() as stack:
        site.broker = stack.enter_context(temporary_broker())
        site.line, port = stack.enter_context(serial_line())
        site.process = stack.enter_context(
            site.gateway("--mqtt", site.broker.url, "--serial", port)
        )
        site.process.wait_for_log(": connected", 2)
        site.open = lambda *words, **more: site.thing(*words, mqtt=site.broker.url, **more)
        site.desk = stack.enter_context(site.open("desk", "replies/#"))
        with site.open("fan"), site.open("board"):
            site.delegate(3)
        shutil.rmtree(site.directory / "keys")
        site.desk.wait(90)
        yield site


def test_a_stream_with_no_owner_and_no_database(site):
    payloads = [b"%d" % n for n in range(300)] + [os.urandom(fog.MAX_MESSAGE)]
    before = site.process.metric("fog_keys_total")
    with site.open("fan", "air/stream") as fan, Radio(site.broker, topics="bulla/#") as spy:
        fan.wait(90)
        for payload in payloads:
            site.desk.publish("air/stream", payload)
        site.desk.flush(90)
        assert [fan.receive(90)[:3] for _ in payloads] == [
            ("air/stream", payload, "desk") for payload in payloads
        ]
        assert site.process.metric("fog_keys_total") == before + 1
        wait_for(lambda: max(map(len, [b"", *spy.heard.queue])) > 65_536, "the long message")
        assert not any(payloads[-1][:32] in frame for frame in list(spy.heard.queue))

        site.process.kill()
        site.process.start(wait=False)
        site.process.wait_for_log(": connected", 2)
        site.desk.publish("air/stream", "after a restart")
        assert wait_for(lambda: fan.receive(1), "a message", 90).payload == b"after a restart"


def test_a_broker_that_replays_and_forges(site, monkeypatch):
    """The subscriber's clock is slow, so only its state file stops a replay after a restart."""
    monkeypatch.setattr(thing, "clock", lambda: time.time_ns() // 1000 - 60_000_000)
    topic, options = f"bulla/{site.links['fan']}/down", {"state": site.directory / "slow"}
    with Radio(site.broker, topics=topic) as liar:
        with site.open("fan", "air/lock", window=600, **options) as fan:
            fan.wait(90)
            site.desk.publish("air/lock", "open")
            assert fan.receive(90).payload == b"open"
            frames = [liar.heard.get(timeout=90)]
            while frames[-1][1] != fog.MESSAGE_DOWN:
                frames.append(liar.heard.get(timeout=90))
            for frame in (frames[-1], flipped(frames[-1], 33), b"junk"):
                liar.client.publish(topic, frame, 1)
            wait_for(lambda: fan.refused.total() == 3, "three refusals", 90)
            assert fan.refused == {"replayed": 1, "forged": 1, "malformed": 1}
            assert fan.receive(0) is None
        with site.open("fan", "air/lock", window=600, **options) as fan:
            fan.wait(90)
            for frame in frames[-3:]:
                liar.client.publish(topic, frame, 1)
            wait_for(lambda: fan.refused["replayed"], "the refusal", 90)
            assert fan.receive(0) is None


def test_a_copied_hello_on_the_serial_line_diverts_nothing(site):
    topic = f"bulla/{site.links['fan']}/up"
    with Radio(site.broker, topics=topic) as spy, site.open("fan", "air/copied") as fan:
        fan.wait(90)
        heard = [spy.heard.get(timeout=90)]
        while heard[-1][1] != fog.GREETING:
            heard.append(spy.heard.get(timeout=90))
        before = site.process.metric("set_aside_total", reason="wrong link")
        os.write(site.line, b"".join(map(slip, heard[-2:])))
        counted = lambda: site.process.metric("set_aside_total", reason="wrong link")  # noqa: E731
        wait_for(lambda: counted() == before + 2, "two refusals", 90)
        site.desk.publish("air/copied", "still mine")
        assert fan.receive(90).payload == b"still mine"


def test_refusals_say_why(site, monkeypatch):
    site.desk.publish("replies/board", "not mine to say")
    with pytest.raises(pgbulla.NotGrantedError, match="publish on replies/board"):
        site.desk.flush(90)
    site.desk.flush(90)
    with site.open("fan", "orders/+") as fan, pytest.raises(pgbulla.NotGrantedError):
        fan.wait(90)
    with site.open("late") as late:
        wait_for(lambda: "not delegated" in late.problem, "the gateway's answer", 90)
        with pytest.raises(pgbulla.OperationalError, match="not delegated"):
            late.publish("air/x", "", timeout=0)
    assert list(late) == []
    with pytest.raises(pgbulla.OperationalError, match="in use"):
        site.open("desk")
    for topic, payload in (("air/#", b""), ("air/x", bytes(fog.MAX_MESSAGE + 1))):
        with pytest.raises(pgbulla.DataError):
            site.desk.publish(topic, payload)
    site.credential("cut").write_bytes(site.credential("fan").read_bytes()[:-1])
    with pytest.raises(pgbulla.InterfaceError, match="damaged"):
        site.open("cut")
    with pytest.raises(pgbulla.InterfaceError, match="starts with mqtts"):
        site.open("fan", key="fan.key")
    with monkeypatch.context() as patch, pytest.raises(pgbulla.OperationalError, match="not set"):
        patch.setattr(thing, "clock", lambda: 0)
        site.open("fan")
    kept = site.credential("fan").read_bytes()
    words = ["fog", "requests", site.site, site.owner, "--out", site.credential("fan")]
    assert cli.run([*map(str, words)]) == 1 and site.credential("fan").read_bytes() == kept


def test_subscribe_prints_the_stream(site):
    words = [site.credential("fan"), "air/cli", "--mqtt", site.broker.url, "--count", "2"]
    command = [BULLA, "subscribe", *words, "--timeout", "90", "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"subscribed\n" in iter(process.stderr.readline, b"")
        site.desk.publish("air/cli", "Ø\n")
        site.desk.publish("air/cli", b"\xff")
        first, second = map(json.loads, process.stdout)
    assert process.returncode == 0 and (first["text"], second["base64"]) == ("Ø\n", "/w==")
    assert (second["sender"], second["topic"], second["seq"]) == ("desk", "air/cli", 1)


def test_a_cortex_m3_subscribes_and_publishes(site, tmp_path):
    image = Toolchain(tmp_path).link("thing", tmp_path)
    credential = site.credential("board").read_bytes()
    with powered(image, tmp_path, credential, 0, line=site.line):
        ping = lambda: site.desk.publish("orders/a", "ping") or site.desk.receive(1)  # noqa: E731
        assert wait_for(ping, "the board's reply", 90)[:3] == ("replies/board", b"gnip", "board")
        orders = [bytes(range(n, n + 60)) for n in range(9)] + [b"\xc0\xdb" * 187]
        for order in [bytes(375), *orders]:
            site.desk.publish("orders/b", order)
        replies = (m.payload for m in iter(lambda: site.desk.receive(90), None))
        replies = (reply for reply in replies if reply != b"gnip")
        assert [next(replies) for _ in orders] == [order[::-1] for order in orders]
        assert "refused" not in printed(tmp_path)

        with Radio(site.broker, topics="bulla/+/up") as liar:
            site.desk.publish("orders/b", b"once")
            assert next(replies) == b"ecno"
            while (frame := liar.heard.get(timeout=90))[1] != fog.MESSAGE:
                pass
            for lie in (frame, flipped(frame, 33)):
                liar.client.publish(f"bulla/{site.links['desk']}/up", lie, 1)
            wait_for(lambda: printed(tmp_path).get("refused") == 2, "two refusals", 90)
        assert site.desk.receive(0) is None and printed(tmp_path)["stack"] <= 6_000
    flash, ram, symbols = footprint(image)
    assert flash <= 100_000 and ram <= 8_000 and not {"malloc", "randombytes_buf"} & set(symbols)


def test_the_brokers_own_set_up_and_a_serial_line(tmp_path, monkeypatch):
    site, stopping = Premises(tmp_path, POLICY), threading.Event()

    def cable(a, b):
        while not stopping.is_set():
            for end in select.select([a, b], [], [], 0.1)[0]:
                os.write(a + b - end, os.read(end, 4096))

    with ExitStack() as stack:
        broker = stack.enter_context(temporary_broker(tls=True))
        (a, near), (b, far) = (stack.enter_context(serial_line()) for _ in range(2))
        (thread := threading.Thread(target=cable, args=(a, b))).start()
        stack.callback(lambda: (stopping.set(), thread.join()))

        def tls(name):
            broker.authority("issue", name)
            files = zip(("cafile", "cert", "key"), broker.credentials(name), strict=True)
            return dict(files, mqtt=broker.url)

        options = [f"--{name}={value}" for name, value in tls("fog").items()]
        stack.enter_context(site.gateway(*options, "--serial", near, "--baud", 9600))
        site.add("fan")
        # A minute ahead is past the usual window, and a time that the subscriber must note.
        monkeypatch.setattr(thing, "clock", lambda: time.time_ns() // 1000 + 60_000_000)
        desk = stack.enter_context(site.thing("desk", **tls(site.add("desk"))))
        words = [site.credential("fan"), "air/#", "--serial", far, "--baud", "9600", "--count", "1"]
        words += ["--timeout", "90", "--window", "120", "--state", tmp_path / "seen"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        fan = stack.enter_context(subprocess.Popen([BULLA, "subscribe", *words], **pipes))
        site.delegate(2)
        assert b"subscribed\n" in iter(fan.stderr.readline, b"")
        assert [termios.tcgetattr(end)[4] for end in (a, b)] == [termios.B9600] * 2
        desk.publish("air/desk", "hello", 90)
        assert fan.stdout.read().endswith(b" desk air/desk hello\n")
        assert (tmp_path / "seen").exists()
