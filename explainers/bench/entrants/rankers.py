"""The references and the built-in explainers of the tracks of steps and agents.

Each function serves both tracks. It scores every decision, and an agent's score is the sum over its decisions.
"""

from collections.abc import Callable

import numpy as np

from cavok.policy.base import Policy
from explainers.bench.entrants.sensitivity import compute_gradients, compute_occlusions, measure_action_gaps
from explainers.bench.protocol import Teams, Trajectories


def _score_decisions(
    inputs: Trajectories | Teams, compute_scores: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Apply a function from observations `[m, features]` and actions `[m]` to scores `[m]`."""
    active = inputs.active if isinstance(inputs, Teams) else np.ones(inputs.actions.shape, np.bool_)
    scores = np.zeros(active.shape)
    scores[active] = compute_scores(inputs.observations[active], inputs.actions[active])
    return scores.sum(2) if isinstance(inputs, Teams) else scores


def rank_at_random(policy: Policy, inputs: Trajectories | Teams) -> np.ndarray:
    """Return random scores `[n, candidates]`.

    Args:
        policy: The policy to explain. It is not used.
        inputs: The steps or agents to rank.
    """
    return np.random.default_rng(inputs.seed).random(inputs.actions.shape[:2])


def rank_by_position(policy: Policy, inputs: Trajectories | Teams) -> np.ndarray:
    """Return scores `[n, candidates]` that rank the last step or agent first.

    Args:
        policy: The policy to explain. It is not used.
        inputs: The steps or agents to rank.
    """
    return np.tile(np.arange(inputs.actions.shape[1]), (len(inputs), 1))


def rank_by_gradient(policy: Policy, inputs: Trajectories | Teams) -> np.ndarray:
    """Return scores `[n, candidates]`: the sum of the absolute gradient of the action's probability.

    Args:
        policy: The policy to explain.
        inputs: The steps or agents to rank.
    """
    return _score_decisions(inputs, lambda *decisions: np.abs(compute_gradients(policy, *decisions)).sum(1))


def rank_by_occlusion(policy: Policy, inputs: Trajectories | Teams) -> np.ndarray:
    """Return scores `[n, candidates]`: the largest fall of the action's probability if a group is set to its mean.

    Args:
        policy: The policy to explain.
        inputs: The steps or agents to rank.
    """

    def compute_largest_falls(observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.asarray(compute_occlusions(policy, observations, actions, inputs.features, inputs.background).max(1))

    return _score_decisions(inputs, compute_largest_falls)


def rank_by_action_gap(policy: Policy, inputs: Trajectories | Teams) -> np.ndarray:
    """Return scores `[n, candidates]`: the best action's score minus the worst's, as in HIGHLIGHTS.

    Args:
        policy: The policy to explain.
        inputs: The steps or agents to rank.
    """
    return _score_decisions(inputs, lambda observations, _: measure_action_gaps(policy, observations))
