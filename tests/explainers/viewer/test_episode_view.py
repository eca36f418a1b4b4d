"""The viewer's data for environments other than the sector."""

import json

import numpy as np
import pytest

import cavok
from cavok.errors import UnsupportedEnvError
from cavok.trace import record_trace
from explainers.viewer import Event, Replay
from explainers.viewer.episode_view import EpisodeView


def balance_pole(observations):
    return (observations[:, 2] + observations[:, 3] > 0).astype(int)


def record_episode(policy, directory):
    return record_trace(policy, directory / "trace.parquet").read_episode(0)


def test_outline_marks_changes_of_action_without_neutral_action(tmp_path):
    policy = cavok.load_policy(balance_pole, "CartPole-v1", max_episode_steps=30)
    episode = record_episode(policy, tmp_path)
    outline = EpisodeView(policy, episode).serialize_outline(range(30))
    assert not outline["has_neutral_action"]
    expected_steps = (np.flatnonzero(np.diff(episode.actions)) + 1).tolist()
    assert [advisory["first_step"] for advisory in outline["advisories"]] == expected_steps


def test_outline_marks_turns_but_not_constant_full_speed(tmp_path):
    policy = cavok.load_policy("velocity-obstacle", "free-flight", action_type="continuous", max_cycles=25)
    episode = record_episode(policy, tmp_path)
    view = EpisodeView(policy, episode)
    marked = [
        (step, view.env.possible_agents[advisory["agent_id"]])
        for advisory in view.serialize_outline(range(25))["advisories"]
        for step in range(advisory["first_step"], advisory["last_step"] + 1)
    ]
    # This baseline commands (0, 1) unless it maneuvers. A control differs if it moves by 5% of its range of 2.
    is_maneuver = (np.abs(episode.actions - (0, 1)) > 0.1).any(1) & (np.abs(episode.actions) > 0.1).any(1)
    assert 0 < is_maneuver.mean() < 0.5
    assert sorted(marked) == sorted(zip(episode.steps[is_maneuver], episode.agents[is_maneuver], strict=True))
    json.dumps(view.serialize_frame(3), allow_nan=False)


def test_replay_renders_environment_without_scene(tmp_path, monkeypatch):
    def raise_unsupported(*arguments):
        raise UnsupportedEnvError("no scene")

    policy = cavok.load_policy("shepherd-a", max_cycles=5)
    monkeypatch.setattr(policy.task.env_class, "scene", raise_unsupported)
    replay = Replay(policy)
    view = replay.add_episode(record_episode(policy, tmp_path), [Event("chosen", "Asked for", 0, "dog_0", 2, 2)])
    assert view.serialize_frame(2)["agents"][0]["sentence"] == replay.explained_events[0][1].sentence()
    assert '"figure_names":["saliency-map"]' in replay.render()


@pytest.mark.parametrize(("steps", "expected"), [(range(4, 6), (2, 5)), (range(-9, 99), (0, 7))])
def test_replay_clip_includes_events_and_stays_in_episode(tmp_path, monkeypatch, steps, expected):
    policy = cavok.load_policy(balance_pole, "CartPole-v1", max_episode_steps=8)
    replay = Replay(policy)
    view = replay.add_episode(
        record_episode(policy, tmp_path), [Event("encounter", "", 0, "agent_0", 4, 2)], steps=steps
    )
    rendered_steps = []
    monkeypatch.setattr(view, "serialize_frame", rendered_steps.append)
    replay.render(figure_event_count=0)
    assert (rendered_steps[0], rendered_steps[-1]) == expected
