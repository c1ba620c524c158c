"""Queries on terms. They carry tokens, device names and times, and no other constant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from pgbulla.model.schema import MAX_TIME, MIN_TIME, Column
from pgbulla.model.terms.declare import Term
from pgbulla.model.terms.filters import Filter, Joined, Within
from pgbulla.model.terms.ranges import Key, Ranges, time_from
from pgbulla.model.terms.requests import Binned, GroupKey, Top, Truncated, token_term
from pgbulla.server.upkeep import NULLABLE_BYTES, Dictionary, TermStore
from pgbulla.verify.verdict import to_datetime

MOST_BYTES = 256 << 20


@dataclass(frozen=True)
class Sql:
    text: str
    params: tuple[Any, ...] = ()

    @staticmethod
    def format(template: str, *parts: "Sql") -> "Sql":
        params = tuple(param for part in parts for param in part.params)
        return Sql(template.format(*(part.text for part in parts)), params)

    @staticmethod
    def join(between: str, parts: Sequence["Sql"], none: str = "") -> "Sql":
        return Sql.format(between.join(["({})"] * len(parts)) or none, *parts)


class TokenSet(NamedTuple):
    """Listed tokens, or all but those, and the placed ones strictly between each pair of bounds."""

    listed: list[bytes]
    negated: bool = False
    bounds: Sequence[tuple[bytes | None, bytes | None]] = ()


class Search:
    """`tokens_of` turns a term's set of values into its tokens."""

    def __init__(self, store: TermStore, tokens_of: Callable[[Term, Ranges], TokenSet]) -> None:
        self._store, self._table, self._tokens_of = store, store.table, tokens_of
        self._records = Sql(store.records)

    def term(self, column: Column) -> Term:
        term = token_term(self._table.terms, column)
        assert term
        return term

    def condition(self, filter: Filter) -> Sql:
        if isinstance(filter, Joined):
            word, none = (" AND ", "true") if filter.every else (" OR ", "false")
            return Sql.join(word, [self.condition(part) for part in filter.parts], none)
        if filter.column == self._table.schema.time:
            return Sql.join(" OR ", [_times(*pair) for pair in filter.values.pairs], "false")
        if filter.column == self._table.schema.device:
            return self.of_devices(self.device_names(filter))
        term = self.term(filter.column)
        return self.among(term, self._tokens_of(term, filter.values))

    def of_devices(self, names: list[str]) -> Sql:
        return Sql("device = ANY (%s::text[])", (names,))

    def device_names(self, test: Within) -> list[str]:
        inside = test.passes(self._table.device_values).tolist()
        return [device.name for device, yes in zip(self._table.roster, inside, strict=True) if yes]

    def among(self, term: Term, tokens: TokenSet) -> Sql:
        """A short list gives the server's planner its statistics. A long range stays there."""
        if not tokens.bounds:
            test = "<> ALL" if tokens.negated else "= ANY"
            return Sql(f"{term.name} {test} (%b::bytea[])", (tokens.listed,))
        dictionary = Dictionary(self._store, term)
        where = Sql.join(" OR ", [Sql(dictionary.between(*pair)) for pair in tokens.bounds])
        template = f"SELECT token FROM {dictionary.relation} WHERE {{}}{{}}"
        more = Sql(" UNION ALL SELECT unnest(%b::bytea[])", (tokens.listed,))
        return self._in(term, Sql.format(template, where, more if tokens.listed else Sql("")))

    def _in(self, term: Term, tokens: Sql) -> Sql:
        return Sql.format(f"{term.name} IN ({{}})", tokens)

    def lacking(self, terms: Sequence[Term]) -> Sql:
        return Sql.join(" OR ", [Sql(f"{term.name} IS NULL") for term in terms], "false")

    def partners(self, other_term: Term, term: Term, where: Sql) -> Sql:
        """For another table: that its term is among those of the records that pass here."""
        template = f"{other_term.name} IN (SELECT {term.name} FROM {{}} WHERE {{}})"
        return Sql.format(template, self._records, where)

    def count(self, where: Sql, most: int) -> int:
        # Seeing the limit, the planner would scan the table in the hope of filling it early.
        template = (
            "WITH found AS MATERIALIZED (SELECT FROM {} WHERE {})"
            f" SELECT count(*) FROM (SELECT FROM found LIMIT {most}) AS some_found"
        )
        return sum(count for (count,) in self._ask(Sql.format(template, self._records, where), int))

    def packs(self, where: Sql, most: int) -> list[tuple[str, bytes]]:
        template = 'SELECT device, seq, "time", payload FROM {} WHERE {}'
        return self._packed(Sql.format(template, self._records, where), most)

    def packs_at(self, devices: list[str], seqs: list[int]) -> list[tuple[str, bytes]]:
        template = (
            'SELECT device, seq, "time", payload FROM {}, LATERAL (SELECT "time", payload FROM {}'
            " WHERE device = wanted.device AND seq = wanted.seq OFFSET 0) AS record"
        )
        wanted = Sql("unnest(%b::text[], %b::bigint[]) AS wanted (device, seq)", (devices, seqs))
        return self._packed(Sql.format(template, wanted, self._records), len(seqs))

    def _packed(self, records: Sql, most: int) -> list[tuple[str, bytes]]:
        template = (
            'WITH found AS MATERIALIZED ({}) SELECT device, bulla.pack(seq, "time", payload)'
            f" FROM {_bounded('found', most)} GROUP BY device"
        )
        return self._ask(Sql.format(template, records), str, bytes)

    def top(
        self, where: Sql, top: Top, null: bytes | None, most: int
    ) -> list[tuple[str, int, bytes, bytes]]:
        """(device, seq, token, pack) of the first records with a placed token other than `null`."""
        term = self.term(top.column)
        first = (
            '(SELECT device, seq, "time", payload, token FROM {}'
            f" JOIN {Dictionary(self._store, term).relation} AS dictionary ON token = {term.name}"
            f" WHERE {{}} AND ({{}}) ORDER BY code {_direction(top)}"
            f" FETCH FIRST {top.limit} ROWS {'WITH TIES' if top.ties else 'ONLY'}) AS found"
        )
        template = (
            'SELECT device, seq, token, bulla.pack(seq, "time", payload) OVER (ROWS CURRENT ROW)'
            f" FROM {_bounded(first, most)}"
        )
        wanted = Sql("token <> %s", (null,)) if null else Sql("true")
        return self._ask(Sql.format(template, self._records, wanted, where), str, int, bytes, bytes)

    def extremes(
        self, where: Sql, keys: Sequence[GroupKey], top: Top, null: bytes | None
    ) -> list[tuple[str, int]]:
        """Of each group, a record with its extreme placed value, and one for each unplaced one."""
        labels = labels_of(keys)
        timed = top.column == self._table.schema.time
        value = Sql('"time"' if timed else self.term(top.column).name)
        groups = self._one_of_each([*map(self._key, keys), value], where)
        rank, source = "value", "groups"
        if not timed:
            relation = Dictionary(self._store, self.term(top.column)).relation
            rank, source = "code", f"groups LEFT JOIN {relation} ON token = value"
        template = (
            f"WITH groups ({', '.join([*labels, 'value', 'place'])}) AS ({{}})"
            " SELECT place FROM ("
            f" SELECT place, {rank} IS NULL AS unplaced, row_number() OVER ("
            f" PARTITION BY {', '.join(labels) or '1'} ORDER BY {rank} {_direction(top)}"
            f" NULLS LAST) FROM {source} WHERE {{}}) AS ranked WHERE row_number = 1 OR unplaced"
        )
        wanted = Sql("true") if timed else Sql("value <> %s", (null,))
        return self._ask(self._located(Sql.format(template, groups, wanted)), str, int)

    def samples(self, where: Sql, keys: Sequence[GroupKey], most: int) -> list[tuple[str, int]]:
        """One record of each group."""
        groups = self._one_of_each(list(map(self._key, keys)), where)
        places = Sql.format(f"SELECT place FROM ({{}}) AS groups LIMIT {most}", groups)
        return self._ask(self._located(places), str, int)

    def _one_of_each(self, keys: Sequence[Sql], where: Sql) -> Sql:
        """Each group's keys, and the place of one of its records."""
        return self._grouped(Sql("min(ctid) AS place"), keys, where, True)

    def _located(self, places: Sql) -> Sql:
        template = "SELECT device, seq FROM {} WHERE ctid = ANY (ARRAY({}))"
        return Sql.format(template, self._records, places)

    def sums(
        self,
        where: Sql,
        keys: Sequence[GroupKey],
        sums: Sequence[tuple[Term | None, bytes]],
        most: int,
    ) -> list[tuple[bytes | None, ...]]:
        """For each group, the aggregate of each (term, Paillier modulus). None is the row set."""
        groups = self._sums(sums, list(map(self._key, keys)), where)
        template = f"WITH groups AS MATERIALIZED ({{}}) SELECT * FROM groups LIMIT {most}"
        return self._ask(Sql.format(template, groups), *[NULLABLE_BYTES] * len(sums))

    def _sums(
        self, sums: Sequence[tuple[Term | None, bytes]], keys: Sequence[Sql], where: Sql
    ) -> Sql:
        calls = [aggregate(term, modulus) for term, modulus in sums]
        return self._grouped(Sql.join(", ", calls), keys, where, False)

    def _grouped(self, calls: Sql, keys: Sequence[Sql], where: Sql, labelled: bool) -> Sql:
        labels = labels_of(keys)
        named = [Sql.format(f", {{}} AS {n}", key) for n, key in zip(labels, keys, strict=True)]
        template = (
            f"SELECT {''.join(f'{label}, ' for label in labels if labelled)}{{}}"
            f" FROM (SELECT ctid, *{'{}' * len(keys)} FROM {{}} WHERE {{}}) AS found"
        )
        template += f" GROUP BY {', '.join(labels)}" if labels else ""
        return Sql.format(template, calls, *named, self._records, where)

    def _key(self, key: GroupKey) -> Sql:
        if isinstance(key, Truncated):
            arguments = 'timezone(%s, "time")' if key.local else '"time", %s'
            return Sql(f"date_trunc(%s, {arguments})", (key.unit, key.zone))
        if isinstance(key, Binned):
            stride, origin = timedelta(microseconds=key.stride), to_datetime(key.origin)
            return Sql('date_bin(%s, "time", %s)', (stride, origin))
        if isinstance(key, Column):
            return Sql("device" if key == self._table.schema.device else self.term(key).name)
        return Sql.format("({})", self.condition(key))

    def _ask(self, query: Sql, *types: Any) -> list[Any]:
        with self._store.expecting(self._store.sealed):
            return self._store.ask(query.text, query.params, *types)


