"""What a table is made of: columns, and the roles of device and time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from pgbulla.errors import NotSupportedError, ProgrammingError

# The units and limits of a table's time.
from pgbulla.model.types import DAY as DAY
from pgbulla.model.types import MAX_TIME as MAX_TIME
from pgbulla.model.types import MIN_TIME as MIN_TIME
from pgbulla.model.types import SECOND as SECOND
from pgbulla.model.types import Role, Type, names_for
from pgbulla.model.widening import is_wider, type_of, widened

# Arrow is imported where it is used, since a device runs without it.
if TYPE_CHECKING:
    import pyarrow as pa

MAX_COLUMNS = 250
MAX_NAME_BYTES = 63
MAX_DEVICE_BYTES = 128


@dataclass(frozen=True)
class Column:
    """A widened one is in the record's `slot`, and `narrower` in the one that it had before."""

    id: int
    name: str
    type: Type
    not_null: bool = False
    narrower: "Column | None" = None
    slot: int = 0

    @property
    def versions(self) -> list["Column"]:
        """Itself, and then each that it was."""
        return [self, *self.narrower.versions] if self.narrower else [self]

    @property
    def hidden(self) -> bool:
        """Whether it is another's `narrower`, which SQL does not see and writers leave NULL."""
        return self.id < 0

    def fitted(self, values: "pa.Array") -> "pa.Array":
        """Values of a type that it had, cast by way of each that it has had since."""
        if values.type == self.type.arrow:
            return values
        if self.narrower and is_wider(self.narrower.type, type_of(values.type)):
            values = self.narrower.fitted(values)
        return widened(values, self.type)

    def superseded(self, place: int) -> Self:
        """Hidden, for that place in the record. No name in SQL has a NUL."""
        return replace(self, id=-1 - place, name=f"\0{place}", not_null=False)


@dataclass(frozen=True)
class Schema:
    """A table's columns in their SQL order. `epoch` is the length of an epoch in microseconds.

    `defaults`, which are encrypted, and `comments` are by a column's id. The table's own is 0.
    """

    columns: tuple[Column, ...]
    device: Column
    time: Column
    epoch: int
    defaults: Mapping[int, bytes] = field(default_factory=dict, hash=False)
    comments: Mapping[int, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if (count := sum(len(column.versions) for column in self.columns)) > MAX_COLUMNS:
            more = ", and a widened one counts twice" * (count > len(self.columns))
            raise NotSupportedError(f"a table has at most {MAX_COLUMNS} columns{more}")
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
        """A column for each slot of a record, hidden ones too. Device and time have none."""
        each = [c.versions for c in self.columns if c not in (self.device, self.time)]
        slots = [versions[-1] for versions in each]
        for column in sorted((c for versions in each for c in versions[:-1]), key=lambda c: c.slot):
            slots.insert(column.slot, column)
        return tuple(slots)

    def slots_of(self, rows: "pa.RecordBatch") -> list["pa.Array"]:
        """The values for `payload`."""
        import pyarrow as pa

        return [
            pa.nulls(len(rows), c.type.arrow) if c.hidden else rows[c.name] for c in self.payload
        ]

    def as_of(self, slots: int) -> list[Column]:
        """The columns as a writer of records with so many slots knew them."""
        known = {self.device, self.time, *self.payload[:slots]}
        found = (next((v for v in c.versions if v in known), None) for c in self.columns)
        return [column for column in found if column]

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
        """Rows from before some columns were added, with NULL in those, or were changed."""
        import pyarrow as pa

        added = [pa.nulls(len(rows), c.type.arrow) for c in self.columns[rows.num_columns :]]
        known = [c.fitted(a) for a, c in zip(rows.columns, self.columns, strict=False)]
        return pa.record_batch([*known, *added], schema=self.arrow)

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)
