"""A knowledge base for each stage and control, and the operations that inspect and extend them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cavok.errors import CavokError
from explainers.ripple.model.kernel import NO_ACTION, find_fired_rules, link_nodes
from explainers.ripple.model.knowledge_base import KnowledgeBase
from explainers.ripple.model.numbers import find_round_number
from explainers.ripple.model.rule import Condition, Difference, Rule, RuleTrace, decode_rule, encode_conditions
from explainers.ripple.model.schema import Case, KnowledgeBaseKey, Schema, get_choice_index
from explainers.ripple.model.text import format_knowledge_base


class _Forest(NamedTuple):
    """All knowledge bases in one pair of arrays, and the root of each, of shape `(stages, controls)`."""

    nodes: np.ndarray
    conditions: np.ndarray
    roots: np.ndarray


@dataclass(frozen=True, eq=False)
class RuleBase:
    """An immutable set of knowledge bases. `add` and `copy_stage` return a new one, so the old one serves as undo.

    Attributes:
        schema: The attributes, controls and stages.
        knowledge_bases: A knowledge base for each stage index and control index.
    """

    schema: Schema
    knowledge_bases: Mapping[KnowledgeBaseKey, KnowledgeBase]

    @classmethod
    def create_empty(cls, schema: Schema, *, patch: bool = False) -> RuleBase:
        """Create a rule base that has only default rules.

        Args:
            schema: The attributes, controls and stages.
            patch: Whether the default rules defer to a base policy. Otherwise each concludes its control's value
                nearest to zero.

        Returns:
            The rule base.
        """
        unknown_case = schema.encode_case({})
        conclusions = [NO_ACTION if patch else int(np.argmin(np.abs(control.values))) for control in schema.controls]
        knowledge_bases = {
            (stage_index, control_index): KnowledgeBase.from_default_rule(conclusion, unknown_case)
            for stage_index in range(len(schema.stage_names))
            for control_index, conclusion in enumerate(conclusions)
        }
        return cls(schema, knowledge_bases)

    def __len__(self) -> int:
        """Return the number of rules, including the default rules."""
        return sum(map(len, self.knowledge_bases.values()))

    def __str__(self) -> str:
        return self.to_text()

    @property
    def tested_attributes(self) -> list[str]:
        """The names of the attributes that occur in a condition."""
        return [self.schema.attribute_names[column] for column in np.unique(self._forest.conditions["attribute"])]

    def to_text(self, stage: str | None = None, control: str | None = None, *, flat: bool = False) -> str:
        """Format the rules as if-then text.

        Args:
            stage: Include only this stage.
            control: Include only this control.
            flat: Whether to write decision lists instead of nested rules.

        Returns:
            The text of each knowledge base, separated by empty lines.
        """
        return "\n".join(
            format_knowledge_base(self.schema, key, self.knowledge_bases[key], flat=flat)
            for key in self.select_keys(stage, control)
        )

    def replace_knowledge_bases(self, knowledge_bases: Mapping[KnowledgeBaseKey, KnowledgeBase]) -> RuleBase:
        """Replace some of the knowledge bases.

        Args:
            knowledge_bases: The replacements, by key.

        Returns:
            A new rule base.
        """
        return replace(self, knowledge_bases={**self.knowledge_bases, **knowledge_bases})

    def decide(self, cases: Any) -> np.ndarray:
        """Evaluate the rules on a batch of cases.

        Args:
            cases: An array-like of shape `(cases, attributes)`.

        Returns:
            Action indices, of shape `(cases, controls)`; -1 where a patch defers to its base policy.
        """
        cases = self.schema.validate_cases(cases)
        nodes, conditions, roots = self._forest
        fired_rules = find_fired_rules(nodes, conditions, roots, self.schema.compute_stage_indices(cases), cases)
        return nodes["conclusion"][fired_rules]

    def get_rule(self, key: KnowledgeBaseKey, rule_number: int) -> Rule:
        """Get one rule.

        Args:
            key: The stage index and control index of its knowledge base.
            rule_number: Its index in that knowledge base.

        Returns:
            The rule.
        """
        return decode_rule(self.schema, self.knowledge_bases[key], key[1], rule_number)

    def list_rules(self, key: KnowledgeBaseKey) -> list[Rule]:
        """List the rules of one knowledge base.

        Args:
            key: Its stage index and control index.

        Returns:
            The rules, in order of number.
        """
        return [self.get_rule(key, rule_number) for rule_number in range(len(self.knowledge_bases[key]))]

    def select_keys(self, stage: str | None = None, control: str | None = None) -> list[KnowledgeBaseKey]:
        """Select knowledge bases by stage and control.

        Args:
            stage: A stage's name or number, or None for all stages.
            control: A control's name, or None for all controls.

        Returns:
            The keys of the matching knowledge bases.
        """
        stage_index = None if stage is None else self.schema.get_stage_index(stage)
        control_index = None if control is None else self.schema.get_control_index(control)
        return [
            key for key in self.knowledge_bases if stage_index in (None, key[0]) and control_index in (None, key[1])
        ]

    def trace(self, case: Case, control: str | None = None) -> RuleTrace:
        """Trace the evaluation of one case.

        Args:
            case: A row, or attribute values by name.
            control: The control's name. It may be omitted if there is only one.

        Returns:
            Each evaluated rule, and whether it held.
        """
        _, key, fired_rule = self._evaluate_case(case, control)
        knowledge_base = self.knowledge_bases[key]
        path = [fired_rule]
        while path[-1] != 0:
            path.append(int(knowledge_base.nodes["parent"][path[-1]]))
        evaluated_rules = [(self.get_rule(key, 0), True)]
        for rule_number in reversed(path):
            for exception in knowledge_base.iterate_exceptions(rule_number):
                held = exception in path
                evaluated_rules.append((self.get_rule(key, exception), held))
                if held:
                    break
        return RuleTrace(self.schema.stage_names[key[0]], self.schema.control_names[key[1]], tuple(evaluated_rules))

    def differences(self, case: Case, control: str | None = None, other: Case | None = None) -> dict[str, Difference]:
        """Compare a case with the cornerstone of the rule that decides it.

        Args:
            case: A row, or attribute values by name.
            control: The control's name. It may be omitted if there is only one.
            other: A case to compare with instead of the cornerstone.

        Returns:
            The attributes that differ, by name, in order of priority.
        """
        row, key, fired_rule = self._evaluate_case(case, control)
        knowledge_base = self.knowledge_bases[key]
        reference_row = knowledge_base.cornerstones[fired_rule] if other is None else self.schema.encode_case(other)
        differences = {}
        for column in dict.fromkeys([*knowledge_base.priorities.attributes, *range(len(row))]):
            name = self.schema.attribute_names[column]
            value = float(row[column])
            reference_value = float(reference_row[column])
            if value > reference_value:
                threshold = find_round_number(value / 2 + reference_value / 2, value)
                differences[name] = Difference(value, reference_value, Condition(name, ">=", threshold))
            elif value < reference_value:
                # Unlike negation, subtraction from 0.0 cannot give -0.0.
                threshold = 0.0 - find_round_number(-value / 2 - reference_value / 2, -value)
                differences[name] = Difference(value, reference_value, Condition(name, "<=", threshold))
        return differences

    def add(
        self,
        case: Case,
        conditions: Sequence[Sequence[Any]],
        conclusion: str | float | None,
        control: str | None = None,
    ) -> RuleBase:
        """Add an exception to the rule that decides a case.

        Args:
            case: A row, or attribute values by name. It becomes the new rule's cornerstone.
            conditions: `(attribute, operator, threshold)` triples, all of which must hold for `case`.
            conclusion: The label or number of the control's value. In a patch, None defers to the base policy.
            control: The control's name. It may be omitted if there is only one.

        Returns:
            A new rule base.

        Raises:
            CavokError: If the rule is invalid, would not change the conclusion for `case`, or would change the
                conclusion for a stored cornerstone.
        """
        row, key, parent_number = self._evaluate_case(case, control)
        knowledge_base = self.knowledge_bases[key]
        parent = self.get_rule(key, parent_number)
        encoded_conditions = encode_conditions(self.schema, conditions)
        action_index = self._encode_conclusion(key, conclusion)
        if action_index == knowledge_base.nodes["conclusion"][parent_number]:
            raise CavokError(
                f"Rule {parent_number} already concludes {parent.conclusion_text} for this case. "
                "Choose another conclusion."
            )
        if not len(encoded_conditions):
            raise CavokError("A rule needs at least one condition. Choose an attribute that distinguishes this case.")

        rule_number = len(knowledge_base)
        extended = knowledge_base.append_rules(
            [parent_number], [action_index], [len(encoded_conditions)], encoded_conditions, row[None], "person"
        )
        result = self.replace_knowledge_bases({key: extended})
        rule = result.get_rule(key, rule_number)
        for condition in rule.conditions:
            value = float(row[self.schema.get_attribute_index(condition.attribute)])
            if not condition.evaluate(value):
                raise CavokError(
                    f"The condition {condition} is false for this case, where {condition.attribute} is {value}."
                )
        if extended.find_fired_rules(knowledge_base.cornerstones[parent_number][None])[0] == rule_number:
            names = dict.fromkeys(condition.attribute for condition in rule.conditions)
            values = ", ".join(f"{name} is {parent.cornerstone[name]}" for name in names)
            raise CavokError(
                f"This rule would change the cornerstone of rule {parent_number}, where {values} and the correct "
                f"conclusion is {parent.conclusion_text}. Add a condition that is false for that cornerstone."
            )
        return result

    def copy_stage(
        self,
        source: str,
        target: str,
        control: str | None = None,
        *,
        include_rules: bool = True,
        overwrite: bool = False,
    ) -> RuleBase:
        """Copy priority lists and rules from one stage to another.

        Args:
            source: The name or number of the stage to copy from.
            target: The name or number of the stage to copy to.
            control: Copy only this control's knowledge base.
            include_rules: Whether to copy the rules as well as the priority lists.
            overwrite: Whether existing rules of `target` may be replaced.

        Returns:
            A new rule base.

        Raises:
            CavokError: If the stages are the same, or `target` has rules and `overwrite` is false.
        """
        source_index = self.schema.get_stage_index(source)
        if source_index == self.schema.get_stage_index(target):
            raise CavokError("The source and target stages must differ.")
        replacements = {}
        for key in self.select_keys(target, control):
            source_base = self.knowledge_bases[source_index, key[1]]
            target_base = self.knowledge_bases[key]
            if not include_rules:
                replacements[key] = replace(target_base, priorities=source_base.priorities)
            elif overwrite or len(target_base) == 1:
                replacements[key] = source_base
            else:
                control_name = self.schema.control_names[key[1]]
                raise CavokError(f"Stage {target!r} already has rules for {control_name}, which would be lost.")
        return self.replace_knowledge_bases(replacements)

    def _encode_conclusion(self, key: KnowledgeBaseKey, conclusion: object) -> int:
        is_patch = self.knowledge_bases[key].nodes["conclusion"][0] == NO_ACTION
        if conclusion is None and is_patch:
            return NO_ACTION
        return get_choice_index(self.schema.controls[key[1]], conclusion)

    def _evaluate_case(self, case: Case, control: str | None) -> tuple[np.ndarray, KnowledgeBaseKey, int]:
        """Return the encoded case, the key of its knowledge base, and the number of the rule that decides it."""
        schema = self.schema
        row = schema.encode_case(case)
        lacks_stage = schema.stages is not None and np.isnan(row[schema.get_attribute_index(schema.stages.name)])
        if np.isinf(row).any() or lacks_stage:
            raise CavokError("A case must have finite values, and a value for its stage.")
        key = int(schema.compute_stage_indices(row[None])[0]), schema.get_control_index(control)
        return row, key, int(self.knowledge_bases[key].find_fired_rules(row[None])[0])

    @cached_property
    def _forest(self) -> _Forest:
        roots = np.zeros((len(self.schema.stage_names), len(self.schema.controls)), np.int64)
        node_arrays = []
        node_offset = 0
        condition_offset = 0
        for key, knowledge_base in self.knowledge_bases.items():
            roots[key] = node_offset
            nodes = knowledge_base.nodes.copy()
            nodes["condition_start"] += condition_offset
            nodes["condition_stop"] += condition_offset
            nodes["parent"][1:] += node_offset
            node_arrays.append(nodes)
            node_offset += len(nodes)
            condition_offset += len(knowledge_base.conditions)
        all_nodes = np.concatenate(node_arrays)
        link_nodes(all_nodes)
        conditions = np.concatenate([knowledge_base.conditions for knowledge_base in self.knowledge_bases.values()])
        return _Forest(all_nodes, conditions, roots)
