"""Generated queries through `bulla serve`: by turns plain, prepared and declared."""

from itertools import count
from types import SimpleNamespace

import psycopg
from engine.compare import Comparison


class Client:
    """Has as much of the driver's connection as a Comparison uses."""

    broken = False

    def __init__(self, dsn):
        self._client, self._turns = psycopg.connect(dsn, autocommit=True), count()
        self.executor = SimpleNamespace(evaluator=SimpleNamespace(run=self._client.execute))
        self.close = self._client.close

    def execute(self, query, params=None, verify=None):
        client, turn = self._client, next(self._turns) % 3
        if not verify:
            return client.execute(query)
        with client.transaction():
            client.execute(f"SET LOCAL bulla.verify = {verify}")
            if turn:
                rows = client.execute(query, params, prepare=turn == 1)
            else:
                client.execute(f"DECLARE c SCROLL CURSOR FOR {query}", params, prepare=False)
                client.execute("MOVE 2 c; MOVE ABSOLUTE 0 c")
                rows = client.execute("FETCH ALL c", prepare=False)
        [(verdict,)] = client.execute("SELECT bulla.verdict_json()")
        tables = [SimpleNamespace(**table) for table in (verdict or {}).get("tables", ())]
        return SimpleNamespace(
            result=SimpleNamespace(cursor=rows), verdict=SimpleNamespace(tables=tables)
        )


class Served(Comparison):
    def __init__(self, world, dsn):
        super().__init__(SimpleNamespace(twin=world.twin, connect=lambda **_: Client(dsn)))
