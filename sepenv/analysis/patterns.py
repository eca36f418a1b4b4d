"""Detectors for the two decision patterns of the separation paper. Each tests two claims in every encounter."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from cavok.evaluation.episodes import EpisodeStep
from cavok.evaluation.patterns import Encounter
from cavok.policy.base import Policy
from sepenv import features
from sepenv.analysis.protocol import TrafficSource
from sepenv.tables import ACCELERATE, DECELERATE

_RETEST_GAP_DECREASE_NM = 3.0
_MAX_APPROACH_NM = 100.0
_MAX_INITIAL_LEAD_NM = 10.0
_MIN_LEAD_INCREASE_NM = 0.1


class TrailPatternDetector:
    """Test the middle aircraft of three in trail, when the gap to its nearer neighbor is smallest (to within 3 NM).

    Each neighbor is moved slightly toward the aircraft and away from it, and the action probabilities are compared.

    Args:
        policy: The policy under test.
    """

    claims: tuple[str, ...] = (
        "The middle of three is more likely to slow down when the one ahead is nearer",
        "The middle of three is more likely to speed up when the one behind is nearer",
    )

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        # The key is an episode index and an agent ID. A later test of the same agent replaces the earlier one.
        self._encounters_by_agent: dict[tuple[int, int], list[Encounter]] = {}
        self._tested_gaps_nm = np.empty(0)

    def update(self, episode_step: EpisodeStep) -> None:
        """Test each aircraft whose smaller gap has decreased enough since its last test.

        Args:
            episode_step: The next step of the episodes.
        """
        env = episode_step.env
        step = episode_step.step
        if episode_step.step_index == 0:
            self._tested_gaps_nm = np.full((env.num_envs, len(env.possible_agents)), np.inf)
        env_indices, slots = np.nonzero(step.active)
        agent_ids = step.agent_ids[env_indices, slots]
        readings, intruder_rows = features.compute_readings_and_rows(step.observations[env_indices, slots])
        gaps_nm = readings[:, [features.AHEAD_GAP, features.BEHIND_GAP]]
        has_both_neighbors = gaps_nm.max(1) < features.MAX_GAP_NM
        is_closer = gaps_nm.min(1) < self._tested_gaps_nm[env_indices, agent_ids] - _RETEST_GAP_DECREASE_NM
        for index in np.flatnonzero(has_both_neighbors & is_closer):
            env_index = int(env_indices[index])
            agent_id = int(agent_ids[index])
            self._tested_gaps_nm[env_index, agent_id] = gaps_nm[index].min()
            self._encounters_by_agent[episode_step.first_episode + env_index, agent_id] = self._test_claims(
                episode_step, env_index, int(slots[index]), intruder_rows[index, :2], gaps_nm[index]
            )

    def _test_claims(
        self, episode_step: EpisodeStep, env_index: int, slot: int, neighbor_rows: np.ndarray, gaps_nm: np.ndarray
    ) -> list[Encounter]:
        """Return an encounter for the neighbor ahead and one for the neighbor behind."""
        factors = episode_step.env.factors(env_index, slot)
        # The factors are (position, speed) pairs: the ownship's, then those of each intruder row.
        position_columns = 2 * (neighbor_rows + 1)
        samples = np.tile(factors.values, (2, 2, 1))
        for side, (column, approach_sign) in enumerate(zip(position_columns, (-1, 1), strict=True)):
            samples[side, :, column] += np.array([approach_sign, -approach_sign]) * factors.radius[column]
        clipped_samples = np.clip(samples, factors.low, factors.high).reshape(4, -1)
        probabilities = self._policy.probabilities(factors.observe(clipped_samples)).reshape(2, 2, -1)
        episode_index = episode_step.first_episode + env_index
        ownship_name = episode_step.env.get_agent_name(env_index, slot)
        encounters = []
        for side, action in enumerate((DECELERATE, ACCELERATE)):
            near_probability, far_probability = probabilities[side, :, action]
            agents = (ownship_name, factors.features[position_columns[side]].group.replace(" ", "_"))
            note = (
                f"gap {gaps_nm[side]:.1f} NM; probability {near_probability:.2g} when nearer, "
                f"{far_probability:.2g} when further"
            )
            holds = bool(near_probability > far_probability)
            encounters.append(Encounter(self.claims[side], holds, episode_index, episode_step.step_index, agents, note))
        return encounters

    def get_encounters(self) -> Iterable[Encounter]:
        """Return the encounters of each tested aircraft's last test."""
        return (encounter for encounters in self._encounters_by_agent.values() for encounter in encounters)


