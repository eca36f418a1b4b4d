"""Input validation and table cells of `cavok compare-transfer`."""

import pytest

from rllib_configs.experiments.transfer_table import format_estimate_cell


@pytest.mark.slow
@pytest.mark.parametrize(("episode_count", "method"), [(450, "scratch"), (650, "fusion")])
def test_compare_transfer_rejects_small_budget_without_writing(run_cli, tmp_path, episode_count, method):
    """650 episodes are enough for `scratch`, which runs first, but not for fusion's assessment too."""
    flags = ["--episodes", episode_count, "--method", "scratch", "--method", method, "--workers", 1]
    assert "leaves none to train on" in run_cli("compare-transfer", "--out", "table", *flags, expected_status=2).stderr
    assert not (tmp_path / "table").exists()


def test_comparison_cell_omits_missing_interval():
    assert format_estimate_cell({"mean": 0.25, "low": None, "high": None, "sd": None}, True) == "25.0"
