"""The counterfactuals' track. The simulator builds each proposed state's observation, and the policy is run on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cavok.env.features import Factors
from cavok.policy.base import Policy
from cavok.utils.statistics import FRACTION, Support
from explainers.bench.instrumentation import call_explainer, summarize_costs
from explainers.bench.protocol import Decisions, validate_output
from explainers.bench.rows import Measurement
from explainers.bench.tracks.policy_views import select_actions
from explainers.bench.tracks.states import MIN_SAMPLE_SIZE, StateSample, require_sample_size

type CounterfactualFinder = Callable[[Policy, Decisions], Any]

RELATIVE_SIZES = Support(minimum=0, maximum=10)
"""Larger values are clipped. Otherwise a few of them would decide the mean, and its interval would be too narrow."""
_SEARCH_SIZES = np.geomspace(0.1, 20, 25)
"""The distances at which the search tries each direction, in radii."""
_REFINEMENT_FRACTIONS = np.linspace(0.75, 1, 26)
_REFINED_DIRECTION_COUNT = 6
_MAX_PAIR_DIRECTIONS = 120
_MAX_QUERY_ELEMENTS = 2**22
_RANGE_TOLERANCE = 1e-4
"""A factor may exceed its range by this fraction of its radius, which allows for rounding to float32."""
_POOL_FACTOR = 1.5


@dataclass(frozen=True)
class CounterfactualTask:
    """Decisions that have a counterfactual.

    Attributes:
        policy: The policy to explain.
        decisions: The `n` decisions.
        episodes: The episode of each, `[n]`.
        true_values: The factor values of the smallest counterfactuals that a dense search found, `[n, factors]`.
    """

    policy: Policy
    decisions: Decisions
    episodes: np.ndarray
    true_values: np.ndarray

    def score(self, finder: CounterfactualFinder, seed: int) -> dict[str, Measurement]:
        """Compute the metrics of a function that finds counterfactuals.

        Args:
            finder: The function to score. A row of its output that is not finite means that it found none.
            seed: The seed that it receives.

        Returns:
            The measurements, by metric name.

        Raises:
            CavokError: If the function modifies its inputs or returns another shape.
        """
        decisions = replace(self.decisions, seed=seed)
        # This call comes first, so that imports and compilation are not counted in the measured call's time.
        call_explainer(finder, self.policy, decisions.take(range(MIN_SAMPLE_SIZE)))
        output, cost = call_explainer(finder, self.policy, decisions)
        values = validate_output(output, self.true_values.shape, "n, factors")
        return self._measure_counterfactuals(values) | summarize_costs([cost], len(decisions))

    def score_truth(self) -> dict[str, Measurement]:
        """Compute the metrics of `true_values`."""
        return self._measure_counterfactuals(self.true_values)

    def _measure_counterfactuals(self, proposed_values: np.ndarray) -> dict[str, Measurement]:
        decisions = self.decisions
        original, low, high, radius = map(decisions.stack_factor_attribute, ("values", "low", "high", "radius"))
        is_proposed = np.isfinite(proposed_values).all(1)
        proposed_values = np.where(is_proposed[:, None], proposed_values, original)
        # The simulator cannot build a state outside the ranges, so it builds the nearest one inside them.
        values = proposed_values.clip(low, high)
        can_occur = (np.abs(proposed_values - values) <= _RANGE_TOLERANCE * radius).all(1)
        is_valid = is_proposed & (self.policy.act(decisions.observe(values[:, None])[:, 0]) != decisions.actions)
        true_sizes = _measure_sizes(self.true_values - original, radius)
        relative_sizes = _measure_sizes(values - original, radius) / true_sizes
        metrics = {
            "counterfactual_score": ((is_valid & can_occur) / np.maximum(relative_sizes, 1), FRACTION),
            "validity": (is_valid, FRACTION),
            "can_occur": (np.where(is_proposed, can_occur, np.nan), FRACTION),
            "relative_size": (
                np.where(is_valid, relative_sizes.clip(max=RELATIVE_SIZES.maximum), np.nan),
                RELATIVE_SIZES,
            ),
        }
        return {
            name: Measurement.from_episodes(samples, self.episodes, support)
            for name, (samples, support) in metrics.items()
        }

    def get_export_columns(self) -> dict[str, np.ndarray]:
        """Return the columns of the exported table, each with one row for each decision."""
        return {"episode": self.episodes, **self.decisions.get_export_columns(), "true_values": self.true_values}

    def get_export_metadata(self) -> dict[str, Any]:
        """Return the JSON-compatible metadata of the exported table."""
        return self.decisions.get_export_metadata()


def _measure_sizes(changes: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Return the sum over the last axis of the absolute changes in radii. A factor without a radius cannot change."""
    sizes: np.ndarray = (np.abs(changes) / np.where(radius > 0, radius, np.inf)).sum(-1)
    return sizes


