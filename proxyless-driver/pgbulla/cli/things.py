"""What the commands publish and subscribe have in common."""

import argparse
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pgbulla.cli import say
from pgbulla.errors import OperationalError
from pgbulla.fog.thing import Thing


def add_thing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("credential", type=Path, help="from bulla fog add")
    way = parser.add_mutually_exclusive_group(required=True)
    way.add_argument("--mqtt", metavar="URL", help="the broker: mqtts://HOST[:PORT] or mqtt://")
    way.add_argument("--serial", metavar="PORT", help="a serial line to the gateway")
    parser.add_argument("--baud", type=positive, default=115_200, help="default: %(default)s")
    parser.add_argument("--cafile", type=Path, help="the authority of the broker's certificate")
    parser.add_argument("--cert", type=Path, help="the thing's own certificate")
    parser.add_argument("--key", type=Path, help="the key of that certificate")


def positive(text: str) -> int:
    if not 0 < int(text) < 1 << 31:
        raise argparse.ArgumentTypeError("must be from 1 to 2147483647")
    return int(text)


def open_thing(args: argparse.Namespace, filters: Sequence[str] = ()) -> Thing:
    logging.basicConfig(format="bulla: %(message)s")
    names = ("mqtt", "serial", "baud", "cafile", "cert", "key", "window", "state")
    return Thing(args.credential, filters, **{n: getattr(args, n) for n in names if n in args})


def await_owner(thing: Thing, timeout: int | None) -> None:
    with suppress(OperationalError):
        thing.wait(1)
    if thing.problem:
        say(f"waiting: {thing.problem}")
    thing.wait(timeout)
