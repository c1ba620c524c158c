import pytest

from support.clusters import second_server


@pytest.fixture(scope="session")
def machines(server):
    """Two more servers, for shards."""
    with second_server(server) as first, second_server(server) as second:
        yield first, second
