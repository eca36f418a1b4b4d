"""Encoding and saving of figures."""

import io
import warnings
from pathlib import Path

from matplotlib.figure import Figure

from cavok.drawing.fonts import make_figure_legible
from cavok.drawing.style import figure_style
from cavok.errors import UnknownNameError
from cavok.utils.output_files import atomic_write

FIGURE_FORMATS = ("png", "svg", "pdf")


def encode_figure(figure: Figure, file_format: str) -> bytes:
    """Encode a figure as the content of an image file.

    Args:
        figure: The figure.
        file_format: "png", "svg" or "pdf".

    Returns:
        The encoded figure.

    Raises:
        UnknownNameError: If `file_format` is not supported.
    """
    if file_format not in FIGURE_FORMATS:
        raise UnknownNameError("figure format", file_format, FIGURE_FORMATS)
    buffer = io.BytesIO()
    with figure_style(), warnings.catch_warnings():
        if file_format == "svg":
            # An SVG file keeps its text, which the viewer draws with its own fonts.
            warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from font")
        else:
            make_figure_legible(figure)
        figure.savefig(buffer, format=file_format, dpi=150, facecolor="white")
    return buffer.getvalue()


def save_figure(figure: Figure, path: str | Path) -> None:
    """Write a figure to a file atomically.

    Args:
        figure: The figure.
        path: The file. Its suffix selects the format: `.png`, `.svg` or `.pdf`.

    Raises:
        UnknownNameError: If the suffix is not supported.
    """
    content = encode_figure(figure, Path(path).suffix.lstrip(".").lower())
    with atomic_write(Path(path)) as temporary_path:
        temporary_path.write_bytes(content)
