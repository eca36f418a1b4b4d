"""The names, units and bounds of both observations, and the `Observer` that computes either."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cavok.env.features import Feature, Features
from sepenv.free_flight.actions import CANDIDATE_NAMES
from sepenv.free_flight.dynamics import competition
from sepenv.free_flight.dynamics.edges import MAX_EDGE_CLEARANCE_NM
from sepenv.free_flight.dynamics.observation import (
    CANDIDATE_SIZE,
    FIRST_INTRUDER_COLUMN,
    INTRUDER_SIZE,
    MAX_INTRUDER_MISS_NM,
    MAX_MISS_NM,
    OWNSHIP_SIZE,
    ROUTED_WINDOW_COUNT,
    STRAIGHT_WINDOW_COUNT,
    TRAFFIC_RANGE_NM,
    Scaling,
    write_observations,
)
from sepenv.free_flight.dynamics.prediction import HORIZON_S, PASSAGE_RANGE_NM, SAMPLE_TIMES_S
from sepenv.free_flight.geometry.routes import MAX_PASSAGE_WIDTH_NM
from sepenv.free_flight.tables import CANDIDATE_COUNT, StateArrays
from sepenv.geometry.atmosphere import M_S_PER_KT

OWNSHIP_GROUP = "ownship"

type _Quantity = tuple[str, str, float, float, float, float]
"""A name, a unit, a scale, an offset, and the lower and upper bounds in that unit."""

_MAX_SLOTS_PER_CALL = 4096
_MAX_SPEED_KT = 330.0
_MAX_RANGE_NM = 10_000.0
_WINDOWS = [
    f"{start_s:.0f} to {end_s:.0f} s" for start_s, end_s in zip(SAMPLE_TIMES_S[::2], SAMPLE_TIMES_S[2::2], strict=False)
]

# The offsets make most columns zero when nothing is near.
_FLIGHT_QUANTITIES: tuple[_Quantity, ...] = (
    ("speed", "kt", 60.0, 320.0, 130.0, _MAX_SPEED_KT),
    ("turn to route", "deg", 45.0, 0.0, -180.0, 180.0),
    ("route length", "NM", 25.0, 50.0, 0.0, 50.0),
)
_OWNSHIP_QUANTITIES: tuple[_Quantity, ...] = (
    *_FLIGHT_QUANTITIES,
    ("distance to waypoint", "NM", 15.0, 30.0, 0.0, 30.0),
    ("turn at waypoint", "deg", 45.0, 0.0, -180.0, 180.0),
    ("turn to goal", "deg", 90.0, 0.0, -180.0, 180.0),
    ("distance to passage", "NM", 20.0, PASSAGE_RANGE_NM, 0.0, PASSAGE_RANGE_NM),
    ("passage width", "NM", 6.0, MAX_PASSAGE_WIDTH_NM, 0.0, MAX_PASSAGE_WIDTH_NM),
)
_CANDIDATE_QUANTITIES: tuple[_Quantity, ...] = (
    ("turn", "deg", 60.0, 0.0, -180.0, 180.0),
    ("time to edge", "s", 100.0, HORIZON_S, 0.0, HORIZON_S),
    ("edge clearance", "NM", 1.5, MAX_EDGE_CLEARANCE_NM, 0.0, MAX_EDGE_CLEARANCE_NM),
    *(
        (f"{kind} miss distance in {window}", "NM", 2.5, MAX_MISS_NM, 0.0, MAX_MISS_NM)
        for kind, window_count in (("straight", STRAIGHT_WINDOW_COUNT), ("routed", ROUTED_WINDOW_COUNT))
        for window in _WINDOWS[:window_count]
    ),
)
_INTRUDER_QUANTITIES: tuple[_Quantity, ...] = (
    *_FLIGHT_QUANTITIES,
    ("distance ahead", "NM", 15.0, 0.0, -TRAFFIC_RANGE_NM, TRAFFIC_RANGE_NM),
    ("distance to the right", "NM", 15.0, 0.0, -TRAFFIC_RANGE_NM, TRAFFIC_RANGE_NM),
    ("distance", "NM", 15.0, 25.0, 0.0, 25.0),
    ("velocity ahead", "kt", 300.0, 0.0, -_MAX_SPEED_KT, _MAX_SPEED_KT),
    ("velocity to the right", "kt", 300.0, 0.0, -_MAX_SPEED_KT, _MAX_SPEED_KT),
    ("miss distance", "NM", 5.0, MAX_INTRUDER_MISS_NM, 0.0, MAX_INTRUDER_MISS_NM),
    ("time to closest approach", "s", 120.0, 0.0, 0.0, HORIZON_S),
    ("miss distance ahead", "NM", 5.0, 0.0, -MAX_MISS_NM, MAX_MISS_NM),
    ("miss distance to the right", "NM", 5.0, 0.0, -MAX_MISS_NM, MAX_MISS_NM),
    ("shared passage width", "NM", 4.0, MAX_PASSAGE_WIDTH_NM, 0.0, MAX_PASSAGE_WIDTH_NM),
    ("lag at shared passage", "NM", 5.0, 0.0, -15.0, 15.0),
    ("opposition at shared passage", "", 0.5, 0.0, 0.0, 1.0),
    ("presence", "", 1.0, 0.0, 0.0, 1.0),
)


def _list_default_quantities(intruder_count: int) -> list[tuple[str, _Quantity]]:
    """Return the group and the quantity of each column of the default observation."""
    return [
        *((OWNSHIP_GROUP, quantity) for quantity in _OWNSHIP_QUANTITIES),
        *((name, quantity) for quantity in _CANDIDATE_QUANTITIES for name in CANDIDATE_NAMES),
        *((f"intruder {row + 1}", quantity) for row in range(intruder_count) for quantity in _INTRUDER_QUANTITIES),
    ]


def _list_competition_quantities() -> list[tuple[str, _Quantity]]:
    """Return the group and the quantity of each column of the competition's observation."""
    cosine, sine = ((f"{name} of angle", "", 1.0, 0.0, -1.0, 1.0) for name in ("cosine", "sine"))
    distance = ("distance", "NM", competition.POINT_SCALE_NM, 0.0, 0.0, _MAX_RANGE_NM)
    radius = ("radius", "NM", competition.RADIUS_SCALE_NM, 0.0, 0.0, _MAX_RANGE_NM)
    reference_kt = competition.REFERENCE_SPEED_M_S / M_S_PER_KT
    speed = ("speed", "kt", competition.SPEED_SCALE_M_S / M_S_PER_KT, reference_kt, 130.0, _MAX_SPEED_KT)
    directions = ("ahead", "to the right")
    position = (competition.POSITION_SCALE_NM, 0.0, -_MAX_RANGE_NM, _MAX_RANGE_NM)
    velocity = (reference_kt, 0.0, -2 * _MAX_SPEED_KT, 2 * _MAX_SPEED_KT)
    intruder: list[_Quantity] = [
        *((f"distance {direction}", "NM", *position) for direction in directions),
        *((f"relative velocity {direction}", "kt", *velocity) for direction in directions),
        *((f"{name} of relative track", "", 1.0, 0.0, -1.0, 1.0) for name in ("cosine", "sine")),
        ("distance", "NM", competition.DISTANCE_SCALE_NM, 0.0, 0.0, _MAX_RANGE_NM),
    ]
    tables: list[tuple[str, int, list[_Quantity]]] = [
        ("intruder", competition.INTRUDER_COUNT, intruder),
        ("obstacle", competition.AREA_COUNT, [distance, cosine, sine, radius]),
        ("boundary point", competition.BOUNDARY_POINT_COUNT, [distance, cosine, sine]),
    ]
    return [
        *(("the goal", quantity) for quantity in (cosine, sine, distance)),
        (OWNSHIP_GROUP, speed),
        *(
            (f"{noun} {row + 1}", quantity)
            for noun, count, table in tables
            for row in range(count)
            for quantity in table
        ),
        (OWNSHIP_GROUP, ("inside-sector flag", "", 1.0, 0.0, 0.0, 1.0)),
    ]


