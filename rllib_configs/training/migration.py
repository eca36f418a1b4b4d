"""Migration of `cavok_state.pkl` from version 1, which pickled instances of cavok's classes.

The old attribute names in this module are part of that format, and must never be renamed.
"""

import io
import pickle
import pickletools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cavok.checkpoint_aliases import ALIASES, TreeRecord, resolve_alias
from cavok.env.base import Snapshot, Task
from explainers.soft_tree.tree import Tree
from rllib_configs.callbacks.soft_tree import SoftTreeCallback, serialize_tree
from rllib_configs.training.serialization import build_callback_keys, serialize_sampler_state, serialize_schedules

_NODE_ARRAY_NAMES = ("children", "weights", "thresholds", "scores", "shares", "mean", "deviation")


class _AliasUnpickler(pickle.Unpickler):
    """An unpickler for which `ALIASES` takes precedence over the names that exist today."""

    def find_class(self, module_name: str, name: str, /) -> Any:
        if name in ALIASES.get(module_name, ()):
            return resolve_alias(module_name, name)
        return super().find_class(module_name, name)


def is_version_1(pickled_state: bytes) -> bool:
    """Return whether `pickled_state` has version 1, without unpickling it. Later versions start with `version`."""
    strings = (argument for _, argument, _ in pickletools.genops(pickled_state) if isinstance(argument, str))
    return next(strings, None) != "version"


def migrate_state(pickled_state: bytes, callbacks: Sequence[Any]) -> dict[str, Any]:
    """Unpickle a state of version 1, and convert it to version 2.

    Args:
        pickled_state: The contents of `cavok_state.pkl`.
        callbacks: The callbacks of the algorithm that will receive the state.

    Returns:
        The state as `save_checkpoint` writes it. State that matches none of `callbacks` retains its old key.
    """
    state = _AliasUnpickler(io.BytesIO(pickled_state)).load()
    python_rng_state, numpy_rng_state, torch_rng_state = state["random"]
    return {
        "version": 2,
        "results": state["rows"],
        "training_time_s": state["seconds"],
        "rng_states": {"python": python_rng_state, "numpy": numpy_rng_state, "torch": torch_rng_state.numpy()},
        "schedules": serialize_schedules(state["schedules"]),
        "runners": [
            {worker_index: _migrate_runner_state(runner_state) for worker_index, runner_state in group.items()}
            for group in state["runners"]
        ],
        "callbacks": _migrate_callback_states(state["callbacks"], callbacks),
    }


def _migrate_runner_state(state: dict[str, Any]) -> dict[str, Any]:
    sampler_state = state["own"]
    if sampler_state is not None:
        if sampler_state["snapshot"] is not None:
            attributes = vars(sampler_state["snapshot"])
            task = _migrate_task(attributes["task"])
            sampler_state["snapshot"] = Snapshot(task, attributes["arrays"], attributes.get("final_states"))
        sampler_state = serialize_sampler_state(sampler_state)
    return {"observations": state["seen"], "sampler": sampler_state}


def _migrate_task(task: Task) -> Task:
    """Add the settings that the release lacked, with the values that it behaved as having."""
    if task.is_external:
        return task
    return Task(task.env, {**task.env_class.stored_setting_defaults, **task.settings})


def _migrate_callback_states(states: dict[str, Any], callbacks: Sequence[Any]) -> dict[str, Any]:
    """Replace each key of the form `"{index} {class name}"`, and convert the trees in each state."""
    keys = build_callback_keys(callbacks)
    unmatched_indices = [index for index, key in enumerate(keys) if key is not None]
    migrated_states = {}
    for old_key, old_state in states.items():
        # Callbacks of one class are matched in order, so adding another callback to the list loses nothing.
        class_name = old_key.partition(" ")[2]
        index = next((index for index in unmatched_indices if type(callbacks[index]).__name__ == class_name), None)
        if index is None:
            migrated_states[old_key] = old_state
            continue
        unmatched_indices.remove(index)
        state = _replace_tree_records(old_state)
        if isinstance(callbacks[index], SoftTreeCallback):
            state = _migrate_tree_callback_state(state)
        migrated_states[str(keys[index])] = state
    return migrated_states


def _migrate_tree_callback_state(state: dict[str, Any]) -> dict[str, Any]:
    subclass_state = dict(state)
    tree = subclass_state.pop("tree", None)
    fitter_record = subclass_state.pop("_fitter", None)
    return subclass_state | {
        "tree": None if tree is None else serialize_tree(tree),
        "fitter": None if fitter_record is None else _convert_fitter(vars(fitter_record)),
    }


def _convert_fitter(fitter: dict[str, Any]) -> dict[str, Any]:
    model = vars(fitter["_soft"])
    return {
        "rng_state": fitter["_generator"].bit_generator.state,
        "hard_tree_seed": fitter["_seed"],
        "model": {
            # Pickling detached these two views from `parameters`, and the model computed with the views.
            "parameters": np.append(model["nodes"], model["leaves"]),
            "running_mean": model["_mean"],
            "running_variance": model["_variance"],
            "batch_count": model["_batches"],
        },
    }


def _replace_tree_records(value: Any) -> Any:
    """Replace each `TreeRecord` in nested dicts, lists and tuples with a `Tree`. Any callback may store trees."""
    if isinstance(value, TreeRecord):
        return _convert_tree(vars(value))
    if type(value) is dict:
        return {key: _replace_tree_records(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_replace_tree_records(item) for item in value)
    return value


def _convert_tree(tree: dict[str, Any]) -> Tree:
    inputs = vars(tree["inputs"])
    description = {
        "inputs": "features" if inputs["read"] is None else "readings",
        "features": [vars(feature) for feature in inputs["features"]],
        "action_names": inputs["action_names"],
        "num_features": inputs["num_features"],
    }
    task = None if inputs["task"] is None else _migrate_task(inputs["task"])
    return Tree.from_parts(description, dict(zip(_NODE_ARRAY_NAMES, tree["nodes"], strict=True)), task)
