"""PoWSA's replay priorities and exploration under RLlib."""

import numpy as np
import pytest
from ray.rllib.algorithms.dqn import DQNConfig

import cavok
from explainers.fusion import Weighting
from rllib_configs import ArrayDQNConfig, use_network
from rllib_configs.powsa import PoWSAModule, attend_to
from tests.rllib_configs.dqn_helpers import POWSA_BUFFER, create_small_config, select_exploring_actions

pytestmark = pytest.mark.usefixtures("no_cluster_context")

LOW = np.array([-3, -4, -3, -4])
HIGH = np.array([3, 4, 3, 4])
KAPPA = 6.0
CONFIG_FACTORIES = {
    "array": lambda: create_small_config(scenario="C"),
    "stock, two agents": lambda: create_small_config(DQNConfig, scenario="C", dogs=2),
    "stock, one agent": lambda: DQNConfig().environment("CartPole-v1").env_runners(num_env_runners=0),
}


def get_priorities(replay):
    _, leaves = np.split(replay.priorities.tree, 2)
    return leaves[: len(replay)]


def compute_expected_priorities(replay, center):
    radius = 2 * 5 / (80 * np.sqrt(2))
    distances = np.linalg.norm((replay.transitions.observations[: len(replay)] - center) / (HIGH - LOW), axis=1)
    scales = np.exp(-KAPPA * np.maximum(0, distances - radius) / (2 - radius))
    return np.sqrt(scales * (replay.priorities.errors[: len(replay)] + 1e-6))


@pytest.mark.slow
@pytest.mark.parametrize("path", CONFIG_FACTORIES)
def test_buffer_scales_priorities_by_distance_from_current_weak_areas(path):
    center = [0.1, -2, 0.5, -2]
    buffer_config = POWSA_BUFFER | {"kappa": KAPPA, "weak_areas": {"low": LOW, "high": HIGH, "centres": [center]}}
    config = CONFIG_FACTORIES[path]().rl_module(model_config={"fcnet_hiddens": [8]})
    config.training(replay_buffer_config=buffer_config, num_steps_sampled_before_learning_starts=50)
    algorithm = config.reporting(min_sample_timesteps_per_iteration=150).build_algo()
    algorithm.train()
    [(module_id, replay)] = algorithm.local_replay_buffer.replays.items()
    # The priorities must have been updated, because the paper's code loses the scale at that point.
    assert len(np.unique(replay.priorities.errors)) > 20
    assert get_priorities(replay) == pytest.approx(compute_expected_priorities(replay, center))

    attend_to(algorithm, Weighting(LOW, HIGH, [[1, 1, 1, 1]]), module_id)
    assert get_priorities(replay) == pytest.approx(compute_expected_priorities(replay, [1, 1, 1, 1]))


@pytest.mark.parametrize("config_class", [ArrayDQNConfig, DQNConfig])
def test_module_explores_less_far_from_weak_area(config_class):
    policy = cavok.load_policy("shepherd-a")
    config = use_network(create_small_config(config_class, scenario="C"), policy, PoWSAModule)
    algorithm = config.training(epsilon=0.8, replay_buffer_config=POWSA_BUFFER).build_algo()
    corners = np.float32([[0, -3, 0, -3], [1, 3, 1, 3]])
    attend_to(algorithm, Weighting(*corners, corners[:1]), "shared")
    observations = corners.repeat(20_000, 0)
    is_not_greedy = select_exploring_actions(algorithm, observations) != policy.act(observations)
    assert is_not_greedy.reshape(2, -1).mean(1) == pytest.approx(0.8 * np.exp([0, -0.5]) * 4 / 5, abs=0.015)
