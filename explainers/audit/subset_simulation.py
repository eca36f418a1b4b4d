"""Subset simulation, which estimates a small probability as a product of larger conditional ones.

Each level keeps the episodes that came nearest to failing, and runs a Markov chain from each that samples the episodes
that are at least as near. Every episode descends from one of the independent initial episodes, its *root*. The
estimate is the sum of the roots' contributions. They are independent if the levels are given, so their spread gives an
interval that allows for the correlation within and between chains.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincinv

from cavok.env.disturbances import DisturbanceModel
from cavok.utils.statistics import Estimate
from explainers.audit.runner import EpisodeResults, EpisodeRunner

_LEVEL_FRACTION = 0.1
"""The target probability of a level, given the previous one."""
_MAX_TIED_FRACTION = 0.5
"""Episodes that tie with a level's threshold belong to it, unless it would then hold more than this fraction."""
_MIN_EPISODES_PER_CHAIN = 10
_MAX_EPISODES_PER_CHAIN = 40
_MAX_CHAIN_LENGTH = 120
_TARGET_ACCEPTANCE_RATE = 0.35
_MAX_MOVES_PER_PROPOSAL = 8.0
_MIN_LEVEL_EPISODES = 200
_ASSUMED_LEVEL_COUNT = 4
"""Until a failure is seen, each level gets this share of the remaining episodes."""
_TAIL_FRACTION = 0.02
_MIN_TAIL_SIZE = 20
_MAX_SCALE_RATIO = 2.0
_TAIL_PROBABILITY = 0.025


@dataclass(frozen=True)
class Level:
    """A sample of the episodes in a set that contains all failures.

    Attributes:
        probability: The estimated probability of the set.
        episodes: The sample. A chain repeats an episode when it rejects a proposal.
        roots: `[n]`: the index of the initial episode from which each one descends.
    """

    probability: float
    episodes: EpisodeResults
    roots: np.ndarray

    @classmethod
    def from_independent(cls, episodes: EpisodeResults) -> Level:
        """Create the first level, in which each episode is its own root.

        Args:
            episodes: Independent episodes.
        """
        return cls(1.0, episodes, np.arange(len(episodes)))

    def estimate_failure_probability(self) -> Estimate:
        """Estimate the probability of failure, from a sample with at least one failure.

        The interval is the gamma interval for a weighted sum of rare, independent events. Its upper end allows for one
        more root with the largest contribution. For equal contributions it is the exact Poisson interval.
        """
        contributions = np.bincount(self.roots[self.episodes.has_failed]) * (self.probability / len(self.roots))
        mean = float(contributions.sum())
        variance = float(np.square(contributions).sum())
        largest = float(contributions.max())
        low = _compute_gamma_quantile(_TAIL_PROBABILITY, mean, variance)
        high = _compute_gamma_quantile(1 - _TAIL_PROBABILITY, mean + largest, variance + largest**2)
        return Estimate(mean, low, min(high, 1.0))


def _compute_gamma_quantile(probability: float, mean: float, variance: float) -> float:
    return float(gammaincinv(mean**2 / variance, probability) * variance / mean)


def _compute_mode_scales(margins: np.ndarray) -> np.ndarray:
    """Return `[modes]`: the decrease of each mode's margin over which its lower tail falls by a factor of e.

    A margin divided by its scale extrapolates the negative log-probability that it decreases to 0.
    """
    tail_size = max(_MIN_TAIL_SIZE, int(_TAIL_FRACTION * len(margins)))
    scales = np.zeros(margins.shape[1])
    for mode, column in enumerate(margins.T):
        tail = np.sort(column[np.isfinite(column)])[:tail_size]
        if len(tail):
            scales[mode] = tail[-1] - tail.mean()
    if scales.max() <= 0:
        return np.ones_like(scales)
    return np.maximum(scales / scales.max(), 1 / _MAX_SCALE_RATIO)


def _compute_distances(episodes: EpisodeResults, mode_scales: np.ndarray) -> np.ndarray:
    """Return `[n]`: how far each episode was from failing. A failure has -inf, so it is in every level."""
    return np.where(episodes.has_failed, -np.inf, (episodes.margins / mode_scales).min(1))


def _select_threshold(distances: np.ndarray) -> float:
    """Return the largest distance of the next level. If no episode is nearer than a plateau, the level stays on it."""
    threshold = float(np.quantile(distances, _LEVEL_FRACTION, method="inverted_cdf"))
    if np.mean(distances <= threshold) > _MAX_TIED_FRACTION and np.any(distances < threshold):
        return math.nextafter(threshold, -math.inf)
    return threshold


def can_rank_episodes(episodes: EpisodeResults) -> bool:
    """Return whether the margins of the episodes that did not fail differ, so that levels can be formed.

    Args:
        episodes: Independent episodes.
    """
    return len(np.unique(episodes.margins[~episodes.has_failed].min(1))) > 1


