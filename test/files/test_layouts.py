"""Ordinary files with more than a header and rows, workbooks, and files past the limits."""

import gzip
import io
from datetime import date, datetime, time
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest

from pgbulla.errors import DataError, ProgrammingError
from pgbulla.files import Options, read_files, source
from pgbulla.files import parquet as parquet_reader
from support.files import described, parquet, read, times

HEADER = "time,device,level,flow\n"
BODY = "".join(f"2023-05-1{n} 06:00,w{n % 2},{n}.5,1{n}.25\n" for n in range(3, 7))
CLEAN = HEADER + BODY
FIRST, REST = BODY.split("\n", 1)
NOTES = "#group,false,true,false\n#datatype,string,double,long\n#default,,,\n"


def european(text, delimiter):
    return text.replace(",", delimiter).replace(".", ",")


def device_first(text):
    rows = (line.split(",") for line in text.splitlines())
    return "".join(",".join([row[1], row[0], *row[2:]]) + "\n" for row in rows)


SAME = {
    "semicolons": european(CLEAN, ";"),
    "tabs": european(CLEAN, "\t"),
    "bars under a title": "Wells, north field, May\n" + european(CLEAN, "|"),
    "stray delimiters": f'{HEADER}{FIRST},, ,""\n{REST}',
    "mostly stray delimiters": HEADER + FIRST + "\n" + REST.replace("\n", ",\n"),
    "prose": CLEAN + "Printed on 2023-05-20, page 1, by, the, well, office",
    "padded prose": CLEAN + ",,,\nEnd of report,,,\n",
    "dated prose": CLEAN + "\nGenerated 2023-05-20 10:00:00\n",
    "several stray delimiters": HEADER + BODY.replace("\n", ",,\n"),
    "row count": CLEAN + "(4 rows)\n",
    "rule": CLEAN + "-------\n4 rows selected.\n\x1a",
    "totals": CLEAN + "Total,,20.0,59\nAverage,,5.0,14.75\n",
    "totals by device": device_first(CLEAN) + "Total,,20.0,59\n",
    "details": device_first(CLEAN) + "\nExported,2023-05-20 10:00\nOperator,Kim\n",
    "comment": CLEAN + "# checksum 1f3a, 4 rows\r\n",
    "second table": f"{HEADER}{FIRST}\n{HEADER}{REST}",
    "joined by cat": f"\ufeff{HEADER}{FIRST}\n\ufeff{HEADER}{REST}".replace("\n", "\r\n"),
    "titled tables": f"Week 1\n{HEADER},,m,l/s\n{FIRST}\n\nWeek 2\n{HEADER},,m,l/s\n{REST}",
    "annotated tables": f"{NOTES}{HEADER}{FIRST}\n\n{NOTES}{HEADER}{REST}",
}


@pytest.mark.parametrize("name", SAME)
def test_gives_the_rows_of_the_clean_file(write, name):
    clean, rows = read(write(CLEAN))
    found, got = read(write(SAME[name]))
    assert (described(found.schema), got) == (described(clean.schema), rows)


def test_asides_are_found_wherever_a_chunk_ends(write, monkeypatch):
    path = write(f"Well log\n{CLEAN}\n" * 12 + "End of log\nSigned, Kim\n")
    for size in range(400, 440, 7):
        monkeypatch.setattr(source, "CHUNK_BYTES", size)
        found, rows = read(path)
        assert len(rows) == 48
        assert any('footer: the line "End of log" and 1 more' in note for note in found.notes)


def test_a_header_inside_quotes_is_text(write):
    path = write(f'{HEADER}2023-05-13,a,"x\n{HEADER}y",1\n')
    assert read(path)[1][0][2] == f"x\n{HEADER}y"


