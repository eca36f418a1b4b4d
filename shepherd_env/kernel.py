"""The compiled episode logic of the shepherd environment: resets, ticks, rewards and observations."""

import math
from typing import Any, NamedTuple

import numpy as np

from cavok.env.step import StepArrays
from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.rng import sample_uniform
from cavok.jit.simd import WIDTH
from shepherd_env.dogs import compute_norm, is_collected, move_dogs
from shepherd_env.neighbors import SpatialGrid, compute_social_forces
from shepherd_env.sheep import NOISE_SAMPLES_PER_WORD, move_sheep, sample_noise, update_flock_statistics
from shepherd_env.tables import COLLISION, HEADING_X, HEADING_Y, SUCCESS, TIMEOUT, KernelConstants, X, Y

# The modes of `update_envs`.
RESET, OBSERVE, STEP = range(3)


class _BatchState(NamedTuple):
    """The state arrays of all sub-environments."""

    agent_ids: np.ndarray
    rng_states: np.ndarray
    episodes: np.ndarray
    flocks: np.ndarray
    dogs: np.ndarray


class _EnvState(NamedTuple):
    """Views of one sub-environment's state."""

    episode: Any
    flock: np.ndarray
    dogs: np.ndarray
    rng_states: np.ndarray
    """Element 0 belongs to this sub-environment."""


class _Workspace(NamedTuple):
    """Temporary arrays, allocated once for each call of `update_envs`."""

    noise: np.ndarray
    """The samples for the sheep, followed by those for the dogs."""
    social_forces: np.ndarray
    grid: SpatialGrid


@jit_inline
def _compute_target_distance_m(params: Any, episode: Any) -> float:
    return compute_norm(params.target_x - episode.centre_x, params.target_y - episode.centre_y)


@jit_inline
def _compute_tick_reward(
    constants: KernelConstants, episode: Any, previous_distance_m: float, clearance_m: float
) -> float:
    """Return the reward of the last tick. Updates `episode.checkpoints`, and `episode.outcome` if the episode ends."""
    params = constants.params[0]
    distance_m = _compute_target_distance_m(params, episode)
    has_progressed = previous_distance_m - distance_m >= params.progress_m
    reward: float = params.progress_reward if has_progressed else -params.stall_penalty
    while episode.checkpoints < len(constants.checkpoints):
        if distance_m >= constants.checkpoints[episode.checkpoints, 0] * episode.start_distance_m:
            break
        reward += constants.checkpoints[episode.checkpoints, 1]
        episode.checkpoints += 1
    if clearance_m < 0:
        episode.outcome = COLLISION
        reward -= params.collision_penalty
    elif is_collected(params, episode) and distance_m < params.target_radius_m:
        episode.outcome = SUCCESS
        reward += params.success_reward
    elif episode.ticks >= params.max_ticks:
        episode.outcome = TIMEOUT
    return reward


@jit_inline
def _simulate_ticks(
    constants: KernelConstants, state: _EnvState, actions: np.ndarray, workspace: _Workspace, has_pending_action: bool
) -> tuple[float, float]:
    """Simulate one tick if `has_pending_action`, then all ticks up to the next decision or the episode's end.

    Returns:
        The sum of the ticks' rewards, and the minimum distance between a sheep and an obstacle.
    """
    params = constants.params[0]
    episode, flock, dogs, rng_states = state
    reward = 0.0
    min_clearance_m = np.inf
    while not episode.outcome and (
        has_pending_action or (params.skip_collecting and not is_collected(params, episode))
    ):
        has_pending_action = False
        previous_distance_m = _compute_target_distance_m(params, episode)
        sample_noise(constants.noise_table, rng_states, workspace.noise)
        move_dogs(params, episode, flock, dogs, actions, workspace.noise[2 * flock.shape[1] :])
        compute_social_forces(params, flock, params.sheep_count, False, workspace.grid, workspace.social_forces)
        clearance_m = move_sheep(
            params, episode, constants.obstacles, flock, dogs, workspace.social_forces, workspace.noise
        )
        update_flock_statistics(params, episode, flock)
        episode.ticks += 1
        reward += _compute_tick_reward(constants, episode, previous_distance_m, clearance_m)
        min_clearance_m = min(min_clearance_m, clearance_m)
    return reward, min_clearance_m


@jit_inline
def _sample_initial_state(params: Any, state: _EnvState) -> None:
    flock = state.flock
    rng_states = state.rng_states
    for index in range(params.sheep_count):
        flock[X, index] = params.start_west + (params.start_east - params.start_west) * sample_uniform(rng_states, 0)
        flock[Y, index] = params.start_south + (params.start_north - params.start_south) * sample_uniform(rng_states, 0)
        heading = 2 * math.pi * sample_uniform(rng_states, 0)
        flock[HEADING_X, index] = math.cos(heading)
        flock[HEADING_Y, index] = math.sin(heading)
    for index in range(len(state.dogs)):
        state.dogs[index, X] = params.dog_start_x
        state.dogs[index, Y] = params.dog_start_y


