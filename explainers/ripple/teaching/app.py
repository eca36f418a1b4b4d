"""The web application of `cavok teach`: one page, and a JSON endpoint for each operation of a session."""

import threading
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from cavok.errors import CavokError
from cavok.utils.settings import Settings
from explainers.ripple.figures import plot_knowledge_base
from explainers.ripple.teaching.serialization import serialize_config, serialize_preview, serialize_state
from explainers.ripple.teaching.session import TeachingSession
from explainers.web.server import create_app
from explainers.web.templating import encode_data_url, load_template


class TeachRequest(Settings):
    """The body of a request. Each endpoint reads only the fields that it needs.

    Attributes:
        agent: The selected agent.
        displayed_frame: The episode index and step index that the page was showing.
        steps: The number of steps to run.
        manual_actions: The user's action index for each control, if the user controls `agent`.
        step_index: The step to seek to.
        control: The selected control.
        conditions: The conditions of a new rule.
        conclusion: The conclusion of a new rule.
        recordings: The recordings to learn from.
        method: The learning algorithm.
        source: The stage to copy from.
        target: The stage to copy to.
        include_rules: Whether to copy rules as well as priority lists.
        change_id: The change that the page showed as the next to undo or redo.
    """

    agent: str | None = None
    displayed_frame: tuple[int, int] | None = None
    steps: int = 1
    manual_actions: list[int] | None = None
    step_index: int = 0
    control: str | None = None
    conditions: tuple[Any, ...] = ()
    conclusion: str | None = None
    recordings: tuple[str, ...] = ()
    method: str = "gain"
    source: str = ""
    target: str = ""
    include_rules: bool = True
    change_id: str | None = None


def create_teaching_app(title: str, session: TeachingSession) -> Starlette:
    """Create the web application of a session.

    Args:
        title: The page's title.
        session: The session, which must not be used concurrently by other code.

    Returns:
        An application that accepts requests only from its own page on this machine.
    """
    template = load_template("explainers.ripple.teaching", "teach.html")
    page = template.render(title=title, task=str(session.policy.task), config=serialize_config(session))
    lock = threading.Lock()

    def create_endpoint(name: str) -> Callable[[Request], Awaitable[Response]]:
        def process_request(request: TeachRequest) -> Response:
            with lock:
                if name in _QUERIES:
                    return JSONResponse(_QUERIES[name](session, request))
                message = _COMMANDS[name](session, request)
                return JSONResponse({"message": message, **serialize_state(session, request.agent)})

        async def handle_request(http_request: Request) -> Response:
            try:
                content = await http_request.json()
            except ValueError, RecursionError:
                raise CavokError("The request body is not valid JSON.") from None
            return await run_in_threadpool(process_request, TeachRequest.parse(content))

        return handle_request

    endpoints = [Route(f"/{name}", create_endpoint(name), methods=["POST"]) for name in (*_COMMANDS, *_QUERIES)]
    return create_app([Route("/", lambda _: HTMLResponse(page)), *endpoints])


def _check_frame_is_current(session: TeachingSession, request: TeachRequest) -> None:
    if request.displayed_frame != (session.timeline.episode_index, session.timeline.step_index):
        raise CavokError("Another tab has changed the current step, so the displayed case is stale. Reload the page.")


def _step_once(session: TeachingSession, request: TeachRequest) -> None:
    session.advance(1, request.agent, request.manual_actions)
    session.pause(is_interruption=False)


def _add_rule(session: TeachingSession, request: TeachRequest) -> None:
    _check_frame_is_current(session, request)
    session.add_rule(str(request.agent), request.control, request.conditions, request.conclusion)


def _copy_stage(session: TeachingSession, request: TeachRequest) -> None:
    session.copy_stage(request.source, request.target, request.control, request.include_rules)


def _preview_rule(session: TeachingSession, request: TeachRequest) -> dict[str, Any]:
    try:
        _check_frame_is_current(session, request)
        rules = session.preview_rule(str(request.agent), request.control, request.conditions, request.conclusion)
    except CavokError as error:
        return {"error": str(error)}
    return serialize_preview(session, rules)


def _plot_tree(session: TeachingSession, request: TeachRequest) -> dict[str, Any]:
    rules = session.policy.rules
    trace = rules.trace(session.timeline.current_frame.get_case(str(request.agent)), request.control)
    key = rules.schema.get_stage_index(trace.stage), rules.schema.get_control_index(trace.control)
    held_rules = {rule.number for rule, held in trace.tried if held}
    return {"image": encode_data_url(plot_knowledge_base(rules, key, held_rules))}


_COMMANDS: dict[str, Callable[[TeachingSession, TeachRequest], str | None]] = {
    "pause": lambda session, _: session.pause(),
    "play": lambda session, request: session.advance(request.steps, request.agent, request.manual_actions),
    "step": _step_once,
    "seek": lambda session, request: session.seek(request.step_index),
    "next": lambda session, _: session.start_next_episode(),
    "add": _add_rule,
    "undo": lambda session, request: f"Undone: {session.undo(request.change_id).description}.",
    "redo": lambda session, request: f"Redone: {session.redo(request.change_id).description}.",
    "copy": _copy_stage,
    "learn": lambda session, request: session.learn_from_recordings(request.recordings, request.method).sentence(),
}
"""Endpoints that change the session. The response is its new state, with the handler's result as `message`."""

_QUERIES: dict[str, Callable[[TeachingSession, TeachRequest], dict[str, Any]]] = {
    "preview": _preview_rule,
    "tree": _plot_tree,
}
"""Endpoints that only read the session. The response is the handler's result."""
