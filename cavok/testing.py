"""A conformance check for the authors of `BatchEnv` subclasses."""

import pickle
from collections.abc import Mapping
from contextlib import closing
from dataclasses import fields
from typing import Any

import numpy as np
from gymnasium import spaces

from cavok.env.base import BatchEnv
from cavok.env.scene import Scene
from cavok.env.settings import EnvSettings
from cavok.env.step import Step
from cavok.errors import CavokError, EnvContractError
from cavok.utils.validation import validate_int

_NUM_ENVS = 3
_MAX_CYCLES = 4
"""The time limit of the short episodes, with which every environment reaches a restart within a few steps."""
_INVALID_ACTION = -1
_REQUIRED_ATTRIBUTES = ("name", "settings_class", "agent_prefix", "outcome_names", "metric_names")
_COMPARED_ARRAYS = (
    "observations",
    "agent_ids",
    "rewards",
    "terminated",
    "truncated",
    "outcomes",
    "final_observations",
    "episode_done",
)

type _StepRecord = dict[str, np.ndarray]


def check_batch_env(
    env_class: type[BatchEnv], settings: Mapping[str, Any] | None = None, *, num_steps: int = 200, seed: int = 0
) -> None:
    """Check that an environment follows the subclass contract in the docstring of `BatchEnv`.

    The check steps small batches with random actions, so it sees only the states that those reach. It also checks
    the optional methods that the class overrides. The class need not be registered.

    Args:
        env_class: The class to check.
        settings: The settings to construct it with. By default, its defaults.
        num_steps: The length of each rollout. It should be long enough for some episodes to end.
        seed: The seed of the environment and of the actions.

    Raises:
        EnvContractError: At the first violation. The message names the rule and the method to fix.
    """
    validate_int("num_steps", num_steps, 1)
    _check_class_attributes(env_class)
    checker = _Checker(env_class, dict(settings or {}), num_steps, validate_int("seed", seed, 0))
    checker.check_constructor()
    for restart in (True, False):
        checker.check_rollout(num_steps, restart=restart)
        checker.check_rollout(3 * _MAX_CYCLES, restart=restart, max_cycles=_MAX_CYCLES)
    checker.check_reproducibility()
    checker.check_snapshot()
    checker.check_pickling()
    checker.check_descriptions()


def _require(condition: object, message: str) -> None:
    if not condition:
        raise EnvContractError(message)


def _require_all(is_valid: np.ndarray, message: str) -> None:
    """Raise with the index of the first False in `is_valid`, which is `[envs]` or `[envs, slots, ...]`."""
    if not is_valid.all():
        env_index, *other_indices = np.argwhere(~is_valid)[0].tolist()
        slot_text = f", slot {other_indices[0]}" if other_indices else ""
        raise EnvContractError(f"{message} First violation: sub-environment {env_index}{slot_text}.")


def _check_class_attributes(env_class: type[BatchEnv]) -> None:
    _require(
        isinstance(env_class, type) and issubclass(env_class, BatchEnv),
        f"env_class must be a subclass of BatchEnv, not {env_class!r:.80}.",
    )
    missing_names = [name for name in _REQUIRED_ATTRIBUTES if not hasattr(env_class, name)]
    missing_names += sorted(env_class.__abstractmethods__)
    _require(not missing_names, f"{env_class.__name__} must define {', '.join(missing_names)}.")
    _require(issubclass(env_class.settings_class, EnvSettings), "settings_class must be a subclass of EnvSettings.")
    _require(
        len(env_class.outcome_names) > 1 and env_class.outcome_names[0] == "",
        'outcome_names must start with "", for no outcome, followed by at least one outcome.',
    )
    _require(tuple(env_class.metric_names[:1]) == ("return",), 'metric_names must start with "return".')
    for name in (env_class.score_name, *env_class.rate_names):
        _require(name in env_class.metric_names, f"{name!r} is in score_name or rate_names, but not in metric_names.")


