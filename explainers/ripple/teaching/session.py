"""The state and operations of a teaching session, independent of its web page."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cavok.env.base import Task
from cavok.errors import CavokError
from cavok.policy.conversion import get_task
from cavok.utils.seeding import derive_seed
from cavok.utils.validation import validate_int
from explainers.ripple.cloning import select_attributes
from explainers.ripple.learning.learner import Learner, LearningResult, learn
from explainers.ripple.model.rule_base import RuleBase
from explainers.ripple.policy import RipplePolicy
from explainers.ripple.teaching.history import RuleChange, describe_added_rule, get_top_change
from explainers.ripple.teaching.recorder import FlightRecorder, RecordKey
from explainers.ripple.teaching.store import RuleFileStore
from explainers.ripple.teaching.study import StudyTracker
from explainers.ripple.teaching.timeline import EpisodeTimeline

_MAX_STEPS_PER_CALL = 1000


class TeachingSession:
    """Runs one episode at a time, which a user can pause, rewind, control manually, and correct with new rules.

    Every change to the rules is saved before it takes effect, so a failed write changes nothing.

    Args:
        policy: The rules or the patch to teach. Episodes run on `policy.task`.
        path: The rule file. Recordings are saved in the directory `<stem>-logs` next to it.
        seed: The seed from which the episodes' seed is derived.
        clock: Returns the time in seconds, for the study's timers.
        stored_task: The task to store in the rule file. The default is `policy.task`.
    """

    def __init__(
        self,
        policy: RipplePolicy,
        path: Path,
        seed: int = 0,
        clock: Callable[[], float] = time.monotonic,
        stored_task: Task | None = None,
    ) -> None:
        task = get_task(policy)
        self.policy = policy
        self.env = task.batch(restart=False)
        policy.check_compatible(self.env)
        self.syllabus = task.get_spec().syllabus
        self.timeline = EpisodeTimeline(self.env, policy.cases)
        self.recorder = FlightRecorder(path.with_name(f"{path.stem}-logs"), policy.rules.schema, self.syllabus)
        self.store = RuleFileStore(path, stored_task or task)
        self.undo_stack: list[RuleChange] = []
        self.redo_stack: list[RuleChange] = []
        self.is_running = False
        self._seed = derive_seed(seed, "teach")
        self._reset_episode()
        # The timers start after the first reset, so that they exclude the time to load the kernels.
        self.study = StudyTracker(policy.study, clock)
        if self.store.is_new:
            self._save_rules(policy.rules)

    def start_next_episode(self) -> None:
        """Stop the current episode, and reset to the next."""
        self._stop()
        self._reset_episode()

    def advance(self, steps: int = 1, agent: str | None = None, manual_actions: Sequence[int] | None = None) -> None:
        """Run the episode from the current frame, and discard any later frames.

        It stops early when no agent is active, or when the manually controlled agent finishes.

        Args:
            steps: The maximum number of steps.
            agent: The agent to which `manual_actions` apply.
            manual_actions: An action index for each control, which replaces the policy's and is recorded.

        Raises:
            CavokError: If an argument is invalid, or the timeline is full.
        """
        validate_int("steps", steps, 1, _MAX_STEPS_PER_CALL)
        manual_agent = None
        if manual_actions is not None:
            manual_agent = str(agent)
            self.timeline.current_frame.get_row(manual_agent)
            manual_actions = self._validate_actions(manual_actions)
        self.study.record_activity(self.is_running)
        self.timeline.discard_later_frames()
        for _ in range(steps):
            if self._is_finished(manual_agent):
                break
            actions = self.policy.act(self.timeline.current_frame.observations)
            if manual_agent is None or manual_actions is None:
                self.recorder.finish_recording()
                self.timeline.step(actions)
            else:
                self._step_manually(actions, manual_agent, manual_actions)
            self.is_running = True
        if self._is_finished(manual_agent):
            self._stop()
            self._save_rules(self.policy.rules)

    def pause(self, *, is_interruption: bool = True) -> None:
        """Stop running, and save any recording and the study's totals.

        Args:
            is_interruption: Whether pausing a running episode counts toward `Study.interruptions`.
        """
        was_running = self.is_running
        if was_running and is_interruption:
            self.study.add_counts({"interruptions": 1})
        self._stop()
        if was_running:
            self._save_rules(self.policy.rules)

    def seek(self, step_index: int) -> None:
        """Pause, and move to another frame. Later frames remain until the next `advance`.

        Args:
            step_index: An index into `timeline.frames`.

        Raises:
            CavokError: If `step_index` is out of range.
        """
        validate_int("step_index", step_index, 0, len(self.timeline.frames) - 1)
        self.pause()
        self.timeline.seek(step_index)

    def preview_rule(self, agent: str, control: str | None, conditions: Sequence[Any], conclusion: Any) -> RuleBase:
        """Build the rule base that `add_rule` would produce, without changing the session.

        Args:
            agent: The agent whose current case is the new rule's cornerstone.
            control: See `RuleBase.add`.
            conditions: See `RuleBase.add`.
            conclusion: See `RuleBase.add`.

        Returns:
            The extended rule base.

        Raises:
            CavokError: If the rule is invalid, or would not change the agent's action.
        """
        frame = self.timeline.current_frame
        schema = self.policy.rules.schema
        if self.policy.base_policy is not None and conclusion is not None:
            control_index = schema.get_control_index(control)
            action_index = np.ravel(self.policy.act(frame.observations[frame.get_row(agent)]))[control_index]
            if conclusion == schema.controls[control_index].labels[action_index]:
                raise CavokError(f"The action for this case is already {conclusion}. Choose another conclusion.")
        return self.policy.rules.add(frame.get_case(agent), conditions, conclusion, control)

    def add_rule(self, agent: str, control: str | None, conditions: Sequence[Any], conclusion: Any) -> None:
        """Add an exception to the rule that decides an agent's current case.

        Args:
            agent: The agent whose current case is the new rule's cornerstone.
            control: See `RuleBase.add`.
            conditions: See `RuleBase.add`.
            conclusion: See `RuleBase.add`.

        Raises:
            CavokError: If the rule is invalid, or would not change the agent's action.
        """
        rules = self.preview_rule(agent, control, conditions, conclusion)
        self._apply_change(rules, describe_added_rule(self.policy.rules, rules), {"rules_added": 1})

    def copy_stage(self, source: str, target: str, control: str | None, include_rules: bool = True) -> None:
        """Copy priority lists and rules from one stage to another, which must not have rules yet.

        Args:
            source: The stage to copy from.
            target: The stage to copy to.
            control: One control, or None for all.
            include_rules: Whether to copy the rules as well as the priority lists.
        """
        content = "rules and priorities" if include_rules else "priorities"
        description = f"carry the {content} of {control or 'every control'} from {source!r} to {target!r}"
        rules = self.policy.rules.copy_stage(source, target, control, include_rules=include_rules)
        self._apply_change(rules, description, {})

    def learn_from_recordings(self, names: Sequence[str], method: str) -> LearningResult:
        """Extend the rules from the user's recordings.

        Args:
            names: File names from `recorder.list_recordings`.
            method: The value of `Learner.method`.

        Returns:
            The extended rules and their training statistics.
        """
        self.pause()
        learner = Learner.parse({"method": method, "attributes": select_attributes(self.policy, None)})
        result = learn(self.policy.rules, self.recorder.read_recordings(names), learner)
        rule_count = len(result.rules) - len(self.policy.rules)
        description = f"learn {rule_count:,} rules from {', '.join(names)}"
        self._apply_change(result.rules, description, {"rules_learned": rule_count, "learning_runs": 1})
        return result

    def undo(self, change_id: str | None) -> RuleChange:
        """Revert the last change, and move it to `redo_stack`.

        Args:
            change_id: The ID of the change that the user asked to revert.

        Returns:
            That change.

        Raises:
            CavokError: If it is not at the top of `undo_stack`.
        """
        change = get_top_change(self.undo_stack, change_id, "undo")
        self.pause()
        self._save_rules(change.rules_before, {name: -count for name, count in change.study_increments.items()})
        self.redo_stack.append(self.undo_stack.pop())
        return change

    def redo(self, change_id: str | None) -> RuleChange:
        """Apply the last reverted change again, and move it to `undo_stack`.

        Args:
            change_id: The ID of the change that the user asked to apply.

        Returns:
            That change.

        Raises:
            CavokError: If it is not at the top of `redo_stack`.
        """
        change = get_top_change(self.redo_stack, change_id, "redo")
        self.pause()
        self._save_rules(change.rules_after, change.study_increments)
        self.undo_stack.append(self.redo_stack.pop())
        return change

    def close(self) -> None:
        """Save any pending recording and study totals, and close the environment."""
        self.pause(is_interruption=False)
        self.env.close()

    def _reset_episode(self) -> None:
        self.timeline.start_next_episode(self._seed)
        self.policy.seed(self._seed + self.timeline.episode_index)

    def _step_manually(self, actions: np.ndarray, agent: str, manual_actions: Sequence[int]) -> None:
        """Take one step with the policy's `actions`, except for `agent`, and record its case and `manual_actions`."""
        frame = self.timeline.current_frame
        key = RecordKey(agent, self.timeline.episode_index, self.timeline.step_index)
        row = frame.get_row(agent)
        policy_actions = np.ravel(actions[row]).tolist()
        actions[row] = np.reshape(manual_actions, actions.shape[1:])
        self.timeline.step(actions)
        self.recorder.append_record(key, frame.get_case(agent), manual_actions, policy_actions)
        if agent in self.timeline.current_frame.outcomes:
            self.recorder.finish_recording(self.timeline.current_frame.outcomes[agent])

    def _validate_actions(self, actions: Sequence[int]) -> list[int]:
        action_sizes = self.env.action_sizes
        if len(actions) != len(action_sizes):
            raise CavokError(f"manual_actions must have one action for each control. {self.env.describe_actions()}")
        return [
            validate_int("An action index", action, 0, size - 1)
            for action, size in zip(actions, action_sizes, strict=True)
        ]

    def _is_finished(self, manual_agent: str | None) -> bool:
        agent_slots = self.timeline.current_frame.agent_slots
        return not agent_slots or (manual_agent is not None and manual_agent not in agent_slots)

    def _stop(self) -> None:
        self.study.record_activity(self.is_running)
        self.is_running = False
        self.recorder.save_recording()

    def _apply_change(self, rules: RuleBase, description: str, study_increments: dict[str, int]) -> None:
        self.pause()
        change = RuleChange(description, self.policy.rules, rules, study_increments)
        self._save_rules(rules, study_increments)
        self.undo_stack.append(change)
        self.redo_stack.clear()

    def _save_rules(self, rules: RuleBase, study_increments: dict[str, int] | None = None) -> None:
        """Write the file, and update the session only if that succeeds."""
        study_increments = study_increments or {}
        policy = self.policy.with_rules(rules, self.study.build_study(study_increments))
        self.store.save(policy)
        self.policy = policy
        self.study.add_counts(study_increments)
