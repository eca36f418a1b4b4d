"""The migration table for names that released checkpoints have pickled.

A pickle refers to a class or function by its module and name. `Algorithm.from_checkpoint` uses a plain
`pickle.load`, so the old names must be importable: a module that no longer exists is created on demand by
`_AliasFinder`, and one that still exists resolves its old names through `create_alias_getattr`. Unpickling imports
a module's package first, and each package imports `cavok`, which installs the finder.

When a pickled name moves, add an entry to `ALIASES`. Never remove one, and never import through one.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_INSTANCE_RECORD = f"{__name__}:InstanceRecord"
_TUPLE_RECORD = f"{__name__}:TupleRecord"

ALIASES: dict[str, dict[str, str]] = {
    # Release 0.1.0: algorithms, modules, callbacks and hooks, which RLlib's configs and constructor files name.
    "rllib_configs.array_dqn": {
        "ArrayDQN": "rllib_configs:ArrayDQN",
        "ArrayDQNConfig": "rllib_configs:ArrayDQNConfig",
        "ArrayDQNRunner": "rllib_configs.algorithms.dqn.algorithm:ArrayDQNRunner",
    },
    "rllib_configs.array_ppo": {
        "ArrayPPO": "rllib_configs:ArrayPPO",
        "ArrayPPOConfig": "rllib_configs:ArrayPPOConfig",
        "ArrayPPOLearner": "rllib_configs.algorithms.ppo.learner:ArrayPPOLearner",
    },
    "rllib_configs.array_runner": {"ArrayEnvRunner": "rllib_configs.algorithms.env_runner:ArrayEnvRunner"},
    "rllib_configs.budget": {
        "BudgetCallback": "rllib_configs:BudgetCallback",
        "BudgetOptions": "rllib_configs.callbacks.budget:BudgetOptions",
    },
    "rllib_configs.callbacks": {
        "CallbackOptions": "rllib_configs.callbacks.base:CallbackOptions",
        "LEGCallback": "rllib_configs:LEGCallback",
        "LEGOptions": "rllib_configs.callbacks.leg:LEGOptions",
        "SoftTreeCallback": "rllib_configs:SoftTreeCallback",
        "SoftTreeOptions": "rllib_configs.callbacks.soft_tree:SoftTreeOptions",
    },
    "rllib_configs.dqn_learner": {"ArrayDQNLearner": "rllib_configs.algorithms.dqn.learner:ArrayDQNLearner"},
    "rllib_configs.environment": {
        "MultiAgentView": "rllib_configs:MultiAgentView",
        "_on_episode_end": "rllib_configs.environment.metrics:log_finished_episode",
        "_own_policy": "rllib_configs.environment.configuration:map_to_agent_policy",
        "_prepare_buffer": "rllib_configs.environment.replay_setup:prepare_replay_buffer",
        "_shared_policy": "rllib_configs.environment.configuration:map_to_shared_policy",
    },
    "rllib_configs.fusion_callback": {
        "FusionCallback": "rllib_configs:FusionCallback",
        "FusionCallbackOptions": "rllib_configs.callbacks.fusion:FusionCallbackOptions",
    },
    "rllib_configs.modules": {"NetworkModule": "rllib_configs.modules.actor_critic:NetworkModule"},
    "rllib_configs.runner_hooks": {"_install_hooks": "rllib_configs.environment.runner_hooks:install_runner_hooks"},
    "rllib_configs.transfer": {
        "A2TModule": "rllib_configs.modules.transfer:A2TModule",
        "MultipolarModule": "rllib_configs.modules.transfer:MultipolarModule",
    },
    # Release 0.1.0: names that code pickled by value uses, such as a callback defined in a user's script.
    "cavok.batch": {"BatchEnv": "cavok:BatchEnv", "Snapshot": "cavok.env.base:Snapshot", "Step": "cavok:Step"},
    "cavok.features": {"Feature": "cavok.env.features:Feature", "Features": "cavok.env.features:Features"},
    "cavok.loading": {"load_policy": "cavok:load_policy"},
    "cavok.outside": {
        "admit": "cavok.env.registry:register_env_factory",
        "make": "cavok.env.registry:make_external_env",
    },
    "cavok.task": {"Task": "cavok:Task"},
    "rllib_configs.export": {"export_policy": "rllib_configs:export_policy"},
    # Release 0.1.0: the replay buffer, which `rllib_configs.replay.legacy_state` converts.
    "rllib_configs.replay": {
        "ArrayReplay": _INSTANCE_RECORD,
        "Priorities": _TUPLE_RECORD,
        "Transitions": _TUPLE_RECORD,
    },
    # Release 0.1.0: the tree callback's state, which `rllib_configs.training.migration` converts. Only that module's
    # unpickler reads these, so they take precedence over current names and need no hook in their modules.
    "explainers.soft_tree.fitting": {"TreeFitter": _INSTANCE_RECORD},
    "explainers.soft_tree.soft": {"SoftTree": _INSTANCE_RECORD},
    "explainers.soft_tree.tree": {"Inputs": _INSTANCE_RECORD, "Nodes": _TUPLE_RECORD, "Tree": f"{__name__}:TreeRecord"},
    "flight_env.features": {"read": _INSTANCE_RECORD},
    "sepenv.features": {"_values": _INSTANCE_RECORD},
    "shepherd_env.features": {"_offsets_m": _INSTANCE_RECORD},
}
"""By old module and old name, the current object as `module:name`."""


class InstanceRecord:
    """Stands in for a class whose attributes have changed. An unpickled instance holds the old attributes."""


class TreeRecord(InstanceRecord):
    """The attributes of a `Tree` of release 0.1.0."""


class TupleRecord:
    """Stands in for a NamedTuple class. An instance is unpickled as a plain tuple."""

    def __new__(cls, *fields: Any) -> Any:
        return fields


def resolve_alias(module_name: str, name: str) -> Any:
    """Import the object that replaces an old name.

    Args:
        module_name: The old module.
        name: The old name in that module.

    Returns:
        The current class or function, or a record class.

    Raises:
        AttributeError: If `ALIASES` has no such entry.
    """
    target = ALIASES.get(module_name, {}).get(name)
    if target is None:
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
    target_module_name, target_name = target.split(":")
    return getattr(import_module(target_module_name), target_name)


def create_alias_getattr(module_name: str, fallback: Callable[[str], Any] | None = None) -> Callable[[str], Any]:
    """Create a module-level `__getattr__` that resolves a module's old names.

    Args:
        module_name: The module's `__name__`.
        fallback: The `__getattr__` for all other names, if the module has one.

    Returns:
        The function to assign to `__getattr__`.
    """

    def get_attribute(name: str) -> Any:
        if fallback is not None and name not in ALIASES[module_name]:
            return fallback(name)
        return resolve_alias(module_name, name)

    return get_attribute


def install_alias_finder() -> None:
    """Make the removed modules in `ALIASES` importable. Existing modules take precedence."""
    if not any(isinstance(finder, _AliasFinder) for finder in sys.meta_path):
        sys.meta_path.append(_AliasFinder())


class _AliasFinder:
    """An import finder and loader that creates an empty module for each removed one."""

    def find_spec(self, module_name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(module_name, loader) if module_name in ALIASES else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = create_alias_getattr(module.__name__)
