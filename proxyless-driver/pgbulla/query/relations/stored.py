"""A writer's rows in the stored half of each reference table, and what a statement does to them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import psycopg
import pyarrow as pa

from pgbulla.model.contents import MAX_ROWS, Contents, Counters, Ids, new_ids
from pgbulla.model.relations import ReferenceColumn, ReferenceDefinition
from pgbulla.query.evaluator import Evaluator
from pgbulla.query.plan.lexer import quote
from pgbulla.query.relations.mirror import READ_STORED, add_constraint

# It stops a runaway INSERT as soon as that has added too many rows.
ROW_COUNTER = "bulla_inserted_rows"
_SETUP = f"""
    CREATE SEQUENCE bulla_sampled.{ROW_COUNTER} MINVALUE 0 MAXVALUE {MAX_ROWS};
    CREATE FUNCTION bulla_sampled.note() RETURNS trigger
    LANGUAGE plpgsql SET plan_cache_mode = auto AS $$
    BEGIN
        IF TG_OP = 'INSERT' THEN
            INSERT INTO bulla_sampled.touched VALUES (TG_RELID, NULL, NEW.ctid);
        ELSIF TG_OP = 'UPDATE' THEN
            INSERT INTO bulla_sampled.touched VALUES (TG_RELID, OLD.ctid, NEW.ctid);
        ELSE
            INSERT INTO bulla_sampled.touched VALUES (TG_RELID, OLD.ctid, NULL);
        END IF;
        RETURN NULL;
    END $$
"""
_TRIGGERS = f"""
    CREATE TRIGGER note_insert AFTER INSERT ON {{0}} FOR EACH ROW
    WHEN (nextval('bulla_sampled.{ROW_COUNTER}') > 0) EXECUTE FUNCTION bulla_sampled.note();
    CREATE TRIGGER note_change AFTER UPDATE OR DELETE ON {{0}} FOR EACH ROW
    EXECUTE FUNCTION bulla_sampled.note()
"""


@dataclass
class _Loaded:
    """A place is a row's ctid."""

    ids: Ids
    places: dict[int, str] = field(default_factory=dict)
    at: dict[str, int] = field(default_factory=dict)


