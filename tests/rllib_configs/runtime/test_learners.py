"""Errors of remote learners."""

from types import SimpleNamespace

import pytest
from ray.rllib.utils.actor_manager import RemoteCallResults, ResultOrError

from rllib_configs import BudgetCallback
from rllib_configs.runtime.learners import run_on_learners


def create_algorithm_stub(*learner_results, learner_count=1):
    class RemoteLearnerGroup:
        def __len__(self):
            return learner_count

        def foreach_learner(self, function):
            results = RemoteCallResults()
            for index, result in enumerate(learner_results):
                results.add_result(index, result, None)
            return results

    return SimpleNamespace(learner_group=RemoteLearnerGroup())


def test_budget_callback_raises_remote_learner_error():
    callback = BudgetCallback()
    callback._module_id = "shared"
    with pytest.raises(KeyError, match="no optimizer"):
        callback._set_learning_rate(create_algorithm_stub(ResultOrError(error=KeyError("no optimizer"))), 0.1)


def test_run_on_learners_raises_for_missing_learner():
    with pytest.raises(RuntimeError, match="1 of 2"):
        run_on_learners(create_algorithm_stub(ResultOrError(result=3), learner_count=2), str)
