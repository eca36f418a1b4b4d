"""Learning to fly: take off in a Cessna 172, fly a circuit, and land on the same runway.

Circuit
    x is east and y north of the south end of a runway of 6,000 by 150 ft. The one agent, `pilot_0`, starts at
    y = 100 facing north and acts four times a second. The stage advances automatically:
    1 take off, to 1,950 ft; 2 fly level at 2,000 ft, to y = 32,000; 3 turn right to 030°, to y = 42,000;
    4 turn left, until the track is 150° to 215°; 5 line up, within 200 ft and 8° (or to y = 20,000);
    6 descend on a 4° path aimed at y = 4,800, to 100 ft; 7 land southward and roll out.

Actions
    MultiDiscrete [10, 5, 5, 3]. Elevator -0.5, -0.35, -0.25, -0.15, -0.075, 0, 0.075, 0.15, 0.25, 0.35
    (positive lowers the nose); ailerons -0.6, -0.15, 0, 0.15, 0.6 (positive rolls right); throttle 0, 0.35,
    0.55, 0.75, 1; flaps 0°, 10°, 20°. Steering on the ground and braking after touchdown are automatic.

Observation
    15 float32, described by `batch_env().features`: height, climb rate, airspeed, pitch, roll, heading, roll
    rate, pitch rate, x, y, east speed, north speed, stage, and the errors in height and in ground track against
    the stage's goals. Heading runs from -90° to 270°. An error is actual minus target.

Reward
    The increase in progress, which runs from 0 to 7 through the stages; minus 0.001 for each goal error, in
    proportion up to 200 ft and 30°; and at the end 10 for `landed` or -10 for any outcome but `timeout`.

Episode end
    The final info has `outcome`. `landed`: every touchdown at no more than 10 ft/s and 10° of bank, and slowed
    to 10 ft/s on the runway. Otherwise `hard_landing`, `banked`, `missed_runway`, `ran_off` (rolled off the
    runway), `crashed` (touchdown before stage 7, at over 20 ft/s, or not on wheels), `lost` (30,000 ft to a
    side, y outside -10,000 to 70,000, or above 8,000 ft), `diverged` (a state that is not finite), or
    `timeout` (a truncation) after `time_limit_s` or `max_cycles`.

See `flight_env.config.FlightSettings` for the keyword arguments. `scenario` is `calm`, `light`, `moderate`
(the default), `strong`, or the path of a YAML file. `reset` needs the `[flight]` extra.
"""

from typing import Any

from pettingzoo import AECEnv

from cavok.wrappers.aec import AECWrapper, FastOrderEnforcingWrapper
from cavok.wrappers.parallel import ParallelWrapper
from cavok.wrappers.single_agent import SingleAgentWrapper
from flight_env.batch import FlightBatch

__all__ = ["batch_env", "env", "parallel_env", "raw_env", "single_env"]


def batch_env(num_envs: int = 16, **settings: Any) -> FlightBatch:
    """Create the batched environment.

    Args:
        num_envs: The number of sub-environments.
        **settings: The options of `BatchEnv` and the fields of `FlightSettings`.

    Returns:
        A batch with observations `[num_envs, 1, 15]` and actions `[num_envs, 1, 4]`.
    """
    return FlightBatch(num_envs, **settings)


def single_env(**settings: Any) -> SingleAgentWrapper:
    """Create the Gymnasium environment, which is registered as `flight_env/flight-v0`.

    Args:
        **settings: `render_mode` and the fields of `FlightSettings`.

    Returns:
        A single-agent environment.
    """
    return SingleAgentWrapper(FlightBatch, **settings)


def parallel_env(**settings: Any) -> ParallelWrapper:
    """Create the environment with PettingZoo's parallel API.

    Args:
        **settings: `render_mode` and the fields of `FlightSettings`.

    Returns:
        An environment with the one agent `pilot_0`.
    """
    return ParallelWrapper(FlightBatch, **settings)


def raw_env(**settings: Any) -> AECWrapper:
    """Create the environment with PettingZoo's AEC API.

    Args:
        **settings: `render_mode` and the fields of `FlightSettings`.

    Returns:
        An environment that does not check the order of calls.
    """
    return AECWrapper(parallel_env(**settings))


def env(**settings: Any) -> AECEnv:
    """Create the environment with PettingZoo's AEC API.

    Args:
        **settings: `render_mode` and the fields of `FlightSettings`.

    Returns:
        `raw_env` in a wrapper that checks the order of calls.
    """
    return FastOrderEnforcingWrapper(raw_env(**settings))
