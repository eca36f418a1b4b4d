"""Schedules, and validation of the array algorithms' configs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.utils.schedules.scheduler import Scheduler

from cavok.env.base import Task
from cavok.errors import CavokError, UnknownNameError
from rllib_configs.algorithms.setting_checks import ALLOWS_IGNORED_SETTINGS, check_settings
from rllib_configs.environment.configuration import SHARED_POLICY, require_task
from rllib_configs.repair.counterexamples import DEFAULT_FRACTION, check_counterexample_settings


def get_scheduled_value(schedule: Any, timestep: float) -> float:
    """Evaluate a setting that may be a schedule.

    Args:
        schedule: A constant, or RLlib's `[[timestep, value], ...]`, which is interpolated linearly.
        timestep: The current position in the schedule.

    Returns:
        The value at `timestep`.
    """
    if not np.ndim(schedule):
        return float(schedule)
    timesteps, values = np.array(schedule).T
    return float(np.interp(timestep, timesteps, values))


def check_fraction_schedule(name: str, schedule: Any) -> None:
    """Check that a setting is a fraction or a schedule of fractions.

    Args:
        name: The name of the setting, for the error message.
        schedule: Its value.

    Raises:
        ValueError: If the schedule is malformed.
        CavokError: If a value is outside [0, 1].
    """
    Scheduler.validate(fixed_value_or_schedule=schedule, setting_name=name, description="fraction")
    if schedule is None or not all(0 <= fraction <= 1 for fraction in np.atleast_2d(schedule)[:, -1]):
        raise CavokError(f"{name} must lie between 0 and 1, not {schedule}.")


def check_action_std(config: AlgorithmConfig) -> None:
    """Check that `config.action_std` is None, a positive number, or a schedule of positive numbers.

    Args:
        config: The config of `ArrayPPO`.

    Raises:
        CavokError: If it is anything else, or the actions are discrete.
    """
    if config.action_std is None:
        return
    if not all(std > 0 for std in _list_scheduled_values("action_std", config.action_std)):
        raise CavokError(f"action_std must be positive, not {config.action_std}.")
    task = require_task(config)
    if task.get_spec().continuous_actions is None:
        raise CavokError(f"action_std would have no effect, because the actions of {task} are discrete.")


def get_scheduled_task(task: Task, schedules: Mapping[str, Any], timestep: float) -> Task:
    """Apply `env_config_schedule` to a task.

    Args:
        task: The task, with all its settings filled in.
        schedules: A schedule for each of some settings. An integer setting's value is rounded.
        timestep: The current position in the schedules.

    Returns:
        The task with the settings' values at `timestep`.
    """
    values = {name: get_scheduled_value(schedule, timestep) for name, schedule in schedules.items()}
    return task.with_settings(
        **{name: round(value) if type(task.settings[name]) is int else value for name, value in values.items()}
    )


def check_env_config_schedule(config: AlgorithmConfig) -> None:
    """Check that the environment accepts every value of `config.env_config_schedule`, and keeps its spaces.

    Args:
        config: The config of `ArrayPPO`.

    Raises:
        CavokError: If a setting is unknown or not a number, or a value is invalid or changes the observation size.
    """
    schedules = config.env_config_schedule
    if not schedules:
        return
    task = require_task(config)
    if task.is_external:
        raise CavokError(f"env_config_schedule needs one of cavok's environments, not {task}.")
    numeric_names = [name for name, value in task.settings.items() if type(value) in (int, float)]
    timesteps = {0}
    for name, schedule in schedules.items():
        if name not in numeric_names:
            raise UnknownNameError("numeric setting in env_config_schedule:", name, numeric_names)
        _list_scheduled_values(f"env_config_schedule.{name}", schedule)
        timesteps.update(np.array(schedule)[:, 0].tolist() if np.ndim(schedule) else ())
    feature_count = len(task.get_spec().features)
    for timestep in sorted(timesteps):
        if len(get_scheduled_task(task, schedules, timestep).get_spec().features) != feature_count:
            raise CavokError(f"env_config_schedule changes the size of the observation, at timestep {timestep:,.0f}.")


def _list_scheduled_values(name: str, schedule: Any) -> list[float]:
    """Return the values of a number or a schedule, or raise if it is malformed."""
    try:
        points = np.array(schedule if np.ndim(schedule) else [[0, schedule]], np.float64)
    except TypeError, ValueError:
        points = np.empty(0)
    if points.shape[1:] != (2,) or not np.isfinite(points).all() or (np.diff(points[:, 0]) <= 0).any():
        raise CavokError(
            f"{name} must be a number, or [[timestep, value], ...] with increasing timesteps, not {schedule!r:.60}."
        )
    values: list[float] = points[:, 1].tolist()
    return values


def check_array_config(config: AlgorithmConfig, unsupported_features: Mapping[str, bool] | None = None) -> None:
    """Check that the array path supports everything that `config` requests.

    Args:
        config: The config of an array algorithm.
        unsupported_features: For each further feature that this algorithm lacks, whether `config` requests it.

    Raises:
        CavokError: If the environment or a setting is unsupported, or a setting would be ignored.
    """
    require_task(config)
    if not config.is_multi_agent:
        raise CavokError("On the array path, set the environment with use_environment(config, name).")
    is_requested_by_feature = {
        "several policies": set(config.policies) != {SHARED_POLICY},
        "more than one learner": config.num_learners > 1,
        "use_lstm": config.model_config.get("use_lstm"),
        **(unsupported_features or {}),
    }
    requested_features = [feature for feature, is_requested in is_requested_by_feature.items() if is_requested]
    if requested_features:
        raise CavokError(
            f"The array path does not support {' or '.join(requested_features)}. Use the stock algorithm for that."
        )
    # RLlib derives the evaluation config from one that has been checked, and sets its `batch_mode` itself.
    if not config.in_evaluation:
        check_settings(config)
        check_counterexample_settings(config)


class ArrayConfigMixin:
    """Adds the settings of repair, and lets a checkpoint load although `check_settings` rejects its config.

    Args:
        **options: Passed to the config class.

    Attributes:
        counterexamples: None, or one or more paths: of an audit's output directory, or of scenario files to train on.
        counterexample_fraction: The fraction of each runner's sub-environments that run counterexamples.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        setattr(self, ALLOWS_IGNORED_SETTINGS, False)
        self.counterexamples: Any = None
        self.counterexample_fraction = DEFAULT_FRACTION

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Any:
        """Restore a config.

        Args:
            state: A result of `get_state`. One without the flag was stored before settings were checked.

        Returns:
            The config.
        """
        return AlgorithmConfig.from_state({ALLOWS_IGNORED_SETTINGS: True} | state)
