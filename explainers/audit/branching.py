"""A failed episode with its snapshots, and batches of branches from them in which one agent acts differently."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from cavok.env.base import BatchEnv, Snapshot
from cavok.env.features import Hazard
from cavok.errors import UnknownNameError
from cavok.policy.base import Policy
from cavok.policy.conversion import as_policy

_MAX_BATCH_SIZE = 256
_MAX_HISTORY_BYTES = 2**28
"""Of a longer history of snapshots, the earliest are dropped."""
_MIN_STEPS_AFTER_FAILURE = 300
"""In a long episode, a branch ends this long after the failure, once the agents that failed have ended."""


class Branch(NamedTuple):
    """From `step`, for `step_count` steps, the agent `agent_id` sets `control` to `value`."""

    step: int
    agent_id: int
    control: int
    value: int | float
    step_count: int


class _RecordedStep(NamedTuple):
    snapshot: Snapshot
    actions: np.ndarray


@dataclass(frozen=True)
class FailedEpisode:
    """The replay of an episode with a failure. Steps count from the snapshot at which it starts.

    Attributes:
        policy: The policy.
        env: The batch of one sub-environment that replayed the episode.
        hazard: Its safety constraint.
        outcome: The name of the failure's outcome.
        failure_step: The step in which the agents ended with that outcome.
        closest_step: The first step with their least clearance. An outcome may follow a violation much later.
        clearance: That clearance.
        agent_ids: Those agents.
        other_failed_ids: The other agents that fail at any step.
        history: The state before each step, and its actions, up to `failure_step`.
    """

    policy: Policy
    env: BatchEnv
    hazard: Hazard
    outcome: str
    failure_step: int
    closest_step: int
    clearance: float
    agent_ids: list[int]
    other_failed_ids: list[int]
    history: list[_RecordedStep]

    @property
    def earliest_step(self) -> int:
        """The first step of `history` at which one of the agents that fail is active."""
        steps = range(self.failure_step + 1 - len(self.history), self.failure_step + 1)
        return next(step for step in steps if any(self.get_action(step, agent) is not None for agent in self.agent_ids))

    def get_action(self, step: int, agent_id: int) -> np.ndarray | None:
        """Return an agent's action `[controls]` at a step, or None if the agent is not active."""
        snapshot, actions = self._get_recorded_step(step)
        slots = np.flatnonzero(snapshot.arrays["agent_ids"][0] == agent_id)
        return np.ravel(actions[0, slots[0]]) if len(slots) else None

    def run_branches(self, branches: Sequence[Branch]) -> tuple[np.ndarray, np.ndarray]:
        """Run branches in closed loop.

        Args:
            branches: At least one.

        Returns:
            Whether each avoids the failure `[n]`, and the least clearance of the agents that had failed `[n]`.
        """
        batch_size = min(_MAX_BATCH_SIZE, self.env.get_max_batch_size())
        results = [self._run_batch(batch) for batch in batched(branches, batch_size, strict=False)]
        return np.concatenate([result[0] for result in results]), np.concatenate([result[1] for result in results])

    def _get_recorded_step(self, step: int) -> _RecordedStep:
        return self.history[step - self.failure_step - 1]

    def _run_batch(self, branches: Sequence[Branch]) -> tuple[np.ndarray, np.ndarray]:
        steps, agent_ids, controls, values, step_counts = map(np.array, zip(*branches, strict=True))
        snapshots = [self._get_recorded_step(branch.step).snapshot for branch in branches]
        task = snapshots[0].task
        arrays = {key: np.concatenate([part.arrays[key] for part in snapshots]) for key in snapshots[0].arrays}
        env = task.batch(len(branches), restart=False)
        policy = as_policy(self.policy, env)
        step = env.restore(Snapshot(task, arrays))
        # The last element serves the ID -1 of empty slots.
        is_involved_by_id = np.isin(np.arange(len(env.possible_agents) + 1), self.agent_ids)
        must_succeed_by_id = ~np.isin(np.arange(len(env.possible_agents) + 1), self.other_failed_ids)
        has_failed = np.zeros(len(branches), np.bool_)
        clearances = np.full(step.active.shape, np.inf)
        elapsed_count = 0
        while True:
            is_involved = is_involved_by_id[step.agent_ids]
            is_pending = is_involved.any(1) | (steps + elapsed_count <= self.failure_step + _MIN_STEPS_AFTER_FAILURE)
            is_acting = step.active & (is_pending & ~has_failed)[:, None]
            if not is_acting.any():
                break
            actions = policy.select_actions(replace(step, active=is_acting)).copy()
            rows, slots = np.nonzero((step.agent_ids == agent_ids[:, None]) & (elapsed_count < step_counts)[:, None])
            actions.reshape(*is_acting.shape, -1)[rows, slots, controls[rows]] = values[rows]
            must_succeed = must_succeed_by_id[step.agent_ids] & is_acting
            step = env.step(actions)
            has_failed |= (self.hazard.find_failures(step.outcomes, env.outcome_names) & must_succeed).any(1)
            np.fmin(clearances, env.get_clearances(), out=clearances, where=is_involved & is_acting)
            elapsed_count += 1
        env.close()
        return ~has_failed, clearances.min(1)


