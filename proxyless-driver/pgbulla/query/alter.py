"""RENAME COLUMN, ALTER COLUMN and COMMENT. The private PostgreSQL reads types and expressions."""

from collections.abc import Sequence

import psycopg

from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.model.schema import MAX_NAME_BYTES
from pgbulla.model.types import Type
from pgbulla.owner import columns
from pgbulla.owner.admin import amending
from pgbulla.owner.defaults import default_change
from pgbulla.query.definitions import read_columns
from pgbulla.query.evaluator import Evaluator
from pgbulla.query.plan.lexer import Token, outermost, starts
from pgbulla.query.plan.statement import Statement, table_name
from pgbulla.read.session import Session

_REFUSED = {
    ("set", "not", "null"): "records that are sealed, and boards in the field, may have NULL there",
    ("drop", "not", "null"): "boards in the field would go on refusing NULL",
}


def alters_column(statement: Statement) -> bool:
    """For an ALTER TABLE."""
    rest = table_name(statement.tokens[2:])[1]
    return bool(rest) and rest[0].means("rename", "alter", "drop")


def alter_columns(session: Session, evaluator: Evaluator, statement: Statement) -> None:
    """All the statement's actions take effect, or none."""
    name, tokens = table_name(statement.tokens[2:])
    ends = [*(at for at, token in outermost(tokens) if token.means(",")), len(tokens)]
    with amending(session) as amendment:
        amendment.snapshot.table(name)
        for first, end in zip([-1, *ends], ends, strict=False):
            verb, column_name, rest = _action(tokens[first + 1 : end])
            table = amendment.manifest.tables[name]
            column = columns.find_column(table, column_name)
            if verb == "rename" and starts(rest, "to") and len(rest) == 2 and rest[1].is_name:
                columns.rename(amendment, table, column, _identifier(rest[1]))
            elif verb == "rename":
                raise ProgrammingError("write: ALTER TABLE name RENAME COLUMN old TO new")
            elif starts(rest, "type") or starts(rest, "set", "data", "type"):
                spelled = rest[1 if starts(rest, "type") else 3 :]
                columns.widen(amendment, table, column, _type(evaluator, statement, spelled))
            elif starts(rest, "set", "default") and rest[2:]:
                given = f"(c {column.type} {_text(statement, rest[1:])})"
                text = next(iter(read_columns(evaluator, given)[1].values()), None)
                amendment.declare(default_change(session.keyring, table, column, text))
            elif starts(rest, "drop", "default") and len(rest) == 2:
                amendment.declare(default_change(session.keyring, table, column, None))
            else:
                reasons = [why for words, why in _REFUSED.items() if starts(rest, *words)]
                raise NotSupportedError(
                    "ALTER COLUMN takes TYPE, SET DEFAULT and DROP DEFAULT"
                    + "".join(f", and cannot change NOT NULL: {why}" for why in reasons)
                )


def _action(tokens: Sequence[Token]) -> tuple[str, str, Sequence[Token]]:
    """Its verb, the name of its column, and what follows that."""
    if starts(tokens, "drop"):
        raise NotSupportedError(
            "ALTER TABLE cannot DROP: a column's values are in sealed records, which cannot change."
            " Rename it, and leave it NULL from now on"
        )
    if starts(tokens, "rename", "to"):
        raise NotSupportedError(
            "a table cannot be renamed: gateways and grants know it by its name"
        )
    rest = tokens[1 + starts(tokens[1:], "column") :]
    if not (rest and tokens[0].means("rename", "alter") and rest[0].is_name):
        raise ProgrammingError("write: ALTER TABLE name ALTER COLUMN column ... [, ALTER ...]")
    return tokens[0].value, _identifier(rest[0]), rest[1:]


def _identifier(token: Token) -> str:
    """PostgreSQL cuts a long name short."""
    if not token.value:
        raise ProgrammingError("a column's name cannot be empty")
    return token.value.encode()[:MAX_NAME_BYTES].decode(errors="ignore")


def _text(statement: Statement, tokens: Sequence[Token]) -> str:
    return statement.text[tokens[0].start : tokens[-1].end] if tokens else ""


def _type(evaluator: Evaluator, statement: Statement, tokens: Sequence[Token]) -> Type:
    if any(token.means("using", "default", "not") for token in tokens):
        raise NotSupportedError(
            "ALTER COLUMN TYPE takes only a type: sealed records cannot be rewritten by USING"
        )
    [column], _ = read_columns(evaluator, f"(c {_text(statement, tokens)})")
    return column.type


def comment(session: Session, evaluator: Evaluator, statement: Statement) -> list[str]:
    """Returns what it reveals."""
    tokens, column_name = statement.tokens, None
    target, value = tokens[3:-2], tokens[-1]
    if not (tokens[2:] and tokens[1].means("on") and tokens[2].means("table", "column")):
        raise NotSupportedError("only a table or a column can have a COMMENT")
    if tokens[2].means("column") and len(target) > 2 and target[-2].means("."):
        target, column_name = target[:-2], target[-1].value
    name, rest = table_name(target)
    if rest or not tokens[-2].means("is") or (tokens[2].means("column") and not column_name):
        raise ProgrammingError("write: COMMENT ON TABLE name IS 'text', or ON COLUMN name.column")
    if value.kind == "word" and not value.means("null"):
        raise psycopg.errors.SyntaxError(f'syntax error at or near "{value.value}"')
    [(text,)] = evaluator.rows(f"SELECT nullif({_text(statement, [value])}::text, '')")
    with amending(session) as amendment:
        table = amendment.snapshot.table(name)
        column = columns.find_column(table, column_name) if column_name else None
        columns.comment(amendment, table, column, text)
    return ["comments are not encrypted: the server sees them, like columns' names"] * bool(text)
