"""SQLAlchemy and pandas, the shell, bulla sql --into and bulla status, on one set of tables."""

import datetime as dt
import json
import os
import stat
import time
from contextlib import closing, contextmanager

import pandas
import pexpect
import psycopg
import pytest
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import pgbulla
from pgbulla.owner import admin
from support import weather, with_extension
from support.clusters import second_server
from support.manual import following
from support.tampering import holders, tamper
from support.world import BULLA, printed

ODD = 'it\'s "100%"; odd'
FLIP = "UPDATE air SET payload = set_byte(payload, 3, get_byte(payload, 3) # 1) WHERE seq = 7"
ALL = "SELECT * FROM air ORDER BY ts"


@pytest.fixture(scope="module")
def world(shared_world):
    weather.fill(
        shared_world, 90, with_extension("equality = 'wd', ordered = 'n', summable = 'pm'")
    )
    shared_world.create(
        "CREATE TABLE log (id int, ts timestamp, v numeric(4,1)) WITH (device = 'id', time = 'ts')"
    )
    return shared_world


@contextmanager
def tampered(world):
    records = holders(world.raw, "air")[0]
    world.raw.execute(f"CREATE TEMP TABLE honest AS TABLE {records}")
    tamper(world.raw, FLIP)
    try:
        yield
    finally:
        world.raw.execute(
            f"DELETE FROM {records}; INSERT INTO {records} TABLE honest; DROP TABLE honest"
        )


def url(scheme, dsn, **options):
    return sa.URL.create(scheme, query=conninfo_to_dict(dsn) | options)


@pytest.fixture(scope="module")
def engine(world):
    address = url("bulla", world.dsn, keys=str(world.keys), cache="0")
    engine = sa.create_engine(address, pool_pre_ping=True)
    yield engine
    engine.dispose()


@pytest.fixture(scope="module")
def twin(world):
    settings = "-c search_path=twin -c TimeZone=UTC"
    engine = sa.create_engine(url("postgresql+psycopg", world.dsn, options=settings))
    yield engine
    engine.dispose()


class TestSQLAlchemy:
    @pytest.mark.parametrize(
        ("query", "params"),
        [
            ("air", None),
            ("log", None),
            (ALL, None),
            ("SELECT station, avg(pm) FROM air WHERE wd LIKE 'N%%' GROUP BY 1 ORDER BY 1", None),
            ("SELECT ts, n % 3 AS n FROM air WHERE station = :s ORDER BY ts", {"s": "s1"}),
        ],
    )
    def test_pandas_reads_what_it_reads_from_postgresql(self, engine, twin, query, params):
        query = sa.text(query) if params else query
        ours, theirs = (pandas.read_sql(query, e, params=params) for e in (engine, twin))
        if query == "air":
            ours = ours.sort_values("ts", ignore_index=True)
        pandas.testing.assert_frame_equal(ours, theirs)

    def test_reflection_is_the_manifests_not_the_servers(self, engine, twin):
        def reflected(engine):
            (metadata := sa.MetaData()).reflect(engine)
            return {
                name: [(c.name, repr(c.type), c.nullable) for c in table.columns]
                for name, table in metadata.tables.items()
            }

        ours, theirs = reflected(engine), reflected(twin)
        assert ours.keys() == theirs.keys() == {"air", "log"}
        assert ours["air"][2:] == theirs["air"][2:]
        assert [column[:2] for column in ours["log"]] == [column[:2] for column in theirs["log"]]
        inspector = sa.inspect(engine)
        assert inspector.get_table_names() == ["air", "log"]
        assert inspector.get_view_names() == inspector.get_indexes("air") == []
        assert not inspector.has_table("manifest", "bulla_data")
        with pytest.raises(sa.exc.NoSuchTableError):
            inspector.get_columns("air_latest")

    def test_expressions_keep_the_fast_plans_and_the_verdict(self, engine, twin):
        air = sa.Table("air", sa.MetaData(), autoload_with=engine)
        mean = sa.select(sa.func.avg(air.c.pm)).where(
            air.c.station == "s1", air.c.ts >= weather.START
        )
        north = sa.select(air.c.note).where(air.c.wd == "N").order_by(air.c.note)
        with engine.connect() as ours, twin.connect() as theirs:
            result = ours.execute(mean)
            assert result.all() == theirs.execute(mean).all()
            [table] = result.context.verdict.tables
            assert (table.plan, list(table.devices)) == ("summaries", ["s1"])
            frame = pandas.read_sql(north.execution_options(bulla_verify="authentic"), ours)
            assert list(frame["note"]) == theirs.scalars(north).all() != []
            assert ours.info["verdict"].level == with_extension("authentic", "complete")
            with pytest.raises(sa.exc.DatabaseError) as caught:
                ours.execute(mean, execution_options={"bulla_max_staleness": "1 microsecond"})
            assert isinstance(caught.value.orig, pgbulla.StaleError)
            assert ours.info["verdict"] is None

    def test_a_lying_server_gives_no_frame(self, world, engine):
        with tampered(world), pytest.raises(Exception, match="altered: table 'air'"):
            pandas.read_sql("air", engine)

    def test_pandas_appends_and_never_drops(self, engine):
        frame = pandas.DataFrame(
            {"id": [1, 2], "ts": [dt.datetime(2024, 1, 1)] * 2, "v": [1.5, None]}
        )
        with engine.connect() as connection:
            frame.to_sql("log", connection, if_exists="append", index=False)
            connection.execute(sa.text("INSERT INTO log VALUES (1, now(), 9)"))
            connection.rollback()
        with pytest.raises(sa.exc.CompileError, match="DROP TABLE"):
            frame.to_sql("log", engine, if_exists="replace")
        pandas.testing.assert_frame_equal(pandas.read_sql("log", engine), frame)

    def test_the_pool_replaces_a_lost_connection(self, world, engine):
        with engine.connect() as connection:
            server = connection.connection.driver_connection.executor.session.server
        world.raw.execute(
            "SELECT pg_terminate_backend(%s, 60000)", [server.connection.info.backend_pid]
        )
        assert pandas.read_sql("SELECT count(*) FROM air", engine)["count"][0] == 90

    def test_a_bare_url_is_the_environments_server(self, world, monkeypatch):
        monkeypatch.setenv("BULLA_DSN", world.dsn)
        monkeypatch.setenv("BULLA_KEYS", str(world.keys))
        engine = sa.create_engine("bulla://?verify=authentic", poolclass=sa.NullPool)
        assert sa.inspect(engine).has_table("air")


