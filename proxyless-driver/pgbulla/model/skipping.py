"""The table option `skipping`: the columns whose values may decide which epochs a query reads."""

from collections.abc import Iterable

from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.model.schema import Column, Schema
from pgbulla.model.terms.declare import listed_columns
from pgbulla.model.types import Family

OPTION = "skipping"


def has_extremes(column: Column, packed: bool) -> bool:
    """Whether summaries hold its least and greatest value."""
    return column.type.exact or (
        packed and column.type.family is Family.FLOAT and not column.narrower
    )


def skipping_columns(schema: Schema, text: str, packed: bool) -> tuple[Column, ...]:
    listed = listed_columns(schema, {OPTION: text}, OPTION)
    for column, suffix in listed.items():
        if suffix:
            raise ProgrammingError(f'{OPTION} takes only column names, not ":{suffix}"')
        if not has_extremes(column, packed):
            raise NotSupportedError(
                f'"{column.name}" is {column.type}; {OPTION} needs an integer type or numeric, or'
                " a float in a packed table that never had another type, since summaries hold the"
                " least and greatest values of no others"
            )
    return tuple(column for column in schema.payload if column in listed)


def describe(columns: Iterable[Column]) -> list[str]:
    """What to tell someone who lists these columns."""
    return [
        f'{OPTION} on "{column.name}" shows the server, for each query that tests it or sorts by'
        " it, which epochs may hold the values asked for"
        for column in columns
    ]
