"""Text to dates and times, in the spellings that loggers and spreadsheets write."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.errors import DataError, ProgrammingError
from pgbulla.files.chunk import Integers, Mask, mask, matches, only, present, quoted
from pgbulla.files.numbers import to_number
from pgbulla.model.schema import DAY, SECOND, Type

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_MONTH = f"(?P<b>{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in _MONTHS)}|sept)"
_ZONE = r"(?P<z>Z|UTC|GMT|[+-]\d\d?(?::\d\d){0,2}|[+-]\d{4})"
_CLOCK = r"(?P<H>\d\d?)(?::(?P<M>\d\d?)(?::(?P<S>\d\d?)(?:[.,](?P<f>\d+))?)?)?"
_HALF = r"(?P<p>[AP])\.?M\.?"
_SPACE = "[ \t\u00a0\u202f]"
_TIME = rf"(?:(?:T|_|,?{_SPACE}+){_CLOCK}(?:{_SPACE}*{_HALF})?(?:{_SPACE}*{_ZONE})?)?"
_PLAIN = (
    rf"(?P<Y>\d{{4}})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?){_TIME}",
    rf"(?:{_WEEKDAY},? )?(?P<d>\d\d?)\.?[- /]?{_MONTH}\.?[- /,]*(?P<Y>\d{{4}}|\d\d){_TIME}",
    rf"(?:{_WEEKDAY},? )?{_MONTH}\.?[- /]+(?P<d>\d\d?)[- /,]+(?P<Y>\d{{4}}){_TIME}",
    r"(?P<Y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)"
    rf"(?:[T _]?(?P<H>\d\d):?(?P<M>\d\d)(?::?(?P<S>\d\d)(?:\.(?P<f>\d+))?)?{_ZONE}?)?",
)
ORDERS = {
    "dmy": rf"(?P<d>\d\d?)[-/.](?P<m>\d\d?)[-/.](?P<Y>\d{{4}}|\d\d){_TIME}",
    "mdy": rf"(?P<m>\d\d?)[-/.](?P<d>\d\d?)[-/.](?P<Y>\d{{4}}|\d\d){_TIME}",
    "ymd": rf"(?P<Y>\d\d)[-/](?P<m>\d\d)[-/](?P<d>\d\d){_TIME}",
}
_DIRECTIVES = {
    **{letter: rf"(?P<{letter}>\d\d?)" for letter in "mdHMS"},
    "Y": r"(?P<Y>\d{4})",
    "y": r"(?P<Y>\d\d)",
    "e": r" ?(?P<d>\d\d?)",
    "j": r"(?P<j>\d{1,3})",
    "I": r"(?P<H>\d\d?)",
    "f": r"(?P<f>\d+)",
    "p": _HALF,
    "z": _ZONE,
    "Z": _ZONE,
    "%": "%",
    "b": _MONTH,
    "B": _MONTH,
    "a": _WEEKDAY,
    "A": _WEEKDAY,
}
# Counts since 1970: the decimal places that make a microsecond. Unasked, only ten digits of
# seconds that start with a 1 are taken, since 2024031410 may well be a date and an hour.
_UNIX = {"unix": 6, "unix_ms": 3, "unix_us": 0, "unix_ns": -3}
_SPREADSHEET_EPOCH = -25_569 * DAY
CLOCK_ONLY = rf"(?i)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:{_SPACE}*[AP]\.?M\.?)?(?: ?[Z+-].*)?"
# What surely spells a date, as a bare number does not.
DATED = "(?i:" + re.sub(r"\?P<\w>", "?:", "|".join((*_PLAIN[:3], *ORDERS.values()))) + ")"
DATED += r"|\d{8}T\d{4}.*"


@dataclass
class Moments:
    """Clock readings in microseconds, each with the UTC offset it states, if any."""

    local: Integers
    offset: Integers
    zoned: Mask
    valid: Mask
    rounded: Mask

    @classmethod
    def none(cls, count: int) -> Self:
        local, offset = np.zeros((2, count), np.int64)
        zoned, valid, rounded = np.zeros((3, count), bool)
        return cls(local, offset, zoned, valid, rounded)

    def fill(self, where: Mask, other: "Moments") -> None:
        for name, values in vars(self).items():
            values[where] = getattr(other, name)


Reader = Callable[[pa.Array], Moments]


def format_reader(time_format: str, as_utc: bool = False) -> Reader:
    """What --time-format asks for."""
    time_format = {"%s": "unix", "epoch": "unix"}.get(time_format, time_format)
    if time_format in _UNIX:
        return lambda text: _count(text, _UNIX[time_format])
    if time_format == "excel":
        return _serial
    if time_format in ORDERS:
        return lambda text: read_times(text, lambda: ORDERS[time_format], as_utc=as_utc)
    pattern = ""
    spelled = time_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S").replace("%-", "%")
    for piece in re.findall(r"%.?|\s+|.", spelled):
        if piece[0] != "%":
            pattern += f"{_SPACE}+" if piece.isspace() else rf"\x{{{ord(piece):x}}}"
        elif piece[1:] in _DIRECTIVES:
            pattern += _DIRECTIVES[piece[1:]]
        else:
            raise ProgrammingError(f"--time-format has no {piece}")
    fields = re.findall(r"\?P<(\w)>", pattern)
    dated = "Y" in fields and ("j" in fields or ("d" in fields and {"m", "b"} & set(fields)))
    if not dated or len(set(fields)) < len(fields) or ("%I" in spelled and "p" not in fields):
        raise ProgrammingError(
            "--time-format takes year, month and day once each, and %p with %I, as in"
            f" '%d/%m/%Y %H:%M'; or one of {', '.join((*ORDERS, *_UNIX))}, excel"
        )
    return lambda text: _by_pattern(text, pattern)


def joined(parts: list[pa.Array]) -> pa.Array:
    """One time from several columns: a date or its three numbers, then a clock or its numbers."""
    numeric = [2 * mask(pc.ascii_is_decimal(p)).sum() >= len(p) - p.null_count for p in parts]
    parts = [pc.ascii_lpad(p, 2, "0") if n else p for p, n in zip(parts, numeric, strict=True)]
    if len(parts) >= 3 and numeric[0] and numeric[2]:
        parts, numeric = [pc.binary_join_element_wise(*parts[:3], "-"), *parts[3:]], numeric[2:]
    if len(parts) > 2 and all(numeric[1:]):
        parts = [parts[0], pc.binary_join_element_wise(*parts[1:], ":")]
    return pc.binary_join_element_wise(*parts, " ")


def read_times(text: pa.Array, order: Callable[[], str], *, as_utc: bool) -> Moments:
    """Reads every usual spelling. `order` is asked for a pattern if day and month are numbers.

    Without `as_utc`, readings are never moved to UTC: types with no zone ignore a stated offset.
    """
    if (moments := _iso(text)) and (as_utc or not moments.zoned.any()):
        return moments

    def by_order(rest: pa.Array) -> Moments:
        return _by_pattern(rest, order()) if _ordered(rest).any() else Moments.none(len(rest))

    readers: list[Reader] = [partial(_by_pattern, pattern=pattern) for pattern in _PLAIN]
    moments = Moments.none(len(text))
    for reader in (*readers, _unix_time, by_order):
        if not (left := present(text) & ~moments.valid).any():
            break
        moments.fill(left, reader(text.filter(left)))
    return moments


def find_order(columns: Iterable[tuple[pa.Array, Integers]], where: Callable[[int], str]) -> str:
    """The one order of day, month and year that most of a column's dates allow."""
    scores = dict.fromkeys(ORDERS, 0)
    doubt = None
    for cells, lines in columns:
        text = pc.unique(cells)
        text = text.filter(_ordered(text))
        read = {name: _by_pattern(text, pattern) for name, pattern in ORDERS.items()}
        for name, moments in read.items():
            scores[name] += int(moments.valid.sum())
        best = [name for name in scores if scores[name] == max(scores.values())]
        if len(best) == 1:
            break
        first, *others = (read[name] for name in best)
        differs = np.any([first.local != other.local for other in others], axis=0) & first.valid
        if doubt is None and differs.any():
            value = text[int(differs.argmax())]
            doubt = int(lines[pc.index(cells, value).as_py()]), value.as_py()
    if len(best) > 1 and doubt:
        words = {"d": "day-first", "m": "month-first", "y": "year-first"}
        raise DataError(
            f"{where(doubt[0])}: {quoted(doubt[1])} could be"
            f" {' or '.join(words[choice[0]] for choice in best)}; say which with"
            f" {' or '.join(f'--time-format {choice}' for choice in best)}"
        )
    return ORDERS[best[0]]


