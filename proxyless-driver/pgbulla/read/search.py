"""Finding rows and sums by their terms, and checking them."""

from collections.abc import Collection, Sequence
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import NamedTuple
from uuid import UUID
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from pgbulla.core.history import SEAL_SIZE
from pgbulla.core.rows import Rows
from pgbulla.core.terms import Group, Total, same_row_sets
from pgbulla.errors import AlteredError, MissingError
from pgbulla.keyring.exposure import exposure
from pgbulla.keyring.term_keys import TermKeys
from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.model.terms import sortable
from pgbulla.model.terms.declare import Term
from pgbulla.model.terms.filters import Filter, Within, conjuncts, passes, tests, widened
from pgbulla.model.terms.ranges import NULL, key_of
from pgbulla.model.terms.requests import Grouping, Request, Top, terms_used
from pgbulla.read.order import tokens_within
from pgbulla.read.session import Session
from pgbulla.server.exclusions import not_lingering
from pgbulla.server.replies import ROW_OVERHEAD, expecting
from pgbulla.server.search import MOST_BYTES, Search, Sql, TokenSet
from pgbulla.server.shards import ShardSearch
from pgbulla.server.upkeep import Dictionary, TermStore
from pgbulla.verify.history import History
from pgbulla.verify.matches import Writers, check_records, check_runs, check_sums, once_each
from pgbulla.verify.sealed import as_sealed

# Past these, a verified scan is about as fast, and its memory is bounded.
MOST_ROWS = 1_000_000
MOST_GROUPS = 200_000
MOST_ABSENT = 50_000

_NO_WRITERS = Writers()
_proved: WeakKeyDictionary[Session, dict[UUID, dict[int, Writers]]] = WeakKeyDictionary()


class TooMany(Exception):
    """Terms would not help with this request."""


class Groups(NamedTuple):
    """A record for each group, with the group's count and its totals. `plain` rows count for one.

    `extremes` count for nothing: they are records from within the groups.
    """

    samples: Rows
    counts: list[int]
    totals: dict[Column, list[Total]]
    plain: Rows
    extremes: list[Rows]


class Join(NamedTuple):
    """A row is needed only if its `term` is the `other_term` of a row within `other_filter`."""

    term: Term
    other: Table
    other_term: Term
    other_filter: Filter


def _search(session: Session, store: TermStore) -> Search:
    keys = TermKeys(session.keyring, store.table)
    return (ShardSearch if store.distributed else Search)(
        store,
        cache(
            lambda term, values: tokens_within(keys.tokens(term), Dictionary(store, term), values)
        ),
    )


