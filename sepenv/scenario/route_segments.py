"""Joining of the line segments in which geographic data stores a route."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from cavok.errors import CavokError
from sepenv.geometry.sphere import Waypoints

_COORDINATE_DECIMALS = 5
"""End points are equal if they agree to this many decimals of a degree, which is about 1 m."""


class Segment(NamedTuple):
    """A directed polyline.

    Attributes:
        waypoints: Latitudes and longitudes in degrees.
        name: The name of its route, or an empty string.
        group: Only segments of one group are joined.
        location: The file and feature that error messages name.
    """

    waypoints: Waypoints
    name: str
    group: Hashable
    location: str


def join_segments(segments: Sequence[Segment]) -> list[Segment]:
    """Join each segment to the one of its group that starts where it ends, unless that one reverses its last leg.

    Args:
        segments: The segments, in any order.

    Returns:
        One segment for each chain, in the order of the chains' first segments. Closed chains come last.

    Raises:
        CavokError: If the segments of a group branch or merge.
    """
    successors = _find_successors(segments)
    continuations = set(successors.values())
    visited: set[int] = set()
    chains = []
    for first_index in sorted(range(len(segments)), key=continuations.__contains__):
        if first_index in visited:
            continue
        waypoints = [segments[first_index].waypoints[0]]
        index: int | None = first_index
        while index is not None and index not in visited:
            visited.add(index)
            waypoints += segments[index].waypoints[1:]
            index = successors.get(index)
        chains.append(segments[first_index]._replace(waypoints=tuple(waypoints)))
    return chains


def _find_successors(segments: Sequence[Segment]) -> dict[int, int]:
    """Return the index of the segment that continues each segment, where there is one."""
    points = [[_round_point(point) for point in segment.waypoints] for segment in segments]
    indices_by_start = defaultdict(list)
    for index, segment in enumerate(segments):
        indices_by_start[segment.group, points[index][0]].append(index)
    successors: dict[int, int] = {}
    continuations: set[int] = set()
    for index, segment in enumerate(segments):
        for candidate in indices_by_start[segment.group, points[index][-1]]:
            if candidate == index or points[candidate][1] == points[index][-2]:
                continue
            if index in successors or candidate in continuations:
                latitude, longitude = segment.waypoints[-1]
                raise CavokError(
                    f"{segment.location}: the lines of this route branch or merge at latitude {latitude:g}, "
                    f"longitude {longitude:g}. Give each route from entry to exit its own feature and name."
                )
            successors[index] = candidate
            continuations.add(candidate)
    return successors


def _round_point(point: tuple[float, float]) -> tuple[float, float]:
    return round(point[0], _COORDINATE_DECIMALS), round(point[1] % 360, _COORDINATE_DECIMALS) % 360
