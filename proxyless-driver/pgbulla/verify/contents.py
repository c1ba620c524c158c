"""Checking and decrypting what trusted nodes commit to: records, summaries and filters."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgbulla.core.binding import CoreError
from pgbulla.core.crypto import RangeKeys
from pgbulla.core.device import checked_entry
from pgbulla.core.epochs import read_epochs
from pgbulla.core.history import SEAL_SIZE, Nodes, Seal, node_bytes, open_parts
from pgbulla.core.ids import device_of, epoch_of
from pgbulla.core.records import epoch_hash
from pgbulla.core.rows import Rows
from pgbulla.core.sample import Sample
from pgbulla.core.widening import join_summaries
from pgbulla.errors import AlteredError, DataError, MissingError, VerificationError
from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.verify.failures import failure
from pgbulla.verify.prover import Batch, OfferedEpochs

KeysOf: TypeAlias = Callable[[int], RangeKeys]


def check_batches(
    table: Table,
    keys_of: KeysOf,
    leaves: Nodes,
    sent: OfferedEpochs,
    columns: Collection[Column],
    window: tuple[int, int],
    sample: Sample | None = None,
) -> Iterator[Batch]:
    """The records of `leaves` that lie in the window, in at least one batch.

    `sent` is (id, seal, pack) for each.
    """
    by_id = {id: (seal, pack) for id, seal, pack in sent}
    parts: list[bytes] = []
    for id in leaves["id"].tolist():
        seal, pack = by_id.get(id, (None, None))
        if seal is None or pack is None:
            name = table.roster[device_of(id)].name
            raise MissingError("the epoch is not there", table.name, name, epoch_of(id))
        parts += seal, pack
    keys = [keys_of(number) for number in np.unique(leaves["device"]).tolist()]
    try:
        yield from read_epochs(table.layout, columns, window, leaves, keys, parts, sample)
    except CoreError as error:
        raise _at(error, "its records are", table, leaves) from None
    except pa.ArrowInvalid as error:
        problem = f'a device of "{table.name}" signed a value that its column cannot hold: {error}'
        raise DataError(problem) from None


def check_rows(
    table: Table,
    keys_of: KeysOf,
    leaves: Nodes,
    sent: OfferedEpochs,
    columns: Collection[Column],
    window: tuple[int, int],
) -> Rows:
    batches = check_batches(table, keys_of, leaves, sent, columns, window)
    return Rows.join([rows for _, rows in batches])


def check_parts(
    table: Table, keys_of: KeysOf, nodes: Nodes, part: str, sent: bytes
) -> NDArray[np.uint8]:
    keys = [keys_of(number) for number in np.unique(nodes["device"]).tolist()]
    try:
        plain = open_parts(table.layout, nodes, part, sent, keys)
    except CoreError as error:
        raise _at(error, f"a {part} in the history tree is", table, nodes) from None
    if part == "summary":
        join_summaries(table.layout, plain)
    return plain


def check_entries(table: Table, nodes: Nodes, sent: Mapping[int, bytes]) -> list[bytes]:
    """`sent` has each node's summary and filter, by id."""
    entries = []
    for at, id in enumerate(nodes["id"].tolist()):
        try:
            entries.append(checked_entry(node_bytes(nodes[at : at + 1]), sent.get(id, b"")))
        except CoreError as error:
            raise failure(error, "a peak is", table, device_of(id), epoch_of(id)) from None
    return entries


def check_seals(table: Table, leaves: Nodes, sent: Mapping[int, bytes]) -> list[Seal]:
    """`sent` is by id. A leaf commits to all of its seal but the history root and signature."""
    seals = []
    for id, left in leaves[["id", "left"]].tolist():
        place = table.name, table.roster[device_of(id)].name, epoch_of(id)
        if (seal := sent.get(id)) is None:
            raise MissingError("the seal is not there", *place)
        if len(seal) != SEAL_SIZE or epoch_hash(seal) != left:
            raise AlteredError("the seal is not the one in the history", *place)
        seals.append(Seal(seal))
    return seals


def _at(error: CoreError, subject: str, table: Table, nodes: Nodes) -> VerificationError:
    id = int(nodes["id"][error.index])
    return failure(error, subject, table, device_of(id), epoch_of(id))
