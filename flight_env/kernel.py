"""The compiled task logic of the flight: stages, goals, ground steering, rewards and outcomes.

JSBSim computes the dynamics. Throughout this module, `state` is one row of the `aircraft` array: an observation in
physical units, `[15]`. `flight` is one `FLIGHT_DTYPE` record.
"""

import math

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.rng import sample_bits
from flight_env import tables
from flight_env.tables import (
    CLIMB_RATE,
    EAST_SPEED,
    HEADING,
    HEIGHT,
    HEIGHT_ERROR,
    NORTH_SPEED,
    PITCH,
    PITCH_RATE,
    ROLL,
    ROLL_RATE,
    STAGE,
    TRACK_ERROR,
    X,
    Y,
)

_MIN_TRACK_SPEED_FT_S = 20.0
"""Below this ground speed, the heading is used as the ground track."""
_AIRBORNE_HEIGHT_FT = 20.0
_BELLY_CONTACT_HEIGHT_FT = 2.5
"""On its wheels, the aircraft's center is more than 4 ft above the ground."""
_BRAKE_COMMAND = 0.4
_MAX_BRAKING_ROLL_DEG = 3.0
_MAX_PENALIZED_HEIGHT_ERROR_FT = 200.0
_MAX_PENALIZED_TRACK_ERROR_DEG = 30.0


@jit_inline
def clip_magnitude(value: float, limit: float) -> float:
    """Clip a value to a range that is symmetric about zero.

    Args:
        value: The value to clip.
        limit: The maximum absolute value.

    Returns:
        The nearest value from `-limit` to `limit`.
    """
    return min(max(value, -limit), limit)


@jit_inline
def _wrap_angle_deg(angle_deg: float, minimum_deg: float) -> float:
    return (angle_deg - minimum_deg) % 360 + minimum_deg


@jit_inline
def _compute_ground_speed_ft_s(state: np.ndarray) -> float:
    return math.sqrt(state[EAST_SPEED] ** 2 + state[NORTH_SPEED] ** 2)


@jit_inline
def _compute_track_deg(state: np.ndarray) -> float:
    if _compute_ground_speed_ft_s(state) < _MIN_TRACK_SPEED_FT_S:
        return float(state[HEADING])
    return math.degrees(math.atan2(state[EAST_SPEED], state[NORTH_SPEED]))


@jit_inline
def _write_goal_errors(state: np.ndarray) -> None:
    stage = state[STAGE]
    x_ft = state[X]
    target_height_ft = tables.CRUISE_HEIGHT_FT
    if stage >= tables.DESCEND:
        target_height_ft = min(
            max((state[Y] - tables.AIM_POINT_Y_FT) * tables.GLIDE_SLOPE, 0.0), tables.CRUISE_HEIGHT_FT
        )
    state[HEIGHT_ERROR] = state[HEIGHT] - target_height_ft
    min_error_deg = -180.0
    if stage <= tables.LEVEL:
        target_track_deg = clip_magnitude((-0.04 if stage == tables.TAKE_OFF else -0.02) * x_ft, 15.0)
    elif stage == tables.TURN_RIGHT:
        target_track_deg = 30.0
    elif stage == tables.TURN_BACK:
        target_track_deg = 190.0
        # The range of the error is shifted, because this is a left turn of more than 180 degrees.
        min_error_deg = -40.0
    else:
        target_track_deg = 180 + clip_magnitude(0.045 * x_ft, 35.0)
    state[TRACK_ERROR] = _wrap_angle_deg(_compute_track_deg(state) - target_track_deg, min_error_deg)


@jit_inline
def _is_stage_complete(state: np.ndarray) -> bool:
    stage = state[STAGE]
    track_from_south_deg = _compute_track_deg(state) % 360 - 180
    if stage == tables.TAKE_OFF:
        return bool(state[HEIGHT] >= tables.TAKE_OFF_END_HEIGHT_FT)
    if stage <= tables.TURN_RIGHT:
        return bool(state[Y] >= (tables.TURN_RIGHT_Y_FT if stage == tables.LEVEL else tables.TURN_BACK_Y_FT))
    if stage == tables.TURN_BACK:
        return -30 <= track_from_south_deg <= 35
    if stage == tables.LINE_UP:
        is_aligned = abs(state[X]) <= 200 and abs(track_from_south_deg) <= 8
        return bool(is_aligned or state[Y] < tables.LINE_UP_END_Y_FT)
    return bool(stage == tables.DESCEND and state[HEIGHT] <= tables.DESCENT_END_HEIGHT_FT)


