"""What a table is made of: column types, columns, and the roles of device and time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from pgbulla.errors import NotSupportedError, ProgrammingError

# Arrow is imported where it is used, since a device runs without it.
if TYPE_CHECKING:
    import pyarrow as pa

MAX_COLUMNS = 250
MAX_PRECISION = 38
MAX_NAME_BYTES = 63
MAX_DEVICE_BYTES = 128
SECOND = 1_000_000
DAY = 86_400 * SECOND
# Times are microseconds since 1970-01-01 UTC, in the years 1 to 9999.
MIN_TIME = -62_135_596_800 * SECOND
MAX_TIME = 253_402_300_800 * SECOND - 1

# The bytes of a value, if they are fixed, and the Arrow type's factory with its arguments.
_TYPES: dict[str, tuple[int | None, str, tuple[object, ...]]] = {
    "smallint": (2, "int16", ()),
    "integer": (4, "int32", ()),
    "bigint": (8, "int64", ()),
    "real": (4, "float32", ()),
    "double precision": (8, "float64", ()),
    "boolean": (1, "bool_", ()),
    "text": (None, "string", ()),
    "bytea": (None, "binary", ()),
    "uuid": (16, "binary", (16,)),
    "date": (4, "date32", ()),
    "timestamp": (8, "timestamp", ("us",)),
    "timestamptz": (8, "timestamp", ("us", "UTC")),
}
_INTEGERS = ("smallint", "integer", "bigint")
DEVICE_TYPES = ("text", "uuid", *_INTEGERS)
TIME_TYPES = ("timestamptz", "timestamp")


@dataclass(frozen=True)
class Type:
    """A column type. Only numeric has a precision and a scale."""

    name: str
    precision: int = 0
    scale: int = 0

    def __post_init__(self) -> None:
        if self.name == "numeric":
            if not 0 <= self.scale <= self.precision <= MAX_PRECISION or not self.precision:
                raise NotSupportedError(
                    f"numeric needs a precision of 1 to {MAX_PRECISION} and a scale from 0 to the"
                    " precision, as in numeric(6,1), so that every value has one encrypted size"
                )
        elif self.name not in _TYPES:
            raise NotSupportedError(
                f"type {self.name} cannot be stored; use numeric(p,s), {', '.join(_TYPES)}"
            )

    @classmethod
    def parse(cls, text: str) -> Self:
        """The inverse of str()."""
        name, _, modifiers = text.partition("(")
        if name != "numeric" or not modifiers:
            return cls(text)
        return cls(name, *map(int, modifiers.rstrip(")").split(",")))

    def __str__(self) -> str:
        return f"numeric({self.precision},{self.scale})" if self.name == "numeric" else self.name

    @property
    def size(self) -> int | None:
        """The bytes that a record holds a value in. None for text and bytea."""
        if self.name == "numeric":
            return 4 if self.precision <= 9 else 8 if self.precision <= 18 else 16
        return _TYPES[self.name][0]

    @cached_property
    def arrow(self) -> "pa.DataType":
        import pyarrow as pa

        if self.name == "numeric":
            return pa.decimal128(self.precision, self.scale)
        _, factory, arguments = _TYPES[self.name]
        return getattr(pa, factory)(*arguments)

    @property
    def exact(self) -> bool:
        """Whether values are fixed-point numbers, whose sums do not depend on their order."""
        return self.name == "numeric" or self.name in _INTEGERS


@dataclass(frozen=True)
class Column:
    id: int
    name: str
    type: Type
    not_null: bool = False


@dataclass(frozen=True)
class Schema:
    """A table's columns in their SQL order. `epoch` is the length of an epoch in microseconds."""

    columns: tuple[Column, ...]
    device: Column
    time: Column
    epoch: int

    def __post_init__(self) -> None:
        if len(self.columns) > MAX_COLUMNS:
            raise NotSupportedError(f"a table has at most {MAX_COLUMNS} columns")
        for role, column, types in (
            ("device", self.device, DEVICE_TYPES),
            ("time", self.time, TIME_TYPES),
        ):
            if column.type.name not in types:
                raise ProgrammingError(
                    f'the {role} column "{column.name}" is {column.type};'
                    f" it must be one of {', '.join(types)}"
                )
        if self.epoch < SECOND:
            raise ProgrammingError("an epoch lasts at least 1 second")

    @cached_property
    def payload(self) -> tuple[Column, ...]:
        """The encrypted columns: all but device and time, which the record's header carries."""
        return tuple(c for c in self.columns if c not in (self.device, self.time))

    @cached_property
    def arrow(self) -> "pa.Schema":
        import pyarrow as pa

        return pa.schema([(column.name, column.type.arrow) for column in self.columns])

    @cached_property
    def row_bytes(self) -> int:
        """The least that a record takes in memory, with its device, number and time."""
        widths = [
            c.type.arrow.bit_width for c in self.payload if c.type.name not in ("text", "bytea")
        ]
        return 24 + sum(widths) // 8

    def with_columns(self, types: Mapping[str, Type]) -> Self:
        first = max(column.id for column in self.columns) + 1
        added = (Column(id, *column) for id, column in enumerate(types.items(), first))
        return replace(self, columns=(*self.columns, *added))

    def widen(self, rows: "pa.RecordBatch") -> "pa.RecordBatch":
        """Rows from before some columns were added, with NULL in those."""
        import pyarrow as pa

        added = [pa.nulls(len(rows), c.type.arrow) for c in self.columns[rows.num_columns :]]
        return pa.record_batch([*rows.columns, *added], schema=self.arrow)

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)
