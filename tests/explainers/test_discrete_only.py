"""The explainers that need discrete actions say so."""

import pytest

from cavok import Task
from cavok.networks import NetworkPolicy


@pytest.mark.parametrize(
    "arguments",
    [
        ["rules", "policy.json"],
        ["clone", "policy.json", "--out", "rules.json"],
        ["fuse", "policy.json", "./policy.json", "--out", "fused"],
        ["bench", "--suite", "suite.yaml"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_command_rejects_continuous_actions(run_cli, tmp_path, arguments):
    task = Task("Pendulum-v1")
    NetworkPolicy({"type": "mlp"}, [1], 3, task, task.get_spec().continuous_actions).save(tmp_path / "policy.json")
    (tmp_path / "suite.yaml").write_text(
        "name: mine\nseed: 0\nattribution: {swing: {description: A pendulum., pilot: policy.json, episodes: 1, k: 1}}"
    )
    assert "needs discrete actions, but these are continuous" in run_cli(*arguments, expected_status=2).stderr
