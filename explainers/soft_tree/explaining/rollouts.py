"""The states that a tree visits in closed loop, labeled by its teacher and weighted by how much they matter."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cavok.env.base import Task
from cavok.env.spaces import get_control_slices
from cavok.evaluation.episodes import EpisodeStep, run_episodes
from cavok.evaluation.metrics import Evaluation, summarize_episodes
from cavok.policy.base import Policy
from explainers.soft_tree.tree import Tree

# Consecutive states are similar, so only about this many of a step's rows are retained.
_MAX_ROWS_PER_STEP = 300
_MAX_ROWS_PER_STRATUM = 15_000
_MAX_FAILURE_WEIGHT = 8.0
_CONFIDENCE_QUANTILE = 0.05
_MIN_CONFIDENCE = 0.1
_MAX_CONFIDENCE = 4.0
_CONFIDENCE_EXPONENT = 1.5


class LabeledRows(NamedTuple):
    """Training data.

    Attributes:
        samples: The tree's inputs, `[n, num_inputs]`.
        actions: The teacher's actions, `[n]` or `[n, controls]`.
        weights: The weight of each row, `[n]`. They sum to 1.
    """

    samples: np.ndarray
    actions: np.ndarray
    weights: np.ndarray


def collect_labeled_rows(
    tree: Tree, teacher: Policy, task: Task, episodes: int, seed: int
) -> tuple[LabeledRows, Evaluation]:
    """Run a tree, and label a sample of its states with the teacher's actions.

    Failures are rare, so the states of the agents that fail are oversampled and weigh more.

    Args:
        tree: The policy that acts.
        teacher: The policy that supplies the labels.
        task: The environment and its settings.
        episodes: The number of episodes.
        seed: The seed of the episodes and of the sample.

    Returns:
        The rows, and the tree's evaluation on the episodes.
    """
    rng = np.random.default_rng(seed)
    spec = task.get_spec()
    observations = []
    agent_keys = []
    row_weights = []
    failed_keys = [np.zeros(0, np.int64)]

    def record_steps() -> Iterator[EpisodeStep]:
        keys = np.zeros(0, np.int64)
        for episode_step in run_episodes(tree, task, episodes, seed):
            step = episode_step.step
            # An outcome belongs to the agent that held the slot in the previous step.
            if spec.hazard is not None and episode_step.step_index:
                failed_keys.append(keys[spec.hazard.find_failures(step.outcomes, spec.outcome_names).ravel()])
            episode_indices = episode_step.first_episode + np.arange(len(step.active))
            keys = (episode_indices[:, None] * len(spec.possible_agents) + step.agent_ids).ravel()
            rows = np.flatnonzero(step.active)
            stride = 1 + len(rows) // _MAX_ROWS_PER_STEP
            rows = rows[rng.integers(stride) :: stride]
            observations.append(step.observations.reshape(len(keys), -1)[rows])
            agent_keys.append(keys[rows])
            row_weights.append(np.full(len(rows), float(stride)))
            yield episode_step

    evaluation = summarize_episodes(record_steps())
    is_failed = np.isin(np.concatenate(agent_keys), np.concatenate(failed_keys))
    weights = np.concatenate(row_weights)
    failure_weight = np.clip(weights[~is_failed].sum() / max(weights[is_failed].sum(), 1), 1, _MAX_FAILURE_WEIGHT)
    weights[is_failed] *= failure_weight
    samples = []
    for stratum in (np.flatnonzero(is_failed), np.flatnonzero(~is_failed)):
        samples.append(rng.permutation(stratum)[:_MAX_ROWS_PER_STRATUM])
        weights[samples[-1]] *= max(len(stratum) / _MAX_ROWS_PER_STRATUM, 1)
    rows = np.concatenate(samples)
    selected_observations = np.concatenate(observations)[rows]
    scores = teacher(selected_observations.copy())
    weights = weights[rows] * _compute_confidence_weights(teacher, scores)
    actions = teacher.convert_scores_to_actions(scores)
    return LabeledRows(tree.inputs.transform(selected_observations), actions, weights / weights.sum()), evaluation


def _compute_confidence_weights(teacher: Policy, scores: np.ndarray) -> np.ndarray:
    """Return a weight `[n]` that grows with the lead of each row's best score over its second best.

    An error near the teacher's decision boundary corrects itself in a later step, and one far from it does not.
    """
    controls = [scores[:, control] for control in get_control_slices(teacher.action_sizes)]
    leads = [np.ptp(np.sort(control, 1)[:, -2:], 1) for control in controls if control.shape[1] > 1]
    if not leads:
        return np.ones(len(scores))
    lead = np.nan_to_num(np.min(leads, 0).astype(np.float64), posinf=1e30)
    return (
        np.clip(lead / (np.quantile(lead, _CONFIDENCE_QUANTILE) or 1.0), _MIN_CONFIDENCE, _MAX_CONFIDENCE)
        ** _CONFIDENCE_EXPONENT
    )
