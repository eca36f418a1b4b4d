"""Reuse of an agent id within one episode, which PettingZoo allows and RLlib's `MultiAgentEpisode` does not."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from rllib_configs.runtime.ray_internals import get_agent_to_module_mapping


@dataclass
class _AliasedPolicyMapping:
    """A `policy_mapping_fn` that resolves aliases first, so that the user's function receives only real agent ids."""

    policy_mapping_fn: Callable[..., str]
    agent_by_alias: dict[str, Any] = field(default_factory=dict)

    def __call__(self, agent: Any, *args: Any, **kwargs: Any) -> str:
        return self.policy_mapping_fn(self.agent_by_alias.get(agent, agent), *args, **kwargs)


def release_agent_id(episode: MultiAgentEpisode, agent: Any) -> None:
    """Move the finished trajectory of `agent` to an alias such as `b#1`, so that the id can start a new one.

    Args:
        episode: The runner's current chunk of the episode. It is modified in place.
        agent: The id of an agent that has terminated or been truncated.
    """
    mapping = episode.agent_to_module_mapping_fn
    if not isinstance(mapping, _AliasedPolicyMapping):
        mapping = _AliasedPolicyMapping(mapping)
        episode.agent_to_module_mapping_fn = mapping
    alias = f"{agent}#{len(mapping.agent_by_alias) + 1}"
    mapping.agent_by_alias[alias] = agent
    tables = (episode.agent_episodes, episode.env_t_to_agent_t, episode.agent_t_started)
    for table in (*tables, get_agent_to_module_mapping(episode)):
        if agent in table:
            table[alias] = table.pop(agent)
    if alias in episode.agent_episodes:
        episode.agent_episodes[alias].agent_id = alias
