"""Shrinking a failing episode to few objects, by removing them in batches."""

import numpy as np

from explainers.audit.runner import EpisodeRunner

_RANDOM_SEARCH_EPISODES = 600
"""After this many episodes, only single objects are removed."""
_MAX_EPISODES = 1200
_MAX_EXHAUSTIVE_SIZE = 7
_RANDOM_SUBSET_COUNT = 64
_MAX_SINGLE_REMOVALS = 256
_NECESSARY_REMOVAL_FACTOR = 0.25
"""An object whose removal alone ended the failure is removed from random subsets this much less often."""


def _sample_subsets(is_necessary: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return bool `[n, objects]`: random subsets, and runs of consecutive objects, which often interact."""
    size = len(is_necessary)
    if size <= _MAX_EXHAUSTIVE_SIZE:
        return (np.arange(2**size)[:, None] >> np.arange(size) & 1).astype(np.bool_)
    removal_probabilities = rng.random((_RANDOM_SUBSET_COUNT, 1)) * np.where(is_necessary, _NECESSARY_REMOVAL_FACTOR, 1)
    subsets: np.ndarray = rng.random(removal_probabilities.shape) >= removal_probabilities
    bounds = np.sort(rng.integers(size + 1, size=(_RANDOM_SUBSET_COUNT // 4, 2)))
    subsets[: len(bounds)] = (np.arange(size) >= bounds[:, :1]) & (np.arange(size) < bounds[:, 1:])
    return subsets


def shrink_failure(
    runner: EpisodeRunner, disturbance: np.ndarray, description: str, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """Search for a small subset of an episode's objects with which the same kind of failure occurs.

    Each round tries the removal of every single object, and random subsets, and continues from the smallest that fails.

    Args:
        runner: The audit's runner.
        disturbance: `[size]`, of an episode that fails.
        description: The description of its failure, which a subset must retain.
        rng: The source of the subsets.

    Returns:
        bool `[removable_count]`: the objects that remain; and whether each was shown to be necessary.
    """
    included = np.ones(runner.model.removable_count, np.bool_)
    if not runner.is_repeatable or not len(included):
        return included, False
    is_necessary = np.zeros_like(included)
    is_minimal = False
    first_count = runner.episode_count
    while (spent_count := runner.episode_count - first_count) < _MAX_EPISODES:
        indices = np.flatnonzero(included)
        size = len(indices)
        if size == 1 or (is_minimal and (size <= _MAX_EXHAUSTIVE_SIZE or spent_count >= _RANDOM_SEARCH_EPISODES)):
            return included, True
        single_count = 0 if is_minimal or size > _MAX_SINGLE_REMOVALS else size
        subsets = ~np.eye(single_count, size, dtype=np.bool_)
        if spent_count < _RANDOM_SEARCH_EPISODES or not single_count:
            other_subsets = np.unique(_sample_subsets(is_necessary[indices], rng), axis=0)
            subsets = np.vstack([subsets, other_subsets[other_subsets.any(1) & (other_subsets.sum(1) < size - 1)]])
        masks = np.zeros((len(subsets), len(included)), np.bool_)
        masks[:, indices] = subsets
        has_failed = runner.run(np.tile(disturbance, (len(masks), 1)), masks).descriptions == description
        is_necessary[indices[:single_count]] = ~has_failed[:single_count]
        if has_failed.any():
            included = masks[has_failed][masks[has_failed].sum(1).argmin()]
        is_minimal = not has_failed.any() and (is_minimal or single_count > 0)
    return included, is_minimal
