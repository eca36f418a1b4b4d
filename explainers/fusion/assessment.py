"""Paired comparison of policies: the return that each one achieves from the same states."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cavok.env.base import Task
from cavok.policy.base import Policy
from explainers.fusion.rollouts import SimulationCost, Trajectories, collect_trajectories, rollout_from_snapshot


@dataclass(frozen=True)
class Assessment:
    """The result of `assess_policies`.

    Attributes:
        states: The observations at which the policies were compared, `[num_states, num_features]`.
        returns: Each policy's discounted return from each state, with common random numbers,
            `[num_states, num_policies]`.
        visited_states: Every observation of the policies' own episodes, `[n, num_features]`.
        cost: The simulation that was used.
    """

    states: np.ndarray
    returns: np.ndarray
    visited_states: np.ndarray
    cost: SimulationCost


def assess_policies(
    policies: Sequence[Policy], task: Task, source_episode_count: int, max_states: int, seed: int, gamma: float
) -> Assessment:
    """Run episodes of each policy, and continue them with every other policy from a sample of their states.

    Args:
        policies: The policies.
        task: The environment and its settings.
        source_episode_count: The number of episodes of each policy from which states are sampled.
        max_states: The maximum number of states, divided equally among the policies.
        seed: The seed of the episodes and of the sampling.
        gamma: The discount factor of the returns.

    Returns:
        The sampled states and each policy's return from them.
    """
    rng = np.random.default_rng(seed)
    cost = SimulationCost()
    visited_states = []
    sampled_states = [np.empty((0, len(task.get_spec().features)))]
    sampled_returns = [np.empty((0, len(policies)))]
    for source_policy in policies:
        source = collect_trajectories(source_policy, task, source_episode_count, seed, gamma, save_snapshots=True)
        visited_states.append(source.states)
        cost = cost.add(source.cost)
        rows = rng.permutation(_find_disagreements(policies, source))[: max_states // len(policies)]
        if not len(rows):
            continue
        returns = np.repeat(source.returns[rows, None], len(policies), 1)
        snapshot = source.build_snapshot(rows)
        for policy_index, policy in enumerate(policies):
            if policy is not source_policy:
                rollout = rollout_from_snapshot(policy, task, snapshot, len(rows), gamma)
                is_sampled_agent = rollout.slots == source.slots[rows][rollout.env_indices]
                returns[:, policy_index] = rollout.returns[(rollout.step_indices == 0) & is_sampled_agent]
                cost = cost.add(rollout.cost)
        sampled_states.append(source.states[rows])
        sampled_returns.append(returns)
    return Assessment(
        np.concatenate(sampled_states), np.concatenate(sampled_returns), np.concatenate(visited_states), cost
    )


def _find_disagreements(policies: Sequence[Policy], trajectories: Trajectories) -> np.ndarray:
    """Return the restorable rows at which the policies' actions differ. Only there does the choice matter."""
    rows = trajectories.restorable_rows
    actions = np.array([policy.act(trajectories.states[rows]).reshape(len(rows), -1) for policy in policies])
    disagreement_rows: np.ndarray = rows[(actions != actions[0]).any((0, 2))]
    return disagreement_rows
