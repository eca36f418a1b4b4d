"""The offline report: one self-contained HTML file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import cavok
from cavok.drawing.style import ROLE_STYLES, SECONDARY_COLOR, figure_style
from cavok.evaluation.metrics import FAILURE_RATE, Evaluation, count_distinct_episodes, evaluate
from cavok.experience import collect_decisions
from cavok.policy.base import Policy
from cavok.policy.conversion import get_task
from cavok.policy.loading import BUILTIN_PREFIX, get_baseline_factories, load_policy
from cavok.trace.file import Trace, record_trace
from cavok.utils.output_files import write_text_atomically
from explainers.advisory import Explanation
from explainers.report.selection import add_episodes, select_replay_episodes
from explainers.soft_tree.distillation import MAX_FIDELITY_EPISODES
from explainers.soft_tree.fidelity import Fidelity, RegressionFidelity, measure_fidelity
from explainers.soft_tree.provenance import get_provenance
from explainers.soft_tree.tree import Tree
from explainers.viewer import Event, Replay
from explainers.viewer.replay import DEFAULT_FIGURE_EVENT_COUNT
from explainers.web.templating import encode_data_url, load_template

REPORT_FILE_NAME = "report.html"
TRACE_FILE_NAME = "trace.parquet"
_MAX_ADDED_FAILING_EPISODES = 3
_MIN_POINTS_WITHOUT_MARKERS = 20


@dataclass(frozen=True)
class Section:
    """A part of a report that another explainer supplies.

    Attributes:
        title: The heading.
        text: One paragraph.
        figures: The figures by caption.
    """

    title: str
    text: str
    figures: dict[str, Figure] = field(default_factory=dict)


@dataclass
class Report:
    """An HTML report. Set its attributes and call the `add_` methods, then call `write`. Empty parts are omitted.

    Attributes:
        title: The page's title.
        policy: The policy that is explained. It must have a task.
        tree: A tree to show, if any.
        seed: The seed of the evaluation episodes.
        command: The `cavok explain` command for this policy and task, to which the page adds options.
        metadata: Names and values to show under the title.
        scores: The evaluations by row label, from `add_scores`.
        fidelity: The agreement of the tree with the policy, from `add_scores`.
        curves: By metric name, the learning curve as pairs of environment steps and value.
        sections: The parts that other explainers supply.
    """

    title: str
    policy: Policy
    tree: Tree | None = None
    seed: int = 0
    command: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    scores: dict[str, Evaluation] = field(default_factory=dict)
    fidelity: Fidelity | RegressionFidelity | None = None
    curves: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    _replay: Replay | None = None
    _replayed_episodes: list[int] = field(default_factory=list)

    @property
    def failing_episodes(self) -> list[int]:
        """The indices of the episodes of `add_scores` in which the policy failed."""
        per_episode = self.scores["policy"].per_episode if self.scores else {}
        return np.flatnonzero(per_episode.get(FAILURE_RATE, [])).tolist()

    @property
    def tree_warning(self) -> str | None:
        """The sentence to show with a tree that was not distilled from this policy, or None."""
        return None if self.tree is None else get_provenance(self.tree, self.policy.unshielded).warning

    def add_scores(self, episodes: int) -> None:
        """Evaluate the policy, the tree and the baselines on the same episodes, and measure the tree's fidelity.

        Args:
            episodes: The number of episodes.
        """
        task = get_task(self.policy)
        teacher = self.policy.unshielded
        policies: dict[str, Policy] = {"policy": self.policy}
        if teacher is not self.policy:
            policies["without the shield"] = teacher
        if self.tree is not None and self.tree is not teacher:
            policies[f"{'the given' if self.tree_warning else 'its'} tree (depth {self.tree.depth})"] = self.tree
            episode_count = count_distinct_episodes(teacher, task, min(episodes, MAX_FIDELITY_EPISODES))
            decisions = collect_decisions(teacher, task, episode_count, self.seed)
            self.fidelity = measure_fidelity(self.tree, decisions.observations, decisions.actions)
        policies |= {name: load_policy(f"{BUILTIN_PREFIX}{name}", task) for name in get_baseline_factories(task.env)}
        self.scores = {
            name: evaluate(policy, task, episodes=episodes, seed=self.seed) for name, policy in policies.items()
        }

    def record_replay(
        self, trace_path: Path, episode_indices: Sequence[int] | None = None
    ) -> list[tuple[Event, Explanation]]:
        """Record episodes, and add their replay. Call `add_scores` first, so that the replay includes its failures.

        Args:
            trace_path: The trace file to write.
            episode_indices: The episodes to replay in full. By default, the first two.

        Returns:
            The events and their explanations.
        """
        episode_indices = episode_indices or select_replay_episodes()
        failing_indices = [index for index in self.failing_episodes if index not in episode_indices]
        failing_indices = failing_indices[:_MAX_ADDED_FAILING_EPISODES]
        trace = record_trace(self.policy, trace_path, episodes=[*episode_indices, *failing_indices], seed=self.seed)
        return self.add_replay(trace, episode_indices, failing_indices=failing_indices)

    def add_replay(
        self,
        trace: Trace,
        episode_indices: Sequence[int],
        requested_events: Sequence[Event] = (),
        failing_indices: Sequence[int] = (),
    ) -> list[tuple[Event, Explanation]]:
        """Add a replay of recorded episodes, and explain their events.

        Args:
            trace: A recording of the policy.
            episode_indices: The episodes to replay in full.
            requested_events: Additional events in these episodes.
            failing_indices: Further episodes, of which only the steps around the failures are replayed.

        Returns:
            The events and their explanations, with the requested ones first.

        Raises:
            CavokError: If the policy did not make a recorded decision.
        """
        self._replay = Replay(self.policy, self.tree)
        self._replayed_episodes = [*episode_indices, *failing_indices] if trace.seed == self.seed else []
        episodes = list(map(trace.read_episode, episode_indices))
        add_episodes(
            self._replay, self.policy, episodes, list(map(trace.read_episode, failing_indices)), requested_events
        )
        return self._replay.explained_events

    def write(self, path: Path, figure_event_count: int = DEFAULT_FIGURE_EVENT_COUNT) -> None:
        """Render the report and write it atomically.

        Args:
            path: The HTML file.
            figure_event_count: See `Replay.render`.
        """
        html = load_template("explainers.report", "report.html").render(
            report=self,
            task=str(self.policy.task),
            headline_metrics=(get_task(self.policy).get_spec().score_name, FAILURE_RATE),
            version=cavok.__version__,
            curves_url=encode_data_url(_plot_learning_curves(self.curves)) if self.curves else None,
            viewer=None if self._replay is None else self._replay.render(self.command, figure_event_count),
            replayed_episodes=self._replayed_episodes,
            encode_data_url=encode_data_url,
        )
        write_text_atomically(path, html)


def _plot_learning_curves(curves: dict[str, list[tuple[float, float]]]) -> Figure:
    with figure_style():
        figure = Figure(figsize=(2.6 * len(curves), 2.3), layout="constrained")
        for subplot_index, (name, points) in enumerate(curves.items(), 1):
            axes = figure.add_subplot(1, len(curves), subplot_index)
            marker = "." if len(points) < _MIN_POINTS_WITHOUT_MARKERS else ""
            axes.plot(*zip(*points, strict=True), color=ROLE_STYLES["other"]["color"], marker=marker)
            axes.set(title=name.replace("_", " "), xlabel="environment steps")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", color=SECONDARY_COLOR, alpha=0.15)
    return figure
