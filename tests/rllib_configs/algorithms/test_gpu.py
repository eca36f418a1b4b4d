"""Learners on a GPU, and explainers on GPU models. Run with `.ci/loopback python -m pytest -m gpu`."""

import csv
import json

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig

import cavok
from explainers.rules import extract_rules
from explainers.soft_tree import distil
from rllib_configs import ArrayDQNConfig, ArrayPPOConfig, export_policy, use_environment, use_network, use_transfer
from rllib_configs.export.policy import ModulePolicy
from tests.rllib_configs.dqn_helpers import (
    PAPER_NETWORK,
    fill_replay,
    get_flat_weights,
    get_learner,
    load_source_policies,
)

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

EXPLAINER_CALLBACKS = [{"soft-tree": {"updates_in_training": 5, "rounds": 0, "episodes": 2, "updates": 5}}, "leg"]
CLI_CODE = "import sys; from cavok.commands.app import main; sys.argv[0] = 'cavok'; main()"
DEVICE_CALLBACK_CODE = """
from ray.rllib.callbacks.callbacks import RLlibCallback

class DeviceCallback(RLlibCallback):
    def on_train_result(self, *, algorithm, result, **_):
        is_on_gpu = lambda learner: next(learner.module["shared"].parameters()).is_cuda
        (response,) = algorithm.learner_group.foreach_learner(is_on_gpu)
        result["on_gpu"] = int(response.get())
"""


@pytest.fixture
def device_callback(tmp_path):
    """The import path of a callback that adds `on_gpu` to each result."""
    (tmp_path / "device_callback.py").write_text(DEVICE_CALLBACK_CODE)
    return "device_callback:DeviceCallback"


def build_algorithm(config, gpu_count):
    algorithm = config.copy().learners(num_gpus_per_learner=gpu_count).debugging(seed=0).build_algo()
    parameters = get_learner(algorithm).module["shared"].parameters()
    assert {parameter.is_cuda for parameter in parameters} == {bool(gpu_count)}
    return algorithm


def read_on_gpu_column(run_directory):
    rows = csv.DictReader((run_directory / "progress.csv").read_text().splitlines())
    return [int(float(row["on_gpu"])) for row in rows]


@pytest.mark.parametrize("network", ["pairwise", "d2mav-nc", "d2mav-a"])
def test_ppo_update_on_gpu_matches_cpu(no_cluster_context, network):
    config = use_network(use_environment(ArrayPPOConfig(), "sector"), {"type": network}).training(minibatch_size=None)
    algorithm = build_algorithm(config, 0)
    cpu_learner = get_learner(algorithm)
    gpu_learner = get_learner(build_algorithm(config, 1))
    gpu_learner.module.set_state(cpu_learner.module.get_state())
    rollouts = algorithm.env_runner.sample(num_timesteps=2000)
    initial_weights = get_flat_weights(cpu_learner)
    for learner in (cpu_learner, gpu_learner):
        for _ in range(3):
            learner.learn(rollouts, {"num_env_steps_sampled_lifetime": 2000})
    cpu_update = get_flat_weights(cpu_learner) - initial_weights
    gpu_update = get_flat_weights(gpu_learner) - initial_weights
    assert np.linalg.norm(gpu_update - cpu_update) < 0.01 * np.linalg.norm(cpu_update)


def compute_dqn_update(config, gpu_count):
    algorithm = build_algorithm(config, gpu_count)
    replay = fill_replay(algorithm, 4000)
    learner = get_learner(algorithm)
    initial_weights = get_flat_weights(learner)
    learner.learn(replay, 0.4, np.arange(1, 21))
    return get_flat_weights(learner) - initial_weights


@pytest.mark.parametrize("method", [None, "a2t", "multipolar"])
def test_dqn_update_on_gpu_matches_compiled_update(no_cluster_context, method):
    config = use_environment(ArrayDQNConfig(), "shepherd")
    config = use_transfer(config, method, load_source_policies()) if method else use_network(config, PAPER_NETWORK)
    cpu_update = compute_dqn_update(config, 0)
    gpu_update = compute_dqn_update(config, 1)
    assert np.linalg.norm(gpu_update - cpu_update) < 0.01 * np.linalg.norm(cpu_update)


