"""The optional part of the environment interface, through which explainers and reports read an environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from cavok.env.disturbances import DisturbanceModel
from cavok.env.entities import EntityModel
from cavok.env.features import Factors, Feature, Features, Hazard, Readings
from cavok.env.safety import SafetyModel
from cavok.env.scene import Scene
from cavok.env.spaces import get_control_slices
from cavok.env.step import Step
from cavok.errors import UnsupportedEnvError
from cavok.syllabus import Syllabus


def format_action(action: Any, source: Any) -> str:
    """Describe an action by the names of its controls.

    Args:
        action: An index for each discrete control, or a number for each continuous one.
        source: The `BatchEnv`, `EnvSpec` or `Policy` whose action it is.

    Returns:
        For example "slow down", "flaps up, gear down" or "torque -1.2 N m".
    """
    values = np.ravel(action)
    if source.continuous_actions is not None:
        features = source.continuous_actions.features
        quantities = zip(features, features.to_units(values).tolist(), strict=True)
        # Without the equals sign, "action 0 -2.0" would read as a subtraction.
        return ", ".join(
            f"{feature.label}{' =' if feature.label[-1:].isdigit() else ''} {feature.format(quantity)}"
            for feature, quantity in quantities
        )
    names = source.action_names
    controls = get_control_slices(source.action_sizes)
    return ", ".join(names[control][index] for control, index in zip(controls, values.tolist(), strict=True))


class DescriptionMixin(ABC):
    """The attributes and methods of `BatchEnv` that describe its state. None of them changes that state.

    All have defaults. `scene` is the only one whose default raises, and rendering and reports need it.

    Attributes:
        readings: Derived features, which trees and rules can test in place of the raw observation.
        hazard: The safety constraint, whose violations and near misses reports explain.
        syllabus: The controls, stages and instruments, for rule learning and teaching.
        entity_model: A function from the batch to its `EntityModel`, from which causes are found.
        disturbance_model: A function from the batch to its `DisturbanceModel`, which an audit resamples.
        safety_model: A function from the batch to its `SafetyModel`, on which a shield is built.
    """

    readings: Readings | None = None
    hazard: Hazard | None = None
    syllabus: Syllabus | None = None
    entity_model: ClassVar[Callable[..., EntityModel] | None] = None
    disturbance_model: ClassVar[Callable[..., DisturbanceModel] | None] = None
    safety_model: ClassVar[Callable[..., SafetyModel] | None] = None

    # Provided by BatchEnv.
    name: str
    num_envs: int
    num_slots: int
    features: Features

    @abstractmethod
    def observe(self) -> Step:
        """Return the current observations."""

    @abstractmethod
    def _check_env_index(self, env_index: int) -> int:
        """Return `env_index`, or raise if it is out of range."""

    @abstractmethod
    def _check_agent(self, env_index: int, slot: int) -> None:
        """Raise if the slot does not exist or is empty."""

    def scene(self, env_index: int = 0, slot: int | None = None) -> Scene:
        """Describe one sub-environment as shapes to draw.

        Args:
            env_index: The sub-environment.
            slot: The slot of the agent to highlight, if any.

        Raises:
            UnsupportedEnvError: If the subclass does not override this method.
        """
        raise UnsupportedEnvError(f"The {self.name} environment has no scene to draw.")

    def factors(self, env_index: int, slot: int) -> Factors:
        """Return the state variables behind one agent's observation, which an explainer may perturb.

        By default, each feature is an independent, unbounded variable.

        Args:
            env_index: The sub-environment.
            slot: The slot of an active agent.

        Raises:
            CavokError: If the slot does not exist or is empty.
        """
        self._check_agent(env_index, slot)
        return Factors.from_observation(self.observe().observations[env_index, slot], self.features)

    def describe_features(self, env_index: int, labels_by_slot: Mapping[int, Sequence[str]]) -> dict[int, list[str]]:
        """Describe the current values of features or readings in words.

        Args:
            env_index: The sub-environment.
            labels_by_slot: For each slot, the labels of the features or readings to describe.

        Returns:
            For each slot, one clause for each label, such as "speed is 3.0 m/s".
        """
        observations = self.observe().observations[self._check_env_index(env_index)]
        features = list(self.features)
        columns = list(self.features.to_units(observations).T)
        if self.readings is not None:
            features.extend(self.readings.features)
            columns.extend(self.readings.features.to_units(self.readings.compute(observations)).T)
        index_by_label = {feature.label: index for index, feature in enumerate(features)}
        clauses_by_slot = {}
        for slot, labels in labels_by_slot.items():
            indices = [index_by_label[label] for label in labels]
            clauses_by_slot[slot] = [
                self._describe_feature(features[index], float(columns[index][slot])) for index in indices
            ]
        return clauses_by_slot

    def describe_action(self, action: Any) -> str:
        """Describe an action as a lowercase instruction, such as "slow down" or "turn 12° left".

        Args:
            action: One agent's action, with the shape of the action space.
        """
        return format_action(action, self)

    def get_clearances(self) -> np.ndarray:
        """Return `[envs, slots]`: each agent's least distance from the `hazard` in the last step, or infinity."""
        return np.full((self.num_envs, self.num_slots), np.inf)

    def get_scenario_diagnostics(self) -> list[str]:
        """Return the sentences that `cavok scenario show` prints for the author of the scenario."""
        return []

    def _describe_feature(self, feature: Feature, quantity: float) -> str:
        """Return the clause of `describe_features` for one feature, whose value in its unit is `quantity`."""
        return feature.describe_value(quantity)
