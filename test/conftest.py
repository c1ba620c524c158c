import signal
from pathlib import Path

import pytest

from support import EDITION
from support.clusters import second_server
from support.servers import temporary_database, temporary_server
from support.world import temporary_world

# They go first, so that no worker is left to finish one alone.
LONGEST = {"test_packaging", "test_native", "test_lying_server", "test_areas"}
# These areas test what the SQL edition refuses.
EXTENSION_AREAS = {"terms", "sampling"}

# A background job starts with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test's marker is the name of its directory."""
    for item in items:
        area = item.path.relative_to(Path(__file__).parent).parts[:-1]
        if area:
            item.add_marker(area[0])
        if EXTENSION_AREAS.intersection(area):
            item.add_marker("extension")
        if EDITION == "sql" and item.get_closest_marker("extension"):
            item.add_marker(pytest.mark.skip(reason="needs the extension"))
    items.sort(key=lambda item: item.path.stem not in LONGEST)


@pytest.fixture(scope="session")
def server():
    with temporary_server() as server:
        yield server


@pytest.fixture
def dsn(server):
    """An empty database on a server that has the extension available."""
    with temporary_database(server) as dsn:
        yield dsn


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keeps tests away from the user's own keyring, server and time zone."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BULLA_LOCAL", str(home / "local"))
        patch.setenv("BULLA_KEYS", str(home / "keys"))
        patch.setenv("BULLA_DSN", f"host={home}")
        patch.setenv("PGTZ", "UTC")
        yield


@pytest.fixture
def world(server, tmp_path, request):
    storage = request.getfixturevalue("storage") if "storage" in request.fixturenames else None
    with temporary_world(server, tmp_path / "keys", storage) as world:
        yield world


@pytest.fixture(scope="module")
def shared_world(server, tmp_path_factory):
    """One for all the tests of a file."""
    with temporary_world(server, tmp_path_factory.mktemp("keys")) as world:
        yield world


@pytest.fixture
def packed_world(server, tmp_path):
    """Its tables are packed, unless they say otherwise."""
    with temporary_world(server, tmp_path / "keys", "packed") as world:
        yield world


@pytest.fixture(
    scope="module", params=[pytest.param("rows", marks=pytest.mark.extension), "packed"]
)
def storage(request):
    """Runs a test on both kinds of table: this is the default of `world` and `each_world`."""
    return request.param


@pytest.fixture(scope="module")
def each_world(server, storage, tmp_path_factory):
    """As shared_world, once for each kind of table."""
    with temporary_world(server, tmp_path_factory.mktemp("keys"), storage) as world:
        yield world


@pytest.fixture(scope="session")
def machines(server):
    """Two more servers, for shards."""
    with second_server(server) as first, second_server(server) as second:
        yield first, second
