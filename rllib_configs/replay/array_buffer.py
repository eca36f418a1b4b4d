"""Prioritized replay in arrays. RLlib's stock DQN and the compiled update sample from it with the same code."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from cavok.errors import CavokError
from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.rng import create_rng_states, sample_uniform
from cavok.utils.validation import validate_int
from rllib_configs.replay.sum_tree import create_sum_tree, find_leaves, update_ancestors

NO_NEXT_INDEX = -1
MAX_BYTES = 2**34
PRIORITY_EPSILON = 1e-6
"""Added to every TD error, so that each transition has a positive sampling probability."""
_PRIORITY_BYTES_PER_ROW = 48
_TRANSITION_KEYS = ("observations", "actions", "rewards", "next_observations", "terminated", "next_indices")
_PRIORITY_KEYS = ("sum_tree", "priority_scales", "td_errors", "max_td_error", "rng_state", "alpha")
"""The checkpoint keys of the fields of the two tuples, in order. They are frozen, unlike the fields' names."""


class TrainingDivergedError(CavokError):
    """A loss or TD error that is not finite."""

    def __init__(self, message: str = "Training diverged: the loss is not finite. Lower lr, or set grad_clip.") -> None:
        super().__init__(message)


class Transitions(NamedTuple):
    """One row for each agent step."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray
    """Whether the next state is terminal. It is False after a truncation, whose value is bootstrapped."""
    next_indices: np.ndarray
    """The row of the same agent's next transition, which was added later, or `NO_NEXT_INDEX`."""


class ReplayPriorities(NamedTuple):
    """A transition is sampled in proportion to `(scale * |TD error|) ** alpha`."""

    tree: np.ndarray
    """The sum tree of the priorities."""
    scales: np.ndarray
    """`[capacity]`, the scale of each transition's priority."""
    errors: np.ndarray
    """`[capacity]`, absolute TD errors."""
    max_error: np.ndarray
    """`[1]`, the largest TD error so far, which is assigned to new transitions."""
    rng_state: np.ndarray
    alpha: float


class SampledBatch(NamedTuple):
    """A minibatch of n-step transitions, as rows of the buffer. Each array has the shape `[batch_size]`."""

    first_indices: np.ndarray
    """The row at which each n-step transition starts."""
    last_indices: np.ndarray
    """The row at which it ends."""
    step_counts: np.ndarray
    """The number of transitions that it spans."""
    rewards: np.ndarray
    """The discounted sum of their rewards."""
    weights: np.ndarray
    """Importance weights, normalized so that the largest of the minibatch is 1."""

    @classmethod
    def create_empty(cls, batch_size: int) -> SampledBatch:
        """Return a batch of `batch_size` zeros for a kernel to fill."""
        index_arrays = np.zeros((3, batch_size), np.int64)
        return cls(index_arrays[0], index_arrays[1], index_arrays[2], np.zeros(batch_size), np.zeros(batch_size))


@jit_inline
def _raise_to_power(base: float, exponent: float) -> float:
    # The usual exponent of 0.5 needs only a square root, which is several times faster.
    return np.sqrt(base) if exponent == 0.5 else base**exponent


