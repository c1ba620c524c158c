"""What every file format is read into, and the few array helpers that all steps use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]

CHUNK_BYTES = 4 << 20
SAMPLE_BYTES = 64 << 10
MAX_ROW_BYTES = 32 << 20


@dataclass(frozen=True)
class Problem:
    """Why a row cannot be loaded."""

    line: int
    column: str | None
    reason: str


@dataclass
class Chunk:
    """Consecutive rows of a file. Cells are text, unless the format has types of its own."""

    columns: dict[str, pa.Array]
    lines: Integers
    # Rows that could not even be split into cells. They are in neither `columns` nor `lines`.
    problems: list[Problem] = field(default_factory=list)
    # The row that starts at a line, as the file has it.
    original: Callable[[int], str] = lambda line: ""
    # How many of the file's bytes have been read.
    position: int = 0


class Format(Protocol):
    # What a row's number is called in messages.
    unit: str
    # Set only where numbers are spelled by local custom.
    delimiter: str | None
    # Whether later rows can bring further columns.
    sparse: bool
    notes: list[str]

    def chunks(self, size: int) -> Iterator[Chunk]:
        """The file from its start, in pieces of about `size` bytes."""


@dataclass
class Converted:
    """Values, NULL wherever `problems` has a reason for that index."""

    values: pa.Array
    problems: dict[int, str] = field(default_factory=dict)
    rounded: Mask | None = None


def mask(flags: pa.Array) -> Mask:
    """A boolean array for NumPy, with NULL as false."""
    result: Mask = (flags.fill_null(False) if flags.null_count else flags).to_numpy(False)
    return result


def matches(text: pa.Array, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def present(values: pa.Array) -> Mask:
    return mask(values.is_valid())


def only(values: pa.Array, keep: Mask) -> pa.Array:
    """`values` with NULL wherever `keep` is false."""
    return values if keep.all() else pc.if_else(keep, values, pa.scalar(None, values.type))


def indices(flags: Mask) -> list[int]:
    result: list[int] = np.flatnonzero(flags).tolist()
    return result


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def quoted(text: str) -> str:
    """A user's text for a message: short, and with control characters spelled out."""
    shown = text if len(text) <= 80 else text[:77] + "..."
    return '"' + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown) + '"'
