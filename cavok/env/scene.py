"""A picture of an environment as backend-independent shapes, which figures, renderers and web pages all draw."""

from dataclasses import dataclass, field
from typing import Literal

type Point = tuple[float, float]
Role = Literal["focus", "observed", "other", "landmark"]
"""The agent being explained, an object that it observes, any other moving object, or a fixed location."""


@dataclass(frozen=True)
class Line:
    """A polyline.

    Attributes:
        points: The vertices.
        label: Text to draw at the first vertex.
    """

    points: tuple[Point, ...]
    label: str = ""


@dataclass(frozen=True)
class Polygon:
    """A closed polygon.

    Attributes:
        points: The vertices.
        label: The polygon's name.
    """

    points: tuple[Point, ...]
    label: str = ""


@dataclass(frozen=True)
class Circle:
    """The outline of a circle, in the scene's coordinates."""

    center: Point
    radius: float


@dataclass(frozen=True)
class Marker:
    """A symbol of fixed size.

    Attributes:
        position: Its location.
        role: Selects its color and symbol.
        heading: Radians counterclockwise from the x axis. A marker without a heading is a dot.
        label: Text to draw beside it.
        slot: The agent's slot, if the marker represents an agent.
    """

    position: Point
    role: Role = "other"
    heading: float | None = None
    label: str = ""
    slot: int | None = None


Shape = Line | Polygon | Circle | Marker


@dataclass(frozen=True)
class Scene:
    """One sub-environment at one step.

    Attributes:
        bounds: The visible region, as `(min_x, min_y, max_x, max_y)`.
        unit: The unit of all coordinates.
        background: The shapes that are constant throughout an episode.
        shapes: The shapes that change.
        caption: A line of text, such as the time.
        highlights: For the agent in focus, the shapes that illustrate each feature or reading, by its label.
        legend: The environment's name for each role.
    """

    bounds: tuple[float, float, float, float]
    unit: str
    background: tuple[Shape, ...]
    shapes: tuple[Shape, ...]
    caption: str = ""
    highlights: dict[str, tuple[Shape, ...]] = field(default_factory=dict)
    legend: dict[Role, str] = field(default_factory=dict)
