"""The base class of policies."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from cavok.env.base import BatchEnv, Task
from cavok.env.spaces import ContinuousActions, get_control_slices, get_default_action_names, require_discrete_actions
from cavok.env.step import Step
from cavok.errors import CavokError, ExportError
from cavok.policy.file_format import PolicyRecord, check_policy_path, write_policy_record

_MAX_SCORE = 1e300
"""Replaces a score of +inf in the softmax, which would otherwise compute inf - inf."""


def parse_action_names(names: Any) -> tuple[str, ...]:
    """Parse the `action_names` of a policy file.

    Args:
        names: The value in the file.

    Returns:
        The names.

    Raises:
        CavokError: If `names` is not a non-empty list of strings.
    """
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise CavokError(f"action_names must be a non-empty list of strings, not {names!r:.60}.")
    return tuple(names)


class Policy(ABC):
    """A callable from observations to action scores (logits or Q-values), of which the largest is the action.

    With several controls, their scores are concatenated, and `action_sizes` splits them.
    With continuous actions, each control has one score: its mean action, which `act` clips to the bounds.
    A subclass implements `scores`. To be saved, it also defines `kind`, `to_parts` and `from_parts`.

    Args:
        action_sizes: The number of actions of each control.
        num_features: The size of an observation, or None to accept any size.
        task: The environment that the policy is for, if it is known.
        continuous_actions: The controls, if the actions are continuous. `action_sizes` is then 1 for each.
    """

    kind: ClassVar[str | None] = None
    """The class's name among the `cavok.policy_kinds` entry points."""
    is_random: ClassVar[bool] = False
    """Whether the scores of the same observation can differ between calls."""
    is_deterministic: bool = False
    """Whether the scores are known to depend on the observation alone. If False, explainers test it."""
    source: str | None = None
    """What `load_policy` loaded, such as "built-in policy sector-a". None for an object passed in Python."""
    module: Any = None
    """The torch module from observations to scores, if there is one."""
    baseline: str | None = None
    """The baseline's name, if `load_policy` created this policy as a baseline of its environment."""
    continuous_actions: ContinuousActions | None = None
    """The controls and their bounds, or None if the actions are discrete."""
    proposed_actions: np.ndarray | None = None
    """For a shield, the wrapped policy's actions in the last `select_actions`. None for other policies."""

    def __init__(
        self,
        action_sizes: Sequence[int],
        num_features: int | None = None,
        task: Task | None = None,
        continuous_actions: ContinuousActions | None = None,
    ) -> None:
        self.action_sizes = tuple(action_sizes)
        if continuous_actions is not None:
            if self.action_sizes != continuous_actions.sizes:
                raise CavokError(
                    f"action_sizes must be {list(continuous_actions.sizes)} for the continuous actions "
                    f"{continuous_actions}, not {list(self.action_sizes)!r:.60}."
                )
            self.continuous_actions = continuous_actions
        self.num_features = num_features
        self.task = task

    def __getstate__(self) -> dict[str, Any]:
        # `source` holds a local path, and the benchmark scores the size of a policy's pickle.
        return {name: value for name, value in vars(self).items() if name != "source"}

    @abstractmethod
    def scores(self, observations: np.ndarray) -> np.ndarray:
        """Compute the action scores.

        Args:
            observations: `[n, features]`, already validated.

        Returns:
            `[n, sum(action_sizes)]`.
        """

    def __call__(self, observations: Any) -> np.ndarray:
        """Validate observations and compute their action scores.

        Args:
            observations: `[..., features]`.

        Returns:
            `[..., sum(action_sizes)]`.
        """
        array = self.validate_observations(observations)
        if array.ndim == 2:
            return self.scores(array)
        return self.scores(array.reshape(-1, array.shape[-1])).reshape(*array.shape[:-1], sum(self.action_sizes))

    def approximate_scores(self, observations: np.ndarray) -> np.ndarray:
        """Compute, as fast as possible, scores that select the same actions as `scores` and equal them up to rounding.

        Args:
            observations: `[n, features]`.

        Returns:
            `[n, sum(action_sizes)]`.
        """
        return self(observations)

    def validate_observations(self, observations: Any) -> np.ndarray:
        """Convert observations to an array that this policy accepts.

        Args:
            observations: Array-like `[..., features]`.

        Returns:
            The observations as an array.

        Raises:
            CavokError: If they are not numeric, or their last axis does not have size `num_features`.
        """
        array = np.asarray(observations)
        if array.ndim == 0 or array.dtype.kind not in "fiu" or self.num_features not in (None, array.shape[-1]):
            raise CavokError(
                f"This policy takes an array of numbers [n, {self.num_features or 'features'}], "
                f"not {array.dtype} of shape {array.shape}."
            )
        return array

    def probabilities(self, observations: Any) -> np.ndarray:
        """Compute the softmax of each control's scores.

        Args:
            observations: `[..., features]`.

        Returns:
            float64 `[..., sum(action_sizes)]`.

        Raises:
            CavokError: If a score is NaN, or all scores of a control are -inf.
            UnsupportedEnvError: If the actions are continuous.
        """
        require_discrete_actions(self, "Policy.probabilities")
        # With actions on the first axis, NumPy reduces over long contiguous rows, which is faster.
        scores = np.ascontiguousarray(self(observations).T, np.float64)
        if not np.isfinite(scores).all():
            self._check_scores(scores.T)
            scores = np.minimum(scores, _MAX_SCORE)
        exponentials = [
            np.exp(scores[control] - scores[control].max(0)) for control in get_control_slices(self.action_sizes)
        ]
        return np.concatenate([values / values.sum(0) for values in exponentials]).T

    def act(self, observations: Any) -> np.ndarray:
        """Select the action with the largest score, or the mean action clipped to its bounds.

        Args:
            observations: `[..., features]`.

        Returns:
            Integers `[...]`, or `[..., controls]` if there are several controls. Continuous actions are float32
            `[..., controls]`.

        Raises:
            CavokError: If a score is NaN, or all scores of a discrete control are -inf.
        """
        return self.convert_scores_to_actions(self(observations))

    def convert_scores_to_actions(self, scores: np.ndarray) -> np.ndarray:
        """Select actions as `act` does, from scores that are already computed.

        Args:
            scores: `[..., sum(action_sizes)]`.

        Returns:
            The actions, as from `act`.
        """
        if self.continuous_actions is not None:
            if np.isnan(scores).any():
                raise CavokError("The policy returned an action that is not a number (NaN).")
            return self.continuous_actions.clip(scores).astype(np.float32)
        if not np.isfinite(scores).all():
            self._check_scores(scores)
        actions = [scores[..., control].argmax(-1) for control in get_control_slices(self.action_sizes)]
        return actions[0] if len(actions) == 1 else np.stack(actions, -1)

    def bind(self, env: BatchEnv) -> Self:
        """Return the policy that acts in one batch: this one, unless it reads the batch's state, as a shield does.

        Args:
            env: The batch whose steps are passed to `select_actions`.
        """
        return self

    @property
    def unshielded(self) -> Policy:
        """The policy that a shield wraps, or else this one."""
        return self

    def select_actions(self, step: Step) -> np.ndarray:
        """Select the actions of the active agents of a batch.

        Args:
            step: The result of the batch's last `reset` or `step`.

        Returns:
            The argument of `BatchEnv.step`, with its `action_shape` and `action_dtype`, and 0 in empty slots.
        """
        active_actions = self.convert_scores_to_actions(self.approximate_scores(step.observations[step.active]))
        dtype = np.int64 if self.continuous_actions is None else np.float64
        actions = np.zeros(step.active.shape + active_actions.shape[1:], dtype)
        actions[step.active] = active_actions
        return actions

    @property
    def action_names(self) -> tuple[str, ...]:
        """The name of each score."""
        if self.task is not None and (not self.task.is_external or self.task.settings.get("names")):
            return self.task.get_spec().action_names
        if self.continuous_actions is not None:
            return self.continuous_actions.names
        return get_default_action_names(sum(self.action_sizes))

    def seed(self, seed: int) -> None:  # noqa: B027
        """Seed the policy's random number generator, if it has one.

        Args:
            seed: The seed.
        """

    def check_compatible(self, env: BatchEnv) -> None:
        """Check that this policy can act in an environment.

        Args:
            env: The environment.

        Raises:
            CavokError: If the number of features, the type of actions or the action sizes differ.
        """
        is_continuous = self.continuous_actions is not None
        if is_continuous != (env.continuous_actions is not None):
            policy_type, env_type = ("continuous", "discrete") if is_continuous else ("discrete", "continuous")
            hint = f" Set action_type={policy_type}." if hasattr(env.settings, "action_type") else ""
            raise CavokError(f"The policy has {policy_type} actions, but those of {env.task} are {env_type}.{hint}")
        if is_continuous and self.action_sizes != env.action_sizes:
            raise CavokError(
                f"The policy's actions are {self.continuous_actions}, but those of {env.task} are "
                f"{env.continuous_actions}."
            )
        if self.action_sizes != env.action_sizes or self.num_features not in (None, len(env.features)):
            raise CavokError(
                f"The policy takes {self.num_features or 'any number of'} features and chooses among "
                f"{list(self.action_sizes)} actions, "
                f"but {env.task} has {len(env.features)} and {list(env.action_sizes)}."
            )

    def save(self, path: str | Path) -> None:
        """Write a policy file, which `cavok.load_policy` reads.

        Args:
            path: The file. It is written as JSON if its suffix is `.json`, and as safetensors otherwise.

        Raises:
            ExportError: If this kind of policy cannot be saved.
            CavokError: If the suffix denotes a pickle.
        """
        check_policy_path(Path(path))
        description, arrays = self.to_parts()
        write_policy_record(PolicyRecord(self.kind, self.task, description, arrays), Path(path))

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Serialize the policy.

        Returns:
            A JSON-serializable description, and arrays by name.

        Raises:
            ExportError: If this kind of policy cannot be saved.
        """
        raise ExportError(f"A {type(self).__name__} is code, and cannot be saved as a policy file.")

    @classmethod
    def from_parts(cls, description: dict[str, Any], arrays: dict[str, np.ndarray], task: Task | None) -> Self:
        """Deserialize a policy. The arguments come from a file, so an implementation must validate them.

        Args:
            description: The description that `to_parts` returned.
            arrays: The arrays that `to_parts` returned.
            task: The policy's task, if it had one.

        Returns:
            The policy.
        """
        raise NotImplementedError

    def _check_scores(self, scores: np.ndarray) -> None:
        """Raise unless each control has a largest score in every row of `scores`, `[..., actions]`."""
        if np.isnan(scores).any():
            raise CavokError("The policy returned scores that are not numbers (NaN), so no action can be selected.")
        if any(np.isneginf(scores[..., control]).all(-1).any() for control in get_control_slices(self.action_sizes)):
            raise CavokError(
                "The policy masked every action of an observation (all scores are -inf), so no action can be "
                "selected. Leave at least one action unmasked."
            )
