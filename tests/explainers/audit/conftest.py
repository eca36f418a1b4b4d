import pytest

from cavok.utils import plugins
from tests.references import random_walk


@pytest.fixture
def create_walk_policy(monkeypatch):
    """Register the toy environment, and return the factory of its policy that never retreats."""
    monkeypatch.setitem(plugins.get_entry_points("environments"), "walk", random_walk.ENTRY_POINT)
    return random_walk.create_staying_policy
