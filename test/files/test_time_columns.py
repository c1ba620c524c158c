"""No row is sealed at a time that the file does not give: it is read, or the user is asked."""

import re
import shlex
from datetime import date, time

import pytest

from pgbulla.errors import DataError
from support.files import parquet, read, table, times

BOTH = ["2023-06-21 07:05:00", "2023-06-21 19:40:00"]


def two_rows(header, first, second):
    return f"{header},v\n{first},1.5\n{second},2.5\n"


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("Date,Time", "6/21/23,7:05 a", "6/21/23,7:40p"),
        ("Date,Time", "21/6/2023,7:05 a. m.", "21/6/2023,7:40 p. m."),
        ("When", "6/21/23 7:05a", "6/21/23 7:40 P"),
        ("YEAR,MONTH,DAY,Clock", "2023,6,21,07:05", "2023,6,21,19:40"),
        ("yr,mo,dy,hour,min,half", "2023,6,21,7,5,AM", "2023,6,21,7,40,PM"),
        ("Date,Hour,Minute", "2023-06-21,7,5", "2023-06-21,19,40"),
        ("Date,Hour,Minute", "20230621,7,5", "20230621,19,40"),
        ("Date,Hour", "2023-06-21,0705", "2023-06-21,1940"),
        ("date,time", "20230621,7:05", "20230621,19:40"),
        ("Date,Time,AM/PM", "6/21/2023,7:05,am", "6/21/2023,7:40,pm"),
        ("Date,Time,", "6/21/2023,7:05,A", "6/21/2023,7:40,P"),
        ("timestamp,x", "2023-06-21 07:05,AM", "2023-06-21 07:40,PM"),
        ("timestamp,shift", "2023-06-21 07:05,PM", "2023-06-21 19:40,PM"),
        ("timestamp,grade", "2023-06-21 07:05,A", "2023-06-21 19:40,A"),
        ("Datum,Uhrzeit", "21.06.23,07.05.00", "21.06.23,19.40.00"),
        ("Time,Date", "07.05.00,21.06.2023", "19.40.00,21.06.2023"),
        ("Aika", "21.06.2023 07.05.00", "21.06.2023 19.40.00"),
        ("Päivä,Kello", "21.6.2023,7:05", "21.6.2023,19:40"),
        ("Date,Time", "2023-06-21 00:00:00,07:05", "2023-06-21 00:00:00,19:40"),
        ("Date,Time", "2023-06-21,1899-12-30 07:05:00", "2023-06-21,1899-12-30 19:40:00"),
        ("Date,Time,Sunrise", "2023-06-21,07:05,04:43", "2023-06-21,19:40,04:43"),
        ("date,timestamp", "2023-06-21,1687331100", "2023-06-21,1687376400"),
        ("Date,Slot", "2023-06-21,07:05-07:10", "2023-06-21,19:40-19:45"),
        ("Date,Time", "2023-06-21,07:05 - 07:10", "2023-06-21,19:40 \u2013 20:00"),
        ("time", "2023-06-21 07:05:00-07:20:00", "2023-06-21 19:40:00-19:55:00"),
        ("time", "2023-06-21 02:05-05:00", "2023-06-21 14:40-05:00"),
        ("time", "2023-06-21T00:05-07:00", "2023-06-21T12:40-07:00"),
    ],
)
def test_needs_no_option(write, header, first, second):
    path = write(two_rows(header, first, second))
    source, rows = read(path, device="d")
    assert times(rows) == BOTH
    assert read(path, source.schema, device="d")[1] == rows


