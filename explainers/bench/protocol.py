"""The inputs and outputs of the benchmark's explainers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cavok.env.features import Factors, Features
from cavok.errors import CavokError
from cavok.policy.base import Policy
from cavok.policy.basic import convert_outputs_to_array

# The kinds of explainer. Each has a track, and the entry-point group `cavok.<kind>s`.
ATTRIBUTOR = "attributor"
SURROGATE = "surrogate"
COUNTERFACTUAL = "counterfactual"
STEP_RANKER = "step_ranker"
AGENT_RANKER = "agent_ranker"
KINDS = (ATTRIBUTOR, SURROGATE, COUNTERFACTUAL, STEP_RANKER, AGENT_RANKER)

# The two spaces in which an attributor can return scores.
FEATURE_SPACE = "features"
FACTOR_SPACE = "factors"

FACTOR_ATTRIBUTES = ("values", "low", "high", "radius")
"""The array attributes of `Factors`."""


class NotApplicable(Exception):
    """Raised by an explainer that does not support a task. The results record this instead of a failure."""


@dataclass(frozen=True)
class FactorScores:
    """An attributor's scores for factors instead of features.

    An unwrapped array is interpreted as factor scores only if its shape does not match the features.

    Attributes:
        scores: An array-like of shape `[n, factors]`.
    """

    scores: Any


@dataclass(frozen=True)
class Decisions:
    """The `n` decisions to attribute, or to find counterfactuals of.

    The policy has one discrete control, and all decisions have equally many factors.

    Attributes:
        observations: float32 `[n, features]`.
        actions: The actions that the policy selected, `[n]`.
        factors: For each decision, the state variables behind its observation: values, valid ranges and `observe`.
        features: The description of an observation's columns.
        background: A sample of observations from the same episodes, `[m, features]`.
        seed: The seed for the attributor's random number generator.
    """

    observations: np.ndarray
    actions: np.ndarray
    factors: list[Factors]
    features: Features
    background: np.ndarray
    seed: int = 0

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def baseline(self) -> np.ndarray:
        """The mean of `background`, `[features]`, which replaces masked features."""
        mean: np.ndarray = self.background.mean(0)
        return mean

    @cached_property
    def groups(self) -> list[str]:
        """The names of the groups by which explanations are compared, such as "intruder 2"."""
        return list(dict.fromkeys(get_group_names(self.features)))

    @cached_property
    def feature_groups(self) -> np.ndarray:
        """The index in `groups` of each feature, `[features]`."""
        return get_group_indices(self.features)

    @cached_property
    def factor_groups(self) -> np.ndarray:
        """The index in `groups` of each factor, `[factors]`.

        Groups are matched by name or, if the factors' groups are named after individual agents, by order.
        """
        factor_group_names = get_group_names(self.factors[0].features)
        if set(factor_group_names) <= set(self.groups):
            unique_names = self.groups
        else:
            unique_names = list(dict.fromkeys(factor_group_names))
        return np.array([unique_names.index(name) for name in factor_group_names])

    def stack_factor_attribute(self, name: str) -> np.ndarray:
        """Stack one attribute of `factors` over all decisions.

        Args:
            name: One of `FACTOR_ATTRIBUTES`.

        Returns:
            An array `[n, factors]`.
        """
        return np.array([getattr(factors, name) for factors in self.factors])

    def observe(self, values: np.ndarray) -> np.ndarray:
        """Compute the observations that other factor values would produce.

        Args:
            values: `m` sets of factor values for each decision, `[n, m, factors]`.

        Returns:
            The observations, float32 `[n, m, features]`.
        """
        observations = [factors.observe(rows) for factors, rows in zip(self.factors, values, strict=True)]
        return np.array(observations, np.float32)

    def nearby(self, offsets: np.ndarray) -> np.ndarray:
        """Perturb the factor values within their valid ranges.

        Args:
            offsets: Offsets in units of each factor's radius, broadcastable to `[n, m, factors]`.

        Returns:
            The perturbed and clipped values, `[n, m, factors]`.
        """
        values, low, high, radius = (self.stack_factor_attribute(name)[:, None] for name in FACTOR_ATTRIBUTES)
        perturbed_values: np.ndarray = np.clip(values + offsets * radius, low, high)
        return perturbed_values

    def with_factor_values(self, values: np.ndarray, policy: Policy) -> Self:
        """Compute the decisions at other factor values.

        Args:
            values: The new factor values, `[n, factors]`.
            policy: The policy that selects the new actions.

        Returns:
            A copy with new observations, actions and factors.
        """
        observations = self.observe(values[:, None])[:, 0]
        new_factors = [replace(factors, values=row) for factors, row in zip(self.factors, values, strict=True)]
        return replace(self, observations=observations, actions=policy.act(observations), factors=new_factors)

    def take(self, indices: Sequence[int] | np.ndarray) -> Self:
        """Select some of the decisions.

        Args:
            indices: The indices of the decisions.

        Returns:
            A copy with only those decisions, and the same `background`.
        """
        factors = [self.factors[index] for index in indices]
        return replace(self, observations=self.observations[indices], actions=self.actions[indices], factors=factors)

    def get_export_columns(self) -> dict[str, np.ndarray]:
        """Return the columns of an exported table, each with one row for each decision."""
        factor_columns = {f"factor_{name}": self.stack_factor_attribute(name) for name in FACTOR_ATTRIBUTES}
        return {"observation": self.observations, "action": self.actions, **factor_columns}

    def get_export_metadata(self) -> dict[str, Any]:
        """Return the JSON-compatible metadata of an exported table."""
        return {
            "features": self.features.to_list(),
            "groups": self.groups,
            "feature_groups": self.feature_groups.tolist(),
            "factor_groups": self.factor_groups.tolist(),
            "factor_names": [feature.name for feature in self.factors[0].features],
            "baseline": self.baseline.tolist(),
        }


@dataclass(frozen=True)
class Trajectories:
    """Steps of one agent in each of `n` episodes, in chronological order. A step ranker scores each step.

    Attributes:
        observations: float32 `[n, steps, features]`.
        actions: The actions that the policy selected, `[n, steps]`.
        step_indices: The index of each step in its episode, `[n, steps]`.
        features: The description of an observation's columns.
        background: A sample of observations from the same episodes, `[m, features]`.
        seed: The seed for the explainer's random number generator.
    """

    observations: np.ndarray
    actions: np.ndarray
    step_indices: np.ndarray
    features: Features
    background: np.ndarray
    seed: int = 0

    def __len__(self) -> int:
        return len(self.actions)


@dataclass(frozen=True)
class Teams:
    """Some agents over the same consecutive steps, in each of `n` episodes. An agent ranker scores each agent.

    The agents are in no meaningful order. After an agent has ended, its entries are 0.

    Attributes:
        observations: float32 `[n, agents, steps, features]`.
        actions: The actions that the policy selected, `[n, agents, steps]`.
        rewards: The rewards for those actions, `[n, agents, steps]`.
        active: Whether the agent acted in the step, `[n, agents, steps]`.
        features: The description of an observation's columns.
        background: A sample of observations from the same episodes, `[m, features]`.
        seed: The seed for the explainer's random number generator.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    active: np.ndarray
    features: Features
    background: np.ndarray
    seed: int = 0

    def __len__(self) -> int:
        return len(self.actions)


