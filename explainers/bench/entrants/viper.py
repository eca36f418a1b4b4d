"""VIPER as a surrogate: DAgger that resamples states by how much the teacher's choice matters in them."""

from dataclasses import dataclass

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from cavok.env.spaces import require_discrete_actions
from cavok.experience import Experience, gather
from cavok.policy.base import Policy
from cavok.policy.conversion import as_policy
from cavok.utils.seeding import derive_seed
from explainers.bench.entrants.sensitivity import measure_action_gaps

_MAX_DEPTH = 12
_ROUND_COUNT = 8
_SAMPLE_SIZE = 40_000


@dataclass(frozen=True)
class _TreeActions:
    """A function from observations to the integer actions of a scikit-learn tree."""

    classifier: DecisionTreeClassifier

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        return np.asarray(self.classifier.predict(observations), np.int64)


def fit_viper_tree(teacher: Policy, experience: Experience) -> Policy:
    """Fit an axis-aligned tree to the raw observation with VIPER.

    Args:
        teacher: The policy to imitate. Its scores take the place of Q-values.
        experience: The first round's data, and the task.

    Returns:
        The tree of the round with the best closed-loop score.

    Raises:
        UnsupportedEnvError: If the actions are continuous.
    """
    require_discrete_actions(teacher, "VIPER")
    task = experience.task
    rng = np.random.default_rng(0)
    batches = []
    candidates = []
    for round_index in range(_ROUND_COUNT):
        # The constant keeps the weights valid if all of a teacher's scores are equal.
        weights = measure_action_gaps(teacher, experience.observations) + 1e-9
        batches.append((experience.observations, experience.actions, weights))
        observations, actions, weights = map(np.concatenate, zip(*batches, strict=True))
        rows = rng.choice(len(weights), min(len(weights), _SAMPLE_SIZE), p=weights / weights.sum())
        classifier = DecisionTreeClassifier(max_depth=_MAX_DEPTH, random_state=0).fit(observations[rows], actions[rows])
        student = as_policy(_TreeActions(classifier), task.batch())
        seed = derive_seed(0, f"distilling {round_index}")
        experience = gather(student, teacher, task, experience.score.episodes, seed)
        metrics = experience.score.metrics
        candidates.append(((metrics[task.get_spec().score_name].mean, metrics["return"].mean), student))
    return max(candidates, key=lambda candidate: candidate[0])[1]
