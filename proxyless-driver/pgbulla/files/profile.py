"""The type that fits a column, from every one of its cells.

A column takes the type of most cells, so that a stray word is reported and does not turn it into
text. But what names something, or has quotes that mark it as text, takes a type only if each value
would be printed again as it was written.
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.errors import DataError
from pgbulla.files import names, values
from pgbulla.files.chunk import Chunk, Integers, matches, only, present, quoted
from pgbulla.files.convert import FileReader
from pgbulla.files.numbers import NOT_FINITE, NUMBER
from pgbulla.files.options import Options
from pgbulla.files.times import DATED, HAS_CLOCK
from pgbulla.model.types import MAX_PRECISION, Family, Type, plain_types

# More decimals than this are the noise of binary floating point.
_MAX_SCALE = 9
# A cell that is longer is text.
_LONGEST = 1000
_PARTS = r"^[+-]?0*(?P<whole>\d*)\.?(?P<fraction>\d*)(?:[eE]\+?(?P<exponent>-?\d+))?$"
# No program writes a quantity as 007, as 317502E4, or with more digits than any type holds.
_CODE = rf"0\d+|\d\d+[eE]\d+|\d[eE]\d{{3,}}|\d{{{MAX_PRECISION + 1},}}"
# These pass for dates, but are as likely versions or part numbers.
_VERSION = r"\d\d?\.\d\d?\.\d\d|\d-\d\d?-\d\d"
_STATE = "(?i:on|off|true|false|yes|no|open|closed)"
# How PostgreSQL prints each kind of value, or for times how programs exchange them.
_PRINTED = {
    "number": r"(?:0|-?[1-9]\d*)(?:\.\d+)?|-0\.\d*[1-9]\d*",
    Family.DATE: r"\d{4}-\d\d-\d\d",
    Family.INSTANT: r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d.*",
    Family.BOOLEAN: "true|false",
    Family.UUID: values.UUID.replace("?i:", "?:"),
}
_TEXT, _DOUBLE = Type("text"), Type("double precision")


@dataclass
class _Spellings:
    """The kinds of value among some cells. A number's kind is its count of decimals."""

    kinds: set[int | str] = field(default_factory=set)

    def add(self, text: pa.Array) -> None:
        text = text.drop_null()
        for kind, pattern in _PRINTED.items():
            if not len(text) or "odd" in self.kinds:
                return
            if (found := matches(text, pattern)).any() and kind == "number":
                points = pc.find_substring(text.filter(found), ".").to_numpy()
                ends = pc.binary_length(text.filter(found)).to_numpy() - 1
                self.kinds.update(np.unique(np.where(points < 0, 0, ends - points)).tolist())
            elif found.any():
                self.kinds.add(kind)
            text = text.filter(~found)
        if len(text):
            odd = matches(text, rf"(?i:true|false)|.*\d.*|{values.UUID}").any()
            self.kinds.add("odd" if odd else "word")

    def survive(self, kind: Type) -> bool:
        """Words alone, among values that need no care, are left to be reported."""
        return self.kinds in (set(), {"word"}, {kind.scale if kind.exact else kind.family})


