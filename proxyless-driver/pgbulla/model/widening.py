"""Giving a column a wider type, though no sealed record can change.

If the new type reads the old one's bytes, only the manifest changes. Otherwise the column gets a
second slot at the end of the record, as an added column would. Older records, and boards that
were set up before, have their value in the first slot. Newer ones leave that NULL.
"""

from typing import TYPE_CHECKING

from pgbulla.model.types import MAX_PRECISION, Family, Type, plain_types

if TYPE_CHECKING:
    import pyarrow as pa

# By a float's size, the significant digits that always come back from it.
_FLOAT_DIGITS = {4: 6, 8: 15}


def _digits(type: Type) -> int:
    """The most that a value of an exact type has before the point."""
    return type.whole_digits + (type.family is Family.INTEGER)


def is_wider(new: Type, old: Type) -> bool:
    """Whether `new` holds every value of `old`, exactly."""
    if old.array or new.array:
        alike = old.element.family is new.element.family in (Family.TEXT, Family.INTEGER)
        return old.array == new.array and alike and is_wider(new.element, old.element)
    if old.family is new.family and old.family in (Family.INTEGER, Family.FLOAT):
        return (new.size or 0) >= (old.size or 0)
    if old.exact and new.exact:
        return new.whole_digits >= _digits(old) and new.scale >= old.scale
    if old.exact and new.floating:
        return _digits(old) + old.scale <= _FLOAT_DIGITS[new.size or 0]
    if old.family is new.family is Family.TEXT:
        return not new.longest or 0 < (old.longest or 0) <= new.longest
    if old.family is Family.DATE and new.family is Family.LOCAL_TIME:
        return True
    if new == Type("numeric"):
        return old.exact or old.numeric
    if old.oid == new.oid and (old.temporal or old.clock):
        return (new.modifiers or (6,)) >= (old.modifiers or (6,))
    return False


def shares_slot(new: Type, old: Type) -> bool:
    """For a wider type: whether it reads the same bytes as the same value."""
    if old.exact or new.exact:
        return (old.exact, old.size, old.scale) == (new.exact, new.size, new.scale)
    return old.size == new.size


def widened(values: "pa.Array", type: Type) -> "pa.Array":
    """As PostgreSQL casts them. Arrow's own way from numeric to a float may be off by a bit."""
    import pyarrow as pa

    if type.floating and pa.types.is_decimal(values.type):
        values = values.cast(pa.string())
    return values if values.type == type.arrow else values.cast(type.arrow)


def type_of(arrow: "pa.DataType") -> Type:
    """For a number or a date, which are all that can be widened into another slot."""
    import pyarrow as pa

    if pa.types.is_decimal(arrow):
        return Type("numeric", arrow.precision, arrow.scale)
    return next(type for type in plain_types() if type.arrow == arrow)


def holding(old: Type, whole_digits: int, scale: int) -> Type:
    """A type that is wider than an exact one, for a number with so many digits."""
    scale, digits = max(scale, old.scale), max(whole_digits + 2, _digits(old))
    if not scale and old.family is Family.INTEGER and digits <= Type("bigint").whole_digits:
        return Type("bigint")
    fits = digits + scale <= MAX_PRECISION
    return Type("numeric", digits + scale, scale) if fits else Type("numeric")
