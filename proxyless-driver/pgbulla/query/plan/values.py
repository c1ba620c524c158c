"""Having the private PostgreSQL evaluate parts of a plan, and what it knows of time zones."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pgbulla.core.history import Integers
from pgbulla.model.schema import DAY, SECOND
from pgbulla.postgres.batches import EncodedColumn
from pgbulla.postgres.channel import Channel
from pgbulla.query.plan.tree import Expression

# What an expression that fails has for a value. A boolean is 0 or 1.
UNKNOWN = False
# AT TIME ZONE takes any other name for an abbreviation first, which may have rules of its own.
_ZONE_NAME = re.compile(r".*[/0-9].*|utc|gmt", re.IGNORECASE)


class Zone(NamedTuple):
    """From each of `starts` on, clocks are ahead of UTC by that one of `offsets`."""

    name: str
    starts: Integers
    offsets: Integers

    @property
    def fixed(self) -> bool:
        return len(self.starts) == 1

    @property
    def slack(self) -> int:
        """Two times this far apart are in order by any clock of the zone, or its hour or day."""
        return 0 if self.fixed else 2 * int(np.ptp(self.offsets)) + 3600 * SECOND

    def offsets_near(self, time: int) -> tuple[int, int]:
        """The least and greatest that can apply to this time, be it in UTC or by the clocks."""
        reach = DAY + int(np.abs(self.offsets[[0, -1]]).max()) + self.slack
        around = [max(min(at, 2**62), -(2**62)) for at in (time - reach, time + reach)]
        first, end = np.searchsorted(self.starts, around, "right")
        near = self.offsets[max(first - 1, 0) : max(end, 1)]
        return int(near.min()), int(near.max())


class Values:
    """Usable while the wrapper waits for an answer. `known` values are by an expression's id."""

    def __init__(self, channel: Channel, zones: dict[str, Zone | None], session_zone: str) -> None:
        self._channel, self._zones, self._session_zone = channel, zones, session_zone
        self.known: Mapping[int, Any] = {}

    def of(self, constant: Expression) -> Any:
        """As wrapper/evaluate.c describes it."""
        if constant.kind == "constant":
            return constant.value
        if constant.id in self.known:
            return self.known[constant.id]
        return self._channel.value(constant.id)

    def probe(self, expression: Expression, column: pa.Array) -> Integers | None:
        """A number for its result on each value of its column. None if it fails on any."""
        type = next(part.type for part in expression.parts if part.kind == "column")
        encoded = EncodedColumn(0, type, column).between(0, len(column)) if len(column) else None
        if not encoded:
            return np.empty(0, np.int64)
        return self._channel.probe(expression.id, len(column), encoded)

    @property
    def session_zone(self) -> Zone | None:
        return self._zone(self._session_zone)

    def named_zone(self, name: str) -> Zone | None:
        return self._zone(name) if _ZONE_NAME.fullmatch(name) else None

    def _zone(self, name: str) -> Zone | None:
        if name not in self._zones:
            starts, offsets = self._channel.offsets(name).T * SECOND
            self._zones[name] = Zone(name, starts, offsets) if len(starts) else None
        return self._zones[name]
