"""`QModule` and the transfer modules."""

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.dqn import DQNConfig

import cavok
from rllib_configs import ArrayDQNConfig, export_policy, use_network, use_transfer
from rllib_configs.modules import QModule
from tests.rllib_configs.dqn_helpers import (
    SHEPHERD_OBSERVATIONS,
    create_small_config,
    get_learner,
    load_source_policies,
    select_exploring_actions,
)

pytestmark = pytest.mark.usefixtures("no_cluster_context")

OBSERVATIONS = np.random.default_rng(0).uniform(-3, 3, (50, 4))


class HalfSpaceExplorationModule(QModule):
    def epsilons(self, observations, epsilon):
        return np.where(observations[:, 0] > 0, epsilon, 0.0)


def build_pretrained_algorithm(config_class, policy):
    config = use_network(create_small_config(config_class), policy, HalfSpaceExplorationModule)
    return config.training(epsilon=0.5).build_algo()


@pytest.mark.parametrize("config_class", [ArrayDQNConfig, DQNConfig])
def test_use_network_initializes_online_and_target_networks_from_policy(config_class):
    policy = cavok.load_policy("shepherd-b")
    algorithm = build_pretrained_algorithm(config_class, policy)
    target = get_learner(algorithm).module["shared"].target
    assert export_policy(algorithm)(OBSERVATIONS) == pytest.approx(policy(OBSERVATIONS))
    assert target(torch.tensor(OBSERVATIONS, dtype=torch.float32)).numpy() == pytest.approx(policy(OBSERVATIONS))


@pytest.mark.parametrize("config_class", [ArrayDQNConfig, DQNConfig])
def test_epsilons_override_makes_exploration_state_dependent(config_class):
    policy = cavok.load_policy("shepherd-b")
    observations = np.repeat(OBSERVATIONS.astype(np.float32), 200, 0)
    actions = select_exploring_actions(build_pretrained_algorithm(config_class, policy), observations)
    is_not_greedy = actions != policy.act(observations)
    assert is_not_greedy[observations[:, 0] > 0].mean() == pytest.approx(0.5 * 4 / 5, abs=0.03)
    assert not is_not_greedy[observations[:, 0] <= 0].any()


def export_transfer_policy(method, sources, path):
    export_policy(use_transfer(create_small_config(scenario="C"), method, sources).build_algo()).save(path)
    return cavok.load_policy(path)


@torch.no_grad()
def run_subnetwork(subnetwork):
    return subnetwork(torch.tensor(SHEPHERD_OBSERVATIONS)).numpy()


def test_multipolar_adds_residual_to_mean_of_sources(tmp_path):
    sources = load_source_policies()
    policy = export_transfer_policy("multipolar", sources, tmp_path / "policy.safetensors")
    expected = np.mean([source(SHEPHERD_OBSERVATIONS) for source in sources], 0) + run_subnetwork(policy.module.base)
    assert policy(SHEPHERD_OBSERVATIONS) == pytest.approx(expected, abs=1e-3)


def test_a2t_weights_sources_and_base_by_attention(tmp_path):
    sources = load_source_policies()
    policy = export_transfer_policy("a2t", sources, tmp_path / "policy.safetensors")
    expert_q_values = [*(source(SHEPHERD_OBSERVATIONS) for source in sources), run_subnetwork(policy.module.base)]
    attention = np.exp(run_subnetwork(policy.module.attention))
    expected = np.einsum("ne,ena->na", attention / attention.sum(1, keepdims=True), expert_q_values)
    assert policy(SHEPHERD_OBSERVATIONS) == pytest.approx(expected, abs=1e-3)
