import pytest

import cavok
from explainers.ripple import RuleBase, clone, learn

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clone_result():
    return clone(cavok.load_policy("right-of-way"), episodes=2, corrections=2)


def test_clone_learns_from_corrections(clone_result):
    empty_rules = RuleBase.create_empty(clone_result.policy.rules.schema)
    first_round_rules = learn(empty_rules, clone_result.logs[:60]).rules
    assert len(clone_result.logs) == 120
    assert str(first_round_rules) != str(clone_result.policy.rules)


def test_clone_outperforms_constant_policy(clone_result):
    clone_score = cavok.evaluate(clone_result.policy, episodes=30).metrics["exited"]
    constant_score = cavok.evaluate(cavok.load_policy("hold", "sector"), episodes=30).metrics["exited"]
    assert clone_score.low > constant_score.high
