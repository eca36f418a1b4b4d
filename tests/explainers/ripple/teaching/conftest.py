import itertools

import pytest

import cavok
from cavok import Task
from explainers.ripple import RipplePolicy
from explainers.ripple.teaching.session import TeachingSession


@pytest.fixture
def session(tmp_path):
    """A session on flight-clone, whose clock advances by 1 s each time that it is read."""
    return TeachingSession(cavok.load_policy("flight-clone"), tmp_path / "rules.json", clock=itertools.count().__next__)


@pytest.fixture
def two_rule_session(tmp_path):
    """A session that started from default rules, and in which two rules have been added."""
    session = TeachingSession(RipplePolicy.create_empty(Task("flight")), tmp_path / "rules.json")
    session.add_rule("pilot_0", "flaps", [("height", "<", 10)], "10")
    session.add_rule("pilot_0", "throttle", [("height", "<", 20)], "1")
    return session
