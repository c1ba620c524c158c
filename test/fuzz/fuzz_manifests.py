"""Manifests. Each input is tried as an entry, and as the changes of an entry that is signed."""

import contextlib
import json
import os
from pathlib import Path

import atheris
from fuzz.harness import fuzz, mutate_json

with atheris.instrument_imports(include=["pgbulla"]):
    from pgbulla.core.crypto import SigningKey, manifest_hash
    from pgbulla.errors import Error, VerificationError
    from pgbulla.manifest.state import Manifest
    from pgbulla.verify.manifest import extend

OWNER = SigningKey(bytes(32))
EMPTY = Manifest(OWNER.public)


def parse(data):
    body = EMPTY.header() + data
    with contextlib.suppress(VerificationError):
        extend(EMPTY, [data])
        raise AssertionError("an entry that the owner did not sign was accepted")
    try:
        manifest = extend(EMPTY, [body + OWNER.sign(manifest_hash(body))])
    except Error:
        return False
    # Buffers are sized by these.
    for table in manifest.tables.values():
        assert max(table.layout.filter_size, table.layout.summary_size) <= 1 << 20
    return True


changes = json.loads(Path(os.environ["BULLA_SPECIMENS"], "manifest.json").read_text())
seeds = [json.dumps(changes[:count]).encode() for count in range(len(changes) + 1)]
fuzz(parse, seeds, mutate_json)
