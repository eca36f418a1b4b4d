"""Greedy rollouts with discounted returns, times to failure, and snapshots from which other policies can continue."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cavok.env.base import BatchEnv, Snapshot, Task
from cavok.env.step import Step
from cavok.policy.base import Policy

# In steps. States that are closer in time are too correlated to add information.
_SNAPSHOT_INTERVAL = 3


class SimulationCost(NamedTuple):
    """An amount of simulation.

    Attributes:
        episodes: The number of episodes. A rollout from a snapshot counts as a complete episode.
        steps: The number of environment steps.
    """

    episodes: int = 0
    steps: int = 0

    def add(self, other: SimulationCost) -> SimulationCost:
        """Add two costs.

        Args:
            other: The cost to add.

        Returns:
            The sum.
        """
        return SimulationCost(self.episodes + other.episodes, self.steps + other.steps)


@dataclass(frozen=True)
class Trajectories:
    """One episode of a policy in each sub-environment of a batch, with one row for each agent step.

    Attributes:
        step_indices: The step of each row, counted from the start of the rollout, `[n]`.
        env_indices: The sub-environment of each row, `[n]`.
        slots: The agent's slot, `[n]`.
        states: The observations, `[n, num_features]`.
        trajectory_ids: An identifier that is unique to each agent of each episode, `[n]`.
        returns: The agent's discounted return from that step, `[n]`.
        steps_to_failure: The number of steps before the agent's last one if it failed, and otherwise infinity, `[n]`.
        snapshots: Snapshots of the batch at regular intervals, if they were requested.
        metrics: The environment's episode metrics by name, each `[num_episodes]`.
        cost: The simulation that was used.
    """

    step_indices: np.ndarray
    env_indices: np.ndarray
    slots: np.ndarray
    states: np.ndarray
    trajectory_ids: np.ndarray
    returns: np.ndarray
    steps_to_failure: np.ndarray
    snapshots: list[Snapshot]
    metrics: dict[str, np.ndarray]
    cost: SimulationCost

    @property
    def episode_returns(self) -> np.ndarray:
        """The sum of each episode's agents' discounted returns from their first steps, `[num_episodes]`."""
        _, first_rows = np.unique(self.trajectory_ids, return_index=True)
        return np.bincount(self.env_indices[first_rows], self.returns[first_rows], self.cost.episodes)

    @property
    def restorable_rows(self) -> np.ndarray:
        """The indices of the rows whose step has a snapshot."""
        return np.flatnonzero(self.step_indices % _SNAPSHOT_INTERVAL == 0)

    def build_snapshot(self, rows: np.ndarray) -> Snapshot:
        """Combine the environment states of some rows into one snapshot.

        Args:
            rows: A non-empty selection from `restorable_rows`.

        Returns:
            A snapshot with one sub-environment for each row.
        """
        sources = [
            (self.snapshots[step_index // _SNAPSHOT_INTERVAL], env_index)
            for step_index, env_index in zip(self.step_indices[rows], self.env_indices[rows], strict=True)
        ]
        arrays = {
            name: np.stack([snapshot.arrays[name][env_index] for snapshot, env_index in sources])
            for name in self.snapshots[0].arrays
        }
        return Snapshot(self.snapshots[0].task, arrays)


def collect_trajectories(
    policy: Policy, task: Task, episodes: int, seed: int, gamma: float, save_snapshots: bool = False
) -> Trajectories:
    """Run new episodes of a policy, with greedy actions.

    Args:
        policy: The policy.
        task: The environment and its settings.
        episodes: The number of episodes, which all run in one batch.
        seed: The seed of the episodes.
        gamma: The discount factor of the returns.
        save_snapshots: Whether to save the snapshots that `Trajectories.build_snapshot` needs.

    Returns:
        The trajectories. An agent has failed if it was truncated, or its outcome is the environment's hazard.
    """
    env = task.batch(episodes, restart=False)
    return _run_rollout(policy, env, env.reset(seed), gamma, save_snapshots)


def rollout_from_snapshot(policy: Policy, task: Task, snapshot: Snapshot, num_envs: int, gamma: float) -> Trajectories:
    """Continue the episodes of a snapshot to their ends, with greedy actions.

    Args:
        policy: The policy.
        task: The environment and its settings.
        snapshot: The initial states, including their random number generators.
        num_envs: The number of sub-environments in `snapshot`.
        gamma: The discount factor of the returns.

    Returns:
        The trajectories, without snapshots.
    """
    env = task.batch(num_envs, restart=False)
    return _run_rollout(policy, env, env.restore(snapshot), gamma, save_snapshots=False)


def _run_rollout(policy: Policy, env: BatchEnv, step: Step, gamma: float, save_snapshots: bool) -> Trajectories:
    """Step `env` from `step` until every episode has ended, and close it."""
    episode_metrics = np.zeros((env.num_envs, len(env.metric_names)))
    states = []
    snapshots = []
    transitions: list[tuple[np.ndarray, ...]] = []
    while step.active.any():
        if save_snapshots and len(transitions) % _SNAPSHOT_INTERVAL == 0:
            snapshots.append(env.snapshot())
        states.append(step.observations[step.active])
        acting_agent_ids = step.agent_ids
        step = env.step(policy.select_actions(step))
        episode_metrics[step.episode_done] = step.episode_metrics[step.episode_done]
        is_done = step.terminated | step.truncated
        has_failed = step.truncated
        if env.hazard is not None:
            has_failed = has_failed | env.hazard.find_failures(step.outcomes, env.outcome_names)
        transitions.append((acting_agent_ids, step.rewards, is_done, has_failed))
    env.close()

    agent_ids, rewards, dones, failures = map(np.array, zip(*transitions, strict=True))
    returns, steps_to_failure = _compute_returns_and_failure_times(rewards, dones, failures, gamma)
    is_active = agent_ids >= 0
    step_indices, env_indices, slots = np.nonzero(is_active)
    return Trajectories(
        step_indices=step_indices,
        env_indices=env_indices,
        slots=slots,
        states=np.concatenate(states),
        trajectory_ids=env_indices * len(env.possible_agents) + agent_ids[is_active],
        returns=returns[is_active],
        steps_to_failure=steps_to_failure[is_active],
        snapshots=snapshots,
        metrics=dict(zip(env.metric_names, episode_metrics.T, strict=True)),
        cost=SimulationCost(env.num_envs, int(is_active.any(-1).sum())),
    )


def _compute_returns_and_failure_times(
    rewards: np.ndarray, dones: np.ndarray, failures: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the discounted returns and the steps to failure. All arrays are `[num_steps, num_envs, num_slots]`."""
    num_steps = len(rewards)
    returns = np.zeros((num_steps + 1, *rewards.shape[1:]))
    steps_to_failure = np.zeros_like(returns)
    for step_index in reversed(range(num_steps)):
        is_done = dones[step_index]
        returns[step_index] = rewards[step_index] + gamma * returns[step_index + 1] * ~is_done
        terminal_values = np.where(failures[step_index], 0, np.inf)
        steps_to_failure[step_index] = np.where(is_done, terminal_values, steps_to_failure[step_index + 1] + 1)
    return returns[:-1], steps_to_failure[:-1]
