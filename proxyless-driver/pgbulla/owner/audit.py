"""Running the audit of verify/audit.py on each table, in one snapshot."""

from collections.abc import Callable, Sequence
from functools import partial

from pgbulla.errors import VerificationError
from pgbulla.manifest.state import Manifest, Table
from pgbulla.owner.maintain import TermAuditor
from pgbulla.read.objects import definition_pointers
from pgbulla.read.session import Session, Snapshot
from pgbulla.server.exclusions import count_lingering
from pgbulla.server.proofs import open_shards
from pgbulla.verify.audit import Auditor, Report
from pgbulla.verify.objects import check_object


def audit(
    session: Session, names: Sequence[str] = (), progress: Callable[[int], object] = int
) -> Report:
    """Audits these tables, or all. `progress` is told each count of records checked."""
    report = _audit(session, names, progress)
    # Only once: a long audit that has a true finding may be overtaken every time.
    return _audit(session, names, progress) if report.findings and session.overtaken() else report


def _audit(session: Session, names: Sequence[str], progress: Callable[[int], object]) -> Report:
    report = Report()
    session.forget()
    with session.snapshot() as snapshot:
        manifest = snapshot.manifest
        others = _audit_objects(session, manifest, names, report)
        sealed = [name for name in names or manifest.tables if name not in others]
        open_shards(session.server, sealed)
        for table in map(snapshot.table, sealed):
            report.tables += 1
            try:
                with session.server.connection.transaction():
                    _auditor(snapshot, table, report, progress).run()
                    if ledger := session.ledgers.of(table):
                        report.corrections += len(table.corrections)
                        report.findings += ledger.audit()
            except VerificationError as error:
                report.findings.append(error)
    return report


def _audit_objects(
    session: Session, manifest: Manifest, names: Sequence[str], report: Report
) -> set[str]:
    """Of these views and reference tables, or all. It takes no key. Returns their names."""
    chosen = {n: p for n, p in definition_pointers(manifest).items() if n in names or not names}
    for name, definition in chosen.items():
        parts = table.parts if (table := manifest.reference(name)) else ()
        report.views += not table
        report.references += bool(table)
        offered = session.objects([definition, *parts])
        try:
            check_object(name, "definition", definition, offered)
            for part in parts:
                check_object(name, "rows", part, offered)
        except VerificationError as error:
            report.findings.append(error)
    return set(chosen)


def _auditor(
    snapshot: Snapshot, table: Table, report: Report, progress: Callable[[int], object]
) -> Auditor:
    session = snapshot.session
    return Auditor(
        snapshot.manifest,
        table,
        session.prover(table),
        count_lingering(session.server, table),
        partial(snapshot.history, table, paths=False),
        partial(session.keyring.opens_all, table),
        TermAuditor(session, table) if session.keyring.has_terms(table) else None,
        report,
        progress,
    )
