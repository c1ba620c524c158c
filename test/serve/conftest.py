import pytest

from support.serving import serving
from support.world import temporary_world

READINGS = """
    SELECT d, timestamptz '2024-03-01 00:00Z' + i * interval '6 min', (i * 37 + d * 11) % 100,
           ((i * 7 + d) % 50) / 4.0
    FROM generate_series(1, 4) d, generate_series(0, 239) i
"""


@pytest.fixture(scope="package")
def served(server, tmp_path_factory):
    """With no cache, since tests change the server. Its table `m` must stay as it is."""
    with temporary_world(server, tmp_path_factory.mktemp("keys")) as world:
        world.create(
            "CREATE TABLE m (d int, ts timestamptz, v int, f float8)"
            " WITH (device = 'd', time = 'ts')"
        )
        world.both(f"INSERT INTO m {READINGS}")
        world.raw.execute("CREATE TABLE sites AS SELECT 1 AS id, 'roof' AS name")
        with serving(world, "--cache", "0") as served:
            yield served


@pytest.fixture
def client(served):
    with served.connect() as client:
        yield client


@pytest.fixture
def table(served):
    """A table `t` of one row, for one test. Gives a function that adds a row."""
    world, hours = served.world, iter(range(24))
    world.conn.execute(
        "CREATE TABLE t (d text, ts timestamptz, v int) WITH (device = 'd', time = 'ts')"
    )

    def add(device="a"):
        row = [device, f"2024-03-01 {next(hours)}:00Z"]
        world.conn.execute("INSERT INTO t (d, ts, v) VALUES (%s, %s, 1)", row)

    add()
    yield add
    world.conn.execute("DROP TABLE IF EXISTS t")
