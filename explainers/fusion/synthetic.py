"""The paper's Table I, on its synthetic classification problems.

A receiver is trained on problem P1 and a sender on P2. They are fused, converted to a network, and retrained on P3,
whose positive class is the intersection of theirs.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from cavok.networks import limit_torch_threads
from cavok.utils.statistics import Estimate, Support
from cavok.utils.validation import validate_int
from explainers.fusion.conversion import convert_type_1, convert_type_2
from explainers.fusion.integration import RECEIVER_INDEX, Integration, assign_experts, compute_common_partition
from explainers.rules.extraction import extract_rules
from explainers.rules.geometry.box import Box
from explainers.rules.layers import Layer, Layers, PiecewiseNetwork

BOX = Box.from_bounds(-5, 5, 2)
P1, P2, P3 = range(3)
PAPER_ACCURACIES = {
    ("type 1", "from scratch"): "96.12 ± 1.07",
    ("type 1", "fused, random output layer"): "97.09 ± 0.57",
    ("type 2", "from scratch"): "91.56 ± 5.69",
    ("type 2", "fused, random output layer"): "91.84 ± 7.05",
}
# The class boundaries a x + b y + c = 0: two of P1, and then two of P2.
_BOUNDARY_LINES = np.array([[2, 1, 2], [1, 2, 3], [4, 3, -8], [3, 4, -9]])
_NUM_TRAIN_POINTS = 5000
_NUM_TEST_POINTS = 20_000
_BATCH_SIZE = 32
_LEARNING_RATE = 1e-3
# Two hidden units often converge to the same line, so each source is the best of several initializations.
_NUM_RESTARTS = 6


def compute_labels(points: np.ndarray) -> np.ndarray:
    """Classify points in each problem.

    Args:
        points: The points, `[..., 2]`.

    Returns:
        The boolean labels in P1, P2 and P3, `[3, ...]`.
    """
    is_below = points @ _BOUNDARY_LINES[:, :2].T + _BOUNDARY_LINES[:, 2] < 0
    p1_labels = ~is_below[..., :2].all(-1)
    p2_labels = is_below[..., 2:].all(-1)
    return np.array([p1_labels, p2_labels, p1_labels & p2_labels])


@dataclass(frozen=True)
class AccuracyRow:
    """One row of the table: test accuracies on P3, in percent.

    Attributes:
        network: The kind of network.
        start: Its initialization.
        before: The accuracy of each run before training on P3, `[num_runs]`.
        after: The accuracy of each run after training on P3, `[num_runs]`.
    """

    network: str
    start: str
    before: np.ndarray
    after: np.ndarray

    def to_dict(self) -> dict[str, Any]:
        """Return the row, its statistics and the paper's result as JSON-serializable values."""
        return {
            "network": self.network,
            "start": self.start,
            "before": _summarize_accuracies(self.before),
            "after": _summarize_accuracies(self.after),
            "paper": PAPER_ACCURACIES.get((self.network, self.start)),
        }


def _summarize_accuracies(accuracies: np.ndarray) -> dict[str, Any]:
    estimate = Estimate.from_samples(accuracies, Support(minimum=0, maximum=100))
    return asdict(estimate) | {"sd": float(accuracies.std()), "runs": accuracies.tolist()}


def create_random_network(sizes: Sequence[int], rng: np.random.Generator) -> Layers:
    """Initialize a ReLU network with Glorot uniform weights and zero biases, like the paper's Keras models.

    Args:
        sizes: The number of inputs, followed by the width of each layer.
        rng: The random number generator.

    Returns:
        A network whose last layer has no activation.
    """
    layers = []
    for fan_in, fan_out in pairwise(sizes):
        weight = rng.uniform(-1, 1, (fan_out, fan_in)) * np.sqrt(6 / (fan_in + fan_out))
        layers.append(Layer(weight, np.zeros(fan_out), slope=0.0))
    return Layers([*layers[:-1], Layer(layers[-1].weight, layers[-1].bias)])


