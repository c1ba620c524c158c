"""The checks of a writer's own epochs that the extension makes, and the SQL edition cannot.

A stored epoch is there for good, so one that a fault has damaged must not be committed.
"""

from collections.abc import Sequence

from pgbulla.core.binding import CoreError
from pgbulla.core.epochs import check_epoch
from pgbulla.core.history import Chain, parse_seal, seal_hash
from pgbulla.errors import OperationalError
from pgbulla.manifest.state import Device
from pgbulla.verify.heads import peaks_of
from pgbulla.verify.history import History


class Screen:
    """Give it each device's epochs together, from its head in `history` on."""

    def __init__(self, owner: bytes, history: History) -> None:
        self._owner, self._table = owner, history.table
        self._heads = {head.device.number: head for head in history.heads}
        self._open: tuple[int, Chain] | None = None

    def check(
        self, devices: Sequence[Device], bundles: Sequence[bytes], packs: Sequence[bytes]
    ) -> None:
        """Each epoch has an item in each list."""
        for device, bundle, pack in zip(devices, bundles, packs, strict=True):
            try:
                self._chain(device.number).extend(bundle, device.signers[-1][1] or b"")
                check_epoch(bundle, pack)
            except CoreError as error:
                raise OperationalError(
                    f'a new epoch of device "{device.name}" is {error}, so nothing was stored'
                ) from None

    def _chain(self, number: int) -> Chain:
        if not self._open or self._open[0] != number:
            head = self._heads[number]
            chain = Chain(self._owner, self._table.uuid.bytes, number)
            if head.seal:
                chain.skip_to(peaks_of([head]), seal_hash(parse_seal(head.seal)))
            self._open = number, chain
        return self._open[1]
