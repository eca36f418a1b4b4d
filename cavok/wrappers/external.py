"""A Gymnasium or PettingZoo environment as a `BatchEnv`, so that evaluation and explainers accept it."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium import spaces
from pydantic import ConfigDict, model_validator

from cavok.env.base import BatchEnv, Snapshot, Task
from cavok.env.features import Factors
from cavok.env.registry import make_external_env, register_env_factory
from cavok.env.scene import Scene
from cavok.env.spaces import (
    ContinuousActions,
    get_action_sizes,
    get_vector_size,
    include_zero_in_space,
)
from cavok.env.step import Step, flatten_final_observations
from cavok.errors import CavokError, ResetNeededError, UnsupportedEnvError
from cavok.jit.rng import create_rng_states
from cavok.utils.settings import Settings
from cavok.wrappers.feature_bars import build_feature_bar_scene
from cavok.wrappers.names import Names

MAX_EPISODE_STEPS = 100_000
_MAX_BATCH_SIZE = 50
_MAX_FINITE_RANGE = 1e6
"""A feature whose bounds are further apart, such as the limits of float32, is treated as unbounded."""
_RADII_PER_RANGE = 40
"""The ratio of a bounded feature's range to its `Factors.radius`."""
_SINGLE_AGENT_NAME = "agent_0"
_TERMINATED_OUTCOME = 1
_TRUNCATED_OUTCOME = 2


class ExternalSettings(Settings):
    """The keyword arguments of an external environment's constructor, which validates them itself."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        """Accept any key, and replace the path of a names file with its content, so that a task does not need it."""
        if isinstance(values, dict) and values.get("names") is not None:
            return values | {"names": Names.load(values["names"]).to_dict()}
        return values

    def __hash__(self) -> int:
        return hash(repr(self))


class _GymnasiumToParallel:
    """A Gymnasium environment with the part of PettingZoo's parallel API that `ExternalBatch` uses."""

    possible_agents = (_SINGLE_AGENT_NAME,)

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self.env = env
        self.agents: list[str] = []

    def observation_space(self, _: str) -> Any:
        return self.env.observation_space

    def action_space(self, _: str) -> Any:
        return self.env.action_space

    def reset(self, seed: int) -> tuple[Any, ...]:
        self.agents = [_SINGLE_AGENT_NAME]
        return tuple({_SINGLE_AGENT_NAME: value} for value in self.env.reset(seed=seed))

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self.env.step(actions[_SINGLE_AGENT_NAME])
        if terminated or truncated:
            self.agents = []
        return tuple({_SINGLE_AGENT_NAME: value} for value in (observation, reward, terminated, truncated, info))

    def close(self) -> None:
        self.env.close()


def _make_parallel_env(name: str, settings: Any) -> Any:
    env = make_external_env(name, **dict(settings))
    return _GymnasiumToParallel(env) if isinstance(env, gymnasium.Env) else env


def _advance_rng_state(rng_state: int) -> tuple[int, int]:
    """Return the next state of a random stream, and the seed for `reset` that it gives."""
    next_rng_state = int(np.random.PCG64(rng_state).random_raw())
    # Many environments pass the seed to NumPy's legacy generator, which takes 32 bits.
    return next_rng_state, next_rng_state >> 33


def derive_reset_seed(seed: int, episode_index: int) -> int:
    """Return the seed that an external environment's `reset` receives in an episode of `cavok.evaluate`.

    Args:
        seed: The evaluation's seed.
        episode_index: The episode's index in the evaluation.
    """
    _, reset_seed = _advance_rng_state(int(create_rng_states(seed, episode_index, 1)[0]))
    return reset_seed


class _SharedSpaces(NamedTuple):
    agents: list[Any]
    observation_space: spaces.Box
    action_space: Any


