"""The ground track that an aircraft's steering commands give it at its entry speed."""

import math
from itertools import groupby

import numpy as np

from sepenv.geometry.atmosphere import M_S_PER_KT, METERS_PER_NM
from sepenv.geometry.sphere import (
    build_legs,
    compute_arc_angles,
    compute_tracks_deg,
    convert_to_lat_lon,
    convert_to_unit_vectors,
    locate_on_legs,
)
from sepenv.geometry.wind import WindLayer
from sepenv.scenario.routes import MAX_ROUTE_WAYPOINTS

type Point = tuple[float, float]

_EARTH_RADIUS_NM = 6_371_000 / METERS_PER_NM
_TURN_ACCELERATION_M_S2 = 9.80665 * math.tan(math.radians(25))
"""BlueSky turns with 25° of bank."""
_RHUMB_TOLERANCE_NM = 0.02
"""A constant track is approximated by great circles that stay this close to it."""
_MAX_LEG_NM = 600.0
_WIND_SAMPLE_NM = 25.0
_REACHED_NM = 0.01
_MAX_LATITUDE_DEG = 89.5


class FlightPath:
    """A path that is built as time advances: toward each of `waypoints` if `is_lnav_on`, and else on a constant track.

    Args:
        start: The latitude and longitude at `time_s`.
        time_s: The time of the aircraft's creation.
        tas_kt: Its true airspeed.

    Attributes:
        points: The vertices of the path so far.
        waypoints: The waypoints that lie ahead.
        is_lnav_on: Whether the aircraft follows `waypoints`.
        has_passed_route: Whether it has passed its last waypoint, and has had no steering command since.
        track_deg: Its true track.
        wind: The wind at its altitude, or None for calm air.
        turn_error_nm: An estimate of how far BlueSky's gradual turns take it from this path, whose turns are instant.
    """

    def __init__(self, start: Point, time_s: float, tas_kt: float) -> None:
        self.points = [start]
        self.position = start
        self.time_s = time_s
        self.tas_kt = tas_kt
        self.waypoints: list[Point] = []
        self.is_lnav_on = False
        self.has_passed_route = False
        self.track_deg = 0.0
        self.wind: WindLayer | None = None
        self.turn_error_nm = 0.0
        self._turn_radius_nm = (tas_kt * M_S_PER_KT) ** 2 / _TURN_ACCELERATION_M_S2 / METERS_PER_NM
        self._is_at_waypoint = False

    def convert_heading_to_track(self, heading_deg: float) -> float:
        """Return the true track in degrees that a heading gives in the wind at the present position.

        Args:
            heading_deg: The true heading.
        """
        tailwind_kt, crosswind_kt = self._compute_wind(heading_deg)
        return heading_deg + math.degrees(math.atan2(crosswind_kt, self.tas_kt + tailwind_kt))

    def hold_track(self, track_deg: float) -> None:
        """Leave the route, and fly a constant track from the present position.

        Args:
            track_deg: The true track.
        """
        self._add_vertex()
        self._is_at_waypoint = self.is_lnav_on = self.has_passed_route = False
        self._turn_to_track(track_deg)

    def fly_until(self, time_s: float, *, stop_after_route: bool = False) -> None:
        """Extend the path.

        Args:
            time_s: The time up to which to fly.
            stop_after_route: Whether to stop at the last waypoint, beyond which BlueSky keeps the last track.

        Raises:
            ValueError: If the path gets too long or reaches a pole, or the wind stops the aircraft.
        """
        while self.time_s < time_s - 1e-6 and not (stop_after_route and self.has_passed_route):
            if self.is_lnav_on and self.waypoints:
                self._fly_toward_waypoint(time_s)
            else:
                self._fly_constant_track(time_s)

    def fly_route(self) -> None:
        """Extend the path to the last waypoint.

        Raises:
            ValueError: If the path gets too long, or the wind stops the aircraft.
        """
        while self.waypoints:
            self._fly_toward_waypoint(math.inf)

    def shorten_route(self, distance_nm: float, min_remaining_nm: float) -> bool:
        """Move the end of `waypoints` back along the route.

        Args:
            distance_nm: The length to remove.
            min_remaining_nm: The length that must remain ahead of the present position.

        Returns:
            Whether the route was long enough. If not, it is unchanged.
        """
        waypoints = [point for point, _ in groupby([self.position, *self.waypoints])]
        if len(waypoints) < 2:
            return False
        legs = build_legs(tuple(waypoints), _EARTH_RADIUS_NM)
        end_nm = legs["to_nm"][-1] - distance_nm
        if end_nm < min_remaining_nm:
            return False
        leg_index = int(np.searchsorted(legs["to_nm"], end_nm))
        points, _ = locate_on_legs(legs[[leg_index]], np.array([end_nm]), _EARTH_RADIUS_NM)
        latitude, longitude = convert_to_lat_lon(points)[0].tolist()
        self.waypoints = [*waypoints[1 : leg_index + 1], (latitude, longitude)]
        return True

    def delay_turn(self, time_s: float, waypoint: Point) -> None:
        """Add to `turn_error_nm` for a turn that this path makes now, but BlueSky later.

        Args:
            time_s: The time of BlueSky's turn.
            waypoint: The point to which the aircraft turns.
        """
        ends = convert_to_unit_vectors([self.position, waypoint])
        angle = math.radians(compute_tracks_deg(ends[:1], ends[1:] - ends[:1])[0] - self.track_deg)
        self.turn_error_nm += 2 * abs(math.sin(angle / 2)) * self.tas_kt * (time_s - self.time_s) / 3600

    def finish(self) -> list[Point]:
        """Return the vertices of the path, up to the present position."""
        self._add_vertex()
        return self.points

    def _add_vertex(self) -> None:
        if self.position != self.points[-1]:
            self.points.append(self.position)
        if len(self.points) > MAX_ROUTE_WAYPOINTS:
            raise ValueError(f"the route needs more than the limit of {MAX_ROUTE_WAYPOINTS} waypoints.")

    def _compute_wind(self, track_deg: float) -> tuple[float, float]:
        if self.wind is None:
            return 0.0, 0.0
        tailwinds_kt, crosswinds_kt = self.wind.compute_components(np.array([self.position]), np.array([track_deg]))
        return float(tailwinds_kt[0]), float(crosswinds_kt[0])

    def _advance_clock(self, time_s: float, max_distance_nm: float) -> float:
        """Advance toward `time_s` on the present track, and return the distance flown, at most `max_distance_nm`."""
        tailwind_kt, crosswind_kt = self._compute_wind(self.track_deg)
        if math.hypot(tailwind_kt, crosswind_kt) >= self.tas_kt:
            raise ValueError(f"the wind is faster than the aircraft's true airspeed of {self.tas_kt:.0f} kt.")
        ground_speed_kt = tailwind_kt + math.sqrt(self.tas_kt**2 - crosswind_kt**2)
        if self.wind is not None:
            max_distance_nm = min(max_distance_nm, _WIND_SAMPLE_NM)
        distance_nm = min(max_distance_nm, ground_speed_kt * (time_s - self.time_s) / 3600)
        self.time_s += distance_nm / ground_speed_kt * 3600
        return distance_nm

    def _turn_to_track(self, track_deg: float) -> None:
        angle = abs(math.radians((track_deg - self.track_deg + 180) % 360 - 180))
        if self._is_at_waypoint:
            # BlueSky turns before a waypoint, on an arc that cuts the corner.
            half_angle = min(angle / 2, 1.5)
            error = max(1 / math.cos(half_angle) - 1, 2 * (math.tan(half_angle) - half_angle))
        else:
            error = math.hypot(1 - math.cos(angle), angle - math.sin(angle))
        self.turn_error_nm += error * self._turn_radius_nm
        self.track_deg = track_deg
        self._is_at_waypoint = False

    def _fly_toward_waypoint(self, time_s: float) -> None:
        ends = convert_to_unit_vectors([self.position, self.waypoints[0]])
        angle = float(compute_arc_angles(ends)[0])
        remaining_nm = angle * _EARTH_RADIUS_NM
        if remaining_nm > _REACHED_NM:
            normal = np.cross(*ends)
            self._turn_to_track(float(compute_tracks_deg(ends[:1], np.cross(normal, ends[:1]))[0]))
            distance_nm = self._advance_clock(time_s, remaining_nm)
            flown_angle = distance_nm / _EARTH_RADIUS_NM
            point = (math.sin(angle - flown_angle) * ends[:1] + math.sin(flown_angle) * ends[1:]) / math.sin(angle)
            self.track_deg = float(compute_tracks_deg(point, np.cross(normal, point))[0])
            if distance_nm < remaining_nm:
                latitude, longitude = convert_to_lat_lon(point)[0].tolist()
                self.position = (latitude, longitude)
                return
            self.position = self.waypoints[0]
            self._add_vertex()
            self._is_at_waypoint = True
        self.waypoints.pop(0)
        self.has_passed_route = not self.waypoints and len(self.points) > 1

    def _fly_constant_track(self, time_s: float) -> None:
        latitude, longitude = map(math.radians, self.position)
        track = math.radians(self.track_deg)
        # The floor on the tangent allows for the curvature that a leg from the equator gains.
        curvature = max(abs(math.tan(latitude)), 0.05) * abs(math.sin(track)) / _EARTH_RADIUS_NM
        max_leg_nm = math.sqrt(8 * _RHUMB_TOLERANCE_NM / (curvature + 1e-12))
        arc = self._advance_clock(time_s, min(max_leg_nm, _MAX_LEG_NM)) / _EARTH_RADIUS_NM
        new_latitude = latitude + arc * math.cos(track)
        if max(abs(latitude), abs(new_latitude)) > math.radians(_MAX_LATITUDE_DEG):
            raise ValueError("a constant heading is not defined at a pole. Give the aircraft a waypoint.")
        # The change of longitude is the eastward distance times the mean secant of the latitude.
        mean_secant = 1 / math.cos(latitude)
        if abs(new_latitude - latitude) > 1e-9:
            mercator_change = math.asinh(math.tan(new_latitude)) - math.asinh(math.tan(latitude))
            mean_secant = mercator_change / (new_latitude - latitude)
        new_longitude_deg = math.degrees(longitude + arc * math.sin(track) * mean_secant)
        self.position = (round(math.degrees(new_latitude), 7), round((new_longitude_deg + 180) % 360 - 180, 7))
        self._is_at_waypoint = False
        self._add_vertex()
