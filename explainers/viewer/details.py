"""The parts of an explanation that are too slow to compute for every agent at every step."""

from typing import Any

from cavok.errors import UnsupportedEnvError
from explainers.advisory import Explanation

_SCENE_FIGURE_NAMES = ("trajectory-plot", "position-map")


def list_figure_names(explanation: Explanation) -> list[str]:
    """List the figures of an explanation that its environment can draw.

    Args:
        explanation: The explanation.

    Returns:
        `explanation.figure_names`, without those that need a scene if the environment has none.
    """
    try:
        explanation.decision.env.scene()
    except UnsupportedEnvError:
        return [name for name in explanation.figure_names if name not in _SCENE_FIGURE_NAMES]
    return list(explanation.figure_names)


def serialize_details(explanation: Explanation) -> dict[str, Any]:
    """Serialize the sentences that follow the advisory, and the names of the figures.

    Args:
        explanation: The explanation.

    Returns:
        The argument of `AgentCard.renderDetails`.
    """
    sentences = explanation.sentences()
    paragraphs = {
        "Counterfactual": sentences["counterfactual"],
        "Saliency": sentences["saliency"],
        "Tree": explanation.tree_sentence,
    }
    return {
        "paragraphs": [[title, text] for title, text in paragraphs.items() if text],
        "figure_names": list_figure_names(explanation),
    }
