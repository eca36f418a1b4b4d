"""The marker styles."""

from cavok.drawing.style import ROLE_STYLES


def test_role_styles_are_distinct_without_color():
    styles = [ROLE_STYLES[role] for role in ("focus", "observed", "other")]
    assert len({(tuple(style["outline"]), style["filled"]) for style in styles}) == len(styles)
