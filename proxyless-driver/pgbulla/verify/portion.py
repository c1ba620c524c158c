"""Reading part of a table as if it were the whole: some devices, each in some spans of time.

The spans are whole periods, so an epoch lies in one or outside all. Every plan starts from a
history's roots. Once those are cut down to the subtrees in the portion, no plan needs to know.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from pgbulla.core.history import Mask, Nodes, join, pick
from pgbulla.errors import DataError
from pgbulla.manifest.state import Table
from pgbulla.model.schema import MAX_TIME, MIN_TIME
from pgbulla.verify.history import History
from pgbulla.verify.tree import NO_NODES
from pgbulla.verify.window import Window

_NAMES_SHOWN, _PIECES_SHOWN = 5, 3
_ORIGIN = datetime(1970, 1, 1, tzinfo=UTC)


class Piece(NamedTuple):
    """These devices, from the first period to the last."""

    devices: tuple[int, ...]
    first: int
    last: int


class Portion:
    """Its `pieces` cover what the given ones do. Those of one device neither overlap nor meet."""

    def __init__(self, table: Table, given: Iterable[Piece]) -> None:
        self._table, epoch = table, table.schema.epoch
        spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for devices, first, last in sorted(given, key=lambda piece: piece.first):
            first, last = max(first, MIN_TIME // epoch), min(last, MAX_TIME // epoch)
            for own in (spans[device] for device in devices if first <= last):
                if own and first <= own[-1][1] + 1:
                    own[-1] = own[-1][0], max(own[-1][1], last)
                else:
                    own.append((first, last))
        self.devices = frozenset(spans)
        if not all(0 <= device < len(table.roster) for device in spans):
            raise DataError(f'the part of "{table.name}" has a device that is not in its roster')
        alike: dict[tuple[int, int], list[int]] = defaultdict(list)
        for device in sorted(spans):
            for span in spans[device]:
                alike[span].append(device)
        self.pieces = [Piece(tuple(devices), *span) for span, devices in sorted(alike.items())]

    def within(self, window: Window) -> Iterator[tuple[Sequence[int], Window]]:
        """Each piece's devices, and what it has of the window."""
        for piece in self.pieces:
            first, last = self._times(piece)
            if not (both := Window(max(first, window.first), min(last, window.last))).empty:
                yield piece.devices, both

    def roots(self, history: History, window: Window) -> Nodes:
        """Subtrees that have each of the portion's records in the window, and none outside it."""
        found = [NO_NODES]
        for piece in self.pieces:
            own = pick(history.roots, np.isin(history.roots["device"], piece.devices))
            found.append(_inside(history, own, self._times(piece), window))
        nodes = join(found)
        return nodes.take(np.argsort(nodes["id"]))

    def __str__(self) -> str:
        shown = [self._described(piece) for piece in self.pieces[:_PIECES_SHOWN]]
        if more := len(self.pieces) - len(shown):
            shown.append(f"{more:,} more")
        return " and ".join(shown) or "no device"

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"devices": [self._table.roster[device].name for device in piece.devices]}
            | {word: edge and edge.isoformat() for word, edge in self._edges(piece).items()}
            for piece in self.pieces
        ]

    def _times(self, piece: Piece) -> Window:
        first, end = (period * self._table.schema.epoch for period in (piece.first, piece.last + 1))
        return Window(max(first, MIN_TIME), min(end - 1, MAX_TIME))

    def _edges(self, piece: Piece) -> dict[str, datetime | None]:
        first, last = self._times(piece)
        return {
            word: _ORIGIN + timedelta(microseconds=time) if MIN_TIME < time <= MAX_TIME else None
            for word, time in (("from", first), ("until", last + 1))
        }

    def _described(self, piece: Piece) -> str:
        roster, count = self._table.roster, len(piece.devices)
        text = f"{count:,} of {len(roster):,} devices"
        if count <= _NAMES_SHOWN:
            names = ", ".join(repr(roster[device].name) for device in piece.devices)
            text = f"device{'s' * (count > 1)} {names}"
        for word, edge in self._edges(piece).items():
            text += f" {word} {edge:%Y-%m-%d %H:%M:%S} UTC" if edge else ""
        return text


def _inside(history: History, roots: Nodes, span: Window, window: Window) -> Nodes:
    def wanted(nodes: Nodes) -> Mask:
        return span.touches(nodes) & window.touches(nodes)

    hint = Window(max(span.first, window.first), min(span.last, window.last))
    nodes = history.walk(hint).refine(roots, lambda nodes: wanted(nodes) & ~span.holds(nodes))
    return pick(nodes, wanted(nodes))
