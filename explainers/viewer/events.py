"""The failures, close calls and encounters of an episode, each with the decision that explains it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from cavok.env.scene import Marker
from explainers.viewer.episode_view import EpisodeView

_MAX_TESTED_MANEUVERS = 16
_MANEUVER_TEST_INTERVAL = 4
"""The causes of a maneuver are computed at its first step, and then at this interval."""
_FAILURE_LOOKBACK_STEPS = 10
_CLEARANCE_TOLERANCE = 1e-5
_DISTANCE_TOLERANCE = 0.4

EventKind = Literal["chosen", "failure", "close call", "encounter"]
"""In order of priority. A "chosen" event is one that the user requested."""


@dataclass(frozen=True)
class Event:
    """An occurrence in an episode, and the decision that led to it.

    Attributes:
        kind: The category.
        title: The label in the viewer.
        episode: The episode index.
        agent: The agent whose decision is explained.
        step: The step at which the event occurred.
        decided: The step of the decision that is explained.
        clearance: The clearance at `step`, if it is finite.
        other: The second agent, if the event is between two.
        note: Sentences to show with the event, such as a post-mortem.
        subject: The agent to which the event happened, if that is not `agent`.
    """

    kind: EventKind
    title: str
    episode: int
    agent: str
    step: int
    decided: int
    clearance: float | None = None
    other: str | None = None
    note: str = ""
    subject: str | None = None

    @property
    def parties(self) -> list[str]:
        """The one or two agents to which the event happened."""
        return [agent for agent in (self.subject or self.agent, self.other) if agent is not None]

    @property
    def severity_key(self) -> tuple[int, float]:
        """A key that sorts by kind, and then by ascending clearance."""
        return get_args(EventKind).index(self.kind), math.inf if self.clearance is None else self.clearance

    def with_decision(self, agent: str, step: int) -> Event:
        """Return this event, explained by another decision.

        Args:
            agent: The agent that decided. It need not be one of `parties`.
            step: The step of the decision.
        """
        subject, *others = sorted(self.parties, key=lambda party: party != agent)
        other = others[0] if others else None
        return replace(self, agent=agent, decided=step, other=other, subject=None if subject == agent else subject)


class _Candidate(NamedTuple):
    """One agent's side of an event, and the steps that it lasts."""

    event: Event
    first_step: int
    last_step: int


def serialize_event(event: Event, view: EpisodeView) -> dict[str, Any]:
    """Serialize an event.

    Args:
        event: The event.
        view: Its episode.

    Returns:
        The fields that the viewer's timeline and event list show.
    """
    return {
        "kind": event.kind,
        "title": event.title,
        "step": event.step,
        "decided": event.decided,
        "agent_id": view.agent_ids[event.agent],
        "parties": event.parties,
        "note": event.note,
    }


def find_incidents(view: EpisodeView, steps: range) -> list[Event]:
    """Find every failure and close call. One between two agents is listed once.

    Args:
        view: The episode.
        steps: The steps in which the events and their decisions must lie.

    Returns:
        The events, most severe first.
    """
    candidates = [candidate for candidate in _find_candidates(view, steps) if candidate.event.kind != "encounter"]
    return list(_complete_events(view, candidates, steps))


def find_encounters(view: EpisodeView, steps: range) -> Iterator[Event]:
    """Find an event for each agent that has no failure or close call.

    Args:
        view: The episode.
        steps: The steps in which the events and their decisions must lie.

    Yields:
        The smallest clearances first. An agent without a finite clearance gets its least frequent action.
    """
    candidates = [candidate for candidate in _find_candidates(view, steps) if candidate.event.kind == "encounter"]
    yield from _complete_events(view, candidates, steps)


def _find_candidates(view: EpisodeView, steps: range) -> Iterator[_Candidate]:
    """Yield one candidate for each run of an agent's steps below the threshold, or else one for all of its steps."""
    episode = view.episode
    rows = np.arange(view.get_rows(steps[0]).start, view.get_rows(steps[-1]).stop)
    rows = rows[np.argsort(episode.agents[rows], kind="stable")]
    agents = episode.agents[rows]
    for agent_rows in np.split(rows, np.flatnonzero(agents[1:] != agents[:-1]) + 1):
        for kind, name, run in _classify_runs(view, agent_rows):
            yield _Candidate(_create_event(view, kind, name, run), *episode.steps[run[[0, -1]]].tolist())


def _classify_runs(view: EpisodeView, rows: np.ndarray) -> list[tuple[EventKind, str, np.ndarray]]:
    """Return the kind, the name and the rows of each event in one agent's consecutive `rows`.

    An agent may continue after a violation, and get its outcome much later. Its failure is therefore at its least
    clearance, and wherever the clearance is negative.
    """
    hazard = view.env.hazard
    if hazard is None:
        return [("encounter", "encounter", rows)]
    clearances = view.episode.clearances
    outcome = view.episode.outcomes[rows[-1]]
    has_failed = outcome in hazard.outcomes
    indices = np.flatnonzero(clearances[rows] < hazard.near_miss_threshold)
    if not len(indices):
        return [("failure", outcome, rows[-1:])] if has_failed else [("encounter", "encounter", rows)]
    runs: list[tuple[EventKind, str, np.ndarray]] = []
    for run in np.split(rows[indices], np.flatnonzero(np.diff(indices) > 1) + 1):
        clearance = clearances[run].min()
        if clearance < 0 or (has_failed and clearance == clearances[rows].min()):
            runs.append(("failure", outcome if has_failed else hazard.outcome, run))
        else:
            runs.append(("close call", "close call", run))
    return runs


