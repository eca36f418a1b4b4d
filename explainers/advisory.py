"""The explanation of one decision: its causes, the policy's saliency and counterfactual, and a tree's path."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cavok.decision import Decision
from cavok.env.spaces import get_control_slices
from cavok.errors import CavokError, UnknownNameError
from cavok.evaluation.determinism import check_deterministic
from cavok.policy.action_change import measure_action_changes
from cavok.policy.base import Policy
from cavok.policy.conversion import as_policy
from explainers.causal import Advisory, compute_advisories
from explainers.saliency import Counterfactual, Saliency, leg
from explainers.saliency.counterfactuals import find_counterfactual
from explainers.soft_tree.decision_path import DecisionPath, compute_decision_paths
from explainers.soft_tree.provenance import get_provenance
from explainers.soft_tree.tree import Tree
from explainers.web.scene_json import get_action_marks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TREE_FIGURE_NAMES = ("trajectory-plot", "tree-plot")
_POLICY_FIGURE_NAMES = ("saliency-map", "position-map")
FIGURE_NAMES = _TREE_FIGURE_NAMES + _POLICY_FIGURE_NAMES
_SCORE_TIE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`. Each part is computed on first access.

    Attributes:
        policy: The policy that is explained, bound to `decision.env`.
        tree: A tree to show beside the advisory, or None.
        decision: The decision.
    """

    policy: Policy
    tree: Tree | None
    decision: Decision

    @cached_property
    def actions(self) -> np.ndarray:
        """The actions of all agents at this step, `[1, slots]` or `[1, slots, controls]`."""
        if self.decision.recorded_actions is not None:
            return self.decision.recorded_actions
        return self.policy.select_actions(self.decision.step)

    @cached_property
    def advisory(self) -> Advisory:
        """The agent's action, with its causes and their consequences."""
        slot = self.decision.slot
        return compute_advisories(self.policy, self.decision.env, self.actions, slots=[slot])[slot]

    @cached_property
    def saliency(self) -> Saliency:
        """The LEG saliency of the policy, without its shield."""
        return leg(self.policy.unshielded, self.decision.factors)

    @cached_property
    def counterfactual(self) -> Counterfactual | None:
        """The smallest change of one factor that changes the unshielded action, or None if there is none."""
        policy = self.policy.unshielded
        if policy.is_random:
            return None
        return find_counterfactual(policy, self.decision.factors, self.decision.env.describe_action)

    @cached_property
    def _tree_path(self) -> DecisionPath | None:
        return None if self.tree is None else compute_decision_paths(self.tree, self.decision.observation[None])[0]

    @cached_property
    def _tree_warning(self) -> str | None:
        return None if self.tree is None else get_provenance(self.tree, self.policy.unshielded).warning

    @property
    def tree_agrees(self) -> bool:
        """Whether there is a tree, and it selects the agent's action."""
        action = self.actions[0, self.decision.slot]
        return self._tree_path is not None and bool(
            measure_action_changes(self.policy, self._tree_path.action, action) <= 1
        )

    @property
    def path(self) -> DecisionPath | None:
        """The tree's path, if the tree was distilled from this policy and selects its action. Otherwise None."""
        return self._tree_path if self.tree_agrees and self._tree_warning is None else None

    @cached_property
    def tree_sentence(self) -> str | None:
        """The inputs that contributed most to `path`, or why there is no path. None without a tree."""
        if self._tree_path is None or self._tree_warning is not None:
            return self._tree_warning
        env = self.decision.env
        tree_action = env.describe_action(self._tree_path.action)
        if not self.tree_agrees:
            return f"The tree would choose “{tree_action}”, so its path does not explain this decision."
        slot = self.decision.slot
        clauses = env.describe_features(0, {slot: self._tree_path.select_reasons()})[slot]
        return f"The tree chooses “{tree_action}”: {'; '.join(clauses) or 'it always does'}."

    def sentences(self) -> dict[str, str]:
        """Return one sentence for each of the keys "advisory", "saliency" and "counterfactual"."""
        if self.counterfactual is not None:
            counterfactual_sentence = self.counterfactual.sentence()
        elif self.policy.unshielded.is_random:
            counterfactual_sentence = "The policy chooses at random."
        else:
            counterfactual_sentence = "No change of any one quantity within its valid range would change this decision."
        prefix = "" if self.policy.unshielded is self.policy else "Before the shield: "
        return {
            "advisory": self.advisory.sentence,
            "saliency": prefix + self.saliency.sentence(),
            "counterfactual": prefix + counterfactual_sentence,
        }

    def sentence(self) -> str:
        """Return the advisory's sentence."""
        return self.advisory.sentence

    def to_dict(self) -> dict[str, Any]:
        """Return the keys of `Advisory.to_dict` and all other parts, as JSON-serializable values."""
        return self.advisory.to_dict() | {
            "sentences": self.sentences(),
            "tree_agrees": self.tree_agrees,
            "tree_sentence": self.tree_sentence,
            "path": self.path.to_dict() if self.path else None,
            "saliency": self.saliency.to_dict(),
            "counterfactual": self.counterfactual.to_dict() if self.counterfactual else None,
        }

    @property
    def figure_names(self) -> tuple[str, ...]:
        """The available figures. Without a `path` the tree's two are omitted: they would explain something else."""
        return FIGURE_NAMES if self.path else _POLICY_FIGURE_NAMES

    def figure(self, name: str, rank_by: str = "contribution") -> "Figure":
        """Plot one figure.

        Args:
            name: One of `figure_names`.
            rank_by: How the trajectory plot ranks a node's inputs: by "contribution" or by "weight".

        Returns:
            The figure.

        Raises:
            UnknownNameError: If `name` is not in `figure_names`.
        """
        from explainers.saliency.figures import plot_position_map
        from explainers.soft_tree.figures import plot_trajectory, plot_tree

        if name not in self.figure_names:
            raise UnknownNameError("figure for this decision:", name, self.figure_names)
        if self.path and name == "trajectory-plot":
            return plot_trajectory(self.path, self.decision.scene, self.tree_sentence or "", rank_by)
        if self.path and name == "tree-plot":
            return plot_tree(self.path.tree, self.path)
        if name == "saliency-map":
            return self.saliency.figure()
        return plot_position_map(self.decision.scene, *self._format_marks())

    def _format_marks(self) -> tuple[dict[int, str], str]:
        """Return the abbreviation of each agent's action by slot, and the text that defines the abbreviations."""
        env = self.decision.env
        rows = self.actions[0].reshape(env.num_slots, -1)
        if env.continuous_actions is not None:
            features = env.continuous_actions.features
            texts = (", ".join(f"{value:+.2g}" for value in row) for row in features.to_units(rows))
            titles = (f"{control.label} in {control.unit}" if control.unit else control.label for control in features)
            return dict(enumerate(texts)), f"In parentheses: {', '.join(titles)}"
        marks = get_action_marks(env)
        legend = ", ".join(f"{mark}: {action}" for mark, action in zip(marks, env.action_names, strict=True))
        starts = [control.start for control in get_control_slices(env.action_sizes)]
        return dict(enumerate(" ".join(marks[index] for index in row) for row in rows + starts)), legend


