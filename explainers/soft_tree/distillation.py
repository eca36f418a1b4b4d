"""Distillation of a policy into a decision tree with DAgger (Ross, Gordon and Bagnell, 2011), and its evaluation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np

from cavok.env.base import Task
from cavok.evaluation.determinism import check_deterministic
from cavok.evaluation.metrics import Evaluation, evaluate
from cavok.experience import Experience, gather
from cavok.policy.base import Policy
from cavok.policy.conversion import as_policy, get_task
from cavok.utils.seeding import derive_seed
from cavok.utils.statistics import compute_selection_bounds
from cavok.utils.validation import validate_int
from explainers.soft_tree.explaining.search import ExplainingTreeSearch
from explainers.soft_tree.fidelity import Fidelity, RegressionFidelity, measure_fidelity
from explainers.soft_tree.fitting import TreeFitter, TreeOptions
from explainers.soft_tree.nodes import Inputs
from explainers.soft_tree.teacher import TeacherRecord
from explainers.soft_tree.tree import Tree

DEFAULT_EPISODES = 30
DEFAULT_ROUNDS = 14
MAX_FIDELITY_EPISODES = 100
"""The maximum number of episodes in which fidelity is measured. They hold far more decisions than it needs."""

_NUM_FITTERS = 3
_NUM_CANDIDATES = 5
_MAX_ATTEMPTS = 3
_ATTEMPT_SEED_STRIDE = 2**32
_SELECTION_EPISODE_FACTOR = 8
# A tree is accepted if its score is within this fraction of the teacher's.
_RELATIVE_SCORE_TOLERANCE = 0.003


@dataclass(frozen=True)
class Distillation:
    """A distilled tree and its evaluation on held-out episodes.

    Attributes:
        tree: The tree.
        fidelity: The tree's agreement with the teacher, on the teacher's trajectories.
        flown: The tree's closed-loop evaluation, in which it selects the actions.
        teacher: The teacher's evaluation in the same episodes.
    """

    tree: Tree
    fidelity: Fidelity | RegressionFidelity
    flown: Evaluation
    teacher: Evaluation

    def format_summary(self, score_name: str) -> str:
        """Format the result as one table cell.

        Args:
            score_name: The episode metric to show.

        Returns:
            The fidelity, majority baseline and mean recall in percent, followed by the closed-loop score. For
            continuous actions, the explained variance takes the place of the first three.
        """
        metrics = self.fidelity.get_metrics()
        names = ("fidelity", "majority", "mean_recall", "r_squared")
        percentages = " ".join(f"{metrics[name] * 100:5.1f}" for name in names if name in metrics)
        return f"{percentages} {self.flown.metrics[score_name].mean:6.2f}"

    def to_dict(self) -> dict[str, Any]:
        """Return the tree's size and the evaluation as JSON-serializable values."""
        return {
            "depth": self.tree.depth,
            "leaves": self.tree.leaf_count,
            **self.fidelity.to_dict(),
            "flown": self.flown.to_dict(),
            "teacher": self.teacher.to_dict(),
        }


def create_tree_inputs(task: Task, options: TreeOptions) -> Inputs:
    """Create the inputs of a tree.

    Args:
        task: The environment and its settings.
        options: The hyperparameters, of which `inputs` and `aim` are used.

    Returns:
        The environment's features or its readings.

    Raises:
        UnsupportedEnvError: If the environment lacks the requested readings.
    """
    spec = task.get_spec()
    has_extended = spec.readings is not None and spec.readings.extended is not None
    return Inputs.from_env(spec, options.inputs or ("extended" if has_extended and options.aim == "explain" else None))


def fit_tree_dagger(
    policy: Callable[[np.ndarray], Any],
    task: Task | None = None,
    options: TreeOptions | None = None,
    *,
    episodes: int = DEFAULT_EPISODES,
    rounds: int = DEFAULT_ROUNDS,
    seed: int = 0,
) -> Tree:
    """Fit a tree to a policy with DAgger (dataset aggregation).

    The first tree is fitted to the teacher's own episodes. Each round then runs the latest tree, labels the states
    that it visits with the teacher's actions, adds them to the dataset and refits. The result depends on the aim:

    - "explain": the rounds stop when a tree meets the targets of `ExplainingTreeSearch`, and that tree is pruned.
    - "fly": the tree with the best closed-loop score. If it is significantly worse than the teacher, the rounds are
      repeated with other seeds, at most twice.
    - "match": the first tree. This is behavioral cloning.

    Args:
        policy: The teacher.
        task: The environment and its settings. None selects the policy's.
        options: The tree's hyperparameters. None selects the defaults.
        episodes: The number of episodes in each round and in the initial dataset, which "explain" doubles.
        rounds: The number of DAgger rounds, from 0 to 100.
        seed: The seed of the episodes and of the fits.

    Returns:
        The selected tree, with a record of its teacher.

    Raises:
        CavokError: If an argument is invalid, or the policy is not deterministic.
    """
    task = get_task(policy, task)
    options = options or TreeOptions()
    teacher = as_policy(policy, task.batch())
    inputs = create_tree_inputs(task, options)
    validate_int("rounds", rounds, 0, 100)
    check_deterministic(teacher, task, "Distillation")
    is_explaining = options.aim == "explain"
    demonstration_count = validate_int("episodes", episodes, 1) * (2 if is_explaining else 1)
    demonstrations = gather(teacher, teacher, task, demonstration_count, derive_seed(seed, "distilling"))
    if is_explaining:
        tree = ExplainingTreeSearch(teacher, demonstrations, inputs, options, seed).run(rounds)
    elif options.aim == "match" or not rounds:
        tree = TreeFitter(inputs, options, seed * _NUM_FITTERS).fit(demonstrations.observations, demonstrations.actions)
    else:
        tree = _select_controller(teacher, demonstrations, inputs, options, rounds, seed)
    tree.teacher = TeacherRecord.from_policy(teacher, demonstrations.observations)
    return tree


