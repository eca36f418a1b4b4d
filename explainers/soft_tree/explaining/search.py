"""DAgger until a tree agrees on the rare actions and works in closed loop, and then pruning."""

import logging
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from cavok.evaluation.metrics import evaluate
from cavok.experience import Experience, gather
from cavok.policy.base import Policy
from cavok.utils.seeding import derive_seed
from cavok.utils.statistics import compute_selection_bounds
from explainers.soft_tree.explaining.rollouts import LabeledRows, collect_labeled_rows
from explainers.soft_tree.fidelity import Fidelity, RegressionFidelity, measure_fidelity
from explainers.soft_tree.fitting import WEIGHT_EXPONENTS, TreeOptions, validate_training_data
from explainers.soft_tree.nodes import Inputs
from explainers.soft_tree.oblique.model import ObliqueTree, TrainingSet
from explainers.soft_tree.tree import Tree

logger = logging.getLogger(__name__)

# The targets on the validation episodes.
MIN_RECALL = 0.85
MIN_PRECISION = 0.67
MIN_R_SQUARED = 0.85
SCORE_TOLERANCE = 0.005
"""The fraction of the teacher's closed-loop score that a tree may lose, unless two standard errors are more."""

# A shortfall of 1% of the teacher's score counts as much as one of 8 points of recall.
_SCORE_SHORTFALL_WEIGHT = 8.0
_MAX_PRUNING_LOSS = 0.03
_PRUNING_FACTOR = 0.7
_ROUND_EPISODE_FACTOR = 4
_SELECTION_EPISODE_FACTOR = 10
_FINALIST_COUNT = 5
# The total weight of the DAgger rows, if that of the teacher's own episodes is 1.
_INITIAL_DAGGER_WEIGHT = 1.2
_DAGGER_WEIGHT_RANGE = (0.2, 2.0)
_DAGGER_WEIGHT_FACTOR = 1.25
_EXPONENT_STEP = 0.03
# The data changes most in the first rounds, and a tree's upper splits cannot follow it.
_REGROWTH_ROUNDS = 3


@dataclass(frozen=True)
class _Candidate:
    """A tree with its training state and its validation results. A shortfall is 0 if the target is met."""

    tree: Tree
    model: ObliqueTree
    data: TrainingSet
    fidelity: Fidelity | RegressionFidelity
    score_shortfall: float = 0.0
    is_confirmed: bool = False
    """Whether `score_shortfall` is from the selection episodes, and not from the few of a DAgger round."""

    @property
    def agreement(self) -> float:
        """The mean of recall and precision on the rare actions, or the explained variance."""
        if isinstance(self.fidelity, RegressionFidelity):
            return 1.0 if self.fidelity.r_squared is None else self.fidelity.r_squared
        return sum(_get_recall_and_precision(self.fidelity)) / 2

    @property
    def agreement_shortfall(self) -> float:
        if isinstance(self.fidelity, RegressionFidelity):
            return max(MIN_R_SQUARED - self.agreement, 0)
        recall, precision = _get_recall_and_precision(self.fidelity)
        differences = (MIN_RECALL - recall, MIN_PRECISION - precision, self.fidelity.majority - self.fidelity.fidelity)
        return sum(max(difference, 0) for difference in differences)

    @property
    def shortfall(self) -> float:
        return self.agreement_shortfall + _SCORE_SHORTFALL_WEIGHT * self.score_shortfall


def _get_recall_and_precision(fidelity: Fidelity) -> tuple[float, float]:
    """Return those of the rare actions. Both are 1 if neither the teacher nor the tree takes any."""
    rare = fidelity.rare_actions
    return (1.0, 1.0) if fidelity.fidelity == 1 else (rare.recall or 0.0, rare.precision or 0.0)


