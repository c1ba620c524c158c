"""Carry devices' frames from MQTT and serial lines into PostgreSQL. Needs no keyring."""

import argparse
import logging
import os
from collections.abc import Callable
from pathlib import Path

from pgbulla.cli import UsageError
from pgbulla.gateway import Link, MqttLink, SerialLink, serve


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
        type=_number(1, 1 << 20),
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


def run(args: argparse.Namespace) -> None:
    links: list[Link] = [SerialLink(port, args.baud) for port in args.serial]
    if args.mqtt:
        password = os.environ.get("BULLA_MQTT_PASSWORD")
        tls = args.cafile, args.cert, args.key
        links.append(MqttLink(args.mqtt, args.client_id, password, *tls))
    if not links:
        raise UsageError("say where the devices are, with --mqtt or --serial")
    logging.basicConfig(
        level=logging.INFO,
        format="%(asctime)s %(levelname)s %(message)s",
        datefmt="%Y-%m-%dT%H:%M:%S%z",
    )
    dsn = os.environ.get("BULLA_DSN", "") if args.dsn is None else args.dsn
    serve(dsn, links, args.pending_limit << 20, args.budget_grace, args.metrics_port)
