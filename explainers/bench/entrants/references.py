"""References for attributors and surrogates: upper bounds that are given the answer, and those that query nothing."""

from dataclasses import replace

import numpy as np

from cavok.experience import Experience
from cavok.policy.base import Policy
from cavok.policy.basic import RandomPolicy, ScriptedPolicy
from cavok.policy.conversion import as_policy
from explainers.bench.entrants.builtin import attribute_with_exact_rules
from explainers.bench.protocol import Decisions, FactorScores, NotApplicable
from explainers.bench.synthetic_policies import SingleGroupModule, compute_true_gradient, convert_gradient_to_factors
from explainers.bench.tracks.imitation import EXPERIENCE_ARRAYS, count_actions, linearize_macro_f1

_BASELINE_SAMPLE_SIZE = 10_000


def compute_true_scores(policy: Policy, decisions: Decisions) -> np.ndarray:
    """Compute the ground-truth attribution.

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        The gradient of the selected action's probability, `[n, features]`.

    Raises:
        NotApplicable: If `policy` is neither synthetic nor a ReLU network.
    """
    if isinstance(policy.module, SingleGroupModule):
        return compute_true_gradient(policy, decisions)
    try:
        return attribute_with_exact_rules(policy, decisions)
    except NotApplicable:
        raise NotApplicable("The ground truth is not known for this policy.") from None


def compute_true_factor_scores(policy: Policy, decisions: Decisions) -> FactorScores:
    """Compute the ground truth in factor space, which is the upper bound for an explainer of factors.

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        The change of the selected action's probability for one radius of each factor, `[n, factors]`.

    Raises:
        NotApplicable: If `policy` is neither synthetic nor a ReLU network.
    """
    return FactorScores(convert_gradient_to_factors(compute_true_scores(policy, decisions), decisions))


def sample_random_scores(policy: Policy, decisions: Decisions) -> np.ndarray:
    """Sample random scores, scaled so that a group's magnitude does not depend on its number of features.

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        Scores `[n, features]`.
    """
    rng = np.random.default_rng(decisions.seed)
    group_indices = decisions.feature_groups
    scores = rng.normal(size=decisions.observations.shape)
    magnitudes = np.abs(scores) @ np.eye(len(decisions.groups))[group_indices]
    scaled_scores: np.ndarray = scores * (np.abs(rng.normal(size=magnitudes.shape)) / magnitudes)[:, group_indices]
    return scaled_scores


def create_constant_scores(policy: Policy, decisions: Decisions) -> np.ndarray:
    """Give every group the same magnitude.

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        Scores `[n, features]`.
    """
    group_indices = decisions.feature_groups
    return np.tile(1 / np.bincount(group_indices)[group_indices], (len(decisions), 1))


def get_teacher(teacher: Policy, experience: Experience) -> Policy:
    """Use the teacher as its own surrogate.

    Args:
        teacher: The policy to imitate.
        experience: The training data and the task.

    Returns:
        `teacher`.
    """
    return teacher


def create_random_policy(teacher: Policy, experience: Experience) -> Policy:
    """Create a surrogate that ignores the teacher.

    Args:
        teacher: The policy to imitate.
        experience: The training data and the task.

    Returns:
        A uniformly random policy.
    """
    return RandomPolicy(experience.task.batch())


def create_majority_policy(teacher: Policy, experience: Experience) -> Policy:
    """Create a constant surrogate.

    Args:
        teacher: The policy to imitate.
        experience: The training data and the task.

    Returns:
        A policy that always takes the teacher's most frequent value of each control, or the median of a continuous one.
    """
    actions_by_control = experience.actions.reshape(len(experience.actions), -1).T
    majority_action = [
        np.bincount(actions).argmax() if teacher.continuous_actions is None else np.median(actions)
        for actions in actions_by_control
    ]
    return ScriptedPolicy(
        experience.task.batch(), lambda observations: np.tile(majority_action, (len(observations), 1))
    )


def select_scripted_baseline(teacher: Policy, experience: Experience) -> Policy:
    """Use a hand-written policy of the environment as the surrogate.

    Args:
        teacher: The policy to imitate. It is not queried.
        experience: The training data and the task.

    Returns:
        The baseline with the highest macro F1 score on a sample of `experience`.

    Raises:
        NotApplicable: If the environment has no baseline.
    """
    env = experience.task.batch()
    if not env.baselines:
        raise NotApplicable(f"{env.name} has no scripted baseline.")
    rows = np.random.default_rng(0).permutation(len(experience.actions))[:_BASELINE_SAMPLE_SIZE]
    sample = replace(experience, **{name: getattr(experience, name)[rows] for name in EXPERIENCE_ARRAYS})
    baselines = [as_policy(create_baseline(env), env) for create_baseline in env.baselines.values()]
    return max(
        baselines, key=lambda policy: linearize_macro_f1(count_actions(sample, policy.act(sample.observations))).mean()
    )
