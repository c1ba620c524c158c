"""A shard that is still at work when the other has answered."""

import pytest
from psycopg.sql import SQL, Identifier

from support import estate
from support.lifecycle import create, every_plan_agrees, load, readings
from support.shards import distribute, linked_shards

pytestmark = pytest.mark.extension


@pytest.mark.parametrize("late", [0, 1])
def test_every_plan_waits_for_it(world, machines, late):
    with linked_shards(world.raw, machines) as shards:
        create(world)
        load(world, readings(range(40), "abef"))
        distribute(world.raw, "air", shards)
        shards[late].run(
            "CREATE VIEW slow AS SELECT * FROM air WHERE (SELECT true FROM pg_sleep(0.05))"
        )
        [(link,)] = world.raw.execute(
            "SELECT foreign_table_name FROM information_schema.foreign_tables"
            " JOIN information_schema.foreign_table_options USING (foreign_table_name)"
            " WHERE foreign_server_name = %s AND option_value = 'air'",
            [shards[late].name],
        )
        # Without sorts, a LIMIT ends its subquery as soon as the quick shard has filled it.
        world.raw.execute(
            SQL(
                "ALTER FOREIGN TABLE bulla_data.{} OPTIONS (SET table_name 'slow');"
                "ALTER DATABASE {} SET enable_sort = off"
            ).format(Identifier(link), Identifier(world.raw.info.dbname))
        )
        with estate.visit(world.dsn, world.keys) as visitor:
            every_plan_agrees(visitor)
            nothing = "SELECT pm FROM air WHERE wd = 'nowhere' ORDER BY pm LIMIT 3"
            visitor.same(nothing, plan="top rows by terms", verify="authentic")