@pytest.mark.parametrize(
    ("header", "first", "second", "pattern"),
    [
        ("Day,From,To", "2023-06-21,07:05,07:20", "2023-06-21,19:40,19:55", None),
        ("Date,Time", "2023-06-21,0705", "2023-06-21,1940", None),
        ("Date,Time (UTC)", "2023-06-21,070500", "2023-06-21,194000", None),
        ("Year,Month,Day,HrMn", "2023,6,21,0705", "2023,6,21,1940", None),
        ("Date,Z", "2023-06-21,0705", "2023-06-21,1940", None),
        ("Date,Time", "2023-06-21,705", "2023-06-21,1940", "%Y-%m-%d %H%M"),
        ("Jour,Quand", "2023-06-21,7h05", "2023-06-21,19h40", "%F %Hh%M"),
        ("Date,Time", "21.06.2023,07.05", "21.06.2023,19.40", "%d.%m.%Y %H.%M"),
    ],
)
def test_a_clock_in_doubt_is_asked_for_and_the_advice_works(write, header, first, second, pattern):
    path = write(two_rows(header, first, second))
    with pytest.raises(DataError, match="time of day may be in") as refusal:
        read(path, device="d")
    advice = shlex.split(re.search("give --time (.*) or the like", str(refusal.value))[1])
    assert times(read(path, device="d", time=advice, time_format=pattern)[1]) == BOTH


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("date,sunrise,v\n2023-06-21,04:43,1\n2023-06-22,04:44,2\n", '"sunrise".*--time date to'),
        ("Time,v\n09.30.00,1\n10.15.00,2\n", '"Time" could hold dates'),
        ("date,serviced,v\n2023-06-21,2020-01-01 10:00,1\n", "is the time.*--time"),
        ("ts,tz,v\n2023-06-21 10:00,EDT,1\n", '"tz" may be the zone.*--timezone'),
        ("ts,v\n2023-06-21 08:00-09:00,1\n", r'column "ts".*span.*%H:%M-%\*.*%z'),
        ("ts,v\n2023-06-21 08-09,1\n", 'column "ts".*--time-format'),
        ("ts,v\n1987112305,1\n", "column \"ts\".*--time-format '%Y%m%d%H' or --time-format unix"),
        ("DATUM,T\n1987112305,1.5\n", 'column "DATUM".*--time-format'),
        ("ts,v\n1411230500,1\n1411230600,1\n", "--time-format '%y%m%d%H%M'"),
        ("ts,v\n2023-06-21 10:00 EDT,1\n", "abbreviation; give --timezone"),
        ("ts,v\n04/05/2023 10.00.00,1\n", "day-first or month-first"),
    ],
)
def test_two_readings_stop_the_load(write, content, message):
    with pytest.raises(DataError, match=message):
        read(write(content), device="d")


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("2023-06-21 08:00-09:00", {"time_format": "%F %H:%M-%*"}, "2023-06-21 08:00:00"),
        ("2023-06-21 08:00-09:00", {"time_format": "%F %H:%M%z"}, "2023-06-21 17:00:00"),
        ("1987112305", {"time_format": "%Y%m%d%H"}, "1987-11-23 05:00:00"),
        ("1987112305", {"time_format": "unix"}, "2032-12-19 23:38:25"),
        ("2023-06-21 130", {"time_format": "%F %H%M"}, "2023-06-21 01:30:00"),
        ("2023-06-21 5", {"time_format": "%F %H%M"}, "2023-06-21 00:05:00"),
        ("2023-11-05 01:30 EDT", {"timezone": "America/New_York"}, "2023-11-05 05:30:00"),
        ("11/25/2023 1:30 PM (EST)", {"timezone": "America/New_York"}, "2023-11-25 18:30:00"),
        ("2023-06-21 12:00:00 CET", {"timezone": "Europe/Rome"}, "2023-06-21 11:00:00"),
        ("2023-06-21 12:00:00 IST", {"timezone": "Europe/Dublin"}, "2023-06-21 11:00:00"),
        ("2023-06-21 12:00:00 IST", {"timezone": "Asia/Kolkata"}, "2023-06-21 06:30:00"),
        (
            "Wed Jun 21 12:00:00 BST 2023",
            {"timezone": "Europe/London", "time_format": "%a %b %d %T %Z %Y"},
            "2023-06-21 11:00:00",
        ),
    ],
)
def test_options_settle_them(write, cell, options, expected):
    assert times(read(write(f"ts,v\n{cell},1\n"), device="d", **options)[1]) == [expected]


def test_daily_rows_stay_at_midnight(write):
    days = [f"2023-06-2{n} 00:00:00" for n in (1, 1, 2, 2)]
    path = write(
        "date,kind,lo,hi\n" + "".join(f"{d[:10]},{'ab'[n % 2]},1,2\n" for n, d in enumerate(days))
    )
    assert times(read(path, device="d")[1]) == days


def test_named_columns_still_get_their_am_and_pm(write):
    path = write(two_rows("x,y,z", "2023-06-21,7:05,AM", "2023-06-21,7:40,PM"))
    source, rows = read(path, device="d", time=["x,y"])
    assert times(rows) == BOTH
    assert any('taken from "x", "y", "z"' in note for note in source.notes)


def test_typed_dates_and_clocks_are_joined(write):
    path = write(parquet(date=[date(2023, 6, 21)] * 2, time=[time(7, 5), time(19, 40)]))
    assert times(read(path, device="d")[1]) == BOTH
    assert times(read(path, table(d="text", ts="timestamptz"), device="d")[1]) == BOTH


def test_timezone_wins_over_the_header_with_a_note_if_they_differ(write):
    path = write('"Time, GMT+01:00",v\n2023-01-10 12:00,1\n2023-07-10 12:00,2\n')
    source, rows = read(path, device="d", timezone="Europe/Madrid")
    assert times(rows) == ["2023-01-10 11:00:00", "2023-07-10 10:00:00"]
    assert any("disagree" in note for note in source.notes)
    assert not any("disagree" in note for note in read(path, device="d", timezone="+1")[0].notes)
