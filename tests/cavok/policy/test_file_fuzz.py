"""A corrupt network, tree or rule-set file gives a usable policy or a CavokError."""

import base64
import copy
import json
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import cavok
from cavok import CavokError, Task
from cavok.networks import NetworkPolicy
from explainers.rules import RuleSet, extract_rules
from explainers.soft_tree.decision_path import compute_decision_paths
from explainers.soft_tree.nodes import Inputs, Nodes
from explainers.soft_tree.tree import Tree

KINDS = ["network", "tree", "readings-tree", "rules"]
DELETE = object()
INVALID_VALUES = [DELETE, None, True, 0, -1, 7, 1.5, 10**9, 10**300, 10**400, float("nan"), float("inf"), "", "x"]
INVALID_VALUES += [[], {}, [[]], [None], {"x": 1}]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def policy_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("policies")
    network = NetworkPolicy({"type": "mlp", "hidden": [1]}, [2], 4, Task("CartPole-v1"))
    network.module.load_state_dict({name: value * 0 + 1 for name, value in network.module.state_dict().items()})
    children = np.array([[1, 2], [-1, -1], [-1, -1]])
    nodes = Nodes(children, np.ones((3, 4)), np.zeros(3), -np.eye(3, 2), np.ones(3), np.zeros(4), np.ones(4))
    policies = {
        "network": network,
        "tree": Tree(nodes, Inputs.from_env(network.task.batch())),
        "readings-tree": cavok.load_policy("sector-a-tree"),
        "rules": extract_rules(network, -1, 1),
    }
    for kind, policy in policies.items():
        policy.save(directory / f"{kind}.json")
        policy.save(directory / f"{kind}.safetensors")
    return directory


def list_key_paths(content):
    """List the key path of every value, with only the first item of each list."""
    keys = []
    if isinstance(content, dict):
        keys = list(content)
    elif isinstance(content, list) and content:
        keys = [0]
    return [(key, *suffix) for key in keys for suffix in [(), *list_key_paths(content[key])]]


def replace_value(content, key_path, value):
    content = copy.deepcopy(content)
    parent = content
    for key in key_path[:-1]:
        parent = parent[key]
    if value is DELETE:
        del parent[key_path[-1]]
    else:
        parent[key_path[-1]] = value
    return content


def load_and_use_policy(path):
    with suppress(CavokError):
        policy = cavok.load_policy(path)
        observations = np.zeros((2, policy.num_features))
        policy.act(observations)
        if isinstance(policy, Tree):
            str(policy)
            compute_decision_paths(policy, observations)[0].to_dict()
        if isinstance(policy, RuleSet):
            policy.tree_text()
            policy.to_dict()
        if policy.task is not None:
            policy.check_compatible(policy.task.batch())
        assert policy.action_names


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=100)
@given(data=st.data())
def test_load_policy_handles_corrupt_json_value(policy_directory, kind, data):
    content = json.loads((policy_directory / f"{kind}.json").read_text())
    key_path = data.draw(st.sampled_from(list_key_paths(content)))
    path = policy_directory / "corrupt.json"
    path.write_text(json.dumps(replace_value(content, key_path, data.draw(st.sampled_from(INVALID_VALUES)))))
    load_and_use_policy(path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["network", "tree"])
@settings(max_examples=50)
@given(data=st.data())
def test_load_policy_handles_corrupt_array(policy_directory, kind, data):
    content = json.loads((policy_directory / f"{kind}.json").read_text())
    arrays = safetensors.numpy.load(base64.b64decode(content["arrays"]))
    name = data.draw(st.sampled_from(sorted(arrays)))
    array = arrays[name]
    variants = [array.astype(dtype) for dtype in (np.float16, np.bool_, np.uint8, np.int32)]
    variants += [array[:0], array[None], np.array(1.0), array * np.nan, array - np.inf, -array, array * 0]
    arrays[name] = data.draw(st.sampled_from(variants))
    path = policy_directory / "corrupt.json"
    path.write_text(json.dumps(content | {"arrays": base64.b64encode(safetensors.numpy.save(arrays)).decode()}))
    load_and_use_policy(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["network.safetensors", "tree.safetensors", "rules.json"])
@settings(max_examples=50)
@given(offset=st.integers(0, 10**6), byte=st.integers(0, 255))
def test_load_policy_handles_corrupt_byte(policy_directory, name, offset, byte):
    content = bytearray((policy_directory / name).read_bytes())
    content[offset % len(content)] = byte
    path = policy_directory / f"corrupt-{name}"
    path.write_bytes(content)
    load_and_use_policy(path)


@pytest.mark.parametrize(
    ("kind", "key_path", "value", "message"),
    [
        ("tree", ("features", 0, "offset"), {}, "offset of feature 0"),
        ("rules", ("features", 0, "scale"), 0, "scale of feature 0"),
        ("rules", ("low", 0), 10**400, "an integer has 401 digits"),
        ("rules", ("planes", 0, 0), float("nan"), "NaN is not a finite number"),
        ("network", ("num_features",), 10**12, "num_features"),
    ],
    ids=["offset", "scale", "low", "planes", "num_features"],
)
def test_load_policy_names_corrupt_value(policy_directory, tmp_path, kind, key_path, value, message):
    content = json.loads((policy_directory / f"{kind}.json").read_text())
    (tmp_path / "corrupt.json").write_text(json.dumps(replace_value(content, ("description", *key_path), value)))
    with pytest.raises(CavokError, match=f"corrupt.json.*{message}"):
        cavok.load_policy(tmp_path / "corrupt.json")


@pytest.mark.parametrize(
    ("name", "content"), [("log.txt", b"time | altitude\n0 | 100\n"), ("model.onnx", b"\x08\x07" * 9)]
)
def test_load_policy_names_supported_formats(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CavokError, match="not a cavok policy file: those are safetensors, or JSON"):
        cavok.load_policy(tmp_path / name)


def test_policy_save_rejects_pickle_suffix(policy_directory, tmp_path):
    with pytest.raises(CavokError, match=r"Use .*tree\.safetensors"):
        cavok.load_policy(policy_directory / "tree.json").save(tmp_path / "tree.pt")
    assert not list(tmp_path.iterdir())