def _create_directions(factor_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `[directions, factors]`: both signs of each factor, and a sample of the means of two of those."""
    axes = np.concatenate([np.eye(factor_count), -np.eye(factor_count)])
    first, second = np.triu_indices(len(axes), 1)
    pairs = rng.permutation(np.flatnonzero(second - first != factor_count))[:_MAX_PAIR_DIRECTIONS]
    return np.concatenate([axes, (axes[first[pairs]] + axes[second[pairs]]) / 2])


def search_counterfactual(policy: Policy, factors: Factors, action: int, directions: np.ndarray) -> np.ndarray | None:
    """Search a grid of distances along some directions for the smallest valid change of the action.

    Args:
        policy: A policy with one discrete control.
        factors: The factors of the decision.
        action: Its action.
        directions: `[directions, factors]`, in radii. The absolute values of each row sum to 1.

    Returns:
        The changed factor values, or None if no point of the grid changes the action.
    """

    def sort_valid_changes(changes: np.ndarray) -> np.ndarray:
        values = (factors.values + changes.reshape(-1, len(factors.values))).clip(factors.low, factors.high)
        observations = np.asarray(factors.observe(values), np.float32)
        valid_changes = values[select_actions(policy, observations) != action] - factors.values
        return valid_changes[np.argsort(_measure_sizes(valid_changes, factors.radius), kind="stable")]

    chunk_count = min(-(-len(_SEARCH_SIZES) * directions.size // _MAX_QUERY_ELEMENTS), len(_SEARCH_SIZES))
    for sizes in np.array_split(_SEARCH_SIZES, chunk_count):
        changes = sort_valid_changes(sizes[:, None, None] * directions * factors.radius)
        if len(changes):
            refined_changes = sort_valid_changes(
                _REFINEMENT_FRACTIONS[:, None, None] * changes[:_REFINED_DIRECTION_COUNT]
            )
            return np.asarray(factors.values + np.concatenate([refined_changes, changes])[0])
    return None


def build_counterfactual_task(states: StateSample, policy: Policy, count: int) -> CounterfactualTask:
    """Sample decisions, evenly over actions and episodes, and find their smallest counterfactuals.

    Args:
        states: The episodes.
        policy: The policy to explain, with one discrete control.
        count: The maximum number of decisions.

    Returns:
        The task. It omits decisions that are nearer to a change than the search resolves.

    Raises:
        NotApplicable: If too few decisions have a counterfactual.
    """
    actions = select_actions(policy, states.observations)
    rows = states.stratify_rows(np.arange(len(actions)), actions)
    decisions, selected = states.create_decisions(rows, actions, int(_POOL_FACTOR * count))
    directions = _create_directions(len(decisions.factors[0].values), np.random.default_rng(0))
    values_by_index: dict[int, np.ndarray] = {}
    for index, factors in enumerate(decisions.factors):
        values = search_counterfactual(policy, factors, decisions.actions[index], directions)
        if values is not None and _measure_sizes(values - factors.values, factors.radius) > _SEARCH_SIZES[0]:
            values_by_index[index] = values
        if len(values_by_index) == count:
            break
    require_sample_size(len(values_by_index), "sampled decisions with a counterfactual")
    indices = list(values_by_index)
    episodes = states.episodes[rows[selected[indices]]]
    return CounterfactualTask(policy, decisions.take(indices), episodes, np.array(list(values_by_index.values())))
