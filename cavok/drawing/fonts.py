"""Text in scripts that Matplotlib's default font lacks."""

from functools import cache, lru_cache

from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

_DEFAULT_FAMILY = "DejaVu Sans"
_PLACEHOLDER_FAMILY_PREFIX = "Last Resort"
"""Matplotlib's font with a box for every character."""


@cache
def _read_character_set(path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(path).get_charmap())
    except OSError, RuntimeError:
        # Matplotlib's list of fonts is a cache, which may name a file that has been removed.
        return frozenset()


@lru_cache(maxsize=4096)
def _find_family(character: str) -> str | None:
    """Return the name of an installed font family that has `character`, preferring the default one."""
    entries = sorted(font_manager.fontManager.ttflist, key=lambda entry: (entry.name != _DEFAULT_FAMILY, entry.name))
    for entry in entries:
        is_candidate = entry.style == "normal" and not entry.name.startswith(_PLACEHOLDER_FAMILY_PREFIX)
        if is_candidate and ord(character) in _read_character_set(entry.fname):
            return entry.name
    return None


def make_text_legible(text: Text) -> None:
    """Give a text artist an installed font for each of its characters, and transliterate those that no font has.

    Args:
        text: The artist, which is modified.
    """
    content = text.get_text()
    if content.isascii():
        return
    families = {character: _find_family(character) for character in content if not character.isascii()}
    text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *filter(None, families.values())])))
    text.set_text("".join(character if families.get(character, True) else anyascii(character) for character in content))


def make_figure_legible(figure: Figure) -> None:
    """Apply `make_text_legible` to every text of a figure.

    Args:
        figure: The figure, which is modified.
    """
    for text in figure.findobj(Text):
        make_text_legible(text)
