"""Checking everything stored: every signature, link, record, tag, summary and filter.

A query trusts a device's newest signature for all that lies below it. An audit follows each chain
from its first seal, and makes each summary and filter again from the records. A fault becomes a
finding, and the audit goes on, so that one fault hides no other.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Protocol, cast

import numpy as np

from pgbulla.core.binding import CoreError
from pgbulla.core.epochs import check_epoch
from pgbulla.core.history import (
    NODE_SIZE,
    SEAL_SIZE,
    Chain,
    Nodes,
    Seal,
    history_root,
    leaf_in,
    parse_nodes,
    parse_seal,
    seal_in,
)
from pgbulla.core.sample import Sample
from pgbulla.core.writer import Rewriter
from pgbulla.errors import AlteredError, MissingError, RolledBackError, VerificationError
from pgbulla.manifest.state import Device, Manifest, Table
from pgbulla.verify.failures import failure
from pgbulla.verify.heads import Head, fetch_cuts, peaks_at
from pgbulla.verify.history import History
from pgbulla.verify.paths import path_failures
from pgbulla.verify.prover import Prover

_BUNDLE_BYTES = 8 << 20


@dataclass
class Report:
    """`excluded` counts the records that exclusions took out. The `lingering` are stored still."""

    tables: int = 0
    devices: int = 0
    epochs: int = 0
    records: int = 0
    unopened: int = 0
    terms_unchecked: list[str] = field(default_factory=list)
    path_proofs: int = 0
    corrections: int = 0
    exclusions: int = 0
    excluded: int = 0
    lingering: int = 0
    findings: list[VerificationError] = field(default_factory=list)
    references: int = 0
    views: int = 0


class Terms(Protocol):
    """Makes a table's terms again, and compares them with what is stored: see term_audit.py."""

    def dictionaries(self) -> Iterator[VerificationError]: ...

    def device(self, history: History, head: Head) -> Iterator[VerificationError]: ...


