"""`BatchEnv`, the base class of environments, and `Task`, which identifies one by name and settings.

The classes share a module because they refer to each other: `task.batch()` and `env.task`.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self
from warnings import warn

import numpy as np
from gymnasium import spaces

from cavok.env.action_validation import ContinuousActionValidator, DiscreteActionValidator
from cavok.env.description import DescriptionMixin
from cavok.env.features import Features, Hazard, Readings
from cavok.env.settings import EnvSettings
from cavok.env.snapshot_validation import broadcast_final_states, validate_state_arrays
from cavok.env.spaces import ContinuousActions
from cavok.env.step import Step, StepAllocator
from cavok.errors import CavokError, EnvContractError, ResetNeededError, UnknownNameError
from cavok.jit.rng import create_rng_states
from cavok.syllabus import Syllabus, get_syllabus
from cavok.utils import plugins
from cavok.utils.statistics import Support
from cavok.utils.validation import validate_int

MAX_OBSERVATION_BYTES = 2**31
MAX_THREADS = 1024
_EFFICIENT_OBSERVATION_BYTES = 2**25
"""The size of a step's observations above which a larger batch is not expected to be faster."""
_FLOAT32_BYTES = 4
_MAX_CACHED_SPECS = 64


class BatchEnv(DescriptionMixin):
    """A batch of `num_envs` independent sub-environments, each with a fixed number of slots for agents.

    A slot is empty or holds one agent. Agents may enter and leave during an episode, and a slot may be reused. The
    PettingZoo, Gymnasium and Stable-Baselines3 wrappers, evaluation, traces and training are built on this class.

    **Subclass contract.** `cavok.testing.check_batch_env` verifies these rules.

    1. *Class attributes.* Define `name`, `settings_class`, `agent_prefix`, `outcome_names` and `metric_names`.
       Define `action_names` and `action_sizes` for discrete actions, or `continuous_actions`. If the actions depend on
       a setting, assign these three in the constructor instead, before `_lay_out`.
    2. *Constructor.* Accept `(num_envs=1, **options)`, pass both to `super().__init__`, and then call `_lay_out`.
    3. *State.* Add every value that changes to the dict `self._state`, as a NumPy array `[num_envs, ...]`. Snapshots
       and traces copy exactly these arrays. `_lay_out` creates two of them: `"agent_ids"`, int32 `[envs, slots]`,
       which holds each slot's index in `possible_agents` or -1; and `"streams"`, uint64 `[envs]`.
    4. *Randomness.* Draw a sub-environment's random numbers only from its entry of `"streams"`, with the functions of
       `cavok.jit.rng`. Its episodes then do not depend on `num_envs`, `threads` or the other sub-environments.
    5. *Reset.* `_begin` starts an episode in every sub-environment, with at least one active agent in each.
    6. *Observation.* `_observe` writes all of `out.observations`: values within `observation_space` for active slots,
       and zeros for empty ones. It does not change the state.
    7. *Step.* `_advance` applies the actions of active slots and ignores the others, which may hold any number. It
       writes the rewards of the agents that acted, and then `out.observations` as `_observe` does.
    8. *End of an agent.* Set exactly one of `out.terminated` and `out.truncated`, a nonzero `out.outcomes`, and the
       agent's last observation in `out.final_rows`. Set its entry of `"agent_ids"` to -1, or to a new agent's ID.
    9. *End of an episode.* When no agent remains, set `out.episode_done` and `out.episode_metrics`. If `self.restart`,
       start the next episode within the same step. Otherwise leave the sub-environment empty, and report nothing
       more for it. A running episode always has an active agent.
    10. *Time limit.* If `settings.max_cycles` is not None, truncate all agents after that many steps.
    11. *Pickling.* An instance survives `pickle` in the middle of an episode.

    Optional overrides:

    - `_read_options` with `reset_options`, to accept options in `reset`.
    - `_is_valid`, if a kernel indexes with state values that a corrupt snapshot could put out of range.
    - `state` with `state_space` and `_read_final_states`, for a centralized critic.
    - `scene`, `factors`, `readings`, `hazard` and `syllabus`, for explainers: see `DescriptionMixin`.
    - `get_max_batch_size`, `get_final_info`, `set_max_cycles` and `close`.

    Args:
        num_envs: The number of sub-environments.
        threads: The number of threads that step them. Results do not depend on it.
        restart: Whether a sub-environment starts its next episode automatically. If not, it stays empty.
        reuse_buffers: Whether every call returns the same arrays, overwritten. If not, the caller owns them.
        **settings: The fields of `settings_class`.

    Attributes:
        name: The name of the environment's entry point in the group `cavok.environments`.
        settings_class: The class that validates the settings.
        agent_prefix: Agents are named `<agent_prefix>_<agent ID>`.
        action_names: One name for each action score. With several controls, their names are concatenated.
        action_sizes: The number of values of each control.
        continuous_actions: The controls of a `Box` action space, or None if the actions are discrete. If it is set,
            `_lay_out` derives `action_names` and `action_sizes` from it: each control has one score, its value.
        action_shape: The shape of the argument of `step`.
        action_dtype: The dtype of the actions that `_advance` receives: int64, or float64 if they are continuous.
        action_marks: One or two letters for each action, for maps. By default, its index.
        outcome_names: The ways in which an agent can end. The first is `""`, for no outcome.
        metric_names: The episode metrics. The first is `"return"`, the sum of all agents' rewards.
        rate_names: The metrics that are 0 or 1 in each episode.
        score_name: The primary metric of progress bars, reports and model selection.
        metric_supports: By metric name, its range and the size of one rare event, for confidence intervals.
        reset_options: The keys that `reset` accepts in `options`.
        baselines: Scripted policies by name. Each value is a function from a batch of this class to a policy, which
            is a callable from observations `[n, features]` to actions or action scores.
        is_deterministic: Whether the same actions give the same episode for every seed.
        distinct_episode_count: The size of a fixed set of episodes, after which they repeat, if there is one.
        can_step_from_snapshot: Whether `step` may be called after `restore`.
        stored_setting_defaults: Settings that files from an earlier release lack, with their values in that release.
        constant_state_keys: The arrays of `_state` that do not change during an episode. A trace stores a large one
            once.
        sparse_state_keys: The arrays of `_state` of which a step changes few elements. A trace stores a large one as
            its changes.
        state_space: The space of one row of `state()`, if the environment has a global state.

    Raises:
        CavokError: If an argument or a setting is invalid.
    """

    # These are class attributes too, unless they depend on the constructor's arguments.
    name: str
    action_names: tuple[str, ...]
    action_sizes: tuple[int, ...]
    action_marks: tuple[str, ...] = ()
    continuous_actions: ContinuousActions | None = None

    settings_class: ClassVar[type[EnvSettings]]
    agent_prefix: ClassVar[str]
    outcome_names: ClassVar[tuple[str, ...]]
    metric_names: ClassVar[tuple[str, ...]]
    rate_names: ClassVar[tuple[str, ...]] = ()
    score_name: ClassVar[str] = "return"
    reset_options: ClassVar[tuple[str, ...]] = ()
    baselines: ClassVar[Mapping[str, Callable[[Any], Callable[[np.ndarray], Any]]]] = {}
    can_step_from_snapshot: ClassVar[bool] = True
    stored_setting_defaults: ClassVar[Mapping[str, Any]] = {}
    constant_state_keys: ClassVar[tuple[str, ...]] = ()
    sparse_state_keys: ClassVar[tuple[str, ...]] = ()
    _read_final_states: ClassVar[Any] = None
    """A static method `(step, env_indices)` that returns the last rows of `state()` of the episodes that ended."""

    metric_supports: Mapping[str, Support] = {}
    is_deterministic: bool = False
    distinct_episode_count: int | None = None
    state_space: spaces.Box
    _final_states: np.ndarray | None = None

    def __init__(
        self, num_envs: int = 1, *, threads: int = 1, restart: bool = True, reuse_buffers: bool = False, **settings: Any
    ) -> None:
        self.num_envs = validate_int("num_envs", num_envs, 1)
        self.threads = min(validate_int("threads", threads, 1, MAX_THREADS), self.num_envs)
        self.restart = bool(restart)
        self.reuse_buffers = reuse_buffers
        self.settings = self.settings_class.parse(settings)
        self._started = False

    @classmethod
    def from_task(cls, task: Task, num_envs: int = 1) -> Self:
        """Construct a batch of this class. `Task.batch` calls this.

        Args:
            task: Its settings are passed to the constructor as keyword arguments.
            num_envs: The number of sub-environments.
        """
        return cls(num_envs, **task.settings)

    def _lay_out(self, *, slots: int, agents: int, features: Features, low: np.ndarray, high: np.ndarray) -> None:
        """Initialize the spaces and `self._state`. The constructor of a subclass must call this once.

        Args:
            slots: The maximum number of agents that a sub-environment holds at one time.
            agents: The maximum number of agents in an episode.
            features: The description of each element of an observation.
            low: `[features]`: the lower bounds of an observation.
            high: `[features]`: the upper bounds of an observation.

        Raises:
            CavokError: If the observations of one step would exceed `MAX_OBSERVATION_BYTES`.
        """
        observation_bytes = self.num_envs * slots * len(features) * _FLOAT32_BYTES
        if observation_bytes > MAX_OBSERVATION_BYTES:
            raise CavokError(
                f"{self.num_envs:,} sub-environments of {slots:,} slots need {observation_bytes / 2**30:.1f} GiB of "
                f"observations a step; the limit is {MAX_OBSERVATION_BYTES / 2**30:.0f} GiB. Lower num_envs."
            )
        self.num_slots = slots
        self.features = features
        self.possible_agents = [f"{self.agent_prefix}_{agent_id}" for agent_id in range(agents)]
        self.observation_space = spaces.Box(low.astype(np.float32), high.astype(np.float32))
        self._init_action_space()
        self._step_allocator = StepAllocator(
            (self.num_envs, slots, len(features)),
            len(self.metric_names),
            self.reuse_buffers,
            type(self)._read_final_states,
        )
        self._state = {
            "agent_ids": np.full((self.num_envs, slots), -1, np.int32),
            "streams": create_rng_states(None, 0, self.num_envs),
        }

    def _init_action_space(self) -> None:
        self.action_space: spaces.Discrete | spaces.MultiDiscrete | spaces.Box
        if self.continuous_actions is not None:
            self.action_names = self.continuous_actions.names
            self.action_sizes = self.continuous_actions.sizes
            self.action_marks = ()
            self.action_space = self.continuous_actions.create_space()
        elif not (hasattr(self, "action_names") and hasattr(self, "action_sizes")):
            raise EnvContractError(
                f"{type(self).__name__} must define action_names and action_sizes, or continuous_actions, before "
                "_lay_out is called."
            )
        elif min(self.action_sizes, default=0) < 1:
            raise EnvContractError("action_sizes must hold a positive size for each control.")
        elif len(self.action_sizes) > 1:
            self.action_space = spaces.MultiDiscrete(np.array(self.action_sizes))
        else:
            self.action_space = spaces.Discrete(self.action_sizes[0])
        self.action_shape: tuple[int, ...] = (self.num_envs, self.num_slots, *(self.action_space.shape or ()))
        self.action_dtype = np.dtype(np.int64 if self.continuous_actions is None else np.float64)
        self._action_validator: DiscreteActionValidator | ContinuousActionValidator = (
            DiscreteActionValidator(self.action_shape, self.action_sizes, self.action_names)
            if self.continuous_actions is None
            else ContinuousActionValidator(self.action_shape, self.continuous_actions)
        )

    @property
    def task(self) -> Task:
        """This environment's name and complete settings, from which an equivalent one can be constructed."""
        return Task(self.name, self.settings.model_dump(mode="json"))

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None, *, first: int = 0) -> Step:
        """Start an episode in every sub-environment.

        Args:
            seed: The seed of the random streams. If None, they continue from their current states. A scenario's
                `rng_state` takes precedence.
            options: Values for the keys in `reset_options`. Other keys are ignored with a warning.
            first: Sub-environment k uses stream `first + k` of the seed.

        Returns:
            The initial observations.

        Raises:
            CavokError: If an argument is invalid. The environment is then unchanged.
        """
        rng_states = None
        if seed is not None:
            seed = validate_int("seed", seed, 0)
            rng_states = create_rng_states(seed, validate_int("first", first, 0), self.num_envs)
        if self._scenario_rng_state is not None:
            rng_states = np.full(self.num_envs, self._scenario_rng_state, np.uint64)
        if not isinstance(options, Mapping | None):
            raise CavokError(f"options must be a dict with keys from {self.reset_options}, not {options!r}.")
        for key in options or ():
            if key not in self.reset_options:
                # PettingZoo's API test passes an arbitrary option, so this cannot be an error.
                warn(f"{UnknownNameError('reset option', key, self.reset_options)} It is ignored.", stacklevel=2)
        parsed_options = self._read_options(options or {})
        if rng_states is not None:
            self._state["streams"][:] = rng_states
        self._begin(parsed_options)
        self._final_states = None
        self._started = True
        return self.observe()

    def reset_from_rng_states(self, rng_states: np.ndarray) -> Step:
        """Start an episode in every sub-environment, each from its own entry of `rng_states`, uint64 `[envs]`."""
        self._state["streams"][:] = rng_states
        return self.reset()

    def step(self, actions: Any) -> Step:
        """Advance every sub-environment by one step.

        Args:
            actions: An array of shape `action_shape`. Discrete actions are integers `[envs, slots]`, or
                `[envs, slots, controls]` if there are several controls. Continuous actions are numbers
                `[envs, slots, controls]`, and are clipped to their bounds. The values in empty slots are ignored.

        Returns:
            The results of the agents that acted, and the observations of those that act next.

        Raises:
            ResetNeededError: If `reset` has not been called.
            CavokError: If `actions` is invalid. The environment is then unchanged.
        """
        return self._step_unchecked(self.validate_actions(actions))

    def validate_actions(self, actions: Any) -> np.ndarray:
        """Check the argument of `step`, and raise as `step` does.

        Args:
            actions: As in `step`.

        Returns:
            A contiguous array of `action_dtype`. Continuous actions are clipped.
        """
        self._require_started("step")
        return self._action_validator.validate_batch(actions, self._state["agent_ids"], self.possible_agents)

    def observe(self) -> Step:
        """Return the current observations and active agents, without stepping."""
        self._require_started("observe")
        out = self._step_allocator.allocate()
        self._observe(out)
        self._write_agent_ids(out)
        return out

    def state(self) -> np.ndarray:
        """Return the global state of each sub-environment, for a centralized critic.

        A sub-environment that has ended keeps its last state. If it restarts, that is in `Step.final_states`.

        Returns:
            `[envs, ...]`, with each row in `state_space`.

        Raises:
            NotImplementedError: If the environment has no global state.
        """
        raise NotImplementedError(f"{self.name} has no global state.")

    def snapshot(self, env_indices: Sequence[int] | None = None) -> Snapshot:
        """Copy the complete state of sub-environments, including their random streams.

        Args:
            env_indices: The sub-environments. By default, all.

        Returns:
            A snapshot for `restore`, which later steps do not change.
        """
        self._require_started("snapshot")
        if env_indices is None:
            env_indices = range(self.num_envs)
        else:
            env_indices = [self._check_env_index(env_index) for env_index in env_indices]
        arrays = {key: array.take(env_indices, axis=0) for key, array in self._state.items()}
        final_states = None if self._final_states is None else self._final_states.take(env_indices, axis=0)
        return Snapshot(self.task, arrays, final_states)

    def restore(self, snapshot: Snapshot) -> Step:
        """Set the state from a snapshot.

        Args:
            snapshot: A snapshot of `num_envs` sub-environments, or of one, which is then copied to all.

        Returns:
            The observations in the restored state.

        Raises:
            CavokError: If the snapshot is corrupt or has other settings. The environment is then unchanged.
        """
        if not isinstance(snapshot, Snapshot):
            raise CavokError(f"restore() takes what snapshot() returned, not a {type(snapshot).__name__}.")
        differing_keys = self.task.find_differences(snapshot.task)
        if differing_keys:
            raise CavokError(f"The snapshot is of an environment with another {' and '.join(differing_keys)}.")
        validate_state_arrays(snapshot.arrays, self._state, self.num_envs)
        if snapshot.arrays["agent_ids"].max() >= len(self.possible_agents) or not self._is_valid(snapshot.arrays):
            raise CavokError("The snapshot is corrupt: it holds a state that cannot occur.")
        if snapshot.final_states is None:
            self._final_states = None
        else:
            self._final_states = broadcast_final_states(snapshot.final_states, (self.num_envs, *self.state_space.shape))
        for key, array in self._state.items():
            array[...] = snapshot.arrays[key]
        self._started = True
        return self.observe()

    def close(self) -> None:
        """Release any resources other than memory."""

    def get_state_arrays(self) -> Mapping[str, np.ndarray]:
        """Return the arrays that `snapshot` copies, each `[envs, ...]`. A step changes them; callers must not."""
        return self._state

    def get_max_batch_size(self) -> int:
        """Return the largest `num_envs` that is efficient with these settings."""
        return max(1, _EFFICIENT_OBSERVATION_BYTES // (self.num_slots * len(self.features) * _FLOAT32_BYTES))

    def set_max_cycles(self, max_cycles: int | None) -> None:
        """Change the setting `max_cycles`.

        Args:
            max_cycles: The number of steps after which an episode is truncated, or None for no limit.
        """
        self.settings = self.settings_class.parse(dict(self.settings) | {"max_cycles": max_cycles})

    def get_agent_name(self, env_index: int, slot: int) -> str:
        """Return the name of an active agent.

        Args:
            env_index: The sub-environment.
            slot: The agent's slot.

        Raises:
            CavokError: If the slot does not exist or is empty.
        """
        self._check_agent(env_index, slot)
        return str(self.possible_agents[self._state["agent_ids"][env_index, slot]])

    def get_final_info(self, step: Step, env_index: int, slot: int) -> dict[str, Any]:
        """Return the last `info` dict of an agent, for wrappers that use `restart=False`.

        Args:
            step: The step in which the agent terminated or was truncated.
            env_index: The sub-environment.
            slot: The agent's slot.
        """
        return {"outcome": self.outcome_names[step.outcomes[env_index, slot]]}

    def describe_actions(self) -> str:
        """Return a sentence that lists the valid actions, for an error message."""
        return self._action_validator.hint

    def sample_actions(self, generator: np.random.Generator) -> np.ndarray:
        """Return uniformly random actions of shape `action_shape`.

        Args:
            generator: The source of random numbers.
        """
        if self.continuous_actions is None:
            return generator.integers(self.action_sizes, size=self.action_shape)
        return self.continuous_actions.sample(generator, self.action_shape[:2])

    # Hooks for subclasses.

    @abstractmethod
    def _begin(self, options: Any) -> None:
        """Start an episode in every sub-environment, by overwriting `self._state` except for `"streams"`.

        Args:
            options: The result of `_read_options`.
        """

    @abstractmethod
    def _advance(self, actions: np.ndarray, out: Step) -> None:
        """Step every sub-environment.

        Args:
            actions: Contiguous `action_dtype` of shape `action_shape`. The actions of active agents are in range.
            out: The step to fill, except for `active` and `agent_ids`. Its arrays hold zeros, except for the two
                large ones, which are uninitialized so that each thread can write its own part: write all of
                `observations`, and the `final_rows` of the agents that end.
        """

    @abstractmethod
    def _observe(self, out: Step) -> None:
        """Write the current observations.

        Args:
            out: The step whose `observations` to overwrite entirely, with zeros for empty slots.
        """

    def _read_options(self, options: Mapping[str, Any]) -> Any:
        """Validate the options of `reset`, without changing the state.

        Args:
            options: The caller's options, or an empty dict.

        Returns:
            The argument for `_begin`.
        """
        return None

    def _is_valid(self, arrays: Mapping[str, np.ndarray]) -> bool:
        """Return whether it is safe to step from a snapshot's state, which may come from a file.

        Args:
            arrays: Arrays with the keys and dtypes of `self._state`, and with `num_envs` rows or 1.
        """
        return True

    # Helpers for subclasses and wrappers.

    def _step_unchecked(self, actions: np.ndarray) -> Step:
        """Step with `actions` that the caller has validated and converted as `_advance` requires."""
        out = self._step_allocator.allocate()
        self._advance(actions, out)
        # Searching the bytes takes a twentieth of the time of ndarray.any().
        if not self.restart and 1 in out.episode_done.tobytes():
            self._save_final_states(out)
        self._write_agent_ids(out)
        return out

    @property
    def _scenario_rng_state(self) -> int | None:
        # An external environment's settings are arbitrary keyword arguments.
        return self.settings.scenario.rng_state if isinstance(self.settings, EnvSettings) else None

    def _allocate_step(self) -> Step:
        """Return a `Step` in the condition in which `_advance` receives one."""
        return self._step_allocator.allocate()

    def _write_agent_ids(self, out: Step) -> None:
        out.agent_ids[...] = self._state["agent_ids"]
        np.greater_equal(out.agent_ids, 0, out.active)

    def _save_final_states(self, step: Step) -> None:
        """Store the last states of the episodes that `step` ended, for `_insert_final_states`."""
        if step.final_state_reader is None:
            return
        if self._final_states is None:
            self._final_states = step.final_states
        else:
            env_indices = np.flatnonzero(step.episode_done)
            self._final_states[env_indices] = step.final_state_reader(step, env_indices)

    def _insert_final_states(self, states: np.ndarray) -> np.ndarray:
        """Overwrite the rows of `states` whose sub-environment has ended with its last state, and return `states`."""
        if self._final_states is not None:
            has_ended = (self._state["agent_ids"] < 0).all(1)
            states[has_ended] = self._final_states[has_ended]
        return states

    def _require_started(self, method_name: str) -> None:
        if not self._started:
            raise ResetNeededError(f"{method_name}() was called before reset(). Call reset() first.")

    def _check_env_index(self, env_index: int) -> int:
        return validate_int("env_index", env_index, 0, self.num_envs - 1)

    def _check_agent(self, env_index: int, slot: int) -> None:
        agent_ids = self._state["agent_ids"][self._check_env_index(env_index)]
        if agent_ids[validate_int("slot", slot, 0, self.num_slots - 1)] < 0:
            active_slots = np.flatnonzero(agent_ids >= 0).tolist()
            raise CavokError(f"Slot {slot} of sub-environment {env_index} is empty. Active slots: {active_slots}.")


@dataclass(frozen=True)
class Task:
    """An environment's name and settings, as stored by policies, traces and recipes.

    For example, `Task("sector", {"scenario": "B"})` or `Task("CartPole-v1")`.

    Attributes:
        env: The name of a `cavok.environments` entry point, a Gymnasium or PettingZoo ID, or a name from `Task.of`.
        settings: The keyword arguments of the environment's constructor. Omitted settings have their defaults.
    """

    env: str
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, env: Any, **settings: Any) -> Task:
        """Create a task from a name, or from code that you trust. Unlike the constructor, this may import a module.

        Args:
            env: A name, a `module:function` reference, a function that returns a Gymnasium or PettingZoo
                environment, or such an environment, which is then deep-copied for each sub-environment.
            **settings: The environment's settings.
        """
        # The registry imports PettingZoo, which a batch does not need.
        from cavok.env.registry import register_env_factory

        return cls(register_env_factory(env), settings)

    @property
    def is_external(self) -> bool:
        """Whether this is a Gymnasium or PettingZoo environment, rather than a registered `BatchEnv`."""
        # A list, because a name from a corrupt file may be unhashable.
        return self.env not in list(plugins.get_entry_points("environments"))

    @property
    def env_class(self) -> type[BatchEnv]:
        """The registered `BatchEnv` subclass, or the one class that wraps all external environments.

        Raises:
            CavokError: If `env` names no environment.
        """
        env_class: type[BatchEnv]
        if self.is_external:
            from cavok.env.registry import get_env_factory

            get_env_factory(self.env)
            # The wrapper imports this module, so it is loaded by entry point.
            env_class = plugins.load_entry_point("environment_wrappers", "external", "environment wrapper")
        else:
            env_class = plugins.load_entry_point("environments", self.env, "environment")
        return env_class

    def batch(self, num_envs: int = 1, **options: Any) -> BatchEnv:
        """Construct the environment.

        Args:
            num_envs: The number of sub-environments.
            **options: `threads`, `restart` and `reuse_buffers` (see `BatchEnv`), and overrides of settings.

        Returns:
            A batch on which `reset` has not yet been called.
        """
        return self.env_class.from_task(self.with_settings(**options), num_envs)

    def get_spec(self) -> EnvSpec:
        """Return the environment's metadata. It is cached, and needs no external simulator."""
        if self.is_external:
            # The wrapper caches the spaces itself, and its construction is cheap.
            return EnvSpec.from_env(self.batch())
        default_task = self.with_default_backend()
        # The key has the parsed settings, because a scenario file can change while its path stays the same.
        settings = self.env_class.settings_class.parse(default_task.settings)
        key = (self.env_class, repr(settings))
        spec = _spec_cache.get(key)
        if spec is None:
            spec = EnvSpec.from_env(default_task.batch())
            if len(_spec_cache) >= _MAX_CACHED_SPECS:
                _spec_cache.clear()
            _spec_cache[key] = spec
        complete_settings = settings.model_dump(mode="json")
        if "backend" in self.settings:
            complete_settings["backend"] = self.settings["backend"]
        return replace(spec, task=Task(spec.name, complete_settings))

    def with_settings(self, **settings: Any) -> Task:
        """Return a copy of this task with settings overridden.

        Args:
            **settings: The overrides, which `EnvSettings.merge_overrides` applies.
        """
        if not settings or self.is_external:
            return Task(self.env, self.settings | settings)
        return Task(self.env, self.env_class.settings_class.merge_overrides(self.settings, settings))

    def with_default_backend(self) -> Task:
        """Return this task on the built-in backend, so that a state can be inspected without an external simulator."""
        return Task(self.env, {key: value for key, value in self.settings.items() if key != "backend"})

    def find_differences(self, other: Task) -> list[str]:
        """List the settings that differ once defaults are filled in, ignoring `max_cycles`, `backend` and `names`.

        Args:
            other: The task to compare with.

        Returns:
            The keys of those settings, or `["name"]` if the environments differ.
        """
        if self == other:
            return []
        if self.env != other.env:
            return ["name"]
        settings = dict(self.env_class.settings_class.parse(self.settings))
        other_settings = dict(self.env_class.settings_class.parse(other.settings))
        return [
            key
            for key in settings | other_settings
            if settings.get(key) != other_settings.get(key) and key not in ("max_cycles", "backend", "names")
        ]

    def __str__(self) -> str:
        if self.is_external:
            return self.env
        scenario = self.env_class.settings_class.parse(self.settings).scenario
        return f"{self.env} {scenario.name}"


