"""Instants are written as local times with no offset, and must come back as they were."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from pgbulla.errors import DataError
from pgbulla.files import source
from support.files import read, table, times

SCHEMA = table(d="text", t="timestamptz", n="integer")
CHANGES = {
    "Europe/Lisbon": datetime(2022, 10, 30, 1, tzinfo=UTC),
    "America/Havana": datetime(2022, 11, 6, 5, tzinfo=UTC),
    "America/Santiago": datetime(2022, 4, 3, 3, tzinfo=UTC),
    "Australia/Lord_Howe": datetime(2022, 4, 2, 15, tzinfo=UTC),
}
ORDERS = {
    "by time": lambda row: row[1],
    "by device": lambda row: row[:2],
    "by quantity": lambda row: (row[2], row[1]),
    "newest first": lambda row: -row[1].timestamp(),
}


def readings(zone, minutes, quantities=1):
    steps = range(-300 // minutes, 300 // minutes)
    instants = [CHANGES[zone] + timedelta(minutes=minutes * n) for n in steps]
    return [(d, t, n) for d in "ab" for t in instants for n in range(quantities)]


def spelled(rows, zone):
    return "d,t,n\n" + "".join(
        f"{d},{t.astimezone(ZoneInfo(zone)):%F %R},{n}\n" for d, t, n in rows
    )


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    ("zone", "minutes", "quantities"),
    [*((zone, 10, 1) for zone in CHANGES), ("Europe/Lisbon", 60, 1), ("Europe/Lisbon", 60, 2)],
)
def test_the_order_of_the_file_settles_it(write, monkeypatch, zone, minutes, quantities, order):
    monkeypatch.setattr(source, "CHUNK_BYTES", 700)
    rows = readings(zone, minutes, quantities)
    found, got = read(write(spelled(sorted(rows, key=ORDERS[order]), zone)), SCHEMA, timezone=zone)
    assert sorted(got) == rows
    assert any("placed by the order" in note for note in found.notes)


def test_a_file_that_ends_in_the_first_pass_agrees_with_a_longer_one(write):
    zone = "Europe/Lisbon"
    rows = [row for row in readings(zone, 10) if row[1] < CHANGES[zone] - timedelta(minutes=15)]
    assert read(write(spelled(rows, zone)), SCHEMA, timezone=zone)[1] == rows


@pytest.mark.parametrize("shuffled", [True, False])
def test_an_order_that_does_not_tell_stops_the_load(write, shuffled):
    zone = "Europe/Lisbon"
    header, *lines = spelled(readings(zone, 10), zone).splitlines(keepends=True)
    lines = random.Random(1).sample(lines, len(lines)) if shuffled else sorted(lines)
    path = write("".join([header, *lines]))
    with pytest.raises(
        DataError, match=r"line \d+: clocks showed this hour twice.*--repeated-hour"
    ):
        read(path, SCHEMA, timezone=zone)
    assert len(read(path, SCHEMA, timezone=zone, repeated_hour="second")[1]) == len(lines)


def test_one_pass_alone_is_the_second_unless_the_user_says(write):
    path = write("d,t,n\n" + "".join(f"a,2022-10-30 0{hour}:30,1\n" for hour in range(3)))
    found, rows = read(path, SCHEMA, timezone="Europe/Lisbon")
    assert times(rows)[1] == "2022-10-30 01:30:00"
    assert any("1 row in an hour" in note and "--repeated-hour" in note for note in found.notes)
    rows = read(path, SCHEMA, timezone="Europe/Lisbon", repeated_hour="first")[1]
    assert times(rows)[1] == "2022-10-30 00:30:00"
