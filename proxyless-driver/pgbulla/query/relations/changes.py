"""Running a statement that changes views or reference tables, and noting its work in the draft."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any
from uuid import UUID

import psycopg
from psycopg.rows import RowFactory, tuple_row

from pgbulla.errors import NotSupportedError
from pgbulla.manifest.state import Manifest
from pgbulla.model.contents import MAX_BYTES, MAX_ROWS, Contents, too_large
from pgbulla.model.relations import Definition, ReferenceDefinition, ViewDefinition, reached
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.plan.lexer import quote
from pgbulla.query.plan.statement import Params, Statement
from pgbulla.query.query import Manner
from pgbulla.query.relations.describe import Described, describe, refuse_unsupported, unvalidated
from pgbulla.query.relations.mirror import READ_STORED
from pgbulla.query.relations.state import Written, changed_meanwhile
from pgbulla.query.relations.statements import Target, bounded, may_read, target
from pgbulla.query.relations.stored import ROW_COUNTER
from pgbulla.read.objects import definition_pointers
from pgbulla.read.session import Snapshot
from pgbulla.verify.verdict import Verdict

_Connection = psycopg.Connection[Any]


@dataclass
class Outcome:
    """`cursor` has what RETURNING gave. `status` is PostgreSQL's."""

    cursor: psycopg.Cursor[Any]
    status: str
    count: int
    verdict: Verdict | None = None
    notices: list[str] = field(default_factory=list)

    def shown(self) -> object:
        """All that the caller may have acted on."""
        if not (result := self.cursor.pgresult):
            return self.count, []
        fields = range(result.nfields)
        return self.count, [result.get_value(n, at) for n in range(result.ntuples) for at in fields]


def our_target(executor: Executor, statement: Statement, params: Params) -> Target | None:
    """None for a statement about anything else. Only a name that is new costs a trip."""
    if params is not None and "%%" in statement.text:
        statement = statement.unescaped(())
    found, relations = target(statement), executor.relations
    if not found or found.certain:
        return found

    def is_ours() -> bool:
        if found.kind == "index":
            return any(found.name in t.other_relations for t in relations.catalog.tables.values())
        return found.name in relations.catalog

    if not is_ours() and found.name not in executor.session.manifest.tables:
        executor.refresh()
    # Only reference tables have indexes, so PostgreSQL may say that there is no such one.
    return found if is_ours() or found.kind == "index" else None


def change(
    executor: Executor,
    statement: Statement,
    target: Target,
    each: Sequence[Params],
    demands: Demands,
    row_factory: RowFactory[Any] = tuple_row,
) -> Outcome:
    """Runs it with each set of parameters."""
    executor.session.keyring.require_owner()
    count = 0
    # A statement that reads tables must see what its earlier runs have written.
    for some in [[params] for params in each] if may_read(statement) else [each]:
        outcome = _Step(executor, statement, target, some, demands, row_factory).run()
        count += outcome.count
    status = re.sub(r"\d+$", str(count), outcome.status)
    return replace(outcome, status=status, count=count)


