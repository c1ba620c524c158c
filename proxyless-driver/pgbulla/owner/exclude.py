"""Taking epochs out of a table: a retracted load, old records, or a loss.

Signing the exclusion is one transaction, and settles every answer. Deleting comes after, and goes
by the manifest alone, so running a command again finishes what a kill has left undone.
"""

import re
import time
from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from pgbulla.core.history import Mask, Nodes, pick
from pgbulla.core.ids import device_of, epoch_of, first_epoch_of
from pgbulla.errors import ProgrammingError
from pgbulla.manifest.exclusions import Exclusion, Gap, check_reason
from pgbulla.manifest.state import Device, Table
from pgbulla.owner.admin import Amendment, amending
from pgbulla.owner.provenance import ID_BYTES, hosts_history, load_id
from pgbulla.read.session import Session
from pgbulla.server import changes
from pgbulla.server import exclusions as server
from pgbulla.server.connection import WRITING
from pgbulla.server.objects import delete_objects
from pgbulla.server.status import sizes
from pgbulla.verify.exclusions import EpochRanges
from pgbulla.verify.heads import check_pins
from pgbulla.verify.history import History
from pgbulla.verify.loads import nodes_by_load
from pgbulla.verify.rounds import periods_of
from pgbulla.verify.window import ALL_TIME, Window

_DEVICES_AT_ONCE = 256


@dataclass
class Outcome:
    """Without `new`, the exclusion was there before, or there is none as nothing was to go.

    `straddling` counts the epochs that a prune left since they reach its time. `sizes` are the
    table's bytes before and after it was rewritten.
    """

    table: Table
    exclusion: Exclusion | None = None
    new: bool = False
    straddling: int = 0
    sizes: tuple[int, int] | None = None


def retract(
    session: Session, load: str, reason: str, name: str | None = None, *, dry_run: bool = False
) -> Outcome:
    check_reason(reason)
    if not re.fullmatch(f"[0-9a-f]{{{2 * ID_BYTES}}}", load := load.lower()):
        raise ProgrammingError(f"a load is named by {2 * ID_BYTES} hex digits: see bulla loads")
    with amending(session) as amendment:
        names = [name] if name else amendment.manifest.tables
        tables = list(map(amendment.snapshot.table, names))
        outcome = _retract(amendment, tables, load, reason, dry_run)
    return outcome if dry_run else _deleted(session, outcome)


def _retract(
    amendment: Amendment, tables: Sequence[Table], load: str, reason: str, dry_run: bool
) -> Outcome:
    # A server may have withheld part of the load from an earlier retraction.
    for table in tables:
        history, keys = hosts_history(amendment.snapshot, table)
        for incarnation, nodes in nodes_by_load(history, keys).items():
            if load_id(incarnation) == load:
                return _declare(amendment, history, nodes, "retracted", reason, dry_run, load)
    for table in tables:
        for exclusion in table.exclusions:
            if exclusion.load == load:
                return Outcome(table, exclusion)
    raise ProgrammingError(f"there is no load {load}, or all of it is pruned: see bulla loads")


def prune(
    session: Session,
    name: str,
    before: int,
    reason: str,
    devices: Sequence[str] = (),
    *,
    rewrite: bool = True,
    dry_run: bool = False,
) -> Outcome:
    """Takes out the epochs, sealed so far, whose records lie before a time in all versions."""
    check_reason(reason)

    def straddles(nodes: Nodes) -> Mask:
        return stays(nodes) & Window(last=before - 1).touches(nodes)

    def stays(nodes: Nodes) -> Mask:
        moved = ledger.reaches(nodes, before) if ledger else False
        return Window(before).touches(nodes) | moved

    with amending(session) as amendment:
        table = amendment.snapshot.table(name)
        ledger = session.ledgers.of(table)
        history = amendment.snapshot.history(table, _named(table, devices) or None)
        nodes = history.walk(Window(before)).refine(history.roots, straddles)
        old = pick(nodes, _with_empty_neighbours(nodes, ~stays(nodes)))
        outcome = _declare(amendment, history, old, "pruned", reason, dry_run)
        outcome.straddling = int(straddles(nodes).sum())
    if not dry_run:
        size = sum(sizes(session.server, table))
        _deleted(session, outcome)
        if rewrite and outcome.table.exclusions:
            server.rewrite(session.server, table)
            outcome.sizes = size, sum(sizes(session.server, table))
    return outcome


