"""Roles with few rights, PgBouncer, and odd names."""

from contextlib import closing

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Identifier

from support import estate, sampling, weather, with_extension
from support.broker import temporary_broker
from support.clusters import pgbouncer
from support.gateway import running_gateway
from support.world import World

ROLES = "the owner", 'a "reader"', "loader", "gateway"


@pytest.fixture
def as_role(server, dsn):
    """All that a superuser does is here."""
    with psycopg.connect(dsn, autocommit=True) as admin:
        roles = SQL(", ").join(map(Identifier, ROLES))
        for role in ROLES:
            admin.execute(SQL("CREATE ROLE {} LOGIN").format(Identifier(role)))
        admin.execute(
            f'CREATE EXTENSION bulla; GRANT CREATE ON DATABASE {admin.info.dbname} TO "the owner";'
            'GRANT CREATE ON SCHEMA public TO "the owner"'
        )
        yield lambda role: make_conninfo(dsn, user=role)
        admin.execute(SQL("DROP OWNED BY {0} CASCADE; DROP ROLE {0}").format(roles))


def refused(dsn, *statements):
    with psycopg.connect(dsn, autocommit=True) as connection:
        for statement in statements:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)


@pytest.mark.extension
def test_each_role_can_do_its_work_and_no_more(as_role, tmp_path):
    destructive = (
        *("UPDATE air SET seq = 0", "DELETE FROM air", "TRUNCATE air"),
        *("DELETE FROM bulla_data.seals_1", "DELETE FROM bulla_data.nodes_1"),
        "INSERT INTO bulla_data.manifest VALUES (99, '')",
        "SELECT bulla.enrol('air', 0, 's0', '')",
        "SELECT bulla.drop_table('air')",
        "SELECT bulla.drop_term('air', 1)",
        *("DELETE FROM bulla_data.packs_4", "UPDATE bulla_data.packs_4 SET rows = 0"),
        "TABLE private",
    )
    with closing(World(as_role("the owner"), tmp_path / "keys")) as owner:
        estate.fill(owner)
        sampling.create(owner, "private", "signing = 'dtc'")
        for table in (*estate.TABLES, "dense"):
            owner.raw.execute(
                "SELECT bulla.grant_reader(%(t)s, quote_ident(%(r)s)::regrole),"
                " bulla.grant_loader(%(t)s, 'loader')",
                {"t": table, "r": ROLES[1]},
            )
        owner.raw.execute(
            "SELECT bulla.grant_gateway('air', 'gateway'); GRANT USAGE ON SCHEMA twin TO PUBLIC;"
            "GRANT ALL ON ALL TABLES IN SCHEMA twin TO PUBLIC"
        )
        owner.conn.execute("ALTER TABLE air SET (ordered = 'pm, big')")
        with estate.visit(as_role("loader"), owner.keys) as loader:
            loader.insert("air", weather.rows(20, seed=2))
            sampling.fill(loader, "thin", "ab", 50, 30, 200, "1 day")
            sampling.fill(loader, "dense", "ab", 50, 30, 200, "2 days")
            refused(loader.dsn, *destructive)
        with (
            temporary_broker() as broker,
            running_gateway(as_role("gateway"), "--mqtt", broker.url),
            estate.board(owner, broker, tmp_path, "board") as device,
        ):
            estate.measure(owner, device, "board", range(5))
            device.flush()
            refused(as_role("gateway"), *destructive, "TABLE stars", "TABLE bulla_data.packs_4")
        assert owner.bulla("maintain", "air").status == 0
        with estate.visit(as_role(ROLES[1]), owner.keys) as reader:
            refused(reader.dsn, *destructive, "INSERT INTO air VALUES ('s0', 0, now(), '')")
            owner.conn.execute("DROP TABLE private")
            estate.check(reader)
            assert reader.bulla("loads").status == 0
            reader.same("SELECT max(big) FROM air WHERE wd = 'N'", verify="authentic")
            assert len(reader.raw.execute("TABLE air_latest").fetchall()) == 4


def test_behind_pgbouncer(dsn, tmp_path):
    with pgbouncer(dsn) as pooled, closing(World(pooled, tmp_path / "keys")) as world:
        world.twin.close()
        world.twin = psycopg.connect(dsn, autocommit=True, options="-c search_path=twin")
        estate.fill(world)
        if world.edition == "extension":
            world.conn.execute("ALTER TABLE air SET (ordered = 'pm, big')")
        world.raw.execute("CREATE TABLE plain AS SELECT 1 AS one")
        world.same("SELECT count(*) FROM air, public.plain")
        estate.check(world)


@pytest.mark.parametrize("name", ["x'; DROP TABLE y; --", '%s "%I" $sql$ {0} \\', "空气 .é"])
def test_odd_names_stay_text(shared_world, tmp_path, name):
    world, quoted = shared_world, Identifier(name).as_string()
    column = Identifier(f"{name} v").as_string()
    options = SQL(
        "device = {0}, time = 'ts'" + with_extension(", ordered = {1}, summable = {1}")
    ).format(name, column)
    world.create(
        f"CREATE TABLE {quoted} ({quoted} text, ts timestamptz, {column} integer)"
        f" WITH ({options.as_string()})"
    )
    for n in range(2):
        row = SQL("({}, '2024-01-01', {})").format(name + "," * n, n)
        world.both(f"INSERT INTO {quoted} VALUES {row.as_string()}")
    query = (
        f"SELECT {quoted}, sum({column}) FROM {quoted} WHERE {column} >= 0 GROUP BY 1 ORDER BY 1"
    )
    world.same(query, plan=with_extension("groups by terms", None), verify="authentic")
    exported = world.bulla("sql", f"SELECT * FROM {quoted} ORDER BY 1", "--format", "csv").out
    assert exported == world.twin_csv(f"SELECT * FROM {quoted} ORDER BY 1")
    (tmp_path / "more.csv").write_text(exported.replace("2024-", "2025-"))
    assert world.bulla("load", name, tmp_path / "more.csv").status == 0
    world.raw.execute("SELECT bulla.grant_loader(%s, 'pg_monitor')", [name])
    latest = world.raw.execute(f"SELECT device FROM {Identifier(name + '_latest').as_string()}")
    assert sorted(latest) == [(name,), (name + ",",)]
    report = world.audit()
    assert (report.records, report.findings) == (4, [])
    world.conn.execute(f"DROP TABLE {quoted}")
