"""What a Cortex-M3 spends on records, counted in instructions on QEMU."""

import tempfile
from pathlib import Path

from firmware.board import Toolchain, footprint, powered, printed
from firmware.deployment import run_with_every_term, temporary_site
from support.measure import report
from support.servers import temporary_server

EPOCH = 256


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        temporary_server() as server,
        temporary_site(server, Path(scratch)) as site,
    ):
        toolchain = Toolchain(site.directory)
        image, stacks = toolchain.link("bench", site.directory), []

        def cost(name, records, summable="", constraint="", epoch=EPOCH):
            columns = ", ".join(f"{column} numeric(6,1) {constraint}" for column in "abcd")
            site.create_table(name, columns, summable and f"summable = '{summable}'")
            blob = site.add(name, name, "--epoch-rows", epoch).read_bytes()
            (board := site.directory / name).mkdir()
            with powered(image, board, blob, records, "-icount", "shift=0") as qemu:
                assert qemu.wait(120) == 0, (board / "console").read_text()
            figures = printed(board)
            assert abs(figures["million"] - 1_000_000) <= 80
            assert figures["acknowledged"] == records // epoch
            stacks.append(figures["stack"])
            return figures["instructions"] / records

        whole = "append, journal, seal, send and acknowledge; 8 epochs of 256"
        for measure, name, terms, limit in (
            ("a record of four numbers", "plain", "", 22_000),
            ("with four padded sum terms", "padded", "a, b, c, d", 50_000),
        ):
            figure = cost(name, 8 * EPOCH, terms)
            report(measure, figure, at_most=limit, unit=" instructions", detail=whole)
        detail = "256 epochs of 1: what --seal-within costs a slow board"
        figure = cost("lone", 256, epoch=1)
        report("a record with a seal of its own", figure, unit=" instructions", detail=detail)
        without = cost("few", 32)
        for measure, name, constraint in (
            ("one ElGamal term, NOT NULL column", "two_points", "NOT NULL"),
            ("one ElGamal term, nullable column", "three_points", ""),
        ):
            figure = cost(name, 32, "a:elgamal", constraint) - without
            report(measure, figure, at_most=2_800_000, unit=" instructions")

        sensor, stack = run_with_every_term(site, toolchain, 30)
        flash, ram, _ = footprint(sensor)
        detail = "the whole image of a sensor with one term of each scheme"
        report("flash", flash, at_most=100_000, unit=" bytes", detail=detail)
        report("static RAM", ram, at_most=8_000, unit=" bytes", detail=detail)
        detail = "deepest of the runs above, and of that sensor while its values are placed"
        report("stack", max(stack, *stacks), at_most=6_000, unit=" bytes", detail=detail)
