"""Reading the definitions of views and reference tables from the private PostgreSQL's catalogue.

PostgreSQL prints a query as it understood it: `*` is spelt out, and a time has its zone. So a view
means the same to every reader, and after a table has gained a column.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from pgbulla.errors import NotSupportedError
from pgbulla.model.relations import (
    Definition,
    ReferenceColumn,
    ReferenceDefinition,
    ViewDefinition,
    with_used,
)
from pgbulla.query.evaluator import Evaluator

_COMMENTS = """
    (SELECT coalesce(json_object_agg(coalesce(attname, ''), description), '{}')
     FROM pg_catalog.pg_description
     LEFT JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (objoid, objsubid)
     WHERE classoid = 'pg_catalog.pg_class'::regclass AND objoid = c.oid)
"""
# A view can also use a table as a type, or as an array of that type.
_VIEWS = f"""
    SELECT c.oid, relname::text, pg_get_viewdef(c.oid),
           ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute WHERE attrelid = c.oid
                 ORDER BY attnum),
           coalesce(reloptions, '{{}}'), {_COMMENTS},
           ARRAY(SELECT DISTINCT CASE WHEN t.oid IS NULL THEN refobjid ELSE t.typrelid END
                 FROM pg_catalog.pg_rewrite r
                 JOIN pg_catalog.pg_depend d
                     ON (classid, objid) = ('pg_catalog.pg_rewrite'::regclass, r.oid)
                 LEFT JOIN pg_catalog.pg_type t ON refclassid = 'pg_catalog.pg_type'::regclass
                                               AND refobjid IN (t.oid, t.typarray)
                 WHERE ev_class = c.oid AND refobjid >= 16384 AND refobjid <> c.oid
                   AND (refclassid = 'pg_catalog.pg_class'::regclass OR t.typrelid <> 0))
    FROM pg_catalog.pg_class c WHERE relkind = 'v' AND relnamespace = 'public'::regnamespace
