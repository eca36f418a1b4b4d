"""The kind of explainer that a function is."""

import pytest

from cavok.utils import plugins
from explainers.bench.registry import resolve_explainers
from explainers.bench.suite import Suite


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda policy, decisions: None, "attributor"),
        (lambda *arguments: None, "attributor"),
        (lambda teacher, trajectories: None, "surrogate"),
        (lambda policy, originals: None, "counterfactual"),
        (lambda policy, trajectories: None, "step_ranker"),
        (lambda policy, teams: None, "agent_ranker"),
    ],
)
def test_resolve_explainers_infers_kind_from_parameters(function, expected):
    assert [spec.kind for spec in resolve_explainers([function])] == [expected]


def test_resolve_explainers_prefers_explicit_kind():
    assert [spec.kind for spec in resolve_explainers([lambda policy, teams: None], "step_ranker")] == ["step_ranker"]


def test_every_reference_of_default_suite_is_registered():
    for spec in Suite.load().tasks.values():
        assert set(spec.reference_names) - {"truth"} <= plugins.get_entry_points(f"{spec.kind}s").keys()
