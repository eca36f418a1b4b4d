"""The conversion of a BlueSky scenario to a sector's routes, timetable and wind."""

from pathlib import Path
from typing import Any

from cavok.errors import CavokError
from sepenv.geometry.atmosphere import compute_speed_of_sound
from sepenv.geometry.sphere import Waypoints
from sepenv.scenario.routes import DEFAULT_MAX_CAS_KT, DEFAULT_MIN_CAS_KT, parse_route
from sepenv.scenario.scn.diagnostics import Diagnostics
from sepenv.scenario.scn.flight import LEVEL_TOLERANCE_FT, Flight
from sepenv.scenario.scn.interpreter import Interpreter

_MAX_TURN_ERROR_NM = 0.25
# BlueSky's default performance model keeps an A320 within these limits.
_A320_CAS_RANGE_KT = (131.0, 316.0)
_A320_MAX_MACH = 0.80
_A320_CEILING_FT = 36_000.0


def read_scn(path: Path) -> dict[str, Any]:
    """Read a sector's routes and timetable from a BlueSky scenario.

    Args:
        path: The `.scn` file.

    Returns:
        The fields of a `SectorScenario`. Its notes name every difference from the way BlueSky flies the file.

    Raises:
        CavokError: If commands are invalid or cannot be modeled. The message lists all their lines.
    """
    diagnostics = Diagnostics(path)
    interpreter = Interpreter(path, diagnostics)
    interpreter.run()
    flights = [flight for flight, waypoints in interpreter.routes.items() if waypoints]
    is_one_level = all(abs(flight.altitude_ft - flights[0].altitude_ft) <= LEVEL_TOLERANCE_FT for flight in flights)
    route_indices: dict[tuple[Waypoints, float], int] = {}
    arrivals = []
    for flight in flights:
        route = (tuple(interpreter.routes[flight]), (flights[0] if is_one_level else flight).altitude_ft)
        if route not in route_indices:
            try:
                parse_route(list(route[0]), flight.callsign)
            except CavokError as error:
                diagnostics.add_error(flight.command, str(error))
        _note_differences(flight, diagnostics)
        arrivals.append(
            {
                "route": route_indices.setdefault(route, len(route_indices)),
                "time_s": flight.command.time_s,
                "cas_kt": flight.cas_kt,
                "name": f"{flight.callsign} ({diagnostics.format_location(flight.command)})",
            }
        )
    diagnostics.raise_errors()
    if not flights:
        raise CavokError(f"{path} has no CRE, so it has no aircraft.")
    fields: dict[str, Any] = {
        "routes": [waypoints for waypoints, _ in route_indices],
        "arrivals": arrivals,
        "wind": interpreter.wind,
        "notes": diagnostics.format_notes(),
    }
    if is_one_level:
        fields["altitude_ft"] = flights[0].altitude_ft
    else:
        fields["route_altitudes_ft"] = [altitude_ft for _, altitude_ft in route_indices]
    speeds_kt = [flight.cas_kt for flight in flights]
    if min(speeds_kt) < DEFAULT_MIN_CAS_KT or max(speeds_kt) > DEFAULT_MAX_CAS_KT:
        fields["cas_range_kt"] = (min(speeds_kt), max(speeds_kt))
    return fields


def _note_differences(flight: Flight, diagnostics: Diagnostics) -> None:
    """Add notes if BlueSky's turns or performance limits would take the aircraft elsewhere."""
    if flight.path.turn_error_nm > _MAX_TURN_ERROR_NM:
        subject = f"{flight.callsign} by about {flight.path.turn_error_nm:.1f} NM"
        diagnostics.add_note("Aircraft turn at once, so these deviate from BlueSky's turns", flight.command, subject)
    min_cas_kt, max_cas_kt = _A320_CAS_RANGE_KT
    if (
        not min_cas_kt <= flight.cas_kt <= max_cas_kt
        or flight.path.tas_kt > _A320_MAX_MACH * compute_speed_of_sound(flight.altitude_ft)
        or flight.altitude_ft > _A320_CEILING_FT
    ):
        note = "These exceed an airliner's limits of speed or altitude, which BlueSky enforces and the sector does not"
        diagnostics.add_note(note, flight.command, flight.callsign)