def replay_failure(policy: Callable[[np.ndarray], Any], snapshot: Snapshot, agent: str | None) -> FailedEpisode | None:
    """Run a policy from a snapshot, and record the steps up to a failure.

    Args:
        policy: A `Policy`, or anything that `as_policy` accepts.
        snapshot: One sub-environment.
        agent: The agent whose failure to find. By default, the first failure.

    Returns:
        None if there is no such failure, or the environment has no hazard or cannot step from a snapshot.

    Raises:
        UnknownNameError: If `agent` is not one of the environment's agents.
    """
    env = snapshot.task.with_default_backend().batch(restart=False)
    hazard = env.hazard
    if hazard is None or not env.can_step_from_snapshot:
        return None
    if agent is not None and agent not in env.possible_agents:
        raise UnknownNameError("agent", agent, env.possible_agents)
    bound_policy = as_policy(policy, env)
    step = env.restore(snapshot)
    snapshot_bytes = sum(array.nbytes for array in snapshot.arrays.values())
    history: deque[_RecordedStep] = deque(maxlen=max(_MAX_HISTORY_BYTES // snapshot_bytes, 1))
    least_clearances = np.full(len(env.possible_agents), np.inf)
    closest_steps = np.zeros(len(env.possible_agents), np.int64)
    failed_ids: list[int] = []
    episode = None
    step_index = 0
    while step.active.any():
        agent_ids = step.agent_ids[0].copy()
        actions = bound_policy.select_actions(step)
        if episode is None:
            history.append(_RecordedStep(env.snapshot(), actions))
        step = env.step(actions)
        clearances = env.get_clearances()[0]
        is_closer = (agent_ids >= 0) & (clearances < least_clearances[agent_ids])
        least_clearances[agent_ids[is_closer]] = clearances[is_closer]
        closest_steps[agent_ids[is_closer]] = step_index
        slots = np.flatnonzero(hazard.find_failures(step.outcomes[0], env.outcome_names))
        new_ids = sorted(agent_ids[slots].tolist())
        if episode is None and new_ids and (agent is None or env.possible_agents.index(agent) in new_ids):
            closest_id = min(new_ids, key=least_clearances.__getitem__)
            is_near = least_clearances[closest_id] < hazard.near_miss_threshold
            closest_step = int(closest_steps[closest_id]) if is_near else step_index
            episode = FailedEpisode(
                policy=bound_policy,
                env=env,
                hazard=hazard,
                outcome=env.outcome_names[step.outcomes[0, slots[0]]],
                failure_step=step_index,
                closest_step=max(closest_step, step_index + 1 - len(history)),
                clearance=float(least_clearances[closest_id]),
                agent_ids=sorted(new_ids, key=lambda agent_id: env.possible_agents[agent_id] != agent),
                other_failed_ids=[],
                history=list(history),
            )
        else:
            failed_ids += new_ids
        step_index += 1
        if episode is not None and step_index > episode.failure_step + _MIN_STEPS_AFTER_FAILURE:
            break
    env.close()
    return None if episode is None else replace(episode, other_failed_ids=failed_ids)