@lru_cache(maxsize=64)
def _read_shared_spaces(name: str, settings: Any) -> _SharedSpaces:
    """Return the agents, an observation space that contains those of all agents, and their common action space."""
    env = _make_parallel_env(name, settings)
    agents = list(env.possible_agents)
    observation_spaces = [env.observation_space(agent) for agent in agents]
    action_spaces = [env.action_space(agent) for agent in agents]
    env.close()
    # This raises if the action space is not supported.
    get_action_sizes(action_spaces[0])
    observation_sizes = {get_vector_size(space) for space in observation_spaces}
    if len(observation_sizes) > 1 or any(space != action_spaces[0] for space in action_spaces):
        raise UnsupportedEnvError(
            f"The agents of {name} have different spaces, so they cannot share one policy. "
            "SuperSuit's pad_observations_v0 and pad_action_space_v0 make them the same."
        )
    low = np.min([space.low for space in observation_spaces], 0)
    high = np.max([space.high for space in observation_spaces], 0)
    return _SharedSpaces(agents, spaces.Box(low.astype(np.float32), high.astype(np.float32)), action_spaces[0])


class ExternalBatch(BatchEnv):
    """Instances of a Gymnasium or PettingZoo environment, stepped sequentially. `Task.batch` constructs it.

    The instances' internal state is unknown, so a snapshot holds only the observations. That suffices to explain a
    decision, but not to continue the episode.

    Args:
        name: A name that `cavok.env.registry.get_env_factory` accepts.
        num_envs: The number of instances.
        **options: The options of `BatchEnv`, and the keyword arguments of the environment's constructor.

    Raises:
        UnsupportedEnvError: If the action space is not `Discrete`, `MultiDiscrete` or a floating-point `Box`, the
            observations are not vectors, or the agents' spaces differ.
    """

    settings_class = ExternalSettings  # type: ignore[assignment]
    agent_prefix = "agent"
    outcome_names = ("", "terminated", "truncated")
    metric_names = ("return", "steps")
    can_step_from_snapshot = False
    _read_final_states = staticmethod(flatten_final_observations)

    def __init__(self, name: str, num_envs: int = 1, /, **options: Any) -> None:
        super().__init__(num_envs, **options)
        self.name = name
        agents, space, self._external_action_space = _read_shared_spaces(name, self.settings)
        self._slot_by_agent = {agent: slot for slot, agent in enumerate(agents)}
        self.action_sizes = tuple(get_action_sizes(self._external_action_space))
        names = Names.load(getattr(self.settings, "names", None))
        self.action_names = names.build_action_names(self.action_sizes)
        self.continuous_actions = names.label_controls(ContinuousActions.from_space(self._external_action_space))
        agent_count = len(agents)
        features = names.build_features(space.shape[0])
        self._lay_out(slots=agent_count, agents=agent_count, features=features, low=space.low, high=space.high)
        self.possible_agents = [str(agent) for agent in agents]
        slot_space = include_zero_in_space(space)
        self.state_space = spaces.Box(np.tile(slot_space.low, agent_count), np.tile(slot_space.high, agent_count))
        feature_ranges = space.high.astype(np.float64) - space.low
        self._feature_ranges = np.where(feature_ranges < _MAX_FINITE_RANGE, feature_ranges, np.nan)
        self._state |= {
            "observations": np.zeros((num_envs, agent_count, len(features)), np.float32),
            "metrics": np.zeros((num_envs, len(self.metric_names))),
        }
        self._envs: list[Any] = []

    @classmethod
    def from_task(cls, task: Task, num_envs: int = 1) -> Self:
        return cls(task.env, num_envs, **task.settings)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Another process has not registered the factory. A pickle can run any code, so this grants it nothing.
        register_env_factory(state["name"])
        vars(self).update(state)

    def get_max_batch_size(self) -> int:
        return _MAX_BATCH_SIZE

    def restore(self, snapshot: Snapshot) -> Step:
        step = super().restore(snapshot)
        self.close()
        return step

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()

    def state(self) -> np.ndarray:
        return self._insert_final_states(self._state["observations"].reshape(self.num_envs, -1).copy())

    def scene(self, env_index: int = 0, slot: int | None = None) -> Scene:
        observations = self._state["observations"][self._check_env_index(env_index)]
        is_bounded = self._feature_ranges > 0
        normalized = 2 * (observations - self.observation_space.low) / np.where(is_bounded, self._feature_ranges, 1) - 1
        bar_heights = np.where(is_bounded, normalized, np.tanh(observations)).clip(-1, 1)
        active_slots = np.flatnonzero(self._state["agent_ids"][env_index] >= 0).tolist()
        return build_feature_bar_scene(bar_heights, active_slots, self.possible_agents, self.features, slot)

    def factors(self, env_index: int, slot: int) -> Factors:
        default_factors = super().factors(env_index, slot)
        bounds = self.features.to_units(np.array([self.observation_space.low, self.observation_space.high], np.float64))
        radii = self._feature_ranges * np.abs(self.features.scales) / _RADII_PER_RANGE
        return replace(
            default_factors,
            low=bounds.min(0),
            high=bounds.max(0),
            radius=np.where(self._feature_ranges > 0, radii, default_factors.radius),
        )

    def _begin(self, options: Any) -> None:
        if not self._envs:
            self._envs = [_make_parallel_env(self.name, self.settings) for _ in range(self.num_envs)]
        for env_index in range(self.num_envs):
            self._reset_env(env_index)

    def _advance(self, actions: np.ndarray, out: Step) -> None:
        if not self._envs:
            raise ResetNeededError(
                f"A snapshot of {self.name} holds only observations, so it cannot be stepped. Call reset()."
            )
        space = self._external_action_space
        flat_actions = (
            actions + np.ravel(space.start) if self.continuous_actions is None else actions.astype(space.dtype)
        )
        external_actions = flat_actions.reshape(*actions.shape[:2], *space.shape)
        for env_index, env in enumerate(self._envs):
            if env.agents:
                self._step_env(env_index, external_actions[env_index], out)
        self._observe(out)

    def _observe(self, out: Step) -> None:
        out.observations[...] = self._state["observations"]

    def _reset_env(self, env_index: int) -> None:
        rng_states = self._state["streams"]
        rng_states[env_index], reset_seed = _advance_rng_state(int(rng_states[env_index]))
        observations = self._envs[env_index].reset(seed=reset_seed)[0]
        self._update_slots(env_index, observations)
        self._state["metrics"][env_index] = 0

    def _step_env(self, env_index: int, actions: np.ndarray, out: Step) -> None:
        env = self._envs[env_index]
        acting_slots = {agent: self._slot_by_agent[agent] for agent in env.agents}
        action_dict = {agent: actions[slot] for agent, slot in acting_slots.items()}
        observations, rewards, terminations, _, _ = env.step(action_dict)
        for agent, slot in acting_slots.items():
            out.rewards[env_index, slot] = rewards.get(agent, 0.0)
            if agent not in env.agents:
                is_terminated = bool(terminations.get(agent, True))
                out.terminated[env_index, slot] = is_terminated
                out.truncated[env_index, slot] = not is_terminated
                out.outcomes[env_index, slot] = _TERMINATED_OUTCOME if is_terminated else _TRUNCATED_OUTCOME
                out.final_rows[env_index, slot] = observations.get(agent, 0)
        metrics = self._state["metrics"][env_index]
        metrics += (sum(rewards.values()), 1)
        step_count = metrics[1]
        self._update_slots(env_index, observations)
        if not env.agents:
            out.episode_done[env_index] = True
            out.episode_metrics[env_index] = metrics
            if self.restart:
                self._reset_env(env_index)
        elif step_count >= MAX_EPISODE_STEPS:
            raise CavokError(
                f"An episode of {self.name} has not ended after {MAX_EPISODE_STEPS:,} steps. Give it a limit, "
                "such as --set max_episode_steps=500."
            )

    def _update_slots(self, env_index: int, observations: dict[Any, Any]) -> None:
        """Store the IDs and observations of the live agents of one instance."""
        agent_ids = self._state["agent_ids"][env_index]
        slot_observations = self._state["observations"][env_index]
        agent_ids[:] = -1
        slot_observations[:] = 0
        for agent in self._envs[env_index].agents:
            slot = self._slot_by_agent[agent]
            agent_ids[slot] = slot
            slot_observations[slot] = observations[agent]
