"""Free flight: steer every aircraft to its own goal, 5 NM from all others and clear of restricted areas.

This is the multi-agent task of the BlueSky-Gym AI4REAL-NET competition.

Traffic
    10 aircraft, `aircraft_0` onwards, start together at one altitude in a random convex sector with five restricted
    areas. Each goal is 100 to 170 km away. A step is 10 s, and the flight model is BlueSky's A320.
    With a scenario set, `reset(seed)` starts its first scenario, `reset()` the next one, and
    `reset(options={"scenario": k})` scenario k.

Actions
    With `action_type="continuous"`, two numbers that are clipped to [-1, 1]: a turn of up to 45°, which the turn rate
    limits to about 17° a step, and a change of calibrated airspeed of up to 6.7 kt.
    With `action_type="discrete"`, 0 to 15 turn toward a candidate heading and speed up, and 16 to 31 turn and slow
    down. The candidates are the route, the present heading, and 5° to 120° to either side of the route.
    The route is the shortest path to the goal around the restricted areas.

Observation
    184 float32, described by `batch_env().features`: the ownship and its route; for each candidate heading, the time
    to an edge and the predicted miss distances from traffic; and the three most threatening aircraft.
    `observation="competition"` selects the competition's 124 numbers.

Reward
    -0.01 for each step of delay, relative to following the route at full speed; -0.0005 for a step that ends 5° or
    more off the route; -1 for each violation and -0.01 for each second of it; and up to -0.03 each for a step within
    1 NM of an intrusion and within 0.5 NM of an edge.
    `reward="competition"` selects the competition's.

Termination
    A flight terminates within 5 km of its goal, and is truncated after 3,000 s. A violation does not end it. The last
    info has the competition's nine metrics, `clean`, and `outcome`: `violation` if the flight came within 5 NM of
    another, entered a restricted area or left the sector, and otherwise `arrived` or `timeout`.

The settings are keyword arguments: see `sepenv.free_flight.config.FreeFlightSettings`. `scenario` is `random`, or the
path of a scenario set in JSON, YAML or GeoJSON.
"""

from typing import Any

from pettingzoo import AECEnv

from cavok.wrappers.aec import AECWrapper, FastOrderEnforcingWrapper
from cavok.wrappers.parallel import ParallelWrapper
from sepenv.free_flight.batch import Aircraft, FreeFlightBatch

__all__ = ["batch_env", "env", "parallel_env", "raw_env"]


class FreeFlightEnv(ParallelWrapper):
    """Free flight as a PettingZoo `ParallelEnv`."""

    batch: FreeFlightBatch

    def aircraft(self) -> dict[str, Aircraft]:
        """Return each active agent's `lat`, `lon`, `heading_deg`, `tas_kt` and `goal`, by its name."""
        return self.batch.aircraft()


def batch_env(num_envs: int = 256, **settings: Any) -> FreeFlightBatch:
    """Create a batch of free-flight sectors that step together on arrays.

    Args:
        num_envs: The number of sub-environments.
        **settings: The fields of `FreeFlightSettings`, and `threads`, `restart` and `reuse_buffers`.

    Returns:
        The batch environment.

    Raises:
        CavokError: If a setting is unknown or invalid.
    """
    return FreeFlightBatch(num_envs, **settings)


def parallel_env(**settings: Any) -> FreeFlightEnv:
    """Create one free-flight sector with PettingZoo's parallel API.

    Args:
        **settings: The fields of `FreeFlightSettings`, and `render_mode`.

    Returns:
        The parallel environment.

    Raises:
        CavokError: If a setting is unknown or invalid.
    """
    return FreeFlightEnv(FreeFlightBatch, **settings)


def raw_env(**settings: Any) -> AECWrapper:
    """Create one free-flight sector with PettingZoo's AEC API, without checks of the call order.

    Args:
        **settings: The fields of `FreeFlightSettings`, and `render_mode`.

    Returns:
        The AEC environment.

    Raises:
        CavokError: If a setting is unknown or invalid.
    """
    return AECWrapper(parallel_env(**settings))


def env(**settings: Any) -> AECEnv:
    """Create one free-flight sector with PettingZoo's AEC API.

    Args:
        **settings: The fields of `FreeFlightSettings`, and `render_mode`.

    Returns:
        The AEC environment, wrapped to enforce the call order.

    Raises:
        CavokError: If a setting is unknown or invalid.
    """
    return FastOrderEnforcingWrapper(raw_env(**settings))
