"""Text to dates and times, in the spellings that loggers and spreadsheets write."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.errors import ProgrammingError
from pgbulla.files.chunk import Integers, Mask, mask, matches, only, present
from pgbulla.files.numbers import to_number
from pgbulla.model.types import DAY, SECOND, Type

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_MONTH = f"(?P<b>{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in _MONTHS)}|sept)"
_ZONE = r"(?P<z>Z|UTC|GMT|[+-]\d\d?(?::\d\d){0,2}|[+-]\d{4})"
_CLOCK = r"(?P<H>\d\d?)(?::(?P<M>\d\d?)(?::(?P<S>\d\d?)(?:[.,](?P<f>\d+))?)?)?"
HALF = r"[AP]\.?(?: ?M\.?)?"
_HALF = HALF.replace("[AP]", "(?P<p>[AP])")
_SPACE = "[ \t\u00a0\u202f]"
_TIME = rf"(?:(?:T|_|,?{_SPACE}+){_CLOCK}(?:{_SPACE}*{_HALF})?(?:{_SPACE}*{_ZONE})?)?"
_PLAIN = (
    rf"(?P<Y>\d{{4}})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?){_TIME}",
    rf"(?:{_WEEKDAY},? )?(?P<d>\d\d?)\.?[- /]?{_MONTH}\.?[- /,]*(?P<Y>\d{{4}}|\d\d){_TIME}",
    rf"(?:{_WEEKDAY},? )?{_MONTH}\.?[- /]+(?P<d>\d\d?)[- /,]+(?P<Y>\d{{4}}){_TIME}",
    rf"{_WEEKDAY} {_MONTH} +(?P<d>\d\d?) {_CLOCK}(?: {_ZONE})? (?P<Y>\d{{4}})",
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
    "*": ".*",
    "b": _MONTH,
    "B": _MONTH,
    "a": _WEEKDAY,
    "A": _WEEKDAY,
}
_NUMERIC = ("%Y", "%y", "%m", "%d", "%H", "%I", "%M", "%S")
# Counts since 1970: the decimal places that make a microsecond. Unasked, only ten digits of
# seconds that start with a 1 are taken, since 2024031410 may well be a date and an hour.
_UNIX = {"unix": 6, "unix_ms": 3, "unix_us": 0, "unix_ns": -3}
_SPREADSHEET_EPOCH = -25_569 * DAY
_DOTTED_CLOCK = r"([ T])(\d\d?)\.(\d\d)\.(\d\d)"
_ANY = re.sub(r"\?P<\w>", "?:", "|".join((*_PLAIN[:-1], *ORDERS.values())))
_DAY = _ANY.replace(re.sub(r"\?P<\w>", "?:", _TIME), "")
# What surely spells a date, as a bare number does not; and that with a clock of any spelling.
DATED = rf"(?i:{_ANY}|(?:{_DAY}) \d\d?\.\d\d\.\d\d)|\d{{8}}T\d{{4}}.*"
BEGINS_DATED = rf"{DATED}|(?i:(?:{_DAY})(?:T|_|,?{_SPACE}+)\d\d?[:.h]?\d\d.*)"
HAS_CLOCK = r".*(?::|\dT\d|\d[-/.]\d+[ _]\d|\d{4} \d).*"
# What spreadsheets and data frames add to a date that has no clock, and to a clock with no date.
MIDNIGHT = r"[ T](?:0?0:00(?::00(?:\.0+)?)?Z?|12:00(?::00)? AM)$"
NO_DAY = r"(?:1899-12-3[01]|1900-01-01|1970-01-01)[ T]"
# For the date (0) and the clock (1) of a time that comes in several columns.
_RESPELLINGS = (
    (0, MIDNIGHT, ""),
    (0, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"),
    (1, f"^{NO_DAY}", ""),
    (1, r"^(\d\d)(\d\d)$", r"\1:\2"),
    (1, r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3"),
)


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
    pieces = re.findall(r"%.?|\s+|.", spelled)
    packed = False
    for before, piece, after in zip(["", *pieces], pieces, [*pieces[1:], ""], strict=False):
        # Numbers with nothing between them have two digits each, or 130 could be 13:00. Only a
        # clock that stands alone may have lost its leading zeros, as a number does.
        packed = (before in _NUMERIC and packed) or (
            before not in _NUMERIC and piece + after == "%H%M"
        )
        if packed and piece in _NUMERIC:
            pattern += rf"(?P<{piece[1]}>\d{{{int(after not in _NUMERIC)},2}}?)"
        elif piece in _NUMERIC[2:] and before in _NUMERIC:
            pattern += rf"(?P<{piece[1].replace('I', 'H')}>\d\d)"
        elif piece[0] != "%":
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
    return lambda text: by_pattern(text, pattern)


def joined(parts: list[pa.Array]) -> pa.Array:
    """One time from several columns: a date or its three numbers, then a clock or its numbers."""
    numeric = [2 * mask(pc.ascii_is_decimal(p)).sum() >= len(p) - p.null_count for p in parts]
    parts = [pc.ascii_lpad(p, 2, "0") if n else p for p, n in zip(parts, numeric, strict=True)]
    if len(parts) >= 3 and numeric[0] and numeric[2] and not _leads(parts[0], r"\d{8}"):
        parts, numeric = [pc.binary_join_element_wise(*parts[:3], "-"), *parts[3:]], numeric[2:]
    if (count := [*numeric, False].index(False, 1)) > 2:
        parts = [parts[0], pc.binary_join_element_wise(*parts[1:count], ":"), *parts[count:]]
    if len(parts) > 1 and _leads(parts[1], r"\d.*"):
        for at, old, new in _RESPELLINGS:
            if _leads(parts[at], f".*{old}.*"):
                parts[at] = pc.replace_substring_regex(parts[at], old, new)
    return pc.binary_join_element_wise(*parts, " ")


def _leads(text: pa.Array, pattern: str) -> bool:
    """Whether one of the first cells matches. It spares ordinary columns a pass over all."""
    return any(re.fullmatch(pattern, cell[:100]) for cell in text[:25].drop_null().to_pylist())


def read_times(text: pa.Array, order: Callable[[], str], *, as_utc: bool) -> Moments:
    """Reads every usual spelling. `order` is asked for a pattern if day and month are numbers.

    Without `as_utc`, readings are never moved to UTC: types with no zone ignore a stated offset.
    """
    if (moments := _iso(text)) and (as_utc or not moments.zoned.any()):
        return moments

    def by_order(rest: pa.Array) -> Moments:
        return by_pattern(rest, order()) if _ordered(rest).any() else Moments.none(len(rest))

    def dotted(rest: pa.Array) -> Moments:
        if not (found := matches(rest, f".*{_DOTTED_CLOCK}.*")).any():
            return Moments.none(len(rest))
        plain = pc.replace_substring_regex(only(rest, found), _DOTTED_CLOCK, r"\1\2:\3:\4")
        return read_times(plain, order, as_utc=as_utc)

    readers: list[Reader] = [partial(by_pattern, pattern=pattern) for pattern in _PLAIN]
    moments = Moments.none(len(text))
    for reader in (*readers, _unix_time, by_order, dotted):
        if not (left := present(text) & ~moments.valid).any():
            break
        moments.fill(left, reader(text.filter(left)))
    return moments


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
    # Arrow allows offsets of 16 hours and more, which PostgreSQL does not, and after a bare hour.
    if (
        zoned
        and mask(pc.match_substring_regex(text, r"[+-](1[6-9]|2\d)(:?\d\d)?$|[ T]\d\d-")).any()
    ):
        return None
    moments = Moments.none(len(text))
    moments.local = stamps.cast(pa.int64()).fill_null(0).to_numpy(False, writable=True)
    moments.valid = present(text)
    moments.zoned[:] = zoned
    return moments


def by_pattern(text: pa.Array, pattern: str) -> Moments:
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
    if zoned.any() and "M" in fields:
        # "08-09" is an hour's span, or a clock with a dash, far more often than it is at UTC-9.
        valid &= ~(mask(pc.equal(fields["M"], "")) & mask(pc.starts_with(fields["z"], "-")))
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
