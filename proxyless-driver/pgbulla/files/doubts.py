"""Spellings of time that can be read in two ways. The whole column decides, or the user must.

Each function takes a column's cells from the top of the file, and reads only as many as it needs.
"""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.errors import DataError
from pgbulla.files.chunk import Integers, matches, quoted
from pgbulla.files.times import ORDERS, by_pattern, format_reader

# Pieces of a column, each with its line numbers; and a line's place, for a message.
Cells = Iterable[tuple[pa.Array, Integers]]
Where = Callable[[int], str]

# Two clocks around a dash: "08:00-08:30" is half an hour, or eight at UTC-08:30.
_DASH = " ?[-\u2013] ?"
_SPANS = (
    rf"(\d\d?:\d\d)({_DASH})(\d\d?(?::\d\d)?)",
    rf"(\d\d?:\d\d):\d\d({_DASH})(\d\d?:\d\d)(?::\d\d)?",
    rf"(\d{{4}})({_DASH})(\d{{4}})",
)
SPAN = re.compile(rf".*[ T](?:{'|'.join(_SPANS)})")
_SPAN_END = rf"([ T][\d:]{{4,8}}){_DASH}[\d:]{{1,8}}$"
# As ISO 8601 has it, and as most programs write an offset.
_STANDARD = re.compile(r".*:\d\d:\d\d-\d\d:\d\d")
_ENOUGH_STANDARD = 1000
_HALF_DAY = 12 * 60
# The offsets west of Greenwich that are in use, in minutes.
_WESTERN = {*range(0, _HALF_DAY + 1, 60), 150, 210, 270, 570}
_PACKED = {
    "%Y%m%d%H": r"19\d{8}",
    "%Y%m%d%H%M%S%f": r"19\d{14,17}",
    "%d%m%Y%H": r"1\d{3}20[0-3]\d{3}",
    "%y%m%d%H%M": r"1\d{9}",
}


def find_order(columns: Cells, where: Where) -> str:
    """The one order of day, month and year that most of a column's dates allow."""
    scores = dict.fromkeys(ORDERS, 0)
    best, doubt = list(scores), None
    for cells, lines in columns:
        found = pc.extract_regex(cells, r"^(?P<date>\d\d?[-/.]\d\d?[-/.]\d\d+)")
        dates = found.flatten()[0]
        text = pc.unique(dates).drop_null()
        read = {name: by_pattern(text, pattern) for name, pattern in ORDERS.items()}
        for name, moments in read.items():
            scores[name] += int(moments.valid.sum())
        best = [name for name in scores if scores[name] == max(scores.values())]
        if len(best) == 1:
            break
        first, *others = (read[name] for name in best)
        differs = np.any([first.local != other.local for other in others], axis=0) & first.valid
        if doubt is None and differs.any():
            at = pc.index(dates, text[int(differs.argmax())]).as_py()
            doubt = int(lines[at]), cells[at].as_py()
    if len(best) > 1 and doubt:
        words = {"d": "day-first", "m": "month-first", "y": "year-first"}
        raise DataError(
            f"{where(doubt[0])}: {quoted(doubt[1])} could be"
            f" {' or '.join(words[choice[0]] for choice in best)}; say which with"
            f" {' or '.join(f'--time-format {choice}' for choice in best)}"
        )
    return ORDERS[best[0]]


def are_spans(columns: Cells, where: Where) -> bool:
    """Spans keep their length while their ends move. An offset stays while the clock moves."""
    spans: set[tuple[int, int]] = set()
    doubt, standard, seen = None, True, 0
    for cells, lines in columns:
        for cell in pc.unique(cells).drop_null().to_pylist():
            if standard and (seen := seen + 1) > _ENOUGH_STANDARD and spans:
                break
            if found := SPAN.fullmatch(cell):
                start, dash, end = filter(None, found.groups())
                if dash != "-":
                    return True
                standard = standard and bool(_STANDARD.fullmatch(cell))
                spans.add((_minutes(start), _minutes(end)))
                doubt = doubt or (int(lines[pc.index(cells, cell).as_py()]), cell)
        if len(spans) >= 24 or (standard and spans and seen > _ENOUGH_STANDARD):
            break
    ends = len({end for _, end in spans})
    lengths = len({end - start for start, end in spans})
    steady = len({(end - start) % _HALF_DAY for start, end in spans}) < ends
    forward = sum(end > start or not end for start, end in spans)
    real = all(end in _WESTERN for _, end in spans)
    if standard and real:
        # Offsets change too, with summer time or from one device to the next.
        if not steady or forward < len(spans):
            return False
    elif steady:
        return True
    if doubt is None or 1 == ends < lengths or (real and 2 * forward <= len(spans)):
        return False
    clock = "%H:%M:%S" if standard else "%H:%M"
    raise DataError(
        f"{where(doubt[0])}: {quoted(doubt[1])} could be a span of time, or a time and its offset"
        f" from UTC; give --time-format a pattern that ends in {clock}-%* for the start of the"
        f" span, or in {clock}%z for the offset"
    )


def starts(spans: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(spans, _SPAN_END, r"\1")


def _minutes(clock: str) -> int:
    digits = clock.replace(":", "") + "00" * (len(clock) <= 2)
    return int(digits[:-2]) * 60 + int(digits[-2:])


def check_unix(columns: Cells, where: Where) -> None:
    """Refuses digits that are Unix time, but also a date and clock with nothing between them."""
    for cells, lines in columns:
        text = pc.unique(cells).drop_null()
        if not len(text := text.filter(matches(text, r"1\d{9,}"))):
            continue
        for pattern, digits in _PACKED.items():
            valid = text.filter(matches(text, digits) & format_reader(pattern)(text).valid)
            # Unix times a few seconds apart can all pass for the last pattern by chance.
            hours = len(pc.unique(pc.utf8_slice_codeunits(valid, 0, 8)))
            if ("%Y" in pattern and 2 * len(valid) > len(text)) or (
                len(valid) == len(text) and hours > 1
            ):
                unix = {10: "unix", 16: "unix_us"}.get(len(valid[0].as_py()), "unix_ns")
                raise DataError(
                    f"{where(int(lines[pc.index(cells, valid[0]).as_py()]))}:"
                    f" {quoted(valid[0].as_py())} could be a date and clock, or Unix time; say"
                    f" which with --time-format '{pattern}' or --time-format {unix}"
                )
        return
