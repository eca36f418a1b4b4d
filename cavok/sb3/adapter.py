"""Conversion of Stable-Baselines3 models to policies."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from cavok.env.base import BatchEnv, Task
from cavok.env.spaces import ContinuousActions, get_action_sizes, get_vector_size
from cavok.errors import CavokError, ExportError, FileFormatError
from cavok.networks import TorchPolicy, copy_for_inference
from cavok.sb3.layers import ActionOffset, build_action_scaling, build_normalization
from cavok.sb3.normalization import was_trained_on_raw_observations

_MISSING_STATISTICS_MESSAGE = (
    "This model appears to have been trained behind VecNormalize, whose statistics `model.save` omits. Pass them: "
    "pickle:model.zip,vecnormalize.pkl, or in Python PPO.load(path, env=VecNormalize.load(statistics_path, env)). "
    "If its observations were not normalized, pass `model.policy` instead of the model."
)


def adapt_sb3_model(model: Any, env: BatchEnv) -> TorchPolicy:
    """Convert a copy of a model's actor or Q-network to a policy.

    Args:
        model: A PPO, A2C, DQN, SAC, TD3 or DDPG model, whose VecNormalize statistics are included, or its
            `policy` attribute.
        env: The environment.

    Returns:
        A policy that takes raw observations.

    Raises:
        CavokError: If the model is not supported, or may need normalization statistics and has none.
    """
    if not isinstance(model, BaseAlgorithm):
        return _convert_policy(model, None, env.task)
    normalizer = model.get_vec_normalize_env()
    # `learn` creates the logger, which is not saved, and `set_env` clears `_last_obs`.
    was_trained_on_current_env = hasattr(model, "_logger") and model.env is not None and model._last_obs is not None
    policy = _convert_policy(model.policy, normalizer, env.task)
    if normalizer is None and not was_trained_on_current_env:
        _check_raw_observations(model.policy, vars(model))
    return policy


def load_sb3_pickle(path: Path, statistics_path: Path | None = None) -> TorchPolicy:
    """Load the policy in a file that `model.save` wrote, whichever algorithm made it.

    Args:
        path: The model's `.zip` file.
        statistics_path: The file that `VecNormalize.save` wrote, if the model was trained behind one.

    Returns:
        A policy without a task.

    Raises:
        CavokError: If a file holds something else, or the model may need statistics and has none.
    """
    data, weights, _ = load_from_zip_file(path, device="cpu")
    if not data or "policy_class" not in data:
        raise FileFormatError(f"{path} is not a Stable-Baselines3 model.")
    # PPO and A2C store `use_sde` outside `policy_kwargs`.
    options = data["policy_kwargs"] | ({"use_sde": True} if data.get("use_sde") else {})
    policy = data["policy_class"](data["observation_space"], data["action_space"], lambda _: 0, **options)
    policy.load_state_dict(weights["policy"])
    if statistics_path is not None:
        normalizer = pickle.loads(statistics_path.read_bytes())
        if not isinstance(normalizer, VecNormalize):
            raise FileFormatError(
                f"{statistics_path} holds a {type(normalizer).__name__}, not VecNormalize statistics."
            )
        return _convert_policy(policy, normalizer, None)
    converted_policy = _convert_policy(policy, None, None)
    for name, module in {"policy": policy, "actor": getattr(policy, "actor", None)}.items():
        if f"{name}.optimizer" in weights:
            module.optimizer.load_state_dict(weights[f"{name}.optimizer"])
    _check_raw_observations(policy, data)
    return converted_policy


def _check_raw_observations(policy: Any, attributes: dict[str, Any]) -> None:
    """Raise unless the model with these saved `attributes` was trained without observation normalization."""
    if not was_trained_on_raw_observations(policy, attributes.get("_last_original_obs"), attributes.get("_last_obs")):
        raise CavokError(_MISSING_STATISTICS_MESSAGE)


def _convert_policy(policy: Any, normalizer: VecNormalize | None, task: Task | None) -> TorchPolicy:
    """Copy a Stable-Baselines3 policy into one module from raw observations to scores."""
    layers = _list_actor_layers(policy)
    feature_count = get_vector_size(policy.observation_space)
    action_sizes = get_action_sizes(policy.action_space)
    if type(layers[0]) is FlattenExtractor:
        del layers[0]
    if normalizer is not None and normalizer.norm_obs:
        layers.insert(0, build_normalization(normalizer, feature_count))
    starts = np.ravel(getattr(policy.action_space, "start", 0)).tolist()
    if any(starts):
        layers.append(ActionOffset(action_sizes, starts))
    continuous_actions = ContinuousActions.from_space(policy.action_space)
    if continuous_actions is not None and policy.squash_output:
        layers.append(build_action_scaling(continuous_actions))
    module = copy_for_inference(nn.Sequential(*layers))
    return TorchPolicy(module, action_sizes, feature_count, task, continuous_actions)


def _list_actor_layers(policy: Any) -> list[nn.Module]:
    """List the modules that compute the scores or the mean action, starting with the features extractor."""
    if isinstance(policy, DQNPolicy):
        return [policy.q_net.features_extractor, policy.q_net.q_net]
    if isinstance(policy, SACPolicy):
        return [policy.actor.features_extractor, policy.actor.latent_pi, policy.actor.mu, nn.Tanh()]
    if isinstance(policy, TD3Policy):
        return [policy.actor.features_extractor, policy.actor.mu]
    if not isinstance(policy, ActorCriticPolicy) or hasattr(policy, "lstm_actor"):
        raise ExportError(
            f"cavok supports non-recurrent PPO, A2C, DQN, SAC, TD3 and DDPG models, not a {type(policy).__name__}."
        )
    layers = [policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net]
    return [*layers, nn.Tanh()] if policy.squash_output else layers
