"""Start or stop a server to try Bulla on, in $BULLA_LOCAL."""

import argparse

from pgbulla.cli import FAILED, say
from pgbulla.postgres.cluster import local_directory
from pgbulla.postgres.local import LocalServer


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["start", "stop", "status"], help="start prints the DSN")


def run(args: argparse.Namespace) -> int:
    server = LocalServer(local_directory())
    if args.action == "start":
        print(server.start())
    elif args.action == "stop":
        say("stopped" if server.stop() else "not running")
    elif server.running():
        print(server.dsn)
    else:
        say("not running")
        return FAILED
    return 0
