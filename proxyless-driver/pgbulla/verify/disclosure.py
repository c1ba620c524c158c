"""Noting which epochs and nodes an answer has opened, and saying what their keys give away."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgbulla.core.history import Nodes, join, pick
from pgbulla.manifest.state import Table
from pgbulla.verify.ledger import OpenedPatch
from pgbulla.verify.tree import NO_NODES
from pgbulla.verify.verdict import counted, to_datetime

_NAMES_SHOWN = 5


@dataclass
class Opened:
    """Of one table. Each node has been checked, so a server cannot have another's key given out."""

    table: Table
    patches: Mapping[int, OpenedPatch] = field(default_factory=dict)
    _noted: dict[str, list[Nodes]] = field(default_factory=dict)

    def note(self, kind: str, nodes: Nodes) -> None:
        """`kind` is "epoch" for a leaf's records, and "node" for a summary or filter."""
        self._noted.setdefault(kind, []).append(pick(nodes, nodes["rows"] > 0))

    def nodes(self, kind: str) -> Nodes:
        nodes = join([NO_NODES, *self._noted.get(kind, ())])
        return nodes.take(np.unique(nodes["id"], return_index=True)[1])

    def lines(self) -> Iterator[str]:
        name, epochs, nodes = self.table.name, self.nodes("epoch"), self.nodes("node")
        if len(epochs):
            records = counted(int(epochs["rows"].sum()), "record")
            yield (
                f"{name}: every column of {records}, in {counted(len(epochs), 'epoch')}"
                f" {self._extent(epochs)}"
            )
        if patches := self.patches.values():
            records = counted(sum(each.records for each in patches), "record")
            reasons = counted(len(self._corrections), "correction")
            yield f"{name}: the reasons for {reasons}, and what they do to {records}"
        if len(nodes):
            least, most = int(nodes["rows"].min()), int(nodes["rows"].max())
            sizes = f"{least:,} to " * (least < most) + counted(most, "record")
            keyed = f', and which values of "{self.table.key.name}" occur'
            yield (
                f"{name}: each column's count, each number's sum, spread, least and greatest"
                f"{keyed * bool(nodes['filter_size'].any())}, in {counted(len(nodes), 'node')}"
                f" {self._extent(nodes)}, with {sizes} to a node"
            )

    def as_json(self) -> dict[str, Any]:
        listed = {f"{kind}s": [*self._listed(self.nodes(kind))] for kind in ("epoch", "node")}
        return {"table": self.table.name, "corrections": self._corrections} | listed

    @property
    def _corrections(self) -> list[int]:
        return sorted({each.correction.number for each in self.patches.values()})

    def _listed(self, nodes: Nodes) -> Iterator[dict[str, Any]]:
        fields = ["device", "epoch", "height", "rows", "min_time", "max_time"]
        for device, epoch, height, rows, first, last in nodes[fields].tolist():
            yield {
                "device": self.table.roster[device].name,
                "first_epoch": epoch + 1 - (1 << height),
                "last_epoch": epoch,
                "records": rows,
                "first_time": to_datetime(first).isoformat(),
                "last_time": to_datetime(last).isoformat(),
            }

    def _extent(self, nodes: Nodes) -> str:
        numbers = np.unique(nodes["device"]).tolist()
        devices = counted(len(numbers), "device")
        if len(numbers) <= _NAMES_SHOWN:
            devices = ", ".join(repr(self.table.roster[number].name) for number in numbers)
        first = to_datetime(int(nodes["min_time"].min()))
        last = to_datetime(int(nodes["max_time"].max()))
        return f"of {devices} from {first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S} UTC"
