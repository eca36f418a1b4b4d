import json

import numpy as np
import pytest

import cavok
from cavok import CavokError, Task
from explainers.ripple import RipplePolicy


def select_last_action(observations):
    """Return scores so large that adding a constant margin to them would have no effect."""
    return np.tile([0.0, 0.0, 1e30], (len(observations), 1))


@pytest.fixture(scope="module")
def observations():
    """One observation for each of the routes 0, 1 and 2."""
    return Task("sector").batch().reset(0).observations[0, :3]


def save_patch(base_policy, observations, path):
    """Save a patch that selects action 0 on routes 0 and 1, with an exception that defers on route 1."""
    patch = RipplePolicy.create_patch(base_policy, Task("sector"))
    rules = patch.rules.add(patch.cases(observations[0]), [("ownship: route", "<", 1.5)], "slow down")
    rules = rules.add(patch.cases(observations[1]), [("ownship: route", ">", 0.5)], None)
    patch.with_rules(rules).save(path)


def test_load_policy_restores_patch_over_baseline(observations, tmp_path):
    save_patch(cavok.load_policy("hold", "sector"), observations, tmp_path / "patch.json")
    assert cavok.load_policy(tmp_path / "patch.json").act(observations).tolist() == [0, 1, 1]


def test_load_over_restores_patch_over_function(observations, tmp_path):
    save_patch(select_last_action, observations, tmp_path / "patch.json")
    assert RipplePolicy.load_over(tmp_path / "patch.json", select_last_action).act(observations).tolist() == [0, 2, 2]


def test_load_policy_rejects_patch_over_function(observations, tmp_path):
    save_patch(select_last_action, observations, tmp_path / "patch.json")
    assert json.loads((tmp_path / "patch.json").read_text())["description"]["over"] == {"baseline": None}
    with pytest.raises(CavokError, match="a file never imports"):
        cavok.load_policy(tmp_path / "patch.json")
