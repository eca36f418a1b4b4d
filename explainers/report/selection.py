"""Selection of the episodes, steps and events that a report replays."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from cavok.errors import CavokError
from cavok.policy.base import Policy
from cavok.trace.file import Episode, Trace
from cavok.utils.validation import validate_int
from explainers.audit.post_mortem import analyze_failure
from explainers.viewer import Event, Replay
from explainers.viewer.episode_view import EpisodeView
from explainers.viewer.events import find_encounters, find_incidents

MAX_REPLAY_EPISODES = 50
_DEFAULT_REPLAY_EPISODES = 2
_MIN_EVENT_COUNT = 3
_MAX_ENCOUNTERS_PER_EPISODE = 6
_STEPS_BEFORE_FAILURE = 60
_STEPS_AFTER_FAILURE = 10
_MAX_POST_MORTEMS = 4
_POST_MORTEM_BRANCHES = 128
_MIN_BATCH_SIZE_FOR_BRANCHES = 100
"""An environment that cannot batch this many episodes is too slow for alternative actions to be tried."""


def create_requested_event(argument: str) -> Event:
    """Create the event for a decision that the user requested.

    Args:
        argument: A value of `--at`: `EPISODE:STEP:AGENT`.

    Returns:
        The event.

    Raises:
        CavokError: If `argument` is malformed.
    """
    match argument.split(":", 2):
        case [episode, step, agent] if episode.isdecimal() and step.isdecimal():
            return Event("chosen", "Asked for", int(episode), agent, int(step), int(step))
    raise CavokError(f"--at takes EPISODE:STEP:AGENT, with the agent's full name, not {argument!r}.")


def select_replay_episodes(
    requested_indices: Sequence[int] = (), count: int | None = None, trace: Trace | None = None
) -> list[int]:
    """Select the episodes that a report replays in full.

    Args:
        requested_indices: Episodes to include.
        count: The number of leading episodes to include. By default there are none if an episode is requested, and
            otherwise all of `trace`, or two without a trace.
        trace: The recorded episodes, if they exist already.

    Returns:
        The episode indices in ascending order.

    Raises:
        CavokError: If an index is negative, or there would be more than `MAX_REPLAY_EPISODES`.
    """
    episode_indices = {validate_int("An episode", index, 0) for index in requested_indices}
    if count is not None:
        validate_int("episodes", count, 1, MAX_REPLAY_EPISODES)
        episode_indices.update(range(count) if trace is None else trace.episode_indices[:count])
    elif not requested_indices:
        episode_indices.update(range(_DEFAULT_REPLAY_EPISODES) if trace is None else trace.episode_indices)
    if len(episode_indices) > MAX_REPLAY_EPISODES:
        raise CavokError(
            f"A report replays at most {MAX_REPLAY_EPISODES} episodes, not {len(episode_indices)}. "
            "Select fewer with --episodes, --replay or --at."
        )
    return sorted(episode_indices)


def add_episodes(
    replay: Replay,
    policy: Policy,
    episodes: Sequence[Episode],
    failing_episodes: Sequence[Episode],
    requested_events: Sequence[Event],
) -> None:
    """Add episodes to a replay, and list their events in order of severity.

    Args:
        replay: An empty replay of `policy`.
        policy: The policy that acted in the episodes.
        episodes: The episodes to replay in full.
        failing_episodes: Further episodes, of which only the steps around the failures are replayed.
        requested_events: Events in `episodes`, which are listed first.

    Raises:
        CavokError: If the policy did not make a recorded decision.
    """
    views = {episode.index: replay.add_episode(episode) for episode in episodes}
    incidents = [event for view in views.values() for event in find_incidents(view, range(len(view.episode)))]
    for episode in failing_episodes:
        events = find_incidents(EpisodeView(policy, episode), range(len(episode)))
        steps = _select_failure_steps(events, len(episode))
        label = f"Episode {episode.index}{', part' if len(steps) < len(episode) else ''}"
        views[episode.index] = replay.add_episode(episode, label=label, steps=steps)
        incidents += [event for event in events if event.step in steps and event.decided in steps]
    for event in requested_events:
        replay.add_event(views[event.episode], event)
    for rank, event in enumerate(sorted(incidents, key=lambda event: event.severity_key)):
        view = views[event.episode]
        has_post_mortem = event.kind == "failure" and rank < _MAX_POST_MORTEMS
        replay.add_event(view, _add_post_mortem(policy, view, event) if has_post_mortem else event)
    encounters = _find_nearest_encounters([views[episode.index] for episode in episodes])
    for event in islice(encounters, max(_MIN_EVENT_COUNT - len(incidents), 0)):
        replay.add_event(views[event.episode], event)


def _select_failure_steps(events: Sequence[Event], step_count: int) -> range:
    """Return the steps from before the first failure among an episode's `events` to after the last."""
    failures = [event for event in events if event.kind == "failure"]
    first_step = min((min(event.decided, event.step - _STEPS_BEFORE_FAILURE) for event in failures), default=0)
    last_step = max((event.step + _STEPS_AFTER_FAILURE for event in failures), default=step_count)
    return range(step_count)[max(first_step, 0) : last_step + 1]


def _add_post_mortem(policy: Policy, view: EpisodeView, event: Event) -> Event:
    """Return a failure with its post-mortem, and with the decision that the post-mortem blames."""
    first_step = max(event.step - _STEPS_BEFORE_FAILURE, 0)
    post_mortem = analyze_failure(
        policy,
        view.episode.get_snapshot(first_step),
        first_step=first_step,
        agent=event.agent,
        max_branches=_POST_MORTEM_BRANCHES if view.env.get_max_batch_size() >= _MIN_BATCH_SIZE_FOR_BRANCHES else 0,
    )
    if post_mortem is None:
        return event
    if post_mortem.decision is not None and post_mortem.decision[1] <= event.step:
        event = event.with_decision(*post_mortem.decision)
    return replace(event, note=post_mortem.sentence())


def _find_nearest_encounters(views: Sequence[EpisodeView]) -> Iterator[Event]:
    """Yield the nearest encounters, with those that an advisory was about first."""
    encounters = [
        event
        for view in views[:_MIN_EVENT_COUNT]
        for event in islice(find_encounters(view, range(len(view.episode))), _MAX_ENCOUNTERS_PER_EPISODE)
    ]
    yield from sorted(encounters, key=lambda event: (event.decided == event.step, event.severity_key))