def _check_recorded_action(policy: Policy, decision: Decision, recorded_action: np.ndarray) -> None:
    """Raise unless the policy would take `recorded_action`, or gives it the same score to within rounding."""
    action = policy.select_actions(decision.step)[0, decision.slot]
    if measure_action_changes(policy, action, recorded_action) <= 1:
        return
    if policy.continuous_actions is None and policy.unshielded is policy:
        scores = policy(decision.observation)
        starts = [control.start for control in get_control_slices(policy.action_sizes)]
        if (scores[recorded_action + starts] >= scores[action + starts] - _SCORE_TIE_TOLERANCE).all():
            return
    raise CavokError(
        f"This policy did not make the recorded decision: {decision.agent} chose "
        f"“{decision.env.describe_action(recorded_action)}”, and it would choose "
        f"“{decision.env.describe_action(action)}”."
    )


def explain(policy: Callable[[np.ndarray], Any], tree: Tree | None, decision: Decision) -> Explanation:
    """Explain one decision of a policy.

    Args:
        policy: A deterministic policy or policy function, or a shield around one.
        tree: None, or a tree whose path to show if it was distilled from the policy. The advisory does not use it.
        decision: The decision.

    Returns:
        The explanation.

    Raises:
        CavokError: If the policy or tree is incompatible with the environment, the policy is not deterministic,
            or it would not take the recorded action.
    """
    if tree is not None:
        tree.check_compatible(decision.env)
        tree = tree.bind(decision.env)
    policy = as_policy(policy, decision.env)
    check_deterministic(policy.unshielded, decision.snapshot.task, "An explanation")
    if decision.recorded_actions is not None and not policy.unshielded.is_random:
        _check_recorded_action(policy, decision, decision.recorded_actions[0, decision.slot])
    return Explanation(policy, tree, decision)
