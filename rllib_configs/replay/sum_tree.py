"""A sum tree in one array, for sampling in proportion to priorities.

Node 1 is the root, node `k` holds the sum of nodes `2k` and `2k + 1`, and the second half of the array holds the
leaves. The search and update functions are inlined into the kernels that call them.
"""

import numpy as np

from cavok.jit.decorators import jit_inline


def create_sum_tree(capacity: int) -> np.ndarray:
    """Return a tree of zeros with at least `capacity` leaves. The leaf count is a power of two."""
    return np.zeros(2 << (capacity - 1).bit_length())


@jit_inline
def find_leaves(tree: np.ndarray, prefix_sums: np.ndarray, leaf_indices: np.ndarray) -> None:
    """Find the leaf whose interval contains each prefix sum.

    Args:
        tree: The sum tree.
        prefix_sums: `[n]`, from 0 to the root's value. It is overwritten.
        leaf_indices: `[n]`, the output.
    """
    leaf_count = len(tree) // 2
    level_width = 1
    leaf_indices[:] = 1
    # Descending level by level lets the processor overlap the searches.
    while level_width < leaf_count:
        for item in range(len(leaf_indices)):
            left_child = np.uint64(2 * leaf_indices[item])
            left_sum = tree[left_child]
            # Rounding may leave a prefix sum just above its node's sum. It must still not reach an empty leaf.
            goes_right = (prefix_sums[item] >= left_sum) & (tree[left_child + np.uint64(1)] > 0)
            prefix_sums[item] -= left_sum * goes_right
            leaf_indices[item] = 2 * leaf_indices[item] + goes_right
        level_width *= 2
    for item in range(len(leaf_indices)):
        leaf_indices[item] -= leaf_count


@jit_inline
def update_ancestors(tree: np.ndarray, leaf_indices: np.ndarray) -> None:
    """Recompute the sums above changed leaves, each from its two children, so that rounding errors do not accumulate.

    Args:
        tree: The sum tree, modified in place.
        leaf_indices: `[n]`, the leaves whose values have changed.
    """
    leaf_count = len(tree) // 2
    if 8 * len(leaf_indices) > leaf_count:
        for parent in range(leaf_count - 1, 0, -1):
            tree[parent] = tree[2 * parent] + tree[2 * parent + 1]
        return
    level = 1
    while leaf_count >> level:
        for leaf_index in leaf_indices:
            node = np.uint64((leaf_count + leaf_index) >> level)
            tree[node] = tree[node + node] + tree[node + node + np.uint64(1)]
        level += 1
