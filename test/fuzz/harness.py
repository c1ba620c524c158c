"""What the Python targets share: starting libFuzzer through atheris, and mutating JSON."""

import base64
import binascii
import contextlib
import json
import os
import random
import sys
from pathlib import Path

import atheris

ODD_VALUES = [
    *[None, True, False, 0, 1, -1, 251, 2**16, 2**31, 2**32, 2**63, -(2**63), 10**30, 0.5, 1e999],
    *["", "0", "-1", "9" * 30, "\0", "\ud800", "'\"%s", [], {}, [[]], [None], {"": None}],
]


def fuzz(parse, seeds, mutator=None):
    """`parse` returns whether it accepted an input, as it must each seed."""
    for number, seed in enumerate(seeds):
        assert parse(seed), seed
        if directory := os.environ.get("BULLA_SEEDS"):
            Path(directory, f"seed-{number}").write_bytes(seed)

    def one_input(data):
        parse(data)

    atheris.Setup(sys.argv, one_input, **{"custom_mutator": mutator} if mutator else {})
    atheris.Fuzz()


def mutate_json(data, max_size, seed):
    """Changing bytes seldom leaves JSON whole, so this mostly changes one value or key."""
    chance = random.Random(seed)
    try:
        places = list(_places(root := [json.loads(data)]))
    except (ValueError, RecursionError):
        places = []
    if not places or chance.random() < 0.1:
        return atheris.Mutate(data, max_size)
    (parent, key), (other, other_key) = chance.choice(places), chance.choice(places)
    way = chance.randrange(8)
    if way == 0:
        parent[key] = chance.choice(ODD_VALUES)
    elif way == 1:
        parent[key] = json.loads(json.dumps(other[other_key]))
    elif way == 2 and parent is not root:
        del parent[key]
    elif way == 3 and isinstance(parent, dict):
        parent[_text(key, chance)] = parent.pop(key)
    elif way == 3:
        parent.insert(chance.randrange(len(parent) + 1), parent[key])
    elif isinstance(parent[key], str):
        parent[key] = _text(parent[key], chance)
    elif isinstance(parent[key], int):
        parent[key] ^= 1 << chance.randrange(chance.choice([3, 64]))
    return json.dumps(root[0]).encode()[:max_size]


def _places(parent):
    for key in parent if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key])


def _text(text, chance):
    """Long base64 is changed underneath, and stays base64."""
    if len(text) > 100:
        with contextlib.suppress(binascii.Error, ValueError):
            data = base64.b64decode(text, validate=True)
            return base64.b64encode(atheris.Mutate(data, len(data) + chance.randrange(64))).decode()
    data = text.encode(errors="replace")
    return atheris.Mutate(data, len(data) + 8).decode(errors="replace")
