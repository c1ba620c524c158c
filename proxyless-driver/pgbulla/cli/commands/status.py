"""Show the tables, their sizes and terms, and how fresh each device is.

Everything but the sizes is checked against signatures. bulla audit checks the records themselves.
What an exclusion took out is not counted.
"""

import argparse
import json
import time
from contextlib import closing
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from tqdm import tqdm

from pgbulla.cli import UNVERIFIED, add_connection_options, say
from pgbulla.cli.output import aligned
from pgbulla.cli.references import reference_lines, reference_status
from pgbulla.dbapi.connection import connect
from pgbulla.errors import NotGrantedError, StaleError, VerificationError
from pgbulla.query.definitions import interval
from pgbulla.read.session import Snapshot
from pgbulla.server.status import sizes
from pgbulla.text import printable
from pgbulla.verify.heads import Head, check_fresh, roots_of
from pgbulla.verify.verdict import counted, to_datetime


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="default: all")
    parser.add_argument(
        "--max-staleness", metavar="INTERVAL", help="fail if a device's newest seal is older"
    )
    parser.add_argument("--format", choices=["table", "json"], default="table")


def run(args: argparse.Namespace) -> int:
    reports, failures, limit = [], list[VerificationError](), None
    with closing(connect(args.dsn, keys=args.keys)) as connection:
        if args.max_staleness is not None:
            limit = interval(connection.executor.evaluator, args.max_staleness)
        executor = connection.executor
        references = {table.name for table in executor.refresh().references.values()}
        references -= {
            n
            for n, e in executor.relations.catalog.closed.items()
            if isinstance(e, NotGrantedError) and not args.tables
        }
        for name in args.tables or sorted([*executor.session.manifest.tables, *references]):
            # One table's failure must not hide the others.
            try:
                if name in references:
                    reports.append(reference_status(connection, name))
                    continue
                report = partial(_report, name=name, limit=limit, failures=failures)
                reports.append(connection.executor.session.read(report))
            except VerificationError as error:
                failures.append(error)
    if args.format == "json":
        print(json.dumps(reports, indent=2, default=datetime.isoformat))
    elif reports:
        print("\n\n".join("\n".join(_lines(report)) for report in reports))
    elif not failures:
        say("there are no tables")
    for failure in failures:
        say(f"bulla: verification failed: {failure}")
    return UNVERIFIED if failures else 0


def _report(
    snapshot: Snapshot, name: str, limit: timedelta | None, failures: list[VerificationError]
) -> dict[str, Any]:
    table = snapshot.table(name)
    heads = sorted(snapshot.history(table).heads, key=lambda head: head.device.name)
    now, devices = time.time_ns() // 1000, []
    for head in heads:
        state = "retired" if head.device.retired else "sealed" if limit is None else "fresh"
        try:
            check_fresh(table, [head], now, timedelta.max if limit is None else limit)
        except StaleError as error:
            sealed = head.sealed_at
            state = "no seal" if sealed is None else "future seal" if sealed > now else "stale"
            state = "replaced" if head.superseded else state
            failures += [] if limit is None else [error]
        devices.append(_device(head, now) | {"state": state})
    records, others = sizes(snapshot.session.server, table)
    return {
        "table": table.name,
        "checked": {
            "records": sum(head.kept_rows for head in heads),
            "epochs": sum(head.kept_epochs for head in heads),
            "storage": "packed" if table.packed else "rows",
            "budget": table.budget,
            "device_budget": table.device_budget,
            "terms": [
                {"scheme": t.scheme, "columns": [c.name for c in t.columns], "reveals": t.reveals}
                for t in table.terms
            ],
            "devices": devices,
        },
        "unverified": {"record_bytes": records, "other_bytes": others},
    }


def _device(head: Head, now: int) -> dict[str, Any]:
    roots, sealed = roots_of([head]), head.sealed_at
    times = roots["max_time"][roots["rows"] > 0]
    return {
        "name": head.device.name,
        "records": head.kept_rows,
        "epochs": head.kept_epochs,
        "newest_record": to_datetime(int(times.max())) if len(times) else None,
        "sealed_at": None if sealed is None else to_datetime(sealed),
        "age_seconds": None if sealed is None else int((now - sealed) / 1e6),
    }


def _lines(report: dict[str, Any]) -> list[str]:
    if "reference" in report:
        return [*map(printable, reference_lines(report))]
    checked, devices = report["checked"], report["checked"]["devices"]
    size = {k: tqdm.format_sizeof(n, "B") for k, n in report["unverified"].items()}
    terms = [f"{term['scheme']} ({', '.join(term['columns'])})" for term in checked["terms"]]
    budget = f", with a budget of {checked['budget']:,} an epoch" if checked["budget"] else ""
    if checked["device_budget"]:
        budget += f", at most {checked['device_budget']:,} from one device"
    lines = [
        report["table"] + " (packed)" * (checked["storage"] == "packed"),
        f"  checked: {counted(len(devices), 'device')} sealed "
        f"{counted(checked['records'], 'record')} in {counted(checked['epochs'], 'epoch')}{budget}",
        f"  checked: terms: {', '.join(terms) or 'none'}",
        f"  on the server's word: {size['record_bytes']} of records and terms,"
        f" {size['other_bytes']} of seals, history and dictionaries",
    ]
    rows = [
        [
            device["name"],
            f"{device['records']:,}",
            f"{device['epochs']:,}",
            *(_time(device[what]) for what in ("newest_record", "sealed_at")),
            ""
            if (age := device["age_seconds"]) is None or age < 0
            else str(timedelta(seconds=age)),
            device["state"],
        ]
        for device in devices
    ]
    names = [
        "device",
        "records",
        "epochs",
        "newest record, UTC",
        "newest seal, UTC",
        "age",
        "state",
    ]
    return [*map(printable, lines), *(aligned(names, rows, {1, 2, 5}) if rows else [])]


def _time(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}" if moment else ""
