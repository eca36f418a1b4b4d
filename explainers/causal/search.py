"""The search for the smallest set of entities whose removal changes a policy's action."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cavok.env.base import BatchEnv
from cavok.env.entities import Entity
from cavok.env.spaces import get_control_slices
from cavok.errors import CavokError
from cavok.policy.action_change import measure_action_changes
from cavok.policy.base import Policy
from cavok.utils.validation import validate_int
from explainers.causal.interventions import Intervention, ObservationIntervention, QueryResult, StateIntervention

MAX_SPECULATIVE_SIZE = 3
"""Larger sets are tried only if the action is known to have a cause, because removing every entity changes it."""
MAX_SPECULATIVE_SIZE_IF_NEUTRAL = 2
"""The same limit for the neutral action, which most agents take, and which usually has no cause."""


@dataclass(frozen=True)
class CausalSet:
    """The causes of one agent's action.

    Attributes:
        entities: The entities whose joint removal changes the action. It is empty if none was found.
        entity_indices: Their indices in `EntityModel.list_entities`.
        action: The policy's action, with the shape of the action space.
        alternative: Its action without `entities`.
        is_smallest: Whether every smaller set was tried. If not, no single one of `entities` can be omitted.
        proposed_action: If a shield replaced the action of the policy that it wraps, that action. Otherwise None.
    """

    entities: tuple[Entity, ...]
    entity_indices: tuple[int, ...]
    action: np.ndarray
    alternative: np.ndarray
    is_smallest: bool = True
    proposed_action: np.ndarray | None = None


class _Queries(NamedTuple):
    """Sets of one size.

    Attributes:
        agents: `[n]`: the index of each set's agent among those that are searched.
        removed: bool `[n, entities]`: the sets.
        excluded: bool `[n, entities]`: the entities that must not be added to each set, so that no set is tried twice.
    """

    agents: np.ndarray
    removed: np.ndarray
    excluded: np.ndarray


class _Search:
    """A breadth-first search for several agents, with one batch of queries for each size of set.

    A set grows only by an entity that is in view once the set is removed. That reaches every smallest set, including
    those with an entity that was hidden behind another.
    """

    def __init__(self, intervention: Intervention, slots: Sequence[int]) -> None:
        self._intervention = intervention
        self._policy = intervention.policy
        self._entities = intervention.entities
        self._slots = np.array(slots, np.int64)
        entity_slots = np.array([-1 if entity.slot is None else entity.slot for entity in self._entities], np.int64)
        self._is_removable = entity_slots != self._slots[:, None]
        agents = np.arange(len(slots))
        unchanged_and_empty = np.concatenate([np.zeros_like(self._is_removable), self._is_removable])
        actions, in_view, _ = self._query(np.tile(agents, 2), unchanged_and_empty)
        self._actions, self._empty_view_actions = np.split(actions, 2)
        self._in_view = in_view[: len(slots)]
        self._has_cause = measure_action_changes(self._policy, self._empty_view_actions, self._actions) > 1
        self._max_sizes = np.where(self._has_cause, len(self._entities), MAX_SPECULATIVE_SIZE)
        if intervention.neutral_action is not None:
            is_neutral = measure_action_changes(self._policy, self._actions, intervention.neutral_action) <= 1
            self._max_sizes[is_neutral & ~self._has_cause] = MAX_SPECULATIVE_SIZE_IF_NEUTRAL

    def find_causal_sets(self) -> list[CausalSet]:
        """Return the result of each agent."""
        causal_sets: dict[int, CausalSet] = {}
        agents = np.arange(len(self._slots))
        self._search(
            _Queries(agents, np.zeros_like(self._is_removable), ~self._is_removable), self._in_view, causal_sets
        )
        for agent in agents.tolist():
            if agent not in causal_sets and self._has_cause[agent]:
                causal_sets[agent] = self._reduce_all_entities(agent)
        return [
            causal_sets.get(agent) or CausalSet((), (), action, action) for agent, action in enumerate(self._actions)
        ]

    def _search(self, parents: _Queries, in_view: np.ndarray, causal_sets: dict[int, CausalSet], size: int = 1) -> None:
        """Try the sets of `size` that extend `parents`, then larger ones, and add the causes to `causal_sets`."""
        max_set_count = self._intervention.max_sets_per_size
        while True:
            candidates = in_view & ~parents.excluded & ~parents.removed
            set_counts = np.bincount(parents.agents, candidates.sum(1), len(self._slots))
            is_open = (set_counts <= max_set_count) & (size <= self._max_sizes)
            is_open[list(causal_sets)] = False
            open_agents = np.flatnonzero(is_open & (set_counts > 0))
            if not len(open_agents):
                return
            if len(open_agents) > 1 and set_counts[open_agents].sum() > self._intervention.max_batch_size:
                for half in np.array_split(open_agents, 2):
                    rows = np.isin(parents.agents, half)
                    self._search(_Queries(*(array[rows] for array in parents)), in_view[rows], causal_sets, size)
                return
            parents = _extend_sets(parents, candidates & is_open[parents.agents, None])
            result = self._query(parents.agents, parents.removed)
            self._add_best_sets(parents, result, causal_sets)
            in_view = result.in_view
            size += 1

    def _query(self, agents: np.ndarray, removed: np.ndarray) -> QueryResult:
        return self._intervention.query(self._slots[agents], removed)

    def _add_best_sets(self, queries: _Queries, result: QueryResult, causal_sets: dict[int, CausalSet]) -> None:
        """Add to `causal_sets`, for each agent, the set in `queries` that changes its action most, if any does."""
        changes = measure_action_changes(self._policy, result.actions, self._actions[queries.agents])
        rows = np.flatnonzero(changes > 1)
        if not len(rows):
            return
        agents = queries.agents[rows]
        if self._policy.continuous_actions is not None:
            sort_keys = [-changes[rows]]
        else:
            # Without the entity that it avoids, a policy takes the action of an empty view. Without one that only
            # limits its choice, it takes a third action, so such a set ranks second.
            sort_keys = [measure_action_changes(self._policy, result.actions[rows], self._empty_view_actions[agents])]
            if result.scores is not None:
                sort_keys.insert(0, self._measure_margins(result.scores[rows], self._actions[agents]))
        for row in rows[np.lexsort(sort_keys)].tolist():
            agent = int(queries.agents[row])
            if agent not in causal_sets:
                causal_sets[agent] = self._create_causal_set(agent, queries.removed[row], result.actions[row])

    def _measure_margins(self, scores: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return `[n]`: the score of each discrete action minus the highest score, summed over the controls."""
        starts = [control.start for control in get_control_slices(self._policy.action_sizes)]
        action_scores = np.take_along_axis(scores, actions.reshape(len(actions), -1) + starts, 1)
        margins: np.ndarray = (action_scores - np.maximum.reduceat(scores, starts, axis=1)).sum(1)
        return margins

    def _reduce_all_entities(self, agent: int) -> CausalSet:
        """Remove every entity, and then restore ever smaller chunks of them for as long as the action stays changed."""
        removed = self._is_removable[agent].copy()
        alternative = self._empty_view_actions[agent]
        chunk_count = 2
        while True:
            indices = np.flatnonzero(removed)
            for chunk in np.array_split(indices, min(chunk_count, len(indices))):
                removed[chunk] = False
                [action] = self._query(np.array([agent]), removed[None]).actions
                if measure_action_changes(self._policy, action, self._actions[agent]) > 1:
                    alternative = action
                else:
                    removed[chunk] = True
            if removed.sum() == len(indices):
                if chunk_count >= len(indices):
                    return self._create_causal_set(agent, removed, alternative, is_smallest=False)
                chunk_count *= 2

    def _create_causal_set(
        self, agent: int, removed: np.ndarray, alternative: np.ndarray, *, is_smallest: bool = True
    ) -> CausalSet:
        indices = tuple(np.flatnonzero(removed).tolist())
        entities = tuple(self._entities[index] for index in indices)
        return CausalSet(entities, indices, self._actions[agent], alternative, is_smallest)


