"""Benchmark results as an HTML page."""

from itertools import groupby
from pathlib import Path

from cavok.utils.output_files import write_text_atomically
from explainers.bench.display import definitions, formatting
from explainers.bench.leaderboard import Leaderboard
from explainers.bench.results import Results
from explainers.web.templating import load_template


def write_page(results: Results, path: Path) -> None:
    """Write the leaderboard as a self-contained HTML page.

    Args:
        results: The results to show.
        path: The file to write.
    """
    boards = results.build_leaderboards()
    sections = [
        (definitions.TRACK_TITLES.get(kind, "Tasks"), list(track_boards))
        for kind, track_boards in groupby(boards, lambda board: results.tracks.get(board.task, ""))
    ]
    html = load_template("explainers.bench", "leaderboard.html").render(
        results=results,
        boards=boards,
        sections=sections,
        definitions=definitions,
        formatting=formatting,
        get_axis_range=_get_axis_range,
    )
    write_text_atomically(path, html)


def _get_axis_range(board: Leaderboard) -> tuple[float, float]:
    """Return the ends of the axis on which the leading metric is drawn. It includes 0 and 1."""
    rows = [rows[board.leading_metric] for rows in board.scored_rows.values() if board.leading_metric in rows]
    values = [0.0, 1.0, *(value for row in rows for value in (row.low, row.mean, row.high) if value is not None)]
    return min(values), max(values)
