"""Changing a column that exists. No record changes: each of these is a change to the manifest."""

import psycopg

from pgbulla.errors import NotSupportedError
from pgbulla.manifest.state import Table
from pgbulla.model import widening
from pgbulla.model.schema import Column
from pgbulla.model.types import Type
from pgbulla.owner.admin import Amendment, check_names

MAX_COMMENT_BYTES = 8192


def find_column(table: Table, name: str) -> Column:
    if column := table.schema.column(name):
        return column
    raise psycopg.errors.UndefinedColumn(f'column "{name}" of table "{table.name}" does not exist')


def rename(amendment: Amendment, table: Table, column: Column, name: str) -> None:
    check_names([name])
    if table.schema.column(name):
        problem = f'column "{name}" of table "{table.name}" already exists'
        raise psycopg.errors.DuplicateColumn(problem)
    change = {"change": "rename_column", "table": table.name, "column": column.id, "name": name}
    amendment.declare(change)


def widen(amendment: Amendment, table: Table, column: Column, type: Type) -> None:
    if type == column.type:
        return
    own_slot = column in table.schema.payload and not widening.shares_slot(type, column.type)
    if reason := _obstacle(table, column, type, own_slot):
        raise NotSupportedError(f'"{column.name}" cannot go from {column.type} to {type}: {reason}')
    amendment.declare(
        {
            "change": "widen_column",
            "table": table.name,
            "column": column.id,
            "type": str(type),
            "own_slot": own_slot,
        }
    )


def _obstacle(table: Table, column: Column, type: Type, own_slot: bool) -> str | None:
    if not widening.is_wider(type, column.type):
        old = column.type
        example = f", such as {widening.holding(old, 0, old.scale + 1)}" if old.exact else ""
        return (
            "sealed records cannot be rewritten, and boards go on sending the old type. The new one"
            f" must hold every value of the old exactly{example}"
        )
    if column == table.key != table.schema.device and (own_slot or not type.may_be("key")):
        return "it is the table's key, and the sealed filters hold its values in the old type"
    if terms := [term for term in table.terms if column in term.columns]:
        return f"the {terms[0]} is made for the old type. RESET it, and SET it again afterwards"
    if column in table.skipping and own_slot and not type.exact:
        return "only an integer type or numeric(p,s) keeps its summaries. RESET (skipping) first"
    return None


def comment(amendment: Amendment, table: Table, column: Column | None, text: str | None) -> None:
    """On the table itself, if no column is given."""
    if text and len(text.encode()) > MAX_COMMENT_BYTES:
        raise NotSupportedError(f"a comment has at most {MAX_COMMENT_BYTES:,} bytes")
    id = column.id if column else 0
    amendment.declare({"change": "set_comment", "table": table.name, "column": id, "text": text})