def _extend_sets(parents: _Queries, candidates: np.ndarray) -> _Queries:
    """Add each of its `candidates` `[n, entities]` to each set. A new set excludes the candidates before its own."""
    rows, entity_indices = np.nonzero(candidates)
    removed = parents.removed[rows]
    removed[np.arange(len(rows)), entity_indices] = True
    is_earlier = np.arange(candidates.shape[1]) < entity_indices[:, None]
    return _Queries(parents.agents[rows], removed, parents.excluded[rows] | (candidates[rows] & is_earlier))


def list_active_slots(env: BatchEnv, env_index: int) -> list[int]:
    """List the slots of the active agents of one sub-environment.

    Args:
        env: The batch.
        env_index: The sub-environment.

    Raises:
        CavokError: If `env_index` is out of range.
    """
    agent_ids = env.get_state_arrays()["agent_ids"][validate_int("env_index", env_index, 0, env.num_envs - 1)]
    slots: list[int] = np.flatnonzero(agent_ids >= 0).tolist()
    return slots


def _apply_shield(
    shield: Policy, env: BatchEnv, env_index: int, slots: Sequence[int], unshielded_sets: list[CausalSet]
) -> list[CausalSet]:
    """Keep the wrapped policy's causes where they hold under the shield too, and search again for the other agents."""
    intervention = StateIntervention(shield, env, env_index)
    # The first half of the queries removes nothing, and the second half removes each agent's causes.
    removed = np.zeros((2, len(slots), len(intervention.entities)), np.bool_)
    is_testable = np.zeros(len(slots), np.bool_)
    for row, causal_set in enumerate(unshielded_sets):
        is_testable[row] = bool(causal_set.entities) and all(cause.slot is not None for cause in causal_set.entities)
        removed[1, row, list(causal_set.entity_indices)] = is_testable[row]
    actions, alternatives = np.split(intervention.query(np.tile(slots, 2), np.concatenate(removed)).actions, 2)
    is_overridden = measure_action_changes(shield, actions, [causal_set.action for causal_set in unshielded_sets]) > 1
    needs_search = is_overridden | (is_testable & (measure_action_changes(shield, alternatives, actions) <= 1))
    causal_sets = [
        replace(
            causal_set,
            action=actions[row],
            alternative=alternatives[row] if is_testable[row] else causal_set.alternative,
        )
        for row, causal_set in enumerate(unshielded_sets)
    ]
    rows = np.flatnonzero(needs_search).tolist()
    if rows:
        search = _Search(intervention, [slots[row] for row in rows])
        for row, causal_set in zip(rows, search.find_causal_sets(), strict=True):
            proposed_action = unshielded_sets[row].action if is_overridden[row] else None
            causal_sets[row] = replace(causal_set, proposed_action=proposed_action)
    return causal_sets


