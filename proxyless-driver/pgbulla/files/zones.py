"""Local times to UTC, by PostgreSQL's rule for the hours that clocks skip or repeat."""

import os
import re
import zoneinfo
from bisect import bisect_left
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from tzlocal import get_localzone_name

from pgbulla.errors import ProgrammingError
from pgbulla.files.chunk import Integers, Mask, quoted
from pgbulla.model.schema import DAY, MAX_TIME, MIN_TIME, SECOND

_OFFSET = re.compile(r"([+-]?)(0?\d|1[0-5])(?::?([0-5]\d))?")
_POSIX = re.compile(r"(?:[A-Za-z]{3,}|<[^>]+>)?([+-]?\d\d?(?::\d\d)?)")
_GERMAN = {"CET": "MEZ", "CEST": "MESZ"}
_HINT = "give --timezone a name such as Europe/Paris, or an offset from UTC such as +01:00"


class Fold(NamedTuple):
    """The local times that clocks showed twice, from `start` up to `end`."""

    start: int
    end: int


def fixed_zone(offset: str, sign: int = 1) -> tzinfo | None:
    if not (found := _OFFSET.fullmatch(offset)):
        return None
    east = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
    return timezone(east * (-sign if found[1] == "-" else sign))


@lru_cache
def named_zone(name: str) -> tzinfo | None:
    if name.upper() in ("UTC", "GMT", "Z"):
        return UTC
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = {zone.lower(): zone for zone in zoneinfo.available_timezones()}
        return zoneinfo.ZoneInfo(known[name.lower()]) if name.lower() in known else None


def find_zone(option: str | None) -> tuple[str, tzinfo]:
    """The name and rules of the option's zone, else PGTZ's, else the system's."""
    if option is not None:
        name, zone = option, fixed_zone(option) or named_zone(option)
    else:
        # Here "UTC+8" lies west of Greenwich, as POSIX has it, and a bare "8" east.
        name = os.environ.get("PGTZ") or get_localzone_name() or "UTC"
        posix = _POSIX.fullmatch(name)
        sign = 1 if name.lstrip("+-").isdigit() else -1
        zone = fixed_zone(posix[1], sign) if posix else named_zone(name)
    if zone is None:
        raise ProgrammingError(f"unknown time zone {quoted(name)}; {_HINT}")
    return name, zone


def utc_offsets(local: Integers, zone: tzinfo) -> Integers:
    """What to subtract from each local time. The zone is consulted once a day, not once a row."""
    if (constant := zone.utcoffset(None)) is not None:
        return np.full(len(local), constant // timedelta(microseconds=1))
    days, day = np.unique(np.clip(local, MIN_TIME, MAX_TIME) // DAY, return_inverse=True)
    rules = np.array([_day_rule(zone, number) for number in days.tolist()], np.int64)
    before, change, after = rules.reshape(-1, 3)[day].T
    offsets: Integers = np.where(local < change, before, after)
    return offsets


def folds(local: Integers, zone: tzinfo) -> list[Fold]:
    """Those within a day of these local times."""
    if zone.utcoffset(None) is not None:
        return []
    days = np.unique(np.clip(local // DAY, MIN_TIME // DAY + 2, MAX_TIME // DAY - 1))
    found = []
    for day in np.unique([days - 1, days, days + 1]).tolist():
        (first, change, last), yesterday = _day_rule(zone, day), _day_rule(zone, day - 1)[2]
        if first < yesterday:
            found.append(Fold(day * DAY, day * DAY + yesterday - first))
        if last < first:
            found.append(Fold(change, change + first - last))
    return found


def abbreviated(names: pa.Array, local: Integers, zone: tzinfo) -> tuple[Integers, Mask]:
    """The offsets that abbreviations such as CEST stand for in this zone, and which it knows."""
    coded = names.fill_null("").dictionary_encode()
    words = coded.dictionary.to_pylist()
    days = np.clip(local // DAY, MIN_TIME // DAY + 400, MAX_TIME // DAY - 400)
    pairs, at = np.unique(days * len(words) + coded.indices.to_numpy(), return_inverse=True)
    found = [_names(zone, n // len(words)).get(words[n % len(words)]) for n in pairs.tolist()]
    known = np.array([offset is not None for offset in found])
    return np.array([offset or 0 for offset in found], np.int64)[at], known[at]


def uses(zone: tzinfo, abbreviation: str) -> bool:
    """Whether the zone has gone by this name in recent decades."""
    known = (name for day in range(10_000, 22_000, 2_000) for name in _names(zone, day))
    return abbreviation in (str(zone).upper(), *known)


@lru_cache(maxsize=1 << 14)
def _names(zone: tzinfo, day: int) -> dict[str, int]:
    """Some loggers keep winter time all year. What a name means nearest the day counts."""
    noon = datetime(1970, 1, 1, 12, tzinfo=zone) + timedelta(days=day)
    moments = (noon + timedelta(days=days) for days in (182, -182, 91, -91, 1, -1, 0))
    micro = timedelta(microseconds=1)
    found = {at.tzname() or "?": (at.utcoffset() or timedelta()) // micro for at in moments}
    return found | {_GERMAN[name]: found[name] for name in _GERMAN if name in found}


@lru_cache(maxsize=1 << 14)
def _day_rule(zone: tzinfo, day: int) -> tuple[int, int, int]:
    """A day's first offset, the local time at which it changes, and its last offset."""
    midnight = datetime(1970, 1, 1) + timedelta(days=day)

    def offset(second: int) -> int:
        # A skipped time takes the offset before the change and a repeated time the one after:
        # the smaller of the two, in both cases.
        moment = midnight + timedelta(seconds=second)
        both = (zone.utcoffset(moment.replace(fold=fold)) or timedelta() for fold in (0, 1))
        return min(both) // timedelta(microseconds=1)

    first, last = offset(0), offset(86_399)
    change = 0
    if first != last:
        change = bisect_left(range(86_400), True, key=lambda second: offset(second) != first)
    return first, day * DAY + change * SECOND, last
