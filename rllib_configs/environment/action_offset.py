"""Zero-based discrete actions for RLlib, whose modules output an index and ignore `Discrete.start`."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorActionWrapper, VectorEnv


def remove_action_offset(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Make an action space zero-based.

    Args:
        space: Any space, which may be nested.

    Returns:
        `space` with `start=0` in every `Discrete` and `MultiDiscrete` component.
    """
    if isinstance(space, spaces.Discrete) and space.start:
        return spaces.Discrete(int(space.n))
    if isinstance(space, spaces.MultiDiscrete) and space.start.any():
        return spaces.MultiDiscrete(space.nvec, dtype=str(space.dtype))
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([remove_action_offset(component) for component in space])
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, remove_action_offset(component)) for key, component in space.items()])
    return space


def has_action_offset(space: spaces.Space[Any]) -> bool:
    """Check whether an action space needs `add_action_offset`.

    Args:
        space: Any space, which may be nested.

    Returns:
        Whether any discrete component has a non-zero `start`.
    """
    return remove_action_offset(space) != space


def add_action_offset(action: Any, space: spaces.Space[Any] | None) -> Any:
    """Convert zero-based indices to actions of `space`.

    Args:
        action: An element of `remove_action_offset(space)`, or a batch of them along the first axis.
        space: The environment's action space, or None to leave `action` unchanged.

    Returns:
        `start + index` for each discrete component. Other components are unchanged.
    """
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return np.add(action, space.start)
    if isinstance(space, spaces.Tuple):
        return tuple(add_action_offset(value, component) for value, component in zip(action, space, strict=True))
    if isinstance(space, spaces.Dict):
        return {key: add_action_offset(action[key], component) for key, component in space.items()}
    return action


class ZeroBasedActionWrapper(VectorActionWrapper):
    """A vector environment that takes index `i` for the wrapped environment's action `start + i`.

    Args:
        env: The vector environment to wrap.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self.single_action_space = remove_action_offset(env.single_action_space)
        self.action_space = remove_action_offset(env.action_space)

    def actions(self, actions: Any) -> Any:
        return add_action_offset(actions, self.env.single_action_space)
