"""Aggregation of saliency over many decisions."""

from pathlib import Path

import pytest


@pytest.mark.slow
def test_survey_uses_constant_memory(run_python):
    """It runs in a subprocess, because tracemalloc also counts other threads, such as Tune's monitor."""
    script = Path(__file__).with_name("measure_survey_memory.py").read_text()
    _, peak_bytes_300, peak_bytes_3 = map(int, run_python(script).split())
    assert peak_bytes_300 < 1.2 * peak_bytes_3
