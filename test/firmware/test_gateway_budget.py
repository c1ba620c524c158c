"""The gateway as the coordinator of a budget."""

import itertools
import queue
import random
import struct
import time
from collections import defaultdict
from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pgbulla import Device
from pgbulla.core import sample
from pgbulla.core.budget import Tally
from pgbulla.core.parts import Seal
from pgbulla.gateway.budget import PATIENCE, Coordinator, Epoch, Held, Member
from support.broker import temporary_broker, wait_for
from support.gateway import (
    ACK,
    RECORD,
    ROUND,
    START,
    Radio,
    create_fleet,
    running_gateway,
    stored,
    term,
)
from support.servers import temporary_database

pytestmark = pytest.mark.extension

BUDGET = 40
DAY = 86_400_000_000


class Board:
    """Journals every record, and sends those that the last round and acknowledgement ask for."""

    def __init__(self, sensor):
        self.sensor, self.journal, self.levels = sensor, [], []
        self.round = self.next_seq = self.epochs = self.sent = 0

    def append(self, count):
        for _ in range(count):
            epoch, seq = self.sensor.writer.open.epoch, len(self.levels)
            self.journal.append((epoch, seq, self.sensor.record()))
            self.levels.append(self.sensor.writer.level)

    def seal(self):
        epoch = self.sensor.writer.open.epoch
        self.journal += [(epoch, None, frame) for frame in self.sensor.seal()]

    def due(self, thorough):
        frames = [
            frame
            for epoch, seq, frame in self.journal
            if epoch >= self.epochs
            and (
                seq is None
                or (self.levels[seq] >= self.round and (thorough or seq >= self.next_seq))
            )
        ]
        self.sent += sum(frame[1] == RECORD for frame in frames)
        return frames


@pytest.fixture(scope="module")
def site(server):
    with (
        temporary_database(server) as dsn,
        psycopg.connect(dsn, autocommit=True) as db,
        temporary_broker() as broker,
    ):
        create_fleet(db, 0, "unused", 0)
        db.execute(
            "CREATE ROLE coordinator LOGIN; SELECT bulla.grant_gateway('unused', 'coordinator')"
        )
        options = "--mqtt", broker.url, "--budget-grace", 2
        with (
            running_gateway(make_conninfo(dsn, user="coordinator"), *options) as gateway,
            Radio(broker) as radio,
        ):
            yield SimpleNamespace(db=db, gateway=gateway, radio=radio, ids=itertools.count(1))


class Fleet:
    def __init__(self, site, signing=sample.BUDGET):
        self.db, self.radio, self.id = site.db, site.radio, next(site.ids)
        self.table = f"air_{self.id}"
        self.boards = [Board(s) for s in create_fleet(self.db, 4, self.table, self.id, signing)]
        # One board of each fleet seals as release 0.1.0 did.
        self.boards[0].sensor.writer.unsalted = True
        self.db.execute(
            "UPDATE bulla_data.tables SET signing = %s, budget = %s, epoch_length = %s"
            " WHERE id = %s",
            [signing, BUDGET, DAY, self.id],
        )
        self.db.execute("SELECT bulla.grant_gateway(%s, 'coordinator')", [self.table])

    def exchange(self, boards, thorough=False, loss=lambda: False):
        """Sends once and listens until all is quiet. The budget must hold throughout."""
        by_address, unheard = {board.sensor.address: board for board in self.boards}, set()
        for board in boards:
            if frames := [frame for frame in board.due(thorough) if not loss()]:
                self.radio.send(board.sensor, frames)
                unheard.add(board)
        while True:
            assert self.pending() <= BUDGET and len(stored(self.db, self.table)) <= BUDGET
            try:
                kind, address, body = self.radio.receive(20 if unheard else 0.15)
            except queue.Empty:
                assert not unheard
                return
            if (board := by_address.get(address)) and kind == ROUND:
                period, board.round = struct.unpack("<qB", body)
                assert period == START // DAY
            elif board and kind == ACK:
                board.next_seq, board.epochs = struct.unpack_from("<QQ", body)
                unheard.discard(board)

    def finish(self, boards, loss=lambda: False):
        deadline = time.monotonic() + 90
        for attempt in itertools.count():
            if all(board.epochs == board.sensor.writer.open.epoch for board in boards):
                return
            assert time.monotonic() < deadline
            self.exchange(boards, attempt % 4 == 3, loss)

    def pending(self):
        query = "SELECT count(*) FROM bulla_data.pending_records WHERE table_id = %s"
        return self.db.execute(query, [self.id]).fetchone()[0]

    def assert_fair(self, boards):
        """The table has the records of the least round that fits these boards' in the budget."""
        rows = [pair for b in boards for pair in zip(b.levels, b.sensor.rows, strict=True)]
        samples = ([row for level, row in rows if level >= round] for round in itertools.count())
        assert stored(self.db, self.table) == next(s for s in samples if len(s) <= BUDGET)


@pytest.mark.parametrize("signing", [sample.BUDGET, sample.BUDGET | sample.GSC], ids=["dtc", "gsc"])
def test_rounds_spare_the_devices_and_outlast_a_restart(site, signing):
    fleet = Fleet(site, signing)
    for step, count in enumerate([8, 8, 16, 32, 64, 128]):
        for board in fleet.boards:
            board.append(count)
        fleet.exchange(fleet.boards)
        if step == 3 and signing & sample.GSC:
            site.gateway.restart()
    for board in fleet.boards:
        board.seal()
    fleet.finish(fleet.boards)
    fleet.assert_fair(fleet.boards)
    assert sum(board.sent for board in fleet.boards) < 4 * 256 / 3
    assert fleet.pending() == 0


