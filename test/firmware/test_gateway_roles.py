"""What a gateway's role may do in the relations that all tables share."""

import os

import psycopg
import pytest

from pgbulla.server import editions
from support import EDITION
from support.gateway import create_fleet


def test_may_write_answers_as_postgresql_does(dsn):
    role = f"asking_{os.getpid()}"

    def answers():
        ours, theirs = db.execute("""
            SELECT array_agg(bulla.may_write(id)),
                   array_agg(has_table_privilege(to_regclass('bulla_data.seals_' || id), 'INSERT'))
            FROM unnest('{1, 2, 3, NULL}'::integer[]) id
        """).fetchone()
        assert ours == theirs
        return ours

    with psycopg.connect(dsn, autocommit=True) as db:
        db.execute(editions.script(EDITION))
        assert answers() == [None] * 4
        create_fleet(db, 0), create_fleet(db, 0, "theirs", 2)
        assert answers() == [True, True, None, None]
        db.execute(f"""
            CREATE ROLE {role};
            CREATE ROLE {role}_member IN ROLE {role};
            SELECT bulla.grant_gateway('air', '{role}');
            SET ROLE {role}_member
        """)
        assert answers() == [True, False, None, None]
        db.execute(f"RESET ROLE; REVOKE INSERT ON bulla_data.seals_1 FROM {role}; SET ROLE {role}")
        assert answers() == [False, False, None, None]


def test_a_role_changes_nothing_of_another_table(dsn):
    role = f"confined_{os.getpid()}"
    with psycopg.connect(dsn, autocommit=True) as db:
        create_fleet(db, 1), create_fleet(db, 2, "theirs", 2)
        db.execute(f"""
            UPDATE bulla_data.tables SET budget = 9 WHERE id = 1;
            CREATE ROLE {role};
            SELECT bulla.grant_gateway('air', '{role}') FROM generate_series(1, 2);
            INSERT INTO bulla_data.paths VALUES (1, 0), (2, 0);
            SET search_path = bulla_data, public
        """)
        rows = {
            "pending": "{}, 0, '', 0, 0",
            "pending_records": "{}, 0, 0, ''",
            "pending_parts": "{}, 0, 0, 0, ''",
            "rounds": "{}, 0, 1",
            "levels": "{}, 0, 0, 0, 0, 0, ARRAY[0], ''",
            "path_proofs": "{}, 0, 0, '', '', ''",
        }

        def refused(statement):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                db.execute(statement)

        for relation, row in rows.items():
            db.execute(f"SET ROLE {role}; INSERT INTO {relation} VALUES ({row.format(1)})")
            refused(f"INSERT INTO {relation} VALUES ({row.format(2)})")
            refused(f"UPDATE {relation} SET table_id = 2")
            db.execute(f"RESET ROLE; INSERT INTO {relation} VALUES ({row.format(2)})")
            db.execute(f"SET ROLE {role}")
            refused(f"UPDATE {relation} SET table_id = 2 WHERE table_id = 2")
            refused(f"DELETE FROM {relation} WHERE table_id = 2")
        refused("UPDATE roster SET table_id = 1 WHERE device = 1")
        refused("INSERT INTO pending VALUES (3, 0, '', 0, 0)")
        refused("INSERT INTO rounds VALUES (1, 7, 1), (2, 7, 1)")
        with (
            pytest.raises(psycopg.errors.InsufficientPrivilege),
            db.cursor().copy("COPY rounds FROM STDIN") as copy,
        ):
            copy.write("1\t7\t1\n2\t7\t1\n")
        refused("SELECT frame FROM set_aside")
        refused("UPDATE air SET payload = ''")
        refused("TABLE theirs")
        db.execute("SELECT bulla.sweep_pending()")
        assert db.execute("SELECT table_id FROM pending").fetchall() == [(2,)]
