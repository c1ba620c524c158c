"""A plan as the wrapper describes it: steps, and the expressions that they compute.

Both are made straight from JSON, whose members wrapper/describe.c lists. In a plan, a step names
the outputs of its inputs by number. Here each such name is followed down: to the table's column if
the value is passed on unchanged, and else to the expression that computes it.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from psycopg.postgres import types

BOOLEAN, DATE, NAIVE, INSTANT, INTERVAL, TEXT, NUMERIC = (
    types[name].oid
    for name in ("bool", "date", "timestamp", "timestamptz", "interval", "text", "numeric")
)
VARCHAR = types["varchar"].oid
INTEGERS = frozenset(types[name].oid for name in ("int2", "int4", "int8"))
FLOATS = frozenset(types[name].oid for name in ("float4", "float8"))
NUMBERS = INTEGERS | FLOATS | {NUMERIC}
TIMES = frozenset([DATE, NAIVE, INSTANT])
MIRROR = {"<": ">", "<=": ">=", "=": "=", "<>": "<>", ">=": "<=", ">": "<"}


class Expression:
    """A "column" is `scan`'s column `number`, or if `scan` is None a value from anywhere else."""

    id: int
    type: int
    kind: str
    name = operator = ""
    number = collation = volatile = distinct = ordered = 0
    value: Any = None
    scan: "Step | None" = None
    args: Sequence["Expression"] = ()
    filter: Sequence["Expression"] = ()
    direct: Sequence["Expression"] = ()
    passes: Sequence[int] = ()
    sets: Sequence[int] = ()

    @cached_property
    def parts(self) -> list["Expression"]:
        """Itself, and all that is inside it."""
        found = [self]
        for part in found:
            found += (*part.args, *part.filter, *part.direct)
        return found

    @cached_property
    def columns(self) -> set[tuple["Step | None", int]]:
        return {(part.scan, part.number) for part in self.parts if part.kind == "column"}

    @cached_property
    def parameters(self) -> set[int]:
        return {part.number for part in self.parts if part.kind == "parameter"}

    @cached_property
    def repeatable(self) -> bool:
        """Whether the same columns and parameters give the same value throughout the statement."""
        return not any(
            part.volatile or part.kind == "subquery" or part.name == "statement_timestamp"
            for part in self.parts
        )

    @cached_property
    def standalone(self) -> bool:
        """Whether the wrapper can evaluate it outside its step, given its one column if any."""
        bound = ("computed", "aggregate") + ("placeholder",) * self._has_free_placeholder
        return (
            self.repeatable
            and len(self.columns) <= 1
            and not any(part.kind in bound for part in self.parts)
        )

    @property
    def constant(self) -> bool:
        return not self.columns and self.standalone

    @property
    def bare(self) -> "Expression":
        """Without what changes no value: a collation, or being computed by a lower step."""
        return self.args[0].bare if self.kind in ("relabel", "computed") else self

    @property
    def _has_free_placeholder(self) -> bool:
        return self.kind == "placeholder" or (
            self.kind != "case" and any(arg._has_free_placeholder for arg in self.args)
        )

    def sides(self) -> Iterator[tuple["Expression", str, "Expression"]]:
        """The ways to read a built-in comparison as (something, operator, constant)."""
        if self.operator in MIRROR and self.name and len(self.args) == 2:
            left, right = self.args
            if right.constant:
                yield left, self.operator, right
            if left.constant and self.kind == "call":
                yield right, MIRROR[self.operator], left


def inside(expressions: Iterable[Expression]) -> list[Expression]:
    return [part for expression in expressions for part in expression.parts]


class SortKey(NamedTuple):
    """`direction` is 1 or -1 in the type's usual order, and else 0."""

    expression: Expression
    direction: int
    nulls_first: bool
    collation: int


class Step:
    """A join's `inputs` are its outer and inner side, and `more` are its conditions.

    `first` are the subqueries that give it parameters. `parameters` are all that it needs.
    `is_root` is true of the statement's last step, and not of a subquery's.
    """

    id: int
    kind: str
    join = sampling = ""
    table = ordered = with_ties = 0
    is_root = False
    shared: int | None = None
    parent: "Step | None" = None
    inputs: Sequence["Step"] = ()
    outputs: Sequence[Expression] = ()
    conditions: Sequence[Expression] = ()
    more: Sequence[Expression] = ()
    first: Sequence[Expression] = ()
    count: Sequence[Expression] = ()
    offset: Sequence[Expression] = ()
    passed: Sequence[Expression] = ()
    passes: Sequence[int] = ()
    feeds: Sequence[int] = ()
    parameters: Sequence[int] = ()
    columns: Sequence[int] = ()
    keys: Sequence[int] = ()
    order: Sequence[Sequence[int]] = ()

    @classmethod
    def scan(cls) -> "Step":
        """For an expression that is not in a plan yet."""
        step = cls()
        step.kind = "scan"
        return step

    @property
    def expressions(self) -> list[Expression]:
        return [
            *self.outputs,
            *self.conditions,
            *self.more,
            *self.count,
            *self.offset,
            *self.passed,
        ]

    @cached_property
    def below(self) -> list["Step"]:
        """Itself and all the steps that feed it rows, each after its inputs."""
        return [*(step for input in self.inputs for step in input.below), self]

    @cached_property
    def above(self) -> list[tuple["Step", int]]:
        """The steps that its rows go on to, nearest first, each with the input that they enter."""
        if not (parent := self.parent):
            return []
        return [(parent, parent.inputs.index(self)), *parent.above]

    @cached_property
    def subqueries(self) -> list[Expression]:
        """Those that its expressions run. One that a lower step runs is among them too."""
        parts = inside(each for each in self.expressions if each.kind != "column")
        return [part for part in parts if part.kind == "subquery"]

    @property
    def repeatable(self) -> bool:
        return all(each.repeatable for step in self.below for each in step.expressions)

    @property
    def key_expressions(self) -> list[Expression]:
        return [self.inputs[0].outputs[place - 1] for place in self.keys]

    @property
    def sort_keys(self) -> list[SortKey]:
        return [
            SortKey(self.outputs[place - 1], direction, bool(nulls), collation)
            for place, direction, nulls, collation in self.order
        ]


class Plan:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.root, *self.subplans = steps
        self.root.is_root = True
        self.steps = [step for tree in steps for step in tree.below]
        self.scans = [step for step in self.steps if step.kind == "scan"]
        for step in self.steps:
            for input in step.inputs:
                input.parent = step
            link(step.expressions, step)


def link(expressions: Iterable[Expression], step: Step) -> None:
    """Follows down the columns of a step, whose inputs are linked already."""
    for each in expressions:
        if each.kind != "column":
            link([*each.args, *each.filter, *each.direct], step)
        elif each.name == "own":
            each.scan = step if step.kind == "scan" else None
        elif 0 < each.number <= len(outputs := _outputs(step, each.name == "inner")):
            source = outputs[each.number - 1]
            if source.kind == "column":
                each.scan, each.number = source.scan, source.number
            else:
                each.kind, each.args = "computed", [source]


def _outputs(step: Step, inner: bool) -> Sequence[Expression]:
    """Any other kind of step may mix the outputs of several inputs, or change them."""
    known = step.kind != "other" and len(step.inputs) > inner
    return step.inputs[inner].outputs if known else ()


def _node(members: dict[str, Any]) -> Any:
    if "ask" in members:
        return members
    node = Expression() if "type" in members else Step()
    node.__dict__ = members
    return node


parse_request = json.JSONDecoder(object_hook=_node).decode