def create_flags(iteration_count, gpu_count):
    return "--stop", f"{{training_iteration: {iteration_count}}}", "--config", f"{{num_gpus_per_learner: {gpu_count}}}"


@pytest.mark.parametrize("run", ["ArrayPPO", "ArrayDQN", "PPO", "DQN"])
def test_run_resumes_with_and_without_gpu(run_cli, run_python, device_callback, tmp_path, run):
    config = {
        "callbacks": [*EXPLAINER_CALLBACKS, device_callback],
        "min_time_s_per_iteration": 0,
        "min_sample_timesteps_per_iteration": 1100,
    }
    if "PPO" in run:
        config["num_epochs"] = 2
    experiment = {"env": "shepherd", "run": run, "report_episodes": 5, "config": config}
    (tmp_path / "gpu.yaml").write_text(json.dumps({"gpu": experiment}))
    run_cli("train", "gpu.yaml", "--out", "run", *create_flags(1, 1))
    run_python(CLI_CODE, "evaluate", "pickle:run/checkpoint", "--episodes", 2, CUDA_VISIBLE_DEVICES="")
    run_python(CLI_CODE, "train", "run", "--resume", *create_flags(2, 0), CUDA_VISIBLE_DEVICES="")
    run_cli("train", "run", "--resume", *create_flags(3, 1))
    assert read_on_gpu_column(tmp_path / "run") == [1, 0, 1]
    assert {"tree.safetensors", "saliency.json", "report.html"} <= {path.name for path in (tmp_path / "run").iterdir()}


def test_fusion_callback_retrains_on_gpu(run_cli, device_callback, tmp_path):
    options = {"receiver": "shepherd-a", "senders": ["shepherd-b"], "conversion": "gated", "budget": 3000}
    config = {"num_gpus_per_learner": 1, "callbacks": [{"fusion": options}, device_callback]}
    flags = ("--config", json.dumps(config), "--stop", "{training_iteration: 2}")
    run_cli("train", "shepherd-fusion", "--out", "run", *flags)
    assert read_on_gpu_column(tmp_path / "run") == [1, 1]


@pytest.mark.parametrize("config_class", [PPOConfig, DQNConfig])
def test_export_policy_accepts_module_on_gpu(no_cluster_context, config_class):
    algorithm = build_algorithm(use_environment(config_class(), "shepherd").env_runners(num_env_runners=0), 1)
    observations = np.random.default_rng(0).normal(size=(50, 4))
    expected = ModulePolicy(algorithm)(observations)
    algorithm.get_module("shared").cuda()
    assert ModulePolicy(algorithm)(observations) == pytest.approx(expected, abs=1e-4)
    assert export_policy(algorithm)(observations) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", ["module", "function", "sb3"])
def test_explainers_accept_gpu_model_without_moving_it(kind):
    from stable_baselines3 import DQN

    model = DQN("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [6]}, buffer_size=10, device="cuda", seed=0)
    network = model.q_net.q_net
    sources = {"module": network, "function": lambda rows: network(torch.as_tensor(rows, device="cuda")), "sb3": model}
    policy = cavok.load_policy(sources[kind], "CartPole-v1")
    observations = torch.rand(50, 4)
    expected = network(observations.cuda()).detach().cpu().numpy()
    assert policy(observations.numpy()) == pytest.approx(expected, abs=1e-4)
    assert distil(policy, depth=1, rounds=0, episodes=5, test_episodes=5).tree.act(observations.numpy()).shape == (50,)
    if kind != "function":
        rules = extract_rules(policy, low=np.zeros(4), high=np.ones(4))
        assert rules(observations.numpy()) == pytest.approx(expected, abs=1e-4)
    assert next(network.parameters()).is_cuda


@pytest.mark.cluster
def test_remote_learner_trains_on_gpu(run_cli, device_callback, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    config = {"num_learners": 1, "num_gpus_per_learner": 1, "callbacks": [device_callback]}
    flags = ("--config", json.dumps(config), "--stop", "{training_iteration: 5}", "--out", "run", "--json")
    result = run_cli("train", "sector-a", "--env-runners", 2, *flags)
    assert read_on_gpu_column(tmp_path / "run") == [1] * 5
    scores = json.loads(result.stdout)["scores"]
    assert scores["policy"]["metrics"]["exited"]["low"] > scores["hold"]["metrics"]["exited"]["high"]
