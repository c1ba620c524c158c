"""Reading a lone seal or node, as a gateway gets them. Bad bytes raise CoreError."""

from dataclasses import dataclass
from typing import Self

from pgbulla.core import check, ffi, lib


def node_position(entry: bytes) -> tuple[int, int]:
    """The epoch and the height of an entry whose parts match its node."""
    node = ffi.new("bulla_node *")
    check(lib.bulla_entry_parse(node, entry, len(entry)))
    misplaced = node.height >= lib.BULLA_MAX_PEAKS or (node.epoch + 1) % (1 << node.height)
    if misplaced or lib.bulla_entry_size(node) != len(entry):
        check(lib.BULLA_MALFORMED)
    return node.epoch, node.height


@dataclass(frozen=True)
class Seal:
    """`epochs` and `end_seq` count the epochs and records up to the end of its own."""

    epochs: int = 0
    end_seq: int = 0
    hash: bytes = bytes(32)

    @classmethod
    def read(cls, body: bytes, public_key: bytes | None = None) -> Self:
        """Checks the signature too, if there is a key."""
        seal, digest = ffi.new("bulla_seal *"), ffi.new("uint8_t[32]")
        check(lib.bulla_seal_parse(seal, body, len(body)))
        if len(body) != lib.BULLA_SEAL_SIZE:
            check(lib.BULLA_MALFORMED)
        if public_key is not None:
            check(lib.bulla_seal_verify(seal, public_key))
        lib.bulla_seal_hash(digest, seal)
        return cls(seal.epoch + 1, seal.first_seq + seal.rows, ffi.buffer(digest)[:])