def _check_action_attributes(env: BatchEnv) -> None:
    score_count = sum(env.action_sizes)
    _require(
        len(env.action_names) == score_count,
        f"action_names has {len(env.action_names)} entries; expected sum(action_sizes) = {score_count}.",
    )
    _require(
        len(env.action_marks) in (0, score_count),
        f"action_marks has {len(env.action_marks)} entries; expected 0 or {score_count}.",
    )
    _require(
        (env.continuous_actions is not None) == isinstance(env.action_space, spaces.Box),
        "continuous_actions must be set before _lay_out is called.",
    )


def _record_step(step: Step) -> _StepRecord:
    """Copy the arrays of `step` whose values the contract defines."""
    record = {name: getattr(step, name).copy() for name in _COMPARED_ARRAYS}
    record["episode_metrics"] = np.where(step.episode_done[:, None], step.episode_metrics, 0)
    return record


def _run_actions(env: BatchEnv, action_sequence: np.ndarray, *, corrupt_empty_slots: bool = False) -> list[_StepRecord]:
    """Step `env` with each entry of `action_sequence`, and return the initial observation and every step."""
    step = env.observe()
    records = [_record_step(step)]
    for actions in action_sequence:
        if corrupt_empty_slots:
            actions = actions.copy()
            actions[~step.active] = _INVALID_ACTION
        step = env.step(actions)
        records.append(_record_step(step))
    return records


def _require_equal_rollouts(
    actual: list[_StepRecord], expected: list[_StepRecord], message: str, expected_rows: slice = slice(None)
) -> None:
    for step_index, (actual_record, expected_record) in enumerate(zip(actual, expected, strict=True)):
        for name, array in actual_record.items():
            _require(
                np.array_equal(array, expected_record[name][expected_rows], equal_nan=True),
                f"{message} First difference: {name}, after {step_index} steps.",
            )


def _check_observations(env: BatchEnv, step: Step, hook_name: str) -> None:
    """Check the part of `step` that describes the agents that act next."""
    agent_ids = step.agent_ids
    _require_all(
        (agent_ids >= -1) & (agent_ids < len(env.possible_agents)),
        f'_state["agent_ids"] must hold -1 or an index into possible_agents, below {len(env.possible_agents)}.',
    )
    sorted_ids = np.sort(agent_ids, axis=1)
    is_duplicate = (sorted_ids[:, 1:] == sorted_ids[:, :-1]) & (sorted_ids[:, 1:] >= 0)
    _require_all(~is_duplicate.any(1), '_state["agent_ids"] holds the same agent in two slots.')
    _require_all(~np.isnan(step.observations), f"{hook_name} must write all of out.observations, without NaN.")
    is_active = step.active[..., None]
    _require_all(is_active | (step.observations == 0), f"{hook_name} must write zeros as an empty slot's observation.")
    _require_all(
        ~is_active | _is_within_bounds(env, step.observations),
        f"{hook_name} wrote an observation outside the bounds given to _lay_out.",
    )


def _is_within_bounds(env: BatchEnv, observations: np.ndarray) -> np.ndarray:
    is_within: np.ndarray = (observations >= env.observation_space.low) & (observations <= env.observation_space.high)
    return is_within


def _check_agent_results(env: BatchEnv, previous_ids: np.ndarray, step: Step) -> None:
    """Check the part of `step` that describes the agents that just acted, whose IDs are `previous_ids`."""
    has_acted = previous_ids >= 0
    is_done = step.terminated | step.truncated
    _require_all(np.isfinite(step.rewards), "_advance wrote a reward that is not finite.")
    _require_all(has_acted | (step.rewards == 0), "_advance wrote a reward for an empty slot.")
    _require_all(has_acted | ~is_done, "_advance set out.terminated or out.truncated for an empty slot.")
    _require_all(~(step.terminated & step.truncated), "_advance set both out.terminated and out.truncated.")
    _require_all(
        (step.outcomes >= 0) & (step.outcomes < len(env.outcome_names)),
        "out.outcomes must be an index into outcome_names.",
    )
    _require_all(
        (step.outcomes != 0) == is_done,
        "out.outcomes must be nonzero for the agents that terminated or were truncated, and only for those.",
    )
    _require_all(
        ~is_done[..., None] | _is_within_bounds(env, step.final_rows),
        "_advance must write the last observation of an agent that ends to out.final_rows, within the bounds.",
    )
    has_same_agent = step.agent_ids == previous_ids
    _require_all(
        ~has_acted | is_done | has_same_agent, "An agent left its slot without out.terminated or out.truncated."
    )
    has_restarted = step.episode_done[:, None] & env.restart
    _require_all(
        ~is_done | ~has_same_agent | has_restarted,
        'An agent that terminated or was truncated must be removed from _state["agent_ids"].',
    )


