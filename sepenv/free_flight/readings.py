"""The readings of the default observation: the few quantities that a tree or a rule needs to describe a decision."""

import numpy as np

from cavok.env.features import Feature, Features, Readings
from sepenv.free_flight.actions import CANDIDATE_NAMES
from sepenv.free_flight.dynamics import observation
from sepenv.free_flight.features import OWNSHIP_GROUP, Observer, View
from sepenv.free_flight.tables import CANDIDATE_OFFSETS_DEG, HOLD_CANDIDATE, ROUTE_CANDIDATE

_CLEAR_MISS_NM = 6.0
_CLEAR_EDGE_S = 60.0
_NO_CLEAR_HEADING_DEG = 180.0
_OBSERVER = Observer(1)
_OWNSHIP_COLUMNS = [observation.ROUTE_TURN, observation.PASSAGE_WIDTH]
_INTRUDER_COLUMNS = [
    *(observation.DISTANCE, observation.MISS, observation.MISS_TIME, observation.MISS_RIGHT),
    *(observation.SHARED_LEAD, observation.OPPOSING),
]


def _compute_least_deviations(view: View, is_on_side: np.ndarray) -> np.ndarray:
    """Return the least angle from the route, among the candidates `is_on_side`, that is clear of traffic and edges."""
    is_clear = view.candidates[:, observation.ROUTED_MISS :].min(1) >= _CLEAR_MISS_NM
    is_clear &= view.candidates[:, observation.EDGE_TIME] >= _CLEAR_EDGE_S
    is_clear[:, HOLD_CANDIDATE] = False
    deviations_deg: np.ndarray = np.where(is_clear & is_on_side, np.abs(CANDIDATE_OFFSETS_DEG), _NO_CLEAR_HEADING_DEG)
    return np.asarray(deviations_deg.min(1))


def _compute_readings(observations: np.ndarray) -> np.ndarray:
    view = _OBSERVER.create_view(observations[:, : len(_OBSERVER.features)])
    route, heading = view.candidates[..., ROUTE_CANDIDATE], view.candidates[..., HOLD_CANDIDATE]
    columns = [
        view.ownship[:, _OWNSHIP_COLUMNS],
        _compute_least_deviations(view, CANDIDATE_OFFSETS_DEG <= 0),
        _compute_least_deviations(view, CANDIDATE_OFFSETS_DEG >= 0),
        route[:, observation.ROUTED_MISS :].min(1),
        route[:, observation.EDGE_TIME],
        heading[:, observation.STRAIGHT_MISS : observation.ROUTED_MISS].min(1),
        heading[:, observation.EDGE_TIME],
        view.intruders[:, 0, _INTRUDER_COLUMNS],
    ]
    return np.column_stack(columns).astype(np.float32)


def _copy_features(columns: list[int]) -> list[Feature]:
    """Return features of the observation, without their scaling."""
    return [Feature(item.name, item.group, item.unit) for item in (_OBSERVER.features[column] for column in columns)]


READINGS = Readings(
    Features(
        [
            *_copy_features(_OWNSHIP_COLUMNS),
            *(Feature(f"least clear deviation {side}", OWNSHIP_GROUP, "deg") for side in ("left", "right")),
            *(
                Feature(name, CANDIDATE_NAMES[candidate], unit)
                for candidate in (ROUTE_CANDIDATE, HOLD_CANDIDATE)
                for name, unit in (("miss distance", "NM"), ("time to edge", "s"))
            ),
            *_copy_features([observation.FIRST_INTRUDER_COLUMN + column for column in _INTRUDER_COLUMNS]),
        ]
    ),
    _compute_readings,
)