@dataclass
class Auditor:
    """Adds one table to the report. `progress` is told each count of records checked.

    `lingering` is the server's count of the excluded records that it still has, by device.
    `opens_all` says whether the reader has all of a device's keys. `terms` is None without theirs.
    """

    manifest: Manifest
    table: Table
    prover: Prover
    lingering: Mapping[str, int]
    history_of: Callable[[Sequence[Device]], History]
    opens_all: Callable[[int], bool]
    terms: Terms | None
    report: Report
    progress: Callable[[int], object]
    _dropped: int = 0

    def run(self) -> None:
        table, findings = self.table, self.report.findings
        stored = {name: rest for name, *rest in self.prover.extents()}
        for name in stored.keys() - table.devices.keys():
            problem = "there are records under a name that is not in the roster"
            findings.append(AlteredError(problem, table.name, name))
        lingering, terms = self.lingering, self.terms
        self.report.exclusions += len(table.exclusions)
        self.report.excluded += sum(exclusion.records for exclusion in table.exclusions)
        self.report.lingering += sum(lingering.values())
        findings += terms.dictionaries() if terms else ()
        if table.terms and not terms:
            self.report.terms_unchecked.append(table.name)
        for history, head in self._heads(table.roster):
            self.report.devices += 1
            before, name, self._dropped = len(findings), head.device.name, 0
            try:
                self._check_device(history, head)
                findings += terms.device(history, head) if terms and len(findings) == before else ()
            except VerificationError as error:
                findings.append(error)
            count, first, last = stored.get(name, (0, 0, -1))
            expected = head.kept_rows - self._dropped + lingering.get(name, 0)
            if first < 0 or last >= head.rows or (count != expected and len(findings) == before):
                problem = (
                    f"{count:,} records are stored, up to seq {last}; {head.rows:,} are sealed"
                )
                if head.device.gaps:
                    problem += f", {head.rows - head.kept_rows:,} of them excluded"
                if table.budget:
                    problem += f", of which the budget drops {self._dropped:,}"
                findings.append(AlteredError(problem, table.name, name, head.pin.epochs))

    def _heads(self, devices: Sequence[Device]) -> Iterator[tuple[History, Head]]:
        """Halves the roster until each bad head stands alone, so that it hides no other finding."""
        try:
            history = self.history_of(devices)
        except VerificationError as error:
            # Under a budget, no device can be checked without the counts of all.
            if error.device is None or self.table.budget:
                raise
            self.report.findings.append(error)
            rest = [device for device in devices if device.name != error.device]
            for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]):
                yield from self._heads(half) if half else ()
        else:
            yield from ((history, head) for head in history.heads)

    def _check_device(self, history: History, head: Head) -> None:
        """Each stretch of epochs between gaps is a chain that the tree ties to the newest seal."""
        table, device, walk = self.table, head.device, history.walk()
        keyed = self.opens_all(device.number)
        rewriter = history.rewriter(device.number) if keyed else None
        self.report.unopened += 0 if keyed else head.kept_rows
        fetch_cuts([head], walk)
        edges = [0, *(end for gap in device.gaps for end in (gap.first, gap.end)), head.pin.epochs]
        for first, end in zip(edges[::2], edges[1::2], strict=True):
            peaks = peaks_at(head, first, walk)
            # Later nodes are built on the summaries of the peaks that a gap ends in.
            entries = history.entries(peaks)
            if first == end:
                continue
            if rewriter:
                rewriter.follow(head.seal, entries)
            last = self._check_chain(history, device, rewriter, peaks, range(first, end))
            if end == head.pin.epochs:
                tied = last == head.seal
            else:
                root = history_root(end, peaks_at(head, end, walk))
                tied = bytes(parse_seal(last).history_root) == root
            if not tied:
                problem = "the chain of seals does not end in the newest seal"
                raise AlteredError(problem, table.name, device.name, end - 1)

    def _check_chain(
        self, history: History, device: Device, rewriter: Rewriter | None, peaks: Nodes, span: range
    ) -> bytes:
        """`peaks` are of the epochs before these. Returns the last seal."""
        table, manifest = self.table, self.manifest
        chain = Chain(manifest.owner, table.uuid.bytes, device.number)
        entry = NODE_SIZE + table.layout.summary_size + table.layout.filter_size
        step, last = max(_BUNDLE_BYTES // (SEAL_SIZE + 2 * entry), 1), b""
        for first in span[::step]:
            epochs = range(first, min(first + step, span.stop))
            bundles = self.prover.bundles(device.number, first, epochs[-1])
            for epoch in epochs:
                if not (last := bundles.get(epoch, b"")):
                    raise MissingError("the seal is not there", table.name, device.name, epoch)
                try:
                    if epoch and epoch == span.start:
                        chain.skip_to(peaks, bytes(parse_seal(last).previous))
                    chain.extend(last, device.signer(epoch) or bytes(32))
                except CoreError as error:
                    raise failure(
                        error, "its seal or nodes are", table, device.number, epoch
                    ) from None
                if bytes(parse_seal(last).manifest) not in manifest.known:
                    problem = "the seal was made under a manifest that the server does not show"
                    raise RolledBackError(problem, table.name, device.name, epoch)
            if endorsed := [(device, Seal(bundles[e])) for e in epochs if device.path(e)]:
                self.report.findings += path_failures(table, endorsed, self.prover.paths)
                self.report.path_proofs += len(endorsed)
            self._check_epochs(history, rewriter, [bundles[epoch] for epoch in epochs])
        return seal_in(last)

    def _check_epochs(
        self, history: History, rewriter: Rewriter | None, bundles: list[bytes]
    ) -> None:
        """The chain has accepted the bundles, and so their leaves."""
        leaves = cast("Nodes", parse_nodes(b"".join(map(leaf_in, bundles))))
        rounds = history.rounds_of(leaves)
        starts = np.flatnonzero(np.diff(rounds, prepend=-1)).tolist()
        for start, end in pairwise([*starts, len(leaves)]):
            if rounds[start]:
                self._check_kept(history, leaves[start:end], int(rounds[start]))
                if rewriter:
                    for bundle in bundles[start:end]:
                        rewriter.skip(bundle)
            else:
                self._check_records(history, rewriter, leaves[start:end], bundles[start:end])

    def _check_kept(self, history: History, leaves: Nodes, round: int) -> None:
        """The summaries of thinned epochs rest on their device's signature alone."""
        sample = Sample(self.table.signing, round=round)
        for batch, sent in history.packs(leaves, sample):
            answers = {id: (seal or b"", pack or b"") for id, seal, pack in sent}
            for at, (id, device, epoch) in enumerate(batch[["id", "device", "epoch"]].tolist()):
                try:
                    sample.check(batch[at : at + 1], *answers.get(id, (b"", b"")))
                except CoreError as error:
                    subject = f"the records that round {round} keeps are"
                    self.report.findings.append(failure(error, subject, self.table, device, epoch))
            self._dropped += int(batch["rows"].sum()) - (kept := sample.size(batch))
            self.report.epochs += len(batch)
            self.report.records += kept
            self.progress(kept)

    def _check_records(
        self, history: History, rewriter: Rewriter | None, leaves: Nodes, bundles: list[bytes]
    ) -> None:
        remaining = iter(bundles)
        for batch, sent in history.packs(leaves):
            packs = {id: pack for id, _, pack in sent}
            for id, device, epoch in batch[["id", "device", "epoch"]].tolist():
                bundle, pack, subject = next(remaining), packs.get(id) or b"", "its records are"
                try:
                    check_epoch(bundle, pack)
                    subject = "the summary of its records is"
                    if rewriter:
                        rewriter.check(bundle, pack)
                except CoreError as error:
                    self.report.findings.append(failure(error, subject, self.table, device, epoch))
                    if rewriter:
                        rewriter.skip(bundle)
            self.report.epochs += len(batch)
            self.report.records += (count := int(np.sum(batch["rows"])))
            self.progress(count)
