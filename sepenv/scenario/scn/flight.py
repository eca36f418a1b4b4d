"""One aircraft of a scenario, and the commands that steer it."""

from sepenv.geometry.atmosphere import convert_cas_to_tas
from sepenv.scenario.scn.diagnostics import Diagnostics
from sepenv.scenario.scn.path import FlightPath, Point
from sepenv.scenario.scn.positions import RUNWAY_PATTERN, PositionParser
from sepenv.scenario.scn.syntax import Command, parse_altitude, parse_cas, parse_heading, parse_switch

FLIGHT_COMMANDS = ("ADDWPT", "ALT", "DEST", "HDG", "LNAV", "ORIG", "RTA", "SPD", "THR", "VNAV", "VS")
SETUP_DURATION_S = 12.0
"""A route that is given within this time of an aircraft's CRE starts at the position of the CRE."""
LEVEL_TOLERANCE_FT = 50.0
HEADING_DURATION_S = 1800.0
"""How long an aircraft flies a heading that no later command ends."""
_EXIT_RADIUS_NM = 5.0
"""The default of the setting `exit_radius_nm`. A deleted aircraft's route ends this far beyond its deletion."""
_DESCENT_FT_PER_NM = 300.0
"""The slope at which BlueSky's VNAV descends to a destination."""
_DESTINATION = "a DEST"
_HEADING_NOTE = f"These have no waypoint ahead, and exit after {HEADING_DURATION_S / 60:g} min on their heading"
_SPEED_NOTE = "The agents control the speed after entry, so these speed commands are not applied"
_STEERING_NOTE = "These commands apply at the position that the aircraft reaches by their time at its entry speed"


