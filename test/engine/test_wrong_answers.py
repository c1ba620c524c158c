"""Queries that the engine once got wrong. Each is compared with the twin."""

import pytest
from engine import tables


@pytest.fixture(scope="module")
def filled(shared_world):
    tables.create(shared_world)
    return shared_world


def test_a_constant_that_an_outer_join_makes_null_is_not_counted(filled):
    filled.same(
        "SELECT count(one) FROM plain LEFT JOIN (SELECT id, 1 AS one FROM sites) s ON id = d"
    )