@jit_inline
def _reset_episode_record(params: Any, state: _EnvState) -> None:
    episode = state.episode
    update_flock_statistics(params, episode, state.flock)
    episode.start_distance_m = _compute_target_distance_m(params, episode)
    episode.total_reward = 0.0
    episode.ticks = 0
    episode.cycles = 0
    episode.checkpoints = 0
    episode.outcome = 0


@jit_inline
def _write_observation(
    params: Any, dog_x: float, dog_y: float, center_x: float, center_y: float, out: np.ndarray
) -> None:
    dog_to_flock = (center_x - dog_x, center_y - dog_y)
    flock_to_target = (params.target_x - center_x, params.target_y - center_y)
    for index, (x, y) in enumerate((dog_to_flock, flock_to_target)):
        out[2 * index] = compute_norm(x, y) / params.diagonal_m
        out[2 * index + 1] = math.atan2(y, x)


@jit_inline
def _write_observations(params: Any, state: _EnvState, out: np.ndarray) -> None:
    episode = state.episode
    dogs = state.dogs
    for index in range(len(dogs)):
        _write_observation(params, dogs[index, X], dogs[index, Y], episode.centre_x, episode.centre_y, out[index])


@jit_inline
def _write_global_state(params: Any, flock: np.ndarray, dogs: np.ndarray, out: np.ndarray) -> None:
    """Write the x and y of each dog and then of each sheep, as fractions of `size_m`."""
    for axis in (X, Y):
        for dog_index in range(len(dogs)):
            out[2 * dog_index + axis] = min(max(dogs[dog_index, axis] / params.size_m, 0.0), 1.0)
        for sheep_index in range(params.sheep_count):
            out[2 * (len(dogs) + sheep_index) + axis] = min(max(flock[axis, sheep_index] / params.size_m, 0.0), 1.0)


@jit_inline
def _write_step_results(
    params: Any, state: _EnvState, reward: float, clearance_m: float, env_index: int, out: StepArrays
) -> None:
    """Write the step's reward and, if the episode has ended, its final observations, outcome and metrics."""
    episode = state.episode
    out.rewards[env_index] = reward
    episode.total_reward += reward * len(state.dogs)
    episode.cycles += 1
    episode.clearance_m = max(clearance_m, 0.0)
    if not episode.outcome and episode.cycles >= params.max_cycles:
        episode.outcome = TIMEOUT
    if episode.outcome:
        _write_observations(params, state, out.final_rows[env_index])
        out.terminated[env_index] = episode.outcome != TIMEOUT
        out.truncated[env_index] = episode.outcome == TIMEOUT
        out.outcomes[env_index] = episode.outcome
        out.episode_done[env_index] = True
        is_success = episode.outcome == SUCCESS
        metrics = out.episode_metrics[env_index]
        metrics[0] = episode.total_reward
        metrics[1] = is_success
        metrics[2] = episode.outcome == COLLISION
        metrics[3] = episode.ticks if is_success else np.nan


@jit_inline
def _update_env_range(
    start: int,
    stop: int,
    mode: int,
    constants: KernelConstants,
    batch: _BatchState,
    actions: np.ndarray,
    workspace: _Workspace,
    final_states: np.ndarray,
    out: StepArrays,
) -> None:
    params = constants.params[0]
    for env_index in range(start, stop):
        state = _EnvState(
            batch.episodes[env_index], batch.flocks[env_index], batch.dogs[env_index], batch.rng_states[env_index:]
        )
        is_resetting = mode == RESET
        should_simulate = mode != OBSERVE and batch.agent_ids[env_index, 0] >= 0
        # An automatic reset is a second iteration of this loop, so that `_simulate_ticks` is inlined only once.
        while should_simulate:
            if is_resetting:
                _reset_episode_record(params, state)
            reward, clearance_m = _simulate_ticks(constants, state, actions[env_index], workspace, not is_resetting)
            if is_resetting:
                break
            _write_step_results(params, state, reward, clearance_m, env_index, out)
            if state.episode.outcome:
                _write_global_state(params, state.flock, state.dogs, final_states[env_index])
            is_resetting = state.episode.outcome != 0 and params.restart != 0
            should_simulate = is_resetting
            if is_resetting:
                _sample_initial_state(params, state)
            elif state.episode.outcome:
                batch.agent_ids[env_index] = -1
        if batch.agent_ids[env_index, 0] >= 0:
            _write_observations(params, state, out.observations[env_index])
        else:
            out.observations[env_index] = 0


