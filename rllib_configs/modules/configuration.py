"""Selection of a cavok network as an algorithm's RLModule, on the array path or the stock path."""

import copy
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from cavok.errors import CavokError
from cavok.networks import NetworkPolicy
from cavok.policy.base import Policy
from rllib_configs.modules.action_scaling import ActionScaling
from rllib_configs.modules.actor_critic import NetworkModule
from rllib_configs.modules.base import PolicyModule
from rllib_configs.modules.q_module import QModule


def use_network(
    config: AlgorithmConfig, network: dict[str, Any] | Policy, module_class: type[PolicyModule] | None = None
) -> AlgorithmConfig:
    """Train a registered network instead of RLlib's default one.

    Args:
        config: The config to modify: that of DQN, or of an actor-critic algorithm such as PPO or IMPALA.
        network: A specification such as `{"type": "d2mav-a"}`, or a network policy, whose weights are copied as the
            initial weights.
        module_class: A subclass of `NetworkModule` or `QModule`. Defaults to the one that fits the algorithm.

    Returns:
        `config`.

    Raises:
        CavokError: If the algorithm is unsupported, or `network` is a policy without a network.
    """
    is_dqn = isinstance(config, DQNConfig)
    if is_dqn:
        config.training(dueling=False)
    elif config.get_default_learner_class().rl_module_required_apis() != [ValueFunctionAPI]:
        raise CavokError("model_config.network is for PPO, IMPALA and DQN. For others use RLlib's fcnet_hiddens.")
    model_config: dict[str, Any] = {"network": network}
    if isinstance(network, NetworkPolicy):
        policy = copy.deepcopy(network)
        if policy.continuous_actions is not None:
            ActionScaling.from_config(config, policy.continuous_actions).invert().merge_into(policy.module.head)
        _, weights = policy.to_parts()
        model_config = {"network": policy.network, "weights": weights}
    elif isinstance(network, Policy):
        raise CavokError(f"Training can start only from a network, not from a {type(network).__name__}.")
    spec = RLModuleSpec(module_class=module_class or (QModule if is_dqn else NetworkModule))
    return config.rl_module(rl_module_spec=spec, model_config=model_config)
