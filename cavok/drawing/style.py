"""Colors, marker styles and the Matplotlib settings of every figure."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

from cavok.env.scene import Role

TEXT_COLOR = "#1c2530"
SECONDARY_COLOR = "#5d6b7a"
BORDER_COLOR = "#b4bec9"
BACKGROUND_COLOR = "#f1f3f6"
ACCENT_COLOR = "#e69f00"


class RoleStyle(TypedDict):
    """The appearance of the markers that have one role.

    Attributes:
        color: A hexadecimal RGB color.
        outline: The vertices of the symbol of a marker with a heading, pointing along the x axis.
        size: The symbol's size in points.
        filled: Whether the symbol is filled with `color`.
        dot: The Matplotlib symbol of a marker without a heading.
    """

    color: str
    outline: list[tuple[float, float]]
    size: int
    filled: bool
    dot: str


_TRIANGLE = [(1, 0), (-0.8, 0.65), (-0.8, -0.65)]
_DART = [(1, 0), (-0.8, 0.8), (-0.25, 0), (-0.8, -0.8)]
# Roles differ in outline as well as in color, and color-blind readers can distinguish the colors.
ROLE_STYLES: dict[Role, RoleStyle] = {
    "focus": {"color": "#009e73", "outline": _TRIANGLE, "size": 14, "filled": True, "dot": "s"},
    "observed": {"color": "#d5401e", "outline": _DART, "size": 12, "filled": True, "dot": "o"},
    "other": {"color": "#0072b2", "outline": _TRIANGLE, "size": 9, "filled": False, "dot": "o"},
    "landmark": {"color": SECONDARY_COLOR, "outline": _TRIANGLE, "size": 6, "filled": True, "dot": "D"},
}
_RC_PARAMS: Any = {
    "font.size": 9,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # Dollar signs in a scenario's name must not be parsed as TeX.
    "axes.edgecolor": BORDER_COLOR,
    "axes.labelcolor": SECONDARY_COLOR,
    "xtick.color": SECONDARY_COLOR,
    "ytick.color": SECONDARY_COLOR,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cavok",
    "pdf.fonttype": 42,
}
_RC_PARAMS_LOCK = threading.RLock()


@contextmanager
def figure_style() -> Iterator[None]:
    """Apply cavok's Matplotlib settings within the context, and hold a lock because they are global."""
    import matplotlib as mpl

    with _RC_PARAMS_LOCK, mpl.rc_context(_RC_PARAMS):
        yield
