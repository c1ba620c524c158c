"""Making views and reference tables in the private PostgreSQL, from their definitions."""

from collections.abc import Callable, Collection, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import NamedTuple

import psycopg
from psycopg import sql

from pgbulla.errors import Error, OperationalError
from pgbulla.manifest.state import Manifest
from pgbulla.model.relations import (
    Definition,
    ReferenceColumn,
    ReferenceDefinition,
    ViewDefinition,
    with_dependents,
)
from pgbulla.query.evaluator import Evaluator
from pgbulla.query.plan.lexer import quote
from pgbulla.read.objects import Catalog

# Until the transaction ends, the wrapper lets queries read stored tables.
READ_STORED = "SET LOCAL bulla_private.stored = 'all'"
_IDENTITIES = {"a": "ALWAYS", "d": "BY DEFAULT"}
_TYPES = "SELECT atttypid FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 ORDER BY attnum"
_GENERATED = {"s": "STORED", "v": "VIRTUAL"}


class Twin(NamedTuple):
    """The foreign half of a reference table. `types` are OIDs."""

    name: str
    types: list[int]


class Mirror:
    """`twins` are by OID, and `stored` has the OID of each reference table's other half.

    `closed` says why a name is not there. Each view's query passes through `rewrite`.
    """

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._catalog = evaluator, Catalog()
        self.made: dict[str, Definition] = {}
        self.closed: dict[str, Error] = {}
        self.twins: dict[int, Twin] = {}
        self.stored: dict[str, int] = {}
        self.rewrite: Callable[[str], str] = str

    def update(self, manifest: Manifest, catalog: Catalog) -> None:
        """Of the sealed tables too, since views rest on them."""
        evaluator, before = self._evaluator, self._evaluator.tables
        if catalog is not self._catalog:
            self._drop([n for n, was in self.made.items() if catalog.definitions.get(n) != was])
        evaluator.mirror(manifest)
        if catalog is not self._catalog or evaluator.tables is not before:
            self._drop([table.name for oid, table in before.items() if oid not in evaluator.tables])
            self.closed = dict(catalog.closed)
            self._make_tables({n: t for n, t in catalog.tables.items() if n not in self.made})
            views = {name: view for name, view in catalog.views.items() if name not in self.made}
            for name in TopologicalSorter({n: v.uses for n, v in views.items()}).static_order():
                if name in views:
                    self._make_view(name, views[name], manifest)
            self._catalog = catalog

    def _drop(self, names: Collection[str]) -> None:
        if not (names := with_dependents(names, self.made) & self.made.keys()):
            return
        with self._evaluator.changing():
            for name in names:
                self._remove(name)
            self.made = {name: each for name, each in self.made.items() if name not in names}
            self.stored = {name: oid for name, oid in self.stored.items() if name not in names}
            self.twins = {oid: twin for oid, twin in self.twins.items() if twin.name not in names}

    def _remove(self, name: str) -> None:
        if name in self.stored:
            self._evaluator.run(f"DROP TABLE {public(name)} CASCADE")
            self._evaluator.drop_table("bulla_sampled", str(self.stored[name]))
        else:
            self._evaluator.run(f"DROP VIEW IF EXISTS {public(name)} CASCADE")

    def _make_tables(self, tables: Mapping[str, ReferenceDefinition]) -> None:
        evaluator = self._evaluator
        for name, table in tables.items():
            try:
                with evaluator.changing():
                    evaluator.run("; ".join(_table_script(name, table)))
                    [(oid,)] = evaluator.rows("SELECT $1::text::regclass::oid", public(name))
                    types = [type for (type,) in evaluator.rows(_TYPES, oid)]
                    self.twins[self._make_twin(oid, table)] = Twin(name, types)
                    self.made[name], self.stored[name] = table, oid
            except psycopg.DatabaseError as error:
                self._close(name, error)
        # A grantee may lack the other table. Only writers need the key, and they have them all.
        for name, table in tables.items():
            if table.uses and name in self.made and self.stored.keys() >= set(table.uses):
                keys = {key: text for key, text in table.constraints.items() if _is_foreign(text)}
                try:
                    with evaluator.changing():
                        self._add_foreign_keys(name, keys)
                except psycopg.DatabaseError as error:
                    for each in with_dependents([name], self.made):
                        self._close(each, error)
                    self._drop([name])

    def _make_twin(self, stored: int, table: ReferenceDefinition) -> int:
        columns = [(column.name, _typed(column)) for column in table.columns]
        return self._evaluator.create_table("bulla_sampled", str(stored), columns)

    def _add_foreign_keys(self, name: str, keys: Mapping[str, str]) -> None:
        script = [READ_STORED, *(add_constraint(name, *key) for key in keys.items())]
        self._evaluator.run("; ".join(script))

    def _make_view(self, name: str, view: ViewDefinition, manifest: Manifest) -> None:
        if lacking := next((used for used in view.uses if used in self.closed), None):
            self.closed[name] = self.closed[lacking]
            return
        options = f"WITH ({', '.join(view.options)})" if view.options else ""
        columns = f"({', '.join(map(quote, view.columns))})" if view.columns else ""
        renames = list(_renames(view, manifest))
        try:
            script = [
                *(_rename(table, now, then) for table, now, then in renames),
                f"CREATE VIEW {public(name)} {columns} {options} AS {self.rewrite(view.query)}",
                *(_rename(table, then, now) for table, now, then in reversed(renames)),
                *_comments("VIEW", name, view.comments),
            ]
            with self._evaluator.changing():
                self._evaluator.run("; ".join(script))
                self.made[name] = view
        except psycopg.DatabaseError as error:
            self._close(name, error)

    def _close(self, name: str, error: psycopg.DatabaseError) -> None:
        if isinstance(error, OperationalError):
            raise error
        problem = error.diag.message_primary or error
        self.closed[name] = OperationalError(
            f'the definition of "{name}" no longer works ({problem}): drop it, and make it again'
        )


