"""Saving and restoring everything that a run needs to continue: RLlib's checkpoint, and the state that it omits.

`cavok_state.pkl` holds only dicts, lists, arrays and numbers, apart from what users' callbacks return, so it does
not depend on the names of cavok's classes or attributes. Its keys are frozen.
"""

import logging
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ray import cloudpickle
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.learner.learner import Learner
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.env_runner_group import EnvRunnerGroup

from cavok.errors import CavokError, FileFormatError
from rllib_configs.callbacks.base import get_observation_samples
from rllib_configs.runtime import ray_internals
from rllib_configs.runtime.learners import run_on_learners
from rllib_configs.training.checkpoints import FORMAT_VERSION, find_corruption
from rllib_configs.training.migration import is_version_1, migrate_state
from rllib_configs.training.progress import ResultRow
from rllib_configs.training.run_directory import MANIFEST_FILE, STATE_FILE
from rllib_configs.training.serialization import (
    build_callback_keys,
    deserialize_sampler_state,
    serialize_sampler_state,
    serialize_schedules,
)

logger = logging.getLogger(__name__)

_ENTROPY_SCHEDULERS = "entropy_coeff_schedulers_per_module"
_SCHEDULE_ATTRIBUTES = (_ENTROPY_SCHEDULERS, "curr_kl_coeffs_per_module", "last_update_ts_by_mid")
"""The attributes of a learner that RLlib resets when it restores one. Each is a dict by module id."""


def save_checkpoint(algorithm: Algorithm, results: list[ResultRow], checkpoint: Path) -> None:
    """Write RLlib's checkpoint and `cavok_state.pkl`.

    Args:
        algorithm: The algorithm to save.
        results: The flattened result of each iteration so far.
        checkpoint: An existing directory, as an absolute path.
    """
    algorithm.save_to_path(checkpoint)
    state = {
        # This key must come first: `is_version_1` looks for it.
        "version": FORMAT_VERSION,
        "results": results,
        "training_time_s": ray_internals.get_training_time_s(algorithm),
        "rng_states": {
            "python": random.getstate(),
            "numpy": np.random.get_state(),  # noqa: NPY002
            "torch": torch.get_rng_state().numpy(),
        },
        "schedules": run_on_learners(algorithm, _get_schedules)[0],
        "runners": [dict(group.foreach_env_runner(_get_runner_state)) for group in _list_runner_groups(algorithm)],
        "callbacks": {key: callback.get_state() for key, callback in _get_stateful_callbacks(algorithm).items()},
    }
    (checkpoint / STATE_FILE).write_bytes(cloudpickle.dumps(state))


def resume_from_checkpoint(algorithm: Algorithm, checkpoint: Path) -> list[ResultRow]:
    """Restore the complete state of a run, as `--resume` does.

    Args:
        algorithm: A new algorithm with the run's config.
        checkpoint: One of the run's checkpoints, as an absolute path.

    Returns:
        The flattened result of each iteration up to the checkpoint.

    Raises:
        CavokError: If the checkpoint has state for a callback that `algorithm` lacks, or has a later version.
    """
    state = _read_state(algorithm, checkpoint)
    unmatched_keys = _list_unmatched_callbacks(algorithm, state)
    if unmatched_keys:
        raise CavokError(
            f"{checkpoint} has the state of the callback {unmatched_keys[0]!r}, which matches none of the run's "
            f"callbacks ({', '.join(_get_stateful_callbacks(algorithm)) or 'none has state'}). Add that callback "
            "under its former name, or start a new run from the checkpoint with `rllib train --restore`."
        )
    _restore_algorithm(algorithm, checkpoint, state)
    for group, runner_states in zip(_list_runner_groups(algorithm), state["runners"], strict=False):
        group.foreach_env_runner(lambda runner, states=runner_states: _set_runner_state(runner, states))
    ray_internals.set_training_time_s(algorithm, state["training_time_s"])
    random.setstate(state["rng_states"]["python"])
    np.random.set_state(state["rng_states"]["numpy"])  # noqa: NPY002
    torch.set_rng_state(torch.tensor(state["rng_states"]["torch"]))
    results: list[ResultRow] = state["results"]
    return results


