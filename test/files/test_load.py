"""`bulla load` against PostgreSQL, beside a twin that COPY fills from the same rows."""

import csv
import gzip
import io
import os
import pty
import re
import subprocess
import termios
import time
from contextlib import suppress

import pytest

from pgbulla.errors import OperationalError
from pgbulla.files import repeats
from pgbulla.files.names import identifier
from pgbulla.owner.load import load
from support import REAL_DATA, needs_real_data
from support.tampering import both_kinds, tamper

AIR = """CREATE TABLE air (station text, ts timestamptz, pm25 numeric(6,1), wd text)
         WITH (device = 'station', time = 'ts', epoch = '1 hour')"""
HEADER = "station,ts,pm25,wd\n"
EVERYTHING = "SELECT * FROM air ORDER BY air"


def minutes(start, stop, stations="ab"):
    return "".join(
        f"{station},{time.strftime('%F %T', time.gmtime(1_700_000_000 + 60 * n))},{n % 900}.25,N\n"
        for n in range(start, stop)
        for station in stations
    )


def copy(world, text, target="air", options=""):
    with world.twin.cursor().copy(f"COPY {target} FROM STDIN (FORMAT csv{options})") as rows:
        rows.write(text)


def loaded(world, *arguments):
    ran = world.bulla("load", *arguments)
    assert ran.status == 0, ran.err
    return ran


def stored(world):
    return world.raw.execute("SELECT count(*) FROM air").fetchone()[0]


@pytest.fixture
def air(world):
    world.create(AIR)
    return world


def test_every_type_arrives_as_copy_stores_it_and_is_recognised_again(world, write):
    world.create(
        """CREATE TABLE air (d uuid, t timestamp, a smallint, b bigint, c numeric(30,4), e real,
                             f double precision, g boolean, h text, i bytea, j date, k timestamptz)
           WITH (device = 'd', time = 't')"""
    )
    device = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    rows = (
        f'{device},1969-12-31 23:59:59.5,-1,{2**62},-1.00005,0.1,NaN,t,"é,\n",\\x00ff,2024-02-29,'
        f'2024-01-01 10:00+02\n{device},2024-01-01,,,,,,,,,,\n{device},2024-01-01,,,,-0,,,"",,,\n'
    )
    path = write("d,t,a,b,c,e,f,g,h,i,j,k\n" + rows)
    ran = loaded(world, "air", path)
    assert 'rounded 1 value of "c" to fit numeric(30,4), first -1.00005 to -1.0001' in ran.err
    assert "loaded 3 rows from 1 device (1 newly enrolled)" in ran.err
    assert "skipped 3 duplicate rows" in loaded(world, "AIR", path).err
    copy(world, rows)
    world.same(EVERYTHING)


def test_overlapping_files_add_each_row_once(air, write, monkeypatch):
    monkeypatch.setattr(repeats, "WINDOW_BYTES", 2000)
    loaded(air, "air", write(HEADER + minutes(200, 500)))
    files = [write(HEADER + minutes(*span), f"{span}") for span in ((400, 700), (0, 450))]
    assert re.search("loaded 800 rows.*skipped 700 ", loaded(air, "air", *files).err)
    copy(air, minutes(0, 700))
    air.same(EVERYTHING)
    assert not air.audit().findings


def test_rows_count_as_a_multiset(air, write):
    row, other = "a,2024-01-01,1,N\n", "a,2024-01-01,2,N\n"
    for rows, total in ((row * 2, 2), (row + other, 3), (row * 3, 4), (other + row * 3, 4)):
        loaded(air, "air", write(HEADER + rows))
        assert stored(air) == total


@pytest.mark.parametrize("bad", ["b,2024-01-01,x,N", "b,2024-01-01,1," + "x" * 2**20], ids=len)
def test_a_bad_last_line_loads_nothing_unless_it_is_set_aside(air, write, bad):
    files = write(HEADER + minutes(0, 50), "1.csv"), write(f"{HEADER}{minutes(0, 1, 'c')}{bad}")
    ran = air.bulla("load", "air", *files)
    assert (ran.status, stored(air)) == (1, 0)
    assert "in.csv, line 3" in ran.err
    assert air.raw.execute("SELECT count(*) FROM bulla_data.roster").fetchone() == (0,)
    assert "rejected 1 row" in loaded(air, "air", *files, "--rejects", write("", "bad.csv")).err
    assert stored(air) == 101


