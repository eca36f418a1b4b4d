import numpy as np
import pytest

import cavok
from cavok.experience import gather
from explainers.soft_tree import distil


@pytest.mark.slow
def test_distil_dagger_trades_fidelity_for_closed_loop_score():
    teacher = cavok.load_policy("sector-a")
    options = {"episodes": 15, "test_episodes": 30, "updates": 500}
    dagger_result = distil(teacher, aim="fly", rounds=6, **options)
    cloning_result = distil(teacher, aim="match", inputs="features", terms=None, **options)
    assert dagger_result.flown.metrics["exited"].mean > 29
    assert cloning_result.flown.metrics["exited"].mean < 25
    assert cloning_result.fidelity.fidelity > dagger_result.fidelity.fidelity


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sector-a", "sector-b", "sector-any"])
def test_builtin_explaining_tree_agrees_on_speed_changes_and_separates_traffic(name):
    teacher = cavok.load_policy(name)
    tree = cavok.load_policy(f"{name}-explaining-tree")
    experience = gather(teacher, teacher, teacher.task, 20, 2027)
    expected = experience.actions
    actual = tree.act(experience.observations)
    hold = 1
    assert tree.depth <= 7
    assert (actual == expected).mean() > (expected == hold).mean()
    assert (actual == expected)[expected != hold].mean() >= 0.8
    assert (actual == expected)[actual != hold].mean() >= 0.6
    assert cavok.evaluate(tree, episodes=250, seed=2027).metrics["exited"].mean >= 29.5


@pytest.mark.slow
def test_distil_explain_finds_single_split_of_linear_policy():
    def push_toward_pole(observations):
        return (observations[:, 2] + 0.5 * observations[:, 3] > 0).astype(int)

    result = distil(cavok.load_policy(push_toward_pole, "CartPole-v1"), episodes=3, rounds=3, test_episodes=3)
    assert result.tree.leaf_count == 2
    assert result.fidelity.fidelity > 0.95
    assert result.flown.metrics["return"].mean > 450


@pytest.mark.slow
def test_distil_explain_fits_regression_leaves_to_pendulum_controller():
    def swing_up(observations):
        cosine, sine, velocity = observations.T
        energy = velocity**2 / 30 + cosine - 1
        return np.where(cosine > 0.9, -10 * sine - 2 * velocity, -5 * energy * (velocity + 0.1))[:, None]

    result = distil(cavok.load_policy(swing_up, "Pendulum-v1"), episodes=5, rounds=3, test_episodes=10)
    assert result.fidelity.r_squared > 0.8
    # Random torques score about -1,200.
    assert result.flown.metrics["return"].mean > -400
