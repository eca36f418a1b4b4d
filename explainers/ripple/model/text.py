"""Formatting of a knowledge base as if-then text."""

from collections.abc import Iterator

from explainers.ripple.model.knowledge_base import KnowledgeBase
from explainers.ripple.model.rule import decode_conditions, decode_rule, format_conditions
from explainers.ripple.model.schema import KnowledgeBaseKey, Schema

_MAX_INDENT_DEPTH = 40


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that text is one line and cannot move a terminal's cursor.

    Args:
        text: Any text, such as a name from a file.

    Returns:
        `text` with each unprintable character replaced by its escape sequence.
    """
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_knowledge_base(
    schema: Schema, key: KnowledgeBaseKey, knowledge_base: KnowledgeBase, *, flat: bool = False
) -> str:
    """Format a knowledge base as a title and one line for each rule.

    Args:
        schema: The schema to which the knowledge base refers.
        key: Its stage index and control index.
        knowledge_base: The rules.
        flat: Whether to write a decision list, in which the first rule that holds decides. By default the rules are
            nested, as `if ... except if ... else if ...`.

    Returns:
        The lines, each with a trailing newline.
    """
    format_rules = _format_flat_rules if flat else _format_nested_rules
    lines = [schema.format_title(key), *format_rules(schema, knowledge_base, key[1])]
    return "".join(f"{escape_unprintable(line)}\n" for line in lines)


def _format_flat_rules(schema: Schema, knowledge_base: KnowledgeBase, control_index: int) -> Iterator[str]:
    for rule_number, path_conditions in knowledge_base.iterate_decision_list():
        premise = format_conditions(decode_conditions(schema, path_conditions))
        rule = decode_rule(schema, knowledge_base, control_index, rule_number)
        yield f"  if {premise} then {rule.conclusion_text}  [{rule_number}]"


def _format_nested_rules(schema: Schema, knowledge_base: KnowledgeBase, control_index: int) -> Iterator[str]:
    for rule_number, depth, is_entering in knowledge_base.traverse_rules():
        if not is_entering:
            continue
        rule = decode_rule(schema, knowledge_base, control_index, rule_number)
        if rule.parent is None:
            keyword = ""
        elif knowledge_base.is_first_exception(rule_number):
            keyword = "except "
        else:
            keyword = "else "
        indent = "  " * (1 + min(depth, _MAX_INDENT_DEPTH))
        # At the maximum depth, the indentation no longer identifies the parent.
        label = f"{rule_number}, exception to {rule.parent}" if depth >= _MAX_INDENT_DEPTH else str(rule_number)
        yield f"{indent}{keyword}{rule}  [{label}]"
