"""Post-mortems: replaying a failure from snapshots with other actions, to find the decisions that would avoid it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cavok.env.base import Snapshot
from cavok.env.features import Feature
from cavok.errors import CavokError
from cavok.utils.validation import validate_int
from explainers.audit.branching import Branch, FailedEpisode, replay_failure

DEFAULT_MAX_BRANCHES = 512
_MAX_SEARCHED_AGENTS = 3
_MAX_VALUES_PER_CONTROL = 3
"""With several controls, only the lowest, middle and highest value of each are tried."""
_EXTRA_HELD_STEPS = 3
"""A held action outlasts the closest moment by this many steps, so that the failure is not merely postponed."""
_SHORT_HOLD_STEPS = 6
_REFINEMENT_FRACTION = 0.3


@dataclass(frozen=True)
class Intervention:
    """A change of one agent's action with which the failure was replayed and did not occur.

    Attributes:
        step: The step of the first changed decision.
        agent: The agent's name.
        control: The index of the changed control. Any others remain the policy's.
        action: The control's value: an index, or a number for a continuous control.
        action_name: The description of the changed action.
        policy_action_name: The description of the action in the failing episode, at `step`.
        step_count: For how many consecutive steps the action is taken. Then the policy acts again.
        clearance: The least clearance of the agents that had failed, from `step` on, if it is finite.
    """

    step: int
    agent: str
    control: int
    action: int | float
    action_name: str
    policy_action_name: str
    step_count: int
    clearance: float | None


@dataclass(frozen=True)
class PostMortem:
    """A failure, and the latest interventions that avoid it, among those that were tried.

    An intervention *avoids* the failure if the agents that failed end without failing, and no other agent fails that
    did not fail before.

    Attributes:
        outcome: The name of the failure's outcome.
        failure_step: The step of the violation: that of the least clearance, if the outcome comes later.
        agents: The agents that ended with the outcome together.
        clearance: Their least clearance, if it is finite.
        critical: The latest change of a single decision that avoids the failure, if one was found.
        last_recovery: The latest intervention of any length that avoids it, if one was found.
        branch_count: The number of interventions that were run.
        clearance_feature: The description of clearances.
    """

    outcome: str
    failure_step: int
    agents: tuple[str, ...]
    clearance: float | None
    critical: Intervention | None
    last_recovery: Intervention | None
    branch_count: int
    clearance_feature: Feature

    @property
    def decision(self) -> tuple[str, int] | None:
        """The agent and the step of the decision that best explains the failure, if an intervention avoids it."""
        intervention = self.critical or self.last_recovery
        return None if intervention is None else (intervention.agent, intervention.step)

    def sentence(self) -> str:
        """Return the findings in words."""
        outcome = _format_name(self.outcome)
        names = _format_name(", ".join(self.agents[:-1]) + " and " * (len(self.agents) > 1) + self.agents[-1])
        sentences = [f"{outcome.capitalize()} at step {self.failure_step}: {names}{self._describe(self.clearance)}."]
        if self.critical is not None:
            critical = self.critical
            sentences.append(
                f"The critical decision is “{critical.policy_action_name}” by {_format_name(critical.agent)} at step "
                f"{critical.step}: “{critical.action_name}” for that one step avoids it"
                f"{self._describe(critical.clearance)}."
            )
        if self.last_recovery is None:
            sentences.append(f"None of the {self.branch_count:,} interventions that were tried avoids it.")
        elif self.last_recovery == self.critical:
            sentences.append("No later intervention that was tried avoids it.")
        else:
            last = self.last_recovery
            sentences.append(
                f"The last recovery is at step {last.step}: “{last.action_name}” by {_format_name(last.agent)} for "
                f"up to {last.step_count} steps avoids it{self._describe(last.clearance)}."
            )
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        """Return the findings and their sentence as JSON-serializable values."""
        content = asdict(self)
        del content["clearance_feature"]
        return content | {"agents": list(self.agents), "sentence": self.sentence()}

    def _describe(self, clearance: float | None) -> str:
        feature = self.clearance_feature
        return "" if clearance is None else f" ({feature.name} {clearance:.2f} {feature.unit}".rstrip() + ")"


def analyze_failure(
    policy: Callable[[np.ndarray], Any],
    snapshot: Snapshot,
    *,
    first_step: int = 0,
    agent: str | None = None,
    max_branches: int = DEFAULT_MAX_BRANCHES,
) -> PostMortem | None:
    """Run a policy from a snapshot until it fails, and search for the latest interventions that avoid the failure.

    Each intervention replaces one control of one of the agents that failed, and is run in closed loop. Steps are tried
    densely just before the failure, and more sparsely further back.

    Args:
        policy: A deterministic `Policy`, or a function from observations `[n, features]` to scores or actions.
        snapshot: One sub-environment, before the failure. Earlier decisions are not searched.
        first_step: The index of the step that follows the snapshot, from which the result counts steps.
        agent: The agent whose failure to analyze. By default, the first failure.
        max_branches: The approximate number of interventions to run. With 0, only the failure is described.

    Returns:
        None if there is no such failure, or the environment has no hazard or cannot step from a snapshot.

    Raises:
        CavokError: If the snapshot has several sub-environments, or `agent` is unknown.
    """
    validate_int("first_step", first_step, 0)
    validate_int("max_branches", max_branches, 0)
    env_count = len(snapshot.arrays["agent_ids"])
    if env_count != 1:
        raise CavokError(f"snapshot must hold one sub-environment, not {env_count}. Use env.snapshot([env_index]).")
    episode = replay_failure(policy, snapshot, agent)
    if episode is None:
        return None
    search = _Search(episode, first_step)
    last_recovery = search.find_latest(search.list_hold_lengths, episode.closest_step, max_branches // 2)
    latest_step = episode.closest_step
    if last_recovery is not None:
        # A single decision seldom succeeds much later than a held action does.
        latest_step = min(last_recovery.step - first_step + _EXTRA_HELD_STEPS, latest_step)
    critical = search.find_latest(lambda step: [1], latest_step, max_branches // 2)
    if critical is not None and (last_recovery is None or critical.step >= last_recovery.step):
        last_recovery = critical
    return PostMortem(
        outcome=episode.outcome,
        failure_step=first_step + episode.closest_step,
        agents=tuple(episode.env.possible_agents[agent_id] for agent_id in episode.agent_ids),
        clearance=_convert_if_finite(episode.clearance),
        critical=critical,
        last_recovery=last_recovery,
        branch_count=search.branch_count,
        clearance_feature=episode.hazard.clearance,
    )


def _format_name(name: str) -> str:
    return name.replace("_", " ")


def _convert_if_finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _select_steps(earliest: int, latest: int, count: int) -> list[int]:
    """Return up to `count` steps of the closed range, with gaps that grow geometrically back from `latest`."""
    step_count = latest - earliest + 1
    count = min(count, step_count)
    if count <= 0:
        return []
    offsets = np.arange(count) + np.geomspace(1, step_count - count + 1, count).round().astype(np.int64) - 1
    return (latest - offsets).tolist()


class _Search:
    """The search for interventions in one failed episode. Steps count from its snapshot."""

    def __init__(self, episode: FailedEpisode, first_step: int) -> None:
        self._episode = episode
        self._first_step = first_step
        self._alternatives = self._list_alternatives()
        self.branch_count = 0

    def list_hold_lengths(self, step: int) -> list[int]:
        """Return the numbers of steps for which to hold an action that starts at `step`."""
        full_length = self._episode.closest_step - step + 1 + _EXTRA_HELD_STEPS
        return [_SHORT_HOLD_STEPS, full_length] if full_length > 2 * _SHORT_HOLD_STEPS else [full_length]

    def find_latest(
        self, list_lengths: Callable[[int], list[int]], latest_step: int, max_branches: int
    ) -> Intervention | None:
        """Search a coarse grid of steps up to `latest_step`, and then the gap after the latest step that succeeds."""
        episode = self._episode
        if max_branches == 0:
            return None
        earliest_step = episode.earliest_step
        agent_count = min(len(episode.agent_ids), _MAX_SEARCHED_AGENTS)
        branches_per_step = agent_count * len(self._alternatives) * len(list_lengths(earliest_step))
        step_count = max(max_branches // branches_per_step, 2)
        refinement_count = max(int(_REFINEMENT_FRACTION * step_count), 1)
        steps = _select_steps(earliest_step, latest_step, max(step_count - refinement_count, 2))
        best = self._try_steps(steps, list_lengths)
        if best is None:
            return None
        best_step = best.step - self._first_step
        next_step = min((step for step in steps if step > best_step), default=best_step)
        gap = np.arange(best_step + 1, next_step)
        refined_steps = [int(part[len(part) // 2]) for part in np.array_split(gap, refinement_count) if len(part)]
        return self._try_steps(refined_steps, list_lengths) or best

    def _list_alternatives(self) -> list[tuple[int, int | float]]:
        """Return pairs of a control and a value for it."""
        env = self._episode.env
        controls = env.continuous_actions
        if controls is not None:
            values = controls.centers[:, None] + controls.half_ranges[:, None] * np.array([-1.0, 0.0, 1.0])
            return [(control, value) for control, row in enumerate(controls.clip(values.T).T.tolist()) for value in row]
        max_count = _MAX_VALUES_PER_CONTROL if len(env.action_sizes) > 1 else env.action_sizes[0]
        return [
            (control, value)
            for control, size in enumerate(env.action_sizes)
            for value in np.linspace(0, size - 1, min(size, max_count)).round().astype(np.int64).tolist()
        ]

    def _try_steps(self, steps: list[int], list_lengths: Callable[[int], list[int]]) -> Intervention | None:
        """Run every intervention at these steps. Return the latest that succeeds, with the largest clearance."""
        episode = self._episode
        branches = [
            Branch(step, agent_id, control, value, length)
            for step in steps
            for agent_id in episode.agent_ids[:_MAX_SEARCHED_AGENTS]
            if (action := episode.get_action(step, agent_id)) is not None
            for control, value in self._alternatives
            for length in list_lengths(step)
            if length > 1 or value != action[control]
        ]
        if not branches:
            return None
        self.branch_count += len(branches)
        avoids_failure, clearances = episode.run_branches(branches)
        if not avoids_failure.any():
            return None
        index = max(np.flatnonzero(avoids_failure).tolist(), key=lambda row: (branches[row].step, clearances[row]))
        branch = branches[index]
        policy_action = episode.get_action(branch.step, branch.agent_id)
        assert policy_action is not None
        action = policy_action.copy()
        action[branch.control] = branch.value
        return Intervention(
            step=self._first_step + branch.step,
            agent=episode.env.possible_agents[branch.agent_id],
            control=branch.control,
            action=branch.value,
            action_name=self._describe_action(action, branch),
            policy_action_name=self._describe_action(policy_action, branch),
            step_count=branch.step_count,
            clearance=_convert_if_finite(clearances[index]),
        )

    def _describe_action(self, action: np.ndarray, branch: Branch) -> str:
        """Describe an action `[controls]`, or only the branch's control if the others vary while it is held."""
        env = self._episode.env
        if branch.step_count == 1 or len(action) == 1:
            return env.describe_action(action.reshape(env.action_shape[2:]))
        control = branch.control
        value = float(action[control])
        if env.continuous_actions is None:
            return env.action_names[sum(env.action_sizes[:control]) + int(value)]
        feature = env.continuous_actions.features[control]
        return f"{feature.label} {feature.format(value * feature.scale + feature.offset)}"
