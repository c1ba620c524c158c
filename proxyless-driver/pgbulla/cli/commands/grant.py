"""Write a file that lets someone read and verify part of the data, or only audit it."""

import argparse
from contextlib import closing
from pathlib import Path

from pgbulla.cli import add_connection_options, say
from pgbulla.cli.keys import public_key
from pgbulla.cli.usage import UsageError
from pgbulla.manifest.state import Table
from pgbulla.owner import sharing
from pgbulla.query.definitions import moment
from pgbulla.query.executor import Executor
from pgbulla.read.session import Session


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    parser.add_argument("name", help="what bulla revoke will call the grantee")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--table", action="append", default=[], help="may be repeated")
    what.add_argument("--audit-only", action="store_true", help="public keys and pins, no more")
    parser.add_argument("--device", action="append", default=[], help="may be repeated")
    parser.add_argument("--from", dest="start", metavar="TIME", help="the first time granted")
    parser.add_argument("--until", dest="end", metavar="TIME", help="the first time not granted")
    parser.add_argument(
        "--to", type=public_key, metavar="KEY", help="seal it to the grantee's bulla keys identity"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")


def run(args: argparse.Namespace) -> None:
    if args.audit_only and (args.device or args.start is not None or args.end is not None):
        raise UsageError("--audit-only takes no devices or times")
    with Session.connect(args.dsn, args.keys) as session, closing(Executor(session)) as executor:
        session.keyring.require_owner()
        with session.snapshot() as snapshot:
            named = {name: snapshot.manifest.reference(name) for name in args.table}
            tables = [snapshot.table(name) for name, reference in named.items() if not reference]
        whole = [sharing.whole_share(reference) for reference in named.values() if reference]
        if not tables and (args.device or args.start is not None or args.end is not None):
            raise UsageError("a reference table is granted whole, without devices or times")
        times = [[_time(executor, table, at) for at in (args.start, args.end)] for table in tables]
        shares = [sharing.share(t, args.device, *at) for t, at in zip(tables, times, strict=True)]
        sharing.grant(session, args.name, [*shares, *whole], args.out, args.to)
    for share in whole:
        say(f'granted "{args.name}" {share.describe()}')
    for table, share, (start, end) in zip(tables, shares, times, strict=True):
        say(f'granted "{args.name}" {share.describe(table)}')
        if start not in (None, share.times[0]) or end not in (None, share.times[1] + 1):
            say("the times were moved inwards, since keys open whole epochs")
        if sharing.can_match(table, share):
            say(
                "warning: with the database in hand, the grantee can match the equality and order"
                " terms of other records against the values that it reads"
            )
        if table.terms:
            say("note: only verify=complete holds against a server that has this grant's keys")
    if args.audit_only:
        say(f"{args.out} holds no secret, and lets its holder run bulla audit")
    elif args.to is None:
        say(f"whoever reads {args.out} has the grant: send it privately, or seal it with --to")


def _time(executor: Executor, table: Table, text: str | None) -> int | None:
    return None if text is None else moment(executor.evaluator, table, text)
