"""Keeping the tables that clients see as the manifest has them.

The driver's own code makes them. Here it runs on a connection that no client holds up, and each
statement works with a copy of what it has noted, which later changes leave alone.
"""

import copy
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import psycopg
from psycopg import sql

from pgbulla.errors import OperationalError
from pgbulla.query.evaluator import Evaluator
from pgbulla.query.ordinary import OrdinaryTables
from pgbulla.query.plan.lexer import quote
from pgbulla.query.relations.mirror import Twin
from pgbulla.query.relations.state import Relations
from pgbulla.read.objects import Objects
from pgbulla.read.session import Session, Snapshot
from pgbulla.serve.cluster import ServedCluster
from pgbulla.serve.relations import ServedMirror
from pgbulla.server.ordinary import OrdinaryTable, ordinary_tables

# Seconds between two looks at what no manifest entry announces.
_UPKEEP = 1.0


class Keeper(Evaluator):
    """Its tables are those of wrapper/tables.c."""

    kind = "TABLE"
    untidy = False

    @cached_property
    def functions(self) -> dict[str, int]:
        query = "SELECT proname::text, oid FROM pg_proc WHERE pronamespace = $1::text::regnamespace"
        return dict(self.rows(query, "pg_bulla"))

    def _creation(self, relation: str, columns: str) -> str:
        attach = sql.SQL("CALL pg_bulla.attach({})").format(relation).as_string()
        return f"CREATE TABLE {relation} ({columns}) USING bulla; {attach}"

    def drop_table(self, schema: str, name: str) -> None:
        relation = f"{quote(schema)}.{quote(name)}"
        self.run(sql.SQL("CALL pg_bulla.set_aside({})").format(relation).as_string())
        self.untidy = True

    def views(self) -> set[int]:
        query = (
            "SELECT oid FROM pg_class WHERE relkind = 'v' AND relnamespace = 'public'::regnamespace"
        )
        return {oid for (oid,) in self.rows(query)}

    def sweep(self) -> None:
        if self.untidy:
            [(self.untidy,)] = self.rows("SELECT pg_bulla.sweep()")

    def wake(self) -> None:
        """PostgreSQL ends every connection when one backend is killed."""
        try:
            self.run("")
        except psycopg.OperationalError:
            self._connection.close()
            self._connection = self._server.connect("keeper")


@dataclass(frozen=True)
class Edition:
    """The catalogue at one time. `basis` is the snapshot whose manifest it shows.

    `views` has their OIDs.
    """

    basis: Snapshot
    evaluator: Evaluator
    ordinary: OrdinaryTables
    relations: Relations
    references: Mapping[int, Twin]
    views: Collection[int]


class Catalogue:
    """`allowed` names the server's ordinary tables that clients may read.

    `objects` has the views and reference tables of the snapshot `first`.
    """

    def __init__(
        self,
        cluster: ServedCluster,
        first: Snapshot,
        objects: Objects,
        time_zone: str,
        allowed: Collection[str],
    ) -> None:
        self._keeper = keeper = Keeper(first.manifest.locale, time_zone, cluster)
        # It cannot be asked for these by several threads.
        _ = keeper.functions, keeper.byte_orders
        self._ordinary, self._allowed = OrdinaryTables(keeper), allowed
        self._objects, self._mirror = objects, ServedMirror(keeper)
        self._listed: list[OrdinaryTable] = []
        self._lock, self._due = threading.Lock(), 0.0
        self._publish(first)

    def check(self, session: Session) -> None:
        """Looks for changes, in one trip if there are none."""
        basis = self.current.basis
        if session.entries(len(basis.manifest.hashes)) or self._objects.catalog.damaged:
            session.resume(basis)
            with session.snapshot() as snapshot:
                self.update(snapshot)
        if (self._allowed or self._keeper.untidy) and time.monotonic() >= self._due:
            self._due = time.monotonic() + _UPKEEP
            found = ordinary_tables(session.server) if self._allowed else []
            listed = [table for table in found if table.name in self._allowed]
            with self._lock:
                if listed != self._listed or self._keeper.untidy:
                    self._listed = listed
                    self._publish(self.current.basis)

    def doubt_ordinary(self) -> None:
        with self._lock:
            self._due, self._listed = 0.0, []
            self._publish(self.current.basis)

    def update(self, snapshot: Snapshot) -> Edition:
        """To an open snapshot's manifest, unless it shows that one or a newer one already."""
        # Fetching waits for the server, which other clients must not.
        (objects := copy.copy(self._objects)).update(snapshot)
        with self._lock:
            basis, damaged = self.current.basis, self._objects.catalog.damaged
            healed = snapshot.manifest is basis.manifest and objects.catalog.damaged != damaged
            if _age(snapshot) > _age(basis) or healed:
                if snapshot.manifest.locale != basis.manifest.locale:
                    raise OperationalError("the database has a new locale: restart bulla serve")
                self._objects = objects
                self._publish(snapshot)
            return self.current

    def _publish(self, snapshot: Snapshot) -> None:
        manifest, keeper, ordinary = snapshot.manifest, self._keeper, self._ordinary
        catalog = self._objects.catalog
        keeper.wake()
        wanted = [
            table
            for table in self._listed
            if manifest.ordinary_tables
            and table.name not in manifest.tables
            and table.name not in catalog
        ]
        changed = wanted != [each.table for each in ordinary.by_oid.values()]
        if changed:
            ordinary.forget()
        self._mirror.update(manifest, catalog)
        views = keeper.views()
        try:
            if changed:
                ordinary.define(wanted)
        finally:
            self.current = Edition(
                snapshot,
                copy.copy(keeper),
                copy.copy(ordinary),
                Relations(self._objects),
                dict(self._mirror.twins),
                views,
            )
        keeper.sweep()


def _age(snapshot: Snapshot) -> tuple[int, int]:
    return snapshot.seen.starts_over, len(snapshot.manifest.hashes)
