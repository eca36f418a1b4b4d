"""A comparison of learners, each trained on several sets of logs and evaluated in closed loop in each scenario."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import numpy as np

from cavok.env.base import Task
from cavok.errors import CavokError, UnknownNameError
from cavok.evaluation.episodes import MAX_EPISODES
from cavok.evaluation.metrics import evaluate
from cavok.policy.base import Policy
from cavok.policy.basic import RandomPolicy, ScriptedPolicy
from cavok.policy.conversion import get_task
from cavok.utils.seeding import derive_seed
from cavok.utils.statistics import Estimate
from cavok.utils.validation import require_extra, validate_int
from explainers.ripple.cloning import clone, select_attributes
from explainers.ripple.learning.learner import Learner, learn
from explainers.ripple.logs.preprocessing import preprocess_logs
from explainers.ripple.logs.recording import Log, record_logs
from explainers.ripple.policy import RipplePolicy

METHODS = ("gain", "ldrdr", "tree", "small-tree", "commonest")
_MAX_LEAVES_BY_METHOD = {"tree": None, "small-tree": 8}
_MAX_TRAINING_SETS = 1000
_UNREACHABLE_GAIN = 2**62
"""With this minimum gain the learner adds no exception, so each default rule concludes the most frequent action."""


@dataclass(frozen=True)
class LearnerSpec:
    """A learner and its training data: one row of the comparison.

    Attributes:
        method: One of `METHODS`, or the name of a reference policy.
        attributes: The `selection` of `select_attributes`.
        logs: The number of episodes in which the teacher acts.
        corrections: The number of episodes in which the clone acts and the teacher labels.
    """

    method: str
    attributes: str | None = None
    logs: int = 0
    corrections: int = 0

    @classmethod
    def parse(cls, text: str) -> LearnerSpec:
        """Parse a value of `--row`.

        Args:
            text: `METHOD:ATTRIBUTES:LOGS[+CORRECTIONS]`. An empty `ATTRIBUTES` selects the default set.

        Returns:
            The specification.

        Raises:
            CavokError: If `text` is invalid.
        """
        method, _, remainder = text.partition(":")
        attributes, _, counts = remainder.rpartition(":")
        logs, _, corrections = counts.partition("+")
        if not (logs.isdecimal() and (corrections or "0").isdecimal()):
            raise CavokError(f"A row must be METHOD:ATTRIBUTES:LOGS[+CORRECTIONS], such as gain::3, not {text!r}.")
        if method not in METHODS:
            raise UnknownNameError("method", method, METHODS)
        if corrections and method not in ("gain", "ldrdr"):
            raise CavokError(f"Only the methods gain and ldrdr learn from corrections, not {method}.")
        return cls(method, attributes or None, validate_int("LOGS", int(logs), 1), int(corrections or 0))


@dataclass(frozen=True)
class LearnerResult:
    """The size and the closed-loop scores of one learner.

    Attributes:
        spec: The learner.
        rule_counts: The number of rules, or of tree leaves, for each training set.
        scores: By scenario, the score over the evaluation episodes of all training sets.
        set_means: By scenario, the mean score for each training set.
    """

    spec: LearnerSpec
    rule_counts: list[int]
    scores: dict[str, Estimate]
    set_means: dict[str, list[float]]

    def format_cells(self) -> list[str]:
        """Return the table row: the method, attributes, logs, range of rule counts, and each scenario's score."""
        spec = self.spec
        logs = f"{spec.logs} + {spec.corrections} corrected" if spec.corrections else str(spec.logs or "")
        extreme_counts = sorted({min(self.rule_counts), max(self.rule_counts)}) if self.rule_counts else []
        count_range = " to ".join(f"{count:,}" for count in extreme_counts)
        return [spec.method, spec.attributes or "", logs, count_range, *map(str, self.scores.values())]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as a JSON-serializable dict."""
        scenarios = {name: asdict(score) | {"by_set": self.set_means[name]} for name, score in self.scores.items()}
        return asdict(self.spec) | {"rules": self.rule_counts, "scenarios": scenarios}


def compare_learners(
    teacher: Policy, specs: Sequence[LearnerSpec], scenarios: Sequence[str], *, sets: int, episodes: int, seed: int
) -> Iterator[LearnerResult]:
    """Train and evaluate learners.

    Each training set has its own evaluation episodes, which all learners share. A deterministic scenario counts once
    for each set, because repetitions would only narrow its confidence interval spuriously.

    Args:
        teacher: The policy to imitate.
        specs: The learners.
        scenarios: The scenarios in which to evaluate.
        sets: The number of training sets. Set `k` is what `clone` records with the seed `seed + k`.
        episodes: The number of evaluation episodes for each set and scenario.
        seed: The seed of the first set.

    Yields:
        The results of the teacher, of a random policy, and then of each learner.
    """
    task = get_task(teacher)
    empty_policy = RipplePolicy.create_empty(task)
    set_seeds = range(seed, seed + validate_int("sets", sets, 1, _MAX_TRAINING_SETS))
    validate_int("episodes", episodes, 1, MAX_EPISODES)
    test_tasks = {name: task.with_settings(scenario=name).get_spec().task for name in scenarios}
    attributes_by_spec = {spec: select_attributes(empty_policy, spec.attributes) for spec in specs}

    @cache
    def get_logs(set_seed: int, episode_count: int) -> list[Log]:
        return record_logs(teacher, episodes=episode_count, seed=derive_seed(set_seed, "clone"))

    def train_policy(spec: LearnerSpec, set_seed: int) -> tuple[Policy, int]:
        attributes = attributes_by_spec[spec]
        if spec.method in _MAX_LEAVES_BY_METHOD:
            max_leaves = _MAX_LEAVES_BY_METHOD[spec.method]
            return fit_trees(empty_policy, get_logs(set_seed, spec.logs), attributes, max_leaves)
        options = {"least_gain": _UNREACHABLE_GAIN} if spec.method == "commonest" else {"method": spec.method}
        learner = Learner.parse({"attributes": attributes, **options})
        if spec.corrections:
            result = clone(teacher, episodes=spec.logs, corrections=spec.corrections, learner=learner, seed=set_seed)
            return result.policy, len(result.policy.rules)
        rules = learn(empty_policy.rules, get_logs(set_seed, spec.logs), learner).rules
        return empty_policy.with_rules(rules), len(rules)

    def evaluate_policies(spec: LearnerSpec, policies: Sequence[Policy], rule_counts: list[int]) -> LearnerResult:
        scores = {}
        set_means = {}
        for name, test_task in test_tasks.items():
            set_scores = [
                _compute_episode_scores(policy, test_task, episodes, set_seed)
                for policy, set_seed in zip(policies, set_seeds, strict=False)
            ]
            scores[name] = Estimate.from_samples(np.concatenate(set_scores))
            set_means[name] = [float(episode_scores.mean()) for episode_scores in set_scores]
        return LearnerResult(spec, rule_counts, scores, set_means)

    yield evaluate_policies(LearnerSpec("teacher"), [teacher], [])
    yield evaluate_policies(LearnerSpec("random"), [RandomPolicy(task.batch())], [])
    for spec in specs:
        policies, rule_counts = zip(*(train_policy(spec, set_seed) for set_seed in set_seeds), strict=True)
        yield evaluate_policies(spec, policies, list(rule_counts))


def _compute_episode_scores(policy: Policy, task: Task, episodes: int, seed: int) -> np.ndarray:
    evaluation = evaluate(policy, task, episodes=episodes, seed=seed)
    scores = evaluation.per_episode[task.get_spec().score_name]
    return scores if evaluation.has_intervals else scores[:1]


def fit_trees(
    empty_policy: RipplePolicy, logs: Sequence[Log], attributes: Mapping[str, Sequence[str]], max_leaves: int | None
) -> tuple[Policy, int]:
    """Fit a scikit-learn decision tree for each stage and control, on the same records as the rule learners.

    Args:
        empty_policy: Supplies the schema, the task, and the actions in stages without records.
        logs: The training data.
        attributes: By control, the attributes that its trees may test. The default is all attributes.
        max_leaves: The maximum number of leaves of each tree, or None for no limit.

    Returns:
        The trees as one policy, and their total number of leaves.
    """
    require_extra("explain")
    from sklearn.tree import DecisionTreeClassifier

    schema = empty_policy.rules.schema
    columns_by_control = [
        list(map(schema.get_attribute_index, attributes.get(name, schema.attribute_names)))
        for name in schema.control_names
    ]
    # `predict` takes 100 times longer to validate its input than to traverse the tree, so the policy calls
    # `tree_.apply` and looks up the action of the resulting node.
    trees_by_stage: dict[int, list[tuple[Any, np.ndarray]]] = {}
    leaf_count = 0
    for stage_index, records in preprocess_logs(logs, schema):
        trees_by_stage[stage_index] = []
        for columns, actions in zip(columns_by_control, records.actions.T, strict=True):
            classifier = DecisionTreeClassifier(max_leaf_nodes=max_leaves, random_state=0)
            classifier.fit(records.cases[:, columns], actions)
            node_actions = classifier.classes_[classifier.tree_.value[:, 0].argmax(1)]
            trees_by_stage[stage_index].append((classifier.tree_, node_actions))
            leaf_count += int(classifier.get_n_leaves())

    def select_actions(observations: np.ndarray) -> np.ndarray:
        cases = empty_policy.cases(observations)
        stage_indices = schema.compute_stage_indices(cases)
        actions = empty_policy.rules.decide(cases)
        for stage_index in trees_by_stage.keys() & set(stage_indices.tolist()):
            mask = stage_indices == stage_index
            stage_cases = cases[mask].astype(np.float32)
            for control_index, (tree, node_actions) in enumerate(trees_by_stage[stage_index]):
                leaves = tree.apply(stage_cases.take(columns_by_control[control_index], 1))
                actions[mask, control_index] = node_actions[leaves]
        return actions

    return ScriptedPolicy(get_task(empty_policy).batch(), select_actions), leaf_count