class Terminal:
    def __init__(self, world, history):
        variables = {"BULLA_HISTORY": str(history), "TERM": "dumb", "INPUTRC": os.devnull}
        self.child = pexpect.spawn(
            BULLA, ["sql"], env=world.environment | variables, encoding="utf-8", timeout=300,
            dimensions=(50, 400),
        )  # fmt: skip
        self.child.expect_exact("bulla=> ")

    def type(self, line, prompt="bulla=> "):
        """Returns what is shown before the next prompt."""
        self.child.sendline(line)
        self.child.expect_exact(f"\n{prompt}")
        return self.child.before.replace("\r", "")

    def end(self):
        self.child.expect(pexpect.EOF)
        self.close()
        return self.child.exitstatus

    def close(self):
        self.child.close(force=True)


class TestShell:
    @pytest.fixture(scope="class")
    @staticmethod
    def shell(world, tmp_path_factory):
        with closing(Terminal(world, tmp_path_factory.mktemp("shell") / "history")) as shell:
            yield shell

    def test_a_statement_ends_at_a_semicolon_outside_quotes(self, shell):
        for line in ("SELECT count(*), 'a;", r"\q' AS text -- ;", "FROM air; /* ;"):
            shell.type(line, "bulla-> ")
        shown = shell.type("*/")
        assert r"90 | a;\n\q" in shown
        assert "verdict: complete: air by summaries, 3 devices" in shown

    def test_describing(self, shell):
        assert " air  | station | ts" in shell.type(r"\d")
        rows = [
            [cell.strip() for cell in line.split("|")] for line in shell.type(r"\d AIR").split("\n")
        ]
        assert ["pm", "numeric(6,1)", "", "encrypted", with_extension("padded")] in rows
        assert ["big", "bigint not null", "", "encrypted", ""] in rows
        assert "no Bulla table nowhere" in shell.type(r"\d nowhere")
        assert "invalid command" in shell.type(r"\nonsense")

    def test_timing(self, shell):
        assert "Timing is on" in shell.type(r"\timing")
        assert float(shell.type("SELECT pg_sleep(0.05);").split("Time: ")[1].split()[0]) >= 50
        shell.type(r"\timing off")
        assert "Time:" not in shell.type("SELECT 1;")

    def test_tab_completes_names(self, shell):
        assert " s0" in shell.type("SELECT min(stat\t) FROM air;")

    def test_errors_and_ctrl_c_leave_it_usable(self, shell):
        assert 'error: column "nothing" does not exist' in shell.type("SELECT nothing FROM air;")
        shell.child.sendline("SELECT 1; SELECT pg_sleep(1000) FROM air;")
        shell.child.expect_exact("no table read")
        time.sleep(0.5)
        shell.child.sendintr()
        shell.child.expect(r"cancelled\s+bulla=> ")
        shell.type("SELECT unfinished", "bulla-> ")
        shell.type(r"\r")
        assert "90" in shell.type("SELECT count(*) FROM air;")

    def test_a_failed_check_shows_no_row_and_sets_the_exit_status(self, world, tmp_path):
        with closing(Terminal(world, tmp_path / "history")) as shell:
            with tampered(world):
                shown = shell.type("SELECT note FROM air;")
            assert "verification failed: altered" in shown
            assert "note 0" not in shown
            shell.child.sendline(r"\q")
            assert shell.end() == 3

    def test_history_is_private_and_outlasts_the_shell(self, world, tmp_path):
        history, count = tmp_path / "history", "SELECT count(*) FROM log WHERE id = 7"
        with closing(Terminal(world, history)) as shell:
            assert stat.S_IMODE(history.stat().st_mode) == 0o600
            shell.type("INSERT INTO log VALUES (7, now(), 1);")
            shell.type("SELECT 6 -- times", "bulla-> ")
            shell.type("* 7 AS answer;")
            shell.type(" BEGIN;", "bulla=*> ")
            shell.type(" INSERT INTO log VALUES (7, now(), 123.4);", "bulla=*> ")
            shell.child.sendeof()
            assert shell.end() == 0
        assert world.conn.execute(count).fetchone() == (1,)
        assert "123.4" not in history.read_text()
        history.chmod(0o644)
        with closing(Terminal(world, history)) as shell:
            assert stat.S_IMODE(history.stat().st_mode) == 0o600
            assert " 42\n" in shell.type("\x1b[A")


