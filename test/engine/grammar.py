"""A seeded grammar of SELECTs over the tables of tables.py. Each has one right answer.

That takes care. Floats are multiples of a quarter, so their sums are exact. A LIMIT or a lag()
comes with an order in which only equal rows tie. A value that can be equal to another and print
differently, such as an average, is "opaque": it is shown, and never grouped or compared.
"""

import random
from typing import NamedTuple

from engine.tables import DEVICES, FEW, FLOATS, NUMBERS, SHAPES, SITES, UUIDS, WIDE, WORDS, moment

ZONES = [
    *("UTC", "America/New_York", "America/Havana", "America/St_Johns", "Pacific/Apia"),
    *("Asia/Kathmandu", "Australia/Lord_Howe", "EST5EDT", "XYZ-13:07", "A+3B-2,M3.2.0,M11.1.0"),
]
TIMES = ("timestamptz", "timestamp", "date")
EXACT = ("int", "numeric(9,2)", "numeric(38,6)")
SIGNS = ["=", "<", "<=", ">", ">=", "<", ">=", "<>"]
UNITS = ["minute", "hour", "hour", "day", "day", "week", "month", "year"]
SPANS = ["1 us", "15 min", "1 hour", "90 min", "1 day", "24 hours", "7 days"]
FIELDS = ["hour", "minute", "dow", "day", "doy", "week", "month", "year", "isoyear"]
FLOATING = ("float8", "float4")
CONSTANTS = {
    "int": [0, 1, 1, 2, 2, 3, 4, 5, 10, -1],
    "text": WORDS,
    "uuid": UUIDS,
    "float8": [*FLOATS, "NaN"],
    "float4": [*FLOATS, "NaN", "Infinity", "-Infinity", "0.1"],
    "numeric(9,2)": NUMBERS,
    "numeric(38,6)": WIDE,
    "bool": ["true", "false"],
}


class Value(NamedTuple):
    """`role` is the column's name, if it is one of a Bulla table."""

    sql: str
    type: str
    role: str = ""


class Select(NamedTuple):
    """Its columns are named c0, c1 and so on. `ordered` says that its rows have one right order."""

    sql: str
    types: list[str]
    ordered: bool = False


def generate(seed):
    """A Select, and its parameters."""
    grammar = Grammar(seed)
    return grammar.statement(), grammar.params or None


def listed(values):
    return ", ".join(value.sql for value in values)


