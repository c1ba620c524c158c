"""Which of a file's columns give the time.

One rule keeps rows from being sealed at the wrong hour: no column that may be part of the time is
passed over. It is joined to the rest if there is one way to do so. Otherwise the user is asked.
"""

import re
import shlex
from collections.abc import Collection, Iterable

import pyarrow.compute as pc

from pgbulla.errors import DataError
from pgbulla.files import names, times, zones
from pgbulla.files.chunk import listed, matches, present
from pgbulla.files.headers import Headers
from pgbulla.files.options import Options

TIME_HINT = "name its column or columns with --time"
_DOTTED = r"(?:[01]?\d|2[0-4])\.[0-5]\d\.[0-5]\d"
_COMPACT = r"(?:19|20)\d\d[01]\d[0-3]\d"
_CLOCK = (
    rf"(?i)(?:{times.NO_DAY})?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
    rf"(?:\s*{times.HALF})?(?:\s?[A-Z+\u2013-].*)?"
)
_CLOCK_LIKE = (
    rf"(?i)T?\d\d?:\d\d.*|\d\d? ?(?:h|uhr|[時时시]|{times.HALF})(?: ?\d\d.*)?"
    r"|[0-2]\d[.-][0-5]\d[.-][0-5]\d|\d\.[0-5]\d\.00|\d{4}-\d{4}"
)
# A clock with no colon, as 930, 0930 or 9.30.
_BARE_CLOCK = r"(?:[01]?\d|2[0-4])(?:\.?[0-5]\d){1,2}"
_MAYBE_TIME = re.compile(r"\d{8}|\d:\d|\d\D+\d+\D+\d|\d\D+\d{4}|\d\d?\W?[A-Za-z]{3}").search
_AM_OR_PM = f"(?i){times.HALF}"
# A clock that has its own AM or PM, or a zone.
_SETTLED = r"(?i).*\d:\d\d.*[a-z+].*"
_ZONE = r"[A-Z]{3,5}|(?:UTC|GMT)? ?[+-]?\d\d?(?::?\d\d|\.\d+)?|\w+/[\w/+-]+"


def time_columns(
    headers: Headers, options: Options, named: str | None = None, taken: Collection[str] = ()
) -> tuple[str, ...]:
    """`named` has the name of the table's time column, and `taken` fill columns of the table."""
    finder = _Finder(headers, options, named, taken)
    if options.time:
        wanted = [name for given in options.time for name in headers.split(given)]
        chosen = finder.in_calendar_order([headers.one(name, "--time") for name in wanted])
        return (*chosen, *finder.half_of_day(chosen))
    if not (chosen := finder.guess()):
        return ()
    finder.check_finer(chosen)
    return (*chosen, *finder.half_of_day(chosen), *finder.zone(chosen))


def midnight_notes(headers: Headers, time: tuple[str, ...], device: tuple[str, ...]) -> list[str]:
    """A column of bare dates is taken at its word, which is doubtful if a device repeats one."""
    if len(time) > 1 or not headers.mostly(time[0], rf"{times.DATED}|{_COMPACT}"):
        return []
    if not headers.mostly(time[0], rf"(?!{times.HAS_CLOCK}).*|.*{times.MIDNIGHT}"):
        return []
    dates = headers.text(time[0])
    if (matches(dates, times.HAS_CLOCK) & ~matches(dates, f".*{times.MIDNIGHT}")).any():
        return []
    rows = pc.binary_join_element_wise(dates, *map(headers.text, device), "\0").drop_null()
    note = (
        f"{listed(time)} holds only dates, so a device has several rows at one midnight; if another"
        " column gives the time of day, name both with --time"
    )
    return [note] * (len(pc.unique(rows)) < len(rows))


