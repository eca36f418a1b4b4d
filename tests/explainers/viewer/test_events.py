import numpy as np
import pytest

import cavok
from cavok.trace import record_trace
from explainers.advisory import explain
from explainers.viewer import Event
from explainers.viewer.episode_view import EpisodeView
from explainers.viewer.events import find_incidents

CLOSE_CALL_NM = 5


@pytest.fixture(scope="module")
def policy():
    """A network in denser traffic than it was trained for, so that it has close calls."""
    return cavok.load_policy("sector-a", entry_gaps=[10, 15, 20])


@pytest.fixture(scope="module")
def view(policy, tmp_path_factory):
    return EpisodeView(policy, record_trace(policy, tmp_path_factory.mktemp("trace") / "t.parquet").read_episode(0))


@pytest.fixture(scope="module")
def incidents(view):
    return find_incidents(view, range(len(view.episode)))


def get_positions(view, step):
    return {f"aircraft_{shape.label}": shape.position for shape in view.build_scene(step).shapes}


def test_find_incidents_covers_every_close_agent_once(view, incidents):
    episode = view.episode
    assert len(incidents) > 2
    assert {agent for event in incidents for agent in event.parties} == set(
        episode.agents[episode.clearances < CLOSE_CALL_NM]
    )
    assert len({(frozenset(event.parties), event.step) for event in incidents}) == len(incidents)


def test_find_incidents_names_the_aircraft_at_that_distance(view, incidents):
    for event in incidents:
        if event.kind == "close call":
            # The clearance is the least distance during the step, in which both aircraft fly almost straight.
            start, end = (
                np.subtract(*map(get_positions(view, step).get, event.parties)) for step in (event.step, event.step + 1)
            )
            distance_nm = np.linalg.norm(np.linspace(start, end, 50), axis=1).min()
            assert distance_nm == pytest.approx(event.clearance, abs=0.05)


def test_find_incidents_selects_decision_about_the_other_aircraft(policy, view, incidents):
    earlier_decisions = [event for event in incidents if event.kind == "close call" and event.decided < event.step]
    assert earlier_decisions
    for event in earlier_decisions:
        decision = view.episode.get_decision(event.decided, event.agent)
        assert event.other in explain(policy, None, decision).to_dict()["causes"]


def test_find_incidents_dates_failure_at_violation_not_at_outcome(tmp_path):
    policy = cavok.load_policy("direct", "free-flight")
    episode = record_trace(policy, tmp_path / "trace.parquet").read_episode(0)
    events = find_incidents(EpisodeView(policy, episode), range(len(episode)))
    failures = [event for event in events if event.kind == "failure"]
    assert failures
    assert {agent for event in failures for agent in event.parties} == set(
        episode.agents[episode.outcomes == "violation"]
    )
    for event in failures:
        for agent in event.parties:
            assert episode.clearances[(episode.steps == event.step) & (episode.agents == agent)] < 0


@pytest.mark.parametrize(("decider", "expected_parties"), [("a", ["a", "b"]), ("b", ["b", "a"]), ("third", ["a", "b"])])
def test_event_with_decision_keeps_parties(decider, expected_parties):
    event = Event("failure", "Conflict", 0, "a", 9, 9, other="b").with_decision(decider, 4)
    assert (event.agent, event.decided, event.parties) == (decider, 4, expected_parties)