class Expressions:
    """`row` is the columns that an expression may read, and `outer` those of enclosing queries."""

    def __init__(self, seed):
        self.chance, self.params = random.Random(seed), {}
        # Left to chance, few queries would be plain enough for summaries or terms.
        self.focus = self.pick("any", "any", "time", "time", "terms")

    def pick(self, *choices):
        return self.chance.choice(choices)

    def maybe(self, share):
        return self.chance.random() < share

    def one_of(self, *weighted):
        """Calls one of the functions, each of which follows its weight."""
        return self.chance.choices(weighted[1::2], weighted[::2])[0]()

    def column(self, row, *types):
        fit = [each for each in row if each.type in types or not (types or each.type == "opaque")]
        usual = {"any": 4, "time": 60, "terms": 0.7}[self.focus]
        weights = [usual if each.role in ("d", "ts") else 1 if each.role else 4 for each in fit]
        return self.chance.choices(fit, weights)[0] if fit else self.constant(*types[:1] or ["int"])

    def constant(self, type):
        if self.maybe(0.02):
            return Value(f"NULL::{type}", type)
        if type not in TIMES:
            text = str(self.pick(*CONSTANTS[type]))
        elif self.maybe(0.03):
            text = self.pick("infinity", "-infinity", "0044-03-15 BC", "12000-01-01")
        else:
            time = moment(self.chance)
            time = self.pick(time, time, time.replace(minute=0, second=0, microsecond=0))
            text = self.pick(f"{time}Z", f"{time}Z", f"{time}Z", f"{time}", f"{time.date()}")
        if self.maybe(0.15):
            self.params[name := f"p{len(self.params)}"] = text
            return Value(f"%({name})s::{type}", type)
        return Value(f"'{text}'::{type}", type)

    def like(self, type):
        """A constant that can be compared with the type."""
        if type in TIMES and self.maybe(0.25):
            return self.constant(self.pick(*TIMES))
        if type in (*EXACT, *FLOATING) and self.maybe(0.15):
            return Value(self.pick("2.5", "2.0", "3::int8", "2::int2", "0.25::real", "1e12"), type)
        return self.constant(type)

    def moved(self, time):
        """Another time that follows from this one."""
        sql, type, unit = time.sql, time.type, self.pick(*UNITS)
        if type == "date":
            return Value(f"{sql}::{(type := self.pick(*TIMES))}", type)
        other, cast = TIMES[type == "timestamptz"], self.pick(*TIMES)
        zone, span = f"'{self.pick(*ZONES)}'", f"interval '{self.pick(*SPANS)}'"
        odd = self.pick("'EST'", "'MSK'", "interval '-3:30'", "interval '120 hours'")
        step, origin = self.pick(900, 3600, 86400), self.pick("2000-01-01", "2024-11-03 05:07")
        epoch = f"floor(extract(epoch FROM {sql}) / {step}) * {step}"
        return self.one_of(
            6, lambda: Value(f"date_trunc('{unit}', {sql})", type),
            2, lambda: Value(f"date_trunc('{unit}', {sql}, {zone})", "timestamptz"),
            3, lambda: Value(f"date_bin({span}, {sql}, {type} '{origin}')", type),
            3, lambda: Value(f"({sql} AT TIME ZONE {zone})", other),
            1, lambda: Value(f"({sql} AT TIME ZONE {odd})", other),
            3, lambda: Value(f"{sql}::{cast}", cast),
            3, lambda: Value(f"({sql} {self.pick('+', '-')} {span})", type),
            1, lambda: Value(f"({sql} + interval '{self.pick('1 month', '-1 day 1 hour')}')", type),
            2, lambda: Value(f"to_timestamp({epoch})", "timestamptz"),
            1, lambda: Value(f"{sql}::{type}(0)", type),
        )  # fmt: skip

    def time(self, row):
        time = self.column(row, *TIMES)
        for _ in range(self.pick(0, 1, 1, 1, 2, 3) if time.role else 0):
            time = self.moved(time)
        return time

    def field(self, row):
        time = self.column(row, "timestamptz", "timestamp")
        if time.role != "ts":
            return self.column(row, "int")
        if self.maybe(0.3):
            time = Value(f"({time.sql} AT TIME ZONE '{self.pick(*ZONES)}')", "")
        epoch = f"extract(epoch FROM {time.sql})"
        sql = self.pick(
            f"extract({self.pick(*FIELDS)} FROM {time.sql})::int",
            f"date_part('{self.pick(*FIELDS)}', {time.sql})::int",
            f"({epoch}::int8 / 3600 - {self.pick(480725, 475014)})::int",
            f"{self.pick('floor', 'ceil', 'round')}({epoch} / {self.pick(86400, -86400)})::int",
        )
        return Value(sql, "int")

    def value(self, row):
        if self.focus != "any" and self.maybe(0.6):
            return self.column(row)
        return self.one_of(
            6, lambda: self.column(row),
            3, lambda: self.time(row),
            1, lambda: self.field(row),
            2, lambda: self.changed(self.column(row), row),
        )  # fmt: skip

    def changed(self, value, row):
        sql, type = value.sql, value.type
        forms = [
            f"coalesce({sql}, {self.constant(type).sql})",
            f"nullif({sql}, {self.constant(type).sql})",
            f"CASE WHEN {self.comparison(row)} THEN {sql} END",
        ]
        if type == "int":
            forms += [f"({sql} + 1)", f"(-{sql})", f"mod({sql}, 2)", f"({sql} / 2)", f"{sql}::int8"]
            forms += [f"({sql} + (random() * 0)::int)", f"CASE {sql} WHEN 1 THEN 2 ELSE 3 END"]
        if type == "text":
            forms += [f"upper({sql})", f"({sql} || '')", f"{sql}::varchar(1)::text"]
            forms += [f'({sql} COLLATE "{name}")' for name in ("C", "en-x-icu", "en-x-icu")]
        if type in ("int", "uuid") and self.maybe(0.2):
            return Value(f"{sql}::text", "text")
        return Value(self.pick(*forms), type)

    def comparison(self, row):
        left = self.one_of(3, lambda: self.column(row), 2, lambda: self.time(row))
        return f"{left.sql} {self.pick(*SIGNS)} {self.like(left.type).sql}"

    def test(self, row):
        left = self.value(row) if self.maybe(0.6) else self.column(row)
        sql, sign, no = left.sql, self.pick(*SIGNS), self.pick("", "", "NOT ")
        if left.type in TIMES and sign == "=" and self.maybe(0.5):
            sign = ">="
        a, b, c = (self.like(left.type).sql for _ in range(3))
        array = f"ARRAY[{listed(self.constant(left.type) for _ in range(self.pick(0, 2, 3)))}]"
        epoch = self.pick(1730611800, 1730613600, 1710054000.5)
        time = self.column(row, "timestamptz", "timestamp").sql
        return self.one_of(
            10, lambda: f"{sql} {sign} {a}",
            2, lambda: f"{a} {sign} {sql}",
            2, lambda: f"{sql} {no}BETWEEN {self.pick('', 'SYMMETRIC ', 'SYMMETRIC ')}{a} AND {b}",
            3, lambda: f"{sql} {no}IN ({a}, {b}, {c})",
            1, lambda: f"{sql} {sign} {self.pick('ANY', 'ALL')} ({array}::{left.type}[])",
            1, lambda: f"{sql} IS {no}{self.pick('NULL', f'DISTINCT FROM {a}')}",
            1, lambda: f"({sql}, {time}) {sign} ({a}, {self.constant('timestamp').sql})",
            1, lambda: f"extract(epoch FROM {time}) {sign} {epoch}",
            1, lambda: f"{sql} {sign} {self.column(row, left.type).sql}",
            1, lambda: f"{no}{self.column(row, 'bool').sql}",
            0.5, lambda: f"{self.column(row, 'text').sql} {self.pick('LIKE', '~*')} 'a'",
            0.3, lambda: f"{time} < {self.pick('clock_timestamp()', 'now()')}",
            0.2, lambda: "random() < 2",
            0.1, lambda: f"6 / {self.column(row, 'int').sql} > 1",
            3, lambda: f"{no}({self.test(row)} {self.pick('OR', 'OR', 'AND')} {self.test(row)})",
        )  # fmt: skip

    def link(self, row, outer):
        """A condition between two rows."""
        left = self.column(row)
        if not any(each.type == left.type for each in outer):
            left = self.column(row, "int", *TIMES)
        if left.type not in TIMES:
            right = self.column(outer, left.type)
            right = self.changed(right, outer) if self.maybe(0.1) else right
            return f"{left.sql} {'=' if self.maybe(0.85) else self.pick(*SIGNS)} {right.sql}"
        right = self.time(outer) if self.maybe(0.3) else self.column(outer, *TIMES)
        left = self.moved(left) if left.role and self.maybe(0.25) else left
        if self.maybe(0.25):
            end = f"{right.sql} + interval '{self.pick(*SPANS)}'"
            return f"{left.sql} BETWEEN {right.sql} AND {end}"
        return f"{left.sql} {self.pick('=', *SIGNS[:-1])} {right.sql}"

    def aggregate(self, row):
        unfit = {"any": (), "time": ("d",), "terms": ("d", "p", "w")}[self.focus]
        payload = [each for each in row if each.role not in unfit]
        exact, any = self.column(payload, *EXACT), self.column(row)
        ranked = self.column(payload, *EXACT, *TIMES, *FLOATING, *["text"] * (self.focus != "time"))
        floating = self.column(row, *FLOATING)
        scatter = f"{self.pick('stddev', 'var_pop', 'variance')}({floating.sql})"
        spread = self.pick("avg", "avg", self.pick("stddev", "var_pop", "variance", "stddev_pop"))
        ranking = self.pick("percentile_disc(0.5)", "mode()")
        rare = 0.6 if self.focus == "any" else 0.15
        sql, type, _ = self.one_of(
            4, lambda: Value("count(*)", "int"),
            3, lambda: Value(f"count({self.pick(*row).sql})", "int"),
            4, lambda: Value(f"sum({exact.sql})", "int" if exact.type == "int" else "opaque"),
            3, lambda: Value(f"{spread}({exact.sql})", "opaque"),
            5, lambda: Value(f"{self.pick('min', 'max')}({ranked.sql})", ranked.type),
            1, lambda: Value(f"max({(time := self.time(row)).sql})", time.type),
            1, lambda: Value(f"count(DISTINCT {self.value(row).sql})", "int"),
            1, lambda: Value(f"sum({floating.sql})", floating.type),
            1, lambda: Value(f"avg({floating.sql})", "opaque"),
            1, lambda: Value(scatter, "opaque"),
            rare, lambda: Value(f"bool_or({self.test(row)})", "bool"),
            rare, lambda: Value(f"array_agg({any.sql} ORDER BY {any.sql})", "opaque"),
            rare, lambda: Value(f"{ranking} WITHIN GROUP (ORDER BY {any.sql})", any.type),
        )  # fmt: skip
        call = f"{sql} FILTER (WHERE {self.test(row)})" if self.maybe(0.12) else sql
        # A spread's last digits depend on the order. Times pi, it is never halfway between two.
        return Value(f"round({call} * pi())" if sql == scatter else call, type)

    def direction(self):
        return self.pick("", " DESC") + self.pick("", "", "", "", " NULLS FIRST", " NULLS LAST")


