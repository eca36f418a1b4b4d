"""Behavioral cloning of a policy as ripple-down rules, optionally followed by DAgger."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavok.env.base import Task
from cavok.errors import CavokError, UnknownNameError
from cavok.evaluation.episodes import MAX_EPISODES
from cavok.policy.conversion import get_task
from cavok.utils.seeding import derive_seed
from cavok.utils.validation import validate_int
from explainers.ripple.learning.learner import PATCH_ERROR_MESSAGE, Learner, LearningResult, learn
from explainers.ripple.logs.recording import Log, check_value_count, record_logs
from explainers.ripple.policy import RipplePolicy

_EPISODES_PER_ROUND = 2


@dataclass(frozen=True)
class CloneResult:
    """The result of `clone`.

    Attributes:
        policy: The learned policy.
        learning_result: The training statistics of the last round.
        logs: The logs of all rounds.
    """

    policy: RipplePolicy
    learning_result: LearningResult
    logs: list[Log]


def select_attributes(policy: RipplePolicy, selection: str | None) -> Mapping[str, Sequence[str]]:
    """Select the attributes that each control's rules may test.

    Args:
        policy: The policy whose rules will be extended.
        selection: The name of one of the environment's attribute sets, or comma-separated attribute names. None
            selects the first set, for the controls that have no priority list yet.

    Returns:
        Attribute names by control, for `Learner.attributes`.

    Raises:
        UnknownNameError: If `selection` contains an unknown name.
    """
    schema = policy.rules.schema
    attribute_sets = {} if policy.task is None else policy.task.get_spec().syllabus.attribute_sets
    if selection is None:
        default_set: Mapping[str, Sequence[str]] = next(iter(attribute_sets.values()), {})
        prioritized_controls = {
            control_index
            for (_, control_index), knowledge_base in policy.rules.knowledge_bases.items()
            if knowledge_base.priorities.attributes
        }
        return {
            control: names
            for control, names in default_set.items()
            if schema.get_control_index(control) not in prioritized_controls
        }
    if selection in attribute_sets:
        return attribute_sets[selection]
    # An attribute's name may itself contain a comma.
    names = [selection] if selection in schema.attribute_names else [name.strip() for name in selection.split(",")]
    for name in names:
        if name not in schema.attribute_names:
            raise UnknownNameError("attribute or set", name, [*attribute_sets, *schema.attribute_names])
    return dict.fromkeys(schema.control_names, names)


def clone(
    teacher: Callable[[np.ndarray], Any],
    task: Task | None = None,
    *,
    episodes: int = 3,
    corrections: int = 0,
    learner: Learner | None = None,
    start: RipplePolicy | None = None,
    seed: int = 0,
) -> CloneResult:
    """Learn ripple-down rules that imitate a policy.

    Args:
        teacher: The policy to imitate.
        task: The environment and its settings. The default is that of `teacher`.
        episodes: The number of episodes in which `teacher` acts.
        corrections: The number of further episodes in which the clone acts and `teacher` labels the states (DAgger).
            After every two, the learner extends `start` again from all logs.
        learner: The algorithm and its options.
        start: Initial rules to extend.
        seed: The seed from which the training seed is derived, so that evaluation never uses these episodes.

    Returns:
        The policy, its training statistics and the logs.

    Raises:
        CavokError: If an argument is invalid, or `start` is a patch.
    """
    task = get_task(teacher, task).get_spec().task
    validate_int("corrections", corrections, 0, MAX_EPISODES)
    if start is None:
        initial_policy = RipplePolicy.create_empty(task)
    elif start.base_policy is not None:
        raise CavokError(PATCH_ERROR_MESSAGE)
    else:
        initial_policy = RipplePolicy(start.rules, task, study=start.study)
    learner = learner or Learner()
    if not learner.attributes:
        learner = learner.model_copy(update={"attributes": select_attributes(initial_policy, None)})

    training_seed = derive_seed(seed, "clone")
    logs = record_logs(teacher, task, episodes=episodes, seed=training_seed)
    result = learn(initial_policy.rules, logs, learner)
    correction_episodes = range(episodes, episodes + corrections)
    for offset in range(0, corrections, _EPISODES_PER_ROUND):
        student = initial_policy.with_rules(result.rules)
        round_episodes = correction_episodes[offset : offset + _EPISODES_PER_ROUND]
        logs += record_logs(teacher, task, episodes=round_episodes, seed=training_seed, behavior_policy=student)
        check_value_count(sum(log.cases.size for log in logs))
        result = learn(initial_policy.rules, logs, learner)
    return CloneResult(initial_policy.with_rules(result.rules), result, logs)
