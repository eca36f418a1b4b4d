"""One episode of a policy as the viewer shows it: a frame for each step, and the advisories of its timeline."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from cavok.decision import Decision
from cavok.env.base import Snapshot
from cavok.env.scene import Scene
from cavok.errors import UnsupportedEnvError
from cavok.policy.action_change import measure_action_changes
from cavok.policy.base import Policy
from cavok.policy.conversion import as_policy
from cavok.wrappers.feature_bars import build_feature_bar_scene
from explainers.causal import Advisory, compute_advisories, find_maneuvers
from explainers.causal.feature_groups import get_entity_model
from explainers.web.scene_json import serialize_layout, serialize_scene, serialize_shapes


class RecordedEpisode(Protocol):
    """The members of `cavok.trace.file.Episode` that the viewer reads. A running episode has them for its past."""

    @property
    def index(self) -> int: ...
    @property
    def steps(self) -> np.ndarray: ...
    @property
    def agents(self) -> np.ndarray: ...
    @property
    def slots(self) -> np.ndarray: ...
    @property
    def actions(self) -> np.ndarray: ...
    @property
    def outcomes(self) -> np.ndarray: ...
    @property
    def clearances(self) -> np.ndarray: ...
    def __len__(self) -> int: ...
    def get_snapshot(self, step: int) -> Snapshot: ...
    def get_actions(self, step: int) -> np.ndarray: ...


class AdvisoryInterval(NamedTuple):
    """Consecutive steps in which one agent has the same advisory.

    Attributes:
        first_step: The first step.
        last_step: The last step.
        agent_id: An index into `possible_agents`.
        text: The action at `first_step`, in words.
        is_override: Whether a shield replaced the policy's action.
    """

    first_step: int
    last_step: int
    agent_id: int
    text: str
    is_override: bool


def _find_routine_action(actions: np.ndarray) -> np.ndarray | None:
    """Return the median of continuous actions `[n, controls]`, or the discrete action of most decisions, if any."""
    median = np.asarray(np.quantile(actions, 0.5, axis=0, method="lower"))
    is_majority = (actions == median).reshape(len(actions), -1).all(1).mean() > 0.5
    return median if is_majority or actions.dtype.kind == "f" else None


class EpisodeView:
    """Computes what the viewer shows for one episode. It is not thread-safe.

    Args:
        policy: The policy that acted in the episode.
        episode: The episode.

    Attributes:
        env: A batch of one sub-environment, in the state of the step that was last read.
        agent_ids: The index of each agent in `env.possible_agents`, by name.
        has_neutral_action: Whether the environment defines advisories. If not, the timeline marks changes of action.
    """

    def __init__(self, policy: Policy, episode: RecordedEpisode) -> None:
        self.episode = episode
        self.env = episode.get_snapshot(0).task.with_default_backend().batch(restart=False)
        self.agent_ids = {agent: agent_id for agent_id, agent in enumerate(self.env.possible_agents)}
        self._policy = as_policy(policy, self.env)
        self._restored_step: int | None = None
        self._override_masks: dict[int, np.ndarray] = {}
        self._routine_action: np.ndarray | None = None
        self._routine_row_count = 0
        self._restore_step(0)
        self.has_neutral_action = get_entity_model(self.env).neutral_action is not None

    def get_rows(self, step: int) -> slice:
        """Get the rows of the episode's arrays that belong to one step.

        Args:
            step: The step index.
        """
        return slice(*np.searchsorted(self.episode.steps, [step, step + 1]).tolist())

    def get_decision(self, step: int, agent: str) -> Decision:
        """Get one recorded decision.

        Args:
            step: The step index.
            agent: The agent's name.

        Raises:
            CavokError: If `step` is out of range, or `agent` is not active at it.
        """
        return Decision.from_snapshot(self.episode.get_snapshot(step), agent, self.episode.get_actions(step))

    def build_scene(self, step: int) -> Scene:
        """Build the scene of a step. An environment without scenes gets a bar chart of its observations.

        Args:
            step: The step index.
        """
        self._restore_step(step)
        try:
            return self.env.scene()
        except UnsupportedEnvError:
            rows = self.get_rows(step)
            slots = self.episode.slots[rows].tolist()
            agents_by_slot = dict(zip(slots, self.episode.agents[rows].tolist(), strict=True))
            labels = [agents_by_slot.get(slot, "") for slot in range(self.env.num_slots)]
            bar_heights = np.tanh(self.env.observe().observations[0])
            return build_feature_bar_scene(bar_heights, slots, labels, self.env.features, None)

    def find_advised_rows(self, rows: np.ndarray | slice) -> np.ndarray:
        """Find the decisions that stand out as advisories.

        Args:
            rows: Rows of the episode's arrays.

        Returns:
            bool `[rows]`: whether the action differs from the neutral one, and from the episode's routine one. A
            policy that commands full speed at almost every step would otherwise have nothing but advisories.
        """
        if len(self.episode.actions) != self._routine_row_count:
            self._routine_row_count = len(self.episode.actions)
            self._routine_action = _find_routine_action(self.episode.actions)
        actions = self.episode.actions[rows]
        is_advised = find_maneuvers(self.env, actions)
        if self._routine_action is not None:
            is_advised &= measure_action_changes(self.env, actions, self._routine_action) > 1
        return is_advised

    def compute_advisories(self, step: int, slots: list[int]) -> dict[int, Advisory]:
        """Compute the advisories of some agents.

        Args:
            step: The step index.
            slots: The slots of agents that are active at `step`.

        Returns:
            The advisories by slot.
        """
        self._restore_step(step)
        return compute_advisories(self._policy, self.env, self.episode.get_actions(step), slots=slots)

    def serialize_frame(self, step: int) -> dict[str, Any]:
        """Serialize the scene of a step, with each agent's advisory.

        Args:
            step: The step index.

        Returns:
            The result of `serialize_scene`, with the key "agents": what `AgentCard.render` shows, by agent ID.
        """
        scene = self.build_scene(step)
        agent_ids = self.env.get_state_arrays()["agent_ids"][0].tolist()
        rows = self.get_rows(step)
        slots = self.episode.slots[rows].tolist()
        advisories = self.compute_advisories(step, slots)
        near_miss_threshold = -np.inf if self.env.hazard is None else self.env.hazard.near_miss_threshold
        masks = {
            "advised": self.find_advised_rows(rows).tolist(),
            "overridden": self._find_overrides(step).tolist(),
            "close": (self.episode.clearances[rows] < near_miss_threshold).tolist(),
        }
        agents = {}
        for row, slot in enumerate(slots):
            advisory = advisories[slot]
            agents[agent_ids[slot]] = {
                "action": advisory.action_text,
                "sentence": advisory.sentence,
                "states": [state for state, mask in masks.items() if mask[row]],
                "causes": [agent_ids[cause.slot] for cause in advisory.causes if cause.slot is not None],
                "shapes": serialize_shapes(advisory.build_shapes(), scene),
            }
        return serialize_scene(scene, agent_ids) | {"agents": agents}

    def serialize_outline(self, steps: range) -> dict[str, Any]:
        """Serialize what the viewer needs before it shows a frame.

        Args:
            steps: The steps that the viewer can show.

        Returns:
            The map's layout, the range of steps, and the advisories of the timeline in order of step.
        """
        return {
            "index": self.episode.index,
            "layout": serialize_layout(self.build_scene(steps[0]), self.env.possible_agents),
            "first_step": steps[0],
            "last_step": steps[-1],
            "has_neutral_action": self.has_neutral_action,
            "advisories": [interval._asdict() for interval in self._find_advisory_intervals(steps)],
        }

    def _restore_step(self, step: int) -> None:
        if step != self._restored_step:
            self.env.restore(self.episode.get_snapshot(step))
            self._restored_step = step

    def _find_overrides(self, step: int) -> np.ndarray:
        """Return bool `[agents]`: for each row of `step`, whether a shield replaced the policy's action."""
        rows = self.get_rows(step)
        unshielded_policy = self._policy.unshielded
        if unshielded_policy is self._policy or unshielded_policy.is_random:
            return np.zeros(rows.stop - rows.start, bool)
        if step not in self._override_masks:
            self._restore_step(step)
            proposed_actions = unshielded_policy.select_actions(self.env.observe())[0, self.episode.slots[rows]]
            is_same = np.isclose(proposed_actions, self.episode.actions[rows], atol=1e-4)
            self._override_masks[step] = ~is_same.reshape(len(is_same), -1).all(1)
        return self._override_masks[step]

    def _find_advisory_intervals(self, steps: range) -> list[AdvisoryInterval]:
        episode = self.episode
        rows = np.arange(self.get_rows(steps[0]).start, self.get_rows(steps[-1]).stop)
        order = np.argsort(episode.agents[rows], kind="stable")
        is_override = np.concatenate([self._find_overrides(step) for step in steps])[order]
        rows = rows[order]
        actions = episode.actions[rows]
        agents = episode.agents[rows]
        is_same_agent = np.append(False, agents[1:] == agents[:-1])
        is_changed = np.append(False, measure_action_changes(self.env, actions[1:], actions[:-1]) > 1) & is_same_agent
        is_marked = is_override | (self.find_advised_rows(rows) if self.has_neutral_action else is_changed)
        is_continued = is_same_agent & np.roll(is_marked, 1) & (is_override == np.roll(is_override, 1))
        # A continuous action varies at every step of one maneuver.
        if self.env.continuous_actions is None or not self.has_neutral_action:
            is_continued &= ~is_changed
        first_indices = np.flatnonzero(is_marked & ~is_continued)
        last_indices = np.flatnonzero(is_marked & ~np.append((is_marked & is_continued)[1:], False))
        intervals = [
            AdvisoryInterval(
                int(episode.steps[rows[first]]),
                int(episode.steps[rows[last]]),
                self.agent_ids[agents[first]],
                self.env.describe_action(actions[first]),
                bool(is_override[first]),
            )
            for first, last in zip(first_indices, last_indices, strict=True)
        ]
        return sorted(intervals, key=lambda interval: (interval.first_step, interval.agent_id))
