"""The positions, headings and speeds behind an aircraft's observation, for gradients and counterfactuals."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cavok.env.features import Factors, Feature, Features
from sepenv.free_flight.dynamics.motion import MAX_TAS_M_S, MIN_TAS_M_S
from sepenv.free_flight.features import OWNSHIP_GROUP, Observer
from sepenv.free_flight.geometry.routes import update_routes
from sepenv.free_flight.tables import NM_PER_DEGREE, StateArrays
from sepenv.geometry.atmosphere import M_S_PER_KT

_MAX_SHIFT_NM = 10.0
_MAX_TURN_DEG = 90.0
_QUANTITIES = (("position north", "NM"), ("position east", "NM"), ("heading", "deg"), ("speed", "kt"))
_RADII = (0.5, 0.5, 3.0, 5.0)
_WORDING = {
    "position north": ("further south", "further north"),
    "position east": ("further west", "further east"),
    "heading": ("further left in heading", "further right in heading"),
    "speed": ("slower", "faster"),
}


def _observe_changes(
    observer: Observer, state: StateArrays, slots: list[int], present_values: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return the observations `[n, features]` of `slots[0]` if the factors of `slots` are `values` `[n, factors]`."""
    changes = (np.asarray(values) - present_values).reshape(len(values), len(slots), len(_QUANTITIES))

    def apply_changes(variant_state: StateArrays, rows: slice) -> None:
        north_nm, east_nm, turns_deg, speeds_kt = np.moveaxis(changes[rows], 2, 0)
        aircraft = variant_state.aircraft
        aircraft["lon"][:, slots] += east_nm / NM_PER_DEGREE / np.cos(np.radians(aircraft["lat"][:, slots]))
        aircraft["lat"][:, slots] += north_nm / NM_PER_DEGREE
        aircraft["heading_deg"][:, slots] = (aircraft["heading_deg"][:, slots] + turns_deg) % 360
        aircraft["tas_m_s"][:, slots] = (aircraft["tas_m_s"][:, slots] + speeds_kt * M_S_PER_KT).clip(
            MIN_TAS_M_S, MAX_TAS_M_S
        )
        update_routes(np.arange(len(aircraft)), *variant_state)

    return observer.observe_variants(state, np.zeros(len(values), int), np.full(len(values), slots[0]), apply_changes)


def build_factors(observer: Observer, state: StateArrays, slot: int, intruder_slots: Sequence[int]) -> Factors:
    """Describe the state variables behind one aircraft's observation.

    Args:
        observer: Computes the observations.
        state: A state of one sub-environment, which must not change afterwards.
        slot: The ownship.
        intruder_slots: The slots in its intruder rows.

    Returns:
        The position, heading and speed of the ownship, and then of each intruder. A change replans the routes.
    """
    slots = [slot, *intruder_slots]
    groups = [OWNSHIP_GROUP, *(f"intruder {row + 1}" for row in range(len(intruder_slots)))]
    aircraft = state.aircraft[0, slots]
    values = np.column_stack(
        [aircraft["north_nm"], aircraft["east_nm"], aircraft["heading_deg"], aircraft["tas_m_s"] / M_S_PER_KT]
    )
    max_changes = np.array([_MAX_SHIFT_NM, _MAX_SHIFT_NM, _MAX_TURN_DEG, 0.0])
    low, high = values - max_changes, values + max_changes
    low[:, -1] = np.minimum(values[:, -1], MIN_TAS_M_S / M_S_PER_KT)
    high[:, -1] = np.maximum(values[:, -1], MAX_TAS_M_S / M_S_PER_KT)
    return Factors(
        features=Features(Feature(name, group, unit) for group in groups for name, unit in _QUANTITIES),
        values=values.ravel(),
        low=low.ravel(),
        high=high.ravel(),
        radius=np.tile(_RADII, len(slots)),
        observe=partial(_observe_changes, observer, state, slots, values.flatten()),
        wording=_WORDING,
    )
