"""Herding: a team of dogs drives several groups of sheep into a pen.

Field
    120 m square, with a pen of radius 12 m and four circular obstacles of radius 7.07 m. 30 sheep start in four
    groups, over 35 m from the pen's center. Three dogs, `dog_0`, `dog_1` and `dog_2`, start in the pen. The pen, the
    obstacles and the groups are sampled again for every episode, unless the scenario lists them.
    `reset(options={"sheep": [[x, y], ...], "headings": [radians, ...], "dogs": [[x, y], ...], "pen": [x, y],
    "obstacles": [[x, y], ...]})` sets the initial state.

Dynamics of one tick
    A step is one tick. The dogs move first. Obstacles do not block them, and they may go 10 m outside the fence.
    Then the free sheep move as in `shepherd_v0`, except that a step into an obstacle slides along its circle. A sheep
    that enters the pen stays there and affects no other. With `cohesion_weight=0` the sheep do not flock.

Frame
    Actions and observations are in the dog's frame. *Outward* is away from the pen's center, and *left* is 90°
    counterclockwise from it.

Actions
    Stay (0), or move 3 m outward (1), outward left (2), left (3), and so on counterclockwise to outward right (8).
    With `action_type="continuous"`, the outward and left components of the step, each from -1 to 1 in units of 3 m.
    A vector longer than 1 is scaled to length 1.

Observation
    69 float32, for any number of dogs and sheep: the pen and the fence, the two nearest dogs, the two nearest
    obstacles, the four nearest groups of free sheep, and the free sheep in each of eight directions. `features` names
    the columns. With `sensing_range_m`, a dog observes only the sheep, dogs and obstacles within that range.

Reward
    Each tick, to every dog: 0.1 for each meter by which the sheep's mean distance to the pen decreased, 2 / `sheep`
    for each sheep that entered it, and -0.02.

Episode end
    The final info has `ticks` and `outcome`: `success` when every sheep is penned, or `timeout` (a truncation) after
    `max_ticks` ticks (400) or `max_cycles` steps.

Every constant is a keyword argument or part of the scenario: see `shepherd_env.herding.config`. `scenario` is `random`,
`corners`, or the path of a YAML file.
"""

from typing import Any

from pettingzoo import AECEnv

from cavok.wrappers.aec import AECWrapper, FastOrderEnforcingWrapper
from cavok.wrappers.parallel import ParallelWrapper
from cavok.wrappers.single_agent import SingleAgentWrapper
from shepherd_env.herding.batch import HerdingBatch
from shepherd_env.herding.scene import HerdingFlock

__all__ = ["batch_env", "env", "parallel_env", "raw_env", "single_env"]


class _FlockMixin:
    batch: Any

    def flock(self) -> HerdingFlock:
        """Return the current positions of the sheep, the dogs, the pen and the obstacles."""
        flock: HerdingFlock = self.batch.flock()
        return flock


class HerdingParallelEnv(_FlockMixin, ParallelWrapper):
    """The PettingZoo parallel environment, with `flock()`."""


class HerdingSingleAgentEnv(_FlockMixin, SingleAgentWrapper):
    """The Gymnasium environment for one dog, with `flock()`."""


def batch_env(num_envs: int = 256, **settings: Any) -> HerdingBatch:
    """Create the batched environment.

    Args:
        num_envs: The number of sub-environments.
        **settings: The options of `BatchEnv` and the fields of `HerdingSettings`.

    Returns:
        A batch with observations `[num_envs, dogs, 69]`.
    """
    return HerdingBatch(num_envs, **settings)


def parallel_env(**settings: Any) -> HerdingParallelEnv:
    """Create the environment with PettingZoo's parallel API.

    Args:
        **settings: `render_mode` and the fields of `HerdingSettings`.

    Returns:
        An environment with one agent for each dog.
    """
    return HerdingParallelEnv(HerdingBatch, **settings)


def raw_env(**settings: Any) -> AECWrapper:
    """Create the environment with PettingZoo's AEC API.

    Args:
        **settings: `render_mode` and the fields of `HerdingSettings`.

    Returns:
        An environment that does not check the order of calls.
    """
    return AECWrapper(parallel_env(**settings))


def env(**settings: Any) -> AECEnv:
    """Create the environment with PettingZoo's AEC API.

    Args:
        **settings: `render_mode` and the fields of `HerdingSettings`.

    Returns:
        `raw_env` in a wrapper that checks the order of calls.
    """
    return FastOrderEnforcingWrapper(raw_env(**settings))


def single_env(**settings: Any) -> HerdingSingleAgentEnv:
    """Create the Gymnasium environment, which is registered as `shepherd_env/herding-v0`.

    Args:
        **settings: `render_mode` and the fields of `HerdingSettings`. Here `dogs` is 1 by default, and must be 1.

    Returns:
        A single-agent environment.
    """
    settings.setdefault("dogs", 1)
    return HerdingSingleAgentEnv(HerdingBatch, **settings)
