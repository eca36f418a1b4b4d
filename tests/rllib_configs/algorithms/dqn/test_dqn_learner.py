"""The compiled and the torch update of `ArrayDQNLearner`, compared with RLlib's learner."""

from functools import cache

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.dqn import DQNConfig

from cavok import CavokError, Task
from cavok.networks import NetworkPolicy
from explainers.fusion import fuse
from rllib_configs import ArrayDQNConfig, export_policy, use_environment, use_network, use_transfer
from rllib_configs.algorithms.dqn.compiled.layout import compile_score_function
from rllib_configs.algorithms.dqn.learner import ArrayDQNLearner
from rllib_configs.export.policy import ModulePolicy
from tests.rllib_configs.dqn_helpers import (
    PAPER_NETWORK,
    SHEPHERD_OBSERVATIONS,
    create_small_config,
    fill_replay,
    get_flat_weights,
    get_learner,
    load_source_policies,
    run_stock_updates,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_cluster_context")]

MLP_CASES = {
    "defaults": (PAPER_NETWORK, {}),
    "all options": (
        {"type": "mlp", "hidden": [7, 19, 3], "activation": ["relu", "linear", "relu"]},
        {
            "double_q": False,
            "td_error_loss_fn": "mse",
            "n_step": 3,
            "train_batch_size_per_learner": 21,
            "grad_clip": 0.05,
            "target_network_update_freq": 7,
            "tau": 0.5,
        },
    ),
}
MIXTURES = ("gated", "a2t", "multipolar")


def build_mlp_learner(case, **options):
    network, case_options = MLP_CASES[case]
    config = use_network(create_small_config(scenario="square"), network)
    algorithm = config.training(lr=2e-3, **case_options, **options).build_algo()
    return get_learner(algorithm), fill_replay(algorithm, 4000)


@cache
def train_stock_mlp(case):
    """Return the initial weights, the final weights and the TD errors of 60 updates by RLlib."""
    learner, replay = build_mlp_learner(case)
    initial_weights = get_flat_weights(learner)
    run_stock_updates(learner, replay, 60, 0.4)
    return initial_weights, get_flat_weights(learner), replay.priorities.errors


@pytest.mark.parametrize("is_compiled", [True, False], ids=["compiled", "torch"])
@pytest.mark.parametrize("case", MLP_CASES)
def test_mlp_update_matches_rllib(case, is_compiled):
    initial_weights, expected_weights, expected_errors = train_stock_mlp(case)
    assert np.abs(expected_weights - initial_weights).max() > 0.05
    learner, replay = build_mlp_learner(case, compiled_update=is_compiled)
    assert learner.uses_compiled_update() == is_compiled
    for update_timesteps in np.split(np.arange(1, 61), [1, 25]):
        learner.learn(replay, 0.4, update_timesteps)
    assert get_flat_weights(learner) == pytest.approx(expected_weights, abs=1e-5)
    assert replay.priorities.errors == pytest.approx(expected_errors, abs=1e-4)


@cache
def create_gated_policy():
    receiver, *senders = load_source_policies()
    return fuse(receiver, senders, Task("shepherd", {"scenario": "C"})).gated


def build_mixture_learner(method, **options):
    config = create_small_config(scenario="C")
    config.training(lr=1e-3, train_batch_size_per_learner=24, adam_epsilon=1e-4, **options)
    if method == "gated":
        use_network(config, create_gated_policy())
    else:
        use_transfer(config, method, load_source_policies())
    algorithm = config.build_algo()
    return get_learner(algorithm), fill_replay(algorithm, 3000)


def copy_weights(network):
    return {name: parameter.detach().numpy().copy() for name, parameter in network.named_parameters()}


@cache
def train_stock_mixture(method):
    """Return the initial weights, the trained network and the TD errors of 20 updates by RLlib."""
    learner, replay = build_mixture_learner(method)
    network = learner.module["shared"].network
    initial_weights = copy_weights(network)
    run_stock_updates(learner, replay, 20, 0.5)
    return initial_weights, network, replay.priorities.errors


@pytest.mark.parametrize("method", MIXTURES)
def test_mixture_update_changes_all_weights_except_sources(method):
    initial_weights, network, _ = train_stock_mixture(method)
    for name, weights in copy_weights(network).items():
        assert np.array_equal(weights, initial_weights[name]) == name.startswith("sources"), name


@pytest.mark.parametrize("is_compiled", [True, False], ids=["compiled", "torch"])
@pytest.mark.parametrize("method", MIXTURES)
def test_mixture_update_matches_rllib(method, is_compiled):
    _, expected_network, expected_errors = train_stock_mixture(method)
    learner, replay = build_mixture_learner(method, compiled_update=is_compiled)
    assert learner.uses_compiled_update() == is_compiled
    learner.learn(replay, 0.5, np.arange(1, 21))
    weights = copy_weights(learner.module["shared"].network)
    for name, expected in copy_weights(expected_network).items():
        assert weights[name] == pytest.approx(expected, abs=2e-5), name
    assert replay.priorities.errors == pytest.approx(expected_errors, abs=1e-3)


@pytest.mark.parametrize("method", MIXTURES)
def test_compiled_forward_pass_matches_torch(method):
    _, network, _ = train_stock_mixture(method)
    expected = network(torch.tensor(SHEPHERD_OBSERVATIONS)).detach().numpy()
    assert compile_score_function(network)(SHEPHERD_OBSERVATIONS) == pytest.approx(expected, abs=1e-3)


def create_constant_policy(q_value):
    policy = NetworkPolicy(PAPER_NETWORK, [5], 4)
    torch.nn.init.zeros_(policy.module.head.weight)
    torch.nn.init.constant_(policy.module.head.bias, q_value)
    return policy


@pytest.mark.parametrize("path", ["compiled", "torch", "stock"])
@pytest.mark.parametrize(("ending", "expected_td_target"), [("timeout", 0.9 * 100), ("collision", -10)])
def test_td_target_bootstraps_after_truncation_only(path, ending, expected_td_target):
    """Every episode is one step long, and every Q-value is 100."""
    settings = {"max_cycles": 1} if ending == "timeout" else {"sheep_step_m": 12, "collected_radius_m": 30}
    ring = [[60 + 13 * np.cos(angle), 60 + 13 * np.sin(angle)] for angle in np.linspace(0, 4, 6)]
    scenario = {"obstacles": ring if ending == "collision" else [], "flock_start": [[59, 59], [61, 61]]}
    rewards = {"progress_reward": 0, "stall_penalty": 0, "checkpoints": []}
    config_class = DQNConfig if path == "stock" else ArrayDQNConfig
    config = create_small_config(config_class, scenario=scenario, **settings, **rewards)
    if path != "stock":
        config.training(compiled_update=path == "compiled")
    use_network(config, create_constant_policy(100.0))
    algorithm = config.training(lr=0.0, gamma=0.9, num_steps_sampled_before_learning_starts=0).build_algo()
    algorithm.train()
    replay = algorithm.local_replay_buffer.replays["shared"]
    td_errors = replay.priorities.errors[: len(replay)]
    # A transition that has never been sampled still has the initial error of 1.
    sampled_td_errors = td_errors[td_errors != 1]
    assert len(sampled_td_errors) >= 4
    assert sampled_td_errors == pytest.approx(100 - expected_td_target)


@pytest.mark.parametrize(
    ("network", "env"), [(None, "shepherd"), ({"type": "mlp", "hidden": [8], "activation": "tanh"}, "sector")]
)
def test_learner_falls_back_to_torch_for_unsupported_network(network, env):
    config = create_small_config(env=env).training(num_steps_sampled_before_learning_starts=200, dueling=not network)
    if network:
        use_network(config, network)
    else:
        config.rl_module(model_config={"fcnet_hiddens": [8]})
    algorithm = config.build_algo()
    observations = np.random.default_rng(0).random((20, ModulePolicy(algorithm).num_features))
    initial_q_values = export_policy(algorithm)(observations)
    algorithm.train()
    assert not get_learner(algorithm).uses_compiled_update()
    assert np.abs(export_policy(algorithm)(observations) - initial_q_values).max() > 1e-3


def test_learner_uses_custom_optimizer():
    class FrozenLearner(ArrayDQNLearner):
        def configure_optimizers_for_module(self, module_id, config):
            parameters = self.get_parameters(self.module[module_id])
            self.register_optimizer(module_id=module_id, optimizer=torch.optim.SGD(parameters, lr=0), params=parameters)

    config = use_network(use_environment(ArrayDQNConfig(), "CartPole-v1"), {"type": "mlp", "hidden": [4]})
    config.learners(learner_class=FrozenLearner).env_runners(num_envs_per_env_runner=1)
    config.training(num_steps_sampled_before_learning_starts=0).reporting(min_sample_timesteps_per_iteration=0)
    algorithm = config.build_algo()
    expected = algorithm.get_module("shared").network.head.weight.clone()
    assert "qf_loss" in algorithm.train()["learners"]["shared"]
    assert torch.equal(algorithm.get_module("shared").network.head.weight, expected)


def test_learner_raises_on_divergence():
    config = use_network(create_small_config(), PAPER_NETWORK)
    algorithm = config.training(lr=1e30, num_steps_sampled_before_learning_starts=0).build_algo()
    with pytest.raises(CavokError, match="diverged"):
        algorithm.train()
