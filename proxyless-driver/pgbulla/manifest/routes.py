"""A relay's two key files, and the routes file that tells gateways what the manifest fixes."""

import os
import pathlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from pgbulla.errors import DataError
from pgbulla.manifest.endorsements import RelayKey, check_path
from pgbulla.manifest.paths import Path, Relay
from pgbulla.model import documents


class Route(NamedTuple):
    """`signer` is the device's public key."""

    path: Path
    signer: bytes


def create_key(name: str, directory: pathlib.Path) -> tuple[pathlib.Path, pathlib.Path]:
    """Writes the secret file and the public one, and returns them."""
    _check_name(name)
    seed, secret, public = os.urandom(32), directory / f"{name}.key", directory / f"{name}.relay"
    if public.exists():
        raise DataError(f"{public} exists already")
    documents.save(secret, documents.dump("relay key", {"name": name, "seed": seed.hex()}))
    public.write_bytes(documents.dump("relay", {"relay": RelayKey(name, seed).relay.as_json()}))
    return secret, public


def read_key(file: pathlib.Path) -> RelayKey:
    with documents.parsing("relay key", file.read_bytes(), file) as fields:
        if len(seed := bytes.fromhex(fields["seed"])) != 32:
            raise ValueError
        return RelayKey(fields["name"], seed)


def read_relay(file: pathlib.Path) -> Relay:
    with documents.parsing("relay", file.read_bytes(), file) as fields:
        relay = Relay.from_json(fields["relay"])
        _check_name(relay.name)
        return relay


def dump_routes(routes: Mapping[bytes, Route]) -> bytes:
    """`routes` is by address: a table's UUID and a device's number, as in a frame."""
    devices: dict[Path, dict[str, str]] = {}
    for address, (path, signer) in routes.items():
        devices.setdefault(path, {})[address.hex()] = signer.hex()
    paths = [{"relays": path.as_json(), "devices": some} for path, some in devices.items()]
    return documents.dump("routes", {"paths": paths})


def read_routes(file: pathlib.Path) -> dict[bytes, Route]:
    routes = {}
    with documents.parsing("routes", file.read_bytes(), file) as fields:
        for entry in fields["paths"]:
            check_path(path := Path.from_json(entry["relays"]))
            for address, signer in entry["devices"].items():
                if (len(address), len(bytes.fromhex(signer))) != (40, 32):
                    raise ValueError
                routes[bytes.fromhex(address)] = Route(path, bytes.fromhex(signer))
    return routes


def _check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,62}", name):
        raise DataError(
            "a relay's name has up to 63 letters, digits, dots, hyphens and underscores"
        )
