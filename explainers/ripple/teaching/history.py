"""The entries of a teaching session's undo and redo stacks."""

import uuid
from dataclasses import dataclass, field

from cavok.errors import CavokError
from explainers.ripple.model.rule_base import RuleBase


@dataclass(frozen=True)
class RuleChange:
    """One reversible change to the rules.

    Attributes:
        description: What the change did, such as "add rule 1 of flaps: if height <= 600 then 10".
        rules_before: The rules that undo restores.
        rules_after: The rules that redo restores.
        study_increments: What the change added to each `Study` counter.
        change_id: Unique across sessions, so that a request from a stale page matches no other change.
    """

    description: str
    rules_before: RuleBase
    rules_after: RuleBase
    study_increments: dict[str, int]
    change_id: str = field(default_factory=lambda: uuid.uuid4().hex)


def get_top_change(stack: list[RuleChange], change_id: str | None, operation: str) -> RuleChange:
    """Get the change at the top of a stack, and check that it is the one that the user saw.

    Args:
        stack: The undo or redo stack.
        change_id: The ID that the page showed.
        operation: "undo" or "redo", for the error message.

    Returns:
        The last entry of `stack`.

    Raises:
        CavokError: If `stack` is empty, or its last entry has another ID.
    """
    if not stack:
        raise CavokError(f"There is nothing to {operation}.")
    if stack[-1].change_id != change_id:
        raise CavokError(
            f"Cannot {operation}: the rules have changed since this page last showed them. Reload it. "
            f"The next change to {operation} is now: {stack[-1].description}."
        )
    return stack[-1]


def describe_added_rule(rules_before: RuleBase, rules_after: RuleBase) -> str:
    """Describe the one rule that `rules_after` has in addition to `rules_before`.

    Args:
        rules_before: The rules on which `RuleBase.add` was called.
        rules_after: Its result.

    Returns:
        The rule's number, knowledge base and text.
    """
    initial_counts = {key: len(knowledge_base) for key, knowledge_base in rules_before.knowledge_bases.items()}
    key = next(key for key, count in initial_counts.items() if len(rules_after.knowledge_bases[key]) > count)
    rule = rules_after.get_rule(key, initial_counts[key])
    return f"add rule {rule.number} of {rules_after.schema.format_title(key)}: {rule}"
