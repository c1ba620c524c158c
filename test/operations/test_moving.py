"""The guides to types and to moving in and out."""

import psycopg

from support.clusters import second_server
from support.manual import following
from support.servers import temporary_database


def test_types(world, tmp_path):
    with following("docs/guides/types.md", tmp_path, world.environment) as page:
        assert "roof    | ok    | 2.1" in page.run()
        page.finish()
    world.conn.execute("INSERT INTO station_log (station, rain_mm) VALUES ('roof', 0.2)")
    assert world.conn.execute("SELECT sum(rain_mm)::text FROM station_log").fetchone() == ("0.2",)


def test_moving(server, world, tmp_path):
    with (
        second_server(server) as other,
        temporary_database(other) as dsn,
        psycopg.connect(dsn, autocommit=True) as old,
    ):
        old.execute(
            "CREATE TABLE air AS SELECT station::varchar(9), ts, 1.5 AS pm25, 'NA' AS wd,"
            " ARRAY[ts] AS seen FROM unnest('{Dongsi,roof}'::text[]) station,"
            " generate_series(timestamptz '2016-01-01Z', '2016-01-03Z', '1 hour') ts"
        )
        variables = world.environment | {"OLD_DSN": dsn}
        with following("docs/guides/moving.md", tmp_path, variables) as page:
            assert "loaded 98 rows" in page.run()
            assert "skipped 50 duplicate rows" in page.run()
            assert "98 | 147.0" in page.run() and "98 | 147.0" in page.run()
            assert "99 complete" in page.run()
            page.run(3)
            apart = "(TABLE air EXCEPT ALL TABLE air_again) UNION ALL"
            apart += " (TABLE air_again EXCEPT ALL TABLE air)"
            assert [row[2] for row in old.execute(apart)] == [12.5]
            page.finish()
    assert world.conn.execute("SELECT DISTINCT station FROM air").fetchall() == [("Dongsi",)]
    held = """SELECT DISTINCT name FROM bulla_data.packs_1 JOIN bulla_data.roster
              ON (table_id, device) = (1, bulla.node_device(id))"""
    held = held if world.storage == "packed" else "SELECT DISTINCT device FROM air"
    assert world.raw.execute(held).fetchall() == [("Dongsi",)]
    seals = "SELECT count(*) FROM bulla_data.seals_1 WHERE device = 1"
    assert world.raw.execute(seals).fetchone() == (1,)
    assert world.audit().findings == []