def _allocate_episodes(failure_fraction: float, remaining_count: int) -> int:
    """Return the number of episodes for the next level, by dividing the rest among the levels that seem necessary."""
    level_count = _ASSUMED_LEVEL_COUNT
    if failure_fraction > 0:
        level_count = max(1, round(math.log(failure_fraction, _LEVEL_FRACTION) - 1))
    if level_count == 2:
        # The last level finds most of the failures, so it gets a double share.
        level_count = 3
    return min(max(remaining_count // level_count, _MIN_LEVEL_EPISODES), remaining_count)


def _propose(
    model: DisturbanceModel, disturbances: np.ndarray, mean_move_count: float, rng: np.random.Generator
) -> np.ndarray:
    """Apply a random number of the model's moves to each disturbance. A power of a symmetric move is symmetric."""
    move_counts = 1 + rng.poisson(mean_move_count - 1, len(disturbances))
    proposals = disturbances.copy()
    for move_index in range(move_counts.max()):
        proposals[move_counts > move_index] = model.propose(proposals[move_counts > move_index], rng)
    return proposals


def _sample_next_level(
    runner: EpisodeRunner, level: Level, mode_scales: np.ndarray, episode_count: int, rng: np.random.Generator
) -> Level:
    """Run chains from the nearest episodes of `level`, until they have simulated at most `episode_count` episodes."""
    distances = _compute_distances(level.episodes, mode_scales)
    threshold = _select_threshold(distances)
    rows = np.flatnonzero(distances <= threshold)
    probability = level.probability * len(rows) / len(distances)
    # Systematic resampling gives each root its expected number of chains, to within one.
    rows = rows[np.argsort(level.roots[rows], kind="stable")]
    # More chains than roots would start from correlated episodes, and be too short to leave them.
    root_count = len(np.unique(level.roots[rows]))
    chain_count = min(
        max(root_count, episode_count // _MAX_EPISODES_PER_CHAIN), episode_count // _MIN_EPISODES_PER_CHAIN
    )
    chain_rows = rows[((np.arange(chain_count) + rng.random()) * len(rows) / chain_count).astype(np.int64)]
    current = level.episodes.select(chain_rows)
    states: list[EpisodeResults] = []
    mean_move_count = 1.0
    while len(states) < _MAX_CHAIN_LENGTH:
        proposals = _propose(runner.model, current.disturbances, mean_move_count, rng)
        moved_chains = np.flatnonzero((proposals != current.disturbances).any(1))
        episode_count -= len(moved_chains)
        if episode_count < 0:
            break
        if len(moved_chains):
            proposed = runner.run(proposals[moved_chains])
            is_accepted = _compute_distances(proposed, mode_scales) <= threshold
            next_rows = np.arange(chain_count)
            next_rows[moved_chains[is_accepted]] = chain_count + np.flatnonzero(is_accepted)
            current = EpisodeResults.concatenate([current, proposed]).select(next_rows)
            mean_move_count *= math.exp(2 * (is_accepted.mean() - _TARGET_ACCEPTANCE_RATE))
            mean_move_count = min(max(mean_move_count, 1.0), _MAX_MOVES_PER_PROPOSAL)
        states.append(current)
        failure_count = int(current.has_failed.sum())
        runner.log_progress(
            f"Subset simulation among the nearest {probability:.1e} of episodes: "
            f"{failure_count:,} of {chain_count:,} chains are at a failure"
        )
    return Level(probability, EpisodeResults.concatenate(states), np.tile(level.roots[chain_rows], len(states)))


def run_subset_simulation(
    runner: EpisodeRunner, initial_episodes: EpisodeResults, episode_count: int, rng: np.random.Generator
) -> list[Level]:
    """Sample ever nearer misses, until failures are common or the episodes are spent.

    Args:
        runner: A runner with a deterministic policy.
        initial_episodes: Independent episodes, which are the first level.
        episode_count: The maximum number of further episodes.
        rng: The source of the proposals.

    Returns:
        The levels, in order of decreasing probability.
    """
    mode_scales = _compute_mode_scales(initial_episodes.margins)
    levels = [Level.from_independent(initial_episodes)]
    final_count = runner.episode_count + episode_count
    while (remaining_count := final_count - runner.episode_count) >= _MIN_LEVEL_EPISODES:
        failure_fraction = float(levels[-1].episodes.has_failed.mean())
        if failure_fraction >= _LEVEL_FRACTION:
            break
        previous_count = runner.episode_count
        level_episode_count = _allocate_episodes(failure_fraction, remaining_count)
        levels.append(_sample_next_level(runner, levels[-1], mode_scales, level_episode_count, rng))
        if runner.episode_count == previous_count:
            break
    return levels
