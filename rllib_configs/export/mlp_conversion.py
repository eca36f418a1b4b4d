"""Conversion of RLlib's default fully connected modules to cavok's `mlp` network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import nn

from cavok.networks import ACTIVATIONS, NetworkPolicy


class _LinearLayer(NamedTuple):
    weight: torch.Tensor
    bias: torch.Tensor


def is_stock_q_module(module: Any) -> bool:
    """Return whether `module` is RLlib's DQN module, which has the advantage head `af`."""
    return hasattr(module, "af")


@torch.no_grad()
def convert_to_mlp(module: Any, action_sizes: Sequence[int], is_squashed: bool) -> NetworkPolicy:
    """Copy the linear layers of a module's encoder and head into an MLP.

    Layers of other kinds are omitted, so the caller must compare the outputs.

    Args:
        module: One of RLlib's default torch RLModules.
        action_sizes: The number of actions of each control.
        is_squashed: Whether to apply tanh to the outputs, as a further hidden layer.

    Returns:
        A policy whose scores are the module's logits or Q-values, or the means of its Gaussian.
    """
    encoder = getattr(module, "pi_encoder", None) or module.encoder
    encoder = getattr(encoder, "actor_encoder", None) or getattr(encoder, "encoder", encoder)
    head = module.af if is_stock_q_module(module) else module.pi
    head_layers = _list_linear_layers(head)
    if is_stock_q_module(module) and module.uses_dueling:
        head_layers = _merge_dueling_heads(head_layers, _list_linear_layers(module.vf))
    layers = _list_linear_layers(encoder) + head_layers
    activations = _list_activations(encoder) + _list_activations(head)
    # A Gaussian head outputs the means, and then the log standard deviations.
    score_count = sum(action_sizes)
    layers[-1] = _LinearLayer(layers[-1].weight[:score_count], layers[-1].bias[:score_count])
    if is_squashed:
        layers.append(_LinearLayer(torch.eye(score_count), torch.zeros(score_count)))
        activations[-1:] = ["tanh", "linear"]
    network = {"type": "mlp", "hidden": [len(layer.bias) for layer in layers[:-1]], "activation": activations[:-1]}
    policy = NetworkPolicy.create_untrained(network, action_sizes, layers[0].weight.shape[1])
    for destination, source in zip(_list_linear_layers(policy.module), layers, strict=True):
        destination.weight.copy_(source.weight)
        destination.bias.copy_(source.bias)
    return policy


def _list_linear_layers(network: nn.Module) -> list[_LinearLayer]:
    return [
        _LinearLayer(layer.weight, layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias)
        for layer in network.modules()
        if isinstance(layer, nn.Linear)
    ]


def _list_activations(network: nn.Module) -> list[str]:
    """Return the name of the activation that follows each linear layer."""
    names_by_class = {activation_class: name for name, activation_class in ACTIVATIONS.items()}
    return [
        names_by_class.get(type(next_layer), "linear")
        for layer, next_layer in pairwise([*network.modules(), None])
        if isinstance(layer, nn.Linear)
    ]


def _merge_dueling_heads(advantage_head: list[_LinearLayer], value_head: list[_LinearLayer]) -> list[_LinearLayer]:
    """Merge two parallel heads of equal depth into one that outputs `Q = V + A - mean(A)`."""
    layers: list[_LinearLayer] = []
    for advantage, value in zip(advantage_head, value_head, strict=True):
        if layers:
            weight = torch.block_diag(advantage.weight, value.weight)
        else:
            # The first layers of both heads read the same input.
            weight = torch.cat([advantage.weight, value.weight])
        layers.append(_LinearLayer(weight, torch.cat([advantage.bias, value.bias])))
    action_count = len(advantage_head[-1].bias)
    output_layer = layers.pop()
    aggregation = torch.cat([torch.eye(action_count) - 1 / action_count, torch.ones(action_count, 1)], 1)
    aggregation = aggregation.to(output_layer.weight.device)
    return [*layers, _LinearLayer(aggregation @ output_layer.weight, aggregation @ output_layer.bias)]
