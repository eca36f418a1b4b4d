import pytest

import cavok
from cavok.decision import sample_decisions


@pytest.fixture(scope="session")
def policy():
    return cavok.load_policy("sector-b")


@pytest.fixture(scope="session")
def tree():
    return cavok.load_policy("sector-b-tree")


@pytest.fixture(scope="session")
def decisions(policy):
    """Decisions of `policy`, stratified by action."""
    return sample_decisions(policy, count=45, episodes=1, seed=5)
