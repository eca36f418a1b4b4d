"""The scene of the flight: a map in feet east and north of the runway's south end."""

import math

import numpy as np

from cavok.env.scene import Line, Marker, Polygon, Role, Scene, Shape
from flight_env import tables
from flight_env.features import READINGS

_BOUNDS_FT = (-16_000.0, -3000.0, 18_000.0, 51_000.0)
_HEADING_LINE_LENGTH_FT = 3000.0
_RUNWAY_CORNERS = (
    (-tables.RUNWAY_HALF_WIDTH_FT, 0.0),
    (tables.RUNWAY_HALF_WIDTH_FT, 0.0),
    (tables.RUNWAY_HALF_WIDTH_FT, tables.RUNWAY_LENGTH_FT),
    (-tables.RUNWAY_HALF_WIDTH_FT, tables.RUNWAY_LENGTH_FT),
)
_BACKGROUND: tuple[Shape, ...] = (
    Polygon(_RUNWAY_CORNERS),
    Line(((0.0, 0.0), (0.0, tables.TURN_BACK_Y_FT)), "runway"),
    Line(((-3000.0, tables.TURN_RIGHT_Y_FT), (9000.0, tables.TURN_RIGHT_Y_FT)), "turn right"),
    Line(((-3000.0, tables.TURN_BACK_Y_FT), (9000.0, tables.TURN_BACK_Y_FT)), "turn back"),
    Marker((0.0, tables.AIM_POINT_Y_FT), "landmark"),
)
_LEGEND: dict[Role, str] = {"focus": "Cessna", "landmark": "aim"}


def build_scene(state: np.ndarray, elapsed_s: float, is_active: bool, has_focus: bool) -> Scene:
    """Build the scene of one sub-environment.

    Args:
        state: The aircraft state in physical units, `[15]`.
        elapsed_s: The simulated time since the episode started.
        is_active: Whether the episode is still running.
        has_focus: Whether to include a highlight for each reading.

    Returns:
        The scene, in feet.
    """
    x_ft, y_ft = float(state[tables.X]), float(state[tables.Y])
    position = (x_ft, y_ft)
    angle = math.radians(90 - state[tables.HEADING])
    aircraft = Marker(position, "focus", angle, f"{state[tables.HEIGHT]:,.0f} ft", 0 if is_active else None)

    highlights: dict[str, tuple[Shape, ...]] = {}
    if has_focus:
        line_end = (x_ft + _HEADING_LINE_LENGTH_FT * math.cos(angle), y_ft + _HEADING_LINE_LENGTH_FT * math.sin(angle))
        heading_line = Line((position, line_end))
        lines = {
            "x": Line((position, (0.0, y_ft))),
            "y": Line((position, (x_ft, 0.0))),
            "heading": heading_line,
            "track error": heading_line,
        }
        highlights = {label: (lines.get(label, Marker(position)),) for label in READINGS.features.labels}

    minutes, seconds = divmod(int(elapsed_s), 60)
    stage_label = tables.STAGES.labels[int(state[tables.STAGE]) - 1]
    caption = f"{minutes} min {seconds:02d} s, {stage_label}, {state[tables.AIRSPEED]:.0f} kt"
    return Scene(_BOUNDS_FT, "ft", _BACKGROUND, (aircraft,), caption, highlights, _LEGEND)
