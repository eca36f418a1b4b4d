"""The array representation of rules, and the compiled tree traversal that evaluates them."""

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel

OPERATORS = (">=", "<=", ">", "<")
"""The comparison operators by code. Odd codes are upper bounds, and codes from `GREATER` on are strict."""
GREATER_EQUAL, LESS_EQUAL, GREATER, LESS = range(4)

NO_RULE = -1
"""The value of a node's link that points to no rule."""
NO_ACTION = -1
"""As a conclusion, a patch defers to its base policy. In a log, the action is missing."""

CONDITION_DTYPE = np.dtype([("attribute", np.int32), ("operator", np.int32), ("value", np.float64)])
NODE_DTYPE = np.dtype(
    [
        # The rule's conditions are `conditions[condition_start:condition_stop]`.
        ("condition_start", np.int32),
        ("condition_stop", np.int32),
        # The next rule to evaluate if this rule holds.
        ("exception", np.int32),
        # The next rule to evaluate if this rule does not hold.
        ("alternative", np.int32),
        ("conclusion", np.int32),
        ("parent", np.int32),
    ]
)


@jit_inline
def evaluate_condition(condition: np.void, case: np.ndarray) -> bool:
    """Evaluate one condition on one case.

    Args:
        condition: A record of `CONDITION_DTYPE`.
        case: Attribute values, of shape `(attributes,)`.

    Returns:
        Whether the condition holds. It is false if the attribute is NaN.
    """
    value = case[condition["attribute"]]
    threshold = condition["value"]
    operator = condition["operator"]
    holds_strictly = value < threshold if operator & 1 else value > threshold
    return bool(holds_strictly | ((value == threshold) & (operator < GREATER)))


@jit_inline
def find_fired_rule(nodes: np.ndarray, conditions: np.ndarray, root: int, case: np.ndarray) -> int:
    """Find the rule of one tree that decides one case.

    Args:
        nodes: Linked records of `NODE_DTYPE`.
        conditions: The records of `CONDITION_DTYPE` to which `nodes` refer.
        root: The index of the tree's default rule.
        case: Attribute values, of shape `(attributes,)`.

    Returns:
        The index of the last rule that holds.
    """
    fired_rule = root
    rule = nodes[root]["exception"]
    while rule != NO_RULE:
        node = nodes[rule]
        for condition_index in range(node["condition_start"], node["condition_stop"]):
            if not evaluate_condition(conditions[condition_index], case):
                rule = node["alternative"]
                break
        else:
            fired_rule = rule
            rule = node["exception"]
    return fired_rule


@jit_kernel
def link_nodes(nodes: np.ndarray) -> None:
    """Compute each node's `exception` and `alternative` from the `parent` fields, in place.

    Args:
        nodes: Records of `NODE_DTYPE`. A rule's exceptions are linked in order of index, so the oldest is first.
    """
    for rule in range(len(nodes)):
        nodes[rule]["exception"] = NO_RULE
        nodes[rule]["alternative"] = NO_RULE
    for rule in range(len(nodes) - 1, -1, -1):
        node = nodes[rule]
        if node["parent"] != NO_RULE:
            parent = nodes[node["parent"]]
            node["alternative"] = parent["exception"]
            parent["exception"] = rule


@jit_kernel
def find_fired_rules(
    nodes: np.ndarray, conditions: np.ndarray, roots: np.ndarray, stage_indices: np.ndarray, cases: np.ndarray
) -> np.ndarray:
    """Find the rule that decides each control of each case.

    Args:
        nodes: Linked records of `NODE_DTYPE`, for all trees.
        conditions: The records of `CONDITION_DTYPE` to which `nodes` refer.
        roots: The index of each tree's default rule, of shape `(stages, controls)`.
        stage_indices: The stage of each case, of shape `(cases,)`.
        cases: Attribute values, of shape `(cases, attributes)`.

    Returns:
        Indices into `nodes`, of shape `(cases, controls)`.
    """
    fired_rules = np.empty((len(cases), roots.shape[1]), np.int64)
    for row in range(len(cases)):
        for control in range(roots.shape[1]):
            fired_rules[row, control] = find_fired_rule(
                nodes, conditions, roots[stage_indices[row], control], cases[row]
            )
    return fired_rules
