import json
import pickle

import numpy as np
import pytest

import cavok
from cavok.evaluation.episodes import run_episodes
from explainers.audit.shield import Shield

CROSSING = cavok.Task("sector", {"scenario": "cross", "aircraft": 6})


def accelerate(observations):
    return np.full(len(observations), 2)


def test_shield_prevents_the_failures_of_a_function_and_reports_its_overrides():
    assert cavok.evaluate(accelerate, CROSSING, episodes=4).metrics["failure_rate"].mean == 1
    shield = Shield(accelerate, CROSSING)
    metrics = cavok.evaluate(shield, episodes=4).metrics
    assert metrics["failure_rate"].mean == 0
    decision_count = 0
    override_count = 0
    for episode_step in run_episodes(shield, CROSSING, 4, 0, max_batch_size=3):
        active = episode_step.step.active
        if active.any():
            overrides = episode_step.policy.explain_overrides()
            expected = np.argwhere(active & (episode_step.actions != 2)).tolist()
            assert [[override.env_index, override.slot] for override in overrides] == expected
            json.dumps([override.to_dict() for override in overrides], allow_nan=False)
            decision_count += active.sum()
            override_count += len(overrides)
    assert 0 < metrics["override_rate"].mean == pytest.approx(override_count / decision_count)


def test_shield_leaves_a_random_policy_unchanged_without_traffic():
    policy = cavok.load_policy("random", "sector", aircraft=1)
    expected = cavok.evaluate(policy, episodes=3).per_episode
    actual = cavok.evaluate(pickle.loads(pickle.dumps(Shield(policy))), episodes=3).per_episode
    assert np.array_equal(actual["speed_changes"], expected["speed_changes"])
    assert not actual["override_rate"].any()


def test_shield_never_returns_unshielded_actions():
    shield = Shield(accelerate, CROSSING)
    env = CROSSING.batch()
    step = env.reset(0)
    with pytest.raises(cavok.CavokError, match="observations alone"):
        shield.act(step.observations)
    with pytest.raises(cavok.CavokError, match="not bound"):
        shield.select_actions(step)
    with pytest.raises(cavok.CavokError, match="not the current step"):
        shield.bind(CROSSING.batch()).select_actions(step)


@pytest.mark.slow
def test_evaluate_with_shield_cuts_failures_in_dense_traffic(run_cli):
    arguments = ("evaluate", "sector-a", "--set", "entry_gaps=[10,15,20]", "--episodes", 24, "--json")
    unshielded = json.loads(run_cli(*arguments).stdout)["metrics"]
    shielded = json.loads(run_cli(*arguments, "--shield").stdout)["metrics"]
    assert "override_rate" not in unshielded
    assert shielded["failure_rate"]["mean"] == 0 < unshielded["failure_rate"]["mean"]
    assert 0 < shielded["override_rate"]["mean"] < 0.02


def test_evaluate_with_shield_rejects_an_environment_without_safety_model(run_cli):
    assert "safety_model" in run_cli("evaluate", "random", "--env", "CartPole-v1", "--shield", expected_status=2).stderr