@dataclass(frozen=True)
class Snapshot:
    """The complete state of one or more sub-environments, including their random streams.

    Attributes:
        task: The environment and its settings.
        arrays: A copy of each state array, of shape `[envs, ...]`.
        final_states: What `state()` returns for the sub-environments that have ended without a restart, if any have.
    """

    task: Task
    arrays: dict[str, np.ndarray]
    final_states: np.ndarray | None = None


@dataclass(frozen=True)
class EnvSpec:
    """The metadata of an environment with specific settings. It is shared between callers, so do not modify it.

    The attributes are those of `BatchEnv` with the same names. Four differ:

    Attributes:
        task: The task with all settings filled in. It retains `backend`; `settings` has the default backend.
        is_deterministic: Also True if the scenario has an `rng_state`.
        syllabus: The declared syllabus, or the default one.
        max_batch_size: The result of `BatchEnv.get_max_batch_size`.
    """

    name: str
    task: Task
    settings: EnvSettings
    observation_space: spaces.Box
    action_space: spaces.Discrete | spaces.MultiDiscrete | spaces.Box
    features: Features
    action_names: tuple[str, ...]
    action_sizes: tuple[int, ...]
    action_marks: tuple[str, ...]
    continuous_actions: ContinuousActions | None
    possible_agents: list[str]
    num_slots: int
    outcome_names: tuple[str, ...]
    metric_names: tuple[str, ...]
    rate_names: tuple[str, ...]
    score_name: str
    metric_supports: Mapping[str, Support]
    readings: Readings | None
    hazard: Hazard | None
    is_deterministic: bool
    distinct_episode_count: int | None
    syllabus: Syllabus
    max_batch_size: int

    @classmethod
    def from_env(cls, env: BatchEnv) -> EnvSpec:
        """Read the metadata of a batch.

        Args:
            env: A batch of any size. It need not have been reset.
        """
        values: dict[str, Any] = {
            "is_deterministic": env.is_deterministic or env._scenario_rng_state is not None,
            "syllabus": get_syllabus(env),
            "max_batch_size": env.get_max_batch_size(),
        }
        for spec_field in fields(cls):
            if spec_field.name not in values:
                values[spec_field.name] = getattr(env, spec_field.name)
        return cls(**values)


_spec_cache: dict[tuple[type[BatchEnv], str], EnvSpec] = {}
