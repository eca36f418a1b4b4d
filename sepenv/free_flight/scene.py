"""Free flight as a scene: the sector, restricted areas, aircraft and goals, in NM east and north of the origin."""

import math
from collections.abc import Iterable

import numpy as np

from cavok.env.features import Feature
from cavok.env.scene import Circle, Line, Marker, Point, Polygon, Role, Scene, Shape
from sepenv.free_flight.actions import CANDIDATE_NAMES
from sepenv.free_flight.dynamics.prediction import compute_candidate_paths
from sepenv.free_flight.features import OWNSHIP_GROUP
from sepenv.free_flight.tables import GOAL, NM_PER_DEGREE, SECTOR, SEPARATION_NM, STEP_S, StateArrays

_MARGIN_NM = 6.0
_LEGEND: dict[Role, str] = {"focus": "ownship", "observed": "intruder", "other": "other aircraft", "landmark": "goal"}


class SceneBuilder:
    """Builds the shapes of one sub-environment.

    Args:
        state: A state of one sub-environment, which must not change afterwards.
    """

    def __init__(self, state: StateArrays) -> None:
        self._state = state
        self._episode = state.episodes[0]
        self._aircraft = state.aircraft[0]

    def project_points(self, coordinates: np.ndarray) -> tuple[Point, ...]:
        """Convert latitudes and longitudes `[n, 2]` to points of the scene."""
        origin_lat = self._episode["origin_lat"]
        north_nm, east_nm = ((coordinates - (origin_lat, self._episode["origin_lon"])) * NM_PER_DEGREE).T
        return tuple(zip((east_nm * math.cos(math.radians(origin_lat))).tolist(), north_nm.tolist(), strict=True))

    def build_polygon(self, index: int) -> Polygon:
        """Return the sector, or the restricted area with this index among the polygons."""
        start, stop = self._state.polygons[0, index]
        label = "" if index == SECTOR else f"area {index - 1}"
        return Polygon(self.project_points(self._state.vertices[0, start:stop]), label)

    def build_route(self, slot: int) -> Line:
        """Return the route of an active aircraft, from its position to its goal."""
        flight = self._aircraft[slot]
        points = [self._get_position(slot)]
        waypoint = flight["waypoint"]
        while waypoint != GOAL and len(points) <= self._episode["waypoint_count"]:
            north_nm, east_nm = self._state.waypoints[0, :, waypoint].tolist()
            points.append((east_nm, north_nm))
            waypoint = self._state.successors[0, slot, waypoint]
        return Line((*points, self._get_goal(slot)))

    def build_scene(self, slot: int | None, intruder_slots: list[int], features: Iterable[Feature]) -> Scene:
        """Build the scene.

        Args:
            slot: The aircraft in focus, or None.
            intruder_slots: The slots in its intruder rows.
            features: Its features and readings.

        Returns:
            The scene. With an ownship, it has its route, marks its intruders, and illustrates its features.
        """
        outline = self.build_polygon(SECTOR).points
        ranges = self._state.polygons[0].tolist()
        areas = [self.build_polygon(index) for index, (start, stop) in enumerate(ranges) if index and stop > start]
        roles: dict[int | None, Role] = {**dict.fromkeys(intruder_slots, "observed"), slot: "focus"}
        active_slots = np.flatnonzero(self._state.agent_ids[0] >= 0).tolist()
        shapes: list[Shape] = [Marker(self._get_goal(other), "landmark", label=str(other)) for other in active_slots]
        highlights: dict[str, tuple[Shape, ...]] = {}
        if slot is not None:
            shapes += [self.build_route(slot), Circle(self._get_position(slot), SEPARATION_NM)]
            shapes_by_group = self._build_group_shapes(slot, intruder_slots)
            highlights = {item.label: shapes_by_group[item.group] for item in features if item.group in shapes_by_group}
        for other in active_slots:
            heading = math.radians(90 - self._aircraft[other]["heading_deg"])
            shapes.append(Marker(self._get_position(other), roles.get(other, "other"), heading, str(other), other))
        left, bottom = (np.min(outline, 0) - _MARGIN_NM).tolist()
        right, top = (np.max(outline, 0) + _MARGIN_NM).tolist()
        minutes, seconds = divmod(int(self._episode["cycles"]) * STEP_S, 60)
        caption = f"{minutes} min {seconds:02d} s, {len(active_slots)} aircraft"
        background: tuple[Shape, ...] = (Line((*outline, outline[0])), *areas)
        return Scene((left, bottom, right, top), "NM", background, tuple(shapes), caption, highlights, _LEGEND)

    def _get_position(self, slot: int) -> Point:
        return float(self._aircraft[slot]["east_nm"]), float(self._aircraft[slot]["north_nm"])

    def _get_goal(self, slot: int) -> Point:
        return float(self._aircraft[slot]["goal_east_nm"]), float(self._aircraft[slot]["goal_north_nm"])

    def _build_group_shapes(self, slot: int, intruder_slots: list[int]) -> dict[str, tuple[Shape, ...]]:
        """Return the shapes that illustrate each group of features, by its name."""
        shapes: dict[str, tuple[Shape, ...]] = {OWNSHIP_GROUP: (self.build_route(slot),)}
        for row, other in enumerate(intruder_slots):
            shapes[f"intruder {row + 1}"] = (Marker(self._get_position(other)),)
        displacements_nm = compute_candidate_paths(self._aircraft, slot).transpose(2, 0, 1)[..., ::-1]
        paths = displacements_nm / (self._aircraft[slot]["east_scale"], 1) + self._get_position(slot)
        for name, path in zip(CANDIDATE_NAMES, paths.tolist(), strict=True):
            shapes[name] = (Line(tuple(map(tuple, path))),)
        return shapes