def _with_empty_neighbours(nodes: Nodes, old_or_empty: Mask) -> Mask:
    """Heartbeats have no record time. They go with the old records beside them, or not at all."""
    starts = ~old_or_empty | (np.diff(nodes["device"], prepend=-1) != 0)
    runs = np.cumsum(starts)
    return old_or_empty & np.isin(runs, runs[old_or_empty & (nodes["rows"] > 0)])


def give_up(
    session: Session,
    name: str,
    device_name: str,
    epochs: range,
    reason: str,
    *,
    dry_run: bool = False,
) -> Outcome:
    """Declares epochs lost. It reads no record, seal or path proof of theirs: they may be gone."""
    check_reason(reason)
    with amending(session) as amendment:
        table = amendment.snapshot.table(name)
        history = amendment.snapshot.history(table, _named(table, [device_name]), paths=False)
        [head] = history.heads
        if not 0 <= epochs.start < epochs.stop <= head.pin.epochs:
            has = f"the epochs 0 to {head.pin.epochs - 1}" if head.pin.epochs else "no epochs"
            raise ProgrammingError(f'device "{device_name}" has {has}')
        lost = EpochRanges({head.device.number: [(epochs.start, epochs.stop)]})
        nodes = history.walk().refine(history.roots, lost.split)
        nodes = pick(nodes, lost.hold(nodes))
        outcome = _declare(amendment, history, nodes, "lost", reason, dry_run)
    return outcome if dry_run else _deleted(session, outcome)


def _named(table: Table, names: Sequence[str]) -> list[Device]:
    if unknown := [name for name in names if name not in table.devices]:
        raise ProgrammingError(f'table "{table.name}" has no device "{unknown[0]}"')
    return [table.devices[name] for name in dict.fromkeys(names)]


def _declare(
    amendment: Amendment,
    source: History,
    nodes: Nodes,
    kind: str,
    reason: str,
    dry_run: bool,
    load: str | None = None,
) -> Outcome:
    """`nodes` are of `source`, sorted, and not excluded yet."""
    table = source.table
    if not len(nodes):
        return Outcome(table)
    ranges = _ranges(nodes)
    # A load in progress may be comparing its rows with these, or counting them towards a budget.
    devices = table.roster if table.budget else [table.roster[number] for number in ranges]
    if not dry_run:
        changes.lock_devices(amendment.server, table.name, [device.name for device in devices])
    history = amendment.snapshot.history(table, devices, paths=kind != "lost")
    # The history that is pinned must have these epochs, and a server may have shown another.
    pins = {head.device.number: head.pin for head in source.heads}
    pinned = [(h, pins[h.device.number]) for h in history.heads if h.device.number in ranges]
    check_pins(table, pinned, history.walk())
    change = {
        "change": "exclude",
        "table": table.name,
        "kind": kind,
        "reason": reason,
        "at": time.time_ns() // 1000,
        "load": load,
        "devices": [
            [head.device.number, head.pin.epochs, head.pin.root.hex(), ranges[head.device.number]]
            for head in history.heads
            if head.device.number in ranges
        ],
        **_least_rounds(history, nodes),
    }
    if dry_run:
        table = amendment.manifest.after([change], ()).tables[table.name]
    else:
        table = amendment.declare(change).tables[table.name]
        added = {number: tuple(Gap(*each[:4]) for each in runs) for number, runs in ranges.items()}
        server.register(amendment.server, table, _with_gaps(table, added))
    return Outcome(table, table.exclusions[-1], new=True)


def _ranges(nodes: Nodes) -> dict[int, list[list[int]]]:
    """By device: the epochs, seqs and record times of each run of adjacent nodes."""
    ranges: dict[int, list[list[int]]] = {}
    fields: list[Any] = nodes[["id", "first_seq", "rows", "min_time", "max_time"]].tolist()
    for id, seq, rows, least, greatest in fields:
        runs, first = ranges.setdefault(device_of(id), []), first_epoch_of(id)
        if not runs or runs[-1][1] != first:
            runs.append([first, first, seq, seq, 0, 0])
        run = runs[-1]
        if rows and run[2] == run[3]:
            run[4:] = least, greatest
        elif rows:
            run[4:] = min(run[4], least), max(run[5], greatest)
        run[1], run[3] = epoch_of(id) + 1, seq + rows
    return ranges


