"""Changing a table's terms, filling them in from verified records, and auditing them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pgbulla.core.history import Mask, Nodes, parse_seal
from pgbulla.errors import VerificationError
from pgbulla.keyring.term_keys import TermKeys
from pgbulla.manifest.state import Device, Table
from pgbulla.model.terms.declare import Term
from pgbulla.owner.indexing import make_terms, place_pending
from pgbulla.owner.unsealed import clear_unsealed
from pgbulla.read.session import Session, Snapshot
from pgbulla.server.connection import WRITING
from pgbulla.server.replies import ROW_OVERHEAD, expecting
from pgbulla.server.upkeep import Dictionary, TermStore
from pgbulla.verify.heads import Head, roots_of
from pgbulla.verify.history import History
from pgbulla.verify.term_audit import Step, dictionary_problems, term_problems
from pgbulla.verify.window import ALL_TIME

_STEP_ROWS = 32_768


@dataclass
class Work:
    """What maintain() did: records given terms, order terms placed, unsealed records deleted."""

    filled: int = 0
    placed: int = 0
    cleared: int = 0


def maintain(
    session: Session, table_name: str, progress: Callable[[int], object] = lambda records: None
) -> Work:
    """Deletes unsealed records, fills in absent terms and places order terms. Each step commits."""
    session.keyring.require_owner()
    work = Work(cleared=clear_unsealed(session, table_name))

    def read(snapshot: Snapshot) -> History:
        table = snapshot.table(table_name)
        return snapshot.history(table, table.roster if table.terms else [])

    history = session.read(read)
    while history.table.terms:
        try:
            for count in _fill(session, history):
                work.filled += count
                progress(count)
            break
        except VerificationError:
            # The steps share no snapshot, so what the owner has signed since may explain this.
            before, history = history.table, session.read(read)
            if _filling(history.table) == _filling(before):
                raise
    work.placed = place_pending(session, table_name)
    if work.filled:
        TermStore(session.server, history.table).analyze()
    return work


def _filling(table: Table) -> object:
    return table.uuid, table.terms, len(table.exclusions)


def _fill(session: Session, history: History) -> Iterator[int]:
    """Yields the count of records after each commit."""
    store = TermStore(session.server, history.table)
    for head in history.heads:
        terms = store.lacking(head.device.name)
        if not terms:
            continue
        with expecting(head.rows // 256 * ROW_OVERHEAD):
            gaps = np.array(store.gaps(head.device.name, terms, 256), np.int64).reshape(-1, 2)

        def has_gap(nodes: Nodes, gaps: np.ndarray = gaps) -> Mask:
            begun = np.searchsorted(gaps[:, 0], nodes["first_seq"] + nodes["rows"])
            return np.asarray(begun > np.searchsorted(gaps[:, 1], nodes["first_seq"]))

        leaves = history.leaves(ALL_TIME, wanted=has_gap, roots=roots_of([head]))
        for step in _steps(session, history, store, head.device, leaves, terms):
            if len(at := np.flatnonzero(step.absent())):
                columns = [values.take(at).cast(pa.binary()) for values in step.expected]
                names = ["seq", *(term.name for term in terms)]
                with session.server.transaction(WRITING):
                    rows = pa.record_batch([pa.array(step.first_seq + at), *columns], names=names)
                    store.replace(head.device.name, rows)
                yield len(at)


class TermAuditor:
    """Makes every term again and compares, inside one snapshot. Absent terms are no fault."""

    def __init__(self, session: Session, table: Table) -> None:
        self._session, self._table, self._store = session, table, TermStore(session.server, table)
        self._listed: dict[Term, set[bytes]] = {}

    def dictionaries(self) -> Iterator[VerificationError]:
        keys = TermKeys(self._session.keyring, self._table)
        for term in (term for term in self._table.terms if term.scheme == "ordered"):
            dictionary = Dictionary(self._store, term)
            placed, pending = dictionary.placed(), dictionary.pending()
            self._listed[term] = {*placed, *pending}
            yield from dictionary_problems(self._table, term, keys.tokens(term), placed, pending)

    def device(self, history: History, head: Head) -> Iterator[VerificationError]:
        if terms := self._table.terms:
            leaves = history.leaves(ALL_TIME, roots=roots_of([head]))
            for step in _steps(self._session, history, self._store, head.device, leaves, terms):
                yield from term_problems(history.table, head.device, step, self._listed)


def _steps(
    session: Session,
    history: History,
    store: TermStore,
    device: Device,
    leaves: Nodes,
    terms: Sequence[Term],
) -> Iterator[Step]:
    keys = TermKeys(session.keyring, history.table)
    columns = {column for term in terms for column in term.columns}
    if not len(leaves):
        return
    starts, ends = leaves["first_seq"], leaves["first_seq"] + leaves["rows"]
    cuts = (starts[1:] != ends[:-1]) | (np.diff(starts // _STEP_ROWS) > 0)
    for some in np.split(leaves, np.flatnonzero(cuts) + 1):
        rows, sent = history.with_packs(some, columns)
        seals = {id: seal for id, seal, _ in sent}
        writers = [bytes(parse_seal(seals[id] or b"").incarnation) for id in some["id"].tolist()]
        changes = [i for i, writer in enumerate(writers) if not i or writer != writers[i - 1]]
        first, parts = int(some["first_seq"][0]), []
        edges = [*(some["first_seq"][changes] - first).tolist(), len(rows)]
        for change, (start, end) in zip(changes, pairwise(edges), strict=True):
            values = {column: array[start:end] for column, array in rows.values.items()}
            parts.append(
                make_terms(keys, terms, device.number, writers[change], first + start, values)
            )
        expected = [
            pa.concat_arrays(made).cast(pa.large_binary()) for made in zip(*parts, strict=True)
        ]
        yield Step(some, store.stored(device.name, first, len(rows), terms), expected)
