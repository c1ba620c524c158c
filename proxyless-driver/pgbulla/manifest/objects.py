"""Objects: encrypted bytes that the server keeps beside the manifest, which has their hashes.

Views and reference tables are kept in them. Each function here applies one change to those.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

Change: TypeAlias = dict[str, Any]


class Pointer(NamedTuple):
    """Names one object. `generation` is that of the reference table's key that encrypts it."""

    hash: bytes
    size: int
    generation: int = 0

    @classmethod
    def of(cls, change: Change, generation: int = 0) -> "Pointer":
        return cls(bytes.fromhex(change["hash"]), int(change["size"]), generation)


@dataclass(frozen=True, eq=False)
class Reference:
    """A reference table. The first of `parts` has all its rows, and each other one a change.

    `version` counts the writes of its rows, and `written_at` is the time of the last.
    `renewals` and `salts` are as a sealed table's.
    """

    uuid: UUID
    name: str
    definition: Pointer
    generation: int
    parts: tuple[Pointer, ...] = ()
    version: int = 0
    written_at: int = 0
    renewals: tuple[tuple[int, str, str], ...] = ()
    salts: Mapping[int, bytes] = field(default_factory=dict)


Views: TypeAlias = Mapping[str, Pointer]
References: TypeAlias = Mapping[UUID, Reference]


def pointers(views: Views, references: References) -> set[Pointer]:
    """All the objects that the server must hold."""
    tables = references.values()
    return {*views.values(), *(each for t in tables for each in (t.definition, *t.parts))}


def _set_view(views: Views, change: Change) -> Views:
    return {**views, change["view"]: Pointer.of(change)}


def _drop_view(views: Views, change: Change) -> Views:
    return {name: pointer for name, pointer in views.items() if name != change["view"]}


def _set_reference(references: References, change: Change) -> References:
    """Makes, renames or redefines one."""
    uuid, name, generation = UUID(change["uuid"]), change["table"], change["generation"]
    definition = Pointer.of(change, generation)
    table = references.get(uuid) or Reference(uuid, name, definition, generation)
    return {**references, uuid: replace(table, name=name, definition=definition)}


def _write_rows(references: References, change: Change) -> References:
    table = references[UUID(change["uuid"])]
    parts = (*(() if change["whole"] else table.parts), Pointer.of(change, table.generation))
    table = replace(table, parts=parts, version=table.version + 1, written_at=int(change["at"]))
    return {**references, table.uuid: table}


def _rotate_reference(references: References, change: Change) -> References:
    table, generation = references[UUID(change["uuid"])], change["generation"]
    added = [(generation, id, box) for id, box in change["renewals"].items()]
    salts = {**table.salts, generation: bytes.fromhex(change["salt"])}
    table = replace(table, generation=generation, renewals=(*table.renewals, *added), salts=salts)
    return {**references, table.uuid: table}


def _drop_reference(references: References, change: Change) -> References:
    dropped = UUID(change["uuid"])
    return {uuid: table for uuid, table in references.items() if uuid != dropped}


VIEW_CHANGES: Mapping[str, Callable[[Views, Change], Views]] = {
    "set_view": _set_view,
    "drop_view": _drop_view,
}
REFERENCE_CHANGES: Mapping[str, Callable[[References, Change], References]] = {
    "set_reference": _set_reference,
    "write_rows": _write_rows,
    "rotate_reference": _rotate_reference,
    "drop_reference": _drop_reference,
}
