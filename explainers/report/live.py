"""The live page, which simulates episodes and explains decisions on request.

Each request names its episode and step, so the server holds no position and tabs are independent.
"""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from cavok.drawing.export import encode_figure
from cavok.evaluation.episodes import MAX_EPISODES
from cavok.policy.base import Policy
from cavok.utils.validation import validate_int
from explainers.advisory import Explanation, explain
from explainers.report.live_episode import LiveEpisode
from explainers.soft_tree.tree import Tree
from explainers.viewer.details import serialize_details
from explainers.viewer.episode_view import EpisodeView
from explainers.viewer.events import find_incidents, serialize_event
from explainers.web.server import create_app
from explainers.web.templating import load_template

_MAX_CACHED_EPISODES = 4
_MAX_CACHED_EXPLANATIONS = 32
_SIMULATION_SLICE_S = 0.02
"""Simulation ahead of the page releases the lock at this interval, so that a click does not wait for it."""
_OUTLINE_SLICE_COUNT = 15
_WARM_UP_STEPS = 500


class LiveSession:
    """The episodes of the live page. One that has been evicted is simulated again, with the same result.

    Args:
        policy: The policy, which must have a task.
        tree: A tree whose path to show, if any.
        seed: The seed of the episodes.
    """

    def __init__(self, policy: Policy, tree: Tree | None, seed: int) -> None:
        self._policy = policy
        self._tree = tree
        self._seed = seed
        self._episodes: OrderedDict[int, tuple[LiveEpisode, EpisodeView]] = OrderedDict()
        self._lock = threading.Lock()
        self._get_explanation = lru_cache(maxsize=_MAX_CACHED_EXPLANATIONS)(self._explain_decision)

    def serialize_outline(self, episode_index: int, last_step: int) -> dict[str, Any]:
        """Simulate toward a step for a limited time, and serialize the timeline so far.

        Args:
            episode_index: The episode.
            last_step: The step to reach. The caller repeats the request until it is reached or the episode is complete.

        Returns:
            The result of `EpisodeView.serialize_outline`, with "events", "is_complete" and "is_truncated".
        """
        for _ in range(_OUTLINE_SLICE_COUNT):
            with self._lock:
                episode, view = self._get_episode(episode_index)
                episode.extend(last_step, _SIMULATION_SLICE_S)
        with self._lock:
            steps = range(len(episode))
            events = sorted(find_incidents(view, steps), key=lambda event: event.step)
            return view.serialize_outline(steps) | {
                "events": [serialize_event(event, view) for event in events],
                "is_complete": episode.is_complete,
                "is_truncated": episode.is_truncated,
            }

    def serialize_frame(self, episode_index: int, step: int) -> dict[str, Any]:
        """Return the result of `EpisodeView.serialize_frame`.

        Args:
            episode_index: The episode.
            step: The step index.
        """
        with self._lock:
            return self._get_episode(episode_index, step)[1].serialize_frame(step)

    def serialize_details(self, episode_index: int, step: int, agent_id: int) -> dict[str, Any]:
        """Return the result of `serialize_details` for one decision.

        Args:
            episode_index: The episode.
            step: The step index.
            agent_id: An index into `possible_agents`.
        """
        return self._get_explanation(episode_index, step, agent_id)[1]

    def plot_figure(self, episode_index: int, step: int, agent_id: int, name: str) -> bytes:
        """Plot one figure of a decision as SVG.

        Args:
            episode_index: The episode.
            step: The step index.
            agent_id: An index into `possible_agents`.
            name: The figure's name.
        """
        explanation, _ = self._get_explanation(episode_index, step, agent_id)
        return encode_figure(explanation.figure(name), "svg")

    def warm_up(self) -> None:
        """Answer one request of each kind, so that no click waits for kernels to compile or fonts to load."""
        advisories = self.serialize_outline(0, _WARM_UP_STEPS)["advisories"]
        step = advisories[0]["first_step"] if advisories else 0
        agent_id = next(iter(self.serialize_frame(0, step)["agents"]))
        self.plot_figure(0, step, agent_id, self.serialize_details(0, step, agent_id)["figure_names"][0])

    def _get_episode(self, episode_index: int, step: int = 0) -> tuple[LiveEpisode, EpisodeView]:
        """Return an episode that has been simulated as far as `step`, or to its end. The caller holds the lock."""
        if episode_index not in self._episodes:
            validate_int("The episode index", episode_index, 0, MAX_EPISODES - 1)
            if len(self._episodes) == _MAX_CACHED_EPISODES:
                _, (evicted_episode, _) = self._episodes.popitem(last=False)
                evicted_episode.close()
            episode = LiveEpisode(self._policy, episode_index, self._seed)
            self._episodes[episode_index] = episode, EpisodeView(self._policy, episode)
        self._episodes.move_to_end(episode_index)
        self._episodes[episode_index][0].extend(step)
        return self._episodes[episode_index]

    def _explain_decision(self, episode_index: int, step: int, agent_id: int) -> tuple[Explanation, dict[str, Any]]:
        # The details make every call of the policy, so the figures can be plotted without the lock.
        with self._lock:
            _, view = self._get_episode(episode_index, step)
            agents = view.env.possible_agents
            decision = view.get_decision(step, agents[validate_int("The agent ID", agent_id, 0, len(agents) - 1)])
            explanation = explain(self._policy, self._tree, decision)
            return explanation, serialize_details(explanation)


def create_live_app(title: str, policy: Policy, tree: Tree | None, seed: int = 0) -> Starlette:
    """Create the web application of the live page.

    Args:
        title: The page's title.
        policy: The policy, which must have a task.
        tree: A tree whose path to show, if any.
        seed: The seed of the episodes.

    Returns:
        An application for `serve_app`. Its `state.api_path` is the prefix of the page's requests.
    """
    session = LiveSession(policy, tree, seed)
    session.warm_up()
    # The path is unique to this application, so a page from an earlier one cannot mix the two.
    api_path = f"/api/{secrets.token_hex(8)}"
    template = load_template("explainers.report", "live.html", "explainers.viewer")
    html = template.render(title=title, task=str(policy.task), source=policy.source, seed=seed, api_path=api_path)

    def create_json_route(path: str, serialize: Callable[..., dict[str, Any]]) -> Route:
        return Route(path, lambda request: JSONResponse(serialize(**request.path_params)))

    def get_figure(request: Request) -> Response:
        return Response(session.plot_figure(**request.path_params), media_type="image/svg+xml")

    api_routes = [
        create_json_route("/outline/{episode_index:int}/{last_step:int}", session.serialize_outline),
        create_json_route("/frame/{episode_index:int}/{step:int}", session.serialize_frame),
        create_json_route("/details/{episode_index:int}/{step:int}/{agent_id:int}", session.serialize_details),
        Route("/figure/{episode_index:int}/{step:int}/{agent_id:int}/{name}", get_figure),
    ]
    app = create_app(
        [
            Route("/", lambda _: HTMLResponse(html)),
            Mount(api_path, routes=api_routes),
            Route("/api/{path:path}", lambda _: PlainTextResponse("The server has restarted. Reload the page.", 410)),
        ]
    )
    app.state.api_path = api_path
    return app
