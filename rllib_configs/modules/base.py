"""The base class of RLModules that wrap a cavok network."""

import torch
from ray.rllib.core.rl_module.torch import TorchRLModule

from cavok.env.spaces import get_action_sizes
from cavok.networks import NetworkPolicy


class PolicyModule(TorchRLModule):
    """An RLModule around the registered network that `model_config["network"]` specifies.

    `model_config["weights"]`, if present, holds the initial weights as arrays by tensor name.

    Attributes:
        policy: The network as a `NetworkPolicy`, which shares its weights. `export_policy` completes it.
        network: The torch module.
    """

    def setup(self) -> None:
        network_spec = self.model_config.get("network", {"type": "mlp"})
        self.policy = NetworkPolicy(network_spec, get_action_sizes(self.action_space), self.observation_space.shape[0])
        self.network = self.policy.module
        # RLlib's `set_weights` could be called only after the target network and the runners have been initialized.
        weights = self.model_config.get("weights")
        if weights:
            self.network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
