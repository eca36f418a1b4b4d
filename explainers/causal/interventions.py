"""Queries of a policy's action with some entities removed."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from cavok.env.base import BatchEnv, Snapshot
from cavok.policy.base import Policy
from explainers.causal.feature_groups import get_entity_model

_MAX_BATCH_ELEMENTS = 2**22


class QueryResult(NamedTuple):
    """The results of `n` queries.

    Attributes:
        actions: The policy's actions, `[n, *action_space.shape]`.
        in_view: bool `[n, entities]`: the remaining entities whose removal could change each action.
        scores: The policy's scores `[n, scores]`, if they determine its actions.
    """

    actions: np.ndarray
    in_view: np.ndarray
    scores: np.ndarray | None


class Intervention(ABC):
    """A way to remove entities from one sub-environment, and to ask the policy again. It changes no state.

    Args:
        policy: A deterministic policy.
        env: The batch.
        env_index: The sub-environment.

    Attributes:
        entities: The sub-environment's entities.
        neutral_action: The entity model's.
        max_batch_size: The preferred maximum number of rows of one query.
        max_sets_per_size: The exhaustive search for one agent stops before a size that has more sets than this.
    """

    max_sets_per_size: ClassVar[int]

    def __init__(self, policy: Policy, env: BatchEnv, env_index: int) -> None:
        self.policy = policy
        self._env = env
        self._env_index = env_index
        self._model = get_entity_model(env)
        self.entities = self._model.list_entities(env_index)
        self.neutral_action = self._model.neutral_action
        self.max_batch_size = _MAX_BATCH_ELEMENTS // max(len(self.entities), len(env.features))

    @abstractmethod
    def query(self, slots: np.ndarray, removed: np.ndarray) -> QueryResult:
        """Compute the actions of agents without some entities.

        Args:
            slots: `[n]`: the agent of each query.
            removed: bool `[n, entities]`: the entities that each query removes.
        """


class ObservationIntervention(Intervention):
    """The environment rebuilds one agent's observation. This serves every policy that reads nothing else."""

    max_sets_per_size = 2000

    def query(self, slots: np.ndarray, removed: np.ndarray) -> QueryResult:
        observations, in_view = self._model.observe_without(self._env_index, slots, removed)
        scores = self.policy.approximate_scores(observations)
        return QueryResult(self.policy.convert_scores_to_actions(scores), in_view, scores)


class StateIntervention(Intervention):
    """Agents are removed from copies of the sub-environment. This serves a shield, which reads the state.

    Entities that are not agents cannot be removed, so they are never in view.
    """

    max_sets_per_size = 400

    def __init__(self, policy: Policy, env: BatchEnv, env_index: int) -> None:
        super().__init__(policy, env, env_index)
        self.max_batch_size = env.get_max_batch_size()
        self._snapshot = env.snapshot([env_index])
        self._is_agent = np.array([entity.slot is not None for entity in self.entities], np.bool_)
        self._agent_slots = np.array([entity.slot for entity in self.entities if entity.slot is not None], np.int64)

    def query(self, slots: np.ndarray, removed: np.ndarray) -> QueryResult:
        removed_agents, env_indices = np.unique(removed[:, self._is_agent], axis=0, return_inverse=True)
        arrays = {key: array.repeat(len(removed_agents), 0) for key, array in self._snapshot.arrays.items()}
        rows, columns = np.nonzero(removed_agents)
        arrays["agent_ids"][rows, self._agent_slots[columns]] = -1
        task = self._snapshot.task
        env = task.with_default_backend().batch(len(removed_agents), restart=False)
        step = env.restore(Snapshot(task, arrays))
        actions = self.policy.bind(env).select_actions(step)
        return QueryResult(actions[env_indices, slots], self._is_agent & ~removed, None)
