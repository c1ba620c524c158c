"""The form in which a server stores packs of records: see bulla/host/short_packs.h."""

from pgbulla.core.binding import ffi, lib

_MARKER = b"\xff" * 8
_allocate = ffi.new_allocator(should_clear_after_alloc=False)


def shorten(pack: bytes) -> bytes:
    out = _allocate("uint8_t[]", len(pack))
    size = lib.bulla_pack_shorten(out, (ffi.from_buffer(pack), len(pack)))
    return ffi.buffer(out, size)[:] if size else pack


def lengthen(stored: bytes) -> bytes:
    """Whatever is not a short pack comes back as it is, for the verifier to judge."""
    if not stored.startswith(_MARKER):
        return stored
    given = ffi.from_buffer(stored), len(stored)
    if not (size := lib.bulla_pack_long_size(given)):
        return stored
    lib.bulla_pack_lengthen(out := _allocate("uint8_t[]", size), given)
    return bytes(ffi.buffer(out))
