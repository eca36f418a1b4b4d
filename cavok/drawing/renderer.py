"""Rendering of scenes as RGB arrays or in a window."""

from typing import Any
from warnings import warn

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg

from cavok.drawing.fonts import make_figure_legible
from cavok.drawing.scene import create_map_axes, draw_shapes
from cavok.drawing.style import SECONDARY_COLOR, figure_style
from cavok.env.scene import Scene

_DPI = 100
_MACROBLOCK_SIZE_PX = 16
"""Video encoders need a width and a height that are multiples of this."""


class Renderer:
    """Renders scenes. The background is drawn once and reused until it changes.

    Args:
        window: Whether to show frames in a window instead of returning them.
        fps: The window's frame rate.
    """

    def __init__(self, window: bool = False, fps: float = 20) -> None:
        self._uses_window = window
        self._fps = fps
        self._background: object = None
        self._image: Any = None

    def render(self, scene: Scene) -> np.ndarray | None:
        """Render one frame.

        Args:
            scene: The scene.

        Returns:
            uint8 RGB `[height, width, 3]`, or None if the frame is shown in a window.
        """
        frame = self._draw_frame(scene)
        if not self._uses_window:
            return frame
        self._show_frame(frame)
        return None

    def close(self) -> None:
        """Close the window, if there is one."""
        if self._image is not None:
            from matplotlib import pyplot

            pyplot.close(self._image.figure)
            self._image = None

    def _draw_background(self, scene: Scene) -> None:
        figure, self._axes = create_map_axes(scene)
        size_px = np.round(figure.get_size_inches() * _DPI / _MACROBLOCK_SIZE_PX) * _MACROBLOCK_SIZE_PX
        # Matplotlib truncates the size in pixels, so a rounding error must not make it smaller.
        figure.set_size_inches(*(size_px + 0.01) / _DPI)
        figure.set_dpi(_DPI)
        make_figure_legible(figure)
        self._canvas: Any = FigureCanvasAgg(figure)
        self._canvas.draw()
        self._background = scene.background
        self._background_pixels = self._canvas.copy_from_bbox(figure.bbox)

    def _draw_frame(self, scene: Scene) -> np.ndarray:
        with figure_style():
            if scene.background != self._background:
                self._draw_background(scene)
            self._canvas.restore_region(self._background_pixels)
            caption = self._axes.text(0, 1.02, scene.caption, transform=self._axes.transAxes, color=SECONDARY_COLOR)
            for artist in sorted([*draw_shapes(self._axes, scene.shapes), caption], key=lambda artist: artist.zorder):
                self._axes.draw_artist(artist)
                artist.remove()
        return np.array(np.asarray(self._canvas.buffer_rgba())[..., :3])

    def _show_frame(self, frame: np.ndarray) -> None:
        from matplotlib import pyplot

        if self._image is None:
            figure = pyplot.figure(figsize=(frame.shape[1] / _DPI, frame.shape[0] / _DPI), dpi=_DPI)
            self._image = figure.figimage(frame)
            if figure.canvas.required_interactive_framework is None:
                warn("There is no display for render_mode='human'. Use 'rgb_array' to get frames.", stacklevel=4)
            else:
                figure.show()
        self._image.set_data(frame)
        canvas = self._image.figure.canvas
        if canvas.required_interactive_framework is not None and pyplot.fignum_exists(self._image.figure.number):
            canvas.draw_idle()
            canvas.start_event_loop(1 / self._fps)