@dataclass
class Profile:
    """What the cells of one column look like. `name` is the header after --rename."""

    header: str
    name: str
    # Whether the column may be the device's, which alone needs all of its spellings noted.
    naming: bool
    filled: int = 0
    distinct: int = 0
    cells: int = 0
    numbers: int = 0
    # Numbers that a numeric column cannot hold, and cells that make the column text.
    floats: bool = False
    codes: bool = False
    digits: int = 0
    scale: int = 0
    significant: int = 0
    booleans: int = 0
    uuids: int = 0
    dates: int = 0
    clocks: bool = False
    declared: set[Type] = field(default_factory=set)
    _measured: bool = False
    _strings: _Spellings = field(default_factory=_Spellings)
    _all: _Spellings = field(default_factory=_Spellings)

    def add(self, chunk: Chunk, header: str, reader: FileReader, options: Options) -> None:
        cells = chunk.columns[header]
        if cells.type != pa.string():
            self.declared.add(_declared(cells.type, reader.file.name, header))
            self.filled += len(cells) - cells.null_count
            self.distinct += len(pc.unique(cells)) if self.naming else 0
            return
        if cells.nbytes > _LONGEST * len(cells):
            cells = pc.if_else(pc.greater(pc.binary_length(cells), _LONGEST), "?", cells)
        encoded = cells.dictionary_encode()
        if cells is chunk.columns[header]:
            chunk.encoded[header] = encoded
        text = values.cleaned(encoded.dictionary, options)
        codes = encoded.indices.drop_null().to_numpy()
        counts = np.bincount(codes, minlength=len(text))[present(text)]
        text = text.drop_null()
        self.cells += int(counts.sum())
        self.filled += int(counts.sum())
        self.distinct += len(text)

        respelled = reader.respell(text)
        if self.naming:
            self._all.add(text)
        if names.is_identifier(self.name):
            self._strings.add(only(text, present(respelled)))
        elif (strings := chunk.strings(header)) is not None:
            whole = len(strings) == len(cells)
            self._strings.add(
                only(text, present(respelled)) if whole else values.cleaned(strings, options)
            )
        number = matches(respelled, NUMBER)
        if number.any():
            self._measure(respelled.filter(number))
        other = ~number & present(respelled)
        self.numbers += int(counts[~other].sum())
        if other.any():
            self._sort(text.filter(other), respelled.filter(other), counts[other])

    def _sort(self, text: pa.Array, respelled: pa.Array, counts: Integers) -> None:
        floats, dated = matches(text, NOT_FINITE), matches(text, DATED)
        # A doubtful number counts, so that it is reported and does not turn the column into text.
        doubtful = matches(respelled, r"[+-]?\d+[,?]\d+") & ~dated
        self.floats |= bool(floats.any())
        self.codes |= bool(matches(text, _STATE).any())
        self.numbers += int(counts[floats | doubtful].sum())
        self.booleans += int(counts[matches(text, "(?i:true|false)")].sum())
        self.uuids += int(counts[matches(text, values.UUID)].sum())
        if not names.is_day(self.name):
            dated &= ~matches(text, _VERSION)
        self.dates += int(counts[dated].sum())
        self.clocks = self.clocks or bool(matches(text.filter(dated), HAS_CLOCK).any())

    def _measure(self, text: pa.Array) -> None:
        self._measured = True
        self.codes |= bool(matches(text, _CODE).any())
        if not pc.ascii_is_decimal(text).false_count:
            self.digits = max(self.digits, pc.max(pc.binary_length(text)).as_py())
            meant = pc.binary_length(pc.ascii_trim(text, "0"))
            self.significant = max(self.significant, pc.max(meant).as_py())
            return
        whole, fraction, exponent = pc.extract_regex(text, _PARTS).flatten()
        digits, scale = (pc.binary_length(part).to_numpy() for part in (whole, fraction))
        shift = pc.utf8_lpad(exponent, 1, "0").cast(pa.int64()).to_numpy()
        meant = pc.utf8_trim(pc.binary_join_element_wise(whole, fraction, ""), "0")
        # The zeros of 1.500000E+00 come from the format, not from the sensor.
        bare = pc.binary_length(pc.utf8_rtrim(fraction, "0")).to_numpy()
        scale = np.where(pc.binary_length(exponent).to_numpy() > 0, bare, scale)
        self.digits = max(self.digits, int((digits + shift).max()))
        self.scale = max(self.scale, int((scale - shift).max()))
        self.significant = max(self.significant, pc.max(pc.binary_length(meant)).as_py())

    @property
    def repeats(self) -> bool:
        """More often than the odd duplicate row explains."""
        return 4 * self.distinct <= 3 * self.filled

    @property
    def type(self) -> Type:
        return _TEXT if self.kept_as_text else self.apparent_type

    @property
    def kept_as_text(self) -> bool:
        """Whether the cells look like another type, which would change some of them."""
        # "NaN" and "inf" in quotes are numbers only beside other numbers.
        words = self.floats and bool(self._strings.kinds) and not (self._measured or self.declared)
        kind = self.apparent_type
        return kind != _TEXT and (words or not self._strings.survive(kind))

    @property
    def device_type(self) -> Type:
        kind = self.type
        if self._all.kinds - {0 if kind.exact else kind.family}:
            return _TEXT
        if kind.family is Family.INTEGER:
            return Type("bigint")
        return kind if kind.may_be("device") else _TEXT

    @property
    def apparent_type(self) -> Type:
        kinds = self.declared | ({self._spelled_type()} if self.cells else set())
        if len(kinds) <= 1:
            return next(iter(kinds), _TEXT)
        if all(kind.exact for kind in kinds):
            scale = max(kind.scale for kind in kinds)
            return Type("numeric", MAX_PRECISION, scale)
        if all(kind.exact or kind.floating for kind in kinds):
            return _DOUBLE
        return _TEXT

    def _spelled_type(self) -> Type:
        if 2 * self.numbers > self.cells and not self.codes:
            return self._number_type()
        if 2 * self.dates > self.cells:
            return Type("timestamptz" if self.clocks else "date")
        if self.booleans == self.cells:
            return Type("boolean")
        return Type("uuid") if self.uuids == self.cells else _TEXT

    def _number_type(self) -> Type:
        """Leaves room for values a hundred times as large."""
        digits = max(self.digits + 2, 4)
        if self.floats or self.digits + self.scale > MAX_PRECISION:
            return _DOUBLE
        if self.scale > _MAX_SCALE and self.significant <= 17:
            return _DOUBLE
        if not self.scale and self.digits <= 18:
            return Type("integer" if digits <= 9 else "bigint")
        return Type("numeric", min(digits + self.scale, MAX_PRECISION), self.scale)


def _declared(kind: pa.DataType, file: str, header: str) -> Type:
    types = pa.types
    if types.is_integer(kind):
        bits = kind.bit_width + types.is_unsigned_integer(kind)
        return Type("numeric", 20) if bits > 64 else Type("bigint" if bits > 32 else "integer")
    if types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= MAX_PRECISION:
        return Type("numeric", kind.precision, kind.scale)
    if types.is_timestamp(kind):
        return Type("timestamptz")
    if types.is_time(kind):
        return _TEXT
    for plain in plain_types():
        if plain.arrow == kind:
            return plain
    raise DataError(
        f"{file}: the column {quoted(header)} is {kind}, which a table cannot hold as it is;"
        " choose a type such as jsonb or integer[] with --type, or leave it out with --drop"
    )
