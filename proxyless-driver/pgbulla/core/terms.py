"""The C core's terms, on Arrow arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgbulla.core.binding import ffi, lib
from pgbulla.errors import AlteredError, DataError
from pgbulla.model.terms import sortable
from pgbulla.model.types import Type

_GROUP = np.dtype([("low", "u8"), ("rest", "i8", 6)])
_MOST_TOKEN_OVERHEAD = 34
_ROW_SET_PROBLEMS = {
    lib.BULLA_FOREIGN: "a sum has records of a device that was not asked for",
    lib.BULLA_SURPLUS: "a record was counted twice, or is not sealed",
    lib.BULLA_ALTERED: "a sum does not match its tag",
}


class Total(NamedTuple):
    """A sum in units of the column's last digit, and how many of its values are not NULL."""

    sum: int = 0
    values: int = 0


class Group(NamedTuple):
    """`device` and `seq` name its first record. `devices` counts those that it has records of."""

    total: Total
    rows: int
    devices: int
    device: str
    seq: int


class Span(NamedTuple):
    """The records from `first` up to but without `end`, all sealed under one incarnation."""

    first: int
    end: int
    incarnation: bytes


@dataclass(frozen=True)
class Source:
    name: str
    spans: Sequence[Span]
    sum_key: bytes = bytes(32)


class Tokens:
    """Makes and opens the tokens of one equality or ordered term."""

    def __init__(self, column_key: bytes, type: Type) -> None:
        self.type = type
        self._key = ffi.new("bulla_token_key *")
        lib.bulla_token_key_init(self._key, column_key, type.sortable_width)

    def make(self, values: pa.Array) -> pa.Array:
        """NULL has a token like any value. The result is null where a value is too long for one."""
        coded = sortable.encode(values, self.type).dictionary_encode(null_encoding="encode")
        distinct = coded.dictionary
        data, offsets = _buffers(distinct)
        tokens = np.empty(len(data) + _MOST_TOKEN_OVERHEAD * len(distinct), np.uint8)
        ends = np.empty(len(distinct) + 1, np.int64)
        inputs = (_bytes(data), _integers(offsets), _bytes(sortable.present(distinct)))
        lib.bulla_tokens_make(_bytes(tokens), _integers(ends), self._key, *inputs, len(distinct))
        return _binary(tokens, ends, np.diff(ends) > 0).take(coded.indices).cast(pa.binary())

    def open(self, tokens: Sequence[bytes]) -> pa.Array:
        return sortable.decode(self.open_sortable(tokens), self.type)

    def open_sortable(self, tokens: Sequence[bytes]) -> pa.Array:
        data, ends = _joined(tokens)
        values, offsets = np.empty_like(data), np.empty_like(ends)
        present = np.empty(len(tokens), np.uint8)
        outputs = (_bytes(values), _integers(offsets), _bytes(present))
        if lib.bulla_tokens_open(*outputs, self._key, _bytes(data), _integers(ends), len(tokens)):
            raise AlteredError("a token was not made with its term's key")
        return _binary(values, offsets, present > 0)

    def of(self, value: bytes | None) -> bytes | None:
        """The token of one sortable value, or None if it has none."""
        if value is not None and self._key.width not in (0, len(value)):
            return None
        token = ffi.new("uint8_t[]", lib.BULLA_TOKEN_MAX_SIZE)
        given = ffi.NULL if value is None else ffi.new("uint8_t[]", value)
        size = lib.bulla_token_make(token, self._key, (given, len(value or b"")))
        return bytes(ffi.buffer(token, size)) or None

    def value(self, token: bytes) -> bytes | None:
        """The inverse of of()."""
        scratch, value = ffi.new("uint8_t[]", token), ffi.new("bulla_sortable *")
        if lib.bulla_token_open(value, self._key, scratch, len(token)):
            raise AlteredError("a token was not made with its term's key")
        return None if value.bytes == ffi.NULL else bytes(ffi.buffer(value.bytes, value.size))


def pad(key: bytes, incarnation: bytes, first_seq: int, values: pa.Array) -> pa.Array:
    """The padded terms of consecutive records."""
    padder = ffi.new("bulla_padder *")
    lib.bulla_padder_init(padder, key, incarnation)
    terms = np.empty((len(values), lib.BULLA_PADDED_SIZE), np.uint8)
    numbers = _numbers(values)
    lib.bulla_padded_encrypt_many(_bytes(terms), padder, first_seq, numbers, len(values))
    return _fixed(terms)


def open_row_sets(
    results: Sequence[bytes | None], sources: Sequence[Source], summed: bool
) -> list[Group]:
    """Checks what bulla.padded_sum(), or else bulla.row_set(), gave for each group of a query."""
    sources = sorted(sources, key=lambda source: source.name.encode())
    names = [ffi.new("uint8_t[]", source.name.encode()) for source in sources]
    spans = [ffi.new("bulla_span[]", list(source.spans)) for source in sources]
    known = [
        (name, len(name) - 1, source.sum_key, own, len(own))
        for source, name, own in zip(sources, names, spans, strict=True)
    ]
    data, offsets = _joined([result or b"" for result in results])
    groups, culprit = np.empty(len(results), _GROUP), ffi.new("int64_t *")
    status = lib.bulla_row_sets_open(
        ffi.from_buffer("bulla_group[]", groups),
        culprit,
        _bytes(data),
        _integers(offsets),
        len(results),
        summed,
        ffi.new("bulla_source[]", known),
        len(known),
    )
    if status == lib.BULLA_TOO_LARGE:
        raise DataError(f"a sum of over {lib.BULLA_PADDED_MAX_ROWS:,} records could overflow")
    if status:
        device = sources[culprit[0]].name if culprit[0] >= 0 else None
        raise AlteredError(_ROW_SET_PROBLEMS.get(status, "a sum is malformed"), device=device)
    return [
        Group(Total(high << 64 | low, count), rows, devices, sources[at].name if rows else "", seq)
        for low, (high, count, rows, devices, at, seq) in zip(
            groups["low"].tolist(), groups["rest"].tolist(), strict=True
        )
    ]


