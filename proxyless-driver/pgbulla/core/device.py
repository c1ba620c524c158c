"""Provisioning blobs, and the C device that firmware also runs."""

import os
import struct
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from pgbulla.core.binding import check, ffi, lib

MAX_DOWN_FRAME: int = lib.BULLA_FRAME_DOWN_MAX
SCHEMES = ("equality", "ordered", "padded", "elgamal")
SECTIONS = {
    name.removeprefix("BULLA_SECTION_").lower(): getattr(lib, name)
    for name in dir(lib)
    if name.startswith("BULLA_SECTION_")
}


def _packed(struct_name: str, fields: Mapping[str, Any]) -> bytes:
    return bytes(ffi.buffer(ffi.new(f"{struct_name} *", fields)))


def rule(not_null: bool, text: bool, bounds: tuple[int, int] | None) -> bytes:
    flags = not_null * lib.BULLA_RULE_NOT_NULL | text * lib.BULLA_RULE_TEXT
    flags |= bool(bounds) * lib.BULLA_RULE_RANGE
    least, greatest = (bound.to_bytes(16, "little", signed=True) for bound in bounds or (0, 0))
    return _packed("bulla_rule", {"flags": flags, "least": least, "greatest": greatest})


def term_spec(scheme: str, form: str, **fields: int | bytes) -> bytes:
    codes = {
        "scheme": SCHEMES.index(scheme) + 1,
        "form": getattr(lib, f"BULLA_FORM_{form.upper()}"),
    }
    return _packed("bulla_term_spec", fields | codes)


def comb(point: bytes) -> bytes:
    """What lets a board multiply a public ElGamal point quickly."""
    check(lib.bulla_comb_make(made := ffi.new("uint8_t[]", lib.BULLA_COMB_SIZE), point))
    return bytes(made)


def checked_entry(node: bytes, parts: bytes) -> bytes:
    """A trusted node with the server's summary and filter for it."""
    entry, parsed = node + parts, ffi.new("bulla_node *")
    check(lib.bulla_entry_parse(parsed, entry, len(entry)))
    return entry[: lib.bulla_entry_size(parsed)]


def _columns(layout: Any) -> dict[str, bytes]:
    """Floats are marked in a section of their own, which firmware of 0.1.0 passes over."""
    columns = layout.columns[0 : layout.count]
    plain = [lib.bulla_summary_column(column, lib.BULLA_FORMAT) for column in columns]
    old, new = (b"".join(bytes([c.kind, c.size]) for c in each) for each in (plain, columns))
    return {"columns": old} | ({"floats": new} if new != old else {})


def make_blob(
    layout: Any, device_key: bytes, sections: Mapping[str, bytes], **identity: int | bytes
) -> bytes:
    """`layout` is a bulla_layout. The blob gets the device key's ranges, not the key itself."""
    root = ffi.new("bulla_range_key *")
    lib.bulla_range_root(root, device_key, identity["generation"])
    for name in ("epoch_length", "key_column", "filter_size", "filter_height", "signing"):
        identity[name] = getattr(layout, name)
    identity |= {"magic": b"BDEV", "version": lib.BULLA_PROVISION_VERSION, "id": os.urandom(16)}
    blob = _packed("bulla_identity", identity | {"range_key": bytes(root.key)})
    for name, data in {**_columns(layout), **sections}.items():
        blob += struct.pack("<HI", SECTIONS[name], len(data)) + data
    return blob + struct.pack("<I", zlib.crc32(blob))


class Blob:
    """What a blob says in the clear, and what it asks of a board."""

    def __init__(self, data: bytes) -> None:
        self.data = ffi.from_buffer("uint8_t[]", data)
        parsed, needs = ffi.new("bulla_provision *"), ffi.new("bulla_needs *")
        check(lib.bulla_provision_parse(parsed, data, len(data)))
        check(lib.bulla_device_needs(needs, data, len(data)))
        self.names = ffi.buffer(parsed.names.bytes, parsed.names.size)[:]
        self.link_name = f"{bytes(parsed.address.table).hex()}-{parsed.address.device}"
        self.text_size: int = parsed.text_size
        self.memory_size: int = needs.memory_size
        self.block_size: int = needs.block_size


