"""The attribution metrics of `cavok bench`, compared with Quantus on the same arrays."""

from collections.abc import Iterator

from benchmarks.timing import Row, create_workload, measure_rates
from tests.references.quantus_metrics import build_metric_pairs


def run_benchmark() -> Iterator[Row]:
    """Yield the rate of each metric for a small and a large number of decisions."""
    for decision_count in (120, 10_000):
        for name, pair in build_metric_pairs(decision_count).items():
            rate, quantus_rate = measure_rates(
                create_workload(pair.compute_with_cavok, decision_count),
                create_workload(pair.compute_with_quantus, decision_count),
            )
            yield Row(f"Metric: {name}, {decision_count:,} decisions", rate, "decisions/s", "Quantus", quantus_rate)
