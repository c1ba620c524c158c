"""What an answer proves."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from pgbulla.manifest.exclusions import Exclusion
from pgbulla.verify.heads import Head
from pgbulla.verify.ledger import Named
from pgbulla.verify.paths import Endorsements
from pgbulla.verify.portion import Portion

LEVELS = ("complete", "authentic", "none")
EXCLUSION_FIELDS = (
    *("number", "kind", "load", "signed_at", "devices", "epochs", "records"),
    *("first_time", "last_time", "reason"),
)
CORRECTION_FIELDS = ("number", "signed_at", "devices", "updated", "deleted", "reason")
_SHOWN = 3
_ORIGIN = datetime(1970, 1, 1, tzinfo=UTC)


def to_datetime(microseconds: int) -> datetime:
    return _ORIGIN + timedelta(microseconds=microseconds)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def described(exclusion: Exclusion) -> str:
    load = f" with load {exclusion.load}" if exclusion.load else ""
    return (
        f"exclusion {exclusion.number} ({counted(exclusion.records, 'record')} {exclusion.kind}"
        f"{load}: {exclusion.reason})"
    )


def exclusion_fields(exclusion: Exclusion) -> dict[str, Any]:
    times = exclusion.times or (None, None)
    first, last = (None if time is None else to_datetime(time).isoformat() for time in times)
    at = to_datetime(exclusion.at).isoformat(timespec="seconds")
    counts = exclusion.devices, exclusion.epochs, exclusion.records
    values = exclusion.number, exclusion.kind, exclusion.load, at, *counts, first, last
    return dict(zip(EXCLUSION_FIELDS, (*values, exclusion.reason), strict=True))


def described_correction(named: Named) -> str:
    correction, reason = named
    counts = {"updated": correction.updated, "deleted": correction.deleted}
    what = ", ".join(f"{counted(count, 'record')} {how}" for how, count in counts.items() if count)
    return f"correction {correction.number} ({what}{f': {reason}' if reason else ''})"


def correction_fields(named: Named) -> dict[str, Any]:
    each, reason = named
    at = to_datetime(each.at).isoformat(timespec="seconds")
    values = each.number, at, len(each.devices), each.updated, each.deleted, reason
    return dict(zip(CORRECTION_FIELDS, values, strict=True))


def _newest(shown: list[str], count: int) -> str:
    return " and ".join(shown + [f"{count - len(shown):,} earlier"] * (count > len(shown)))


class Sealed(NamedTuple):
    """How far one device's history went. `sealed_at` is by the device's clock."""

    epochs: int
    records: int
    sealed_at: datetime | None
    retired: bool


class Sampled(NamedTuple):
    """Each of the `population` records in the epochs read was drawn with probability `rate`.

    `seed` is None where no seed changes the sample.
    """

    rate: float
    population: int
    drawn: int
    seed: int | None

    def __str__(self) -> str:
        seed = "no seed changes it" if self.seed is None else f"seed {self.seed}"
        return (
            f"{self.drawn:,} of {counted(self.population, 'record')} at a rate of"
            f" {100 * self.rate:.6g}% ({seed})"
        )


@dataclass(frozen=True)
class TableVerdict:
    """`uncommitted` counts this transaction's own rows, which are not sealed yet.

    `exclusions` and `corrections` are those that reach into the query's devices and window. If
    `as_sealed`, the answer is without those corrections. `steerable` counts the records that were
    sampled by the levels of seals without a salt. With a `part`, the answer is of that alone.
    """

    name: str
    plan: str
    heads: Sequence[Head]
    records_read: int = 0
    uncommitted: int = 0
    sample: Sampled | None = field(default=None, kw_only=True)
    steerable: int = field(default=0, kw_only=True)
    exclusions: Sequence[Exclusion] = field(default=(), kw_only=True)
    corrections: Sequence[Named] = field(default=(), kw_only=True)
    as_sealed: bool = field(default=False, kw_only=True)
    part: Portion | None = field(default=None, kw_only=True)
    endorsements: Endorsements = field(default=Endorsements(), kw_only=True)

    @property
    def devices(self) -> dict[str, Sealed]:
        return {
            head.device.name: Sealed(
                head.pin.epochs,
                head.rows,
                None if head.sealed_at is None else to_datetime(head.sealed_at),
                head.device.retired,
            )
            for head in self.heads
        }

    @property
    def paths(self) -> dict[str, tuple[str, ...]]:
        """For each device with a path: the relays proved to have endorsed its newest kept seal."""
        return {head.device.name: path.names for head in self.heads if (path := head.path)}

    def __str__(self) -> str:
        live = [head for head in self.heads if not head.device.retired]
        times = [at for head in live if (at := head.fresh_at) is not None]
        parts = [f"{self.name} by {self.plan}", counted(len(self.heads), "device")]
        if self.sample:
            parts.insert(1, str(self.sample))
        if self.steerable:
            old = counted(self.steerable, "record")
            parts.insert(2, f"{old} with unsalted levels, which a gateway could have steered")
        if self.part:
            parts.insert(1, f"only the part with {self.part}")
        if times:
            parts.append(f"sealed through {to_datetime(min(times)):%Y-%m-%d %H:%M:%S} UTC")
        if silent := sum(not head.seal for head in live):
            parts.append(f"{silent} with no seal yet")
        if undated := len(live) - len(times) - silent:
            parts.append(f"{undated} whose newest seal proves no freshness")
        parts += self._on_paths()
        if self.uncommitted:
            parts.append(f"with {counted(self.uncommitted, 'uncommitted row')}")
        if self.exclusions:
            parts.append(f"after {self.named_exclusions}")
        if self.corrections:
            how = "as first sealed, without" if self.as_sealed else "after"
            parts.append(f"{how} {self.named_corrections}")
        return ", ".join(parts)

    def _on_paths(self) -> Iterator[str]:
        newest, read = Counter(head.path for head in self.heads), self.endorsements
        for path in filter(None, dict.fromkeys([*newest, *read.checked])):
            what = [counted(newest[path], "newest seal")] if newest[path] else []
            what += [f"{counted(read.checked[path], 'epoch')} read"] if path in read.checked else []
            yield f"{' and '.join(what)} endorsed by {path}"
        if read.without_path:
            yield f"{counted(read.without_path, 'epoch')} read had no path"
        if read.summarised:
            yield f"path not checked for {counted(read.summarised, 'epoch')} behind summaries"
        if read.not_saved:
            yield f"path not checked for {counted(read.not_saved, 'epoch')} saved without it"
        if read.by_terms:
            yield "path not checked for what terms found"

    @property
    def named_exclusions(self) -> str:
        return _newest([*map(described, self.exclusions[-_SHOWN:])], len(self.exclusions))

    @property
    def named_corrections(self) -> str:
        shown = [*map(described_correction, self.corrections[-_SHOWN:])]
        return _newest(shown, len(self.corrections))


class ReferenceVerdict(NamedTuple):
    """A reference table, read whole. `version` counts the writes of its rows that were committed.

    `written_at` is by the clock of the last one's writer. If `uncommitted`, this transaction has
    changed it since.
    """

    name: str
    version: int
    written_at: datetime | None
    uncommitted: bool = False

    def __str__(self) -> str:
        parts = [f"{self.name} as a reference table", f"version {self.version}"]
        if self.written_at:
            parts.append(f"written at {self.written_at:%Y-%m-%d %H:%M:%S} UTC")
        return ", ".join(parts + ["with uncommitted changes"] * self.uncommitted)

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"written_at": self.written_at and self.written_at.isoformat()}


@dataclass(frozen=True)
class Verdict:
    """`level` holds for `tables`, and `references` are always complete.

    Nothing is proved of the ordinary tables in `unverified`.
    """

    level: str
    tables: Sequence[TableVerdict] = ()
    unverified: Sequence[str] = ()
    proof_bytes: int = 0
    sampled_locally: bool = field(default=False, kw_only=True)
    references: Sequence[ReferenceVerdict] = field(default=(), kw_only=True)
    # For a saved proof: the views and reference tables that its query names, through views too.
    named: Sequence[str] = field(default=(), kw_only=True)

    @property
    def sampled(self) -> bool:
        """Whether records were left out on purpose. `level` then holds for the sample alone."""
        return self.sampled_locally or any(t.sample and t.sample.rate < 1 for t in self.tables)

    def __str__(self) -> str:
        parts = []
        if (read := [*self.tables, *self.references]) or not self.unverified:
            level = f"sample ({self.level})" if self.sampled else self.level
            parts.append(f"{level}: " + ("; ".join(map(str, read)) or "no table read"))
        if self.sampled_locally:
            parts.append("sampled on this machine, after reading all")
        if self.unverified:
            parts.append(f"unverified, on the server's word: {', '.join(self.unverified)}")
        return "; ".join(parts)

    def as_json(self) -> dict[str, Any]:
        return {
            "level": self.level,
            "sampled": self.sampled,
            "tables": [
                {
                    "name": table.name,
                    "plan": table.plan,
                    "records_read": table.records_read,
                    "uncommitted": table.uncommitted,
                    "sample": table.sample and table.sample._asdict(),
                    "steerable": table.steerable,
                    "paths": table.paths,
                    "endorsements": table.endorsements.as_json(),
                    "exclusions": list(map(exclusion_fields, table.exclusions)),
                    "corrections": list(map(correction_fields, table.corrections)),
                    "as_sealed": table.as_sealed,
                    "part": table.part and table.part.as_json(),
                    "devices": {
                        name: s._asdict() | {"sealed_at": s.sealed_at and s.sealed_at.isoformat()}
                        for name, s in table.devices.items()
                    },
                }
                for table in self.tables
            ],
            "references": [table.as_json() for table in self.references],
            "unverified": list(self.unverified),
            "proof_bytes": self.proof_bytes,
        }
