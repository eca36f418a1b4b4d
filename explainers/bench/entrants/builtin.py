"""cavok's explainers, adapted to the protocols of attributors and surrogates."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cavok.env.spaces import get_default_action_names, require_discrete_actions
from cavok.errors import CavokError
from cavok.experience import Experience
from cavok.policy.base import Policy
from explainers import ripple, rules, saliency
from explainers.bench.protocol import Decisions, FactorScores, NotApplicable
from explainers.bench.synthetic_policies import compute_true_gradient
from explainers.rules.layers import Layers
from explainers.soft_tree import TreeFitter, TreeOptions
from explainers.soft_tree.distillation import fit_tree_dagger
from explainers.soft_tree.nodes import Inputs

type ScoreFunction = Callable[[np.ndarray], np.ndarray]

_TREE_DEPTH = 4


def attribute_with_leg(policy: Policy, decisions: Decisions) -> FactorScores:
    """Attribute each decision with the linearly estimated gradient (LEG).

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        The saliency of each factor for the selected action, `[n, factors]`.
    """
    return FactorScores(
        [
            saliency.leg(policy, factors, seed=decisions.seed).scores[action]
            for factors, action in zip(decisions.factors, decisions.actions, strict=True)
        ]
    )


def _require_relu_network(policy: Policy) -> None:
    try:
        Layers.from_module(policy)
    except CavokError:
        raise NotApplicable("The policy must be a feed-forward ReLU network.") from None


def attribute_with_exact_rules(policy: Policy, decisions: Decisions) -> np.ndarray:
    """Attribute each decision with the gradient that its linear region gives.

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        The gradient of the selected action's probability, `[n, features]`.

    Raises:
        NotApplicable: If `policy` is not a ReLU network.
    """
    _require_relu_network(policy)
    return compute_true_gradient(policy, decisions)


def extract_exact_rules(teacher: Policy, experience: Experience) -> Policy:
    """Extract the exact rules of a ReLU network.

    Args:
        teacher: The policy to imitate.
        experience: The training data and the task.

    Returns:
        A rule set that computes the same function as `teacher`.

    Raises:
        NotApplicable: If `teacher` is not a ReLU network.
    """
    _require_relu_network(teacher)
    return rules.extract_rules(teacher)


def fit_ripple_down_rules(teacher: Policy, experience: Experience) -> Policy:
    """Learn ripple-down rules from as many episodes as `experience` has.

    Args:
        teacher: The policy to imitate.
        experience: The training data and the task.

    Returns:
        The rules, as a policy.
    """
    return ripple.clone(teacher, experience.task, episodes=experience.score.episodes).policy


def fit_explaining_tree(teacher: Policy, experience: Experience) -> Policy:
    """Fit the tree that `cavok distil` fits by default, for agreement on the rare actions.

    Args:
        teacher: The policy to imitate.
        experience: The training data and the task.

    Returns:
        The tree.
    """
    return _fit_with_dagger(teacher, experience, TreeOptions())


def fit_soft_tree(teacher: Policy, experience: Experience) -> ScoreFunction:
    """Fit a soft decision tree for its closed-loop score.

    Args:
        teacher: The policy to imitate.
        experience: The training data and the task.

    Returns:
        A function from observations to action scores.
    """
    return _fit_trees(teacher, experience, TreeOptions(depth=_TREE_DEPTH, aim="fly"))


def fit_hard_tree(teacher: Policy, experience: Experience) -> ScoreFunction:
    """Fit a decision tree with hard splits.

    Args:
        teacher: The policy to imitate.
        experience: The training data and the task.

    Returns:
        A function from observations to action scores.
    """
    return _fit_trees(teacher, experience, TreeOptions(depth=_TREE_DEPTH, aim="fly", kind="hard"))


def fit_paper_tree(teacher: Policy, experience: Experience) -> ScoreFunction:
    """Fit a soft tree as the aircraft separation paper does: for fidelity, with every raw feature in every node.

    Args:
        teacher: The policy to imitate.
        experience: The training data and the task.

    Returns:
        A function from observations to action scores.
    """
    return _fit_trees(teacher, experience, TreeOptions(depth=_TREE_DEPTH, aim="match", inputs="features", terms=None))


def _fit_with_dagger(teacher: Policy, experience: Experience, options: TreeOptions) -> Policy:
    tree = fit_tree_dagger(teacher, experience.task, options, episodes=experience.score.episodes)
    # The record of the teacher is no part of the model, and would count toward its size.
    tree.teacher = None
    return tree


def _fit_trees(teacher: Policy, experience: Experience, options: TreeOptions) -> ScoreFunction:
    """Fit one tree with DAgger or, if there are several controls, one tree for each on `experience` alone."""
    require_discrete_actions(teacher, "This tree")
    if len(teacher.action_sizes) == 1:
        return _fit_with_dagger(teacher, experience, options)
    spec = experience.task.get_spec()
    inputs = Inputs(spec.features, (), len(spec.features))
    if spec.readings is not None and options.inputs != "features":
        inputs = replace(inputs, features=spec.readings.features, read=spec.readings.compute)
    trees = []
    for action_size, actions in zip(teacher.action_sizes, experience.actions.T, strict=True):
        fitter = TreeFitter(replace(inputs, action_names=get_default_action_names(action_size)), options)
        trees.append(fitter.fit(experience.observations, actions))
    return lambda observations: np.hstack([tree(observations) for tree in trees])
