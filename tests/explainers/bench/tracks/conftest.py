from functools import cache

import pytest

from cavok.utils import plugins
from explainers.bench.suite import Suite

SMALLER_SIZES = {
    "sector-trained": {"episodes": 30, "samples": 80},
    "shepherd-trained": {"episodes": 60, "samples": 100},
    "sector-imitation": {"episodes": 6, "flights": 2},
    "shepherd-imitation": {"episodes": 30, "flights": 30},
    "sector-counterfactuals": {"episodes": 4, "samples": 16},
    "shepherd-counterfactuals": {"episodes": 40, "samples": 60},
    "sector-steps": {"episodes": 6, "samples": 30},
    "shepherd-steps": {"episodes": 60, "samples": 60},
    "sector-agents": {"episodes": 24, "samples": 60},
}


@pytest.fixture(scope="session")
def small_suite():
    """The tasks of core-2, with fewer episodes and another seed."""
    content = Suite.load("core-2").model_dump() | {"seed": 7}
    for section in ("causes", "surrogates", "counterfactuals", "steps", "agents"):
        content[section] = {name: spec | SMALLER_SIZES.get(name, {}) for name, spec in content[section].items()}
    return Suite.parse(content)


@pytest.fixture(scope="session")
def get_task(small_suite):
    return cache(small_suite.build_task)


@pytest.fixture(scope="session")
def score_registered(small_suite, get_task):
    """A function from the names of a task and of a registered explainer to the measurements."""

    @cache
    def score(task_name, explainer_name):
        if explainer_name == "truth":
            return get_task(task_name).score_truth()
        entry_points = plugins.get_entry_points(f"{small_suite.tasks[task_name].kind}s")
        return get_task(task_name).score(entry_points[explainer_name].load(), 0)

    return score
