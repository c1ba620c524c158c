"""What re-encryption costs a gateway, and what wrapping costs a Cortex-M3."""

import ctypes
import ctypes.util
import os
import tempfile
from pathlib import Path

from firmware.board import Toolchain, footprint, powered, printed
from fog.network import Network
from fog.premises import Premises, serial_line
from pgbulla._core import ffi, lib
from pgbulla.core import fog
from support.broker import temporary_broker, wait_for
from support.measure import interleaved, report

CALLS, SUBSCRIBERS, EPOCH = 200, 20, 256


def one_key(net):
    """Both sides are one call from Python for each C function."""
    owner = net.owner()
    roof = net.thing(owner, "roof")
    net.delegate(owner)
    roof.publish("air/roof", b"")
    [key] = [frame[22:-4] for frame in roof.sent if frame[1] == fog.KEY]
    ffi.memmove(epoch := ffi.new("bulla_fog_epoch *"), key, len(key))
    sender, out, base = ffi.new("bulla_sender *"), ffi.new("uint8_t[32]"), ffi.new("uint8_t[32]")
    delta, point, product = fog.random_scalar(), key[80:112], ctypes.create_string_buffer(32)
    multiply = ctypes.CDLL(ctypes.util.find_library("sodium")).crypto_scalarmult_ristretto255

    def baseline():
        for _ in range(CALLS):
            assert multiply(product, delta, point) == 0

    def first():
        for _ in range(CALLS):
            lib.bulla_fog_epoch_base(base, epoch, sender)
            assert lib.bulla_rewrap(out, epoch.wrapped, delta, base) == 0

    def further():
        for _ in range(CALLS):
            assert lib.bulla_rewrap(out, epoch.wrapped, delta, base) == 0

    unit, *costs = interleaved(baseline, first, further, rounds=31)
    measures = ("a key's first subscriber, with the hash to the group", "each further subscriber")
    for measure, cost in zip(measures, costs, strict=True):
        detail = (
            f"{cost / CALLS * 1e6:.0f} us against one multiplication's {unit / CALLS * 1e6:.0f}"
        )
        report(f"re-encryption: {measure}", cost / unit, at_most=1.5, detail=detail)


def a_stream(net):
    fans = "".join(f'things.fan{n}.subscribe = ["#"]\n' for n in range(SUBSCRIBERS))
    owner = net.owner(policy=f'things.roof.publish = ["#"]\n{fans}')
    roof = net.thing(owner, "roof", epoch_messages=EPOCH)
    fans = [net.thing(owner, f"fan{n}", "#") for n in range(SUBSCRIBERS)]
    net.delegate(owner)
    roof.publish("air/roof", *(os.urandom(32) for _ in range(4 * EPOCH)))
    assert all(len(fan.messages) == 4 * EPOCH for fan in fans)
    detail = f"{net.switch.rewrapped} for {net.switch.forwarded:,} deliveries; epochs of {EPOCH}"
    each = net.switch.rewrapped / 4 / SUBSCRIBERS
    report("re-encryptions for each epoch and subscriber", each, at_most=1, unit="", detail=detail)


def on_the_board(here):
    toolchain, unit = Toolchain(here), " instructions"
    with powered(toolchain.link("wrap", here), here, b"", 0, "-icount", "shift=0") as qemu:
        assert qemu.wait(60) == 0
    figures, detail = printed(here), "with its hashes to the group"
    report(
        "wrapping a key on the Cortex-M3",
        figures["wrap"],
        at_most=2_600_000,
        unit=unit,
        detail=detail,
    )
    report("unwrapping one", figures["unwrap"], unit=unit, detail="with its hash to the group")

    rights = '{publish = ["#"], subscribe = ["#"]}'
    site, image = (
        Premises(here, f"things = {{desk = {rights}, board = {rights}}}"),
        toolchain.link("thing", here),
    )
    site.add("desk")
    site.add("board")
    credential = site.credential("board").read_bytes()
    with (
        temporary_broker() as broker,
        serial_line() as (line, port),
        site.gateway("--mqtt", broker.url, "--serial", port),
        site.thing("desk", "replies/#", mqtt=broker.url) as desk,
        powered(image, here, credential, 0, "-icount", "shift=0", line=line),
    ):
        site.delegate(2)
        for _ in range(2):
            wait_for(lambda: desk.publish("orders/a", bytes(32)) or desk.receive(3), "a reply", 60)
        wait_for(lambda: (here / "console").read_text().count("stack") >= 2, "the figures")
        figures = printed(here)
    report(
        "publishing 32 bytes there", figures["publish"], unit=unit, detail="encrypt, sign and send"
    )
    report("receiving 32 bytes there", figures["receive"], unit=unit, detail="verify and decrypt")
    flash, ram, _ = footprint(image)
    detail = f"{ram:,} bytes of static RAM and {figures['stack']:,} of stack"
    report("flash of a thing that does both", flash, unit=" bytes", detail=detail)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        one_key(Network(Path(scratch, "one")))
        a_stream(Network(Path(scratch, "many")))
        on_the_board(Path(scratch))
