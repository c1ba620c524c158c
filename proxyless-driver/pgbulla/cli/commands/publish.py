"""Send messages to a topic's subscribers, through a fog gateway that cannot read them."""

import argparse
import os
import sys

from pgbulla.cli.things import add_thing_options, open_thing, positive
from pgbulla.core.fog import MAX_MESSAGE


def configure(parser: argparse.ArgumentParser) -> None:
    add_thing_options(parser)
    parser.add_argument("topic")
    parser.add_argument("message", nargs="?", help="default: each line of stdin")
    parser.add_argument(
        "--timeout", type=positive, default=30, metavar="SECONDS", help="default: %(default)s"
    )


def run(args: argparse.Namespace) -> None:
    lines = iter(lambda: sys.stdin.buffer.readline(MAX_MESSAGE + 1), b"")
    messages = (line.removesuffix(b"\n") for line in lines)
    with open_thing(args) as thing:
        thing.prepare(args.topic)
        for at, one in enumerate(messages if args.message is None else [os.fsencode(args.message)]):
            thing.publish(args.topic, one, args.timeout)
            # A refusal shows at once, and a long input does not outrun the gateway.
            if at % 256 == 0:
                thing.flush(args.timeout)
        thing.flush(args.timeout)
