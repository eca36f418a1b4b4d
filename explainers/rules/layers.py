"""Piecewise linear networks as NumPy arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cavok.errors import CavokError
from explainers.rules.geometry.box import Box
from explainers.rules.geometry.partition import Partition

if TYPE_CHECKING:
    from torch import nn


# Checkpoints of transfer learning pickle `Layer` and `Layers`, so their names and attributes must not change.
@dataclass(frozen=True, eq=False)
class Layer:
    """A linear layer with a leaky ReLU: `z = weight @ x + bias`, then `z` where positive and `slope * z` elsewhere.

    Attributes:
        weight: The weights, `[num_outputs, num_inputs]`.
        bias: The biases, `[num_outputs]`.
        slope: The activation's negative slope: 0 for a ReLU, and 1 for no activation.
    """

    weight: np.ndarray
    bias: np.ndarray
    slope: float = 1.0

    @property
    def affine_matrix(self) -> np.ndarray:
        """The weights with the biases as the last column, `[num_outputs, num_inputs + 1]`."""
        return np.column_stack([self.weight, self.bias])

    def get_activation_slopes(self, is_positive: np.ndarray) -> np.ndarray:
        """Get the derivative of the activation.

        Args:
            is_positive: Whether each pre-activation is positive.

        Returns:
            1 where `is_positive` and `slope` elsewhere.
        """
        return np.where(is_positive, 1.0, self.slope)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Map inputs `[..., num_inputs]` to activations `[..., num_outputs]`."""
        preactivations = inputs @ self.weight.T + self.bias
        outputs: np.ndarray = preactivations * self.get_activation_slopes(preactivations > 0)
        return outputs


class Layers(tuple[Layer, ...]):
    """A feedforward network, as its layers from input to output."""

    @classmethod
    def from_module(cls, network: Any) -> Layers:
        """Copy the weights of a torch network, in float64.

        Args:
            network: A `Sequential` of `Linear`, `ReLU` and `LeakyReLU` modules, or a policy whose network is an MLP.
                An instance of this class is returned unchanged.

        Returns:
            The layers.

        Raises:
            CavokError: If the network has another kind of module, mismatched shapes or weights that are not finite.
        """
        if isinstance(network, cls):
            return network
        from torch import nn

        layers: list[Layer] = []
        for module in _flatten_module(getattr(network, "module", None) or network):
            if type(module) is nn.Linear:
                weight = _copy_parameter(module.weight)
                bias = np.zeros(len(weight)) if module.bias is None else _copy_parameter(module.bias)
                layers.append(Layer(weight, bias))
            elif layers and layers[-1].slope == 1:
                layers[-1] = replace(layers[-1], slope=float(getattr(module, "negative_slope", 0.0)))
            else:
                raise CavokError(f"A {type(module).__name__} must directly follow a Linear layer.")
        _validate_layers(layers)
        return cls(layers)

    @property
    def num_inputs(self) -> int:
        """The number of inputs of the first layer."""
        return int(self[0].weight.shape[1])

    @property
    def widths(self) -> list[int]:
        """The number of outputs of each layer."""
        return [len(layer.bias) for layer in self]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Map inputs `[..., num_inputs]` to outputs `[..., widths[-1]]`."""
        activations = inputs
        for layer in self:
            activations = layer(activations)
        return activations

    def compute_magnitude_bounds(self, box: Box) -> list[np.ndarray]:
        """Bound the absolute value of each unit, and the sum of the absolute values of its terms.

        Args:
            box: The range of the inputs.

        Returns:
            For each layer, an upper bound for each unit, `[width]`.
        """
        bound = np.maximum(np.abs(box.low), np.abs(box.high))
        bounds = []
        for layer in self:
            bound = (np.abs(layer.weight) @ bound + np.abs(layer.bias)) * max(1.0, abs(layer.slope))
            bounds.append(bound)
        return bounds


@dataclass(frozen=True, eq=False)
class PiecewiseNetwork:
    """A hard mixture of experts: each cell of a partition is assigned to one network.

    Attributes:
        gate: The partition.
        expert_indices: The index into `experts` of each cell, `[num_cells]`.
        experts: The networks.
    """

    gate: Partition
    expert_indices: np.ndarray
    experts: tuple[Layers, ...]

    @classmethod
    def from_module(cls, network: Any, low: Any, high: Any) -> PiecewiseNetwork:
        """Convert a network. One that has no gate becomes the only expert of the box.

        Args:
            network: A gated network, a `PiecewiseNetwork`, or anything that `Layers.from_module` accepts.
            low: The lower bound of the box: one number, or one for each input.
            high: The upper bound of the box: one number, or one for each input.

        Returns:
            The piecewise network.

        Raises:
            CavokError: If the network is unsupported, the bounds are invalid, or they differ from those of its gate.
        """
        module = getattr(network, "module", None) or network
        if hasattr(module, "to_piecewise_network"):
            module = module.to_piecewise_network()
        if not isinstance(module, cls):
            layers = Layers.from_module(module)
            gate = Partition.from_box(Box.from_bounds(low, high, layers.num_inputs))
            return cls(gate, np.zeros(1, np.int64), (layers,))
        gate_box = module.gate.box
        box = Box.from_bounds(low, high, len(gate_box))
        if not len(module.gate.planes):
            return replace(module, gate=Partition.from_box(box))
        if not np.allclose([box.low, box.high], [gate_box.low, gate_box.high]):
            raise CavokError(
                f"A gated network's rules cover the box it was fused on: {gate_box.low} to {gate_box.high}."
            )
        return module

    @property
    def num_outputs(self) -> int:
        """The number of outputs of each expert."""
        return self.experts[0].widths[-1]

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """Map states `[n, num_inputs]` to outputs `[n, num_outputs]`."""
        outputs = np.empty((len(states), self.num_outputs))
        expert_indices = self.expert_indices[self.gate.locate(states)]
        for expert_index, expert in enumerate(self.experts):
            mask = expert_indices == expert_index
            outputs[mask] = expert(states[mask])
        return outputs


def _copy_parameter(parameter: Any) -> np.ndarray:
    array: np.ndarray = parameter.detach().cpu().double().numpy().copy()
    return array


def _validate_layers(layers: list[Layer]) -> None:
    if not layers:
        raise CavokError("The network has no Linear layer.")
    for index, layer in enumerate(layers):
        if not np.isfinite(layer.affine_matrix).all() or not np.isfinite(layer.slope):
            raise CavokError(f"Linear layer {index} has weights that are not finite numbers.")
        if index and layer.weight.shape[1] != len(layers[index - 1].bias):
            raise CavokError(
                f"Layer {index} takes {layer.weight.shape[1]} inputs, but gets {len(layers[index - 1].bias)}."
            )


def _flatten_module(module: Any) -> Iterator["nn.Module"]:
    """Yield the linear and activation modules in execution order."""
    from torch import nn

    from cavok.networks import MLP

    # Types must match exactly, because a subclass can override `forward`.
    module_type = type(module)
    is_identity = module_type in (nn.Identity, nn.Flatten) or (module_type is nn.Dropout and not module.training)
    if module_type is MLP:
        yield from _flatten_module(module.body)
        yield from _flatten_module(module.head)
    elif module_type is nn.Sequential:
        for child in module:
            yield from _flatten_module(child)
    elif module_type in (nn.Linear, nn.ReLU, nn.LeakyReLU):
        yield module
    elif not is_identity:
        raise CavokError(
            "Exact rules need a network of Linear, ReLU and LeakyReLU layers in sequence, and "
            f"{module_type.__name__} is not one. For any other policy, `cavok distil` fits a tree."
        )