def initialize_from_checkpoint(algorithm: Algorithm, checkpoint: Path) -> None:
    """Start a new run from the weights, optimizer and counters of any RLlib checkpoint, as `--restore` does.

    The new run may have other callbacks. A warning names each callback whose state it therefore does not use.

    Args:
        algorithm: A new algorithm.
        checkpoint: The checkpoint's directory.

    Raises:
        CavokError: If the checkpoint is corrupt, or does not fit the algorithm's config.
    """
    problem = find_corruption(checkpoint) if (checkpoint / MANIFEST_FILE).exists() else None
    if problem is not None:
        raise FileFormatError(f"--restore: {problem}.")
    try:
        state = _read_state(algorithm, checkpoint) if (checkpoint / STATE_FILE).exists() else {}
        _restore_algorithm(algorithm, checkpoint.resolve(), state)
    except Exception as error:  # Unpickling can raise any exception.
        raise CavokError(f"--restore: {checkpoint} is corrupt or does not fit this config: {error}") from error
    for key in _list_unmatched_callbacks(algorithm, state):
        logger.warning("--restore: this config has no callback %r, so its state in %s is not used.", key, checkpoint)


def _read_state(algorithm: Algorithm, checkpoint: Path) -> dict[str, Any]:
    pickled_state = (checkpoint / STATE_FILE).read_bytes()
    if is_version_1(pickled_state):
        return migrate_state(pickled_state, algorithm.callbacks)
    state: dict[str, Any] = cloudpickle.loads(pickled_state)
    if state["version"] > FORMAT_VERSION:
        raise FileFormatError(f"{checkpoint / STATE_FILE} has version {state['version']}. Upgrade cavok to read it.")
    return state


def _restore_algorithm(algorithm: Algorithm, checkpoint: Path, state: dict[str, Any]) -> None:
    # Callbacks come first, because one may replace the module that the weights belong to.
    callback_states = state.get("callbacks", {})
    for key, callback in _get_stateful_callbacks(algorithm).items():
        if key in callback_states:
            callback.set_state(algorithm, callback_states[key])
    algorithm.load_checkpoint(str(checkpoint))
    schedules = state.get("schedules", {})
    run_on_learners(algorithm, lambda learner: _set_schedules(learner, schedules))


def _get_stateful_callbacks(algorithm: Algorithm) -> dict[str, Any]:
    keys = build_callback_keys(algorithm.callbacks)
    return {key: callback for key, callback in zip(keys, algorithm.callbacks, strict=True) if key is not None}


def _list_unmatched_callbacks(algorithm: Algorithm, state: dict[str, Any]) -> list[str]:
    """List the keys of the non-empty callback states that no callback of `algorithm` would receive."""
    callbacks = _get_stateful_callbacks(algorithm)
    return [
        key
        for key, callback_state in state.get("callbacks", {}).items()
        if key not in callbacks and (not isinstance(callback_state, dict) or callback_state)
    ]


def _list_runner_groups(algorithm: Algorithm) -> list[EnvRunnerGroup]:
    return [group for group in (algorithm.env_runner_group, algorithm.eval_env_runner_group) if group is not None]


def _get_schedules(learner: Learner) -> dict[str, dict[str, Any]]:
    return serialize_schedules({name: vars(learner)[name] for name in _SCHEDULE_ATTRIBUTES if name in vars(learner)})


def _set_schedules(learner: Learner, schedules: dict[str, dict[str, Any]]) -> None:
    for attribute, values in schedules.items():
        destination = vars(learner).get(attribute)
        if destination is None:
            continue
        for module_id, value in values.items():
            if attribute == _ENTROPY_SCHEDULERS:
                ray_internals.set_scheduler_value(destination[module_id], float(value))
            elif isinstance(value, np.ndarray):
                # A learner on any device can use a scalar tensor that is on the CPU.
                destination[module_id] = torch.tensor(value)
            else:
                destination[module_id] = value


def _get_runner_state(runner: EnvRunner) -> tuple[int, dict[str, Any]]:
    # The most recent sample is enough for an explainer to continue.
    observations = {name: samples[-1] for name, samples in get_observation_samples(runner).items() if samples}
    sampler_state = None
    if hasattr(runner, "get_sampler_state"):
        sampler_state = serialize_sampler_state(runner.get_sampler_state())
    return runner.worker_index, {"observations": observations, "sampler": sampler_state}


def _set_runner_state(runner: EnvRunner, states_by_worker_index: dict[int, dict[str, Any]]) -> None:
    # A run may resume with more runners than it had.
    state = states_by_worker_index.get(runner.worker_index)
    if state is None:
        return
    for name, observations in state["observations"].items():
        get_observation_samples(runner)[name].append(observations)
    if state["sampler"] is not None:
        runner.set_sampler_state(deserialize_sampler_state(state["sampler"]))