def _select_controller(
    teacher: Policy, demonstrations: Experience, inputs: Inputs, options: TreeOptions, rounds: int, seed: int
) -> Tree:
    """Run DAgger with the aim "fly", and return the tree with the best closed-loop score."""
    task = demonstrations.task
    episodes = demonstrations.score.episodes
    score_name = task.env_class.score_name
    selection_seed = derive_seed(seed, "choosing")

    @cache
    def evaluate_candidate(tree: Tree) -> Evaluation:
        return evaluate(tree, task, episodes=_SELECTION_EPISODE_FACTOR * episodes, seed=selection_seed)

    teacher_lower_bound, _ = compute_selection_bounds(demonstrations.score.per_episode[score_name])
    target_score = teacher_lower_bound - _RELATIVE_SCORE_TOLERANCE * abs(teacher_lower_bound)
    candidates: list[Tree] = []
    for attempt in range(_MAX_ATTEMPTS):
        attempt_seed = seed + attempt * _ATTEMPT_SEED_STRIDE
        candidates += _run_dagger_rounds(teacher, demonstrations, inputs, options, rounds, attempt_seed)
        best_tree = max(candidates, key=lambda tree: _get_selection_key(evaluate_candidate(tree), score_name))
        _, upper_bound = compute_selection_bounds(evaluate_candidate(best_tree).per_episode[score_name])
        if upper_bound >= target_score:
            break
    return best_tree


def _get_selection_key(evaluation: Evaluation, score_name: str) -> tuple[float, float]:
    """Return the mean score, and the mean return to break ties."""
    return evaluation.metrics[score_name].mean or 0.0, evaluation.metrics["return"].mean or 0.0


def _run_dagger_rounds(
    teacher: Policy, demonstrations: Experience, inputs: Inputs, options: TreeOptions, rounds: int, seed: int
) -> list[Tree]:
    """Run DAgger, and return the last tree followed by the trees that scored best in their rounds."""
    task = demonstrations.task
    episodes = demonstrations.score.episodes
    samples = inputs.transform(demonstrations.observations)
    actions = demonstrations.actions
    # A small tree's closed-loop score depends on its initialization, so several fitters alternate on one dataset.
    fitters = cycle([TreeFitter(inputs, options, seed * _NUM_FITTERS + index) for index in range(_NUM_FITTERS)])
    tree = next(fitters).fit_samples(samples, actions)
    selection_keys: dict[Tree, tuple[float, float]] = {}
    for round_index in range(rounds):
        experience = gather(tree, teacher, task, episodes, derive_seed(seed, f"distilling {round_index}"))
        selection_keys[tree] = _get_selection_key(experience.score, task.env_class.score_name)
        samples = np.vstack([samples, inputs.transform(experience.observations)])
        actions = np.concatenate([actions, experience.actions])
        tree = next(fitters).fit_samples(samples, actions)
    ranked_trees = sorted(selection_keys, key=selection_keys.__getitem__)
    return [tree, *ranked_trees[-_NUM_CANDIDATES:]]


def evaluate_tree(tree: Tree, test_experience: Experience, teacher_evaluation: Evaluation, seed: int) -> Distillation:
    """Measure a tree's fidelity and closed-loop score.

    Args:
        tree: The tree.
        test_experience: The teacher's own decisions in the episodes of `seed`.
        teacher_evaluation: The teacher's evaluation with `seed`. The tree runs the same number of episodes.
        seed: The seed of the test episodes.

    Returns:
        The tree with its evaluation.
    """
    closed_loop_evaluation = evaluate(tree, test_experience.task, episodes=teacher_evaluation.episodes, seed=seed)
    fidelity = measure_fidelity(tree, test_experience.observations, test_experience.actions)
    return Distillation(tree, fidelity, closed_loop_evaluation, teacher_evaluation)


def distil(
    policy: Callable[[np.ndarray], Any],
    task: Task | None = None,
    *,
    episodes: int = DEFAULT_EPISODES,
    rounds: int = DEFAULT_ROUNDS,
    test_episodes: int = 100,
    seed: int = 0,
    **options: Any,
) -> Distillation:
    """Distil a policy into a decision tree with DAgger, and evaluate the tree on held-out episodes.

    Args:
        policy: The teacher.
        task: The environment and its settings. None selects the policy's.
        episodes: The number of episodes in each round.
        rounds: The maximum number of DAgger rounds, from 0 to 100. See `fit_tree_dagger`.
        test_episodes: The number of held-out episodes.
        seed: The seed of the episodes and of the fits.
        **options: Fields of `TreeOptions`, such as `aim` and `depth`.

    Returns:
        The tree, its fidelity, and the closed-loop evaluations of the tree and of the teacher.

    Raises:
        CavokError: If an argument is invalid, or the policy is not deterministic.
    """
    task = get_task(policy, task)
    validate_int("test_episodes", test_episodes, 1)
    tree = fit_tree_dagger(policy, task, TreeOptions.parse(options), episodes=episodes, rounds=rounds, seed=seed)
    teacher = as_policy(policy, task.batch())
    test_experience = gather(teacher, teacher, task, min(test_episodes, MAX_FIDELITY_EPISODES), seed)
    teacher_evaluation = evaluate(teacher, task, episodes=test_episodes, seed=seed)
    return evaluate_tree(tree, test_experience, teacher_evaluation, seed)
