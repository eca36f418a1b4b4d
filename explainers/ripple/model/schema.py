"""The attributes, controls and stages to which rules refer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cavok.env.base import EnvSpec
from cavok.env.features import Features
from cavok.env.spaces import require_discrete_actions
from cavok.errors import CavokError, UnknownNameError
from cavok.syllabus import Choice
from explainers.ripple.model.case_encoder import CaseEncoder
from explainers.ripple.model.numbers import MAX_MAGNITUDE, validate_finite

MAX_ATTRIBUTES = 2000
MAX_CHOICE_VALUES = 1000
MAX_KNOWLEDGE_BASES = 5000
DEFAULT_STAGE_NAME = "all"
"""The name of the only stage of a schema without `stages`."""

type Case = Mapping[str, float] | Sequence[float] | np.ndarray
"""Attribute values by name, or a row with one value for each attribute."""
type KnowledgeBaseKey = tuple[int, int]
"""A stage index and a control index."""


@dataclass(frozen=True)
class Schema:
    """The inputs and outputs of a rule base.

    Attributes:
        attributes: The columns of a case, which is a row of float64.
        controls: The name and the possible values of each control.
        stages: The stages of the task, if any. Its `name` is the attribute that holds the stage.

    Raises:
        CavokError: If names are duplicated, a count exceeds its limit, or a choice's values are not increasing.
    """

    attributes: Features
    controls: tuple[Choice, ...]
    stages: Choice | None = None

    def __post_init__(self) -> None:
        _validate_names("attributes", self.attributes.labels, MAX_ATTRIBUTES)
        _validate_names("controls", self.control_names, MAX_KNOWLEDGE_BASES // max(len(self.stage_names), 1))
        for control in self.controls:
            _validate_choice(control)
        if self.stages is not None:
            _validate_choice(self.stages)
            self.get_attribute_index(self.stages.name)

    @classmethod
    def from_spec(cls, spec: EnvSpec) -> Schema:
        """Create the schema of an environment.

        Args:
            spec: The environment's specification.

        Returns:
            A schema with its readings and features as attributes, in their units, and its controls and stages.

        Raises:
            UnsupportedEnvError: If its actions are continuous.
        """
        require_discrete_actions(spec, "A ripple-down rule base")
        return cls(CaseEncoder(spec).attributes, spec.syllabus.controls, spec.syllabus.stages)

    @cached_property
    def attribute_names(self) -> list[str]:
        """The label of each column of a case."""
        return self.attributes.labels

    @property
    def control_names(self) -> list[str]:
        """The name of each control."""
        return [control.name for control in self.controls]

    @property
    def stage_names(self) -> tuple[str, ...]:
        """The name of each stage."""
        return (DEFAULT_STAGE_NAME,) if self.stages is None else self.stages.labels

    @property
    def action_sizes(self) -> list[int]:
        """The number of values of each control."""
        return [len(control.labels) for control in self.controls]

    def get_attribute_index(self, name: str) -> int:
        """Look up an attribute.

        Args:
            name: One of `attribute_names`.

        Returns:
            Its column in a case.

        Raises:
            UnknownNameError: If there is no such attribute.
        """
        return _get_name_index("attribute", name, self.attribute_names)

    def get_control_index(self, name: str | None) -> int:
        """Look up a control.

        Args:
            name: One of `control_names`. It may be None if there is only one control.

        Returns:
            Its index in `controls`.

        Raises:
            UnknownNameError: If there is no such control.
        """
        if name is None and len(self.controls) == 1:
            return 0
        return _get_name_index("control", name, self.control_names)

    def get_stage_index(self, name: str | float | None) -> int:
        """Look up a stage.

        Args:
            name: The stage's label or numeric value. It may be None if the schema has no `stages`.

        Returns:
            Its index in `stage_names`.

        Raises:
            UnknownNameError: If there is no such stage.
        """
        if self.stages is None:
            return _get_name_index("stage", DEFAULT_STAGE_NAME if name is None else name, self.stage_names)
        return get_choice_index(self.stages, name)

    def format_title(self, key: KnowledgeBaseKey) -> str:
        """Format the title of a knowledge base.

        Args:
            key: Its stage index and control index.

        Returns:
            A title such as "stage 'descend', throttle".
        """
        stage_index, control_index = key
        control_name = self.control_names[control_index]
        if self.stages is None:
            return control_name
        return f"{self.stages.name} {self.stage_names[stage_index]!r}, {control_name}"

    def compute_stage_indices(self, cases: np.ndarray) -> np.ndarray:
        """Compute the stage of each case.

        Args:
            cases: Shape `(cases, attributes)`.

        Returns:
            Indices into `stage_names`, of shape `(cases,)`.
        """
        if self.stages is None:
            return np.zeros(len(cases), np.int64)
        return self.stages.find_nearest(cases[:, self.get_attribute_index(self.stages.name)])

    def encode_case(self, case: Case) -> np.ndarray:
        """Convert one case to an array.

        Args:
            case: A row, or values by attribute name. An omitted attribute is NaN, for which every condition is false.

        Returns:
            float64 values, of shape `(attributes,)`.

        Raises:
            CavokError: If a name, a value or the length of the row is invalid.
        """
        if not isinstance(case, Mapping):
            return self.validate_cases([case])[0]
        row = np.full(len(self.attribute_names), np.nan)
        for name, value in case.items():
            row[self.get_attribute_index(name)] = validate_finite(value, f"The value of {name!r}")
        return row

    def validate_cases(self, cases: Any) -> np.ndarray:
        """Validate a batch of cases.

        Args:
            cases: An array-like of shape `(cases, attributes)`.

        Returns:
            A C-contiguous, writable float64 array of the same shape.

        Raises:
            CavokError: If `cases` has another shape, or is not numeric.
        """
        array = np.asarray(cases)
        attribute_count = len(self.attribute_names)
        if array.ndim != 2 or array.shape[1] != attribute_count or array.dtype.kind not in "fiu":
            raise CavokError(
                f"cases must be a numeric array of shape (n, {attribute_count}), "
                f"not {array.dtype} of shape {array.shape}."
            )
        return np.require(array, np.float64, ["C", "W"])


def get_choice_index(choice: Choice, value: object) -> int:
    """Look up a value of a control or of the stage.

    Args:
        choice: The control, or the stages.
        value: One of `choice.labels` or `choice.values`.

    Returns:
        The value's index.

    Raises:
        UnknownNameError: If `choice` has no such value.
    """
    if value in choice.labels:
        return choice.labels.index(value)
    try:
        return choice.values.index(float(str(value)))
    except ValueError:
        raise UnknownNameError(f"{choice.name} value", value, choice.labels) from None


def _get_name_index(kind: str, name: object, names: Sequence[str]) -> int:
    if name not in names:
        raise UnknownNameError(kind, name, names)
    return names.index(name)


def _validate_choice(choice: Choice) -> None:
    _validate_names(f"values of {choice.name!r}", choice.labels, MAX_CHOICE_VALUES)
    values = np.array(choice.values, np.float64)
    if len(values) != len(choice.labels) or not np.all(np.abs(values) < MAX_MAGNITUDE) or np.any(np.diff(values) <= 0):
        raise CavokError(f"{choice.name!r} must have one finite value for each label, in increasing order.")


def _validate_names(kind: str, names: Sequence[str], max_count: int) -> None:
    if not 1 <= len(names) <= max_count:
        raise CavokError(f"The number of {kind} must be from 1 to {max_count:,}, not {len(names):,}.")
    if len(set(names)) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise CavokError(f"Two {kind} are named {duplicate!r}.")