class Storage(Protocol):
    """Erased bytes are zeros. A method returns once its work would survive a power cut."""

    block_size: int
    blocks: int

    def read(self, offset: int, size: int) -> bytes: ...
    def write(self, offset: int, data: bytes) -> None: ...
    def erase(self, offset: int, size: int) -> None: ...


class Transport(Protocol):
    def send(self, frame: bytes) -> bool: ...
    def receive(self) -> bytes: ...


class Progress(NamedTuple):
    records: int
    epochs: int
    acknowledged: int
    open_records: int
    free_blocks: int


class Machine:
    """A bulla_device. An exception in a hook comes out of the call that ran the hook."""

    def __init__(
        self,
        blob: Blob,
        seed: bytes | None,
        storage: Storage,
        link: Transport,
        message_size: int | None = None,
        message_interval: float = 0,
    ) -> None:
        def read(_: Any, offset: int, out: Any, size: int) -> bool:
            # A file has no torn cells, so the core must not find that other reads work.
            if self._raised:
                return False
            ffi.buffer(out, size)[:] = storage.read(offset, size)
            return True

        def write(_: Any, offset: int, data: Any, size: int) -> bool:
            storage.write(offset, ffi.buffer(data, size)[:])
            return True

        def erase(_: Any, offset: int, size: int) -> bool:
            storage.erase(offset, size)
            return True

        def send(_: Any, frame: Any, size: int) -> bool:
            return link.send(ffi.buffer(frame, size)[:])

        def receive(_: Any, out: Any) -> int:
            while len(frame := link.receive()) > MAX_DOWN_FRAME:
                pass
            ffi.memmove(out, frame, len(frame))
            return len(frame)

        def now(_: Any) -> int:
            return time.time_ns() // 1000

        self._c, config = ffi.new("bulla_device *"), ffi.new("bulla_device_config *")
        self._raised: list[BaseException] = []
        self._kept = [blob, memory := ffi.new("uint64_t[]", blob.memory_size // 8)]
        config.blob, config.blob_size = blob.data, len(blob.data)
        config.memory, config.memory_size = memory, blob.memory_size
        config.storage = {"block_size": storage.block_size, "blocks": storage.blocks}
        config.storage.write_size = 1
        self._hook(config.storage, read, write, erase)
        self._hook(config.transport, send, receive)
        self._hook(config.clock, now)
        if message_size:
            self._kept.append(message := ffi.new("uint8_t[]", message_size))
            config.message, config.message_size = message, message_size
            config.message_interval_ms = round(1000 * message_interval)
        config.entropy = _entropy = ffi.new("uint8_t[16]", os.urandom(16))
        config.seed = _seed = ffi.new("uint8_t[32]", seed) if seed else ffi.NULL
        self._check(lib.bulla_device_init(self._c, config))

    def append(self, time: int, values: Sequence[bytes | None]) -> None:
        held = [(ffi.NULL, 0) if v is None else (ffi.from_buffer(v), len(v)) for v in values]
        self._check(lib.bulla_device_append(self._c, time, ffi.new("bulla_value[]", held)))

    def seal(self) -> None:
        self._check(lib.bulla_device_seal(self._c))

    def poll(self) -> None:
        self._check(lib.bulla_device_poll(self._c))

    def progress(self) -> Progress:
        lib.bulla_device_progress(found := ffi.new("bulla_progress *"), self._c)
        return Progress(*(getattr(found, name) for name in Progress._fields))

    def close(self) -> None:
        lib.bulla_device_close(self._c)

    def _hook(self, hooks: Any, *functions: Callable[..., Any]) -> None:
        for function in functions:
            signature = ffi.typeof(getattr(hooks, function.__name__))
            hook = ffi.callback(
                signature, function, onerror=lambda _, e, __: self._raised.append(e)
            )
            setattr(hooks, function.__name__, hook)
            self._kept.append(hook)

    def _check(self, status: int) -> None:
        if self._raised:
            first, *_ = self._raised
            self._raised.clear()
            raise first
        check(status)