@pytest.fixture(scope="module")
def trusted(server):
    """A second cluster, in which the extension is not created."""
    with second_server(server) as own, psycopg.connect(own.dsn, autocommit=True) as connection:
        connection.execute("SET TimeZone = UTC")
        yield connection


class TestInto:
    @pytest.fixture
    def into(self, world, trusted):
        def into(query, table, *options, dsn=trusted.info.dsn):
            return world.bulla("sql", query, "--into", dsn, "--table", table, *options)

        return into

    @staticmethod
    def absent(connection, name):
        return connection.execute("SELECT to_regclass(%s) IS NULL", [name]).fetchone()[0]

    def test_values_types_and_names_are_kept(self, world, trusted, into):
        query = (
            "SELECT *, ARRAY[n] AS \"a%b\", interval '-1 day 2 hours' AS gap, E'\\t\\\\N\\n' AS odd"
            " FROM air ORDER BY ts"
        )
        trusted.execute("CREATE SCHEMA dash")
        ran = into(query, ODD, "--schema", "dash")
        assert (ran.status, ran.out) == (0, "")
        assert "wrote 90 rows" in ran.err
        name = psycopg.sql.Identifier("dash", ODD).as_string()
        ours, theirs = trusted.execute(f"TABLE {name} ORDER BY ts"), world.twin.execute(query)
        assert printed(ours) == printed(theirs)
        assert [c.type_display for c in ours.description] == [
            c.type_display for c in theirs.description
        ]
        [comment] = trusted.execute("SELECT obj_description(%s::regclass)", [name]).fetchone()
        assert "complete: air by" in comment

    def test_a_refresh_is_all_or_nothing(self, world, trusted, into):
        sums = "SELECT station, sum(pm) FROM air WHERE station < '{}' GROUP BY 1".format
        assert into(sums("s1"), "sums").status == 0
        trusted.execute("CREATE VIEW panel AS SELECT * FROM sums ORDER BY 1")
        assert into(sums("s9"), "sums").status == 0
        expected = world.twin.execute(sums("s9") + " ORDER BY 1").fetchall()
        assert trusted.execute("TABLE panel").fetchall() == expected
        late = "SELECT 's', 1.0 / (9000 - i) FROM generate_series(1, 9000) i"
        ran = into(f"SELECT * FROM ({late}) late(station, sum)", "sums")
        assert (ran.status, ran.err) == (1, "bulla: division by zero\n")
        assert "other columns" in into("SELECT 1", "sums").err
        assert trusted.execute("TABLE panel").fetchall() == expected

    def test_another_table_is_never_overwritten(self, trusted, into):
        trusted.execute("CREATE TABLE mine AS SELECT 1 AS n")
        assert "Bulla did not write it" in into("SELECT 2 AS n", "mine").err
        assert trusted.execute("TABLE mine").fetchall() == [(1,)]

    def test_nothing_is_written_unless_verified(self, world, trusted, into):
        with tampered(world):
            assert into(ALL, "never").status == 3
        world.raw.execute("CREATE TABLE plain AS SELECT 's0' AS station")
        assert "unless verified" in into("SELECT n FROM air NATURAL JOIN plain", "never").err
        assert into(ALL, "never", "--verify", "none").status == 2
        assert into(ALL, "never", dsn="").status == 2
        assert into("DROP TABLE air", "never").status == 2
        assert self.absent(trusted, "never")

    def test_the_untrusted_server_is_refused(self, world, trusted, into, server, tmp_path):
        socket = conninfo_to_dict(world.dsn)["host"] + "/.s.PGSQL.5432"
        (tmp_path / ".s.PGSQL.6000").symlink_to(socket)
        disguised = make_conninfo(server.dsn, host=str(tmp_path), port=6000)
        trusted.execute("CREATE SCHEMA bulla_data")
        for dsn, reason in [
            (world.dsn, "same address"),
            (server.dsn, "same address"),
            (disguised, "at another address"),
            (trusted.info.dsn, "holds Bulla tables"),
        ]:
            ran = into(ALL, "never", dsn=dsn)
            assert ran.status == 1
            assert reason in ran.err
            with psycopg.connect(dsn) as connection:
                assert self.absent(connection, "never")
        trusted.execute("DROP SCHEMA bulla_data")


