"""The two formats of a policy file, and the errors for invalid files."""

import json

import numpy as np
import pytest
import safetensors.numpy

import cavok
from cavok.errors import FileFormatError


@pytest.fixture(scope="module")
def policy():
    return cavok.load_policy("sector-a")


def test_json_round_trip_preserves_network_policy(policy, tmp_path):
    path = tmp_path / "policy.json"
    policy.save(path)
    loaded_policy = cavok.load_policy(path)
    observations = np.random.default_rng(0).random((9, 44))
    assert np.array_equal(loaded_policy(observations), policy(observations))
    assert loaded_policy.task == policy.task
    assert json.loads(path.read_text())["kind"] == "network"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"format": }', "line 2: not valid JSON"),
        (b"[]", "not a cavok policy file"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b'{"kind": 1, "kind": 2}', "'kind' is given twice"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"format": "cavok-policy", "version": 2}', "Upgrade cavok"),
        (b'{"format": "cavok-policy", "version": 1, "kind": "network"}', "has no 'description'"),
        (b'{"format": "cavok-policy", "version": 1, "arrays": 3}', "not a valid policy file"),
        (b'{"format": "cavok-policy", "version": 1, "description": {}, "task": {"env": 1}}', "a string `env`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_policy_rejects_invalid_json(tmp_path, content, message):
    path = tmp_path / "policy.json"
    path.write_bytes(content)
    with pytest.raises(FileFormatError, match=message):
        cavok.load_policy(path)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: content[:-9], "not a valid policy file"),
        (lambda _: b"", "not a valid policy file"),
        (lambda _: safetensors.numpy.save({"w": np.zeros(1)}), "not a cavok policy file"),
        (lambda content: content.replace(b'"version":"1"', b'"version":"9"'), "format 9.*Upgrade"),
        (lambda content: content.replace(b"head.bias", b"head.bios"), "cannot be loaded"),
    ],
    ids=["truncated", "empty", "other-format", "later-version", "renamed-tensor"],
)
def test_load_policy_rejects_invalid_safetensors(policy, tmp_path, corrupt, message):
    path = tmp_path / "policy.safetensors"
    policy.save(path)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(FileFormatError, match=message):
        cavok.load_policy(path)


def test_policy_file_embeds_scenario(tmp_path):
    scenario_path = tmp_path / "scenario.yaml"
    scenario_path.write_text("routes: [[[0, 0], [0, 2]]]")
    cavok.load_policy("sector-a", scenario=scenario_path).save(tmp_path / "policy.safetensors")
    scenario_path.unlink()
    task = cavok.load_policy(tmp_path / "policy.safetensors").task
    assert task.batch().settings.scenario.routes == (((0, 0), (0, 2)),)