class _Step:
    """One statement of a transaction."""

    def __init__(
        self,
        executor: Executor,
        statement: Statement,
        target: Target,
        each: Sequence[Params],
        demands: Demands,
        row_factory: RowFactory[Any],
    ) -> None:
        self._executor, self._relations, self._target = executor, executor.relations, target
        self._statement = bounded(statement) if target.query else statement
        self._each, self._demands = [copy(params) for params in each], demands
        self._row_factory, self._zone = row_factory, self._time_zone()
        self._manifest: Manifest = executor.session.manifest
        self._loaded: dict[str, Contents] = {}
        self._definitions: dict[str, Definition | None] = {}
        self._rows: dict[UUID, Written] = {}
        self._shown: object = None

    def run(self) -> Outcome:
        executor, relations = self._executor, self._relations
        action = self._change_rows if self._target.kind == "rows" else self._define
        shown, manner = relations.shown, Manner(prepare=self._prepare)
        outcome, query = executor.run(self._statement, self._demands, action, manner)
        draft, stored = relations.draft, self._manifest.references
        tables = relations.catalog.tables
        read = [*self._loaded, *(each.name for each in query.references.verdicts)]
        used = {tables[name].uuid for name in read} | {*self._rows}
        if self._target.kind == "rows" or self._target.query:
            outcome.verdict = query.verdict
        relations.shown, self._shown = shown, outcome.shown()
        relations.draft = replace(
            draft,
            definitions={**draft.definitions, **self._definitions},
            rows={**draft.rows, **self._rows},
            basis=draft.basis if draft else definition_pointers(self._manifest),
            parts={**{uuid: stored[uuid].parts for uuid in used if uuid in stored}, **draft.parts},
            steps=(*draft.steps, self._again),
            entries=draft.entries or len(self._manifest.hashes),
        )
        self._loaded, self._rows = {}, {}
        return outcome

    def _again(self) -> bool:
        """Whether it gives the same result on today's tables, so that the caller cannot tell."""
        before, verdict = self._shown, self.run().verdict
        # It would also see what the transaction did to a sealed table after it.
        own = {*self._executor.uncommitted, *self._executor.drafts}
        sees_later = verdict and any(table.name in own for table in verdict.tables)
        return before == self._shown and self._zone == self._time_zone() and not sees_later

    def _time_zone(self) -> str | None:
        return self._executor.evaluator.connection.info.parameter_status("TimeZone")

    def _prepare(self, snapshot: Snapshot) -> None:
        """Puts in the stored tables all the rows that it may change, or that its keys concern."""
        executor, (kind, name, certain, _) = self._executor, self._target
        mirror, verb = executor.mirror, self._statement.verb
        self._manifest, self._loaded, tables = snapshot.manifest, {}, self._relations.catalog.tables
        if name in snapshot.manifest.tables and not certain and kind != "index":
            raise changed_meanwhile()
        if name in mirror.closed and verb != "drop":
            raise mirror.closed[name].with_traceback(None)
        if kind == "rows" and isinstance(mirror.made.get(name), ViewDefinition):
            raise NotSupportedError(f'view "{name}" is read-only: write to its table')
        if kind == "view" and any(token.means("tablesample") for token in self._statement.tokens):
            raise NotSupportedError("a view cannot have TABLESAMPLE: use a WITH query")
        if kind == "view" or (verb in ("drop", "comment") and kind != "rows"):
            return
        # A table that cannot be opened may have a foreign key to this one.
        if tables.keys() & {name} and verb != "truncate":
            for table in snapshot.manifest.references.values():
                if table.name in mirror.closed:
                    raise mirror.closed[table.name].with_traceback(None)
        named = {name} if kind == "rows" else self._statement.names()
        if kind == "index":
            named = {each for each, table in tables.items() if name in table.other_relations}
        needed = _linked(named, tables)
        if verb == "truncate":
            # It needs only the counters, so it works on a table whose rows are lost.
            restarts = any(
                a.means("restart") and b.means("identity")
                for a, b in pairwise(self._statement.tokens)
            )
            needed = {each for each in needed if tables[each].sequences and not restarts}
        executor.stored.keep_only(mirror.stored)
        for each in needed:
            self._loaded[each] = self._relations.contents(each, snapshot.manifest, lambda: snapshot)
            executor.stored.load(mirror.stored[each], each, tables[each], self._loaded[each])

    def _change_rows(self, private: _Connection) -> Outcome:
        stored, tables = self._executor.stored, self._relations.catalog.tables
        stored.start_noting()
        try:
            outcome = self._execute(private)
        except psycopg.errors.SequenceGeneratorLimitExceeded as error:
            raise too_large(self._target.name) if ROW_COUNTER in str(error) else error from None
        names = {oid: name for name, oid in self._executor.mirror.stored.items()}
        self._definitions, self._rows = {}, {}
        for oid in stored.touched():
            table, was = tables[name := names[oid]], self._loaded[name]
            self._write(name, table, stored.changed(oid, name, table, was), was)
            # If another writer alters it, these rows keep the columns that they were written with.
            self._definitions[name] = table
        return outcome

    def _define(self, private: _Connection) -> Outcome:
        executor, evaluator = self._executor, self._executor.evaluator
        mirror, tables = executor.mirror, self._relations.catalog.tables
        uuids = {oid: tables[name].uuid for name, oid in mirror.stored.items()}
        # What cannot be opened can still be dropped, and its name is taken.
        references = {table.name for table in self._manifest.references.values()}
        for name in mirror.closed if self._statement.verb == "drop" else ():
            kind = "TABLE" if name in references else "VIEW"
            evaluator.run(f"CREATE {kind} public.{quote(name)} AS SELECT 1")
        before, lapsed = describe(evaluator, uuids), unvalidated(evaluator)
        uuids |= {
            oid: d.uuid for oid, (_, d, _) in before.items() if isinstance(d, ReferenceDefinition)
        }
        # A new foreign key is checked by a query, which must find the rows.
        if not self._target.query:
            evaluator.run(READ_STORED)
        outcome = self._execute(private)
        evaluator.run(READ_STORED)
        refuse_unsupported(evaluator, before, lapsed)
        self._note(before, describe(evaluator, uuids))
        return outcome

    def _note(self, before: Mapping[int, Described], after: Mapping[int, Described]) -> None:
        executor, names = self._executor, {each.name for each in after.values()}
        self._definitions = {old.name: None for old in before.values() if old.name not in names}
        self._rows = {}
        for oid, (name, new, storage) in after.items():
            if (old := before.get(oid)) is None and name in executor.mirror.closed:
                raise executor.mirror.closed[name].with_traceback(None)
            if not old or old[:2] != (name, new):
                self._definitions[name] = new
            if not isinstance(new, ReferenceDefinition):
                continue
            was = self._loaded.get(old.name) if old else None
            shape = getattr(old and old.definition, "shape", None)
            if not old or old.storage != storage or shape != new.shape:
                if old and was is None and self._statement.verb != "truncate":
                    raise NotSupportedError(
                        f'the statement would also rewrite "{name}": alter that table first'
                    )
                self._write(name, new, executor.stored.read(name, new), None)
                self._definitions[name] = new
            elif was is not None and was.counters != (counters := executor.stored.counters(new)):
                self._write(name, new, Contents(was.ids, was.columns, counters), was)

    def _write(
        self, name: str, table: ReferenceDefinition, new: Contents, was: Contents | None
    ) -> None:
        if len(new) > MAX_ROWS or new.size > MAX_BYTES:
            raise too_large(name)
        earlier = self._relations.draft.rows.get(table.uuid)
        stored = earlier.stored if earlier and was is not None else was
        self._rows[table.uuid] = Written(new, stored)

    def _execute(self, private: _Connection) -> Outcome:
        cursor, text = private.cursor(row_factory=self._row_factory), self._statement.text.encode()
        with _noticing(private) as notices:
            if len(self._each) == 1:
                cursor.execute(text, self._each[0])
            else:
                cursor.executemany(text, [params or () for params in self._each])
        return Outcome(cursor, cursor.statusmessage or "", cursor.rowcount, notices=notices)


def _linked(names: set[str], tables: Mapping[str, ReferenceDefinition]) -> set[str]:
    """The reference tables of these names, and all that foreign keys tie them to."""
    edges = {name: set(table.uses) for name, table in tables.items()}
    for name, table in tables.items():
        for used in table.uses:
            edges.setdefault(used, set()).add(name)
    return reached(names, edges) & tables.keys()


@contextmanager
def _noticing(private: _Connection) -> Iterator[list[str]]:
    notices: list[str] = []

    def note(notice: psycopg.errors.Diagnostic) -> None:
        notices.append(": ".join(filter(None, [notice.message_primary, notice.message_detail])))

    private.add_notice_handler(note)
    try:
        yield notices
    finally:
        private.remove_notice_handler(note)
