"""`ArrayDQN`, its config and its env runner."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.dqn import DQN, DQNConfig
from ray.rllib.algorithms.dqn.dqn_learner import QF_PREDS
from ray.rllib.core.columns import Columns
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME, NUM_EPISODES_LIFETIME

from cavok.env.step import Step
from cavok.errors import CavokError, UnknownNameError, UnsupportedEnvError
from cavok.utils.validation import validate_int
from rllib_configs.algorithms.dqn.compiled.layout import compile_score_function
from rllib_configs.algorithms.dqn.learner import ArrayDQNLearner
from rllib_configs.algorithms.env_runner import ArrayEnvRunner, sample_rollouts
from rllib_configs.algorithms.learner_update import update_learners
from rllib_configs.algorithms.rollout import Rollout
from rllib_configs.algorithms.validation import (
    ArrayConfigMixin,
    check_array_config,
    check_fraction_schedule,
    get_scheduled_value,
)
from rllib_configs.environment.configuration import SHARED_POLICY, require_task
from rllib_configs.episode_replay import PrioritizedEpisodeReplayBuffer, create_buffer
from rllib_configs.modules.q_module import QModule

_COUNTER_KEYS = {"steps": NUM_ENV_STEPS_SAMPLED_LIFETIME, "episodes": NUM_EPISODES_LIFETIME}
"""The metric that each value of `epsilon_by` selects."""
_POSITIVE_SETTING_MAXIMA = {"training_intensity": 100_000, "tau": 1, "gamma": 1}


class ArrayDQNRunner(ArrayEnvRunner):
    """An epsilon-greedy `ArrayEnvRunner`. The algorithm passes `epsilon` with each call of `sample`.

    Args:
        config: An `ArrayDQNConfig`.
        **kwargs: Passed to `EnvRunner`.
    """

    def __init__(self, config: AlgorithmConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.epsilon = get_scheduled_value(config.epsilon, 0)
        self._compiled_q_function: Callable[[np.ndarray], np.ndarray] | None = None

    def sample(self, *, epsilon: float | None = None, **options: Any) -> list[Rollout]:
        """Sample with the module's current weights.

        Args:
            epsilon: The probability of a random action. Defaults to the previous value.
            **options: Passed to `ArrayEnvRunner.sample`.

        Returns:
            The rollouts.
        """
        if epsilon is not None:
            self.epsilon = epsilon
        module = self.module[SHARED_POLICY]
        can_compile = self.config.compiled_update and isinstance(module, QModule) and module.supports_compiled_update()
        self._compiled_q_function = compile_score_function(module.network) if can_compile else None
        return super().sample(**options)

    def select_actions(self, observations: np.ndarray, explore: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        module = self.module[SHARED_POLICY]
        if self._compiled_q_function is not None:
            q_values = self._compiled_q_function(observations)
        else:
            q_values = module.compute_q_values({Columns.OBS: torch.from_numpy(observations)})[QF_PREDS].numpy()
        actions = q_values.argmax(1)
        if explore:
            epsilons = module.epsilons(observations, self.epsilon) if isinstance(module, QModule) else self.epsilon
            uniform_samples = self._generator.random((2, len(actions)))
            # The cast to the integer dtype of `actions` truncates each scaled sample to a random action.
            np.copyto(actions, uniform_samples[0] * q_values.shape[1], "unsafe", where=uniform_samples[1] < epsilons)
        return actions, {}

    def _start_episodes(self) -> Step:
        """Reset without staggering the sub-environments, because replay already mixes the phases of an episode."""
        return self._reset_env(self.env)


class ArrayDQNConfig(ArrayConfigMixin, DQNConfig):
    """`DQNConfig` for the array path, with the defaults of the knowledge-fusion paper.

    It adds the settings `epsilon_by` and `compiled_update` (see `training`).

    Args:
        algo_class: The algorithm to build. Defaults to `ArrayDQN`.
    """

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or ArrayDQN)
        self.env_runner_cls = ArrayDQNRunner
        self.num_env_runners = 0
        self.num_envs_per_env_runner = 64
        self.rollout_fragment_length = 32
        self.min_sample_timesteps_per_iteration = 20_000
        self.replay_buffer_config = {
            "type": "rllib_configs.episode_replay.PrioritizedEpisodeReplayBuffer",
            "capacity": 100_000,
            "alpha": 0.5,
            "beta": 0.5,
        }
        self.dueling = False
        self.training_intensity = 32 / 5
        self.tau = 0.005
        self.target_network_update_freq = 0
        self.epsilon = [[0, 1.0], [200_000, 0.05]]
        self.epsilon_by = "steps"
        self.compiled_update = True

    def training(
        self, *, epsilon_by: str | None = None, compiled_update: bool | None = None, **options: Any
    ) -> ArrayDQNConfig:
        """Set the training settings.

        Args:
            epsilon_by: The unit of the `epsilon` schedule: "steps" or "episodes".
            compiled_update: If False, torch performs the updates even if the compiled kernel supports the network.
            **options: Passed to `DQNConfig.training`. As in RLlib, `training_intensity` is the number of transitions
                replayed per environment step, and `target_network_update_freq=0` updates the target network after
                every gradient step.

        Returns:
            This config.
        """
        super().training(**options)
        if epsilon_by is not None:
            self.epsilon_by = epsilon_by
        if compiled_update is not None:
            self.compiled_update = compiled_update
        return self

    def get_default_learner_class(self) -> type:
        return ArrayDQNLearner

    def validate(self) -> None:
        unsupported_features = {
            "a remote learner for DQN": self.num_learners > 0,
            "a range of n_step": isinstance(self.n_step, tuple | list),
        }
        check_array_config(self, unsupported_features)
        if len(require_task(self).get_spec().action_sizes) > 1:
            raise UnsupportedEnvError("DQN needs an environment with one control.")
        # A list accepts an unhashable value from a recipe, which a dict lookup does not.
        if self.epsilon_by not in list(_COUNTER_KEYS):
            raise UnknownNameError("epsilon_by", self.epsilon_by, _COUNTER_KEYS)
        check_fraction_schedule("epsilon", self.epsilon)
        validate_int("n_step", self.n_step, 1)
        validate_int("target_network_update_freq", self.target_network_update_freq, 0)
        for name, maximum in _POSITIVE_SETTING_MAXIMA.items():
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 < value <= maximum:
                raise CavokError(f"{name} must be a number above 0 and at most {maximum:,}, not {value!r}.")
        if not isinstance(create_buffer(self), PrioritizedEpisodeReplayBuffer):
            raise CavokError(
                "On the array path the replay buffer's type must be "
                "rllib_configs.episode_replay.PrioritizedEpisodeReplayBuffer, or a subclass of it."
            )
        super().validate()


class ArrayDQN(DQN):
    """RLlib's DQN, with its config, results and checkpoints, trained from a replay buffer of arrays."""

    @classmethod
    def get_default_config(cls) -> ArrayDQNConfig:
        return ArrayDQNConfig()

    def training_step(self) -> None:
        buffer = self.local_replay_buffer
        previous_timestep = self._get_sampled_count("steps")
        epsilon = get_scheduled_value(self.config.epsilon, self._get_sampled_count(self.config.epsilon_by))
        for rollout in sample_rollouts(self, epsilon=epsilon):
            buffer.add_transitions(rollout.to_transitions(), SHARED_POLICY)
        update_timesteps = self._schedule_updates(previous_timestep, self._get_sampled_count("steps"))
        if len(update_timesteps):
            replay = buffer.replays[SHARED_POLICY]
            update_learners(self, lambda learner: learner.learn(replay, buffer.beta, update_timesteps))

    def _schedule_updates(self, previous_timestep: int, timestep: int) -> np.ndarray:
        """Return the timesteps in `(previous_timestep, timestep]` at which a gradient step is due.

        They are evenly spaced from timestep 0, so that no fraction of an update is lost between calls.
        """
        config = self.config
        interval = config.total_train_batch_size / config.training_intensity
        start_timestep = max(previous_timestep, config.num_steps_sampled_before_learning_starts)
        update_indices = np.arange(start_timestep // interval + 1, timestep // interval + 1)
        return (update_indices * interval).astype(np.int64)

    def _get_sampled_count(self, unit: str) -> int:
        return int(self.metrics.peek((ENV_RUNNER_RESULTS, _COUNTER_KEYS[unit]), default=0))