def add_constraint(table: str, name: str, text: str) -> str:
    return f"ALTER TABLE {public(table)} ADD CONSTRAINT {quote(name)} {text}"


def public(name: str) -> str:
    return f"public.{quote(name)}"


def _is_foreign(constraint: str) -> bool:
    return constraint.startswith("FOREIGN KEY")


def _typed(column: ReferenceColumn) -> str:
    return column.type + (f" COLLATE {quote(column.collation)}" if column.collation else "")


def _table_script(name: str, table: ReferenceDefinition) -> Iterator[str]:
    serials = [(c, c.sequence) for c in table.columns if c.sequence and not c.identity]
    for _, (sequence, type, options) in serials:
        yield f"CREATE SEQUENCE {public(sequence)} AS {type} {options}"
    yield f"CREATE TABLE {public(name)} ({', '.join(map(_column, table.columns))})"
    for column, (sequence, *_) in serials:
        yield f"ALTER SEQUENCE {public(sequence)} OWNED BY {public(name)}.{quote(column.name)}"
    for key, text in table.constraints.items():
        if not _is_foreign(text):
            yield add_constraint(name, key, text)
    yield from table.indexes.values()
    yield from _comments("TABLE", name, table.comments)


def _column(column: ReferenceColumn) -> str:
    text = f"{quote(column.name)} {_typed(column)}" + " NOT NULL" * column.not_null
    if column.identity and column.sequence:
        sequence, _, options = column.sequence
        named = f"SEQUENCE NAME {public(sequence)} {options}"
        return f"{text} GENERATED {_IDENTITIES[column.identity]} AS IDENTITY ({named})"
    if column.generated:
        return f"{text} GENERATED ALWAYS AS ({column.default}) {_GENERATED[column.generated]}"
    return f"{text} DEFAULT ({column.default})" if column.default else text


def _comments(kind: str, name: str, comments: Mapping[str, str]) -> Iterator[str]:
    for column, text in comments.items():
        subject = f"COLUMN {public(name)}.{quote(column)}" if column else f"{kind} {public(name)}"
        yield f"COMMENT ON {subject} IS {sql.quote(text)}"


def _renames(view: ViewDefinition, manifest: Manifest) -> Iterator[tuple[str, str, str]]:
    """The steps that give sealed tables' columns the names that they had when the view was made.

    PostgreSQL's own view then follows them back. Names may have been swapped, so each takes two.
    """
    for name, then in view.sealed_columns.items():
        columns = manifest.tables[name].schema.columns if name in manifest.tables else ()
        if any(then.get(str(column.id), column.name) != column.name for column in columns):
            yield from ((name, column.name, f"\x01{column.id}") for column in columns)
            yield from ((name, f"\x01{id}", old) for id, old in then.items())


def _rename(table: str, old: str, new: str) -> str:
    return f"ALTER TABLE {public(table)} RENAME {quote(old)} TO {quote(new)}"
