"""Filling reference tables from files, from another PostgreSQL, and with COPY."""

import json

import pandas as pd
import psycopg
import pytest

SITES = """\
Site ID;Name;Opened;Area
1;"Dong;si";24.12.2019;1,5
2;Tiantan;03.01.2020;NA
"""


def rows(world, query):
    return world.conn.execute(query).fetchall()


def test_load_creates_skips_duplicates_and_adds_columns(shared_world, tmp_path):
    world, file = shared_world, tmp_path / "sites.csv"
    file.write_text(SITES)
    assert "--create" in world.bulla("load", "sites", file, "--reference").err
    tried = world.bulla("load", "sites", file, "--create", "--reference", "--dry-run")
    assert "would have loaded 2 rows" in tried.err and not world.conn.catalog().tables
    made = world.bulla("load", "sites", file, "--create", "--reference")
    assert made.status == 0 and made.out.startswith('CREATE TABLE "sites" ("site_id" integer')
    query = "SELECT site_id, name, opened::text, area::text FROM sites"
    assert rows(world, query) == [
        (1, "Dong;si", "2019-12-24", "1.5"),
        (2, "Tiantan", "2020-01-03", None),
    ]
    file.write_text(SITES + "3;Wanliu;25.12.2021;2,0\n")
    assert "1 row into" in (again := world.bulla("load", "sites", file)).err
    assert "skipped 2 duplicate rows" in again.err
    (more := tmp_path / "more.jsonl").write_text('{"site_id": 4, "100%": true}\n')
    assert world.bulla("load", "sites", more, "--add-columns").status == 0
    assert rows(world, "SELECT count(*), count(name) FROM sites") == [(4, 3)]
    assert world.bulla("load", "sites", file, "--device", "a").status == 1
    [report] = json.loads(world.bulla("status", "sites", "--format", "json").out)
    assert report["checked"]["rows"] == 4 and "4 rows" in world.bulla("status").out


def test_keys_defaults_and_checks_hold_for_a_load(shared_world, tmp_path):
    world, file = shared_world, tmp_path / "people.parquet"
    world.conn.execute(
        "CREATE TABLE people (id serial, name varchar(4) UNIQUE, photo bytea, span int4range,"
        " kind text DEFAULT 'staff', size int GENERATED ALWAYS AS (length(name)) STORED)"
    )
    pd.DataFrame({"name": ["Ann"], "photo": [b"\0\xff"], "span": ["[1,3]"]}).to_parquet(file)
    assert world.bulla("load", "people", file).status == 0
    query = "SELECT id, name, photo, span::text, kind, size FROM people"
    assert (before := rows(world, query)) == [(1, "Ann", b"\0\xff", "[1,4)", "staff", 3)]
    for name, problem in [("Ann", "duplicate key"), ("Robert", "line 3")]:
        (bad := tmp_path / "bad.csv").write_text(f"name,kind\nBob,x\n{name},x\n")
        failed = world.bulla("load", "people", bad)
        assert failed.status == 1 and problem in failed.err and rows(world, query) == before


def test_load_from_another_postgresql(shared_world):
    query = "SELECT * FROM (VALUES (1, 'NA', ARRAY[1]), (2, NULL, ARRAY[2])) v (id, code, list)"
    options = "--from", shared_world.dsn, "--query", query, "--create", "--reference"
    assert shared_world.bulla("load", "codes", *options).status == 0
    assert rows(shared_world, "TABLE codes") == [(1, "NA", [1]), (2, None, [2])]


def test_copy_goes_both_ways_and_survives_another_writer(shared_world):
    shared_world.conn.execute(
        "CREATE TABLE tags (id int GENERATED ALWAYS AS IDENTITY (START 10), tag char(2) UNIQUE)"
    )
    with shared_world.connect() as conn:
        with conn.cursor().copy("COPY tags (tag) FROM STDIN") as copy:
            copy.write("a\n\\N\n")
        shared_world.conn.execute("INSERT INTO tags (tag) VALUES ('b')")
        with conn.cursor().copy("COPY tags FROM STDIN (FORMAT csv)") as copy:
            copy.write("1,c\n")
        with (
            pytest.raises(psycopg.errors.UniqueViolation),
            conn.cursor().copy("COPY tags (tag) FROM STDIN") as copy,
        ):
            copy.write("c\n")
    with shared_world.conn.cursor().copy("COPY tags TO STDOUT") as copy:
        assert b"".join(copy) == b"10\tb \n11\ta \n12\t\\N\n1\tc \n"
