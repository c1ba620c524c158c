"""From a scan's conditions to the devices, times and keys that can pass them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache, partial, reduce
from typing import Any, NamedTuple, NoReturn, TypeAlias
from uuid import UUID

import numpy as np

from pgbulla.model.schema import DAY, MAX_TIME, MIN_TIME, Column
from pgbulla.model.types import Family, Type, for_each_family
from pgbulla.query.plan.rising import Rising, compared, first_time
from pgbulla.query.plan.source import Source
from pgbulla.query.plan.tree import DATE, INSTANT, INTEGERS, NAIVE, TIMES, Expression
from pgbulla.query.plan.values import UNKNOWN
from pgbulla.verify.window import ALL_TIME, Window

_NEVER = Window(MAX_TIME, MIN_TIME)
_MOST_KEYS = 1000
# Under these, values are equal only if they are the same: every collation here is deterministic.
_EQUALS = {
    *("texteq", "byteaeq", "uuid_eq", "numeric_eq", "int2eq", "int4eq", "int8eq"),
    *(f"int{a}{b}eq" for a in "248" for b in "248"),
}
# The type of an array's elements, for each array of times.
_ELEMENTS = {1182: DATE, 1115: NAIVE, 1185: INSTANT}


class Scope(NamedTuple):
    """No record outside it passes the conditions. None stands for all devices, or any key.

    If it is `exact`, a record inside passes too, unless it is `loose` and the device does not.
    """

    devices: frozenset[int] | None = None
    window: Window = ALL_TIME
    keys: frozenset[Any] | None = None
    exact: bool = True
    loose: bool = False

    def within(self, other: "Scope") -> "Scope":
        return Scope(
            _common(self.devices, other.devices),
            _window(max(self.window[0], other.window[0]), min(self.window[1], other.window[1])),
            _common(self.keys, other.keys),
            self.exact and other.exact,
            self.loose or other.loose,
        )


_UNSURE, _ANY_DEVICE = Scope(exact=False), Scope(loose=True)
_Test: TypeAlias = Callable[[Collection[int]], Scope]


def hull(scopes: Sequence[Scope]) -> Scope:
    """A scope around them all. It stays exact if they differ in their devices alone."""
    alike = len({scope[1:4] for scope in scopes}) == 1
    return Scope(
        _united([scope.devices for scope in scopes]),
        Window(min(s.window.first for s in scopes), max(s.window.last for s in scopes)),
        _united([scope.keys for scope in scopes]),
        alike and scopes[0].exact,
        loose=True,
    )


class Narrowing:
    """`watched` are the expressions whose values scope() needs. It may probe others with them."""

    def __init__(self, source: Source) -> None:
        self._source, self._table = source, source.table
        self.watched: list[Expression] = []
        self.probes_with_parameters = False
        # The conditions that narrow nothing, and those on the device alone.
        self.unused: list[Expression] = []
        self.on_device: list[Expression] = []
        self._tests = []
        for condition in source.step.conditions:
            test = self._compile(condition)
            self._tests.append(test or (lambda _: _UNSURE))
            self.unused += [] if test else [condition]
            self.on_device += [condition] * source.is_on(condition, self._table.schema.device)

    def scope(self, ignored: Collection[int] = ()) -> Scope:
        """By the present values, leaving out the conditions on these parameters."""
        return reduce(Scope.within, [test(ignored) for test in self._tests] or [Scope()])

    def by_constants(self) -> Scope:
        """All that is known before the plan runs."""
        return self.scope({n for each in self._source.step.conditions for n in each.parameters})

    def settle(self, conditions: Collection[Expression]) -> None:
        """The plan tests these on each record itself, so they leave a scope exact."""
        for at, condition in enumerate(self._source.step.conditions):
            if condition in conditions:
                self._tests[at] = partial(_settled, self._tests[at])

    def _compile(self, condition: Expression) -> _Test | None:
        source, schema = self._source, self._table.schema
        if source.is_on(condition, schema.device):
            find = self._listed(condition, schema.device) or self._probed(condition)
            return self._guarded(condition, find, _ANY_DEVICE)
        if condition.kind in ("and", "or"):
            return self._joined(condition)
        if not (found := self._timed(condition) or self._listed(condition, self._table.key)):
            return None
        return self._guarded(condition, found, _UNSURE)

    def _guarded(self, on: Expression, find: Callable[[], Scope | None], wide: Scope) -> _Test:
        parameters = on.parameters
        find = find if parameters else cache(find)
        return lambda ignored: (find() if parameters.isdisjoint(ignored) else None) or wide

    def _joined(self, condition: Expression) -> _Test | None:
        tests = [test for part in condition.args if (test := self._compile(part))]
        if not tests or (condition.kind == "or" and len(tests) < len(condition.args)):
            return None
        join = hull if condition.kind == "or" else lambda scopes: reduce(Scope.within, scopes)
        return lambda ignored: join([test(ignored) for test in tests])._replace(exact=False)

    def _watch(self, constant: Expression) -> None:
        if constant.kind != "constant":
            self.watched.append(constant)

    def _watch_parameters(self, probed: Expression) -> None:
        found = [part for part in probed.parts if part.kind == "parameter"]
        self.watched += found
        self.probes_with_parameters |= bool(found)

    def _listed(self, test: Expression, column: Column) -> Callable[[], Scope | None] | None:
        """For `column = constant` and `column IN (...)`."""
        sides = test.sides() if test.name in _EQUALS and test.kind != "all" else ()
        constant = next((c for side, _, c in sides if self._source.column(side) is column), None)
        if not constant:
            return None
        self._watch(constant)

        def find() -> Scope | None:
            if (value := self._source.values.of(constant)) is UNKNOWN:
                return None
            given = (value or []) if test.kind == "any" else [value]
            if column is self._table.schema.device:
                named = (self._table.devices.get(str(each)) for each in given if each is not None)
                return Scope(frozenset(device.number for device in named if device))
            keys = frozenset(_key(column, each) for each in given if each is not None) - {None}
            return Scope(keys=keys) if len(keys) <= _MOST_KEYS else None

        return find

    def _probed(self, condition: Expression) -> Callable[[], Scope | None]:
        self._watch_parameters(condition)

        def find() -> Scope | None:
            results = self._source.values.probe(condition, self._table.device_values)
            return (
                None if results is None else Scope(frozenset(np.flatnonzero(results == 1).tolist()))
            )

        return find

    def _timed(self, test: Expression) -> Callable[[], Scope | None] | None:
        source = self._source
        for side, operator, constant in test.sides():
            type = constant.type if test.kind == "call" else _ELEMENTS.get(constant.type)
            if operator == "<>" or test.kind == "all" or not type:
                continue
            if source.column(side) is self._table.schema.time and type in TIMES:
                self._watch(constant)
                return lambda: self._bounded(side.type, operator, constant, type)
            if test.kind == "call" and (found := compared(source, side, constant)):
                if operator == "=" and side.type not in TIMES | INTEGERS:
                    return None
                self._watch_parameters(test)
                return self._once_each(
                    test, partial(self._searched, test, found, operator, constant)
                )
        return None

    def _once_each(
        self, test: Expression, search: Callable[[], Scope | None]
    ) -> Callable[[], Scope | None]:
        """A search takes several probes, and a join may bring the same values again and again."""
        given = [part for part in test.parts if part.kind == "parameter"]
        if not all(part.type in TIMES | INTEGERS for part in given):
            return search
        remembered = lru_cache(_MOST_KEYS)(lambda *_: search())
        return lambda: remembered(*map(self._source.values.of, given))

    def _bounded(self, own: int, operator: str, constant: Expression, type: int) -> Scope | None:
        if (value := self._source.values.of(constant)) is UNKNOWN:
            return None
        scopes = []
        for each in value if isinstance(value, list) else [value]:
            if each is not None:
                if not (ends := self._as(own, type, each)):
                    return None
                scopes.append(Scope(window=_compared(operator, *ends), exact=ends[0] == ends[1]))
        if len(scopes) == 1:
            return scopes[0]
        return hull(scopes)._replace(exact=False) if scopes else Scope(window=_NEVER)

    def _as(self, own: int, type: int, value: int) -> tuple[int, int] | None:
        """The least and greatest microseconds of type `own` that can be equal to a constant."""
        time = value * DAY if type == DATE else value
        if (own == INSTANT) == (type == INSTANT):
            return time, time
        if not (zone := self._source.values.session_zone):
            return None
        low, high = zone.offsets_near(time)
        return (time - high, time - low) if own == INSTANT else (time + low, time + high)

    def _searched(
        self, test: Expression, side: Rising, operator: str, constant: Expression
    ) -> Scope | None:
        """Finds where a comparison of a rising expression turns true, or false."""
        source, expression = self._source, side.expression
        first: int | None = MIN_TIME
        end: int | None = MAX_TIME + 1
        exact = not side.slack
        if ">" in operator:
            first = first_time(source, test, lambda results: results == 1)
        elif "<" in operator:
            end = first_time(source, test, lambda results: results == 0)
        elif type(value := source.values.of(constant)) is not int:
            return None
        elif expression.type in INTEGERS:
            first = first_time(source, expression, lambda results: results >= value)
            end = first_time(source, expression, lambda results: results > value)
        elif ends := self._as(expression.type, constant.type, value):
            unit, exact = DAY if expression.type == DATE else 1, exact and ends[0] == ends[1]
            first = first_time(source, expression, lambda results: results >= -(-ends[0] // unit))
            end = first_time(source, expression, lambda results: results > ends[1] // unit)
        else:
            return None
        if first is None or end is None:
            return None
        return Scope(window=_window(first - side.slack, end - 1 + side.slack), exact=exact)


def _settled(test: _Test, ignored: Collection[int]) -> Scope:
    return test(ignored)._replace(exact=True, loose=False)


def _compared(operator: str, low: int, high: int) -> Window:
    first = MIN_TIME if "<" in operator else low + (operator == ">")
    return _window(first, MAX_TIME if ">" in operator else high - (operator == "<"))


def _window(first: int, last: int) -> Window:
    first, last = max(first, MIN_TIME), min(last, MAX_TIME)
    return Window(first, last) if first <= last else _NEVER


def _key(column: Column, value: Any) -> Any:
    """The constant as a value of the column, or None if the column can hold no equal one."""
    return _KEYS[column.type.family](column.type, value)


def _integer_key(type: Type, value: int) -> int | None:
    return value if -1 <= value >> type.arrow.bit_width - 1 <= 0 else None


def _decimal_key(type: Type, value: Any) -> Decimal | None:
    if not (number := Decimal(value)).is_finite():
        return None
    units, rest = divmod(Fraction(number) * 10**type.scale, 1)
    fits = not rest and abs(units) < 10**type.precision
    return Decimal(f"{units}e-{type.scale}") if fits else None


def _never_a_key(type: Type, value: Any) -> NoReturn:
    raise NotImplementedError(f"a key column cannot be {type}")


_KEYS: Mapping[Family, Callable[[Type, Any], Any]] = for_each_family(
    {
        Family.TEXT: lambda _, text: text,
        Family.BYTES: lambda _, text: bytes.fromhex(text[2:]),
        Family.UUID: lambda _, text: UUID(text).bytes,
        Family.INTEGER: _integer_key,
        Family.DECIMAL: _decimal_key,
        Family.FLOAT: _never_a_key,
        Family.BOOLEAN: _never_a_key,
        Family.DATE: _never_a_key,
        Family.INSTANT: _never_a_key,
        Family.LOCAL_TIME: _never_a_key,
        Family.LITERAL: _never_a_key,
    }
)


def _common(a: frozenset[Any] | None, b: frozenset[Any] | None) -> frozenset[Any] | None:
    return b if a is None else a if b is None else a & b


def _united(sets: Iterable[frozenset[Any] | None]) -> frozenset[Any] | None:
    united: set[Any] = set()
    for each in sets:
        if each is None:
            return None
        united |= each
    return frozenset(united)