@jit_inline
def _compute_progress(state: np.ndarray) -> float:
    """Return the number of completed stages plus the completed fraction of the current one, from 0 to 7."""
    stage = state[STAGE]
    if stage == tables.TAKE_OFF:
        fraction = state[HEIGHT] / tables.TAKE_OFF_END_HEIGHT_FT
    elif stage == tables.LEVEL:
        fraction = state[Y] / tables.TURN_RIGHT_Y_FT
    elif stage == tables.TURN_RIGHT:
        fraction = (state[Y] - tables.TURN_RIGHT_Y_FT) / (tables.TURN_BACK_Y_FT - tables.TURN_RIGHT_Y_FT)
    elif stage == tables.TURN_BACK:
        fraction = 1 - state[TRACK_ERROR] / 200
    elif stage == tables.LINE_UP:
        fraction = 1 - abs(state[X]) / 5000
    elif stage == tables.DESCEND:
        fraction = 1 - state[HEIGHT] / tables.CRUISE_HEIGHT_FT
    else:
        fraction = 1 - _compute_ground_speed_ft_s(state) / 150
    return float(stage - 1 + min(max(fraction, 0.0), 1.0))


@jit_inline
def _convert_sensors(sensors: np.ndarray, state: np.ndarray) -> None:
    """Write the first twelve columns of `state`, converting from JSBSim's units and origin."""
    for column in range(STAGE):
        state[column] = sensors[column]
    state[Y] += tables.START_Y_FT
    # The heading wraps at west, away from both directions of the runway.
    state[HEADING] = _wrap_angle_deg(state[HEADING], -90.0)
    state[ROLL_RATE] = math.degrees(state[ROLL_RATE])
    state[PITCH_RATE] = math.degrees(state[PITCH_RATE])


@jit_inline
def _write_ground_controls(sensors: np.ndarray, state: np.ndarray, flight: np.void, out: np.ndarray) -> None:
    if state[STAGE] == tables.TAKE_OFF:
        runway_heading_deg = 0.0
        right_offset_ft = state[X]
    else:
        runway_heading_deg = 180.0
        right_offset_ft = -state[X]
    error_deg = _wrap_angle_deg(state[HEADING] - runway_heading_deg, -180.0) + 0.1 * right_offset_ft
    steering = clip_magnitude(-0.1 * error_deg - 0.03 * math.degrees(sensors[tables.YAW_RATE]), 1.0)
    out[tables.STEERING] = steering if sensors[tables.ON_WHEELS] else 0.0
    # Braking while a crosswind lifts one main wheel would tip the aircraft over its nose wheel.
    should_brake = flight["touched_down"] and abs(state[ROLL]) < _MAX_BRAKING_ROLL_DEG
    out[tables.BRAKES] = _BRAKE_COMMAND if should_brake else 0.0
    out[tables.PREDICTED_HEIGHT] = state[HEIGHT] + min(state[CLIMB_RATE], 0.0) * 2 * tables.STEP_S


@jit_inline
def _compute_outcome(sensors: np.ndarray, state: np.ndarray, flight: np.void) -> int:
    """Return the outcome, or `FLYING` if the episode continues. Records lift-off and touchdown in `flight`."""
    x_ft, y_ft, height_ft = state[X], state[Y], state[HEIGHT]
    is_over_runway = abs(x_ft) <= tables.RUNWAY_HALF_WIDTH_FT and 0 <= y_ft <= tables.RUNWAY_LENGTH_FT
    if height_ft > _AIRBORNE_HEIGHT_FT:
        flight["airborne"] = True
    if sensors[tables.HAS_TOUCHDOWN] and flight["airborne"]:
        sink_rate_ft_s = sensors[tables.TOUCHDOWN_SINK_RATE]
        if state[STAGE] != tables.LAND or sink_rate_ft_s > 2 * tables.MAX_SINK_RATE_FT_S:
            return tables.CRASHED
        is_first_touchdown = not flight["touched_down"]
        flight["touched_down"] = True
        flight["sink_ft_s"] = max(flight["sink_ft_s"], sink_rate_ft_s)
        if is_first_touchdown and not is_over_runway:
            return tables.MISSED_RUNWAY
        if sink_rate_ft_s > tables.MAX_SINK_RATE_FT_S:
            return tables.HARD_LANDING
        if sensors[tables.TOUCHDOWN_BANK] > tables.MAX_BANK_DEG:
            return tables.BANKED
    wing_tip_contact_height_ft = 17 * abs(math.sin(math.radians(state[ROLL]))) - 1
    is_overturned = height_ft < 10 and max(abs(state[ROLL]), abs(state[PITCH])) > 45
    if height_ft < max(_BELLY_CONTACT_HEIGHT_FT, wing_tip_contact_height_ft) or is_overturned:
        return tables.CRASHED
    if sensors[tables.ON_WHEELS] and not is_over_runway:
        return tables.RAN_OFF
    if (
        flight["touched_down"]
        and sensors[tables.ON_WHEELS]
        and _compute_ground_speed_ft_s(state) <= tables.STOPPED_SPEED_FT_S
    ):
        return tables.LANDED
    is_in_area = (
        tables.AREA_X_FT[0] <= x_ft <= tables.AREA_X_FT[1] and tables.AREA_Y_FT[0] <= y_ft <= tables.AREA_Y_FT[1]
    )
    return tables.FLYING if is_in_area and height_ft <= tables.CEILING_FT else tables.LOST


