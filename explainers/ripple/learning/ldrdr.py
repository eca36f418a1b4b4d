"""LDRDR, as in section 4 of the paper: a new rule for each record that the current rules misclassify."""

from dataclasses import replace

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from explainers.ripple.logs.preprocessing import NO_DIRECTION_CHANGE, WAS_INCREASING, WAS_STEADY
from explainers.ripple.model.kernel import (
    CONDITION_DTYPE,
    GREATER_EQUAL,
    LESS_EQUAL,
    NO_ACTION,
    NO_RULE,
    NODE_DTYPE,
    evaluate_condition,
    find_fired_rule,
)
from explainers.ripple.model.knowledge_base import KnowledgeBase, PriorityList


@jit_inline
def _sort_by_score(order: np.ndarray, scores: np.ndarray, pinned_count: int) -> None:
    """Sort `order[pinned_count:]` in place by decreasing score, with ties in order of declaration.

    Insertion sort is fastest here, because `order` is nearly sorted.
    """
    for start in range(pinned_count + 1, len(order)):
        position = start
        entry = order[start]
        while position > pinned_count and (scores[entry], -entry) > (scores[order[position - 1]], -order[position - 1]):
            order[position] = order[position - 1]
            position -= 1
        order[position] = entry


@jit_inline
def _link_exception(nodes: np.ndarray, last_exceptions: np.ndarray, rule: int, parent: int) -> None:
    """Link `rule` as the last exception to `parent`, and record that in `last_exceptions`."""
    if last_exceptions[parent] == NO_RULE:
        nodes[parent]["exception"] = rule
    else:
        nodes[last_exceptions[parent]]["alternative"] = rule
    last_exceptions[parent] = rule


@jit_kernel
def _learn_rules(
    nodes: np.ndarray,
    conditions: np.ndarray,
    cornerstones: np.ndarray,
    cases: np.ndarray,
    direction_changes: np.ndarray,
    actions: np.ndarray,
    attributes: np.ndarray,
    scores: np.ndarray,
    pinned_count: int,
    max_conditions: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Write new rules into the spare capacity of `nodes` and `conditions`, and update `scores` in place.

    Returns:
        The row of `cases` that is each new rule's cornerstone, and the indices into `attributes` in order of priority.
    """
    initial_rule_count = len(cornerstones)
    rule_count = initial_rule_count
    condition_count = nodes[initial_rule_count - 1]["condition_stop"]
    order = np.arange(len(attributes))
    cornerstone_rows = np.empty(len(nodes), np.int64)
    last_exceptions = np.full(len(nodes), NO_RULE)
    for rule in range(1, initial_rule_count):
        last_exceptions[nodes[rule]["parent"]] = rule

    for row in range(len(cases)):
        if actions[row] == NO_ACTION:
            continue
        case = cases[row]
        fired_rule = find_fired_rule(nodes, conditions, 0, case)
        if nodes[fired_rule]["conclusion"] == actions[row]:
            continue
        is_initial_rule = fired_rule < initial_rule_count
        cornerstone = cornerstones[fired_rule] if is_initial_rule else cases[cornerstone_rows[fired_rule]]
        condition_start = condition_count
        for entry in order:
            attribute = attributes[entry]
            direction_change = direction_changes[row, attribute]
            if direction_change == NO_DIRECTION_CHANGE:
                continue
            scores[entry] += 1
            if direction_change != WAS_STEADY and condition_count - condition_start < max_conditions:
                condition = conditions[condition_count]
                condition["attribute"] = attribute
                condition["value"] = case[attribute]
                condition["operator"] = GREATER_EQUAL if direction_change == WAS_INCREASING else LESS_EQUAL
                # A condition that does not exclude the cornerstone is overwritten by the next candidate.
                if not evaluate_condition(condition, cornerstone):
                    condition_count += 1
        _sort_by_score(order, scores, pinned_count)
        if condition_count > condition_start:
            node = nodes[rule_count]
            node["condition_start"] = condition_start
            node["condition_stop"] = condition_count
            node["conclusion"] = actions[row]
            node["parent"] = fired_rule
            node["exception"] = NO_RULE
            node["alternative"] = NO_RULE
            _link_exception(nodes, last_exceptions, rule_count, fired_rule)
            cornerstone_rows[rule_count] = row
            rule_count += 1
    return cornerstone_rows[initial_rule_count:rule_count], order


def extend_knowledge_base(
    knowledge_base: KnowledgeBase,
    cases: np.ndarray,
    direction_changes: np.ndarray,
    actions: np.ndarray,
    max_conditions: int,
) -> KnowledgeBase:
    """Add a rule for each misclassified record.

    Each condition tests an attribute whose direction changes at the record, and is false for the parent's cornerstone.

    Args:
        knowledge_base: The initial rules and priority list.
        cases: Shape `(records, attributes)`, in logged order.
        direction_changes: `StageRecords.direction_changes`, of the same shape.
        actions: The target action indices, of shape `(records,)`. Records with `NO_ACTION` are skipped.
        max_conditions: The maximum number of conditions in a new rule.

    Returns:
        A new knowledge base, with updated priorities.
    """
    nodes = np.concatenate([knowledge_base.nodes, np.zeros(len(cases), NODE_DTYPE)])
    conditions = np.concatenate([knowledge_base.conditions, np.zeros(len(cases) * max_conditions + 1, CONDITION_DTYPE)])
    priorities = knowledge_base.priorities
    attributes, scores = np.array([priorities.attributes, priorities.scores], np.int64)
    cornerstone_rows, order = _learn_rules(
        nodes,
        conditions,
        knowledge_base.cornerstones,
        cases,
        direction_changes,
        actions,
        attributes,
        scores,
        priorities.pinned_count,
        max_conditions,
    )
    new_nodes = nodes[len(knowledge_base) :][: len(cornerstone_rows)]
    condition_counts = new_nodes["condition_stop"] - new_nodes["condition_start"]
    extended = knowledge_base.append_rules(
        parents=new_nodes["parent"],
        conclusions=new_nodes["conclusion"],
        condition_counts=condition_counts,
        conditions=conditions[len(knowledge_base.conditions) :][: condition_counts.sum()],
        cornerstones=cases[cornerstone_rows],
        authors="ldrdr",
    )
    new_priorities = PriorityList(
        tuple(attributes[order].tolist()), tuple(scores[order].tolist()), priorities.pinned_count
    )
    return replace(extended, priorities=new_priorities)
