"""The audit's report: one HTML file that works offline."""

import logging
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from markupsafe import Markup

from cavok.errors import CavokError
from cavok.trace.file import record_trace
from cavok.utils.yaml_io import format_yaml
from explainers.audit.counterexamples import Counterexample
from explainers.audit.estimation import FailureEstimate, format_probability
from explainers.audit.runner import EpisodeRunner
from explainers.audit.sweeps import SweepResult
from explainers.viewer import Event, Replay
from explainers.web.templating import encode_data_url, load_template

logger = logging.getLogger(__name__)

_STEPS_BEFORE_FAILURE = 60
_STEPS_AFTER_FAILURE = 5


def _render_viewer(runner: EpisodeRunner, counterexamples: Sequence[Counterexample]) -> Markup | None:
    """Render a replay with one event for each counterexample, if all have a post-mortem and a scene."""
    post_mortems = [result.post_mortem for result in counterexamples if result.post_mortem is not None]
    if not counterexamples or len(post_mortems) < len(counterexamples):
        return None
    replay = Replay(runner.policy)
    for number, (counterexample, post_mortem) in enumerate(zip(counterexamples, post_mortems, strict=True), 1):
        runner.log_progress(f"Drawing counterexample {number} of {len(counterexamples)}")
        with TemporaryDirectory() as directory:
            episode = record_trace(runner.policy, Path(directory, "trace.parquet"), counterexample.task).read_episode(0)
        step = post_mortem.failure_step
        agent, *other_agents = post_mortem.agents
        event = Event(
            kind="failure",
            title=f"{number}. {counterexample.group[0].upper()}{counterexample.group[1:]}",
            episode=0,
            agent=agent,
            step=step,
            decided=step,
            clearance=post_mortem.clearance,
            other=next(iter(other_agents), None),
            note=post_mortem.sentence(),
        )
        if post_mortem.decision is not None:
            event = event.with_decision(*post_mortem.decision)
        steps = range(max(step - _STEPS_BEFORE_FAILURE, 0), step + _STEPS_AFTER_FAILURE)
        replay.add_episode(episode, [event], f"Counterexample {number}", steps)
    return replay.render()


def render_page(
    runner: EpisodeRunner,
    estimate: FailureEstimate,
    counterexamples: Sequence[Counterexample],
    sweeps: Sequence[SweepResult],
    content: dict[str, Any],
) -> str:
    """Render the report.

    Args:
        runner: The audit's runner.
        estimate: Its estimate.
        counterexamples: Its counterexamples.
        sweeps: Its sweeps.
        content: The result of `Audit.to_dict`.

    Returns:
        The HTML.
    """
    try:
        viewer = _render_viewer(runner, counterexamples)
    except CavokError as error:
        logger.warning("The report has no replay: %s", error)
        viewer = None
    return load_template("explainers.audit", "audit.html").render(
        audit=content,
        name=runner.policy.source or "policy",
        task=runner.task,
        settings=format_yaml(runner.task.settings),
        hazard=runner.hazard,
        disturbances=runner.model.description,
        agent_count=len(runner.spec.possible_agents),
        estimate=estimate,
        scenarios=[format_yaml(counterexample.scenario) for counterexample in counterexamples],
        sweeps=[(sweep, encode_data_url(sweep.figure())) for sweep in sweeps],
        viewer=viewer,
        format_probability=format_probability,
        version=version("cavok"),
    )