class Flight:
    """The state of one aircraft's autopilot. Methods consume their `arguments`, and raise ValueError to reject them.

    Args:
        command: Its CRE command.
        callsign: Its name.
        start: Its latitude and longitude.
        altitude_ft: Its altitude, which cannot change.
        cas_kt: Its calibrated airspeed.
        positions: Resolves the names of waypoints.
        diagnostics: Receives the notes, and the errors that concern an earlier command.
    """

    def __init__(
        self,
        command: Command,
        callsign: str,
        start: Point,
        altitude_ft: float,
        cas_kt: float,
        positions: PositionParser,
        diagnostics: Diagnostics,
    ) -> None:
        self.command = command
        self.callsign = callsign
        self.altitude_ft = altitude_ft
        self.cas_kt = cas_kt
        self.path = FlightPath(start, command.time_s, convert_cas_to_tas(cas_kt, altitude_ft))
        self._positions = positions
        self._diagnostics = diagnostics
        self._last_waypoint: Point | None = None
        self._destination: Point | None = None
        self._origin_arguments: list[str] = []
        """The position of ORIG, unresolved: only the choice between fixes of one name depends on it."""
        self._is_vnav_on = False
        self._other_level = ""
        """Describes a waypoint or destination at another altitude, to which VNAV would climb or descend."""
        self._level_change: Command | None = None
        """The command since which VNAV has been on with such a waypoint."""
        self._route_left_s: float | None = None
        self._magnetic_heading: Command | None = None

    def set_heading(self, command: Command, token: str) -> None:
        """Apply the heading of CRE or HDG.

        Args:
            command: That command.
            token: The heading.
        """
        track_deg = self.path.convert_heading_to_track(parse_heading(token))
        self._magnetic_heading = command if "M" in token else None
        if command is self.command:
            self.path.track_deg = track_deg
        else:
            self._leave_route(command, track_deg)

    def execute_command(self, name: str, command: Command, arguments: list[str]) -> None:
        """Apply a command.

        Args:
            name: One of `FLIGHT_COMMANDS`.
            command: The command.
            arguments: Its arguments after the callsign. Without any, it is a query.
        """
        if not arguments:
            return
        if name in ("ADDWPT", "DEST"):
            self._add_waypoint(name, command, arguments)
        elif name == "HDG":
            self._fly_to_command(command)
            self.set_heading(command, arguments[0])
        elif name == "LNAV":
            self._switch_lnav(command, parse_switch(name, arguments))
        elif name == "VNAV":
            # BlueSky rejects VNAV ON while LNAV is off.
            self._is_vnav_on = parse_switch(name, arguments) and self.path.is_lnav_on
        elif name == "ORIG":
            self._origin_arguments = [
                argument.partition("/")[0] for argument in arguments if not RUNWAY_PATTERN.fullmatch(argument)
            ]
        elif name in ("ALT", "VS"):
            # VS only sets the rate of a later ALT.
            self._is_vnav_on = False
            if name == "ALT" and self._is_other_level(arguments[0]):
                raise ValueError(f"ALT {arguments[0]} changes the level of {self.callsign}{self._describe_level()}")
        elif name != "SPD" or self._is_other_speed(arguments[0]):
            self._diagnostics.add_note(_SPEED_NOTE, command, f"{name} {self.callsign}")
        self._update_level_change(command)

    def finish_route(self, deletion_s: float | None = None) -> list[Point]:
        """Fly to the end of the route.

        Args:
            deletion_s: The time of the DEL that ends the flight, if there is one.

        Returns:
            The waypoints from the entry to the exit.
        """
        path = self.path
        if self._level_change is not None:
            descent_nm = self.altitude_ft / _DESCENT_FT_PER_NM
            if self._other_level == _DESTINATION and path.shorten_route(descent_nm, 2 * _EXIT_RADIUS_NM):
                note = "These aircraft exit where BlueSky starts their descent to DEST"
                self._diagnostics.add_note(note, self._level_change, self.callsign)
            else:
                self._diagnostics.add_error(self._level_change, self._describe_level_change())
        if deletion_s is not None:
            self._fly_until(deletion_s + _EXIT_RADIUS_NM / path.tas_kt * 3600, stop_after_route=True)
        elif path.is_lnav_on:
            path.fly_route()
        if deletion_s is None and not path.has_passed_route:
            self._fly_until(path.time_s + HEADING_DURATION_S)
            self._diagnostics.add_note(_HEADING_NOTE, self.command, self.callsign)
        return path.finish()

    def _fly_until(self, time_s: float, *, stop_after_route: bool = False) -> None:
        if self._magnetic_heading is not None and not self.path.is_lnav_on and time_s > self.path.time_s:
            reason = f"{self.callsign} flies a magnetic heading, which is not supported. Give a true heading."
            self._diagnostics.add_error(self._magnetic_heading, reason)
        self.path.fly_until(time_s, stop_after_route=stop_after_route)

    def _fly_to_command(self, command: Command) -> None:
        """Fly until the time of a steering command, and report it if that is after the creation."""
        if command.time_s > self.command.time_s:
            self._fly_until(command.time_s)
            self._diagnostics.add_note(_STEERING_NOTE, command, " ".join(command.tokens[:2]))

    def _leave_route(self, command: Command, track_deg: float) -> None:
        if self.path.is_lnav_on:
            self._route_left_s = command.time_s
        self.path.hold_track(track_deg)

    def _switch_lnav(self, command: Command, is_on: bool) -> None:
        path = self.path
        if path.is_lnav_on and not is_on:
            self._fly_to_command(command)
            self._leave_route(command, path.track_deg)
        elif is_on and not path.is_lnav_on and path.waypoints:
            if len(path.waypoints) > 1 and command.time_s > (self._route_left_s or 0.0) + SETUP_DURATION_S:
                raise ValueError(f"LNAV ON returns {self.callsign} to a waypoint that depends on its progress.")
            self._fly_to_command(command)
            path.is_lnav_on = True
        elif is_on and not path.is_lnav_on and self._origin_arguments:
            raise ValueError(f"LNAV ON sends {self.callsign} to its ORIG, which is not supported. Use ADDWPT.")

    def _add_waypoint(self, name: str, command: Command, arguments: list[str]) -> None:
        """Apply ADDWPT or DEST. The destination stays the last waypoint."""
        path = self.path
        is_first = self._last_waypoint is None and self._destination is None
        point = self._positions.parse_position(arguments, lambda: self._get_route_reference(name))
        altitude, speed, *extra_arguments = [*([""] if name == "DEST" else []), *arguments, "", ""]
        if any(extra_arguments):
            raise ValueError(
                f"{name} with {' '.join(extra_arguments).strip()} is not supported. List waypoints in route order."
            )
        if speed.strip("*") and self._is_other_speed(speed):
            self._diagnostics.add_note(_SPEED_NOTE, command, f"{name} {self.callsign}")
        if command.time_s > self.command.time_s + SETUP_DURATION_S:
            self._fly_to_command(command)
            if not is_first and (self._destination is not None or not path.waypoints):
                raise ValueError(f"{name} reroutes {self.callsign} in flight. Give its route in order, before its end.")
        elif is_first:
            path.delay_turn(command.time_s, point)
        if self._destination is not None and path.waypoints:
            path.waypoints.pop()
        if name == "DEST":
            self._destination = point
            self._is_vnav_on |= self._last_waypoint is None
            self._other_level = self._other_level or _DESTINATION
        else:
            self._last_waypoint = point
            path.waypoints.append(point)
            if altitude.strip("*") and self._is_other_level(altitude):
                self._other_level = f"a waypoint at {altitude}"
        if self._destination is not None:
            path.waypoints.append(self._destination)
        path.is_lnav_on |= is_first or (name == "ADDWPT" and len(path.waypoints) == 2 and self._destination is not None)

    def _get_route_reference(self, name: str) -> Point:
        """Return the position near which BlueSky looks up a fix for the command `name`, which is ADDWPT or DEST."""
        start = self.path.points[0]
        if self._destination is not None and (name == "DEST" or not (self._last_waypoint or self._origin_arguments)):
            return self._destination
        if self._origin_arguments and self._last_waypoint is None:
            return self._positions.parse_position(list(self._origin_arguments), lambda: start)
        return self._last_waypoint or start

    def _is_other_level(self, token: str) -> bool:
        return abs(parse_altitude(token) - self.altitude_ft) > LEVEL_TOLERANCE_FT

    def _is_other_speed(self, token: str) -> bool:
        return abs(parse_cas(token, self.altitude_ft) - self.cas_kt) > 0.5

    def _update_level_change(self, command: Command) -> None:
        """Track since when VNAV would change the level, and reject that if it ends later than the route's setup."""
        if self._is_vnav_on and self._other_level and self.path.is_lnav_on:
            self._level_change = self._level_change or command
        elif self._level_change is not None:
            start = self._level_change
            self._level_change = None
            if command.time_s > start.time_s + SETUP_DURATION_S:
                raise ValueError(f"since {self._diagnostics.format_location(start)}, {self._describe_level_change()}")

    def _describe_level(self) -> str:
        return f", but aircraft in the sector keep their level, here FL{self.altitude_ft / 100:03.0f}."

    def _describe_level_change(self) -> str:
        remedy = f"Add VNAV {self.callsign} OFF after the route."
        if self._other_level == _DESTINATION:
            remedy = f"A DEST that is the first waypoint turns VNAV on. Use ADDWPT instead of DEST, or a{remedy[1:]}"
        return (
            f"{self.callsign} has {self._other_level} and VNAV on, so BlueSky changes its altitude"
            f"{self._describe_level()} {remedy}"
        )
