"""The script of the SQL edition, which is made from the extension's sources.

It is the extension's upgrade script, with sql/standins in place of sql/native. So it installs as
well as it upgrades. A function in C that has no stand-in keeps its name and raises an error, which
lets all the other files be taken as they are.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pgbulla import toolchain

SOURCES = toolchain.source_root() / "sql"
_CREATE = re.compile(r"^CREATE (?=(FUNCTION|PROCEDURE|AGGREGATE|VIEW|TRIGGER) )", re.MULTILINE)
_NAME = re.compile(r"^CREATE FUNCTION (bulla\.\w+)", re.MULTILINE)
_IN_C = re.compile(
    r"^CREATE FUNCTION (bulla\.\w+)([^;]*?)\s+AS 'MODULE_PATHNAME'[^;]*?LANGUAGE C([^;]*);",
    re.MULTILINE | re.IGNORECASE,
)
_REFUSAL = """
CREATE FUNCTION bulla.needs_extension(what text) RETURNS void
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE feature_not_supported USING MESSAGE =
        what || ' needs the extension, and this database has the SQL edition';
END $$;
COMMENT ON FUNCTION bulla.needs_extension IS 'internal: raises, for a function that is in C';
"""


def script(version: str) -> str:
    """To be run in a transaction."""
    first = (SOURCES / "order").read_text().split()
    others = sorted({file.parent.name for file in SOURCES.glob("*/*.sql")} - {*first, "standins"})
    folders = [_without_c() if name == "native" else _folder(name) for name in (*first, *others)]
    start = _read([SOURCES / "preamble_sql_edition.sql", SOURCES / "upgrade.sql"])
    text = _CREATE.sub("CREATE OR REPLACE ", "\n".join([start, *folders]))
    return text.replace("@version@", version)


def to_extension() -> str:
    """To be run in a transaction."""
    return _read([SOURCES / "to_extension.sql"])


def _read(files: Iterable[Path]) -> str:
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


def _folder(name: str) -> str:
    return _read(sorted(SOURCES.glob(f"{name}/*.sql")))


def _without_c() -> str:
    standins = _folder("standins")
    return "\n".join([standins, _REFUSAL, *_refusals(set(_NAME.findall(standins)))])


def _refusals(replaced: set[str]) -> Iterator[str]:
    for name, shape, properties in _IN_C.findall(_folder("native")):
        # PL/pgSQL cannot take an aggregate's state. Only tables of rows use those aggregates.
        if name not in replaced and not re.search(r"\binternal\b", shape):
            yield (
                f"CREATE FUNCTION {name}{shape}\nLANGUAGE plpgsql{properties} AS $$\n"
                f"BEGIN PERFORM bulla.needs_extension('{name}'); END $$;\n"
                f"COMMENT ON FUNCTION {name} IS 'internal: only the extension has this';\n"
            )
