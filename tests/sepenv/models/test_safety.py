"""The guarantee of the sector's safety model, checked by stepping the environment."""

from itertools import product

import numpy as np
import pytest

from cavok import Task
from explainers.audit.shield import ActionFilter
from sepenv.tables import CONFLICT, HOLD

DENSE = {"aircraft": 12, "entry_gaps": (6, 8, 11)}
LEVELS_AND_WIND = {
    "routes": [
        [[41.0, -93.5], [41.0, -92.6], [41.5, -92.2]],
        [[40.4, -92.75], [41.7, -92.75]],
        [[41.6, -93.2], [40.5, -92.4]],
    ],
    "route_altitudes_ft": [30_000, 30_000, 31_000],
    "wind": {"from_deg": 200, "speed_kt": 110},
}


def sample_allowed_actions(masks, preferences):
    return np.where(masks, preferences, -1).argmax(-1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"scenario": "B", "min_cas_kt": 230, "max_cas_kt": 270, "step_s": 40, "entry_gaps": (2, 3, 4)},
        {"scenario": "merge", "separation_nm": 5, "step_s": 20},
        {"scenario": "random", "separation_nm": 4},
        {"scenario": LEVELS_AND_WIND},
    ],
)
def test_safety_model_keeps_separation_for_the_guaranteed_steps_under_any_allowed_actions(settings):
    env = Task("sector", DENSE | settings).batch(5, restart=False)
    shield = ActionFilter(env)
    generator = np.random.default_rng(0)
    step = env.reset(3)
    safe_until = np.zeros(env.num_envs, np.int64)
    restriction_count = 0
    step_index = 0
    while step.active.any():
        clock = env.clock
        is_running = step.active.any(1)
        guaranteed_until = clock + shield.model.count_guaranteed_steps()
        assert (guaranteed_until >= safe_until)[is_running].all()
        safe_until = guaranteed_until
        # Preferences that persist drive aircraft together far more often than independent random actions do.
        if step_index % 25 == 0:
            preferences = generator.random((*env.action_shape, 3))
        masks = shield.compute_masks()
        assert masks.any(-1).all()
        restriction_count += np.count_nonzero(~masks)
        step = env.step(sample_allowed_actions(masks, preferences))
        assert (clock >= safe_until)[(step.outcomes == CONFLICT).any(1)].all()
        step_index += 1
    assert restriction_count > 100


def test_safety_model_guarantees_as_many_steps_as_the_best_constant_actions():
    task = Task("sector", {"scenario": "cross", "aircraft": 4, "entry_gaps": (3, 4)})
    env = task.batch(restart=False)
    model = ActionFilter(env).model
    constant_actions = np.array(list(product(range(3), repeat=4)))
    branches = task.batch(len(constant_actions), restart=False)
    step = env.reset(0)
    counts = []
    while not (step.outcomes == CONFLICT).any():
        branches.restore(env.snapshot())
        is_safe = np.ones(len(constant_actions), bool)
        expected_count = 0
        for _ in range(model.horizon_steps):
            is_safe &= (branches.step(constant_actions).outcomes != CONFLICT).all(1)
            expected_count += is_safe.any()
        counts.append(model.count_guaranteed_steps()[0])
        assert counts[-1] == expected_count
        step = env.step(np.full(env.action_shape, HOLD))
    assert counts[0] == model.horizon_steps
    assert counts[-1] == 0


def test_safety_model_predicts_a_closest_approach_that_allowed_actions_reach():
    task = Task("sector", {"scenario": "cross", "aircraft": 2})
    env = task.batch(restart=False)
    shield = ActionFilter(env)
    env.reset(0)
    while not shield.explain_overrides():
        snapshot = env.snapshot()
        env.step(shield.correct_actions(np.full(env.action_shape, HOLD)))
    override = shield.explain_overrides()[0]
    other_slot = 1 - override.slot
    assert override.proposed.threat == f"aircraft_{other_slot}"
    assert override.proposed.clearance < 3.5 <= override.applied.clearance

    plans = np.array(list(product(range(3), repeat=4))).reshape(-1, 2, 2)
    branches = task.batch(len(plans), restart=False)
    branches.restore(snapshot)
    clearances = []
    for step_index in range(shield.model.horizon_steps):
        branches.step(plans[:, min(step_index, 1)])
        clearances.append(branches.get_clearances()[:, 0])
    for result in (override.proposed, override.applied):
        at_predicted_time = clearances[round(result.time_s / 12) - 1]
        is_match = np.isclose(at_predicted_time, result.clearance) & (at_predicted_time == np.min(clearances, 0))
        assert is_match[plans[:, 0, override.slot] == result.action].any()


def test_safety_model_allows_every_action_without_traffic():
    env = Task("sector", {"aircraft": 1}).batch(2)
    env.reset(0)
    assert ActionFilter(env).compute_masks().all()


def test_safety_model_does_not_depend_on_batch_size_or_threads():
    task = Task("sector", DENSE | {"scenario": "random"})
    env = task.batch(5, threads=2)
    env.reset(1)
    for _ in range(30):
        env.step(np.full(env.action_shape, HOLD))
    masks = ActionFilter(env).compute_masks()
    assert not masks.all()
    single_env = task.batch()
    for env_index in range(env.num_envs):
        single_env.restore(env.snapshot([env_index]))
        assert np.array_equal(ActionFilter(single_env).compute_masks()[0], masks[env_index])
