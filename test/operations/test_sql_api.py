"""Which SQL functions are for users, and that naming ids and fields costs the provers nothing."""

import re

import psycopg
import pytest

from pgbulla.server import editions
from support import EDITION, ROOT, releases
from support.servers import temporary_database

# What the manual of 0.1.0 offered.
PROMISED = """
    accept apply_budget check_record check_sample distribute elgamal_expand elgamal_sum
    grant_gateway grant_loader grant_reader kept_ids node_id order_node order_place order_rebuild
    padded_sum paillier_sum peak_ids place_device prove_block prove_bundles prove_epochs prove_heads
    prove_latest prove_nodes prove_parts prove_records prove_runs read_nodes read_seal row_set
    sample sample_level setup unpack
"""
FUNCTIONS = """
    SELECT proname, obj_description(oid, 'pg_proc'),
           pg_get_function_arguments(oid) || ' -> ' || pg_get_function_result(oid)
    FROM pg_proc WHERE pronamespace = 'bulla'::regnamespace
"""


@pytest.fixture(scope="module")
def database(server):
    with temporary_database(server) as dsn, psycopg.connect(dsn) as connection:
        connection.execute(editions.script(EDITION))
        yield connection


def public(connection):
    found = connection.execute(FUNCTIONS)
    return {
        (name, shape) for name, about, shape in found if not str(about).startswith("internal: ")
    }


@pytest.mark.extension
def test_a_function_is_in_the_manual_or_marked_internal(database):
    pages = [page for page in (ROOT / "docs").rglob("*.md") if page.name != "development.md"]
    manual = "".join(page.read_text() for page in pages)
    offered = {name for name, _ in public(database)}
    internal = {name for name, *_ in database.execute(FUNCTIONS)} - offered
    assert offered - set(re.findall(r"(?:\bbulla\.|`)(\w+)\(", manual)) == set()
    assert internal & set(re.findall(r"\bbulla\.(\w+)", manual)) == set()


@pytest.mark.extension
def test_what_the_first_manual_offered_stays(database, dsn):
    releases.install(dsn, "0.1.0")
    with psycopg.connect(dsn) as old:
        promised = {(name, shape) for name, shape in public(old) if name in PROMISED.split()}
    assert len(promised) == len(PROMISED.split())
    assert promised - public(database) == set()


def test_the_parts_of_ids_and_seals_are_inlined(database):
    accessors = database.execute(
        "SELECT proname, proargnames[1] FROM pg_proc WHERE pronamespace = 'bulla'::regnamespace"
        " AND proname ~ '^(node|seal|bundle)_' AND proargnames IN ('{id}', '{seal}', '{bundle}')"
    ).fetchall()
    assert len(accessors) >= 14
    database.execute("CREATE TEMPORARY TABLE given (id bigint, seal bytea, bundle bytea)")
    calls = ", ".join(f"bulla.{name}({argument})" for name, argument in accessors)
    plan = database.execute(f"EXPLAIN VERBOSE SELECT {calls} FROM given").fetchall()
    assert "bulla." not in str(plan)


@pytest.mark.parametrize(
    ("device", "epoch", "height"), [(0, 1, 1), (7, 23, 3), (2**24, 2**31 - 1, 31)]
)
def test_an_id_comes_apart_and_leads_to_its_children_and_back(database, device, epoch, height):
    def id_of(*parts):
        query = "SELECT bulla.node_id(%s::integer, %s::bigint, %s::integer)"
        return database.execute(query, parts).fetchone()[0]

    node = id_of(device, epoch, height)
    children = [id_of(device, epoch - back, height - 1) for back in (2 ** (height - 1), 0)]
    assert database.execute(
        "SELECT bulla.node_device(id), bulla.node_epoch(id), bulla.node_height(id),"
        " lower(bulla.node_epochs(id)), bulla.node_children(id),"
        " ARRAY(SELECT bulla.node_parent(unnest(bulla.node_children(id))))"
        " FROM (SELECT %s::bigint AS id) given",
        [node],
    ).fetchone() == (device, epoch, height, epoch + 1 - 2**height, children, [node, node])
