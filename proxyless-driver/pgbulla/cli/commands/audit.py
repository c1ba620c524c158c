"""Check everything that is stored."""

import argparse

from tqdm import tqdm

from pgbulla.cli import UNVERIFIED, add_connection_options, say
from pgbulla.owner.audit import audit
from pgbulla.read.session import Session
from pgbulla.verify.verdict import counted


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="default: all")


def run(args: argparse.Namespace) -> int:
    with (
        Session.connect(args.dsn, args.keys) as session,
        tqdm(desc="auditing", unit=" records", unit_scale=True, disable=None, leave=False) as bar,
    ):
        report = audit(session, args.tables, bar.update)
    for finding in report.findings:
        say(f"bulla: verification failed: {finding}")
    if report.exclusions:
        say(
            f"left out {counted(report.excluded, 'record')} under"
            f" {counted(report.exclusions, 'signed exclusion')}: see bulla exclusions"
        )
    if report.lingering:
        say(
            f"the server still stores {counted(report.lingering, 'excluded record')}, which no"
            " answer uses: run the retract, prune or exclude again"
        )
    if report.unopened:
        say(
            f"checked {counted(report.unopened, 'record')} by signature and hash alone: comparing"
            " summaries with them takes keys that this keyring lacks"
        )
    for name in report.terms_unchecked:
        say(f'the terms of "{name}" were not checked, since this keyring lacks their keys')
    nouns = ("table", "device", "epoch", "record")
    counts = ", ".join(counted(getattr(report, f"{noun}s"), noun) for noun in nouns)
    if report.corrections:
        counts += f", {counted(report.corrections, 'correction')}"
    if report.path_proofs:
        counts += f", {counted(report.path_proofs, 'path proof')}"
    for count, noun in (report.references, "reference table"), (report.views, "view"):
        counts += f", {counted(count, noun)}" * bool(count)
    print(f"{counted(len(report.findings), 'problem') if report.findings else 'clean'}: {counts}")
    return UNVERIFIED if report.findings else 0
