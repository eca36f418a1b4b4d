"""Scoring of a surrogate on one task."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from cavok.env.spaces import get_control_slices
from cavok.evaluation.metrics import evaluate
from cavok.experience import Experience
from cavok.policy.base import Policy
from cavok.policy.conversion import as_policy
from cavok.utils.statistics import FRACTION, Estimate
from explainers.bench.instrumentation import assert_inputs_unchanged, measure_cost
from explainers.bench.rows import TEACHER_COPY, Measurement
from explainers.bench.tracks.policy_views import BIN_COUNT, convert_to_bins

type Surrogate = Callable[[Policy, Experience], Any]

EXPERIENCE_ARRAYS = ("observations", "actions", "episodes")
_MIN_COPY_FIDELITY = 0.9999
"""A copy of the teacher can fall short of 1 by rounding, at ties between two actions."""


class ActionCounts(NamedTuple):
    """How often the teacher, the student and both together took each action. All are `[episodes, actions]`."""

    teacher: np.ndarray
    student: np.ndarray
    agreed: np.ndarray


@dataclass(frozen=True)
class SurrogateTask:
    """A teacher and its experience, on which surrogates are scored.

    Attributes:
        policy: The teacher.
        train_experience: The decisions that a surrogate receives.
        test_experience: The teacher's decisions in other episodes, on which fidelity is measured.
        evaluation_episodes: The number of episodes of the closed-loop evaluation.
        evaluation_seed: The seed of those episodes.
        has_macro_f1: Whether the metrics have `macro_f1` in place of `mean_recall`.
    """

    policy: Policy
    train_experience: Experience
    test_experience: Experience
    evaluation_episodes: int
    evaluation_seed: int
    has_macro_f1: bool = False

    def score(self, surrogate: Surrogate, seed: int) -> dict[str, Measurement]:
        """Fit a surrogate, and compute its fidelity, closed-loop score, size and cost.

        Args:
            surrogate: The function to score.
            seed: The seed of the policy that it returns.

        Returns:
            The measurements, by metric name.

        Raises:
            CavokError: If the surrogate modifies its inputs or does not return a valid policy.
        """
        experience = self.train_experience
        task = experience.task

        def get_input_arrays() -> dict[str, np.ndarray]:
            return {name: getattr(experience, name) for name in EXPERIENCE_ARRAYS}

        with assert_inputs_unchanged(self.policy, get_input_arrays):
            with measure_cost(self.policy) as fitting_cost:
                student = as_policy(surrogate(self.policy, experience), task.batch())
            # The queries that the student makes to the teacher after fitting are counted too.
            with measure_cost(self.policy) as inference_cost:
                student.seed(seed)
                student_actions = student.act(self.test_experience.observations.copy())
                evaluation = evaluate(student, task, episodes=self.evaluation_episodes, seed=self.evaluation_seed)
        score_name = task.get_spec().score_name
        episode_scores = evaluation.per_episode[score_name].astype(float).tolist()
        measurements = self._measure_agreement(student_actions) | {
            "flown": Measurement(evaluation.metrics[score_name], episode_scores),
            "size_kb": Measurement.from_values(_compute_size_bytes(student) / 1000),
            "cpu_s": Measurement.from_values(fitting_cost.cpu_s),
            "queries": Measurement.from_values(fitting_cost.query_count + inference_cost.query_count),
        }
        if inference_cost.query_count or (measurements["fidelity"].estimate.mean or 0) >= _MIN_COPY_FIDELITY:
            measurements["fidelity"] = replace(measurements["fidelity"], marks=(TEACHER_COPY,))
        return measurements

    def _measure_agreement(self, student_actions: np.ndarray) -> dict[str, Measurement]:
        """Return the metrics of agreement over all controls, with episodes as the independent samples."""
        counts = count_actions(self.test_experience, student_actions)
        episode_fidelities = (counts.agreed.sum(1) / counts.teacher.sum(1)).tolist()
        if not self.test_experience.score.has_intervals:
            counts = ActionCounts(*(array[:1] for array in counts))
        fidelity = Estimate.from_ratio(counts.agreed.sum(1), counts.teacher.sum(1), FRACTION)
        measurements = {"fidelity": Measurement(fidelity, episode_fidelities)}
        if self.has_macro_f1:
            return {"macro_f1": Measurement.from_values(linearize_macro_f1(counts), FRACTION)} | measurements
        mean_recall = Estimate.from_samples(linearize_mean_recall(counts.agreed, counts.teacher), FRACTION)
        return measurements | {"mean_recall": Measurement(mean_recall, [])}

    def get_export_columns(self) -> dict[str, np.ndarray]:
        """Return the columns of the exported table, with the training rows before the test rows."""
        splits = (self.train_experience, self.test_experience)
        return {
            "split": np.repeat(["train", "test"], [len(split.actions) for split in splits]),
            "episode": np.concatenate([split.episodes for split in splits]),
            "observation": np.concatenate([split.observations for split in splits]),
            "action": np.concatenate([split.actions for split in splits]),
        }

    def get_export_metadata(self) -> dict[str, Any]:
        """Return the JSON-compatible metadata of the exported table."""
        spec = self.train_experience.task.get_spec()
        return {
            "features": spec.features.to_list(),
            "action_names": spec.action_names,
            "action_sizes": spec.action_sizes,
        }


def count_actions(experience: Experience, student_actions: np.ndarray) -> ActionCounts:
    """Count a student's and the teacher's actions in each episode.

    Args:
        experience: The teacher's decisions.
        student_actions: The student's actions on the same observations.

    Returns:
        The counts. A continuous control has one action for each of its bins.
    """
    spec = experience.task.get_spec()
    action_sizes = spec.action_sizes
    actions = np.array([experience.actions, student_actions]).reshape(2, len(student_actions), -1)
    if spec.continuous_actions is not None:
        actions = convert_to_bins(actions, spec.continuous_actions)
        action_sizes = (BIN_COUNT,) * len(action_sizes)
    shape = (experience.score.episodes, sum(action_sizes))
    control_offsets = [columns.start for columns in get_control_slices(action_sizes)]
    teacher_cells, student_cells = experience.episodes[:, None] * shape[1] + actions + control_offsets
    cells = (teacher_cells, student_cells, teacher_cells[teacher_cells == student_cells])
    return ActionCounts(*(np.bincount(part.ravel(), minlength=math.prod(shape)).reshape(shape) for part in cells))


def linearize_mean_recall(agreed_counts: np.ndarray, action_counts: np.ndarray) -> np.ndarray:
    """Linearize the mean recall over actions, so that episodes are its independent samples.

    Args:
        agreed_counts: How often the student agreed with each action of the teacher, `[episodes, actions]`.
        action_counts: How often the teacher took each action, `[episodes, actions]`.

    Returns:
        Values `[episodes]` whose mean has the value and the variance of the mean recall.
    """
    is_used = action_counts.sum(0) > 0
    agreed_counts = agreed_counts[:, is_used]
    action_counts = action_counts[:, is_used]
    recalls = agreed_counts.sum(0) / action_counts.sum(0)
    values: np.ndarray = (recalls + (agreed_counts - recalls * action_counts) / action_counts.mean(0)).mean(1)
    return values


def linearize_macro_f1(counts: ActionCounts) -> np.ndarray:
    """Linearize the mean F1 score over the teacher's actions, so that episodes are its independent samples.

    Args:
        counts: The actions in each episode.

    Returns:
        Values `[episodes]` whose mean has the value and the variance of the macro F1 score.
    """
    is_used = counts.teacher.any(0)
    # Like recall, an action's F1 score is a ratio of two sums over episodes.
    return linearize_mean_recall(2 * counts.agreed[:, is_used], (counts.teacher + counts.student)[:, is_used])


def _compute_size_bytes(policy: Policy) -> int:
    """Return the compressed size of the policy's file contents or, if it has no file format, of its pickle."""
    content = policy.to_parts() if policy.kind else getattr(policy, "function", policy)
    return len(zlib.compress(cloudpickle.dumps(content)))