@jit_inline
def _update_flight(sensors: np.ndarray, state: np.ndarray, flight: np.void, ground_controls: np.ndarray) -> int:
    """Update `state`, `flight` and `ground_controls` from the sensors after a step, and return the outcome."""
    flight["steps"] += 1
    for value in sensors:
        if not math.isfinite(value):
            return tables.DIVERGED
    _convert_sensors(sensors, state)
    if _is_stage_complete(state):
        state[STAGE] += 1
    _write_goal_errors(state)
    outcome = _compute_outcome(sensors, state, flight)
    _write_ground_controls(sensors, state, flight, ground_controls)
    return outcome


@jit_inline
def _compute_reward(state: np.ndarray, flight: np.void, outcome: int, reward_weights: np.ndarray) -> float:
    """Return the step's reward, and update the progress and the return in `flight`."""
    landing_reward = reward_weights[0]
    failure_penalty = reward_weights[1]
    error_penalty = reward_weights[2]
    progress = _compute_progress(state)
    height_error = min(abs(state[HEIGHT_ERROR]) / _MAX_PENALIZED_HEIGHT_ERROR_FT, 1.0)
    track_error = min(abs(state[TRACK_ERROR]) / _MAX_PENALIZED_TRACK_ERROR_DEG, 1.0)
    reward = progress - flight["progress"] - error_penalty * (height_error + track_error)
    if outcome != tables.FLYING:
        reward += landing_reward if outcome == tables.LANDED else -failure_penalty
    flight["progress"] = progress
    flight["total_reward"] += reward
    return float(reward)


@jit_inline
def _write_observation(state: np.ndarray, scaling: np.ndarray, out: np.ndarray) -> None:
    for column in range(tables.OBSERVATION_SIZE):
        normalized = (state[column] - scaling[tables.OFFSET_ROW, column]) / scaling[tables.SCALE_ROW, column]
        out[column] = min(max(normalized, scaling[tables.LOW_ROW, column]), scaling[tables.HIGH_ROW, column])


@jit_kernel
def sample_flight_seed(rng_states: np.ndarray, env_index: int) -> np.uint64:
    """Sample the seed of a sub-environment's next flight.

    Args:
        rng_states: The generator states, `[num_envs]`. Element `env_index` is advanced.
        env_index: The index of the sub-environment.

    Returns:
        64 random bits.
    """
    return sample_bits(rng_states, env_index)


@jit_kernel
def init_flight(
    env_index: int, sensors: np.ndarray, aircraft: np.ndarray, flights: np.ndarray, ground_controls: np.ndarray
) -> None:
    """Write one sub-environment's initial state from the sensors of a new simulator.

    Args:
        env_index: The index of the sub-environment.
        sensors: The simulators' sensor values, `[num_envs, SENSOR_COUNT]`.
        aircraft: The output for the aircraft states, `[num_envs, 15]`.
        flights: The `FLIGHT_DTYPE` records, `[num_envs]`. The initial progress is written.
        ground_controls: The output for the first step's ground controls, `[num_envs, GROUND_CONTROL_COUNT]`.
    """
    state = aircraft[env_index]
    _convert_sensors(sensors[env_index], state)
    state[STAGE] = tables.TAKE_OFF
    _write_goal_errors(state)
    flights[env_index]["progress"] = _compute_progress(state)
    _write_ground_controls(sensors[env_index], state, flights[env_index], ground_controls[env_index])


@jit_kernel
def replay_step(
    env_index: int, sensors: np.ndarray, aircraft: np.ndarray, flights: np.ndarray, ground_controls: np.ndarray
) -> None:
    """Run the part of `finish_step` on which the simulator's next step depends.

    Args:
        env_index: The index of the sub-environment.
        sensors: The simulators' sensor values, `[num_envs, SENSOR_COUNT]`.
        aircraft: The aircraft states, `[num_envs, 15]`, updated in place.
        flights: The `FLIGHT_DTYPE` records, `[num_envs]`, updated in place.
        ground_controls: The output for the next step's ground controls, `[num_envs, GROUND_CONTROL_COUNT]`.
    """
    _update_flight(sensors[env_index], aircraft[env_index], flights[env_index], ground_controls[env_index])