def test_a_burst_from_a_device_that_never_seals_does_not_thin_the_others(site):
    fleet = Fleet(site)
    *steady, late = fleet.boards
    late.append(2000)
    for board in steady:
        board.append(25)
        board.seal()
    fleet.exchange([late])
    wait_for(lambda: fleet.exchange([]) or late.next_seq == 2000, "the burst to be taken")
    assert late.round >= 5
    fleet.finish(steady)
    fleet.assert_fair(steady)
    late.seal()
    fleet.finish([late])
    fleet.assert_fair(fleet.boards)


def test_junk_holds_up_only_its_own_epoch(site):
    fleet = Fleet(site)
    for board in fleet.boards:
        board.append(60)
        board.seal()
    victim = fleet.boards[1]
    seq = int(np.argmax(victim.levels))
    true = victim.journal[seq]
    junk = true[2][22:-16] + b"junk" + true[2][-12:-4]
    victim.journal[seq] = (0, seq, victim.sensor.frame(RECORD, junk))
    others = [board for board in fleet.boards if board is not victim]
    fleet.exchange(fleet.boards)
    fleet.finish(others)
    fleet.assert_fair(others)
    query = "SELECT DISTINCT source, reason FROM bulla_data.set_aside"
    assert site.db.execute(query).fetchall() == [(victim.sensor.name, "refused")]
    victim.journal[seq] = true
    fleet.finish([victim])
    fleet.assert_fair(fleet.boards)


def test_a_false_or_absent_level_costs_only_traffic(site):
    """A board that is updated in mid-epoch has records with no level, and seals them salted."""
    fleet = Fleet(site)
    for board in fleet.boards:
        board.append(60)
        board.seal()
    for board, ending in zip(
        fleet.boards[1:], (b"", term(0, 5, b"\0"), term(0, 5, b"\xff")), strict=True
    ):
        for at, (epoch, seq, frame) in enumerate(board.journal[:60]):
            board.journal[at] = epoch, seq, board.sensor.frame(RECORD, frame[22:-12] + ending)
    fleet.finish(fleet.boards)
    fleet.assert_fair(fleet.boards)


def test_many_epochs_and_heartbeats_over_a_lossy_link(site):
    fleet, rng = Fleet(site), random.Random(3)
    for board in fleet.boards:
        for count in rng.sample([0, 1, 5, 30, 90], 5):
            board.append(count)
            board.seal()
    fleet.finish(fleet.boards, lambda: rng.random() < 0.15)
    fleet.assert_fair(fleet.boards)


def test_what_real_devices_leave_passes_the_audit_and_sums_exactly(world, tmp_path):
    world.conn.execute(
        "CREATE TABLE air (station text, ts timestamptz, n integer) WITH (device = 'station',"
        f" time = 'ts', epoch = '1 day', signing = 'gsc', budget = {BUDGET})"
    )
    with ExitStack() as stack:
        broker = stack.enter_context(temporary_broker())
        stack.enter_context(running_gateway(world.dsn, "--mqtt", broker.url, "--budget-grace", 1))
        devices = []
        for name in "abc":
            assert world.bulla("device", "add", "air", name, "-o", tmp_path / name).status == 0
            device = Device(tmp_path / name, tmp_path / f"{name}.journal", mqtt=broker.url)
            devices.append(stack.enter_context(device))
        for n, device in itertools.product(range(150), devices):
            device.append({"ts": datetime.fromtimestamp(START // 1_000_000 + n, UTC), "n": n})
        # Each seals while the later ones' records are still unsealed.
        for device in devices:
            device.flush(90)
    assert 0 < len(stored(world.raw)) <= BUDGET
    assert world.bulla("audit").status == 0
    totals = world.conn.execute("SELECT count(*), sum(n) FROM air").fetchall()
    assert totals == [(450, 3 * sum(range(150)))]


def test_a_device_that_seals_and_falls_silent_drops_out():
    seals = [Seal(1, rows, bytes([number])) for number, rows in enumerate([100, 3000])]
    signed, waits = defaultdict(lambda: Tally(BUDGET)), {}

    def asked_at(now, sent=10):
        members = [Member(number, Seal(), 0, number == 0 or now == 0) for number in (0, 1)]
        for member, seal, least in zip(members, seals, (sent, 10), strict=True):
            levels = enumerate(sample.Position(member.number, 0, 0, seal.end_seq).levels())
            member.held = {seq: Held(0, 0, level) for seq, level in levels if level >= least}
            member.epochs = [Epoch(member.number, seal, member.held)]
        coordinator = Coordinator(BUDGET, members, signed.__getitem__, {0: 10}, waits)
        assert not coordinator.acceptable()
        coordinator.thin(now, grace=10)
        return coordinator.advise(members[0])[1]

    runs = [sample.Position(number, 0, 0, seal.end_seq) for number, seal in enumerate(seals)]
    counts = [sample.count_levels(run.levels()) for run in runs]
    together, alone = sample.round_of(sum(counts), BUDGET), sample.round_of(counts[0], BUDGET)
    assert 10 > together > alone
    assert [asked_at(now) for now in (0, 9, 10)] == [10, 10, together]
    assert asked_at(10 + PATIENCE, sent=together) == together
    assert asked_at(11 + PATIENCE, sent=together) == alone
