"""Serialization of schemas and rule bases as JSON that a person can read and write."""

from dataclasses import asdict, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from cavok.env.features import Feature, Features
from cavok.errors import CavokError, FileFormatError, UnknownNameError
from cavok.syllabus import Choice
from cavok.utils.settings import Settings
from explainers.ripple.model.kernel import CONDITION_DTYPE, NO_ACTION
from explainers.ripple.model.knowledge_base import AUTHORS, KnowledgeBase, PriorityList
from explainers.ripple.model.rule import Rule, encode_conditions
from explainers.ripple.model.rule_base import RuleBase
from explainers.ripple.model.schema import KnowledgeBaseKey, Schema, get_choice_index

_RULE_KEYS = ("rule", "except", "if", "then", "by", "because")


class _StoredAttribute(Settings):
    name: str
    group: str = ""
    unit: str = ""


class _StoredChoice(Settings):
    name: str
    labels: tuple[str, ...] = ()
    values: tuple[float, ...] = ()

    def to_choice(self, first_value: int) -> Choice:
        """Derive missing labels from the values, or missing values by counting from `first_value`."""
        if self.labels and self.values:
            return Choice(self.name, self.labels, self.values)
        if self.values:
            return Choice.from_values(self.name, self.values)
        return Choice.from_labels(self.name, self.labels, first_value)


class _StoredSchema(Settings):
    attributes: tuple[_StoredAttribute, ...]
    controls: tuple[_StoredChoice, ...]
    stages: _StoredChoice | None = None


class _StoredKnowledgeBase(Settings):
    stage: str | None = None
    control: str | None = None
    first: tuple[str, ...] = ()
    priorities: dict[str, Annotated[int, Field(ge=0, le=2**60)]] = Field(default_factory=dict)
    rules: list[dict[str, Any]] = Field(default_factory=list)


class _EncodedRule(NamedTuple):
    parent: int
    conclusion: int
    conditions: np.ndarray
    cornerstone: np.ndarray
    author: str


def serialize_schema(schema: Schema) -> dict[str, Any]:
    """Serialize a schema.

    Args:
        schema: The schema.

    Returns:
        The `vocabulary` entry of a rule file.
    """
    return {
        "attributes": [
            {"name": attribute.name, "group": attribute.group, "unit": attribute.unit}
            for attribute in schema.attributes
        ],
        "controls": [asdict(control) for control in schema.controls],
        "stages": None if schema.stages is None else asdict(schema.stages),
    }


def parse_schema(content: Any) -> Schema:
    """Parse a schema.

    Args:
        content: The `vocabulary` entry of a rule file.

    Returns:
        The schema.

    Raises:
        CavokError: If `content` is invalid.
    """
    stored_schema = _StoredSchema.parse(content, "schema")
    attributes = Features(Feature(**dict(attribute)) for attribute in stored_schema.attributes)
    stages = None if stored_schema.stages is None else stored_schema.stages.to_choice(first_value=1)
    controls = tuple(control.to_choice(first_value=0) for control in stored_schema.controls)
    return Schema(attributes, controls, stages)


def serialize_rule_base(rules: RuleBase) -> list[dict[str, Any]]:
    """Serialize a rule base, without its schema.

    Args:
        rules: The rule base.

    Returns:
        The `knowledge_bases` entry of a rule file.
    """
    schema = rules.schema
    entries = []
    for key, knowledge_base in rules.knowledge_bases.items():
        priorities = knowledge_base.priorities
        ranked_names = [schema.attribute_names[column] for column in priorities.attributes]
        entries.append(
            {
                "stage": schema.stage_names[key[0]],
                "control": schema.control_names[key[1]],
                "first": ranked_names[: priorities.pinned_count],
                "priorities": dict(zip(ranked_names, priorities.scores, strict=True)),
                "rules": [_serialize_rule(rule) for rule in rules.list_rules(key)],
            }
        )
    return entries