class Grammar(Expressions):
    """To bound its cost, a statement reads about `room` relations, of which two may be large."""

    def __init__(self, seed):
        super().__init__(seed)
        self.room, self.names, self.shared = self.pick(1, 1, 1, 1, 2, 2, 2, 2, 3, 4), 0, []
        self.favourite, self.large = self.shape(), 2 if self.room < 3 else self.pick(1, 1, 2)

    def shape(self):
        if self.focus == "terms":
            return self.pick(*(shape for shape in SHAPES if "equality" in shape.options))
        return self.chance.choices(SHAPES, [5, 4, 3, 3, 2, 1, 3, 4, 1, 0.3])[0]

    def name(self):
        self.names += 1
        return f"t{self.names}"

    def statement(self):
        if self.room > 1 and self.maybe(0.15):
            name, shared = self.name(), self.one_of(3, self.select, 1, self.recursive)
            self.shared.append((name, shared.types))
            how, body = self.pick("", "MATERIALIZED ", "NOT MATERIALIZED "), self.select()
            return body._replace(sql=f"WITH {name} AS {how}({shared.sql}) {body.sql}")
        return self.select()

    def recursive(self):
        """Steps from one time of a table to the next."""
        (table, row), name = self.table(), self.name()
        time, (sign, way) = row[1], self.pick((">", ""), ("<", " DESC"))
        where = self.where(row, (), [f"{time.sql} {sign} {name}.c1"])
        step = f"SELECT {time.sql} FROM {table}{where} ORDER BY 1{way} LIMIT 1"
        sql = (
            f"WITH RECURSIVE {name}(c0, c1) AS (SELECT 0, {self.constant(time.type).sql} UNION ALL"
            f" SELECT c0 + 1, ({step}) FROM {name} WHERE c0 < 4) TABLE {name}"
        )
        return Select(sql, ["int", time.type])

    def table(self):
        self.room -= 1
        shape, name = self.favourite if self.maybe(0.6) else self.shape(), self.name()
        shape, self.large = shape if self.large > 0 else FEW, self.large - 1
        row = [Value(f"{name}.{column}", type, column) for column, type in shape.columns.items()]
        return f"{shape.name} {name}", row

    def named(self, sql, types):
        name, columns = self.name(), [f"c{at}" for at in range(len(types))]
        row = [Value(f"{name}.{c}", type) for c, type in zip(columns, types, strict=True)]
        return f"{sql} {name}({', '.join(columns)})", row

    def small(self):
        """A relation that is not Bulla's."""
        self.room -= 1
        types = ["int", self.pick(*TIMES), self.pick("text", "uuid")]
        start, span = moment(self.chance), self.pick(*SPANS[1:])
        times = f"timestamptz '{start}Z', timestamptz '{start}Z' + 3 * interval '{span}', '{span}'"

        def values():
            rows = [listed(map(self.constant, types)) for _ in range(self.pick(1, 2, 4))]
            return self.named(f"(VALUES ({'), ('.join(rows)}))", types)

        marked = f"(SELECT id, 1, at FROM sites WHERE id < {self.pick(2, 3, 11)})"
        return self.one_of(
            4, lambda: self.named("sites", list(SITES.values())),
            2, lambda: self.named(marked, ["int", "int", "timestamptz"]),
            3, values,
            1, lambda: self.named(f"generate_series(0, {self.pick(-1, 2, 4)})", ["int"]),
            1, lambda: self.named(f"generate_series({times})", ["timestamptz"]),
            1, lambda: self.named(f"unnest('{{{','.join(DEVICES['text'])}}}'::text[])", ["text"]),
        )  # fmt: skip

    def derived(self, outer, before=()):
        inner = self.select([*outer, *before] if not before or self.maybe(0.2) else before)
        return self.named(f"{'LATERAL ' * bool(before)}({inner.sql})", inner.types)

    def relation(self, outer, small):
        if self.shared and self.maybe(0.6):
            self.room -= 1
            return self.named(*self.pick(*self.shared))
        return self.one_of(6, self.table, small, self.small, 1.5, lambda: self.derived(outer))

    def source(self, outer):
        sql, row = self.relation(outer, 3 if self.room > 1 else 0)
        while self.room > 0 and self.maybe(0.6):
            if self.maybe(0.3):
                other, more = self.derived(outer, row)
                sql += f" {self.pick('', 'LEFT ')}JOIN {other} ON true"
            else:
                other, more = self.relation(outer, 4 if any(each.role for each in row) else 0)
                kind = self.pick("", "", "", "LEFT ", "LEFT ", "RIGHT ", "FULL ")
                on = [self.link(more, row) for _ in range(self.pick(1, 1, 2))]
                if kind == "FULL ":
                    on[0] = f"{self.column(row, 'int').sql} = {self.column(more, 'int').sql}"
                on += [self.test([*row, *more])] if self.maybe(0.2) else []
                sql += f" {kind}JOIN {other} ON {' AND '.join(on)}"
            row = [*row, *more]
        return sql, row

    def where(self, row, outer, given=()):
        tests = [*given, *(self.test(row) for _ in range(self.pick(0, 0, 0, 1, 1, 1, 2)))]
        if outer:
            tests += [self.link(row, outer) for _ in range(self.pick(0, 1, 1, 1, 2))]
        if self.room > 0 and self.maybe(0.7):
            tests.append(self.subquery_test(row))
        return f" WHERE {' AND '.join(tests)}" if tests else ""

    def subquery_test(self, row):
        no, inner = self.pick("", "", "NOT "), self.select(row if self.maybe(0.5) else ())
        usable = [at for at, type in enumerate(inner.types) if type != "opaque"]
        if not usable or self.maybe(0.2):
            return f"{no}EXISTS ({inner.sql})"
        at = self.pick(*usable)
        left, sign = self.column(row, inner.types[at]).sql, self.pick(*SIGNS)
        column = f"SELECT c{at} FROM ({inner.sql}) {self.name()}"
        test = self.pick(
            f"{left} {no}IN ({column})",
            f"{left} IN ({column})",
            f"{left} {sign} {self.pick('ANY', 'ALL')} ({column})",
            f"{left} = ANY (ARRAY({column}))",
            *[f"{left} {sign} ({column} ORDER BY 1{self.direction()} LIMIT 1)"] * 2,
        )
        return f"({test} OR {self.test(row)})" if self.maybe(0.1) else test

    def scalar(self, outer):
        (table, row), aggregated = self.table(), self.maybe(0.5)
        value = self.aggregate(row) if aggregated else self.column(row)
        if aggregated and not any(each.sql in value.sql for each in row):
            value = Value("count(*)", "int")
        order = "" if aggregated else f" ORDER BY {row[1].sql}{self.direction()}, 1 LIMIT 1"
        where = self.where(row, outer)
        return Value(f"(SELECT {value.sql} FROM {table}{where}{order})", value.type)

    def select(self, outer=()):
        if self.room > 1 and self.maybe(0.08):
            return self.combined(outer)
        source, row = self.source(outer)
        rest = f"FROM {source}{self.where(row, outer)}"
        form = self.chance.choices([self.rows, self.groups, self.distinct_on], [5, 5, 1])[0]
        return form(row, rest)

    def combined(self, outer):
        left = self.select(outer)
        source, row = self.source(outer)
        kept = [(at, type) for at, type in enumerate(left.types) if type != "opaque"]
        if not kept:
            return left
        first = ", ".join(f"c{at}" for at, _ in kept)
        right = [self.column(row, type) for _, type in kept]
        how = self.pick("UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT", "EXCEPT ALL")
        names = [Value(f"c{at}", type) for at, (_, type) in enumerate(kept)]
        sql = (
            f"SELECT * FROM (SELECT {first} FROM ({left.sql}) {self.name()} {how}"
            f" SELECT {listed(right)} FROM {source}{self.where(row, outer)})"
            f" {self.name()}({listed(names)})"
        )
        return self.finished(sql, names)

    def head(self, outputs):
        return ", ".join(f"{each.sql} AS c{at}" for at, each in enumerate(outputs))

    def rows(self, row, rest):
        timed = self.maybe(0.2 if self.focus == "terms" else 0.6)
        lead = self.column(row, *TIMES) if timed else self.value(row)
        outputs = [lead, *(self.value(row) for _ in range(self.pick(0, 0, 1, 1, 2)))]
        outputs += [self.pick(*row)] * self.maybe(0.4)
        outputs += [each for each in row if each.type == "opaque"][:1]
        if self.room > 0 and self.maybe(0.8):
            outputs.append(self.scalar(row))
        if self.maybe(0.05):
            outputs.append(Value(f"generate_series(1, {self.pick(0, 2)})", "int"))
        elif self.maybe(0.12):
            outputs.append(self.window(row, outputs))
        elif self.maybe(0.1):
            outputs.append(self.constant("int"))
        # Where no times tie, the time alone is an order.
        alone = rest.startswith("FROM spaced ") and len(row) == 9 and " JOIN " not in rest
        total = alone and lead.role == "ts" and "generate_series" not in outputs[-1].sql
        distinct = self.maybe(0.1) and all(each.type != "opaque" for each in outputs)
        sql = f"SELECT {'DISTINCT ' * distinct}{self.head(outputs)} {rest}"
        return self.finished(sql, outputs, total)

    def window(self, row, outputs):
        value, time = self.column(row), self.column(row, *TIMES)
        over = f"PARTITION BY {self.column(row).sql} " * self.maybe(0.6)
        if self.maybe(0.5):
            call = self.pick("rank()", "count(*)", f"sum({self.column(row, 'int').sql})")
            return Value(f"{call} OVER ({over}ORDER BY {time.sql}{self.direction()})", "int")
        order = ", ".join(f"({each.sql})::text" for each in [value, *outputs])
        call = self.pick(Value("row_number()", "int"), Value(f"lag({value.sql})", value.type))
        return Value(f"{call.sql} OVER ({over}ORDER BY {time.sql}, {order})", call.type)

    def groups(self, row, rest):
        def key():
            device = [each for each in row if each.role == "d"] or row
            time = self.column(row, *TIMES)
            return self.one_of(
                3, lambda: self.column(device),
                3, lambda: self.moved(time) if time.role else time,
                1, lambda: self.time(row),
                1, lambda: self.field(row),
                8 if self.focus == "terms" else 1, lambda: self.value(row),
            )  # fmt: skip

        keys = [key() for _ in range(self.pick(0, 0, 1, 1, 1, 2))]
        outputs = [*keys, *(self.aggregate(row) for _ in range(self.pick(not keys, 1, 1, 2, 3)))]
        places = ", ".join(str(at + 1) for at in range(len(keys)))
        # Before version 18, PostgreSQL misplaces the NULLs of keys that it takes to be equal.
        if keys and len(set(keys)) == len(keys) and self.maybe(0.15):
            sets = self.pick("ROLLUP ({})", "CUBE ({})", "GROUPING SETS (({}), ())")
            places = sets.format(places)
            outputs += [Value(f"grouping({keys[0].sql})", "int")] * self.maybe(0.5)
        rest += f" GROUP BY {places}" if keys else ""
        rest += f" HAVING count(*) {self.pick(*SIGNS)} 2" if self.maybe(0.12) else ""
        return self.finished(f"SELECT {self.head(outputs)} {rest}", outputs)

    def distinct_on(self, row, rest):
        keys = [each for each in row if each.role in ("d", "k", "p")] or row
        on = self.column(keys) if self.maybe(0.85) else self.value(row)
        outputs = [on, self.column(row, *TIMES), self.value(row)]
        order = f"1{self.direction()}, 2{self.direction()}, 3"
        sql = f"SELECT DISTINCT ON (1) {self.head(outputs)} {rest} ORDER BY {order}"
        return Select(sql, [each.type for each in outputs], ordered=True)

    def finished(self, sql, outputs, total=False):
        """Perhaps with an order and a limit. If `total`, no rows tie in the first output."""
        types, count = [each.type for each in outputs], self.pick(0, *[1, 1, 2, 3, 7] * 4)
        keys = [
            f"({each.sql})::text" if each.type == "opaque" else f"{at + 1}{self.direction()}"
            for at, each in enumerate(outputs)
        ]
        order = f"ORDER BY {', '.join(keys[:1] if total else keys)}"
        offset = self.pick("", "", "", " OFFSET 1", " OFFSET 5")
        ties = f"ORDER BY {keys[0]} FETCH FIRST {count} ROWS WITH TIES"
        counted = f"SELECT count(*) AS c0 FROM ({sql} LIMIT {count}{offset}) {self.name()}"
        return self.one_of(
            8, lambda: Select(sql, types),
            1, lambda: Select(f"{sql} OFFSET 0", types),
            2, lambda: Select(f"{sql} {order}{offset}", types, ordered=True),
            6, lambda: Select(f"{sql} {order} LIMIT {count}{offset}", types, ordered=True),
            1.5, lambda: Select(f"{sql} {ties}", types),
            0.5, lambda: Select(counted, ["int"]),
        )  # fmt: skip
