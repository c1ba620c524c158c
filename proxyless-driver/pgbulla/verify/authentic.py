"""The level `authentic`: what is accepted when the server searches and adds by terms.

Each record must open under its writer's key, lie within a checked head, come once, and pass the
filter on its decrypted values. Where others hold that key, the record is read again from its sealed
epoch. A sum must name the records that it adds, and carry their tag. That the server left nothing
out is not proved, nor that a summed record passes the filter.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Protocol, TypeAlias

import numpy as np

from pgbulla.core.history import Integers
from pgbulla.core.rows import Rows
from pgbulla.core.terms import ElGamal, Group, Paillier, Tokens, Total, same_row_sets
from pgbulla.errors import AlteredError, MissingError
from pgbulla.model.schema import Column
from pgbulla.model.terms import sortable
from pgbulla.model.terms.declare import Term
from pgbulla.model.terms.filters import passes, tests
from pgbulla.model.terms.ranges import key_of
from pgbulla.model.terms.requests import Grouping, Request, Top
from pgbulla.verify.history import History
from pgbulla.verify.matches import Writers, check_runs, check_sums, once_each
from pgbulla.verify.sealed import as_sealed

# Each is a device's name, and a pack of some of its records.
OfferedRecords: TypeAlias = Sequence[tuple[str, bytes]]
_NO_WRITERS = Writers()


class TooMany(Exception):
    """Terms would not help with this request."""


class SumKeys(Protocol):
    def sum_key(self, term: Term, device: int) -> bytes: ...

    def elgamal(self, term: Term) -> ElGamal: ...

    def paillier(self, term: Term) -> Paillier: ...


def writers_of(
    history: History,
    proved: dict[int, Writers],
    fetch: Callable[[dict[int, int], int], Sequence[tuple[int, bytes, bytes]]],
) -> dict[int, Writers]:
    """Heads extend those seen before, so what was `proved` of older ones still holds.

    `fetch` gives the runs from an epoch of each device on, and is told how many epochs that is.
    """
    behind = []
    for head in history.heads:
        known = proved.setdefault(head.device.number, _NO_WRITERS)
        if known.pin != head.pin:
            behind.append((head, known if known.pin.epochs < head.pin.epochs else _NO_WRITERS))
    if behind:
        epochs = sum(head.pin.epochs - known.pin.epochs for head, known in behind)
        sent = fetch({head.device.number: known.pin.epochs for head, known in behind}, epochs)
        history.note_read(proof_bytes=sum(len(starts) + len(seal) for _, starts, seal in sent))
        proved |= check_runs(history.table, behind, sent, history.walk())
    return {head.device.number: proved[head.device.number] for head in history.heads}


def sums_to_ask(grouping: Grouping) -> list[Term | None]:
    """None stands for a bare row set, which is needed unless a padded sum brings one."""
    terms = list(dict.fromkeys(term for _, term in grouping.sums))
    return [*terms] if any(term.scheme == "padded" for term in terms) else [None, *terms]


class Authentic:
    """Checks the answers to one request. It raises TooMany at `most` records in one of them.

    `exposed` has, by device, the newest generation whose keys others hold, or -1. The records of
    the `lost` devices must come one by one: a board that is gone could tag any sum of them.
    """

    def __init__(
        self,
        history: History,
        request: Request,
        columns: Collection[Column],
        keys: SumKeys,
        writers: dict[int, Writers],
        exposed: Integers,
        most: int,
    ) -> None:
        self._history, self._table, self._filter = history, history.table, request.filter
        self._keys, self._writers, self._most = keys, writers, most
        self._tested = list({test.column for test in tests(request.filter)})
        self._columns = {*columns, *self._tested}
        self._doubted_before = np.zeros(len(exposed), np.int64)
        for number in np.flatnonzero(exposed >= 0).tolist():
            if known := writers.get(number):
                self._doubted_before[number] = known.end_of(exposed[number])
        summed = [term for _, term in request.sums if term.scheme == "padded"]
        devices = [head.device for head in history.heads] if summed else []
        oldest = min((term.generation for term in summed), default=0)
        self.lost = {device.number: device.name for device in devices if device.lost >= oldest}
        self._absent = self._no_rows

    def lacking(self, sent: OfferedRecords) -> Rows:
        """Records that the server could not judge. No later answer may have one of them."""
        self._absent = self._open(sent)
        return self._absent

    def matching(self, sent: OfferedRecords) -> Rows:
        return self._rechecked(self._open(sent))

    def together(self, found: Sequence[Rows]) -> Rows:
        """These checked answers and the lacking records, of which no two may be the same."""
        if len(found) > 1 or self._absent:
            return once_each(self._table, Rows.join([self._absent, *found]))
        return found[0]

    def at(self, places: Sequence[tuple[str, int]], sent: OfferedRecords) -> Rows:
        """The records with these (device, seq), in that order."""
        rows = self._open(sent)
        names = [self._table.roster[number].name for number in rows.devices.tolist()]
        index = {place: at for at, place in enumerate(zip(names, rows.seqs.tolist(), strict=True))}
        order = [index.pop(place, -1) for place in places]
        if -1 in order:
            device, seq = places[order.index(-1)]
            raise MissingError(f"record {seq} was promised but not sent", self._table.name, device)
        return self._rechecked(rows.take(np.array(order, np.int64)))

    def in_order(
        self, top: Top, tokens: Tokens, sent: Sequence[tuple[str, int, bytes, bytes]]
    ) -> Rows:
        """`sent` has each record's device, seq, order term and pack, in the server's order."""
        packs: dict[str, list[bytes]] = {}
        for device, _, _, pack in sent:
            packs.setdefault(device, []).append(pack)
        places = [(device, seq) for device, seq, _, _ in sent]
        rows = self.at(places, [(device, b"".join(each)) for device, each in packs.items()])
        values = sortable.encode(rows.values[top.column], top.column.type).to_pylist()
        if values != tokens.open_sortable([token for _, _, token, _ in sent]).to_pylist():
            raise AlteredError("a record's order term is not that of its value", self._table.name)
        if any(a < b if top.descending else a > b for a, b in pairwise(map(key_of, values))):
            raise AlteredError("the server's order is not that of the values", self._table.name)
        return rows

    def sums(
        self, grouping: Grouping, sent: Sequence[Sequence[bytes | None]]
    ) -> tuple[list[Group], dict[Column, list[Total]]]:
        """`sent` has a row for each group, with a result for each of sums_to_ask()."""
        table, sent = self._table, [row for row in sent if any(row)]
        self._history.note_read(proof_bytes=sum(len(part or b"") for row in sent for part in row))
        groups: list[Group] = []
        totals, first = {}, None
        writers = {n: known for n, known in self._writers.items() if n not in self.lost}
        for at, term in enumerate(sums_to_ask(grouping)):
            results = [row[at] or b"" for row in sent]
            if term and term.scheme == "elgamal":
                totals[term.column] = list(map(self._keys.elgamal(term).open, results))
            elif term and term.scheme == "paillier":
                slots = [self._keys.paillier(term).open(r, len(term.columns)) for r in results]
                totals |= {c: [each[i] for each in slots] for i, c in enumerate(term.columns)}
            else:
                key = partial(self._keys.sum_key, term) if term else None
                groups = check_sums(table, writers, results, key, self._absent)
                if not all(group.rows for group in groups):
                    raise AlteredError("a group has no records", table.name)
                if first and not same_row_sets(first, results):
                    raise AlteredError("a group's sums are of different records", table.name)
                first = results
                if term:
                    totals[term.column] = [group.total for group in groups]
        if table.schema.device in grouping.keys and any(group.devices > 1 for group in groups):
            raise AlteredError("one device's group has another's records", table.name)
        return groups, totals

    @cached_property
    def _no_rows(self) -> Rows:
        return self._history.records({}, [], self._columns)

    def _open(self, sent: OfferedRecords) -> Rows:
        if not sent:
            return self._no_rows
        rows = self._history.records(self._writers, sent, self._columns)
        if len(rows) >= self._most:
            raise TooMany
        doubted = rows.seqs < self._doubted_before[rows.devices]
        self._history.note_read(records=len(rows) - int(doubted.sum()))
        return as_sealed(self._history, rows, doubted) if doubted.any() else rows

    def _rechecked(self, rows: Rows) -> Rows:
        if self._tested and len(rows):
            values = self._history.as_arrow(rows, self._tested)
            for at in np.flatnonzero(~passes(self._filter, values)):
                problem = f"record {rows.seqs[at]} does not pass the filter that found it"
                device = self._table.roster[rows.devices[at]].name
                raise AlteredError(problem, self._table.name, device)
        return rows
