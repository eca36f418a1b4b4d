"""A teaching session as the JSON that its page renders."""

from dataclasses import asdict
from typing import Any

import numpy as np

from explainers.ripple.model.rule_base import RuleBase
from explainers.ripple.teaching.history import RuleChange
from explainers.ripple.teaching.session import TeachingSession
from explainers.web.scene_json import get_action_marks, serialize_layout, serialize_scene

_MAX_TRAJECTORY_POINTS = 400
_MAX_LISTED_RULES = 40


def serialize_config(session: TeachingSession) -> dict[str, Any]:
    """Serialize the data that is constant during a session.

    Args:
        session: The session.

    Returns:
        The value of `config` in the page's scripts.
    """
    schema = session.policy.rules.schema
    syllabus = session.syllabus
    return {
        "attributes": [{"name": attribute.label, "unit": attribute.unit} for attribute in schema.attributes],
        "controls": [asdict(control) | {"keys": syllabus.keys.get(control.name)} for control in schema.controls],
        "stages": None if schema.stages is None else asdict(schema.stages),
        "gauges": [asdict(gauge) for gauge in syllabus.gauges],
        "profile": syllabus.profile,
        "position": syllabus.position,
        "step_s": syllabus.step_s,
        "is_patch": session.policy.base_policy is not None,
        "path": str(session.store.path),
        "action_marks": get_action_marks(session.env),
        "action_names": session.env.action_names,
        "failure_outcomes": [] if session.env.hazard is None else list(session.env.hazard.outcomes),
    }


def serialize_state(session: TeachingSession, agent: str | None) -> dict[str, Any]:
    """Serialize the current frame, the rules' decision in it, and the session's history.

    Args:
        session: The session.
        agent: The selected agent. If it is not active, the first active agent is selected.

    Returns:
        The value of `state` in the page's scripts.
    """
    timeline = session.timeline
    frame = timeline.current_frame
    if agent not in frame.agent_slots:
        agent = next(iter(frame.agent_slots), None)
    # At the end of an episode, the instruments show an agent's final case.
    displayed_agent = agent or next(iter(frame.final_cases))
    case = frame.final_cases[displayed_agent] if agent is None else frame.get_case(agent)
    scene = session.env.scene()
    actions = session.policy.act(frame.observations).reshape(len(frame.agent_slots), len(session.env.action_sizes))
    return {
        "episode_index": timeline.episode_index,
        "step_index": timeline.step_index,
        "last_step_index": len(timeline.frames) - 1,
        "layout": serialize_layout(scene, session.env.possible_agents),
        "scene": serialize_scene(scene, frame.snapshot.arrays["agent_ids"][0].tolist()),
        "marks": _get_marks(session, actions),
        "outcomes": frame.outcomes,
        "agent": agent,
        "case": case.tolist(),
        "decision": None if agent is None else _serialize_decision(session, agent, actions[frame.get_row(agent)]),
        "trajectory": _serialize_trajectory(session, displayed_agent),
        "rule_count": len(session.policy.rules),
        "study": dict(session.study.totals),
        "undo": _describe_top_change(session.undo_stack),
        "redo": _describe_top_change(session.redo_stack),
        "recordings": list(map(asdict, session.recorder.summarize_recordings())),
    }


def serialize_preview(session: TeachingSession, rules: RuleBase) -> dict[str, int]:
    """Count the cases of the current episode that candidate rules would decide differently.

    Args:
        session: The session.
        rules: The candidate rules.

    Returns:
        `changed_count` and the total `case_count`.
    """
    cases = session.timeline.collect_cases()
    is_changed = (rules.decide(cases) != session.policy.rules.decide(cases)).any(1)
    return {"changed_count": int(is_changed.sum()), "case_count": len(cases)}


def _describe_top_change(stack: list[RuleChange]) -> dict[str, str] | None:
    return {"change_id": stack[-1].change_id, "description": stack[-1].description} if stack else None


def _get_marks(session: TeachingSession, actions: np.ndarray) -> dict[str, str]:
    """Return the abbreviation of each agent's action by its name, unless the environment has only one agent."""
    if len(session.env.possible_agents) == 1:
        return {}
    action_marks = get_action_marks(session.env)
    agents = session.timeline.current_frame.agent_slots
    return {agent: action_marks[action] for agent, action in zip(agents, actions[:, 0].tolist(), strict=True)}


def _serialize_decision(session: TeachingSession, agent: str, actions: np.ndarray) -> dict[str, Any]:
    rules = session.policy.rules
    case = session.timeline.current_frame.get_case(agent)
    traces = [rules.trace(case, name) for name in rules.schema.control_names]
    # The episode's median case is the reference for a rule without a cornerstone.
    median_case = None
    if not session.is_running and not all(trace.rule.cornerstone for trace in traces):
        median_case = np.median(session.timeline.collect_cases(), axis=0)
    controls = []
    for trace, action in zip(traces, actions.tolist(), strict=True):
        has_cornerstone = bool(trace.rule.cornerstone)
        differences = {}
        if not session.is_running:
            differences = rules.differences(case, trace.control, None if has_cornerstone else median_case)
        controls.append(
            {
                "action": action,
                "rule_number": trace.rule.number,
                "sentence": trace.sentence(),
                "evaluated_rules": [[rule.number, str(rule), held] for rule, held in trace.tried[-_MAX_LISTED_RULES:]],
                "has_cornerstone": has_cornerstone,
                "differences": [
                    [name, difference.other, difference.condition] for name, difference in differences.items()
                ],
            }
        )
    return {"controls": controls}


def _serialize_trajectory(session: TeachingSession, agent: str) -> list[list[float]]:
    """Return downsampled rows of a step index, the agent's profile attributes, and its position."""
    names = (*session.syllabus.profile, *session.syllabus.position)
    columns = list(map(session.policy.rules.schema.get_attribute_index, names))
    if not columns:
        return []
    frames = session.timeline.frames
    stride = len(frames) // _MAX_TRAJECTORY_POINTS + 1
    step_indices = sorted({*range(0, len(frames), stride), session.timeline.step_index})
    return [
        [step_index, *frames[step_index].get_case(agent)[columns].tolist()]
        for step_index in step_indices
        if agent in frames[step_index].agent_slots
    ]
