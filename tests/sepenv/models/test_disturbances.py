from collections import Counter

import numpy as np
import pytest
from scipy import stats

from cavok.env import Task
from cavok.errors import CavokError


def _get_entries(env):
    return [tuple(row) for row in env.get_state_arrays()["schedules"][["route", "step"]].tolist()]


def _create_model(env_count, **settings):
    env = Task("sector", settings).batch(env_count, restart=False)
    return env.disturbance_model(env)


def _reset(model, disturbances):
    model.reset(disturbances, np.ones((len(disturbances), model.removable_count), bool))
    return _get_entries(model.env)


def test_uniform_disturbances_give_the_distribution_of_reset():
    model = _create_model(3000, scenario="cross", aircraft=6, entry_gaps=[9, 2, 4])
    resampled = Counter(_reset(model, np.random.default_rng(0).random((3000, model.size))))
    model.env.reset(0)
    expected = Counter(_get_entries(model.env))
    schedules = list(expected | resampled)
    table = [[counts[schedule] for schedule in schedules] for counts in (expected, resampled)]
    assert len(schedules) > 30
    assert stats.chi2_contingency(table).pvalue > 0.01


def test_extreme_disturbance_gives_one_route_all_its_aircraft():
    model = _create_model(1, scenario="cross", aircraft=10, entry_gaps=[1, 100])
    disturbance = np.where(np.arange(model.size) <= model.size // 2, 0.0, 0.99)
    assert _reset(model, disturbance[None])[0] == ((0, 0), (1, 0), *((0, step) for step in range(1, 9)))


def test_proposals_are_symmetric():
    model = _create_model(1, scenario="cross", aircraft=5)
    rng = np.random.default_rng(0)
    disturbances = rng.random((200_000, model.size))
    proposals = model.propose(disturbances, rng)
    states, next_states = ((rows[:, 1:5] * 3).astype(int) @ 3 ** np.arange(4) for rows in (disturbances, proposals))
    counts = np.zeros((81, 81))
    np.add.at(counts, (states, next_states), 1)
    assert np.trace(counts) < 0.7 * counts.sum()
    assert np.all(np.abs(counts - counts.T) <= 4.5 * np.sqrt(counts + counts.T))


@pytest.mark.parametrize("settings", [{"scenario": "B", "step_s": 0.7}, {"scenario": "random"}])
def test_build_scenario_repeats_the_episode(settings):
    model = _create_model(2, aircraft=9, entry_gaps=[3, 7], **settings)
    disturbances = np.random.default_rng(1).random((2, model.size))
    included = np.tile(np.arange(9) != 1, (2, 1))
    model.reset(disturbances, included)
    replay = model.env.task.with_settings(scenario=model.build_scenario(disturbances[1], included[1])).batch()
    replay.reset(5)
    for _ in range(40):
        observations = model.env.step(np.full((2, 9), 2)).observations[1, :8]
        np.testing.assert_allclose(replay.step(np.full((1, 8), 2)).observations[0], observations, atol=1e-6)


def test_sweeps_are_valid_with_wind_and_a_required_speed_range():
    scenario = Task("sector").get_spec().task.settings["scenario"]
    model = _create_model(
        1, scenario=scenario | {"wind": {"from_deg": 270, "speed_kt": 30}, "cas_range_kt": [200, 400]}
    )
    settings_by_sweep = {
        sweep.name: [model.env.task.with_settings(**point).get_spec().settings for point in sweep.points.values()]
        for sweep in model.list_sweeps()
    }
    assert [settings.scenario.wind[0].speed_kt for settings in settings_by_sweep["wind"]] == [30, 45, 60]
    max_speeds_kt = [settings.get_conditions().max_cas_kt for settings in settings_by_sweep["speed range"]]
    assert max_speeds_kt == pytest.approx([440, 430, 420, 410], abs=1)


def test_reset_takes_arrivals_for_each_sub_environment():
    env = Task("sector", {"aircraft": 3}).batch(2)
    step = env.reset(options={"arrivals": [[[2, 0], [0, 0], [1, 9]], [[1, 4]]]})
    assert step.active.tolist() == [[True, True, False], [True, False, False]]
    assert [aircraft.route for index in range(2) for aircraft in env.aircraft(index).values()] == [0, 2, 1]
    with pytest.raises(CavokError, match=r"has 1 lists .* num_envs is 2"):
        env.reset(options={"arrivals": [[[0, 0]]]})
