"""Fusion of two policies and retraining with `FusionCallback`."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig

import cavok
from cavok import CavokError, Task
from explainers.fusion import fuse
from rllib_configs import ArrayDQN, ArrayDQNConfig, FusionCallback, export_policy, no_cluster
from tests.rllib_configs.dqn_helpers import (
    POWSA_BUFFER,
    SHEPHERD_OBSERVATIONS,
    SMALL_FUSION_OPTIONS,
    create_small_config,
    get_learner,
    load_source_policies,
    train_until_budget_is_spent,
    write_small_fusion_recipe,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_cluster_context")]

SOURCE_OPTIONS = {"receiver": "shepherd-a", "senders": ["shepherd-b"]}
OPTIONS = SOURCE_OPTIONS | SMALL_FUSION_OPTIONS


def compute_q_values(algorithm):
    return export_policy(algorithm)(SHEPHERD_OBSERVATIONS)


@pytest.mark.parametrize("scenario", ["A", "C", "gate"])
def test_fused_policy_is_no_worse_than_receiver_before_retraining(scenario):
    receiver, *senders = load_source_policies()
    task = Task("shepherd", {"scenario": scenario})
    fusion = fuse(receiver, senders, task)
    receiver_success = cavok.evaluate(receiver, task, episodes=200).metrics["success"]
    fused_success = cavok.evaluate(fusion.policy, task, episodes=200).metrics["success"]
    assert fused_success.high >= receiver_success.low
    if scenario == "C":
        assert fused_success.low > receiver_success.high + 0.3
    assert (fusion.policy.act(fusion.visited_states) == fusion.rules.act(fusion.visited_states)).all()


@pytest.fixture(scope="module")
def fusion_run(tmp_path_factory):
    """An `ArrayDQN` that has spent its budget, with its Q-values and weak areas from before training."""
    config = create_small_config(scenario="gate").training(replay_buffer_config=POWSA_BUFFER, lr=1e-3)
    config.callbacks([FusionCallback.with_options(**OPTIONS | {"finalists": 0})])
    with no_cluster(tmp_path_factory.mktemp("fusion")):
        algorithm = config.build_algo()
        [callback] = algorithm.callbacks
        return SimpleNamespace(
            algorithm=algorithm,
            callback=callback,
            fused_q_values=callback.fusion.policy(SHEPHERD_OBSERVATIONS),
            initial_q_values=compute_q_values(algorithm),
            initial_weighting=algorithm.local_replay_buffer.weightings["shared"],
            metrics=train_until_budget_is_spent(algorithm, "fusion"),
        )


def test_fusion_callback_starts_from_fused_policy(fusion_run):
    assert (fusion_run.initial_q_values == fusion_run.fused_q_values).all()


def test_fusion_callback_retrains_with_compiled_update_within_budget(fusion_run):
    assert get_learner(fusion_run.algorithm).uses_compiled_update()
    assert fusion_run.metrics["episodes"] <= 200
    assert (compute_q_values(fusion_run.algorithm) != fusion_run.callback.fusion.policy(SHEPHERD_OBSERVATIONS)).any()


def test_fusion_callback_refreshes_weak_areas(fusion_run):
    buffer = fusion_run.algorithm.local_replay_buffer
    assert buffer.weightings["shared"] is fusion_run.algorithm.get_module("shared").weighting
    assert buffer.weightings["shared"] is not fusion_run.initial_weighting
    assert buffer.replays["shared"].priorities.scales.min() < 1


def test_fusion_callback_state_restores_after_checkpoint(fusion_run, tmp_path):
    callback = fusion_run.callback
    restored = ArrayDQN.from_checkpoint(fusion_run.algorithm.save_to_path(tmp_path / "checkpoint"))
    assert (compute_q_values(restored) == compute_q_values(fusion_run.algorithm)).all()
    [restored_callback] = restored.callbacks
    restored_callback.set_state(restored, json.loads(json.dumps(callback.get_state())))
    assert (restored.get_module("shared").weighting.centres == callback.weighting.centres).all()
    assert (restored_callback.checks[0].policy(SHEPHERD_OBSERVATIONS) == fusion_run.fused_q_values).all()
    assert restored_callback.cost == callback.cost


def test_fusion_callback_saves_rules_of_retrained_policy(fusion_run):
    fusion_run.callback.finish(fusion_run.algorithm)
    rules = cavok.load_policy(Path(fusion_run.algorithm.logdir, "rules.json"))
    assert (rules.act(SHEPHERD_OBSERVATIONS) == export_policy(fusion_run.algorithm).act(SHEPHERD_OBSERVATIONS)).all()


def test_fusion_callback_retrains_under_stock_dqn():
    config = create_small_config(DQNConfig, scenario="C").reporting(min_sample_timesteps_per_iteration=100)
    config.training(replay_buffer_config=POWSA_BUFFER, num_steps_sampled_before_learning_starts=20)
    algorithm = config.callbacks([FusionCallback.with_options(**OPTIONS, conversion="type-1")]).build_algo()
    fused_q_values = algorithm.callbacks[0].fusion.policy(SHEPHERD_OBSERVATIONS)
    assert (compute_q_values(algorithm) == fused_q_values).all()
    assert 0 < algorithm.train()["explainers"]["fusion"]["spent"] < 1
    assert 0 < np.abs(compute_q_values(algorithm) - fused_q_values).mean() < 1


@pytest.mark.parametrize(
    ("config_class", "buffer_config", "options", "message"),
    [
        (ArrayDQNConfig, POWSA_BUFFER, {}, "needs the option receiver"),
        (ArrayDQNConfig, None, OPTIONS, "have the type rllib_configs.powsa.PoWSABuffer"),
        (ArrayDQNConfig, POWSA_BUFFER, OPTIONS | {"budget": 120}, "leaves none to train on"),
        (ArrayDQNConfig, POWSA_BUFFER | {"kappa": -1}, SOURCE_OPTIONS, "kappa must be"),
        (PPOConfig, None, SOURCE_OPTIONS, "is for DQN"),
    ],
)
def test_fusion_callback_rejects_invalid_settings(config_class, buffer_config, options, message):
    config = create_small_config(config_class, scenario="C").callbacks([FusionCallback.with_options(**options)])
    if buffer_config:
        config.training(replay_buffer_config=buffer_config)
    with pytest.raises(CavokError, match=message):
        config.build_algo()


def test_fusion_recipe_writes_rules_and_figures(run_cli, repository, tmp_path):
    run_cli("train", write_small_fusion_recipe(repository, tmp_path / "small.yaml"), "--out", "run")
    assert len(cavok.load_policy("run/fused-rules.json")) == json.loads(Path("run/fusion.json").read_text())["rules"]
    report = Path("run/report.html").read_text(encoding="utf-8")
    captions = ("The polytopes of the receiver", "taken from whom", "among the states", "in the scene", "After retr")
    assert [caption for caption in captions if caption not in report] == []
