"""Finding and deleting records that no seal covers."""

from collections.abc import Mapping

from pgbulla.manifest.state import Device, Table
from pgbulla.server.connection import Server
from pgbulla.server.upkeep import TermStore

_END_SEQ = 2**63 - 1


def devices_with(server: Server, table: Table, sealed: Mapping[int, int]) -> list[str]:
    """`sealed` has the count of sealed records, by device number."""
    query = "SELECT name FROM bulla.lingering(%s, %b::integer[], %b::bigint[], %b::bigint[])"
    params = [table.name, list(sealed), list(sealed.values()), [_END_SEQ] * len(sealed)]
    return sorted({name for (name,) in TermStore(server, table).ask(query, params, str)})


def delete(server: Server, table: Table, device: Device, sealed: int) -> int:
    query = f"DELETE FROM {TermStore(server, table).records} WHERE device = %s AND seq >= %s"
    return server.connection.execute(query.encode(), [device.name, sealed]).rowcount
