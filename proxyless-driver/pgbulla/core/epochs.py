"""Checking and decrypting epochs of either kind into Arrow columns, many in one call."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from pgbulla.core.binding import CoreError, check, ffi, lib
from pgbulla.core.codec import borrowed_codec
from pgbulla.core.crypto import RangeKeys
from pgbulla.core.history import Nodes, leaf_in, parse_seal
from pgbulla.core.layout import Layout
from pgbulla.core.rows import Rows
from pgbulla.core.sample import Sample
from pgbulla.core.widening import JoiningBuilder
from pgbulla.model.schema import Column

# What a compressed value of varying size is first expected to take.
_USUAL_SIZE = 16


def block_numbers(layout: Layout, columns: Collection[Column]) -> list[int]:
    """The blocks of a columnar epoch that read_epochs() needs for these columns."""
    read = {version for column in columns for version in column.versions}
    return [0, *(at for at, column in enumerate(layout.schema.payload, 1) if column in read)]


def is_columnar(seal: bytes) -> bool:
    return seal[1:2] == bytes([lib.BULLA_SIGNING_COLUMNAR])


def check_epoch(bundle: bytes, pack: bytes) -> None:
    """Without a key, for a bundle that a chain has accepted. The pack must be whole."""
    leaf = ffi.from_buffer("bulla_node[]", leaf_in(bundle))
    check(lib.bulla_epoch_check((ffi.from_buffer(pack), len(pack)), parse_seal(bundle), leaf))


def read_epochs(
    layout: Layout,
    columns: Collection[Column],
    window: tuple[int, int],
    leaves: Nodes,
    keys: Sequence[RangeKeys],
    sent: Sequence[bytes],
    sample: Sample | None = None,
) -> Iterator[tuple[Nodes, Rows]]:
    """Checks each seal and pack in `sent` against its trusted leaf, and opens the window's rows.

    `keys` are those of the leaves' devices, in the order of their numbers. A few bytes can stand
    for much text, so the rows may come in several parts, each with its leaves.
    """
    sizes = np.fromiter(map(len, sent), np.int64, len(sent))
    data, done, start = b"".join(sent), 0, 0
    held = np.array([(key.address, key.count) for key in keys], np.uintp).reshape(-1, 2)
    held = held.take(np.unique(leaves["device"], return_inverse=True)[1], axis=0)
    counts = leaves["rows"].clip(0, lib.BULLA_MAX_EPOCH_ROWS)
    if sample:
        counts = np.minimum(counts, sizes[1::2] // lib.BULLA_PACK_HEADER)
    room = len(data) + min(_USUAL_SIZE * int(counts.sum()), lib.BULLA_MAX_EPOCH_BYTES)
    while True:
        if room >= 1 << 31:  # Arrow's offsets have 32 bits
            raise CoreError(lib.BULLA_TOO_LARGE, done)
        rows = JoiningBuilder(layout, columns, int(counts[done:].sum()), room)
        rows.c.sampler = _sampler = sample.plan()[0] if sample else ffi.NULL
        given = (
            ffi.from_buffer("bulla_hashed_node[]", leaves) + done,
            ffi.from_buffer("bulla_keys[]", held) + done,
            ffi.from_buffer("uint8_t[]", data) + start,
            ffi.from_buffer("int64_t[]", sizes) + 2 * done,
        )
        epochs = ffi.new("bulla_epochs *", [*given, len(leaves) - done])
        devices = ffi.from_buffer("int64_t[]", rows.devices)
        with borrowed_codec() as codec:
            status = lib.bulla_epochs_read(rows.c, devices, room, codec, layout.c, epochs, *window)
        end = done + epochs.next
        if status != lib.BULLA_FULL:
            check(status, end)
            yield leaves[done:], rows.finish()
            return
        if end > done:
            yield leaves[done:end], rows.finish()
        start += int(sizes[2 * done : 2 * end].sum())
        # That much is enough for any one epoch.
        done, room = end, min(8 * room, len(data) + lib.BULLA_MAX_EPOCH_BYTES)
