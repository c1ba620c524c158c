"""Databases on other servers, linked to a coordinator as its shards."""

from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import SQL, Identifier

from pgbulla.postgres.local import LocalServer
from support.servers import temporary_database


class Shard(NamedTuple):
    name: str
    server: LocalServer
    dsn: str

    def run(self, statement, params=None):
        with psycopg.connect(self.dsn, autocommit=True) as connection:
            cursor = connection.execute(statement, params)
            return cursor.fetchall() if cursor.description else None


@contextmanager
def linked_shards(coordinator, servers):
    coordinator.execute("CREATE EXTENSION IF NOT EXISTS postgres_fdw")
    with ExitStack() as stack:
        shards = []
        for number, server in enumerate(servers):
            shard = Shard(
                f"shard {number}", server, stack.enter_context(temporary_database(server))
            )
            shard.run("CREATE EXTENSION bulla")
            statements = SQL(
                "CREATE SERVER {0} FOREIGN DATA WRAPPER postgres_fdw"
                " OPTIONS (host {host}, port {port}, dbname {dbname}, extensions 'bulla');"
                "CREATE USER MAPPING FOR CURRENT_USER SERVER {0} OPTIONS (user {user})"
            )
            options = conninfo_to_dict(shard.dsn)
            coordinator.execute(statements.format(Identifier(shard.name), **options))
            shards.append(shard)
        yield shards


def distribute(coordinator, table, shards):
    names = [shard.name for shard in shards]
    coordinator.execute("SELECT bulla.distribute(%s, %s::name[])", [table, names])