def _create_event(view: EpisodeView, kind: EventKind, name: str, rows: np.ndarray) -> Event:
    """Create an event at the least clearance of `rows`, or at their least frequent action if none is finite."""
    episode = view.episode
    hazard = view.env.hazard
    row = rows[episode.clearances[rows].argmin()]
    title = name.replace("_", " ").capitalize()
    clearance = None
    if hazard is not None and math.isfinite(episode.clearances[row]):
        clearance = float(episode.clearances[row])
        title += f", {hazard.clearance.name} {hazard.clearance.format(clearance)}"
    elif kind == "encounter":
        _, first_indices, counts = np.unique(episode.actions[rows], axis=0, return_index=True, return_counts=True)
        row = rows[first_indices[counts.argmin()]]
        title = "A decision"
    step = int(episode.steps[row])
    return Event(kind, title, episode.index, str(episode.agents[row]), step, step, clearance)


def _complete_events(view: EpisodeView, candidates: Iterable[_Candidate], steps: range) -> Iterator[Event]:
    """Add the other agent and the decision to each candidate, and drop the second side of an event between two."""
    accepted: dict[frozenset[str], list[_Candidate]] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.event.severity_key):
        event = replace(candidate.event, other=_find_other_agent(view, candidate.event))
        same_parties = accepted.setdefault(frozenset(event.parties), [])
        if not any(earlier.first_step <= event.step <= earlier.last_step for earlier in same_parties):
            same_parties.append(candidate)
            yield _select_decision(view, event, steps)


def _find_other_agent(view: EpisodeView, event: Event) -> str | None:
    """Return the agent from which the event's clearance is measured, or None if it is from something else.

    That agent has the same clearance, unless it is closer still to a third. It is then found on the map.
    """
    if event.clearance is None:
        return None
    episode = view.episode
    rows = view.get_rows(event.step)
    clearances = dict(zip(episode.agents[rows].tolist(), episode.clearances[rows].tolist(), strict=True))
    del clearances[event.agent]
    distances = _measure_distances(view, event.step, event.agent)
    agents: list[str] = sorted(clearances, key=lambda agent: distances.get(agent, math.inf))
    for agent in agents:
        if math.isclose(clearances[agent], event.clearance, abs_tol=_CLEARANCE_TOLERANCE):
            return agent
    # The clearance is the least during the step, so it can be near the distance at either end.
    later_distances = _measure_distances(view, min(event.step + 1, len(episode) - 1), event.agent)
    for agent in agents:
        distance = min(distances.get(agent, math.inf), later_distances.get(agent, math.inf))
        if clearances[agent] < event.clearance and math.isclose(distance, event.clearance, rel_tol=_DISTANCE_TOLERANCE):
            return agent
    return None


def _measure_distances(view: EpisodeView, step: int, agent: str) -> dict[str, float]:
    """Return the distance on the map from `agent` to each agent, or nothing if `agent` is not on the map."""
    rows = view.get_rows(step)
    agents_by_slot = dict(zip(view.episode.slots[rows].tolist(), view.episode.agents[rows].tolist(), strict=True))
    positions = {
        agents_by_slot[shape.slot]: shape.position
        for shape in view.build_scene(step).shapes
        if isinstance(shape, Marker) and shape.slot in agents_by_slot
    }
    if agent not in positions:
        return {}
    return {name: math.dist(position, positions[agent]) for name, position in positions.items()}


def _select_decision(view: EpisodeView, event: Event, steps: range) -> Event:
    """Select the maneuver of one party that has the other as a cause.

    The step with the fewest causes is preferred, then the first step of a maneuver, and then the latest. If there is
    no such maneuver, the decision is at the event, or shortly before a failure, when the agent could still act.
    """
    episode = view.episode
    rows = np.arange(view.get_rows(steps[0]).start, view.get_rows(event.step).stop)
    rows_by_party = [rows[episode.agents[rows] == agent] for agent in event.parties]
    shared_first_step = max(int(episode.steps[party_rows[0]]) for party_rows in rows_by_party)
    is_continuation_by_row: dict[int, bool] = {}
    for party_rows in rows_by_party if event.other else ():
        party_rows = party_rows[episode.steps[party_rows] >= shared_first_step]
        maneuver_rows = party_rows[view.find_advised_rows(party_rows)]
        indices_in_maneuver = _compute_run_indices(episode.steps[maneuver_rows])
        for row, index in zip(maneuver_rows.tolist(), indices_in_maneuver.tolist(), strict=True):
            if index % _MANEUVER_TEST_INTERVAL == 0:
                is_continuation_by_row[row] = index > 0
    matches = []
    for row in sorted(is_continuation_by_row, reverse=True)[:_MAX_TESTED_MANEUVERS]:
        slot = int(episode.slots[row])
        causes = view.compute_advisories(int(episode.steps[row]), [slot])[slot].causes
        if any(cause.name in event.parties for cause in causes):
            matches.append((len(causes), is_continuation_by_row[row], -row))
            if matches[-1][:2] == (1, False):
                break
    if matches:
        row = -min(matches)[-1]
        return event.with_decision(str(episode.agents[row]), int(episode.steps[row]))
    if event.kind == "failure":
        return replace(event, decided=max(event.step - _FAILURE_LOOKBACK_STEPS, shared_first_step))
    return event


def _compute_run_indices(steps: np.ndarray) -> np.ndarray:
    """Return the index of each of the ascending `steps` within its run of consecutive steps."""
    indices = np.arange(len(steps))
    run_starts = np.maximum.accumulate(np.where(np.diff(steps, prepend=-2) > 1, indices, 0))
    return np.asarray(indices - run_starts)
