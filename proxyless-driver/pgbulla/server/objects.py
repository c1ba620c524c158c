"""Storing and fetching the encrypted objects that the manifest points to."""

from collections.abc import Collection, Mapping

from pgbulla.manifest.objects import Pointer
from pgbulla.server.connection import Server
from pgbulla.server.replies import ROW_OVERHEAD, expecting


def fetch_objects(server: Server, pointers: Collection[Pointer]) -> dict[bytes, bytes]:
    """By the hash that the server says each has."""
    query = "SELECT hash, body FROM bulla_data.objects WHERE hash = ANY (%b::bytea[])"
    with expecting(sum(each.size + 32 + ROW_OVERHEAD for each in pointers)):
        rows = server.rows(query, [[each.hash for each in pointers]])
    return dict(row for row in rows if [type(field) for field in row] == [bytes, bytes])


def store_objects(server: Server, bodies: Mapping[bytes, bytes]) -> None:
    """`bodies` are by their hashes."""
    query = "INSERT INTO bulla_data.objects SELECT * FROM unnest(%b::bytea[], %b::bytea[])"
    server.rows(query, [list(bodies), list(bodies.values())])


def delete_objects(server: Server, pointers: Collection[Pointer]) -> None:
    query = "DELETE FROM bulla_data.objects WHERE hash = ANY (%b::bytea[])"
    server.rows(query, [[each.hash for each in pointers]])
