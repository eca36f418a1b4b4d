"""Sweeps: the failure probability in more demanding variations of a task."""

import logging
from dataclasses import asdict, dataclass
from typing import Any

from matplotlib.figure import Figure

from cavok.drawing.style import SECONDARY_COLOR, TEXT_COLOR, figure_style
from cavok.errors import CavokError
from cavok.utils.statistics import Estimate
from explainers.audit.estimation import FailureEstimate, format_probability, run_estimation
from explainers.audit.runner import EpisodeRunner

logger = logging.getLogger(__name__)

_WORSE_COLOR = "#b5321a"


@dataclass(frozen=True)
class SweepPoint:
    """One variation of the task.

    Attributes:
        label: Its name.
        settings: Its overrides of the task's settings.
        episodes: The number of episodes.
        failure_probability: The estimate.
        is_worse: Whether its interval lies wholly above that of the audited task.
    """

    label: str
    settings: dict[str, Any]
    episodes: int
    failure_probability: Estimate
    is_worse: bool


@dataclass(frozen=True)
class SweepResult:
    """The failure probability along one `Sweep`.

    Attributes:
        name: The quantity that varies.
        points: The variations, from mild to demanding.
    """

    name: str
    points: list[SweepPoint]

    def sentence(self) -> str:
        """Return where the policy first fails more often than in the audited task."""
        point = next((point for point in self.points if point.is_worse), None)
        if point is None:
            return f"{self.name.capitalize()}: no variation is measurably worse, up to {self.points[-1].label}."
        probability = format_probability(point.failure_probability)
        return f"{self.name.capitalize()}: first measurably worse at {point.label}, with probability {probability}."

    def to_dict(self) -> dict[str, Any]:
        """Return the points and the sentence as JSON-serializable values."""
        return asdict(self) | {"sentence": self.sentence()}

    def figure(self) -> Figure:
        """Plot each point's interval on a logarithmic axis. An arrow marks an upper bound without a failure."""
        with figure_style():
            figure = Figure((5.2, 0.9 + 0.36 * len(self.points)), layout="constrained")
            axes = figure.subplots()
            for row, point in enumerate(self.points):
                mean, low, high = (value or 0.0 for value in asdict(point.failure_probability).values())
                color = _WORSE_COLOR if point.is_worse else TEXT_COLOR
                if mean > 0:
                    axes.errorbar(mean, row, xerr=[[mean - low], [high - mean]], fmt="o", color=color, markersize=4)
                elif high > 0:
                    axes.errorbar(high, row, xerr=high / 2, xuplims=True, marker="|", color=SECONDARY_COLOR)
            axes.set_xscale("log")
            # The default labels are TeX, which the figure style does not parse.
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
            axes.set_xlim(min(axes.get_xlim()[0], 0.01), 1.3)
            axes.set_yticks(range(len(self.points)), [point.label for point in self.points])
            axes.set_ylim(len(self.points) - 0.5, -0.5)
            axes.set_xlabel("Probability that an episode fails, with its 95% interval")
            axes.spines[["top", "right"]].set_visible(False)
        return figure


def run_sweeps(runner: EpisodeRunner, estimate: FailureEstimate, episode_count: int, seed: int) -> list[SweepResult]:
    """Run the sweeps of the environment's disturbance model, by Monte Carlo sampling.

    Args:
        runner: The audit's runner.
        estimate: The estimate for the audited task, which also serves a point that does not differ from it.
        episode_count: The maximum number of episodes for each point.
        seed: The seed.
    """
    results = []
    for sweep in runner.model.list_sweeps():
        points = []
        for label, settings in sweep.points.items():
            try:
                point_runner = runner.with_settings(settings)
            except CavokError as error:
                logger.warning("The sweep of %s omits %s: %s", sweep.name, label, error)
                continue
            point_estimate = estimate
            if point_runner.task.find_differences(runner.task):
                runner.log_progress(f"Sweeping {sweep.name}: {label}")
                point_estimate = run_estimation(point_runner, episode_count, seed, "monte-carlo")
            probability = point_estimate.probability
            is_worse = (probability.low or 0.0) > (estimate.probability.high or 0.0)
            points.append(SweepPoint(label, settings, point_estimate.episodes, probability, is_worse))
        if points:
            results.append(SweepResult(sweep.name, points))
    return results
