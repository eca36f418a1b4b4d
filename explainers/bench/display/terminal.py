"""Benchmark results as terminal tables."""

from cavok.commands.output import print_table
from explainers.bench.display.definitions import LOWER_IS_BETTER, MARK_DEFINITIONS
from explainers.bench.display.formatting import format_interval, format_mean, format_name
from explainers.bench.leaderboard import Leaderboard
from explainers.bench.results import Results


def print_results(results: Results) -> None:
    """Print a table for each task to standard output, and then the meaning of the marks and the skipped tasks.

    Args:
        results: The results to print.
    """
    marks: dict[str, None] = {}
    for board in results.build_leaderboards():
        print(f"{board.task}: {board.description}")
        if board.scored_rows:
            _print_scores(board)
        for row in board.unscored_rows:
            print(f"{row.explainer}: {format_name(row.metric)}. {row.message}")
        print()
        marks |= dict.fromkeys(mark for explainer in board.scored_rows for mark in board.get_marks(explainer))
    for mark in marks:
        print(f"{format_name(mark)}: {MARK_DEFINITIONS.get(mark, '')}")
    for task, reason in results.skipped.items():
        print(f"The task {task} does not apply. {reason}")


def _print_scores(board: Leaderboard) -> None:
    best = board.find_best()
    differences = board.compare_with_leader()
    columns = {"": list(board.scored_rows)}
    for metric in board.metrics:
        rows = [rows.get(metric) for rows in board.scored_rows.values()]
        is_leading = metric == board.leading_metric
        header = metric if is_leading else metric.removesuffix("_agreement") + "↓" * (metric in LOWER_IS_BETTER)
        columns[header] = [format_mean(row) for row in rows]
        if is_leading:
            columns["95% interval"] = [format_interval(row.estimate) if row else "" for row in rows]
        if is_leading and differences:
            columns["minus the leader"] = [
                format_interval(differences[name]) if name in differences else "" for name in board.scored_rows
            ]
    columns["marks"] = [
        "best" if name == best else ", ".join(map(format_name, board.get_marks(name))) for name in board.scored_rows
    ]
    print_table(list(columns), zip(*columns.values(), strict=True))
