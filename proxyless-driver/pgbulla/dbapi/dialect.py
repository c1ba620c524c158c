"""The SQLAlchemy dialect bulla://. It writes PostgreSQL's SQL, and reflects the manifest.

It inherits psycopg's dialect for its types. Each inherited hook that would reach for psycopg
itself, or for a connection of psycopg's, is replaced or refused here.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn, cast

from sqlalchemy import URL, Connection, Engine, event, exc, util
from sqlalchemy.dialects.postgresql.base import PGDialect
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.engine import Inspector, ObjectKind, ObjectScope
from sqlalchemy.schema import DropTable

from pgbulla.dbapi.connection import Connection as Driver
from pgbulla.errors import NotSupportedError
from pgbulla.manifest.state import Table
from pgbulla.owner.defaults import defaults_of
from pgbulla.read.objects import Catalog

_SCHEMA = "public"
_ADDRESS = {"host", "hostaddr", "port", "dbname", "user", "service"}


def _with_relations(of_sealed: Callable[..., Any], name: str = "") -> Any:
    """Adds views and reference tables, of which the private PostgreSQL's catalogue has it all."""

    def reflect(dialect: PGDialect, connection: Connection, **options: Any) -> Any:
        found, wanted = of_sealed(dialect, connection, **options), options.get("filter_names")
        definitions = _catalog(connection, options.get("schema")).definitions
        if not (names := [each for each in wanted or definitions if each in definitions]):
            return found
        inherited = getattr(PGDialect, name or of_sealed.__name__)
        return [*found, *inherited(dialect, connection, **options | {"filter_names": names})]

    return reflect


def _refuse_drop(driver: Driver, context: Any) -> None:
    """pandas' if_exists="replace" would drop a sealed table for good, and make another kind."""
    drop = getattr(context.compiled, "statement", None)
    if isinstance(drop, DropTable) and drop.element.name in driver.tables():
        raise exc.CompileError(
            "a rollback cannot undo DROP TABLE of a sealed table: if you mean it, run it as text"
        )


