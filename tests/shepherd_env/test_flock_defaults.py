"""The defaults that depend on the number of sheep."""

import pytest

import cavok
from cavok import Task


def get_distances_m(task):
    settings = task.get_spec().settings
    return settings.flock_radius_m, settings.dog_range_m


@pytest.mark.slow
@pytest.mark.parametrize("source", ["west-then-south", "shepherd-a"])
def test_defaults_allow_driving_120_sheep(source):
    assert cavok.evaluate(cavok.load_policy(source, sheep=120), episodes=10).metrics["success"].mean >= 0.9


@pytest.mark.parametrize(("sheep", "radius_m"), [(8, 2.0), (30, 4.82745)])
def test_defaults_match_paper_up_to_30_sheep(sheep, radius_m):
    assert get_distances_m(Task("shepherd", {"sheep": sheep})) == pytest.approx((radius_m, 14), abs=1e-5)


def test_defaults_double_the_radius_for_four_times_the_sheep():
    assert get_distances_m(Task("shepherd", {"sheep": 120})) == pytest.approx((9.655, 18.827), abs=0.01)


def test_defaults_limit_the_radius_of_a_large_flock():
    assert get_distances_m(Task("shepherd", {"sheep": 10_000})) == pytest.approx((18, 27.17))


def test_released_task_keeps_its_distances():
    task = Task("shepherd", {"sheep": 125, "collected_radius_m": None, "dog_range_m": 14.0})
    assert get_distances_m(task.with_settings(scenario="B", sheep=125)) == pytest.approx((12.5, 14))


def test_changed_sheep_count_recomputes_stored_defaults():
    stored_task = Task("shepherd", {"sheep": 120}).get_spec().task
    assert stored_task.with_settings(sheep=30).get_spec().task == Task("shepherd").get_spec().task


def test_changed_sheep_count_keeps_custom_distances():
    stored_task = Task("shepherd", {"collected_radius_m": 7}).get_spec().task
    assert get_distances_m(stored_task.with_settings(sheep=120, dog_range_m=14)) == (7, 14)
