"""Print the messages of some topics, each after checking its sender's signature."""

import argparse
import json
import sys
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path

from pgbulla.cli import UNVERIFIED, say
from pgbulla.cli.things import add_thing_options, await_owner, open_thing, positive
from pgbulla.errors import OperationalError
from pgbulla.fog.thing import Message


def _sender(message: Message) -> str:
    return f"{message.sender}@{message.peer}" if message.peer else message.sender


def _text(message: Message) -> bytes:
    """One line, with nothing that a terminal would act on."""
    text = message.payload.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    time = message.time.isoformat(timespec="microseconds")
    return f"{time} {_sender(message)} {message.topic} {shown}".encode()


def _json(message: Message) -> bytes:
    fields = {"time": message.time.isoformat(timespec="microseconds")} | message._asdict()
    del fields["microseconds"], fields["payload"]
    try:
        fields["text"] = message.payload.decode()
    except UnicodeDecodeError:
        fields["base64"] = b64encode(message.payload).decode()
    return json.dumps(fields).encode()


_FORMATS: dict[str, Callable[[Message], bytes]] = {
    "text": _text,
    "json": _json,
    "raw": lambda message: message.payload,
}


def configure(parser: argparse.ArgumentParser) -> None:
    add_thing_options(parser)
    parser.add_argument("filters", nargs="+", metavar="TOPIC", help="with + and # as in MQTT")
    parser.add_argument("--format", choices=_FORMATS, default="text", help="default: %(default)s")
    parser.add_argument("--count", type=positive, metavar="N", help="stop after so many messages")
    parser.add_argument(
        "--timeout", type=positive, metavar="SECONDS", help="fail after so long with no message"
    )
    parser.add_argument(
        "--window",
        type=positive,
        default=30,
        metavar="SECONDS",
        help="how far a message's time may be from this clock; default: %(default)s",
    )
    parser.add_argument("--state", type=Path, metavar="FILE", help="default: CREDENTIAL.seen")


def run(args: argparse.Namespace) -> int:
    with open_thing(args, args.filters) as thing:
        await_owner(thing, args.timeout)
        say("subscribed")
        count = 0
        while count != args.count and (message := thing.receive(args.timeout)):
            if message.restarted:
                say(f"{_sender(message)} started again on {message.topic}, and may have sent more")
            if message.missed:
                say(f"missed {message.missed} from {_sender(message)} on {message.topic}")
            sys.stdout.buffer.write(_FORMATS[args.format](message) + b"\n")
            sys.stdout.buffer.flush()
            count += 1
        if count == args.count:
            return 0
        if thing.refused:
            reasons = ", ".join(f"{n} {reason}" for reason, n in thing.refused.items())
            say(f"bulla: no message passed its checks in {args.timeout} s; refused {reasons}")
            return UNVERIFIED
        raise OperationalError(f"no message came in {args.timeout} s")
