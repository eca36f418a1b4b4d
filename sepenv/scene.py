"""The sector as a scene: routes, crossings and aircraft, in NM east and north of the sector's center."""

import math
from collections.abc import Callable

import numpy as np

from cavok.env.scene import Circle, Line, Marker, Point, Role, Scene, Shape
from sepenv import features
from sepenv.analysis.traffic import OwnshipView, Traffic
from sepenv.geometry.airspace import get_junction_distances, get_route_legs

_MARGIN_NM = 12.0
_MAX_SEGMENT_NM = 20.0
_HEADING_LOOKAHEAD_NM = 0.01
_LEGEND: dict[Role, str] = {
    "focus": "ownship",
    "observed": "intruder",
    "other": "other aircraft",
    "landmark": "crossing",
}


class SceneBuilder:
    """Build the scenes of one airspace, in an azimuthal equidistant projection centered on its routes.

    Args:
        traffic: Any traffic in the airspace. The projection and the background are computed from it once.
        get_route_name: Returns the label of a route index.

    Attributes:
        airspace: The airspace that the scenes show.
    """

    def __init__(self, traffic: Traffic, get_route_name: Callable[[int], str]) -> None:
        self.airspace = traffic.airspace
        lengths_nm = self.airspace.routes["length_nm"]
        route_count = len(lengths_nm)
        self._radius_nm = float(traffic.params["radius_nm"][0])
        self._waypoints_nm = [get_route_legs(self.airspace, route)["from_nm"] for route in range(route_count)]

        center = traffic.compute_unit_vectors(np.arange(route_count), lengths_nm / 2).mean(0)
        center /= np.linalg.norm(center)
        longitude = math.atan2(center[1], center[0])
        east = np.array([-math.sin(longitude), math.cos(longitude), 0.0])
        self._axes = np.column_stack([east, np.cross(center, east), center])

        lines = [
            Line(self.build_route_line(traffic, route, 0, length_nm).points, get_route_name(route))
            for route, length_nm in enumerate(lengths_nm)
        ]
        crossings = {
            (round(x, 1), round(y, 1))
            for route in range(route_count)
            for x, y in self._project_points(traffic, route, get_junction_distances(self.airspace, route))
        }
        self._background: tuple[Shape, ...] = (*lines, *(Marker(point, "landmark") for point in sorted(crossings)))
        points = np.concatenate([line.points for line in lines])
        left, bottom = (points.min(0) - _MARGIN_NM).tolist()
        right, top = (points.max(0) + _MARGIN_NM).tolist()
        self._bounds = (left, bottom, right, top)

    def build_scene(self, traffic: Traffic, ownship_index: int | None) -> Scene:
        """Build the scene of one step.

        Args:
            traffic: The aircraft to show.
            ownship_index: The track index of the aircraft in focus, or None.

        Returns:
            The scene. With an ownship, it marks the intruders and has a highlight for each feature and reading.
        """
        tracks = traffic.tracks
        points = self._project_points(traffic, tracks["route"], tracks["flown_nm"])
        next_points = self._project_points(traffic, tracks["route"], tracks["flown_nm"] + _HEADING_LOOKAHEAD_NM)
        roles: dict[int, Role] = {}
        shapes: list[Shape] = []
        highlights: dict[str, tuple[Shape, ...]] = {}
        if ownship_index is not None:
            view = traffic.compute_view(ownship_index)
            roles = {**dict.fromkeys(view.intruder_indices.tolist(), "observed"), ownship_index: "focus"}
            shapes.append(Circle(points[ownship_index], float(traffic.params["separation_nm"][0])))
            highlights = self._build_highlights(traffic, view, points)
        for index, ((x, y), (next_x, next_y)) in enumerate(zip(points, next_points, strict=True)):
            heading = math.atan2(next_y - y, next_x - x)
            label = str(traffic.agent_ids[index])
            shapes.append(Marker((x, y), roles.get(index, "other"), heading, label, int(tracks["slot"][index])))
        minutes, seconds = divmod(round(traffic.clock_s), 60)
        caption = f"{minutes} min {seconds:02d} s, {len(tracks)} aircraft"
        return Scene(self._bounds, "NM", self._background, tuple(shapes), caption, highlights, _LEGEND)

    def _build_highlights(
        self, traffic: Traffic, view: OwnshipView, points: list[Point]
    ) -> dict[str, tuple[Shape, ...]]:
        """Return the shapes that illustrate each feature and reading, by its label."""

        def build_line_ahead(track_index: int, distance_nm: float) -> Line:
            route = int(traffic.tracks["route"][track_index])
            flown_nm = float(traffic.tracks["flown_nm"][track_index])
            length_nm = traffic.airspace.routes["length_nm"][route]
            return self.build_route_line(traffic, route, flown_nm, min(flown_nm + distance_nm, length_nm))

        highlights: dict[str, tuple[Shape, ...]] = {}
        for feature in (
            *features.build_feature_table(len(view.intruder_indices)),
            *features.EXTENDED_READINGS.features,
        ):
            row = view.rows_by_group.get(feature.group)
            if row is None and feature.group != features.OWNSHIP_GROUP:
                continue
            track_index = view.ownship_index if row is None else int(view.intruder_indices[row])
            shapes: tuple[Shape, ...] = (Marker(points[track_index]),)
            if feature.name in ("distance to exit", "route"):
                shapes = (build_line_ahead(track_index, math.inf),)
            elif feature.name in ("distance to ownship", "distance"):
                shapes = (Line((points[view.ownship_index], points[track_index])),)
            elif row is not None and (feature.unit in ("NM", "min") or feature.name == "ownship first"):
                ownship_nm, intruder_nm = view.get_crossing_distances(row)
                shapes = ()
                if feature.name != "intruder to crossing":
                    shapes += (build_line_ahead(view.ownship_index, ownship_nm),)
                if feature.name != "ownship to crossing":
                    shapes += (build_line_ahead(track_index, intruder_nm),)
            highlights[feature.label] = shapes
        return highlights

    def _project_points(self, traffic: Traffic, route: np.ndarray | int, flown_nm: np.ndarray) -> list[Point]:
        east, north, up = (traffic.compute_unit_vectors(route, flown_nm) @ self._axes).T
        horizontal = np.maximum(np.hypot(east, north), 1e-12)
        scale = self._radius_nm * np.arctan2(horizontal, up) / horizontal
        return list(zip((east * scale).tolist(), (north * scale).tolist(), strict=True))

    def build_route_line(self, traffic: Traffic, route: int, from_nm: float, to_nm: float) -> Line:
        """Build a part of a route as a polyline through its waypoints and evenly spaced points.

        Args:
            traffic: Any traffic in the airspace.
            route: The route's index.
            from_nm: One end, as a distance along the route.
            to_nm: The other end.
        """
        low_nm, high_nm = sorted((from_nm, to_nm))
        waypoints_nm = self._waypoints_nm[route]
        inner_waypoints_nm = waypoints_nm[(low_nm < waypoints_nm) & (waypoints_nm < high_nm)]
        samples_nm = np.linspace(low_nm, high_nm, int((high_nm - low_nm) / _MAX_SEGMENT_NM) + 2)
        return Line(tuple(self._project_points(traffic, route, np.sort([*samples_nm, *inner_waypoints_nm]))))
