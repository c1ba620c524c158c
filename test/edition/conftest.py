import pytest

from support.rented import rented_server


@pytest.fixture(scope="session")
def rented():
    with rented_server() as server:
        yield server
