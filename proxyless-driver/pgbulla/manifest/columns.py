"""What the changes to a column that exists do to its table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pgbulla.model.schema import Column
from pgbulla.model.terms.declare import listed_columns
from pgbulla.model.types import Type

if TYPE_CHECKING:
    from pgbulla.manifest.state import Table


def _rename(table: "Table", change: Mapping[str, Any]) -> "Table":
    old = _column(table, change)
    new, options = replace(old, name=change["name"]), {}
    for option in table.term_options:
        listed = listed_columns(table.schema, table.term_options, option)
        names = [(new if column == old else column).name.replace('"', '""') for column in listed]
        items = zip(names, listed.values(), strict=True)
        options[option] = ", ".join(f'"{name}"' + f":{more}" * bool(more) for name, more in items)
    return replace(_with(table, old, new), term_options=options)


def _widen(table: "Table", change: Mapping[str, Any]) -> "Table":
    old, payload = _column(table, change), table.schema.payload
    new = replace(old, type=Type.parse(change["type"]))
    if change["own_slot"]:
        new = replace(new, narrower=old.superseded(payload.index(old)), slot=len(payload))
    return _with(table, old, new)


def _set_default(table: "Table", change: Mapping[str, Any]) -> "Table":
    box = change["box"] and bytes.fromhex(change["box"])
    defaults = _set(table.schema.defaults, change["column"], box)
    return replace(table, schema=replace(table.schema, defaults=defaults))


def _set_comment(table: "Table", change: Mapping[str, Any]) -> "Table":
    comments = _set(table.schema.comments, change["column"], change["text"])
    return replace(table, schema=replace(table.schema, comments=comments))


def _column(table: "Table", change: Mapping[str, Any]) -> Column:
    return {column.id: column for column in table.schema.columns}[change["column"]]


def _set(values: Mapping[int, Any], id: int, value: Any) -> dict[int, Any]:
    return {id: value for id, value in {**values, id: value}.items() if value}


def _with(table: "Table", old: Column, new: Column) -> "Table":
    def swapped(*columns: Column) -> tuple[Column, ...]:
        return tuple(new if column == old else column for column in columns)

    schema = table.schema
    device, time, key = swapped(schema.device, schema.time, table.key)
    return replace(
        table,
        schema=replace(schema, columns=swapped(*schema.columns), device=device, time=time),
        key=key,
        terms=tuple(replace(term, columns=swapped(*term.columns)) for term in table.terms),
        skipping=swapped(*table.skipping),
    )


COLUMN_CHANGES = {
    "rename_column": _rename,
    "widen_column": _widen,
    "set_default": _set_default,
    "set_comment": _set_comment,
}
