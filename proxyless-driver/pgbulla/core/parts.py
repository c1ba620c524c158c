"""Reading a lone seal or node, as a gateway gets them. Bad bytes raise CoreError."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from pgbulla.core.binding import check, ffi, lib
from pgbulla.core.sample import salt_of


def node_position(entry: bytes) -> tuple[int, int]:
    """The epoch and the height of an entry whose parts match its node."""
    node = ffi.new("bulla_node *")
    check(lib.bulla_entry_parse(node, entry, len(entry)))
    misplaced = node.height >= lib.BULLA_MAX_PEAKS or (node.epoch + 1) % (1 << node.height)
    if misplaced or lib.bulla_entry_size(node) != len(entry):
        check(lib.BULLA_MALFORMED)
    return node.epoch, node.height


def run_at(batch: bytes, start: int, end: int, limit: int) -> tuple[int, int]:
    """How many records the run at `start` has, and where it ends. See bulla_frame_next_run()."""
    rest = ffi.new("bulla_pack *", (ffi.from_buffer("uint8_t[]", batch) + start, end - start))
    return lib.bulla_frame_next_run(rest, limit), end - rest.size


@dataclass(frozen=True)
class Seal:
    """`epochs` and `end_seq` count the epochs and records up to the end of its own."""

    epochs: int = 0
    end_seq: int = 0
    hash: bytes = bytes(32)
    first_seq: int = 0
    period: int = 0
    address: bytes = b""
    salt: bytes | None = None

    # The last gateway of a path reads each seal twice: to endorse it, and to store it.
    @classmethod
    @lru_cache(4096)
    def read(cls, body: bytes, public_key: bytes | None = None) -> Self:
        """With a key, checks the signature too, and that the size is that of a frame's body."""
        seal, digest = ffi.new("bulla_seal *"), ffi.new("uint8_t[32]")
        check(lib.bulla_seal_parse(seal, body, len(body)))
        if public_key is not None:
            digests = lib.BULLA_DIGESTS_SIZE if seal.signing & lib.BULLA_SIGNING_BUDGET else 0
            if len(body) != lib.BULLA_SEAL_SIZE + digests:
                check(lib.BULLA_MALFORMED)
            check(lib.bulla_seal_verify(seal, public_key))
        lib.bulla_seal_hash(digest, seal)
        end_seq = seal.first_seq + seal.rows
        address = bytes(seal.table) + seal.device.to_bytes(4, "little")
        start = seal.epoch + 1, end_seq, bytes(digest), seal.first_seq
        return cls(*start, seal.period, address, salt_of(seal))
