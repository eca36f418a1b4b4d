"""Groups of features as removable entities, for an environment that declares none."""

from collections.abc import Sequence

import numpy as np

from cavok.env.base import BatchEnv
from cavok.env.entities import Encounter, Entity, EntityModel


class FeatureGroups(EntityModel):
    """Each group of features is an entity, and so is each feature without a group.

    Removing one sets its features to their neutral values: 0 in the observation, or the nearest bound if 0 is out of
    bounds.

    Args:
        env: The batch.
    """

    def __init__(self, env: BatchEnv) -> None:
        self._env = env
        keys = [feature.group or feature.name for feature in env.features]
        index_by_key = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        self._entities = [Entity(key, key) for key in index_by_key]
        self._entity_indices = np.array([index_by_key[key] for key in keys])
        self._neutral_values: np.ndarray = np.clip(np.float32(0), env.observation_space.low, env.observation_space.high)

    def list_entities(self, env_index: int) -> Sequence[Entity]:
        return self._entities

    def observe_without(self, env_index: int, slots: np.ndarray, removed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        observations = self._env.observe().observations[env_index, slots]
        observations = np.where(removed[:, self._entity_indices], self._neutral_values, observations)
        rows, columns = np.nonzero(observations != self._neutral_values)
        in_view = np.zeros_like(removed)
        in_view[rows, self._entity_indices[columns]] = True
        return observations, in_view

    def predict_encounters(
        self, env_index: int, slot: int, entity_indices: Sequence[int], action: np.ndarray, alternative: np.ndarray
    ) -> Sequence[Encounter]:
        features = self._env.features
        values = features.to_units(self._env.observe().observations[env_index, slot]).tolist()
        neutral_values = features.to_units(self._neutral_values).tolist()
        encounters = []
        for entity_index in entity_indices:
            columns = np.flatnonzero(self._entity_indices == entity_index).tolist()
            rows = [
                {"feature": features[column].label, "value": values[column], "neutral_value": neutral_values[column]}
                for column in columns
            ]
            encounters.append(Encounter(values={"features": rows}))
        return encounters

    def describe_removal(self, env_index: int, slot: int, entity_indices: Sequence[int]) -> tuple[list[str], list[str]]:
        """Describe some groups of one agent's features, before and after their removal.

        Args:
            env_index: The sub-environment.
            slot: The agent's slot.
            entity_indices: The groups.

        Returns:
            A noun phrase for each group, such as "pole angle (0.05 rad)", and the phrases that state the removal,
            such as "pole angle at 0 rad".
        """
        features = self._env.features
        values = features.to_units(self._env.observe().observations[env_index, slot])
        neutral_values = features.to_units(self._neutral_values)
        titles = []
        settings = []
        for entity_index in entity_indices:
            column, *other_columns = np.flatnonzero(self._entity_indices == entity_index).tolist()
            if other_columns:
                titles.append(self._entities[entity_index].title)
            else:
                feature = features[column]
                titles.append(f"{feature.title} ({feature.format(values[column])})")
                settings.append(f"{feature.title} at {feature.format(neutral_values[column])}")
        return titles, settings if len(settings) == len(titles) else ["these features at their neutral values"]


def get_entity_model(env: BatchEnv) -> EntityModel:
    """Return the environment's entity model, or else its groups of features.

    Args:
        env: The batch.
    """
    create_model = type(env).entity_model or FeatureGroups
    return create_model(env)
