"""Branches of an episode: from a recorded state, one agent's actions are replaced and the simulator runs on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cavok.env.base import BatchEnv
from cavok.env.step import Step
from cavok.policy.conversion import as_policy
from explainers.bench.protocol import NotApplicable
from explainers.bench.tracks.states import StateSample

MIN_BATCH_SIZE = 100
"""An environment whose efficient batch is smaller steps one episode at a time, and is too slow for many branches."""
_MAX_BATCH_SIZE = 512
_MAX_ALTERNATIVE_COUNT = 5


class BranchStep(NamedTuple):
    """One step of a batch of branches.

    Attributes:
        branches: The indices of the batch's branches.
        step_index: The number of steps since the recorded state.
        step: What the agents observed.
        actions: The actions that were applied.
        rewards: Their rewards, `[branches, slots]`.
    """

    branches: np.ndarray
    step_index: int
    step: Step
    actions: np.ndarray
    rewards: np.ndarray


def require_branching(env: BatchEnv) -> None:
    """Check that an environment can run branches.

    Args:
        env: A batch.

    Raises:
        NotApplicable: If it cannot continue from a snapshot, or is too slow.
    """
    if not env.can_step_from_snapshot:
        raise NotApplicable(f"The ground truth replays episodes from snapshots, and {env.name} cannot step from one.")
    if env.get_max_batch_size() < MIN_BATCH_SIZE:
        raise NotApplicable(f"The ground truth needs thousands of replays, for which {env.name} is too slow.")


def list_alternative_actions(env: BatchEnv) -> np.ndarray:
    """List the actions that replace an agent's own.

    Args:
        env: A batch.

    Returns:
        `[alternatives, *action_space.shape]`: all actions if there are few, and otherwise a fixed random sample.
    """
    if env.continuous_actions is None and len(env.action_sizes) == 1:
        return np.random.default_rng(0).permutation(env.action_sizes[0])[:_MAX_ALTERNATIVE_COUNT]
    rng = np.random.default_rng(0)
    return np.array([env.sample_actions(rng)[0, 0] for _ in range(_MAX_ALTERNATIVE_COUNT)])


def run_branches(
    states: StateSample,
    state_indices: np.ndarray,
    horizon_steps: int,
    agent_ids: np.ndarray | None = None,
    replacements: np.ndarray | None = None,
    hold_steps: int = 0,
) -> Iterator[BranchStep]:
    """Run the sample's policy from some of its states, with the random numbers of the original episodes.

    Args:
        states: The sample.
        state_indices: The first state of each branch, `[n]`.
        horizon_steps: The maximum number of steps.
        agent_ids: The agent of each branch whose actions are replaced, `[n]`. By default, there is none.
        replacements: Its action, `[n, *action_space.shape]`.
        hold_steps: The number of steps for which it takes that action. Then the policy acts again.

    Yields:
        Each step of each batch.
    """
    batch_size = min(_MAX_BATCH_SIZE, states.env.get_max_batch_size())
    for branches in np.array_split(np.arange(len(state_indices)), -(-len(state_indices) // batch_size)):
        snapshot = states.get_snapshot(state_indices[branches])
        env = snapshot.task.batch(len(branches), restart=False)
        policy = as_policy(states.policy, env)
        step = env.restore(snapshot)
        for index in range(horizon_steps):
            if not step.active.any():
                break
            actions = policy.select_actions(step)
            if agent_ids is not None and replacements is not None and index < hold_steps:
                env_indices, slots = np.nonzero(step.agent_ids == agent_ids[branches, None])
                actions[env_indices, slots] = replacements[branches[env_indices]]
            next_step = env.step(actions)
            yield BranchStep(branches, index, step, actions, next_step.rewards)
            step = next_step
        env.close()


def measure_losses(
    states: StateSample,
    state_indices: np.ndarray,
    horizon_steps: int,
    agent_ids: np.ndarray,
    replacements: np.ndarray,
    hold_steps: int,
) -> np.ndarray:
    """Measure how much the sum of all agents' rewards falls in each branch. The arguments are those of `run_branches`.

    Returns:
        The return of the original episode over the same steps, minus that of the branch, `[n]`.
    """
    distinct_states, inverse = np.unique(state_indices, return_inverse=True)
    original_returns = np.zeros(len(distinct_states))
    for branch_step in run_branches(states, distinct_states, horizon_steps):
        original_returns[branch_step.branches] += branch_step.rewards.sum(1, np.float64)
    losses = original_returns[inverse]
    for branch_step in run_branches(states, state_indices, horizon_steps, agent_ids, replacements, hold_steps):
        losses[branch_step.branches] -= branch_step.rewards.sum(1, np.float64)
    return losses
