"""Send messages to a topic's subscribers, through a fog gateway that cannot read them."""

import argparse
import os
import sys

from pgbulla.cli.things import add_thing_options, await_owner, open_thing, positive
from pgbulla.core.fog import MAX_MESSAGE


def configure(parser: argparse.ArgumentParser) -> None:
    add_thing_options(parser)
    parser.add_argument("topic")
    parser.add_argument("message", nargs="?", help="default: each line of stdin")
    parser.add_argument(
        "--timeout", type=positive, metavar="SECONDS", help="default: none to start, and then 30"
    )


def run(args: argparse.Namespace) -> None:
    lines = iter(lambda: sys.stdin.buffer.readline(MAX_MESSAGE + 1), b"")
    messages = (line.removesuffix(b"\n") for line in lines)
    with open_thing(args) as thing:
        thing.prepare(args.topic)
        await_owner(thing, args.timeout)
        timeout = args.timeout or 30
        for at, one in enumerate(messages if args.message is None else [os.fsencode(args.message)]):
            thing.publish(args.topic, one, timeout)
            # A refusal shows at once, and a long input does not outrun the gateway.
            if at % 256 == 0:
                thing.flush(timeout)
        thing.flush(timeout)
