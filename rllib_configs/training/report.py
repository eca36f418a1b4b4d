"""The HTML report of a finished run."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from cavok.policy.file_format import POLICY_FILE_NAME, TREE_FILE_NAME
from cavok.policy.loading import load_policy
from explainers.report.page import REPORT_FILE_NAME, TRACE_FILE_NAME, Report, Section
from explainers.soft_tree.tree import Tree
from rllib_configs.recipe.schema import Recipe
from rllib_configs.training.progress import STEPS_KEY, ResultRow

logger = logging.getLogger(__name__)

_TREE_CURVE_KEYS = {
    f"tree_{name}": f"explainers/soft-tree/{name}" for name in ("rare_recall", "rare_precision", "r_squared")
}


def write_report(
    name: str,
    recipe: Recipe,
    results: Sequence[ResultRow],
    curve_keys: Mapping[str, str],
    sections: list[Section],
    output_directory: Path,
) -> Report:
    """Evaluate a run's policy and tree, and write `report.html`. A run with a tree also gets a trace.

    Args:
        name: The recipe's name.
        recipe: The recipe.
        results: The flattened result of each iteration.
        curve_keys: By title, the key of each learning curve in `results`.
        sections: The sections that callbacks add.
        output_directory: The directory that holds the policy file and receives the report.

    Returns:
        The report.
    """
    logger.info(f"Scoring {recipe.report_episodes:,} unseen episodes and writing the report")
    tree_path = output_directory / TREE_FILE_NAME
    tree = load_policy(tree_path) if tree_path.exists() else None
    report = Report(name, load_policy(output_directory / POLICY_FILE_NAME), tree if isinstance(tree, Tree) else None)
    report.metadata = {
        "algorithm": recipe.run,
        "training seed": str(recipe.config["seed"]),
        "trained for": f"{results[-1][STEPS_KEY]:,.0f} steps in {results[-1]['time_total_s']:.0f} s",
    }
    for title, key in {**curve_keys, **_TREE_CURVE_KEYS}.items():
        points = [(result[STEPS_KEY], result[key]) for result in results if key in result]
        if points:
            report.curves[title] = points
    report.sections = sections
    report.add_scores(recipe.report_episodes)
    if report.tree is not None:
        report.command = shlex.join(["cavok", "explain", str(output_directory)])
        report.record_replay(output_directory / TRACE_FILE_NAME)
    report.write(output_directory / REPORT_FILE_NAME)
    return report
