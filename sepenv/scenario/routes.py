"""Validation of routes, shared by the scenario schema and the file readers."""

from collections.abc import Sized
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator

from cavok.utils.settings import Settings
from sepenv.geometry.sphere import MAX_LEG_DEGREES, Waypoints, compute_arc_angles, convert_to_unit_vectors

MAX_ROUTE_WAYPOINTS = 200
MAX_TOTAL_WAYPOINTS = 4000
DEFAULT_MIN_CAS_KT = 156.0
DEFAULT_MAX_CAS_KT = 346.0


def create_length_validator(max_length: int, item_name: str) -> BeforeValidator:
    """Create a validator that rejects a long list before its items are validated.

    Args:
        max_length: The maximum number of items.
        item_name: The plural noun for the items in the error message.

    Returns:
        The pydantic validator.
    """

    def check_length(items: Any) -> Any:
        if isinstance(items, Sized) and not isinstance(items, str) and len(items) > max_length:
            raise ValueError(f"there are {len(items):,} {item_name}, and the limit is {max_length:,}.")
        return items

    return BeforeValidator(check_length)


def validate_waypoint(waypoint: tuple[float, float]) -> tuple[float, float]:
    """Check the range of a waypoint's coordinates.

    Args:
        waypoint: A latitude and a longitude in degrees.

    Returns:
        `waypoint`, unchanged.

    Raises:
        ValueError: If a coordinate is out of range or NaN.
    """
    for name, degrees, max_degrees in zip(("latitude", "longitude"), waypoint, (90, 360), strict=True):
        if not abs(degrees) <= max_degrees:
            raise ValueError(f"the {name} {degrees:.10g} is not between -{max_degrees} and {max_degrees}.")
    return waypoint


def _validate_legs(waypoints: Waypoints) -> Waypoints:
    if len(waypoints) < 2:
        raise ValueError("a route needs at least two waypoints.")
    arcs_deg = np.degrees(compute_arc_angles(convert_to_unit_vectors(waypoints)))
    for (start, end), arc_deg in zip(pairwise(waypoints), arcs_deg, strict=True):
        if arc_deg < 1e-6:
            raise ValueError(f"the leg from {list(start)} to {list(end)} has no length.")
        if arc_deg > MAX_LEG_DEGREES:
            raise ValueError(
                f"the leg from {list(start)} to {list(end)} spans {arc_deg:.0f}°, and the limit is "
                f"{MAX_LEG_DEGREES:.0f}°. Waypoints are [latitude, longitude]."
            )
    return waypoints


Waypoint = Annotated[tuple[float, float], AfterValidator(validate_waypoint)]
Route = Annotated[
    tuple[Waypoint, ...], create_length_validator(MAX_ROUTE_WAYPOINTS, "waypoints"), AfterValidator(_validate_legs)
]


class _RouteModel(Settings):
    waypoints: Route


def parse_route(waypoints: list[Any], location: str) -> Waypoints:
    """Validate a route from a file, and remove consecutive duplicate waypoints.

    Args:
        waypoints: The unvalidated latitudes and longitudes.
        location: The file and the position in it, for error messages.

    Returns:
        The route.

    Raises:
        CavokError: If the route is invalid.
    """
    distinct = [point for index, point in enumerate(waypoints) if index == 0 or point != waypoints[index - 1]]
    # A route of one repeated point is reported as a leg without length, not as a single waypoint.
    return _RouteModel.parse({"waypoints": distinct if len(distinct) > 1 else waypoints[:2]}, location).waypoints
