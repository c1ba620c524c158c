"""Correcting records: from the changes that a statement made to patches, and signing those."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise

import numpy as np
import pyarrow.compute as pc

from pgbulla.core import boxes
from pgbulla.core.binding import lib
from pgbulla.core.history import Integers, Mask, Nodes, pick
from pgbulla.core.ids import device_of
from pgbulla.core.patches import LISTING, Patch, close_patch, merged, padded, patch_keys
from pgbulla.core.rows import Rows
from pgbulla.errors import DataError, NotSupportedError
from pgbulla.manifest.corrections import MAX_PATCHES, OPTION
from pgbulla.manifest.state import Table
from pgbulla.owner.admin import Amendment
from pgbulla.server.objects import store_objects
from pgbulla.verify.heads import roots_of
from pgbulla.verify.history import History
from pgbulla.verify.ledger import Draft
from pgbulla.verify.objects import object_hash

Cell = tuple[int, int]


def check_correctable(table: Table) -> None:
    if not table.correctable:
        raise NotSupportedError(
            f'table "{table.name}" is append-only. Insert a newer version instead, see bulla'
            " retract and bulla prune, or allow the owner's UPDATE and DELETE with"
            f" ALTER TABLE ... SET ({OPTION} = 'on')"
        )


def draft(history: History, reason: str, old: Rows, new: Rows | None) -> Draft:
    """`old` has the records as they stood, without their values. `new` is None for a DELETE."""
    table, leaves = history.table, _leaves_of(history, old)
    periods = old.times // table.schema.epoch
    setting = np.zeros(len(old), np.bool_)
    places = np.arange(len(old))
    if new:
        _check_lengths(new)
        # Each record is set in the cell of its new time, and removed from another that it leaves.
        moved = np.flatnonzero(periods != (after := new.times // table.schema.epoch))
        setting = np.arange(len(old) + len(moved)) < len(old)
        places, periods = np.append(places, moved), np.append(after, periods[moved])
    order = np.lexsort([old.seqs[places], periods, leaves[places]])
    places, periods, setting = places[order], periods[order], setting[order]
    changes = (np.diff(leaves[places], prepend=-1) != 0) | (np.diff(periods, prepend=0) != 0)
    _check_size(len(starts := np.flatnonzero(changes)))
    index, patches = np.zeros(len(starts), LISTING), {}
    index["id"], index["period"] = leaves[places[starts]], periods[starts]
    index["rows"] = np.add.reduceat(setting.astype(np.int64), starts)
    index["hash"] = np.frombuffer(os.urandom(32 * len(starts)), "V32")
    spans = pairwise([*starts.tolist(), len(places)])
    for name, (start, end) in zip(index["hash"].tolist(), spans, strict=True):
        at = places[start:end]
        patches[name] = Patch(old.seqs[at], (new or old).take(at[setting[start:end]]))
    counts = (len(old), 0) if new else (0, len(old))
    return Draft(table, reason, len(table.corrections), *counts, index.tobytes(), patches)


def _check_lengths(new: Rows) -> None:
    """A patch could hold a longer row, but that could never be sealed or loaded again."""
    texts = [values for column, values in new.values.items() if column.type.variable]
    lengths = sum(pc.binary_length(values).fill_null(0).to_numpy() for values in texts)
    if np.any(lengths >= lib.BULLA_MAX_PAYLOAD):
        raise DataError("a row has more than the limit of 1 MiB")


def _check_size(patches: int) -> None:
    if patches > MAX_PATCHES:
        raise NotSupportedError(
            f"a correction reaches into at most {MAX_PATCHES:,} epochs. To replace a whole load,"
            " run bulla retract, and load it again"
        )


def _leaves_of(history: History, records: Rows) -> Integers:
    """The id of each one's sealed epoch."""
    starts = np.zeros(len(history.table.roster), np.int64)
    counts = np.array([head.rows for head in history.heads], np.int64)
    starts[[head.device.number for head in history.heads]] = np.cumsum(counts) - counts
    places = starts[records.devices] + records.seqs
    wanted = np.sort(places)

    def holds_any(nodes: Nodes) -> Mask:
        first = starts[nodes["device"]] + nodes["first_seq"]
        ends = np.searchsorted(wanted, [first, first + nodes["rows"]])
        return np.asarray(ends[0] < ends[1])

    leaves = history.walk().refine(roots_of(history.heads), holds_any)
    leaves = pick(leaves, holds_any(leaves))
    firsts = starts[leaves["device"]] + leaves["first_seq"]
    return np.asarray(leaves["id"][np.searchsorted(firsts, places, "right") - 1])


def declare(amendment: Amendment, drafts: Mapping[str, Sequence[Draft]]) -> None:
    """Statements in a row that have the same reason become one correction of their table."""
    for name, each in drafts.items():
        table = amendment.snapshot.table(name)
        amendment.snapshot.session.ledgers.of(table, each)  # It refuses a conflict.
        check_correctable(table)
        for reason, some in groupby(each, lambda draft: draft.reason):
            _declare(amendment, table, reason, list(some))


def _declare(amendment: Amendment, table: Table, reason: str, drafts: Sequence[Draft]) -> None:
    keyring, salt, reason_key = amendment.snapshot.session.keyring, os.urandom(16), os.urandom(32)
    listed, stored = [], {}
    for (leaf, period), patch in _patches(table, drafts):
        held = keyring.range_keys(table, device_of(leaf))
        keys = patch_keys(held, table.generation, salt, leaf, period)
        assert keys
        box = close_patch(patch, keys)
        stored[hash := object_hash(box)] = box
        listed.append((leaf, period, len(patch.rows), len(box), hash, keys.unlocked(reason_key)))
    index = np.array(listed, LISTING).tobytes()
    stored[hash := object_hash(index)] = index
    # The pins say which history the seqs are of. The keyring's hold it to the one that was read.
    devices = [table.roster[n] for n in sorted({device_of(leaf) for leaf, *_ in listed})]
    heads = amendment.snapshot.history(table, devices).heads
    store_objects(amendment.server, stored)
    amendment.declare(
        {
            "change": "correct",
            "table": table.name,
            "at": time.time_ns() // 1000,
            "updated": sum(draft.updated for draft in drafts),
            "deleted": sum(draft.deleted for draft in drafts),
            "salt": salt.hex(),
            "reason": boxes.close(padded(reason.encode()), reason_key).hex(),
            "patches": len(listed),
            "index": hash.hex(),
            "devices": [[h.device.number, h.pin.epochs, h.pin.root.hex()] for h in heads],
        }
    )


def _patches(table: Table, drafts: Sequence[Draft]) -> Iterator[tuple[Cell, Patch]]:
    cells: dict[Cell, list[Patch]] = {}
    for each in drafts:
        for leaf, period, name in np.frombuffer(each.listed, LISTING)[
            ["id", "period", "hash"]
        ].tolist():
            cells.setdefault((leaf, period), []).append(each.patches[name].fitted(table.schema))
    _check_size(len(cells))
    return ((cell, merged(cells[cell])) for cell in sorted(cells))
