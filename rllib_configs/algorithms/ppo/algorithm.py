"""`ArrayPPO` and its config."""

from typing import Any

from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from rllib_configs.algorithms.env_runner import ArrayEnvRunner, sample_rollouts
from rllib_configs.algorithms.learner_update import update_learners
from rllib_configs.algorithms.ppo.learner import ArrayPPOLearner
from rllib_configs.algorithms.rollout import Rollout
from rllib_configs.algorithms.validation import (
    ArrayConfigMixin,
    check_action_std,
    check_array_config,
    check_env_config_schedule,
    check_fraction_schedule,
)

_MIN_BATCH_FRACTION = 0.9
"""Sampling stops at this fraction of the train batch size, so that a small shortfall costs no further round."""


class ArrayPPOConfig(ArrayConfigMixin, PPOConfig):
    """`PPOConfig` for the array path, with three additional settings (see `training`).

    Args:
        algo_class: The algorithm to build. Defaults to `ArrayPPO`.
    """

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or ArrayPPO)
        self.env_runner_cls = ArrayEnvRunner
        self.num_env_runners = 0
        self.num_envs_per_env_runner = 64
        self.minibatch_size: int | None = 1024
        self.num_epochs = 1
        self.lr = 1e-3
        self.greedy_share: Any = 0.0
        self.action_std: Any = None
        self.env_config_schedule: dict[str, Any] = {}

    def training(
        self, *, greedy_share: Any = None, action_std: Any = None, env_config_schedule: Any = None, **options: Any
    ) -> ArrayPPOConfig:
        """Set the training settings.

        Args:
            greedy_share: The fraction of agents that act greedily during training, as a number or a schedule. A
                policy that always samples can come to depend on a low-probability action being sampled eventually.
                It then fails under greedy action selection, which evaluation and the explainers use.
            action_std: The standard deviation of continuous actions in training, as a number or a schedule, in units
                of half of each control's range. By default, it is learned.
            env_config_schedule: Schedules for numeric settings of the training environment, by name, such as a
                penalty that rises. Episodes continue through a change, but restart when an integer setting changes.
            **options: Passed to `PPOConfig.training`. `minibatch_size` counts agent steps.

        Returns:
            This config.
        """
        super().training(**options)
        if greedy_share is not None:
            self.greedy_share = greedy_share
        if action_std is not None:
            self.action_std = action_std
        if env_config_schedule is not None:
            self.env_config_schedule = env_config_schedule
        return self

    def get_default_learner_class(self) -> type:
        return ArrayPPOLearner

    def validate(self) -> None:
        check_array_config(self)
        check_fraction_schedule("greedy_share", self.greedy_share)
        check_action_std(self)
        if not self.in_evaluation:
            check_env_config_schedule(self)
        # RLlib would compare `minibatch_size`, which counts agent steps, with a batch size that counts env steps.
        minibatch_size = self.minibatch_size
        self.minibatch_size = None
        try:
            super().validate()
        finally:
            self.minibatch_size = minibatch_size


class ArrayPPO(PPO):
    """RLlib's PPO, with its config, results and checkpoints, trained on array rollouts."""

    @classmethod
    def get_default_config(cls) -> ArrayPPOConfig:
        return ArrayPPOConfig()

    def training_step(self) -> None:
        min_env_steps = _MIN_BATCH_FRACTION * self.config.total_train_batch_size
        rollouts: list[Rollout] = []
        while sum(rollout.env_steps() for rollout in rollouts) < min_env_steps:
            new_rollouts = sample_rollouts(self)
            if not new_rollouts:
                return
            rollouts += new_rollouts
        sampled_env_steps = self.metrics.peek((ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME))
        timesteps = {NUM_ENV_STEPS_SAMPLED_LIFETIME: sampled_env_steps}
        update_learners(self, lambda learner: learner.learn(rollouts, timesteps))
