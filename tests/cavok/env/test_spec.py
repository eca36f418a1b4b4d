"""`Task.get_spec`, against the attributes of a constructed batch."""

import pytest

from cavok import Task
from cavok.syllabus import get_syllabus
from cavok.utils import plugins

ENV_NAMES = [*sorted(plugins.get_entry_points("environments")), "CartPole-v1"]


@pytest.mark.parametrize("env_name", ENV_NAMES)
def test_spec_matches_batch(env_name):
    spec = Task(env_name).get_spec()
    env = Task(env_name).batch()
    for name in ("task", "observation_space", "action_space", "features", "action_names", "possible_agents"):
        assert getattr(spec, name) == getattr(env, name), name
    assert spec.syllabus == get_syllabus(env)
    assert spec.max_batch_size == env.get_max_batch_size()


def test_spec_is_cached():
    assert Task("shepherd").get_spec().features is Task("shepherd", {"dogs": 1}).get_spec().features


def test_spec_task_is_not_shared():
    Task("shepherd").get_spec().task.settings["dogs"] = 3
    assert Task("shepherd").get_spec().task.settings["dogs"] == 1


def test_spec_task_retains_backend():
    assert Task("sector", {"backend": "bluesky"}).get_spec().task.settings["backend"] == "bluesky"


def test_spec_reflects_a_changed_scenario_file(tmp_path):
    path = tmp_path / "scenario.yaml"
    task = Task("sector", {"scenario": str(path)})
    path.write_text("routes: [[[0, 0], [0, 1]]]")
    short_route_spec = task.get_spec()
    path.write_text("routes: [[[0, 0], [0, 2]]]")
    assert task.get_spec().settings != short_route_spec.settings
