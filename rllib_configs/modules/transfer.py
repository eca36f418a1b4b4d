"""The transfer-learning methods A2T and MULTIPOLAR as RLModules for DQN, on either path."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.dqn_learner import QF_PREDS
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.rl_module.apis import SelfSupervisedLossAPI
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from torch import Tensor

from cavok.errors import CavokError, UnknownNameError
from explainers.fusion.networks import A2T, TransferNetwork, get_network_shape
from explainers.rules.layers import Layers
from rllib_configs.modules.configuration import use_network
from rllib_configs.modules.q_module import QModule
from rllib_configs.runtime.overrides import override_attribute

QF_BASE_PREDS = "qf_base_preds"
"""The output key of Q-values that are trained towards the same targets as `QF_PREDS`, but do not select actions."""


class TransferModule(QModule):
    """Loads frozen source networks from `model_config["sources"]`. The run's seed initializes the other networks."""

    network: TransferNetwork
    network_type: ClassVar[str]

    def setup(self) -> None:
        super().setup()
        self.network.load_sources(self.model_config["sources"])


class MultipolarModule(TransferModule):
    """MULTIPOLAR: the mean of the sources' Q-values, with learned scales, plus a trainable residual network."""

    network_type = "multipolar"


class A2TModule(TransferModule, SelfSupervisedLossAPI):
    """A2T: an attention-weighted mixture of the sources and a trainable base network.

    The mixture's TD error trains the attention network. The base network is trained on its own TD error.
    """

    network: A2T
    network_type = "a2t"

    def supports_compiled_update(self) -> bool:
        return type(self) is A2TModule

    def _forward_train(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        with torch.no_grad():
            outputs = super()._forward_train(batch)
        base_q_values = self.network.base(batch[Columns.OBS])
        q_values = self.network.mix_experts(batch[Columns.OBS], base_q_values.detach())
        return outputs | {QF_PREDS: q_values, QF_BASE_PREDS: base_q_values}

    def compute_self_supervised_loss(self, *, learner: Learner, fwd_out: dict[str, Tensor], **kwargs: Any) -> Tensor:
        # RLlib derives priorities from every logged TD error, so those of the base network go to a discarded logger.
        with override_attribute(learner, "metrics", MetricsLogger(root=False)):
            base_loss = learner.compute_loss_for_module(fwd_out=fwd_out | {QF_PREDS: fwd_out[QF_BASE_PREDS]}, **kwargs)
        loss: Tensor = base_loss + learner.compute_loss_for_module(fwd_out=fwd_out, **kwargs)
        return loss


TRANSFER_MODULES = {module_class.network_type: module_class for module_class in (A2TModule, MultipolarModule)}


def use_transfer(
    config: AlgorithmConfig, method: str, sources: Sequence[Any], hidden: Sequence[int] | None = None
) -> AlgorithmConfig:
    """Make a DQN learn with the help of frozen source networks.

    Args:
        config: The DQN config to modify.
        method: "a2t" or "multipolar".
        sources: Policies or torch modules that are ReLU networks.
        hidden: The hidden layer widths of the trainable networks. Defaults to those of the first source.

    Returns:
        `config`.

    Raises:
        UnknownNameError: If `method` is unknown.
        CavokError: If `config` is not a `DQNConfig`, or `sources` is empty.
    """
    if method not in list(TRANSFER_MODULES):
        raise UnknownNameError("transfer method", method, TRANSFER_MODULES)
    if not isinstance(config, DQNConfig) or not sources:
        raise CavokError(f"{method} needs a DQN and at least one source policy.")
    source_layers = [Layers.from_module(source) for source in sources]
    network_spec = {
        "type": method,
        "sources": [get_network_shape(layers) for layers in source_layers],
        "hidden": hidden or source_layers[0].widths[:-1],
    }
    use_network(config, network_spec, TRANSFER_MODULES[method])
    return config.rl_module(model_config={"network": network_spec, "sources": source_layers})
