"""Start or stop a server to try Bulla on, in $BULLA_LOCAL."""

import argparse
from contextlib import closing

from pgbulla.cli import FAILED, say
from pgbulla.postgres.cluster import local_directory
from pgbulla.postgres.local import LocalServer
from pgbulla.server.connection import VERSION, Server
from pgbulla.server.upgrade import update_extension


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["start", "stop", "status"], help="start prints the DSN")


def run(args: argparse.Namespace) -> int:
    server = LocalServer(local_directory())
    if args.action == "start":
        _start(server)
    elif args.action == "stop":
        say("stopped" if server.stop() else "not running")
    elif server.running():
        print(server.dsn)
    else:
        say("not running")
        return FAILED
    return 0


def _start(local: LocalServer) -> None:
    dsn = local.start()
    if not local.has_this_release():
        say("the server runs another release of Bulla: run bulla local stop, and start it again")
    with closing(Server.connect(dsn)) as server:
        if old := update_extension(server):
            say(f"updated the extension from {old} to {VERSION}")
    print(dsn)
