"""Column names: how a file's headers compare with a table's, and what they tend to mean."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from psycopg import sql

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
        *("machine", "vehicle", "asset", "host", "serial", "mac", "site", "location", "origin"),
    )
    for suffix in ("id", "", "name", "eui", "code", "no", "number")
)
# These mean a device only if they repeat. The last two are as often a kind of reading.
VAGUE_NAMES = ("id", "name", "source")
_DEVICE_RANKS = (*_DEVICE_NAMES, *VAGUE_NAMES, "entityid", "entity")
TIME_PARTS = (
    ("year", "yr", "yyyy"),
    ("month", "mon", "mo"),
    ("day", "dy", "dd"),
    ("hour", "hr", "hh"),
    ("minute", "min", "mn"),
    ("second", "sec"),
)
# After so many parts of a time, these may be the rest of it, or a duration.
LOOSE_PARTS = {
    3: ("minute", "second", "minuteofday", "secondofday", "secondsofday", "secondssincemidnight"),
    4: ("minutes", "mins", "mi"),
    5: ("seconds", "secs", "ss"),
}
# Beside a clock, these may be its minutes, its seconds and their fraction.
FINE_PARTS = (
    TIME_PARTS[4],
    (*TIME_PARTS[5], *LOOSE_PARTS[5]),
    ("ms", "msec", "millis", "millisecond", "milliseconds"),
)
ZONE_NAMES = ("tz", "tzcd", "timezone", "utcoffset", "tzoffset", "gmtoffset", "timeoffset")
_CLOCK_WORDS = (
    "time|clock|tod|hhmm|hhmmss|hrmn|hrmin|hour|hr|he"
    "|zeit|uhrzeit|stunde|heure|hora|ora|tijd|uur|tid|kl|klo|godzina|saat|время|時刻|时间"
)
_CLOCK = re.compile(
    rf"(local|utc|gmt|start|obs)?({_CLOCK_WORDS})(s?(of)?day|local|utc|gmt|lst|ending|hhmm|hhmmss)?"
)
_NEAR_CLOCK = re.compile(rf"(.*_)?({_CLOCK_WORDS}|start|begin|from|end)(_.*)?|.*(time|zeit)")
_DAY = re.compile("dat[eauo]|day|^tag$|fecha|jour|^dia$|ymd|yyyymmdd")
_IDENTIFIER = re.compile(
    r"(.*_)?(id|serial|sn|s_n|version|ver|fw|firmware|revision|rev)(_no|_number)?"
)

# Loggers write "Date Time, GMT-08:00" and "Temp, °F (LGR S/N: 10173910)". Neither the offset nor
# the serial number belongs to the name: the next export may have others.
_OFFSET = re.compile(r"(?<![a-z])(?:GMT|UTC) ?([+-]\d\d?(?::?\d\d)?)(?!\d)", re.I)
_UTC = re.compile(r"(?<![a-z])(?:GMT|UTC)(?![a-z])", re.I)
# Only common ones, since a header has other short words too.
_ABBREVIATION = re.compile(
    r"(?<![a-z])(?:(?:[ACEHMP]|AK|A[CEW]|NZ)[SD]T|[CEW]ES?T|MES?Z|[BIJK]ST"
    r"|(?:Africa|America|Asia|Australia|Europe|Pacific)/[\w/]+)(?![a-z])",
    re.I,
)
_DETAILS = re.compile(r"\([^()]*:[^()]*\)")
_RESERVED = (
    "all|analy[sz]e|and|any|array|as|asc|asymmetric|authorization|binary|both|case|cast|check|"
    "collate|collation|column|concurrently|constraint|create|cross|current_.*|default|deferrable|"
    "desc|distinct|do|else|end|except|false|fetch|for|foreign|freeze|from|full|grant|group|having|"
    "ilike|in|initially|inner|intersect|into|is|isnull|join|lateral|leading|left|like|limit|"
    "localtime|localtimestamp|natural|not|notnull|null|offset|on|only|or|order|outer|overlaps|"
    "placing|primary|references|returning|right|select|session_user|similar|some|symmetric|"
    "system_user|table|tablesample|then|to|trailing|true|union|unique|user|using|variadic|verbose|"
    "when|where|window|with"
)
_UNNAMED = re.compile(r"column_\d+")


@lru_cache(maxsize=4096)
def sql_name(header: str) -> str:
    """A name that needs no quotes: "PM2.5" gives pm2_5."""
    text = _DETAILS.sub(" ", _OFFSET.sub(" ", unicodedata.normalize("NFKC", header))).lower()
    words = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split()
    name = "_".join(words) or {"#": "number", "%": "percent"}.get(text.strip(), "unnamed")
    name = f"_{name}" if name[0].isdigit() else name
    return name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")


def identifier(name: str) -> str:
    """As SQL has to spell it."""
    plain = re.fullmatch("[a-z_][a-z0-9_]*", name) and not re.fullmatch(_RESERVED, name)
    return name if plain else sql.Identifier(name).as_string()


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


def hints_at_clock(name: str) -> bool:
    """As "Sample time" and "Start" do, which may as well be something else."""
    return bool(_NEAR_CLOCK.fullmatch(sql_name(name)))


def is_day(name: str) -> bool:
    return bool(_DAY.search(key(name)))


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(sql_name(name)))


def device_rank(name: str) -> int | None:
    """How far down the usual names of a device this one is.

    Nested fields come after all others. Telegraf's tags do not, and any of them may tell devices
    apart.
    """
    outer, _, inner = name.rpartition(".")
    if key(name) in _DEVICE_RANKS:
        return _DEVICE_RANKS.index(key(name))
    if outer and key(inner) in _DEVICE_NAMES:
        return _DEVICE_NAMES.index(key(inner)) + len(_DEVICE_RANKS) * (outer != "tags")
    return 2 * len(_DEVICE_RANKS) if outer == "tags" else None


def may_be_guessed(name: str) -> bool:
    """Other names with a rank only cast doubt on those that come after them."""
    spellings = {key(name), key(name.rpartition(".")[2])}
    return key(name) in ("id", "entityid", "entity") or not spellings.isdisjoint(_DEVICE_NAMES)


def may_be_shared(name: str) -> bool:
    """Whether a device's name is as often that of a gateway or a place with several devices."""
    return bool(re.fullmatch("id|(host|site|location)(id|name|code|no|number)?", key(name)))


def is_unnamed(name: str) -> bool:
    return bool(_UNNAMED.fullmatch(name))


def stated_offset(header: str) -> str | None:
    """The UTC offset that a time column's header gives, such as "-08:00"."""
    if found := _OFFSET.search(header) or re.search(r"[(\[]([+-]\d\d:\d\d)[)\]]", header):
        return found[1]
    return "+00:00" if _UTC.search(header) else None


def stated_abbreviation(header: str) -> str | None:
    """The zone that a time column's header names, such as "PDT" or "EUROPE/ROME"."""
    found = _ABBREVIATION.search(header)
    return found[0].upper() if found else None
