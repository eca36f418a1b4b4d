"""The optional description of an environment's controls, stages and instruments, for rule learning and teaching.

An *attribute* is a feature or a reading, identified by its label and measured in its unit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Choice:
    """A discrete variable: a control, or the stage of a task.

    Attributes:
        name: The variable's name.
        labels: The name of each value.
        values: The number that represents each label in a log, in ascending order.
    """

    name: str
    labels: tuple[str, ...]
    values: tuple[float, ...]

    @classmethod
    def from_values(cls, name: str, values: Sequence[float]) -> Choice:
        """Create a variable whose labels are its formatted values.

        Args:
            name: The variable's name.
            values: Its values, in ascending order.
        """
        # Adding 0.0 turns -0.0 into 0.0.
        labels = tuple(f"{value + 0.0:.10g}" for value in values)
        return cls(name, labels, tuple(map(float, values)))

    @classmethod
    def from_labels(cls, name: str, labels: Sequence[str], first: int = 0) -> Choice:
        """Create a variable whose values are consecutive integers.

        Args:
            name: The variable's name.
            labels: The name of each value.
            first: The value of the first label.
        """
        values = tuple(float(first + index) for index in range(len(labels)))
        return cls(name, tuple(labels), values)

    @property
    def boundaries(self) -> np.ndarray:
        """The midpoints between consecutive values, of shape `[len(values) - 1]`."""
        return np.array([(low + high) / 2 for low, high in pairwise(self.values)])

    def find_nearest(self, numbers: np.ndarray) -> np.ndarray:
        """Find the value that is nearest to each number. A tie goes to the lower value.

        Args:
            numbers: An array of any shape.

        Returns:
            Indices into `values`, with the shape of `numbers`.
        """
        return np.searchsorted(self.boundaries, numbers)


@dataclass(frozen=True)
class Gauge:
    """A round cockpit instrument on the teaching page.

    Attributes:
        attribute: The label of the attribute that it shows.
        low: The lower end of its scale.
        high: The upper end of its scale.
    """

    attribute: str
    low: float
    high: float


@dataclass(frozen=True)
class Syllabus:
    """An environment's controls and stages, and how the teaching page presents them.

    Attributes:
        controls: One variable for each entry of the environment's `action_sizes`.
        stages: The stages of the task. The variable's name is the attribute that holds the current stage.
        step_s: The duration of a step, in seconds.
        attribute_sets: By set name and then by control, the attributes that rules may test. The first set is the
            default.
        cautions: By attribute, a warning to print with any result of rules that test it.
        keys: By control, the keyboard keys that decrease and increase it, as `KeyboardEvent.key` names them.
        gauges: The instruments of the teaching page.
        profile: Attributes with a common unit, to plot against time.
        position: The attributes that are x and y in the scene, to draw the trajectory.
        start_control: A control at whose lowest value the first stage makes no progress, such as a throttle. A
            demonstration is recorded from the step at which the user raises it.
    """

    controls: tuple[Choice, ...]
    stages: Choice | None = None
    step_s: float | None = None
    attribute_sets: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)
    cautions: Mapping[str, str] = field(default_factory=dict)
    keys: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    gauges: tuple[Gauge, ...] = ()
    profile: tuple[str, ...] = ()
    position: tuple[str, ...] = ()
    start_control: str | None = None


class SupportsSyllabus(Protocol):
    """The attributes of a `BatchEnv` or an `EnvSpec` that `get_syllabus` reads."""

    @property
    def action_names(self) -> Sequence[str]:
        """The name of each action score."""

    @property
    def action_sizes(self) -> Sequence[int]:
        """The number of values of each control."""

    @property
    def syllabus(self) -> Syllabus | None:
        """The declared syllabus, if there is one."""


def get_syllabus(env: SupportsSyllabus) -> Syllabus:
    """Return an environment's declared syllabus, or a default one built from its action names.

    Args:
        env: A `BatchEnv` or an `EnvSpec`.
    """
    if env.syllabus is not None:
        return env.syllabus
    remaining_labels = iter(env.action_names)
    controls = []
    for index, size in enumerate(env.action_sizes):
        name = "action" if len(env.action_sizes) == 1 else f"action {index + 1}"
        controls.append(Choice.from_labels(name, list(islice(remaining_labels, size))))
    return Syllabus(tuple(controls))
