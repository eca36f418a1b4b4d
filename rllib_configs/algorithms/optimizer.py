"""The gradient step of the array learners, without RLlib's bookkeeping for every minibatch."""

from typing import Any

import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.learner import Learner
from ray.rllib.utils.torch_utils import clip_gradients
from torch import Tensor


def register_fused_adam(learner: Learner, module_id: str, config: AlgorithmConfig, **adam_options: Any) -> None:
    """Register a fused Adam optimizer, which updates all of a module's parameters in one call.

    Args:
        learner: The learner that owns the module.
        module_id: The module to optimize.
        config: The module's config, which provides the learning rate or its schedule.
        **adam_options: Passed to `torch.optim.Adam`.
    """
    parameters = learner.get_parameters(learner.module[module_id])
    optimizer = torch.optim.Adam(parameters, fused=True, **adam_options)
    learner.register_optimizer(module_id=module_id, optimizer=optimizer, params=parameters, lr_or_lr_schedule=config.lr)


def apply_gradient_step(optimizer: torch.optim.Optimizer, loss: Tensor, config: AlgorithmConfig) -> None:
    """Backpropagate `loss`, clip the gradients and step the optimizer.

    Args:
        optimizer: The optimizer. The gradients of its first parameter group are reset and clipped.
        loss: A scalar.
        config: Provides `grad_clip` and `grad_clip_by`.
    """
    parameters = optimizer.param_groups[0]["params"]
    for parameter in parameters:
        parameter.grad = None
    loss.backward()
    if config.grad_clip and config.grad_clip_by == "global_norm":
        torch.nn.utils.clip_grad_norm_(parameters, config.grad_clip, foreach=True)
    elif config.grad_clip:
        gradients = {index: parameter.grad for index, parameter in enumerate(parameters)}
        clip_gradients(gradients, grad_clip=config.grad_clip, grad_clip_by=config.grad_clip_by)
        for parameter, gradient in zip(parameters, gradients.values(), strict=True):
            parameter.grad = gradient
    optimizer.step()
