"""The definitions of views and reference tables, in SQL as PostgreSQL prints it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self
from uuid import UUID


@dataclass(frozen=True)
class ViewDefinition:
    """`uses` names the tables and views in its query. `tables` are all that it reads in the end.

    `sealed_columns` has the names that the query knows, by sealed table and the column's id.
    `comments` are by column, and the view's own is under the empty name. `salt` is that of the
    object that it was read from.
    """

    query: str
    columns: list[str]
    options: list[str]
    comments: Mapping[str, str]
    uses: list[str]
    tables: list[str] = field(default_factory=list)
    sealed_columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    salt: bytes = field(default=b"", compare=False)

    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "salt"}


class ReferenceColumn(NamedTuple):
    """`identity` and `generated` are as in pg_attribute. `sequence` has a name and its options."""

    name: str
    type: str
    collation: str | None
    not_null: bool
    default: str | None
    identity: str
    generated: str
    sequence: list[str] | None


@dataclass(frozen=True)
class ReferenceDefinition:
    """`constraints` and `indexes` are by name. `uses` names the tables of its foreign keys."""

    uuid: UUID
    columns: list[ReferenceColumn]
    constraints: Mapping[str, str]
    indexes: Mapping[str, str]
    comments: Mapping[str, str]
    uses: list[str]

    @classmethod
    def parse(cls, uuid: UUID, fields: Mapping[str, Any]) -> Self:
        columns = [ReferenceColumn(**column) for column in fields["columns"]]
        return cls(**{**fields, "uuid": uuid, "columns": columns})

    @property
    def shape(self) -> list[tuple[str, str, bool]]:
        """All that the stored form of its rows depends on."""
        return [(column.name, column.type, bool(column.sequence)) for column in self.columns]

    @property
    def sequences(self) -> list[str]:
        return [column.sequence[0] for column in self.columns if column.sequence]

    @property
    def other_relations(self) -> set[str]:
        """The names of its indexes and sequences, which no table or view can have."""
        indexed = ("PRIMARY KEY", "UNIQUE", "EXCLUDE")
        keys = [name for name, text in self.constraints.items() if text.startswith(indexed)]
        return {*keys, *self.indexes, *self.sequences}

    def fields(self) -> dict[str, Any]:
        rest = {name: value for name, value in vars(self).items() if name != "uuid"}
        return rest | {"columns": [column._asdict() for column in self.columns]}


Definition = ViewDefinition | ReferenceDefinition


def with_dependents(names: Iterable[str], definitions: Mapping[str, Definition]) -> set[str]:
    """These names, and those of all that uses them, however indirectly."""
    users: dict[str, list[str]] = {}
    for name, definition in definitions.items():
        for used in definition.uses:
            users.setdefault(used, []).append(name)
    return reached(names, users)


def with_used(names: Iterable[str], definitions: Mapping[str, Definition]) -> set[str]:
    """These names, and those of all that they use."""
    return reached(names, {name: each.uses for name, each in definitions.items()})


def reached(names: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += edges.get(name, ())
    return found
