import numpy as np
import pytest
from scipy import stats

import cavok
from cavok.errors import CavokError
from explainers.audit import analyze_failure
from tests.references.random_walk import GUST_COUNT


def _take_first_snapshot(task, **reset_options):
    env = task.batch(restart=False)
    env.reset(0, **reset_options)
    return env.snapshot()


def _create_overshooting_policy(create_walk_policy, overshoot_m):
    samples = [stats.norm.cdf((10 + overshoot_m) / GUST_COUNT)] * GUST_COUNT
    return create_walk_policy(edge_m=10, scenario={"samples": samples})


def _count_conflicts(policy, snapshot, intervention=None):
    env = snapshot.task.batch(restart=False)
    step = env.restore(snapshot)
    step_index = 0
    while step.active.any():
        actions = policy.act(step.observations)
        if intervention and 0 <= step_index - intervention.step < intervention.step_count:
            actions[step.agent_ids == env.possible_agents.index(intervention.agent)] = intervention.action
        step = env.step(actions)
        step_index += 1
    return step.episode_metrics[0, env.metric_names.index("conflicts")]


@pytest.mark.parametrize(
    ("overshoot_m", "critical_step", "last_step"), [(0.5, 13, 13), (2.5, None, 11), (4.5, None, None)]
)
def test_analyze_failure_finds_the_last_step_with_enough_retreats(
    create_walk_policy, overshoot_m, critical_step, last_step
):
    policy = _create_overshooting_policy(create_walk_policy, overshoot_m)
    result = analyze_failure(policy, _take_first_snapshot(policy.task), first_step=10)
    assert (result.outcome, result.failure_step, result.agents) == ("fell", 13, ("walker_0",))
    assert result.clearance == pytest.approx(-overshoot_m)
    assert (result.critical and result.critical.step) == critical_step
    assert (result.last_recovery and result.last_recovery.step) == last_step
    assert result.decision == (last_step and ("walker_0", last_step))
    assert ("None of the" in result.sentence()) == (last_step is None)


def test_analyze_failure_returns_none_without_a_failure(create_walk_policy):
    policy = _create_overshooting_policy(create_walk_policy, -0.5)
    assert analyze_failure(policy, _take_first_snapshot(policy.task)) is None


def test_analyze_failure_rejects_a_batch_and_an_unknown_agent(create_walk_policy):
    policy = create_walk_policy()
    env = policy.task.batch(2)
    env.reset(0)
    with pytest.raises(CavokError, match="one sub-environment, not 2"):
        analyze_failure(policy, env.snapshot())
    with pytest.raises(CavokError, match="Unknown agent"):
        analyze_failure(policy, env.snapshot([1]), agent="walker_7")


@pytest.mark.slow
def test_analyze_failure_interventions_avoid_a_known_conflict():
    policy = cavok.load_policy("sector-a")
    snapshot = _take_first_snapshot(policy.task, first=8095)
    result = analyze_failure(policy, snapshot)
    assert (result.failure_step, result.agents) == (234, ("aircraft_10", "aircraft_19"))
    assert (result.critical.step, result.critical.agent, result.critical.action_name) == (
        226,
        "aircraft_10",
        "slow down",
    )
    assert _count_conflicts(policy, snapshot) == 2
    assert _count_conflicts(policy, snapshot, result.critical) == 0
    assert _count_conflicts(policy, snapshot, result.last_recovery) == 0


def test_analyze_failure_tolerates_only_the_other_failures_that_were_there():
    policy = cavok.load_policy("hold", "sector", scenario="cross")
    arrivals = [[0, 0], [1, 0], [0, 400], [1, 400]]
    snapshot = _take_first_snapshot(policy.task, options={"arrivals": arrivals})
    assert _count_conflicts(policy, snapshot) == 4
    result = analyze_failure(policy, snapshot, agent="aircraft_3", max_branches=64)
    assert result.agents == ("aircraft_3", "aircraft_2")
    assert _count_conflicts(policy, snapshot, result.last_recovery) == 2
    assert np.isfinite(result.clearance)