class _ApproachKey(NamedTuple):
    """Two aircraft, one on each route of a junction."""

    junction_index: int
    env_index: int
    first_slot: int
    second_slot: int


@dataclass(frozen=True)
class _Approach:
    """The start of two aircraft's approach to a crossing.

    Attributes:
        step_index: The step at which it started.
        agents: The two agents' names, the one that was nearer to the crossing first.
        lead_nm: The initial lead of the aircraft on the junction's first route. It is negative if the other led.
    """

    step_index: int
    agents: tuple[str, ...]
    lead_nm: float


class CrossingPatternDetector:
    """Test pairs of aircraft that are within 100 NM of one crossing, at distances that differ by less than 10 NM.

    An encounter starts when that is first true, and is evaluated when either aircraft passes the crossing or is done.

    Args:
        policy: The policy under test. It is unused, because the claims depend on the trajectories alone.
    """

    claims: tuple[str, ...] = (
        "The nearer of two to a crossing passes it first",
        "The nearer of two to a crossing widens its lead",
    )

    def __init__(self, policy: Policy) -> None:
        self._encounters: list[Encounter] = []
        self._approaches: dict[_ApproachKey, _Approach] = {}

    def update(self, episode_step: EpisodeStep) -> None:
        """Evaluate the approaches that have ended, and register those that start.

        Args:
            episode_step: The next step of the episodes.
        """
        env = cast(TrafficSource, episode_step.env)
        aircraft = env.get_aircraft_records()
        junctions = env.junctions
        remaining_nm = [
            (junction.first_nm - aircraft["flown_nm"], junction.second_nm - aircraft["flown_nm"])
            for junction in junctions
        ]
        self._finish_approaches(episode_step, remaining_nm)
        for junction_index, junction in enumerate(junctions):
            first_nm, second_nm = remaining_nm[junction_index]
            is_first_approaching, is_second_approaching = (
                episode_step.step.active & (aircraft["route"] == route) & (nm > 0) & (nm < _MAX_APPROACH_NM)
                for route, nm in ((junction.first_route, first_nm), (junction.second_route, second_nm))
            )
            env_indices, slots = np.nonzero(is_first_approaching)
            leads_nm = second_nm[env_indices] - first_nm[env_indices, slots, None]
            is_close = (np.abs(leads_nm) < _MAX_INITIAL_LEAD_NM) & (np.abs(leads_nm) > 1e-6)
            for row, second_slot in np.argwhere(is_second_approaching[env_indices] & is_close).tolist():
                key = _ApproachKey(junction_index, int(env_indices[row]), int(slots[row]), second_slot)
                if key not in self._approaches:
                    self._start_approach(episode_step, key, float(leads_nm[row, second_slot]))

    def _start_approach(self, episode_step: EpisodeStep, key: _ApproachKey, lead_nm: float) -> None:
        slots = (key.first_slot, key.second_slot) if lead_nm > 0 else (key.second_slot, key.first_slot)
        agents = tuple(episode_step.env.get_agent_name(key.env_index, slot) for slot in slots)
        self._approaches[key] = _Approach(episode_step.step_index, agents, lead_nm)

    def _finish_approaches(self, episode_step: EpisodeStep, remaining_nm: list[tuple[np.ndarray, np.ndarray]]) -> None:
        """Record the approaches that have ended. `remaining_nm` holds each junction's distances `[envs, slots]`."""
        is_done = episode_step.step.outcomes > 0
        for key, approach in list(self._approaches.items()):
            junction_index, env_index, first_slot, second_slot = key
            first_nm = remaining_nm[junction_index][0][env_index, first_slot]
            second_nm = remaining_nm[junction_index][1][env_index, second_slot]
            has_passed = min(first_nm, second_nm) <= 0
            if not (has_passed or is_done[env_index, first_slot] or is_done[env_index, second_slot]):
                continue
            initial_lead_nm = abs(approach.lead_nm)
            final_lead_nm = np.sign(approach.lead_nm) * (second_nm - first_nm)
            ending = f"{final_lead_nm:.1f} NM at the crossing" if has_passed else "then one left before the crossing"
            note = f"lead {initial_lead_nm:.1f} NM at first, {ending}"
            episode_index = episode_step.first_episode + env_index
            for claim, min_lead_nm in zip(self.claims, (0, initial_lead_nm + _MIN_LEAD_INCREASE_NM), strict=True):
                holds = bool(has_passed and final_lead_nm > min_lead_nm)
                self._encounters.append(
                    Encounter(claim, holds, episode_index, approach.step_index, approach.agents, note)
                )
            del self._approaches[key]

    def get_encounters(self) -> Iterable[Encounter]:
        """Return the encounters that have ended."""
        return self._encounters
