"""The results of a transfer comparison as table rows and as learning curves."""

from dataclasses import asdict
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cavok.drawing.style import SECONDARY_COLOR, TEXT_COLOR, figure_style
from cavok.env.base import Task
from cavok.evaluation.metrics import FAILURE_RATE, evaluate
from cavok.policy.loading import BUILTIN_PREFIX, get_baseline_factories, load_builtin_policy, load_policy
from cavok.utils.statistics import FRACTION, UNBOUNDED, Estimate, Support
from rllib_configs.experiments.transfer_comparison import HYPERPARAMETER_GRID, RunsByMethod

_MAX_COLUMN_COUNT = 4
_MEAN_CURVE_POINT_COUNT = 40
_SEED_COLOR = "#9cc4e0"
_MEAN_COLOR = "#0072b2"


def build_method_rows(runs_by_method: RunsByMethod, task: Task) -> list[dict[str, Any]]:
    """Aggregate each method's runs over the seeds.

    Args:
        runs_by_method: The final runs of a comparison.
        task: The target task.

    Returns:
        One row per method, with its hyperparameters, an estimate of each metric, and its cost.
    """
    return [
        {
            "method": method,
            "setting": HYPERPARAMETER_GRID[runs[0]["setting"]],
            "metrics": {
                name: _aggregate_seeds([run["metrics"].get(name) for run in runs], _get_support(task, name))
                for name in runs[0]["metrics"]
            },
            "most_episodes": max(run["episodes"] for run in runs),
            "steps": float(np.mean([run["steps"] for run in runs])),
            "cpu_seconds": float(np.mean([run["cpu_seconds"] for run in runs])),
        }
        for method, runs in runs_by_method.items()
    ]


def evaluate_baselines(task: Task, sources: list[str], test_episodes: int) -> list[dict[str, Any]]:
    """Evaluate the policies that need no training: the sources, and the environment's scripted baselines.

    Args:
        task: The target task.
        sources: The names or paths of the source policies.
        test_episodes: The number of episodes per policy.

    Returns:
        One row per policy, with its name and an estimate of each metric.
    """
    policies = {name.removeprefix(BUILTIN_PREFIX): load_policy(name, task.env, **task.settings) for name in sources}
    for name in get_baseline_factories(task.env):
        policies.setdefault(name, load_builtin_policy(name, task.env, **task.settings))
    return [
        {"policy": name, "metrics": evaluate(policy, task, episodes=test_episodes).to_dict()["metrics"]}
        for name, policy in policies.items()
    ]


def format_estimate_cell(estimate: dict[str, Any], is_rate: bool) -> str:
    """Format one metric of a row as `mean ± sd [low, high]`.

    Args:
        estimate: Has `mean`, `low`, `high` and optionally `sd`. Values that are None are omitted.
        is_rate: Whether to show the values as percentages.

    Returns:
        The text of the table cell.
    """
    scale = 100 if is_rate else 1
    text, *bounds = Estimate(estimate["mean"], estimate["low"], estimate["high"]).format_numbers(scale, 1)
    if estimate.get("sd") is not None:
        text += f" ± {estimate['sd'] * scale:.1f}"
    return f"{text} [{', '.join(bounds)}]" if bounds else text


def plot_learning_curves(runs_by_method: RunsByMethod, baselines: list[dict[str, Any]], task: Task) -> Figure:
    """Plot each method's learning curves, their mean, the test scores, and the score of the best baseline.

    Args:
        runs_by_method: The final runs of a comparison.
        baselines: The rows of the policies that need no training.
        task: The target task.

    Returns:
        A figure with one panel per method.
    """
    score_name = task.env_class.score_name
    column_count = min(_MAX_COLUMN_COUNT, len(runs_by_method))
    row_count = -(-len(runs_by_method) // column_count)
    best_baseline = max(baselines, key=lambda row: row["metrics"][score_name]["mean"])
    with figure_style():
        figure = Figure(figsize=(0.8 + 2.7 * column_count, 0.9 + 2.3 * row_count), layout="constrained")
        panels = figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False).ravel()
        for axes, (method, runs) in zip(panels, runs_by_method.items(), strict=False):
            handles = _draw_method_panel(axes, runs, score_name, best_baseline["metrics"][score_name]["mean"])
            axes.set_title(method, loc="left", fontsize=9.5)
        for axes in panels[len(runs_by_method) :]:
            axes.remove()
        labels = ["one seed's checks", "their mean", "the policy kept, on unseen episodes", best_baseline["policy"]]
        figure.legend(handles, labels, loc="outside upper center", ncols=min(len(labels), 2 * column_count - 1))
        figure.supxlabel(f"episodes of {task}, the assessment and the checks included", fontsize=9)
        figure.supylabel(score_name, fontsize=9)
    return figure


def _draw_method_panel(axes: Axes, runs: list[dict[str, Any]], score_name: str, baseline_score: float) -> list[Artist]:
    """Plot one method, and return the legend handles of a seed, the mean, the test scores and the baseline."""
    # Each curve has shape (2, evaluations): the episode counts and the scores.
    curves = [np.array(run["curve"]).T for run in runs]
    first_episode = max(curve[0, 0] for curve in curves)
    last_episode = min(curve[0, -1] for curve in curves)
    episodes = np.linspace(first_episode, last_episode, _MEAN_CURVE_POINT_COUNT)
    mean_scores = np.mean([np.interp(episodes, curve[0], curve[1]) for curve in curves], 0)
    seed_lines = axes.plot(*(values for curve in curves for values in curve), color=_SEED_COLOR, linewidth=0.7)
    [mean_line] = axes.plot(episodes, mean_scores, color=_MEAN_COLOR, linewidth=2)
    test_scores = [run["metrics"][score_name] for run in runs]
    test_points = axes.scatter([run["episodes"] for run in runs], test_scores, s=10, color=TEXT_COLOR, zorder=3)
    baseline_line = axes.axhline(baseline_score, color=SECONDARY_COLOR, linestyle="--", linewidth=0.9)
    axes.set_xlim(left=0, auto=None)
    axes.tick_params(labelbottom=True)
    return [seed_lines[0], mean_line, test_points, baseline_line]


def _get_support(task: Task, metric_name: str) -> Support:
    """Return the range of a run's mean of a metric."""
    if metric_name in (FAILURE_RATE, *task.env_class.rate_names):
        return FRACTION
    support = task.get_spec().metric_supports.get(metric_name, UNBOUNDED)
    return Support(support.minimum, support.maximum)


def _aggregate_seeds(values: list[float | None], support: Support) -> dict[str, Any]:
    """Estimate a metric's mean. It is None for a run where it is undefined, such as the duration of no successes."""
    defined_values = np.array([value for value in values if value is not None], float)
    standard_deviation = float(defined_values.std(ddof=1)) if len(defined_values) > 1 else None
    return asdict(Estimate.from_samples(defined_values, support)) | {"sd": standard_deviation, "seeds": values}
