"""Conversion of recipes, including those with legacy RLlib keys, to configs that train."""

import numpy as np
import pytest
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.registry import ALGORITHMS
from ray.tune import registry

from cavok import CavokError
from rllib_configs.recipe.algorithm_config import create_default_config
from rllib_configs.recipe.loading import load_recipe, make_recipe
from tests.rllib_configs.recipe_helpers import TINY_DQN, TINY_MODEL, TINY_PPO, create_experiment, write_script


@pytest.mark.parametrize(
    ("config", "overrides", "expected_totals"),
    [
        ({"train_batch_size": 400}, {"num_learners": 2}, [400]),
        ({"num_learners": 2}, {"train_batch_size": 400}, [400]),
        ({"num_learners": 2, "train_batch_size": 400}, {"num_learners": 1}, [400]),
        ({"num_learners": 2, "train_batch_size_per_learner": 150}, {"train_batch_size": 400}, [400]),
        ({"num_learners": 2, "train_batch_size": 400}, {"train_batch_size_per_learner": 150}, [300]),
        ({"num_learners": 2, "train_batch_size": {"grid_search": [400, 600]}}, {}, [400, 600]),
        ({"num_learners": {"grid_search": [0, 2]}, "train_batch_size": 400}, {}, [400, 400]),
    ],
)
def test_train_batch_size_is_total_over_learners(config, overrides, expected_totals):
    recipe = make_recipe(create_experiment("PPO", config), overrides={"config": overrides})
    assert [
        trial.to_algorithm_config().total_train_batch_size for _, trial in recipe.expand_trials()
    ] == expected_totals


def test_train_batch_size_grid_of_python_recipe_is_total_over_learners():
    path = write_script(".learners(num_learners=2).training(train_batch_size=tune.grid_search([400, 600]))")
    trials = load_recipe(path)[1].expand_trials()
    assert [trial.to_algorithm_config().total_train_batch_size for _, trial in trials] == [400, 600]


def test_mean_std_filter_does_not_clip(no_cluster_context):
    values = {"observation_filter": "MeanStdFilter", "model": TINY_MODEL}
    algorithm = make_recipe(create_experiment("PPO", values)).to_algorithm_config().build_algo()
    connector = algorithm.env_runner._env_to_module.connectors[0]
    connector._init_new_filters()
    samples = np.append(np.zeros(399), 1.0)
    normalized = [connector._filters[None](np.full(4, sample)) for sample in samples]
    assert normalized[-1] == pytest.approx((1 - samples.mean()) / samples.std(ddof=1), rel=1e-3)


@pytest.mark.slow
def test_array_dqn_reaches_min_train_timesteps(no_cluster_context):
    values = {"min_train_timesteps_per_iteration": 100, "num_envs_per_env_runner": 1} | TINY_DQN
    algorithm = make_recipe(create_experiment("ArrayDQN", values)).to_algorithm_config().build_algo()
    # One step trains enough; a second call would be the start of an endless loop.
    steps = iter([algorithm.training_step])
    algorithm.training_step = lambda: next(steps)()
    assert algorithm.train()["learners"]["shared"]["num_module_steps_trained_lifetime"] >= 100


def test_recipe_rejects_min_train_timesteps_with_agent_steps():
    with pytest.raises(CavokError, match="would never end"):
        make_recipe(create_experiment("PPO", {"count_steps_by": "agent_steps", "min_train_timesteps_per_iteration": 1}))


@pytest.mark.slow
def test_lstm_trains_without_max_seq_len(no_cluster_context):
    values = TINY_PPO | {"model": TINY_MODEL | {"use_lstm": True, "lstm_cell_size": 4}}
    algorithm = make_recipe(create_experiment("PPO", values)).to_algorithm_config().build_algo()
    assert np.isfinite(algorithm.train()["learners"]["default_policy"]["total_loss"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("buffer_config", "expected_alpha"),
    [
        ({"type": "MultiAgentPrioritizedReplayBuffer", "prioritized_replay_alpha": 0.3}, 0.3),
        ({"type": "MultiAgentReplayBuffer"}, 0),
    ],
)
def test_legacy_replay_buffer_type_trains(buffer_config, expected_alpha, no_cluster_context):
    values = TINY_DQN | {"replay_buffer_config": buffer_config | {"capacity": 20}}
    algorithm = make_recipe(create_experiment("DQN", values)).to_algorithm_config().build_algo()
    assert "qf_loss" in algorithm.train()["learners"]["default_policy"]
    assert algorithm.local_replay_buffer.alpha == expected_alpha
    assert algorithm.local_replay_buffer.capacity == 20


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replay_buffer_config": {"type": "ReservoirReplayBuffer"}}, "replay buffer's type must be"),
        ({"model": {"use_lstm": True}}, "use_lstm needs a replay buffer"),
    ],
)
def test_recipe_rejects_unusable_replay_buffer(values, message):
    with pytest.raises(CavokError, match=message):
        make_recipe(create_experiment("DQN", values))


def test_recipe_rejects_misspelled_env_class():
    with pytest.raises(CavokError, match=r"Cannot import 'gymnasium\.NoSuchEnv'"):
        make_recipe(create_experiment("PPO", {}, "gymnasium.NoSuchEnv"))


def test_python_recipe_keeps_its_policies_and_callbacks(tmp_path, no_cluster_context):
    (tmp_path / "two.py").write_text(
        "from ray.rllib.algorithms.ppo import PPOConfig\n"
        "config = PPOConfig().environment('shepherd', env_config={'dogs': 2, 'max_ticks': 5})\n"
        "config.env_runners(num_env_runners=0)\n"
        "config.multi_agent(policies={'even', 'odd'}, policy_mapping_fn=lambda a, *_: ('even', 'odd')[int(a[-1])])\n"
        "config.callbacks(on_episode_end=lambda episode, **_: episode.custom_data.update(is_called=True))\n"
        "stop = {'training_iteration': 1}\n"
    )
    algorithm = load_recipe(str(tmp_path / "two.py"))[1].to_algorithm_config().build_algo()
    [episode] = algorithm.env_runner.sample(num_episodes=1)
    assert sorted(algorithm.get_weights()) == ["even", "odd"]
    assert sorted(trajectory.module_id for trajectory in episode.agent_episodes.values()) == ["even", "odd"]
    assert episode.custom_data == {"is_called": True}


def test_create_default_config_imports_no_other_algorithm(monkeypatch):
    """Importing DreamerV3 builds an environment, which emits four Gymnasium warnings."""
    monkeypatch.setattr(registry, "_has_trainable", lambda name: False)
    monkeypatch.setitem(ALGORITHMS, "DreamerV3", lambda: pytest.fail("DreamerV3 was imported"))
    assert isinstance(create_default_config("PPO"), PPOConfig)
