"""Ripple-down rules as a policy, either standalone or as a patch over a base policy."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field

from cavok.env.base import Task
from cavok.env.spaces import get_control_slices
from cavok.errors import CavokError, FileFormatError, UnknownNameError
from cavok.evaluation.determinism import check_deterministic
from cavok.policy.base import Policy
from cavok.policy.basic import SCORE_MARGIN, convert_actions_to_scores
from cavok.policy.conversion import as_policy, get_task
from cavok.policy.file_format import read_policy_record
from cavok.policy.loading import get_baseline_factories, get_policy_class
from cavok.utils.settings import Settings
from explainers.ripple.model.case_encoder import CaseEncoder
from explainers.ripple.model.kernel import NO_ACTION
from explainers.ripple.model.rule_base import RuleBase
from explainers.ripple.model.rule_file import parse_rule_base, parse_schema, serialize_rule_base, serialize_schema
from explainers.ripple.model.schema import Schema

_RELATIVE_MARGIN = 1e-3
"""The minimum lead of a patched action as a fraction of the best score, so that rounding cannot remove the lead."""


class Study(Settings):
    """The measures of teaching effort that the paper's user study reports.

    Attributes:
        interruptions: The number of times that the user paused a running episode.
        rules_added: The number of rules added manually.
        rules_learned: The number of rules learned from recordings.
        learning_runs: The number of times that a learner ran.
        running_s: The time during which an episode was running.
        paused_s: The time during which it was paused.
    """

    interruptions: int = Field(default=0, ge=0)
    rules_added: int = Field(default=0, ge=0)
    rules_learned: int = Field(default=0, ge=0)
    learning_runs: int = Field(default=0, ge=0)
    running_s: float = Field(default=0.0, ge=0)
    paused_s: float = Field(default=0.0, ge=0)


class _StoredDescription(Settings):
    study: Study = Study()
    vocabulary: Any = None
    over: dict[str, Any] | None = None
    knowledge_bases: Any


class RipplePolicy(Policy):
    """A policy that evaluates ripple-down rules.

    Args:
        rules: The rule base.
        task: The environment whose observations the policy takes. Without one, the policy takes cases.
        base_policy: The policy to patch. Its scores are returned unchanged wherever no rule selects an action.
        study: The teaching effort so far.

    Raises:
        CavokError: If the schema of `rules` does not match `task`, or `rules` is a patch and `base_policy` is None.
    """

    kind = "ripple"

    def __init__(
        self, rules: RuleBase, task: Task | None = None, base_policy: Policy | None = None, study: Study | None = None
    ) -> None:
        self.rules = rules
        self.base_policy = base_policy
        self.study = study or Study()
        self._case_encoder: CaseEncoder | None = None
        num_features = len(rules.schema.attribute_names)
        if task is not None:
            spec = task.get_spec()
            if Schema.from_spec(spec) != rules.schema:
                raise CavokError(f"The attributes and controls of these rules do not match those of {task}.")
            self._case_encoder = CaseEncoder(spec)
            num_features = len(spec.features)
        has_deferring_rule = any(
            (knowledge_base.nodes["conclusion"] == NO_ACTION).any() for knowledge_base in rules.knowledge_bases.values()
        )
        if has_deferring_rule and base_policy is None:
            raise CavokError("These rules are a patch, so they require a base_policy.")
        super().__init__(rules.schema.action_sizes, num_features, task)
        self.is_random = base_policy is not None and base_policy.is_random  # type: ignore[misc]
        self.is_deterministic = base_policy is None or base_policy.is_deterministic

    @classmethod
    def create_empty(cls, task: Task) -> Self:
        """Create a policy that has only default rules.

        Args:
            task: The environment and its settings.

        Returns:
            The policy.
        """
        return cls(RuleBase.create_empty(Schema.from_spec(task.get_spec())), task)

    @classmethod
    def create_patch(cls, policy: Callable[[np.ndarray], Any], task: Task | None = None) -> Self:
        """Create a patch that has only default rules, and so behaves exactly like its base policy.

        Args:
            policy: The base policy.
            task: The environment and its settings. The default is that of `policy`.

        Returns:
            The patch.

        Raises:
            CavokError: If `policy` is not deterministic.
        """
        env = get_task(policy, task).batch()
        base_policy = as_policy(policy, env)
        check_deterministic(base_policy, env.task, "Patching")
        return cls(RuleBase.create_empty(Schema.from_spec(env.task.get_spec()), patch=True), env.task, base_policy)

    @classmethod
    def load_over(cls, path: str | Path, policy: Callable[[np.ndarray], Any]) -> Self:
        """Load a patch over a specified base policy.

        Args:
            path: The patch's file.
            policy: The base policy, which replaces the one in the file, if any.

        Returns:
            The patch.

        Raises:
            CavokError: If the file does not contain valid ripple-down rules for an environment.
        """
        record = read_policy_record(Path(path))
        if record.kind != cls.kind or record.task is None:
            raise FileFormatError(f"{path} does not contain a patch.")
        return cls.from_parts(record.description, {}, record.task, policy)

    def with_rules(self, rules: RuleBase, study: Study | None = None) -> Self:
        """Copy this policy with other rules.

        Args:
            rules: A rule base with the same schema.
            study: The teaching effort. By default it is unchanged.

        Returns:
            The copy.
        """
        policy = copy.copy(self)
        policy.rules = rules
        policy.study = study or self.study
        return policy

    def cases(self, observations: Any) -> np.ndarray:
        """Convert observations to the input of the rules.

        Args:
            observations: Shape `(..., features)`.

        Returns:
            float64 cases, of shape `(..., attributes)`.
        """
        array = self.validate_observations(observations)
        if self._case_encoder is None:
            return array.astype(np.float64)
        cases = self._case_encoder(array.reshape(-1, array.shape[-1]))
        return cases.reshape(*array.shape[:-1], len(self.rules.schema.attribute_names))

    def scores(self, observations: np.ndarray) -> np.ndarray:
        actions = self.rules.decide(self.cases(observations))
        if self.base_policy is None:
            return convert_actions_to_scores(actions, self.action_sizes)
        base_scores = self.base_policy(observations)
        scores = base_scores.astype(np.result_type(base_scores, np.float32))
        for control_slice, control_actions in zip(get_control_slices(self.action_sizes), actions.T, strict=True):
            rows = np.flatnonzero(control_actions != NO_ACTION)
            best_scores = scores[rows, control_slice].max(1)
            margins = np.maximum(SCORE_MARGIN, np.abs(best_scores) * _RELATIVE_MARGIN)
            scores[rows, control_slice.start + control_actions[rows]] = best_scores + margins
        return scores

    def seed(self, seed: int) -> None:
        if self.base_policy is not None:
            self.base_policy.seed(seed)

    @property
    def action_names(self) -> tuple[str, ...]:
        if self.task is not None:
            return super().action_names
        return tuple(f"{control.name} {label}" for control in self.rules.schema.controls for label in control.labels)

    def get_warnings(self, attributes: Iterable[str] | None = None) -> list[str]:
        """Get the environment's caveats, which must accompany any result of rules that test certain attributes.

        Args:
            attributes: Attribute names. The default is those that the rules test.

        Returns:
            The distinct entries of `Syllabus.cautions` for those attributes.
        """
        if self.task is None:
            return []
        warnings = self.task.get_spec().syllabus.cautions
        names = attributes or self.rules.tested_attributes
        return list(dict.fromkeys(warnings[name] for name in names if name in warnings))

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        description: dict[str, Any] = {"study": dict(self.study)}
        if self._case_encoder is None:
            description["vocabulary"] = serialize_schema(self.rules.schema)
        description["knowledge_bases"] = serialize_rule_base(self.rules)
        if self.base_policy is None:
            return description, {}
        description["over"], arrays = _serialize_base_policy(self.base_policy)
        return description, arrays

    @classmethod
    def from_parts(
        cls,
        description: dict[str, Any],
        arrays: dict[str, np.ndarray],
        task: Task | None,
        base_policy: Callable[[np.ndarray], Any] | None = None,
    ) -> Self:
        """Restore a policy from the result of `to_parts`.

        Args:
            description: The rules, and the description of a patch's base policy.
            arrays: The arrays of a patch's base policy.
            task: The environment and its settings. It may be None if `description` has a `vocabulary`.
            base_policy: A policy to use instead of the stored base policy.

        Returns:
            The policy.

        Raises:
            CavokError: If `description` is invalid.
        """
        stored = _StoredDescription.parse(description)
        if stored.vocabulary is not None:
            rules = parse_rule_base(stored.knowledge_bases, parse_schema(stored.vocabulary), patch=False)
            # Rules with a schema of their own take cases, so the constructor must not receive the task.
            policy = cls(rules, study=stored.study)
            policy.task = task
            return policy
        if task is None:
            raise FileFormatError('A rule file must have either a "task" or a "vocabulary".')
        schema = Schema.from_spec(task.get_spec())
        if base_policy is None and stored.over is not None:
            base_policy = _deserialize_base_policy(stored.over, arrays, task)
        rules = parse_rule_base(stored.knowledge_bases, schema, patch=base_policy is not None)
        if base_policy is None:
            return cls(rules, task, study=stored.study)
        return cls(rules, task, as_policy(base_policy, task.with_default_backend().batch()), stored.study)


def _serialize_base_policy(policy: Policy) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if policy.kind is None:
        return {"baseline": policy.baseline}, {}
    description, arrays = policy.to_parts()
    task = None if policy.task is None else asdict(policy.task)
    return {"kind": policy.kind, "task": task, "description": description}, arrays


def _deserialize_base_policy(content: dict[str, Any], arrays: dict[str, np.ndarray], task: Task) -> Policy:
    if "kind" in content:
        base_task = Task(**content["task"]) if content["task"] else None
        return get_policy_class(content["kind"]).from_parts(content["description"], arrays, base_task)
    name = content["baseline"]
    factories = get_baseline_factories(task.env)
    if name is None:
        raise CavokError(
            "The base policy of this patch is code, which a file never imports. "
            "Use RipplePolicy.load_over(path, policy), or `cavok teach module:attribute --patch FILE`."
        )
    if name not in factories:
        raise UnknownNameError("baseline", name, factories)
    env = task.with_default_backend().batch()
    policy = as_policy(factories[name](env), env)
    policy.baseline = name
    return policy
