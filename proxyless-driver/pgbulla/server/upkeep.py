"""Keeping terms and dictionaries on the server."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
from psycopg.sql import Identifier

from pgbulla.core.rows import COPY_HEADER, COPY_TRAILER, binary_copy
from pgbulla.errors import AlteredError, MissingError
from pgbulla.manifest.state import Table
from pgbulla.model.terms.declare import Term
from pgbulla.server.changes import is_distributed, records_relation
from pgbulla.server.connection import Server
from pgbulla.server.replies import expecting

NULLABLE_BYTES = (bytes, type(None))
# Of a search's reply, and of a list of tokens, whose number nobody signs.
_MOST_REPLY = 1 << 30
# A token or a Paillier sum, with its part of a row set.
_LARGEST_TERM = 1300


@contextmanager
def blamed(table: Table) -> Iterator[None]:
    """Turns the errors that only damage on the server can cause into failed checks."""
    errors = psycopg.errors
    try:
        yield
    except (errors.UndefinedTable, errors.UndefinedColumn, errors.NoDataFound) as error:
        raise MissingError(f"the server says: {error.diag.message_primary}", table.name) from None
    except (
        errors.InvalidBinaryRepresentation,
        errors.CardinalityViolation,
        errors.NumericValueOutOfRange,
    ) as error:
        raise AlteredError(f"the server says: {error.diag.message_primary}", table.name) from None


def _template(name: Identifier) -> str:
    return name.as_string().replace("%", "%%")


class TermStore:
    """One table's terms. Answers have the types that are asked for, and are not checked further."""

    def __init__(self, server: Server, table: Table) -> None:
        self.server, self.table = server, table
        self.all_placed: set[Term] = set()
        self.sealed = 0  # how many records a search may find, by checked seals

    @cached_property
    def records(self) -> str:
        return _template(records_relation(self.server, self.table))

    @cached_property
    def distributed(self) -> bool:
        return is_distributed(self.server, self.table)

    def ask(self, query: str, params: Sequence[Any], *types: Any) -> list[Any]:
        with blamed(self.table):
            rows = self.server.rows(query if params else query.replace("%%", "%"), params)
        if not all(len(row) == len(types) and all(map(isinstance, row, types)) for row in rows):
            raise AlteredError("the server's answer is not of the shape asked for", self.table.name)
        return rows

    def expecting(self, records: int) -> AbstractContextManager[None]:
        """For a reply with these records, or with their terms, or with a group for each."""
        each = self.table.layout.largest_payload + (len(self.table.terms) + 1) * _LARGEST_TERM
        return expecting(min(records * each, _MOST_REPLY))

    def prepare(self, terms: Sequence[Term]) -> None:
        """Does in one trip what a query on these terms needs first, inside its snapshot.

        Row sets need room, and compiling gains nothing on calls of functions.
        """
        ordered = [term for term in terms if term.scheme == "ordered"]
        tests = [f", EXISTS (TABLE {Dictionary(self, term).relation}_pending)" for term in ordered]
        query = (
            "SELECT schema, shards > 0, set_config('jit', 'off', true), set_config('work_mem',"
            " greatest(pg_size_bytes(current_setting('work_mem')), 64 << 20) || 'B', true)"
            f"{''.join(tests)} FROM bulla_data.tables WHERE id = %s"
        )
        found = self.ask(query, [self.table.id], str, bool, str, str, *[bool] * len(ordered))
        if len(found) != 1:
            raise MissingError("the server does not list the table", self.table.name)
        [(schema, self.distributed, _, _, *pending)] = found
        self.records = _template(Identifier(schema, self.table.name))
        self.all_placed = {term for term, some in zip(ordered, pending, strict=True) if not some}

    def change(self, terms: Sequence[Term]) -> None:
        """Drops and adds columns until the table has these terms."""
        name, old = self.table.name, self.table.terms
        for term in (term for term in old if term not in terms):
            self.server.rows("SELECT bulla.drop_term(%s, %s::integer)", [name, term.number])
        for term in (term for term in terms if term not in old):
            query = "SELECT bulla.add_term(%s, %s::integer, %s)"
            self.server.rows(query, [name, term.number, term.scheme])

    def analyze(self) -> None:
        self.ask(f"ANALYZE {self.records}", [])

    def runs(self, first_epochs: dict[int, int]) -> list[tuple[int, bytes, bytes]]:
        query = "SELECT * FROM bulla.prove_runs(%s, %s::integer[], %s::bigint[])"
        params = [self.table.name, list(first_epochs), list(first_epochs.values())]
        return self.ask(query, params, int, bytes, bytes)

    def lacking(self, device: str) -> list[Term]:
        """The terms that some record of a device lacks."""
        query = f"SELECT EXISTS (SELECT FROM {self.records} WHERE device = %s AND "
        return [
            term
            for term in self.table.terms
            if self.ask(f"{query}{term.name} IS NULL)", [device], bool) == [(True,)]
        ]

    def gaps(self, device: str, terms: Sequence[Term], block: int) -> list[tuple[int, int]]:
        """The first and last record that lacks one of the terms, in each block that has any."""
        absent = " OR ".join(f"{term.name} IS NULL" for term in terms)
        query = (
            f"SELECT min(seq), max(seq) FROM {self.records} WHERE device = %s AND ({absent})"
            " GROUP BY seq / %s ORDER BY 1"
        )
        return self.ask(query, [device, block], int, int)

    def stored(self, device: str, first: int, count: int, terms: Sequence[Term]) -> list[pa.Array]:
        """Each term of `count` consecutive records."""
        columns = ", ".join(
            f"string_agg(int4send(coalesce(length({term.name}), -1)), ''),"
            f" coalesce(string_agg({term.name}, ''), '')"
            for term in terms
        )
        query = (
            f"SELECT {columns} FROM (SELECT * FROM {self.records}"
            " WHERE device = %s AND seq >= %s AND seq < %s ORDER BY seq) AS records"
        )
        params = [device, first, first + count]
        arrays = []
        with self.expecting(count):
            rows = self.ask(query, params, *[bytes] * (2 * len(terms)))
        for row in rows:
            for packed, data in zip(row[::2], row[1::2], strict=True):
                sizes = np.frombuffer(packed, ">i4", len(packed) // 4)
                ends = np.append(0, np.maximum(sizes, 0).cumsum(dtype=np.int64))
                if len(sizes) == count and ends[-1] == len(data):
                    parts = [np.packbits(sizes >= 0, bitorder="little"), ends, data]
                    buffers = list(map(pa.py_buffer, parts))
                    arrays.append(pa.Array.from_buffers(pa.large_binary(), count, buffers))
        if len(arrays) != len(terms):
            raise AlteredError("the terms do not line up with the records", self.table.name, device)
        return arrays

    def replace(self, device: str, rows: pa.RecordBatch) -> None:
        """`rows` has seq, and a column for each term to write. Call it inside a transaction."""
        names = rows.schema.names[1:]
        self.server.rows(
            f"CREATE TEMPORARY TABLE bulla_terms (seq bigint, {' bytea, '.join(names)} bytea)"
            " ON COMMIT DROP"
        )
        statement = "COPY pg_temp.bulla_terms FROM STDIN (FORMAT binary)"
        with self.server.connection.cursor() as cursor, cursor.copy(statement) as copy:
            for part in (COPY_HEADER, binary_copy(rows), COPY_TRAILER):
                copy.write(part)
        query = (
            f"UPDATE {self.records} AS old SET {', '.join(f'{n} = new.{n}' for n in names)}"
            " FROM pg_temp.bulla_terms AS new"
            " WHERE old.device = %s AND old.seq = new.seq AND old.seq BETWEEN %s AND %s"
        )
        self.ask(query, [device, rows["seq"][0].as_py(), rows["seq"][-1].as_py()])


class Dictionary:
    """The codes of one ordered term."""

    def __init__(self, store: TermStore, term: Term) -> None:
        self._ask, self._name = store.ask, term.dictionary(store.table.id)
        self.relation, self._all_placed = f"bulla_data.{self._name}", term in store.all_placed

    def lock(self) -> None:
        self._ask("SELECT bulla.order_lock(%s)", [self._name], object)

    def pending(self) -> list[bytes]:
        return self._all(f"SELECT DISTINCT token FROM {self.relation}_pending")

    def unplaced(self) -> list[bytes]:
        """A token can be pending still, if it was written while someone else placed it."""
        if self._all_placed:
            return []
        return self._all(
            f"SELECT DISTINCT token FROM {self.relation}_pending AS pending"
            f" WHERE NOT EXISTS (SELECT FROM {self.relation} WHERE token = pending.token)"
        )

    def has_more_than(self, count: int) -> bool:
        return bool(self._ask(f"SELECT 1 FROM {self.relation} OFFSET %s LIMIT 1", [count], int))

    def placed(
        self, low: bytes | None = None, high: bytes | None = None, limit: int | None = None
    ) -> list[bytes]:
        """In rising order, those strictly between two placed tokens. None is no bound."""
        query = f"SELECT token FROM {self.relation} WHERE {self.between(low, high)} ORDER BY code"
        return self._all(query) if limit is None else self._tokens(f"{query} LIMIT %s", limit)

    def between(self, low: bytes | None, high: bytes | None) -> str:
        """With the codes as constants, by which the server's planner can size the range."""
        query = "SELECT bulla.order_code(%s, %s), bulla.order_code(%s, %s)"
        code = (int, type(None))
        found = self._ask(query, [self._name, low, self._name, high], code, code)
        tests = [
            f"code {sign} {code}"
            for codes in found
            for sign, code in zip("><", codes, strict=True)
            if code is not None
        ]
        return " AND ".join(tests) or "true"

    def node(self, low: bytes | None, high: bytes | None, k: int) -> list[bytes]:
        query = "SELECT unnest(bulla.order_node(%s, %s, %s, %s::integer))"
        return self._tokens(query, self._name, low, high, k)

    def place(self, token: bytes, low: bytes | None, high: bytes | None, k: int) -> list[bytes]:
        query = "SELECT unnest(bulla.order_place(%s, %s, %s, %s, %s::integer))"
        return self._tokens(query, self._name, token, low, high, k)

    def rebuild(self, tokens: list[bytes]) -> None:
        self._ask("SELECT bulla.order_rebuild(%s, %b::bytea[])", [self._name, tokens], object)
        self._ask(f"ANALYZE {self.relation}, {self.relation}_pending", [])

    def _all(self, query: str) -> list[bytes]:
        with expecting(_MOST_REPLY):
            return self._tokens(query)

    def _tokens(self, query: str, *params: Any) -> list[bytes]:
        return [token for (token,) in self._ask(query, params, bytes)]
