"""Ripple-down rules, compared with scikit-learn's trees, on the scripted pilot's logs. Recording takes a minute."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from benchmarks.timing import Row, Workload, create_workload, measure_rates
from cavok.policy.loading import load_policy
from explainers.ripple import Learner, RipplePolicy, learn, read_logs, record_logs
from explainers.ripple.cloning import select_attributes
from explainers.ripple.comparison import fit_trees
from explainers.ripple.logs.csv_logs import write_log

_SMALL_LOG_COUNT = 30
_LARGE_LOG_COUNT = 300


def run_benchmark() -> Iterator[Row]:
    """Yield the rates of learning rules, reading CSV logs and inference."""
    pilot = load_policy("pilot")
    assert pilot.task is not None
    logs = record_logs(pilot, episodes=_LARGE_LOG_COUNT)
    empty_policy = RipplePolicy.create_empty(pilot.task)
    attributes = select_attributes(empty_policy, "goal")
    schema = empty_policy.rules.schema

    def create_learning_workload(method: str, log_count: int) -> Workload:
        learner = Learner.parse({"method": method, "attributes": attributes})
        return create_workload(lambda: learn(empty_policy.rules, logs[:log_count], learner), log_count)

    [tree_fit_rate] = measure_rates(
        create_workload(lambda: fit_trees(empty_policy, logs[:_SMALL_LOG_COUNT], attributes, None), _SMALL_LOG_COUNT),
        round_count=1,
    )
    for method in ("gain", "ldrdr"):
        small_rate, large_rate = measure_rates(
            create_learning_workload(method, _SMALL_LOG_COUNT),
            create_learning_workload(method, _LARGE_LOG_COUNT),
            round_count=1,
        )
        prefix = f"Learning rules by {method}"
        yield Row(f"{prefix} from {_SMALL_LOG_COUNT} logs", small_rate, "logs/s", "scikit-learn trees", tree_fit_rate)
        yield Row(
            f"{prefix} from {_LARGE_LOG_COUNT} logs", large_rate, "logs/s", f"from {_SMALL_LOG_COUNT} logs", small_rate
        )

    with tempfile.TemporaryDirectory() as directory:
        write_log(logs[0], schema, Path(directory, "log.csv"))
        [read_rate] = measure_rates(lambda: len(read_logs([directory], schema)), round_count=1)
    yield Row("Reading CSV logs", read_rate, "logs/s")

    builtin_policy = load_policy("flight-clone")
    assert isinstance(builtin_policy, RipplePolicy)
    cases = np.concatenate([log.cases for log in logs[:_SMALL_LOG_COUNT]])
    float32_cases = cases.astype(np.float32)
    actions = builtin_policy.rules.decide(cases)
    tree = DecisionTreeClassifier(max_leaf_nodes=len(builtin_policy.rules), random_state=0)
    tree.fit(float32_cases[::10], actions[::10])
    rule_rate, tree_rate = measure_rates(
        lambda: len(builtin_policy.rules.decide(cases)), lambda: len(tree.predict(float32_cases))
    )
    yield Row("flight-clone deciding four controls", rule_rate, "cases/s", "a scikit-learn tree as large", tree_rate)
