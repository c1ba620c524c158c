"""A client's statement, and the snapshot that it reads from."""

import copy
import json
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import NamedTuple

import psycopg

from pgbulla.errors import VerificationError
from pgbulla.postgres.channel import Conversation, Parts
from pgbulla.postgres.connection import PATIENCE
from pgbulla.query.ordinary import Redefined
from pgbulla.query.query import Manner, Query
from pgbulla.query.relations.feed import ReferenceReading
from pgbulla.read.cache import Cache
from pgbulla.read.session import Snapshot
from pgbulla.serve.catalogue import Catalogue
from pgbulla.serve.pool import Pool
from pgbulla.server.connection import Ahead


class Shared(NamedTuple):
    """What all clients use."""

    pool: Pool
    catalogue: Catalogue
    cache: Cache | None


class _Outdated(Exception):
    """The request was worked on by an older manifest than the snapshot's. No row has been read."""


class Lease:
    """A connection to the server, and once it has begun one snapshot, of `edition`'s manifest."""

    def __init__(self, shared: Shared) -> None:
        self._shared, self.edition = shared, shared.catalogue.current
        self.session = shared.pool.take()
        self._snapshot: Snapshot | None = None
        self._stack = ExitStack()

    def begin(self, ahead: Sequence[Ahead]) -> Snapshot:
        if self._snapshot:
            return self._snapshot
        session, planned_by = self.session, self.edition
        session.resume(planned_by.basis)
        with ExitStack() as stack:
            snapshot = self._shared.pool.first_use(
                session, lambda: stack.enter_context(session.snapshot(ahead=ahead))
            )
            if snapshot.manifest is not planned_by.basis.manifest:
                self.edition = self._shared.catalogue.update(snapshot)
            if snapshot.manifest is self.edition.basis.manifest:
                self._snapshot, self._stack = snapshot, stack.pop_all()
        if self.edition is not planned_by:
            raise _Outdated
        return snapshot

    def interrupt(self) -> None:
        """From another thread. The connection is not used again."""
        server = self.session.server
        server.cancelled = "the client has gone"
        with suppress(psycopg.Error):
            server.connection.cancel_safe(timeout=PATIENCE)
        server.connection.hang_up()

    def end(self) -> None:
        """All that was read has been checked, so it is nothing to a client if this fails."""
        with suppress(psycopg.Error):
            self._stack.close()


class Statement:
    """`temporary` names the client's own tables that it reads."""

    def __init__(
        self,
        shared: Shared,
        lease: Lease,
        backend: Conversation,
        level: str,
        max_staleness: timedelta | None,
        manner: Manner,
    ) -> None:
        self.lease, self._shared, self._backend = lease, shared, backend
        self._demands = level, max_staleness, manner
        self.temporary: dict[str, None] = {}
        self._query = self._new_query()

    def answer(self, message: bytes) -> Parts:
        while True:
            try:
                if not self._query.plan:
                    self._check_tables(message)
                return self._query.answer(message)
            except _Outdated:
                self._query = self._new_query()
            except Redefined:
                self._shared.catalogue.doubt_ordinary()
                raise _changed() from None

    def verdict(self, as_json: bool) -> str:
        verdict, names = self._query.verdict, list(self.temporary)
        if as_json:
            return json.dumps(verdict.as_json() | {"temporary": names})
        return f"{verdict}" + f"; not checked, since temporary: {', '.join(names)}" * bool(names)

    def close(self) -> None:
        with suppress(psycopg.Error):
            self._query.close()

    def explained(self, error: Exception) -> Exception:
        """Once the snapshot has ended. The driver would run the statement again by itself."""
        if isinstance(error, VerificationError) and self.lease.session.overtaken():
            return _changed()
        return error

    def _new_query(self) -> Query:
        lease, edition = self.lease, self.lease.edition
        evaluator = copy.copy(edition.evaluator)
        evaluator.channel = self._backend  # type: ignore[assignment]
        cache = self._shared.cache or Cache.for_one_query()
        return Query(
            *(lease.session, lease.begin, evaluator, edition.ordinary, {}, cache),
            *self._demands,
            ReferenceReading(edition.relations, edition.basis.manifest, edition.references),
        )

    def _check_tables(self, message: bytes) -> None:
        """A table that changes gives its name to a new one, so an unknown one is out of date.

        So does a view. The query was parsed before its snapshot, by a manifest that no pin checked.
        """
        request, edition = json.loads(message), self.lease.edition
        known = edition.evaluator.tables, edition.ordinary.by_oid, edition.references
        for oid in request["tables"] if "tables" in request else [request["table"]]:
            if not any(oid in tables for tables in known):
                raise _changed()
        if any(oid not in edition.views for oid in request.get("views", ())):
            raise _changed()


def _changed() -> psycopg.Error:
    return psycopg.errors.SerializationFailure(
        "a table or a view has changed since the query or its transaction started: run it again"
    )