class TermReader:
    """Answers one request. `columns` are those that the query reads."""

    def __init__(
        self,
        session: Session,
        history: History,
        request: Request,
        joins: Sequence[Join],
        columns: Collection[Column],
    ) -> None:
        self.table, self._history, self._request = history.table, history, request
        history.note_by_terms()
        self._store = TermStore(session.server, self.table)
        used = [*terms_used(self.table.terms, request), *(join.term for join in joins)]
        self._store.prepare(used)
        self._store.sealed = sum(head.rows for head in history.heads)
        self._keys = TermKeys(session.keyring, self.table)
        self._search = _search(session, self._store)
        self._tested = list({test.column for test in tests(request.filter)})
        self._columns = {*columns, *self._tested}
        self._writers = _writers_of(session, history, self._store)
        exposed = exposure(session.keyring, self.table).records
        self._doubted_before = np.zeros(len(exposed), np.int64)
        for number in np.flatnonzero(exposed >= 0).tolist():
            if writers := self._writers.get(number):
                self._doubted_before[number] = writers.end_of(exposed[number])
        lacking = self._search.lacking(used)
        # A board that is gone could tag any sum of its device, so those records come one by one.
        summed = [t for _, t in request.sums if t.scheme == "padded"]
        devices = [head.device for head in history.heads] if summed else []
        oldest = min((term.generation for term in summed), default=0)
        self._lost = {device.number: device.name for device in devices if device.lost >= oldest}
        if self._lost:
            lacking = Sql.join(" OR ", [lacking, self._search.of_devices([*self._lost.values()])])
        self._kept = not_lingering(self._store, [head.device for head in history.heads])
        self._absent = self._records_lacking(lacking)
        conditions = [self._search.condition(request.filter), *self._kept]
        conditions += [Sql.format("NOT ({})", lacking)] if self._absent else []
        for term, table, other_term, filter in joins:
            other = _search(session, TermStore(session.server, table))
            if not other.count(
                other.lacking([other_term, *terms_used(table.terms, Request(filter))]), 1
            ):
                conditions.append(other.partners(term, other_term, other.condition(filter)))
        self._where = Sql.join(" AND ", conditions)

    @cached_property
    def _no_rows(self) -> Rows:
        return check_records(self.table, self._history._keys_of, {}, [], self._columns)

    def _records_lacking(self, lacking: Sql) -> Rows:
        """The server cannot judge these, so they all come, and are left out of what follows."""
        public = widened(
            self._request.filter, lambda test: test.column not in self.table.schema.payload
        )
        where = Sql.join(" AND ", [lacking, self._search.condition(public), *self._kept])
        if (count := self._search.count(where, MOST_ABSENT)) >= MOST_ABSENT:
            raise TooMany
        return self._open(self._search.packs(where, MOST_ABSENT) if count else [])

    def rows(self) -> Rows:
        top = self._request.top
        found = self._top(top) if top else [self._matching(self._where)]
        if len(found) > 1 or self._absent:
            return once_each(self.table, Rows.join([self._absent, *found]))
        return found[0]

    def groups(self, grouping: Grouping) -> Groups:
        extremes = [rows for top in grouping.extremes for rows in self._extremes(grouping, top)]
        if not grouping.counted:
            only_extremes = extremes and not grouping.keys and any(extremes)
            places = (
                []
                if only_extremes
                else self._search.samples(self._where, grouping.keys, MOST_GROUPS)
            )
            if len(places) >= MOST_GROUPS:
                raise TooMany
            return Groups(self._at(places), [1] * len(places), {}, self._absent, extremes)
        groups, totals = self._sums(grouping)
        if self.table.schema.device in grouping.keys and any(g.devices > 1 for g in groups):
            raise AlteredError("one device's group has another's records", self.table.name)
        samples = self._at([(group.device, group.seq) for group in groups])
        return Groups(samples, [group.rows for group in groups], totals, self._absent, extremes)

    def _sums(self, grouping: Grouping) -> tuple[list[Group], dict[Column, list[Total]]]:
        terms = list(dict.fromkeys(term for _, term in grouping.sums))
        asked: list[Term | None] = (
            [*terms] if any(t.scheme == "padded" for t in terms) else [None, *terms]
        )
        calls = [(t, self._keys.paillier(t).modulus if t and t.bits else b"") for t in asked]
        sent = self._search.sums(self._where, grouping.keys, calls, MOST_GROUPS)
        if len(sent) >= MOST_GROUPS:
            raise TooMany
        sent = [row for row in sent if any(row)]
        self._history._prover.proof_bytes += sum(len(part or b"") for row in sent for part in row)
        groups, totals, first = None, {}, None
        writers = {n: known for n, known in self._writers.items() if n not in self._lost}
        for at, term in enumerate(asked):
            results = [row[at] or b"" for row in sent]
            if term and term.scheme == "elgamal":
                totals[term.column] = list(map(self._keys.elgamal(term).open, results))
            elif term and term.scheme == "paillier":
                slots = [self._keys.paillier(term).open(r, len(term.columns)) for r in results]
                totals |= {c: [each[i] for each in slots] for i, c in enumerate(term.columns)}
            else:
                key = partial(self._keys.sum_key, term) if term else None
                groups = check_sums(self.table, writers, results, key, self._absent)
                if not all(group.rows for group in groups):
                    raise AlteredError("a group has no records", self.table.name)
                if first and not same_row_sets(first, results):
                    raise AlteredError("a group's sums are of different records", self.table.name)
                first = results
                if term:
                    totals[term.column] = [group.total for group in groups]
        return groups or [], totals

    def _extremes(self, grouping: Grouping, top: Top) -> list[Rows]:
        null = None
        if top.column != self.table.schema.time:
            if not grouping.keys:
                return self._top(top)
            null = self._keys.tokens(self._search.term(top.column)).of(None)
        return [self._at(self._search.extremes(self._where, grouping.keys, top, null))]

    def _top(self, top: Top) -> list[Rows]:
        """Enough of the placed values, of the unplaced ones and of the NULLs to hold the top."""
        term = self._search.term(top.column)
        tokens = self._keys.tokens(term)
        null = tokens.of(None) or b""
        # A dictionary has NULL above all values, which is where a query has it by default.
        apart = top.nulls_first != top.descending
        sent = self._search.top(self._where, top, null if apart else None, MOST_ROWS)
        packs: dict[str, list[bytes]] = {}
        for device, _, _, pack in sent:
            packs.setdefault(device, []).append(pack)
        rows = self._open([(device, b"".join(each)) for device, each in packs.items()])
        found = [self._arranged(rows, [(device, seq) for device, seq, _, _ in sent])]
        values = sortable.encode(found[0].values[top.column], top.column.type).to_pylist()
        if values != tokens.open_sortable([token for _, _, token, _ in sent]).to_pylist():
            raise AlteredError("a record's order term is not that of its value", self.table.name)
        if any(a < b if top.descending else a > b for a, b in pairwise(map(key_of, values))):
            raise AlteredError("the server's order is not that of the values", self.table.name)

        def add(listed: list[bytes], most: int = MOST_ROWS) -> None:
            among = self._search.among(term, TokenSet(listed))
            found.append(self._matching(Sql.join(" AND ", [self._where, among]), most))

        unplaced = Dictionary(self._store, term).unplaced()
        if others := [token for token in unplaced if token != null]:
            add(others)
        reached = top.nulls_first or len(sent) < top.limit
        if (apart or null in unplaced) and reached and self._admits_null(top.column):
            add([null], MOST_ROWS if top.ties else top.limit)
        return found

    def _admits_null(self, column: Column) -> bool:
        return not column.not_null and all(
            NULL in part.values
            for part in conjuncts(self._request.filter)
            if isinstance(part, Within) and part.column == column
        )

    def _matching(self, where: Sql, most: int = MOST_ROWS) -> Rows:
        return self._rechecked(self._open(self._search.packs(where, most)), self._request.filter)

    def _at(self, places: Sequence[tuple[str, int]]) -> Rows:
        """The records with these (device, seq), in that order."""
        if not places:
            return self._open([])
        rows = self._open(self._search.packs_at([d for d, _ in places], [s for _, s in places]))
        return self._arranged(rows, places)

    def _arranged(self, rows: Rows, places: Sequence[tuple[str, int]]) -> Rows:
        names = [self.table.roster[number].name for number in rows.devices.tolist()]
        index = {place: at for at, place in enumerate(zip(names, rows.seqs.tolist(), strict=True))}
        order = [index.pop(place, -1) for place in places]
        if -1 in order:
            device, seq = places[order.index(-1)]
            raise MissingError(f"record {seq} was promised but not sent", self.table.name, device)
        return self._rechecked(rows.take(np.array(order, np.int64)), self._request.filter)

    def _open(self, sent: list[tuple[str, bytes]]) -> Rows:
        if not sent:
            return self._no_rows
        if sum(len(pack) for _, pack in sent) > MOST_BYTES:
            raise TooMany
        rows = check_records(self.table, self._history._keys_of, self._writers, sent, self._columns)
        if len(rows) >= MOST_ROWS:
            raise TooMany
        doubted = rows.seqs < self._doubted_before[rows.devices]
        self._history._tally.records += len(rows) - int(doubted.sum())
        return as_sealed(self._history, rows, doubted) if doubted.any() else rows

    def _rechecked(self, rows: Rows, filter: Filter) -> Rows:
        if self._tested and len(rows):
            values: pa.RecordBatch = self._history.as_arrow(rows, self._tested)
            for at in np.flatnonzero(~passes(filter, values)):
                problem = f"record {rows.seqs[at]} does not pass the filter that found it"
                raise AlteredError(
                    problem, self.table.name, self.table.roster[rows.devices[at]].name
                )
        return rows


def _writers_of(session: Session, history: History, store: TermStore) -> dict[int, Writers]:
    """Heads extend those seen before, so what was proved of older ones still holds."""
    proved, behind = _proved.setdefault(session, {}).setdefault(history.table.uuid, {}), []
    for head in history.heads:
        known = proved.setdefault(head.device.number, _NO_WRITERS)
        if known.pin != head.pin:
            behind.append((head, known if known.pin.epochs < head.pin.epochs else _NO_WRITERS))
    if behind:
        epochs = sum(head.pin.epochs - known.pin.epochs for head, known in behind)
        with expecting(epochs * (SEAL_SIZE + ROW_OVERHEAD)):
            sent = store.runs({head.device.number: known.pin.epochs for head, known in behind})
        history._prover.proof_bytes += sum(len(starts) + len(seal) for _, starts, seal in sent)
        proved |= check_runs(history.table, behind, sent, history.walk())
    return {head.device.number: proved[head.device.number] for head in history.heads}
