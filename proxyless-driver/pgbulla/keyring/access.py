"""How much of one table a grantee's keyring opens."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from pgbulla.core.history import Mask, Nodes
from pgbulla.errors import NotGrantedError
from pgbulla.keyring.grants import Share
from pgbulla.manifest.state import Device, Table
from pgbulla.model.schema import MAX_TIME, MIN_TIME
from pgbulla.verify.portion import Piece, Portion


class Access:
    """The keys decide what can be read. This only says so in advance, and in words."""

    def __init__(self, table: Table, shares: Sequence[Share]) -> None:
        self.table, self.shares = table, shares
        whole = [share for share in shares if share.devices is None]
        self.table_keys = {g: key for share in whole for g, key in share.keys.items()}
        self.oldest = min((max(share.keys) for share in shares), default=table.generation)

    @cached_property
    def portion(self) -> Portion | None:
        """None if the grants are of the whole table, or of none of it."""
        if not self.shares or any(share.devices is None for share in self.shares):
            return None
        return Portion(self.table, [Piece(s.devices or (), s.first, s.last) for s in self.shares])

    def opens(self, nodes: Nodes) -> Mask:
        mask = np.zeros(len(nodes), np.bool_)
        for share in self.shares:
            mask |= share.opens(nodes)
        return mask

    def covers(self, device: int, first: int = MIN_TIME, last: int = MAX_TIME) -> bool:
        for start, end in sorted(share.times for share in self.shares if share.has(device)):
            if start <= first:
                first = max(first, end + 1)
        return first > last

    def opens_all(self, device: int) -> bool:
        return self.table.generation in self.table_keys or any(
            share.has(device)
            and share.ranges[0].height == 16
            and self.table.generation in share.keys
            for share in self.shares
        )

    def check(self, devices: Iterable[Device], first: int, last: int) -> None:
        if not self.shares:
            raise NotGrantedError(f'table "{self.table.name}" is beyond the grant')
        for device in devices:
            if self.covers(device.number, first, last):
                continue
            schema, listed = self.table.schema, any(s.has(device.number) for s in self.shares)
            what, column = (
                ("times", schema.time)
                if listed
                else (f'device "{device.name}", which is', schema.device)
            )
            held = "; ".join(share.describe(self.table) for share in self.shares)
            raise NotGrantedError(
                f"the query reaches {what} beyond the grant, which is for {held}:"
                f' narrow it with a condition on "{column.name}", or SET bulla.own_part = on'
            )

    def check_leaves(self, leaves: Nodes) -> None:
        if len(closed := np.flatnonzero(~self.opens(leaves) & (leaves["rows"] > 0))):
            leaf = leaves[closed[0]]
            raise NotGrantedError(
                f'epoch {leaf["epoch"]} of device "{self.table.roster[leaf["device"]].name}" in'
                f' "{self.table.name}" is beyond the grant, which has no key for it in generation'
                f" {leaf['generation']}: the grant was revoked, or must be made again"
            )
