"""The migration table of pickled names."""

import importlib
import pickle

import pytest

from cavok.checkpoint_aliases import ALIASES, InstanceRecord, TupleRecord, resolve_alias

ENTRIES = [(module_name, name) for module_name, names in ALIASES.items() for name in names]
STATE_FILE_MODULES = (
    "explainers.soft_tree.fitting",
    "explainers.soft_tree.soft",
    "explainers.soft_tree.tree",
    "flight_env.features",
    "sepenv.features",
    "shepherd_env.features",
)
"""Modules that only `cavok_state.pkl` names. A plain `pickle.load` never reads that file."""
NEW_NAMES = {
    "_install_hooks": "install_runner_hooks",
    "_on_episode_end": "log_finished_episode",
    "_own_policy": "map_to_agent_policy",
    "_prepare_buffer": "prepare_replay_buffer",
    "_shared_policy": "map_to_shared_policy",
    "admit": "register_env_factory",
    "make": "make_external_env",
    "ArrayReplay": "InstanceRecord",
    "Inputs": "InstanceRecord",
    "SoftTree": "InstanceRecord",
    "TreeFitter": "InstanceRecord",
    "_offsets_m": "InstanceRecord",
    "_values": "InstanceRecord",
    "read": "InstanceRecord",
    "Nodes": "TupleRecord",
    "Priorities": "TupleRecord",
    "Transitions": "TupleRecord",
    "Tree": "TreeRecord",
}


def pickle_reference(module_name, name):
    return f"c{module_name}\n{name}\n.".encode()


@pytest.mark.parametrize(("module_name", "name"), ENTRIES)
def test_resolve_alias_returns_expected_object(module_name, name):
    assert resolve_alias(module_name, name).__name__ == NEW_NAMES.get(name, name)


@pytest.mark.parametrize(("module_name", "name"), [entry for entry in ENTRIES if entry[0] not in STATE_FILE_MODULES])
def test_plain_pickle_resolves_alias(module_name, name):
    assert pickle.loads(pickle_reference(module_name, name)) is resolve_alias(module_name, name)


@pytest.mark.parametrize(
    ("module_name", "name"),
    [
        ("cavok.evaluation", "evaluate"),
        ("cavok.policy", "Policy"),
        ("explainers.rules.layers", "Layer"),
        ("explainers.rules.layers", "Layers"),
        ("rllib_configs.callbacks", "ExplainerCallback"),
        ("rllib_configs.episode_replay", "EpisodeReplayBuffer"),
        ("rllib_configs.episode_replay", "PrioritizedEpisodeReplayBuffer"),
        ("rllib_configs.modules", "QModule"),
        ("rllib_configs.powsa", "PoWSABuffer"),
        ("rllib_configs.powsa", "PoWSAModule"),
    ],
)
def test_plain_pickle_resolves_name_without_alias(module_name, name):
    assert pickle.loads(pickle_reference(module_name, name)).__name__ == name


@pytest.mark.parametrize("module_name", ["cavok.task", "rllib_configs.callbacks", "rllib_configs.replay"])
def test_aliased_module_rejects_unknown_name(module_name):
    assert not hasattr(importlib.import_module(module_name), "unknown_name")


def test_finder_ignores_unknown_module():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("rllib_configs.unknown_module")


def test_tuple_record_unpickles_as_plain_tuple():
    assert TupleRecord.__new__(TupleRecord, 1, 2) == (1, 2)


def test_instance_record_retains_old_attributes():
    pickled_instance = b"\x80\x02crllib_configs.replay\nArrayReplay\n)\x81}Vadded\nK\x07sb."
    record = pickle.loads(pickled_instance)
    assert type(record) is InstanceRecord
    assert vars(record) == {"added": 7}


@pytest.mark.slow
def test_alias_finder_imports_no_heavy_module(run_python):
    code = "import sys, cavok.task, rllib_configs.array_ppo; print(*{'numba', 'ray', 'torch'} & sys.modules.keys())"
    assert run_python(code).strip() == ""
