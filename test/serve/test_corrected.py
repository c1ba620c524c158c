"""Clients see corrections, and cannot make any."""

import psycopg
import pytest


def test_clients_see_corrections_unless_they_ask_not_to(served, client):
    owner, query = served.world.conn, "SELECT max(ts)::text, sum(v) FROM mended"
    owner.execute(
        "CREATE TABLE mended (d int, ts timestamp, v int)"
        " WITH (device = 'd', time = 'ts', corrections = 'on');"
        "INSERT INTO mended VALUES (1, '2024-01-01', 1), (1, '2036-01-01', 999)"
    )
    sealed = [("2036-01-01 00:00:00", 1000)]
    assert client.execute(query, prepare=True).fetchall() == sealed
    owner.execute("SET bulla.reason = 'a bad clock'")
    owner.execute("UPDATE mended SET ts = '2024-01-02', v = 2 WHERE v = 999")
    for setting, rows, said in (
        ("off", [("2024-01-02 00:00:00", 3)], "after correction 1 (1 record updated: a bad clock)"),
        ("on", sealed, "as first sealed, without correction 1"),
    ):
        client.execute(f"SET bulla.as_sealed = {setting}")
        assert client.execute(query, prepare=True).fetchall() == rows
        assert said in client.execute("SELECT bulla.verdict()").fetchone()[0]
    for statement in ("DELETE FROM mended", "UPDATE mended SET v = 0"):
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            client.execute(statement)
    owner.execute("DROP TABLE mended")
    assert served.world.raw.execute("TABLE bulla_data.objects").fetchall() == []
