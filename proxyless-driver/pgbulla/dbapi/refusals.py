"""Why a statement is not run: its name as PostgreSQL's manual has it, and what to do instead."""

from collections.abc import Sequence
from itertools import dropwhile

from pgbulla.errors import Error, NotSupportedError, ProgrammingError
from pgbulla.query.plan.lexer import Token, outermost, starts

_SUPPORTED = (
    "Bulla runs SELECT, INSERT, UPDATE, DELETE, COMMENT, EXPLAIN and SET TIME ZONE, and CREATE,"
    " ALTER and DROP of tables and views"
)
_ON_THE_SERVER = "It is for the server itself: run it there, with psql"
# A statement gets the advice of the first row that has its name, its object or its verb.
_ADVICE = {
    "COPY FROM": "Use cursor.copy(). To add the rows of a file, run bulla load TABLE FILE",
    "COPY TO": "Use cursor.copy(), or for a file run bulla sql --format csv QUERY > FILE",
    "CREATE TEMPORARY TABLE, CREATE UNLOGGED TABLE": "Use CREATE TABLE, or a WITH query",
    "TRUNCATE, MERGE": (
        "A table is append-only, unless corrections = 'on' allows UPDATE and DELETE. To take out"
        " whole loads or old records, see bulla retract and bulla prune"
    ),
    "CREATE TEMPORARY VIEW": "Use CREATE VIEW, or a WITH query",
    "INDEX": (
        "Devices and times are indexed already. To let the server search another column, use"
        " ALTER TABLE ... SET (equality = 'COLUMN') or (ordered = 'COLUMN')"
    ),
    "MATERIALIZED VIEW, REFRESH MATERIALIZED VIEW": (
        "Use CREATE VIEW, or store the answer in a database that you trust with bulla sql --into"
    ),
    "GRANT, REVOKE": (
        "To share data, use bulla grant and bulla revoke. For a role's rights on the server, run"
        " it there, with psql"
    ),
    "PREPARE, EXECUTE, DEALLOCATE": "Pass the query and its parameters to cursor.execute()",
    "DECLARE, FETCH, MOVE, CLOSE": "Run the query, and read its rows with cursor.stream()",
    "SET, RESET, DISCARD": (
        "The only settings are SET TIME ZONE, statement_timeout, bulla.reason, bulla.as_sealed"
        " and bulla.own_part"
    ),
    "BEGIN, START TRANSACTION, COMMIT, END, ROLLBACK, ABORT, SAVEPOINT, RELEASE SAVEPOINT": (
        "Transactions have no options or savepoints: use plain BEGIN, COMMIT and ROLLBACK"
    ),
    "VACUUM, ANALYZE, ANALYSE, REINDEX, CLUSTER, CHECKPOINT, DATABASE, EXTENSION, ROLE, USER,"
    " SYSTEM, TABLESPACE, SERVER, PUBLICATION, SUBSCRIPTION, REASSIGN OWNED": _ON_THE_SERVER,
    "CREATE, ALTER, DROP, CALL, DO, IMPORT FOREIGN SCHEMA, LISTEN, LOAD, LOCK, NOTIFY,"
    " SECURITY LABEL, UNLISTEN": _SUPPORTED,
}
_LONG_NAMES = (
    "access method, default privileges, event trigger, foreign data wrapper, foreign table,"
    " import foreign schema, large object, materialized view, reassign owned, text search,"
    " refresh materialized view, security label, start transaction, user mapping"
)
_MODIFIERS = "or", "replace", "unique", "recursive", "constraint", "global", "local"
_STORAGE = {"temp": "TEMPORARY", "temporary": "TEMPORARY", "unlogged": "UNLOGGED"}


def refusal(tokens: Sequence[Token]) -> Error:
    name, subject = _name(tokens)
    for names, advice in _ADVICE.items():
        if {name, subject, name.split()[0]} & set(names.split(", ")):
            return NotSupportedError(f"{name} is not supported. {advice}")
    return ProgrammingError(f'syntax error at or near "{tokens[0].value}". {_SUPPORTED}')


def _name(tokens: Sequence[Token]) -> tuple[str, str]:
    """The statement's name, and the kind of object that it defines, if any."""
    verb = _keywords(tokens)
    if verb == "COPY":
        reads = any(token.means("from") for _, token in outermost(tokens))
        return "COPY FROM" if reads else "COPY TO", ""
    if verb in ("CREATE", "ALTER", "DROP"):
        rest = list(dropwhile(lambda token: token.means(*_MODIFIERS), tokens[1:]))
        storage = [_STORAGE[rest.pop(0).value]] if rest and rest[0].means(*_STORAGE) else []
        subject = _keywords(rest)
        return " ".join([verb, *storage, subject]).strip(), subject
    if verb == "RELEASE":
        return "RELEASE SAVEPOINT", ""
    if verb == "ROLLBACK" and any(token.means("to") for token in tokens):
        return "ROLLBACK TO SAVEPOINT", ""
    if verb in ("BEGIN", "START TRANSACTION", "COMMIT", "END", "ROLLBACK", "ABORT"):
        return f"{verb} with options", ""
    return verb or "?", ""


def _keywords(tokens: Sequence[Token]) -> str:
    """The keyword that the tokens start with, or the several that make one name."""
    for name in _LONG_NAMES.split(", "):
        if starts(tokens, *name.split()):
            return name.upper()
    return tokens[0].value.upper() if tokens and tokens[0].kind == "word" else ""
