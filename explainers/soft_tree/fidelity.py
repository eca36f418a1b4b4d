"""The agreement of a surrogate with its teacher, with the baselines that a constant prediction achieves."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cavok.env.features import Features
from cavok.env.spaces import get_control_slices, get_default_action_names
from explainers.soft_tree.tree import Tree

type Table = tuple[list[str], list[list[str]]]


def _divide(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def _format_percentage(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{fraction:.1%}"


@dataclass(frozen=True)
class ActionAgreement:
    """The agreement on one action, or on a set of actions. A match needs the same action, not just one of the set.

    Attributes:
        action: The name of the action or of the set.
        decisions: How often the teacher takes it.
        recall: The fraction of those decisions in which the surrogate does too, or None if there are none.
        precision: Of the decisions in which the surrogate takes it, the fraction in which the teacher does too, or
            None if there are none.
    """

    action: str
    decisions: int
    recall: float | None
    precision: float | None

    @classmethod
    def from_counts(cls, action: str, counts: np.ndarray) -> ActionAgreement:
        """Create the agreement from `counts`, `[3]`: the teacher's decisions, the surrogate's, and the matches."""
        teacher_count, surrogate_count, match_count = counts
        return cls(
            action, int(teacher_count), _divide(match_count, teacher_count), _divide(match_count, surrogate_count)
        )


@dataclass(frozen=True)
class Fidelity:
    """The agreement between the discrete actions of a surrogate and of its teacher.

    Attributes:
        fidelity: The fraction of decisions on which they agree, in every control.
        majority: The fidelity of always predicting the teacher's most frequent action.
        mean_recall: The recall of each of the teacher's actions, averaged. With one control, a constant prediction
            scores one over the number of these actions.
        decisions: The number of decisions.
        actions: The agreement on each action.
        rare_actions: The agreement on all actions but the most frequent one of each control.
    """

    fidelity: float
    majority: float
    mean_recall: float
    decisions: int
    actions: tuple[ActionAgreement, ...]
    rare_actions: ActionAgreement

    @classmethod
    def from_actions(
        cls,
        teacher_actions: np.ndarray,
        surrogate_actions: np.ndarray,
        action_sizes: Sequence[int] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> Fidelity:
        """Compare the actions of two policies on the same observations.

        Args:
            teacher_actions: The teacher's actions, `[n]` or `[n, controls]`.
            surrogate_actions: The surrogate's actions, of the same shape.
            action_sizes: The number of actions of each control. By default, up to the largest that occurs.
            action_names: The name of each action. By default, generic names.

        Returns:
            Their agreement.
        """
        num_decisions = len(teacher_actions)
        expected = teacher_actions.reshape(num_decisions, -1)
        actual = surrogate_actions.reshape(num_decisions, -1)
        action_sizes = action_sizes or (np.maximum(expected.max(0), actual.max(0)) + 1).tolist()
        names = action_names or get_default_action_names(sum(action_sizes))
        controls = get_control_slices(action_sizes)
        offsets = np.array([control.start for control in controls])
        is_match = expected == actual
        columns = (expected + offsets, actual + offsets, (expected + offsets)[is_match])
        counts = np.column_stack([np.bincount(values.ravel(), minlength=len(names)) for values in columns])
        actions = tuple(map(ActionAgreement.from_counts, names, counts, strict=True))
        commonest = [control.start + counts[control, 0].argmax() for control in controls]
        rare_name = f"all but {names[commonest[0]]}" if len(controls) == 1 else "all but each control's commonest"
        joint_actions = expected @ np.cumprod([1, *action_sizes[:-1]])
        return cls(
            fidelity=float(is_match.all(1).mean()),
            majority=float(np.unique_counts(joint_actions).counts.max() / num_decisions),
            mean_recall=float(np.mean([action.recall for action in actions if action.recall is not None])),
            decisions=num_decisions,
            actions=actions,
            rare_actions=ActionAgreement.from_counts(rare_name, np.delete(counts, commonest, 0).sum(0)),
        )

    def get_metrics(self) -> dict[str, float]:
        """Return the numbers to log during training. Those that are undefined are omitted."""
        metrics = {
            "fidelity": self.fidelity,
            "majority": self.majority,
            "mean_recall": self.mean_recall,
            "decisions": self.decisions,
            "rare_recall": self.rare_actions.recall,
            "rare_precision": self.rare_actions.precision,
        }
        return {name: value for name, value in metrics.items() if value is not None}

    def format_table(self) -> Table:
        """Return the header and the rows of a table of recall and precision, with one row for each action."""
        agreements = (*self.actions, self.rare_actions) if len(self.actions) > 2 else self.actions
        rows = [
            [row.action, f"{row.decisions:,}", _format_percentage(row.recall), _format_percentage(row.precision)]
            for row in agreements
        ]
        return ["policy's action", "decisions", "tree's recall", "tree's precision"], rows

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        return asdict(self) | {"actions": [asdict(action) for action in self.actions]}

    def sentence(self) -> str:
        """Return a description of the agreement on the rare actions, and of the fidelity and its baselines."""
        rare = self.rare_actions
        return (
            f"On the rare actions ({rare.action}), the tree has a recall of {_format_percentage(rare.recall)} and a "
            f"precision of {_format_percentage(rare.precision)}. "
            f"It agrees with the policy on {self.fidelity:.1%} of {self.decisions:,} decisions; "
            f"always taking the commonest action would agree on {self.majority:.1%}."
        )


@dataclass(frozen=True)
class ControlAgreement:
    """The agreement on one continuous control.

    Attributes:
        control: The control's name.
        unit: The unit of the two errors.
        error: The root mean square difference between the surrogate's value and the teacher's.
        baseline_error: The error of always predicting the teacher's mean value.
        r_squared: The fraction of the teacher's variance that the surrogate explains, or None if it has none.
    """

    control: str
    unit: str
    error: float
    baseline_error: float
    r_squared: float | None


@dataclass(frozen=True)
class RegressionFidelity:
    """The agreement between the continuous actions of a surrogate and of its teacher.

    Attributes:
        r_squared: The mean over the controls that the teacher varies, or None if it varies none. A constant
            prediction scores at most 0.
        decisions: The number of decisions.
        controls: The agreement on each control.
    """

    r_squared: float | None
    decisions: int
    controls: tuple[ControlAgreement, ...]

    @classmethod
    def from_actions(
        cls, teacher_actions: np.ndarray, surrogate_actions: np.ndarray, features: Features
    ) -> RegressionFidelity:
        """Compare the actions of two policies on the same observations.

        Args:
            teacher_actions: The teacher's actions, `[n, controls]`.
            surrogate_actions: The surrogate's actions, `[n, controls]`.
            features: The description of each control.

        Returns:
            Their agreement.
        """
        controls = []
        for feature, expected, actual in zip(
            features, features.to_units(teacher_actions).T, features.to_units(surrogate_actions).T, strict=True
        ):
            error = float(np.sqrt(np.mean((expected - actual) ** 2)))
            std = float(expected.std()) if np.ptp(expected) else 0.0
            r_squared = 1 - (error / std) ** 2 if std else None
            controls.append(ControlAgreement(feature.label, feature.unit, error, std, r_squared))
        values = [control.r_squared for control in controls if control.r_squared is not None]
        return cls(_divide(sum(values), len(values)), len(teacher_actions), tuple(controls))

    def get_metrics(self) -> dict[str, float]:
        """Return the numbers to log during training."""
        return {"decisions": self.decisions} | ({} if self.r_squared is None else {"r_squared": self.r_squared})

    def format_table(self) -> Table:
        """Return the header and the rows of a table of errors, with one row for each control."""
        rows = [
            [
                row.control,
                _format_percentage(row.r_squared),
                *(f"{error:.3g} {row.unit}".strip() for error in (row.error, row.baseline_error)),
            ]
            for row in self.controls
        ]
        return ["control", "variance explained", "tree's RMS error", "a constant's RMS error"], rows

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        return asdict(self) | {"controls": [asdict(control) for control in self.controls]}

    def sentence(self) -> str:
        """Return a description of the explained variance and its baseline."""
        if self.r_squared is None:
            return f"The policy takes the same action in all {self.decisions:,} decisions."
        return (
            f"The tree explains {self.r_squared:.1%} of the variance of the policy's actions in {self.decisions:,} "
            "decisions; a constant action would explain none."
        )


def measure_fidelity(
    tree: Tree, observations: np.ndarray, teacher_actions: np.ndarray
) -> Fidelity | RegressionFidelity:
    """Compare a tree's actions with a policy's.

    Args:
        tree: The tree.
        observations: The observations, `[n, num_features]`.
        teacher_actions: The policy's actions on them, `[n]` or `[n, controls]`.

    Returns:
        A `RegressionFidelity` if the actions are continuous, and otherwise a `Fidelity`.
    """
    actions = tree.act(observations)
    if tree.continuous_actions is not None:
        return RegressionFidelity.from_actions(teacher_actions, actions, tree.continuous_actions.features)
    return Fidelity.from_actions(teacher_actions, actions, tree.action_sizes, tree.inputs.action_names)