def test_short_rows_keep_their_place_and_are_counted(write):
    path = write(
        'time,a,b,c\n2023-05-13,1\n2023-05-13,2,"NA",x\n2023-05-13,3,NA\n2023-05-13,4,"NA"'
    )
    found, rows = read(path, device="d")
    assert [row[2:] for row in rows] == [
        (1, None, None),
        (2, "NA", "x"),
        (3, None, None),
        (4, "NA", None),
    ]
    assert any("3 rows are short, first on line 2" in note for note in found.notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "2023-05-17 06:00,w1,7.", "line 6: the row has 3 fields.*cut off"),
        (CLEAN + "2023-05-1\n", "line 6"),
        (CLEAN + "soon,w1,7.5,1\n", 'line 6, column "time"'),
        (CLEAN + "2023-05-17 06:00,w1,7,5,1\n", "line 6: the row has 5 fields"),
        (f"{HEADER}{FIRST}\nbattery low\n{REST}", "line 3"),
        ("time,v,remark\n" + "2023-05-13,1,\n" * 3 + "2023-05-13,1,5,\n", "line 5.*4 fields"),
        ("date       time  level\n2023-05-13 06:00  3.5\n2023-05-13 07:00 13.5\n", "aligned with"),
        ("YY MM DD hh  WSPD\n23 05 13 06   3,5\n23 05 13 07  13,5\n", "aligned with"),
        ("# DML\nwell,site=n\\ 1,kind=a level=3.5,ok=t 1684000000\n", "line protocol"),
        ('well level=3i\nwell note="a b"\n', "line protocol"),
        ("w1,1684000000,3.5\nw1,1684000060,3.6\n", "found data.*--columns"),
        (
            ",".join(f"c{n}" for n in range(20_000)) + "\n" + "1," * 19_999 + "1\n",
            "over 2,000 columns",
        ),
        (gzip.compress(b"time,v" + b"," * 3_000_000 + b"\n"), "line 1: .*over 2,000 columns"),
        (parquet(**{f"c{n}": [1] for n in range(2001)}), "over 2,000 columns"),
        ("time" + ",v" * 300 + "\n2023-05-13" + ",1" * 300 + "\n", "at most 250.*--drop"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_refusals(write, content, message):
    with pytest.raises(DataError, match=message):
        read(write(content), device="d")


def test_a_table_of_another_shape_is_never_loaded_under_the_first_header(write, tmp_path):
    path = write(CLEAN + CLEAN.replace("level", "ph"))
    with pytest.raises(DataError, match="line 6: a table with another header"):
        read(path, rejects=tmp_path / "bad.csv")


def test_columns_and_encodings(write):
    rows = read(write(CLEAN))[1]
    assert read(write(BODY), columns=[HEADER.strip()])[1] == rows
    assert read(write(european(BODY, ";")), columns=["time,device", "level,flow"])[1] == rows
    assert read(write("a,b,c,d\n" + BODY), columns=[HEADER.strip()], skip=1)[1] == rows
    with pytest.raises(DataError, match="--skip"):
        read(write(CLEAN), columns=[HEADER.strip()])
    with pytest.raises(DataError, match="names 5 columns"):
        read(write(BODY), columns=["time,device,a,b,c"])
    for encoding in ("utf-16", "utf-16-be", "shift_jis", "cp1251"):
        content = gzip.compress(CLEAN.replace("w1", "Ж").encode(encoding))
        assert read(write(content), encoding=encoding)[0].devices == ["Ж", "w0"]
    with pytest.raises(DataError, match="not utf-16 text"):
        read(write(CLEAN.encode("utf-16")[:-1]), encoding="utf-16")
    for encoding in ("klingon", "zlib"):
        with pytest.raises(ProgrammingError, match="--encoding"):
            Options(encoding=encoding)


def workbook(**sheets):
    book, sink = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(sink)
    return sink.getvalue()


SHEET = [
    ["Wells, May"],
    [],
    ["Date", "Time", "Station", "Level\n(m)", "Lot", "Remark", "Checked", "OK"],
    [date(2023, 5, 13), time(6, 30), "007", 3.5, "1.10", 'a,"b"\nc', date(2023, 1, 2), True],
    [datetime(2023, 5, 14), time(18), "007", "#N/A", "1.1", "NA"],
    ["Total", None, None, 3.5],
]


def test_a_workbook(write):
    found, rows = read(write(workbook(log=SHEET)))
    assert described(found.schema) == (
        "station text, time timestamptz, level_m numeric(5,1), lot text, remark text,"
        " checked date, ok boolean"
    )
    assert times(rows) == ["2023-05-13 06:30:00", "2023-05-14 18:00:00"]
    assert [row[2:] for row in rows] == [
        (Decimal("3.5"), "1.10", 'a,"b"\nc', date(2023, 1, 2), True),
        (None, "1.1", "NA", None, None),
    ]
    two = write(workbook(about=[["Read me"]], log=SHEET))
    assert read(two, sheet="LOG")[1] == rows
    with pytest.raises(DataError, match=r'--sheet .*"about", "log"'):
        read(two)


@pytest.mark.parametrize(
    ("level", "message"),
    [("=1+1", "formula in D5 has no saved value"), ("#DIV/0!", "row 5, column")],
)
def test_a_workbook_cell_without_a_value(write, level, message):
    rows = [*SHEET[:4], [*SHEET[3][:3], level], SHEET[3]]
    with pytest.raises(DataError, match=message):
        read(write(workbook(log=rows)))


def test_int96_is_utc_in_any_year(write):
    stamps = pa.array([datetime(1500, 1, 1), datetime(9999, 12, 31, 23)], pa.timestamp("us"))
    columns = {"time": stamps, "life": pa.StructArray.from_arrays([stamps], ["end"])}
    path = write(parquet({"use_deprecated_int96_timestamps": True}, **columns))
    rows = read(path, device="d", timezone="Asia/Seoul")[1]
    assert times(rows) == times(rows, 2) == ["1500-01-01 00:00:00", "9999-12-31 23:00:00"]


@pytest.mark.parametrize("stored", ["dictionary", "typed dictionary", "plain", "delta"])
def test_parquet_chunks_are_bounded_by_what_they_decode_to(write, monkeypatch, stored):
    monkeypatch.setattr(source, "CHUNK_BYTES", 100_000)
    sizes, chunks = [], parquet_reader.Parquet.chunks

    def measured(self, size):
        for chunk in chunks(self, size):
            sizes.append(chunk.columns["v"].nbytes)
            yield chunk

    monkeypatch.setattr(parquet_reader.Parquet, "chunks", measured)
    cells = pa.array(["x"] + ["y" * 20_000] * 59)
    settings = {"use_dictionary": "dictionary" in stored}
    if stored == "delta":
        settings["column_encoding"] = {"v": "DELTA_BYTE_ARRAY"}
    cells = cells.dictionary_encode() if "typed" in stored else cells
    path = write(parquet(settings, time=[datetime(2023, 5, 13)] * 60, v=cells))
    with read_files([path], Options(device="d")) as found:
        assert found.rows == 60
    assert max(sizes) < 200_000


def test_a_file_with_only_a_header_still_has_its_columns(write):
    schema = read(write(CLEAN))[0].schema
    assert read(write(HEADER), schema, drop=["flow"])[1] == []
    with pytest.raises(DataError, match=r"in\.csv: there are no rows"):
        read(write(HEADER))
