"""From the table options `equality`, `ordered` and `summable` to a table's list of terms."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.model.schema import Column, Schema
from pgbulla.model.types import Type

OPTIONS = ("equality", "ordered", "summable")
TOKENS = ("equality", "ordered")
SUMS = ("padded", "elgamal", "paillier")
MAX_SUM_PRECISION = 18
_PAILLIER_BITS = {"paillier": 3072, "paillier4096": 4096}
_SLOT_BITS = 128
_ITEM = re.compile(r'\s*(?:"((?:[^"]|"")+)"|([^\s,:"]+))\s*(?::\s*(\w+)\s*)?(?:,(?!\s*$)|$)')
_REVEALS = {
    "equality": "which records have equal values",
    "ordered": "the order of the values, and which records have equal ones",
}


@dataclass(frozen=True)
class Term:
    """One term of a table. A table never uses a number twice.

    Only a Paillier term has several columns. `generation` is that of the table key behind it.
    """

    number: int
    scheme: str
    columns: tuple[Column, ...]
    generation: int = 0
    group: str = ""
    bits: int = 0

    @property
    def column(self) -> Column:
        return self.columns[0]

    @property
    def name(self) -> str:
        """Its column on the server."""
        return f"term_{self.number}"

    @property
    def identity(self) -> bytes:
        """What its keys are bound to. After a restore or a fork, a number may name another term."""
        numbers = [self.number, self.bits, *(column.id for column in self.columns)]
        return self.scheme.encode() + struct.pack(f"<x{len(numbers)}I", *numbers)

    def dictionary(self, table_id: int) -> str:
        """The table in bulla_data that holds an ordered term's codes."""
        return f"order_{table_id}_{self.number}"

    @property
    def reveals(self) -> str | None:
        return _REVEALS.get(self.scheme)

    def __str__(self) -> str:
        return f"{self.scheme} term of {', '.join(column.name for column in self.columns)}"


def declare(
    schema: Schema,
    options: Mapping[str, str],
    old: Sequence[Term],
    number: int,
    generation: int,
    others: Sequence[Term],
) -> tuple[Term, ...]:
    """The terms that the options ask for. Those not among `old` are numbered from `number` up.

    `others` are the terms of other tables.
    """
    kept = {replace(term, number=0): term for term in old}
    terms = []
    for wanted in _wanted(schema, options):
        wanted = replace(wanted, generation=generation)
        if wanted in kept:
            terms.append(kept[wanted])
        else:
            terms.append(replace(wanted, number=number))
            number += 1
    types: dict[str, Type] = {}
    for term in [*others, *terms]:
        if term.group and types.setdefault(term.group, term.column.type) != term.column.type:
            raise ProgrammingError(
                f'"{term.column.name}" is {term.column.type}, but the columns of the join group'
                f' "{term.group}" are {types[term.group]}'
            )
    return tuple(sorted(terms, key=lambda term: term.number))


def describe(terms: Sequence[Term]) -> list[str]:
    """What to tell someone who declares these terms."""
    return [
        f'{term.scheme} on "{term.column.name}" shows the server {term.reveals}, here'
        + (f' and across the join group "{term.group}"' if term.group else "")
        + " and in queries; from that it can often guess the values of a column that has few"
        for term in terms
        if term.reveals
    ]


def _wanted(schema: Schema, options: Mapping[str, str]) -> Iterator[Term]:
    ordered = listed_columns(schema, options, "ordered")
    for column, suffix in ordered.items():
        if suffix:
            raise ProgrammingError(f'ordered takes only column names, not ":{suffix}"')
        yield Term(0, "ordered", (column,))
    for column, group in listed_columns(schema, options, "equality").items():
        if group or column not in ordered:
            yield Term(0, "equality", (column,), group=group)
    summable = listed_columns(schema, options, "summable")
    for column, scheme in summable.items():
        if not column.type.exact or column.type.precision > MAX_SUM_PRECISION:
            raise NotSupportedError(
                f'"{column.name}" is {column.type}; summable needs an integer type, or numeric'
                f" with a precision of at most {MAX_SUM_PRECISION}"
            )
        if scheme in ("", "padded", "elgamal"):
            yield Term(0, scheme or "padded", (column,))
        elif scheme not in _PAILLIER_BITS:
            raise ProgrammingError(
                f'unknown scheme "{scheme}"; use padded, elgamal, {" or ".join(_PAILLIER_BITS)}'
            )
    for name, bits in _PAILLIER_BITS.items():
        packed = tuple(column for column in schema.payload if summable.get(column) == name)
        slots = bits // _SLOT_BITS - 1
        for first in range(0, len(packed), slots):
            yield Term(0, "paillier", packed[first : first + slots], bits=bits)


def listed_columns(schema: Schema, options: Mapping[str, str], option: str) -> dict[Column, str]:
    """The columns that an option lists, each with what follows its colon."""
    text, at = options.get(option, "").strip(), 0
    items: dict[Column, str] = {}
    while at < len(text):
        if not (item := _ITEM.match(text, at)):
            raise ProgrammingError(f"{option} must be a list of columns, as in {option} = 'a, b'")
        at = item.end()
        name = item[1].replace('""', '"') if item[1] else item[2]
        column = schema.column(name) or (None if item[1] else schema.column(name.lower()))
        if not column:
            raise ProgrammingError(f'{option} names "{name}", which is not a column')
        if column not in schema.payload:
            raise ProgrammingError(
                f'{option} needs no "{name}": the server already sees the device and the time'
            )
        if column.type.literal:
            raise NotSupportedError(
                f'{option} cannot take "{name}": only PostgreSQL can compare or add {column.type}'
                + "; give it a precision, as in numeric(6,1)" * (str(column.type) == "numeric")
            )
        if column in items:
            raise ProgrammingError(f'{option} names "{name}" twice')
        items[column] = (item[3] or "").lower()
    return items
