"""A Q-network RLModule."""

from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.dqn.dqn_learner import QF_NEXT_PREDS, QF_PREDS, QF_TARGET_NEXT_PREDS
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.utils import make_target_network
from ray.rllib.core.rl_module.apis import InferenceOnlyAPI, QNetAPI, TargetNetworkAPI
from ray.rllib.utils.schedules.scheduler import Scheduler
from torch import Tensor, nn

from cavok.errors import CavokError
from rllib_configs.modules.base import PolicyModule

_METHODS_REPLACED_BY_KERNEL = ("compute_q_values", "forward_target", "_forward_train", "get_target_network_pairs")


class QModule(PolicyModule, InferenceOnlyAPI, QNetAPI, TargetNetworkAPI):
    """Uses the network's scores as Q-values, with epsilon-greedy exploration."""

    def setup(self) -> None:
        if self.model_config.get("dueling") or self.model_config.get("num_atoms", 1) > 1:
            raise CavokError("model_config has a network, so dueling and num_atoms would have no effect.")
        super().setup()
        self._epsilon_schedule = Scheduler(self.model_config.get("epsilon", 0.0), framework="torch")

    def epsilons(self, observations: np.ndarray, epsilon: float) -> Any:
        """Return the probability of a random action. Override this for state-dependent exploration on either path.

        Args:
            observations: Shape `(n, features)`.
            epsilon: The current value of the `epsilon` schedule.

        Returns:
            One probability for all observations, or an array of shape `(n,)`.
        """
        return epsilon

    def supports_compiled_update(self) -> bool:
        """Return whether the Q-values are exactly the network's outputs, as the compiled update assumes."""
        return all(getattr(type(self), name) is getattr(QModule, name) for name in _METHODS_REPLACED_BY_KERNEL)

    def compute_q_values(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        return {QF_PREDS: self.network(batch[Columns.OBS])}

    def make_target_networks(self) -> None:
        self.target = make_target_network(self.network)

    def get_target_network_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.network, self.target)]

    def get_non_inference_attributes(self) -> list[str]:
        return ["target"]

    def forward_target(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        return {QF_PREDS: self.target(batch[Columns.OBS])}

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        return {Columns.ACTIONS: self.compute_q_values(batch)[QF_PREDS].argmax(-1)}

    def _forward_exploration(self, batch: dict[str, Any], t: int = 0, **_: Any) -> dict[str, Tensor]:
        greedy_actions = self._forward(batch)[Columns.ACTIONS]
        epsilons = self.epsilons(batch[Columns.OBS].cpu().numpy(), float(self._epsilon_schedule.update(t)))
        is_random = (torch.rand(len(greedy_actions)) < torch.as_tensor(epsilons)).to(greedy_actions.device)
        random_actions = torch.randint_like(greedy_actions, int(self.action_space.n))
        return {Columns.ACTIONS: torch.where(is_random, random_actions, greedy_actions)}

    def _forward_train(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        next_batch = {Columns.OBS: batch[Columns.NEXT_OBS]}
        with torch.no_grad():
            next_outputs = {
                QF_NEXT_PREDS: self.compute_q_values(next_batch)[QF_PREDS],
                QF_TARGET_NEXT_PREDS: self.forward_target(next_batch)[QF_PREDS],
            }
        return self.compute_q_values(batch) | next_outputs
