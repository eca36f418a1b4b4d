"""Settings and builder calls of RLlib's old API stack."""

from pathlib import Path

import pytest
from ray.rllib.algorithms.ppo import PPOConfig

from cavok import CavokError
from rllib_configs.recipe.loading import load_recipe, make_recipe
from tests.rllib_configs.recipe_helpers import create_experiment, write_script


def create_config(run, config, env="CartPole-v1", **options):
    return make_recipe(create_experiment(run, config, env), **options).to_algorithm_config()


@pytest.mark.parametrize("framework", ["tf", "tf2"])
def test_tensorflow_file_trains_with_torch_and_says_so(framework, caplog):
    assert create_config("PPO", {"framework": framework}).framework_str == "torch"
    assert f"framework is {framework}, but" in caplog.text


def test_override_replaces_setting_that_has_no_equivalent():
    assert create_config("APPO", {"vtrace": False}, overrides={"config": {"vtrace": True}}).vtrace


def test_inert_keys_are_skipped_with_one_line(caplog):
    config = {"_enable_learner_api": True, "soft_horizon": False, "horizon": 500, "num_gpus": 0}
    create_config("PPO", config | {"num_gpus_per_learner_worker": 0, "model": {"custom_model": None}})
    [message] = [record.message for record in caplog.records if record.name.startswith("rllib_configs")]
    assert message.endswith("skipped: _enable_learner_api, soft_horizon, custom_model, horizon.")


@pytest.mark.parametrize(("env", "key"), [("CartPole-v1", "max_episode_steps"), ("sector", "max_cycles")])
def test_horizon_becomes_time_limit(env, key):
    assert create_config("PPO", {"horizon": 50}, env).env_config[key] == 50


def test_epsilon_greedy_becomes_schedule():
    exploration = {"type": "EpsilonGreedy", "final_epsilon": 0.1, "warmup_timesteps": 100, "epsilon_timesteps": 400}
    assert create_config("DQN", {"exploration_config": exploration}).epsilon == [[0, 1.0], [100, 1.0], [500, 0.1]]


def test_old_dqn_keys_reach_buffer_and_model():
    keys = {"buffer_size": 700, "prioritized_replay": True, "prioritized_replay_alpha": 0.3, "hiddens": [9]}
    config = create_config("DQN", keys | {"replay_buffer_config": {"learning_starts": 11}})
    assert (config.replay_buffer_config["capacity"], config.replay_buffer_config["alpha"]) == (700, 0.3)
    assert config.num_steps_sampled_before_learning_starts == 11
    assert config.model_config["head_fcnet_hiddens"] == [9]


@pytest.mark.parametrize(("key", "expected_sizes"), [("model", [256]), ("model_config", [])])
def test_old_linear_dqn_model_keeps_its_nonlinear_head(key, expected_sizes):
    config = create_config("DQN", {key: {"fcnet_hiddens": [64], "fcnet_activation": "linear"}})
    assert config.model_config.get("head_fcnet_hiddens", []) == expected_sizes


def test_sac_optimizers_and_models_are_translated():
    rates = {"actor_learning_rate": 0.1, "critic_learning_rate": 0.2, "entropy_learning_rate": 0.3}
    models = {"policy_model_config": {"fcnet_hiddens": [5, 5]}, "q_model_config": {"fcnet_hiddens": [7]}}
    config = create_config("SAC", {"optimization": rates, **models}, "Pendulum-v1")
    assert (config.actor_lr, config.critic_lr, config.alpha_lr) == (0.1, 0.2, 0.3)
    assert (config.model_config["fcnet_hiddens"], config.model_config["fusionnet_hiddens"]) == ([5, 5], [7])


def test_stored_run_resumes_without_translation():
    experiment = create_experiment("SAC", {"optimization": {"actor_learning_rate": 0.1}}) | {"versions": {"ray": "2"}}
    recipe = make_recipe(experiment, is_resuming=True)
    assert recipe.to_algorithm_config().actor_lr != 0.1
    assert recipe.notes == ("optimization never applied to this run, and still has no effect.",)


def test_all_problems_are_reported_at_once():
    config = {"gama": 0.9, "lr": "fast", "clip_rewards": True, "no_done_at_end": True, "model": {"dim": 4, "zero": 1}}
    with pytest.raises(CavokError) as error:
        create_config("PPO", config)
    names = ("gama", "lr must", "clip_rewards", "no_done_at_end", "dim", "zero")
    assert [name for name in names if name not in str(error.value)] == []


def test_python_file_accepts_old_calls():
    calls = (
        ".framework('tf2').rollouts(num_rollout_workers=0, num_envs_per_worker=3, observation_filter='MeanStdFilter')"
        ".training(sgd_minibatch_size=16, num_sgd_iter=2, lambda_=0.5, model={'fcnet_hiddens': [4]})"
        ".resources(num_gpus=0).experimental(_enable_new_api_stack=False).rl_module(_enable_rl_module_api=True)"
        ".rollouts(recreate_failed_workers=False, enable_connectors=True)"
    )
    config = load_recipe(write_script(calls))[1].to_algorithm_config()
    assert (config.num_envs_per_env_runner, config.minibatch_size, config.num_epochs, config.lambda_) == (3, 16, 2, 0.5)
    assert config.model_config["fcnet_hiddens"] == [4]
    assert not config.restart_failed_env_runners


def test_python_file_accepts_exploration_and_old_buffer():
    calls = (
        ".exploration(exploration_config={'epsilon_timesteps': 50})"
        ".training(replay_buffer_config={'type': 'MultiAgentReplayBuffer', 'capacity': 90})"
    )
    config = load_recipe(write_script(calls, "DQN"))[1].to_algorithm_config()
    assert config.epsilon == [[0, 1.0], [50, 0.02]]
    assert config.replay_buffer_config["capacity"] == 90


def test_old_calls_are_removed_after_the_file_has_run():
    load_recipe(write_script(".rollouts(num_rollout_workers=0)"))
    with pytest.raises(ValueError, match="deprecated"):
        PPOConfig().rollouts(num_rollout_workers=0)


def test_env_flag_overrides_python_file():
    _, recipe = load_recipe(Path(write_script("")), overrides={"env": "Acrobot-v1"})
    assert recipe.to_algorithm_config().env == "Acrobot-v1"
