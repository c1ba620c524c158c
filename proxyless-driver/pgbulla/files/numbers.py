"""Text to numbers: exact, and rounded half away from zero as PostgreSQL rounds them."""

import decimal
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.files.chunk import Chunk, Converted, indices, mask, matches, only, present
from pgbulla.model.types import Family, Type

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,6})?"
NOT_FINITE = r"(?i:[+-]?(?:inf|infinity|nan))"
TOO_NARROW = "is out of range", "is not a whole number"
# Digits with marks between them that the file's decimal mark does not explain.
_MISSPELLED = r"[+-]?[0-9]+(?:[.,?][0-9]+)+"
_SPACES = " '\u00a0\u202f\u2009\u2019"
# These always fit _WIDE, whatever their exponent.
_MODERATE = r"[+-]?[0-9]{1,18}(?:\.[0-9]{1,19})?(?:[eE][+-]?0?[01]?[0-9])?"
_WIDE = pa.decimal256(76, 38)
_EXACTLY = decimal.Context(prec=80, rounding=decimal.ROUND_HALF_UP)


def _either_way(mark: str) -> str:
    """1,234 is a little over one, or over a thousand."""
    return rf"[+-]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}"


def _grouped(mark: str) -> str:
    groups = _SPACES + ("." if mark == "," else ",")
    return rf"[+-]?[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}})+(?:[{mark}][0-9]*)?"


def find_decimal_mark(chunks: Iterable[Chunk], delimiter: str) -> str:
    """The mark of the first rows that have numbers which can be read in only one way."""
    unsure_commas = False
    for chunk in chunks:
        cells = pc.utf8_trim_whitespace(pc.unique(pa.chunked_array(chunk.columns.values())))
        votes = {}
        for mark in ".,":
            marked = cells.filter(pc.match_substring(cells, mark))
            plain = rf"[+\x{{2212}}-]?[0-9]*[{mark}][0-9]+(?:[eE][+-]?[0-9]+)?"
            unsure = matches(marked, _either_way(mark))
            votes[mark] = (matches(marked, f"{plain}|{_grouped(mark)}") & ~unsure).sum()
            unsure_commas |= mark == "," and bool(unsure.any())
        if delimiter == ",":
            return "," if votes[","] and not votes["."] else "."
        if any(votes.values()):
            return "," if votes[","] > votes["."] else "."
    return "," if unsure_commas and delimiter == ";" else "."


def respell(text: pa.Array, mark: str, stated: bool) -> pa.Array:
    """Numbers with a decimal point and no grouping. What is in doubt stays unreadable."""
    if mark == "." and not mask(pc.match_substring_regex(text, r"[^0-9.+-]")).any():
        return text
    text = pc.replace_substring(text, "\u2212", "-")
    other = "." if mark == "," else ","
    grouped = matches(text, _grouped(mark))
    if not stated:
        grouped = grouped & ~matches(text, _either_way(other))
    if grouped.any():
        bare = pc.replace_substring_regex(text, f"[{other}{_SPACES}]", "")
        text = pc.if_else(grouped, bare, text)
    if mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return text


def to_number(text: pa.Array, kind: Type) -> Converted:
    """`text` has been through respell()."""
    if not kind.exact:
        return _to_float(text, kind)
    digits = kind.whole_digits
    fitting = (rf"-?[0-9]{{1,{digits}}}" if digits else "-?0") + (
        rf"(?:\.[0-9]{{1,{kind.scale}}})?" if kind.scale else ""
    )
    easy = matches(text, fitting)
    result = Converted(only(text, easy).cast(kind.arrow))
    if (hard := present(text) & ~easy).any():
        rest = _round(text.filter(hard), kind)
        places = np.flatnonzero(hard)
        result.values = pc.replace_with_mask(result.values, pa.array(hard), rest.values)
        result.problems = {int(places[at]): reason for at, reason in rest.problems.items()}
        result.rounded = np.zeros(len(text), bool)
        result.rounded[hard] = rest.rounded
    return result


def _round(text: pa.Array, kind: Type) -> Converted:
    moderate = matches(text, _MODERATE)
    exact = only(text, moderate).cast(_WIDE)
    values = pc.round(exact, kind.scale, round_mode="half_towards_infinity")
    rounded = mask(pc.not_equal(values, exact)).copy()
    low, high = _limits(kind)
    usable = moderate.copy()
    if moderate.any():
        # No moderate number reaches 10^37, so wider limits need not be representable.
        cap = decimal.Decimal(10**37)
        usable &= mask(pc.greater_equal(values, pa.scalar(max(low, -cap), _WIDE)))
        usable &= mask(pc.less_equal(values, pa.scalar(min(high, cap), _WIDE)))
    if kind.family is Family.INTEGER:
        usable &= ~rounded
    result = Converted(only(values, usable).cast(kind.arrow), rounded=rounded)

    # What is left is wrong, or has dozens of digits.
    others: list[decimal.Decimal | int | None] = []
    for at in indices(~usable):
        try:
            value, rounded[at] = _round_one(text[at].as_py(), kind)
            others.append(value if kind.family is Family.DECIMAL else int(value))
        except ValueError as error:
            result.problems[at] = str(error)
            others.append(None)
    if others:
        patch = pa.array(others, kind.arrow)
        result.values = pc.replace_with_mask(result.values, pa.array(~usable), patch)
    return result


def _limits(kind: Type) -> tuple[decimal.Decimal, decimal.Decimal]:
    if kind.family is Family.DECIMAL:
        high = decimal.Decimal(10**kind.precision - 1).scaleb(-kind.scale, _EXACTLY)
        return high.copy_negate(), high
    half = 1 << (kind.arrow.bit_width - 1)
    return decimal.Decimal(-half), decimal.Decimal(half - 1)


def _round_one(text: str, kind: Type) -> tuple[decimal.Decimal, bool]:
    if not re.fullmatch(NUMBER, text):
        raise ValueError(_not_a_number(text, kind))
    value = exact = decimal.Decimal(text)
    if not exact or exact.adjusted() < 40:
        value = exact.quantize(decimal.Decimal(1).scaleb(-kind.scale), context=_EXACTLY)
    low, high = _limits(kind)
    if not low <= value <= high:
        raise ValueError(f"is out of range for {kind}")
    if value != exact and kind.family is Family.INTEGER:
        raise ValueError(f"is not a whole number, and the column is {kind}")
    return value, value != exact


def _not_a_number(text: str, kind: Type) -> str:
    if re.fullmatch(_MISSPELLED, text):
        return "has an unclear decimal mark; give the file's with --decimal , or --decimal ."
    problem = f"cannot be stored as {kind}" if re.fullmatch(NOT_FINITE, text) else "is not a number"
    return (
        f"{problem}; if it is a value, its column must be text (with --create, --type COLUMN=text);"
        " only if it stands for a missing value, name it with --null"
    )


def _to_float(text: pa.Array, kind: Type) -> Converted:
    finite = matches(text, NUMBER)
    readable = finite if finite.all() else finite | matches(text, NOT_FINITE)
    values = only(text, readable).cast(kind.arrow)
    beyond = finite & mask(pc.is_inf(values))
    if (zero := mask(pc.equal(values, 0))).any():
        beyond |= zero & matches(text, r"[^eE]*[1-9].*")
    problems = dict.fromkeys(indices(beyond), f"is out of range for {kind}")
    for at in indices(present(text) & ~readable):
        problems[at] = _not_a_number(text[at].as_py(), kind)
    return Converted(only(values, ~beyond), problems)
