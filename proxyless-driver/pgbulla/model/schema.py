"""What a table is made of: columns, and the roles of device and time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from pgbulla.errors import NotSupportedError, ProgrammingError

# The units and limits of a table's time.
from pgbulla.model.types import DAY as DAY
from pgbulla.model.types import MAX_TIME as MAX_TIME
from pgbulla.model.types import MIN_TIME as MIN_TIME
from pgbulla.model.types import SECOND as SECOND
from pgbulla.model.types import Role, Type, names_for

# Arrow is imported where it is used, since a device runs without it.
if TYPE_CHECKING:
    import pyarrow as pa

MAX_COLUMNS = 250
MAX_NAME_BYTES = 63
MAX_DEVICE_BYTES = 128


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
        roles: dict[Role, Column] = {"device": self.device, "time": self.time}
        for role, column in roles.items():
            if not column.type.may_be(role):
                raise ProgrammingError(
                    f'the {role} column "{column.name}" is {column.type};'
                    f" it must be one of {', '.join(names_for(role))}"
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
        widths = [c.type.arrow.bit_width for c in self.payload if not c.type.variable]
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