def parse_rule_base(content: Any, schema: Schema, *, patch: bool) -> RuleBase:
    """Parse a rule base.

    Args:
        content: The `knowledge_bases` entry of a rule file. An omitted knowledge base gets only a default rule.
        schema: The schema to which the rules refer.
        patch: Whether rules may defer to a base policy.

    Returns:
        The rule base.

    Raises:
        CavokError: If `content` is invalid.
    """
    if not isinstance(content, list):
        raise FileFormatError(f"knowledge_bases must be a list, not {content!r:.60}.")
    empty_rules = RuleBase.create_empty(schema, patch=patch)
    knowledge_bases = {}
    for index, entry in enumerate(content):
        stored_base = _StoredKnowledgeBase.parse(entry, f"knowledge_bases[{index}]")
        key = schema.get_stage_index(stored_base.stage), schema.get_control_index(stored_base.control)
        if key in knowledge_bases:
            raise FileFormatError(f"{schema.format_title(key)}: the knowledge base is defined twice.")
        attributes = list(map(schema.get_attribute_index, stored_base.priorities))
        if stored_base.rules:
            knowledge_base = _parse_knowledge_base(stored_base.rules, schema, key, patch)
        else:
            knowledge_base = empty_rules.knowledge_bases[key]
        pinned_attributes = list(map(schema.get_attribute_index, stored_base.first))
        priorities = PriorityList(tuple(attributes), tuple(stored_base.priorities.values()))
        knowledge_bases[key] = replace(
            knowledge_base, priorities=priorities.rank_attributes(attributes, pinned_attributes)
        )
    return empty_rules.replace_knowledge_bases(knowledge_bases)


def _serialize_rule(rule: Rule) -> dict[str, Any]:
    content: dict[str, Any] = {"rule": rule.number}
    if rule.parent is not None:
        content |= {"except": rule.parent, "if": rule.conditions}
    return content | {"then": rule.conclusion, "by": rule.author, "because": rule.cornerstone}


def _parse_knowledge_base(
    stored_rules: list[dict[str, Any]], schema: Schema, key: KnowledgeBaseKey, patch: bool
) -> KnowledgeBase:
    title = schema.format_title(key)
    rules = []
    for rule_number, stored_rule in enumerate(stored_rules):
        try:
            rules.append(_parse_rule(stored_rule, rule_number, schema, schema.controls[key[1]], patch))
        except CavokError as error:
            raise FileFormatError(f"{title}, rule {rule_number}: {error}") from None

    default_rule, *exceptions = rules
    cornerstones = np.array([rule.cornerstone for rule in rules])
    knowledge_base = KnowledgeBase.from_default_rule(default_rule.conclusion, cornerstones[0], default_rule.author)
    knowledge_base = knowledge_base.append_rules(
        parents=[rule.parent for rule in exceptions],
        conclusions=[rule.conclusion for rule in exceptions],
        condition_counts=[len(rule.conditions) for rule in exceptions],
        conditions=np.concatenate([rule.conditions for rule in rules], dtype=CONDITION_DTYPE),
        cornerstones=cornerstones[1:],
        authors=[rule.author for rule in exceptions],
    )
    for rule_number, fired_rule in enumerate(knowledge_base.find_fired_rules(cornerstones).tolist()):
        if fired_rule != rule_number and knowledge_base.has_cornerstone(rule_number):
            raise FileFormatError(
                f"{title}: the cornerstone of rule {rule_number} is decided by rule {fired_rule}. "
                'Correct the conditions, or remove its "because".'
            )
    return knowledge_base


def _parse_rule(
    stored_rule: dict[str, Any], rule_number: int, schema: Schema, control: Choice, patch: bool
) -> _EncodedRule:
    unknown_keys = [name for name in stored_rule if name not in _RULE_KEYS]
    if unknown_keys:
        raise UnknownNameError("key", unknown_keys[0], _RULE_KEYS)
    parent = stored_rule.get("except", 0)
    conditions = stored_rule.get("if", [])
    cornerstone = stored_rule.get("because", {})
    author = stored_rule.get("by", "person")
    if stored_rule.get("rule", rule_number) != rule_number:
        raise CavokError(f'"rule" is {stored_rule["rule"]!r}, but rules must be numbered consecutively from 0.')
    if not isinstance(conditions, list | tuple) or bool(conditions) != (rule_number > 0):
        raise CavokError('the default rule must have no "if", and every other rule must have a list of conditions.')
    if type(parent) is not int or not 0 <= parent < max(rule_number, 1):
        raise CavokError(f'"except" must be the number of an earlier rule, not {parent!r:.40}.')
    if "then" not in stored_rule or not isinstance(cornerstone, dict):
        raise CavokError('"then" is required, and "because", if present, must map attribute names to values.')
    if author not in AUTHORS:
        raise UnknownNameError("author", author, AUTHORS)
    is_deferral = patch and stored_rule["then"] is None
    conclusion = NO_ACTION if is_deferral else get_choice_index(control, stored_rule["then"])
    encoded_conditions = encode_conditions(schema, conditions)
    return _EncodedRule(parent, conclusion, encoded_conditions, schema.encode_case(cornerstone), author)
