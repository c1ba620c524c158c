from types import SimpleNamespace

import pytest

from fog.network import Network


@pytest.fixture
def net(tmp_path):
    return Network(tmp_path / "barn")


@pytest.fixture
def farm(net):
    """Two publishers and three subscribers, all delegated."""
    owner = net.owner()
    filters = {"roof": [], "cellar": ["air/#"], "fan": ["air/#"], "door": ["#", "air/+"]}
    things = {name: net.thing(owner, name, *some) for name, some in filters.items()}
    net.delegate(owner)
    return SimpleNamespace(owner=owner, **things)
