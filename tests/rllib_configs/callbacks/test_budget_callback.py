"""The episode budget and the model selection of `BudgetCallback`."""

import pytest

import cavok
from rllib_configs import BudgetCallback, export_policy, no_cluster, use_network
from tests.rllib_configs.dqn_helpers import (
    SHEPHERD_OBSERVATIONS,
    SMALL_BUDGET_OPTIONS,
    create_small_config,
    train_until_budget_is_spent,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def degraded_run(tmp_path_factory):
    """The algorithm and the callback's last metrics, after a learning rate of 1 has degraded `shepherd-c`."""
    config = use_network(create_small_config(scenario="C", max_ticks=300), cavok.load_policy("shepherd-c"))
    config.training(lr=1.0).callbacks([BudgetCallback.with_options(**SMALL_BUDGET_OPTIONS | {"budget": 80})])
    with no_cluster(tmp_path_factory.mktemp("budget")):
        algorithm = config.build_algo()
        return algorithm, train_until_budget_is_spent(algorithm, "budget")


def test_budget_callback_stays_within_budget(degraded_run):
    _, metrics = degraded_run
    assert 70 < metrics["episodes"] <= 80


def test_budget_callback_restores_best_policy(degraded_run):
    algorithm, _ = degraded_run
    [callback] = algorithm.callbacks
    assert callback.checks[-1].score < callback.checks[0].score
    expected = cavok.load_policy("shepherd-c")(SHEPHERD_OBSERVATIONS)
    assert (export_policy(algorithm)(SHEPHERD_OBSERVATIONS) == expected).all()
