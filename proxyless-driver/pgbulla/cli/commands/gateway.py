"""Carry devices' frames from MQTT and serial lines into PostgreSQL. Needs no keyring."""

import argparse
import logging
import os
from collections.abc import Callable
from pathlib import Path

from pgbulla.cli.usage import UsageError
from pgbulla.fog.site import Site
from pgbulla.gateway import Link, MqttLink, SerialLink, serve
from pgbulla.gateway.fog import exchange
from pgbulla.gateway.paths import Hop
from pgbulla.gateway.relay import forward
from pgbulla.gateway.store import LEAST_PENDING_LIMIT
from pgbulla.link.broker import Broker
from pgbulla.manifest.routes import read_key, read_routes


def _number(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}")
        return int(text)

    return number


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dsn", default=argparse.SUPPRESS, help="libpq DSN (default: $BULLA_DSN)")
    parser.add_argument("--mqtt", metavar="URL", help="the broker: mqtts://HOST[:PORT] or mqtt://")
    parser.add_argument("--cafile", type=Path, help="the authority of the broker's certificate")
    parser.add_argument("--cert", type=Path, help="the gateway's own certificate")
    parser.add_argument("--key", type=Path, help="the key of that certificate")
    parser.add_argument("--client-id", default="bulla-gateway", help="default: %(default)s")
    parser.add_argument(
        "--serial", action="append", default=[], metavar="PORT", help="a serial port; repeatable"
    )
    parser.add_argument(
        "--baud", type=_number(50, 50_000_000), default=115_200, help="default: %(default)s"
    )
    parser.add_argument(
        "--metrics-port",
        type=_number(0, 65_535),
        metavar="PORT",
        help="serve Prometheus metrics on this port of 127.0.0.1; 0 picks a free one",
    )
    parser.add_argument(
        "--pending-limit",
        type=_number(LEAST_PENDING_LIMIT, 1 << 20),
        default=64,
        metavar="MIB",
        help="the most that one device may have unsealed; default: %(default)s",
    )
    parser.add_argument(
        "--budget-grace",
        type=_number(0, 86_400),
        default=10,
        metavar="SECONDS",
        help="under a budget, how long a seal waits for other devices'; default: %(default)s",
    )
    parser.add_argument(
        "--fog", type=Path, metavar="DIR", help="re-encrypt for subscribers, and use no database"
    )
    hop = parser.add_argument_group("as a hop of devices' paths").add_argument
    hop("--relay-key", type=Path, metavar="FILE", help="from bulla path keygen")
    hop("--routes", type=Path, metavar="FILE", help="from bulla path routes")
    hop("--forward", metavar="URL", help="the next hop's broker, in place of a database")
    for name in ("cafile", "cert", "key"):
        hop(f"--forward-{name}", type=Path, metavar="FILE", help=f"as --{name}, for that broker")


def _hop(args: argparse.Namespace) -> Hop | None:
    if not (args.relay_key or args.routes or args.forward):
        return None
    if not (args.relay_key and args.routes):
        raise UsageError("a hop of a path needs both --relay-key and --routes")
    if args.forward and args.forward == args.mqtt:
        raise UsageError("--forward needs another broker than --mqtt")
    return Hop(read_key(args.relay_key), read_routes(args.routes), last=not args.forward)


def run(args: argparse.Namespace) -> None:
    links: list[Link] = [SerialLink(port, args.baud) for port in args.serial]
    if args.mqtt:
        password = os.environ.get("BULLA_MQTT_PASSWORD")
        broker = Broker(args.mqtt, args.cafile, args.cert, args.key)
        links.append(MqttLink(broker, args.client_id + "-fog" * bool(args.fog), password))
    if not links:
        raise UsageError("say where the devices are, with --mqtt or --serial")
    logging.basicConfig(
        level=logging.INFO,
        format="%(asctime)s %(levelname)s %(message)s",
        datefmt="%Y-%m-%dT%H:%M:%S%z",
    )
    if args.fog:
        if args.relay_key or args.routes or args.forward:
            raise UsageError("a fog gateway is no hop of a path: run a second gateway for that")
        return exchange(Site(args.fog), links, args.metrics_port)
    if (hop := _hop(args)) and args.forward:
        password = os.environ.get("BULLA_FORWARD_PASSWORD")
        broker = Broker(args.forward, args.forward_cafile, args.forward_cert, args.forward_key)
        onward = MqttLink(broker, f"{args.client_id}-{hop.name}", password, onward=True)
        return forward(links, onward, hop, args.metrics_port)
    dsn = os.environ.get("BULLA_DSN", "") if args.dsn is None else args.dsn
    serve(dsn, links, args.pending_limit << 20, args.budget_grace, args.metrics_port, hop)
