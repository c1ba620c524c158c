"""The column types, and all that the rest of the driver needs to know of each.

A type is one entry of TYPES. Other modules ask a `Type` for a fact, and never look at its name.
Each type declares a family: the types of one family are read, stored and ordered by the same code.
A job that needs such code, like parsing a file's text, keeps it in one table made by
`for_each_family`, which refuses to leave a family out.

A device imports this module but neither Arrow nor SQLAlchemy, so their types are given by name.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias, TypeVar

from pgbulla.errors import NotSupportedError

if TYPE_CHECKING:
    import pyarrow as pa

MAX_PRECISION = 38
SECOND = 1_000_000
DAY = 86_400 * SECOND
# Times are microseconds since 1970-01-01 UTC, in the years 1 to 9999.
MIN_TIME = -62_135_596_800 * SECOND
MAX_TIME = 253_402_300_800 * SECOND - 1

Role: TypeAlias = Literal["device", "time", "key"]
TokenForm: TypeAlias = Literal["integer", "float", "bytes"]
_Entry = TypeVar("_Entry")


class Family(StrEnum):
    """To share a family, two types must accept the same values, and compare them alike."""

    TEXT = auto()
    BYTES = auto()
    UUID = auto()
    INTEGER = auto()
    DECIMAL = auto()
    FLOAT = auto()
    BOOLEAN = auto()
    DATE = auto()
    INSTANT = auto()
    LOCAL_TIME = auto()


def for_each_family(table: Mapping[Family, _Entry]) -> Mapping[Family, _Entry]:
    """A job's table, checked as its module is imported."""
    if missing := [family.name for family in Family if family not in table]:
        raise NotImplementedError(f"this table needs an entry for the family {', '.join(missing)}")
    return table


class _Traits(NamedTuple):
    """What the types of a family have in common. `Type` says what each means."""

    token_form: TokenForm
    exact: bool = False
    tick: int = 0
    bounds: tuple[int, int] | None = None