class TestStatus:
    def test_figures_are_the_twins_and_sizes_the_servers(self, world):
        [report] = json.loads(world.bulla("status", "air", "--format", "json").out)
        devices = report["checked"]["devices"]
        assert [
            (d["name"], d["records"], dt.datetime.fromisoformat(d["newest_record"]))
            for d in devices
        ] == world.twin.execute(
            "SELECT station, count(*), max(ts) FROM air GROUP BY 1 ORDER BY 1"
        ).fetchall()
        assert all(0 <= device["age_seconds"] < 3600 for device in devices)
        terms = {term["scheme"]: term["columns"] for term in report["checked"]["terms"]}
        assert terms == with_extension({"equality": ["wd"], "ordered": ["n"], "padded": ["pm"]}, {})
        [size] = world.raw.execute("SELECT pg_relation_size('air')").fetchone()
        assert report["unverified"]["record_bytes"] > size > 0
        assert report["unverified"]["other_bytes"] > 0
        shown = world.bulla("status").out
        assert "checked: 3 devices sealed 90 records" in shown
        assert shown.count("on the server's word") == 2

    def test_each_device_has_its_state(self, world):
        world.conn.execute("INSERT INTO log VALUES (10, now(), 1), (11, now(), 1)")
        with world.session() as session:
            admin.set_signer(session, "log", "11", None)
            admin.enrol(session, "log", {"12": None})
        for limit, state in (("1 hour", "fresh"), ("1 microsecond", "stale")):
            ran = world.bulla("status", "log", "--format=json", "--max-staleness", limit)
            states = {d["name"]: d["state"] for d in json.loads(ran.out)[0]["checked"]["devices"]}
            assert [states[name] for name in ("10", "11", "12")] == [state, "retired", "no seal"]
            assert ran.status == 3
        assert world.bulla("status", "air", "--max-staleness", "1 hour").status == 0

    def test_freshness_is_not_the_servers_word(self, world):
        def sealed():
            [report] = json.loads(world.bulla("status", "air", "--format=json").out)
            return [device["sealed_at"] for device in report["checked"]["devices"]]

        before = sealed()
        world.raw.execute("UPDATE bulla_data.seals_1 SET sealed_at = sealed_at + '1 day'")
        assert sealed() == before
        flip = "UPDATE bulla_data.seals_1 SET seal = set_byte(seal, 150, get_byte(seal, 150) # 1)"
        world.raw.execute(flip)
        ran = world.bulla("status")
        world.raw.execute(flip)
        assert ran.status == 3
        assert "altered: table 'air'" in ran.err
        assert ran.out.startswith(with_extension("log\n", "log (packed)\n"))


def test_the_manual(world, trusted, tmp_path):
    variables = world.environment | {"DASHBOARD_DSN": trusted.info.dsn}
    with following("docs/guides/analysts.md", tmp_path, variables, {"pm25": "pm"}) as page:
        assert "complete: air by summaries" in page.run()
        page.run()
        assert page.run().count("| fresh") == 3
    assert trusted.execute("SELECT count(*) FROM daily").fetchone() == (6,)
