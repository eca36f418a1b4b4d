"""The aircraft of one sub-environment at one step, from which its records, factors and scene are built."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cavok.env.features import Factors, Feature, Features
from cavok.errors import CavokError
from sepenv import features
from sepenv.dynamics import observation
from sepenv.dynamics.motion import compute_positions
from sepenv.geometry.airspace import Airspace, get_junction_distances

POSITION_RADIUS_NM = 2.0
SPEED_RADIUS_KT = 10.0
_JUNCTION_MARGIN_NM = 1e-3
_FACTOR_WORDING = {"position": ("further back", "further along"), "speed": ("slower", "faster")}


@dataclass(frozen=True)
class OwnshipView:
    """One aircraft's observation, and the tracks that it describes.

    Attributes:
        ownship_index: The aircraft's track index.
        observation: Its observation, `[features]`.
        intruder_indices: The track index in each filled intruder row.
    """

    ownship_index: int
    observation: np.ndarray
    intruder_indices: np.ndarray

    @cached_property
    def _readings_and_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return features.compute_extended_readings_and_rows(self.observation[None])

    @property
    def readings(self) -> list[float]:
        """The extended readings of the observation."""
        readings: list[float] = self._readings_and_rows[0][0].tolist()
        return readings

    @cached_property
    def rows_by_group(self) -> dict[str, int]:
        """The intruder row that each group of features or readings describes. Groups without one are absent."""
        rows_by_group = {features.get_intruder_group(row): row for row in range(len(self.intruder_indices))}
        reading_rows = self._readings_and_rows[1][0].tolist()
        for group, row in zip((*features.INTRUDER_READING_GROUPS, *features.ORDER_GROUPS), reading_rows, strict=True):
            if row >= 0:
                rows_by_group[group] = row
        return rows_by_group

    def get_crossing_distances(self, row: int) -> tuple[float, float]:
        """Read the distances to the crossing with one intruder.

        Args:
            row: The intruder row.

        Returns:
            The ownship's and the intruder's distance in NM.
        """
        offset = observation.OWNSHIP_SIZE + row * observation.INTRUDER_SIZE
        columns = [offset + observation.OWNSHIP_TO_CROSSING, offset + observation.INTRUDER_TO_CROSSING]
        ownship_nm, intruder_nm = (self.observation[columns] * observation.ALONG_SCALE_NM).tolist()
        return ownship_nm, intruder_nm


@dataclass(frozen=True)
class Traffic:
    """The active aircraft of one sub-environment. Later steps of the environment do not change it.

    Attributes:
        params: The kernel parameters, `[1]`.
        airspace: The sub-environment's airspace.
        tracks: `TRACK_DTYPE` records in slot order, `[n]`.
        agent_ids: Each track's agent ID, `[n]`.
        clock_s: The time since the start of the episode.
    """

    params: np.ndarray
    airspace: Airspace
    tracks: np.ndarray
    agent_ids: np.ndarray
    clock_s: float

    def get_track_index(self, slot: int) -> int:
        """Find an aircraft's track.

        Args:
            slot: An occupied slot.

        Returns:
            The index in `tracks`.
        """
        return int(np.searchsorted(self.tracks["slot"], slot))

    def compute_unit_vectors(self, route: np.ndarray | int, flown_nm: np.ndarray) -> np.ndarray:
        """Locate points on routes.

        Args:
            route: The route index of all points, or of each point `[n]`.
            flown_nm: The distances along the routes, `[n]`.

        Returns:
            Unit vectors from the center of the earth, `[n, 3]`.
        """
        route_indices = np.broadcast_to(route, flown_nm.shape).astype(np.int64)
        positions = compute_positions(
            self.params, self.airspace.routes, self.airspace.legs, route_indices, np.array(flown_nm, np.float64)
        )
        unit_vectors: np.ndarray = positions / self.params["radius_nm"][0]
        return unit_vectors

    def compute_view(self, ownship_index: int) -> OwnshipView:
        """Compute one aircraft's observation.

        Args:
            ownship_index: The aircraft's track index.

        Returns:
            The observation and its intruders.
        """
        observations, intruder_indices = observation.compute_perturbed_observations(
            self.params, self.airspace, self.tracks, ownship_index, np.empty(0, np.int64), np.empty((1, 0, 2))
        )
        return OwnshipView(ownship_index, observations[0], intruder_indices[intruder_indices >= 0])

    def build_factors(self, ownship_index: int, include_all_aircraft: bool) -> Factors:
        """Build the state variables behind one aircraft's observation.

        Args:
            ownship_index: The aircraft's track index.
            include_all_aircraft: Whether to include the aircraft that are not its intruders.

        Returns:
            The position and speed of the ownship, then of each intruder, then of the other aircraft.
        """
        track_indices = [ownship_index, *self.compute_view(ownship_index).intruder_indices.tolist()]
        if include_all_aircraft:
            track_indices += [index for index in range(len(self.tracks)) if index not in track_indices]
        perturbed_indices = np.array(track_indices)
        tracks = self.tracks[perturbed_indices]
        values = np.column_stack([tracks["flown_nm"], tracks["tas_kt"]]).ravel()
        speed_ranges = self.airspace.routes[["min_kt", "max_kt"]][tracks["route"]].tolist()
        ranges = np.hstack([[self._find_position_range(index) for index in track_indices], speed_ranges]).reshape(-1, 2)

        def compute_observations(samples: np.ndarray) -> np.ndarray:
            array = np.require(samples, np.float64, ["C", "W"])
            if array.ndim != 2 or array.shape[1] != len(values) or not np.isfinite(array).all():
                raise CavokError(
                    f"Factor values must be finite numbers of shape [n, {len(values)}]; their shape is {array.shape}."
                )
            pairs = array.reshape(len(array), len(perturbed_indices), 2)
            return observation.compute_perturbed_observations(
                self.params, self.airspace, self.tracks, ownship_index, perturbed_indices, pairs
            )[0]

        factor_table = Features(
            Feature(name, f"aircraft {agent_id}", unit)
            for agent_id in self.agent_ids[perturbed_indices]
            for name, unit in (("position", "NM"), ("speed", "kt"))
        )
        radius = np.tile([POSITION_RADIUS_NM, SPEED_RADIUS_KT], len(track_indices))
        low = np.minimum(ranges[:, 0], values)
        high = np.maximum(ranges[:, 1], values)
        return Factors(factor_table, values, low, high, radius, compute_observations, _FACTOR_WORDING)

    def _find_position_range(self, track_index: int) -> tuple[float, float]:
        """Return the valid range of `flown_nm`: in the sector, between the same junctions, and separated in trail."""
        route = int(self.tracks["route"][track_index])
        flown_nm = float(self.tracks["flown_nm"][track_index])
        neighbors_nm = self.tracks["flown_nm"][self.tracks["route"] == route].tolist()
        neighbors_nm.remove(flown_nm)
        low_nm = 0.0
        high_nm = float(self.airspace.routes["length_nm"][route] - self.params["exit_radius_nm"][0])
        for limits_nm, margin_nm in (
            (get_junction_distances(self.airspace, route), _JUNCTION_MARGIN_NM),
            (neighbors_nm, float(self.params["separation_nm"][0])),
        ):
            for limit_nm in limits_nm:
                if limit_nm < flown_nm:
                    low_nm = max(low_nm, limit_nm + margin_nm)
                else:
                    high_nm = min(high_nm, limit_nm - margin_nm)
        return low_nm, high_nm
