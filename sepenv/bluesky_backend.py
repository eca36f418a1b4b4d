"""BlueSky as the sector's flight model. The kernel still computes entries, rewards and observations.

If another batch has used the simulator since its last step, a batch recreates its aircraft from saved poses.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from cavok.jit.decorators import jit_kernel
from sepenv.bluesky_process import BatchTraffic
from sepenv.config import SectorSettings
from sepenv.dynamics.motion import compute_min_squared_norm, compute_positions
from sepenv.geometry.airspace import Airspace
from sepenv.geometry.atmosphere import M_S_PER_KT, METERS_PER_FT, convert_tas_to_cas
from sepenv.geometry.conditions import MIN_VERTICAL_SEPARATION_FT
from sepenv.geometry.sphere import compute_tracks_deg, convert_to_lat_lon, convert_to_unit_vectors
from sepenv.tables import ACCELERATE, DECELERATE

_STEERING_LOOKAHEAD_NM = 4.0
_TANGENT_STEP_NM = 0.01


@jit_kernel
def _update_closest_approaches(
    start_positions: np.ndarray,
    end_positions: np.ndarray,
    env_indices: np.ndarray,
    altitudes_ft: np.ndarray,
    closest_nm: np.ndarray,
) -> None:
    """Lower `closest_nm` for each pair in one sub-environment, assuming straight motion. `env_indices` is sorted."""
    for first in range(len(env_indices)):
        for second in range(first + 1, len(env_indices)):
            if env_indices[second] != env_indices[first]:
                break
            if abs(altitudes_ft[first] - altitudes_ft[second]) >= MIN_VERTICAL_SEPARATION_FT:
                continue
            start_offset = (
                start_positions[first, 0] - start_positions[second, 0],
                start_positions[first, 1] - start_positions[second, 1],
                start_positions[first, 2] - start_positions[second, 2],
            )
            end_offset = (
                end_positions[first, 0] - end_positions[second, 0],
                end_positions[first, 1] - end_positions[second, 1],
                end_positions[first, 2] - end_positions[second, 2],
            )
            distance_nm = math.sqrt(compute_min_squared_norm(start_offset, end_offset))
            closest_nm[first] = min(closest_nm[first], distance_nm)
            closest_nm[second] = min(closest_nm[second], distance_nm)


class BlueSkyBackend:
    """Simulate a batch's aircraft as A320s with BlueSky's legacy performance model, steered along their routes.

    Args:
        settings: The sector's settings.
        params: The kernel parameters, `[1]`.
        airspace: The airspace of all sub-environments.
        aircraft: The batch's aircraft records `[envs, slots]`, of which only the shape and dtype are used.

    Raises:
        MissingExtraError: If BlueSky is not installed.
    """

    def __init__(self, settings: SectorSettings, params: np.ndarray, airspace: Airspace, aircraft: np.ndarray) -> None:
        self._settings = settings
        self._conditions = settings.get_conditions()
        self._params = params
        self._airspace = airspace
        self._substep_count = math.ceil(settings.step_s / settings.bluesky_dt_s)
        self._traffic = BatchTraffic("legacy", settings.step_s / self._substep_count)
        self._previous_records = np.zeros_like(aircraft).ravel()
        self._poses = np.zeros((aircraft.size, 3))
        """Each slot's latitude, longitude and heading in degrees."""

    def move_aircraft(self, agent_ids: np.ndarray, aircraft: np.ndarray, actions: np.ndarray) -> None:
        """Advance the active aircraft by one step, and set their closest approaches.

        Args:
            agent_ids: The agent in each slot, or -1 for an empty slot, `[envs, slots]`.
            aircraft: The aircraft records `[envs, slots]`, which are updated in place.
            actions: The actions, `[envs, slots]`.
        """
        settings = self._settings
        records = aircraft.reshape(-1)
        records["closest_nm"] = np.inf
        active_slots = np.flatnonzero(agent_ids >= 0)
        changed_slots = self._update_changed_poses(active_slots, records)
        with (
            self._traffic.acquire(active_slots, changed_slots) as (bluesky, missing_slots),
            self._apply_wind(bluesky.traf.wind),
        ):
            traffic = bluesky.traf
            self._create_aircraft(traffic, missing_slots, records)
            flat_slots = self._traffic.flat_slots
            if not len(flat_slots):
                return
            traffic_indices = np.arange(len(flat_slots))
            active_actions = actions.reshape(-1)[flat_slots]
            target_speeds_m_s = np.select(
                [active_actions == DECELERATE, active_actions == ACCELERATE],
                [self._conditions.min_cas_kt * M_S_PER_KT, self._conditions.max_cas_kt * M_S_PER_KT],
                traffic.cas,
            )
            traffic.ap.selspdcmd(traffic_indices, target_speeds_m_s)
            routes = records["route"][flat_slots]
            flown_nm = records["flown_nm"][flat_slots]
            slot_order = np.argsort(flat_slots)
            env_indices = flat_slots[slot_order] // agent_ids.shape[1]
            route_records = self._airspace.routes[routes]
            altitudes_ft = route_records["altitude_ft"][slot_order]
            closest_nm = np.full(len(flat_slots), np.inf)
            positions = self._read_positions(traffic)
            for _ in range(self._substep_count):
                # The autopilot corrects its heading for the wind. BlueSky's HDG command would set the heading instead.
                traffic.ap.trk[:] = self._compute_tracks(positions, routes, flown_nm)
                bluesky.sim.step()
                previous_positions = positions
                positions = self._read_positions(traffic)
                _update_closest_approaches(
                    previous_positions[slot_order], positions[slot_order], env_indices, altitudes_ft, closest_nm
                )
                flown_nm = self._project_onto_routes(positions, routes, flown_nm)
            self._poses[flat_slots] = np.column_stack([traffic.lat, traffic.lon, traffic.hdg])
            tas_kt = np.clip(traffic.tas / M_S_PER_KT, route_records["min_kt"], route_records["max_kt"])
        speed_changes_kt = tas_kt - records["tas_kt"][flat_slots]
        records["acceleration_kt_s"][flat_slots] = np.round(speed_changes_kt / settings.step_s, 7)
        records["flown_nm"][flat_slots] = flown_nm
        records["tas_kt"][flat_slots] = tas_kt
        records["closest_nm"][flat_slots[slot_order]] = np.where(closest_nm < settings.warning_nm, closest_nm, np.inf)
        self._previous_records = records.copy()

    def _update_changed_poses(self, active_slots: np.ndarray, records: np.ndarray) -> np.ndarray:
        """Put the aircraft whose records have changed on their routes, and return their flat indices."""
        # A record that has changed since the last step belongs to a new aircraft, or was restored from a snapshot.
        fields = ["route", "flown_nm", "tas_kt"]
        changed_slots: np.ndarray = active_slots[
            records[fields][active_slots] != self._previous_records[fields][active_slots]
        ]
        routes = records["route"][changed_slots]
        flown_nm = records["flown_nm"][changed_slots]
        positions = self._compute_route_positions(routes, flown_nm)
        headings = self._compute_tracks(positions, routes, flown_nm)
        self._poses[changed_slots] = np.column_stack([convert_to_lat_lon(positions), headings])
        return changed_slots

    @contextmanager
    def _apply_wind(self, wind_field: Any) -> Iterator[None]:
        """Give BlueSky the scenario's wind within the context. Other batches share the simulator."""
        profiles = defaultdict(list)
        for report in self._conditions.wind:
            row = (report.altitude_ft * METERS_PER_FT, report.from_deg, report.speed_kt * M_S_PER_KT)
            profiles[report.lat, report.lon].append(row)
        for (lat, lon), profile in profiles.items():
            altitudes_m, directions_deg, speeds_m_s = np.array(sorted(profile)).T
            wind_field.addpoint(lat, lon, directions_deg, speeds_m_s, altitudes_m)
        try:
            yield
        finally:
            wind_field.clear()

    def _create_aircraft(self, traffic: Any, flat_slots: np.ndarray, records: np.ndarray) -> None:
        for slot in flat_slots.tolist():
            altitude_ft = self._conditions.get_altitude_ft(records["route"][slot])
            cas_m_s = convert_tas_to_cas(records["tas_kt"][slot], altitude_ft) * M_S_PER_KT
            traffic.cre(f"C{slot}", "A320", *self._poses[slot].tolist(), altitude_ft * METERS_PER_FT, cas_m_s)

    def _read_positions(self, traffic: Any) -> np.ndarray:
        unit_vectors = convert_to_unit_vectors(np.column_stack([traffic.lat, traffic.lon]))
        positions: np.ndarray = unit_vectors * self._params["radius_nm"][0]
        return positions

    def _compute_route_positions(self, routes: np.ndarray, flown_nm: np.ndarray) -> np.ndarray:
        return compute_positions(self._params, self._airspace.routes, self._airspace.legs, routes, flown_nm)

    def _project_onto_routes(self, positions: np.ndarray, routes: np.ndarray, flown_nm: np.ndarray) -> np.ndarray:
        """Return `flown_nm` plus the progress of `positions` along each route's tangent there, if it is positive."""
        route_positions = self._compute_route_positions(routes, flown_nm)
        next_positions = self._compute_route_positions(routes, flown_nm + _TANGENT_STEP_NM)
        tangents = (next_positions - route_positions) / _TANGENT_STEP_NM
        projected_nm: np.ndarray = flown_nm + np.maximum(((positions - route_positions) * tangents).sum(1), 0)
        return projected_nm

    def _compute_tracks(self, positions: np.ndarray, routes: np.ndarray, flown_nm: np.ndarray) -> np.ndarray:
        """Return the bearings in degrees from `positions` to the points `_STEERING_LOOKAHEAD_NM` along the routes."""
        offsets = self._compute_route_positions(routes, flown_nm + _STEERING_LOOKAHEAD_NM) - positions
        return compute_tracks_deg(positions / self._params["radius_nm"][0], offsets)