"""
_TABLES = f"""
    SELECT c.oid, relname::text, ARRAY[relfilenode::int8, relnatts], {_COMMENTS},
           (SELECT json_agg(json_build_array(
                       attname, format_type(atttypid, atttypmod),
                       (SELECT collname FROM pg_catalog.pg_collation
                        WHERE oid = attcollation AND oid <> t.typcollation),
                       attnotnull, pg_get_expr(adbin, adrelid), attidentity, attgenerated,
                       (SELECT json_build_array(s.relname, seqtypid::regtype, format(
                                   'START %s INCREMENT %s MINVALUE %s MAXVALUE %s%s', seqstart,
                                   seqincrement, seqmin, seqmax,
                                   CASE WHEN seqcycle THEN ' CYCLE' END))
                        FROM pg_catalog.pg_depend
                        JOIN pg_catalog.pg_sequence ON seqrelid = objid
                        JOIN pg_catalog.pg_class s ON s.oid = objid
                        WHERE classid = 'pg_catalog.pg_class'::regclass
                          AND (refclassid, refobjid, refobjsubid) = (classid, attrelid, attnum)))
                   ORDER BY attnum)
            FROM pg_catalog.pg_attribute
            JOIN pg_catalog.pg_type t ON t.oid = atttypid
            LEFT JOIN pg_catalog.pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
           (SELECT coalesce(json_object_agg(conname, regexp_replace(pg_get_constraintdef(oid),
                                                                    ' NOT VALID$', '')
                                            ORDER BY conname), '{{}}')
            FROM pg_catalog.pg_constraint WHERE conrelid = c.oid AND contype <> 'n'),
           (SELECT coalesce(json_object_agg(i.relname, pg_get_indexdef(i.oid)
                                            ORDER BY i.relname), '{{}}')
            FROM pg_catalog.pg_index JOIN pg_catalog.pg_class i ON i.oid = indexrelid
            WHERE indrelid = c.oid AND NOT EXISTS (
                SELECT FROM pg_catalog.pg_constraint WHERE conindid = i.oid AND contype <> 'f')),
           ARRAY(SELECT DISTINCT f.relname::text FROM pg_catalog.pg_constraint
                 JOIN pg_catalog.pg_class f ON f.oid = confrelid WHERE conrelid = c.oid ORDER BY 1)
    FROM pg_catalog.pg_class c WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
"""
# What a definition would not keep, or what would not mean the same in another private PostgreSQL.
_UNSUPPORTED = """
    SELECT why FROM pg_catalog.pg_class c, LATERAL (VALUES
        ('be in another schema', relnamespace <> 'public'::regnamespace),
        ('be partitioned, or inherit', relkind = 'p' OR reloftype <> 0 OR EXISTS (
            SELECT FROM pg_catalog.pg_inherits WHERE c.oid IN (inhrelid, inhparent))),
        ('have row security or storage options', relkind = 'r' AND (
            relrowsecurity OR reloptions IS NOT NULL)),
        ('have a constraint that is initially deferred: each statement is checked', EXISTS (
            SELECT FROM pg_catalog.pg_constraint WHERE conrelid = c.oid AND condeferred)),
        ('have a column of a row type, or of one like regclass', relkind = 'r' AND EXISTS (
            SELECT FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type t ON t.oid = atttypid
            WHERE attrelid = c.oid AND (t.oid >= 10000 OR typname ~ '^_?(reg|aclitem)'))),
        ('have a default that uses another table''s sequence', EXISTS (
            SELECT FROM pg_catalog.pg_attrdef a JOIN pg_catalog.pg_depend d
                ON (d.classid, d.objid) = ('pg_catalog.pg_attrdef'::regclass, a.oid)
            WHERE adrelid = c.oid AND d.refclassid = 'pg_catalog.pg_class'::regclass
              AND d.refobjid <> c.oid AND NOT EXISTS (
                  SELECT FROM pg_catalog.pg_depend o
                  WHERE (o.classid, o.objid, o.refobjid) = (d.refclassid, d.refobjid, c.oid))))
    ) AS tests (why, fails)
    WHERE fails AND relkind IN ('r', 'p', 'v')
      AND (relnamespace = 'public'::regnamespace OR c.oid = ANY ($1::oid[]))
"""


class Described(NamedTuple):
    """A table's `storage` changes when PostgreSQL rewrites or truncates it, or adds a column."""

    name: str
    definition: Definition
    storage: object = None


def describe(evaluator: Evaluator, uuids: Mapping[int, UUID]) -> dict[int, Described]:
    """All the views and reference tables, by OID. A table that is not in `uuids` gets a new one."""
    found = {
        row[0]: _table(uuids.get(row[0]) or uuid4(), *row[1:]) for row in evaluator.rows(_TABLES)
    }
    sealed, views = evaluator.tables, evaluator.rows(_VIEWS)
    names = {oid: table.name for oid, table in sealed.items()}
    names |= {oid: table.name for oid, table in found.items()}
    names |= {oid: name for oid, name, *_ in views}
    for oid, name, query, columns, options, comments, uses in views:
        if not names.keys() >= set(uses):
            raise NotSupportedError(
                "a view can read only Bulla's tables and views: the server could redefine an"
                " ordinary table. Copy it to a reference table, with CREATE TABLE ... AS"
            )
        then = {
            sealed[used].name: {str(c.id): c.name for c in sealed[used].schema.columns}
            for used in uses
            if used in sealed
        }
        named = sorted(names[used] for used in uses)
        query = query.strip().removesuffix(";")
        view = ViewDefinition(query, columns, options, comments, named, sealed_columns=then)
        found[oid] = Described(name, view)
    return _with_tables(found, {table.name: table.uuid for table in sealed.values()})


def unvalidated(evaluator: Evaluator) -> set[tuple[int, str]]:
    """The constraints that some rows may break, by table and name."""
    query = "SELECT conrelid, conname::text FROM pg_catalog.pg_constraint WHERE NOT convalidated"
    return set(evaluator.rows(query))


def refuse_unsupported(
    evaluator: Evaluator, known: Mapping[int, Described], lapsed: set[tuple[int, str]]
) -> None:
    """`lapsed` are the constraints that were unvalidated before the statement."""
    # A reader's planner takes each constraint to hold for all rows.
    if unvalidated(evaluator) - lapsed:
        raise NotSupportedError("a reference table cannot have a constraint that is NOT VALID")
    for (why,) in evaluator.rows(_UNSUPPORTED, list(known)):
        raise NotSupportedError(f"a view or a reference table cannot {why}")


def _table(
    uuid: UUID, name: str, storage: object, comments: Any, columns: Any, *rest: Any
) -> Described:
    if not columns:
        raise NotSupportedError("a reference table needs a column")
    constraints, indexes, uses = rest
    columns = [ReferenceColumn(*column) for column in columns]
    return Described(
        name, ReferenceDefinition(uuid, columns, constraints, indexes, comments, uses), storage
    )


def _with_tables(found: dict[int, Described], uuids: dict[str, UUID]) -> dict[int, Described]:
    """Notes in each view all the tables that it reads, which decide who may open it."""
    views: dict[str, ViewDefinition] = {}
    for name, definition, _ in found.values():
        if isinstance(definition, ViewDefinition):
            views[name] = definition
        else:
            uuids[name] = definition.uuid
    for oid, (name, *_) in found.items():
        if name in views:
            if name in (used := with_used(views[name].uses, views)):
                raise NotSupportedError(f'view "{name}" would use itself')
            tables = sorted(str(uuids[each]) for each in used if each in uuids)
            found[oid] = Described(name, replace(views[name], tables=tables))
    return found
