"""Queries on the terms of a distributed table, in forms that postgres_fdw sends to the shards.

An aggregate goes there only if it is grouped by device, and a subquery only as an array.
"""

import json
from collections.abc import Sequence

from pgbulla.model.terms.declare import Term
from pgbulla.model.terms.requests import GroupKey, Top, Truncated
from pgbulla.server.search import Search, Sql, TokenSet, aggregate, labels_of
from pgbulla.server.upkeep import Dictionary


class ShardSearch(Search):
    def top(
        self, where: Sql, top: Top, null: bytes | None, most: int
    ) -> list[tuple[str, int, bytes, bytes]]:
        """The shards list their tokens, and then send the records of the first few."""
        term = self.term(top.column)
        first = Sql.format(
            f"SELECT token FROM {Dictionary(self._store, term).relation}"
            " WHERE token IN (SELECT key_0 FROM ({}) AS devices) AND {}"
            f" ORDER BY code {'DESC' if top.descending else 'ASC'} LIMIT {top.limit}",
            self._by_device(Sql("count(*)"), [Sql(term.name)], where),
            Sql("token <> %s", (null,)) if null else Sql("true"),
        )
        # As a subquery, its LIMIT could leave a slow shard's connection busy for the outer scan.
        among = self.among(term, TokenSet([token for (token,) in self._ask(first, bytes)]))
        return super().top(Sql.join(" AND ", [where, among]), top, null, most)

    def _in(self, term: Term, tokens: Sql) -> Sql:
        return Sql.format(f"{term.name} = ANY (ARRAY({{}}))", tokens)

    def _one_of_each(self, keys: Sequence[Sql], where: Sql) -> Sql:
        labels = labels_of(keys)
        outputs = ", ".join([*labels, "min(ARRAY[device, seq::text]) AS place"])
        return _regrouped(outputs, self._by_device(Sql("min(seq) AS seq"), keys, where), labels)

    def _located(self, places: Sql) -> Sql:
        template = "SELECT place[1], place[2]::bigint FROM ({}) AS places WHERE place IS NOT NULL"
        return Sql.format(template, places)

    def _sums(
        self, sums: Sequence[tuple[Term | None, bytes]], keys: Sequence[Sql], where: Sql
    ) -> Sql:
        subtotals, totals = [], []
        for at, (term, modulus) in enumerate(sums):
            subtotals.append(Sql.format(f"{{}} AS part_{at}", aggregate(term, modulus)))
            if not term or term.scheme == "padded":
                totals.append(Sql(f"bulla.join_row_sets(array_agg(part_{at} ORDER BY device))"))
                continue
            subtotals.append(Sql(f"count({term.name}) AS terms_{at}"))
            again = f"bulla.subtotal_term(part_{at})"
            total = (
                Sql(f"bulla.elgamal_sum(bulla.elgamal_expand({again}))")
                if term.scheme == "elgamal"
                else Sql(f"bulla.paillier_sum({again}, %s)", (modulus,))
            )
            totals.append(Sql.format(f"bulla.with_count({{}}, sum(terms_{at})::bigint)", total))
        devices = self._by_device(_listed(subtotals), keys, where)
        return _regrouped("{}", devices, labels_of(keys), _listed(totals))

    def _key(self, key: GroupKey) -> Sql:
        if isinstance(key, Truncated):
            bucket = json.dumps({"unit": key.unit, "zone": key.zone, "local": key.local})
            return Sql('bulla.time_bucket("time", %s::jsonb)', (bucket,))
        return super()._key(key)

    def _by_device(self, calls: Sql, keys: Sequence[Sql], where: Sql) -> Sql:
        self._store.server.rows("SET LOCAL enable_partitionwise_aggregate = on")
        labels = labels_of(keys)
        named = [Sql.format(f"{{}} AS {n}", key) for n, key in zip(labels, keys, strict=True)]
        template = f"SELECT {{}} FROM {{}} WHERE {{}} GROUP BY {', '.join(['device', *labels])}"
        return Sql.format(template, _listed([Sql("device"), *named, calls]), self._records, where)


def _listed(parts: Sequence[Sql]) -> Sql:
    return Sql.format(", ".join(["{}"] * len(parts)), *parts)


def _regrouped(outputs: str, devices: Sql, labels: Sequence[str], *parts: Sql) -> Sql:
    grouping = f" GROUP BY {', '.join(labels)}" if labels else ""
    return Sql.format(f"SELECT {outputs} FROM ({{}}) AS devices{grouping}", *parts, devices)
