"""Committing a draft, as one entry of the manifest.

Writers hold no lock while they work. At the commit, one that has been overtaken runs its statements
again on the newer tables. If each gives what it gave before, the transaction might as well have run
then, so no update is lost. Only a newer signed entry can cause that, so a server cannot prolong it.
"""

from uuid import UUID

from pgbulla.manifest.objects import Reference
from pgbulla.model.contents import Contents
from pgbulla.model.relations import ViewDefinition
from pgbulla.owner import admin, objects
from pgbulla.query import insert
from pgbulla.query.executor import Executor
from pgbulla.query.relations.state import Draft, changed_meanwhile
from pgbulla.read.objects import Catalog


class Overtaken(Exception):
    """Nothing was sent, and the transaction is still held."""


def commit(executor: Executor) -> None:
    """The draft and the changes to sealed tables, all or none. After an error neither is held."""
    relations = executor.relations
    while True:
        try:
            return commit_once(executor)
        except Overtaken:
            steps, shown = relations.draft.steps, relations.shown
        try:
            relations.go_back(None)
            if shown or not all(step() for step in steps):
                raise changed_meanwhile()
        except BaseException:
            executor.end_transaction()
            raise


def commit_once(executor: Executor) -> None:
    relations = executor.relations
    if not (draft := relations.draft):
        return insert.commit(executor)
    rows, corrections = dict(executor.uncommitted), dict(executor.drafts)
    transaction, shown = executor.transactions, relations.shown
    kept = {table.uuid for table in relations.catalog.tables.values()}
    written: list[tuple[Reference, Contents]] = []

    def declare(amendment: admin.Amendment) -> None:
        if not draft.holds(amendment.manifest):
            if len(amendment.manifest.hashes) == draft.entries:
                raise changed_meanwhile()
            executor.uncommitted, executor.drafts = rows, corrections
            executor.transactions, relations.draft, relations.shown = transaction, draft, shown
            raise Overtaken
        _define(amendment, draft, relations.objects.update(amendment.snapshot), kept)
        for uuid, (contents, was) in draft.rows.items():
            if uuid in kept:
                objects.write_rows(amendment, uuid, contents, was)
                written.append((amendment.manifest.references[uuid], contents))

    insert.commit(executor, declare)
    for table, contents in written:
        relations.objects.remember(table, contents)
    return None


def _define(amendment: admin.Amendment, draft: Draft, stored: Catalog, kept: set[UUID]) -> None:
    """`kept` are the reference tables that the draft leaves, under any name."""
    before = amendment.manifest
    for name, new in draft.definitions.items():
        if name in before.views and not isinstance(new, ViewDefinition):
            amendment.declare({"change": "drop_view", "view": name})
        if (table := before.reference(name)) and table.uuid not in kept:
            amendment.declare({"change": "drop_reference", "uuid": str(table.uuid)})
    for name, new in draft.definitions.items():
        if isinstance(new, ViewDefinition):
            objects.set_view(amendment, name, new)
        elif new and new != stored.definitions.get(name):
            objects.set_reference(amendment, name, new)