class View(NamedTuple):
    """The default observations of `n` aircraft, in physical units. `dynamics.observation` names the indices.

    Attributes:
        ownship: `[n, OWNSHIP_SIZE]`.
        candidates: `[n, CANDIDATE_SIZE, CANDIDATE_COUNT]`.
        intruders: `[n, rows, INTRUDER_SIZE]`.
    """

    ownship: np.ndarray
    candidates: np.ndarray
    intruders: np.ndarray


class Observer:
    """Describes and computes one kind of observation.

    Args:
        intruder_count: The number of intruder rows in the default observation, or None for the competition's.

    Attributes:
        features: The description of each column.
        low: The lower bounds of an observation, `[features]`.
        high: The upper bounds of an observation, `[features]`.
    """

    def __init__(self, intruder_count: int | None) -> None:
        self._is_competition = intruder_count is None
        self._intruder_count = competition.INTRUDER_COUNT if intruder_count is None else intruder_count
        columns = _list_competition_quantities() if intruder_count is None else _list_default_quantities(intruder_count)
        self.features = Features(Feature(quantity[0], group, *quantity[1:4]) for group, quantity in columns)
        low, high = np.array([quantity[-2:] for _, quantity in columns], np.float32).T.copy()
        offsets = self.features.offsets.astype(np.float32)
        inverse_scales = (1 / self.features.scales).astype(np.float32)
        self._scaling = Scaling(low, high, offsets, inverse_scales)
        self.low = (low - offsets) * inverse_scales
        self.high = (high - offsets) * inverse_scales

    def write_observations(
        self, env_indices: np.ndarray, mask: np.ndarray, state: StateArrays, observations: np.ndarray
    ) -> np.ndarray:
        """Compute the observations of some sub-environments.

        Args:
            env_indices: The sub-environments.
            mask: bool `[envs, slots]`: the active aircraft whose observations to compute. The other rows become zero.
            state: The state.
            observations: float32 `[envs, slots, features]`, which receives the result.

        Returns:
            `[envs, slots, intruders]`: the slot in each intruder row, or -1. It is valid for `env_indices`.
        """
        intruder_slots = np.empty((*mask.shape, self._intruder_count), np.int16)
        if self._is_competition:
            competition.write_competition_observations(env_indices, mask, state, observations, intruder_slots)
        else:
            write_observations(env_indices, mask, self._scaling, state, observations, intruder_slots)
        return intruder_slots

    def observe_variants(
        self,
        state: StateArrays,
        env_indices: np.ndarray,
        slots: np.ndarray,
        modify_state: Callable[[StateArrays, slice], None],
    ) -> np.ndarray:
        """Compute one aircraft's observation in each of many modified copies of sub-environments.

        Args:
            state: The state, which is not changed.
            env_indices: The sub-environment that each variant copies, `[n]`.
            slots: The observing aircraft of each variant, `[n]`.
            modify_state: Changes the copies, given the range of the variants that they are.

        Returns:
            float32 `[n, features]`.
        """
        slot_count = state.aircraft.shape[1]
        observations = np.empty((len(slots), len(self.features)), np.float32)
        chunk_size = max(1, _MAX_SLOTS_PER_CALL // slot_count)
        for start in range(0, len(slots), chunk_size):
            rows = slice(start, start + chunk_size)
            variant_state = StateArrays(*(array.take(env_indices[rows], axis=0) for array in state))
            modify_state(variant_state, rows)
            mask = np.arange(slot_count) == slots[rows, None]
            buffer = np.empty((*mask.shape, len(self.features)), np.float32)
            self.write_observations(np.arange(len(mask)), mask, variant_state, buffer)
            observations[rows] = buffer[mask]
        return observations

    def find_intruders(self, state: StateArrays, slot: int) -> list[int]:
        """Return the slots in the intruder rows of an active aircraft of the first sub-environment of `state`."""
        mask = np.arange(state.aircraft.shape[1])[None] == slot
        observations = np.empty((*mask.shape, len(self.features)), np.float32)
        intruder_slots = self.write_observations(np.arange(1), mask, state, observations)[0, slot]
        return [other for other in intruder_slots.tolist() if other >= 0]

    def create_view(self, observations: np.ndarray) -> View:
        """Convert default observations `[n, features]` to physical units, and split them into their parts."""
        quantities = observations / self._scaling.inverse_scales + self._scaling.offsets
        return View(
            quantities[:, :OWNSHIP_SIZE],
            quantities[:, OWNSHIP_SIZE:FIRST_INTRUDER_COLUMN].reshape(-1, CANDIDATE_SIZE, CANDIDATE_COUNT),
            quantities[:, FIRST_INTRUDER_COLUMN:].reshape(-1, self._intruder_count, INTRUDER_SIZE),
        )
