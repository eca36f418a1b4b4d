"""Conversion of an algorithm's RLModule to a policy."""

import copy
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core import COMPONENT_LEARNER, COMPONENT_RL_MODULE
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchDiagGaussian, TorchSquashedGaussian

from cavok.env.spaces import ContinuousActions, get_action_sizes
from cavok.errors import CavokError, ExportError, UnknownNameError
from cavok.networks import NetworkPolicy
from cavok.policy.base import Policy
from rllib_configs.environment.action_offset import has_action_offset
from rllib_configs.environment.configuration import find_task, get_evaluation_config
from rllib_configs.export.mlp_conversion import convert_to_mlp, is_stock_q_module
from rllib_configs.modules.action_scaling import ActionScaling
from rllib_configs.modules.base import PolicyModule
from rllib_configs.modules.q_module import QModule
from rllib_configs.runtime import ray_internals

if TYPE_CHECKING:
    from ray.rllib.algorithms.algorithm import Algorithm
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
    from ray.rllib.core.rl_module.rl_module import RLModule

_PROBE_ROW_COUNT = 64


def resolve_module_id(config: "AlgorithmConfig", module_id: str | None) -> str:
    """Select one of a config's policies.

    Args:
        config: The algorithm's config.
        module_id: The requested policy, or None for the only one.

    Returns:
        The policy's module id.

    Raises:
        CavokError: If `module_id` is unknown, or is None although there are several policies.
    """
    module_ids = sorted(config.policies)
    if module_id is None and len(module_ids) > 1:
        raise CavokError(f"There are several policies. Select one with module_id: {', '.join(module_ids)}.")
    if module_id not in (None, *module_ids):
        raise UnknownNameError("module_id", module_id, module_ids)
    return module_id or str(module_ids[0])


def find_custom_connector(config: "AlgorithmConfig") -> str | None:
    """Return the name of a connector pipeline that `config` customizes between environment and module, if any."""
    if ray_internals.has_custom_env_to_module_connector(config):
        return "env-to-module"
    if ray_internals.has_custom_module_to_env_connector(config):
        return "module-to-env"
    return None


def _get_synchronized_module(algorithm: "Algorithm", module_id: str) -> "RLModule":
    """Return the local runner's module after loading the learner's weights into it.

    IMPALA and APPO send new weights only to the runners that sample, so with remote runners the local one keeps
    its initial weights. A `SavedAlgorithm` has no learner group: its module is read from the learner's checkpoint.
    """
    module = algorithm.get_module(module_id)
    learner_group = getattr(algorithm, "learner_group", None)
    if learner_group is not None:
        component = f"{COMPONENT_LEARNER}/{COMPONENT_RL_MODULE}/{module_id}"
        state = learner_group.get_state(components=component, inference_only=module.inference_only)
        module.set_state(state[COMPONENT_LEARNER][COMPONENT_RL_MODULE][module_id])
    return module


def _is_squashed_gaussian(module: "RLModule") -> bool:
    """Return whether a module's Gaussian is squashed by tanh, or raise if its distribution is not a Gaussian."""
    distribution_class = module.get_inference_action_dist_cls()
    if distribution_class not in (TorchDiagGaussian, TorchSquashedGaussian):
        raise ExportError(
            "Explaining or exporting continuous actions needs RLlib's TorchDiagGaussian or TorchSquashedGaussian, "
            f"not {distribution_class.__name__}."
        )
    return distribution_class is TorchSquashedGaussian


