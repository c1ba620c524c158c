"""No false alarm while other processes write and read with the same keyring."""

import subprocess
import sys

WRITER = """
import sys, pgbulla
with pgbulla.connect(autocommit=True) as conn:
    for turn in range(12):
        devices = ["shared", f"{sys.argv[1]}{turn // 3}"]
        conn.execute("INSERT INTO t SELECT d, now() - i * interval '1 h', i * 2 - 3"
                     " FROM unnest(%s::text[]) d, generate_series(1, 2) i", [devices])
        assert conn.execute("SELECT sum(v) FROM t").fetchone() == (0,)
        if turn % 4 == 0:
            conn.execute(f"CREATE TABLE {sys.argv[1]} (d int, t timestamp)"
                         f" WITH (device = 'd', time = 't'); DROP TABLE {sys.argv[1]}")
"""


def test_writers_readers_and_audits_together(world):
    world.create("CREATE TABLE t (d text, ts timestamptz, v int) WITH (device = 'd', time = 'ts')")
    command = [sys.executable, "-c", WRITER]
    writers = [subprocess.Popen([*command, name], env=world.environment) for name in "ab"]
    counts = []
    try:
        while any(writer.poll() is None for writer in writers):
            count, total = world.conn.execute("SELECT count(*), sum(v + 0) FROM t").fetchone()
            assert count % 4 == 0 and not total
            assert world.audit().findings == []
            counts.append(count)
    finally:
        statuses = [writer.wait() for writer in writers]
    assert statuses == [0, 0]
    assert counts == sorted(counts)
    assert world.conn.execute("SELECT count(*) FROM t").fetchone() == (96,)
