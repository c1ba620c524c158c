"""Two connections, so that PostgreSQL has two cores for the seals that a fleet sends at once."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from pgbulla.gateway import frames
from pgbulla.gateway.paths import Endorsed
from pgbulla.gateway.store import Outcome, Store
from pgbulla.server.gateway import find_table

# It divides the number of locks that bulla.pending_state has, so no two lanes share one.
LANES = 2
FEWEST_TO_DIVIDE = 32


class Lanes:
    """Each commits by itself, as another gateway would, so neither waits for the other."""

    def __init__(self, dsn: str, limit: int, grace: float) -> None:
        self._stores = [Store(dsn, limit, grace) for _ in range(LANES)]
        self.first = self._stores[0]

    @property
    def broken(self) -> bool:
        return any(store.connection.closed for store in self._stores)

    def reconnect(self) -> None:
        self.close()
        for store in self._stores:
            store.connect()

    def close(self) -> None:
        for store in self._stores:
            store.connection.close()

    def commit(
        self, uuid: bytes, batches: dict[bytes, list[bytes]], proofs: Sequence[Endorsed]
    ) -> Iterator[Outcome]:
        """Yields what was committed before it raises what failed."""
        table = len(batches) >= FEWEST_TO_DIVIDE and find_table(self.first.connection, uuid)
        # With a budget or shards, bulla.pending_state locks the whole table.
        lanes = LANES if table and table.budget is None and not table.shards else 1

        def commit(lane: int) -> Outcome:
            share = {at: some for at, some in batches.items() if frames.number(at) % lanes == lane}
            return self._stores[lane].commit(uuid, share, [p for p in proofs if p.address in share])

        with ThreadPoolExecutor(lanes) as pool:
            jobs = [pool.submit(commit, lane) for lane in range(lanes)]
        for job in sorted(jobs, key=lambda job: job.exception() is not None):
            yield job.result()
