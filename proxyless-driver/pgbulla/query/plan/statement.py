"""Splitting a script into statements, and reading the few that are not queries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.manifest import corrections
from pgbulla.model import skipping
from pgbulla.model.terms import declare as terms
from pgbulla.query.plan.lexer import Token, outermost, starts, tokenize

Params: TypeAlias = Sequence[Any] | Mapping[str, Any] | None
_ALTERABLE = (*terms.OPTIONS, skipping.OPTION, "storage", corrections.OPTION)
_NOT_COLUMNS = ("constraint", "check", "unique", "primary", "foreign", "like")


@dataclass(frozen=True)
class Statement:
    text: str
    tokens: Sequence[Token]

    @property
    def verb(self) -> str:
        first = self.tokens[0]
        if first.means("with"):
            changes = ("insert", "update", "delete", "merge")
            for _, token in outermost(self.tokens):
                if token.means("select", "values", "table", *changes):
                    first = token
                    break
        return "select" if first.means("with", "values", "table", "(") else first.value

    def after(self, count: int) -> "Statement":
        if count >= len(self.tokens):
            raise ProgrammingError("syntax error at end of input")
        return parse(self.text[self.tokens[count].start :])

    def unescaped(self, params: Params) -> "Statement":
        """For a statement that psycopg never sees. Given any `params`, even empty, %% means %."""
        if params:
            raise ProgrammingError(f"{self.verb.upper()} takes no parameters: use psycopg.sql")
        return self if params is None else parse(self.text.replace("%%", "%"))

    def names(self) -> set[str]:
        return {token.value for token in self.tokens if token.is_name}


def parse(text: str) -> Statement:
    return Statement(text, tokenize(text))


def split(script: str) -> list[Statement]:
    found, tokens, first = [], tokenize(script), 0
    for at in [*(at for at, token in enumerate(tokens) if token.means(";")), len(tokens)]:
        if at > first:
            text = script[tokens[first].start : tokens[at - 1].end]
            found.append(parse(text) if tokens[first].start else Statement(text, tokens[first:at]))
        first = at + 1
    return found


def table_name(tokens: Sequence[Token]) -> tuple[str, Sequence[Token]]:
    """Reads a table's name, and returns the tokens after it."""
    if len(tokens) > 2 and tokens[1].means("."):
        if tokens[0].value != "public":
            raise ProgrammingError("a Bulla table is named without a schema")
        tokens = tokens[2:]
    if not tokens or not tokens[0].is_name:
        raise ProgrammingError("syntax error: a table's name is missing")
    return tokens[0].value, tokens[1:]


def options(tokens: Sequence[Token]) -> dict[str, str]:
    """Reads (name = value, ...)."""
    found: dict[str, str] = {}
    for at in range(0, len(tokens) - 1, 4):
        item = tokens[at : at + 5]
        if len(item) < 5 or not (
            item[0].means("," if at else "(") and item[1].is_name and item[2].means("=")
        ):
            break
        if item[1].value in found:
            raise ProgrammingError(f'the option "{item[1].value}" is given twice')
        found[item[1].value] = item[3].value
        if item[4].means(")") and at + 5 == len(tokens):
            return found
    raise ProgrammingError("syntax error: options are written (name = 'value', ...)")


@dataclass(frozen=True)
class CreateTable:
    """`columns` is the parenthesised list as written."""

    name: str
    columns: str
    options: dict[str, str]
    if_not_exists: bool


def create_table(statement: Statement) -> CreateTable:
    tokens = statement.tokens[2:]
    if_not_exists = starts(tokens, "if", "not", "exists")
    name, tokens = table_name(tokens[3 * if_not_exists :])
    outer = list(outermost(tokens))
    if not starts([token for _, token in outer], "(", ")", "with", "("):
        raise ProgrammingError(
            "write: CREATE TABLE name (columns) WITH (device = 'column', time = 'column')"
        )
    columns = statement.text[tokens[0].start : outer[1][1].end]
    return CreateTable(name, columns, options(tokens[outer[3][0] :]), if_not_exists)


@dataclass(frozen=True)
class AddColumns:
    """`columns` is a parenthesised list of the definitions as written."""

    table: str
    columns: str
    if_not_exists: Sequence[bool]


def add_columns(statement: Statement) -> AddColumns | None:
    """None for an ALTER TABLE that does something else."""
    name, tokens = table_name(statement.tokens[2:])
    if not starts(tokens, "add"):
        return None
    definitions, optional, first = [], [], 0
    for end in [*(at for at, token in outermost(tokens) if token.means(",")), len(tokens)]:
        action, first = tokens[first:end], end + 1
        column = action[1 + starts(action, "add", "column") :]
        optional.append(starts(column, "if", "not", "exists"))
        column = column[3 * optional[-1] :]
        if not starts(action, "add") or len(column) < 2 or column[0].means(*_NOT_COLUMNS):
            raise ProgrammingError("write: ALTER TABLE name ADD COLUMN column type [, ADD ...]")
        definitions.append(statement.text[column[0].start : column[-1].end])
    return AddColumns(name, f"({', '.join(definitions)})", optional)


def drop_tables(statement: Statement) -> tuple[list[str], bool]:
    """The names, and whether IF EXISTS was given."""
    if_exists = starts(statement.tokens[2:], "if", "exists")
    name, rest = table_name(statement.tokens[2 + 2 * if_exists :])
    names = [name]
    while starts(rest, ","):
        name, rest = table_name(rest[1:])
        names.append(name)
    if rest and not (len(rest) == 1 and rest[0].means("cascade", "restrict")):
        raise ProgrammingError(f'syntax error at or near "{rest[0].value}"')
    return names, if_exists


def alter_table(statement: Statement) -> tuple[str, dict[str, str]]:
    """The table and the options that it sets. Those that it resets are empty."""
    name, rest = table_name(statement.tokens[2:])
    changes = {}
    marks = [token.value for token in rest[3::2]]
    if starts(rest, "set", "("):
        changes = options(rest[1:])
    elif starts(rest, "reset", "(") and marks == [","] * (len(rest) // 2 - 2) + [")"]:
        changes = {token.value: "" for token in rest[2::2]}
    if not changes or not changes.keys() <= set(_ALTERABLE):
        raise NotSupportedError(
            "ALTER TABLE can only ADD COLUMN, RENAME COLUMN, ALTER COLUMN, and SET or RESET the"
            f" options {', '.join(_ALTERABLE)}"
        )
    return name, changes
