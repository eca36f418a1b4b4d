"""Running complete episodes of a policy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavok.env.base import BatchEnv, Task
from cavok.env.step import Step
from cavok.policy.base import Policy
from cavok.policy.conversion import as_policy
from cavok.utils.validation import validate_int

MAX_EPISODES = 10_000_000
_DEFAULT_MAX_BATCH_SIZE = 250


@dataclass(frozen=True)
class EpisodeStep:
    """One step of a batch of episodes, before its actions are applied.

    Attributes:
        env: The batch, which is in the state that produced `step` until the iterator advances.
        first_episode: The index of the episode in sub-environment 0. Sub-environment k runs `first_episode + k`.
        step_index: The number of steps taken so far.
        step: The result of the last `reset` or `step`.
        actions: The actions that are applied next, of shape `env.action_shape`.
        policy: The policy that selected `actions`, bound to `env`.
    """

    env: BatchEnv
    first_episode: int
    step_index: int
    step: Step
    actions: np.ndarray
    policy: Policy | None = None


def run_episodes(
    policy: Callable[[np.ndarray], Any],
    task: Task,
    episodes: int | range,
    seed: int,
    max_batch_size: int = _DEFAULT_MAX_BATCH_SIZE,
) -> Iterator[EpisodeStep]:
    """Run episodes to completion, always taking the action with the largest score, or the mean action.

    Args:
        policy: A `Policy`, or anything that `as_policy` accepts.
        task: The environment and its settings.
        episodes: The number of episodes, or a range of episode indices.
        seed: The seed. Together with an episode's index, it determines the environment's random numbers.
        max_batch_size: The maximum number of episodes that run together.

    Yields:
        Each step of each batch. The last one of a batch has no active agent, and holds only the rewards, outcomes
        and metrics of the final transition.

    Raises:
        CavokError: If `episodes` is not from 1 to `MAX_EPISODES`, or the policy is incompatible with the task.
    """
    if not isinstance(episodes, range):
        episodes = range(validate_int("episodes", episodes, 1, MAX_EPISODES))
    batch_size = min(max_batch_size, task.get_spec().max_batch_size)
    for first_episode in episodes[::batch_size]:
        env = task.batch(min(batch_size, episodes.stop - first_episode), restart=False)
        converted_policy = as_policy(policy, env)
        step = env.reset(seed, first=first_episode)
        converted_policy.seed(seed + first_episode)
        step_index = 0
        while step.active.any():
            actions = converted_policy.select_actions(step)
            yield EpisodeStep(env, first_episode, step_index, step, actions, converted_policy)
            step = env.step(actions)
            step_index += 1
        no_actions = np.zeros(env.action_shape, env.action_dtype)
        yield EpisodeStep(env, first_episode, step_index, step, no_actions, converted_policy)
        env.close()
