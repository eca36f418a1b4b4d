"""Learning a rule base from logs, by applying one of the two algorithms to each stage and control."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from cavok.errors import CavokError
from cavok.utils.settings import Settings
from explainers.ripple.learning import gain, ldrdr
from explainers.ripple.logs.preprocessing import StageRecords, preprocess_logs
from explainers.ripple.logs.recording import Log
from explainers.ripple.model.kernel import NO_ACTION
from explainers.ripple.model.knowledge_base import KnowledgeBase
from explainers.ripple.model.rule_base import RuleBase
from explainers.ripple.model.schema import KnowledgeBaseKey, Schema

PATCH_ERROR_MESSAGE = "A patch cannot learn from logs. Add its rules one at a time with `cavok teach`."
_RARE_ACTION_GAIN_FRACTION = 0.1
"""A gain of this fraction of an action's records satisfies `Learner.least_share`."""


class Learner(Settings):
    """The options of `learn`. `Learner.parse({...})` validates them.

    Attributes:
        method: The algorithm.
        attributes: By control, the attributes that its rules may test. The default is the attributes of its priority
            list, or all attributes if that list is empty.
        first: Attributes to pin at the head of every priority list.
        tests: The maximum number of conditions in a rule.
        least_gain: For "gain", the minimum number of records that a rule must correct, net of those that it breaks.
        least_share: For "gain", the same minimum as a fraction of the stage's records. It is lower for a rare action.
        delay_s: The response delay. See `preprocess_logs`.
        hold_s: The minimum duration of an action. See `preprocess_logs`.
    """

    method: Literal["gain", "ldrdr"] = "gain"
    attributes: Mapping[str, Sequence[str]] = Field(default_factory=dict)
    first: Sequence[str] = ()
    tests: int = Field(default=3, ge=1, le=20)
    least_gain: int = Field(default=3, ge=1)
    least_share: float = Field(default=0.003, ge=0, le=1)
    delay_s: float | None = None
    hold_s: float | None = None


