"""One batch of frames, from the links to the database and back to the replies."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from threading import Event

import psycopg

from pgbulla.gateway import frames, metrics
from pgbulla.gateway.frames import BadFrameError, Reason, Rejected
from pgbulla.gateway.lanes import Lanes
from pgbulla.gateway.paths import Endorsed, Hop
from pgbulla.gateway.placing import Placer
from pgbulla.gateway.store import Outcome
from pgbulla.gateway.ways import Ways
from pgbulla.link import names
from pgbulla.link.listening import Delivery, Link, backoff, connected, log

SWEEP_SECONDS = 60
QUIET_SECONDS = 10
ATTEMPTS = 3

Replies = dict[Link, list[bytes]]
Routes = dict[bytes, set[Link]]


class Batcher:
    """While the database is away, process() waits for it, or for `stopping`."""

    def __init__(self, lanes: Lanes, stopping: Event, hop: Hop | None = None) -> None:
        self._lanes, self._store, self._stopping, self._hop = lanes, lanes.first, stopping, hop
        self._placer = Placer()
        self._ways = Ways[Link]()
        self._topics: dict[bytes, bytes] = {}
        self._told: dict[bytes, object] = {}
        self._last: dict[str, float] = {}
        connected.labels("database").set(1)

    def process(self, batch: list[tuple[Link, list[Delivery]]]) -> Replies:
        """Returns the frames to send. They describe only what is committed."""
        replies: Replies = defaultdict(list)
        rejected: list[Rejected] = []
        heard, routes = self._sort(batch, rejected)
        endorsed = self._hop.endorse(heard, rejected) if self._hop else []
        tables: dict[bytes, dict[bytes, list[bytes]]] = defaultdict(dict)
        for address, received in heard.items():
            tables[address[:16]][address] = received
        for uuid, batches in tables.items():
            self._attempt(partial(self._commit, uuid, batches, endorsed, routes, replies, rejected))
        if rejected:
            self._report(rejected)
            self._attempt(partial(self._store.set_aside, rejected))
        for question in self._placer.questions():
            for link in self._ways.of(question[2:22]):
                replies[link].append(question)
        if self._due("sweep", SWEEP_SECONDS):
            self._attempt(self._store.sweep)
        return replies

    def _sort(
        self, batch: list[tuple[Link, list[Delivery]]], rejected: list[Rejected]
    ) -> tuple[dict[bytes, list[bytes]], Routes]:
        """The intact frames of each address, and the links that they came on."""
        heard, routes, topics = defaultdict(list), defaultdict(set), self._topics
        for link, deliveries in batch:
            for topic, frame in deliveries:
                try:
                    address = frames.addressee(frame)
                    if topic is not None and topic != (topics.get(address) or _topic(address)):
                        problem = f"the frame is of {names.name(address)}"
                        raise BadFrameError(Reason.WRONG_TOPIC, problem)
                except BadFrameError as error:
                    source = link.name if topic is None else repr(topic[6:-3][:128])[2:-1]
                    rejected.append(Rejected(source, error.reason, str(error), frame))
                else:
                    if not frames.is_fog(frame):
                        heard[address].append(frame)
                        routes[address].add(link)
        return heard, routes

    def _commit(
        self,
        uuid: bytes,
        batches: dict[bytes, list[bytes]],
        proofs: list[Endorsed],
        routes: Routes,
        replies: Replies,
        rejected: list[Rejected],
    ) -> None:
        served = []
        for outcome in self._lanes.commit(uuid, batches, proofs):
            rejected += outcome.rejected
            if outcome.intakes:
                self._answer(outcome, routes, replies)
                served.append(outcome)
        # Last, so that its failure costs no acknowledgement.
        for outcome in served:
            self._placer.advance(self._store.connection, outcome.table, outcome.intakes)

    def _answer(self, outcome: Outcome, routes: Routes, replies: Replies) -> None:
        for intake in outcome.intakes:
            address = intake.address
            if intake.heard:
                if address not in self._topics:
                    self._topics[address] = _topic(address)
                for link in routes[address]:
                    self._ways.add(address, link, time.monotonic())
            # Under a budget, a device that was not heard may have news too.
            news = intake.advice, intake.head.epochs
            if intake.heard or (address in self._topics and news != self._told.get(address)):
                self._told[address], out = news, []
                if intake.advice:
                    out.append(frames.sampling_round(address, *intake.advice))
                out.append(frames.ack(address, intake.next_seq, intake.head))
                for link in self._ways.of(address):
                    replies[link] += out
        metrics.records.labels(outcome.table).inc(outcome.records)
        metrics.epochs.labels(outcome.table).inc(outcome.epochs)
        metrics.repeats.labels(outcome.table).inc(sum(i.repeats for i in outcome.intakes))

    def _attempt(self, job: Callable[[], None]) -> None:
        """Runs it again if the connection broke. Giving up loses nothing: devices send again."""
        for _ in range(ATTEMPTS):
            if self._lanes.broken and not self._reconnect():
                return
            try:
                return job()
            except psycopg.Error as error:
                self._complain(error)
                if not self._lanes.broken:
                    return

    def _reconnect(self) -> bool:
        connected.labels("database").set(0)
        delays = backoff()
        while not self._stopping.wait(next(delays)):
            try:
                self._lanes.reconnect()
            except psycopg.Error as error:
                self._complain(error)
            else:
                connected.labels("database").set(1)
                log.info("database: connected")
                return True
        return False

    def _complain(self, error: psycopg.Error) -> None:
        metrics.errors.inc()
        if self._due(f"error {error.sqlstate}", QUIET_SECONDS):
            said = f"{error.diag.message_primary or error} {error.diag.message_detail or ''}"
            log.error("database: %s", " ".join(said.split()))

    def _report(self, rejected: list[Rejected]) -> None:
        for reason, count in Counter(one.reason for one in rejected).items():
            metrics.set_aside.labels(reason).inc(count)
            if self._due(reason, QUIET_SECONDS):
                first = next(one for one in rejected if one.reason == reason)
                log.warning("set aside %d (%s): %s: %s", count, reason, first.source, first.detail)

    def _due(self, what: str, seconds: float) -> bool:
        now = time.monotonic()
        if now < self._last.get(what, -math.inf) + seconds:
            return False
        self._last[what] = now
        return True


def _topic(address: bytes) -> bytes:
    return names.topic(names.name(address), "up").encode()
