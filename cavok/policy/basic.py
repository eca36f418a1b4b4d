"""Policies made from a function, a script or a random number generator."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cavok.env.base import BatchEnv, Task
from cavok.env.spaces import ContinuousActions, get_control_slices, require_discrete_actions
from cavok.errors import CavokError
from cavok.policy.base import Policy

SCORE_MARGIN = 20.0
"""The amount by which the score of a scripted action exceeds the scores of the other actions."""
MIN_PROBABILITY = 1e-37
"""A probability of 0 is raised to this, which float32 can represent, so that its logarithm is finite."""
_PROBABILITY_SUM_TOLERANCE = 1e-5


def is_probability_table(outputs: np.ndarray, action_sizes: Sequence[int]) -> bool:
    """Test whether a policy's outputs are probabilities instead of scores.

    Args:
        outputs: `[n, actions]`.
        action_sizes: The number of actions of each control.

    Returns:
        Whether no output is negative and each control's outputs sum to 1 in every row.
    """
    if not (outputs >= 0).all():
        return False
    control_starts = [control.start for control in get_control_slices(action_sizes)]
    sums = np.add.reduceat(outputs, control_starts, axis=1, dtype=np.float64)
    rounding_error = 2 * np.finfo(outputs.dtype).eps if outputs.dtype.kind == "f" else 0
    return bool((np.abs(sums - 1) <= max(_PROBABILITY_SUM_TOLERANCE, rounding_error)).all())


def convert_outputs_to_array(outputs: Any) -> np.ndarray:
    """Convert the return value of a user's policy function to an array.

    Args:
        outputs: Array-like, a masked array, or a torch tensor on any device.

    Returns:
        A numeric array, with -inf for masked entries.

    Raises:
        CavokError: If `outputs` is not one numeric array.
    """
    requirement = "A policy must return one array of numbers (scores, probabilities or integer actions)"
    try:
        array = np.asarray(outputs.detach().cpu() if hasattr(outputs, "detach") else outputs)
    except (TypeError, ValueError, RuntimeError) as error:
        raise CavokError(f"{requirement}, and its {type(outputs).__name__} is not one: {error}") from error
    if array.dtype.kind not in "fiub":
        raise CavokError(f"{requirement}, not {type(outputs).__name__} of dtype {array.dtype}.")
    if np.ma.is_masked(outputs):
        return np.where(outputs.mask, -np.inf, array)
    return array


def convert_actions_to_scores(actions: np.ndarray, action_sizes: Sequence[int]) -> np.ndarray:
    """Encode actions as scores.

    Args:
        actions: Integers `[n]` or `[n, controls]`.
        action_sizes: The number of actions of each control.

    Returns:
        float32 `[n, sum(action_sizes)]`, with `MARGIN` for the actions and 0 elsewhere.
    """
    actions_by_control = actions.reshape(len(actions), len(action_sizes)).T
    one_hot_tables = [np.eye(size, dtype=np.float32) * SCORE_MARGIN for size in action_sizes]
    return np.hstack([table.take(row, 0) for table, row in zip(one_hot_tables, actions_by_control, strict=True)])


def _validate_mean_actions(outputs: np.ndarray, row_count: int, continuous_actions: ContinuousActions) -> np.ndarray:
    """Return the outputs of a user's function as floats `[n, controls]`, or raise if they have another shape."""
    expected_shape = (row_count, len(continuous_actions.features))
    if outputs.shape != expected_shape and (*outputs.shape, 1) != expected_shape:
        raise CavokError(
            f"A policy must return continuous actions of shape {expected_shape} ({continuous_actions}), "
            f"not {outputs.shape}."
        )
    return outputs.reshape(expected_shape).astype(np.result_type(outputs, np.float32), copy=False)


class FunctionPolicy(Policy):
    """A policy that calls a user's function.

    Args:
        function: Maps observations `[n, features]` to scores `[n, actions]`, or to integer actions `[n]` or
            `[n, controls]`. Outputs that are probabilities in every row are converted to log-probabilities.
            With continuous actions, it returns them: `[n, controls]`, or `[n]` if there is one control.
        action_sizes: The number of actions of each control.
        task: The environment that the policy is for, if it is known.
        continuous_actions: The controls, if the actions are continuous.
    """

    _may_return_probabilities = True
    """False once the function has returned anything else, so that a row of scores that sums to 1 stays scores."""

    def __init__(
        self,
        function: Callable[[np.ndarray], Any],
        action_sizes: Sequence[int],
        task: Task | None = None,
        continuous_actions: ContinuousActions | None = None,
    ) -> None:
        super().__init__(action_sizes, task=task, continuous_actions=continuous_actions)
        self.function = function

    def scores(self, observations: np.ndarray) -> np.ndarray:
        outputs = convert_outputs_to_array(self.function(observations))
        if self.continuous_actions is not None:
            return _validate_mean_actions(outputs, len(observations), self.continuous_actions)
        control_shape = () if len(self.action_sizes) == 1 else (len(self.action_sizes),)
        if outputs.dtype.kind in "iub" and outputs.shape == (len(observations), *control_shape):
            if np.any((outputs < 0) | (outputs >= self.action_sizes)):
                raise CavokError(f"The policy returned an action outside 0 to {max(self.action_sizes) - 1}.")
            return convert_actions_to_scores(outputs.astype(np.int64), self.action_sizes)
        expected_shape = (len(observations), sum(self.action_sizes))
        if outputs.shape != expected_shape:
            raise CavokError(
                f"A policy must return scores of shape {expected_shape}, one for each action, not {outputs.shape}."
            )
        if self._may_return_probabilities:
            if is_probability_table(outputs, self.action_sizes):
                log_probabilities: np.ndarray = np.log(np.maximum(outputs, MIN_PROBABILITY, dtype=np.float64))
                return log_probabilities
            self._may_return_probabilities = False
        return outputs


class RandomPolicy(Policy):
    """A policy that selects actions uniformly at random.

    Args:
        env: The environment.
    """

    is_random = True

    def __init__(self, env: BatchEnv) -> None:
        super().__init__(env.action_sizes, len(env.features), env.task, env.continuous_actions)
        self._generator = np.random.default_rng()

    def seed(self, seed: int) -> None:
        self._generator = np.random.default_rng(seed)

    def scores(self, observations: np.ndarray) -> np.ndarray:
        if self.continuous_actions is not None:
            return self.continuous_actions.sample(self._generator, (len(observations),))
        return self._generator.random((len(observations), sum(self.action_sizes)), np.float32)

    def probabilities(self, observations: Any) -> np.ndarray:
        require_discrete_actions(self, "Policy.probabilities")
        return np.ones_like(self(observations), np.float64) / np.repeat(self.action_sizes, self.action_sizes)


class ScriptedPolicy(Policy):
    """A deterministic, hand-written policy. A discrete action scores `SCORE_MARGIN` above the others.

    Args:
        env: The environment.
        function: Maps observations `[n, features]` to valid actions `[n]` or `[n, controls]`. Continuous actions are
            `[n, controls]`, and may exceed their bounds.
    """

    is_deterministic = True

    def __init__(self, env: BatchEnv, function: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(env.action_sizes, len(env.features), env.task, env.continuous_actions)
        self.function = function

    def scores(self, observations: np.ndarray) -> np.ndarray:
        actions = self.function(observations)
        return convert_actions_to_scores(actions, self.action_sizes) if self.continuous_actions is None else actions
