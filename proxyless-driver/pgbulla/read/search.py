"""Asking the server for rows and sums by their terms. verify/authentic.py checks what it sends.

A filter's constants become tokens, and the filter a condition on the stored terms. Records that
lack a term come first, whatever their values, and are left out of every later request. A fault
here can omit a record, which the level `authentic` lets the server do too.
"""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple
from uuid import UUID
from weakref import WeakKeyDictionary

from pgbulla.core.history import SEAL_SIZE
from pgbulla.core.rows import Rows
from pgbulla.core.terms import Group, Total
from pgbulla.keyring.exposure import exposure
from pgbulla.keyring.term_keys import TermKeys
from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.model.terms.declare import Term
from pgbulla.model.terms.filters import Filter, Within, conjuncts, widened
from pgbulla.model.terms.ranges import NULL
from pgbulla.model.terms.requests import Grouping, Request, Top, terms_used
from pgbulla.read.order import tokens_within
from pgbulla.read.session import Session
from pgbulla.server.exclusions import not_lingering
from pgbulla.server.replies import ROW_OVERHEAD, expecting
from pgbulla.server.search import MOST_BYTES, Search, Sql, TokenSet
from pgbulla.server.shards import ShardSearch
from pgbulla.server.upkeep import Dictionary, TermStore
from pgbulla.verify.authentic import Authentic, TooMany, sums_to_ask, writers_of
from pgbulla.verify.history import History
from pgbulla.verify.matches import Writers

# Past these, a verified scan is about as fast, and its memory is bounded.
MOST_ROWS = 1_000_000
MOST_GROUPS = 200_000
MOST_ABSENT = 50_000

_proved: WeakKeyDictionary[Session, dict[UUID, dict[int, Writers]]] = WeakKeyDictionary()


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
        self.table, self._request = history.table, request
        history.note_by_terms()
        self._store = TermStore(session.server, self.table)
        used = [*terms_used(self.table.terms, request), *(join.term for join in joins)]
        self._store.prepare(used)
        self._store.sealed = sum(head.rows for head in history.heads)
        self._keys = TermKeys(session.keyring, self.table)
        self._search = _search(session, self._store)
        writers = _writers_of(session, history, self._store)
        exposed = exposure(session.keyring, self.table).records
        self._check = Authentic(history, request, columns, self._keys, writers, exposed, MOST_ROWS)
        lacking = self._search.lacking(used)
        if lost := self._check.lost:
            lacking = Sql.join(" OR ", [lacking, self._search.of_devices([*lost.values()])])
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

    def _records_lacking(self, lacking: Sql) -> Rows:
        """The server cannot judge these, so they all come, and are left out of what follows."""
        public = widened(
            self._request.filter, lambda test: test.column not in self.table.schema.payload
        )
        where = Sql.join(" AND ", [lacking, self._search.condition(public), *self._kept])
        if (count := self._search.count(where, MOST_ABSENT)) >= MOST_ABSENT:
            raise TooMany
        return self._check.lacking(
            _bounded(self._search.packs(where, MOST_ABSENT)) if count else []
        )

    def rows(self) -> Rows:
        top = self._request.top
        found = self._top(top) if top else [self._matching(self._where)]
        return self._check.together(found)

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
        samples = self._at([(group.device, group.seq) for group in groups])
        return Groups(samples, [group.rows for group in groups], totals, self._absent, extremes)

    def _sums(self, grouping: Grouping) -> tuple[list[Group], dict[Column, list[Total]]]:
        asked = sums_to_ask(grouping)
        calls = [(t, self._keys.paillier(t).modulus if t and t.bits else b"") for t in asked]
        sent = self._search.sums(self._where, grouping.keys, calls, MOST_GROUPS)
        if len(sent) >= MOST_GROUPS:
            raise TooMany
        return self._check.sums(grouping, sent)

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
        _bounded([(device, pack) for device, _, _, pack in sent])
        found = [self._check.in_order(top, tokens, sent)]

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
        return self._check.matching(_bounded(self._search.packs(where, most)))

    def _at(self, places: Sequence[tuple[str, int]]) -> Rows:
        """The records with these (device, seq), in that order."""
        if not places:
            return self._check.matching([])
        sent = self._search.packs_at([d for d, _ in places], [s for _, s in places])
        return self._check.at(places, _bounded(sent))


def _bounded(sent: list[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    if sum(len(pack) for _, pack in sent) > MOST_BYTES:
        raise TooMany
    return sent


def _writers_of(session: Session, history: History, store: TermStore) -> dict[int, Writers]:
    def runs(firsts: dict[int, int], epochs: int) -> list[tuple[int, bytes, bytes]]:
        with expecting(epochs * (SEAL_SIZE + ROW_OVERHEAD)):
            return store.runs(firsts)

    proved = _proved.setdefault(session, {}).setdefault(history.table.uuid, {})
    return writers_of(history, proved, runs)
