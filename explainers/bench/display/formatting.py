"""The text of a leaderboard's cells."""

from cavok.utils.statistics import Estimate
from explainers.bench.rows import Row


def format_name(name: str) -> str:
    """Return the name of a metric or of a mark in words."""
    return name.replace("_", " ")


def format_mean(row: Row | None) -> str:
    """Format the mean of a row, or `n/a` if there is none."""
    if row is None or row.mean is None:
        return "n/a"
    if abs(row.mean) >= 100 or row.mean == 0:
        return f"{row.mean:,.0f}"
    return f"{row.mean:.2f}" if abs(row.mean) >= 1 else f"{row.mean:.3f}"


def format_interval(estimate: Estimate) -> str:
    """Format an interval as `low to high`, or as an empty string if there is none."""
    magnitude = abs(estimate.mean or 0)
    _, *bounds = estimate.format_numbers(min_decimals=0 if magnitude >= 100 else 2 if magnitude > 1 else 3)
    return " to ".join(bounds)
