"""All that the verifier asks of the world, as interfaces. It does no I/O itself.

A Prover and its Packs speak for the server, or for a saved proof. Nothing that they return is
believed until it has been checked, so an auditor need not read what implements them. Access and
Cache are on the reader's side, and are trusted.
"""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, TypeAlias

from pgbulla.core.history import Integers, Mask, Nodes
from pgbulla.core.rows import Rows
from pgbulla.core.sample import Sample
from pgbulla.manifest.state import Device, Table
from pgbulla.model.schema import Column

# Each leaf's id, seal and pack.
OfferedEpochs: TypeAlias = Sequence[tuple[int, bytes | None, bytes | None]]
# Some leaves, and their records.
Batch: TypeAlias = tuple[Nodes, Rows]


class Prover(Protocol):
    """One table's evidence. `proof_bytes` counts all of it but the records."""

    proof_bytes: int

    @property
    def has_epoch_paths(self) -> bool:
        """False for a saved proof that has the path proofs of the newest seals alone."""

    def heads(self, names: Sequence[str] | None) -> Mapping[int, bytes | None]:
        """The newest seal of these devices, or of all, by device number."""

    def nodes(self, ids: Integers, window: tuple[int, int] = ..., span: int | None = ...) -> bytes:
        """End to end. The window and the span are hints for what else to send."""

    def parts(self, ids: Integers, part: str) -> bytes:
        """The "summary" or "filter" of each node, end to end in the order of their ids."""

    def entry_parts(self, ids: Integers) -> Mapping[int, bytes]:
        """Each node's summary and filter."""

    def chosen(self, ids: Integers, part: str) -> Mask | None:
        """Which of these nodes' parts a saved proof uses. A server has them all."""

    def look_ahead(self, needed: Integers, likely: Integers, parts: Sequence[str]) -> None:
        """A hint that these nodes, and these parts of them, will be asked for."""

    def seals(self, leaves: Sequence[int]) -> Mapping[int, bytes]:
        """By the id of the leaf."""

    def paths(self, epochs: Sequence[tuple[int, int]]) -> Mapping[tuple[int, int], bytes]:
        """The path proof of each (device, epoch)."""

    def bundles(self, device: int, first: int, last: int) -> Mapping[int, bytes]:
        """By epoch: its seal, and the nodes that it adds to the tree."""

    def extents(self) -> Sequence[tuple[str, int, int, int]]:
        """For each device name among the stored rows: their count, and least and greatest seq."""


class Packs(Protocol):
    """The part of a prover that brings records. A pack is the encrypted records of one epoch."""

    def fetch(self, leaves: Nodes, sample: Sample | None = None) -> OfferedEpochs:
        """In one trip."""

    def batches(
        self, leaves: Nodes, sample: Sample | None = None, columns: Collection[Column] | None = None
    ) -> Iterator[tuple[int, OfferedEpochs]]:
        """Each batch is for so many of the next leaves. There is at least one.

        With `columns`, a columnar epoch's pack may be the selection of those and of the times.
        """


class Access(Protocol):
    """What a grantee's keys open. The checks raise NotGrantedError."""

    oldest: int

    def opens(self, nodes: Nodes) -> Mask: ...

    def check(self, devices: Iterable[Device], first: int, last: int) -> None: ...

    def check_leaves(self, leaves: Nodes) -> None: ...


class Cache(Protocol):
    """What was checked before, by the hash that a checked node has of it."""

    room: int

    def recall(self, prefix: bytes, hashes: Iterable[bytes]) -> list[bytes | None]: ...

    def remember(self, prefix: bytes, hashes: Sequence[bytes], data: bytes) -> None: ...

    def through(
        self,
        table: Table,
        leaves: Nodes,
        columns: Sequence[Column],
        check: Callable[[Nodes, Sequence[Column], bool], Generator[Batch, None, None]],
        found: Callable[[Nodes], None],
    ) -> Iterator[Batch]:
        """All the records of `leaves`, in their order.

        It tells `found` which leaves it has. It gives `check` the others, the columns that it lacks
        of them, and whether it wants any further columns that come anyway.
        """
