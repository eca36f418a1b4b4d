"""The complete DQN update in one kernel: sampling, loss, backpropagation, Adam, priorities and target network.

A network's parameters are one flat array: for each layer its weight matrix in row-major order, then its biases.
Activations have shape `(units, batch)` with the inputs in the first rows, so SIMD vectors run along the minibatch.
A network may have several subnetworks, each starting from the inputs, whose outputs a `Mixture` combines.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cavok.jit.decorators import jit_inline, jit_kernel
from cavok.jit.records import create_record_dtype
from cavok.jit.simd import WIDTH, broadcast, load, maximum, reduce_sum, sqrt, store, where
from rllib_configs.algorithms.dqn.compiled.mixture import (
    ATTENTION,
    Mixture,
    backward_mixture,
    evaluate_gate,
    forward_mixture,
)
from rllib_configs.replay.array_buffer import ReplayPriorities, SampledBatch, Transitions, sample_batch_into, set_errors

LAYER_DTYPE = create_record_dtype(
    u8="input_count output_count weight_offset bias_offset input_row output_row", i8="has_relu is_trainable"
)
"""A linear layer. The offsets index the flat parameters, and the rows index the activations."""

OPTIONS_DTYPE = create_record_dtype(
    f8="gamma priority_beta lr beta_1 beta_2 eps grad_clip tau", i8="n_step double_q use_huber_loss adam_step"
)
"""The hyperparameters, and Adam's step count, which the kernel increments."""

_MIN_ADAM_MOMENT = 1e-30
"""Smaller moments are flushed to zero. Those of a dead unit would become subnormal, which is slow on many CPUs."""


class FlatParameters(NamedTuple):
    """The two networks and Adam's moments, each zero-padded to a multiple of the SIMD width."""

    online: np.ndarray
    target: np.ndarray
    first_moment: np.ndarray
    second_moment: np.ndarray


class _Workspace(NamedTuple):
    """Scratch arrays that all gradient steps of a call reuse.

    Attributes:
        activations: At the observations.
        next_activations: At the next observations.
        gradients: The loss's gradient at each of `activations`.
        weight_gradients: The loss's gradient at each flat parameter.
        next_actions: The greedy action at each next observation.
        td_errors: One per sampled transition.
    """

    activations: np.ndarray
    next_activations: np.ndarray
    gradients: np.ndarray
    weight_gradients: np.ndarray
    next_actions: np.ndarray
    td_errors: np.ndarray


@jit_inline
def _load_inputs(mixture: Mixture, observations: np.ndarray, rows: np.ndarray, activations: np.ndarray) -> None:
    for sample in range(len(rows)):
        for feature in range(observations.shape[1]):
            activations[feature, sample] = observations[rows[sample], feature]
    evaluate_gate(mixture, activations)


@jit_inline
def _forward(layers: np.ndarray, mixture: Mixture, weights: np.ndarray, activations: np.ndarray) -> None:
    for layer_index in range(len(layers)):
        layer = layers[layer_index]
        lower_bound = 0.0 if layer.has_relu else -np.inf
        for start in range(0, activations.shape[1], WIDTH):
            for output_index in range(layer.output_count):
                value = broadcast(weights[layer.bias_offset + output_index])
                row_offset = layer.weight_offset + output_index * layer.input_count
                for input_index in range(layer.input_count):
                    value += weights[row_offset + input_index] * load(activations[layer.input_row + input_index], start)
                # This argument order propagates a NaN, so that divergence is detected.
                store(activations[layer.output_row + output_index], start, maximum(lower_bound, value))
    forward_mixture(mixture, weights, activations)


@jit_inline
def _compute_weight_gradients(layer: Any, workspace: _Workspace) -> None:
    for output_index in range(layer.output_count):
        output_gradients = workspace.gradients[layer.output_row + output_index]
        bias_gradient = broadcast(0.0)
        for start in range(0, len(output_gradients), WIDTH):
            bias_gradient += load(output_gradients, start)
        workspace.weight_gradients[layer.bias_offset + output_index] = reduce_sum(bias_gradient)
        for input_index in range(layer.input_count):
            weight_gradient = broadcast(0.0)
            for start in range(0, len(output_gradients), WIDTH):
                output_gradient = load(output_gradients, start)
                weight_gradient += output_gradient * load(workspace.activations[layer.input_row + input_index], start)
            weight_index = layer.weight_offset + output_index * layer.input_count + input_index
            workspace.weight_gradients[weight_index] = reduce_sum(weight_gradient)