def same_row_sets(results: Sequence[bytes], others: Sequence[bytes]) -> bool:
    """Whether two terms' results of bulla.padded_sum() are, group by group, of the same records."""
    pairs = zip(results, others, strict=True)
    return all(len(a) == len(b) and lib.bulla_row_sets_match(a, b, len(a)) for a, b in pairs)


class ElGamal:
    def __init__(self, column_key: bytes, nullable: bool) -> None:
        self._nullable = nullable
        self._key = ffi.new("bulla_elgamal_key *")
        lib.bulla_elgamal_key_init(self._key, column_key)
        self.public_key = bytes(self._key.public_key)

    def encrypt(self, key: bytes, incarnation: bytes, first_seq: int, values: pa.Array) -> pa.Array:
        size = 1 + (2 + self._nullable) * lib.BULLA_AFFINE_SIZE
        terms = np.empty((len(values), size), np.uint8)
        records = (_stream(key, incarnation), first_seq, _numbers(values), len(values))
        lib.bulla_elgamal_encrypt_many(_bytes(terms), self._key, self._nullable, *records)
        return _fixed(terms)

    def open(self, result: bytes) -> Total:
        total = ffi.new("bulla_total *")
        status = lib.bulla_elgamal_open(total, self._key, _baby_steps(), result, len(result))
        if status == lib.BULLA_OUT_OF_RANGE:
            raise DataError(
                f"an ElGamal sum is damaged, or not below 2^{lib.BULLA_ELGAMAL_RANGE_BITS} units of"
                " its column's last digit; a higher level of verification has no such limit"
            )
        if status:
            raise AlteredError("an ElGamal sum is malformed")
        return _total(total)


class Paillier:
    def __init__(self, column_key: bytes, bits: int) -> None:
        self._key = ffi.new("bulla_paillier_key *")
        lib.bulla_paillier_key_init(self._key, column_key, bits // 8)
        self.modulus = bytes(self._key.modulus)[: bits // 8]

    @property
    def primes(self) -> list[int]:
        return [int.from_bytes(bytes(prime), "little") for prime in self._key.primes]

    def encrypt(
        self, key: bytes, incarnation: bytes, first_seq: int, columns: Sequence[pa.Array]
    ) -> pa.Array:
        count, numbers = len(columns[0]), [_numbers(values) for values in columns]
        terms = np.empty((count, 1 + 2 * len(self.modulus)), np.uint8)
        records = (_stream(key, incarnation), first_seq, numbers, len(numbers), count)
        lib.bulla_paillier_encrypt_many(_bytes(terms), self._key, *records)
        return _fixed(terms)

    def open(self, result: bytes, columns: int) -> list[Total]:
        totals = ffi.new("bulla_total[]", columns)
        status = lib.bulla_paillier_open(totals, columns, self._key, result, len(result))
        if status == lib.BULLA_TOO_LARGE:
            raise DataError("a Paillier sum of 2^32 records or more could overflow")
        if status:
            raise AlteredError("a Paillier sum is malformed")
        return [_total(total) for total in totals]


@cache
def _baby_steps() -> Any:
    table = ffi.new("uint64_t[]", lib.BULLA_BABY_STEP_SLOTS)
    lib.bulla_baby_steps(table)
    return table


def _stream(key: bytes, incarnation: bytes) -> Any:
    stream = ffi.new("uint8_t[32]")
    lib.bulla_sum_stream(stream, key, incarnation)
    return stream


def _total(total: Any) -> Total:
    return Total(total.high << 64 | total.low, total.count)


def _bytes(array: NDArray[np.uint8]) -> Any:
    return ffi.from_buffer("uint8_t[]", array)


def _integers(array: NDArray[np.int64]) -> Any:
    return ffi.from_buffer("int64_t[]", array)


def _numbers(values: pa.Array) -> tuple[Any, Any]:
    return _integers(sortable.integers(values)), _bytes(sortable.present(values))


def _buffers(values: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Of a large binary array. The data is never empty: a null pointer would mean SQL's NULL."""
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets, np.int64)[values.offset :][: len(values) + 1]
    return np.frombuffer(data if data and data.size else b"\0", np.uint8), ends


def _joined(parts: Sequence[bytes]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    sizes = np.fromiter(map(len, [b"", *parts]), np.int64)
    return np.frombuffer(bytearray().join(parts), np.uint8), sizes.cumsum()


def _binary(data: NDArray[np.uint8], ends: NDArray[np.int64], valid: NDArray[np.bool]) -> pa.Array:
    buffers = [np.packbits(valid, bitorder="little"), ends, data]
    return pa.Array.from_buffers(pa.large_binary(), len(valid), list(map(pa.py_buffer, buffers)))


def _fixed(terms: NDArray[np.uint8]) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(terms.shape[1]), len(terms), [None, pa.py_buffer(terms)])
