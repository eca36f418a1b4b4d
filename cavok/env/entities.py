"""The objects that an explainer can remove from an agent's view, to test whether they cause its action."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cavok.env.scene import Shape


class Entity(NamedTuple):
    """A removable object: an agent, an obstacle, a group of sheep.

    Attributes:
        name: Its identifier in results, such as "aircraft_14". An agent has its name in `possible_agents`.
        title: Its noun phrase in sentences, such as "aircraft 14".
        slot: Its slot, if it is an agent. An agent is never removed from its own view.
    """

    name: str
    title: str
    slot: int | None = None


@dataclass(frozen=True)
class Encounter:
    """What would happen between an agent and one cause of its action.

    Attributes:
        sentence: The consequence in the environment's words, as complete sentences. It may be empty.
        values: JSON-serializable quantities with units in their keys, such as "closest_approach_nm".
        build_shapes: Returns shapes in the coordinates of the environment's scene. A `Marker`, `Circle` or `Polygon`
            marks the entity, a `Line` without a label is a predicted path, and a `Line` with a label is a predicted
            distance. It may be called after the environment has stepped, so it must hold copies of the state.
    """

    sentence: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)
    build_shapes: Callable[[], Sequence[Shape]] = field(default=tuple, compare=False, repr=False)


class EntityModel(ABC):
    """The removable objects of a batch, in its current state. No method changes that state.

    An environment declares a subclass, whose constructor takes the batch, as its class attribute `entity_model`.
    Explainers construct a new model after the batch has stepped, so a model may cache what it reads.

    Attributes:
        neutral_action: The action that changes nothing, such as holding speed, if there is one. Any other action is
            an advisory, which the viewer marks.
    """

    neutral_action: Any = None

    @abstractmethod
    def list_entities(self, env_index: int) -> Sequence[Entity]:
        """List the removable objects of one sub-environment. The other methods index this list.

        Args:
            env_index: The sub-environment.
        """

    @abstractmethod
    def observe_without(self, env_index: int, slots: np.ndarray, removed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute what agents would observe if some entities did not exist.

        Use the code that computes real observations, so that another entity can take a removed one's row.

        Args:
            env_index: The sub-environment.
            slots: int64 `[n]`: the observing agent of each query. There may be thousands, with repeats.
            removed: bool `[n, entities]`: the entities that each query removes.

        Returns:
            The observations, float32 `[n, features]`, and bool `[n, entities]`: the entities in view in each of them.
            Removing entities that are not in view must leave that observation unchanged. `~removed` is always
            valid, and a tighter mask makes the search faster.
        """

    def predict_encounters(
        self, env_index: int, slot: int, entity_indices: Sequence[int], action: np.ndarray, alternative: np.ndarray
    ) -> Sequence[Encounter]:
        """Predict the consequences of an agent's action, by running the environment's dynamics.

        Args:
            env_index: The sub-environment.
            slot: The agent's slot.
            entity_indices: The causes of the action. The advisory has just named them, so a single one can be "it".
            action: The agent's action, with the shape of the action space.
            alternative: The action that it would take without the causes.

        Returns:
            One encounter for each cause. By default they are empty.
        """
        return [Encounter() for _ in entity_indices]
