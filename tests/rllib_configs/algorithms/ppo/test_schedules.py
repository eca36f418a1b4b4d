"""`ArrayPPO`'s settings `env_config_schedule` and `action_std`."""

import numpy as np
import pytest

from cavok import CavokError
from rllib_configs import ArrayPPOConfig, export_policy, use_environment, use_network

pytestmark = pytest.mark.usefixtures("no_cluster_context")


def create_config(**options):
    config = use_environment(ArrayPPOConfig(), "sector", aircraft=6).env_runners(num_envs_per_env_runner=2)
    config.training(train_batch_size_per_learner=20, **options).debugging(seed=0)
    return use_network(config, {"type": "mlp", "hidden": [4]})


def sample_at(runner, timestep):
    runner.num_env_steps_sampled_lifetime = timestep
    [rollout] = runner.sample()
    return rollout


def test_scheduled_penalty_changes_rewards_within_the_same_episodes():
    runner = create_config(env_config_schedule={"speed_change_penalty": [[0, 0.0], [100, 2.0]]}).build_algo().env_runner
    reference_runner = create_config().environment(env_config={"speed_change_penalty": 0.0}).build_algo().env_runner
    for timestep, penalty in [(0, 0), (25, 0.5), (200, 2)]:
        rollout = sample_at(runner, timestep)
        reference = sample_at(reference_runner, timestep)
        assert np.array_equal(rollout.observations, reference.observations)
        assert (reference.rewards - rollout.rewards).max() == pytest.approx(penalty)


def test_scheduled_count_restarts_episodes_and_survives_resume():
    config = create_config(env_config_schedule={"aircraft": [[0, 2], [40, 5]]})
    algorithm = config.build_algo()
    for _ in range(3):
        algorithm.train()
    assert algorithm.env_runner.env.settings.aircraft == 5
    assert export_policy(algorithm).task.settings["aircraft"] == 6
    resumed_runner = config.build_algo().env_runner
    resumed_runner.set_state(algorithm.env_runner.get_state())
    resumed_runner.set_sampler_state(algorithm.env_runner.get_sampler_state())
    assert np.array_equal(sample_at(resumed_runner, 60).observations, sample_at(algorithm.env_runner, 60).observations)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env_config_schedule": {"conflict_penality": 1}}, "Did you mean 'conflict_penalty'"),
        ({"env_config_schedule": {"conflict_penalty": [[5, 1], [0, 2]]}}, "increasing timesteps"),
        ({"env_config_schedule": {"conflict_penalty": [1, 2]}}, "must be a number, or"),
        ({"env_config_schedule": {"aircraft": [[0, 5], [9, -1]]}}, "aircraft"),
        ({"action_std": [[0, 0.5], [9, 0]]}, "must be positive"),
        ({"action_std": "wide"}, "must be a number, or"),
        ({"action_std": 0.5}, "are discrete"),
    ],
)
def test_config_rejects_invalid_schedule(options, message):
    with pytest.raises(CavokError, match=message):
        create_config(**options).validate()
