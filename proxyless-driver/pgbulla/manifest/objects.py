"""Objects: encrypted bytes that the server keeps beside the manifest, which has their hashes."""

from typing import NamedTuple


class Pointer(NamedTuple):
    """Names one object."""

    hash: bytes
    size: int
