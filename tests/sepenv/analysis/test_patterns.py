import numpy as np
import pytest

import cavok
from cavok.evaluation.patterns import find_patterns
from cavok.policy.basic import FunctionPolicy
from sepenv.features import READINGS

pytestmark = pytest.mark.slow


def create_synthetic_policy(sign):
    """Return a policy that opens gaps in trail and lets the nearer aircraft cross first. `sign` -1 inverts it."""

    def compute_scores(observations):
        readings = dict(zip(READINGS.features.labels, READINGS.compute(observations).T, strict=True))
        lead_score = np.sign(readings["crossing 1: lead"]) * (readings["crossing 1: gap"] < 12) * 30
        slow_down_scores = sign * (-readings["ahead: gap"] / 10 - lead_score)
        speed_up_scores = sign * (-readings["behind: gap"] / 10 + lead_score)
        return np.column_stack([slow_down_scores, np.full(len(observations), 8), speed_up_scores])

    return FunctionPolicy(compute_scores, [3], cavok.Task("sector", {"scenario": "cross"}))


@pytest.fixture(scope="module")
def inverted_patterns():
    return find_patterns(create_synthetic_policy(-1), episodes=12)


def test_patterns_hold_for_conforming_policy():
    patterns = find_patterns(create_synthetic_policy(1), episodes=12)
    assert min(pattern.encounters for pattern in patterns) > 30
    assert min(pattern.share.mean for pattern in patterns) > 0.85


def test_trail_patterns_fail_for_inverted_policy(inverted_patterns):
    assert min(pattern.encounters for pattern in inverted_patterns) > 30
    assert max(pattern.share.mean for pattern in inverted_patterns[:2]) < 0.15


def test_patterns_list_every_exception(inverted_patterns):
    for pattern in inverted_patterns:
        assert len(pattern.exceptions) == round(pattern.encounters * (1 - pattern.share.mean))


def test_hold_policy_keeps_crossing_order_without_widening_lead():
    policy = cavok.load_policy("hold", "sector", scenario="cross", separation_nm=1e-6)
    assert [pattern.share.mean for pattern in find_patterns(policy, episodes=12)[2:]] == [1, 0]