def get_group_indices(features: Features) -> np.ndarray:
    """Number the groups of a feature table in order of first occurrence.

    Args:
        features: A feature table.

    Returns:
        The index of each feature's group, `[features]`.
    """
    names = get_group_names(features)
    index_by_name = {name: index for index, name in enumerate(dict.fromkeys(names))}
    return np.array([index_by_name[name] for name in names])


def get_group_names(features: Features) -> list[str]:
    """Return the group name of each feature.

    Args:
        features: A feature table.

    Returns:
        One name for each feature. A feature without a group forms a group of its own name.
    """
    return [feature.group or feature.name for feature in features]


def validate_attributor_output(output: Any, decisions: Decisions) -> tuple[np.ndarray, str]:
    """Validate an attributor's output.

    Args:
        output: An array-like `[n, features]` or `[n, factors]`, or `FactorScores`.
        decisions: The decisions that the attributor received.

    Returns:
        The scores as float64, and `FEATURE_SPACE` or `FACTOR_SPACE`.

    Raises:
        CavokError: If `output` has another shape, is not numeric or is not finite.
    """
    shapes_by_space = {
        FEATURE_SPACE: decisions.observations.shape,
        FACTOR_SPACE: (len(decisions), len(decisions.factors[0].values)),
    }
    if isinstance(output, FactorScores):
        output = output.scores
        del shapes_by_space[FEATURE_SPACE]
    scores = convert_outputs_to_array(output)
    for space, shape in shapes_by_space.items():
        if scores.shape == shape:
            if not np.isfinite(scores).all():
                raise CavokError("The attributor returned scores that are NaN or infinite.")
            return scores.astype(np.float64), space
    expected_shapes = " or ".join(f"{shape} ({space})" for space, shape in shapes_by_space.items())
    raise CavokError(
        f"The attributor returned shape {scores.shape} with dtype {scores.dtype}; "
        f"expected a numeric array of shape {expected_shapes}."
    )


def validate_output(output: Any, shape: tuple[int, ...], axes: str) -> np.ndarray:
    """Convert an explainer's output to an array of one shape.

    Args:
        output: An array-like.
        shape: The required shape.
        axes: The names of the axes for the error message, such as "n, steps".

    Returns:
        A float64 array, which may hold NaN.

    Raises:
        CavokError: If `output` has another shape or is not numeric.
    """
    array = convert_outputs_to_array(output)
    if array.shape != shape:
        raise CavokError(f"The explainer returned shape {array.shape}; expected {shape}, which is [{axes}].")
    return array.astype(np.float64)


@dataclass(frozen=True)
class Attribution:
    """An attributor's validated output.

    Attributes:
        scores: float64 `[n, columns]`, where the columns are features or factors.
        space: `FEATURE_SPACE` or `FACTOR_SPACE`.
        group_membership: A one-hot matrix, `[columns, groups]`.
    """

    scores: np.ndarray
    space: str
    group_membership: np.ndarray

    @classmethod
    def from_output(cls, output: Any, decisions: Decisions) -> Attribution:
        """Create the attribution of an output that `validate_attributor_output` accepts.

        Args:
            output: The attributor's output.
            decisions: The decisions that the attributor received.
        """
        scores, space = validate_attributor_output(output, decisions)
        group_indices = decisions.feature_groups if space == FEATURE_SPACE else decisions.factor_groups
        return cls(scores, space, np.eye(len(decisions.groups))[group_indices])

    @property
    def group_magnitudes(self) -> np.ndarray:
        """The sum of each group's absolute scores, `[n, groups]`."""
        magnitudes: np.ndarray = np.abs(self.scores) @ self.group_membership
        return magnitudes

    @property
    def group_sums(self) -> np.ndarray:
        """The sum of each group's signed scores, `[n, groups]`."""
        sums: np.ndarray = self.scores @ self.group_membership
        return sums
