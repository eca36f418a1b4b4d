"""The decision at which two policies diverge in one episode."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cavok.env.base import BatchEnv, Snapshot, Task
from cavok.env.step import Step
from cavok.evaluation.episodes import run_episodes
from cavok.policy.action_change import measure_action_changes
from cavok.policy.base import Policy
from cavok.policy.conversion import as_policy

_COARSE_BRANCH_COUNT = 16
_MAX_AGENTS_IN_SENTENCE = 2


@dataclass(frozen=True)
class DifferentDecision:
    """One agent's two actions in the same state.

    Attributes:
        agent: The agent's name.
        action: The action of `Divergence.policy`, in words.
        other_action: The action of `Divergence.other_policy`, in words.
    """

    agent: str
    action: str
    other_action: str


@dataclass(frozen=True)
class Divergence:
    """A step of one policy's episode at which another policy would act differently.

    Attributes:
        episode: The episode's index.
        step: The step's index.
        policy: The name of the policy that acted up to this step.
        other_policy: The name of the other policy.
        decisions: The agents whose actions differ, starting with any that fail.
        failure_step: If not None, `policy` fails at this step. Running `other_policy` from `step` on was found to
            give no failure, and from the next step on to give one. If None, `step` is their first difference.
    """

    episode: int
    step: int
    policy: str
    other_policy: str
    decisions: list[DifferentDecision]
    failure_step: int | None

    def sentence(self) -> str:
        """Describe the step, and the first few decisions that differ."""
        clauses = [
            f"{decision.agent} “{decision.other_action}” instead of “{decision.action}”"
            for decision in self.decisions[:_MAX_AGENTS_IN_SENTENCE]
        ]
        if len(self.decisions) > len(clauses):
            clauses.append(f"and {len(self.decisions) - len(clauses)} more")
        if self.failure_step is None:
            context = f"{self.other_policy} first differs from {self.policy} at step {self.step}"
        else:
            context = (
                f"{self.policy} fails at step {self.failure_step}. {self.other_policy} prevents that if it takes "
                f"over at step {self.step}, but not one step later"
            )
        return f"Episode {self.episode}: {context}: {', '.join(clauses)}."

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, the sentence, and `at`: the first decision as `cavok explain --at` takes it."""
        at = f"{self.episode}:{self.step}:{self.decisions[0].agent}"
        return asdict(self) | {"at": at, "sentence": self.sentence()}


def find_divergence(
    policies: Mapping[str, Policy], task: Task, episode: int, seed: int, *, only_first_fails: bool = False
) -> Divergence | None:
    """Replay one episode of a policy, and find where another one would act differently.

    Args:
        policies: Two deterministic policies by name. The first one acts.
        task: The environment and its settings.
        episode: The episode's index.
        seed: The seed of the episodes.
        only_first_fails: Whether the episode fails under the first policy and not under the second. If so, and if
            the environment can step from snapshots, this searches for a late step at which the second can take over.

    Returns:
        The divergence, or None if the policies agree throughout.
    """
    (name, policy), (other_name, other_policy) = policies.items()
    decisions_by_step: dict[int, list[DifferentDecision]] = {}
    snapshots = []
    failed_agents: list[str] = []
    agent_ids = np.empty(0, np.int32)
    for episode_step in run_episodes(policy, task, range(episode, episode + 1), seed):
        env = episode_step.env
        step = episode_step.step
        if episode_step.step_index == 0:
            bound_policy = as_policy(other_policy, env)
            has_default_backend = env.settings == task.get_spec().settings
            seeks_takeover = only_first_fails and env.can_step_from_snapshot and has_default_backend
        elif seeks_takeover:
            failed_agents = [env.possible_agents[agent_id] for agent_id in agent_ids[_find_failures(env, step)[0]]]
        if failed_agents or not step.active.any():
            break
        agent_ids = step.agent_ids[0]
        decisions = _list_decisions(env, step, episode_step.actions, bound_policy.select_actions(step), seeks_takeover)
        if decisions:
            decisions_by_step[episode_step.step_index] = decisions
        if seeks_takeover:
            snapshots.append(env.snapshot())
        elif decisions:
            break
    env.close()
    takeover_step = _find_takeover_step(other_policy, snapshots) if failed_agents else None
    if takeover_step is not None and takeover_step in decisions_by_step:
        decisions = sorted(decisions_by_step[takeover_step], key=lambda decision: decision.agent not in failed_agents)
        return Divergence(episode, takeover_step, name, other_name, decisions, len(snapshots) - 1)
    if not decisions_by_step:
        return None
    first_step = min(decisions_by_step)
    return Divergence(episode, first_step, name, other_name, decisions_by_step[first_step], None)


def _find_failures(env: BatchEnv, step: Step) -> np.ndarray:
    """Return bool `[envs, slots]`: the agents that failed in `step`."""
    assert env.hazard is not None
    return env.hazard.find_failures(step.outcomes, env.outcome_names)


def _list_decisions(
    env: BatchEnv, step: Step, actions: np.ndarray, other_actions: np.ndarray, is_exact: bool
) -> list[DifferentDecision]:
    """List the agents whose actions differ. If `is_exact`, continuous actions are compared without a tolerance."""
    is_different = measure_action_changes(env, actions, other_actions) > (0 if is_exact else 1)
    return [
        DifferentDecision(
            env.get_agent_name(0, slot),
            env.describe_action(actions[0, slot]),
            env.describe_action(other_actions[0, slot]),
        )
        for slot in np.flatnonzero((is_different & step.active)[0]).tolist()
    ]


def _find_takeover_step(policy: Policy, snapshots: Sequence[Snapshot]) -> int | None:
    """Find a late snapshot from which `policy` completes the episode without a failure, unlike from the next one."""
    start = 0
    stop = len(snapshots)
    while True:
        stride = -(-(stop - start) // _COARSE_BRANCH_COUNT)
        is_safe = _run_branches(policy, snapshots[start:stop:stride])
        if not is_safe.any():
            return None
        start += stride * int(np.flatnonzero(is_safe)[-1])
        stop = min(stop, start + stride)
        if stride == 1:
            return start


def _run_branches(policy: Policy, snapshots: Sequence[Snapshot]) -> np.ndarray:
    """Run `policy` from each snapshot to the end of the episode, and return which of them have no failure."""
    task = snapshots[0].task
    arrays = {key: np.concatenate([snapshot.arrays[key] for snapshot in snapshots]) for key in snapshots[0].arrays}
    is_safe = np.ones(len(snapshots), np.bool_)
    with closing(task.batch(len(snapshots), restart=False)) as env:
        bound_policy = as_policy(policy, env)
        step = env.restore(Snapshot(task, arrays))
        while step.active[is_safe].any():
            step = env.step(bound_policy.select_actions(step))
            is_safe &= ~_find_failures(env, step).any(1)
    return is_safe
