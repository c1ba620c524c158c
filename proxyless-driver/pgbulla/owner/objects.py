"""Writing views and reference tables: objects go to the server, and hashes to the manifest."""

import time
from collections.abc import Collection
from typing import TYPE_CHECKING
from uuid import UUID

import psycopg

from pgbulla.keyring.exposure import open_note
from pgbulla.keyring.grants import Grant
from pgbulla.keyring.objects import close_reference, close_view, pieces_for
from pgbulla.manifest.objects import Change, Pointer, Reference, pointers
from pgbulla.model.contents import Contents
from pgbulla.model.relations import ReferenceDefinition, ViewDefinition, with_dependents
from pgbulla.read.objects import Objects
from pgbulla.server.objects import delete_objects, store_objects
from pgbulla.verify.objects import object_hash

if TYPE_CHECKING:
    from pgbulla.owner.admin import Amendment

# A reader spends as long on a part, however small, as on this many bytes of rows.
_PART_COST = 4096


def set_view(amendment: "Amendment", name: str, view: ViewDefinition) -> None:
    keyring = amendment.snapshot.session.keyring
    grants = [open_note(keyring, note) for note in amendment.manifest.grants.values()]
    # An auditor's grant has no key to seal to.
    body = close_view(keyring, view.fields(), [grant for grant in grants if grant.recipient])
    _declare(amendment, {"change": "set_view", "view": name}, body)


def set_reference(amendment: "Amendment", name: str, definition: ReferenceDefinition) -> None:
    manifest, uuid = amendment.manifest, definition.uuid
    new = Reference(uuid, name, Pointer(b"", 0), manifest.generation)
    table = manifest.references.get(uuid, new)
    body = close_reference(amendment.snapshot.session.keyring, table, definition.fields())
    change = {"uuid": str(uuid), "table": name, "generation": table.generation}
    _declare(amendment, {"change": "set_reference", **change}, body)


def write_rows(amendment: "Amendment", uuid: UUID, new: Contents, old: Contents | None) -> None:
    """Stores how they differ from `old`, the version that is stored.

    Once the changes would cost a reader more than the rows, it stores all the rows instead. So on
    average a write sends a few times what it changes, and a reader fetches twice the table at most.
    """
    table, keyring = amendment.manifest.references[uuid], amendment.snapshot.session.keyring
    body = b"" if old is None else close_reference(keyring, table, new.part(old))
    stored = sum(part.size + _PART_COST for part in table.parts) + len(body)
    if whole := old is None or stored > 2 * new.size:
        body = close_reference(keyring, table, new.part())
    change = {"uuid": str(uuid), "whole": whole, "at": time.time_ns() // 1000}
    _declare(amendment, {"change": "write_rows", **change}, body)


def refuse_taken(amendment: "Amendment", name: str) -> None:
    """For a new sealed table. In the private PostgreSQL, no two relations can share a name."""
    if name in amendment.manifest.views or amendment.manifest.reference(name):
        raise psycopg.errors.DuplicateTable(
            f'"{name}" is a view or a reference table: drop it, and commit that first'
        )
    for owner, table in Objects().update(amendment.snapshot).tables.items():
        if name in table.other_relations:
            raise psycopg.errors.DuplicateTable(f'"{name}" is an index or a sequence of "{owner}"')


def drop_dependents(
    amendment: "Amendment", tables: Collection[str], cascade: bool, dropped: Collection[str]
) -> None:
    """Of sealed tables that are being dropped. The views in `dropped` go even without CASCADE."""
    views = Objects().update(amendment.snapshot).views
    names = with_dependents(tables, views) & views.keys()
    if not cascade:
        refuse_dependents(names.difference(dropped))
    for name in sorted(names):
        amendment.declare({"change": "drop_view", "view": name})


def refuse_dependents(views: Collection[str]) -> None:
    if views:
        raise psycopg.errors.DependentObjectsStillExist(
            f"cannot drop the table, because views depend on it: {', '.join(sorted(views))}."
            " Use DROP TABLE ... CASCADE to drop them too"
        )


def prepare_grant(amendment: "Amendment", grant: Grant) -> dict[str, bytes]:
    """Returns its pieces of the keys of today's views, by their salts.

    Its reference tables are stored anew, so that no part has rows that were deleted before.
    """
    objects, snapshot = Objects(), amendment.snapshot
    (catalog := objects.update(snapshot)).check()
    for share in grant.shares:
        if (table := snapshot.manifest.references.get(share.table)) and len(table.parts) > 1:
            width = len(catalog.tables[table.name].columns)
            write_rows(
                amendment, table.uuid, objects.contents(table, width, lambda: snapshot), None
            )
    pieces = {
        view.salt.hex(): pieces_for(snapshot.session.keyring, view.salt, view.tables, grant)
        for view in catalog.views.values()
    }
    return {salt: each for salt, each in pieces.items() if any(each)}


def sweep(amendment: "Amendment") -> None:
    """Deletes what the manifest no longer points to. A reader's snapshot keeps it meanwhile."""
    old, new = amendment.snapshot.manifest, amendment.manifest
    if unused := pointers(old.views, old.references) - pointers(new.views, new.references):
        delete_objects(amendment.server, unused)


def _declare(amendment: "Amendment", change: Change, body: bytes) -> None:
    store_objects(amendment.server, {(hash := object_hash(body)): body})
    amendment.declare(change | {"hash": hash.hex(), "size": len(body)})