@jit_inline
def _backward_layer(layer: Any, weights: np.ndarray, has_input_relu: bool, workspace: _Workspace) -> None:
    lower_bound = 0.0 if has_input_relu else -np.inf
    for start in range(0, workspace.activations.shape[1], WIDTH):
        for input_index in range(layer.input_count):
            gradient = broadcast(0.0)
            row = layer.input_row + input_index
            for output_index in range(layer.output_count):
                weight = weights[layer.weight_offset + output_index * layer.input_count + input_index]
                gradient += weight * load(workspace.gradients[layer.output_row + output_index], start)
            is_active = load(workspace.activations[row], start) > lower_bound
            store(workspace.gradients[row], start, where(is_active, gradient, 0.0))


@jit_inline
def _select_greedy_actions(q_values: np.ndarray, greedy_actions: np.ndarray) -> None:
    for start in range(0, q_values.shape[1], WIDTH):
        best_action = broadcast(0.0)
        max_q_value = load(q_values[0], start)
        for action in range(1, len(q_values)):
            q_value = load(q_values[action], start)
            best_action = where(q_value > max_q_value, action, best_action)
            max_q_value = maximum(q_value, max_q_value)
        store(greedy_actions, start, best_action)


@jit_inline
def _compute_td_loss(
    options: Any, transitions: Transitions, batch: SampledBatch, mixture: Mixture, q_row: int, workspace: _Workspace
) -> float:
    """Return the importance-weighted TD loss of the Q-values that start at row `q_row`.

    Writes `workspace.td_errors` and `workspace.gradients`. `workspace.next_activations` must hold the target
    network's outputs.
    """
    batch_size = len(batch.first_indices)
    loss = 0.0
    workspace.gradients[q_row : q_row + mixture.action_count] = 0
    for sample in range(batch_size):
        td_target = batch.rewards[sample]
        action_row = q_row + transitions.actions[batch.first_indices[sample]]
        if not transitions.terminated[batch.last_indices[sample]]:
            discount = options.gamma ** batch.step_counts[sample]
            next_action_row = mixture.q_row + int(workspace.next_actions[sample])
            td_target += discount * workspace.next_activations[next_action_row, sample]
        td_error = workspace.activations[action_row, sample] - td_target
        workspace.td_errors[sample] = td_error
        gradient = min(max(td_error, -1.0), 1.0) if options.use_huber_loss else 2 * td_error
        sample_loss = gradient * (td_error - gradient / 2) if options.use_huber_loss else td_error**2
        loss += batch.weights[sample] * sample_loss
        workspace.gradients[action_row, sample] = batch.weights[sample] * gradient / batch_size
    return loss / batch_size


@jit_inline
def _apply_adam_step(options: Any, parameters: FlatParameters, weight_gradients: np.ndarray) -> None:
    """Clip the gradients by their global norm, and update the online network."""
    squared_norm = broadcast(0.0)
    for start in range(0, len(weight_gradients), WIDTH):
        squared_norm += load(weight_gradients, start) * load(weight_gradients, start)
    clip_scale = min(1.0, options.grad_clip / (math.sqrt(reduce_sum(squared_norm)) + 1e-6))
    options.adam_step += 1
    step_size = options.lr / (1 - options.beta_1**options.adam_step)
    bias_correction = 1 / math.sqrt(1 - options.beta_2**options.adam_step)
    for start in range(0, len(weight_gradients), WIDTH):
        gradient = load(weight_gradients, start) * clip_scale
        first = options.beta_1 * load(parameters.first_moment, start) + (1 - options.beta_1) * gradient
        second = options.beta_2 * load(parameters.second_moment, start) + (1 - options.beta_2) * gradient * gradient
        store(parameters.first_moment, start, where(maximum(first, 0.0 - first) > _MIN_ADAM_MOMENT, first, 0.0))
        store(parameters.second_moment, start, where(second > _MIN_ADAM_MOMENT, second, 0.0))
        weight = load(parameters.online, start)
        store(parameters.online, start, weight - step_size * first / (sqrt(second) * bias_correction + options.eps))


@jit_inline
def _polyak_update(tau: float, parameters: FlatParameters) -> None:
    for start in range(0, len(parameters.target), WIDTH):
        average = tau * load(parameters.online, start) + (1 - tau) * load(parameters.target, start)
        store(parameters.target, start, average)


