"""Measurement of an explainer's cost, and detection of changes to its inputs."""

import random
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch

from cavok.errors import CavokError
from cavok.policy.base import Policy
from explainers.bench.protocol import FACTOR_ATTRIBUTES, Decisions, Teams, Trajectories
from explainers.bench.rows import Measurement


@dataclass
class CallCost:
    """The cost of a block of code.

    Attributes:
        cpu_s: The CPU time of this process.
        query_count: The number of observations passed to the policy or to its module.
    """

    cpu_s: float = 0.0
    query_count: int = 0


def seed_global_generators(seed: int) -> None:
    """Seed the global random number generators of Python, NumPy and torch, which many explainers use.

    Args:
        seed: The seed.
    """
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)


@contextmanager
def measure_cost(policy: Policy) -> Iterator[CallCost]:
    """Measure the CPU time of a block and its queries to a policy.

    Args:
        policy: The policy to instrument for the duration of the block.

    Yields:
        The cost, which is complete when the block exits.
    """
    cost = CallCost()
    compute_scores = policy.scores
    approximate_scores = policy.approximate_scores
    start_time = time.process_time()

    def count_queries(observations: Any) -> None:
        cost.query_count += int(np.prod(observations.shape[:-1]))

    def count_and_compute_scores(observations: np.ndarray) -> np.ndarray:
        count_queries(observations)
        return compute_scores(observations)

    def count_and_approximate_scores(observations: np.ndarray) -> np.ndarray:
        # A compiled kernel bypasses the module, and may then pass some rows to it. Each row counts once.
        query_count = cost.query_count + len(observations)
        scores = approximate_scores(observations)
        cost.query_count = query_count
        return scores

    hook = None
    vars(policy)["approximate_scores"] = count_and_approximate_scores
    if policy.module is None:
        vars(policy)["scores"] = count_and_compute_scores
    else:
        hook = policy.module.register_forward_pre_hook(lambda _, inputs: count_queries(inputs[0]))
    try:
        yield cost
    finally:
        cost.cpu_s = time.process_time() - start_time
        vars(policy).pop("scores", None)
        vars(policy).pop("approximate_scores")
        if hook is not None:
            hook.remove()


@contextmanager
def assert_inputs_unchanged(policy: Policy, get_input_arrays: Callable[[], dict[str, np.ndarray]]) -> Iterator[None]:
    """Check that a block modifies neither a policy's weights nor some arrays.

    Args:
        policy: The policy whose weights must not change.
        get_input_arrays: Returns the arrays that must not change, by name. It is called before and after the block.

    Raises:
        CavokError: If any of them changed. The message lists their names.
    """

    def compute_checksums() -> dict[str, int]:
        weights = {} if policy.module is None else policy.module.state_dict()
        arrays = get_input_arrays() | {f"the policy's {name}": tensor.numpy() for name, tensor in weights.items()}
        return {name: zlib.crc32(array.tobytes()) for name, array in arrays.items()}

    initial_checksums = compute_checksums()
    yield
    final_checksums = compute_checksums()
    changed_names = [name for name, checksum in initial_checksums.items() if checksum != final_checksums.get(name)]
    if changed_names:
        raise CavokError(f"The explainer modified its inputs: {', '.join(changed_names)}. It must modify only copies.")


def call_explainer(
    explainer: Callable[[Policy, Any], Any], policy: Policy, inputs: Decisions | Trajectories | Teams
) -> tuple[Any, CallCost]:
    """Call an explainer, measure its cost, and check that it modifies neither argument.

    Args:
        explainer: The function.
        policy: Its first argument.
        inputs: Its second argument.

    Returns:
        Its output and its cost.

    Raises:
        CavokError: If it modified the policy's weights or an array of `inputs`.
    """

    def get_input_arrays() -> dict[str, np.ndarray]:
        values = {field.name: getattr(inputs, field.name) for field in fields(inputs)}
        if isinstance(inputs, Decisions):
            values |= {f"factors' {name}": inputs.stack_factor_attribute(name) for name in FACTOR_ATTRIBUTES}
            values |= {"feature_groups": inputs.feature_groups, "factor_groups": inputs.factor_groups}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    with assert_inputs_unchanged(policy, get_input_arrays), measure_cost(policy) as cost:
        output = explainer(policy, inputs)
    return output, cost


def summarize_costs(costs: Sequence[CallCost], explanation_count: int) -> dict[str, Measurement]:
    """Compute the metrics `cpu_ms` and `queries`, for one explanation.

    Args:
        costs: The costs of all calls.
        explanation_count: The number of explanations that the calls returned.
    """
    return {
        "cpu_ms": Measurement.from_values(1000 * sum(cost.cpu_s for cost in costs) / explanation_count),
        "queries": Measurement.from_values(sum(cost.query_count for cost in costs) / explanation_count),
    }
