"""What sits beside the time or the device is used or asked about, and never passed over."""

import json

import pytest

from pgbulla.errors import DataError
from support.files import described, read, table, times


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("Sample Time", "18,915", "19,1440"),
        ("Start", "18,9.15", "19,14.40"),
        ("Hodina", "18,0915", "19,1440"),
        ("Minute", "18,555", "19,880"),
        ("Godzina", "18,7", "19,8"),
        ("開始", "18,9時15分", "19,14時40分"),
        ("Meting", "18,9u15", "18,14u40"),
    ],
)
def test_a_clock_of_any_spelling_keeps_rows_from_midnight(write, name, first, second):
    path = write(lines(f"Date,{name},v", f"2024-06-{first},1", f"2024-06-{second},2"))
    with pytest.raises(DataError, match=f'time of day may be in "{name}".*--time'):
        read(path, device="d")


@pytest.mark.parametrize("clock", ["Hours,Minutes", "Hour,Mins"])
def test_plurals_may_be_the_time_or_a_duration(write, clock):
    path = write(lines(f"Year,Month,Day,{clock}", "2024,6,18,9,15", "2024,6,19,9,40"))
    with pytest.raises(DataError, match="--time Year,Month,Day,Hour"):
        read(path, device="d")
    rows = read(path, device="d", time=[f"Year,Month,Day,{clock}"])[1]
    assert times(rows) == ["2024-06-18 09:15:00", "2024-06-19 09:40:00"]


def test_a_span_that_wraps_round_is_no_offset(write):
    path = write(lines("ts,v", "2024-06-18 11:30-12:00,1", "2024-06-18 12:30-1:00,2"))
    assert times(read(path, device="d")[1]) == ["2024-06-18 11:30:00", "2024-06-18 12:30:00"]
    with pytest.raises(DataError, match="could be a span"):
        read(write(lines("ts,v", "2024-06-18 23:30-00:30,1")), device="d")


def test_a_header_may_give_a_bare_offset_or_name_a_zone(write):
    path = write(lines("Time [+02:00],v", "2024-06-18 11:15,1"))
    assert times(read(path, device="d")[1]) == ["2024-06-18 09:15:00"]
    path = write(lines("Time (Europe/Rome),v", "2024-06-18 11:15,1"))
    with pytest.raises(DataError, match="--timezone"):
        read(path, device="d")
    source, rows = read(path, device="d", timezone="Europe/Rome")
    assert (times(rows), source.notes) == (["2024-06-18 09:15:00"], [])


def test_daily_quantities_are_no_clock(write):
    path = write(lines("Date,run_time,hpa", "2024-06-18,7.5,1013", "2024-06-19,88,1015"))
    assert times(read(path, device="d")[1]) == ["2024-06-18 00:00:00", "2024-06-19 00:00:00"]


def test_am_and_pm_are_not_passed_over(write):
    path = write(lines("Date,x,Time", "2024-06-18,A,9:15", "2024-06-18,P,2:40"))
    assert times(read(path, device="d")[1]) == ["2024-06-18 09:15:00", "2024-06-18 14:40:00"]
    path = write(lines("Date,Time,AM/PM", "2024-06-18,9:15,上午", "2024-06-18,2:40,下午"))
    with pytest.raises(DataError, match="AM/PM"):
        read(path, device="d")


@pytest.mark.parametrize(("name", "other"), [("phase", "B"), ("device", "P")])
def test_other_letters_beside_a_clock_are_no_half_of_the_day(write, name, other):
    rows = ["2024-06-18 09:15,A,x", "2024-06-18 09:20,A,x", f"2024-06-18 09:25,{other},x"]
    source, found = read(write(lines(f"ts,{name},site", *rows)))
    assert source.schema.column(name)
    assert times(found)[-1] == "2024-06-18 09:25:00"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2024-06-18 08:00-09", "2024-06-18 09:00-10"),
        ("20240618 0800-0900", "20240618 0900-1000"),
        ("20240618T0300-0500", "20240618T0400-0500"),
        ("2024-06-18 03:00-05", "2024-06-18 04:00-05"),
        ("Tue Jun 18 09:00:00 +0100 2024", "Tue Jun 18 09:00:00 UTC 2024"),
    ],
)
def test_spans_and_zones_of_other_shapes(write, first, second):
    path = write(lines("at,v", f"{first},1", f"{second},2"))
    rows = read(path, device="d", time=["at"], timezone="UTC")[1]
    assert times(rows) == ["2024-06-18 08:00:00", "2024-06-18 09:00:00"]