def _ordered(text: pa.Array) -> Mask:
    return matches(text, r"\d\d?[-/.]\d\d?[-/.]\d\d.*")


def _iso(text: pa.Array) -> Moments | None:
    """The fast way, for ISO 8601 throughout. It gives readings with an offset as UTC."""
    first = text.drop_null()[:1]
    zoned = bool(matches(first, r".{11}.*[Z+-].*").any())
    try:
        # A cast that fails is slow: it goes on to word an error for every cell.
        kind = first.cast(pa.timestamp("us", "UTC" if zoned else None)).type
        stamps = text.cast(kind)
    except pa.ArrowInvalid:
        return None
    # Arrow allows offsets of 16 hours and more, which PostgreSQL does not.
    if zoned and mask(pc.match_substring_regex(text, r"[+-](1[6-9]|2\d)(:?\d\d)?$")).any():
        return None
    moments = Moments.none(len(text))
    moments.local = stamps.cast(pa.int64()).fill_null(0).to_numpy(False, writable=True)
    moments.valid = present(text)
    moments.zoned[:] = zoned
    return moments


def _by_pattern(text: pa.Array, pattern: str) -> Moments:
    found = pc.extract_regex(text, f"(?i)^{pattern}$")
    moments = Moments.none(len(text))
    if found.null_count == len(text):
        return moments
    hit = present(found)
    found = found.drop_null()
    fields = dict(zip((field.name for field in found.type), found.flatten(), strict=True))
    empty = pa.repeat("", len(found))

    def number(name: str) -> Integers:
        digits = pc.utf8_lpad(fields.get(name, empty), 1, "0")
        result: Integers = digits.cast(pa.int64()).to_numpy()
        return result

    year, month, day, hour, minute, second = map(number, "YmdHMS")
    short = pc.binary_length(fields["Y"]).to_numpy() == 2
    year = year + short * np.where(year < 70, 2000, 1900)
    if "b" in fields:
        names = pc.utf8_slice_codeunits(pc.utf8_lower(fields["b"]), 0, 3)
        month = pc.index_in(names, pa.array([name[:3] for name in _MONTHS])).fill_null(-1)
        month = month.to_numpy() + 1
    span = 1
    if "j" in fields:
        month, day, span = np.ones_like(year), number("j"), 12
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    start, end = ((months + n).astype("datetime64[D]").astype(np.int64) for n in (0, span))
    valid = (year > 0) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)

    half = pc.utf8_upper(fields.get("p", empty))
    halved = mask(pc.not_equal(half, ""))
    valid &= ~halved | (hour <= 12)
    hour = np.where(halved, hour % 12 + 12 * mask(pc.equal(half, "P")), hour)
    clock = ((hour * 60 + minute) * 60 + second) * SECOND
    rounded = np.zeros(len(found), bool)
    if "f" in fields and pc.max(pc.binary_length(fields["f"])).as_py():
        # PostgreSQL, too, takes the fraction through a double.
        fraction = pc.binary_join_element_wise("0.", fields["f"], "0", "").cast(pa.float64())
        clock += np.rint(fraction.to_numpy() * SECOND).astype(np.int64)
        rounded = matches(fields["f"], r"\d{6}0*[1-9]\d*")
    valid &= (minute < 60) & (second <= 60) & (clock <= DAY)

    zones = fields.get("z", empty).dictionary_encode()
    seconds = np.array([_offset(zone) for zone in zones.dictionary.to_pylist()], np.int64)
    offset = seconds[zones.indices.to_numpy()] * SECOND
    valid &= abs(offset) < 16 * 3600 * SECOND
    zoned = mask(pc.not_equal(fields.get("z", empty), ""))
    moments.fill(hit, Moments((start + day - 1) * DAY + clock, offset, zoned, valid, rounded))
    return moments


