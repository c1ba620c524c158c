"""Which of a table's keys others hold. Tags under those keys prove nothing."""

import json
from typing import NamedTuple

import numpy as np

from pgbulla.core import boxes
from pgbulla.core.history import Integers
from pgbulla.keyring import files
from pgbulla.keyring.grants import Grant, Share
from pgbulla.keyring.keyring import Keyring
from pgbulla.manifest.state import Table


class Exposure(NamedTuple):
    """The newest generation of keys that a grantee or a former board has, or -1.

    `table` is that of the table's key, from which all sum keys follow. `records` has one for each
    device's record keys.
    """

    table: int
    records: Integers


def open_note(keyring: Keyring, note: str) -> Grant:
    """A grant without its keys. Only the owner can read it."""
    return Grant.parse(json.loads(boxes.open_box(files.binary(note), keyring.secret("grants"))))


def exposure(keyring: Keyring, table: Table) -> Exposure:
    """A grantee trusts itself, and must take every other grant to be of the whole table."""
    whole, records = -1, np.array([device.lost for device in table.roster], np.int64)
    own = {grant.id for grant in keyring.grants}
    for generation, id, note in table.granted:
        if keyring.is_owner:
            shares = open_note(keyring, note).shares
        else:
            shares = [] if id in own else [Share(table.uuid, table.name, table.schema.epoch)]
        newest = max([generation, *(renewed for renewed, to, _ in table.renewals if to == id)])
        for share in (share for share in shares if share.table == table.uuid):
            if share.devices is None:
                whole = max(whole, newest)
            else:
                np.maximum.at(records, list(share.devices), newest)
    return Exposure(whole, np.maximum(records, whole))
