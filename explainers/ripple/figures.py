"""A diagram of a knowledge base in the paper's layout: exceptions to the right, alternatives below."""

from collections.abc import Collection
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from cavok.drawing.style import ACCENT_COLOR, BACKGROUND_COLOR, BORDER_COLOR, SECONDARY_COLOR, TEXT_COLOR, figure_style
from cavok.errors import CavokError
from explainers.ripple.model.kernel import NO_RULE
from explainers.ripple.model.rule_base import RuleBase
from explainers.ripple.model.schema import KnowledgeBaseKey
from explainers.ripple.model.text import escape_unprintable

MAX_PLOTTED_RULES = 150
_MAX_LINE_LENGTH = 60
_CHARACTER_WIDTH_INCHES = 0.068
_LINE_HEIGHT_INCHES = 0.165
_COLUMN_GAP_INCHES = 0.6
_ROW_GAP_INCHES = 0.3
_MARGIN_INCHES = 0.15
_TITLE_HEIGHT_INCHES = 0.45
_DEFAULT_BOX_STYLE: dict[str, Any] = {"facecolor": BACKGROUND_COLOR, "edgecolor": BORDER_COLOR}
_HIGHLIGHTED_BOX_STYLE: dict[str, Any] = {"facecolor": "#fdf3dc", "edgecolor": ACCENT_COLOR}
_ARROW_STYLE = {"arrowstyle": "->", "color": SECONDARY_COLOR, "shrinkA": 0, "shrinkB": 0}
_LABEL_STYLE: dict[str, Any] = {"color": SECONDARY_COLOR, "fontsize": 7}


class _RuleBox(NamedTuple):
    """The grid cell and the text of one rule."""

    column: int
    row: int
    lines: list[str]


def plot_knowledge_base(rules: RuleBase, key: KnowledgeBaseKey, highlighted_rules: Collection[int] = ()) -> Figure:
    """Plot one knowledge base as a tree.

    Args:
        rules: The rule base.
        key: The stage index and control index of the knowledge base.
        highlighted_rules: The numbers of the rules to highlight, such as those that held in a trace.

    Returns:
        The figure.

    Raises:
        CavokError: If the knowledge base has more than `MAX_PLOTTED_RULES` rules.
    """
    knowledge_base = rules.knowledge_bases[key]
    title = escape_unprintable(rules.schema.format_title(key))
    if len(knowledge_base) > MAX_PLOTTED_RULES:
        raise CavokError(
            f"{title} has {len(knowledge_base):,} rules, but a figure can show at most {MAX_PLOTTED_RULES}. "
            "Print the rules as text instead."
        )
    boxes = _compute_layout(rules, key)
    box_width = (max(len(line) for box in boxes.values() for line in box.lines) + 6) * _CHARACTER_WIDTH_INCHES
    box_height = (max(len(box.lines) for box in boxes.values()) + 0.6) * _LINE_HEIGHT_INCHES
    column_pitch = box_width + _COLUMN_GAP_INCHES
    row_pitch = box_height + _ROW_GAP_INCHES
    tree_width = max(box.column for box in boxes.values()) * column_pitch + box_width
    width = max(tree_width, len(title) * _CHARACTER_WIDTH_INCHES * 1.4)
    height = max(box.row for box in boxes.values()) * row_pitch + box_height

    with figure_style():
        figure = Figure(figsize=(width + 2 * _MARGIN_INCHES, height + _TITLE_HEIGHT_INCHES + _MARGIN_INCHES))
        axes = figure.add_axes(
            (0, 0, 1, 1),
            xlim=(-_MARGIN_INCHES, width + _MARGIN_INCHES),
            ylim=(height + _MARGIN_INCHES, -_TITLE_HEIGHT_INCHES),
        )
        axes.set_axis_off()
        axes.text(0, -0.17, title, weight="bold", fontsize=10)
        for rule_number, box in boxes.items():
            left = box.column * column_pitch
            top = box.row * row_pitch
            right = left + box_width
            bottom = top + box_height
            box_style = _HIGHLIGHTED_BOX_STYLE if rule_number in highlighted_rules else _DEFAULT_BOX_STYLE
            axes.add_patch(
                FancyBboxPatch((left, top), box_width, box_height, "round,pad=0,rounding_size=0.05", **box_style)
            )
            _draw_rule_text(axes, box.lines, left, top)
            axes.text(right - 0.06, top + _LINE_HEIGHT_INCHES, str(rule_number), ha="right", **_LABEL_STYLE)

            node = knowledge_base.nodes[rule_number]
            if node["exception"] != NO_RULE:
                center_y = top + box_height / 2
                axes.annotate("", (left + column_pitch, center_y), (right, center_y), arrowprops=_ARROW_STYLE)
                axes.text(right + _COLUMN_GAP_INCHES / 2, center_y - 0.06, "except", ha="center", **_LABEL_STYLE)
            if node["alternative"] != NO_RULE:
                alternative_top = boxes[node["alternative"]].row * row_pitch
                axes.annotate("", (left + 0.3, alternative_top), (left + 0.3, bottom), arrowprops=_ARROW_STYLE)
                axes.text(left + 0.37, bottom + 0.18, "else", **_LABEL_STYLE)
    return figure


def _compute_layout(rules: RuleBase, key: KnowledgeBaseKey) -> dict[int, _RuleBox]:
    """Assign a grid cell to each rule. Only a rule's first exception shares its row."""
    knowledge_base = rules.knowledge_bases[key]
    boxes = {}
    row = -1
    for rule_number, depth, is_entering in knowledge_base.traverse_rules():
        if not is_entering:
            continue
        if not knowledge_base.is_first_exception(rule_number):
            row += 1
        rule = rules.get_rule(key, rule_number)
        lines = [f"{'and' if index else 'if'} {text}" for index, text in enumerate(rule.conditions or ["true"])]
        lines.append(f"then {rule.conclusion_text}")
        boxes[rule_number] = _RuleBox(depth, row, [escape_unprintable(line)[-_MAX_LINE_LENGTH:] for line in lines])
    return boxes


def _draw_rule_text(axes: Axes, lines: list[str], left: float, top: float) -> None:
    for index, line in enumerate(lines):
        weight = "bold" if index == len(lines) - 1 else "normal"
        baseline = top + (index + 1.05) * _LINE_HEIGHT_INCHES
        axes.text(left + 0.08, baseline, line, color=TEXT_COLOR, fontsize=8, weight=weight)
