import json
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from pgbulla.errors import DataError, ProgrammingError
from pgbulla.model.schema import DAY, SECOND
from support.files import described, read, table


def column(cells):
    return "device,ts,v\n" + "".join(f"a,2024-01-01,{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "NA", "-20"], "integer"),
        (["1"] * 300_000 + ["1.6"], "numeric(5,1)"),
        (["123456789"], "bigint"),
        (["1" * 20], "numeric(22,0)"),
        (["1023.25", "1.5e-2"], "numeric(9,3)"),
        (["1.5", "-2.77555756156289e-17"], "double precision"),
        (["1.5", "NaN"], "double precision"),
        (["007", "12"], "text"),
        (["1", "N", "SE"], "text"),
        (["10.0.0.1"], "text"),
        (["", ""], "text"),
        (["TRUE", "false"], "boolean"),
        (["2024-01-31"], "date"),
        (["2024-01-31", "2024-01-31 10:00"], "timestamptz"),
        (["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"], "uuid"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_types(write, cells, kind):
    source, _ = read(write(column(cells)))
    assert described(source.schema) == f"device text, ts timestamptz, v {kind}"
    assert not source.rounded


def test_a_stray_word_among_numbers_is_an_error(write):
    with pytest.raises(DataError, match=r'line 4, column "v": "ERR" is not a number.*--null'):
        read(write(column(["1", "2", "ERR"])))


def test_files_pool_their_columns_and_types(write):
    first = write("Sensor ID,Time,PM2.5\n1,2024-01-01 10:00,3\n", "1.csv")
    second = write("time;pm25;sensor_id;rh\n2024-01-01 10:00;3,5;x2;40\n", "2.csv")
    source, rows = read([first, second])
    expected = "sensor_id text, time timestamptz, pm2_5 numeric(5,1), rh integer"
    assert described(source.schema) == expected
    assert [row[2:] for row in rows] == [(3, None), (3.5, 40)]


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("id,ts,wd\n1,2024-01-01,N\n2,2024-01-02,N\n", "--device-from-filename"),
        ("device,v\na,1\n", "--time"),
        ("device,start,stop\na,2024-01-01 10:00,2024-01-01 11:00\n", "--time"),
        ("device,ts,V,v\na,2024-01-01,1,2\n", "--rename"),
        ("device,ts\n", "no rows"),
    ],
)
def test_what_cannot_be_told_is_asked_for(write, content, option):
    with pytest.raises(DataError, match=option):
        read(write(content))


@pytest.mark.parametrize(
    ("step", "rows", "epoch"),
    [(10, 3000, 3600 * SECOND), (10, 5, 3600 * SECOND), (3600, 3000, 14 * DAY), (0, 5, DAY)],
)
def test_epochs_hold_a_few_hundred_rows(write, step, rows, epoch):
    times = [datetime(2024, 1, 1) + timedelta(seconds=step * n) for n in range(rows)]
    path = write("device,ts\n" + "".join(f"{name},{time}\n" for time in times for name in "ab"))
    assert read(path)[0].schema.epoch == epoch


def objects(values):
    rows = ({"device": "a", "ts": "2024-01-01", "x": {"v": value}} for value in values)
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["3.20", "3.2"], "text"),
        (["3.2", "3.25"], "text"),
        ([3.25, "3.2"], "text"),
        (["4471E2"], "text"),
        (["+4930123"], "text"),
        (["-0"], "text"),
        (["1,234"], "text"),
        (["3.11.12"], "text"),
        (["2024.1.15"], "text"),
        (["True"], "text"),
        (["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"], "text"),
        (["12", "13", "A7"], "text"),
        (["12", "-13", ""], "integer"),
        (["3.2", "-0.5", 1.5], "numeric(5,1)"),
        ([3.25, 1, "NaN"], "double precision"),
        (["2024-01-31T10:00:00Z"], "timestamptz"),
    ],
    ids=str,
)
def test_a_string_takes_a_type_only_if_nothing_is_lost(write, values, kind):
    # A list sends the lines down the slow path.
    for more in ("", '{"device": "a", "ts": "2024-01-01", "y": [1]}\n'):
        source, rows = read(write(objects(values) + more))
        assert str(source.schema.column("x_v").type) == kind
    if kind == "text":
        assert [row[2] for row in rows[:-1]] == list(map(str, values))


