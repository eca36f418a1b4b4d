"""An actor-critic RLModule."""

import math
from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from rllib_configs.modules.base import PolicyModule
from rllib_configs.runtime.ray_internals import run_forward_train

INITIAL_ACTION_STD = 0.5
"""In units of half of a control's range, so that few initial samples are clipped."""


class NetworkModule(PolicyModule, ValueFunctionAPI):
    """Uses the network's scores as action logits, and adds a linear value head on its last hidden layer.

    For continuous actions the scores are the means of a Gaussian, whose learned standard deviations do not depend on
    the observation. The logits are then the means, followed by the log standard deviations.
    """

    def setup(self) -> None:
        super().setup()
        self.value = nn.Linear(self.network.head.in_features, 1)
        self.log_stds = None
        if isinstance(self.action_space, spaces.Box):
            self.log_stds = nn.Parameter(torch.full((self.network.head.out_features,), math.log(INITIAL_ACTION_STD)))
        if not self.model_config.get("weights"):
            # A nearly uniform initial policy explores all actions equally.
            nn.init.orthogonal_(self.network.head.weight, 0.01)
            nn.init.zeros_(self.network.head.bias)

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        return {Columns.ACTION_DIST_INPUTS: self._convert_to_logits(self.network(batch[Columns.OBS]))}

    def _forward_train(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        embeddings = self.network.embed(batch[Columns.OBS])
        logits = self._convert_to_logits(self.network.head(embeddings))
        return {Columns.ACTION_DIST_INPUTS: logits, Columns.EMBEDDINGS: embeddings}

    def compute_values(self, batch: dict[str, Any], embeddings: Tensor | None = None) -> Tensor:
        if embeddings is None:
            embeddings = self.network.embed(batch[Columns.OBS])
        values: Tensor = self.value(embeddings)
        return values.squeeze(-1)

    def compute_logits_and_values(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Evaluate both heads in one forward pass, without RLlib's batch dicts.

        Args:
            observations: Shape `(n, features)`.

        Returns:
            The logits, of shape `(n, actions)`, and the values, of shape `(n,)`.
        """
        embeddings = self.network.embed(observations)
        return self._convert_to_logits(self.network.head(embeddings)), self.value(embeddings).squeeze(-1)

    def _convert_to_logits(self, scores: Tensor) -> Tensor:
        return scores if self.log_stds is None else torch.cat([scores, self.log_stds.expand_as(scores)], -1)


def compute_logits_and_values(module: TorchRLModule, observations: Tensor) -> tuple[Tensor, Tensor]:
    """Evaluate the actor and the critic of any RLModule.

    Args:
        module: A module that implements `ValueFunctionAPI`.
        observations: Shape `(n, features)`.

    Returns:
        The logits, of shape `(n, actions)`, and the values, of shape `(n,)`.
    """
    if isinstance(module, NetworkModule):
        return module.compute_logits_and_values(observations)
    batch = {Columns.OBS: observations}
    outputs = run_forward_train(module, batch)
    return outputs[Columns.ACTION_DIST_INPUTS], module.compute_values(batch, outputs.get(Columns.EMBEDDINGS))
