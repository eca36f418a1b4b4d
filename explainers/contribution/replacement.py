"""The policies of a team in which some agents are replaced."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from cavok.env.base import BatchEnv
from cavok.env.step import Step
from cavok.errors import CavokError, UnknownNameError
from cavok.policy.base import Policy
from cavok.policy.basic import ScriptedPolicy
from cavok.utils.seeding import derive_seed


class MixedTeam(Policy):
    """A team in which some agents follow another policy. It acts only through `select_actions`, which has their IDs.

    Args:
        policy: The policy of the other agents.
        replacement: The policy of the replaced agents.
        agent_ids: The replaced agents, as indices in `possible_agents`.
    """

    def __init__(self, policy: Policy, replacement: Policy, agent_ids: Sequence[int]) -> None:
        super().__init__(policy.action_sizes, policy.num_features, policy.task, policy.continuous_actions)
        self.is_deterministic = all(
            not member.is_random and bool(member.is_deterministic or member.baseline)
            for member in (policy, replacement)
        )
        self._policy = policy
        self._replacement = replacement
        self._agent_ids = np.array(agent_ids)

    def bind(self, env: BatchEnv) -> Self:
        bound = copy.copy(self)
        bound._policy = self._policy.bind(env)
        bound._replacement = self._replacement.bind(env)
        return bound

    def seed(self, seed: int) -> None:
        # The team is seeded last, so that it keeps its random numbers even if both are one object.
        self._replacement.seed(derive_seed(seed, "replacement"))
        self._policy.seed(seed)

    def scores(self, observations: np.ndarray) -> np.ndarray:
        raise CavokError("A MixedTeam needs the IDs of the agents. Call select_actions(step).")

    def select_actions(self, step: Step) -> np.ndarray:
        actions = self._policy.select_actions(step)
        is_replaced = np.isin(step.agent_ids, self._agent_ids)
        if is_replaced.any():
            actions[is_replaced] = self._replacement.select_actions(step)[is_replaced]
        return actions


def create_constant_policy(action: Any, env: BatchEnv) -> Policy:
    """Create a policy that always takes one action.

    Args:
        action: An entry of `env.action_names`, or a value of the action space. A single number applies to every
            control.
        env: The environment.

    Returns:
        The policy, whose `source` names the action.

    Raises:
        CavokError: If `action` is not valid in `env`.
    """
    space = env.action_space
    if isinstance(action, str) and not space.shape:
        if action not in env.action_names:
            raise UnknownNameError("action", action, env.action_names)
        action = env.action_names.index(action)
    try:
        value = np.broadcast_to(action, space.shape or ())
        is_valid = value.dtype.kind in ("iu" if env.continuous_actions is None else "iuf")
        is_valid = is_valid and bool(np.isfinite(value).all()) and space.contains(value.astype(space.dtype))
    except ValueError:
        is_valid = False
    if not is_valid:
        raise CavokError(f"action={action!r:.60} is not valid. {env.describe_actions()}")
    policy = ScriptedPolicy(env, lambda observations: np.broadcast_to(value, (len(observations), *value.shape)))
    policy.source = f"the constant action “{env.describe_action(value)}”"
    return policy
