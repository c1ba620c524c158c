"""One column of one file as dates or times: its spelling first, then its zone."""

import re
from collections.abc import Callable
from datetime import tzinfo
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.errors import DataError
from pgbulla.files import doubts, names, times, zones
from pgbulla.files.chunk import Converted, Integers, indices, present, quoted
from pgbulla.files.options import Options
from pgbulla.model.schema import DAY, MAX_TIME, MIN_TIME
from pgbulla.model.types import Family, Type

# A zone's abbreviation after the clock, with what may follow it.
_NAMED = r"^(?P<clock>.*\d:\d\d.*?) ?\(?(?P<name>[A-Z]{3,5})\)?(?P<year> \d{4})?$"


class TimeReader:
    """`main` says that this is the table's time, which the options describe before all others."""

    def __init__(
        self,
        header: str,
        main: bool,
        cells: Callable[[], doubts.Cells],
        where: doubts.Where,
        options: Options,
        notes: dict[str, None],
    ) -> None:
        self._header, self._main, self._cells, self._where = header, main, cells, where
        self._options, self._notes = options, notes
        self._is_unix = False
        self._offset = names.stated_offset(header)
        self._stated = zones.fixed_zone(self._offset) if self._offset else None

    def convert(self, text: pa.Array, kind: Type) -> Converted:
        zoned = kind.family is Family.INSTANT
        text = self._undoubted(text)
        moments = self._read(text, zoned)
        problems = self._read_again(text, moments, zoned)
        micros, local = moments.local, None
        if zoned:
            if (naive := moments.valid & ~moments.zoned).any():
                moments.offset[naive] = self._offsets(micros[naive])
                if self._main and zones.folds(micros[naive], self.zone):
                    local = pa.array(micros, mask=~naive)
            micros = micros - moments.offset
        beyond = moments.valid & ((micros < MIN_TIME) | (micros > MAX_TIME))
        problems |= dict.fromkeys(indices(beyond), "is outside the years 1 to 9999")
        null = ~moments.valid | beyond
        if kind.family is Family.DATE:
            days = pa.array((micros // DAY).astype(np.int32), kind.arrow, mask=null)
            return Converted(days, problems, micros % DAY != 0)
        stamps = pa.array(micros, kind.arrow, mask=null)
        return Converted(stamps, problems, moments.rounded, local=local)

    def _undoubted(self, text: pa.Array) -> pa.Array:
        stated = self._options.time_format
        described = stated not in (None, *times.ORDERS)
        if described and (self._main or "%z" in (stated or "")):
            return text
        ends = [cell for cell in (*text[:3].to_pylist(), *text[-1:].to_pylist()) if cell]
        if any(re.fullmatch(r"1\d{9,}", cell) for cell in ends):
            if not self._is_unix and not described:
                doubts.check_unix(self._cells(), self._where)
                self._is_unix = True
        elif any(map(doubts.SPAN.fullmatch, ends)) and self._are_spans:
            note = f"{quoted(self._header)} holds spans of time; their starts are taken"
            self._notes[note] = None
            return doubts.starts(text)
        return text

    @cached_property
    def _are_spans(self) -> bool:
        return doubts.are_spans(self._cells(), self._where)

    @cached_property
    def _order(self) -> str:
        return doubts.find_order(self._cells(), self._where)

    def _read(self, text: pa.Array, zoned: bool) -> times.Moments:
        if (stated := self._options.time_format) is None:
            return times.read_times(text, lambda: self._order, as_utc=zoned)
        moments = times.format_reader(stated, zoned)(text)
        if not self._main and (left := present(text) & ~moments.valid).any():
            rest = text.filter(left)
            moments.fill(left, times.read_times(rest, lambda: self._order, as_utc=zoned))
        return moments

    def _read_again(self, text: pa.Array, moments: times.Moments, zoned: bool) -> dict[int, str]:
        """Tries what is left for a zone's abbreviation, and says why the rest fails."""
        if not (left := present(text) & ~moments.valid).any():
            return {}
        reason = "is not a date or time in a known form; describe it with --time-format"
        if stated := self._options.time_format:
            reason = f"is not a date or time in the form {quoted(stated)} of --time-format"
        clock, name, year = pc.extract_regex(text.filter(left), _NAMED).flatten()
        again = self._read(pc.binary_join_element_wise(clock, " UTC", year, ""), zoned)
        unknown = again.valid.copy()
        if zoned and again.valid.any():
            zone = zones.find_zone(self._options.timezone)[1]
            again.offset, known = zones.abbreviated(name, again.local, zone)
            again.valid &= known
        unknown &= ~again.valid
        moments.fill(left, again)
        problems = dict.fromkeys(indices(left & ~moments.valid), reason)
        reason = (
            "ends in an abbreviation; give --timezone a zone that uses it, such as Europe/Paris"
        )
        return problems | dict.fromkeys(np.flatnonzero(left)[unknown].tolist(), reason)

    @cached_property
    def zone(self) -> tzinfo:
        """Of times that have no offset."""
        given = self._options.timezone
        if self._stated and (given is None or not self._main):
            self._notes[f"times are at UTC{self._offset}, as the header says"] = None
            return self._stated
        name, zone = zones.find_zone(given)
        if (word := names.stated_abbreviation(self._header)) and not zones.uses(zone, word):
            clash = f"the header says {word}, and the zone is {name}"
            if given is None and self._main:
                first = next(int(lines[0]) for _, lines in self._cells() if len(lines))
                raise DataError(f"{self._where(first)}: {clash}; name the zone with --timezone")
            self._notes[f"in {quoted(self._header)}, {clash}; see --timezone"] = None
        if given is None:
            self._notes[f"times without an offset are read as {name}; see --timezone"] = None
        return zone

    def _offsets(self, local: Integers) -> Integers:
        offsets = zones.utc_offsets(local, self.zone)
        if self._stated and (offsets != zones.utc_offsets(local, self._stated)).any():
            note = (
                f"the header says UTC{self._offset} and --timezone says {self._options.timezone},"
                " which disagree; --timezone is used, so leave it out to follow the header"
            )
            self._notes[note] = None
        return offsets
