"""What a grant covers, the keys that it carries, and its file. See docs/spec/key-files.md."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Self
from uuid import UUID

import numpy as np

from pgbulla.core import boxes, ranges
from pgbulla.core.crypto import SigningKey, derive, is_signed
from pgbulla.core.history import Mask, Nodes
from pgbulla.core.ranges import FIRST_PERIOD, LAST_PERIOD
from pgbulla.keyring.files import Fields, binary, compact, text
from pgbulla.manifest.objects import Reference
from pgbulla.manifest.state import Table
from pgbulla.model.schema import MAX_TIME, MIN_TIME


@dataclass(frozen=True)
class Share:
    """Part of one table: some devices, or with None all there will ever be, in some periods.

    `keys` has, for each generation, the table's key if the share is the whole table, and otherwise
    the key of each of `ranges` for each device.
    """

    table: UUID
    name: str
    epoch: int
    devices: tuple[int, ...] | None = None
    first: int = FIRST_PERIOD
    last: int = LAST_PERIOD
    keys: Mapping[int, bytes] = field(default_factory=dict, repr=False)

    @cached_property
    def ranges(self) -> list[ranges.Range]:
        return list(ranges.cover(self.first, self.last))

    @cached_property
    def _places(self) -> dict[int, int]:
        return {device: place for place, device in enumerate(self.devices or ())}

    @property
    def times(self) -> tuple[int, int]:
        """The first and the last microsecond."""
        first, end = self.first * self.epoch, (self.last + 1) * self.epoch
        return max(first, MIN_TIME), min(end - 1, MAX_TIME)

    def has(self, device: int) -> bool:
        return self.devices is None or device in self._places

    def range_keys(self, device: int) -> Iterator[tuple[bytes, int, int, int]]:
        """For a share that lists the device."""
        start = self._places[device] * len(self.ranges)
        for generation, keys in self.keys.items():
            for at, each in enumerate(self.ranges, start):
                yield each.with_key(keys[32 * at : 32 * at + 32], generation)

    def opens(self, nodes: Nodes) -> Mask:
        mask = np.isin(nodes["generation"], list(self.keys))
        if self.devices is not None:
            periods = nodes["min_time"] // self.epoch, nodes["max_time"] // self.epoch
            first, last = ranges.narrowest(*periods)
            mask &= np.isin(nodes["device"], self.devices)
            mask &= (first >= self.first) & (last <= self.last)
        return mask

    def span(self) -> str:
        """Its times in words, or nothing if it has them all."""
        first, last = self.times
        return f" from {_moment(first)}" * (first > MIN_TIME) + (
            f" until {_moment(last + 1)}" if last < MAX_TIME else ""
        )

    def describe(self, table: Table | None = None) -> str:
        if self.devices is None:
            return f'all of "{self.name}"'
        if table and len(self.devices) <= 5:
            which = ", ".join(f'"{table.roster[number].name}"' for number in self.devices)
        else:
            which = str(len(self.devices))
        noun = "device" if len(self.devices) == 1 else "devices"
        which = f"{noun} {which}" if which.startswith('"') else f"{which} {noun}"
        return f'{which} of "{self.name}"{self.span()}'

    def fields(self) -> Fields:
        periods = None if self.first == FIRST_PERIOD else [self.first, self.last]
        return {
            "table": str(self.table),
            "name": self.name,
            "epoch": self.epoch,
            "devices": self.devices,
            "periods": periods,
            "keys": {generation: text(keys) for generation, keys in self.keys.items()},
        }

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        devices = None if fields["devices"] is None else tuple(fields["devices"])
        first, last = fields["periods"] or (FIRST_PERIOD, LAST_PERIOD)
        keys = {int(generation): binary(keys) for generation, keys in fields["keys"].items()}
        table = UUID(fields["table"])
        return cls(table, fields["name"], fields["epoch"], devices, first, last, keys)


@dataclass(frozen=True)
class Grant:
    """The keys of later generations are sealed to `recipient`. With no shares it is an auditor's.

    `secret` is the recipient's secret key, where the grantee gave no public key of its own. `views`
    has its pieces of the keys of the views that are older than it, by their salts.
    """

    id: str
    name: str
    database: str
    recipient: bytes
    shares: Sequence[Share]
    secret: bytes = field(default=b"", repr=False)
    views: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    def fields(self) -> Fields:
        return {
            "id": self.id,
            "name": self.name,
            "database": self.database,
            "recipient": self.recipient.hex(),
            "secret": self.secret.hex(),
            "shares": [share.fields() for share in self.shares],
        } | ({"views": {salt: text(key) for salt, key in self.views.items()}} if self.views else {})

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        recipient, secret = bytes.fromhex(fields["recipient"]), bytes.fromhex(fields["secret"])
        shares = [Share.parse(share) for share in fields["shares"]]
        views = {salt: binary(pieces) for salt, pieces in fields.get("views", {}).items()}
        named = fields["id"], fields["name"], fields["database"]
        return cls(*named, recipient, shares, secret, views)

    def without_keys(self) -> Self:
        shares = [replace(each, keys={}) for each in self.shares]
        return replace(self, secret=b"", shares=shares, views={})

    def shares_of(self, table: Table | Reference, identity: bytes) -> Iterator[Share]:
        """With the keys that the manifest has brought since the grant was made."""
        for share in self.shares:
            if share.table == table.uuid:
                later = {
                    generation: boxes.open_sealed(binary(box), self.secret or identity)
                    for generation, grant, box in table.renewals
                    if grant == self.id
                }
                yield replace(share, keys={**share.keys, **later})


def signed(kind: str, contents: Fields, key: SigningKey) -> Fields:
    body = compact(contents)
    signature = key.sign(_digest(kind, body))
    return {
        "kind": kind,
        "owner": key.public.hex(),
        "body": text(body),
        "signature": text(signature),
    }


def checked(kind: str, fields: Fields) -> tuple[bytes, Any]:
    """The signer's public key and what it signed. Raises ValueError."""
    owner, body = bytes.fromhex(fields["owner"]), binary(fields["body"])
    if not is_signed(binary(fields["signature"]), _digest(kind, body), owner):
        raise ValueError
    return owner, json.loads(body)


def _digest(kind: str, body: bytes) -> bytes:
    return derive(bytes(32), kind, body)


def _moment(time: int) -> str:
    return f"{datetime(1970, 1, 1) + timedelta(microseconds=time)} UTC"
