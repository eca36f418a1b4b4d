"""The names, units and ranges with which an environment describes its numbers to explainers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from cavok.errors import CavokError


@dataclass(frozen=True)
class Feature:
    """The description of one column of an array. The physical quantity is `column * scale + offset`.

    Attributes:
        name: The quantity, such as "speed".
        group: The object that it belongs to, such as "intruder 2".
        unit: The unit of the physical quantity.
        scale: The size, in `unit`, of a change of 1 in the column.
        offset: The physical quantity when the column is 0.
    """

    name: str
    group: str = ""
    unit: str = ""
    scale: float = 1.0
    offset: float = 0.0

    @property
    def label(self) -> str:
        """The identifier, such as "intruder 2: speed", which is unique within a `Features` table."""
        return f"{self.group}: {self.name}" if self.group else self.name

    @property
    def title(self) -> str:
        """The noun phrase for sentences, such as "the speed of intruder 2"."""
        return f"the {self.name} of {self.group}" if self.group else self.name

    def format(self, quantity: float) -> str:
        """Format a value with its unit, rounded for display.

        Args:
            quantity: The value, in `unit`.
        """
        if abs(quantity) >= 100:
            format_spec = ".0f"
        elif abs(quantity) >= 1:
            format_spec = ".1f"
        else:
            format_spec = ".2g"
        # Adding 0.0 turns -0.0 into 0.0.
        return f"{quantity + 0.0:{format_spec}} {self.unit}".strip()

    def describe_value(self, quantity: float) -> str:
        """Return a clause such as "the speed of intruder 2 is 450 kt".

        Args:
            quantity: The value, in `unit`.
        """
        return f"{self.title} is {self.format(quantity)}"


def _validate_feature(feature: Feature, index: int) -> None:
    for key in ("name", "group", "unit"):
        value = getattr(feature, key)
        if not isinstance(value, str):
            raise CavokError(f"the {key} of feature {index} must be a string, not {value!r:.60}.")
    for key in ("scale", "offset"):
        value = getattr(feature, key)
        # The comparison is False for NaN. NumPy stores a larger integer as an object, which no kernel accepts.
        if type(value) not in (int, float) or not abs(value) < 2**63:
            raise CavokError(f"the {key} of feature {index} must be a number below 2**63 in size, not {value!r:.60}.")
    if feature.scale == 0:
        raise CavokError(f"the scale of feature {index} must not be 0.")


class Features(tuple[Feature, ...]):
    """A feature table: a tuple with one `Feature` for each column of an array."""

    @classmethod
    def create_generic(cls, count: int) -> Features:
        """Create the features `x0`, `x1`, ..., for an environment that does not describe its observations.

        Args:
            count: The number of features.
        """
        return cls(Feature(f"x{column}") for column in range(count))

    @classmethod
    def from_list(cls, rows: Iterable[dict[str, Any]]) -> Features:
        """Parse a table that was stored in a file.

        Args:
            rows: The output of `to_list`.

        Raises:
            CavokError: If a field has the wrong type, or a scale is 0.
        """
        features = cls(Feature(**row) for row in rows)
        for index, feature in enumerate(features):
            _validate_feature(feature, index)
        return features

    def to_list(self) -> list[dict[str, Any]]:
        """Return one JSON-serializable dict for each feature."""
        return [asdict(feature) for feature in self]

    @property
    def labels(self) -> list[str]:
        """The label of each feature."""
        return [feature.label for feature in self]

    @property
    def names(self) -> list[str]:
        """The distinct names, in order of first occurrence."""
        return list(dict.fromkeys(feature.name for feature in self))

    @property
    def groups(self) -> list[str]:
        """The distinct groups, in order of first occurrence."""
        return list(dict.fromkeys(feature.group for feature in self))

    @property
    def scales(self) -> np.ndarray:
        """`[features]`: the scale of each feature."""
        return np.array([feature.scale for feature in self])

    @property
    def offsets(self) -> np.ndarray:
        """`[features]`: the offset of each feature."""
        return np.array([feature.offset for feature in self])

    def to_units(self, columns: np.ndarray) -> np.ndarray:
        """Convert scaled values to physical quantities.

        Args:
            columns: Shape `[..., features]`.

        Returns:
            An array of the same shape, with each column in its feature's unit.
        """
        return columns * self.scales + self.offsets


@dataclass(frozen=True)
class Readings:
    """Derived features: quantities that a domain expert uses, computed from the observation alone.

    Attributes:
        features: The description of each reading.
        compute: A function from observations `[n, features]` to readings `[n, readings]`.
        note: A sentence that prevents a misreading, shown with a tree that tests them.
        extended: A larger set of readings, for trees that explain: one that is too large to learn a small controller
            or rules from.
    """

    features: Features
    compute: Callable[[np.ndarray], np.ndarray]
    note: str = ""
    extended: Readings | None = None


@dataclass(frozen=True)
class Factors:
    """The state variables behind one agent's observation, which an explainer may perturb.

    All arrays have shape `[factors]`, and each entry is in its factor's unit.

    Attributes:
        features: The description of each factor.
        values: The current values.
        low: The lowest valid values in the current state.
        high: The highest valid values in the current state.
        radius: The size of a small perturbation.
        observe: A function from values `[n, factors]` to the resulting observations `[n, features]`.
        wording: By factor name, the adjectives for a decrease and an increase, such as `("slower", "faster")`.
    """

    features: Features
    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    radius: np.ndarray
    observe: Callable[[np.ndarray], np.ndarray]
    wording: Mapping[str, tuple[str, str]] = field(default_factory=dict)

    @classmethod
    def from_observation(cls, observation: np.ndarray, features: Features | None = None, radius: Any = 0.05) -> Factors:
        """Treat each feature of an observation as an independent, unbounded factor.

        Args:
            observation: Shape `[features]`.
            features: Its description. By default, generic features.
            radius: The size of a small perturbation in the observation's scaled units: a scalar or `[features]`.
        """
        features = features or Features.create_generic(len(observation))
        scales = features.scales
        offsets = features.offsets
        return cls(
            features=features,
            values=features.to_units(observation),
            low=np.full(len(features), -np.inf),
            high=np.full(len(features), np.inf),
            radius=radius * np.abs(scales),
            observe=lambda values: (values - offsets) / scales,
        )

    def describe(self, column: int, change: float) -> str:
        """Return a clause to follow "if", such as "intruder 1 were 5 kt faster".

        Args:
            column: The index of the factor.
            change: The signed change, in the factor's unit.
        """
        feature = self.features[column]
        magnitude = f"{abs(change):.4g} {feature.unit}".strip()
        if feature.name in self.wording:
            decrease_word, increase_word = self.wording[feature.name]
            return f"{feature.group} were {magnitude} {increase_word if change > 0 else decrease_word}"
        return f"{feature.title} were {magnitude} {'higher' if change > 0 else 'lower'}"


@dataclass(frozen=True)
class Hazard:
    """An environment's safety constraint, from which reports find failures and near misses.

    Attributes:
        clearance: The quantity that `BatchEnv.get_clearances` returns.
        near_miss_threshold: A clearance below this is a near miss.
        outcome: The entry of `outcome_names` for an agent that violated the constraint. An episode *fails* if any of
            its agents ends with this outcome.
        other_outcomes: Further entries that count as `outcome` does.
        step_s: The simulated duration of a step, if an audit should also report failures for each hour of an agent.
        exposure_unit: The name of such an hour.
    """

    clearance: Feature
    near_miss_threshold: float
    outcome: str
    other_outcomes: tuple[str, ...] = ()
    step_s: float | None = None
    exposure_unit: str = "agent hour"

    @property
    def outcomes(self) -> tuple[str, ...]:
        """All the outcomes that violate the constraint."""
        return (self.outcome, *self.other_outcomes)

    def find_failures(self, outcomes: np.ndarray, outcome_names: Sequence[str]) -> np.ndarray:
        """Find the agents that violated the constraint.

        Args:
            outcomes: Indices into `outcome_names`, such as `Step.outcomes`.
            outcome_names: The environment's `outcome_names`.

        Returns:
            bool, of the shape of `outcomes`.
        """
        return np.array([name in self.outcomes for name in outcome_names]).take(outcomes)
