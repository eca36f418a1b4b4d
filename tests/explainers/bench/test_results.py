"""Merging and storage of benchmark results."""

import pytest

from cavok import CavokError
from explainers.bench import Results


def create_results(mean, metric="sparsity", suite="core-1"):
    rows = [{"explainer": "mine", "task": "small", "metric": metric, "mean": mean}]
    return Results.parse({"suite": suite, "suite_seed": 1, "tasks": {"small": ""}, "runs": [{}], "rows": rows})


def test_merge_keeps_each_distinct_result_once():
    merged = create_results(0.1).merge(create_results(0.2)).merge(create_results(0.2)).merge(create_results(0.1))
    assert [(row.explainer, row.mean, row.run) for row in merged.rows] == [("mine", 0.1, 0), ("mine (2)", 0.2, 1)]


def test_merge_rejects_other_suite():
    with pytest.raises(CavokError, match=r"core-1 .* core-2 .* cannot be merged"):
        create_results(0.1).merge(create_results(0.1, suite="core-2"))


@pytest.mark.parametrize("metric", ["size_kb", "cpu_ms", "cpu_s"])
def test_merge_ignores_differences_in_size_and_time(metric):
    merged = create_results(0.419, metric).merge(create_results(0.9, metric))
    assert [row.mean for row in merged.rows] == [0.419]


def test_save_keeps_marks_and_skipped_tasks(tmp_path):
    rows = [{"explainer": "mine", "task": "small", "metric": "macro_f1", "mean": 0.5, "marks": ["no_queries"]}]
    results = Results.parse(create_results(0.1).model_dump() | {"rows": rows, "skipped": {"agents": "One agent."}})
    results.save(tmp_path / "results.json")
    assert Results.load(tmp_path) == results
