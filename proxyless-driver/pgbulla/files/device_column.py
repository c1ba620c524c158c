"""Which column names the device, when no option does."""

import pyarrow.compute as pc

from pgbulla.errors import DataError
from pgbulla.files import names
from pgbulla.files.chunk import listed, quoted
from pgbulla.files.headers import Headers
from pgbulla.files.profile import Profile
from pgbulla.model.types import Family

DEVICE_HINT = "use --device-column COLUMN, --device NAME or --device-from-filename"
# Enough to show that one candidate does not follow from another.
_MAX_PAIRS = 100_000
_MAX_LIKELIEST = 6
# Each of these may be a device, or a kind of reading.
_RIVALS = ("name", "source", "topic")
# With a column's name, this stands for that column and the time together.
_TIMED = " and time"


class DeviceFinder:
    """Of several columns with a device's name, the likeliest must imply the others.

    A station has one site. A "sensor" that is found on several hosts is a kind of reading.
    """

    def __init__(self) -> None:
        self._pairs: dict[tuple[str, str], set[str]] = {}
        self.notes: list[str] = []

    def add(self, headers: Headers, time: list[str]) -> None:
        ranks = {
            h: rank for h, n in headers.names.items() if (rank := names.device_rank(n)) is not None
        }
        found = sorted(ranks, key=ranks.__getitem__)
        for at, first in enumerate(found[:_MAX_LIKELIEST]):
            name = names.sql_name(headers.names[first])
            for other in (*found[at + 1 :], *headers.keyed(["topic"])):
                rival = names.sql_name(headers.names[other])
                self._pair((name, rival), headers, [first], other)
                if time and rival in _RIVALS and names.may_be_shared(name):
                    self._pair((name + _TIMED, rival), headers, [first, *time], other)

    def _pair(self, key: tuple[str, str], headers: Headers, first: list[str], other: str) -> None:
        if len(pairs := self._pairs.setdefault(key, set())) < _MAX_PAIRS:
            left = pc.binary_join_element_wise(*map(headers.text, first), "\1")
            both = pc.binary_join_element_wise(left, headers.text(other), "\0")
            pairs.update(pc.unique(both).drop_null().to_pylist())

    def _rivals(self, first: str, profiles: dict[str, Profile]) -> list[str]:
        """The headers of the rivals that vary while `first` stays the same."""
        return [
            profiles[name].header
            for name in _RIVALS
            if name in profiles and (first, name) in self._pairs and not self._implies(first, name)
        ]

    def _implies(self, first: str, other: str) -> bool:
        pairs = self._pairs.get((first, other))
        return pairs is not None and len({pair.partition("\0")[0] for pair in pairs}) == len(pairs)

    def _check_rivals(self, file: str, device: str, profiles: dict[str, Profile]) -> None:
        if rivals := self._rivals(device + _TIMED, profiles):
            raise DataError(
                f"{file}: one {quoted(profiles[device].header)} has several rows at one time, which"
                f" {listed(rivals)} tells apart; say which is the device with --device-column"
            )
        self.notes = [
            f"one {quoted(profiles[device].header)} has several {quoted(rival)};"
            " if those are the devices, give --device-column"
            for rival in self._rivals(device, profiles)
        ]

    def find(self, headers: Headers, profiles: dict[str, Profile]) -> str:
        ranks = {
            # Decimals and dates are seldom names.
            name: (not profile.apparent_type.may_be("device"), rank)
            for name, profile in profiles.items()
            if (rank := names.device_rank(profile.name)) is not None and _may_name(profile)
        }
        found = sorted(ranks, key=ranks.__getitem__)
        found = found[:1] + [name for name in found[1:] if name not in names.VAGUE_NAMES]
        if found and names.may_be_guessed(profiles[found[0]].name):
            certain = names.key(found[0]) in ("device", "deviceid", "tagsdevice")
            if certain or all(self._implies(found[0], other) for other in found[1:]):
                self._check_rivals(headers.file, found[0], profiles)
                return found[0]
        shown = listed([profiles[name].header for name in found] or headers.names)
        doubt = f"whether {shown}" if len(found) == 1 else f"which of {shown}"
        raise DataError(f"{headers.file}: cannot tell {doubt} is the device; {DEVICE_HINT}")


def _may_name(profile: Profile) -> bool:
    """A "meter" that seldom repeats is the meter's reading, and such an "id" numbers the rows."""
    key, kind = names.key(profile.name), profile.apparent_type
    fits = kind.may_be("device") or kind.exact or kind.family is Family.DATE
    if not profile.filled or not (fits or key.startswith("dev")):
        return False
    if key in names.VAGUE_NAMES:
        return profile.repeats and not kind.scale
    if key in ("meter", "sensor") and kind.exact:
        return not kind.scale and (profile.repeats or profile.filled == 1)
    return True
