"""One connection's views and reference tables: those that are stored, and its own changes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from psycopg.errors import SerializationFailure

from pgbulla.manifest.objects import Pointer
from pgbulla.manifest.state import Manifest
from pgbulla.model.contents import Contents
from pgbulla.model.relations import Definition, ReferenceDefinition
from pgbulla.read.objects import Catalog, Objects, definition_pointers
from pgbulla.read.session import Snapshot
from pgbulla.verify.verdict import ReferenceVerdict, to_datetime


class Written(NamedTuple):
    """A table's rows in a draft. `stored` is the version they came from, unless all are new."""

    contents: Contents
    stored: Contents | None


@dataclass(frozen=True)
class Draft:
    """What a transaction has changed. In `definitions`, None stands for one that it dropped.

    It can be committed as it is if the manifest still has the definitions `basis`, and the `parts`
    of the tables that it used. Otherwise each of `steps` must run again, and give the same result.
    `entries` is the length of the manifest that the first of them saw.
    """

    definitions: Mapping[str, Definition | None] = field(default_factory=dict)
    rows: Mapping[UUID, Written] = field(default_factory=dict)
    basis: Mapping[str, Pointer] = field(default_factory=dict)
    parts: Mapping[UUID, tuple[Pointer, ...]] = field(default_factory=dict)
    steps: tuple[Callable[[], bool], ...] = ()
    entries: int = 0

    def __bool__(self) -> bool:
        return bool(self.steps)

    def holds(self, manifest: Manifest) -> bool:
        now, tables = definition_pointers(manifest), manifest.references
        sealed = {str(table.uuid) for table in manifest.tables.values()}
        made = [new for new in self.definitions.values() if new]
        known = sealed | {str(uuid) for uuid in (*tables, *self.rows)}
        taken = {name for new in made for name in getattr(new, "other_relations", ())}
        return (
            now == self.basis
            and all(uuid in tables and tables[uuid].parts == p for uuid, p in self.parts.items())
            and not any(self.definitions.get(name) for name in manifest.tables)
            and taken.isdisjoint(manifest.tables)
            and all(known.issuperset(getattr(new, "tables", ())) for new in made)
        )


class Relations:
    """`shown` says that a query has given the caller rows of the draft."""

    def __init__(self, objects: Objects) -> None:
        self.objects, self.draft, self.shown = objects, Draft(), False
        self._merged = self.objects.catalog, self.draft.definitions, self.objects.catalog

    def go_back(self, draft: Draft | None) -> None:
        """To an earlier draft of this transaction, or to none."""
        self.draft, self.shown = draft or Draft(), self.shown and bool(draft)

    @property
    def catalog(self) -> Catalog:
        """As this transaction sees it. It is the same object for as long as nothing changes."""
        stored, own = self.objects.catalog, self.draft.definitions
        if not own:
            return stored
        if self._merged[0] is not stored or self._merged[1] is not own:
            definitions = {n: each for n, each in {**stored.definitions, **own}.items() if each}
            closed = {name: error for name, error in stored.closed.items() if name not in own}
            # Another writer may have renamed a table that the draft has under its old name.
            held = {each.uuid for each in own.values() if isinstance(each, ReferenceDefinition)}
            for name, table in stored.tables.items():
                if name not in own and table.uuid in held:
                    del definitions[name]
                    closed[name] = changed_meanwhile()
            self._merged = stored, own, Catalog(definitions, closed)
        return self._merged[2]

    def contents(self, name: str, manifest: Manifest, begin: Callable[[], Snapshot]) -> Contents:
        """`begin` gives that manifest's snapshot. It is called only to fetch something."""
        table = self._table(name)
        if table.uuid in self.draft.rows:
            return self.draft.rows[table.uuid].contents
        # The draft may have the table's definition, and another writer have dropped or altered it.
        reference = manifest.references.get(table.uuid)
        stored = reference and self.objects.catalog.definitions.get(reference.name)
        if (
            not (reference and isinstance(stored, ReferenceDefinition))
            or stored.shape != table.shape
        ):
            raise changed_meanwhile()
        return self.objects.contents(reference, len(table.columns), begin)

    def verdict(self, name: str, manifest: Manifest) -> ReferenceVerdict:
        uuid = self._table(name).uuid
        table = manifest.references.get(uuid)
        version, at = (table.version, to_datetime(table.written_at)) if table else (0, None)
        return ReferenceVerdict(name, version, at, uuid in self.draft.rows)

    def _table(self, name: str) -> ReferenceDefinition:
        if name in self.catalog.closed:
            raise self.catalog.closed[name].with_traceback(None)
        table = self.catalog.definitions[name]
        assert isinstance(table, ReferenceDefinition)
        return table


def changed_meanwhile() -> SerializationFailure:
    return SerializationFailure(
        "could not serialize access: another transaction has changed a reference table or a view"
        " that this one rests on. Roll back, and run the transaction again"
    )
