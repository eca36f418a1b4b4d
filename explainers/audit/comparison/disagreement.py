"""How often, and how, two policies choose different actions in the same states."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cavok.env.base import BatchEnv, Task
from cavok.evaluation.episodes import run_episodes
from cavok.policy.action_change import measure_action_changes
from cavok.policy.base import Policy
from cavok.policy.conversion import as_policy
from cavok.utils.statistics import FRACTION, Estimate

_MAX_CHANGES = 10


@dataclass(frozen=True)
class ActionChange:
    """The decisions in which the reference takes one action and the other policy another.

    Attributes:
        reference_action: The reference's action, in words.
        action: The other policy's action, in words.
        decisions: The number of such decisions.
        fraction: Their fraction of the decisions in which the reference takes `reference_action`.
    """

    reference_action: str
    action: str
    decisions: int
    fraction: float


@dataclass(frozen=True)
class Disagreement:
    """The actions of a policy in the states that the reference policy visits.

    Attributes:
        episodes: The number of episodes.
        decisions: The number of decisions.
        rate: The fraction of decisions in which the actions differ, as `measure_action_changes` defines it.
        majority_rate: That fraction for always taking the reference's most frequent action. None if continuous.
        changes: The most frequent pairs of different discrete actions.
        mean_differences: By continuous control, the mean absolute difference in the control's unit.
    """

    episodes: int
    decisions: int
    rate: Estimate
    majority_rate: float | None
    changes: list[ActionChange]
    mean_differences: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        return asdict(self)


def measure_disagreement(reference: Policy, policy: Policy, task: Task, episodes: int, seed: int) -> Disagreement:
    """Run the reference, and query another policy in every state.

    Args:
        reference: The policy that acts.
        policy: The policy whose actions are only recorded.
        task: The environment and its settings.
        episodes: The number of episodes.
        seed: The seed of the episodes.

    Returns:
        The disagreement.
    """
    counts = np.zeros((2, episodes))
    pair_counts: Counter[tuple[int, int]] = Counter()
    absolute_differences = np.zeros(len(reference.action_sizes))
    for episode_step in run_episodes(reference, task, episodes, seed):
        env = episode_step.env
        active = episode_step.step.active
        if episode_step.step_index == 0:
            bound_policy = as_policy(policy, env)
            # With the reference's seed, two random policies would always agree.
            bound_policy.seed(seed + episode_step.first_episode + 1)
        if not active.any():
            continue
        actions = bound_policy.select_actions(episode_step.step)
        is_different = (measure_action_changes(env, episode_step.actions, actions) > 1) & active
        counts[:, episode_step.first_episode :][:, : env.num_envs] += (is_different.sum(1), active.sum(1))
        if env.continuous_actions is None:
            pair_counts.update(_count_action_pairs(env, episode_step.actions[active], actions[active]))
        else:
            absolute_differences += np.abs(episode_step.actions - actions)[active].sum(0)
    decisions = int(counts[1].sum())
    rate = Estimate.from_ratio(counts[0], counts[1], FRACTION)
    if env.continuous_actions is not None:
        controls = zip(env.continuous_actions.features, (absolute_differences / decisions).tolist(), strict=True)
        mean_differences = {control.label: abs(control.scale) * value for control, value in controls}
        return Disagreement(episodes, decisions, rate, None, [], mean_differences)
    reference_counts: Counter[int] = Counter()
    for (reference_action, _), count in pair_counts.items():
        reference_counts[reference_action] += count
    changes = [
        ActionChange(_describe(env, first), _describe(env, second), count, count / reference_counts[first])
        for (first, second), count in pair_counts.most_common()
        if first != second
    ]
    majority_rate = 1 - max(reference_counts.values()) / decisions
    return Disagreement(episodes, decisions, rate, majority_rate, changes[:_MAX_CHANGES], {})


def _count_action_pairs(env: BatchEnv, first: np.ndarray, second: np.ndarray) -> dict[tuple[int, int], int]:
    """Count the rows of two arrays `[n]` or `[n, controls]` by their pair of row-major joint action indices."""
    first_indices, second_indices = (
        np.ravel_multi_index(tuple(actions.reshape(len(actions), -1).T), env.action_sizes)
        for actions in (first, second)
    )
    # Sorting one complex array is much faster than np.unique over rows.
    pairs, counts = np.unique(first_indices + 1j * second_indices, return_counts=True)
    return {(int(pair.real), int(pair.imag)): count for pair, count in zip(pairs, counts.tolist(), strict=True)}


def _describe(env: BatchEnv, joint_index: int) -> str:
    return env.describe_action(np.reshape(np.unravel_index(joint_index, env.action_sizes), env.action_shape[2:]))
