"""Letters between owners and gateways: signed, then sealed, so that any courier will do."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pgbulla.core import boxes, fog
from pgbulla.core.binding import CoreError
from pgbulla.core.crypto import SigningKey, derive, is_signed
from pgbulla.errors import DataError
from pgbulla.model import documents


class Letter(NamedTuple):
    sender: bytes
    kind: str
    fields: dict[str, Any]


class Outgoing(NamedTuple):
    to: bytes
    data: bytes


def public_key(text: str) -> bytes:
    """Raises ValueError unless letters can be sealed to it."""
    fog.letter_public(key := bytes.fromhex(text))
    return key


class Party:
    def __init__(self, seed: bytes) -> None:
        self.signer = SigningKey(seed)
        self.key = self.signer.public

    def write(self, to: bytes, kind: str, **fields: object) -> Outgoing:
        body = json.dumps({"kind": kind, **fields}, separators=(",", ":")).encode()
        signature = self.signer.sign(derive(self.key, "fog letter", to + body))
        box = b64encode(boxes.seal(self.key + signature + body, fog.letter_public(to))).decode()
        return Outgoing(to, documents.dump("fog letter", {"to": to.hex(), "box": box}))

    @contextmanager
    def reading(self, data: bytes, source: object) -> Iterator[Letter]:
        """A missing or misshapen field, met in the block, is a DataError too."""
        with documents.parsing("fog letter", data, source) as outside:
            if (to := bytes.fromhex(outside["to"])) != self.key:
                raise DataError(f"{source} is for {to.hex()}, and this is {self.key.hex()}")
            box = b64decode(outside["box"], validate=True)
            plain = boxes.open_sealed(box, fog.letter_secret(self.signer))
            sender, signature, body = plain[:32], plain[32:96], plain[96:]
            if not body or not is_signed(
                signature, derive(sender, "fog letter", to + body), sender
            ):
                raise DataError(f"{source} is not signed by its sender")
            fields = json.loads(body)
            try:
                yield Letter(sender, fields["kind"], fields)
            except CoreError:
                raise ValueError from None
