"""Recognising joins on columns whose terms share a key, which the server can therefore match."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pgbulla.model.terms.declare import Term
from pgbulla.query.plan.source import Source
from pgbulla.query.plan.tree import Expression, Step

_KEEP_ROWS = ("buffer", "sort")
_KEEP_VALUES = (*_KEEP_ROWS, "group", "unique")


class Partner(NamedTuple):
    """A row is needed only if its `term` is the `other_term` of a row of the other scan."""

    term: Term
    other: Source
    other_term: Term


def find_partners(source: Source, sources: Sequence[Source]) -> Iterator[Partner]:
    for join in _joins_above(source.step, _KEEP_ROWS):
        others = [
            other
            for other in sources
            if other is not source and join in _joins_above(other.step, _KEEP_VALUES)
        ]
        for test in join.more:
            equal = test.kind == "call" and test.operator == "=" and test.name
            for own, theirs in (test.args, test.args[::-1]) if equal else ():
                for other in others:
                    term, other_term = _join_term(source, own), _join_term(other, theirs)
                    if term and other_term and _key(term) == _key(other_term):
                        yield Partner(term, other, other_term)


def _key(term: Term) -> object:
    return term.group, term.generation


def _joins_above(scan: Step, through: Sequence[str]) -> list[Step]:
    """The inner joins that the scan's rows reach through nothing but such joins and these steps."""
    joins = []
    for step, _ in scan.above:
        if step.join in ("inner", "semi"):
            joins.append(step)
        elif step.kind not in through:
            break
    return joins


def _join_term(source: Source, side: Expression) -> Term | None:
    column = source.column(side)
    return next((t for t in source.table.terms if t.group and t.column == column), None)
