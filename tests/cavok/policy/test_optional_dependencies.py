"""Loading policies when Ray or torch is not installed."""

import pytest

pytestmark = pytest.mark.slow

WITHOUT_RAY = """
import sys
sys.modules["ray"] = None
import cavok
print(cavok.load_policy("sector-a")([[0.0] * 44]).shape)
"""
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import cavok
print(cavok.evaluate(cavok.load_policy("sector-a-tree"), episodes=2).episodes)
try:
    cavok.load_policy("sector-a")
except cavok.CavokError as error:
    print(error)
"""


def test_load_policy_does_not_need_ray(run_python):
    assert run_python(WITHOUT_RAY).strip() == "(1, 3)"


def test_load_policy_needs_torch_only_for_networks(run_python):
    tree_episode_count, network_error = run_python(WITHOUT_TORCH).splitlines()
    assert tree_episode_count == "2"
    assert 'pip install ".[explain]"' in network_error
