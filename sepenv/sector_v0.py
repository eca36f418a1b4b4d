"""Aircraft separation: keep every aircraft 3 NM from all others until it exits the sector, by speed alone.

Traffic
    30 aircraft, `aircraft_0` onwards in order of entry, fly great-circle routes at FL250. One enters on
    each route at step 0; later entries on a route are 20, 25 or 30 steps apart. A step is 12 s. When the sector
    is empty, the clock skips to the next entry.
    `reset(options={"arrivals": [[route, step], ...]})` sets the entries. A batch also takes one such list for each
    sub-environment.

Actions
    0 slows toward 156 kt CAS, 1 holds speed, 2 speeds up toward 346 kt CAS, at 0.5 m/s² of true airspeed.
    An aircraft enters at 251 kt CAS.

Observation
    44 float32, described by `batch_env().features`. The ownship's distance to exit, speed, route and
    acceleration; then five intruders, nearest first, each with the same four, its distance to the ownship,
    the ownship's and its own distance to their crossing, and a flag that the row is filled.
    Intruders are the next aircraft ahead and behind on the same path, those whose remaining path crosses
    the ownship's, and any within 10 NM. Distances to a crossing are negative once it is passed. On the same
    path the crossing is where the leader is, so the leader's distance is 0 and the follower's is the gap.

Reward
    With d the closest approach to any aircraft during the step: -1 if d < 3 NM, -0.1 + 0.005 d if d < 10 NM;
    and -0.001 for any action other than 1.

Termination
    The last info has `outcome`: `conflict` if d < 3 NM, `exited` within 5 NM of the exit, or `timeout`
    (a truncation) after `max_cycles` steps, if that is set.

Every constant is a keyword argument: see `sepenv.config.SectorSettings`. `scenario` is `A`, `B`, `cross`,
`ladder`, `merge`, `joliet`, `random`, or the path of a YAML, GeoJSON or BlueSky `.scn` file.
"""

from typing import Any

from pettingzoo import AECEnv

from cavok.wrappers.aec import AECWrapper, FastOrderEnforcingWrapper
from cavok.wrappers.parallel import ParallelWrapper
from sepenv.batch import Aircraft, SectorBatch

__all__ = ["batch_env", "env", "parallel_env", "raw_env"]


class SectorEnv(ParallelWrapper):
    """The sector as a PettingZoo `ParallelEnv`."""

    batch: SectorBatch

    def aircraft(self) -> dict[str, Aircraft]:
        """Return each active agent's `route`, `flown_nm`, `cas_kt`, `tas_kt`, `lat` and `lon`, by its name."""
        return self.batch.aircraft()


def batch_env(num_envs: int = 256, **settings: Any) -> SectorBatch:
    """Create a batch of sectors that step together on arrays.

    Args:
        num_envs: The number of sub-environments.
        **settings: The fields of `SectorSettings`, and `threads`, `restart` and `reuse_buffers`.

    Returns:
        The batch environment.

    Raises:
        CavokError: If a setting is unknown or invalid.
    """
    return SectorBatch(num_envs, **settings)


def parallel_env(**settings: Any) -> SectorEnv:
    """Create one sector with PettingZoo's parallel API.

    Args:
        **settings: The fields of `SectorSettings`, and `render_mode`.

    Returns:
        The parallel environment.

    Raises:
        CavokError: If a setting is unknown or invalid.
    """
    return SectorEnv(SectorBatch, **settings)


def raw_env(**settings: Any) -> AECWrapper:
    """Create one sector with PettingZoo's AEC API, without checks of the call order.

    Args:
        **settings: The fields of `SectorSettings`, and `render_mode`.

    Returns:
        The AEC environment.

    Raises:
        CavokError: If a setting is unknown or invalid.
    """
    return AECWrapper(parallel_env(**settings))


def env(**settings: Any) -> AECEnv:
    """Create one sector with PettingZoo's AEC API.

    Args:
        **settings: The fields of `SectorSettings`, and `render_mode`.

    Returns:
        The AEC environment, wrapped to enforce the call order.

    Raises:
        CavokError: If a setting is unknown or invalid.
    """
    return FastOrderEnforcingWrapper(raw_env(**settings))
