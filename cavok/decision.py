"""A decision: one agent at one step, which is the input of the local explainers."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cavok.env.base import BatchEnv, Snapshot, Task
from cavok.env.features import Factors
from cavok.env.scene import Scene
from cavok.env.step import Step
from cavok.errors import UnknownNameError
from cavok.evaluation.episodes import run_episodes
from cavok.policy.conversion import get_task
from cavok.utils.validation import validate_int


@dataclass(frozen=True)
class Decision:
    """One agent at one step. It holds a snapshot, so it does not change when the environment steps.

    Attributes:
        snapshot: The state of one sub-environment.
        slot: The agent's slot.
        recorded_actions: The actions of all agents `[1, slots]`, if the step was recorded.
    """

    snapshot: Snapshot
    slot: int
    recorded_actions: np.ndarray | None = None

    @classmethod
    def of(cls, env: Any, agent: str, env_index: int = 0) -> Decision:
        """Capture the next decision of an active agent.

        Args:
            env: A batch, or one of cavok's PettingZoo environments.
            agent: The agent's name.
            env_index: The sub-environment, if `env` is a batch.

        Returns:
            The decision.

        Raises:
            UnknownNameError: If `agent` is not active.
        """
        batch: BatchEnv = env if isinstance(env, BatchEnv) else env.unwrapped.batch
        return cls.from_snapshot(batch.snapshot([env_index]), agent)

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, agent: str, recorded_actions: np.ndarray | None = None) -> Decision:
        """Create the decision of an active agent in a snapshot.

        Args:
            snapshot: The state of one sub-environment.
            agent: The agent's name.
            recorded_actions: The actions of all agents `[1, slots]`, if the step was recorded.

        Returns:
            The decision.

        Raises:
            UnknownNameError: If `agent` is not active.
        """
        agent_names = snapshot.task.get_spec().possible_agents
        agent_ids = snapshot.arrays["agent_ids"][0].tolist()
        slots_by_agent = {agent_names[agent_id]: slot for slot, agent_id in enumerate(agent_ids) if agent_id >= 0}
        if agent not in slots_by_agent:
            raise UnknownNameError("live agent", agent, slots_by_agent)
        return cls(snapshot, slots_by_agent[agent], recorded_actions)

    @cached_property
    def env(self) -> BatchEnv:
        """A batch of one sub-environment, restored from the snapshot."""
        env = self.snapshot.task.with_default_backend().batch(restart=False)
        env.restore(self.snapshot)
        return env

    @cached_property
    def step(self) -> Step:
        """The observations of all agents."""
        return self.env.observe()

    @property
    def agent(self) -> str:
        """The agent's name."""
        return self.env.get_agent_name(0, self.slot)

    @property
    def observation(self) -> np.ndarray:
        """The agent's observation, `[features]`."""
        observation: np.ndarray = self.step.observations[0, self.slot]
        return observation

    @cached_property
    def factors(self) -> Factors:
        """The state variables behind the observation, which an explainer may perturb."""
        return self.env.factors(0, self.slot)

    @cached_property
    def scene(self) -> Scene:
        """The scene, with the agent in focus."""
        return self.env.scene(0, self.slot)


def sample_decisions(
    policy: Callable[[np.ndarray], Any], task: Task | None = None, *, count: int = 32, episodes: int = 2, seed: int = 0
) -> list[Decision]:
    """Sample decisions from a policy's episodes, stratified by action.

    Args:
        policy: A `Policy`, or a function from observations `[n, features]` to scores or actions.
        task: The environment and its settings. By default, `policy.task`.
        count: The maximum number of decisions.
        episodes: The number of episodes to sample from.
        seed: The seed of the episodes and of the sample.

    Returns:
        Up to `count` decisions, split between the actions as evenly as the episodes allow.
    """
    validate_int("count", count, 1)
    generator = np.random.default_rng(seed)
    # Reservoir sampling for each action keeps memory independent of the number of episodes.
    reservoirs: defaultdict[bytes, list[Decision]] = defaultdict(list)
    action_counts: Counter[bytes] = Counter()
    for episode_step in run_episodes(policy, get_task(policy, task), episodes, seed):
        for env_index, slot in np.argwhere(episode_step.step.active).tolist():
            action = episode_step.actions[env_index, slot].tobytes()
            action_counts[action] += 1
            reservoir = reservoirs[action]
            if len(reservoir) < count:
                reservoir.append(Decision(episode_step.env.snapshot([env_index]), slot))
                continue
            replaced_index = int(generator.random() * action_counts[action])
            if replaced_index < count:
                reservoir[replaced_index] = Decision(episode_step.env.snapshot([env_index]), slot)
    groups = [[group[index] for index in generator.permutation(len(group))] for group in reservoirs.values()]
    interleaved = [group[index] for index in range(count) for group in groups if index < len(group)]
    return interleaved[:count]