def test_day_first_digits_are_not_taken_for_unix_time(write):
    with pytest.raises(DataError, match="--time-format '%d%m%Y%H'"):
        read(write(lines("ts,v", "1806202409,1", "1806202410,2")), device="d")


def test_an_abbreviation_in_the_header_needs_a_zone_that_uses_it(write, monkeypatch):
    path = write(lines("Date-Time (PDT),v", "2024-06-18 02:15,1"))
    with pytest.raises(DataError, match=r"says PDT, and the zone is UTC.*--timezone"):
        read(path, device="d")
    assert any("says PDT" in note for note in read(path, device="d", timezone="UTC")[0].notes)
    monkeypatch.setenv("PGTZ", "America/Vancouver")
    assert times(read(path, device="d")[1]) == ["2024-06-18 09:15:00"]


def test_german_abbreviations(write):
    path = write(lines("Zeit;v", "29.10.2023 02:30 MESZ;1", "29.10.2023 02:45 MEZ;2"))
    rows = read(path, device="d", timezone="Europe/Vienna")[1]
    assert times(rows) == ["2023-10-29 00:30:00", "2023-10-29 01:45:00"]


def test_a_column_of_abbreviations_gives_the_offsets_and_is_kept(write):
    path = write(lines("site,at,tz_cd", "a,2023-11-05 01:30,EDT", "a,2023-11-05 01:45,EST"))
    for schema in (None, table(site="text", at="timestamptz", tz_cd="text")):
        source, rows = read(path, schema, timezone="America/New_York")
        assert described(source.schema) == "site text, at timestamptz, tz_cd text"
        assert times(rows) == ["2023-11-05 05:30:00", "2023-11-05 06:45:00"]
        assert [row[2] for row in rows] == ["EDT", "EST"]
    assert times(read(path, timezone="UTC")[1])[0] == "2023-11-05 01:30:00"


@pytest.mark.parametrize(
    ("first", "second", "device"),
    [
        ({"name": "a", "meta": {"site": "x"}}, {"name": "b", "meta": {"site": "x"}}, None),
        ({"source": "a", "entity_id": "x"}, {"source": "b", "entity_id": "y"}, None),
        ({"name": "a", "location": 1.5}, {"name": "b", "location": 2.5}, None),
        ({"tags": {"sensor": "k", "room": "a"}}, {"tags": {"sensor": "k", "room": "b"}}, None),
        ({"tags": {"unit": "a"}}, {"tags": {"unit": "b"}}, None),
        ({"name": "a", "tags": {"host": "x"}}, {"name": "b", "tags": {"host": "x"}}, "tags_host"),
        ({"id": "a", "meta": {"site": "x"}}, {"id": "b", "meta": {"site": "x"}}, "id"),
        ({"site": "a", "entity": "x"}, {"site": "b", "entity": "y"}, "site"),
        ({"station": "a", "name": "t"}, {"station": "a", "name": "rh"}, "station"),
        ({"ids": {"device_id": "a"}}, {"ids": {"device_id": "b"}}, "ids_device_id"),
        ({"node": "2010-01-12"}, {"node": "2010-01-13"}, "node"),
    ],
)
def test_a_vague_name_is_not_silently_outranked(write, first, second, device):
    rows = [json.dumps({"ts": "2024-06-18 09:15", **row}) for row in (first, second) * 2]
    path = write(lines(*rows), "in.jsonl")
    if device:
        assert read(path)[0].schema.device.name == device
    else:
        with pytest.raises(DataError, match="--device-column"):
            read(path)


def test_a_vague_name_that_varies_within_the_device_is_noted(write):
    path = write(lines("ts,site,source", "2024-06-18 09:15,x,a", "2024-06-18 09:16,x,b"))
    assert any('several "source"' in note for note in read(path)[0].notes)
    assert not any("several" in note for note in read(path, device_column="site")[0].notes)


def test_all_that_follows_a_total_is_the_footer(write):
    path = write(lines("ts;a", "2024-06-18 09:15;1,5", "Summe;1,5", "Spitze;1,5"))
    source, rows = read(path, device="d")
    assert len(rows) == 1
    assert any('"Summe;1,5" and 1 more' in note for note in source.notes)


