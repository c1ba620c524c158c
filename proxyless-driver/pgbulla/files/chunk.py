"""What every file format is read into, and the few array helpers that all steps use."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgbulla.errors import DataError

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]

CHUNK_BYTES = 4 << 20
SAMPLE_BYTES = 64 << 10
MAX_ROW_BYTES = 32 << 20
MAX_FIELDS = 2000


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
    # Those cells of a column that the file marks as text, as JSON does with quotes.
    strings: Callable[[str], pa.Array | None] = lambda header: None
    # Which cells of a column stand for NULL even where they could be text, as NA does in CSV.
    markers: Callable[[str], Mask | None] = lambda header: None
    # Columns that inference has dictionary-encoded, so that conversion need not again.
    encoded: dict[str, pa.DictionaryArray] = field(default_factory=dict)


class Origin(Protocol):
    """What rows come from. `size` is in bytes, and `stem` can name a device."""

    name: str
    size: int
    path: Path | None

    @property
    def stem(self) -> str: ...


class Format(Protocol):
    # What a row's number is called in messages.
    unit: str
    # Set only where numbers are spelled by local custom.
    delimiter: str | None
    # Whether later rows can bring further columns.
    sparse: bool
    # Each once, in order. Reading the chunks can add to them.
    notes: dict[str, None]

    def chunks(self, size: int) -> Iterator[Chunk]:
        """The file from its start, in pieces of about `size` bytes."""


@dataclass
class Converted:
    """Values, NULL wherever `problems` has a reason for that index."""

    values: pa.Array
    problems: dict[int, str] = field(default_factory=dict)
    rounded: Mask | None = None
    # The cells that were words such as NA, and became NULL.
    nulled: Mask | None = None
    # For times near an hour that clocks repeated: the local time of those with no offset.
    local: pa.Array | None = None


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


def listed(headers: Iterable[str], most: int = 30) -> str:
    shown = [quoted(header) for header in headers]
    return ", ".join(shown[:most]) + ", ..." * (len(shown) > most)


def too_wide(where: str) -> DataError:
    return DataError(
        f"{where}: there are over {MAX_FIELDS:,} columns, which is the limit of a file"
    )
