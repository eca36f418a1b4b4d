"""The viewer with its data embedded, for pages that work offline."""

import base64
import gzip
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from cavok.drawing.export import encode_figure
from cavok.policy.base import Policy
from cavok.trace.file import Episode
from explainers.advisory import Explanation, explain
from explainers.soft_tree.tree import Tree
from explainers.viewer.details import list_figure_names, serialize_details
from explainers.viewer.episode_view import EpisodeView
from explainers.viewer.events import Event, serialize_event
from explainers.web.templating import load_template

DEFAULT_FIGURE_EVENT_COUNT = 3
_COMPRESSION_LEVEL = 5


class _ReplayedEpisode(NamedTuple):
    view: EpisodeView
    steps: range
    label: str


class _ExplainedEvent(NamedTuple):
    event: Event
    explanation: Explanation
    episode_key: int


def _compress_json(value: Any) -> str:
    """Return JSON as gzip in base64, which is a tenth of the size and cannot be mistaken for markup."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), _COMPRESSION_LEVEL, mtime=0)).decode()


class Replay:
    """Recorded episodes of a policy, with the advisory of every agent at every step.

    In the page, a link to `#event-K` opens the event at index K of `explained_events`.

    Args:
        policy: The policy that acted in the episodes.
        tree: A tree whose path to show at events, if any.
    """

    def __init__(self, policy: Policy, tree: Tree | None = None) -> None:
        self._policy = policy
        self._tree = tree
        self._episodes: list[_ReplayedEpisode] = []
        self._events: list[_ExplainedEvent] = []

    @property
    def explained_events(self) -> list[tuple[Event, Explanation]]:
        """The events with their explanations, in the order of the viewer's list."""
        return [(event, explanation) for event, explanation, _ in self._events]

    def add_episode(
        self, episode: Episode, events: Sequence[Event] = (), label: str | None = None, steps: range | None = None
    ) -> EpisodeView:
        """Add an episode. Episodes may have different scenarios.

        Args:
            episode: The episode.
            events: Its events to list and explain.
            label: Its name in the viewer. By default, "Episode" and its index.
            steps: The consecutive steps to replay, by default all. They are extended to include `events`.

        Returns:
            The episode's view, for `add_event` and for finding events.

        Raises:
            CavokError: If the policy did not make the recorded decision of an event.
        """
        steps = range(len(episode)) if steps is None else steps
        bounds = [steps.start, steps.stop - 1, *(step for event in events for step in (event.decided, event.step))]
        steps = range(len(episode))[max(min(bounds), 0) : max(bounds) + 1]
        view = EpisodeView(self._policy, episode)
        self._episodes.append(_ReplayedEpisode(view, steps, label or f"Episode {episode.index}"))
        for event in events:
            self.add_event(view, event)
        return view

    def add_event(self, view: EpisodeView, event: Event) -> Explanation:
        """Append an event to the viewer's list.

        Args:
            view: A result of `add_episode`.
            event: An event within the replayed steps of that episode.

        Returns:
            The explanation of its decision.

        Raises:
            CavokError: If the policy did not make the recorded decision.
        """
        explanation = explain(self._policy, self._tree, view.get_decision(event.decided, event.agent))
        episode_key = [episode.view for episode in self._episodes].index(view)
        self._events.append(_ExplainedEvent(event, explanation, episode_key))
        return explanation

    def render(self, command: str | None = None, figure_event_count: int = DEFAULT_FIGURE_EVENT_COUNT) -> Markup:
        """Render the viewer. A page that extends `base.html` can hold one.

        Args:
            command: A shell command to which `--at EPISODE:STEP:AGENT` can be appended to get the figures of any
                decision. The viewer shows it where it has no figures.
            figure_event_count: The number of leading events whose figures are embedded, besides the requested ones.

        Returns:
            The viewer's HTML, with its styles, scripts and data.
        """
        episodes = [
            {
                "label": label,
                "data": _compress_json(
                    {"outline": view.serialize_outline(steps), "frames": [view.serialize_frame(step) for step in steps]}
                ),
            }
            for view, steps, label in self._episodes
        ]
        events = []
        figure_event_count += sum(entry.event.kind == "chosen" for entry in self._events)
        for index, (event, explanation, episode_key) in enumerate(self._events):
            figure_names = list_figure_names(explanation) if index < figure_event_count else []
            figures = {name: encode_figure(explanation.figure(name), "svg").decode() for name in figure_names}
            events.append(
                serialize_event(event, self._episodes[episode_key].view)
                | {
                    "episode_key": episode_key,
                    "details": serialize_details(explanation) | {"figure_names": figure_names},
                    "figures": _compress_json(figures),
                }
            )
        replay = {"episodes": episodes, "events": events, "command": command}
        return Markup(load_template("explainers.viewer", "replay.html").render(replay=replay))
