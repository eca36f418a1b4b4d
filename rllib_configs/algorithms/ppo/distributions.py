"""The terms of the PPO loss that depend on the action distribution: categorical, or diagonal Gaussian.

Tensors are transposed to have the batch on their last axis. Torch then vectorizes over it, which is much faster for
few actions.
"""

import math

import torch
from torch import Tensor

from cavok.env.spaces import get_control_slices

_UNIT_GAUSSIAN_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


class CategoricalUpdate:
    """The change of a softmax distribution over each control.

    Args:
        logits: `(n, actions)`, from the current policy.
        old_log_probs: `(n, actions)`, from the behavior policy.
        action_sizes: The number of actions of each control.
    """

    def __init__(self, logits: Tensor, old_log_probs: Tensor, action_sizes: list[int]) -> None:
        self._log_probs = _compute_log_probs(logits, action_sizes)
        self._old_log_probs = old_log_probs.T
        self._log_ratios = self._log_probs - self._old_log_probs

    def compute_log_ratios(self, action_columns: Tensor) -> Tensor:
        """Return `(n,)`: the log of the probability ratio of the actions whose logit columns are `(n, controls)`."""
        return self._log_ratios.gather(0, action_columns.T).sum(0)

    def compute_mean_entropy(self) -> Tensor:
        """Return the mean entropy of the current policy."""
        return (self._log_probs.exp() * self._log_probs).sum() / -self._log_probs.shape[1]

    def compute_mean_kl(self) -> Tensor:
        """Return the mean of KL(behavior policy || current policy)."""
        return (self._old_log_probs.exp() * self._log_ratios).sum() / -self._log_probs.shape[1]


class GaussianUpdate:
    """The change of a Gaussian distribution with a diagonal covariance.

    Args:
        parameters: `(n, 2 * controls)`: the current policy's means, and then its log standard deviations.
        old_parameters: The same for the behavior policy.
        learns_std: If False, the current policy has the behavior policy's standard deviations.
    """

    def __init__(self, parameters: Tensor, old_parameters: Tensor, learns_std: bool) -> None:
        self._means, log_stds = parameters.T.contiguous().chunk(2)
        self._old_means, self._old_log_stds = old_parameters.T.contiguous().chunk(2)
        self._log_stds = log_stds if learns_std else self._old_log_stds
        self._inverse_stds = (-self._log_stds).exp()

    def compute_log_ratios(self, actions: Tensor) -> Tensor:
        """Return `(n,)`: the log of the density ratio of `actions`, which are `(n, controls)` and not clipped."""
        actions = actions.T.contiguous()
        z_scores = (actions - self._means) * self._inverse_stds
        old_z_scores = (actions - self._old_means) * (-self._old_log_stds).exp()
        old_negative_log_densities = self._old_log_stds + 0.5 * old_z_scores.square()
        return (old_negative_log_densities - torch.addcmul(self._log_stds, z_scores, z_scores, value=0.5)).sum(0)

    def compute_mean_entropy(self) -> Tensor:
        """Return the mean entropy of the current policy."""
        return (self._log_stds.mean() + _UNIT_GAUSSIAN_ENTROPY) * len(self._log_stds)

    def compute_mean_kl(self) -> Tensor:
        """Return the mean of KL(behavior policy || current policy)."""
        squared_errors = (2 * self._old_log_stds).exp() + (self._old_means - self._means).square()
        divergences = self._log_stds - self._old_log_stds + 0.5 * (squared_errors * self._inverse_stds.square() - 1)
        return divergences.sum(0).mean()


def encode_categorical_batch(actions: Tensor, logits: Tensor, action_sizes: list[int]) -> tuple[Tensor, Tensor]:
    """Convert a rollout's columns to the inputs of `CategoricalUpdate`.

    Args:
        actions: Integers `(n, controls)`.
        logits: `(n, actions)`, from the behavior policy.
        action_sizes: The number of actions of each control.

    Returns:
        The logit column of each action, `(n, controls)`, and the log-probabilities of all actions, `(n, actions)`.
    """
    control_offsets = [columns.start for columns in get_control_slices(action_sizes)]
    action_columns = actions + torch.tensor(control_offsets, device=actions.device)
    return action_columns, _compute_log_probs(logits, action_sizes).T.contiguous()


def _compute_log_probs(logits: Tensor, action_sizes: list[int]) -> Tensor:
    """Apply a log-softmax per control to logits `(n, actions)`, and return shape `(actions, n)`."""
    transposed_logits = logits.T.contiguous()
    if len(action_sizes) == 1:
        return transposed_logits.log_softmax(0)
    return torch.cat([control_logits.log_softmax(0) for control_logits in transposed_logits.split(action_sizes)])
