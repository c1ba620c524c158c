"""Column names: how a file's headers compare with a table's, and what they tend to mean."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from pgbulla.model.schema import MAX_NAME_BYTES

# Keys of the usual names, likeliest first.
TIME_NAMES = (
    *("timestamp", "ts", "time", "datetime", "eventtime", "measuredat", "recordedat"),
    *("observedat", "createdat", "date", "unixtime", "epoch", "t"),
)
_DEVICE_NAMES = tuple(
    noun + suffix
    for noun in (
        *("device", "dev", "station", "sensor", "logger", "meter", "node", "mote", "tracker"),
        *("machine", "vehicle", "asset", "host", "serial", "mac", "entity", "site", "location"),
        "origin",
    )
    for suffix in ("id", "", "name", "eui", "code", "no", "number")
)
TIME_PARTS = (
    ("year", "yr", "yyyy"),
    ("month", "mon", "mo"),
    ("day", "dy", "dd"),
    ("hour", "hr", "hh"),
    ("minute", "min", "mn"),
    ("second", "sec"),
)
ZONE_NAMES = ("tz", "tzcd", "timezone", "utcoffset", "tzoffset", "gmtoffset", "timeoffset")
_CLOCK_WORDS = (
    "time|clock|tod|hhmm|hhmmss|hrmn|hrmin|hour|hr|he"
    "|zeit|uhrzeit|stunde|heure|hora|ora|tijd|tid|klo"
)
_CLOCK = re.compile(
    rf"(local|utc|gmt|start|obs)?({_CLOCK_WORDS})(s?(of)?day|local|utc|gmt|lst|ending|hhmm|hhmmss)?"
)
_DAY = re.compile("dat[eauo]|day|^tag$|fecha|jour|^dia$|ymd|yyyymmdd")
_IDENTIFIER = re.compile(
    r"(.*_)?(id|serial|sn|s_n|version|ver|fw|firmware|revision|rev)(_no|_number)?"
)

# Loggers write "Date Time, GMT-08:00" and "Temp, °F (LGR S/N: 10173910)". Neither the offset nor
# the serial number belongs to the name: the next export may have others.
_OFFSET = re.compile(r"(?<![a-z])(?:GMT|UTC) ?([+-]\d\d?(?::?\d\d)?)(?!\d)", re.I)
_UTC = re.compile(r"(?<![a-z])(?:GMT|UTC)(?![a-z])", re.I)
_DETAILS = re.compile(r"\([^()]*:[^()]*\)")
_UNNAMED = re.compile(r"column_\d+")


@lru_cache(maxsize=4096)
def sql_name(header: str) -> str:
    """A name that needs no quotes: "PM2.5" gives pm2_5."""
    text = _DETAILS.sub(" ", _OFFSET.sub(" ", unicodedata.normalize("NFKC", header))).lower()
    words = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split()
    name = "_".join(words) or {"#": "number", "%": "percent"}.get(text.strip(), "unnamed")
    name = f"_{name}" if name[0].isdigit() else name
    return name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")


def key(name: str) -> str:
    """What is left of a name without case, spaces and punctuation."""
    return sql_name(name).replace("_", "").casefold()


def find(wanted: str, names: Iterable[str]) -> list[str]:
    """The names that match most closely. More than one is an ambiguity."""
    names = list(names)
    for form in (str, str.casefold, sql_name, key):
        target = form(wanted)
        if found := [name for name in names if form(name) == target]:
            return found
    return []


def distinct_names(headers: list[str]) -> list[str]:
    """Names the unnamed columns by position, and numbers the repeats of a name."""
    names: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for position, header in enumerate(headers, 1):
        name = base = header or f"column_{position}"
        while name in names:
            repeats[base] = repeats.get(base, 1) + 1
            name = f"{base}_{repeats[base]}"
        names[name] = None
    return list(names)


def is_clock(name: str) -> bool:
    """Whether a column is called what a time of day is, whatever units follow in brackets."""
    return bool(_CLOCK.fullmatch(key(re.sub(r"[(\[].*", "", name))))


def is_day(name: str) -> bool:
    return bool(_DAY.search(key(name)))


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(sql_name(name)))


def device_rank(name: str) -> int | None:
    """How far down the usual names of a device this one is. "tags.host" counts as "host"."""
    for spelled in (key(name), key(name.rpartition(".")[2])):
        if spelled in _DEVICE_NAMES:
            return _DEVICE_NAMES.index(spelled)
    return len(_DEVICE_NAMES) if key(name) == "id" else None


def is_unnamed(name: str) -> bool:
    return bool(_UNNAMED.fullmatch(name))


def stated_offset(header: str) -> str | None:
    """The UTC offset that a time column's header gives, such as "-08:00"."""
    if found := _OFFSET.search(header):
        return found[1]
    return "+00:00" if _UTC.search(header) else None
