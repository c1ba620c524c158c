"""Local times to UTC, by PostgreSQL's rule for the hours that clocks skip or repeat."""

import os
import re
import zoneinfo
from bisect import bisect_left
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

import numpy as np
from tzlocal import get_localzone_name

from pgbulla.errors import ProgrammingError
from pgbulla.files.chunk import Integers, quoted
from pgbulla.model.schema import DAY, MAX_TIME, MIN_TIME, SECOND

_OFFSET = re.compile(r"([+-]?)(0?\d|1[0-5])(?::?([0-5]\d))?")
_POSIX = re.compile(r"(?:[A-Za-z]{3,}|<[^>]+>)?([+-]?\d\d?(?::\d\d)?)")
_HINT = "give --timezone a name such as Europe/Paris, or an offset from UTC such as +01:00"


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
