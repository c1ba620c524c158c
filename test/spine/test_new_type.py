"""A type's facts are in one place, so adding one entry there adds a type."""

import re
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
from sqlalchemy.dialects import postgresql

import pgbulla
from pgbulla.core import values
from pgbulla.model import types
from pgbulla.model.schema import Column
from pgbulla.model.types import TYPES, Facts, Family, Type
from support import with_extension

VARCHAR = "character varying"


@pytest.fixture
def varchar(monkeypatch):
    """Without this entry, such a column is text, and its answers have text's OID."""
    facts = Facts(
        Family.TEXT, 1043, None, "bulla_value", ("string",), ("VARCHAR",), roles=("device", "key")
    )
    monkeypatch.setitem(TYPES, VARCHAR, facts)


def test_one_entry_takes_a_type_from_create_to_select(varchar, world, tmp_path):
    terms = with_extension(", equality = 'note'")
    world.create(
        "CREATE TABLE notes (d varchar, t timestamptz, note varchar, n integer)"
        f" WITH (device = 'd', time = 't'{terms})"
    )
    world.insert(
        "notes", [["a", "2024-01-01 00:00Z", "dry", 1], ["b", "2024-01-01 00:01Z", None, 2]]
    )
    file = tmp_path / "notes.csv"
    file.write_text('d,t,note,n\na,2024-01-02 00:00Z," wet, ü ",3\nc,2024-01-02 00:01Z,007,4\n')
    loaded = world.bulla("load", "notes", file)
    assert loaded.status == 0, loaded.err
    with world.twin.cursor().copy("COPY notes FROM STDIN (FORMAT csv, HEADER)") as copy:
        copy.write(file.read_bytes())

    answer = world.same("SELECT d, note FROM notes ORDER BY t")
    assert [column.type_code for column in answer.description] == [1043, 1043]
    notes = answer.fetch_arrow()["note"]
    assert (notes.type, notes.to_pylist()) == (pa.string(), ["dry", None, " wet, ü ", "007"])
    world.same("SELECT * FROM notes WHERE d = 'a' ORDER BY t")
    world.same("SELECT n FROM notes WHERE note = '007'")
    world.same("SELECT d, sum(n) FROM notes GROUP BY d ORDER BY d")
    world.same("SELECT note, count(*) FROM notes GROUP BY note ORDER BY note")
    assert world.audit().findings == []


def test_the_same_entry_serves_devices_and_sqlalchemy(varchar):
    kind = Type(VARCHAR)
    assert values.encode(Column(1, "note", kind), "ü") == "ü".encode()
    with pytest.raises(pgbulla.DataError, match="is character varying, and cannot hold 5"):
        values.encode(Column(1, "note", kind), 5)
    assert type(kind.sqlalchemy()) is postgresql.VARCHAR


@pytest.mark.parametrize("kind", [*types.plain_types(), Type("numeric", 6, 1)], ids=str)
def test_facts_agree_with_psycopg_sqlalchemy_and_arrow(kind):
    assert kind.oid == psycopg.postgres.types[kind.name].oid
    assert type(kind.sqlalchemy()) is postgresql.base.ischema_names[kind.name.removesuffix("tz")]
    assert kind.variable == (kind.arrow.num_buffers == 3)
    if not kind.variable and not kind.modifiers:
        assert kind.size == max(kind.arrow.bit_width // 8, 1)


def test_a_job_cannot_leave_a_family_out():
    with pytest.raises(NotImplementedError, match=r"an entry for the family UUID$"):
        types.for_each_family({family: None for family in Family if family is not Family.UUID})


def test_no_other_module_looks_at_a_types_name():
    files = set(Path(pgbulla.__file__).parent.rglob("*.py")) - {Path(types.__file__)}
    assert [f for f in files if re.search(r"\b(type|kind)\.name\b", f.read_text())] == []