def _least_rounds(fleet: History, nodes: Nodes) -> dict[str, list[tuple[int, ...]]]:
    """What a budget dropped stays dropped, so a period that keeps any epoch keeps its round.

    So does a device that keeps any epoch of the period.
    """
    if not fleet.table.budget:
        return {"rounds": []}
    table, going = fleet.table, fleet.leaves(ALL_TIME, roots=nodes)

    def places(leaves: Nodes) -> set[tuple[int, int]]:
        return set(zip(periods_of(table, leaves).tolist(), leaves["device"].tolist(), strict=True))

    rounds = fleet.rounds_in(periods_of(table, going).tolist())
    if not (thinned := sorted(at for at in places(going) if rounds[at[0]].of(at[1]))):
        return {"rounds": []}
    length = table.schema.epoch
    first, last = thinned[0][0] * length, (thinned[-1][0] + 1) * length - 1
    leaves = fleet.leaves(Window(max(first, ALL_TIME.first), min(last, ALL_TIME.last)))
    staying = places(pick(leaves, ~np.isin(leaves["id"], going["id"])))
    periods = {period for period, _ in staying}
    shared: list[tuple[int, ...]] = [
        (period, rounds[period].shared if period in periods else 0)
        for period in sorted({period for period, _ in thinned if rounds[period].shared})
        if period in periods or period in table.least_rounds
    ]
    if not table.device_budget:
        return {"rounds": shared}
    own: list[tuple[int, ...]] = [
        (*at, rounds[at[0]].own[at[1]] if at in staying else 0)
        for at in thinned
        if at in staying or at in table.least_own_rounds
    ]
    return {"rounds": shared, "own_rounds": own}


def _with_gaps(table: Table, gaps: Mapping[int, tuple[Gap, ...]]) -> list[Device]:
    return [replace(table.roster[number], gaps=some) for number, some in gaps.items() if some]


def _unfinished(session: Session, table: Table, new: Exclusion) -> dict[int, tuple[Gap, ...]]:
    """The gaps that it has made or widened, and those in which the server still has records.

    Going through all the others again would make each exclusion slower than the last.
    """
    with session.snapshot():
        left = server.lingering(session.server, table)
    firsts = defaultdict(list)
    for number, first in new.ranges[:, :2].tolist():
        firsts[number].append(first)
    found = {}
    for device in table.roster:
        gaps = device.gaps
        some = {gaps[bisect(gaps, (first, inf)) - 1] for first in firsts[device.number]}
        # One of the last may have kept what was the device's newest seal.
        some.update(gaps[-2:] if some else ())
        some.update(gap for gap in gaps if (device.name, gap.first_seq) in left)
        found[device.number] = tuple(sorted(some))
    return found


def _deleted(session: Session, outcome: Outcome) -> Outcome:
    """Also deletes the records that earlier exclusions of the table have left."""
    devices = [device for device in outcome.table.roster if device.gaps]
    if outcome.exclusion and outcome.new:
        devices = _with_gaps(outcome.table, _unfinished(session, outcome.table, outcome.exclusion))
    if devices and changes.is_distributed(session.server, outcome.table):
        # A query that has not seen the exclusion may have yet to take its snapshot of a shard.
        server.outwait_readers(session.server)
    for start in range(0, len(devices), _DEVICES_AT_ONCE):
        with session.snapshot(WRITING) as snapshot:
            if snapshot.table(outcome.table.name).uuid != outcome.table.uuid:
                raise ProgrammingError(f'table "{outcome.table.name}" was dropped meanwhile')
            server.delete(session.server, outcome.table, devices[start : start + _DEVICES_AT_ONCE])
    if outcome.table.corrections:
        with session.snapshot(WRITING):
            if (ledger := session.ledgers.of(outcome.table)) and ledger.excluded:
                delete_objects(session.server, ledger.excluded)
    return outcome
