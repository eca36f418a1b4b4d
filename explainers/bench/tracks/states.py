"""A sample of the simulator's states from a policy's episodes, to which the tracks apply their interventions."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from cavok.env.base import BatchEnv, Snapshot
from cavok.env.features import Factors
from cavok.evaluation.episodes import run_episodes
from cavok.evaluation.metrics import count_distinct_episodes
from cavok.policy.base import Policy
from cavok.policy.conversion import get_task
from explainers.bench.protocol import Decisions, NotApplicable
from explainers.bench.tracks.sampling import BACKGROUND_SIZE, interleave_by_class

MIN_SAMPLE_SIZE = 10
"""A task with fewer decisions, trajectories or teams is not built."""
_MAX_STATES_PER_EPISODE = 128
_MAX_SAMPLE_BYTES = 2**28
_FACTOR_POOL_FACTOR = 2
"""Factors are computed for this multiple of the requested decisions, of which those with equally many are used."""


class _Frame(NamedTuple):
    """One step of the running episodes of a batch. Each array has one row for each of them."""

    step_index: int
    episodes: np.ndarray
    observations: np.ndarray
    actions: np.ndarray
    arrays: dict[str, np.ndarray]


def _record_frames(policy: Policy, episode_count: int, seed: int) -> list[_Frame]:
    """Record every step, or every second, fourth and so on if that would exceed the limits."""
    frames: list[_Frame] = []
    stride = 1
    state_count = 0
    for episode_step in run_episodes(policy, get_task(policy), episode_count, seed):
        step = episode_step.step
        env_indices = np.flatnonzero(step.active.any(1))
        if episode_step.step_index % stride or not len(env_indices):
            continue
        arrays = {key: array[env_indices] for key, array in episode_step.env.get_state_arrays().items()}
        episodes = episode_step.first_episode + env_indices
        observations = step.observations[env_indices]
        frames.append(
            _Frame(episode_step.step_index, episodes, observations, episode_step.actions[env_indices], arrays)
        )
        state_count += len(env_indices)
        state_bytes = sum(array[0].nbytes for array in (observations, *arrays.values()))
        if state_count > min(_MAX_STATES_PER_EPISODE * episode_count, _MAX_SAMPLE_BYTES // state_bytes):
            stride *= 2
            frames = [frame for frame in frames if frame.step_index % stride == 0]
            state_count = sum(len(frame.episodes) for frame in frames)
    return frames


def require_sample_size(count: int, description: str) -> None:
    """Check that a task has enough to be scored on.

    Args:
        count: The number of decisions, trajectories or teams that were found.
        description: What they are, such as "decisions with a counterfactual".

    Raises:
        NotApplicable: If `count` is below `MIN_SAMPLE_SIZE`.
    """
    if count < MIN_SAMPLE_SIZE:
        raise NotApplicable(f"The episodes have {count} {description}, and the task needs {MIN_SAMPLE_SIZE}.")


class StateSample:
    """The states at evenly spaced steps of a policy's episodes. A *row* is one agent's decision in one of them.

    Args:
        policy: The policy that acts. It has a task.
        episode_count: The number of episodes.
        seed: The seed of the episodes and of `rng`.

    Attributes:
        policy: The policy that acts.
        env: A batch of one sub-environment, which `restore` overwrites.
        rng: The generator for all further sampling.
        state_episodes: The episode of each state, `[states]`.
        state_steps: The step index of each state, `[states]`. The states of one episode are in chronological order.
        state_agent_ids: The agent in each slot, or -1, `[states, slots]`.
        state_indices: The state of each row, `[rows]`.
        slots: The slot of each row, `[rows]`.
        episodes: The episode of each row, `[rows]`.
        observations: `[rows, features]`.
        actions: The actions of `policy`, `[rows, *action_space.shape]`.
        background: A uniform sample of `observations`.
    """

    def __init__(self, policy: Policy, episode_count: int, seed: int) -> None:
        task = get_task(policy)
        frames = _record_frames(policy, count_distinct_episodes(policy, task, episode_count), seed)
        self.policy = policy
        self.env = task.with_default_backend().batch(restart=False)
        self.rng = np.random.default_rng(seed)
        self._task = self.env.task
        self._arrays = {key: np.concatenate([frame.arrays[key] for frame in frames]) for key in frames[0].arrays}
        self.state_episodes = np.concatenate([frame.episodes for frame in frames])
        self.state_steps = np.concatenate([np.full(len(frame.episodes), frame.step_index) for frame in frames])
        self.state_agent_ids = self._arrays["agent_ids"]
        is_active = self.state_agent_ids >= 0
        self.state_indices, self.slots = np.nonzero(is_active)
        self.episodes = self.state_episodes[self.state_indices]
        self.observations = np.concatenate([frame.observations for frame in frames])[is_active]
        self.actions = np.concatenate([frame.actions for frame in frames])[is_active]
        self.background = self.observations[self.rng.integers(len(self.observations), size=BACKGROUND_SIZE)]

    def get_snapshot(self, state_indices: np.ndarray | list[int]) -> Snapshot:
        """Return a snapshot with one sub-environment for each of `state_indices`."""
        return Snapshot(self._task, {key: array[state_indices] for key, array in self._arrays.items()})

    def restore(self, state_index: int) -> BatchEnv:
        """Set `env` to one state, and return it."""
        self.env.restore(self.get_snapshot([state_index]))
        return self.env

    def stratify_rows(self, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Shuffle rows so that every prefix is spread as evenly as possible over classes, and each over the episodes.

        Args:
            rows: The rows, `[n]`.
            classes: An integer for every row of the sample, such as its action.

        Returns:
            A permutation of `rows`.
        """
        strata = classes * (self.episodes.max() + 1) + self.episodes
        return interleave_by_class(interleave_by_class(self.rng.permutation(rows), strata), classes)

    def create_decisions(self, rows: np.ndarray, actions: np.ndarray, count: int) -> tuple[Decisions, np.ndarray]:
        """Create the decisions of the first rows that have the most common number of factors.

        Args:
            rows: The rows in order of preference. There is at least one.
            actions: The explained policy's action in every row of the sample.
            count: The maximum number of decisions.

        Returns:
            The decisions, and their indices in `rows`.
        """
        factors = [self._create_factors(row) for row in rows[: _FACTOR_POOL_FACTOR * count]]
        sizes = [len(item.values) for item in factors]
        indices = np.flatnonzero(np.equal(sizes, Counter(sizes).most_common(1)[0][0]))[:count]
        rows = rows[indices]
        factors = [factors[index] for index in indices]
        return Decisions(self.observations[rows], actions[rows], factors, self.env.features, self.background), indices

    def _create_factors(self, row: int) -> Factors:
        return self.restore(self.state_indices[row]).factors(0, int(self.slots[row]))
