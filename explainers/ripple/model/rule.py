"""Rules and conditions with names instead of indices, and their conversion to and from arrays."""

import math
import operator
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from cavok.errors import CavokError, UnknownNameError
from cavok.utils.validation import validate_int
from explainers.ripple.model.kernel import CONDITION_DTYPE, NO_ACTION, OPERATORS
from explainers.ripple.model.knowledge_base import AUTHORS, EncodedCondition, KnowledgeBase
from explainers.ripple.model.numbers import validate_finite
from explainers.ripple.model.schema import Schema

DEFER_LABEL = "leave it to the policy"
"""The label of the conclusion with which a patch defers to its base policy."""
_OPERATOR_FUNCTIONS = dict(zip(OPERATORS, (operator.ge, operator.le, operator.gt, operator.lt), strict=True))


class Condition(NamedTuple):
    """A comparison of one attribute with a threshold, such as `Condition("speed", ">=", 60)`."""

    attribute: str
    operator: str
    value: float

    def evaluate(self, attribute_value: float) -> bool:
        """Evaluate the condition.

        Args:
            attribute_value: The value of `attribute` in a case.

        Returns:
            Whether the condition holds.
        """
        return bool(_OPERATOR_FUNCTIONS[self.operator](attribute_value, self.value))

    def __str__(self) -> str:
        return f"{self.attribute} {self.operator} {repr(self.value).removesuffix('.0')}"


@dataclass(frozen=True)
class Rule:
    """One rule of a knowledge base.

    Attributes:
        number: Its index in the knowledge base. The default rule is 0.
        parent: The number of the rule to which it is an exception, or None for the default rule.
        conditions: The conditions, all of which must hold.
        conclusion: The label of the control's value, or None if a patch defers to its base policy.
        cornerstone: The known attribute values of the case for which it was added.
        author: One of `AUTHORS`.
    """

    number: int
    parent: int | None
    conditions: tuple[Condition, ...]
    conclusion: str | None
    cornerstone: dict[str, float]
    author: str

    @property
    def premise(self) -> str:
        """The conjunction of the conditions, as text."""
        return format_conditions(self.conditions)

    @property
    def conclusion_text(self) -> str:
        """The conclusion, or `DEFER_LABEL` if there is none."""
        return self.conclusion or DEFER_LABEL

    def __str__(self) -> str:
        return f"if {self.premise} then {self.conclusion_text}"


@dataclass(frozen=True)
class Difference:
    """An attribute in which a case differs from a reference case.

    Attributes:
        value: The attribute's value in the case.
        other: Its value in the reference case.
        condition: A condition with a round threshold that is true for `value` and false for `other`.
    """

    value: float
    other: float
    condition: Condition


@dataclass(frozen=True)
class RuleTrace:
    """The rules that were evaluated to decide one control for one case.

    Attributes:
        stage: The name of the case's stage.
        control: The name of the control.
        tried: Each evaluated rule, in order, and whether it held.
    """

    stage: str
    control: str
    tried: tuple[tuple[Rule, bool], ...]

    @property
    def rule(self) -> Rule:
        """The last rule that held, which decides the case."""
        return next(rule for rule, held in reversed(self.tried) if held)

    def sentence(self) -> str:
        """Return a sentence that states the conclusion and the conditions that led to it."""
        premises = [rule.premise for rule, held in self.tried[1:] if held]
        reason = f"rule {self.rule.number}, because {' and '.join(premises)}" if premises else "the default rule"
        return f"{self.control}: {self.rule.conclusion_text}, by {reason}."

    def to_dict(self) -> dict[str, Any]:
        """Return the trace as a JSON-serializable dict."""
        tried = [asdict(rule) | {"held": held} for rule, held in self.tried]
        return {"stage": self.stage, "control": self.control, "rule": self.rule.number, "tried": tried}


def format_conditions(conditions: Sequence[Condition]) -> str:
    """Format a conjunction of conditions.

    Args:
        conditions: The conditions.

    Returns:
        The conditions joined by "and", or "true" if there are none.
    """
    return " and ".join(map(str, conditions)) or "true"


def encode_conditions(schema: Schema, conditions: Sequence[Sequence[Any]]) -> np.ndarray:
    """Validate conditions, and convert them to the kernel's representation.

    Args:
        schema: The schema to which the conditions refer.
        conditions: `(attribute, operator, threshold)` triples.

    Returns:
        Records of `CONDITION_DTYPE`, of shape `(conditions,)`.

    Raises:
        CavokError: If a condition is not such a triple, or one of its items is invalid.
    """
    records = []
    for condition in conditions:
        if not isinstance(condition, list | tuple) or len(condition) != 3:
            raise CavokError(
                f'A condition must be [attribute, operator, value], such as ["x", ">=", 1], not {condition!r:.80}.'
            )
        name, symbol, threshold = condition
        if symbol not in OPERATORS:
            raise UnknownNameError("operator", symbol, OPERATORS)
        attribute_index = schema.get_attribute_index(name)
        threshold = validate_finite(threshold, f"The threshold for {name!r}")
        records.append((attribute_index, OPERATORS.index(symbol), threshold))
    return np.array(records, CONDITION_DTYPE)


def decode_conditions(schema: Schema, conditions: Sequence[EncodedCondition]) -> tuple[Condition, ...]:
    """Convert conditions from the kernel's representation.

    Args:
        schema: The schema to which the conditions refer.
        conditions: `(attribute index, operator code, threshold)` triples.

    Returns:
        The conditions, with attribute names and operator symbols.
    """
    return tuple(
        Condition(schema.attribute_names[attribute_index], OPERATORS[operator_code], threshold)
        for attribute_index, operator_code, threshold in conditions
    )


def decode_rule(schema: Schema, knowledge_base: KnowledgeBase, control_index: int, rule_number: int) -> Rule:
    """Convert one rule from the kernel's representation.

    Args:
        schema: The schema to which the knowledge base refers.
        knowledge_base: The knowledge base that has the rule.
        control_index: The control that it decides.
        rule_number: The rule.

    Returns:
        The rule.

    Raises:
        CavokError: If `rule_number` is out of range.
    """
    node = knowledge_base.nodes[validate_int("rule_number", rule_number, 0, len(knowledge_base) - 1)]
    labels = schema.controls[control_index].labels
    cornerstone = zip(schema.attribute_names, knowledge_base.cornerstones[rule_number].tolist(), strict=True)
    return Rule(
        number=rule_number,
        parent=None if rule_number == 0 else int(node["parent"]),
        conditions=decode_conditions(schema, knowledge_base.get_conditions(rule_number)),
        conclusion=None if node["conclusion"] == NO_ACTION else labels[node["conclusion"]],
        cornerstone={name: value for name, value in cornerstone if not math.isnan(value)},
        author=AUTHORS[knowledge_base.authors[rule_number]],
    )
