"""The result of `measure_contributions`."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from cavok.env.base import Task
from cavok.evaluation.metrics import Evaluation
from explainers.audit.comparison.paired import PairedDifference

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ALL_AGENTS = "all agents"
_MAX_SENTENCE_AGENTS = 5
_NO_PAIRS = "no episode in which both teams have this metric"


def _describe_difference(difference: PairedDifference) -> str:
    return f"has {_NO_PAIRS}" if difference.mean is None else f"contributes {difference}"


@dataclass(frozen=True)
class Contribution:
    """The effect of replacing one or more agents.

    Attributes:
        differences: By metric name, the complete team's value minus the value with the replacement. A metric that
            does not apply to every episode is compared in the episodes in which both teams have it.
        replaced: The evaluation of the team with the replacement.
    """

    differences: dict[str, PairedDifference]
    replaced: Evaluation

    def to_dict(self) -> dict[str, Any]:
        """Return the differences and the replaced team's metrics as JSON-serializable values."""
        return {
            "contribution": {name: asdict(difference) for name, difference in self.differences.items()},
            "replaced": self.replaced.to_dict()["metrics"],
        }


@dataclass(frozen=True)
class Contributions:
    """Each agent's contribution to the team's result.

    Attributes:
        task: The environment and its settings.
        seed: The seed of the episodes.
        replacement: A description of what a replaced agent does.
        metric: The metric of `sentence` and `figure`.
        team: The evaluation of the complete team.
        agents: By agent name, the effect of replacing that agent alone.
        total: The effect of replacing all agents. It exceeds the sum of `agents` if they can cover for each other,
            and is below it if they depend on each other.
    """

    task: Task
    seed: int
    replacement: str
    metric: str
    team: Evaluation
    agents: dict[str, Contribution]
    total: Contribution

    def list_rows(self) -> list[tuple[str, Contribution]]:
        """List the label and the contribution of each agent, and then of all agents."""
        return [*self.agents.items(), (ALL_AGENTS, self.total)]

    def to_dict(self) -> dict[str, Any]:
        """Return the task, the team's metrics and the contributions as JSON-serializable values."""
        return {
            "task": asdict(self.task),
            "seed": self.seed,
            "episodes": max(self.team.episodes, self.total.replaced.episodes),
            "replacement": self.replacement,
            "team": self.team.to_dict()["metrics"],
            "agents": {name: contribution.to_dict() for name, contribution in self.agents.items()},
            "total": self.total.to_dict(),
        }

    def sentence(self) -> str:
        """Describe the contributions to `metric`, the largest in magnitude first."""
        differences = {name: contribution.differences[self.metric] for name, contribution in self.agents.items()}
        names = sorted(differences, key=lambda name: -abs(differences[name].mean or 0))
        clauses = [f"{name} {_describe_difference(differences[name])}" for name in names[:_MAX_SENTENCE_AGENTS]]
        if len(names) > len(clauses):
            clauses.append(f"the other {len(names) - len(clauses)} are smaller in magnitude")
        return (
            f"The team's mean {self.metric} is {self.team.metrics[self.metric]}. Relative to {self.replacement}, "
            f"{'; '.join(clauses)}. The team as a whole {_describe_difference(self.total.differences[self.metric])}."
        )

    def figure(self) -> "Figure":
        """Plot the contributions to `metric` with their 95% confidence intervals."""
        from matplotlib.figure import Figure

        from cavok.drawing.style import BORDER_COLOR, ROLE_STYLES, TEXT_COLOR, figure_style

        rows = self.list_rows()
        with figure_style():
            figure = Figure(figsize=(7.0, 1.2 + 0.3 * len(rows)), layout="constrained")
            axes = figure.add_subplot()
            for index, (_, contribution) in enumerate(rows):
                difference = contribution.differences[self.metric]
                color = BORDER_COLOR if contribution is self.total else ROLE_STYLES["focus"]["color"]
                axes.barh(index, difference.mean or 0, 0.6, color=color)
                if difference.mean is None:
                    axes.text(0.5, index, _NO_PAIRS, transform=axes.get_yaxis_transform(), ha="center", va="center")
                elif difference.low is not None and difference.high is not None:
                    axes.plot([difference.low, difference.high], [index, index], color=TEXT_COLOR, marker="|")
            axes.axvline(0, color=TEXT_COLOR, linewidth=0.8)
            axes.set_yticks(range(len(rows)), [label for label, _ in rows])
            axes.set_ylim(len(rows) - 0.5, -0.5)
            axes.set_xlabel(f"{self.metric} of the team, minus that with the agent replaced")
            axes.set_title(f"Contributions relative to {self.replacement}", loc="left", fontsize=9, weight="bold")
            axes.spines[["top", "right"]].set_visible(False)
        return figure