def _check_episode_results(env: BatchEnv, previous_ids: np.ndarray, step: Step, returns: np.ndarray) -> None:
    """Check `episode_done` and `episode_metrics`. `returns` `[envs]` includes the rewards of `step`."""
    has_acted = previous_ids >= 0
    was_running = has_acted.any(1)
    is_running = step.active.any(1)
    is_done = step.episode_done
    _require_all(
        was_running | ~(is_done | is_running),
        "With restart=False, a sub-environment that has ended must stay empty, and not set out.episode_done again.",
    )
    _require_all(
        ~is_done | (step.terminated | step.truncated | ~has_acted).all(1),
        "out.episode_done is set, but an agent neither terminated nor was truncated.",
    )
    _require_all(~was_running | is_running | is_done, "No agent remains, but out.episode_done is not set.")
    if env.restart:
        _require_all(is_running, "With restart=True, _advance must start the next episode in the step that ends one.")
    else:
        _require_all(~(is_done & is_running), "With restart=False, _advance must not start another episode.")
    _require_all(
        ~is_done | np.isclose(step.episode_metrics[:, 0], returns, rtol=1e-5, atol=1e-6),
        'The metric "return" must be the sum of all rewards of the episode.',
    )
    for name in env.rate_names:
        values = step.episode_metrics[:, env.metric_names.index(name)]
        _require_all(
            ~is_done | np.isin(values, (0, 1)) | np.isnan(values), f"{name!r} is in rate_names, so it must be 0 or 1."
        )


def _check_observe_is_pure(env: BatchEnv, step: Step) -> None:
    """Check that `observe` repeats the observations of `step`, whose buffers it overwrites."""
    expected_observations = step.observations.copy()
    previous_state = {key: array.copy() for key, array in env.get_state_arrays().items()}
    step.observations.fill(np.nan)
    observed_step = env.observe()
    _check_observations(env, observed_step, "_observe")
    for key, array in env.get_state_arrays().items():
        _require(_are_arrays_equal(array, previous_state[key]), f"_observe must not change _state[{key!r}].")
    _require_all(
        observed_step.observations == expected_observations,
        "_advance must write the observations of the new state, after any restart, as _observe does.",
    )


def _are_arrays_equal(array: np.ndarray, other: np.ndarray) -> bool:
    """Compare two arrays of one dtype, with NaN equal to NaN. The padding between a record's fields is ignored."""
    if array.dtype.names:
        return all(_are_arrays_equal(array[name], other[name]) for name in array.dtype.names)
    return array.tobytes() == other.tobytes()


def _check_factors(env: BatchEnv, slot: int, observation: np.ndarray) -> None:
    factors = env.factors(0, slot)
    expected_shape = (len(factors.features),)
    for name in ("values", "low", "high", "radius"):
        shape = np.shape(getattr(factors, name))
        _require(shape == expected_shape, f"factors().{name} has shape {shape}; expected {expected_shape}.")
    observations = factors.observe(factors.values[None])
    _require(
        observations.shape == (1, len(observation)) and np.allclose(observations[0], observation, atol=1e-4),
        "factors().observe must return the agent's observation when it is given the unchanged values.",
    )


