"""Fetching, checking and opening views and reference tables.

What is remembered here is found by the hashes in a manifest that has just been checked, so it
cannot be stale.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any
from uuid import UUID

from pgbulla.errors import Error, NotGrantedError, VerificationError
from pgbulla.keyring.objects import (
    Envelope,
    object_key,
    open_object,
    reference_key,
    split_object,
    view_key,
)
from pgbulla.manifest.objects import Pointer, Reference
from pgbulla.manifest.state import Manifest
from pgbulla.model.contents import Contents
from pgbulla.model.relations import Definition, ReferenceDefinition, ViewDefinition
from pgbulla.read.session import Session, Snapshot
from pgbulla.verify.objects import check_object


@dataclass(frozen=True)
class Catalog:
    """The views and reference tables by name. `closed` says why each of the others is unusable."""

    definitions: Mapping[str, Definition] = field(default_factory=dict)
    closed: Mapping[str, Error] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.definitions or name in self.closed

    @property
    def views(self) -> dict[str, ViewDefinition]:
        return {n: each for n, each in self.definitions.items() if isinstance(each, ViewDefinition)}

    @property
    def tables(self) -> dict[str, ReferenceDefinition]:
        each = self.definitions.items()
        return {name: table for name, table in each if isinstance(table, ReferenceDefinition)}

    @cached_property
    def damaged(self) -> list[str]:
        """Those whose definitions failed their checks."""
        return [name for name, why in self.closed.items() if isinstance(why, VerificationError)]

    def check(self) -> None:
        """For a list of them, from which the server must not be able to drop one."""
        for name in self.damaged:
            raise self.closed[name].with_traceback(None)


def definition_pointers(manifest: Manifest) -> dict[str, Pointer]:
    return {**manifest.views, **{t.name: t.definition for t in manifest.references.values()}}


class Objects:
    """It keeps up to `room` bytes of rows. Copies share those, from any thread."""

    def __init__(self, room: int = 0) -> None:
        self.catalog, self._room = Catalog(), room
        self._pointers: dict[str, Pointer] = {}
        self._manifest: Manifest | None = None
        self._rows: OrderedDict[UUID, tuple[tuple[Pointer, ...], Contents]] = OrderedDict()
        self._lock = threading.Lock()

    def is_current(self, manifest: Manifest) -> bool:
        """Whether `catalog` is that manifest's."""
        if manifest is not self._manifest and definition_pointers(manifest) == self._pointers:
            self._manifest = manifest
        return manifest is self._manifest

    def update(self, snapshot: Snapshot) -> Catalog:
        """A definition that fails its check spoils only its own queries, and is asked for again."""
        old, pointers = self.catalog, definition_pointers(snapshot.manifest)
        wanted = {
            name: pointer
            for name, pointer in pointers.items()
            if pointer != self._pointers.get(name) or name in old.damaged
        }
        if wanted or len(pointers) != len(self._pointers):
            kept = pointers.keys() - wanted.keys()
            definitions = {name: each for name, each in old.definitions.items() if name in kept}
            closed = {name: error for name, error in old.closed.items() if name in kept}
            offered = snapshot.session.objects(list(wanted.values())) if wanted else {}
            for name, pointer in wanted.items():
                try:
                    body = check_object(name, "definition", pointer, offered)
                    definitions[name] = _definition(snapshot, name, pointer, body)
                except (VerificationError, NotGrantedError) as error:
                    closed[name] = error
            self.catalog, self._pointers = Catalog(definitions, closed), pointers
        self._manifest = snapshot.manifest
        return self.catalog

    def contents(self, table: Reference, width: int, begin: Callable[[], Snapshot]) -> Contents:
        """Fetches the parts that it has not seen, in the snapshot that `begin` starts or finds."""
        seen, contents = self._rows.get(table.uuid, ((), None))
        if contents is None or seen != table.parts[: len(seen)]:
            seen, contents = (), Contents.empty(width)
        if parts := table.parts[len(seen) :]:
            session = begin().session
            offered, opener = session.objects(parts), _opener(session, table)
            bodies = [check_object(table.name, "rows", part, offered) for part in parts]
            contents = contents.after(map(opener, parts, bodies))
        self.remember(table, contents)
        return contents

    def remember(self, table: Reference, contents: Contents) -> None:
        with self._lock:
            self._rows[table.uuid] = table.parts, contents
            self._rows.move_to_end(table.uuid)
            while self._rows and sum(1 + rows.size for _, rows in self._rows.values()) > self._room:
                self._rows.popitem(last=False)


def _definition(snapshot: Snapshot, name: str, pointer: Pointer, body: bytes) -> Definition:
    session = snapshot.session
    if table := snapshot.manifest.reference(name):
        return ReferenceDefinition.parse(table.uuid, _opener(session, table)(pointer, body))
    envelope = Envelope.parse(body)
    key = partial(view_key, session.keyring, name, envelope)
    return ViewDefinition(**_open(session, name, pointer, envelope.box, key), salt=envelope.salt)


def _opener(session: Session, table: Reference) -> Callable[[Pointer, bytes], Any]:
    keys = cache(partial(reference_key, session.keyring, table))

    def opened(pointer: Pointer, body: bytes) -> Any:
        salt, box = split_object(body)
        return _open(
            session, table.name, pointer, box, lambda: object_key(keys(pointer.generation), salt)
        )

    return opened


def _open(
    session: Session, name: str, pointer: Pointer, box: bytes, own_key: Callable[[], bytes]
) -> Any:
    key = session.disclosed_key(pointer) or own_key()
    if session.opened is not None:
        session.opened_objects.setdefault(name, {})[pointer.hash] = key
    return open_object(name, box, key)
