"""Timing and output for all benchmarks. A benchmark is a module whose `run_benchmark()` yields `Row`s."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

type Workload = Callable[[], float]
"""A function that does some work and returns its amount, such as a number of steps."""


@dataclass(frozen=True)
class Row:
    """One row of the results table.

    Attributes:
        label: What was measured.
        value: cavok's result.
        unit: The unit of both values.
        peer_name: What cavok is compared with.
        peer_value: The peer's result, or None if there is no peer.
    """

    label: str
    value: float
    unit: str
    peer_name: str = ""
    peer_value: float | None = None

    def format_cells(self) -> list[str]:
        """Return the label, the value, the peer and the ratio as text."""
        value_cell = f"{_format_value(self.value)} {self.unit}"
        if self.peer_value is None:
            return [self.label, value_cell, "", ""]
        peer_cell = f"{self.peer_name}: {_format_value(self.peer_value)}"
        return [self.label, value_cell, peer_cell, _format_ratio(self.value / self.peer_value)]


def _format_value(value: float) -> str:
    """Format with three significant digits, and without an exponent for large values."""
    rounded = f"{value:.3g}"
    return f"{float(rounded):,.0f}" if value >= 100 else rounded


def _format_ratio(ratio: float) -> str:
    if ratio >= 20:
        return f"{ratio:,.0f}×"
    return f"{ratio:.1f}×" if ratio >= 2 else f"{ratio:.2f}×"


def print_rows(module_name: str) -> None:
    """Run one benchmark and print its rows in Markdown.

    Args:
        module_name: The import path of the benchmark's module.
    """
    for row in import_module(module_name).run_benchmark():
        print(f"| {' | '.join(row.format_cells())} |", flush=True)


def create_workload(function: Callable[[], object], amount: float = 1) -> Workload:
    """Create a workload from a function that always does the same amount of work.

    Args:
        function: The function to time. Its result is ignored.
        amount: The amount of work in one call.

    Returns:
        The workload.
    """

    def call_function() -> float:
        function()
        return amount

    return call_function


def measure_rates(
    *workloads: Workload, round_s: float = 0.2, round_count: int = 9, clock: Callable[[], float] = time.process_time
) -> list[float]:
    """Measure workloads in alternation, after one warm-up call of each.

    Args:
        *workloads: The workloads to compare.
        round_s: The minimum time for which each workload runs in one round.
        round_count: The number of rounds.
        clock: The clock, in seconds. By default, this process's CPU time.

    Returns:
        For each workload, the median over the rounds of its work per second.
    """
    for workload in workloads:
        workload()
    rates_by_workload: list[list[float]] = [[] for _ in workloads]
    for _ in range(round_count):
        for workload, rates in zip(workloads, rates_by_workload, strict=True):
            amount = 0.0
            start_time = clock()
            while clock() - start_time < round_s:
                amount += workload()
            rates.append(amount / (clock() - start_time))
    return [statistics.median(rates) for rates in rates_by_workload]