@dataclass(frozen=True)
class LearningResult:
    """The learned rules and their training statistics. A label is the action of one control in one record.

    Attributes:
        rules: The learned rule base.
        used_count: The number of labels used for learning.
        dropped_count: The number of labels that were spurious, missing, without a stage, or within the response delay
            of the end of a log.
        correct_count: The number of used labels that the rules reproduce.
        majority_count: The number of used labels that equal the most frequent action of their stage and control.
        missing_counts: By attribute or control, the number of records without a value. Attributes that no log has
            are omitted.
        ignored_columns: The headers of the CSV columns that were not read.
    """

    rules: RuleBase
    used_count: int
    dropped_count: int
    correct_count: int
    majority_count: int
    missing_counts: Mapping[str, int] = field(default_factory=dict)
    ignored_columns: Sequence[str] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the statistics as a JSON-serializable dict."""
        return {
            "rules": len(self.rules),
            "settings_used": self.used_count,
            "settings_dropped": self.dropped_count,
            "agreement": self.correct_count / self.used_count,
            "commonest_agreement": self.majority_count / self.used_count,
            "missing_values": dict(self.missing_counts),
            "ignored_columns": list(self.ignored_columns),
        }

    def sentence(self) -> str:
        """Return a summary of the statistics, with a further line for each incomplete column."""
        text = (
            f"{len(self.rules):,} rules, defaults included, agree with {self.correct_count / self.used_count:.1%} of "
            f"the {self.used_count:,} settings that they learned from. The commonest settings alone would agree with "
            f"{self.majority_count / self.used_count:.1%}."
        )
        if self.dropped_count:
            text += f" {self.dropped_count:,} more were dropped as spurious, missing or unanswered."
        for name, count in self.missing_counts.items():
            text += f"\n{name!r} is missing in {count:,} records: {self._describe_missing_effect(name)}."
        if self.ignored_columns:
            text += f"\nIgnored columns: {', '.join(map(repr, self.ignored_columns))}."
        return text

    def _describe_missing_effect(self, name: str) -> str:
        schema = self.rules.schema
        if schema.stages is not None and name == schema.stages.name:
            return "they were dropped"
        if name in schema.control_names:
            return "they were used for the other controls only"
        if name in self.rules.tested_attributes:
            return "they were kept, and every test of it is false for them"
        return "they were kept, and no rule tests it"


def learn(start: RuleBase, logs: Sequence[Log], learner: Learner | None = None) -> LearningResult:
    """Extend a rule base from logs.

    Args:
        start: The initial rules. None of them is changed or removed, and their cornerstones keep their conclusions.
        logs: The training data.
        learner: The algorithm and its options.

    Returns:
        The extended rules and their training statistics.

    Raises:
        CavokError: If `start` is a patch, a log does not match its schema, or no record is usable.
    """
    learner = learner or Learner()
    schema = start.schema
    if any(knowledge_base.nodes["conclusion"][0] == NO_ACTION for knowledge_base in start.knowledge_bases.values()):
        raise CavokError(PATCH_ERROR_MESSAGE)
    logs = [log for log in logs if len(log)]
    if not logs:
        raise CavokError("There are no records to learn from.")
    for log in logs:
        _validate_log(log, schema)
    for control_name in learner.attributes:
        schema.get_control_index(control_name)

    is_logged = np.any([~np.isnan(log.cases).all(0) for log in logs], 0)
    knowledge_bases = {}
    used_count = 0
    correct_count = 0
    majority_count = 0
    for stage_index, records in preprocess_logs(logs, schema, learner.delay_s, learner.hold_s):
        binned_cases = gain.BinnedCases(records.cases)
        for control_index in range(len(schema.controls)):
            key = stage_index, control_index
            knowledge_base = _initialize_priorities(start, key, learner, is_logged)
            _check_attributes_are_logged(knowledge_base, schema, is_logged)
            actions = records.actions[:, control_index].astype(np.int64)
            action_counts = np.bincount(actions[actions != NO_ACTION])
            if not action_counts.any():
                continue
            knowledge_base = _fit_knowledge_base(knowledge_base, records, binned_cases, actions, action_counts, learner)
            knowledge_bases[key] = knowledge_base
            predictions = knowledge_base.nodes["conclusion"][knowledge_base.find_fired_rules(records.cases)]
            used_count += int(action_counts.sum())
            majority_count += int(action_counts.max())
            correct_count += int((predictions == actions).sum())
    if not used_count:
        raise CavokError("No record remains after applying the response delay and removing spurious or missing values.")
    return LearningResult(
        rules=start.replace_knowledge_bases(knowledge_bases),
        used_count=used_count,
        dropped_count=sum(log.actions.size for log in logs) - used_count,
        correct_count=correct_count,
        majority_count=majority_count,
        missing_counts=_count_missing_values(logs, schema),
        ignored_columns=tuple(dict.fromkeys(name for log in logs for name in log.ignored_columns)),
    )


def _validate_log(log: Log, schema: Schema) -> None:
    action_sizes = schema.action_sizes
    expected_shape = len(schema.validate_cases(log.cases)), len(action_sizes)
    if (
        log.actions.shape != expected_shape
        or log.actions.dtype.kind != "i"
        or np.any((log.actions < NO_ACTION) | (log.actions >= action_sizes))
        or np.isinf(log.cases).any()
    ):
        raise CavokError(
            f"A log must have finite cases, and for each case {len(action_sizes)} action indices below {action_sizes}."
        )


def _check_attributes_are_logged(knowledge_base: KnowledgeBase, schema: Schema, is_logged: np.ndarray) -> None:
    required_columns = np.union1d(knowledge_base.priorities.attributes, knowledge_base.conditions["attribute"])
    missing_names = [schema.attribute_names[column] for column in required_columns[~is_logged[required_columns]]]
    if missing_names:
        raise CavokError(
            f"The logs have no values for {', '.join(map(repr, missing_names))}. "
            "Add those columns, or select other --attributes."
        )


def _count_missing_values(logs: Sequence[Log], schema: Schema) -> dict[str, int]:
    """Count the records without a value, by attribute and control. Attributes that no record has are omitted."""
    record_count = sum(map(len, logs))
    attribute_counts = np.sum([np.isnan(log.cases).sum(0) for log in logs], 0).tolist()
    control_counts = np.sum([(log.actions == NO_ACTION).sum(0) for log in logs], 0).tolist()
    counts = {
        name: count
        for name, count in zip(schema.attribute_names, attribute_counts, strict=True)
        if count < record_count
    }
    counts.update(zip(schema.control_names, control_counts, strict=True))
    return {name: count for name, count in counts.items() if count}


def _initialize_priorities(
    rules: RuleBase, key: KnowledgeBaseKey, learner: Learner, is_logged: np.ndarray
) -> KnowledgeBase:
    """Return the knowledge base at `key` with a priority list of the attributes that `learner` may test."""
    schema = rules.schema
    knowledge_base = rules.knowledge_bases[key]
    priorities = knowledge_base.priorities
    requested_names = learner.attributes.get(schema.control_names[key[1]], ())
    if requested_names:
        attributes = list(map(schema.get_attribute_index, requested_names))
    elif len(priorities.attributes) > priorities.pinned_count:
        attributes = list(priorities.attributes)
    else:
        attributes = np.flatnonzero(is_logged).tolist()
    pinned_attributes = list(map(schema.get_attribute_index, learner.first))
    return replace(knowledge_base, priorities=priorities.rank_attributes(attributes, pinned_attributes))


def _fit_knowledge_base(
    knowledge_base: KnowledgeBase,
    records: StageRecords,
    binned_cases: gain.BinnedCases,
    actions: np.ndarray,
    action_counts: np.ndarray,
    learner: Learner,
) -> KnowledgeBase:
    cases = np.require(records.cases, np.float64, "C")
    if knowledge_base.is_placeholder:
        priorities = knowledge_base.priorities
        majority_action = int(action_counts.argmax())
        rows = np.flatnonzero(actions == majority_action)
        if learner.method == "ldrdr":
            cornerstone_row = rows[0]
        else:
            cornerstone_row = rows[gain.find_central_row(cases[rows].take(priorities.attributes, 1))]
        knowledge_base = KnowledgeBase.from_default_rule(majority_action, cases[cornerstone_row], learner.method)
        knowledge_base = replace(knowledge_base, priorities=priorities)
    if learner.method == "ldrdr":
        return ldrdr.extend_knowledge_base(knowledge_base, cases, records.direction_changes, actions, learner.tests)
    # A rare action is often a recovery maneuver, so its minimum gain does not grow with the length of the stage.
    relative_gains = np.minimum(learner.least_share * action_counts.sum(), _RARE_ACTION_GAIN_FRACTION * action_counts)
    min_gains = np.maximum(learner.least_gain, relative_gains)
    return gain.extend_knowledge_base(knowledge_base, cases, binned_cases, actions, learner.tests, min_gains)
