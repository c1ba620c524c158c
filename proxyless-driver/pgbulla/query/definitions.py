"""CREATE TABLE and ADD COLUMN: the private PostgreSQL reads the columns, for the manifest."""

from datetime import timedelta
from decimal import Decimal

import psycopg

from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.manifest import corrections
from pgbulla.manifest.state import Table
from pgbulla.model import skipping
from pgbulla.model.schema import DAY, MAX_TIME, MIN_TIME, SECOND, Column, Schema
from pgbulla.model.terms import declare as terms
from pgbulla.model.types import Type
from pgbulla.owner import admin
from pgbulla.query.evaluator import Evaluator
from pgbulla.query.plan.statement import AddColumns, CreateTable
from pgbulla.read.session import Session

_OPTIONS = (
    "device",
    "time",
    "epoch",
    "key",
    "keys",
    "filter_height",
    "signing",
    "budget",
    "device_budget",
    "storage",
    corrections.OPTION,
    skipping.OPTION,
    *terms.OPTIONS,
)
_LONGEST_EPOCH = 36_525 * DAY
_COLUMNS = """
    SELECT attname::text, format_type(atttypid, atttypmod), attnotnull,
           (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
            WHERE adrelid = attrelid AND adnum = attnum),
           attgenerated <> '' OR attcollation NOT IN (0, 100)
               OR pg_get_serial_sequence('pg_temp.draft', attname) IS NOT NULL
               OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype <> 'n')
    FROM pg_attribute WHERE attrelid = 'pg_temp.draft'::regclass AND attnum > 0 ORDER BY attnum
"""


def interval(evaluator: Evaluator, text: str) -> timedelta:
    [(seconds,)] = evaluator.rows("SELECT extract(epoch FROM $1::text::interval)", text)
    return timedelta(microseconds=int(seconds * SECOND))


def moment(evaluator: Evaluator, table: Table, text: str) -> int:
    """A record time, read as a query would read it."""
    query = f"SELECT extract(epoch FROM $1::text::{table.schema.time.type})"
    [(seconds,)] = evaluator.rows(query, text)
    return int(max(min(seconds * SECOND, Decimal(MAX_TIME + 1)), Decimal(MIN_TIME)))


def create_table(session: Session, evaluator: Evaluator, create: CreateTable) -> list[str]:
    """Returns what its options reveal."""
    options = create.options
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise ProgrammingError(f'unknown table option "{unknown[0]}"; use {", ".join(_OPTIONS)}')
    if "device" not in options or "time" not in options:
        raise ProgrammingError("a table needs WITH (device = 'column', time = 'column')")
    columns, defaults = read_columns(evaluator, create.columns)
    by_name = {column.name: column for column in columns}

    def named(option: str) -> Column:
        name = options.get(option, options["device"])
        if column := by_name.get(name) or by_name.get(name.lower()):
            return column
        raise psycopg.errors.UndefinedColumn(f"{option} = '{name}' names no column of the table")

    def number(option: str, default: int) -> int:
        if not (text := options.get(option, str(default))).isdecimal():
            raise ProgrammingError(f"{option} must be a whole number")
        return int(text)

    epoch = interval(evaluator, options.get("epoch", "1 hour")) // timedelta(microseconds=1)
    if epoch > _LONGEST_EPOCH:
        raise ProgrammingError("an epoch lasts at most 100 years")
    table = admin.create_table(
        session,
        create.name,
        Schema(tuple(columns), named("device"), named("time"), epoch),
        key=named("key"),
        keys=number("keys", admin.DEFAULT_KEYS),
        filter_height=number("filter_height", admin.DEFAULT_FILTER_HEIGHT),
        if_not_exists=create.if_not_exists,
        signing=options.get("signing", "dtc").lower(),
        budget=number("budget", 0) if "budget" in options else None,
        device_budget=number("device_budget", 0) if "device_budget" in options else None,
        storage=options["storage"].lower() if "storage" in options else None,
        defaults=defaults,
        correctable=corrections.is_on(options.get(corrections.OPTION, "")),
        skipping=options.get(skipping.OPTION, ""),
        terms={name: options[name] for name in terms.OPTIONS if name in options},
    )
    return [*terms.describe(table.terms), *skipping.describe(table.skipping)]


def add_columns(session: Session, evaluator: Evaluator, add: AddColumns) -> list[str]:
    """Returns a notice for each column that was there already."""
    columns, defaults = read_columns(evaluator, add.columns)
    if defaults:
        raise NotSupportedError(
            "an added column cannot have a default: it is NULL in the records sealed before. Add"
            " it without one, and then SET DEFAULT for the rows to come"
        )
    if any(column.not_null for column in columns):
        raise NotSupportedError(
            "an added column cannot be NOT NULL: it is NULL in the records sealed before, and in"
            " those of devices that were provisioned before"
        )
    optional = [c.name for c, may in zip(columns, add.if_not_exists, strict=True) if may]
    types = {column.name: column.type for column in columns}
    added = admin.add_columns(session, add.table, types, optional)
    return [f'column "{name}" already exists, skipping' for name in types if name not in added]


def read_columns(evaluator: Evaluator, definition: str) -> tuple[list[Column], dict[Column, str]]:
    """The columns of a list in brackets, and the expressions of their defaults."""
    columns, defaults = [], {}
    with evaluator.transaction():
        evaluator.run(f"CREATE TEMPORARY TABLE draft {definition}")
        for id, (name, type, not_null, default, extra) in enumerate(evaluator.rows(_COLUMNS), 1):
            if extra:
                raise NotSupportedError(
                    "a column takes a type, NOT NULL and a default, and nothing else: devices write"
                    " without asking anyone, so no key, check, sequence, collation or generated"
                    " value could be enforced"
                )
            columns.append(column := Column(id, name, Type.from_catalog(type), not_null))
            if default is not None:
                defaults[column] = default
                # A load casts it, which would cut a string that is too long. This refuses one.
                evaluator.run(
                    f"CREATE TEMPORARY TABLE trial_{id} (c {type});"
                    f" INSERT INTO trial_{id} VALUES ({default})"
                )
    return columns, defaults
