"""BlueSky as free flight's flight model. The kernel still computes the scores, routes and observations."""

import numpy as np

from sepenv.bluesky_process import BatchTraffic
from sepenv.free_flight.dynamics.motion import ALTITUDE_M, KT_PER_M_S, MAX_CAS_CHANGE_KT, MAX_HEADING_CHANGE_DEG
from sepenv.free_flight.tables import HEADING, LAT, LON, STEP_S, TAS

_STATE_FIELDS = ("lat", "lon", "heading_deg", "tas_m_s")
"""The fields of an aircraft's record, in the order of a track's columns."""


class BlueSkyBackend:
    """Fly a batch's aircraft as the competition does: A320s with BlueSky's OpenAP model, in steps of one second.

    Raises:
        MissingExtraError: If BlueSky is not installed.
    """

    def __init__(self) -> None:
        self._traffic = BatchTraffic("openap", dt_s=1.0)

    def fly_aircraft(
        self, agent_ids: np.ndarray, aircraft: np.ndarray, commands: np.ndarray, tracks: np.ndarray
    ) -> None:
        """Compute the tracks of all active aircraft for one step, without changing their records.

        Args:
            agent_ids: `StateArrays.agent_ids`.
            aircraft: `StateArrays.aircraft`.
            commands: float64 `[envs, slots, 2]`, within [-1, 1].
            tracks: float64 `[envs, slots, STEP_S + 1, 4]`, which holds the previous step's and receives the result.
        """
        states = np.column_stack([aircraft[name].ravel() for name in _STATE_FIELDS])
        flat_tracks = tracks.reshape(len(states), STEP_S + 1, -1)
        active_slots = np.flatnonzero(agent_ids >= 0)
        # An aircraft that is not where its last track ended is new, or was restored from a snapshot.
        changed_slots = active_slots[(states != flat_tracks[:, -1]).any(1)[active_slots]]
        with self._traffic.acquire(active_slots, changed_slots) as (bluesky, missing_slots):
            traffic = bluesky.traf
            if len(missing_slots):
                lat, lon, heading_deg, tas_m_s = states[missing_slots].T.copy()
                cas_m_s = bluesky.tools.aero.vtas2cas(tas_m_s, ALTITUDE_M)
                traffic.cre([f"C{slot}" for slot in missing_slots], "A320", lat, lon, heading_deg, ALTITUDE_M, cas_m_s)
            flat_slots = self._traffic.flat_slots
            if not len(flat_slots):
                return
            heading_commands, speed_commands = commands.reshape(-1, 2)[flat_slots].T
            traffic_indices = np.arange(len(flat_slots))
            traffic.ap.selhdgcmd(traffic_indices, (traffic.hdg + MAX_HEADING_CHANGE_DEG * heading_commands) % 360)
            target_cas_kt = KT_PER_M_S * traffic.cas + MAX_CAS_CHANGE_KT * speed_commands
            traffic.ap.selspdcmd(traffic_indices, target_cas_kt * bluesky.tools.aero.kts)
            new_tracks = np.empty((len(flat_slots), STEP_S + 1, len(_STATE_FIELDS)))
            new_tracks[:, 0] = states[flat_slots]
            for second in range(1, STEP_S + 1):
                bluesky.sim.step()
                new_tracks[:, second, [LAT, LON, HEADING, TAS]] = np.column_stack(
                    [traffic.lat, traffic.lon, traffic.hdg, traffic.tas]
                )
        # BlueSky wraps longitudes at 180°, and a scenario that crosses the antimeridian does not.
        new_tracks[..., LON] += 360 * np.rint((new_tracks[:, :1, LON] - new_tracks[..., LON]) / 360)
        flat_tracks[flat_slots] = new_tracks
