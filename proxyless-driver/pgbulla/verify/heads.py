"""Checking each device's newest seal: that it is signed, extends the pins, and is fresh.

A history is a list of full binary trees, whose roots are its peaks. A seal signs the hash of all
the peaks, so one signature checks them. The result is a Head, from which every read starts. An
older history is a prefix of this one if its peaks, found among these trees' nodes, hash to its pin.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np

from pgbulla.core.binding import CoreError
from pgbulla.core.history import (
    NODE,
    Chain,
    Mask,
    Nodes,
    OfferedNodes,
    Seal,
    history_root,
    node_bytes,
    parse_seal,
    pick,
    seal_in,
)
from pgbulla.core.ids import first_epoch_of, height_of, node_id, peak_ids, right_edge
from pgbulla.core.records import epoch_hash
from pgbulla.errors import AlteredError, RolledBackError, StaleError
from pgbulla.manifest.paths import Path
from pgbulla.manifest.state import Device, Manifest, Pin, Table
from pgbulla.model.schema import SECOND
from pgbulla.verify.exclusions import EpochRanges, ids_beside
from pgbulla.verify.failures import failure
from pgbulla.verify.tree import Walk

CLOCK_SKEW = 5 * SECOND
_NO_SEAL = Seal(b"")


@dataclass(frozen=True)
class Head:
    """A device's whole sealed history, by its peaks. With no epochs, the rest is empty.

    `roots` are its greatest subtrees with no excluded epoch. Whatever reads data starts from them.
    `bound` is false only in a saved proof that lacks the seal's leaf: see check_heads().
    """

    device: Device
    pin: Pin = Pin(0, b"")  # noqa: RUF009
    rows: int = 0
    sealed_at: int | None = None
    seal: Seal = _NO_SEAL
    peaks: bytes = b""
    roots: bytes = b""
    bound: bool = True

    @property
    def superseded(self) -> bool:
        """Whether the owner has replaced or retired the key that made the newest seal."""
        return 0 < self.pin.epochs <= self.device.signers[-1][0]

    @property
    def fresh_at(self) -> int | None:
        """The sealing time, if it shows that the device had nothing newer then.

        A superseded key may have been a thief's, and says nothing of its successor's records. Nor
        does an excluded seal that a path should have endorsed, since nobody checks that it did.
        """
        newest = self.pin.epochs - 1
        unendorsed = self.newest_kept < newest and self.device.path(newest)
        return None if self.superseded or unendorsed else self.sealed_at

    @property
    def newest_kept(self) -> int:
        """The newest epoch that is not excluded, or -1."""
        gaps, epochs = self.device.gaps, self.pin.epochs
        return (gaps[-1].first if gaps and gaps[-1].end == epochs else epochs) - 1

    @property
    def path(self) -> Path | None:
        """The relays that must have endorsed that epoch's seal."""
        return self.device.path(self.newest_kept) if self.device.paths else None

    @property
    def kept_rows(self) -> int:
        return self.rows - sum(gap.records for gap in self.device.gaps)

    @property
    def kept_epochs(self) -> int:
        return self.pin.epochs - sum(gap.end - gap.first for gap in self.device.gaps)


def peaks_of(heads: Sequence[Head]) -> Nodes:
    return np.frombuffer(b"".join(head.peaks for head in heads), NODE)


def roots_of(heads: Sequence[Head]) -> Nodes:
    return np.frombuffer(b"".join(head.roots for head in heads), NODE)


def check_heads(
    manifest: Manifest,
    table: Table,
    seals: Sequence[tuple[Device, bytes]],
    walk: Walk,
    saved: bool = False,
) -> list[Head]:
    """A pin holds a history root, and a key can sign that root in any number of seals.

    The newest leaf says which is the real one. Proofs `saved` by 0.1.0 may lack that leaf.
    """
    parsed = []
    for device, data in seals:
        try:
            seal = parse_seal(data)
        except CoreError as error:
            raise failure(error, "the newest seal is", table, device.number, None) from None
        chain = Chain(manifest.owner, table.uuid.bytes, device.number)
        if (key := device.signer(seal.epoch)) is None:
            problem = "the seal is from after the device was retired"
            raise AlteredError(problem, table.name, device.name, seal.epoch)
        parsed.append((seal, chain, key, peak_ids(device.number, seal.epoch + 1)))
    paths = [ids + right_edge(ids[-1]) for *_, ids in parsed]
    if saved:
        there = set(walk.available(np.array([id for ids in paths for id in ids], np.int64)))
        paths = [
            path if there.issuperset(path) else ids
            for path, (*_, ids) in zip(paths, parsed, strict=True)
        ]
    offered = walk.offered(np.array([id for ids in paths for id in ids], np.int64))
    heads = []
    for (device, data), (seal, chain, key, ids), path in zip(seals, parsed, paths, strict=True):
        peaks, edge = offered[: len(ids)], offered[len(ids) - 1 : len(path)]
        offered = offered[len(path) :]
        try:
            chain.resume(seal, node_bytes(peaks), key)
        except CoreError as error:
            raise failure(error, "the history is", table, device.number, seal.epoch) from None
        pin, rows = Pin(seal.epoch + 1, bytes(seal.history_root)), seal.first_seq + seal.rows
        bound = not height_of(path[-1])
        if rows != sum(peaks["rows"].tolist()) or (bound and not _ends_in(edge, data)):
            problem = "the newest seal is not the one in its own history"
            raise AlteredError(problem, table.name, device.name, seal.epoch)
        if bytes(seal.manifest) not in manifest.known:
            problem = "the seal was made under a manifest that the server does not show"
            raise RolledBackError(problem, table.name, device.name, seal.epoch)
        trees = peaks.tobytes()
        # Without its leaf, a seal's time is only the word of a key that the owner has pinned down.
        at = seal.sealed_at if bound or pin not in device.pins else None
        heads.append(Head(device, pin, rows, at, Seal(seal_in(data)), trees, trees, bound))
    return _without_gaps(heads, walk)


