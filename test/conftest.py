from pathlib import Path

import pytest

from support.servers import temporary_database, temporary_server


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test's marker is the name of its directory."""
    for item in items:
        area = item.path.relative_to(Path(__file__).parent).parts[:-1]
        if area:
            item.add_marker(area[0])


@pytest.fixture(scope="session")
def server():
    with temporary_server() as server:
        yield server


@pytest.fixture
def dsn(server):
    """An empty database on a server that has the extension available."""
    with temporary_database(server) as dsn:
        yield dsn
