"""Positions in a scenario: coordinates, the fixes that it defines, and BlueSky's navigation data."""

import re
from collections.abc import Callable, Container
from importlib.util import find_spec

import numpy as np

from sepenv.bluesky_process import get_simulator
from sepenv.geometry.sphere import convert_to_unit_vectors
from sepenv.scenario.routes import validate_waypoint
from sepenv.scenario.scn.path import Point
from sepenv.scenario.scn.syntax import ANGLE_PATTERN, parse_degrees, pop_argument

RUNWAY_PATTERN = re.compile(r"RWY?\d+[LCR]?")


class PositionParser:
    """Resolves positions. Methods consume their `arguments`, and raise ValueError to reject them.

    Args:
        callsigns: The names of the aircraft that currently exist.

    Attributes:
        reference: The latest position or aircraft that a command named. CRE and DEFWPT take the fix nearest to it.
    """

    def __init__(self, callsigns: Container[str]) -> None:
        self.reference: Point | None = None
        self._callsigns = callsigns
        self._fixes: dict[str, list[Point]] = {}

    def define_fix(self, arguments: list[str]) -> None:
        """Apply DEFWPT, which adds a fix even if its name exists, or deletes the latest fix of that name.

        Args:
            arguments: A name, a position, and an optional type or DEL.
        """
        name = pop_argument(arguments, "DEFWPT needs a name")
        self.reference = self.parse_position(arguments, lambda: self.reference)
        if len(arguments) > 1 or (arguments and not arguments[0][:1].isalpha()):
            raise ValueError(
                f"DEFWPT takes a name, a position and a type such as FIX, but {','.join(arguments)} follows the "
                "position. Write decimals with a point."
            )
        if arguments not in (["DEL"], ["DELETE"]):
            self._fixes.setdefault(name, []).append(self.reference)
        elif self._fixes.get(name):
            self._fixes[name].pop()

    def parse_position(self, arguments: list[str], get_reference: Callable[[], Point | None]) -> Point:
        """Consume coordinates or a name.

        Args:
            arguments: The remaining arguments.
            get_reference: Returns the position to which the nearest of several fixes with one name is taken.

        Returns:
            The latitude and the longitude.
        """
        token = pop_argument(arguments, "a position is missing")
        if "/RW" in token or (token[0].isalpha() and arguments and RUNWAY_PATTERN.fullmatch(arguments[0])):
            raise ValueError(f"the runway at {token} is not supported: aircraft in the sector do not take off or land.")
        if token in self._callsigns:
            raise ValueError(f"{token} is an aircraft, whose position cannot be used. Use latitude, longitude.")
        fixes = self._fixes.get(token)
        if fixes:
            return fixes[0] if len(fixes) == 1 else _find_nearest_point(fixes, get_reference() or fixes[0])
        is_numeric = ANGLE_PATTERN.fullmatch(token) or token[0] in "+-.0123456789" or token in ("NAN", "INF")
        if is_numeric and token[0] not in "EW":
            latitude = parse_degrees(token, "latitude")
            longitude = parse_degrees(pop_argument(arguments, "a longitude is missing"), "longitude")
            return validate_waypoint((latitude, longitude))
        if (token.startswith(("FLY", "TURN", "TAKE")) and len(token) > 5) or token == "FLYBY":
            raise ValueError(f"ADDWPT {token} is not supported: routes in the sector turn at their waypoints.")
        return _look_up_position(token, get_reference)


def _find_nearest_point(points: list[Point], reference: Point) -> Point:
    return points[int(np.argmax(convert_to_unit_vectors(points) @ convert_to_unit_vectors([reference])[0]))]


def _look_up_position(name: str, get_reference: Callable[[], Point | None]) -> Point:
    """Return the airport or else the nearest fix called `name`, as BlueSky does.

    Without a reference position, the name must be unique.
    """
    if find_spec("bluesky") is None:
        raise ValueError(
            f'no DEFWPT defines {name}. To look it up in BlueSky\'s navigation data: pip install ".[bluesky]"'
        )
    database = get_simulator().bluesky.navdb
    airport_index = database.getaptidx(name)
    if airport_index >= 0:
        return float(database.aptlat[airport_index]), float(database.aptlon[airport_index])
    reference = get_reference()
    fix_index = database.getwpidx(name, *(reference or ()))
    if fix_index < 0:
        raise ValueError(f"no DEFWPT defines {name}, and BlueSky's navigation data does not have it.")
    latitude = database.wplat[fix_index]
    longitude = database.wplon[fix_index]
    if reference is None and len(database.getwpindices(name, latitude, longitude)) < database.wpid.count(name):
        raise ValueError(
            f"several fixes in the world are called {name}. Write this first position as latitude, longitude."
        )
    return float(latitude), float(longitude)
