"""Lies that are written for a table of rows, told of any kind of table."""

import struct
from collections import defaultdict

import pytest
from psycopg.rows import dict_row

from pgbulla.core.short_packs import shorten

both_kinds = pytest.mark.usefixtures("storage")

HEADER = struct.Struct("<qqI")
STRAY_DEVICE, STRAY_EPOCH = 999, 2**32 - 1
TABLES = "SELECT f.* FROM bulla_data.tables t, bulla.find_table(t.name) f WHERE t.packed"
EPOCHS = """
    SELECT p.id, r.name, p.first_seq, p.rows, bulla.whole_pack(p.pack),
           bulla.seal_signing(s.seal) = 8 AS columnar
    FROM {packs} p JOIN bulla_data.roster r ON (r.table_id, r.device) = ({id}, p.id >> 38)
    LEFT JOIN {seals} s ON (s.device, s.epoch) = (r.device, bulla.node_epoch(p.id))"""
SPREAD = """
    INSERT INTO {records} SELECT device, seq, bulla.to_time(time), payload
    FROM unnest(%s::text[], %s::int8[], %s::int8[], %b::bytea[]) r (device, seq, time, payload)"""
TAKE = """
    DELETE FROM {records}
    RETURNING device, seq, least(extract(epoch FROM time) * 1e6, 1e18)::int8, payload"""


def tamper(raw, statement):
    """Runs SQL as the server's operator, who finds the records of packed tables as rows too.

    What it does to them is then done to the packs. A columnar epoch has no single records. It is
    lost with all of them, and becomes another epoch with all of that one's. After any other change,
    one bit of its times is flipped, since every query that reads the epoch reads those.
    """
    with raw.transaction():
        tables = raw.cursor(row_factory=dict_row).execute(TABLES).fetchall()
        before = [raw.execute(EPOCHS.format(**table)).fetchall() for table in tables]
        for table, epochs in zip(tables, before, strict=True):
            rows = [(name, *each) for _, name, *epoch in epochs for each in records_of(*epoch)]
            spread = SPREAD.format(records=table["records"].replace("%", "%%"))
            raw.execute(spread, [[row[at] for row in rows] for at in range(4)])
        raw.execute(statement)
        honest = {pack for epochs in before for *_, pack, _ in epochs}
        for table, epochs in zip(tables, before, strict=True):
            gather(raw, table, epochs, honest)


def records_of(first, rows, pack, columnar):
    """Each record of a columnar epoch stands for the whole pack, and has its number as its time."""
    if columnar:
        return [(seq, seq, pack) for seq in range(first, first + rows)]
    records, at = [], 0
    while at < len(pack):
        seq, time, size = HEADER.unpack_from(pack, at)
        at += HEADER.size + size
        records.append((seq, time, pack[at - size : at]))
    return records


def pack_of(records):
    return b"".join(HEADER.pack(seq, time, len(data)) + data for seq, time, data in records)


def gather(raw, table, epochs, honest):
    left, packs = defaultdict(list), []
    for name, seq, time, payload in raw.execute(TAKE.format(**table)):
        left[name, seq].append((seq, time, payload))
    for id, name, first, rows, pack, columnar in epochs:
        records = [each for seq in range(first, first + rows) for each in left.pop((name, seq), [])]
        if records and columnar:
            new = records[0][2]
            whole = new in honest and records == records_of(first, rows, new, columnar)
            packs.append((id, first, rows, new if whole else with_other_times(pack)))
        elif records:
            packs.append((id, first, rows, pack_of(records)))
    roster = "SELECT name, device FROM bulla_data.roster WHERE table_id = %s"
    numbers = dict(raw.execute(roster, [table["id"]]).fetchall())
    for at, ((name, seq), records) in enumerate(left.items()):
        id = numbers.get(name, STRAY_DEVICE) << 38 | (STRAY_EPOCH - at) << 6
        packs.append((id, seq, len(records), pack_of(records)))
    raw.execute(f"DELETE FROM {table['packs']}")
    with raw.cursor().copy(f"COPY {table['packs']} FROM STDIN") as copy:
        for id, first, rows, pack in packs:
            copy.write_row((id, first, rows, shorten(pack)))


def with_other_times(pack):
    at = int.from_bytes(pack[1:5], "little") + 15
    return pack[:at] + bytes([pack[at] ^ 1]) + pack[at + 1 :]


def holders(raw, table):
    """The relations that hold a table's records, seals and nodes."""
    query = "SELECT coalesce(packs, records), seals, nodes FROM bulla.find_table(%s)"
    return [*raw.execute(query, [table]).fetchone()]
