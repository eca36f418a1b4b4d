"""The tasks of core-1, and the scores of the references and built-in explainers on them."""

from functools import cache

import numpy as np
import pytest

import cavok
from cavok.utils import plugins
from cavok.utils.statistics import compute_selection_bounds
from explainers.bench.display.definitions import LOWER_IS_BETTER
from explainers.bench.protocol import FEATURE_SPACE, NotApplicable
from explainers.bench.suite import Suite

pytestmark = pytest.mark.slow

SUITE = Suite.load("core-1")
TASKS_WITH_GROUND_TRUTH = [name for name, spec in SUITE.attribution.items() if spec.planted or spec.exact]
LOCAL_SUITE_YAML = """
name: small
seed: 0
attribution:
  small: {description: Small., pilot: shepherd-c, episodes: 1, decisions: 5, k: 1}
"""

get_task = cache(SUITE.build_task)


def load_explainer(group, name):
    return plugins.get_entry_points(group)[name].load()


@cache
def score_attributor(task_name, attributor_name):
    return get_task(task_name).score(load_explainer("attributors", attributor_name), 0)


@cache
def score_surrogate(surrogate_name):
    measurements = get_task("shepherd-imitation").score(load_explainer("surrogates", surrogate_name), 0)
    return {metric: measurement.estimate.mean for metric, measurement in measurements.items()}


def compute_bounds(measurement):
    return compute_selection_bounds(np.array(measurement.values, float))


@pytest.mark.parametrize("task_name", TASKS_WITH_GROUND_TRUTH)
@pytest.mark.parametrize("metric", ["top_k_agreement", "sign_agreement", "rank_agreement"])
def test_truth_has_perfect_agreement(task_name, metric):
    assert score_attributor(task_name, "truth")[metric].estimate.mean == 1


@pytest.mark.parametrize("task_name", TASKS_WITH_GROUND_TRUTH)
@pytest.mark.parametrize("metric", ["top_k_agreement", "sign_agreement", "rank_agreement"])
def test_random_has_expected_agreement(task_name, metric):
    task = get_task(task_name)
    expected = task.k / len(task.decisions.groups) if metric == "top_k_agreement" else 0.5
    measurement = score_attributor(task_name, "random")[metric]
    low, high = compute_bounds(measurement)
    assert measurement.estimate.mean == pytest.approx(expected, abs=high - low)


@pytest.mark.parametrize("task_name", TASKS_WITH_GROUND_TRUTH)
def test_truth_outperforms_random_on_every_metric(task_name):
    for metric in score_attributor(task_name, "truth").keys() - {"cpu_ms", "queries"}:
        reference_name = "truth-by-factor" if metric.endswith("valid") else "truth"
        low, high = compute_bounds(score_attributor(task_name, reference_name)[metric])
        random_mean = score_attributor(task_name, "random")[metric].estimate.mean
        if metric in LOWER_IS_BETTER:
            assert high < random_mean, metric
        else:
            assert low > random_mean, metric


@pytest.mark.parametrize("task_name", TASKS_WITH_GROUND_TRUTH)
def test_ground_truth_matches_finite_differences(task_name):
    task = get_task(task_name)
    observations = task.decisions.observations
    rows = np.arange(len(observations))
    steps = np.eye(observations.shape[1], dtype=np.float32) * 1e-3 * np.maximum(task.decisions.background.std(0), 0.05)
    upper = task.policy.probabilities(observations[:, None] + steps)[rows, :, task.decisions.actions]
    lower = task.policy.probabilities(observations[:, None] - steps)[rows, :, task.decisions.actions]
    gradients = (upper - lower) / (2 * steps.sum(0))
    true_gradients = task.ground_truth[FEATURE_SPACE].scores
    assert np.mean(np.abs(gradients - true_gradients).max(1) < 0.05 * np.abs(true_gradients).max(1)) > 0.9


def test_decisions_are_balanced_by_action():
    assert np.bincount(get_task("sector-trained").decisions.actions).tolist() == [40, 40, 40]


def test_build_task_is_reproducible():
    expected = get_task("sector-trained").decisions.observations
    assert np.array_equal(SUITE.build_task("sector-trained").decisions.observations, expected)


