"""Tables for the tests of samples. Column `n` is each record's sequence number."""

from contextlib import contextmanager

import pytest

from pgbulla.core.writer import Writer

COLUMNS = "(dev text, ts timestamptz, n integer, v numeric(6,1), note text)"
START = "timestamptz '2024-01-01 00:00+00'"


def create(world, name, options):
    world.create(f"CREATE TABLE {name} {COLUMNS} WITH (device = 'dev', time = 'ts', {options})")


def fill(world, name, devices, rows, step, first=0, start="0"):
    """Each device gets `rows` records, one every `step` seconds."""
    world.both(
        f"INSERT INTO {name} SELECT dev, {START} + interval '{start}' + i * interval '{step} s',"
        f" {first} + i, i * 37 %% 1000 / 10.0, nullif(repeat('x', i %% 20), '')"
        f" FROM unnest(%s::text[]) dev, generate_series(0, {rows - 1}) i ORDER BY 1, 2",
        [list(devices)],
    )


@contextmanager
def unsalted():
    """Inserts seal as release 0.1.0 did."""
    start = Writer.__init__

    def start_unsalted(self, *args, **fields):
        start(self, *args, **fields)
        self._c.unsalted = True

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Writer, "__init__", start_unsalted)
        yield


def note_levels(world, name):
    """Makes the server table `truth`, with the level of every sealed record, kept or not."""
    [(id, seals)] = world.raw.execute("SELECT id, seals FROM bulla.find_table(%s)", [name])
    world.raw.execute(
        "DROP TABLE IF EXISTS truth; CREATE TABLE truth AS"
        " SELECT name, number, bulla.seal_level(s.seal, number) AS level"
        f" FROM {seals} s JOIN bulla_data.roster r ON (table_id, r.device) = ({id}, s.device),"
        " bulla.read_seal(s.seal) f, generate_series(first_seq, first_seq + rows - 1) number;"
        " CREATE INDEX ON truth (name, number); ANALYZE truth"
    )


def sampled(world, query, params=None):
    """The rows, and the verdict's account of the sample."""
    cursor = world.conn.execute(query, params)
    [table] = cursor.verdict.tables
    assert table.plan == "verified sample"
    return cursor.fetchall(), table.sample


def caught(world, error, query):
    with pytest.raises(error) as raised:
        world.conn.execute(query)
    assert raised.value.device is not None and raised.value.epoch is not None