@jit_inline
def _take_gradient_step(
    options: Any,
    layers: np.ndarray,
    mixture: Mixture,
    parameters: FlatParameters,
    transitions: Transitions,
    batch: SampledBatch,
    workspace: _Workspace,
) -> float:
    _load_inputs(mixture, transitions.observations, batch.first_indices, workspace.activations)
    _load_inputs(mixture, transitions.next_observations, batch.last_indices, workspace.next_activations)
    _forward(layers, mixture, parameters.online, workspace.activations)
    _forward(layers, mixture, parameters.online if options.double_q else parameters.target, workspace.next_activations)
    _select_greedy_actions(workspace.next_activations[mixture.q_row :], workspace.next_actions)
    if options.double_q:
        _forward(layers, mixture, parameters.target, workspace.next_activations)
    # A2T's base network has a separate loss. The mixture's comes last, so that its TD errors set the priorities.
    loss = 0.0
    if mixture.kind == ATTENTION:
        loss = _compute_td_loss(options, transitions, batch, mixture, mixture.expert_rows[-1], workspace)
    loss += _compute_td_loss(options, transitions, batch, mixture, mixture.q_row, workspace)
    backward_mixture(mixture, workspace.activations, workspace.gradients, workspace.weight_gradients)
    for index in range(len(layers) - 1, -1, -1):
        if layers[index].is_trainable:
            _compute_weight_gradients(layers[index], workspace)
            # A subnetwork's first layer reads the observations at row 0, which need no gradient.
            if layers[index].input_row:
                _backward_layer(layers[index], parameters.online, layers[index - 1].has_relu, workspace)
    _apply_adam_step(options, parameters, workspace.weight_gradients)
    return loss


@jit_kernel
def run_updates(
    options_array: np.ndarray,
    layers: np.ndarray,
    mixture: Mixture,
    parameters: FlatParameters,
    transitions: Transitions,
    priorities: ReplayPriorities,
    batch: SampledBatch,
    update_target_mask: np.ndarray,
) -> float:
    """Take one gradient step for each entry of `update_target_mask`.

    Args:
        options_array: One record of `OPTIONS_DTYPE`.
        layers: Records of `LAYER_DTYPE`.
        mixture: How the subnetworks' outputs are combined.
        parameters: Updated in place.
        transitions: The replay buffer's contents.
        priorities: The replay buffer's priorities, updated in place.
        batch: A buffer for the minibatches, which determines their size.
        update_target_mask: Shape `(updates,)`. Whether a Polyak update follows each gradient step.

    Returns:
        The mean loss. A loss that is not finite ends the loop before its TD errors reach the priorities.
    """
    options = options_array[0]
    batch_size = len(batch.first_indices)
    padded_size = -(-batch_size // WIDTH) * WIDTH
    buffers = np.zeros((3, mixture.q_row + mixture.action_count, padded_size), np.float32)
    workspace = _Workspace(
        buffers[0],
        buffers[1],
        buffers[2],
        np.zeros_like(parameters.online),
        np.zeros(padded_size, np.float32),
        np.zeros(batch_size),
    )
    mean_loss = 0.0
    for updates_target in update_target_mask:
        sample_batch_into(batch, transitions, priorities, options.priority_beta, options.n_step, options.gamma)
        loss = _take_gradient_step(options, layers, mixture, parameters, transitions, batch, workspace)
        mean_loss += loss / len(update_target_mask)
        if not math.isfinite(mean_loss):
            break
        set_errors(priorities, batch.first_indices, workspace.td_errors)
        if updates_target:
            _polyak_update(options.tau, parameters)
    return mean_loss


@jit_kernel
def compute_q_values(layers: np.ndarray, mixture: Mixture, weights: np.ndarray, observations: np.ndarray) -> np.ndarray:
    """Run the forward pass for acting. For a few dozen rows, torch's overhead is ten times its arithmetic.

    Args:
        layers: Records of `LAYER_DTYPE`.
        mixture: How the subnetworks' outputs are combined.
        weights: The flat parameters.
        observations: Shape `(n, features)`.

    Returns:
        The Q-values, of shape `(n, actions)`.
    """
    row_count = len(observations)
    padded_size = -(-row_count // WIDTH) * WIDTH
    activations = np.zeros((mixture.q_row + mixture.action_count, padded_size), np.float32)
    _load_inputs(mixture, observations, np.arange(row_count), activations)
    _forward(layers, mixture, weights, activations)
    return activations[mixture.q_row :, :row_count].T
