"""Finding the first few records by a column's value, and proving that none comes before them.

A record's score is a string of bytes, and the greatest come first. A subtree's summary bounds its
records' scores. The search keeps subtrees that cover every epoch not yet read or ruled out. It
opens the most promising until those are leaves, reads them, and tries more. It ends when no bound
reaches the floor, which is the score of the last record needed among those read so far.

Which subtrees it opens follows from signed data alone, and not from what the cache holds, so a
saved proof is checked along the way that it was made.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgbulla.core.history import Integers, Mask, Nodes, join, pick
from pgbulla.core.rows import Rows
from pgbulla.model.schema import Column
from pgbulla.model.terms import sortable
from pgbulla.model.terms.filters import Within, passes, tests, widened
from pgbulla.model.terms.ranges import NULL
from pgbulla.verify.skipping import Extremes, Sieve, strings
from pgbulla.verify.streams import Wanted
from pgbulla.verify.tree import NO_NODES

Scores: TypeAlias = NDArray[np.bytes_]
# A score's first byte. A floor is empty until there are enough records.
_NULL_LAST, _VALUE, _NULL_FIRST, _UNKNOWN = 1, 2, 3, 4
_FIRST_WIDTH, _GROWTH, _MOST_SPREAD = 128, 8, 128


class Ranking(NamedTuple):
    """The first `rows` records, of all devices or of each. With `ties`, their equals too."""

    column: Column
    descending: bool
    nulls_first: bool
    rows: int
    ties: bool
    each_device: bool

    def scores(self, values: pa.Array) -> Scores:
        kinds = np.where(np.asarray(values.is_valid()), _VALUE, self._null)
        return self._scored(kinds, sortable.fixed(values, self.column.type))

    def bounds(self, extremes: Extremes, nulls_pass: bool) -> Scores:
        kinds = np.maximum(_VALUE * extremes.values, self._null * (extremes.nulls & nulls_pass))
        best = extremes.greatest if self.descending else extremes.least
        return self._scored(np.where(extremes.known, kinds, _UNKNOWN), best)

    @property
    def _null(self) -> int:
        return _NULL_FIRST if self.nulls_first else _NULL_LAST

    def _scored(self, kinds: Integers, values: NDArray[np.uint8]) -> Scores:
        first = kinds.astype(np.uint8)[:, None]
        return strings(first, (values if self.descending else ~values) * (first == _VALUE))


class _Leaders:
    """The best scores so far, of records that pass."""

    def __init__(self, ranking: Ranking, devices: int, none: Scores) -> None:
        self._ranking, self._floors = ranking, np.zeros(devices, none.dtype)
        self._groups, self._scores = np.empty(0, np.int64), none

    def groups(self, devices: Integers) -> Integers:
        return devices.astype(np.int64) * self._ranking.each_device

    def reach(self, devices: Integers, scores: Scores) -> Mask:
        return scores >= self._floors[self.groups(devices)]

    def matter(self, devices: Integers, scores: Scores) -> Mask:
        """Whether a further record with such a score would have to be given."""
        floors = self._floors[self.groups(devices)]
        return scores >= floors if self._ranking.ties else scores > floors

    def add(self, devices: Integers, scores: Scores) -> None:
        groups = np.concatenate([self._groups, self.groups(devices)])
        scores = np.concatenate([self._scores, scores])
        left = self._ranking.rows - 1 - _places(groups, scores)
        self._floors[groups[left == 0]] = scores[left == 0]
        self._groups, self._scores = groups[left >= 0], scores[left >= 0]


def leading_rows(
    sieve: Sieve, wanted: Wanted, ranking: Ranking, keys: pa.Array | None
) -> Iterator[Rows]:
    """At least the first of the records that pass the sieve's filter and have one of `keys`."""
    history, column, walk = sieve.history, ranking.column, sieve.history.walk()
    own = widened(sieve.filter, lambda test: test.column == column)
    nulls_pass = not isinstance(own, Within) or NULL in own.values
    waiting, bounds = NO_NODES, ranking.scores(pa.array([], column.type.arrow))
    leaders = _Leaders(ranking, len(history.table.roster), bounds)
    fresh, width = sieve.inside(wanted.window), min(ranking.rows, _FIRST_WIDTH)
    best, spread = b"", _MOST_SPREAD if column == history.table.schema.time else 1
    while True:
        kept = sieve.keeps(outlines := sieve.outlines(fresh)) & wanted.window.touches(fresh)
        if wanted.subtrees and kept.any():
            kept[kept] = wanted.subtrees(pick(fresh, kept))
        waiting = join([waiting, pick(fresh, kept)])
        bounds = np.append(bounds, ranking.bounds(outlines.extremes(column), nulls_pass)[kept])
        matter = leaders.matter(waiting["device"], bounds)
        if column != history.table.schema.time:
            history.note_summarised(pick(waiting, ~matter))
        if not matter.any():
            return
        waiting, bounds = pick(waiting, matter), bounds[matter]
        # Among equals the lowest come first, so that the search gets down to records.
        groups = leaders.groups(waiting["device"])
        places = _places(groups, bounds, -waiting["height"].astype(np.int64))
        chosen, inner = (places < width) | (bounds >= bytes([_UNKNOWN])), waiting["height"] > 0
        # A subtree's best record may fail the filter. Trying a few at a time would take many trips.
        best, before = max(bounds[places == 0].tolist()), best
        spread = min(spread * _GROWTH, _MOST_SPREAD) if best < before else spread
        if (chosen & inner).any():
            chosen = inner & (chosen | (places * len(np.unique(groups)) < spread))
            sieve.will_open(parents := pick(waiting, chosen))
            fresh = walk.children(parents)
        else:
            yield from _read(sieve, pick(waiting, chosen), wanted, ranking, keys, leaders)
            fresh, width = NO_NODES, width * _GROWTH
        waiting, bounds = pick(waiting, ~chosen), bounds[~chosen]


def _read(
    sieve: Sieve,
    leaves: Nodes,
    wanted: Wanted,
    ranking: Ranking,
    keys: pa.Array | None,
    leaders: _Leaders,
) -> Iterator[Rows]:
    history, tested = sieve.history, list({test.column for test in tests(sieve.filter)})
    for rows in history.rows(leaves.take(np.argsort(leaves["id"])), wanted.columns, wanted.window):
        scores = ranking.scores(history.as_arrow(rows, [ranking.column])[0])
        at = np.flatnonzero(leaders.matter(rows.devices, scores))
        if keys is not None:
            at = at[np.asarray(pc.is_in(rows.values[history.table.key].take(at), keys))]
        if tested:
            at = at[passes(sieve.filter, history.as_arrow(rows.take(at), tested))]
        leaders.add(rows.devices[at], scores[at])
        yield rows.take(at[leaders.reach(rows.devices[at], scores[at])])


def _places(groups: Integers, scores: Scores, *then: Integers) -> Integers:
    """Each item's place in its group, greatest first."""
    order = np.lexsort([*then, scores, -groups])[::-1]
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return places