class ExplainingTreeSearch:
    """Finds the smallest tree that agrees with a teacher on its rare actions and scores as well in closed loop.

    Args:
        teacher: The policy to explain.
        demonstrations: The teacher's own episodes, for training. The other numbers of episodes are multiples of theirs.
        inputs: The inputs and actions of the tree.
        options: The hyperparameters.
        seed: The seed of the episodes and of the subsamples.
    """

    def __init__(
        self, teacher: Policy, demonstrations: Experience, inputs: Inputs, options: TreeOptions, seed: int
    ) -> None:
        self._teacher = teacher
        self._task = demonstrations.task
        self._inputs = inputs
        self._options = options
        self._seed = seed
        self._selection_seed = derive_seed(seed, "choosing")
        self._rng = np.random.default_rng(derive_seed(seed, "subsampling"))
        self._episodes = max(demonstrations.score.episodes // 2, 1)
        self._score_name = self._task.get_spec().score_name
        self._validation = gather(teacher, teacher, self._task, 2 * self._episodes, derive_seed(seed, "validating"))
        samples = inputs.transform(demonstrations.observations)
        self._rows = [LabeledRows(samples, demonstrations.actions, np.full(len(samples), 1 / len(samples)))]
        self._weight_exponent = WEIGHT_EXPONENTS["explain"]
        self._dagger_weight = _INITIAL_DAGGER_WEIGHT
        evaluations = (demonstrations.score, self._validation.score)
        teacher_scores = np.concatenate([evaluation.per_episode[self._score_name] for evaluation in evaluations])
        lower_bound, upper_bound = compute_selection_bounds(teacher_scores)
        self._score_scale = max(abs(lower_bound), abs(upper_bound)) or 1.0
        self._target_score = min(lower_bound, (lower_bound + upper_bound) / 2 - SCORE_TOLERANCE * self._score_scale)

    def run(self, rounds: int) -> Tree:
        """Run at most `rounds` of DAgger, and prune the best tree. A warning is logged if it misses a target."""
        with threadpool_limits(1, "blas"):
            best = self._prune(self._run_dagger(rounds))
        if best.shortfall > 0:
            misses = ["agrees less with the policy"] * (best.agreement_shortfall > 0)
            misses += ["scores lower in closed loop"] * (best.score_shortfall > 0)
            message = "The best tree of depth %d or less %s than the aim 'explain' asks. A larger depth may help."
            logger.warning(message, self._options.max_depth, " and ".join(misses))
        return best.tree

    def _run_dagger(self, rounds: int) -> _Candidate:
        """Return the first tree that meets the targets, or else the one that comes closest."""
        candidates: list[_Candidate] = []
        for round_index in range(rounds + 1):
            candidate = self._fit(candidates[-1] if candidates else None, round_index)
            mean_score = self._add_dagger_rows(candidate.tree, round_index)
            candidate = replace(candidate, score_shortfall=self._compute_score_shortfall(mean_score))
            if candidate.shortfall == 0:
                candidate = self._confirm(candidate)
            logger.debug("Round %d: %s Closed loop: %.4g.", round_index, candidate.fidelity.sentence(), mean_score)
            if candidate.shortfall == 0:
                return candidate
            candidates.append(candidate)
            if round_index + 1 >= _REGROWTH_ROUNDS:
                self._adapt_weights(candidate)
        finalists = sorted(candidates, key=lambda candidate: candidate.shortfall)[:_FINALIST_COUNT]
        return min(map(self._confirm, finalists), key=lambda candidate: candidate.shortfall)

    def _fit(self, previous: _Candidate | None, round_index: int) -> _Candidate:
        """Fit a tree to all rows, from a single leaf or from the previous tree."""
        samples, actions, weights = map(np.concatenate, zip(*self._rows, strict=True))
        validate_training_data(self._inputs, samples, actions)
        weights[len(self._rows[0].weights) :] *= self._dagger_weight / max(len(self._rows) - 1, 1)
        is_error = None
        if previous is not None and self._inputs.continuous_actions is None:
            leaf_actions = previous.tree.convert_scores_to_actions(previous.tree.nodes.scores)
            is_error = (leaf_actions[previous.tree.find_leaves(samples)] != actions).reshape(len(actions), -1).any(1)
        data = TrainingSet.from_samples(
            self._inputs, samples, actions, self._weight_exponent, self._rng, weights, is_error
        )
        if previous is None or round_index < _REGROWTH_ROUNDS:
            model = ObliqueTree.create_leaf(samples.shape[1], self._options.max_depth, self._options.max_terms)
        else:
            model = deepcopy(previous.model)
        model.fit(data)
        return self._create_candidate(model, data)

    def _create_candidate(self, model: ObliqueTree, data: TrainingSet) -> _Candidate:
        tree = model.export(data, self._inputs)
        fidelity = measure_fidelity(tree, self._validation.observations, self._validation.actions)
        return _Candidate(tree, model, data, fidelity)

    def _add_dagger_rows(self, tree: Tree, round_index: int) -> float:
        """Run `tree`, add a sample of its states to the training data, and return its mean score."""
        seed = derive_seed(self._seed, f"distilling {round_index}")
        # The first trees fail so often that few episodes show enough failures.
        episodes = self._episodes * (_ROUND_EPISODE_FACTOR if round_index + 1 >= _REGROWTH_ROUNDS else 1)
        rows, evaluation = collect_labeled_rows(tree, self._teacher, self._task, episodes, seed)
        self._rows.append(rows)
        return evaluation.metrics[self._score_name].mean or 0.0

    def _compute_score_shortfall(self, mean_score: float) -> float:
        return max(self._target_score - mean_score, 0) / self._score_scale

    def _confirm(self, candidate: _Candidate) -> _Candidate:
        """Measure the closed-loop score on the selection episodes, which are the same for all candidates."""
        if candidate.is_confirmed:
            return candidate
        episodes = _SELECTION_EPISODE_FACTOR * self._episodes
        evaluation = evaluate(candidate.tree, self._task, episodes=episodes, seed=self._selection_seed)
        lower_bound, upper_bound = compute_selection_bounds(evaluation.per_episode[self._score_name])
        # This is one standard error below the mean, because the best of several noisy means is an overestimate.
        score = lower_bound + (upper_bound - lower_bound) / 4
        logger.debug("%d leaves score at least %.4g in closed loop.", candidate.model.leaf_count, score)
        return replace(candidate, score_shortfall=self._compute_score_shortfall(score), is_confirmed=True)

    def _adapt_weights(self, candidate: _Candidate) -> None:
        """Shift the weights of the rare actions and of the DAgger rows toward the targets that `candidate` misses."""
        if isinstance(candidate.fidelity, Fidelity):
            recall, precision = _get_recall_and_precision(candidate.fidelity)
            direction = (recall < MIN_RECALL) - (precision < MIN_PRECISION)
            self._weight_exponent = float(np.clip(self._weight_exponent + _EXPONENT_STEP * direction, 0, 0.5))
        direction = 1 if _SCORE_SHORTFALL_WEIGHT * candidate.score_shortfall > candidate.agreement_shortfall else -1
        dagger_weight = self._dagger_weight * _DAGGER_WEIGHT_FACTOR**direction
        self._dagger_weight = float(np.clip(dagger_weight, *_DAGGER_WEIGHT_RANGE))

    def _prune(self, best: _Candidate) -> _Candidate:
        """Return the smallest pruned tree that is as close to the targets as `best`, and agrees almost as well."""
        candidates = []
        model = best.model
        while model.leaf_count > 1:
            model = deepcopy(model)
            model.prune(best.data, max(int(_PRUNING_FACTOR * model.leaf_count), 1))
            model.optimize(best.data)
            candidate = self._create_candidate(model, best.data)
            logger.debug("%d leaves: %s", model.leaf_count, candidate.fidelity.sentence())
            if candidate.agreement < best.agreement - _MAX_PRUNING_LOSS:
                break
            if candidate.agreement_shortfall <= best.agreement_shortfall:
                candidates.append(candidate)
        for candidate in reversed(candidates):
            # A few episodes reject most of the trees that are too small.
            evaluation = evaluate(candidate.tree, self._task, episodes=self._episodes, seed=self._selection_seed)
            _, upper_bound = compute_selection_bounds(evaluation.per_episode[self._score_name])
            if self._compute_score_shortfall(upper_bound) <= best.score_shortfall:
                confirmed_candidate = self._confirm(candidate)
                if confirmed_candidate.shortfall <= best.shortfall:
                    return confirmed_candidate
        return best
