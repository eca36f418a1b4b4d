"""Conversion between the objects in a run's state and the dicts, arrays and numbers that checkpoints store."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from ray.rllib.utils.schedules.scheduler import Scheduler

from cavok.env.base import Snapshot, Task


def build_callback_keys(callbacks: Iterable[Any]) -> list[str | None]:
    """Choose the key under which each callback's state is stored.

    Args:
        callbacks: An algorithm's callbacks, in order.

    Returns:
        For each callback, its `name` or else its class name, with a suffix such as `#2` for a repeated one.
        A callback without `get_state` and `set_state` has None.
    """
    keys: list[str | None] = []
    counts_by_name: dict[str, int] = {}
    for callback in callbacks:
        if not (hasattr(callback, "get_state") and hasattr(callback, "set_state")):
            keys.append(None)
            continue
        name = getattr(callback, "name", None)
        if not isinstance(name, str):
            name = type(callback).__name__
        count = counts_by_name.get(name, 0) + 1
        counts_by_name[name] = count
        keys.append(name if count == 1 else f"{name}#{count}")
    return keys


def serialize_schedules(schedules: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Convert the scheduled values of a learner.

    Args:
        schedules: By learner attribute and module id, a `Scheduler`, a scalar tensor or a number.

    Returns:
        The same keys, with the current values as arrays (for tensors) or numbers.
    """
    return {
        attribute: {module_id: _serialize_scheduled_value(value) for module_id, value in values.items()}
        for attribute, values in schedules.items()
    }


def _serialize_scheduled_value(value: Any) -> Any:
    if isinstance(value, Scheduler):
        value = value.get_current_value()
    return value.detach().cpu().numpy().copy() if isinstance(value, torch.Tensor) else value


def serialize_sampler_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the state of an `ArrayEnvRunner`'s random number generator and environment.

    Args:
        state: The result of `get_sampler_state`.

    Returns:
        The same information in dicts and arrays. Entries that a subclass added are unchanged.
    """
    serialized = dict(state)
    serialized["generator"] = state["generator"].bit_generator.state
    snapshot = state["snapshot"]
    if snapshot is not None:
        serialized["snapshot"] = {
            "task": asdict(snapshot.task),
            "arrays": snapshot.arrays,
            "final_states": snapshot.final_states,
        }
    return serialized


def deserialize_sampler_state(serialized: Mapping[str, Any]) -> dict[str, Any]:
    """Invert `serialize_sampler_state`.

    Args:
        serialized: Its result.

    Returns:
        The argument of `set_sampler_state`.
    """
    state = dict(serialized)
    state["generator"] = np.random.default_rng()
    state["generator"].bit_generator.state = serialized["generator"]
    snapshot = serialized["snapshot"]
    if snapshot is not None:
        state["snapshot"] = Snapshot(Task(**snapshot["task"]), snapshot["arrays"], snapshot["final_states"])
    return state