def find_causes(policy: Policy, env: BatchEnv, slots: Sequence[int], env_index: int = 0) -> list[CausalSet]:
    """Find, for some agents, the smallest set of entities whose removal changes the policy's action.

    Every set is tried, in order of size, within `MAX_SPECULATIVE_SIZE` and `Intervention.max_sets_per_size`. Of
    several smallest sets, the result is the one that changes the action most.

    Args:
        policy: A deterministic policy, or a shield around one.
        env: The batch, in the state of the decisions. Without an `entity_model`, its entities are groups of features.
        slots: The slots of active agents.
        env_index: The sub-environment.

    Returns:
        One result for each of `slots`.

    Raises:
        CavokError: If the policy is random, or a slot is empty.
    """
    if policy.unshielded.is_random:
        raise CavokError("Finding causes requires a deterministic policy, and this one chooses at random.")
    active_slots = list_active_slots(env, env_index)
    if not set(slots) <= set(active_slots):
        raise CavokError(f"slots must be among the active slots {active_slots!r:.200}, not {list(slots)!r:.200}.")
    if not len(slots):
        return []
    causal_sets = _Search(ObservationIntervention(policy.unshielded, env, env_index), slots).find_causal_sets()
    return causal_sets if policy.unshielded is policy else _apply_shield(policy, env, env_index, slots, causal_sets)
