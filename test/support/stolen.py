"""A table t with one device, a, whose signing key the tests hold."""

from pgbulla.core.history import parse_seal, seal_hash
from support.clusters import tool


def fill(world, epochs):
    world.conn.execute(
        "CREATE TABLE t (d text, ts timestamptz, v int)"
        " WITH (device = 'd', time = 'ts', epoch = '1 day')"
    )
    add(world, 0, epochs)


def add(world, first, end, value=1):
    """One record, and one epoch, for each day."""
    world.conn.execute(
        f"INSERT INTO t SELECT 'a', timestamptz '2024-01-01Z' + i * interval '1 day', {value}"
        f" FROM generate_series({first}, {end - 1}) i"
    )


def signing_key(world):
    with world.session() as session, session.snapshot() as snapshot:
        return session.keyring.signing_key(snapshot.table("t"), 0)


def resigned(seal, key, at, value):
    changed = seal[:at] + value + seal[at + len(value) :]
    return changed[:256] + key.sign(seal_hash(parse_seal(changed)))


def copy(source, target, directory):
    tool("pg_dump", "--no-sync", "-Fc", "--file", directory / "dump", source)
    tool("pg_restore", "--exit-on-error", "--dbname", target, directory / "dump")
