"""Inferring whether a saved Stable-Baselines3 model was trained on normalized observations.

`model.save` omits `VecNormalize` and records no flag for it. What it does record:

| Training                          | `_last_original_obs`  | `_last_obs`          |
|-----------------------------------|-----------------------|----------------------|
| PPO or A2C, no VecNormalize       | None                  | raw                  |
| PPO or A2C, `norm_obs=False`      | raw, first step       | raw, last step       |
| PPO or A2C, `norm_obs=True`       | raw, first step       | normalized           |
| DQN, no VecNormalize              | raw, previous step    | raw, last step       |
| DQN, `norm_obs=False`             | raw, last step        | the same             |
| DQN, `norm_obs=True`              | raw, last step        | normalized           |

SAC, TD3 and DDPG record the same as DQN.
Where two rows look alike, a model counts as raw only if the evidence contradicts inputs of zero mean and unit variance.
"""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

_CONSTANT_FEATURE_TOLERANCE = 1e-3
"""A constant feature normalizes to less than this, and is no evidence."""
_MAX_BOUNDS_PROBABILITY = 1e-4
_MAX_TRANSITION_P_VALUE = 1e-3
_MIN_NORMALIZED_SCALE = 0.2
_MAX_NORMALIZED_SCALE = 10.0
_MAX_NORMALIZED_ACTOR_SCALE = 2.0
"""The estimates from the actor of SAC or TD3 are less noisy: 0.6 to 1.0 for the normalized inputs of Pendulum."""
_MIN_NORMALIZED_SCALE_RATIO = 0.4
"""Of the smallest estimated scale of a normalized input to the largest."""
_BOUND_TOLERANCE = 1.2
"""The estimated scale of a raw input exceeds its bound by at most this factor."""
_MAX_VALUE_IN_SCALES = 1.5
"""The mean size of a raw input's saved values, in units of its estimated scale, is below this."""


def was_trained_on_raw_observations(policy: BasePolicy, original_observations: Any, last_observations: Any) -> bool:
    """Test whether a model's inputs during training were the environment's raw observations.

    Args:
        policy: The model's policy, with the state of its optimizer.
        original_observations: The model's `_last_original_obs`, `[envs, features]` or None.
        last_observations: The model's `_last_obs`, `[envs, features]`, or None after `load(env=)` or `set_env`.

    Returns:
        False if the inputs were normalized, or if the evidence is inconclusive.
    """
    if original_observations is None or np.array_equal(original_observations, last_observations):
        return True
    original = np.asarray(original_observations, np.float64)
    is_off_policy = not isinstance(policy, ActorCriticPolicy)
    if last_observations is None:
        # The scale estimates of PPO and A2C are too noisy to decide alone.
        return is_off_policy and _has_raw_input_scale(policy, original)
    last = np.asarray(last_observations, np.float64)
    space: Any = policy.observation_space
    # Some environments exceed their declared bounds, which are then no evidence.
    if _is_within_bounds(original, space) and not _is_within_bounds(last, space):
        return False
    is_informative = np.abs(last) > _CONSTANT_FEATURE_TOLERANCE
    if _is_within_bounds(last, space):
        probabilities = np.broadcast_to(_compute_normal_probability(space.low, space.high), last.shape)
        if probabilities[is_informative].prod() < _MAX_BOUNDS_PROBABILITY:
            return True
    if is_off_policy and _are_consecutive(original[is_informative], last[is_informative]):
        return True
    return _has_raw_input_scale(policy, np.vstack([original, last]))


def _is_within_bounds(observations: np.ndarray, space: Any) -> bool:
    return bool(np.allclose(observations, observations.clip(space.low, space.high)))


def _compute_normal_probability(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Compute, elementwise, the probability that a standard normal variable is between `low` and `high`."""
    cumulative: np.ndarray = torch.special.ndtr(torch.tensor(np.array([low, high], np.float64))).numpy()
    return np.asarray(cumulative[1] - cumulative[0])


def _are_consecutive(original: np.ndarray, last: np.ndarray) -> bool:
    """Test whether every value of `last` is closer to `original` than standard normal values would be.

    The worst value decides: normalization barely moves a feature whose raw scale is already near 1.
    """
    distances = np.abs(last - original)
    p_values = _compute_normal_probability(original - distances, original + distances)
    return bool(p_values.max(initial=0) ** len(last) < _MAX_TRANSITION_P_VALUE)


def _has_raw_input_scale(policy: BasePolicy, observations: np.ndarray) -> bool:
    """Test whether some input had a scale that fits `observations`, `[n, features]`, and no normalized input."""
    has_actor = isinstance(policy, SACPolicy | TD3Policy)
    optimizer = getattr(policy, "actor", policy).optimizer
    estimates = [_estimate_input_scales(layer, optimizer) for layer in _list_input_layers(policy, optimizer)]
    if not estimates:
        return False
    # A gradient with a large mean lowers a layer's estimate, so the larger estimate is the better one.
    scales = np.max(estimates, 0)
    if scales.max() > _MAX_NORMALIZED_SCALE:
        return True
    space: Any = policy.observation_space
    if (scales > _BOUND_TOLERANCE * np.maximum(np.abs(space.low), np.abs(space.high), dtype=np.float64)).any():
        return False
    is_uneven = scales.min() < _MIN_NORMALIZED_SCALE_RATIO * scales.max()
    if has_actor and space.is_bounded() and is_uneven and scales.max() > _MAX_NORMALIZED_ACTOR_SCALE:
        return True
    # A constant or rarely set feature has a small scale after normalization too, but not that of its raw values.
    fits_observations = observations.all(0) & (np.abs(observations).mean(0) < _MAX_VALUE_IN_SCALES * scales)
    is_small = scales < min(_MIN_NORMALIZED_SCALE, _MIN_NORMALIZED_SCALE_RATIO * scales.max())
    return bool((is_small & fits_observations).any())


def _list_input_layers(policy: Any, optimizer: torch.optim.Optimizer) -> list[nn.Linear]:
    """List the linear layers that read the observation and have been updated by the optimizer."""
    networks: list[list[nn.Module]]
    if isinstance(policy, DQNPolicy):
        networks = [list(policy.q_net.q_net)]
    elif isinstance(policy, SACPolicy):
        networks = [[*policy.actor.latent_pi, policy.actor.mu]]
    elif isinstance(policy, TD3Policy):
        networks = [list(policy.actor.mu)]
    else:
        extractor = policy.mlp_extractor
        networks = [[*extractor.policy_net, policy.action_net], [*extractor.value_net, policy.value_net]]
    if policy.features_extractor_class is not FlattenExtractor:
        return []
    return [
        layer
        for layer, *_ in networks
        if isinstance(layer, nn.Linear) and _get_second_moment(optimizer, layer.bias) is not None
    ]


def _get_second_moment(optimizer: torch.optim.Optimizer, parameter: torch.Tensor) -> Any:
    """Get Adam's or RMSprop's running mean of a parameter's squared gradient, or None."""
    state = optimizer.state.get(parameter, {})
    return state.get("exp_avg_sq", state.get("square_avg"))


def _estimate_input_scales(layer: nn.Linear, optimizer: torch.optim.Optimizer) -> np.ndarray:
    """Estimate each input's root mean square, `[features]`: a weight's gradient is its bias's times the input."""
    ratios = _get_second_moment(optimizer, layer.weight).sum(0) / _get_second_moment(optimizer, layer.bias).sum()
    scales: np.ndarray = ratios.sqrt().cpu().numpy()
    return scales
