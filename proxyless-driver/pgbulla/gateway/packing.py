"""Settling a packed table's epochs. The gateway makes and checks each pack itself."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pgbulla.core.binding import CoreError, check, ffi, lib
from pgbulla.core.history import leaf_in, seal_in
from pgbulla.core.parts import Seal
from pgbulla.core.short_packs import shorten
from pgbulla.server.pending import Pending, WholeEpochs

# Of pending records. One device may have more.
_BYTES_AT_ONCE = 8 << 20

# A device's number, one of its seals, and why that was refused if it was.
Settled = tuple[int, bytes, str | None]


class _Epoch(NamedTuple):
    device: int
    name: str
    bundle: bytes
    pack: bytes


def settle_packs(
    pending: Pending, epochs: Mapping[int, int], keys: Mapping[int, bytes | None]
) -> Iterator[Settled]:
    """As Pending.settle(). `keys` are the devices' public keys."""
    for group in _groups(pending.whole_epochs(epochs)):
        bodies = pending.bodies([whole.device for whole in group])
        checked: list[_Epoch] = []
        refused: dict[int, tuple[bytes, str]] = {}
        for whole in group:
            packs = _packs(pending, whole, keys[whole.device] or bytes(32), *bodies[whole.device])
            for bundle in whole.bundles:
                try:
                    checked.append(_Epoch(whole.device, whole.name, bundle, next(packs)))
                except _RefusedError as error:
                    refused[whole.device] = bundle, str(error)
                    break
        for epoch in _store(pending, checked, refused):
            yield epoch.device, seal_in(epoch.bundle), None
        for device, (bundle, reason) in refused.items():
            # Which frame is junk is unknown. The rest stay, as they do in bulla.settle().
            seal = seal_in(bundle)
            pending.drop_seal(device, Seal.read(seal).epochs - 1)
            yield device, seal, reason


class _RefusedError(Exception):
    pass


def _groups(devices: list[WholeEpochs]) -> Iterator[list[WholeEpochs]]:
    group, size = list[WholeEpochs](), 0
    for whole in devices:
        group.append(whole)
        if (size := size + whole.size) >= _BYTES_AT_ONCE:
            yield group
            group, size = [], 0
    yield from [group] if group else []


def _view(data: bytes) -> tuple[Any, int]:
    return ffi.from_buffer(data), len(data)


def _packs(
    pending: Pending, whole: WholeEpochs, key: bytes, runs: bytes, singles: bytes
) -> Iterator[bytes]:
    """The pack of each bundle in turn, as it is stored, for as long as they pass the checks."""
    chain = ffi.new("bulla_chain *", [pending.table.owner, pending.table.uuid, whole.device])
    seal, out = ffi.new("bulla_seal *"), ffi.new("uint8_t[]", len(runs) + len(singles))
    left = [ffi.new("bulla_pack *", _view(data)) for data in (runs, singles)]
    subject = "the stored history"
    try:
        if whole.head:
            check(lib.bulla_seal_parse(seal, *_view(whole.head)))
            check(lib.bulla_chain_resume(chain, seal, *_view(whole.peaks), ffi.NULL))
        for bundle in whole.bundles:
            subject = f"the seal offered for epoch {chain.epochs}"
            check(lib.bulla_chain_extend(chain, bundle, len(bundle), key))
            check(lib.bulla_seal_parse(seal, bundle, len(bundle)))
            subject = f"the set of records of epoch {seal.epoch}"
            size = lib.bulla_pack_gather(out, *left, seal.first_seq, chain.next_seq)
            leaf = ffi.new("bulla_node *")
            ffi.memmove(leaf, leaf_in(bundle), lib.BULLA_NODE_SIZE)
            check(lib.bulla_pack_check((out, size), seal, leaf))
            yield shorten(ffi.buffer(out, size)[:])
    except CoreError as error:
        raise _RefusedError(f"{subject} is {error}") from None


def _store(
    pending: Pending, epochs: list[_Epoch], refused: dict[int, tuple[bytes, str]]
) -> list[_Epoch]:
    """Returns those accepted. Halving finds what is refused, so that it stops no other device."""
    if not epochs:
        return []
    _, names, bundles, packs = map(list, zip(*epochs, strict=True))
    if (reason := pending.settle_packs(names, bundles, packs)) is None:
        return epochs
    if len(epochs) == 1:
        refused[epochs[0].device] = epochs[0].bundle, reason
        return []
    first, second = epochs[: len(epochs) // 2], epochs[len(epochs) // 2 :]
    accepted = _store(pending, first, refused)
    if accepted[-1:] != first[-1:]:
        second = [epoch for epoch in second if epoch.device != first[-1].device]
    return accepted + _store(pending, second, refused)
