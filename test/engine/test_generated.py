"""A short stretch of the grammar's queries. compare.py runs any number."""

import os
import re
import threading
from contextlib import closing, suppress
from itertools import takewhile
from unittest import mock

import psycopg
import pytest
from engine import requests, tables
from engine.compare import Comparison
from engine.grammar import generate
from engine.served import Served

from pgbulla.postgres import module
from pgbulla.postgres.private import PrivateServer
from pgbulla.query.plan import scope
from pgbulla.query.plan.parameters import Parameters
from pgbulla.serve.service import Options, serving
from support import with_extension
from support.sanitizers import SANITIZE, preloaded

PLANS = {"verified scan", "skipping scan", "summaries", "freshness proof"}
PLANS |= with_extension({"rows by terms", "groups by terms", "top rows by terms"}, set())


@pytest.fixture(scope="module")
def filled(shared_world):
    tables.create(shared_world)
    return shared_world


@pytest.fixture
def comparison(filled):
    with closing(Comparison(filled)) as comparison:
        yield comparison


def test_every_plan_gives_the_twins_answers(comparison):
    assert not "\n".join(comparison.differences(range(240)))
    # The rarest plan needs a LIMIT on one table with terms.
    ranked = r"FROM (termed|worded) t1 ORDER BY .* LIMIT"
    seeds = (seed for seed in range(240, 20_000) if re.search(ranked, generate(seed)[0].sql))
    wanted = takewhile(lambda _: not comparison.plans.keys() >= PLANS, seeds)
    assert not "\n".join(comparison.differences(wanted))
    assert comparison.plans.keys() >= PLANS
    assert comparison.outcomes["same"] > 120


def test_a_window_that_is_a_microsecond_short_is_noticed(comparison, monkeypatch):
    honest = scope._compared
    monkeypatch.setattr(scope, "_compared", lambda sign, *ends: honest(sign[0], *ends))
    seeds = (seed for seed in range(2000) if re.search(r"ts [<>]= '", generate(seed)[0].sql))
    assert any(comparison.differences(seeds))


@pytest.fixture
def sanitized(monkeypatch):
    """What a sanitizer finds ends the backend, and so is a difference."""
    flags, start, mapped = [*module.flags(), "-O1", *SANITIZE], PrivateServer.start, []
    with preloaded() as variables:

        def start_sanitized(server, wrapper):
            mapped.append(b"__asan_report" in wrapper.read_bytes())
            with mock.patch.dict(os.environ, variables):
                start(server, wrapper)

        monkeypatch.setattr(module, "flags", lambda: flags)
        monkeypatch.setattr(PrivateServer, "start", start_sanitized)
        yield
    assert mapped and all(mapped)


def test_the_wrapper_under_sanitizers(comparison, sanitized):
    assert not "\n".join(comparison.differences(range(400, 500)))


def test_clients_of_bulla_serve_under_sanitizers(filled, sanitized):
    with serving(filled.dsn, filled.keys, Options(ordinary_tables=["sites"])) as service:
        threading.Thread(target=run_until_closed, args=[service], daemon=True).start()
        with closing(Served(filled, service.cluster.dsn)) as comparison:
            assert not "\n".join(comparison.differences(range(500, 600)))
    assert comparison.outcomes["same"] > 40 and len(comparison.plans) > 3


def run_until_closed(service):
    with suppress(OSError, psycopg.OperationalError):
        service.run()


def test_requests_do_not_follow_from_payloads(filled):
    requests.create_doubles(filled)
    assert not "\n".join(requests.leaks(filled.conn, range(100)))
    with mock.patch.object(Parameters, "is_secret", return_value=False):
        assert any(requests.leaks(filled.conn, range(2000)))


def test_a_constant_that_an_outer_join_makes_null_is_not_counted(filled):
    filled.same(
        "SELECT count(one) FROM plain LEFT JOIN (SELECT id, 1 AS one FROM sites) s ON id = d"
    )
