"""Networks that combine several ReLU networks: the gated network of a fusion, and the baselines A2T and MULTIPOLAR.

The constructors' parameter names and the torch attributes are stored in policy files.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cavok.env.base import Task
from cavok.errors import CavokError
from cavok.networks import MAX_WIDTH, Network, NetworkPolicy
from cavok.utils.validation import validate_int
from explainers.rules.geometry.box import Box
from explainers.rules.geometry.partition import Partition, find_cells
from explainers.rules.layers import Layers, PiecewiseNetwork

NetworkShape = Sequence[Sequence[float]]
"""For each layer, its width and the negative slope of its activation."""

_MAX_GATE_NODES = 10_000_000


def get_network_shape(layers: Layers) -> NetworkShape:
    """Describe the architecture of a network.

    Args:
        layers: The network.

    Returns:
        The width and negative slope of each layer.
    """
    return [[len(layer.bias), layer.slope] for layer in layers]


def _build_sequential(num_inputs: int, shape: NetworkShape, num_outputs: int) -> nn.Sequential:
    sequential = nn.Sequential()
    in_features = num_inputs
    for width, slope in shape:
        out_features = validate_int("A layer's width", width, 1, MAX_WIDTH)
        sequential.append(nn.Linear(in_features, out_features))
        if slope != 1:
            sequential.append(nn.LeakyReLU(float(slope)) if slope else nn.ReLU())
        in_features = out_features
    if in_features != num_outputs or not shape:
        raise CavokError(f"Each part of this network must end in a layer of {num_outputs} outputs.")
    return sequential


def _build_relu_mlp(num_inputs: int, hidden_sizes: Sequence[int], num_outputs: int) -> nn.Sequential:
    shape = [*([width, 0.0] for width in hidden_sizes), [num_outputs, 1.0]]
    return _build_sequential(num_inputs, shape, num_outputs)


@torch.no_grad()
def _load_weights(module: nn.Module, layers: Layers) -> None:
    linear_modules = [child for child in module.modules() if isinstance(child, nn.Linear)]
    for linear, layer in zip(linear_modules, layers, strict=True):
        linear.weight.copy_(torch.tensor(layer.weight))
        linear.bias.copy_(torch.tensor(layer.bias))


class Gated(Network):
    """A hard mixture of experts: a frozen partition selects one trainable expert for each state.

    Fused rules are discontinuous at the borders between experts, so no single ReLU network equals them.

    Args:
        features: The number of inputs.
        scores: The number of outputs.
        parts: The shape of each expert.
        nodes: The number of nodes of the partition.

    Attributes:
        planes: `Partition.planes`.
        children_: `Partition.children`.
        owners: The expert index of each cell, `[nodes + 1]`.
        bounds: The lower and upper bounds of the box, `[2, features]`.

    Raises:
        CavokError: If `parts` is empty or invalid.
    """

    planes: Tensor
    children_: Tensor
    owners: Tensor
    bounds: Tensor

    def __init__(self, features: int, scores: int, parts: Sequence[NetworkShape] = (), nodes: int = 0) -> None:
        super().__init__()
        if not parts:
            raise CavokError("A gated network is created by fusion. Start from a policy that `cavok fuse` wrote.")
        validate_int("nodes", nodes, 0, _MAX_GATE_NODES)
        self.parts = nn.ModuleList(_build_sequential(features, shape, scores) for shape in parts)
        self.register_buffer("planes", torch.zeros(nodes, features + 1, dtype=torch.float64))
        self.register_buffer("children_", torch.zeros(nodes, 2, dtype=torch.int64))
        self.register_buffer("owners", torch.zeros(nodes + 1, dtype=torch.int64))
        self.register_buffer("bounds", torch.zeros(2, features, dtype=torch.float64))
        self._gate: Partition | None = None
        self.register_load_state_dict_post_hook(_rebuild_gate)

    @property
    def gate(self) -> Partition:
        """A validated copy of the partition, whose buffers may come from a file."""
        if self._gate is None:
            self._gate = self._build_gate()
        return self._gate

    def _build_gate(self) -> Partition:
        if self.owners.min() < 0 or self.owners.max() >= len(self.parts):
            raise CavokError(f"each entry of owners must be the index of one of the {len(self.parts)} parts.")
        low, high = self.bounds.cpu().numpy()
        box = Box.from_bounds(low, high, len(low))
        return Partition.from_arrays(box, self.planes.cpu().numpy(), self.children_.cpu().numpy())

    def select_experts(self, observations: np.ndarray) -> np.ndarray:
        """Select the expert of each observation. The outermost cells extend beyond the box.

        Args:
            observations: The observations, `[n, features]`.

        Returns:
            Indices into `parts`, `[n]`.

        Raises:
            CavokError: If `observations` has another shape.
        """
        gate = self.gate
        if observations.ndim != 2 or observations.shape[1] != len(gate.box):
            raise CavokError(f"This network takes observations [n, {len(gate.box)}], not {observations.shape}.")
        cell_indices = find_cells(gate.planes, gate.children, np.ascontiguousarray(observations, np.float64))
        expert_indices: np.ndarray = self.owners.cpu().numpy()[cell_indices]
        return expert_indices

    def forward(self, observations: Tensor) -> Tensor:
        expert_indices = torch.from_numpy(self.select_experts(observations.detach().cpu().numpy()))
        expert_outputs = torch.stack([expert(observations) for expert in self.parts])
        return expert_outputs[expert_indices, torch.arange(len(expert_indices))]

    def to_piecewise_network(self) -> PiecewiseNetwork:
        """Return a copy of this network as NumPy arrays, from which rules can be extracted."""
        experts = tuple(Layers.from_module(expert) for expert in self.parts)
        return PiecewiseNetwork(self.gate, self.owners.cpu().numpy().copy(), experts)


def _rebuild_gate(module: Gated, _incompatible_keys: Any) -> None:
    """Validate the buffers as soon as they are loaded, and discard the partition of the previous ones."""
    module._gate = None
    module._gate = module._build_gate()


class TransferNetwork(Network):
    """The base class of networks that combine frozen source networks with a trainable base network.

    Args:
        features: The number of inputs.
        scores: The number of outputs.
        sources: The shape of each source network.
        hidden: The hidden layer sizes of the base network.

    Raises:
        CavokError: If `sources` is empty or invalid.
    """

    def __init__(self, features: int, scores: int, sources: Sequence[NetworkShape], hidden: Sequence[int]) -> None:
        super().__init__()
        if not sources:
            raise CavokError(f"{type(self).__name__} needs at least one source network.")
        self.sources = nn.ModuleList(_build_sequential(features, shape, scores) for shape in sources)
        self.sources.requires_grad_(False)
        self.base = _build_relu_mlp(features, hidden, scores)

    def load_sources(self, sources: Sequence[Layers]) -> None:
        """Copy the weights of the source networks.

        Args:
            sources: Networks with the shapes that the constructor received.

        Raises:
            CavokError: If a source has another number of inputs than the base network.
        """
        num_features = self.base[0].in_features
        for module, source in zip(self.sources, sources, strict=True):
            if source.num_inputs != num_features:
                raise CavokError(
                    f"A source network takes {source.num_inputs} features, and the environment has {num_features}."
                )
            _load_weights(module, source)

    def _compute_source_outputs(self, observations: Tensor) -> Tensor:
        """Return the outputs of the source networks, `[n, num_sources, scores]`."""
        return torch.stack([source(observations) for source in self.sources], 1)


class A2T(TransferNetwork):
    """Attend, Adapt and Transfer: a state-dependent softmax weights the source networks and the base network.

    Args:
        features: The number of inputs.
        scores: The number of outputs.
        sources: The shape of each source network.
        hidden: The hidden layer sizes of the base network and of the attention network.
    """

    def __init__(
        self, features: int, scores: int, sources: Sequence[NetworkShape] = (), hidden: Sequence[int] = (10, 10)
    ) -> None:
        super().__init__(features, scores, sources, hidden)
        self.attention = _build_relu_mlp(features, hidden, len(sources) + 1)

    def forward(self, observations: Tensor) -> Tensor:
        return self.mix_experts(observations, self.base(observations))

    def mix_experts(self, observations: Tensor, base_outputs: Tensor) -> Tensor:
        """Compute the attention-weighted mixture from precomputed outputs of the base network.

        Args:
            observations: The observations, `[n, features]`.
            base_outputs: The base network's outputs, `[n, scores]`. Detach them to train only the attention.

        Returns:
            The scores, `[n, scores]`.
        """
        expert_outputs = torch.cat([self._compute_source_outputs(observations), base_outputs[:, None]], 1)
        mixture_weights: Tensor = self.attention(observations).softmax(-1)
        return (mixture_weights[..., None] * expert_outputs).sum(1)


class Multipolar(TransferNetwork):
    """MULTIPOLAR: the mean of the source networks' outputs, each scaled by a trainable weight, plus the base network's.

    Args:
        features: The number of inputs.
        scores: The number of outputs.
        sources: The shape of each source network.
        hidden: The hidden layer sizes of the base network.
    """

    def __init__(
        self, features: int, scores: int, sources: Sequence[NetworkShape] = (), hidden: Sequence[int] = (10, 10)
    ) -> None:
        super().__init__(features, scores, sources, hidden)
        self.scales = nn.Parameter(torch.ones(len(sources), scores))

    def forward(self, observations: Tensor) -> Tensor:
        scores: Tensor = (self.scales * self._compute_source_outputs(observations)).mean(1) + self.base(observations)
        return scores


def create_network_policy(network: PiecewiseNetwork, action_sizes: Sequence[int], task: Task | None) -> NetworkPolicy:
    """Convert a piecewise network to a torch policy that can be saved and trained.

    Args:
        network: The piecewise network.
        action_sizes: The number of actions of each control.
        task: The environment and its settings, if known.

    Returns:
        A policy whose network is an MLP if one can represent `network`, and is otherwise `Gated`.
    """
    first_expert = network.experts[0]
    num_inputs = first_expert.num_inputs
    is_relu_mlp = first_expert[-1].slope == 1 and all(layer.slope in (0, 1) for layer in first_expert)
    if len(network.experts) == 1 and is_relu_mlp:
        activations = ["linear" if layer.slope else "relu" for layer in first_expert[:-1]]
        mlp_config = {"type": "mlp", "hidden": first_expert.widths[:-1], "activation": activations}
        policy = NetworkPolicy.create_untrained(mlp_config, action_sizes, num_inputs, task)
        _load_weights(policy.module, first_expert)
        return policy

    gate = network.gate
    shapes = [get_network_shape(expert) for expert in network.experts]
    gated_config = {"type": "gated", "parts": shapes, "nodes": len(gate.planes)}
    policy = NetworkPolicy.create_untrained(gated_config, action_sizes, num_inputs, task)
    assert isinstance(policy.module, Gated)
    for module, expert in zip(policy.module.parts, network.experts, strict=True):
        _load_weights(module, expert)
    buffers = {
        "planes": gate.planes,
        "children_": gate.children,
        "owners": network.expert_indices,
        "bounds": np.array([gate.box.low, gate.box.high]),
    }
    policy.module.load_state_dict({name: torch.tensor(array) for name, array in buffers.items()}, strict=False)
    return policy
