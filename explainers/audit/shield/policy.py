"""The shield as a policy."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from cavok.env.base import BatchEnv, Task
from cavok.env.step import Step
from cavok.errors import CavokError
from cavok.policy.base import Policy
from cavok.policy.conversion import as_policy, get_task
from explainers.audit.shield.action_filter import ActionFilter
from explainers.audit.shield.overrides import Override


class Shield(Policy):
    """A policy whose unsafe actions are replaced by the allowed ones that it prefers.

    The predictions need the state of the environment, so a shield acts only through `select_actions`, after `bind`.
    `cavok.evaluate`, audits, comparisons and traces do both.

    Args:
        policy: A `Policy`, or anything that `as_policy` accepts, such as a function of the observations.
        task: The environment and its settings. By default, `policy.task`.

    Raises:
        UnsupportedEnvError: If the environment has no safety model.
        CavokError: If there is no task, or the policy is incompatible with it.
    """

    def __init__(self, policy: Callable[[np.ndarray], Any], task: Task | None = None) -> None:
        task = get_task(policy, task)
        env = task.with_default_backend().batch()
        # This rejects an unsupported environment before any episode runs.
        ActionFilter(env)
        self._policy = as_policy(policy, env).unshielded
        super().__init__(env.action_sizes, self._policy.num_features, task, env.continuous_actions)
        self.is_deterministic = not self._policy.is_random and bool(
            self._policy.is_deterministic or self._policy.baseline
        )
        self.source = f"shielded {self._policy.source or 'policy'}"
        self._filter: ActionFilter | None = None

    @property
    def unshielded(self) -> Policy:
        return self._policy

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        """Whether the wrapped policy is random."""
        return self._policy.is_random

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_filter": None}

    def bind(self, env: BatchEnv) -> Self:
        """Return a copy of this shield that acts in one batch.

        Args:
            env: The batch whose steps are passed to `select_actions`.
        """
        self.check_compatible(env)
        bound = copy.copy(self)
        bound.source = self.source
        bound._policy = self._policy.bind(env)
        bound._filter = ActionFilter(env)
        return bound

    def seed(self, seed: int) -> None:
        self._policy.seed(seed)

    def scores(self, observations: np.ndarray) -> np.ndarray:
        raise CavokError(
            "A shield needs the state of the environment, so it cannot act on observations alone. Call "
            "shield.bind(env).select_actions(step), or use shield.unshielded for the unshielded scores."
        )

    def select_actions(self, step: Step) -> np.ndarray:
        """Select the wrapped policy's actions, and replace those that are not allowed.

        Args:
            step: The result of the bound batch's last `reset`, `step` or `restore`.

        Returns:
            The argument of `BatchEnv.step`.

        Raises:
            CavokError: If the shield is not bound to the batch that returned `step`.
        """
        action_filter = self._get_filter()
        env = action_filter.env
        if not np.array_equal(step.agent_ids, env.get_state_arrays()["agent_ids"]):
            raise CavokError("`step` is not the current step of the batch that was passed to shield.bind(env).")
        active_scores = self._policy.approximate_scores(step.observations[step.active])
        self.proposed_actions = np.zeros(env.action_shape, env.action_dtype)
        self.proposed_actions[step.active] = self._policy.convert_scores_to_actions(active_scores)
        if self.continuous_actions is not None:
            return action_filter.correct_actions(self.proposed_actions)
        scores = np.zeros((*step.active.shape, active_scores.shape[1]))
        scores[step.active] = active_scores
        return action_filter.correct_actions(self.proposed_actions, scores)

    def explain_overrides(self) -> list[Override]:
        """Explain the actions that the last `select_actions` replaced, in order of sub-environment and slot."""
        return self._get_filter().explain_overrides()

    def _get_filter(self) -> ActionFilter:
        if self._filter is None:
            raise CavokError("This shield is not bound to a batch. Use the result of shield.bind(env).")
        return self._filter
