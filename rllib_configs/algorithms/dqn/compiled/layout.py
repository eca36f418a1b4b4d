"""Conversion of a torch network's architecture to the arrays that the compiled DQN update reads."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from cavok.networks import MLP
from explainers.fusion.networks import A2T, Gated, Multipolar
from rllib_configs.algorithms.dqn.compiled.mixture import ATTENTION, GATED, SCALED, SINGLE, Mixture
from rllib_configs.algorithms.dqn.compiled.update import LAYER_DTYPE, compute_q_values

MAX_COMPILED_PARAMETERS = 100_000
"""The compiled update saves torch's fixed overhead per call, which is negligible for larger networks."""


class Layout(NamedTuple):
    """The architecture of a network.

    Attributes:
        layers: One record of `LAYER_DTYPE` per linear layer, in order of evaluation.
        mixture: How the subnetworks' outputs are combined.
    """

    layers: np.ndarray
    mixture: Mixture


def build_layout(network: nn.Module) -> Layout | None:
    """Describe a network for the compiled kernels.

    Args:
        network: Any torch module.

    Returns:
        The layout, or None unless `network` is a small ReLU `MLP`, `Gated`, `A2T` or `Multipolar` on the CPU.
    """
    kind, subnetworks = _split_network(network)
    parameters = list(network.parameters())
    frozen_parameters = set(getattr(network, "sources", nn.Identity()).parameters())
    if not _is_supported(subnetworks, parameters, frozen_parameters):
        return None
    offsets = accumulate((parameter.numel() for parameter in parameters), initial=0)
    offset_by_parameter: dict[Any, int] = dict(zip(parameters, offsets, strict=False))
    linear_layers = [layer for layer in subnetworks[0] if isinstance(layer, nn.Linear)]
    action_count = linear_layers[-1].out_features
    next_free_row = linear_layers[0].in_features
    layer_records = []
    output_rows = []
    for subnetwork in subnetworks:
        input_row = 0
        for layer, next_layer in pairwise([*subnetwork, None]):
            if not isinstance(layer, nn.Linear):
                continue
            layer_records.append(
                (
                    layer.in_features,
                    layer.out_features,
                    offset_by_parameter[layer.weight],
                    offset_by_parameter[layer.bias],
                    input_row,
                    next_free_row,
                    isinstance(next_layer, nn.ReLU),
                    layer.bias not in frozen_parameters,
                )
            )
            input_row = next_free_row
            next_free_row += layer.out_features
        output_rows.append(input_row)
    expert_rows = np.array(output_rows[:-1] if kind == ATTENTION else output_rows)
    q_row = output_rows[0] if kind == SINGLE else next_free_row + len(expert_rows)
    mixture = Mixture(kind, action_count, expert_rows, next_free_row, q_row, *_get_gate_arrays(network))
    return Layout(np.array(layer_records, LAYER_DTYPE), mixture)


def compile_score_function(network: nn.Module) -> Callable[[np.ndarray], np.ndarray] | None:
    """Create a fast forward pass with a copy of the network's current weights.

    Args:
        network: Any torch module.

    Returns:
        A function from observations `(n, features)` to Q-values `(n, actions)`, or None if `build_layout` does not
        support the network. The function does not check the shape of its input.
    """
    layout = build_layout(network)
    if layout is None:
        return None
    weights = nn.utils.parameters_to_vector(network.parameters()).detach().numpy()
    return partial(compute_q_values, layout.layers, layout.mixture, weights)


def _split_network(network: nn.Module) -> tuple[int, list[list[nn.Module]]]:
    """Return the kind of mixture and the layers of each expert, followed by those of any attention network."""
    subnetworks: list[Any]
    if type(network) is Gated:
        kind = GATED
        subnetworks = [*network.parts]
    elif type(network) is A2T:
        kind = ATTENTION
        subnetworks = [*network.sources, network.base, network.attention]
    elif type(network) is Multipolar:
        kind = SCALED
        subnetworks = [*network.sources, network.base]
    else:
        kind = SINGLE
        subnetworks = [[*network.body, network.head]] if type(network) is MLP else []
    return kind, [list(subnetwork) for subnetwork in subnetworks]


def _is_supported(
    subnetworks: list[list[nn.Module]], parameters: list[nn.Parameter], frozen_parameters: set[nn.Parameter]
) -> bool:
    return (
        bool(subnetworks)
        and all(type(layer) in (nn.Linear, nn.ReLU, nn.Identity) for layers in subnetworks for layer in layers)
        and all(type(layers[-1]) is nn.Linear for layers in subnetworks)
        and all(parameter.is_cpu for parameter in parameters)
        and all(parameter.requires_grad != (parameter in frozen_parameters) for parameter in parameters)
        and sum(parameter.numel() for parameter in parameters) <= MAX_COMPILED_PARAMETERS
    )


def _get_gate_arrays(network: nn.Module) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the gate fields of `Mixture`. Without a gate they are placeholders of the same numba types."""
    if isinstance(network, Gated):
        return network.gate.planes, network.gate.children, network.owners.numpy()
    return np.empty((0, 1)), np.empty((0, 2), np.int64), np.zeros(1, np.int64)
