"""The parts of a learner update that PPO and DQN share."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core import ALL_MODULES
from ray.rllib.core.learner.learner import Learner
from ray.rllib.utils import metrics as metric_keys

from rllib_configs.environment.configuration import SHARED_POLICY
from rllib_configs.replay.array_buffer import TrainingDivergedError
from rllib_configs.runtime.learners import run_on_learners


def update_learners(algorithm: Algorithm, learn: Callable[[Learner], Any]) -> None:
    """Finish a training step: run the update, log its metrics, and send the new weights to the env runners.

    Args:
        algorithm: The algorithm that is training.
        learn: Updates one learner and returns its reduced metrics.
    """
    with algorithm.metrics.log_time((metric_keys.TIMERS, metric_keys.LEARNER_UPDATE_TIMER)):
        algorithm.metrics.aggregate(run_on_learners(algorithm, learn), key=metric_keys.LEARNER_RESULTS)
    algorithm.env_runner_group.sync_weights(from_worker_or_learner_group=algorithm.learner_group, inference_only=True)


def log_update(learner: Learner, losses: Mapping[str, float], module_step_count: int, env_step_count: int) -> None:
    """Log the losses and the step counts of one update under RLlib's keys.

    Args:
        learner: The learner that was updated.
        losses: The value of each loss term, by metric name.
        module_step_count: The number of agent steps trained on, counting repetitions.
        env_step_count: The count that RLlib compares with `min_train_timesteps_per_iteration`.

    Raises:
        TrainingDivergedError: If a loss is not finite.
    """
    if not all(map(math.isfinite, losses.values())):
        raise TrainingDivergedError()
    metrics = learner.metrics
    metrics.log_dict(dict(losses), key=SHARED_POLICY, window=1)
    for module_id in (SHARED_POLICY, ALL_MODULES):
        key = (module_id, metric_keys.NUM_MODULE_STEPS_TRAINED_LIFETIME)
        metrics.log_value(key, module_step_count, reduce="lifetime_sum")
    metrics.log_value((ALL_MODULES, metric_keys.NUM_ENV_STEPS_TRAINED_LIFETIME), env_step_count, reduce="lifetime_sum")
