"""Basic measures of a policy's sensitivity, on which references and explainers of several tracks build."""

import numpy as np
import torch

from cavok.env.features import Features
from cavok.policy.base import Policy
from explainers.bench.protocol import get_group_indices

_FINITE_DIFFERENCE_STEP = 1e-3
_BATCH_SIZE = 4096


def compute_action_probabilities(policy: Policy, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Query the probability of one action for each observation.

    Args:
        policy: A policy with one discrete control.
        observations: `[n, ..., features]`.
        actions: `[n]`.

    Returns:
        `[n, ...]`.
    """
    return policy.probabilities(observations)[np.arange(len(actions)), ..., actions]


def compute_gradients(policy: Policy, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Compute the gradient of each action's probability: by autograd, or without a module by central differences.

    Args:
        policy: A policy with one discrete control.
        observations: `[n, features]`.
        actions: `[n]`.

    Returns:
        `[n, features]`.
    """
    if policy.module is None:
        differences = [
            compute_action_probabilities(policy, observations + step, actions)
            - compute_action_probabilities(policy, observations - step, actions)
            for step in np.eye(observations.shape[1], dtype=np.float32) * _FINITE_DIFFERENCE_STEP
        ]
        return np.transpose(differences) / (2 * _FINITE_DIFFERENCE_STEP)
    gradients = []
    for start in range(0, len(actions), _BATCH_SIZE):
        rows = slice(start, start + _BATCH_SIZE)
        inputs = torch.tensor(observations[rows], dtype=torch.float32, requires_grad=True)
        # In float32, the softmax of a confident policy rounds to 1 and its gradient is lost.
        probabilities = policy.module(inputs).double().softmax(1).gather(1, torch.tensor(actions[rows, None]))
        gradients.append(torch.autograd.grad(probabilities.sum(), inputs)[0].numpy())
    return np.concatenate(gradients)


def compute_occlusions(
    policy: Policy, observations: np.ndarray, actions: np.ndarray, features: Features, background: np.ndarray
) -> np.ndarray:
    """Compute how far each action's probability falls when a group of features is set to its mean.

    Args:
        policy: A policy with one discrete control.
        observations: `[n, features]`.
        actions: `[n]`.
        features: The description of an observation's columns.
        background: The observations whose mean is used, `[m, features]`.

    Returns:
        `[n, groups]`.
    """
    group_indices = get_group_indices(features)
    probabilities = compute_action_probabilities(policy, observations, actions)
    occluded_probabilities = [
        compute_action_probabilities(
            policy, np.where(group_indices == group, background.mean(0), observations), actions
        )
        for group in range(group_indices.max() + 1)
    ]
    return np.transpose(probabilities - occluded_probabilities)


def measure_action_gaps(policy: Policy, observations: np.ndarray) -> np.ndarray:
    """Measure the largest score minus the smallest, among the actions that are not masked.

    Args:
        policy: A policy with discrete actions.
        observations: `[n, features]`.

    Returns:
        `[n]`.
    """
    scores = np.ma.masked_invalid(policy.approximate_scores(observations))
    return np.asarray((scores.max(1) - scores.min(1)).filled(0), np.float64)
