"""A file as people really save it gives the clean file's rows, or a message with the remedy."""

import csv
import gzip
import io
import json
import re
import sys
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pytest

from pgbulla.errors import DataError, ProgrammingError
from support.files import described, parquet, read, table

AIR = table(station="text", ts="timestamptz", pm25="numeric(6,1)", wd="text")
HEADER = "station,ts,pm25,wd\n"
BODY = "a,2024-03-04 10:00:00,1023.5,N\na,2024-03-14 13:30:00,-2.5,\nb,2024-03-04 00:00:00,,SE\n"
CLEAN = HEADER + BODY
ROWS = [
    ("a", datetime(2024, 3, 4, 10, tzinfo=UTC), Decimal("1023.5"), "N"),
    ("a", datetime(2024, 3, 14, 13, 30, tzinfo=UTC), Decimal("-2.5"), None),
    ("b", datetime(2024, 3, 4, tzinfo=UTC), None, "SE"),
]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def dated(spell):
    def respell(found):
        moment = datetime.fromisoformat(found[0] + "Z")
        return moment.strftime(spell) if isinstance(spell, str) else spell(moment)

    return re.sub(r"2024[^,]*", respell, CLEAN)


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


OBJECTS = [
    {"station": "a", "ts": "2024-03-04T10:00:00Z", "pm25": 1023.5, "wd": "N"},
    {"pm25": "-2.5", "ts": "2024-03-14T19:00:00+05:30", "station": "a"},
    {"station": "b", "ts": "2024-03-04", "pm25": None, "wd": "SE"},
]
SAME = {
    "crlf and bom": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("N\n", "N\n\n  \n,,,\n") + ",,\n\n",
    "titles": "Air quality, March\nExported,2024-04-01\n\n" + CLEAN,
    "padded titles": "Air quality,,,\nExported,2024-04-01,,\n,,,\n" + CLEAN,
    "group labels": "where,,what,\n" + CLEAN,
    "units": HEADER + ",UTC,µg/m3,\n" + BODY,
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1023", "1.023"),
    "thousands spaces": EUROPEAN.replace("1023", "1\u00a0023"),
    "thousands commas": CLEAN.replace("1023.5", '"1,023.5"'),
    "quoted decimal commas": re.sub(r"(-?\d+)\.5", r'"\1,5"', CLEAN),
    "spaces": CLEAN.replace(",", ", ").replace("SE", '"SE"').replace("\nb", "\n b "),
    "headers": " Station ,TS,PM2.5,W D\n" + BODY,
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in data": HEADER + BODY.replace("\n", ",\n"),
    "trailing delimiter in header": HEADER.replace("\n", ",\n") + BODY,
    "row names": HEADER + "".join(f'"{n}",{r}\n' for n, r in enumerate(BODY.splitlines(), 1)),
    "NA": CLEAN.replace(",\n", ",NA\n").replace(",,", ",n/a,"),
    "exponents": CLEAN.replace("1023.5", "1.0235E+03").replace("-2.5", "\u221225e-1"),
    "day first": dated("%d.%m.%Y %H:%M"),
    "month first": dated("%m/%d/%Y %I:%M:%S %p"),
    "month name": dated("%d %b %Y %H:%M"),
    "unix": dated(lambda moment: f"{moment.timestamp():.0f}"),
    "unix ms": dated(lambda moment: f"{moment.timestamp():.0f}000"),
    "unix ns": dated(lambda moment: f"{moment.timestamp():.0f}000000000"),
    "date and time": dated("%Y-%m-%d,%H:%M").replace("ts", "Date,Time"),
    "parts": dated("%Y,%-m,%-d,%-H,%-M").replace("ts", "year,month,day,hour,minute"),
    "gzip": gzip.compress(CLEAN.encode()),
    "json": json_lines(OBJECTS) + "\n",
    "json gzip": gzip.compress(json_lines(OBJECTS).encode()),
}


