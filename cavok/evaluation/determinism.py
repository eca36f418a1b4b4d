"""Checking that a policy's output depends on the observation alone, which every explainer assumes."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from cavok.env.base import Task
from cavok.errors import CavokError
from cavok.policy.base import Policy
from cavok.policy.basic import convert_outputs_to_array

_PROBE_NUM_ENVS = 4
_PROBE_STEP_COUNT = 150
_MAX_PROBE_ROWS = 2000
_RELATIVE_TOLERANCE = 1e-4
_MAX_ROUNDING_FRACTION = 0.005
"""Rounding depends on the batch size, so this fraction of rows may lie on a tie and change their action."""


def check_deterministic(policy: Policy, task: Task, explainer_name: str) -> None:
    """Check a policy on observations of its environment, and set `policy.is_deterministic` if it passes.

    A policy that declares `is_deterministic` or `is_random` is not called.

    Args:
        policy: The policy to explain.
        task: The environment that supplies the observations.
        explainer_name: The subject of the error message, such as "Distillation".

    Raises:
        CavokError: If the policy samples, keeps state between calls, or mixes the rows of a batch.
    """
    if _requires_check(policy):
        check_deterministic_on(policy, _collect_observations(task), explainer_name)
        policy.is_deterministic = True


def check_deterministic_on(policy: Callable[[np.ndarray], Any], observations: np.ndarray, explainer_name: str) -> None:
    """Check a policy on specific observations.

    Args:
        policy: A `Policy`, or any function from `[n, features]` to `[n, ...]`.
        observations: `[n, features]`.
        explainer_name: The subject of the error message.

    Raises:
        CavokError: If the policy samples, keeps state between calls, or mixes the rows of a batch.
    """
    if not _requires_check(policy):
        return
    requirement = f"{explainer_name} requires a deterministic, stateless policy"
    # A policy may reuse its output buffer or write into its input.
    outputs = convert_outputs_to_array(policy(observations.copy())).copy()
    changed_count = _count_changed_rows(outputs, convert_outputs_to_array(policy(observations.copy())))
    if changed_count:
        raise CavokError(
            f"{requirement}, but a second call changed the output for {changed_count:,} of {len(outputs):,} "
            "observations: this policy samples, or keeps state between calls. Return scores or probabilities "
            "that depend on the observation alone."
        )
    rows = np.arange(len(observations))[::-2]
    try:
        changed_count = _count_changed_rows(outputs[rows], convert_outputs_to_array(policy(observations[rows])))
    except (RuntimeError, ValueError) as error:
        raise CavokError(f"{requirement}, but this one fails when the batch size changes: {error}") from error
    if changed_count > _MAX_ROUNDING_FRACTION * len(rows):
        raise CavokError(
            f"{requirement}, but the output for {changed_count:,} of {len(rows):,} observations changed with the "
            "other rows of the batch. A recurrent layer does this: it reads the rows as one sequence."
        )


def _requires_check(policy: object) -> bool:
    return not (isinstance(policy, Policy) and (policy.is_deterministic or policy.is_random))


def _count_changed_rows(expected: np.ndarray, actual: np.ndarray) -> int:
    """Count the rows of two `[n, ...]` arrays that differ by more than rounding."""
    scale = np.median(np.abs(np.nan_to_num(expected.astype(np.float64), neginf=0, posinf=0)))
    is_close = np.isclose(actual, expected, _RELATIVE_TOLERANCE, _RELATIVE_TOLERANCE * min(scale, 1.0), equal_nan=True)
    return int(np.count_nonzero(~is_close.reshape(len(expected), -1).all(1)))


def _collect_observations(task: Task) -> np.ndarray:
    """Collect observations `[n, features]` under random actions, without calling the policy."""
    generator = np.random.default_rng(0)
    observations = []
    with closing(task.with_default_backend().batch(_PROBE_NUM_ENVS)) as env:
        step = env.reset(0)
        for _ in range(_PROBE_STEP_COUNT):
            observations.append(step.observations[step.active])
            step = env.step(env.sample_actions(generator))
    return generator.permutation(np.concatenate(observations))[:_MAX_PROBE_ROWS]
