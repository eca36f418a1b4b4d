"""The forward and backward pass of the layer that combines the outputs of several experts into Q-values.

An expert is a subnetwork that outputs one value per action. Arrays are laid out as `update` describes.
"""

from typing import NamedTuple

import numpy as np

from cavok.jit.decorators import jit_inline
from cavok.jit.simd import WIDTH, broadcast, exp_negative, load, maximum, reduce_sum, store
from explainers.rules.geometry.partition import find_cell

SINGLE, GATED, ATTENTION, SCALED = range(4)
"""The kinds of mixture, for the networks `MLP`, `Gated`, `A2T` and `Multipolar`."""


class Mixture(NamedTuple):
    """The rows of the activations that the mixture reads and writes.

    Attributes:
        kind: `SINGLE`, `GATED`, `ATTENTION` or `SCALED`. The scales of a `SCALED` mixture are the first entries of
            the flat weights.
        action_count: The number of outputs of each expert.
        expert_rows: The row of each expert's first output. With `ATTENTION` and `SCALED`, only the last expert is
            trained.
        mixture_weight_row: The first of the mixture weights, which have one row per expert. The attention network's
            logits are the rows directly before them.
        q_row: The first row of the Q-values, which are the last rows.
        gate_planes: The hyperplanes of the gate's partition tree.
        gate_children: The child indices of that tree's nodes.
        expert_indices: The expert that each cell of the partition selects.
    """

    kind: int
    action_count: int
    expert_rows: np.ndarray
    mixture_weight_row: int
    q_row: int
    gate_planes: np.ndarray
    gate_children: np.ndarray
    expert_indices: np.ndarray


@jit_inline
def evaluate_gate(mixture: Mixture, activations: np.ndarray) -> None:
    """Write the one-hot weights of a `GATED` mixture. The gate is frozen, so they also hold for the target network.

    Args:
        mixture: The layout. Other kinds need no gate.
        activations: Shape `(units, batch)`, with the input rows filled in.
    """
    if mixture.kind == GATED:
        activations[mixture.mixture_weight_row : mixture.q_row] = 0
        for sample in range(activations.shape[1]):
            cell = find_cell(mixture.gate_planes, mixture.gate_children, activations.T, sample)
            activations[mixture.mixture_weight_row + mixture.expert_indices[cell], sample] = 1


@jit_inline
def _apply_softmax(logits: np.ndarray, probabilities: np.ndarray, start: int) -> None:
    max_logit = load(logits[0], start)
    total = broadcast(0.0)
    for expert in range(1, len(logits)):
        max_logit = maximum(load(logits[expert], start), max_logit)
    for expert in range(len(logits)):
        store(probabilities[expert], start, exp_negative(max_logit - load(logits[expert], start)))
        total += load(probabilities[expert], start)
    for expert in range(len(logits)):
        store(probabilities[expert], start, load(probabilities[expert], start) / total)


@jit_inline
def forward_mixture(mixture: Mixture, weights: np.ndarray, activations: np.ndarray) -> None:
    """Write the Q-values as the weighted sum of the experts' outputs.

    Args:
        mixture: The layout.
        weights: The flat parameters of the network.
        activations: Shape `(units, batch)`, with the outputs of all subnetworks and of the gate filled in.
    """
    if mixture.kind == SINGLE:
        return
    expert_count = len(mixture.expert_rows)
    mixture_weights = activations[mixture.mixture_weight_row : mixture.q_row]
    for start in range(0, activations.shape[1], WIDTH):
        if mixture.kind == ATTENTION:
            logits = activations[mixture.mixture_weight_row - expert_count : mixture.mixture_weight_row]
            _apply_softmax(logits, mixture_weights, start)
        for action in range(mixture.action_count):
            q_value = broadcast(0.0)
            for expert in range(expert_count):
                if mixture.kind != SCALED:
                    mixture_weight = load(mixture_weights[expert], start)
                else:
                    is_base = expert == expert_count - 1
                    scale_index = expert * mixture.action_count + action
                    mixture_weight = broadcast(1.0 if is_base else weights[scale_index] / (expert_count - 1))
                q_value += mixture_weight * load(activations[mixture.expert_rows[expert] + action], start)
            store(activations[mixture.q_row + action], start, q_value)


@jit_inline
def _backward_gate(mixture: Mixture, activations: np.ndarray, gradients: np.ndarray) -> None:
    for expert in range(len(mixture.expert_rows)):
        for start in range(0, activations.shape[1], WIDTH):
            for action in range(mixture.action_count):
                mixture_weight = load(activations[mixture.mixture_weight_row + expert], start)
                gradient = mixture_weight * load(gradients[mixture.q_row + action], start)
                store(gradients[mixture.expert_rows[expert] + action], start, gradient)


@jit_inline
def _backward_attention(mixture: Mixture, activations: np.ndarray, gradients: np.ndarray) -> None:
    expert_count = len(mixture.expert_rows)
    for expert in range(expert_count):
        for start in range(0, activations.shape[1], WIDTH):
            gradient = broadcast(0.0)
            for action in range(mixture.action_count):
                expert_output = load(activations[mixture.expert_rows[expert] + action], start)
                difference = expert_output - load(activations[mixture.q_row + action], start)
                gradient += difference * load(gradients[mixture.q_row + action], start)
            mixture_weight = load(activations[mixture.mixture_weight_row + expert], start)
            store(gradients[mixture.mixture_weight_row - expert_count + expert], start, mixture_weight * gradient)


@jit_inline
def _backward_scales(
    mixture: Mixture, activations: np.ndarray, gradients: np.ndarray, weight_gradients: np.ndarray
) -> None:
    source_count = len(mixture.expert_rows) - 1
    for action in range(mixture.action_count):
        q_gradients = gradients[mixture.q_row + action]
        for source in range(source_count):
            gradient = broadcast(0.0)
            for start in range(0, activations.shape[1], WIDTH):
                gradient += load(q_gradients, start) * load(activations[mixture.expert_rows[source] + action], start)
            weight_gradients[source * mixture.action_count + action] = reduce_sum(gradient) / source_count
        for start in range(0, activations.shape[1], WIDTH):
            store(gradients[mixture.expert_rows[source_count] + action], start, load(q_gradients, start))


@jit_inline
def backward_mixture(
    mixture: Mixture, activations: np.ndarray, gradients: np.ndarray, weight_gradients: np.ndarray
) -> None:
    """Backpropagate from the Q-values to the outputs of the subnetworks that are trained through the mixture.

    Args:
        mixture: The layout.
        activations: Shape `(units, batch)`, from the forward pass.
        gradients: The loss's gradient at each activation. The Q-value rows are read, and the output rows written.
        weight_gradients: The loss's gradient at each flat parameter. The entries of the scales are written.
    """
    if mixture.kind == GATED:
        _backward_gate(mixture, activations, gradients)
    elif mixture.kind == ATTENTION:
        _backward_attention(mixture, activations, gradients)
    elif mixture.kind == SCALED:
        _backward_scales(mixture, activations, gradients, weight_gradients)