def test_a_dry_run_changes_nothing(air, write):
    loaded(air, "air", write(HEADER + minutes(0, 10)))
    state = "SELECT (SELECT count(*) FROM air), (SELECT count(*) FROM bulla_data.manifest)"
    before = air.raw.execute(state).fetchone()
    path = write(HEADER + minutes(5, 15, "abc"))
    assert re.search("loaded 20 rows.*skipped 10 ", loaded(air, "air", path, "--dry-run").err)
    assert "CREATE TABLE more" in loaded(air, "more", path, "--create", "--dry-run").out
    assert air.raw.execute(state).fetchone() == before


def test_the_printed_statement_makes_the_same_table(world, write):
    path = write("Sensor,Time,End,2m temp,Größe\n1,2024-01-01 10:00,x,1.5,2\n")
    world.conn.execute(loaded(world, "order", path, "--create", "--dry-run").out)
    assert not loaded(world, "order", path, "--create").out
    loaded(world, "Made", path, "--create")
    with world.session() as session, session.snapshot() as snapshot:
        assert snapshot.table("order").schema == snapshot.table("made").schema
    reserved = world.raw.execute("SELECT word FROM pg_get_keywords() WHERE catcode IN ('R', 'T')")
    assert all(identifier(word) == f'"{word}"' for (word,) in reserved)


def test_what_was_understood_is_shown(world, write):
    path = write(
        "Host,Day,Clock,v\n" + "".join(f"a,2024-01-0{n},10:30,{n}.5\n" for n in range(1, 7))
    )
    for options in (["--create", "--dry-run"], ["--create"], ["--dry-run"]):
        said = loaded(world, "air", path, "--timezone", "+01:00", *options).err.splitlines()
        assert said[:4] == [
            'device: from "Host": "a"',
            'time: from "Day" + "Clock": first 2024-01-01 09:30:00+00, last 2024-01-06 09:30:00+00',
            "  host | time                   | v",
            "  a    | 2024-01-01 09:30:00+00 | 1.5",
        ]


def test_a_load_of_nothing_but_rejects_creates_nothing(world, write):
    path = write("device,time\na,then\na,now\n")
    ran = world.bulla("load", "air", path, "--create", "--rejects", path.with_name("bad.csv"))
    assert (ran.status, ran.out) == (1, "")
    assert "every row was rejected" in ran.err
    assert len(path.with_name("bad.csv").read_text().splitlines()) == 3
    assert world.raw.execute("SELECT to_regclass('air')").fetchone() == (None,)


def test_options_may_come_first_and_start_with_a_minus(air, write):
    path = write(HEADER + "a,2024-01-01 10:00,-999.0,N\n")
    loaded(air, "air", "--timezone", "-08:00", "--null", "-999", path)
    copy(air, "a,2024-01-01 18:00Z,,N\n")
    air.same(EVERYTHING)


def test_refusals(air, write):
    path = write(HEADER + minutes(0, 1))
    for arguments, status, message in (
        (["other", path], 1, "--create"),
        (["air", path, "--no-enrol"], 1, '"a", "b"'),
        (["air", path.with_name("absent.csv")], 1, "absent.csv: cannot be read"),
        (["air", path.parent], 1, "cannot be read"),
        (["air", path, "--rename", "x"], 2, "FILE_COLUMN=TABLE_COLUMN"),
        (["air", path, "--delimiter", "ab"], 2, "one ASCII character"),
        (["air", path, "--device", "a", "--device-from-filename"], 2, "not allowed"),
    ):
        ran = air.bulla("load", *arguments)
        assert (ran.status, message in ran.err) == (status, True), ran.err
    assert stored(air) == 0
    assert "loaded 0 rows" in loaded(air, "air", write(HEADER)).err


@pytest.mark.parametrize(
    "lie", ["DELETE FROM air WHERE seq = 3", "UPDATE air SET time = time + '1 s' WHERE seq = 3"]
)
@both_kinds
def test_the_server_has_no_say_in_what_is_skipped(air, write, lie):
    path = write(HEADER + minutes(0, 10))
    loaded(air, "air", path)
    tamper(air.raw, lie)
    assert air.bulla("load", "air", path).status == 3
    assert air.bulla("load", "air", path, "--dry-run").status == 3


def test_a_table_defined_anew_during_the_reading_is_left_alone(air, write):
    def redefine(step, done, total):
        if step == "reading":
            air.conn.execute("DROP TABLE air")
            air.conn.execute(AIR.replace("6,1", "6,2"))

    with air.session() as session, pytest.raises(OperationalError, match="defined anew"):
        load(session, "air", [write(HEADER + minutes(0, 1))], progress=redefine)
    assert stored(air) == 0


