"""Runs generated queries on Bulla and on the plaintext twin, and prints each that differs.

    PYTHONPATH=test .venv/bin/python -m engine.compare COUNT [FIRST_SEED]

A seed fixes the query and all its circumstances but what the cache holds.
"""

import argparse
import logging
import os
import random
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from unittest import mock

import psycopg
from engine import tables
from engine.grammar import ZONES, generate
from psycopg import errors

from pgbulla.query import feeds, repeats
from pgbulla.read import cache, packs
from pgbulla.verify import streams, summaries
from support.servers import temporary_server
from support.world import printed, temporary_world

# Seeds in a row that share their settings, since changing those takes time.
STRETCH = 20
MOST_ROWS = 2000
METHODS = ("hashjoin", "mergejoin", "nestloop", "hashagg", "sort", "material", "memoize")
TINY = [
    (cache, "_BATCH_ROWS", 3),
    (feeds, "_ORDINARY_ROWS", 2),
    (packs, "_FIRST_BATCH_ROWS", 3),
    (packs, "_BATCH_BYTES", 2000),
    (repeats, "_FIRST_ROWS", 1),
    (repeats, "_MOST_HELD", 12),
    (repeats, "_MOST_ROWS", 3),
    (repeats, "_MOST_WINDOWS", 2),
    (repeats, "_REQUEST_ROWS", 1),
    (streams, "_FIRST_ROWS", 2),
    (summaries, "_GATHERED_ROWS", 2),
]


class Comparison:
    """`outcomes` counts queries, and `plans` the tables that they read by each plan."""

    def __init__(self, world):
        self.world, self.outcomes, self.plans = world, Counter(), Counter()
        self._connections, self._stretch = {}, None
        world.twin.execute("SET statement_timeout = '2s'; SET jit = off")

    def close(self):
        while self._connections:
            self._connections.popitem()[1].close()

    def differences(self, seeds):
        """A report of each."""
        for seed in seeds:
            (select, params), chance = generate(seed), random.Random(f"run {seed}")
            conn, settings = self._connection(seed // STRETCH)
            level = chance.choice(["complete", "authentic", "authentic"])
            tiny = [each for each in TINY if chance.random() < 0.7] * (chance.random() < 0.3)
            with ExitStack() as stack:
                for each in tiny:
                    stack.enter_context(mock.patch.object(*each))
                outcome, detail = self._compare(conn, select, params, level)
            self.outcomes[outcome] += 1
            if outcome == "different":
                manner = f"{level}, {len(tiny)} tiny thresholds, {settings}"
                yield f"seed {seed} ({manner})\n  {select.sql}\n  {params}\n  {detail}"

    def _connection(self, stretch):
        chance = random.Random(f"settings {stretch}")
        size, zone = chance.choice([0, 1 << 24, 1 << 24]), chance.choice(ZONES)
        off = chance.sample(METHODS, chance.choice([0, 0, 1, 2, 3]))
        if size not in self._connections or self._connections[size].broken:
            conn = self.world.connect(cache=size, autocommit=True, statement_timeout="120s")
            self._connections[size], self._stretch = conn, None
        conn = self._connections[size]
        if stretch != self._stretch:
            self._stretch = stretch
            for each in (conn, self.world.twin):
                each.execute(f"SET TIME ZONE '{zone}'")
            # Users cannot set these. They bring on the plans that other tables would get.
            script = "".join(f"SET enable_{each} = {each not in off};" for each in METHODS)
            conn.executor.evaluator.run(script)
        return conn, f"cache {size}, zone {zone}, without {off}"

    def _compare(self, conn, select, params, level):
        try:
            cursor = self.world.twin.execute(select.sql, params, prepare=False)
            if cursor.rowcount > MOST_ROWS:
                return "too large", None
            theirs = _answer(cursor, select)
        except errors.QueryCanceled:
            return "too large", None
        except psycopg.Error as error:
            theirs = error
        try:
            cursor = conn.execute(select.sql, params, verify=level)
            ours = _answer(cursor.result.cursor, select)
            self.plans.update(table.plan for table in cursor.verdict.tables)
        except Exception as error:
            ours = error
        if isinstance(ours, list) and isinstance(theirs, list):
            if ours == theirs:
                return "same" if len(ours) > 1 else "same, and empty", None
            extra, missing = Counter(ours) - Counter(theirs), Counter(theirs) - Counter(ours)
            return "different", f"extra {list(extra)[:4]}, missing {list(missing)[:4]}"
        if getattr(ours, "sqlstate", None) == (getattr(theirs, "sqlstate", None) or "none"):
            return "same error", None
        if all(isinstance(each, list) or _follows_plan(each) for each in (ours, theirs)):
            return "error that depends on the plan", None
        return "different", f"ours {ours!r:.300}, the twin's {theirs!r:.300}"


def _answer(cursor, select):
    head, *rows = map(tuple, printed(cursor))
    return [head, *(rows if select.ordered else sorted(rows, key=repr))]


def _follows_plan(error):
    """PostgreSQL does not say on which rows it evaluates an expression that can fail."""
    return isinstance(error, errors.DivisionByZero)


def _listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    arguments = parser.parse_args()
    # psycopg warns of each zone that Python does not know.
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    first, end = arguments.first_seed, arguments.first_seed + arguments.count
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["BULLA_LOCAL"] = str(home / "local")
        server = stack.enter_context(temporary_server())
        world = stack.enter_context(temporary_world(server, home / "keys"))
        tables.create(world)
        comparison = stack.enter_context(closing(Comparison(world)))
        print("PostgreSQL", world.raw.info.parameter_status("server_version"), flush=True)
        for start in range(first, end, 1000):
            for report in comparison.differences(range(start, min(start + 1000, end))):
                print(report, flush=True)
            print(f"{comparison.outcomes.total():,}: {_listed(comparison.outcomes)}", flush=True)
    different = comparison.outcomes["different"]
    print(f"Plans: {_listed(comparison.plans)}\n{different:,} of {arguments.count:,} differ")
    return bool(different)


if __name__ == "__main__":
    sys.exit(main())
