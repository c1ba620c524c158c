"""The hour that clocks repeat in autumn: which of its two passes each row belongs to.

A time in that hour is first converted as the second pass, as PostgreSQL does. Such rows wait here
until their file ends. Then each device's rows are looked at in the file's order, with those of the
hours around them: where the clock steps back, the first pass ends.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pgbulla.errors import DataError
from pgbulla.files.chunk import Integers, Mask, indices
from pgbulla.files.zones import Fold
from pgbulla.model.schema import SECOND

_AROUND = 3 * 3600 * SECOND
_IN_MEMORY = 4 << 20


class Folds:
    """For one file. The last column of each batch is its rows' device numbers."""

    def __init__(self, time: int, choice: str | None, cleanup: ExitStack) -> None:
        self._time, self._choice = time, choice
        # Of the rows in and around each fold: device, local time and line.
        self._seen: dict[Fold, list[Integers]] = defaultdict(list)
        self._waiting: list[tuple[int, pa.Schema, Integers]] = []
        self._spool = cleanup.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))  # noqa: SIM115
        self._ends: list[int] = []
        self._ordered = self._assumed = 0

    def sift(
        self, batch: pa.RecordBatch, lines: Integers, local: pa.Array | None, folds: list[Fold]
    ) -> pa.RecordBatch:
        """Keeps the rows that are in doubt, and returns the others."""
        times = batch.column(self._time).view(pa.int64())
        self._ends = [*(self._ends[:1] or [times[0].as_py()]), times[-1].as_py()]
        if local is None:
            return batch
        clock = local.fill_null(np.iinfo(np.int64).min).to_numpy()
        keys = np.stack([batch.columns[-1].to_numpy(), clock, lines])
        doubtful = np.zeros(len(batch), bool)
        for fold in folds:
            near = (clock >= fold.start - _AROUND) & (clock < fold.end + _AROUND)
            self._seen[fold].append(keys[:, near])
            doubtful |= (clock >= fold.start) & (clock < fold.end)
        if not doubtful.any():
            return batch
        size = self._spool.write(batch.filter(doubtful).serialize())
        self._waiting.append((size, batch.schema, lines[doubtful]))
        return batch.filter(~doubtful)

    def settled(self, where: Callable[[int], str]) -> Iterator[pa.RecordBatch]:
        """The rows that were kept, at their right times."""
        early = {fold: self._first_pass(fold, where) for fold in self._seen}
        self._spool.seek(0)
        for size, schema, lines in self._waiting:
            batch = pa.ipc.read_record_batch(pa.py_buffer(self._spool.read(size)), schema)
            times = batch.column(self._time).view(pa.int64()).to_numpy()
            for fold, first in early.items():
                times = times - np.isin(lines, first) * (fold.end - fold.start)
            field = schema.field(self._time)
            yield batch.set_column(self._time, field, pa.array(times, field.type))
        self._spool.close()

    def notes(self) -> list[str]:
        wording = {
            "placed by the order of the file": self._ordered,
            "shown once and taken as the second pass (see --repeated-hour)": self._assumed,
        }
        return [
            f"{count:,} row{'s' * (count != 1)} in an hour that clocks repeated, {how}"
            for how, count in wording.items()
            if count
        ]

    def _first_pass(self, fold: Fold, where: Callable[[int], str]) -> Integers:
        """The lines of its rows."""
        keys = np.concatenate(self._seen[fold], axis=1)
        devices, clock, lines = keys[:, keys[0].argsort(kind="stable")]
        early = np.zeros(len(lines), bool)
        for start, end in _runs(devices):
            if (found := self._of_device(clock[start:end], fold)) is None:
                inside = (clock[start:end] >= fold.start) & (clock[start:end] < fold.end)
                raise DataError(
                    f"{where(int(lines[start:end][inside][0]))}: clocks showed this hour twice, and"
                    " the order of the rows does not tell the two apart; put them in the order in"
                    " which they were measured, or give --repeated-hour first or second"
                )
            early[start:end] = found
        first: Integers = lines[early]
        return first

    def _of_device(self, clock: Integers, fold: Fold) -> Mask | None:
        side = (clock >= fold.end).astype(int) - (clock < fold.start)
        # A file with a row for each quantity has each instant several times.
        usual = int(np.unique(clock[side != 0], return_counts=True)[1].max(initial=1))
        together = max((end - start for start, end in _runs(clock) if side[start]), default=1)
        early, open_ = np.zeros((2, len(clock)), bool)
        for start, end in _runs(side):
            if side[start]:
                continue
            before, after = side[start - 1] if start else 0, side[end] if end < len(side) else 0
            ways = [int(np.sign(after - before))] if after != before else []
            for way in ways or ([1, -1] if self._ends[0] <= self._ends[1] else [-1, 1]):
                cut = _cut(clock[start:end][::way], together, fold.end - fold.start)
                if cut is not None:
                    break
            # A run that stops in the hour has had no time to reach the second pass.
            ends_within = len(set(side)) == 2 and side.min() < 0
            if cut or (cut == 0 and ends_within and self._choice is None):
                early[start:end][::way][: cut or None] = True
                self._ordered += end - start
            elif cut is None and self._choice is None:
                return None
            else:
                open_[start:end] = True
        if self._choice is None:
            if np.unique(clock[open_], return_counts=True)[1].max(initial=0) >= 2 * usual:
                return None
            self._assumed += int(open_.sum())
        return early | open_ if self._choice == "first" else early


def _runs(values: Integers) -> Iterator[tuple[int, int]]:
    """The spans of equal neighbours."""
    edges = [at + 1 for at in indices(values[1:] != values[:-1])]
    return pairwise([0, *edges, len(values)] if len(values) else [])


def _cut(clock: Integers, together: int, length: int) -> int | None:
    """How many of these times, oldest first, are of the first pass: 0 if they show only one."""
    steps = np.diff(clock)
    back = indices(steps < 0)
    if len(back) > 1 and len(back := indices(steps < -length // 2)) != 1:
        return None
    if back:
        return back[0] + 1
    return together if len(clock) == 2 * together and not steps.any() else 0