@jit_kernel
def write_observations(aircraft: np.ndarray, agent_ids: np.ndarray, scaling: np.ndarray, out: np.ndarray) -> None:
    """Normalize and clip the aircraft states. The observations of inactive sub-environments are zero.

    Args:
        aircraft: The aircraft states, `[num_envs, 15]`.
        agent_ids: 0 for an active sub-environment, else -1, `[num_envs, 1]`.
        scaling: Scales, offsets, lower bounds and upper bounds, `[4, 15]`.
        out: The output, `[num_envs, 1, 15]`.
    """
    out[:] = 0
    for env_index in range(len(aircraft)):
        if agent_ids[env_index, 0] >= 0:
            _write_observation(aircraft[env_index], scaling, out[env_index, 0])


@jit_kernel
def update_goal_errors(aircraft: np.ndarray) -> None:
    """Recompute the height and track errors from the other columns.

    Args:
        aircraft: Aircraft states, `[n, 15]`, updated in place.
    """
    for state in aircraft:
        _write_goal_errors(state)


@jit_kernel
def finish_step(
    max_steps: int,
    reward_weights: np.ndarray,
    scaling: np.ndarray,
    sensors: np.ndarray,
    ground_controls: np.ndarray,
    agent_ids: np.ndarray,
    aircraft: np.ndarray,
    flights: np.ndarray,
    history: np.ndarray,
    actions: np.ndarray,
    *step_arrays: np.ndarray,
) -> bool:
    """Update the state and write the results of the step that the simulators have just run.

    Args:
        max_steps: The number of steps after which an episode is truncated.
        reward_weights: The landing reward, the failure penalty and the error penalty, `[3]`.
        scaling: Scales, offsets, lower bounds and upper bounds, `[4, 15]`.
        sensors: The simulators' sensor values, `[num_envs, SENSOR_COUNT]`.
        ground_controls: The output for the next step's ground controls, `[num_envs, GROUND_CONTROL_COUNT]`.
        agent_ids: 0 for an active sub-environment, `[num_envs, 1]`. It becomes -1 when the episode ends.
        aircraft: The aircraft states, `[num_envs, 15]`, updated in place.
        flights: The `FLIGHT_DTYPE` records, `[num_envs]`, updated in place.
        history: The packed actions, `[num_envs, capacity]`, to which `actions` are appended.
        actions: The actions of this step, `[num_envs, 1, 4]`.
        *step_arrays: The outputs, in the order of `StepArrays`.

    Returns:
        Whether any episode ended.
    """
    observations, rewards, terminated, truncated, final_rows, outcomes, episode_done, episode_metrics = step_arrays
    has_finished_episode = False
    for env_index in range(len(aircraft)):
        observations[env_index] = 0
        if agent_ids[env_index, 0] < 0:
            continue
        state = aircraft[env_index]
        flight = flights[env_index]
        action = actions[env_index, 0]
        history[env_index, flight["steps"]] = action[0] | action[1] << 4 | action[2] << 8 | action[3] << 12
        outcome = _update_flight(sensors[env_index], state, flight, ground_controls[env_index])
        rewards[env_index, 0] = _compute_reward(state, flight, outcome, reward_weights)
        if outcome == tables.FLYING and flight["steps"] < max_steps:
            _write_observation(state, scaling, observations[env_index, 0])
            continue
        _write_observation(state, scaling, final_rows[env_index, 0])
        terminated[env_index, 0] = outcome != tables.FLYING
        truncated[env_index, 0] = outcome == tables.FLYING
        outcomes[env_index, 0] = tables.TIMEOUT if outcome == tables.FLYING else outcome
        metrics = episode_metrics[env_index]
        metrics[0] = flight["total_reward"]
        metrics[1] = outcome == tables.LANDED
        metrics[2] = state[STAGE]
        metrics[3] = flight["sink_ft_s"] if flight["touched_down"] else np.nan
        metrics[4] = flight["steps"] * tables.STEP_S
        agent_ids[env_index, 0] = -1
        episode_done[env_index] = True
        has_finished_episode = True
    return has_finished_episode


def unpack_actions(history: np.ndarray) -> np.ndarray:
    """Decode an action history.

    Args:
        history: uint16 values of any shape, each with four bits for each control.

    Returns:
        The actions, `[*history.shape, 4]`.
    """
    return history[..., None] >> np.array([0, 4, 8, 12], np.uint16) & 15