def test_the_title_of_a_further_table_is_shown(write):
    first, second = ([f"Probe: {n}", "ts,a", f"2024-06-18 09:15,{n}", ""] for n in (1, 2))
    source, rows = read(write(lines(*first, *second)), device="d")
    assert len(rows) == 2
    assert any('"Probe: 2"' in note for note in source.notes)


def test_a_row_wider_than_the_named_columns_names_the_option(write):
    with pytest.raises(DataError, match="3 fields and --columns names 2"):
        read(write(lines("2024-06-18 09:15,1.5,3")), device="d", columns=["ts,a"])


def clocks(write, *cells):
    return write(lines("ts,v", *(f"2024-06-18 {cell},1" for cell in cells)))


def test_a_span_with_seconds_on_the_left_is_no_offset(write):
    rows = read(clocks(write, "08:00:00-08:30", "08:30:00-09:00"), device="d")[1]
    assert times(rows) == ["2024-06-18 08:00:00", "2024-06-18 08:30:00"]
    for cells in (["08:00:00-08:30"], ["08:00:00-09:00", "09:00:00-10:00"]):
        with pytest.raises(DataError, match=r"could be a span.*%H:%M:%S-%\*"):
            read(clocks(write, *cells), device="d")
        rows = read(clocks(write, *cells), device="d", time_format="%F %H:%M:%S-%*")[1]
        assert times(rows)[0] == "2024-06-18 08:00:00"


@pytest.mark.parametrize(
    "cells",
    [
        ["00:00:00-08:00"],
        ["00:00:00-08:00", "03:00:00-07:00"],
        ["04:00:00-04:00", "05:00:00-05:00"],
        [f"00:{n // 60:02}:{n % 60:02}-08:00" for n in range(1200)],
    ],
)
def test_standard_offsets_stay_offsets(write, cells):
    assert times(read(clocks(write, *cells), device="d")[1])[0] == "2024-06-18 08:00:00"


def test_quoted_nan_and_inf_alone_stay_text(write):
    rows = [json.dumps({"ts": "2024-06-18 09:15", "v": v}) for v in ("NaN", "inf", None)]
    found = read(write(lines(*rows), "in.jsonl"), device="d")[1]
    assert [row[2] for row in found] == ["NaN", "inf", None]


@pytest.mark.parametrize(
    ("name", "clock"),
    [("Sec", "09:15"), ("Sec", "09:15:00"), ("ms", "09:15:07"), ("Minute", "9:00")],
)
def test_a_finer_part_beside_a_clock_is_asked_about(write, name, clock):
    for time, gap in (("Date,Time", ","), ("ts", " ")):
        path = write(lines(f"{time},{name}", f"2024-06-18{gap}{clock},30"))
        with pytest.raises(DataError, match=f'"{name}" may be part of the time.*--time {time} '):
            read(path, device="d")
        source, rows = read(path, device="d", time=[time])
        assert rows[0][2] == 30
        assert read(path, source.schema, device="d")[1] == rows


def test_seconds_can_be_joined_and_repeated_parts_need_no_option(write):
    path = write(lines("Date,Time,Sec", "2024-06-18,09:15,7"))
    rows = read(path, device="d", time=["Date,Time,Sec"], time_format="%F %H:%M %S")[1]
    assert times(rows) == ["2024-06-18 09:15:07"]
    path = write(lines("ts,Minute,Sec,m/s", "2024-06-18 09:15:07,15,7,3"))
    assert times(read(path, device="d")[1]) == ["2024-06-18 09:15:07"]


@pytest.mark.parametrize(("second", "noted"), [("a", True), ("b", False)])
def test_a_device_with_several_rows_at_one_midnight_is_noted(write, second, noted):
    path = write(lines("device,ts,slot,v", "a,2024-06-18,1,5", f"{second},2024-06-18,2,6"))
    assert any("one midnight" in note for note in read(path)[0].notes) == noted


@pytest.mark.parametrize("shared", ["host", "site", "id"])
@pytest.mark.parametrize("rival", ["topic", "source", "name"])
def test_a_shared_name_does_not_merge_devices(write, shared, rival):
    header, first = f"ts,{shared},{rival}", "2024-06-18 09:15,x,a"
    path = write(lines(header, first, "2024-06-18 09:15,x,b"))
    with pytest.raises(DataError, match=f'"{rival}" tells apart.*--device-column'):
        read(path)
    assert read(path, device_column=rival)[0].devices == ["a", "b"]
    source = read(write(lines(header, first, "2024-06-18 09:16,x,b")))[0]
    assert any(f'several "{rival}"' in note for note in source.notes)
