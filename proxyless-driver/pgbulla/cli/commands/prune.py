"""Delete old records, under a signed exclusion, and free their disk."""

import argparse
from contextlib import closing

from pgbulla.cli import removal, say
from pgbulla.cli.usage import UsageError
from pgbulla.owner.exclude import prune
from pgbulla.query.definitions import moment
from pgbulla.query.executor import Executor
from pgbulla.read.session import Session
from pgbulla.verify.verdict import counted


def configure(parser: argparse.ArgumentParser) -> None:
    removal.add_options(parser, reason_required=False)
    add = parser.add_argument
    add("tables", nargs="*", metavar="TABLE", help="default: all")
    add("--before", required=True, metavar="TIME", help="the first time to keep")
    add("--device", action="append", default=[], help="only this one; may be repeated")
    add(
        "--no-rewrite",
        action="store_true",
        help="block no query or writer, and leave the space to be reused",
    )


def run(args: argparse.Namespace) -> None:
    if args.device and len(args.tables) != 1:
        raise UsageError("--device needs one TABLE")
    with Session.connect(args.dsn, args.keys) as session:
        session.keyring.require_owner()
        with session.snapshot() as snapshot:
            tables = list(map(snapshot.table, args.tables or snapshot.manifest.tables))
        with closing(Executor(session)) as executor:
            times = {t.name: moment(executor.evaluator, t, args.before) for t in tables}
        reason = f"older than {args.before}" if args.reason is None else args.reason
        options = {"rewrite": not args.no_rewrite, "dry_run": args.dry_run}
        for name, before in times.items():
            outcome = prune(session, name, before, reason, args.device, **options)
            removal.report(outcome, args.dry_run)
            if outcome.straddling:
                say(
                    f"kept {counted(outcome.straddling, 'epoch')} with records on both sides of"
                    " that time, since epochs go whole"
                )
            if outcome.sizes:
                was, now = (f"{size / 1e6:,.1f} MB" for size in outcome.sizes)
                say(f'"{name}" took {was} on the server, and now takes {now}')
