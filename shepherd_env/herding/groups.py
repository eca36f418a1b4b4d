"""A copy of one sub-environment's positions, with its free sheep partitioned into groups."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from cavok.jit.decorators import jit_kernel
from shepherd_env.herding.tables import FieldArrays
from shepherd_env.tables import X, Y


class Group(NamedTuple):
    """Free sheep that are linked by distances below `grouping_range_m`. No group that a dog observes spans two."""

    number: int
    """The lowest ID of its sheep. Sheep k starts in group k, so a group keeps its number until it splits or merges."""
    columns: np.ndarray
    """Its sheep's indices in `FieldView.sheep`."""
    center: np.ndarray
    """Its sheep's mean position, `[2]`."""


@jit_kernel
def _label_components(positions: np.ndarray, range_m: float) -> np.ndarray:
    """Return for each of `positions`, `[n, 2]`, the lowest index that a chain of steps below `range_m` reaches."""
    labels = np.full(len(positions), -1)
    stack = np.empty(len(positions), np.int64)
    for root in range(len(positions)):
        if labels[root] >= 0:
            continue
        labels[root] = stack[0] = root
        stack_size = 1
        while stack_size:
            stack_size -= 1
            x, y = positions[stack[stack_size], X], positions[stack[stack_size], Y]
            for index in range(root + 1, len(positions)):
                if labels[index] < 0 and (positions[index, X] - x) ** 2 + (positions[index, Y] - y) ** 2 < range_m**2:
                    labels[index] = root
                    stack[stack_size] = index
                    stack_size += 1
    return labels


class FieldView:
    """One sub-environment at one tick. Later steps do not change it.

    Args:
        fields: The arrays of a batch.
        sheep_ids: The sheep in each column of `fields.flocks`, `[num_envs, sheep_count]`.
        env_index: The sub-environment.
        grouping_range_m: The distance below which two sheep are in the same group.

    Attributes:
        pen: The pen's center, `[2]`.
        obstacles: Obstacle centers, `[obstacle_count, 2]`.
        dogs: Dog positions, `[dog_count, 2]`.
        free_count: The number of free sheep.
        sheep: Sheep positions in the kernel's order, in which the free sheep are first, `[sheep_count, 2]`.
        sheep_ids: The ID of each row of `sheep`.
    """

    def __init__(self, fields: FieldArrays, sheep_ids: np.ndarray, env_index: int, grouping_range_m: float) -> None:
        self._fields = FieldArrays(*(array.take([env_index], axis=0) for array in fields))
        self._grouping_range_m = grouping_range_m
        self.pen: np.ndarray = self._fields.pens[0]
        self.obstacles: np.ndarray = self._fields.obstacles[0]
        self.dogs: np.ndarray = self._fields.dogs[0]
        self.free_count = int(self._fields.episodes["free_count"][0])
        self.sheep_ids: np.ndarray = sheep_ids[env_index].copy()
        self.sheep = np.ascontiguousarray(self._fields.flocks[0, [X, Y], : len(self.sheep_ids)].T, np.float64)

    @cached_property
    def groups(self) -> list[Group]:
        """The groups of free sheep, in order of number."""
        labels = _label_components(self.sheep[: self.free_count], self._grouping_range_m)
        groups = []
        for label in np.unique(labels):
            columns = np.flatnonzero(labels == label)
            groups.append(Group(int(self.sheep_ids[columns].min()), columns, self.sheep[columns].mean(0)))
        return sorted(groups, key=lambda group: group.number)

    def repeat(self, count: int) -> FieldArrays:
        """Return copies of the sub-environment, which the caller may modify and pass to a kernel.

        Args:
            count: The number of copies.
        """
        return FieldArrays(*(array.repeat(count, axis=0) for array in self._fields))