_TRAITS = for_each_family(
    {
        Family.TEXT: _Traits("bytes"),
        Family.BYTES: _Traits("bytes"),
        Family.UUID: _Traits("bytes"),
        Family.INTEGER: _Traits("integer", exact=True),
        Family.DECIMAL: _Traits("integer", exact=True),
        Family.FLOAT: _Traits("float"),
        Family.BOOLEAN: _Traits("integer", bounds=(0, 1)),
        Family.DATE: _Traits("integer", tick=DAY, bounds=(MIN_TIME // DAY, MAX_TIME // DAY)),
        Family.INSTANT: _Traits("integer", tick=1, bounds=(MIN_TIME, MAX_TIME)),
        Family.LOCAL_TIME: _Traits("integer", tick=1, bounds=(MIN_TIME, MAX_TIME)),
    }
)


class Facts(NamedTuple):
    """`arrow` and `sqlalchemy` name a factory in that library, and then give its arguments."""

    family: Family
    oid: int
    # The bytes of its slot in a record. None if values vary in size.
    size: int | None
    # A member of a device's C struct. One of 16 bytes is an array of these.
    c_type: str
    arrow: tuple[Any, ...]
    sqlalchemy: tuple[Any, ...]
    roles: tuple[Role, ...] = ()
    # What PostgreSQL's format_type() prints for a column that is to have this type.
    aliases: tuple[str, ...] = ()


_NAMING: tuple[Role, ...] = ("device", "key")

# Manifests and provisioning blobs hold these names, so neither a name nor its size may ever change.
TYPES = {
    "text": Facts(
        Family.TEXT,
        25,
        None,
        "bulla_value",
        ("string",),
        ("TEXT",),
        _NAMING,
        ("character varying",),
    ),
    "bytea": Facts(Family.BYTES, 17, None, "bulla_value", ("binary",), ("BYTEA",), ("key",)),
    "uuid": Facts(Family.UUID, 2950, 16, "uint8_t", ("binary", 16), ("UUID",), _NAMING),
    "smallint": Facts(Family.INTEGER, 21, 2, "int16_t", ("int16",), ("SMALLINT",), _NAMING),
    "integer": Facts(Family.INTEGER, 23, 4, "int32_t", ("int32",), ("INTEGER",), _NAMING),
    "bigint": Facts(Family.INTEGER, 20, 8, "int64_t", ("int64",), ("BIGINT",), _NAMING),
    # At its widest. Up to 18 digits it takes the slot of an integer.
    "numeric": Facts(Family.DECIMAL, 1700, 16, "uint8_t", ("decimal128",), ("NUMERIC",), ("key",)),
    "real": Facts(Family.FLOAT, 700, 4, "float", ("float32",), ("REAL",)),
    "double precision": Facts(
        Family.FLOAT, 701, 8, "double", ("float64",), ("DOUBLE_PRECISION", 53)
    ),
    "boolean": Facts(Family.BOOLEAN, 16, 1, "bool", ("bool_",), ("BOOLEAN",)),
    "date": Facts(Family.DATE, 1082, 4, "int32_t", ("date32",), ("DATE",)),
    "timestamptz": Facts(
        Family.INSTANT,
        1184,
        8,
        "int64_t",
        ("timestamp", "us", "UTC"),
        ("TIMESTAMP", True),
        roles=("time",),
        aliases=("timestamp with time zone",),
    ),
    "timestamp": Facts(
        Family.LOCAL_TIME,
        1114,
        8,
        "int64_t",
        ("timestamp", "us"),
        ("TIMESTAMP", False),
        roles=("time",),
        aliases=("timestamp without time zone",),
    ),
}


def names_for(role: Role) -> list[str]:
    return [name for name, facts in TYPES.items() if role in facts.roles]


def with_oid(oid: int) -> str | None:
    """The name of the type that has this OID in PostgreSQL."""
    return next((name for name, facts in TYPES.items() if facts.oid == oid), None)


def plain_types() -> list["Type"]:
    """Those that take no precision."""
    return [Type(name) for name, facts in TYPES.items() if facts.family is not Family.DECIMAL]


@dataclass(frozen=True)
class Type:
    """A column type. Only numeric has a precision and a scale."""

    name: str
    precision: int = 0
    scale: int = 0

    def __post_init__(self) -> None:
        if self.name not in TYPES:
            others = ", ".join(map(str, plain_types()))
            raise NotSupportedError(
                f"type {self.name} cannot be stored; use numeric(p,s), {others}"
            )
        if self.modifiers and not (
            0 <= self.scale <= self.precision <= MAX_PRECISION and self.precision
        ):
            raise NotSupportedError(
                f"numeric needs a precision of 1 to {MAX_PRECISION} and a scale from 0 to the"
                " precision, as in numeric(6,1), so that every value has one encrypted size"
            )

    @classmethod
    def parse(cls, text: str) -> Self:
        """The inverse of str()."""
        name, _, modifiers = text.partition("(")
        if not modifiers or name not in TYPES or TYPES[name].family is not Family.DECIMAL:
            return cls(text)
        return cls(name, *map(int, modifiers.rstrip(")").split(",")))

    @classmethod
    def from_catalog(cls, text: str) -> Self:
        """From what format_type() prints. One type's name comes before another's alias."""
        aliased = (name for name, facts in TYPES.items() if text in facts.aliases)
        return cls.parse(text if text in TYPES else next(aliased, text))

    def __str__(self) -> str:
        return f"{self.name}({self.precision},{self.scale})" if self.modifiers else self.name

    @cached_property
    def family(self) -> Family:
        return TYPES[self.name].family

    @cached_property
    def oid(self) -> int:
        return TYPES[self.name].oid

    @cached_property
    def modifiers(self) -> tuple[int, ...]:
        """The numbers in brackets after its name."""
        return (self.precision, self.scale) if self.family is Family.DECIMAL else ()

    def may_be(self, role: Role) -> bool:
        return role in TYPES[self.name].roles

    @cached_property
    def exact(self) -> bool:
        """Whether values are fixed-point numbers, whose sums do not depend on their order."""
        return _TRAITS[self.family].exact

    @property
    def floating(self) -> bool:
        return self.family is Family.FLOAT

    @property
    def tick(self) -> int:
        """A date or time is stored as a count of so many microseconds since 1970. Else it is 0."""
        return _TRAITS[self.family].tick

    @property
    def temporal(self) -> bool:
        return bool(self.tick)

    @property
    def utf8(self) -> bool:
        """Whether values are UTF-8 with no NUL, which a collation puts in order."""
        return self.family is Family.TEXT

    @cached_property
    def _slot(self) -> Facts:
        """The facts of the type whose slot it takes."""
        if self.family is Family.DECIMAL and self.precision <= 18:
            return TYPES["integer" if self.precision <= 9 else "bigint"]
        return TYPES[self.name]

    @cached_property
    def size(self) -> int | None:
        """The bytes that a record holds a value in. None if they vary."""
        return self._slot.size

    @property
    def variable(self) -> bool:
        return self.size is None

    @cached_property
    def bounds(self) -> tuple[int, int] | None:
        """The least and greatest stored integer, where the slot could hold more."""
        if self.family is Family.DECIMAL:
            return 1 - 10**self.precision, 10**self.precision - 1
        return _TRAITS[self.family].bounds

    @property
    def whole_digits(self) -> int:
        """An exact type holds every number with so many digits before the point."""
        if self.family is Family.DECIMAL:
            return self.precision - self.scale
        return len(str(1 << 8 * (self.size or 1) - 1)) - 1

    @property
    def token_form(self) -> TokenForm:
        """How a value becomes bytes that sort as it does: here, and in a device's C code."""
        return _TRAITS[self.family].token_form

    @cached_property
    def sortable_width(self) -> int:
        """How many such bytes every value has, or 0 if that varies."""
        if self.family is Family.DECIMAL:
            return int(10**self.precision).bit_length() // 8 + 1
        return 8 if self.floating else self.size or 0

    @property
    def c_type(self) -> str:
        return self._slot.c_type

    @cached_property
    def arrow(self) -> "pa.DataType":
        import pyarrow as pa

        return self._make(pa, *TYPES[self.name].arrow)

    def sqlalchemy(self) -> object:
        from sqlalchemy.dialects import postgresql

        return self._make(postgresql, *TYPES[self.name].sqlalchemy)

    def _make(self, library: ModuleType, factory: str, *arguments: object) -> Any:
        return getattr(library, factory)(*arguments, *self.modifiers)