def _offset(zone: str) -> int:
    """Seconds east of Greenwich. A whole day, which is out of range, for 60 minutes or more."""
    hours, minutes, seconds = [*map(int, re.findall(r"\d\d?", zone)), 0, 0, 0][:3]
    east = hours * 3600 + minutes * 60 + seconds if max(minutes, seconds) < 60 else 86_400
    return -east if zone.startswith("-") else east


def _scaled(text: pa.Array, places: int) -> tuple[Integers, Mask, Mask]:
    """Numbers times 10^places as integers, which of them are valid, and which were rounded."""
    shifted = pc.binary_join_element_wise(text, f"e{places}", "")
    plain = matches(text, r"-?\d+(?:\.\d+)?")
    number = to_number(only(shifted, plain), Type("numeric", 18))
    values = number.values.cast(pa.int64()).fill_null(0).to_numpy(False, writable=True)
    rounded = np.zeros(len(text), bool) if number.rounded is None else number.rounded
    return values, present(number.values), rounded


def _count(text: pa.Array, places: int) -> Moments:
    moments = Moments.none(len(text))
    if places >= 0 and matches(text, rf"\d{{1,{18 - places}}}").all():
        moments.local = text.cast(pa.int64()).to_numpy() * 10**places
        moments.valid[:] = True
    else:
        moments.local, moments.valid, moments.rounded = _scaled(text, places)
    moments.zoned[:] = True
    return moments


def _unix_time(text: pa.Array) -> Moments:
    moments = Moments.none(len(text))
    for places in _UNIX.values():
        if (found := matches(text, rf"1\d{{{15 - places}}}(?:\.\d+)?")).any():
            moments.fill(found, _count(text.filter(found), places))
    return moments


def _serial(text: pa.Array) -> Moments:
    """Spreadsheet days, to the millisecond: their digits beyond that are noise."""
    moments = Moments.none(len(text))
    moments.valid = matches(text, r"\d{2,7}(?:[.,]\d+)?")
    days = pc.replace_substring(only(text, moments.valid), ",", ".").cast(pa.float64())
    millis = np.rint(days.fill_null(0).to_numpy() * (DAY // 1000)).astype(np.int64)
    moments.local = millis * 1000 + _SPREADSHEET_EPOCH
    return moments
