"""Telling which statements are about views or reference tables. PostgreSQL reads the rest."""

from collections.abc import Sequence
from typing import NamedTuple

from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.model.contents import MAX_ROWS
from pgbulla.query.plan.lexer import Token, outermost, starts
from pgbulla.query.plan.statement import Statement, parse, table_name

ROW_VERBS = ("insert", "update", "delete", "merge")
_SEQUENCE_FUNCTIONS = ("nextval", "currval", "lastval", "setval")
_BEFORE_NAME = (("if", "not", "exists"), ("if", "exists"), ("only",))


class Target(NamedTuple):
    """`kind` is view, table, index or rows. A sequence counts as an index.

    If `certain`, the statement is ours whatever has that name. `query` says that it makes a table
    of a query's answer.
    """

    kind: str
    name: str
    certain: bool = False
    query: bool = False


def target(statement: Statement) -> Target | None:
    verb, tokens = statement.verb, statement.tokens
    if verb in ROW_VERBS:
        at = next(at for at, token in outermost(tokens) if token.means(verb))
        return _named("rows", tokens[at + 1 + (verb != "update") :])
    if verb == "truncate":
        return _named("table", tokens[1 + starts(tokens[1:], "table") :])
    if verb == "comment" and starts(tokens, "comment", "on", "column"):
        end = next((at for at, token in enumerate(tokens) if token.means("is")), 0)
        return _named("table", tokens[3 : end - 2])
    if verb not in ("create", "alter", "drop", "comment"):
        return None
    rest = tokens[1:]
    while rest and rest[0].means("or", "replace", "recursive", "unique", "on"):
        rest = rest[1:]
    if starts(rest, "view"):
        return Target("view", table_name(_at_name(rest[1:]))[0], certain=True)
    if starts(rest, "index") and verb == "create":
        on = next((at for at, token in enumerate(rest) if token.means("on")), len(rest))
        return _named("table", rest[on + 1 :])
    if starts(rest, "index") or (starts(tokens, "alter", "sequence") and _restarts(rest[1:])):
        return _named("index", rest[1:])
    if starts(rest, "table") and verb == "create":
        name, rest = table_name(_at_name(rest[1:]))
        outer = [token for _, token in outermost(rest)]
        if any(starts(outer[at:], "with", "(") for at in range(len(outer))):
            return None
        return Target("table", name, True, any(token.means("as") for token in outer))
    # DROP TABLE may name sealed tables too.
    return _named("table", rest[1:]) if starts(rest, "table") and verb != "drop" else None


def bounded(statement: Statement) -> Statement:
    """A CREATE TABLE AS that stops as soon as it has one row too many."""
    tokens = statement.tokens
    start = next(token.end for _, token in outermost(tokens) if token.means("as"))
    if starts(tokens[-3:], "with", "no", "data"):
        return statement
    end = tokens[-3].end if starts(tokens[-2:], "with", "data") else tokens[-1].end
    query = f"SELECT * FROM ({statement.text[start:end]}) AS answer LIMIT {MAX_ROWS + 1}"
    return parse(f"{statement.text[:start]} {query}")


def may_read(statement: Statement) -> bool:
    """False only if it reads no table but through its target."""
    tokens = statement.tokens[2 * starts(statement.tokens, "delete", "from") :]
    return any(token.means("from", "using", "table") for token in tokens)


def refuse_sequence_calls(statement: Statement) -> None:
    """A sequence has its table's counter only while that table is being written."""
    tokens = statement.tokens
    for at, token in enumerate(tokens):
        if (
            token.is_name
            and token.value in _SEQUENCE_FUNCTIONS
            and starts(tokens[at + 1 : at + 2], "(")
        ):
            defines = statement.verb in ("create", "alter") and "default" in statement.names()
            if not (defines and token.value == "nextval"):
                raise NotSupportedError(
                    f"{token.value}() is not supported: a sequence serves only its column's"
                    " default. Use RETURNING, or ALTER SEQUENCE ... RESTART"
                )


def _restarts(tokens: Sequence[Token]) -> bool:
    """Whether an ALTER SEQUENCE sets the counter, and leaves the sequence to its column."""
    words = {token.value for token in tokens if token.kind == "word"}
    return "restart" in words and "owned" not in words


def _at_name(tokens: Sequence[Token]) -> Sequence[Token]:
    for words in _BEFORE_NAME:
        tokens = tokens[len(words) * starts(tokens, *words) :]
    return tokens


def _named(kind: str, tokens: Sequence[Token]) -> Target | None:
    if starts(_at_name(tokens), "u", "&"):
        raise NotSupportedError("write the table's name without U&")
    try:
        return Target(kind, table_name(_at_name(tokens))[0])
    except ProgrammingError:
        return None
