"""PettingZoo's parallel API over a batch of one sub-environment."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from cavok.env.base import BatchEnv, Snapshot, Task
from cavok.env.step import Step
from cavok.errors import CavokError, ResetNeededError, UnknownNameError

if TYPE_CHECKING:
    from cavok.drawing.renderer import Renderer


RENDER_MODES = ["human", "rgb_array"]
RENDER_FPS = 20
_INTEGER_TYPES = frozenset({int, np.int64, np.int32})

type Observations = dict[str, np.ndarray]
type Infos = dict[str, dict[str, Any]]
type ParallelStep = tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]


class RandomGeneratorMixin:
    """Provides `np_random`, which wrappers such as SuperSuit's sample from. The batch has its own random streams."""

    _np_random: np.random.Generator | None = None
    _np_random_seed: int | None = None

    @property
    def np_random(self) -> np.random.Generator:
        """A generator seeded by the last `reset(seed)`. It is created at first use, to keep `reset` fast."""
        if self._np_random is None:
            self._np_random = np.random.default_rng(self._np_random_seed)
        return self._np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random = generator

    def _seed_np_random(self, seed: int | None) -> None:
        if seed is not None:
            self._np_random_seed = seed
            self._np_random = None


class ParallelWrapper(RandomGeneratorMixin, ParallelEnv):
    """A `BatchEnv` as a PettingZoo `ParallelEnv`.

    An agent that enters appears in all five dicts, with a reward of 0. An agent that is done receives its last
    observation and reward, and an `outcome` in its info. Later actions for it are ignored.

    Args:
        batch_class: A `BatchEnv` subclass, or the name of a registered or external environment.
        render_mode: None, or one of `RENDER_MODES`.
        **settings: The environment's settings.

    Attributes:
        batch: The underlying batch of one sub-environment.
        episode_metrics: The metrics of the episode by name, once it has ended.
    """

    def __init__(self, batch_class: type[BatchEnv] | str, render_mode: str | None = None, **settings: Any) -> None:
        if render_mode is not None and render_mode not in RENDER_MODES:
            raise UnknownNameError("render_mode", render_mode, RENDER_MODES)
        if isinstance(batch_class, str):
            name = batch_class
            batch_class = Task(name).env_class
        else:
            name = batch_class.name
        # Parsing first rejects the options of a batch, such as `threads`, as unknown settings.
        parsed_settings = dict(batch_class.settings_class.parse(settings))
        self.batch = batch_class.from_task(Task(name, parsed_settings | {"restart": False, "reuse_buffers": True}))
        self.metadata: dict[str, Any] = {
            "name": f"{name}_v0",
            "render_modes": list(RENDER_MODES),
            "render_fps": RENDER_FPS,
            "is_parallelizable": True,
        }
        self.render_mode = render_mode
        self.possible_agents = list(self.batch.possible_agents)
        self.agents: list[str] = []
        # PettingZoo tests for this attribute, so it is absent if the environment has no global state.
        if hasattr(self.batch, "state_space"):
            self.state_space = self.batch.state_space
        self.observation_spaces = dict.fromkeys(self.possible_agents, self.batch.observation_space)
        self.action_spaces = dict.fromkeys(self.possible_agents, self.batch.action_space)
        self.episode_metrics: dict[str, float] = {}
        self._slot_by_agent: dict[str, int] = {}
        self._done_agents: set[str] = set()
        self._agent_id_bytes = b""
        self._actions = np.zeros(self.batch.action_shape, self.batch.action_dtype)
        # For other spaces this is 0, so that no integer passes the fast validity check.
        is_discrete = isinstance(self.batch.action_space, spaces.Discrete)
        self._discrete_action_count = self.batch.action_sizes[0] if is_discrete else 0
        self._renderer: Renderer | None = None

    @property
    def max_cycles(self) -> int | None:
        """The number of steps after which an episode is truncated, or None for no limit. It can be set."""
        return self.batch.settings.max_cycles

    @max_cycles.setter
    def max_cycles(self, value: int | None) -> None:
        self.batch.set_max_cycles(value)

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        if agent not in self.observation_spaces:
            raise UnknownNameError("agent", agent, self.possible_agents)
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        if agent not in self.action_spaces:
            raise UnknownNameError("agent", agent, self.possible_agents)
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> tuple[Observations, Infos]:
        step = self.batch.reset(seed, options)
        self._seed_np_random(seed)
        return self.start_from(step)

    def snapshot(self) -> Snapshot:
        """Return a copy of the environment's state, for `restore`."""
        return self.batch.snapshot()

    def restore(self, snapshot: Snapshot) -> tuple[Observations, Infos]:
        """Set the environment's state.

        Args:
            snapshot: A result of `snapshot`.

        Returns:
            The observations and infos of the live agents, as from `reset`.
        """
        return self.start_from(self.batch.restore(snapshot))

    def start_from(self, step: Step) -> tuple[Observations, Infos]:
        """Synchronize the wrapper with `batch`, after a direct call of `batch.reset` or `batch.restore`.

        Args:
            step: The result of that call.

        Returns:
            The observations and infos of the live agents, as from `reset`.
        """
        self._update_slots(step)
        self._done_agents = set()
        self.episode_metrics = {}
        if self.render_mode == "human":
            self.render()
        return self._get_observations(step), {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> ParallelStep:
        acting_slots = self._slot_by_agent
        if not acting_slots or not isinstance(actions, Mapping) or actions.keys() != acting_slots.keys():
            actions = self._select_live_actions(actions)
        slot_actions = self._actions[0]
        action_count = self._discrete_action_count
        for agent, action in actions.items():
            if type(action) in _INTEGER_TYPES and 0 <= action < action_count:
                slot_actions[acting_slots[agent]] = action
            else:
                slot_actions[acting_slots[agent]] = self.batch._action_validator.validate_single(action, agent)
        step = self.batch._step_unchecked(self._actions)

        slot_rewards = step.rewards[0].tolist()
        rewards = {agent: slot_rewards[slot] for agent, slot in acting_slots.items()}
        terminations = dict.fromkeys(acting_slots, False)
        truncations = terminations.copy()
        infos: Infos = {agent: {} for agent in acting_slots}
        observations = self._get_observations(step)
        # Comparing bytes is the fastest test of whether any agent entered or left.
        if step.agent_ids.tobytes() != self._agent_id_bytes:
            self._update_slots(step)
            for agent, slot in acting_slots.items():
                if agent not in self._slot_by_agent:
                    self._done_agents.add(agent)
                    observations[agent] = step.final_rows[0, slot].copy()
                    terminations[agent] = bool(step.terminated[0, slot])
                    truncations[agent] = bool(step.truncated[0, slot])
                    infos[agent] = self.batch.get_final_info(step, 0, slot)
            for agent, slot in self._slot_by_agent.items():
                if agent not in acting_slots:
                    observations[agent] = step.observations[0, slot].copy()
                    rewards[agent] = 0.0
                    terminations[agent] = False
                    truncations[agent] = False
                    infos[agent] = {}
            if step.episode_done[0]:
                self.episode_metrics = dict(zip(self.batch.metric_names, step.episode_metrics[0].tolist(), strict=True))
        if self.render_mode == "human":
            self.render()
        return observations, rewards, terminations, truncations, infos

    def check_action(self, agent: str, action: Any) -> None:
        """Validate one agent's action.

        Args:
            agent: The agent's name, for the error message.
            action: The action.

        Raises:
            CavokError: If `action` is not in the action space. A continuous action may exceed its bounds.
        """
        if type(action) not in _INTEGER_TYPES or not 0 <= action < self._discrete_action_count:
            self.batch._action_validator.validate_single(action, agent)

    def state(self) -> np.ndarray:
        state: np.ndarray = self.batch.state()[0]
        return state

    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            raise CavokError(f"render() needs an environment made with render_mode= one of {RENDER_MODES}.")
        scene = self.batch.scene()
        if self._renderer is None:
            # The renderer imports Matplotlib.
            from cavok.drawing.renderer import Renderer

            self._renderer = Renderer(window=self.render_mode == "human", fps=self.metadata["render_fps"])
        return self._renderer.render(scene)

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None
        self.batch.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_renderer": None}

    def _update_slots(self, step: Step) -> None:
        """Record the slot of each live agent, in order of agent ID."""
        agent_ids = step.agent_ids[0].tolist()
        id_slot_pairs = sorted((agent_id, slot) for slot, agent_id in enumerate(agent_ids) if agent_id >= 0)
        self._slot_by_agent = {self.batch.possible_agents[agent_id]: slot for agent_id, slot in id_slot_pairs}
        self._active_slots = np.array([slot for _, slot in id_slot_pairs], np.intp)
        self._agent_id_bytes = step.agent_ids.tobytes()
        self.agents = list(self._slot_by_agent)

    def _get_observations(self, step: Step) -> Observations:
        return dict(zip(self._slot_by_agent, step.observations[0].take(self._active_slots, 0), strict=False))

    def _select_live_actions(self, actions: Any) -> Mapping[str, Any]:
        """Drop the actions of agents that are done, which frame skipping repeats. Raise on any other mismatch."""
        if isinstance(actions, Mapping):
            actions = {agent: action for agent, action in actions.items() if agent not in self._done_agents}
            if actions and actions.keys() == self._slot_by_agent.keys():
                return actions
        self._raise_action_mismatch(actions)

    def _raise_action_mismatch(self, actions: Any) -> NoReturn:
        self.batch._require_started("step")
        if not self._slot_by_agent:
            raise ResetNeededError("step() was called after the episode ended. Call reset() first.")
        hint = f"Give one action for each live agent: {', '.join(self._slot_by_agent)}."
        if not isinstance(actions, Mapping):
            raise CavokError(f"actions must be a dict, not a {type(actions).__name__}. {hint}")
        unexpected_agents = [repr(agent) for agent in actions if agent not in self._slot_by_agent]
        if unexpected_agents:
            raise CavokError(
                f"There is an action for {', '.join(unexpected_agents)}, which is not a live agent. {hint}"
            )
        missing_agents = [agent for agent in self._slot_by_agent if agent not in actions]
        raise CavokError(f"There is no action for {', '.join(missing_agents)}. {hint}")
