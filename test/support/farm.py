"""A database of the SQL edition, with what `estate` lacks: data and columns that change."""

from datetime import UTC, datetime, timedelta

START = datetime(2024, 5, 1, tzinfo=UTC)
SOIL = """CREATE TABLE soil (
    probe varchar(8), ts timestamptz, wet real, rain integer DEFAULT 0,
    notes jsonb, depths integer[]
) WITH (device = 'probe', time = 'ts', epoch = '1 day', skipping = 'wet', corrections = 'on')"""
READINGS = """INSERT INTO soil
    SELECT probe, timestamptz '{}Z' + i * interval '5 hours', i % 17 / 4.0, {},
           jsonb_build_object('i', i), ARRAY[i, NULL]
    FROM unnest('{{north,south}}'::text[]) probe, generate_series(0, 39) i"""
# Both sides run these, in order.
PAST = [
    READINGS.format("2024-04-01", "i % 3"),
    "ALTER TABLE soil RENAME COLUMN rain TO rain_mm",
    "ALTER TABLE soil ALTER COLUMN rain_mm TYPE numeric(11,1)",
    "COMMENT ON COLUMN soil.wet IS 'by volume'",
    READINGS.format("2024-04-15", "i / 10.0"),
    "UPDATE soil SET wet = 99, ts = ts + interval '3 days' WHERE notes ->> 'i' = '7'",
    "DELETE FROM soil WHERE probe = 'south' AND notes ->> 'i' = '20'",
    "CREATE TABLE fields (id serial, probe text PRIMARY KEY, crop text CHECK (crop <> ''))",
    "INSERT INTO fields (probe, crop) VALUES ('north', 'rye'), ('south', 'oats'), ('x', 'hay')",
    "DELETE FROM fields WHERE probe = 'x'",
    "CREATE VIEW crops AS SELECT crop, max(wet) AS wet, sum(rain_mm) AS rain"
    " FROM soil JOIN fields USING (probe) GROUP BY 1",
]
CROPS = "SELECT * FROM crops ORDER BY crop"
PLANS = {
    "SELECT * FROM soil ORDER BY probe, ts, wet": "verified scan",
    "SELECT probe, count(*), max(wet), sum(rain_mm) FROM soil GROUP BY 1 ORDER BY 1": "summaries",
    "SELECT probe, ts FROM soil WHERE wet > 50 ORDER BY 1, 2": "skipping scan",
    "SELECT * FROM fields ORDER BY id": None,
    CROPS: None,
}


def fill(world):
    world.create(SOIL)
    world.conn.execute("SET bulla.reason = 'a flooded probe'")
    for statement in PAST:
        world.both(statement)


def measure(world, device, numbers):
    """Has the board `mast` record rows, which the twin gets too."""
    for n in numbers:
        row = START + timedelta(seconds=n), n / 2, n
        device.append(dict(zip(("ts", "wet", "rain_mm"), row, strict=True)))
        world.twin.execute("INSERT INTO soil VALUES ('mast', %s, %s, %s)", row)


def check(world):
    for query, plan in PLANS.items():
        assert world.same(query, plan=plan).verdict.level == "complete"
    assert world.audit().findings == []