def train_networks(
    networks: Sequence[Layers],
    points: np.ndarray,
    labels: np.ndarray,
    epochs: int,
    sample_mask: np.ndarray | None = None,
) -> list[Layers]:
    """Train independent binary classifiers with Adam on the cross-entropy, as one batched computation.

    Narrower networks are padded with units that are zero and receive no gradient.

    Args:
        networks: The initial ReLU networks, which must have the same depth.
        points: Each network's training points, `[num_networks, n, num_inputs]`.
        labels: Their boolean labels, `[num_networks, n]`.
        epochs: The number of passes over the points.
        sample_mask: The points that contribute to the loss, `[num_networks, n]`, or None for all.

    Returns:
        The trained networks.
    """
    sizes = [points.shape[-1], *np.max([network.widths for network in networks], 0)]
    weights = [torch.zeros(len(networks), fan_in, fan_out) for fan_in, fan_out in pairwise(sizes)]
    biases = [torch.zeros(len(networks), 1, fan_out) for fan_out in sizes[1:]]

    def get_layer_views(network_index: int, layer_index: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return views of one layer's weight and bias in the padded tensors."""
        fan_out, fan_in = networks[network_index][layer_index].weight.shape
        weight = weights[layer_index].detach()[network_index, :fan_in, :fan_out].T
        return weight, biases[layer_index].detach()[network_index, 0, :fan_out]

    for network_index, network in enumerate(networks):
        for layer_index, layer in enumerate(network):
            weight, bias = get_layer_views(network_index, layer_index)
            weight[:] = torch.tensor(layer.weight)
            bias[:] = torch.tensor(layer.bias)

    parameters = [parameter.requires_grad_() for parameter in weights + biases]
    optimizer = torch.optim.Adam(parameters, _LEARNING_RATE, fused=True)
    loss_weights = (np.ones(labels.shape) if sample_mask is None else sample_mask) / _BATCH_SIZE
    dataset = torch.tensor(np.dstack([points, labels, loss_weights])).float()
    shuffle_rng = np.random.default_rng(0)
    with limit_torch_threads(1):
        for _ in range(epochs):
            for batch in dataset[:, shuffle_rng.permutation(dataset.shape[1])].split(_BATCH_SIZE, 1):
                outputs = batch[..., :-2]
                for layer_index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
                    outputs = torch.baddbmm(bias, outputs.relu() if layer_index else outputs, weight)
                loss = binary_cross_entropy_with_logits(
                    outputs[..., 0], target=batch[..., -2], weight=batch[..., -1], reduction="sum"
                )
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

    trained_networks = []
    for network_index, network in enumerate(networks):
        trained_layers = []
        for layer_index, layer in enumerate(network):
            weight, bias = get_layer_views(network_index, layer_index)
            trained_layers.append(Layer(weight.double().numpy(), bias.double().numpy(), layer.slope))
        trained_networks.append(Layers(trained_layers))
    return trained_networks


def _is_correct(network: Layers | PiecewiseNetwork, points: np.ndarray, problem: int = P3) -> np.ndarray:
    is_correct: np.ndarray = (network(points)[:, 0] > 0) == compute_labels(points)[problem]
    return is_correct


def _compute_accuracies(networks: Sequence[Layers | PiecewiseNetwork], points: np.ndarray) -> np.ndarray:
    """Return each network's accuracy on P3, in percent."""
    return np.array([100 * _is_correct(network, points).mean() for network in networks])


def _train_sources(runs: int, epochs: int, rng: np.random.Generator) -> list[tuple[Layers, Layers]]:
    """Return, for each run, a receiver trained on P1 and a sender trained on P2."""
    problems = np.tile(np.repeat([P1, P2], _NUM_RESTARTS), runs)
    points = np.repeat([BOX.sample(_NUM_TRAIN_POINTS, rng) for _ in range(2 * runs)], _NUM_RESTARTS, 0)
    labels = compute_labels(points)[problems, np.arange(len(problems))]
    initial_networks = [create_random_network([2, 2, 1], rng) for _ in problems]
    networks = train_networks(initial_networks, points, labels, epochs)
    accuracies = [
        _is_correct(network, network_points, problem).mean()
        for network, network_points, problem in zip(networks, points, problems, strict=True)
    ]
    best_restarts = np.reshape(accuracies, (-1, _NUM_RESTARTS)).argmax(1)
    sources = [networks[_NUM_RESTARTS * index + restart] for index, restart in enumerate(best_restarts)]
    return list(zip(sources[::2], sources[1::2], strict=True))


def _fuse_classifiers(networks: tuple[Layers, Layers], points: np.ndarray) -> Integration:
    partition = compute_common_partition(networks, BOX)
    scores = np.column_stack([_is_correct(network, points) for network in networks]).astype(float)
    return Integration(networks, partition, assign_experts(partition, points, scores))


def _retrain_experts(integrations: list[Integration], points: np.ndarray, epochs: int) -> list[PiecewiseNetwork]:
    """Train each run's two experts on P3, each on the points of its own cells. `points` is `[num_runs, n, 2]`."""
    sample_masks = []
    for integration, run_points in zip(integrations, points, strict=True):
        expert_indices = integration.expert_indices[integration.partition.locate(run_points)]
        sample_masks += [expert_indices == 0, expert_indices == 1]
    experts = train_networks(
        [network for integration in integrations for network in integration.networks],
        points.repeat(2, 0),
        compute_labels(points)[P3].repeat(2, 0),
        epochs,
        np.array(sample_masks),
    )
    return [
        PiecewiseNetwork(integration.partition, integration.expert_indices, tuple(experts[2 * run : 2 * run + 2]))
        for run, integration in enumerate(integrations)
    ]


def compute_conversion_table(runs: int = 10, epochs: int = 100, seed: int = 0) -> list[AccuracyRow]:
    """Measure the accuracy on P3 of each kind of network from each initialization, before and after training on P3.

    Args:
        runs: The number of independent repetitions, from 1 to 200.
        epochs: The number of epochs of each training.
        seed: The seed of the points and of the initializations.

    Returns:
        Three rows for each of the paper's two conversions, and one for the gated network.

    Raises:
        CavokError: If an argument is out of range.
    """
    validate_int("runs", runs, 1, 200)
    validate_int("epochs", epochs, 1)
    rng = np.random.default_rng(validate_int("seed", seed, 0))
    points = np.array([BOX.sample(_NUM_TRAIN_POINTS, rng) for _ in range(runs)])
    labels = compute_labels(points)[P3]
    test_points = BOX.sample(_NUM_TEST_POINTS, rng)

    integrations = []
    converted_networks: dict[str, list[Layers]] = {"type 1": [], "type 2": []}
    max_units = len(_BOUNDARY_LINES)
    for sources, run_points in zip(_train_sources(runs, epochs, rng), points, strict=True):
        integration = _fuse_classifiers(sources, run_points)
        rules = extract_rules(integration.piecewise_network, BOX.low, BOX.high)
        integrations.append(integration)
        converted_networks["type 1"].append(convert_type_1(rules, run_points, max_units))
        converted_networks["type 2"].append(convert_type_2(sources[RECEIVER_INDEX], rules, run_points, max_units))

    rows = []
    for network_name, fused_networks in converted_networks.items():
        random_networks = [create_random_network([2, *network.widths], rng) for network in fused_networks]
        networks_by_start = {
            "from scratch": random_networks,
            "fused, random output layer": [
                Layers([*fused_network[:-1], random_network[-1]])
                for fused_network, random_network in zip(fused_networks, random_networks, strict=True)
            ],
            "fused": fused_networks,
        }
        num_starts = len(networks_by_start)
        trained_networks = train_networks(
            [network for networks in networks_by_start.values() for network in networks],
            np.tile(points, (num_starts, 1, 1)),
            np.tile(labels, (num_starts, 1)),
            epochs,
        )
        final_accuracies = _compute_accuracies(trained_networks, test_points).reshape(num_starts, runs)
        for (start, networks), accuracies in zip(networks_by_start.items(), final_accuracies, strict=True):
            rows.append(AccuracyRow(network_name, start, _compute_accuracies(networks, test_points), accuracies))

    gated_networks = [integration.piecewise_network for integration in integrations]
    retrained_networks = _retrain_experts(integrations, points, epochs)
    gated_row = AccuracyRow(
        network="gated",
        start="fused",
        before=_compute_accuracies(gated_networks, test_points),
        after=_compute_accuracies(retrained_networks, test_points),
    )
    return [*rows, gated_row]
