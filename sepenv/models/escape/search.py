"""Compiled branch and bound, which assigns an escape to each aircraft of a connected group.

The best assignment has the latest first violation, and then the least total cost.
"""

import math
from typing import NamedTuple

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from sepenv.models.escape.paths import ACTION_COUNT, NO_VIOLATION
from sepenv.tables import ACCELERATE, DECELERATE, HOLD

MAX_SAFETY_NODES = 200_000
"""The limit on the search for the latest first violation. The shield's guarantee assumes that it is not reached."""
_MAX_COST_NODES = 2_000
_SEARCH_ORDER = (HOLD, DECELERATE, ACCELERATE)


class Pairs(NamedTuple):
    """The pairs of aircraft that are near enough to meet before the horizon.

    Attributes:
        indices: The two aircraft, `[pairs, 2]`.
        violation_steps: By their two escapes, the first step with a loss of separation, `[pairs, 3, 3]`.
        costs: By their two escapes, the shortfall from the target clearance, `[pairs, 3, 3]`. NaN until measured.
    """

    indices: np.ndarray
    violation_steps: np.ndarray
    costs: np.ndarray


class _Group(NamedTuple):
    """Aircraft in search order. `pair_indices[starts[d] : starts[d + 1]]` join `members[d]` to earlier members."""

    members: np.ndarray
    starts: np.ndarray
    pair_indices: np.ndarray


@jit_inline
def _fill_group(pairs: Pairs, constraints: np.ndarray, depths: np.ndarray, group: _Group) -> int:
    """Add the aircraft that `constraints` connect to `group.members[0]`, breadth first, and return their number."""
    depths[group.members[0]] = 0
    group.starts[0] = 0
    member_count = 1
    pair_count = 0
    depth = 0
    while depth < member_count:
        member = group.members[depth]
        for pair_index in constraints:
            first = pairs.indices[pair_index, 0]
            second = pairs.indices[pair_index, 1]
            if member != first and member != second:
                continue
            other = first + second - member
            if depths[other] < 0:
                depths[other] = member_count
                group.members[member_count] = other
                member_count += 1
            elif depths[other] < depth:
                group.pair_indices[pair_count] = pair_index
                pair_count += 1
        depth += 1
        group.starts[depth] = pair_count
    return member_count


@jit_kernel
def assign_escapes(
    pairs: Pairs, constraints: np.ndarray, start_index: int, escapes: np.ndarray, depths: np.ndarray
) -> None:
    """Find the best escapes of one aircraft and of all those that constraints connect to it.

    Args:
        pairs: The pairs. All nine entries of those in `constraints` have been measured.
        constraints: The indices of the pairs to consider.
        start_index: The aircraft.
        escapes: The escape of each aircraft, `[aircraft]`. Those of the group are overwritten.
        depths: `[aircraft]`, negative for the group. It receives each member's position in the search order.
    """
    size = len(constraints) + 2
    storage = np.empty((6, size), np.int64)
    group = _Group(storage[0], storage[1], storage[2])
    choices = storage[3]
    best_escapes = storage[4]
    violation_steps = storage[5]
    costs = np.zeros(size)
    group.members[0] = start_index
    member_count = _fill_group(pairs, constraints, depths, group)
    violation_steps[0] = NO_VIOLATION
    best_step = 0
    # The first pass ignores costs, so that its nodes are spent on safety alone.
    for best_cost, max_nodes in ((-math.inf, MAX_SAFETY_NODES), (math.inf, _MAX_COST_NODES)):
        depth = 0
        choices[0] = -1
        node_count = 0
        while depth >= 0 and (node_count < max_nodes or best_step == 0):
            choices[depth] += 1
            if choices[depth] == ACTION_COUNT:
                depth -= 1
                continue
            node_count += 1
            escapes[group.members[depth]] = _SEARCH_ORDER[choices[depth]]
            step = violation_steps[depth]
            cost = costs[depth]
            for pair_index in group.pair_indices[group.starts[depth] : group.starts[depth + 1]]:
                entry = (pair_index, escapes[pairs.indices[pair_index, 0]], escapes[pairs.indices[pair_index, 1]])
                step = min(step, pairs.violation_steps[entry])
                cost += pairs.costs[entry]
            if step < best_step or (step == best_step and cost >= best_cost):
                continue
            if depth + 1 < member_count:
                depth += 1
                choices[depth] = -1
                violation_steps[depth] = step
                costs[depth] = cost
                continue
            best_step = step
            best_cost = min(best_cost, cost)
            for position in range(member_count):
                best_escapes[position] = escapes[group.members[position]]
    for position in range(member_count):
        escapes[group.members[position]] = best_escapes[position]
