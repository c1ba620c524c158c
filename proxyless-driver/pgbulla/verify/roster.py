"""From the manifest's roster of devices to a History: no device that a read needs is left out.

The devices come from the manifest, never from the server. Each must have a head that is signed,
extends the pins of the manifest and of the keyring, has its path proof, and is fresh if that was
asked for. A head that has not changed since this session checked it is not verified again, but it
is still held against the keyring's pins, which another process may have moved.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from uuid import UUID

from pgbulla.core.history import Nodes
from pgbulla.errors import MissingError
from pgbulla.manifest.state import Device, Manifest, Table
from pgbulla.verify.corrected import CorrectedHistory
from pgbulla.verify.heads import Head, check_fresh, check_heads, check_pins
from pgbulla.verify.history import History, Tally
from pgbulla.verify.paths import newest_kept_seals, path_failures
from pgbulla.verify.pins import Advance, IsStandby, Seen, check_seen_heads
from pgbulla.verify.prover import Prover
from pgbulla.verify.rounds import Rounds
from pgbulla.verify.tree import Walk
from pgbulla.verify.window import Window


class CheckedHeads:
    """The newest head of each device that one session has checked. See check_heads() on `saved`."""

    def __init__(self, saved: bool, is_standby: IsStandby) -> None:
        self._saved, self._is_standby = saved, is_standby
        self._heads: dict[UUID, dict[int, Head]] = {}
        self._endorsed: dict[tuple[UUID, int], Head] = {}

    @property
    def by_table(self) -> Mapping[UUID, Mapping[int, Head]]:
        return self._heads

    def check(
        self,
        manifest: Manifest,
        table: Table,
        devices: Sequence[Device],
        prover: Prover,
        seen: Seen,
        paths: bool,
    ) -> tuple[list[Head], Advance]:
        """A head for each of the devices, and how the keyring's pins may now move."""
        seals = prover.heads(
            [d.name for d in devices] if len(devices) < len(table.roster) else None
        )
        known, changed = self._heads.setdefault(table.uuid, {}), []
        for device in devices:
            if device.number not in seals:
                problem = "the device is not in the server's roster"
                raise MissingError(problem, table.name, device.name, 0)
            head, seal = known.get(device.number), seals[device.number] or b""
            if head is None or head.seal != seal or head.device is not device:
                changed.append((device, seal))
        walk = Walk(table, prover.nodes)
        if changed:
            known |= {h.device.number: h for h in self._new(manifest, table, changed, walk)}
        heads = [known[device.number] for device in devices]
        if paths:
            self._check_paths(manifest, table, heads, prover, walk)
        return heads, check_seen_heads(table, heads, seen, walk, self._is_standby)

    def _new(
        self, manifest: Manifest, table: Table, seals: list[tuple[Device, bytes]], walk: Walk
    ) -> list[Head]:
        sealed = [(device, seal) for device, seal in seals if seal]
        heads = check_heads(manifest, table, sealed, walk, self._saved)
        heads += [Head(device) for device, seal in seals if not seal]
        for turn in range(max(len(head.device.pins) for head in heads)):
            pinned = [(h, h.device.pins[turn]) for h in heads if turn < len(h.device.pins)]
            check_pins(table, pinned, walk)
        return heads

    def _check_paths(
        self, manifest: Manifest, table: Table, heads: list[Head], prover: Prover, walk: Walk
    ) -> None:
        endorsed = self._endorsed
        new = [h for h in heads if h.path and endorsed.get((table.uuid, h.device.number)) is not h]
        seals = newest_kept_seals(manifest.owner, table, new, prover.seals, walk)
        if failures := path_failures(table, seals, prover.paths):
            raise failures[0]
        endorsed.update({(table.uuid, head.device.number): head for head in new})


def history_of(
    table: Table,
    devices: Sequence[Device] | None,
    tally: Tally,
    heads_of: Callable[[Sequence[Device]], list[Head]],
    max_staleness: timedelta | None,
    now: Callable[[], int],
) -> History:
    """Of these devices, or of all. `heads_of` checks and pins the heads that `tally` lacks."""
    devices, known = table.roster if devices is None else devices, tally.heads
    # A round follows from the counts of every device, not only of those that are read.
    needed = table.roster if table.budget else devices
    if new := [device for device in needed if device.number not in known]:
        known |= {head.device.number: head for head in heads_of(new)}
    heads = [known[device.number] for device in devices]
    if max_staleness is not None:
        check_fresh(table, heads, now(), max_staleness)
    if tally.ledger:
        return CorrectedHistory(table, heads, tally, tally.ledger)
    if not table.budget:
        return History(table, heads, tally)
    fleet = History(table, [known[device.number] for device in needed], tally)

    def leaves(first: int, last: int) -> Nodes:
        # Withholding any device's seals would lower the round, and change the sample.
        if max_staleness is not None:
            check_fresh(table, fleet.heads, now(), max_staleness)
        return fleet.leaves(Window(first, last))

    return History(table, heads, tally, Rounds(table, table.budget, leaves))
