import json

import numpy as np
import pytest

import cavok
from cavok.evaluation.metrics import aggregate_episode_metrics
from explainers.audit.comparison import compare_policies
from explainers.audit.comparison.paired import estimate_differences

CROSSING = cavok.Task("sector", {"scenario": "cross", "aircraft": 4})


def run_with_takeover(first, second, episode, takeover_step):
    """Return the number of aircraft in conflicts, with a loop that uses no snapshots."""
    env = CROSSING.batch(restart=False)
    step = env.reset(0, first=episode)
    step_index = 0
    while not step.episode_done[0]:
        step = env.step((first if step_index < takeover_step else second).select_actions(step))
        step_index += 1
    return step.episode_metrics[0, env.metric_names.index("conflicts")]


def test_compare_policies_pairs_episodes_and_finds_the_last_takeover_step():
    policies = {name: cavok.load_policy(name, CROSSING) for name in ("right-of-way", "hold")}
    contrast = compare_policies(policies, episodes=8, examples=1).contrasts["hold"]
    first, second = (cavok.evaluate(policy, episodes=8) for policy in policies.values())
    expected = second.per_episode["return"] - first.per_episode["return"]
    assert contrast.differences["return"].mean == pytest.approx(expected.mean())
    assert contrast.differences["return"].lower_count == (expected < 0).sum()
    assert contrast.differences["failure_rate"].excludes_zero

    # The other policy always holds, so it differs exactly where the reference changes speed.
    disagreement = contrast.disagreement
    assert disagreement.rate.mean == pytest.approx(disagreement.majority_rate)
    assert disagreement.rate.mean == pytest.approx(first.metrics["speed_changes"].mean, rel=0.05)
    assert {(change.action, change.fraction) for change in disagreement.changes} == {("hold speed", 1)}

    [divergence] = contrast.divergences
    assert (divergence.policy, divergence.decisions[0].action) == ("hold", "hold speed")
    pair = (policies["hold"], policies["right-of-way"])
    assert run_with_takeover(*pair, divergence.episode, divergence.step) == 0
    assert run_with_takeover(*pair, divergence.episode, divergence.step + 1) > 0


def test_compare_policies_measures_continuous_actions_of_an_external_environment():
    policies = {"idle": lambda rows: np.zeros(len(rows)), "push": lambda rows: np.full(len(rows), 0.5)}
    contrast = compare_policies(policies, cavok.Task("Pendulum-v1"), episodes=2).contrasts["push"]
    assert contrast.disagreement.rate.mean == 1
    assert list(contrast.disagreement.mean_differences.values()) == [0.5]
    assert [(divergence.step, divergence.failure_step) for divergence in contrast.divergences] == [(0, None)] * 2


@pytest.mark.parametrize(
    ("episodes", "higher", "lower"), [(1000, 0.002, 0.002), (1000, 0.001, 0.02), (200, 0.4, 0.5), (30, 0.0, 0.1)]
)
def test_estimate_differences_covers_the_true_difference_of_failure_rates(episodes, higher, lower):
    spec = CROSSING.get_spec()
    generator = np.random.default_rng(0)
    covered_count = 0
    for _ in range(100):
        samples = generator.random(episodes)
        first, second = (
            aggregate_episode_metrics(np.zeros((episodes, len(spec.metric_names))), spec, np.flatnonzero(has_failed))
            for has_failed in (samples < higher, samples > 1 - lower)
        )
        difference = estimate_differences(first, second, spec)["failure_rate"]
        covered_count += difference.low <= higher - lower <= difference.high
    assert covered_count >= 93


def test_estimate_differences_cycles_through_a_fixed_set_of_episodes():
    spec = CROSSING.get_spec()
    table = np.outer([1.5, 4.0], np.ones(len(spec.metric_names)))
    once, repeated = (aggregate_episode_metrics(rows, spec) for rows in (table, table[[0, 1, 0, 1, 0]] + 0.5))
    difference = estimate_differences(repeated, once, spec)["return"]
    assert (difference.mean, difference.higher_count) == (0.5, 5)


def test_compare_command_takes_the_task_from_the_first_policy_that_is_no_baseline(run_cli):
    arguments = ("compare", "random", "sector-b-tree", "sector-b-tree", "--set", "aircraft=4", "--episodes", 3)
    result = json.loads(run_cli(*arguments, "--json").stdout)
    assert result["task"]["settings"]["scenario"]["name"] == "B"
    assert list(result["policies"]) == ["random", "sector-b-tree", "sector-b-tree (3)"]
    assert result["contrasts"]["sector-b-tree"]["divergences"] == []


def test_compare_command_compares_one_policy_with_its_shielded_self(run_cli):
    stdout = run_cli("compare", "hold", "--shield", "--scenario", "cross", "--set", "aircraft=2").stdout
    assert "no interval" in stdout
    assert "shielded hold prevents that if it takes over" in stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("hold",), "at least 2"),
        (("hold", "right-of-wya"), "Did you mean 'right-of-way'"),
        (("sector-a-tree", "shepherd-a"), "shepherd-a cannot run in sector A"),
        (("hold", "hold", "--examples", -1), "examples"),
    ],
)
def test_compare_command_rejects_invalid_arguments(run_cli, arguments, message):
    assert message in run_cli("compare", *arguments, expected_status=2).stderr
