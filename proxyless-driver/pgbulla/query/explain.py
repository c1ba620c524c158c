"""EXPLAIN: each scan's plan, what it proves, what the server learns, and why none was faster."""

from collections.abc import Iterator

from pgbulla.model.schema import MAX_TIME, MIN_TIME
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.feeds import TableFeed
from pgbulla.query.plan.statement import Params, Statement
from pgbulla.query.query import Manner, Query
from pgbulla.verify.verdict import to_datetime
from pgbulla.verify.window import ALL_TIME, Window

_NAMED = 8


def explain(
    executor: Executor, statement: Statement, params: Params, demands: Demands, analyze: bool
) -> list[str]:
    """Without `analyze`, it reads no more than it takes to size the proof."""

    text = f"EXPLAIN (ANALYZE {analyze}, TIMING false) {statement.text}".encode()
    _, query = executor.run(
        statement, demands, lambda private: private.execute(text, params), Manner(dry=not analyze)
    )
    return list(_lines(query, analyze))


def _lines(query: Query, analyze: bool) -> Iterator[str]:
    verdicts = {table.name: table for table in query.verdict.tables}
    for feed in query.table_feeds:
        yield f"{feed.scan.name.capitalize()} on {feed.scan.table.name}"
        yield from (f"  {line}" for line in _details(feed, analyze))
        if (verdict := verdicts[feed.scan.table.name]).exclusions:
            yield f"  Leaves out: {verdict.named_exclusions}"
        if verdict.part:
            yield f"  Only the part with {verdict.part}"
        if verdict.corrections:
            yield f"  {'Ignores' if verdict.as_sealed else 'Applies'}: {verdict.named_corrections}"
    for reference in query.verdict.references:
        yield f"Reference table {reference.name}"
        yield f"  Proves: that these are all its rows at version {reference.version}"
        yield "  Server learns: that it was read, unless cached, and which devices it leads to"
    for name in query.verdict.unverified:
        yield f"Unverified copy of {name}"
        yield "  Proves: nothing, since it is an ordinary table"
        yield "  Server learns: that the whole table was read"
    yield "The rest of the query runs on the private PostgreSQL; the server never sees its text."
    yield (
        "The server always knows the schema, device names, record times, counts and padded sizes."
    )


def _details(feed: TableFeed, analyze: bool) -> Iterator[str]:
    if not (scope := feed.scope):
        yield "Never ran"
        return
    table, names = feed.scan.table, [device.name for device in feed.reading.devices(scope)]
    shown = ", ".join(names[:_NAMED]) + (", ..." if len(names) > _NAMED else "")
    yield f"Devices: {len(names):,} of {len(table.roster):,}" + (f" ({shown})" if names else "")
    yield f"Window: {_window(scope.window)}"
    if feed.secret:
        yield "Not narrowed by other rows: that would show the server what their payloads hold"
    elif not analyze and any(each.parameters for each in feed.chosen.narrowing.watched):
        yield "Narrowed further as it runs, by devices or times from other rows"
    yield from feed.scan.claims(feed.reading.tally, scope, dry=not analyze)
    yield from feed.chosen.notes


def _window(window: Window) -> str:
    if window.empty or window == ALL_TIME:
        return "empty" if window.empty else "all time"
    ends = [("from", window.first, MIN_TIME), ("to", window.last, MAX_TIME)]
    return " ".join(f"{word} {to_datetime(at)}" for word, at, open in ends if at != open)