def test_quotes_in_csv_mark_text_unless_every_cell_has_them(write):
    assert [row[2] for row in read(write(column(['"3.20"', '"3.2"'])))[1]] == ["3.20", "3.2"]
    path = write('"device","ts","v"\n"a","2024-01-01","3.25"\n"a","2024-01-01","3"\n')
    assert described(read(path)[0].schema).endswith("v numeric(6,2)")


def test_identifiers_stay_as_written_unless_a_type_is_given(write):
    path = write(
        "device,ts,firmware,lot,app\na,2024-01-01,3.20,4471E2,3.11.12\na,2024-01-02,3.2,12,3.11.13\n"
    )
    source, rows = read(path)
    assert [row[2:] for row in rows] == [("3.20", "4471E2", "3.11.12"), ("3.2", "12", "3.11.13")]
    assert any("kept as text" in note and '"firmware"' in note for note in source.notes)
    assert read(path, type={"Firmware": "NUMERIC (3, 1)"})[1][0][2] == Decimal("3.2")
    with pytest.raises(ProgrammingError, match='--type "nope"'):
        read(path, type={"nope": "text"})


@pytest.mark.parametrize(
    ("devices", "kind"),
    [
        (["1E3", "1000"], "text"),
        (["1.0", "1"], "text"),
        (["1.10", "1.1"], "text"),
        (["+7", "7"], "text"),
        (["1 000", "1000"], "text"),
        (["10.11.12", "10.11.13"], "text"),
        (["9" * 20, "1"], "text"),
        (["12", "-13"], "bigint"),
    ],
    ids=str,
)
def test_devices_are_never_merged_or_respelled(write, devices, kind):
    path = write("device,ts\n" + "".join(f"{name},2024-01-01\n" for name in devices))
    source, _ = read(path)
    assert (source.devices, source.schema.device.type.name) == (devices, kind)


def test_a_code_is_no_device_number_of_an_existing_table(write):
    with pytest.raises(DataError, match='"12E1" is no plain number'):
        read(write("d,t\n12E1,2024-01-01\n"), table(d="bigint", t="timestamptz"))


@pytest.mark.parametrize(
    ("header", "rows", "device"),
    [
        ("name,tags.host", ["cpu,a", "cpu,b"], "tags_host"),
        ("site,station", ["n,a", "n,b", "s,c"], "station"),
        ("id,entity_id", ["1,a", "2,a"], "entity_id"),
        ("device_id,location", ["a,x", "a,y"], "device_id"),
        ("meter,host", ["1041,a", "1042,a", "1044,a"], "host"),
        ("sensor,host", ["temp,a", "temp,b", "rh,a"], None),
        ("name,unit", ["temp,a", "temp,b"], None),
        ("id,v", ["1,1", "2,1", "3,1", "4,1", "4,1"], None),
        ("sensor,v", ["0.5,1", "0.5,1"], None),
    ],
)
def test_the_device_is_clear_or_asked_for(write, header, rows, device):
    path = write(f"ts,{header}\n" + "".join(f"2024-01-01 10:00,{row}\n" for row in rows))
    if device:
        assert read(path)[0].schema.device.name == device
    else:
        with pytest.raises(DataError, match="--device-column"):
            read(path)


def test_states_among_numbers_are_kept(write):
    assert read(write(column(["1", "2", "off"])))[1][2][2] == "off"
    path = write(column(["1", "2", "heat"]))
    with pytest.raises(DataError, match="--type COLUMN=text"):
        read(path)
    assert read(path, type={"v": "text"})[1][2][2] == "heat"


def test_nan_and_words_read_as_null_are_counted_over_all_files(write):
    content = 'device,ts,v,land\na,2024-01-01,NAN,NA\na,2024-01-02,-,"NA"\na,2024-01-03,,null\n'
    paths = [write(content, name) for name in ("1.csv", "2.csv")]
    nan, text, other = read(paths)[0].notes[-3:]
    assert '2 values of "v"; --null NAN' in nan
    assert "4 values of \"land\"; --null ''" in text
    assert other.endswith('read as NULL: 2 values of "v"')
    source, rows = read(paths[0], null=["NAN", "", "-"])
    assert [row[2:] for row in rows] == [(None, "NA"), (None, "NA"), (None, "null")]
    assert not any("NaN" in note or "NULL" in note for note in source.notes)
