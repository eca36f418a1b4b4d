"""How `rllib evaluate` scores a pickled checkpoint."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import MeanStdFilter

import cavok
from cavok import CavokError
from cavok.env.registry import register_env_factory
from rllib_configs import export_policy, use_environment
from rllib_configs.evaluation.checkpoint import evaluate_checkpoint
from rllib_configs.evaluation.options import EvaluationOptions
from rllib_configs.evaluation.runner import evaluate_with_runner
from rllib_configs.export.checkpoint import SavedAlgorithm
from rllib_configs.export.policy import ModulePolicy

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_cluster_context")]


class UniformRewardEnv(gymnasium.Env):
    """One step with a continuous action. The reward is sampled uniformly from [0, 1) at reset."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reward = self.np_random.random(1, np.float32)
        return self.reward, {}

    def step(self, action):
        return self.reward, float(self.reward[0]), True, False, {}


def create_options(episodes, seed=0, steps=0, **settings):
    return EvaluationOptions(None, settings, episodes, steps, seed, False, None)


def build_and_save(config, directory, **model_config):
    config.rl_module(model_config={"fcnet_hiddens": [4], **model_config}).debugging(seed=0)
    algorithm = config.build_algo()
    algorithm.save_to_path(directory)
    return algorithm


def test_evaluate_runs_distinct_unseen_episodes(tmp_path):
    config = use_environment(PPOConfig(), register_env_factory(UniformRewardEnv))
    algorithm = build_and_save(config, tmp_path / "saved")
    training_returns = {episode.get_return() for episode in algorithm.env_runner.sample(num_timesteps=50)}
    result = evaluate_checkpoint(f"pickle:{tmp_path / 'saved'}", None, create_options(50))
    assert len(set(result.per_episode["return"]) - training_returns) == 50
    assert result.metrics["return"].low < 0.5 < result.metrics["return"].high


@pytest.mark.parametrize(("env", "settings"), [("CartPole-v1", {}), ("sector", {"aircraft": 6, "scenario": "B"})])
def test_runner_evaluation_equals_policy_evaluation(tmp_path, env, settings):
    algorithm = build_and_save(use_environment(PPOConfig(), env, **settings), tmp_path / "saved")
    expected = cavok.evaluate(export_policy(algorithm), episodes=3, seed=5)
    result = evaluate_with_runner(SavedAlgorithm(tmp_path / "saved"), create_options(3, seed=5))
    assert result.to_dict() == expected.to_dict()


@pytest.mark.parametrize("use_lstm", [True, False])
def test_evaluate_uses_evaluation_env_config(tmp_path, use_lstm):
    config = use_environment(PPOConfig(), "shepherd", max_cycles=40)
    config.evaluation(evaluation_config={"env_config": {"max_cycles": 7}})
    build_and_save(config, tmp_path / "saved", use_lstm=use_lstm, max_seq_len=5, lstm_cell_size=4)
    source = f"pickle:{tmp_path / 'saved'}"
    result = evaluate_checkpoint(source, None, create_options(0, steps=14))
    assert result.episodes == 2
    assert result.metrics["success"].mean == 0
    assert evaluate_checkpoint(source, None, create_options(0, steps=14, max_cycles=5)).episodes == 3


def test_evaluate_does_not_update_observation_filter(tmp_path, monkeypatch):
    config = use_environment(PPOConfig(), "CartPole-v1")
    config.env_runners(env_to_module_connector=lambda env, spaces, device: MeanStdFilter())
    build_and_save(config, tmp_path / "saved")
    monkeypatch.setattr("ray.rllib.utils.filter.RunningStat.push", lambda *_: pytest.fail("the filter was updated"))
    assert evaluate_checkpoint(f"pickle:{tmp_path / 'saved'}", None, create_options(2)).episodes == 2


def test_module_to_env_connector_is_evaluated_without_export(tmp_path):
    class PushLeft(ConnectorV2):
        def __call__(self, *, batch, **_):
            self.foreach_batch_item_change_in_place(batch, "actions", lambda action, *_: 0 * action)
            return batch

    config = use_environment(PPOConfig(), "CartPole-v1")
    config.env_runners(module_to_env_connector=lambda env, spaces: PushLeft())
    algorithm = build_and_save(config, tmp_path / "saved")
    with pytest.raises(CavokError, match="module-to-env connector"):
        export_policy(algorithm)
    with pytest.raises(CavokError, match="module-to-env connector"):
        cavok.load_policy(algorithm, "CartPole-v1")
    assert ModulePolicy(algorithm).task is None
    push_left = cavok.load_policy(lambda observations: np.tile([1.0, 0.0], (len(observations), 1)), "CartPole-v1")
    result = evaluate_checkpoint(f"pickle:{tmp_path / 'saved'}", None, create_options(5))
    assert result.to_dict() == cavok.evaluate(push_left, episodes=5).to_dict()