class BullaDialect(PGDialect_psycopg):
    """Leaves each statement's verdict in `result.context.verdict` and `connection.info`."""

    driver = "bulla"
    inspector = Inspector  # type: ignore[assignment]
    minimum_dbapi_version = None  # type: ignore[assignment]
    supports_statement_cache = True
    supports_server_side_cursors = supports_sequences = False
    use_insertmanyvalues = False

    def __init__(self, **options: Any) -> None:
        if options.get("dbapi") not in (None, self.import_dbapi()):
            raise exc.ArgumentError("bulla:// works with no other module than pgbulla")
        # psycopg's dialect would set up adapters, which belong to the private PostgreSQL here.
        PGDialect.__init__(self, **options)  # type: ignore[no-untyped-call]
        self.client_encoding, self.use_native_hstore = None, False

    @classmethod
    def import_dbapi(cls) -> ModuleType:
        return import_module("pgbulla")

    @classmethod
    def get_async_dialect_cls(cls, url: URL) -> Any:
        return import_module("pgbulla.dbapi.aio_dialect").AsyncBullaDialect

    @classmethod
    def engine_created(cls, engine: Engine) -> None:
        """`creator` and `pool` can bring any connection, even one that is open already."""
        # SQLAlchemy calls this on both classes for an async engine.
        for moment in ("connect", "checkout") if type(engine.dialect) is cls else ():
            event.listen(engine, moment, cls.require_driver, insert=True)

    @classmethod
    def require_driver(cls, connection: object, *unused: object) -> None:
        if not isinstance(connection, Driver):
            raise exc.ArgumentError(
                "bulla:// takes only connections made by pgbulla.connect(): any other would send"
                " queries and rows to the server in the clear"
            )

    def create_connect_args(self, url: URL) -> tuple[list[Any], dict[str, Any]]:
        """A URL that names no server stands for BULLA_DSN. One that does takes nothing from it."""
        _, options = super().create_connect_args(url)  # type: ignore[no-untyped-call]
        util.coerce_kw_type(options, "cache", int)
        util.coerce_kw_type(options, "ordinary_tables", bool)
        return [], {"dsn": "" if options.keys() & _ADDRESS else None} | options

    def initialize(self, connection: Any) -> None:
        """The version that matters is the private PostgreSQL's, which runs the SQL."""
        cursor = connection.connection.cursor()
        [version] = cursor.execute("SHOW server_version_num").fetchone()
        self.server_version_info = divmod(int(version), 10_000)
        self.default_schema_name, self.default_isolation_level = _SCHEMA, "READ COMMITTED"
        self._backslash_escapes = False

    def on_connect(self) -> None:
        pass

    def get_isolation_level_values(self, connection: Any) -> Any:
        return "AUTOCOMMIT", "READ COMMITTED"

    def get_isolation_level(self, connection: Any) -> Any:
        return "READ COMMITTED"

    def set_isolation_level(self, connection: Any, level: str) -> None:
        connection.autocommit = level == "AUTOCOMMIT"

    def set_readonly(self, connection: Any, value: bool) -> None:
        if value:
            raise NotSupportedError("postgresql_readonly is not supported: use a grantee's keyring")

    def set_deferrable(self, connection: Any, value: bool) -> None:
        if value:
            raise NotSupportedError("postgresql_deferrable is not supported")

    def _false(self, *arguments: Any, **options: Any) -> bool:
        return False

    get_readonly = get_deferrable = has_sequence = _false

    def _no_two_phases(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotSupportedError("two-phase commit is not supported")

    do_begin_twophase = do_prepare_twophase = do_recover_twophase = _no_two_phases
    do_commit_twophase = do_rollback_twophase = _no_two_phases

    def do_ping(self, connection: Any) -> bool:
        connection.tables()
        return True

    def do_execute(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        info, options = context.root_connection.info, context.execution_options
        info["verdict"] = None
        _refuse_drop(_driver(context.root_connection), context)
        demands = {name: options.get(f"bulla_{name}") for name in ("verify", "max_staleness")}
        cursor.execute(statement, parameters, **demands)
        info["verdict"] = context.verdict = cursor.verdict

    def do_execute_no_params(self, cursor: Any, statement: str, context: Any = None) -> None:
        self.do_execute(cursor, statement, None, context)

    def do_executemany(
        self, cursor: Any, statement: str, parameters: Any, context: Any = None
    ) -> None:
        context.root_connection.info["verdict"] = context.verdict = None
        cursor.executemany(statement, parameters)

    def get_schema_names(self, connection: Connection, **options: Any) -> list[str]:
        return [_SCHEMA]

    def has_schema(self, connection: Connection, schema: str, **options: Any) -> bool:  # type: ignore[override]
        return schema == _SCHEMA

    def get_view_definition(
        self, connection: Connection, view_name: str, schema: str | None = None, **options: Any
    ) -> str:
        if not (view := _catalog(connection, schema).views.get(view_name)):
            raise exc.NoSuchTableError(view_name)
        return view.query

    def get_view_names(
        self, connection: Connection, schema: str | None = None, **options: Any
    ) -> list[str]:
        return sorted(_catalog(connection, schema).views)

    def get_table_names(
        self, connection: Connection, schema: str | None = None, **options: Any
    ) -> list[str]:
        return sorted([*_tables(connection, schema), *_catalog(connection, schema).tables])

    def has_table(
        self, connection: Connection, table_name: str, schema: str | None = None, **options: Any
    ) -> bool:
        return table_name in _names(connection, schema)

    def has_multi_table(
        self, connection: Connection, table_names: Any, schema: str | None = None, **options: Any
    ) -> Any:
        tables = _names(connection, schema)
        return [((schema, name), name in tables) for name in table_names]

    @_with_relations
    def get_multi_columns(self, connection: Connection, **options: Any) -> Any:
        driver = _driver(connection)
        return [
            (
                key,
                [
                    {
                        "name": c.name,
                        "type": c.type.sqlalchemy(),
                        "nullable": not c.not_null,
                        "default": defaults.get(c),
                        "comment": table.schema.comments.get(c.id),
                    }
                    for c in table.schema.columns
                ],
            )
            for key, table in _chosen(connection, **options)
            for defaults in [defaults_of(driver.executor.session.keyring, table)]
        ]

    @_with_relations
    def get_multi_pk_constraint(self, connection: Connection, **options: Any) -> Any:
        none: dict[str, Any] = {"name": None, "constrained_columns": []}
        return [(key, none) for key, _ in _chosen(connection, **options)]

    def _none_for_each_table(self, connection: Connection, **options: Any) -> Any:
        return [(key, []) for key, _ in _chosen(connection, **options)]

    get_multi_foreign_keys = _with_relations(_none_for_each_table, "get_multi_foreign_keys")
    get_multi_indexes = _with_relations(_none_for_each_table, "get_multi_indexes")
    get_multi_unique_constraints = _with_relations(
        _none_for_each_table, "get_multi_unique_constraints"
    )
    get_multi_check_constraints = _with_relations(
        _none_for_each_table, "get_multi_check_constraints"
    )

    @_with_relations
    def get_multi_table_comment(self, connection: Connection, **options: Any) -> Any:
        return [
            (key, {"text": table.schema.comments.get(0)})
            for key, table in _chosen(connection, **options)
        ]

    @_with_relations
    def get_multi_table_options(self, connection: Connection, **options: Any) -> Any:
        return [(key, {}) for key, _ in _chosen(connection, **options)]

    def _none(self, *arguments: Any, **options: Any) -> list[Any]:
        return []

    get_materialized_view_names = get_sequence_names = _none
    get_temp_table_names = get_temp_view_names = _none


def _driver(connection: Connection) -> Driver:
    return cast(Driver, connection.connection.dbapi_connection)


def _tables(connection: Connection, schema: str | None) -> Mapping[str, Table]:
    return _driver(connection).tables() if schema in (None, _SCHEMA) else {}


def _catalog(connection: Connection, schema: str | None) -> Catalog:
    return _driver(connection).catalog() if schema in (None, _SCHEMA) else Catalog()


def _names(connection: Connection, schema: str | None) -> set[str]:
    return {*_tables(connection, schema), *_catalog(connection, schema).definitions}


def _chosen(
    connection: Connection,
    schema: str | None = None,
    filter_names: list[str] | None = None,
    kind: ObjectKind = ObjectKind.TABLE,
    scope: ObjectScope = ObjectScope.DEFAULT,
    **options: Any,
) -> list[tuple[tuple[str | None, str], Table]]:
    if ObjectKind.TABLE not in kind or ObjectScope.DEFAULT not in scope:
        return []
    tables = _tables(connection, schema)
    return [((schema, name), tables[name]) for name in filter_names or tables if name in tables]
