"""The column types, and all that the rest of the driver needs to know of each.

A type is one entry of TYPES. Other modules ask a `Type` for a fact, and never look at its name.
Each type declares a family: the types of one family are read, stored and ordered by the same code.
A job that needs such code, like parsing a file's text, keeps it in one table made by
`for_each_family`, which refuses to leave a family out.

A type that the driver has no code for is one line of LITERALS. A record holds such a value, or any
array, as its text, and only PostgreSQL reads that: see postgres/wrapper/literals.c.

A device imports this module but neither Arrow nor SQLAlchemy, so their types are given by name.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias, TypeVar, cast

from pgbulla.errors import NotSupportedError

if TYPE_CHECKING:
    import pyarrow as pa

MAX_PRECISION = 38
SECOND = 1_000_000
DAY = 86_400 * SECOND
# Times are microseconds since 1970-01-01 UTC, in the years 1 to 9999.
MIN_TIME = -62_135_596_800 * SECOND
MAX_TIME = 253_402_300_800 * SECOND - 1
_YEAR_2000 = 10_957 * DAY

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
    LITERAL = auto()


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
        Family.LITERAL: _Traits("bytes"),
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


_NAMING: tuple[Role, ...] = ("device", "key")

# Manifests and provisioning blobs hold these names, so neither a name nor its size may ever change.
TYPES = {
    "text": Facts(Family.TEXT, 25, None, "bulla_value", ("string",), ("TEXT",), _NAMING),
    # Only with a length. Without one it is text.
    "varchar": Facts(Family.TEXT, 1043, None, "bulla_value", ("string",), ("VARCHAR",), _NAMING),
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
    ),
    "timestamp": Facts(
        Family.LOCAL_TIME,
        1114,
        8,
        "int64_t",
        ("timestamp", "us"),
        ("TIMESTAMP", False),
        roles=("time",),
    ),
}


def _literal(oid: int, *sqlalchemy: object) -> Facts:
    return Facts(Family.LITERAL, oid, None, "bulla_value", ("string",), sqlalchemy)


# A type belongs here only if its text means the same on every machine. That of money does not.
LITERALS = {
    "char": _literal(1042, "CHAR"),
    # Without a precision, or with one that no slot holds.
    "numeric": _literal(1700, "NUMERIC"),
    "json": _literal(114, "JSON"),
    "jsonb": _literal(3802, "JSONB"),
    "time": _literal(1083, "TIME", False),
    "timetz": _literal(1266, "TIME", True),
    "interval": _literal(1186, "INTERVAL"),
    "inet": _literal(869, "INET"),
    "cidr": _literal(650, "CIDR"),
    "macaddr": _literal(829, "MACADDR"),
    "point": _literal(600),
}
# By the OID of their elements.
_ARRAY_OIDS = {
    16: 1000, 17: 1001, 20: 1016, 21: 1005, 23: 1007, 25: 1009, 114: 199, 600: 1017, 650: 651,
    700: 1021, 701: 1022, 829: 1040, 869: 1041, 1042: 1014, 1043: 1015, 1082: 1182,
    1083: 1183, 1114: 1115, 1184: 1185, 1186: 1187, 1266: 1270, 1700: 1231, 2950: 2951,
    3802: 3807,
}  # fmt: skip
_LENGTH, _DIGITS, _FIELD = (
    r"\([1-9]\d{0,6}\)",
    r"(\([0-6]\))?",
    "(year|month|day|hour|minute|second)",
)
# What may follow a type's name.
_DETAILS = {
    "varchar": f"({_LENGTH})?",
    "char": _LENGTH,
    "numeric": r"(\([1-9]\d{0,2},-?\d{1,3}\)|\(1000,-?\d{1,3}\))?",
    "interval": rf"( {_FIELD}( to {_FIELD})?)?{_DIGITS}",
    **dict.fromkeys(["time", "timetz", "timestamp", "timestamptz"], _DIGITS),
}
_SPELLING = re.compile(r"(interval|[^(\[]+)(.*?)(\[\])?")
_LONG_NAMES = {
    r"^character varying": "varchar",
    r"^character\b": "char",
    r"^(time|timestamp)(\(\d\))? with time zone": r"\1tz\2",
    r" without time zone": "",
}


def names_for(role: Role) -> list[str]:
    return [name for name, facts in TYPES.items() if role in facts.roles]


def with_oid(oid: int) -> str | None:
    """The name of the type that has this OID in PostgreSQL."""
    return next((name for name, facts in TYPES.items() if facts.oid == oid), None)


def plain_types() -> list["Type"]:
    """Those that take no precision."""
    return [Type(name) for name in TYPES if name not in ("numeric", "varchar")]


@dataclass(frozen=True)
class Type:
    """A column type. Only a numeric that fits a slot has a precision and a scale.

    `detail` is what else follows the name, such as the "(20)" of varchar(20).
    """

    name: str
    precision: int = 0
    scale: int = 0
    detail: str = ""
    array: bool = False

    def __post_init__(self) -> None:
        known = self.name in TYPES or self.name in LITERALS
        if not known or not re.fullmatch(_DETAILS.get(self.name, ""), self.detail):
            names = ", ".join({**TYPES, **LITERALS}).replace("char,", "char(n),")
            raise NotSupportedError(
                f"type {self} cannot be stored; use {names}, or an array of one"
            )
        if not 0 <= self.scale <= self.precision <= MAX_PRECISION:
            raise NotSupportedError(f"{self} does not fit a slot")

    @classmethod
    def parse(cls, text: str) -> Self:
        """The inverse of str()."""
        if not (parts := _SPELLING.fullmatch(text)):
            return cls(text)
        name, detail, array = parts[1], parts[2], bool(parts[3])
        if name == "numeric" and (
            digits := re.fullmatch(r"\( *(\d+) *(?:, *(-?\d+) *)?\)", detail)
        ):
            precision, scale = int(digits[1]), int(digits[2] or 0)
            if precision and 0 <= scale <= precision <= MAX_PRECISION:
                return cls(name, precision, scale, array=array)
            detail = f"({precision},{scale})"
        return cls("text" if text == "varchar" else name, detail=detail, array=array)

    @classmethod
    def from_catalog(cls, text: str) -> Self:
        """From what format_type() prints."""
        for long, short in _LONG_NAMES.items() if text not in TYPES else ():
            text = re.sub(long, short, text)
        return cls.parse(text)

    def __str__(self) -> str:
        digits = f"({self.precision},{self.scale})" if self.precision else self.detail
        return self.name + digits + "[]" * self.array

    @cached_property
    def element(self) -> "Type":
        """Itself, unless it is an array."""
        return replace(self, array=False)

    @cached_property
    def _facts(self) -> Facts:
        if self.array:
            return _literal(_ARRAY_OIDS[self.element.oid])
        return (LITERALS if self.name in LITERALS and not self.precision else TYPES)[self.name]

    @cached_property
    def family(self) -> Family:
        return self._facts.family

    @cached_property
    def oid(self) -> int:
        return self._facts.oid

    @cached_property
    def modifiers(self) -> tuple[int, ...]:
        """The numbers in brackets after its name."""
        if self.precision:
            return self.precision, self.scale
        return tuple(map(int, re.findall(r"-?\d+", self.detail)))

    def may_be(self, role: Role) -> bool:
        return role in self._facts.roles

    @property
    def literal(self) -> bool:
        return self.family is Family.LITERAL

    @property
    def json(self) -> bool:
        return self.name in ("json", "jsonb") and not self.array

    @property
    def numeric(self) -> bool:
        return self.name == "numeric" and not self.array

    @property
    def clock(self) -> bool:
        """Whether it is a time of day."""
        return self.name in ("time", "timetz") and not self.array

    @property
    def textual(self) -> bool:
        """Whether any word may be a value, even NA."""
        return self.name in ("text", "varchar", "char") and not self.array

    @property
    def longest(self) -> int | None:
        """The most characters that a value has, if the type sets a limit."""
        return self.modifiers[0] if self.name in ("char", "varchar") and self.detail else None

    @property
    def parsed(self) -> bool:
        """Whether not all text is a value of it, so that PostgreSQL has to check what is stored."""
        return self.literal or self.longest is not None

    def rounded(self, times: Any) -> Any:
        """A time, or NumPy's array of them, as timestamp(p) holds it: halves go away from 2000."""
        if not self.detail:
            return times
        step = 10 ** (6 - self.modifiers[0])
        return (times + (step - (times < _YEAR_2000)) // 2) // step * step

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
        """Whether a record holds a value as UTF-8 with no NUL."""
        return self.family in (Family.TEXT, Family.LITERAL)

    @cached_property
    def _slot(self) -> Facts:
        """The facts of the type whose slot it takes."""
        if self.family is Family.DECIMAL and self.precision <= 18:
            return TYPES["integer" if self.precision <= 9 else "bigint"]
        return self._facts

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

        factory, *arguments = self._facts.arrow
        return getattr(pa, factory)(*arguments, *(self.modifiers if self.exact else ()))

    def sqlalchemy(self) -> object:
        """For a type that SQLAlchemy lacks it is NullType, as on PostgreSQL itself."""
        from sqlalchemy import types
        from sqlalchemy.dialects import postgresql

        if self.array:
            return postgresql.ARRAY(cast("Any", self.element.sqlalchemy()))
        if not self._facts.sqlalchemy:
            return types.NullType()
        factory, *arguments = self._facts.sqlalchemy
        return getattr(postgresql, factory)(*arguments, *self.modifiers)