def _bounded(records: str, most: int) -> str:
    """Stops at `most` records, or at the first one past MOST_BYTES."""
    return (
        "(SELECT *, sum(length(payload)) OVER (ROWS UNBOUNDED PRECEDING) AS bytes"
        f" FROM {records} LIMIT {most}) AS some_found WHERE bytes - length(payload) <= {MOST_BYTES}"
    )


def _direction(top: Top) -> str:
    return "DESC" if top.descending else "ASC"


def _times(first_key: Key, end_key: Key) -> Sql:
    first, last = max(time_from(first_key), MIN_TIME), min(time_from(end_key) - 1, MAX_TIME)
    if first > last:
        return Sql("false")
    bounds = [(">=", first)] * (first > MIN_TIME) + [("<=", last)] * (last < MAX_TIME)
    tests = [Sql(f'"time" {sign} %s', (to_datetime(time),)) for sign, time in bounds]
    return Sql.join(" AND ", tests, "true")


def labels_of(keys: Sequence[object]) -> list[str]:
    return [f"key_{i}" for i in range(len(keys))]


def aggregate(term: Term | None, modulus: bytes) -> Sql:
    if not term:
        return Sql("bulla.row_set(device, seq)")
    if term.scheme == "padded":
        return Sql(f"bulla.padded_sum({term.name}, device, seq)")
    if term.scheme == "elgamal":
        return Sql(f"bulla.elgamal_sum({term.name})")
    return Sql(f"bulla.paillier_sum({term.name}, %s)", (modulus,))
