"""The second verifier's reading of a decrypted block, from docs/spec/columnar.md alone.

It raises ValueError for what is not in the format.
"""

import struct

import pyarrow as pa

MASK = 2**64 - 1


class Bytes:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, size):
        if self.at + size > len(self.data):
            raise ValueError("too short")
        self.at += size
        return self.data[self.at - size : self.at]

    def integer(self, size):
        return int.from_bytes(self.take(size), "little")

    def varint(self):
        number = 0
        for shift in range(0, 70, 7):
            number |= ((byte := self.integer(1)) & 127) << shift
            if byte < 128:
                return number & MASK
        raise ValueError("varint")

    def rest(self):
        return self.take(len(self.data) - self.at)


def unzigzag(number):
    return -(number + 1) // 2 if number % 2 else number // 2


def padded(size):
    step = max(32, 2 ** (size.bit_length() - 1) // 4)
    return -(-size // step) * step


def sequence(data, count):
    if not count:
        return []
    differences, width = divmod(data.integer(1), 16)
    if differences > 1 or width > 8:
        raise ValueError("mode")
    start, unit = unzigzag(data.varint()), data.varint()
    step = unzigzag(data.varint()) if differences else 0
    planes, numbers, last = data.take(width * count), [], start
    for i in range(count):
        residual = int.from_bytes(planes[i::count], "little")
        last = last + unit * (step + unzigzag(residual)) if differences else start + unit * residual
        numbers.append(last & MASK)
    return numbers


def decimals(data, count, digits, size):
    numbers = [number - (number >> 63 << 64) for number in sequence(data, count)]
    slots = [struct.pack({4: "<f", 8: "<d"}[size], float(x) / float(10**digits)) for x in numbers]
    at = -1
    for _ in range(data.varint()):
        if (at := at + 1 + data.varint()) >= count:
            raise ValueError("exception")
        slots[at] = data.take(size)
    return slots


def decode(encoded, rows, size):
    """Each row's slot or variable bytes, or None for NULL. `size` is None if values vary."""
    data = Bytes(encoded)
    has_nulls, form = data.take(2)
    nulls = data.integer((rows + 7) // 8) if has_nulls else 0
    count = sum(not nulls >> row & 1 for row in range(rows))
    if form:
        values = decimals(data, count, form - 1, size)
    elif size is None:
        values = [data.take(length) for length in sequence(data, count)]
    else:
        halves = [sequence(data, count) for _ in range(1 + size // 16)]
        values = [struct.pack(f"<{len(halves)}Q", *n)[:size] for n in zip(*halves, strict=True)]
    if data.rest():
        raise ValueError("too long")
    left = iter(values)
    return [None if nulls >> row & 1 else next(left) for row in range(rows)]


def open_block(plaintext, rows, size):
    data = Bytes(plaintext)
    length = data.integer(4)
    stored = data.take(data.integer(4))
    if length > 128 + 20 * rows + (0 if size else 16 << 20):
        raise ValueError("limit")
    if len(plaintext) != padded(data.at) or any(data.rest()):
        raise ValueError("padding")
    if len(stored) != length:
        stored = pa.decompress(stored, length, "zstd", asbytes=True)
    return decode(stored, rows, size)
