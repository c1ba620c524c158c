"""Which of a plan's parameters change while it runs, and which could give a payload away.

A parameter carries a value from one part of a plan to another: from a join's outer row, into a
subquery, or out of one. A request that followed a secret one would tell the server about a payload
value, or about which rows passed a test of one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

from pgbulla.query.plan.source import Source
from pgbulla.query.plan.tree import Expression, Plan, Step, inside


class Parameters:
    """`sources` are the scans of Bulla's tables. `varying` parameters are set more than once."""

    def __init__(self, plan: Plan, sources: Mapping[Step, Source]) -> None:
        self._plan, self._sources = plan, sources
        self.secret: set[int] = set()
        self.varying: set[int] = set()
        if any(step.parameters for step in plan.steps):
            _close(self.secret, self._secret_ones)
            _close(self.varying, self._varying_ones)

    def is_secret(self, step: Step) -> bool:
        """Whether a payload may decide which rows the step gives, or what is in them."""
        return any(
            self._is_secret_itself(each) or self._any_secret(each.subqueries) for each in step.below
        )

    def is_rescanned(self, scan: Step) -> bool:
        if any(step.feeds or (step.passes and input) for step, input in scan.above):
            return True
        steps = [scan, *(step for step, _ in scan.above)]
        return any(self.varying.intersection(step.parameters) for step in steps) or any(
            step.kind == "join" and input and not _is_buffered(scan, step)
            for step, input in scan.above
        )

    def _is_secret_itself(self, step: Step) -> bool:
        return (
            (step in self._sources and self._sources[step].reads_payload)
            # A temporary table may hold payloads that an earlier statement has put there.
            or (step.kind != "scan" and bool(step.table))
            or not self.secret.isdisjoint(step.parameters)
            or (step.shared is not None and self.is_secret(self._plan.subplans[step.shared]))
        )

    def _gates(self, repeated: Step) -> bool:
        """Whether in each run of this, a payload that one scan reads may decide if another runs."""
        return len(self._scans_in(repeated)) > 1 and self.is_secret(repeated)

    def _scans_in(self, root: Step) -> set[Step]:
        found = {step for step in root.below if step in self._sources}
        for step in root.below:
            numbers = [subquery.number for subquery in (*step.first, *step.subqueries)]
            for number in numbers if step.shared is None else [*numbers, step.shared]:
                found |= self._scans_in(self._plan.subplans[number])
        return found

    def _any_secret(self, subqueries: Iterable[Expression]) -> bool:
        return any(self.is_secret(self._plan.subplans[each.number]) for each in subqueries)

    def _secret_ones(self) -> Iterator[int]:
        for step in self._plan.steps:
            if step.passes and (self.is_secret(step.inputs[0]) or self._gates(step.inputs[1])):
                yield from step.passes
            if step.feeds and self.is_secret(step):
                yield from step.feeds
            for subquery in step.first:
                if self._any_secret([subquery]):
                    yield from subquery.sets
            for expression in step.expressions if step.subqueries else ():
                for subquery in _subqueries([expression]):
                    # Another subquery may decide whether this one runs, or give its argument.
                    others = _subqueries([expression, *step.conditions, *step.more])
                    if (
                        self._is_secret_itself(step)
                        or self._gates(self._plan.subplans[subquery.number])
                        or any(map(self.is_secret, step.inputs))
                        or self._any_secret(other for other in others if other is not subquery)
                    ):
                        yield from subquery.passes
                    if self._any_secret([subquery]):
                        yield from subquery.sets

    def _varying_ones(self) -> Iterator[int]:
        for step in self._plan.steps:
            yield from (*step.passes, *step.feeds)
            for subquery in step.subqueries:
                yield from (*subquery.passes, *subquery.sets)
            for subquery in step.first:
                if self.varying.intersection(self._plan.subplans[subquery.number].parameters):
                    yield from subquery.sets


def _subqueries(expressions: Iterable[Expression]) -> list[Expression]:
    """Those that these expressions run themselves, and not through a lower step."""
    lower = {id(p) for each in inside(expressions) if each.kind == "computed" for p in each.parts}
    return [p for p in inside(expressions) if p.kind == "subquery" and id(p) not in lower]


def _is_buffered(scan: Step, join: Step) -> bool:
    between = [step for step, _ in scan.above]
    return any(step.kind in ("buffer", "sort") for step in between[: between.index(join)])


def _close(found: set[int], more: Callable[[], Iterable[int]]) -> None:
    while not found.issuperset(new := set(more())):
        found |= new
