"""Shepherding: drive a flock to a target without letting a sheep run into an obstacle.

Field
    80 m square. 30 sheep start in a box in the northeast; the dog, `dog_0`, and the target are at (0, 0).
    Obstacles are squares that act as the circle through their corners. They do not block dogs.
    `reset(options={"sheep": [[x, y], ...], "headings": [radians, ...], "dogs": [[x, y]]})` sets the initial state.

Dynamics of one tick
    The flock is *collected* when no sheep is further from its center than R = 0.5 × sheep ** (2/3).
    Each dog steps 3 m toward its goal, moving around the flock and not through it. Then all sheep step 1 m:
    away from dogs within 14 m, toward sheep within 5 m, away from those within 0.5 m, along obstacles within
    3 m, and, while a dog is near, along their previous heading. Every movement has noise.
    Above 30 sheep, R = 4.83 × √(sheep / 30) m, at most 18 m, and the 14 m become R + 9.17 m.

Actions
    A collected flock is driven south (0), southwest (1), west (2), northwest (3) or north (4), from R + 4 m
    behind its center. Otherwise dog k goes 4 m behind the k-th furthest sheep, regardless of its action.
    `step` simulates such ticks and sums their rewards; `reset` simulates them up to the first decision and
    discards their rewards.
    With `skip_collecting=False` a step is one tick.

Observation
    4 float32: the distance and direction from the dog to the flock's center, and from there to the target.
    Distances are fractions of the field's diagonal, and directions are radians counterclockwise from east.

Reward
    Each tick, to every dog: 0.01 if the center came 0.1 m nearer the target, and otherwise -0.02; once each,
    0.5, 1 and 3 for coming within 75%, 50% and 25% of the initial distance; 10 on success; -10 on collision.

Episode end
    The final info has `ticks` and `outcome`: `success` when the collected flock's center is within 10 m of the
    target, `collision` when a sheep's step would end in an obstacle, or `timeout` (a truncation) after
    `max_ticks` ticks (1,000) or `max_cycles` steps. If an episode ends within `reset`, the first step reports it.

Every constant is a keyword argument or part of the scenario: see `shepherd_env.config`. `scenario` is `A`, `B`,
`C`, `square`, `gate`, or the path of a YAML file.
"""

from typing import Any

from pettingzoo import AECEnv

from cavok.wrappers.aec import AECWrapper, FastOrderEnforcingWrapper
from cavok.wrappers.parallel import ParallelWrapper
from cavok.wrappers.single_agent import SingleAgentWrapper
from shepherd_env.batch import ShepherdBatch
from shepherd_env.scene import Flock

__all__ = ["batch_env", "env", "parallel_env", "raw_env", "single_env"]


class _FlockMixin:
    batch: Any

    def flock(self) -> Flock:
        """Return the current positions of the sheep and the dogs."""
        flock: Flock = self.batch.flock()
        return flock


class ShepherdParallelEnv(_FlockMixin, ParallelWrapper):
    """The PettingZoo parallel environment, with `flock()`."""


class ShepherdSingleAgentEnv(_FlockMixin, SingleAgentWrapper):
    """The Gymnasium environment for one dog, with `flock()`."""


def batch_env(num_envs: int = 256, **settings: Any) -> ShepherdBatch:
    """Create the batched environment.

    Args:
        num_envs: The number of sub-environments.
        **settings: The options of `BatchEnv` and the fields of `ShepherdSettings`.

    Returns:
        A batch with observations `[num_envs, dogs, 4]`.
    """
    return ShepherdBatch(num_envs, **settings)


def parallel_env(**settings: Any) -> ShepherdParallelEnv:
    """Create the environment with PettingZoo's parallel API.

    Args:
        **settings: `render_mode` and the fields of `ShepherdSettings`.

    Returns:
        An environment with one agent for each dog.
    """
    return ShepherdParallelEnv(ShepherdBatch, **settings)


def raw_env(**settings: Any) -> AECWrapper:
    """Create the environment with PettingZoo's AEC API.

    Args:
        **settings: `render_mode` and the fields of `ShepherdSettings`.

    Returns:
        An environment that does not check the order of calls.
    """
    return AECWrapper(parallel_env(**settings))


def env(**settings: Any) -> AECEnv:
    """Create the environment with PettingZoo's AEC API.

    Args:
        **settings: `render_mode` and the fields of `ShepherdSettings`.

    Returns:
        `raw_env` in a wrapper that checks the order of calls.
    """
    return FastOrderEnforcingWrapper(raw_env(**settings))


def single_env(**settings: Any) -> ShepherdSingleAgentEnv:
    """Create the Gymnasium environment, which is registered as `shepherd_env/shepherd-v0`.

    Args:
        **settings: `render_mode` and the fields of `ShepherdSettings`. `dogs` must be 1.

    Returns:
        A single-agent environment.
    """
    return ShepherdSingleAgentEnv(ShepherdBatch, **settings)
