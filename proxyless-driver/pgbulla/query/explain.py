"""EXPLAIN: the plan, what it proves, and what the server learns."""

from collections.abc import Iterator

from pgbulla.model.schema import MAX_TIME, MIN_TIME
from pgbulla.query.by_terms import ByTerms
from pgbulla.query.executor import Ready
from pgbulla.query.plans import FreshnessProof, Summaries, VerifiedScan
from pgbulla.read.history import ALL_TIME, History, Window
from pgbulla.verify.verdict import counted, to_datetime

_NAMED = 8


def explain(ready: Ready) -> Iterator[str]:
    for (step, history), verdict in zip(ready.steps, ready.verdict.tables, strict=True):
        yield f"{step.name.capitalize()} on {step.table.name}"
        yield from (f"  {line}" for line in _details(step, history))
        if verdict.exclusions:
            yield f"  Leaves out: {verdict.named_exclusions}"
    for name in ready.verdict.unverified:
        yield f"Unverified copy of {name}"
        yield "  Proves: nothing, since it is an ordinary table"
        yield "  Server learns: that the whole table was read"
    yield "The rest of the query runs on the private PostgreSQL; the server never sees its text."
    yield (
        "The server always knows the schema, device names, record times, counts and padded sizes."
    )


def _details(step: VerifiedScan, history: History) -> Iterator[str]:
    scope, table = step.scope, step.table
    names = [device.name for device in scope.devices]
    shown = ", ".join(names[:_NAMED]) + (", ..." if len(names) > _NAMED else "")
    yield f"Devices: {len(names):,} of {len(table.roster):,}" + (f" ({shown})" if names else "")
    yield f"Window: {_window(scope.window)}"
    if isinstance(step, ByTerms) and step.level != "complete":
        yield from step.claims(history)
        return
    yield f"Records read: {history.records_read:,}"
    more = ", and the hashes of what is left out" if history.sampled and history.dry else ""
    yield f"Proof size: {counted(history.prover.proof_bytes, 'byte')}{more}"
    proves, learns = "every sealed record in the window is there, unaltered and once", ""
    if history.sampled:
        yield f"Sample: {history.sampled}"
        proves = "the records are exactly the sample that the rate and any seed choose"
        learns = ", with the rate and any seed"
    elif isinstance(step, Summaries):
        proves = "signed summaries and edge epochs cover the window's sealed records, each once"
        learns = ", so the edges of any buckets" if step.classifier and step.classifier.span else ""
    elif isinstance(step, FreshnessProof):
        proves = "the records are genuine, and no newer one that matches is sealed"
    if scope.keys is not None and not history.sampled:
        learns = ", so which epochs may hold the key"
    yield f"Proves: complete; {proves}"
    yield f"Server learns: these devices, this window, and which nodes and epochs are read{learns}"


def _window(window: Window) -> str:
    if window.empty or window == ALL_TIME:
        return "empty" if window.empty else "all time"
    ends = [("from", window.first, MIN_TIME), ("to", window.last, MAX_TIME)]
    return " ".join(f"{word} {to_datetime(at)}" for word, at, open in ends if at != open)