def _ends_in(edge: OfferedNodes, seal: bytes) -> bool:
    """Whether a trusted peak, followed by the nodes of right_edge(), commits to this seal."""
    linked = edge["right"][:-1].tobytes() == edge["hash"][1:].tobytes()
    return linked and edge["left"][-1].tobytes() == epoch_hash(seal_in(seal))


def _without_gaps(heads: list[Head], walk: Walk) -> list[Head]:
    if not (gapped := [head for head in heads if head.device.gaps]):
        return heads
    fetch_cuts(gapped, walk)
    gaps = EpochRanges({head.device.number: head.device.gaps for head in gapped})
    nodes = walk.refine(peaks_of(gapped), gaps.split)
    nodes = pick(nodes, ~gaps.hold(nodes))
    devices = nodes["device"].astype(np.int64)

    def cut(head: Head) -> Head:
        first, end = np.searchsorted(devices, [head.device.number, head.device.number + 1])
        return replace(head, roots=nodes[first:end].tobytes())

    return [cut(head) if head.device.gaps else head for head in heads]


def fetch_cuts(heads: Sequence[Head], walk: Walk) -> None:
    """Gets in one trip the nodes around the gaps and pins that the manifest declares."""
    ids = []
    for head in heads:
        cuts = [end for gap in head.device.gaps for end in (gap.first, gap.end)]
        cuts += [pin.epochs for pin in head.device.pins]
        ids.append(ids_beside(head.device.number, head.pin.epochs, cuts))
    walk.offered(np.concatenate(ids))


def check_pins(table: Table, pinned: Sequence[tuple[Head, Pin]], walk: Walk) -> None:
    """An old history's peaks are nodes of every history that extends it. One pin a device."""
    grown = []
    for head, pin in pinned:
        if head.pin.epochs < pin.epochs:
            problem = f"the server shows {head.pin.epochs} epochs, but {pin.epochs} were sealed"
            raise RolledBackError(problem, table.name, head.device.name, head.pin.epochs)
        if pin.epochs and head.pin != pin and not is_moot(head, pin):
            grown.append((head, pin))
    if not grown:
        return
    counts = {head.device.number: pin.epochs for head, pin in grown}
    nodes = walk.refine(peaks_of([head for head, _ in grown]), Cut(table, counts).splits)
    for head, pin in grown:
        number = head.device.number
        first, end = np.searchsorted(nodes["id"], [node_id(number, 0), node_id(number, pin.epochs)])
        if history_root(pin.epochs, nodes[first:end]) != pin.root:
            problem = "the history has forked from the one seen before, at or before this epoch"
            raise RolledBackError(problem, table.name, head.device.name, pin.epochs - 1)


def is_moot(head: Head, pin: Pin) -> bool:
    """The server may delete the tree inside a gap from epoch 0, where a pin holds nothing."""
    return any(not gap.first and pin.epochs < gap.end for gap in head.device.gaps[:1])


def peaks_at(head: Head, epochs: int, walk: Walk) -> Nodes:
    """The peaks that the history had after this many epochs."""
    before = EpochRanges({head.device.number: [(0, epochs)]})
    nodes = walk.refine(peaks_of([head]), before.split)
    return pick(nodes, before.hold(nodes))


class Cut:
    """A point in each device's history, as a count of epochs by device number."""

    def __init__(self, table: Table, counts: Mapping[int, int]) -> None:
        self._counts = np.zeros(len(table.roster), np.int64)
        self._counts[list(counts)] = list(counts.values())

    def reaches_past(self, nodes: Nodes) -> Mask:
        return np.asarray(nodes["epoch"].astype(np.uint32) >= self._counts[nodes["device"]])

    def splits(self, nodes: Nodes) -> Mask:
        before = first_epoch_of(nodes["id"]) < self._counts[nodes["device"]]
        return np.asarray(before & self.reaches_past(nodes))


def check_fresh(table: Table, heads: Sequence[Head], now: int, limit: timedelta) -> None:
    for head in heads:
        if head.device.retired:
            continue
        if head.sealed_at is None:
            problem = "the device has sealed nothing"
        elif head.fresh_at is None:
            why = "by a key that was replaced" if head.superseded else "excluded from its path"
            problem = f"the newest seal is {why}, so it proves no freshness"
        elif head.sealed_at > now + CLOCK_SKEW:
            problem = "the newest seal is dated in the future, so it proves no freshness"
        elif (age := timedelta(microseconds=now - head.sealed_at)) > limit:
            shown = age - timedelta(microseconds=age.microseconds)
            problem = f"the newest seal is {shown} old, and the limit is {limit}"
        else:
            continue
        raise StaleError(problem, table.name, head.device.name, max(head.pin.epochs - 1, 0))
