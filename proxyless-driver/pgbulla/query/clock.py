"""Stopping a query's clocks, so that a saved proof gives the same answer on any day.

Each call of a clock becomes a call of a temporary function of the same name, which returns its
argument: the planner sees a constant, and the column keeps its name. Whether the string 'today' is
a day or only a word depends on its type, so PostgreSQL's parser is asked.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg
from psycopg.pq import DiagnosticField

from pgbulla.errors import NotSupportedError
from pgbulla.query.plan.lexer import Token, splice, starts
from pgbulla.query.plan.statement import Statement, parse

_Edit = tuple[int, int, str]
_KEYWORDS = {
    "current_timestamp": "timestamptz",
    "localtimestamp": "timestamp",
    "current_date": "date",
    "current_time": "timetz",
    "localtime": "time",
}
_FUNCTIONS = dict.fromkeys(
    ("now", "transaction_timestamp", "statement_timestamp", "clock_timestamp"), "{}"
) | {"timeofday": "to_char({}, 'Dy Mon DD HH24:MI:SS.US YYYY TZ')"}
_WORDS = ("now", "today", "tomorrow", "yesterday")
_WORD = re.compile(f"(?<![a-z])({'|'.join(_WORDS)})(?![a-z])", re.IGNORECASE | re.ASCII)
_TIME_TYPES = set(_KEYWORDS.values())
_INVALID_DATETIME = b"22007"
MAX_WORDS = 256


def at_moment(statement: Statement, now: str, connection: psycopg.Connection[Any]) -> Statement:
    """`connection` is the private PostgreSQL, with the query's tables and time zone."""
    query = (
        "SELECT t::text, t::date::text, (t::date + 1)::text, (t::date - 1)::text"
        " FROM CAST(%s AS timestamptz) t"
    )
    [found] = connection.execute(query, [now]).fetchall()
    times = dict(zip(_WORDS, found, strict=True))
    connection.execute(
        "".join(
            f'CREATE OR REPLACE FUNCTION pg_temp."{name}"(anyelement) RETURNS anyelement'
            " LANGUAGE sql IMMUTABLE AS 'SELECT $1';"
            for name in (*_KEYWORDS, *_FUNCTIONS)
        ).encode()
    )
    edits = [*_calls(statement.tokens, times), *_strings(statement, times, connection)]
    return parse(splice(statement.text, sorted(edits)))


def unrepeatable(statement: Statement, connection: psycopg.Connection[Any]) -> list[str]:
    """The functions in it, such as random(), whose results no proof fixes."""
    tokens = statement.tokens
    called = [
        token.value
        for at, token in enumerate(tokens[:-1])
        if token.is_name and tokens[at + 1].means("(") and token.value not in _FUNCTIONS
    ]
    query = (
        "SELECT DISTINCT proname::text FROM pg_proc WHERE proname = ANY (%s) AND provolatile = 'v'"
        " AND prorettype <> 'tsm_handler'::regtype ORDER BY 1"
    )
    return [name for (name,) in connection.execute(query, [called])]


def _calls(tokens: Sequence[Token], times: dict[str, str]) -> Iterator[_Edit]:
    moment = f"CAST('{times['now']}' AS timestamptz)"
    lone = _lone_arguments(tokens)
    for at, token in enumerate(tokens):
        before, after = tokens[max(at - 2, 0) : at], tokens[at + 1 : at + 4]
        if token.means(*_KEYWORDS) and not (before and before[-1].means("as", ".")):
            end, type = token.end, _KEYWORDS[token.value]
            if len(after) == 3 and after[0].means("(") and after[1].kind == "number":
                end, type = after[2].end, f"{type}({after[1].value})"
            yield token.start, end, f'pg_temp."{token.value}"(CAST({moment} AS {type}))'
        elif token.is_name and token.value in _FUNCTIONS and starts(after, "(", ")"):
            qualified = len(before) == 2 and before[1].means(".")
            value = _FUNCTIONS[token.value].format(moment)
            start = before[0].start if qualified else token.start
            yield start, after[1].end, f'pg_temp."{token.value}"({value})'
        elif token.is_name and token.value == "age" and at + 1 in lone and not _is_alias(before):
            yield after[0].start, after[0].end, f"('{times['today']}', "


def _is_alias(before: Sequence[Token]) -> bool:
    """Of the name after these tokens. `AS age (x)` names a column."""
    return bool(before) and before[-1].means("as", "with", ")")


def _lone_arguments(tokens: Sequence[Token]) -> set[int]:
    """Where brackets open that hold no list. In `age (x) AS (` they name a column.

    In one pass, since no time limit covers this.
    """
    found, opened = set(), []
    for at, token in enumerate(tokens):
        if token.means("(", "["):
            opened.append(at if token.means("(") else -1)
        elif opened and token.means(","):
            opened[-1] = -1
        elif opened and token.means(")", "]"):
            start = opened.pop()
            if not starts(tokens[at + 1 : at + 3], "as", "("):
                found.add(start)
    return found


def _strings(
    statement: Statement, times: dict[str, str], connection: psycopg.Connection[Any]
) -> Iterator[_Edit]:
    text, tokens = statement.text, statement.tokens
    found = [
        (at, token)
        for at, token in enumerate(tokens)
        if token.kind == "string" and _WORD.search(text[token.start : token.end])
    ]
    if len(found) > MAX_WORDS:
        raise NotSupportedError(f"a proof's query has at most {MAX_WORDS} strings like 'today'")
    for at, (_, _, start, end) in found:
        garbled = splice(text, [(start, end, _WORD.sub("bulla", text[start:end]))])
        error = connection.pgconn.prepare(b"", garbled.encode())
        casts = tokens[at + 1 : at + 5]
        late = starts(casts, "::", "text", "::") and any(t.means(*_TIME_TYPES) for t in casts[3:])
        if late or error.error_field(DiagnosticField.SQLSTATE) == _INVALID_DATETIME:
            yield start, end, _WORD.sub(lambda word: times[word[0].lower()], text[start:end])