def test_factors_reproduce_observations():
    decisions = get_task("sector-trained").decisions
    factor_values = decisions.stack_factor_attribute("values")
    assert np.array_equal(decisions.observe(factor_values[:, None])[:, 0], decisions.observations)


def test_leg_finds_relevant_aircraft():
    measurements = score_attributor("sector-one-aircraft", "leg")
    assert measurements["top_k_agreement"].estimate.mean > 0.9
    assert measurements["queries"].estimate.mean == 1001


def test_leg_misses_feature_that_no_factor_changes():
    assert score_attributor("sector-hidden-route", "leg")["top_k_agreement"].estimate.mean < 0.65


@pytest.mark.parametrize("name", ["integrated-gradients", "kernel-shap", "shap"])
def test_adapter_scores_sum_to_probability_change(name):
    task = get_task("sector-relu")
    decisions = task.decisions.take(range(6))
    baselines = decisions.baseline[None]
    if name == "shap":
        from explainers.bench.entrants.with_shap import BACKGROUND_SIZE

        baselines = decisions.background[:BACKGROUND_SIZE]
    changes = task.policy.probabilities(decisions.observations) - task.policy.probabilities(baselines).mean(0)
    scores = np.array(load_explainer("attributors", name)(task.policy, decisions).tolist())
    assert scores.sum(1) == pytest.approx(changes[np.arange(6), decisions.actions], abs=0.03)


def test_exact_rules_have_perfect_fidelity():
    means = score_surrogate("exact-rules")
    assert means["fidelity"] > 0.9999
    assert means["mean_recall"] > 0.9999


def test_constant_surrogate_has_majority_class_fidelity():
    task = get_task("shepherd-imitation")
    action_counts = np.bincount(task.test_experience.actions)
    majority_action = np.bincount(task.train_experience.actions).argmax()
    means = score_surrogate("constant")
    assert means["fidelity"] == pytest.approx(action_counts[majority_action] / action_counts.sum())
    assert means["mean_recall"] == pytest.approx(1 / np.count_nonzero(action_counts))


def test_closed_loop_score_separates_exact_rules_from_constant():
    assert score_surrogate("exact-rules")["flown"] > 0.95 > score_surrogate("constant")["flown"]


def test_size_separates_exact_rules_from_constant():
    assert score_surrogate("exact-rules")["size_kb"] > score_surrogate("constant")["size_kb"]


def test_builtin_suite_ignores_local_files_with_builtin_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cavok.load_policy("shepherd-a").save("shepherd-c/policy.safetensors")
    (tmp_path / "core-2").write_text(LOCAL_SUITE_YAML)
    assert Suite.load().build_task("shepherd-imitation").policy.source == "built-in policy shepherd-c"
    assert Suite.load("core-2").build_task("small").policy.source == "policy file shepherd-c/policy.safetensors"


@pytest.mark.parametrize(
    ("task_names", "expected"),
    [([], "core-2"), (["sector-trained"], "core-2"), (["sector-trained", "sector-relu"], "core-1")],
)
def test_select_uses_default_suite_unless_it_lacks_a_task(task_names, expected):
    assert Suite.select(None, task_names).name == expected


def test_suite_rejects_repeated_task_name():
    task = {"small": {"description": "", "policy": "shepherd-c", "episodes": 1}}
    with pytest.raises(cavok.CavokError, match="Two tasks have the name 'small'"):
        Suite.parse({"name": "mine", "seed": 0, "steps": task, "causes": task})


def test_from_policy_names_differ_between_policies_of_one_file(tmp_path):
    names = []
    for source in ("shepherd-a", "shepherd-a", "shepherd-b"):
        cavok.load_policy(source).save(tmp_path / "policy.json")
        names.append(Suite.from_policy(cavok.load_policy(tmp_path / "policy.json")).name)
        (tmp_path / "policy.json").unlink()
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize(
    ("source", "env", "task_name", "reason"),
    [
        ("shepherd-c", None, "agents", "needs several of them"),
        ("pilot", None, "steps", "too slow"),
        (lambda observations: (observations[:, 2] > 0).astype(int), "CartPole-v1", "steps", "cannot step from one"),
    ],
)
def test_from_policy_explains_why_track_does_not_apply(source, env, task_name, reason):
    with pytest.raises(NotApplicable, match=reason):
        Suite.from_policy(cavok.load_policy(source, env)).build_task(task_name)