class _Finder:
    def __init__(
        self, headers: Headers, options: Options, named: str | None, taken: Collection[str]
    ) -> None:
        self._headers, self._options, self._named = headers, options, named
        self._free = [header for header in headers.names if header == named or header not in taken]
        self._devices = [h for h, n in headers.names.items() if names.device_rank(n) is not None]
        self._devices += headers.keyed([names.key(options.device_column or "id")])
        # A "T" with short numbers is a temperature.
        warm = [h for h in headers.keyed(["t"]) if headers.mostly(h, r"-?\d{1,4}([.,]\d+)?")]
        self._usual = [header for header in headers.keyed(names.TIME_NAMES) if header not in warm]

    def _kind(self, header: str) -> str | None:
        mostly, name = self._headers.mostly, self._headers.names[header]
        sample = self._headers.sample(header)
        # Words and small numbers are ruled out before the long patterns are tried.
        if not any(map(_MAYBE_TIME, sample)):
            return None
        # Both a date and a clock are written like 10.11.12, so only the name can tell.
        if all(re.fullmatch(_DOTTED, cell) for cell in sample):
            return "clock" if names.is_clock(name) else "day" if names.is_day(name) else None
        if mostly(header, _CLOCK) and (names.is_clock(name) or not mostly(header, ".*19[07].*")):
            return "clock"
        if mostly(header, r"[+-]?\d*[.,]?\d*"):
            if mostly(header, r"\d{10}.*"):
                return "stamp" if header in self._usual or names.is_day(name) else None
            return "day" if names.is_day(name) and mostly(header, _COMPACT) else None
        if mostly(header, times.BEGINS_DATED):
            return "stamp" if mostly(header, times.HAS_CLOCK) else "day"
        return None

    def guess(self) -> tuple[str, ...]:
        headers, named, usual = self._headers, self._named, self._usual
        ranked = dict.fromkeys([*usual, *headers.names])
        kinds = {header: self._kind(header) for header in ranked}
        for header in ranked:
            if kinds[header] == "stamp" and self._is_midnight(header) and self._suspects([header]):
                kinds[header] = "day"
        stamps, days, clocks = (
            [header for header in ranked if kinds[header] == kind]
            for kind in ("stamp", "day", "clock")
        )
        if named and kinds[named] == "stamp":
            return (named,)
        parts = self._parts(0, headers.names)
        stamps = [header for header in stamps if header in self._free]
        if stamps and not named and not set(headers.keyed(("timestamp", "ts"))) & set(days):
            rivals = len(stamps) > 1 or (
                (set(days) & set(usual) or (days and clocks) or len(parts) >= 3)
                and not re.search("time|stamp|zeit", names.key(headers.names[stamps[0]]))
            )
            return (stamps[0],) if stamps[0] in usual or not rivals else ()

        days = [day for day in days if day == named] or [d for d in days if d in usual][:1] or days
        if len(days) == 1 and (days[0] in (named, *usual) or len(parts) < 3):
            date = days
        elif len(parts) >= 3:
            date = parts[:3]
        else:
            # Not understood, unless --time-format describes it.
            date = [named] if named else [header for header in usual if header in self._free][:1]
            if (
                not date
                or not names.is_day(headers.names[date[0]])
                or headers.mostly(date[0], ".*:.*")
            ):
                return self._alone(date)
            return (*date, *self._clock(date, [], []))
        if named and named not in (*date, *clocks) and not names.is_clock(headers.names[named]):
            return (named,)
        if len(parts) > 3 and not named and not clocks:
            return (*parts[:3], *self._whole(parts[:3], parts[3:]))
        clocks = [h for h in clocks if h == named] or [h for h in clocks if h in self._free]
        return (*date, *self._clock(date, clocks, self._parts(3, self._free)))

    def _alone(self, chosen: list[str]) -> tuple[str, ...]:
        if chosen and not self._options.time_format and self._headers.mostly(chosen[0], _DOTTED):
            raise DataError(
                f"{self._headers.file}: {listed(chosen)} could hold dates, or times of day with no"
                f" date; if they are dates, give {_option(chosen)}"
            )
        return tuple(chosen)

    def _parts(self, first: int, among: Iterable[str]) -> list[str]:
        """The columns named year, month, day, hour and so on, for as long as none is missing."""
        keyed, parts = self._headers.keyed, []
        for keys in names.TIME_PARTS[first:]:
            # Beside a "max", a "min" is no minute.
            found = keyed(key for key in keys if key != "min" or not keyed(["max"]))
            if not found or found[0] not in among:
                break
            parts.append(found[0])
        return parts

    def _clock(self, date: list[str], clocks: list[str], hours: list[str]) -> list[str]:
        """The columns that give the time of day. There are none only if nothing else could."""
        called = [header for header in clocks if names.is_clock(self._headers.names[header])]
        if len(called) == 1:
            return called
        # A lone "sunrise" or "duration" is a clock too, but comes once a day.
        if len(clocks) == 1 and (len(self._free) < len(self._headers.names) or self._repeats(date)):
            return clocks
        if hours and not clocks:
            return self._whole(date, hours)
        if suspects := self._suspects(date) or self._loose(3) or self._counters(date):
            raise DataError(
                f"{self._headers.file}: the date is in {listed(date)}, and the time of day may be"
                f" in {listed(suspects)}; give {_option([*date, suspects[0]])} or the like, or"
                f" {_option(date)} to put every row at midnight"
            )
        return []

    def _whole(self, date: list[str], hours: list[str]) -> list[str]:
        if loose := self._loose(3 + len(hours)):
            raise DataError(
                f"{self._headers.file}: {listed(loose)} may be part of the time; give"
                f" {_option([*date, *hours, loose[0]])}, or {_option([*date, *hours])}"
            )
        return hours

    def check_finer(self, chosen: tuple[str, ...]) -> None:
        """Asks about minutes, seconds or milliseconds beside a clock that does not have them."""
        headers = self._headers
        clocks = [h for h in chosen if headers.mostly(h, r".*\d:\d\d.*|\d{10}")]
        if not (clocks := clocks or [h for h in headers.keyed(names.TIME_PARTS[3]) if h in chosen]):
            return
        for part, keys in enumerate(names.FINE_PARTS):
            for header in headers.keyed(keys):
                name = names.sql_name(headers.names[header])
                # Beside a "max", a "min" is no minute, and "m/s" is a speed.
                other = name == "m_s" or (name == "min" and headers.keyed(["max"]))
                if other or header in chosen or header not in self._free:
                    continue
                fits = headers.mostly(header, r"\d{1,3}" if part == 2 else r"[0-5]?\d([.,]\d+)?")
                if fits and self._adds_to(clocks[-1], header, part):
                    join = f", or {_option([*chosen, header])} with a --time-format to join it"
                    raise DataError(
                        f"{headers.file}: {listed([header])} may be part of the time in"
                        f" {listed(chosen)}; give {_option(list(chosen))} to leave it out of the"
                        # %f would read 5 milliseconds as a larger fraction.
                        f" time{join if part < 2 else ', or join them in the file'}"
                    )

    def _adds_to(self, clock: str, header: str, part: int) -> bool:
        """Whether a column says anything but zero, or what that part of the clock says."""
        cells = (self._headers.text(h)[:4096].to_pylist() for h in (clock, header))
        for time, cell in zip(*cells, strict=True):
            found = re.search(r"\d:(\d\d)(?::(\d\d)(?:[.,](\d{1,3}))?)?", time or "")
            own = (found and found[part + 1]) or "0"
            number = re.match(r"\s*(\d{1,3})", cell or "")
            if number and int(number[1]) not in (0, int(own.ljust(3, "0") if part == 2 else own)):
                return True
        return False

    def _loose(self, count: int) -> list[str]:
        """The columns that may carry on a time of which `count` parts are known."""
        keyed = self._headers.keyed
        pair = keyed(("hours", "hrs")) if count == 3 and keyed(("minutes", "mins")) else []
        return [h for h in (*pair, *keyed(names.LOOSE_PARTS.get(count, ()))) if h in self._free]

    def _suspects(self, date: list[str]) -> list[str]:
        headers = self._headers
        return [
            header
            for header in self._free
            if header not in (*date, *self._devices)
            and headers.sample(header)
            and not names.is_identifier(headers.names[header])
            and not headers.mostly(header, r"\d{4}-\d\d-\d\d")
            and self._may_be_clock(header)
        ]

    def _may_be_clock(self, header: str) -> bool:
        name, sample = self._headers.names[header], self._headers.sample(header)
        if names.is_clock(name) or self._headers.mostly(header, _CLOCK_LIKE):
            return True
        # No quantity is written 0930.
        padded = any(re.fullmatch(r"0\d{3}(\d\d)?", cell) for cell in sample)
        return (padded or names.hints_at_clock(name)) and self._headers.mostly(header, _BARE_CLOCK)

    def _counters(self, date: list[str]) -> list[str]:
        """If only numbers tell a device's rows of one day apart, one may be the time of day."""
        headers = self._headers
        if len(date) == 1 and headers.keyed(("timestamp", "ts", "time")) == date:
            return []
        numbers = [h for h in self._free if headers.mostly(h, r"[-+.,]?\d.*")]
        numbers = [header for header in numbers if header not in (*date, *self._devices)]
        if len(numbers) < 2 or not self._repeats([h for h in headers.names if h not in numbers]):
            return []
        return numbers

    def _repeats(self, columns: list[str]) -> bool:
        cells = [self._headers.text(header)[:4096].fill_null("") for header in columns]
        joined = pc.binary_join_element_wise(*cells, "\0")
        return 4 * len(pc.unique(joined)) <= 3 * len(joined)

    def _is_midnight(self, header: str) -> bool:
        """Spreadsheets and data frames write a date so."""
        pattern = f".*{times.MIDNIGHT}"
        if not self._headers.mostly(header, pattern):
            return False
        cells = self._headers.text(header)
        return bool(matches(cells, pattern)[present(cells)].all())

    def half_of_day(self, chosen: tuple[str, ...]) -> list[str]:
        """A column of AM and PM, if the clock needs one."""
        headers = self._headers
        # Words of another language in a column so named must fail, and not be passed over.
        called = [h for h in headers.keyed(("ampm", "meridiem")) if headers.mostly(h, r"\D+")]
        halves = [h for h in headers.names if h in called or headers.mostly(h, _AM_OR_PM)]
        halves = [h for h in halves if h not in chosen and h not in self._devices]
        if not halves or not chosen or any(headers.mostly(h, _SETTLED) for h in chosen):
            return []
        clock = times.joined([pc.utf8_trim_whitespace(headers.text(header)) for header in chosen])
        twelve = matches(clock, r".*[ T](?:0?\d|1[0-2])(?:[:.]\d\d){0,2}(?:[.,]\d+)?")
        later = matches(clock, r".*[ T](?:1[3-9]|2\d)(?:[:.]\d\d){0,2}(?:[.,]\d+)?")
        if later.any() or not twelve.any():
            return []
        # A lone "A" or "P" is many things, so it must stand beside the clock or say what it is.
        order = list(headers.names)
        for header in halves:
            beside = abs(order.index(header) - order.index(chosen[-1])) == 1
            letters = pc.unique(pc.utf8_lower(headers.text(header))).drop_null().to_pylist()
            said = header in (*called, *headers.keyed(["ap"])) or not headers.mostly(header, ".")
            if said or (beside and sorted(letters) == ["a", "p"]):
                return [header]
        return []

    def zone(self, chosen: tuple[str, ...]) -> list[str]:
        """The column of abbreviations such as EDT, if --timezone uses them. Without that option,
        a zone's column may be that of the times, or say where they were taken."""
        headers, given = self._headers, self._options.timezone
        found = [h for h in headers.keyed(names.ZONE_NAMES) if headers.mostly(h, _ZONE)][:1]
        zoned = r"(?i).*\d(:\d\d.*[+-]\d.*|z| ?[a-z]{3,5})|\d{10}.*"
        if (
            not found
            or any(headers.mostly(h, zoned) or names.stated_offset(h) for h in chosen)
            or (len(chosen) == 1 and self._kind(chosen[0]) != "stamp")
        ):
            return []
        if given is None:
            raise DataError(
                f"{headers.file}: {listed(found)} may be the zone of {listed(chosen)}; name the"
                f" zone with --timezone, or for offsets give {_option([*chosen, *found])}"
            )
        zone, words = zones.find_zone(given)[1], pc.unique(headers.text(found[0])).to_pylist()
        clocked = headers.mostly(chosen[-1], r".*\d:\d\d[\d:.]*")
        plain = clocked and self._options.time_format in (None, *times.ORDERS)
        changes = zone.utcoffset(None) is None
        return found if plain and changes and all(zones.uses(zone, w) for w in words) else []

    def in_calendar_order(self, chosen: list[str]) -> tuple[str, ...]:
        parts = [header for keys in names.TIME_PARTS for header in self._headers.keyed(keys)]
        if self._options.time_format is None and set(chosen) <= set(parts):
            return tuple(sorted(chosen, key=parts.index))
        return tuple(chosen)


def _option(columns: list[str]) -> str:
    given = columns if any("," in column for column in columns) else [",".join(columns)]
    shown = " ".join(f"--time {shlex.quote(names)}" for names in given)
    return shown if shown.isprintable() else ascii(shown)
