"""Inserting columns of text in a reference table, for COPY and for `bulla load`.

They are the parameters of one statement, which can run again if its transaction is overtaken.
"""

import json
from collections.abc import Mapping, Sequence

from pgbulla.model.relations import ReferenceDefinition
from pgbulla.query.executor import Executor
from pgbulla.query.plan.lexer import quote
from pgbulla.query.plan.statement import Statement, parse

# A cast to varchar(8) would cut a longer value short, where an INSERT refuses it.
_BARE_TYPE = "SELECT format_type($1::text::regtype, -1)"


def insertion(
    executor: Executor,
    name: str,
    table: ReferenceDefinition,
    texts: Mapping[str, Sequence[str | None]],
    only_new: bool = False,
) -> tuple[Statement, list[str]]:
    """The statement and its parameters. With `only_new`, it skips rows that the table has."""
    types = {column.name: column.type for column in table.columns}
    bare = [executor.evaluator.rows(_BARE_TYPE, types[column])[0][0] for column in texts]
    target, listed = f"public.{quote(name)}", ", ".join(map(quote, texts))
    values = ", ".join(f"{quote(c)}::{type}" for c, type in zip(texts, bare, strict=True))
    exact = ", ".join(f"{quote(column)}::{types[column]}" for column in texts)
    new = f" WHERE ROW({exact})::text NOT IN (SELECT ROW({listed})::text FROM {target})"
    start = (
        f"INSERT INTO {target} ({listed}) OVERRIDING SYSTEM VALUE SELECT {values} FROM ROWS FROM"
    )
    arrays = ", ".join(["json_array_elements_text(%s::json)"] * len(texts))
    end = f"AS given ({listed}){new * only_new}"
    text = f"{start.replace('%', '%%')} ({arrays}) {end.replace('%', '%%')}"
    return parse(text), [json.dumps(each, ensure_ascii=False) for each in texts.values()]