class StoredRows:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._loaded: dict[int, _Loaded] = {}
        evaluator.run(_SETUP)

    def keep_only(self, oids: Mapping[str, int]) -> None:
        self._loaded = {oid: each for oid, each in self._loaded.items() if oid in oids.values()}

    def load(self, oid: int, name: str, table: ReferenceDefinition, contents: Contents) -> None:
        """Changes only the rows that differ from those it has."""
        evaluator, relation = self._evaluator, f"public.{quote(name)}"
        loaded = self._loaded.get(oid) or _Loaded(new_ids(0))
        gone = loaded.ids[~np.isin(loaded.ids, contents.ids)].tolist()
        added = contents.at(np.flatnonzero(~np.isin(contents.ids, loaded.ids)))
        with evaluator.changing():
            # These rows have passed their foreign keys, and no delete here may cascade.
            script = [READ_STORED, "SELECT bulla_private.suspend_triggers()"]
            script += [_TRIGGERS.format(relation)] * (oid not in self._loaded)
            evaluator.run("; ".join([*script, *_setting_counters(table, contents.counters)]))
            if gone:
                places = [loaded.places[id] for id in gone]
                evaluator.rows(
                    f"DELETE FROM {relation} WHERE ctid = ANY ($1::text[]::tid[]) RETURNING 1",
                    places,
                )
            new = self._insert(name, table, added) if len(added) else []
            for id in gone:
                del loaded.at[loaded.places.pop(id)]
            loaded.places.update(pairs := list(zip(added.ids.tolist(), new, strict=True)))
            loaded.at.update((place, id) for id, place in pairs)
            loaded.ids, self._loaded[oid] = contents.ids, loaded

    def start_noting(self) -> None:
        """The next statement writes to a stored table, and reads the foreign ones.

        The table of notes goes with the statement's rollback, so no catalogue lists it.
        """
        self._evaluator.run(
            "SET LOCAL bulla_private.stored = 'target';"
            " CREATE UNLOGGED TABLE bulla_sampled.touched (relation oid, old_row tid, new_row tid);"
            f" SELECT setval('bulla_sampled.{ROW_COUNTER}', 0)"
        )

    def touched(self) -> list[int]:
        """The OIDs of the tables whose rows have changed since start_noting()."""
        self._evaluator.run(READ_STORED)
        query = "SELECT DISTINCT relation FROM bulla_sampled.touched"
        return [oid for (oid,) in self._evaluator.rows(query)]

    def changed(self, oid: int, name: str, table: ReferenceDefinition, was: Contents) -> Contents:
        noted = f"FROM bulla_sampled.touched WHERE relation = {oid:d}"
        at = self._loaded[oid].at
        old = self._evaluator.rows(f"SELECT old_row::text {noted} AND old_row IS NOT NULL")
        gone = np.array([at[place] for (place,) in old if place in at], np.int64)
        return was.changed(
            gone, self.read(name, table, f"ctid = ANY (ARRAY(SELECT new_row {noted}))")
        )

    def read(self, name: str, table: ReferenceDefinition, condition: str = "true") -> Contents:
        query = f"SELECT * FROM public.{quote(name)} WHERE {condition}"
        columns = [
            pa.array(each, pa.string()) for each in column_texts(self._evaluator, query).values()
        ]
        return Contents(new_ids(len(columns[0])), columns, self.counters(table))

    def counters(self, table: ReferenceDefinition) -> Counters:
        query = "SELECT last_value, is_called FROM {}"
        return [list(self._evaluator.rows(query.format(each))[0]) for each in _sequences(table)]

    def _insert(self, name: str, table: ReferenceDefinition, rows: Contents) -> list[str]:
        evaluator = self._evaluator
        query = _inserting(name, table.columns)
        texts = [json.dumps(values.to_pylist(), ensure_ascii=False) for values in rows.columns]
        try:
            with evaluator.connection.transaction():
                return [place for (place,) in evaluator.rows(query, *texts)]
        except psycopg.errors.CheckViolation:
            # A row passes a check such as `until > now()` when it is written, and not for ever.
            checks = {n: text for n, text in table.constraints.items() if text.startswith("CHECK")}
        for key in checks:
            evaluator.run(f"ALTER TABLE public.{quote(name)} DROP CONSTRAINT {quote(key)}")
        places = [place for (place,) in evaluator.rows(query, *texts)]
        for key, text in checks.items():
            try:
                with evaluator.connection.transaction():
                    evaluator.run(add_constraint(name, key, text))
            except psycopg.errors.CheckViolation:
                evaluator.run(add_constraint(name, key, f"{text} NOT VALID"))
        return places


def column_texts(evaluator: Evaluator, query: str) -> dict[str, list[str | None]]:
    """The answer's values as PostgreSQL prints them, by column."""
    cursor = evaluator.connection.execute(query.encode())
    result = cursor.pgresult
    assert result and cursor.description
    return {
        column.name: [
            None if (text := result.get_value(row, at)) is None else text.decode()
            for row in range(result.ntuples)
        ]
        for at, column in enumerate(cursor.description)
    }


def _inserting(name: str, columns: list[ReferenceColumn]) -> str:
    """Takes a JSON array of text for each column."""
    arrays = ", ".join(
        f"json_array_elements_text(${at + 1}::text::json)" for at in range(len(columns))
    )
    places = ", ".join(f"c{at}" for at in range(len(columns)))
    kept = [(at, column) for at, column in enumerate(columns) if not column.generated]
    names = f"({', '.join(quote(column.name) for _, column in kept)})" if kept else ""
    values = ", ".join(f"c{at}::{column.type}" for at, column in kept)
    return (
        f"INSERT INTO public.{quote(name)} {names} OVERRIDING SYSTEM VALUE"
        f" SELECT {values} FROM ROWS FROM ({arrays}) AS given ({places}) RETURNING ctid::text"
    )


def _sequences(table: ReferenceDefinition) -> list[str]:
    return [f"public.{quote(name)}" for name in table.sequences]


def _setting_counters(table: ReferenceDefinition, counters: Counters) -> Iterator[str]:
    for sequence, (value, used) in zip(_sequences(table), counters, strict=True):
        yield f"SELECT setval({psycopg.sql.quote(sequence)}, {value:d}, {bool(used)})"
