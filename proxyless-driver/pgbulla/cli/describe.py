"""What the shell's \\d prints."""

from collections.abc import Mapping

from pgbulla.cli.output import aligned
from pgbulla.dbapi.connection import Connection
from pgbulla.manifest.state import Table
from pgbulla.model.relations import ReferenceColumn, ReferenceDefinition, ViewDefinition
from pgbulla.model.schema import Column
from pgbulla.owner.defaults import defaults_of
from pgbulla.query.plan.lexer import quote
from pgbulla.text import printable


def listing(connection: Connection, only: str) -> list[str]:
    """`only` is "t" for tables, "v" for views, and anything else for both."""
    catalog, rows = connection.catalog(), []
    if only != "v":
        sealed = connection.tables().values()
        rows += [[t.name, t.schema.device.name, t.schema.time.name, "sealed table"] for t in sealed]
        rows += [[name, "", "", "reference table"] for name in catalog.tables]
    if only != "t":
        rows += [[name, "", "", "view"] for name in catalog.views]
    return aligned(["name", "device", "time", "kind"], sorted(rows))


def described(connection: Connection, name: str) -> list[str]:
    """Nothing if there is no such table or view."""
    if table := connection.tables().get(name):
        return _sealed(table, defaults_of(connection.executor.session.keyring, table))
    catalog = connection.catalog()
    if name in catalog.closed:
        raise catalog.closed[name]
    match catalog.definitions.get(name):
        case ReferenceDefinition() as reference:
            return _reference(reference)
        case ViewDefinition() as view:
            query = (
                "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute"
                " WHERE attrelid = to_regclass(%s) ORDER BY attnum"
            )
            columns = connection.execute(query, [f"public.{quote(name)}"]).fetchall()
            return [*aligned(["column", "type"], columns), *map(printable, view.query.split("\n"))]
    return []


def _reference(table: ReferenceDefinition) -> list[str]:
    rows = [[c.name, c.type + " not null" * c.not_null, _default(c)] for c in table.columns]
    keys = [f"{name}: {text}" for name, text in table.constraints.items()]
    more = map(printable, [*keys, *table.indexes.values()])
    return [*aligned(["column", "type", "default"], rows), *more]


def _default(column: ReferenceColumn) -> str:
    if column.generated:
        return f"generated as {column.default}"
    return "identity" if column.identity else column.default or ""


def _sealed(table: Table, defaults: Mapping[Column, str]) -> list[str]:
    roles = {"device": table.schema.device, "time": table.schema.time, "key": table.key}
    rows = [
        [
            column.name,
            str(column.type)
            + " not null" * column.not_null
            + (f" default {defaults[column]}" if column in defaults else ""),
            ", ".join(role for role, holder in roles.items() if holder == column),
            "encrypted" if column in table.schema.payload else "in the clear",
            ", ".join(term.scheme for term in table.terms if column in term.columns),
        ]
        for column in table.schema.columns
    ]
    names, comments = ["column", "type", "role", "stored", "terms"], table.schema.comments
    if comments.keys() - {0}:
        names.append("comment")
        for row, column in zip(rows, table.schema.columns, strict=True):
            row.append(comments.get(column.id, ""))
    return aligned(names, rows) + ([printable(comments[0])] if 0 in comments else [])