@jit_inline
def sample_batch_into(
    batch: SampledBatch, transitions: Transitions, priorities: ReplayPriorities, beta: float, n_step: int, gamma: float
) -> None:
    """Sample one row from each of `batch_size` equal strata of the total priority.

    Args:
        batch: The output.
        transitions: The buffer's contents.
        priorities: The buffer's priorities. Its `rng_state` advances.
        beta: The exponent of the importance weights.
        n_step: The maximum number of transitions that a sample spans.
        gamma: The discount factor.
    """
    tree = priorities.tree
    batch_size = len(batch.first_indices)
    # `batch.weights` holds the prefix sums first, then the priorities, and finally the importance weights.
    for item in range(batch_size):
        batch.weights[item] = (item + sample_uniform(priorities.rng_state, 0)) * (tree[1] / batch_size)
    find_leaves(tree, batch.weights, batch.first_indices)
    min_priority = np.inf
    for item in range(batch_size):
        row = batch.first_indices[item]
        batch.weights[item] = tree[len(tree) // 2 + row]
        min_priority = min(min_priority, batch.weights[item])
        reward = float(transitions.rewards[row])
        discount = gamma
        step_count = 1
        while step_count < n_step and transitions.next_indices[row] != NO_NEXT_INDEX:
            row = transitions.next_indices[row]
            reward = reward + discount * transitions.rewards[row]
            discount = discount * gamma
            step_count += 1
        batch.last_indices[item] = row
        batch.step_counts[item] = step_count
        batch.rewards[item] = reward
    for item in range(batch_size):
        batch.weights[item] = _raise_to_power(min_priority / batch.weights[item], beta)


@jit_inline
def set_errors(priorities: ReplayPriorities, rows: np.ndarray, td_errors: np.ndarray) -> None:
    """Store new TD errors and update the sum tree.

    Args:
        priorities: The buffer's priorities, modified in place.
        rows: `[n]`, rows of the buffer.
        td_errors: `[n]`, of any sign.
    """
    tree = priorities.tree
    leaf_count = len(tree) // 2
    for item in range(len(rows)):
        row = rows[item]
        error = abs(td_errors[item])
        priorities.errors[row] = error
        priorities.max_error[0] = max(priorities.max_error[0], error)
        tree[leaf_count + row] = _raise_to_power(priorities.scales[row] * (error + PRIORITY_EPSILON), priorities.alpha)
    update_ancestors(tree, rows)


@jit_kernel
def _sample_kernel(
    batch: SampledBatch, transitions: Transitions, priorities: ReplayPriorities, beta: float, n_step: int, gamma: float
) -> None:
    sample_batch_into(batch, transitions, priorities, beta, n_step, gamma)


@jit_kernel
def _set_errors_kernel(priorities: ReplayPriorities, rows: np.ndarray, td_errors: np.ndarray) -> None:
    set_errors(priorities, rows, td_errors)


class ArrayReplay:
    """A ring buffer of one policy's transitions. When it is full, new transitions overwrite the oldest.

    Args:
        example: At least one transition, which determines the shapes and dtypes.
        capacity: The maximum number of transitions.
        alpha: The exponent of the priorities; 0 samples uniformly.
        seed: The seed for sampling.

    Raises:
        CavokError: If `capacity` is not a positive integer, or needs more than `MAX_BYTES`.
    """

    def __init__(self, example: Transitions, capacity: int, alpha: float, seed: int | None = None) -> None:
        self.capacity = validate_int("The replay buffer's capacity", capacity, 1)
        byte_count = capacity * (sum(column[0].nbytes for column in example) + _PRIORITY_BYTES_PER_ROW)
        if byte_count > MAX_BYTES:
            raise CavokError(
                f"A replay buffer with capacity {capacity:,} needs {byte_count / 2**30:.0f} GiB for these transitions; "
                f"the limit is {MAX_BYTES / 2**30:.0f} GiB. Lower its capacity."
            )
        self.added_count = 0
        """The number of transitions ever added, including those that were overwritten."""
        self.transitions = Transitions(*(np.zeros((capacity, *column.shape[1:]), column.dtype) for column in example))
        self.priorities = ReplayPriorities(
            create_sum_tree(capacity),
            np.ones(capacity),
            np.zeros(capacity),
            np.ones(1),
            create_rng_states(seed, 0, 1),
            float(alpha),
        )

    def __len__(self) -> int:
        return min(self.added_count, self.capacity)

    def add(self, transitions: Transitions, priority_scales: ArrayLike = 1.0) -> np.ndarray:
        """Store transitions, with the largest TD error so far.

        Args:
            transitions: `n` transitions, whose next indices refer to rows of `transitions`.
            priority_scales: A positive number, or `[n]` of them.

        Returns:
            `[min(n, capacity)]`, the rows of the last transitions, which are all that fit.

        Raises:
            CavokError: If a scale is not positive, or a next index does not refer to a later transition.
        """
        count = len(transitions.rewards)
        scales = _validate_scales(priority_scales, count)
        *columns, next_indices = transitions
        is_last = next_indices == NO_NEXT_INDEX
        if not np.all(is_last | ((next_indices > np.arange(count)) & (next_indices < count))):
            raise CavokError("A transition's next index must refer to a later transition of the same call.")
        retained = slice(max(0, count - self.capacity), count)
        rows = (self.added_count + np.arange(count)[retained]) % self.capacity
        next_rows = np.where(is_last, NO_NEXT_INDEX, (self.added_count + next_indices) % self.capacity)
        for column, values in zip(self.transitions, (*columns, next_rows), strict=True):
            column[rows] = values[retained]
        self.added_count += count
        self.priorities.scales[rows] = scales[retained]
        _set_errors_kernel(self.priorities, rows, np.repeat(self.priorities.max_error, len(rows)))
        return rows

    def link_transitions(self, earlier_index: int, later_index: int) -> None:
        """Make one transition the successor of another, unless the earlier one has been overwritten.

        Args:
            earlier_index: The predecessor, counted from the first transition ever added.
            later_index: The successor, counted likewise.
        """
        if self.added_count - self.capacity <= earlier_index < later_index < self.added_count:
            self.transitions.next_indices[earlier_index % self.capacity] = later_index % self.capacity

    def sample(self, batch_size: int, beta: float, n_step: int = 1, gamma: float = 1.0) -> SampledBatch:
        """Sample a minibatch in proportion to the priorities.

        Args:
            batch_size: The number of samples.
            beta: The exponent of the importance weights.
            n_step: The maximum number of transitions that a sample spans.
            gamma: The discount factor.

        Returns:
            The samples' rows, rewards and importance weights.

        Raises:
            CavokError: If the buffer is empty, or `batch_size` is not a positive integer.
        """
        if not len(self):
            raise CavokError("Cannot sample from an empty replay buffer.")
        batch = SampledBatch.create_empty(validate_int("batch_size", batch_size, 1))
        _sample_kernel(batch, self.transitions, self.priorities, float(beta), int(n_step), float(gamma))
        return batch

    def set_errors(self, rows: ArrayLike, td_errors: ArrayLike) -> None:
        """Replace the TD errors of some rows. Their priority scales are unchanged.

        Args:
            rows: `[n]`, rows of the buffer.
            td_errors: `[n]`, of any sign.

        Raises:
            CavokError: If the shapes differ, or a row is out of range.
            TrainingDivergedError: If a TD error is not finite.
        """
        rows = np.asarray(rows, np.int64)
        td_errors = np.asarray(td_errors, np.float64)
        if rows.ndim != 1 or rows.shape != td_errors.shape or not np.all((rows >= 0) & (rows < len(self))):
            raise CavokError(f"Expected one TD error for each row, and rows from 0 to {len(self) - 1:,}.")
        if not np.isfinite(td_errors).all():
            raise TrainingDivergedError
        _set_errors_kernel(self.priorities, rows, td_errors)

    def set_priority_scales(self, priority_scales: ArrayLike) -> None:
        """Replace the priority scales of all stored rows. Their TD errors are unchanged.

        Args:
            priority_scales: A positive number, or `[len(self)]` of them.

        Raises:
            CavokError: If the shape is wrong, or a scale is not positive.
        """
        self.priorities.scales[: len(self)] = _validate_scales(priority_scales, len(self))
        _set_errors_kernel(self.priorities, np.arange(len(self)), self.priorities.errors[: len(self)])

    def get_state(self) -> dict[str, Any]:
        """Return the contents as a flat dict of arrays and numbers. The arrays are not copied."""
        return build_replay_state(self.added_count, self.transitions, self.priorities)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Create a buffer from the result of `get_state`.

        Args:
            state: The contents. Its arrays are used without copying.

        Returns:
            A buffer that continues with the same samples.
        """
        replay = cls.__new__(cls)
        replay.capacity = len(state["rewards"])
        replay.added_count = state["added_count"]
        replay.transitions = Transitions(*(state[key] for key in _TRANSITION_KEYS))
        replay.priorities = ReplayPriorities(*(state[key] for key in _PRIORITY_KEYS))
        return replay


def build_replay_state(added_count: int, transitions: tuple[Any, ...], priorities: tuple[Any, ...]) -> dict[str, Any]:
    """Arrange a buffer's contents as checkpoints store them.

    Args:
        added_count: The number of transitions ever added.
        transitions: The fields of the stored transitions, in order.
        priorities: The fields of their priorities, in order.

    Returns:
        The argument of `ArrayReplay.from_state`.
    """
    return {
        "added_count": added_count,
        **dict(zip(_TRANSITION_KEYS, transitions, strict=True)),
        **dict(zip(_PRIORITY_KEYS, priorities, strict=True)),
    }


def _validate_scales(priority_scales: ArrayLike, count: int) -> np.ndarray:
    scales = np.asarray(priority_scales, np.float64)
    if scales.shape not in ((), (count,)) or not np.all((scales > 1e-100) & (scales < 1e100)):
        raise CavokError(
            f"Priority factors must be {count:,} positive numbers, one for each transition, or one for all."
        )
    return np.broadcast_to(scales, (count,))
