from dataclasses import replace

import numpy as np
import pytest

from cavok import CavokError
from explainers.ripple.logs.preprocessing import discretize_control, preprocess_logs
from explainers.ripple.logs.recording import Log

UNALIGNED_GAS_ACTIONS = [[0, 0, 0, 0], [0, 1, 2, 2, 2, 2, 0]]


@pytest.fixture
def human_log():
    """Twelve records, 0.25 s apart. The gas action 1 lasts for only one, and the last has no stage."""
    gas = np.array([0, 0, 0, 0, 0, 1, 2, 2, 2, 2, 0, 0])
    cases = np.column_stack([np.zeros((12, 3)), [1] * 4 + [2] * 7 + [np.nan]])
    return Log(cases, np.column_stack([gas, np.zeros_like(gas)]), np.arange(12) * 0.25, is_human=True)


def get_gas_actions_by_stage(log, schema, **options):
    return [records.actions[:, 0].tolist() for _, records in preprocess_logs([log], schema, **options)]


def test_preprocess_logs_applies_human_defaults(human_log, oven_schema):
    assert get_gas_actions_by_stage(human_log, oven_schema) == [[0, -1, 2, 2], [2, 2, 0, 0, -1, -1, -1]]


def test_preprocess_logs_leaves_policy_actions_unchanged(human_log, oven_schema):
    assert get_gas_actions_by_stage(replace(human_log, is_human=False), oven_schema) == UNALIGNED_GAS_ACTIONS


def test_preprocess_logs_accepts_zero_durations(human_log, oven_schema):
    assert get_gas_actions_by_stage(human_log, oven_schema, delay_s=0, hold_s=0) == UNALIGNED_GAS_ACTIONS


def test_preprocess_logs_rejects_delay_without_times(human_log, oven_schema):
    with pytest.raises(CavokError, match="requires logs with times"):
        get_gas_actions_by_stage(replace(human_log, times_s=None), oven_schema, delay_s=1)


@pytest.mark.slow
def test_discretize_control_finds_modes():
    rng = np.random.default_rng(0)
    values = rng.choice([-30, 0, 10], 3000, p=[0.1, 0.7, 0.2]) + rng.normal(0, 0.4, 3000)
    assert discretize_control("stick", np.append(values, np.nan), 3).labels == ("-30", "0", "10")
