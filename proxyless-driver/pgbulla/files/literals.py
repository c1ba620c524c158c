"""Cells of the types that only PostgreSQL can read. A private one checks and respells them."""

from collections.abc import Mapping
from contextlib import ExitStack
from datetime import timezone
from threading import Lock
from typing import Any

import psycopg
import pyarrow as pa
from psycopg import sql

from pgbulla.files import names, values, zones
from pgbulla.files.chunk import Converted, quoted
from pgbulla.files.options import Options
from pgbulla.model.literals import as_json, as_literal
from pgbulla.model.types import Type
from pgbulla.postgres.private import PrivateServer, template


class Literals:
    """The private PostgreSQL starts when it is first needed, so most loads do without it."""

    def __init__(self, locale: Mapping[str, str], zone: str | None, cleanup: ExitStack) -> None:
        self._locale, self._zone, self._cleanup = locale, zone, cleanup
        self._connection: psycopg.Connection[Any] | None = None
        self._starting = Lock()

    @property
    def connection(self) -> psycopg.Connection[Any]:
        with self._starting:
            self._connection = self._connection or self._start()
        return self._connection

    def _start(self) -> psycopg.Connection[Any]:
        server = self._server = PrivateServer(template(self._locale))
        self._cleanup.callback(server.close)
        connection = server.connect("analyst")
        self._cleanup.callback(connection.close)
        _, zone = zones.find_zone(self._zone)
        # A bare number is of hours east of Greenwich.
        name = zone.utcoffset(None).total_seconds() / 3600 if isinstance(zone, timezone) else zone
        connection.execute("SET DateStyle = 'ISO, MDY'; SET IntervalStyle = postgres")
        connection.execute(sql.SQL("SET TimeZone = {}").format(str(name)))
        return connection

    def convert(self, text: pa.Array, kind: Type) -> Converted:
        """Each cell as a record holds a literal: as PostgreSQL prints it, with times in UTC."""
        result = values.to_text(text)
        if result.values.null_count == len(text):
            return result
        query = "SELECT * FROM bulla_private.as_literals(%b::text[], %s)"
        given = [result.values.to_pylist(), str(kind)]
        rows = self.connection.execute(query, given, binary=True).fetchall()
        for at, (_, problem) in enumerate(rows):
            if problem:
                result.problems[at] = f"is no value of {kind}: {quoted(problem)[1:-1]}"
        return Converted(pa.array([literal for literal, _ in rows], pa.string()), result.problems)


class Nested:
    """The columns whose objects and lists are one value each, rather than columns of their own."""

    def __init__(self, types: Mapping[str, Type], options: Options) -> None:
        self._types = {names.key(name): kind for name, kind in types.items() if kind.literal}
        self._renamed = {names.key(old): names.key(new) for old, new in options.rename.items()}

    def __bool__(self) -> bool:
        return bool(self._types)

    def type_of(self, header: str) -> Type | None:
        key = names.key(header)
        return self._types.get(self._renamed.get(key, key))


def spelled(value: object, kind: Type) -> str | None:
    """A value that JSON or Arrow has given a type, as text of the column's."""
    return None if value is None else as_json(value) if kind.json else as_literal(value)