def await_waiters(world, count):
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    deadline = time.monotonic() + 60
    while world.raw.execute(query + " AND wait_event_type = 'Lock'").fetchone() != (count,):
        assert time.monotonic() < deadline
        time.sleep(0.05)


# Holding these stops a load before it enrols, before its first row, and before its first seal.
@pytest.mark.parametrize("held", ["bulla_data.roster", "public.air", "bulla_data.seals_1"])
def test_a_killed_load_finishes_when_run_again(air, write, held):
    path = write(HEADER + minutes(0, 300))
    with air.twin.transaction():
        air.twin.execute(f"LOCK {held} IN SHARE MODE")
        with air.spawn("load", "air", path) as process:
            try:
                await_waiters(air, 1)
            finally:
                process.kill()
    assert "loaded 600 rows" in loaded(air, "air", path).err
    copy(air, minutes(0, 300))
    air.same(EVERYTHING)
    assert not air.audit().findings


def test_a_load_that_died_between_commit_and_pinning_adds_nothing_again(air, write, monkeypatch):
    path = write(HEADER + minutes(0, 300))
    with air.session() as session:
        monkeypatch.setattr(session.keyring.pins, "move_seals", lambda *_: None)
        load(session, "air", [path])
    assert "skipped 600 " in loaded(air, "air", path).err
    assert not air.audit().findings


def test_two_loads_at_once_create_one_table_and_add_a_file_once(world, write):
    path = write(HEADER + minutes(0, 3000))
    with world.twin.transaction():
        world.twin.execute("LOCK bulla_data.manifest IN SHARE MODE")
        processes = [world.spawn("load", "air", path, "--create") for _ in range(2)]
        await_waiters(world, 2)
    said = [process.communicate(timeout=60)[1] for process in processes]
    assert sorted(re.findall(r"loaded (\S+) rows", "".join(said))) == ["0", "6,000"], said
    assert stored(world) == 6000
    assert not world.audit().findings


def test_stdin_and_the_progress_bar(air):
    terminal, stderr = pty.openpty()
    termios.tcsetwinsize(stderr, (24, 80))
    process = air.spawn("load", "air", stdin=subprocess.PIPE, stderr=stderr, text=False)
    os.close(stderr)
    process.communicate(gzip.compress((HEADER + minutes(0, 10)).encode()), timeout=60)
    shown = b""
    with os.fdopen(terminal, "rb", buffering=0) as screen, suppress(OSError):
        while more := screen.read(4096):
            shown += more
    assert re.search(b"reading: .*%.*sealing: .*%.*loaded 20 rows", shown, re.S)
    assert stored(air) == 20


# The files, their lines before the data, and a twin's row from `f`, the file's name, and `c`, its
# cells. PostgreSQL does all the converting.
EXPORTS = {
    "beijing/*Wan*": (1, lambda f, c: [c[17], "{}-{}-{} {}:00".format(*c[1:5]), c[0], *c[5:17]]),
    "fitbit/*": (1, lambda f, c: c),
    "hobo/*": (2, lambda f, c: [f, f"{c[1]} -08", c[0], *c[2:]]),
    "nab/*": (1, lambda f, c: [f, *c]),
    "occupancy/*": (1, lambda f, c: [f, *c[1:]]),
}


@needs_real_data
@pytest.mark.parametrize("pattern", EXPORTS)
def test_real_exports(world, pattern):
    skip, arrange = EXPORTS[pattern]
    paths = sorted(REAL_DATA.glob(pattern))
    named = [] if pattern.startswith(("beijing", "fitbit")) else ["--device-from-filename"]
    ran = loaded(world, "air", *paths, "--create", *named)
    assert "rounded" not in ran.err
    world.twin.execute(ran.out.split(" WITH ")[0])
    text = io.StringIO()
    for path in paths:
        rows = list(csv.reader(path.read_text("utf-8-sig").splitlines()))[skip:]
        rows = (["" if cell == "NA" else cell for cell in arrange(path.stem, row)] for row in rows)
        csv.writer(text).writerows(rows)
    copy(world, text.getvalue())
    world.same("SELECT count(*), md5(string_agg(air::text, '' ORDER BY air)) FROM air")
    assert "loaded 0 rows" in loaded(world, "air", *paths, "--create", *named).err
