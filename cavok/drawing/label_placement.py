"""Greedy placement of labels around markers, so that a crowded map stays legible.

The kernels measure lengths in text heights. A box is a row of center x, center y, width and height.
"""

import math
from collections.abc import Sequence

import numpy as np

from cavok.env.scene import Marker
from cavok.jit.decorators import jit_inline, jit_kernel

LABEL_OFFSET = 1.0
"""The distance from a marker to its label, in text heights."""
_CHARACTER_WIDTH = 0.62
_MARKER_SIZE = 1.3
_CANDIDATE_OCTANTS = (0, 4, 1, -1, 3, -3, 2, -2)
"""The directions to try, as multiples of 45 degrees from a marker's left, in order of preference."""
_ALIGNMENT_THRESHOLD = 0.4
_OVERLAP_TOLERANCE = 0.2


@jit_kernel
def _get_alignment(component: float) -> int:
    """Round one component of a unit vector to -1, 0 or 1."""
    if component > _ALIGNMENT_THRESHOLD:
        return 1
    if component < -_ALIGNMENT_THRESHOLD:
        return -1
    return 0


@jit_inline
def _compute_overlap_area(boxes: np.ndarray, excluded_index: int, x: float, y: float, width: float) -> float:
    """Return the area in which a label centered at (`x`, `y`) overlaps `boxes`, other than `excluded_index`."""
    area = 0.0
    for index in range(len(boxes)):
        overlap_x = (width + boxes[index, 2]) / 2 - abs(x - boxes[index, 0])
        overlap_y = (1 + boxes[index, 3]) / 2 - abs(y - boxes[index, 1])
        if index != excluded_index and overlap_x > 0 and overlap_y > 0:
            area += min(overlap_x, width, boxes[index, 2]) * min(overlap_y, 1.0, boxes[index, 3])
    return area


@jit_inline
def _compute_label_center(x: float, y: float, angle: float, width: float) -> tuple[float, float]:
    """Return the center of a label that is offset from (`x`, `y`) in the direction `angle`."""
    return (
        x + LABEL_OFFSET * math.cos(angle) + _get_alignment(math.cos(angle)) * width / 2,
        y + LABEL_OFFSET * math.sin(angle) + _get_alignment(math.sin(angle)) / 2,
    )


@jit_inline
def _set_box(box: np.ndarray, x: float, y: float, width: float, height: float) -> None:
    box[0] = x
    box[1] = y
    box[2] = width
    box[3] = height


@jit_kernel
def _select_angles(points: np.ndarray, preferred_angles: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return the direction of least overlap for each label."""
    count = len(points)
    angles = preferred_angles.copy()
    # The labels' boxes come first, and then the markers'.
    boxes = np.zeros((2 * count, 4))
    for index in range(count):
        _set_box(boxes[count + index], points[index, 0], points[index, 1], _MARKER_SIZE, _MARKER_SIZE)
    # In the second pass, earlier labels can move away from later ones.
    for _ in range(2):
        for label_index in np.flatnonzero(widths):
            width = widths[label_index]
            min_area = math.inf
            for octant in _CANDIDATE_OCTANTS:
                angle = preferred_angles[label_index] + octant * math.pi / 4
                x, y = _compute_label_center(points[label_index, 0], points[label_index, 1], angle, width)
                area = _compute_overlap_area(boxes, int(label_index), x, y, width)
                if area < min_area - _OVERLAP_TOLERANCE:
                    min_area = area
                    angles[label_index] = angle
                    _set_box(boxes[label_index], x, y, width, 1.0)
    return angles


@jit_kernel
def _compute_disjoint_mask(points: np.ndarray, angles: np.ndarray, widths: np.ndarray) -> np.ndarray:
    boxes = np.zeros((len(points), 4))
    for index in range(len(points)):
        x, y = _compute_label_center(points[index, 0], points[index, 1], angles[index], widths[index])
        if _compute_overlap_area(boxes, index, x, y, widths[index]) <= _OVERLAP_TOLERANCE:
            _set_box(boxes[index], x, y, widths[index], 1.0)
    return boxes[:, 2] > 0


def _estimate_widths(texts: Sequence[str]) -> np.ndarray:
    return np.array([len(text) for text in texts]) * _CHARACTER_WIDTH


def select_disjoint_labels(
    anchors: Sequence[tuple[float, float]], angles: Sequence[float], texts: Sequence[str], text_height: float
) -> list[int]:
    """Select the labels that cover no earlier selected label.

    Args:
        anchors: The point that each label belongs to, in the scene's unit.
        angles: The direction in radians from each anchor to its label.
        texts: The labels.
        text_height: The height of a label, in the scene's unit.

    Returns:
        The indices of the selected labels, in ascending order.
    """
    points = np.array(anchors, np.float64).reshape(-1, 2) / text_height
    widths = _estimate_widths(texts)
    return np.flatnonzero(_compute_disjoint_mask(points, np.array(angles, np.float64), widths)).tolist()


def compute_label_angles(markers: Sequence[Marker], texts: Sequence[str], text_height: float) -> list[float]:
    """Select the side of each marker on which its label overlaps the least.

    Args:
        markers: The markers.
        texts: The label of each marker, which may be empty.
        text_height: The height of a label, in the scene's unit.

    Returns:
        The direction in radians from each marker to its label.
    """
    points = np.array([marker.position for marker in markers], np.float64).reshape(-1, 2) / text_height
    left_angles = np.array([(marker.heading or 0) + math.pi / 2 for marker in markers], np.float64)
    angles: list[float] = _select_angles(points, left_angles, _estimate_widths(texts)).tolist()
    return angles


def get_text_alignment(angle: float) -> tuple[int, int]:
    """Get the directions in which a label extends from its anchor.

    Args:
        angle: The direction in radians from the marker to the label.

    Returns:
        For x and for y: -1, 1, or 0 if the label is centered.
    """
    return _get_alignment(math.cos(angle)), _get_alignment(math.sin(angle))