@pytest.mark.parametrize("name", SAME)
def test_needs_no_option(write, name):
    path = write(SAME[name])
    assert read(path, AIR)[1] == ROWS
    assert read(path)[1] == ROWS


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.replace(",,", ",-999.0,").replace(",\n", ",calm\n"), {"null": ["-999", "calm"]}),
        (CLEAN.replace("pm25", "dust"), {"rename": {"Dust": "pm25"}}),
        (CLEAN.replace("station", "where"), {"device_column": "WHERE"}),
        (dated("%H:%M,%Y-%m-%d").replace("ts", "x,y"), {"time": ["y,x"]}),
        (dated("%F,%-H,%-M").replace("ts", "x,y,z"), {"time": ["x", "y", "z"]}),
        (dated("%F,%I:%M,%p").replace("ts", "x,y,z"), {"time": ["x,y,z"]}),
        (dated("%Y day %j at %H.%M"), {"time_format": "%Y day %j at %H.%M"}),
        (dated("%y-%m-%d %H:%M"), {"time_format": "ymd"}),
        (dated(lambda m: f"{m.timestamp() / 86400 + 25569:.10f}"), {"time_format": "excel"}),
        (dated(lambda m: f"{m.timestamp():.1f}"), {"time_format": "unix"}),
        ('a,b,c,d\n"\n' + CLEAN, {"skip": 2}),
        (CLEAN.replace(",", "^"), {"delimiter": "^"}),
    ],
)
def test_options(write, content, options):
    assert read(write(content), AIR, **options)[1] == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (dated("%d/%m/%Y").replace("14/", "05/"), 'line 2, column "ts": .* --time-format dmy'),
        (dated("%d/%m/%y"), "day-first or year-first"),
        (dated("45355.5"), "line 2.*--time-format"),
        (CLEAN.replace("1023.5", '"1,023"'), "line 2.*--decimal"),
        (EUROPEAN.replace("1023,5", "1.023"), "line 2.*--decimal"),
        (CLEAN.replace("pm25", "dust"), '"dust".*"pm25".*--rename'),
        (CLEAN.replace("station", "where"), "--device-column"),
        (CLEAN + "c,,1021,\n", 'line 5, column "ts": the time is missing'),
        (CLEAN + ",2024-01-01,1,N\n", 'line 5, column "station": the device is missing'),
        (CLEAN + "x" * 129 + ",2024-01-01,1,N\n", "line 5.*too long"),
        (CLEAN + "b,2024-03-0", "line 5: the row has 2 fields and the header has 4"),
        (CLEAN.replace("N\n", '"N\r\nW"\n') + "b,x,,\n", 'line 6, column "ts"'),
        (CLEAN.replace("N\n", '"N\n'), "line 2: a quote opens and is never closed"),
        (CLEAN.replace("SE", "é").encode("latin-1"), "line 4: this is not UTF-8.*--encoding"),
        (CLEAN.encode("utf-16"), "line 1: this is not UTF-8.*--encoding"),
        (CLEAN.encode("utf-16-le"), "line 1: this is not UTF-8.*--encoding"),
        (BODY, "line 1: expected the column names.*--columns"),
        ("", "the file is empty"),
        (b"PK\x03\x04", "save it as CSV"),
        (b"PAR1 and no more", "cannot be read"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
        (json_lines(OBJECTS) + '\n{"station": ', "line 5: expected one JSON object"),
        (json_lines([*OBJECTS, {"wd": "\ud800"}]), "line 4"),
        (json.dumps(OBJECTS), "line 1: .*array"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_refusals(write, content, message):
    with pytest.raises(DataError, match=message):
        read(write(content), AIR)


@pytest.mark.parametrize(
    "options",
    [{"timezone": "Mars"}, {"timezone": "UTC+8"}, {"time_format": "%Q"}, {"time_format": "%H"}],
)
def test_bad_options(write, options):
    with pytest.raises(ProgrammingError, match="--time"):
        read(write(CLEAN), AIR, **options)


def test_a_misspelled_column_in_an_option_is_an_error(write):
    with pytest.raises(DataError, match='--drop names "wind"'):
        read(write(CLEAN), AIR, drop=["wind"])


def test_a_stated_decimal_mark_settles_thousands(write):
    assert read(write(EUROPEAN.replace("1023,5", "1.023")), AIR, decimal=",")[1][0][2] == 1023


def test_the_order_of_day_and_month_comes_from_the_whole_file(write):
    path = write(HEADER + "a,01/02/2024,1,N\n" * 20_000 + "a,01/13/2024,1,N\n")
    assert read(path, AIR)[1][0][1] == datetime(2024, 1, 2, tzinfo=UTC)


@pytest.mark.parametrize(
    ("environment", "option", "header", "hour"),
    [
        ({"PGTZ": "asia/tokyo", "TZ": "UTC"}, None, "ts", 1),
        ({"PGTZ": "", "TZ": "Europe/Paris"}, None, "ts", 9),
        ({"PGTZ": "UTC+3"}, None, "ts", 13),
        ({"PGTZ": "Asia/Tokyo"}, "+03:00", "ts", 7),
        ({"PGTZ": "Asia/Tokyo"}, None, "ts (GMT-08:00)", 18),
        ({}, "Asia/Tokyo", "ts (GMT-08:00)", 1),
    ],
)
def test_time_zones(write, monkeypatch, environment, option, header, hour):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert read(write(CLEAN.replace("ts", header)), AIR, timezone=option)[1][0][1].hour == hour


def test_text_stays_as_written(write):
    cells = [" x ", '"NA"', '""', '"a,""b""\n"', "'); --", '5" pipe']
    path = write(HEADER + "".join(f"a,2024-01-01,1,{cell}\n" for cell in [*cells, "NA"]))
    expected = [" x ", "NA", "", 'a,"b"\n', "'); --", '5" pipe']
    assert [row[3] for row in read(path, AIR)[1]] == [*expected, None]
    assert [row[3] for row in read(path, AIR, null=[""])[1]] == [*expected, "NA"]


def test_columns_on_one_side_only_are_noted(write):
    source, rows = read(write(CLEAN), table(station="text", ts="timestamptz"))
    assert rows == [row[:2] for row in ROWS]
    assert any('not loaded, as the table has no such column: "pm25"' in n for n in source.notes)
    source, rows = read(write(CLEAN), AIR, drop=["pm25, wd"])
    assert rows == [(*row[:2], None, None) for row in ROWS]
    assert any('NULL, as the file has no such column: "pm25", "wd"' in n for n in source.notes)


def test_an_hour_joins_the_date_only_if_the_table_has_no_place_for_it(write):
    path = write("d,day,hour\na,2024-01-01,5\n")
    assert read(path, table(d="text", day="timestamp", hour="integer"))[1][0][1].hour == 0
    source, rows = read(path, table(d="text", day="timestamp"))
    assert rows[0][1].hour == 5
    assert source.notes == [f'{path}: the time is taken from "day", "hour"']


def test_devices_from_options(write):
    path = write(gzip.compress(b"ts,pm25,wd\n2024-01-01,1,N\n"), "roof.2.csv.gz")
    assert read(path, AIR, device_from_filename=True)[0].devices == ["roof.2"]
    assert read(path, AIR, device="it's")[0].devices == ["it's"]


def test_rejects_keep_the_bad_rows_and_the_rest_load(write, tmp_path):
    bad = ['c,2024-01-01,x,"N\nE"', "c,1,2,3,4", "c,never,1,N"]
    path = write(CLEAN + "\n".join(bad))
    source, rows = read(path, AIR, rejects=tmp_path / "bad.csv")
    assert (rows, source.rejected, source.devices) == (ROWS, 3, ["a", "b"])
    with (tmp_path / "bad.csv").open(newline="") as file:
        found = [(row["line"], row["column"], row["row"]) for row in csv.DictReader(file)]
    assert found == list(zip(["5", "7", "8"], ["pm25", "", "ts"], bad, strict=True))
    with pytest.raises(ProgrammingError, match="overwrite"):
        read(path, AIR, rejects=path)


@pytest.mark.parametrize("unit", [("ns", "Asia/Tokyo"), ("ms",), ("us", "UTC")])
def test_parquet(write, unit):
    station, ts, _, wd = zip(*ROWS, strict=True)
    content = parquet(
        station=pa.array(station).dictionary_encode(),
        ts=pa.array(ts, pa.timestamp(*unit)),
        pm25=[1023.45, -2.45, None],
        wd=pa.array(wd, pa.large_string()),
    )
    assert read(write(content), AIR)[1] == ROWS
    source, rows = read(write(gzip.compress(content)))
    assert (
        described(source.schema) == "station text, ts timestamptz, pm25 double precision, wd text"
    )
    assert rows[0] == (*ROWS[0][:2], 1023.45, "N")
    with pytest.raises(DataError, match='row 1, column "pm25"'):
        read(write(content), table(station="text", ts="timestamptz", pm25="numeric(3,1)"))


def test_json_keeps_every_digit_and_flattens_objects(write):
    line = '{"device": 7, "ts": 1709546400, "a": {"b": 0.12345678901234567890123}, "ok": true%s}\n'
    for more in ("", ', "list": [1, "x"]'):
        source, (row,) = read(write(line % more))
        assert row[:4] == (7, ROWS[0][1], Decimal("0.12345678901234567890123"), True)
        assert source.schema.columns[2].name == "a_b"
    assert row[4] == '[1, "x"]'


def test_stdin(monkeypatch):
    stream = io.BytesIO(gzip.compress(SAME["month first"].encode()))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=stream))
    assert read("-")[1] == ROWS
