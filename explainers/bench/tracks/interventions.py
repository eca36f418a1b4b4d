"""The interventions that define the cause of an action. Neither kind depends on the units of the features."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from cavok.env.features import Features
from cavok.policy.base import Policy
from explainers.bench.protocol import get_group_indices, get_group_names
from explainers.bench.tracks.policy_views import Distortion, select_actions
from explainers.bench.tracks.states import StateSample

_DONOR_COUNT = 32
_MAX_QUERY_ELEMENTS = 2**24


@dataclass(frozen=True)
class Interventions:
    """The observations of some decisions after interventions on each of their *candidates*, the possible causes.

    Attributes:
        rows: The decisions, as rows of a `StateSample`, `[n]`.
        observations: The observation after each intervention, `[queries, features]`.
        decision_indices: The index in `rows` of each query, `[queries]`.
        candidate_indices: The candidate of each query, `[queries]`.
        titles: For each decision, the titles of its candidates.
        group_candidates: The candidate that each group of features describes, or -1, `[n, groups]`.
    """

    rows: np.ndarray
    observations: np.ndarray
    decision_indices: np.ndarray
    candidate_indices: np.ndarray
    titles: list[list[str]]
    group_candidates: np.ndarray

    def measure_effects(self, policy: Policy, actions: np.ndarray, distortion: Distortion | None = None) -> np.ndarray:
        """Measure the fraction of the interventions on each candidate that change an action.

        Args:
            policy: A policy with one discrete control.
            actions: Its actions without an intervention, `[n]`.
            distortion: A map to apply to the policy's observations.

        Returns:
            `[n, candidates]`, padded with zeros to at least two candidates.
        """
        observations = self.observations if distortion is None else distortion.apply(self.observations)
        is_changed = select_actions(policy, observations) != actions[self.decision_indices]
        counts = np.zeros((2, len(self.rows), max(2, *map(len, self.titles))))
        np.add.at(counts, (is_changed.astype(np.int64), self.decision_indices, self.candidate_indices), 1)
        effects: np.ndarray = counts[1] / np.maximum(counts.sum(0), 1)
        return effects


def list_repeated_groups(features: Features) -> list[np.ndarray]:
    """List the sets of several groups that have the same feature names, such as the rows of a table of neighbors.

    Args:
        features: A feature table.

    Returns:
        The columns of each set, `[groups, group_size]`.
    """
    group_indices = get_group_indices(features)
    columns_by_names = defaultdict(list)
    for group_index in range(group_indices.max() + 1):
        columns = np.flatnonzero(group_indices == group_index)
        columns_by_names[tuple(features[column].name for column in columns)].append(columns)
    return [np.array(columns) for columns in columns_by_names.values() if len(columns) > 1]


def build_interventions(states: StateSample, rows: np.ndarray) -> Interventions:
    """Remove each entity in view if the observation has rows for entities, and otherwise resample each group.

    Args:
        states: The sample.
        rows: Its rows in order of preference. Of a long observation, only the first ones are used.
    """
    if states.env.entity_model is not None and list_repeated_groups(states.env.features):
        return _remove_entities(states, rows)
    return _resample_groups(states, rows)


def _resample_groups(states: StateSample, rows: np.ndarray) -> Interventions:
    """Replace each group of features by its values in other decisions."""
    features = states.env.features
    titles = list(dict.fromkeys(get_group_names(features)))
    rows = rows[: max(_MAX_QUERY_ELEMENTS // (len(titles) * _DONOR_COUNT * len(features)), 1)]
    shape = (len(rows), len(titles), _DONOR_COUNT)
    donors = states.observations[states.rng.integers(len(states.observations), size=(len(rows), 1, _DONOR_COUNT))]
    is_replaced = get_group_indices(features) == np.arange(len(titles))[:, None, None]
    observations = np.where(is_replaced, donors, states.observations[rows, None, None]).reshape(-1, len(features))
    decision_indices, candidate_indices, _ = np.indices(shape).reshape(3, -1)
    group_candidates = np.tile(np.arange(len(titles)), (len(rows), 1))
    return Interventions(
        rows, observations, decision_indices, candidate_indices, [titles] * len(rows), group_candidates
    )


def _remove_entities(states: StateSample, rows: np.ndarray) -> Interventions:
    """Let the simulator rebuild each observation without each entity that is in view."""
    create_model = type(states.env).entity_model
    assert create_model is not None
    observations: list[np.ndarray] = []
    titles: list[list[str]] = []
    element_count = 0
    for row in rows.tolist():
        model = create_model(states.restore(states.state_indices[row]))
        entities = model.list_entities(0)
        slot = states.slots[row]
        _, [in_view] = model.observe_without(0, np.full(1, slot), np.zeros((1, len(entities)), np.bool_))
        indices = [index for index in np.flatnonzero(in_view).tolist() if entities[index].slot != slot]
        # The first query removes nothing, so that there is one even if nothing is in view.
        removed = np.array([-1, *indices])[:, None] == np.arange(len(entities))
        observations.append(model.observe_without(0, np.full(len(removed), slot), removed)[0][1:])
        titles.append([entities[index].title for index in indices])
        element_count += observations[-1].size
        if element_count > _MAX_QUERY_ELEMENTS:
            break
    rows = rows[: len(titles)]
    candidate_counts = np.array([len(names) for names in titles])
    is_candidate = np.arange(max(candidate_counts.max(), 1)) < candidate_counts[:, None]
    decision_indices, candidate_indices = np.nonzero(is_candidate)
    new_observations = np.concatenate(observations)
    query_changes = _measure_group_changes(states, states.observations[rows[decision_indices]], new_observations)
    changes = np.zeros((*is_candidate.shape, query_changes.shape[1]))
    changes[is_candidate] = query_changes
    # A group describes the entity without which it changes most.
    group_candidates = np.where(changes.any(1), changes.argmax(1), -1)
    return Interventions(rows, new_observations, decision_indices, candidate_indices, titles, group_candidates)


def _measure_group_changes(states: StateSample, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return `[queries, groups]`: the distance from each repeated group in `before` to the nearest one in `after`.

    A removal moves the other entities up by a row, which is no change. Other groups have the distance 0.
    """
    group_indices = get_group_indices(states.env.features)
    changes = np.zeros((len(before), group_indices.max() + 1))
    for columns in list_repeated_groups(states.env.features):
        scales = states.background[:, columns].std((0, 1))
        weights = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        old_rows = before[:, columns]
        distances = [np.abs(old_rows - after[:, None, row_columns]) @ weights for row_columns in columns]
        changes[:, group_indices[columns[:, 0]]] = np.min(distances, 0)
    return changes