class _Checker:
    """The checks that need instances of the environment."""

    def __init__(self, env_class: type[BatchEnv], settings: dict[str, Any], num_steps: int, seed: int) -> None:
        self._env_class = env_class
        self._settings = settings
        self._num_steps = num_steps
        self._seed = seed

    def check_constructor(self) -> None:
        with closing(self._env_class(_NUM_ENVS, **self._settings)) as env:
            _require(hasattr(env, "settings"), "__init__ must call super().__init__(num_envs, **options).")
            _require(env.num_envs == _NUM_ENVS, "__init__ must pass num_envs to super().__init__.")
            _require(hasattr(env, "num_slots"), "__init__ must call self._lay_out(...).")
            _check_action_attributes(env)
            expected_shape = (len(env.features),)
            _require(
                env.observation_space.shape == expected_shape,
                f"The bounds given to _lay_out have shape {env.observation_space.shape}; expected {expected_shape}.",
            )
            _require(len(set(env.features.labels)) == len(env.features), "The labels of features must be unique.")
            state = env.get_state_arrays()
            for key in ("agent_ids", "streams", *env.constant_state_keys, *env.sparse_state_keys):
                _require(key in state, f"_state has no {key!r}. Add arrays to it with |=, after _lay_out.")
            for key, array in state.items():
                _require(
                    isinstance(array, np.ndarray) and array.shape[:1] == (_NUM_ENVS,) and not array.dtype.hasobject,
                    f"_state[{key!r}] must be a NumPy array of shape [num_envs, ...], without Python objects.",
                )

    def check_rollout(self, num_steps: int, **options: Any) -> None:
        # With reused buffers, filling them with NaN reveals the elements that a hook does not write.
        with self._create_env(reuse_buffers=True, **options) as env:
            _require(
                env.restart == options["restart"] and env.reuse_buffers,
                "__init__ must pass **options to super().__init__.",
            )
            step = env.reset(self._seed)
            _require_all(step.active.any(1), '_begin must put at least one agent into _state["agent_ids"].')
            step.observations.fill(np.nan)
            step = env.observe()
            _check_observations(env, step, "_observe")
            step_arrays = {field.name: getattr(step, field.name) for field in fields(step)}
            returns = np.zeros(env.num_envs)
            episode_lengths = np.zeros(env.num_envs, np.int64)
            for actions in self._sample_actions(env, num_steps):
                previous_ids = step.agent_ids.copy()
                step.observations.fill(np.nan)
                step.final_rows.fill(np.nan)
                step = env.step(actions)
                for name, array in step_arrays.items():
                    _require(
                        array is None or getattr(step, name) is array,
                        f"_advance must write into out.{name}, as in out.{name}[:] = ..., not replace it.",
                    )
                returns += step.rewards.sum(1)
                episode_lengths += (previous_ids >= 0).any(1)
                _check_observations(env, step, "_advance")
                _check_agent_results(env, previous_ids, step)
                _check_episode_results(env, previous_ids, step, returns)
                if env.settings.max_cycles is not None:
                    _require_all(
                        step.episode_done | (episode_lengths < env.settings.max_cycles),
                        f"_advance must end an episode after settings.max_cycles = {env.settings.max_cycles} steps.",
                    )
                returns[step.episode_done] = 0
                episode_lengths[step.episode_done] = 0
                _check_observe_is_pure(env, step)

    def check_reproducibility(self) -> None:
        with self._create_env() as env:
            actions = self._sample_actions(env, self._num_steps)
            env.reset(self._seed)
            expected = _run_actions(env, actions)
            env.reset(self._seed)
            _require_equal_rollouts(
                _run_actions(env, actions),
                expected,
                "The same seed and actions gave different results. _begin must reset all of the state, and all "
                'random numbers must come from _state["streams"].',
            )
            env.reset(self._seed)
            _require_equal_rollouts(
                _run_actions(env, actions, corrupt_empty_slots=True),
                expected,
                "_advance must ignore the actions of empty slots.",
            )
            if env.is_deterministic:
                env.reset(self._seed + 1)
                _require_equal_rollouts(
                    _run_actions(env, actions), expected, "is_deterministic is True, but results depend on the seed."
                )
        with self._create_env(num_envs=1) as env:
            env.reset(self._seed, first=_NUM_ENVS - 1)
            _require_equal_rollouts(
                _run_actions(env, actions[:, -1:]),
                expected,
                "A sub-environment's results depend on the rest of the batch. It must use only its own rows of "
                '_state, including its own entry of "streams".',
                expected_rows=slice(-1, None),
            )
        with self._create_env(threads=2) as env:
            env.reset(self._seed)
            _require_equal_rollouts(_run_actions(env, actions), expected, "Results must not depend on threads.")

    def check_snapshot(self) -> None:
        with self._create_env() as env, self._create_env() as restored_env:
            actions = self._run_first_half(env)
            try:
                restored_env.restore(env.snapshot())
            except CavokError as error:
                raise EnvContractError(f"restore() rejected a genuine snapshot; check _is_valid. {error}") from error
            if not env.can_step_from_snapshot:
                actions = actions[:0]
            _require_equal_rollouts(
                _run_actions(restored_env, actions),
                _run_actions(env, actions),
                "A restored snapshot gave different results. Every value that changes must be in _state.",
            )

    def check_pickling(self) -> None:
        with self._create_env() as env:
            actions = self._run_first_half(env)
            try:
                unpickled_env = pickle.loads(pickle.dumps(env))
            except (pickle.PickleError, TypeError, AttributeError) as error:
                raise EnvContractError(f"The environment must support pickle: {error}") from error
            with closing(unpickled_env):
                _require_equal_rollouts(
                    _run_actions(unpickled_env, actions),
                    _run_actions(env, actions),
                    "An unpickled environment gave different results. Views of the arrays in _state become "
                    "independent copies when pickled, so do not store them as attributes.",
                )

    def check_descriptions(self) -> None:
        with self._create_env() as env:
            self._run_first_half(env)
            step = env.observe()
            observations = step.observations[step.active]
            slot = int(step.active[0].argmax())
            _check_factors(env, slot, step.observations[0, slot])
            if type(env).scene is not BatchEnv.scene:
                for focus_slot in (None, slot):
                    _require(isinstance(env.scene(0, focus_slot), Scene), "scene() must return a Scene.")
            if type(env).state is not BatchEnv.state:
                _require(hasattr(env, "state_space"), "An environment with state() must set state_space.")
                states = env.state()
                _require(
                    len(states) == env.num_envs and all(env.state_space.contains(state) for state in states),
                    "state() must return one row in state_space for each sub-environment.",
                )
            if env.readings is not None:
                shape = env.readings.compute(observations).shape
                expected_shape = (len(observations), len(env.readings.features))
                _require(
                    shape == expected_shape, f"readings.compute returned shape {shape}; expected {expected_shape}."
                )
            if env.hazard is not None:
                _require(
                    set(env.hazard.outcomes) <= set(env.outcome_names[1:]),
                    "hazard.outcome must be one of outcome_names, and so must hazard.other_outcomes.",
                )
            _require(env.get_clearances().shape == step.active.shape, "get_clearances() must return [envs, slots].")
            if env.syllabus is not None and env.continuous_actions is None:
                _require(
                    [len(control.labels) for control in env.syllabus.controls] == list(env.action_sizes),
                    "syllabus.controls must have the sizes in action_sizes.",
                )

    def _create_env(self, num_envs: int = _NUM_ENVS, **options: Any) -> closing[BatchEnv]:
        return closing(self._env_class(num_envs, **(self._settings | options)))

    def _sample_actions(self, env: BatchEnv, num_steps: int) -> np.ndarray:
        """Return uniformly random actions of shape `[num_steps, *env.action_shape]`."""
        generator = np.random.default_rng(self._seed)
        return np.array([env.sample_actions(generator) for _ in range(num_steps)])

    def _run_first_half(self, env: BatchEnv) -> np.ndarray:
        """Reset `env`, run the first half of a rollout, and return the actions of the second half."""
        actions = self._sample_actions(env, self._num_steps)
        midpoint = self._num_steps // 2
        env.reset(self._seed)
        _run_actions(env, actions[:midpoint])
        return actions[midpoint:]
