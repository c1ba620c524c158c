"""Which epochs each load wrote, when, and from which files."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from pgbulla.core import boxes
from pgbulla.core.history import NODE, Nodes, join, parse_seal, pick
from pgbulla.errors import AlteredError
from pgbulla.manifest.state import Table
from pgbulla.verify.contents import check_seals
from pgbulla.verify.history import History

_NO_ONE = np.zeros(1, NODE)["incarnation"]


def nodes_by_load(history: History, host_keys: dict[int, bytes]) -> dict[bytes, Nodes]:
    """By incarnation, sorted nodes that cover what is left of each load. The first is a leaf.

    A node names the writer of its last epoch, and a writer's epochs are consecutive. So a node that
    names the same writer as the one before it is all that writer's, and need not be opened.
    """
    walk, nodes = history.walk(), history.roots
    while len(nodes := pick(nodes, nodes["rows"] > 0)):
        nodes = nodes.take(np.argsort(nodes["id"]))
        writers, mixed = nodes["incarnation"], np.ones(len(nodes), np.bool_)
        mixed[1:] = (writers[1:] != writers[:-1]) | (np.diff(nodes["device"]) != 0)
        mixed = (mixed | (writers == _NO_ONE)) & (nodes["height"] > 0)
        if not mixed.any():
            break
        nodes = join([pick(nodes, ~mixed), walk.children(pick(nodes, mixed))])
    places, roster = defaultdict(list), history.table.roster
    for at, (device, epoch, writer) in enumerate(
        nodes[["device", "epoch", "incarnation"]].tolist()
    ):
        if roster[device].signer(epoch) == host_keys[device]:
            places[writer].append(at)
    return {writer: nodes.take(at) for writer, at in places.items()}


def sealed_at(table: Table, leaf: Nodes, sent: Mapping[int, bytes]) -> int:
    [seal] = check_seals(table, leaf, sent)
    return int(parse_seal(seal).sealed_at)


def open_note(table: Table, load: str, box: bytes, key: bytes) -> Any:
    try:
        return json.loads(boxes.open_box(box, key))
    except ValueError:
        raise AlteredError(f"the note on load {load} has been changed", table.name) from None
