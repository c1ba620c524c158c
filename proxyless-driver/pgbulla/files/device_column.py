"""Which column names the device, when no option does."""

import pyarrow.compute as pc

from pgbulla.errors import DataError
from pgbulla.files import names
from pgbulla.files.chunk import listed
from pgbulla.files.headers import Headers
from pgbulla.files.profile import Profile

DEVICE_HINT = "use --device-column COLUMN, --device NAME or --device-from-filename"
# Enough to show that one candidate does not follow from another.
_MAX_PAIRS = 100_000


class DeviceFinder:
    """Of several columns with a device's name, the likeliest must imply the others.

    A station has one site. A "sensor" that is found on several hosts is a kind of reading.
    """

    def __init__(self) -> None:
        self._pairs: dict[tuple[str, str], set[str]] = {}

    def add(self, headers: Headers) -> None:
        ranks = {
            h: rank for h, n in headers.names.items() if (rank := names.device_rank(n)) is not None
        }
        found = sorted(ranks, key=ranks.__getitem__)
        for at, first in enumerate(found):
            for other in found[at + 1 :]:
                key = names.sql_name(headers.names[first]), names.sql_name(headers.names[other])
                if len(pairs := self._pairs.setdefault(key, set())) < _MAX_PAIRS:
                    both = pc.binary_join_element_wise(
                        headers.text(first), headers.text(other), "\0"
                    )
                    pairs.update(pc.unique(both).drop_null().to_pylist())

    def _implies(self, first: str, other: str) -> bool:
        pairs = self._pairs.get((first, other), ())
        return len({pair.partition("\0")[0] for pair in pairs}) == len(pairs)

    def find(self, headers: Headers, profiles: dict[str, Profile]) -> str:
        ranks = {
            name: rank
            for name, profile in profiles.items()
            if (rank := names.device_rank(profile.name)) is not None and _may_name(profile)
        }
        found = sorted(ranks, key=ranks.__getitem__)
        found = found[:1] + [name for name in found[1:] if name != "id"]
        if found and (
            names.key(found[0]) in ("device", "deviceid")
            or all(self._implies(found[0], other) for other in found[1:])
        ):
            return found[0]
        shown = [profiles[name].header for name in found] or headers.names
        raise DataError(
            f"{headers.file}: cannot tell which of {listed(shown)} is the device; {DEVICE_HINT}"
        )


def _may_name(profile: Profile) -> bool:
    """A "meter" that seldom repeats is the meter's reading, and such an "id" numbers the rows."""
    key, kind = names.key(profile.name), profile.apparent_type
    if not profile.filled or (
        not kind.may_be("device") and not kind.exact and not key.startswith("dev")
    ):
        return False
    if key == "id":
        return profile.repeats and not kind.scale
    if key in ("meter", "sensor") and kind.exact:
        return not kind.scale and (profile.repeats or profile.filled == 1)
    return True
