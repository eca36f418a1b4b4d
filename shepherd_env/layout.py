"""Validation of a scenario's geometry."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product

import shapely

type Point = tuple[float, float]


def _check_inside_field(size_m: float, points: Mapping[str, Point]) -> None:
    for name, point in points.items():
        if min(point) < 0 or max(point) > size_m:
            raise ValueError(
                f"{name} {list(point)} is outside the field; coordinates must be from 0 to size_m={size_m:g}."
            )


def _find_free_regions(size_m: float, obstacles: Sequence[Point], obstacle_radius_m: float) -> list[shapely.Geometry]:
    """Return the connected parts of the field that the obstacles leave."""
    circles = [shapely.Point(center).buffer(obstacle_radius_m) for center in obstacles]
    return list(shapely.get_parts(shapely.box(0, 0, size_m, size_m).difference(shapely.union_all(circles))))


@lru_cache(maxsize=64)
def check_layout(
    size_m: float,
    obstacles: tuple[Point, ...],
    obstacle_radius_m: float,
    flock_start: tuple[Point, Point],
    dog_start: Point,
    target: Point,
) -> None:
    """Check that all points are inside the field and that the flock can reach the target.

    Args:
        size_m: The side length of the field.
        obstacles: The centers of the obstacles.
        obstacle_radius_m: The radius of each obstacle's circle.
        flock_start: The south-west and north-east corners of the flock's initial box.
        dog_start: The dogs' initial position.
        target: The target's position.

    Raises:
        ValueError: If the layout is invalid. The message names the first invalid value.
    """
    points = {
        "flock_start[0]": flock_start[0],
        "flock_start[1]": flock_start[1],
        "dog_start": dog_start,
        "target": target,
    }
    points |= {f"obstacles[{index}]": center for index, center in enumerate(obstacles)}
    _check_inside_field(size_m, points)

    (west, south), (east, north) = flock_start
    if west >= east or south >= north:
        raise ValueError("flock_start must be a box's south-west corner followed by its north-east corner.")

    start_box = shapely.box(west, south, east, north)
    target_point = shapely.Point(target)
    centers = [shapely.Point(center) for center in obstacles]
    for index, center in enumerate(centers):
        for name, shape in (("flock_start", start_box), ("the target", target_point)):
            if center.distance(shape) <= obstacle_radius_m:
                raise ValueError(
                    f"obstacles[{index}] {list(obstacles[index])} overlaps {name}: "
                    f"it acts as a circle of radius {obstacle_radius_m:.3g} m."
                )

    regions = _find_free_regions(size_m, obstacles, obstacle_radius_m)
    if not any(shapely.intersects(part, [start_box, target_point]).all() for part in regions):
        raise ValueError(
            f"The obstacles, as circles of radius {obstacle_radius_m:.3g} m, leave no path from flock_start to the "
            "target."
        )


@lru_cache(maxsize=64)
def check_herding_layout(
    size_m: float,
    pen: Point | None,
    pen_radius_m: float,
    obstacles: tuple[Point, ...],
    obstacle_radius_m: float,
    groups: tuple[Point, ...],
    group_radius_m: float,
) -> None:
    """Check that the listed objects of a herding scenario are inside the field and that each group can reach the pen.

    Args:
        size_m: The side length of the field.
        pen: The pen's center, or None if it is sampled.
        pen_radius_m: The pen's radius.
        obstacles: The centers of the listed obstacles.
        obstacle_radius_m: The radius of each obstacle.
        groups: The centers of the listed groups.
        group_radius_m: The radius of the circle in which a group starts.

    Raises:
        ValueError: If the layout is invalid. The message names the first invalid value.
    """
    obstacle_circles = {f"obstacles[{index}]": (center, obstacle_radius_m) for index, center in enumerate(obstacles)}
    group_circles = {f"groups[{index}]": (center, group_radius_m) for index, center in enumerate(groups)}
    pen_circles = {} if pen is None else {"pen": (pen, pen_radius_m)}
    circles = pen_circles | obstacle_circles | group_circles
    _check_inside_field(size_m, {name: center for name, (center, _) in circles.items()})
    for pairs in (product(obstacle_circles, pen_circles | group_circles), product(group_circles, pen_circles)):
        for name, other_name in pairs:
            (center, radius_m), (other_center, other_radius_m) = circles[name], circles[other_name]
            if math.dist(center, other_center) < radius_m + other_radius_m:
                raise ValueError(
                    f"{name} {list(center)} overlaps {other_name} {list(other_center)}: "
                    f"their radii are {radius_m:g} m and {other_radius_m:g} m."
                )
    if pen is None:
        return
    regions = _find_free_regions(size_m, obstacles, obstacle_radius_m)
    reachable_region = shapely.union_all(
        [region for region in regions if shapely.intersects(region, shapely.Point(pen))]
    )
    for name, (center, _) in group_circles.items():
        if not reachable_region.intersects(shapely.Point(center)):
            raise ValueError(
                f"Obstacles of radius {obstacle_radius_m:g} m leave no path from {name} {list(center)} to the pen."
            )
