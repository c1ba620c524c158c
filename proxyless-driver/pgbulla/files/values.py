"""NULL markers, and the types that have one spelling everywhere: boolean, uuid, bytea."""

import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.files.chunk import Converted, Mask, indices, mask, matches, only, present
from pgbulla.files.numbers import NUMBER
from pgbulla.files.options import Options

UUID = r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
TEXT_NULLS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", r"\N")
_NULLS = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "nat", r"\n", "-", "--")
_TRUE = "t|tr|tru|true|y|ye|yes|on|1"
_FALSE = "f|fa|fal|fals|false|n|no|of|off|0"
_ESCAPE = re.compile(rb"\\(\\|[0-3][0-7]{2})?")


def without_markers(text: pa.Array, options: Options) -> pa.Array:
    """Text with NULL for the user's markers."""
    markers = [marker for marker in options.null if marker]
    return only(text, ~mask(pc.is_in(text, pa.array(markers)))) if markers else text


def cleaned(text: pa.Array, options: Options) -> pa.Array:
    """Cells of a type other than text: trimmed, and NULL for every usual marker."""
    text = pc.utf8_trim_whitespace(text)
    markers = pa.array([*_NULLS, *(marker.strip().lower() for marker in options.null)])
    return only(text, ~mask(pc.is_in(pc.utf8_lower(text), markers)))


def unasked_nulls(text: pa.Array, clean: pa.Array, options: Options) -> Mask:
    """The cells that cleaned() made NULL, other than blanks and the user's own markers."""
    nulled = present(text) & ~present(clean)
    if nulled.any():
        asked = pa.array(["", *(marker.strip().lower() for marker in options.null)])
        nulled &= ~mask(pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(text)), asked))
    return nulled


def without_numeric_markers(text: pa.Array, options: Options) -> pa.Array:
    """Respelled numbers with NULL for those that equal a marker, as -999.0 equals -999."""
    spelled = (marker.strip().replace(",", ".") for marker in options.null)
    markers = [marker for marker in spelled if re.fullmatch(NUMBER, marker)]
    if not markers:
        return text
    numbers = only(text, matches(text, NUMBER)).cast(pa.float64())
    near = text.filter(pc.is_in(numbers, pa.array(map(float, markers)))).to_pylist()
    exact = set(map(Decimal, markers))
    equal = pa.array([cell for cell in near if Decimal(cell) in exact], pa.string())
    return only(text, ~mask(pc.is_in(text, equal)))


def to_text(text: pa.Array) -> Converted:
    data = text.buffers()[2]
    if data is None or b"\0" not in data.to_pybytes():
        return Converted(text)
    bad = mask(pc.match_substring(text, "\0"))
    reason = "holds a NUL character, which PostgreSQL's text cannot"
    return Converted(only(text, ~bad), dict.fromkeys(indices(bad), reason))


def to_boolean(text: pa.Array) -> Converted:
    true = matches(text, f"(?i:{_TRUE})")
    known = true | matches(text, f"(?i:{_FALSE})")
    problems = dict.fromkeys(indices(present(text) & ~known), "is neither true nor false")
    return Converted(pa.array(true, mask=~known), problems)


def to_uuid(text: pa.Array) -> Converted:
    digits = r"(?:[0-9a-f]{4}-?){7}[0-9a-f]{4}"
    good = matches(text, rf"(?i:{digits}|\{{{digits}\}})")
    bare = pc.replace_substring_regex(only(text, good), "[-{}]", "").fill_null("0" * 32)
    data = pa.py_buffer(bytes.fromhex("".join(bare.to_pylist())))
    values = pa.Array.from_buffers(pa.binary(16), len(text), [None, data])
    problems = dict.fromkeys(indices(present(text) & ~good), "is not a UUID")
    return Converted(only(values, good), problems)


def to_bytea(text: pa.Array) -> Converted:
    """PostgreSQL's hex format, or its escape format."""
    values: list[bytes | None] = []
    problems = {}
    for at, cell in enumerate(text.to_pylist()):
        try:
            values.append(None if cell is None else _bytes(cell))
        except ValueError:
            values.append(None)
            problems[at] = r"is not bytea, which is written like \x01ff"
    return Converted(pa.array(values, pa.binary()), problems)


def _bytes(cell: str) -> bytes:
    if cell.startswith(r"\x"):
        return bytes.fromhex(cell[2:])
    return _ESCAPE.sub(_unescape, cell.encode())


def _unescape(escape: re.Match[bytes]) -> bytes:
    if escape[1] is None:
        raise ValueError
    return b"\\" if escape[1] == b"\\" else bytes([int(escape[1], 8)])
