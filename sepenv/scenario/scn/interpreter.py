"""The execution of a scenario's commands, which yields its flights and its wind."""

from pathlib import Path

from cavok.errors import CavokError
from sepenv.geometry.wind import MAX_WIND_REPORTS, WindLayer, WindReport
from sepenv.scenario.routes import DEFAULT_MIN_CAS_KT
from sepenv.scenario.scn.commands import ALIASES, DIFFERENCES, REJECTION_REASONS, is_skipped_command
from sepenv.scenario.scn.diagnostics import Diagnostics
from sepenv.scenario.scn.flight import FLIGHT_COMMANDS, SETUP_DURATION_S, Flight
from sepenv.scenario.scn.path import Point
from sepenv.scenario.scn.positions import PositionParser
from sepenv.scenario.scn.script import Script
from sepenv.scenario.scn.syntax import Command, parse_altitude, parse_cas, parse_number, pop_argument

MIN_CAS_KT = 10.0
MAX_CAS_KT = 1000.0
_MAX_GROUND_ALTITUDE_FT = 1000.0
_SKIPPED_NOTE = "Display, logging and resolver commands are skipped"


class Interpreter:
    """Applies commands in time order. Methods consume their `arguments`, and raise ValueError to reject them.

    Args:
        path: The scenario file.
        diagnostics: Receives the errors and the notes.

    Attributes:
        routes: The waypoints of each flight, in order of creation. They are empty until it ends.
        wind: The wind reports.
    """

    def __init__(self, path: Path, diagnostics: Diagnostics) -> None:
        self.routes: dict[Flight, list[Point]] = {}
        self.wind: list[WindReport] = []
        self._diagnostics = diagnostics
        self._script = Script(path, diagnostics)
        self._flights: dict[str, Flight | None] = {}
        """The aircraft that exist. None stands for one whose CRE was rejected, so that it causes no further errors."""
        self._positions = PositionParser(self._flights)
        self._wind_layers: dict[float, WindLayer] = {}
        self._first_entry_s: float | None = None

    def run(self) -> None:
        """Execute all commands, and fly the remaining aircraft to the ends of their routes."""
        for command in self._script:
            try:
                self._execute_command(command)
            except CavokError:
                raise
            except ValueError as error:
                self._diagnostics.add_error(command, str(error))
        for callsign in list(self._flights):
            self._finish_flight(callsign)

    def _execute_command(self, command: Command) -> None:
        name, *arguments = command.tokens
        if name in self._flights:
            # BlueSky also accepts the callsign before the command name, and a callsign alone means POS.
            callsign = name
            name = arguments[0] if arguments else "POS"
            arguments = [callsign, *arguments[1:]]
        elif arguments and ALIASES.get(arguments[0], arguments[0]) in FLIGHT_COMMANDS and not _is_known_command(name):
            raise ValueError(f"{arguments[0]} refers to {name}, which no earlier CRE creates.")
        written_name = name
        name = ALIASES.get(name, name)
        if name in FLIGHT_COMMANDS:
            flight = self._pop_flight(name, arguments)
            if flight is not None:
                self._positions.reference = flight.path.points[0]
                flight.execute_command(name, command, arguments)
        elif name == "CRE":
            self._create_flight(command, arguments)
        elif name == "DEL":
            self._delete_objects(command, arguments)
        elif name == "DEFWPT":
            self._positions.define_fix(arguments)
        elif name == "WIND":
            self._add_wind(command, arguments)
        elif name == "CALL":
            if len(arguments) > 1 and arguments[0] in self._flights:
                arguments[:2] = arguments[1::-1]
            self._script.call_file(command, arguments)
        elif name in ("DELAY", "SCHEDULE"):
            if arguments and arguments[0] in self._flights:
                raise ValueError(f"{name} takes a time before the callsign.")
            self._script.postpone_command(command, arguments, command.time_s if name == "DELAY" else 0.0)
        elif name in DIFFERENCES and arguments not in ([], ["OFF"]):
            self._diagnostics.add_note(DIFFERENCES[name], command, written_name)
        elif name in REJECTION_REASONS:
            raise ValueError(f"{written_name} {REJECTION_REASONS[name]}.")
        elif name in DIFFERENCES or is_skipped_command(name):
            self._diagnostics.add_note(_SKIPPED_NOTE, command, written_name)
        else:
            raise ValueError(f"{name} is not a command that cavok knows, so its effect on the traffic is unknown.")

    def _pop_flight(self, name: str, arguments: list[str]) -> Flight | None:
        callsign = pop_argument(arguments, f"{name} needs an aircraft")
        if callsign == "*" and self._flights:
            callsign = next(reversed(self._flights))
        if callsign not in self._flights:
            raise ValueError(f"{name} refers to {callsign}, which no earlier CRE creates, or which a DEL has deleted.")
        return self._flights[callsign]

    def _create_flight(self, command: Command, arguments: list[str]) -> None:
        callsign = pop_argument(arguments, "CRE needs a name")
        if (existing := self._flights.get(callsign)) is not None:
            location = self._diagnostics.format_location(existing.command)
            raise ValueError(f"CRE creates {callsign} again, after {location}.")
        try:
            flight = self._parse_flight(command, callsign, arguments)
        except ValueError:
            self._flights[callsign] = None
            raise
        self._flights[callsign] = flight
        self.routes[flight] = []
        if self._first_entry_s is None:
            self._first_entry_s = command.time_s

    def _parse_flight(self, command: Command, callsign: str, arguments: list[str]) -> Flight:
        aircraft_type = pop_argument(arguments, "CRE needs a type")
        start = self._positions.parse_position(arguments, lambda: self._positions.reference)
        self._positions.reference = start
        if len(arguments) != 3 or not all(arguments[1:]):
            raise ValueError("CRE takes a name, a type, a position, a heading, an altitude and a speed.")
        heading, altitude, speed = arguments
        altitude_ft = parse_altitude(altitude)
        cas_kt = parse_cas(speed, altitude_ft)
        if cas_kt < MIN_CAS_KT and altitude_ft > _MAX_GROUND_ALTITUDE_FT:
            cas_kt = DEFAULT_MIN_CAS_KT
            note = f"BlueSky accelerates these airborne aircraft from rest, and here they enter at {cas_kt:g} kt"
            self._diagnostics.add_note(note, command, callsign)
        if not MIN_CAS_KT <= cas_kt <= MAX_CAS_KT:
            raise ValueError(
                f"{callsign} starts at {cas_kt:.0f} kt, but aircraft in the sector fly at {MIN_CAS_KT:g} to "
                f"{MAX_CAS_KT:g} kt."
            )
        flight = Flight(command, callsign, start, altitude_ft, cas_kt, self._positions, self._diagnostics)
        flight.path.wind = self._get_wind_layer(altitude_ft)
        flight.set_heading(command, heading)
        if aircraft_type != "A320":
            note = "Aircraft keep the file's speed and level, without BlueSky's limits for these types"
            self._diagnostics.add_note(note, command, aircraft_type)
        return flight

    def _delete_objects(self, command: Command, names: list[str]) -> None:
        """Apply DEL, whose arguments are aircraft, WIND, or the name of a shape on the display."""
        if names == ["WIND"]:
            self._set_wind(command, [])
            return
        callsigns = [callsign for callsign in dict.fromkeys(names) if callsign in self._flights]
        if names in (["ALL"], ["*"]):
            callsigns = list(self._flights)
        for callsign in callsigns:
            self._finish_flight(callsign, command.time_s)
        if not callsigns:
            self._diagnostics.add_note(_SKIPPED_NOTE, command, f"DEL {' '.join(names)}")

    def _finish_flight(self, callsign: str, deletion_s: float | None = None) -> None:
        flight = self._flights.pop(callsign)
        if flight is None or deletion_s == flight.command.time_s:
            return
        try:
            self.routes[flight] = flight.finish_route(deletion_s)
        except ValueError as error:
            self._diagnostics.add_error(flight.command, f"{callsign}: {error}")

    def _add_wind(self, command: Command, arguments: list[str]) -> None:
        """Apply WIND: a position, and then a direction and a speed, or triples that start with an altitude."""
        lat, lon = self._positions.parse_position(arguments, lambda: self._positions.reference)
        if arguments == ["DEL"]:
            self._set_wind(command, [])
            return
        if len(arguments) == 2 or (len(arguments) == 3 and arguments[0] in ("", "*")):
            arguments = ["0", *arguments[-2:]]
        if not arguments or len(arguments) % 3:
            raise ValueError("WIND takes a position, and then an altitude, a direction and a speed for each altitude.")
        if len(arguments) > 3 and any(token.startswith("FL") for token in arguments[::3]):
            note = "These altitudes are read as flight levels, but BlueSky 1.1 puts them at 30% of that height"
            self._diagnostics.add_note(note, command)
        reports = []
        for altitude, direction, speed in zip(arguments[::3], arguments[1::3], arguments[2::3], strict=True):
            speed_kt = parse_number(speed, "wind speed")
            if not 0 <= speed_kt <= 500:
                raise ValueError(f"the wind speed {speed} is not between 0 and 500 kt.")
            from_deg = parse_number(direction, "wind direction") % 360
            altitude_ft = parse_altitude(altitude)
            reports.append(WindReport(from_deg=from_deg, speed_kt=speed_kt, lat=lat, lon=lon, altitude_ft=altitude_ft))
        if any((report.lat, report.lon) == (lat, lon) for report in self.wind):
            note = "The winds of one position form one profile over altitude, but BlueSky averages them"
            self._diagnostics.add_note(note, command)
        self._set_wind(command, [*self.wind, *reports])

    def _set_wind(self, command: Command, reports: list[WindReport]) -> None:
        if reports == self.wind:
            return
        if self._first_entry_s is not None and command.time_s > self._first_entry_s + SETUP_DURATION_S:
            raise ValueError("this changes the wind after the first aircraft has entered, but the sector's is steady.")
        if len(reports) > MAX_WIND_REPORTS:
            raise CavokError(f"{command.path} has more than the limit of {MAX_WIND_REPORTS:,} wind reports.")
        self.wind = reports
        self._wind_layers.clear()
        for flight in filter(None, self._flights.values()):
            flight.path.wind = self._get_wind_layer(flight.altitude_ft)

    def _get_wind_layer(self, altitude_ft: float) -> WindLayer | None:
        if self.wind and altitude_ft not in self._wind_layers:
            self._wind_layers[altitude_ft] = WindLayer(self.wind, altitude_ft)
        return self._wind_layers.get(altitude_ft)


def _is_known_command(name: str) -> bool:
    return is_skipped_command(name) or name in (*FLIGHT_COMMANDS, *ALIASES, "CRE", "DEL", "DEFWPT", "CALL")