class ModulePolicy(Policy):
    """An algorithm's module with the learner's current weights. Its scores are logits, Q-values or mean actions.

    A mean action is the center of what the module samples in training, with SAC's tanh and with `normalize_actions`.
    RLlib itself omits the tanh when it does not explore.

    Args:
        algorithm: An `Algorithm` or a `SavedAlgorithm`.
        module_id: The policy, or None for the only one.

    Attributes:
        scaling: The map from the module's continuous outputs to actions, or None if they are discrete.
        is_squashed: Whether tanh is applied to the outputs first.

    Raises:
        CavokError: If the module is recurrent, or does not map vectors to zero-based discrete or Gaussian actions.
    """

    def __init__(self, algorithm: "Algorithm", module_id: str | None = None) -> None:
        config = algorithm.config
        self.rl_module = _get_synchronized_module(algorithm, resolve_module_id(config, module_id))
        space = self.rl_module.observation_space
        if self.rl_module.is_stateful() or not isinstance(space, spaces.Box) or len(space.shape) != 1:
            raise ExportError("Explaining or exporting a module needs vector observations and no memory (no LSTM).")
        if has_action_offset(self.rl_module.action_space):
            raise ExportError(
                f"The module's action space is {self.rl_module.action_space}, and RLlib ignored its start in "
                "training: output i was applied as action i, not start + i. Train with use_environment(config, name)."
            )
        # Behind a connector, the module's inputs or outputs are not the environment's observations or actions.
        task = None if find_custom_connector(config) else find_task(get_evaluation_config(config))
        continuous_actions = ContinuousActions.from_space(self.rl_module.action_space)
        self.scaling = None
        self.is_squashed = False
        if continuous_actions is not None:
            self.scaling = ActionScaling.from_config(config, continuous_actions)
            self.is_squashed = _is_squashed_gaussian(self.rl_module)
            if task is not None:
                # The environment's description also has the controls' names and units.
                continuous_actions = task.get_spec().continuous_actions
        super().__init__(get_action_sizes(self.rl_module.action_space), space.shape[0], task, continuous_actions)

    @torch.no_grad()
    def scores(self, observations: np.ndarray) -> np.ndarray:
        device = next(self.rl_module.parameters()).device
        batch = {Columns.OBS: torch.tensor(observations, dtype=torch.float32, device=device)}
        if is_stock_q_module(self.rl_module) or isinstance(self.rl_module, QModule):
            scores = self.rl_module.compute_q_values(batch)["qf_preds"]
        else:
            scores = self.rl_module.forward_inference(batch)[Columns.ACTION_DIST_INPUTS]
        if self.scaling is None:
            return np.asarray(scores.cpu().numpy())
        means, _ = scores.cpu().chunk(2, -1)
        return self.scaling.apply((means.tanh() if self.is_squashed else means).numpy()).astype(np.float32)


@torch.no_grad()
def export_policy(algorithm: "Algorithm", module_id: str | None = None) -> NetworkPolicy:
    """Copy an algorithm's policy into one that can be saved, and loaded without Ray.

    It supports cavok's networks and RLlib's default fully connected ones. The latter are converted, and the
    outputs before and after are compared.

    Args:
        algorithm: An `Algorithm`.
        module_id: The policy, or None for the only one.

    Returns:
        An independent copy on the CPU, with the learner's current weights.

    Raises:
        ExportError: If the module has another architecture, or needs a custom connector.
        CavokError: If `module_id` selects no single policy, or its action space is not supported.
    """
    module_policy = ModulePolicy(algorithm, module_id)
    module = module_policy.rl_module
    connector = find_custom_connector(algorithm.config)
    if connector:
        raise ExportError(
            f"A policy with a custom {connector} connector cannot be exported: the file would lack the connector."
        )
    if isinstance(module, PolicyModule):
        policy = copy.deepcopy(module.policy)
        policy.module.cpu()
        return _complete_policy(policy, module_policy)
    probe_shape = (_PROBE_ROW_COUNT, module_policy.num_features or 0)
    observations = np.random.default_rng(0).normal(size=probe_shape).astype(np.float32)
    # An unknown architecture can fail the conversion in any of these ways.
    with suppress(AttributeError, KeyError, RuntimeError, ValueError):
        policy = convert_to_mlp(module, module_policy.action_sizes, module_policy.is_squashed)
        _complete_policy(policy, module_policy)
        if np.allclose(policy(observations), module_policy(observations), rtol=1e-3, atol=1e-4):
            return policy
    raise ExportError(
        f"This {type(module).__name__} cannot be exported. Export needs a registered network, "
        "or fully connected layers with no layer norm, noise or atoms."
    )


def _complete_policy(policy: NetworkPolicy, module_policy: ModulePolicy) -> NetworkPolicy:
    """Give a copy of a module's network its task, and make it output the environment's continuous actions."""
    policy.task = module_policy.task
    if module_policy.scaling is not None:
        module_policy.scaling.merge_into(policy.module.head)
        policy.continuous_actions = module_policy.continuous_actions
    return policy
