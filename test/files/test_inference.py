from datetime import datetime, timedelta

import pytest

from pgbulla.errors import DataError
from pgbulla.model.schema import DAY, SECOND
from support.files import described, read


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