@jit_kernel
def compute_observations(params: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Compute the observations of dogs at arbitrary positions.

    Args:
        params: An array of one `PARAMS_DTYPE` record.
        positions: A dog's x and y and the flock center's x and y, `[n, 4]`.

    Returns:
        The observations, float32 `[n, 4]`.
    """
    observations = np.empty((len(positions), 4), np.float32)
    for row in range(len(positions)):
        _write_observation(
            params[0], positions[row, 0], positions[row, 1], positions[row, 2], positions[row, 3], observations[row]
        )
    return observations


@jit_kernel
def compute_global_states(params: np.ndarray, flocks: np.ndarray, dogs: np.ndarray) -> np.ndarray:
    """Compute the global state of each sub-environment.

    Args:
        params: An array of one `PARAMS_DTYPE` record.
        flocks: Sheep positions and headings, `[num_envs, 4, padded_sheep_count]`.
        dogs: Dog positions, `[num_envs, dog_count, 2]`.

    Returns:
        The states, float32 `[num_envs, 2 * (dog_count + sheep_count)]`.
    """
    states = np.empty((len(flocks), 2 * (dogs.shape[1] + params[0].sheep_count)), np.float32)
    for env_index in range(len(flocks)):
        _write_global_state(params[0], flocks[env_index], dogs[env_index], states[env_index])
    return states


@jit_kernel
def sample_initial_states(
    params: np.ndarray, rng_states: np.ndarray, episodes: np.ndarray, flocks: np.ndarray, dogs: np.ndarray
) -> None:
    """Sample the initial positions and headings of every sub-environment.

    Args:
        params: An array of one `PARAMS_DTYPE` record.
        rng_states: The generator states, `[num_envs]`, advanced in place.
        episodes: The `EPISODE_DTYPE` records, `[num_envs]`.
        flocks: The output for the sheep, `[num_envs, 4, padded_sheep_count]`.
        dogs: The output for the dogs, `[num_envs, dog_count, 2]`.
    """
    for env_index in range(len(episodes)):
        state = _EnvState(episodes[env_index], flocks[env_index], dogs[env_index], rng_states[env_index:])
        _sample_initial_state(params[0], state)


@jit_kernel
def update_envs(
    start: int,
    stop: int,
    mode: int,
    params: np.ndarray,
    obstacles: np.ndarray,
    checkpoints: np.ndarray,
    noise_table: np.ndarray,
    agent_ids: np.ndarray,
    rng_states: np.ndarray,
    episodes: np.ndarray,
    flocks: np.ndarray,
    dogs: np.ndarray,
    actions: np.ndarray,
    final_states: np.ndarray,
    *step_arrays: np.ndarray,
) -> None:
    """Reset, step or observe a range of sub-environments, updating their state arrays in place.

    Args:
        start: The index of the first sub-environment.
        stop: The index after the last sub-environment.
        mode: `RESET` starts episodes from the current positions, `STEP` applies `actions`, and `OBSERVE` only writes
            observations.
        params: See `KernelConstants`.
        obstacles: See `KernelConstants`.
        checkpoints: See `KernelConstants`.
        noise_table: See `KernelConstants`.
        agent_ids: The agent in each slot, or -1, `[num_envs, dog_count]`.
        rng_states: The generator states, `[num_envs]`.
        episodes: The `EPISODE_DTYPE` records, `[num_envs]`.
        flocks: Sheep positions and headings, `[num_envs, 4, padded_sheep_count]`.
        dogs: Dog positions, `[num_envs, dog_count, 2]`.
        actions: Validated actions, `[num_envs, dog_count]`.
        final_states: The output for the global states of episodes that end, `[num_envs, state_size]`.
        *step_arrays: The outputs, in the order of `StepArrays`.
    """
    constants = KernelConstants(params, obstacles, checkpoints, noise_table)
    padded_sheep_count = flocks.shape[2]
    indices = np.empty((3, padded_sheep_count), np.int64)
    workspace = _Workspace(
        np.empty(2 * (padded_sheep_count + dogs.shape[1]) + NOISE_SAMPLES_PER_WORD, np.float32),
        np.zeros((2, padded_sheep_count), np.float32),
        SpatialGrid(np.zeros((4, padded_sheep_count + WIDTH), np.float32), indices[0], indices[1], indices[2]),
    )
    batch = _BatchState(agent_ids, rng_states, episodes, flocks, dogs)
    _update_env_range(start, stop, mode, constants, batch, actions, workspace, final_states, StepArrays(*step_arrays))
