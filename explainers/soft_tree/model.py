"""The soft decision tree of Frosst and Hinton (2017), which learns a tree's splits by gradient descent.

Nodes are stored level by level. In a level of m nodes, node i has the children i (no) and m + i (yes) of the next
level. The logits of all nodes are one matrix product. The backward pass is written by hand, because automatic
differentiation costs several times the arithmetic for a model this small.
"""

from typing import Any, NamedTuple

import numpy as np

from cavok.errors import CavokError
from cavok.jit.decorators import jit_kernel

_BALANCE_PENALTY_WEIGHT = 0.02
_BATCH_NORM_MOMENTUM = 0.1
_BATCH_NORM_EPSILON = 1e-5
_MASS_EPSILON = 1e-6


class Splits(NamedTuple):
    """The linear splits of a binary tree. A sample goes to the yes child if `weights @ sample > threshold`.

    Attributes:
        children: The no and yes child of each node, or -1 at a leaf, `[num_nodes, 2]`.
        weights: The weights of each split, `[num_nodes, num_inputs]`.
        thresholds: The threshold of each split, `[num_nodes]`.
    """

    children: np.ndarray
    weights: np.ndarray
    thresholds: np.ndarray


@jit_kernel
def _compute_path_probabilities(tanh_logits: np.ndarray, path_probabilities: np.ndarray) -> None:
    """Write the probability that each sample reaches each node to `path_probabilities`, `[num_nodes, batch_size]`.

    `tanh_logits`, `[num_splits, batch_size]`, holds tanh(logit / 2), which equals 2 P(yes) - 1.
    """
    path_probabilities[0] = 1
    level_size = 1
    while level_size <= len(tanh_logits):
        for node in range(level_size - 1, 2 * level_size - 1):
            node_tanh = tanh_logits[node]
            node_probabilities = path_probabilities[node]
            no_probabilities = path_probabilities[node + level_size]
            yes_probabilities = path_probabilities[node + 2 * level_size]
            for sample in range(len(node_tanh)):
                half = np.float32(0.5) * node_probabilities[sample]
                difference = half * node_tanh[sample]
                no_probabilities[sample] = half - difference
                yes_probabilities[sample] = half + difference
        level_size *= 2


@jit_kernel
def _backward_splits(tanh_logits: np.ndarray, path_probabilities: np.ndarray, leaf_costs: np.ndarray) -> None:
    """Overwrite `tanh_logits` with the gradient of the loss with respect to each logit.

    `leaf_costs`, `[num_leaves, batch_size]`, holds each sample's cost at each leaf, and is overwritten.
    """
    level_size = len(leaf_costs) // 2
    while level_size:
        for index in range(level_size):
            node_tanh = tanh_logits[level_size - 1 + index]
            node_probabilities = path_probabilities[level_size - 1 + index]
            no_costs = leaf_costs[index]
            yes_costs = leaf_costs[index + level_size]
            for sample in range(len(node_tanh)):
                cost_difference = yes_costs[sample] - no_costs[sample]
                tanh = node_tanh[sample]
                # The node's expected cost replaces its no child's, where the level above reads it.
                no_costs[sample] += np.float32(0.5) * (np.float32(1) + tanh) * cost_difference
                sigmoid_gradient = np.float32(0.25) * (np.float32(1) - tanh * tanh)
                node_tanh[sample] = sigmoid_gradient * node_probabilities[sample] * cost_difference
        level_size //= 2


@jit_kernel
def _compute_balance_penalty_gradient(leaf_masses: np.ndarray) -> np.ndarray:
    """Return the gradient of the balance penalty with respect to `leaf_masses`, `[num_leaves]`.

    The penalty is -log(p (1 - p)), where p is the fraction of a node's mass that goes to its yes child. It is
    averaged over each level, and its weight halves with each level of depth.
    """
    gradient = np.zeros(len(leaf_masses), np.float32)
    masses = leaf_masses.astype(np.float64) + _MASS_EPSILON
    while len(masses) > 1:
        level_size = len(masses) // 2
        parent_masses = masses[:level_size] + masses[level_size:]
        level_weight = _BALANCE_PENALTY_WEIGHT / (2 * level_size * level_size)
        for leaf in range(len(gradient)):
            gradient[leaf] -= level_weight * (
                1 / masses[leaf % (2 * level_size)] - 2 / parent_masses[leaf % level_size]
            )
        masses = parent_masses
    return gradient


@jit_kernel
def _copy_batch(samples: np.ndarray, normalize: bool, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Copy `samples` to the leading columns of `output`, standardized if `normalize`. Return the mean and variance."""
    batch_size, num_inputs = samples.shape
    mean = np.zeros(num_inputs)
    variance = np.zeros(num_inputs)
    for row in range(batch_size):
        for column in range(num_inputs):
            mean[column] += samples[row, column]
    mean /= batch_size
    for row in range(batch_size):
        for column in range(num_inputs):
            variance[column] += (samples[row, column] - mean[column]) ** 2
    variance /= batch_size
    shift = mean if normalize else np.zeros(num_inputs)
    scale = 1 / np.sqrt(variance + _BATCH_NORM_EPSILON) if normalize else np.ones(num_inputs)
    for row in range(batch_size):
        for column in range(num_inputs):
            output[row, column] = (samples[row, column] - shift[column]) * scale[column]
    return mean, variance


class SoftTree:
    """A complete binary tree in which each node routes a sample to both children, with sigmoid probabilities.

    Args:
        num_inputs: The number of inputs.
        num_actions: The number of actions.
        depth: The number of splits on each path.
        batch_norm: Whether to standardize each batch of inputs.
        rng: The generator that initializes the parameters.

    Attributes:
        parameters: All parameters as one flat float32 array.
        split_parameters: A view of `parameters`: each split's weights and bias, `[num_splits, num_inputs + 1]`.
        leaf_logits: A view of `parameters`: each leaf's action logits, `[num_leaves, num_actions]`.
    """

    def __init__(
        self, num_inputs: int, num_actions: int, depth: int, batch_norm: bool, rng: np.random.Generator
    ) -> None:
        self.depth = depth
        self.batch_norm = batch_norm
        self._split_shape = (2**depth - 1, num_inputs + 1)
        self._leaf_shape = (2**depth, num_actions)
        num_parameters = np.prod(self._split_shape) + np.prod(self._leaf_shape)
        self.parameters = rng.normal(0, 0.3, num_parameters).astype(np.float32)
        self.split_parameters, self.leaf_logits = self.unflatten_parameters(self.parameters)
        self.split_parameters *= np.append(np.full(num_inputs, num_inputs**-0.5), 0)
        self._running_mean = np.zeros(num_inputs)
        self._running_variance = np.ones(num_inputs)
        self._batch_count = 0
        self._workspace: list[np.ndarray] = []

    def unflatten_parameters(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split a flat parameter vector into its two matrices.

        Args:
            parameters: An array with the layout of `self.parameters`.

        Returns:
            Views with the shapes of `split_parameters` and `leaf_logits`.
        """
        offset = self._split_shape[0] * self._split_shape[1]
        return parameters[:offset].reshape(self._split_shape), parameters[offset:].reshape(self._leaf_shape)

    def compute_gradient(self, samples: np.ndarray, actions: np.ndarray, inverse_temperature: float) -> np.ndarray:
        """Compute the gradient of the loss on one batch, and update the running statistics.

        The loss is each leaf's cross-entropy weighted by its path probability, plus a penalty on unbalanced splits.

        Args:
            samples: The tree's inputs, `[batch_size, num_inputs]`.
            actions: The target actions, `[batch_size]`.
            inverse_temperature: The factor that multiplies each split's logit.

        Returns:
            The gradient with respect to `parameters`, `[num_parameters]`.
        """
        batch_size = len(samples)
        num_splits = len(self.split_parameters)
        inputs, tanh_logits, path_probabilities, leaf_costs = self._get_workspace(batch_size)
        self._update_running_statistics(*_copy_batch(samples, self.batch_norm, inputs))
        targets = np.eye(self.leaf_logits.shape[1], dtype=np.float32).take(actions, 0)
        np.matmul(self.split_parameters * (inverse_temperature / 2), inputs.T, out=tanh_logits)
        np.tanh(tanh_logits, out=tanh_logits)
        _compute_path_probabilities(tanh_logits, path_probabilities)

        action_masses = path_probabilities[num_splits:] @ targets
        leaf_masses = action_masses.sum(1)
        log_probabilities = self.leaf_logits - np.logaddexp.reduce(self.leaf_logits, 1, keepdims=True)
        action_costs = _compute_balance_penalty_gradient(leaf_masses)[:, None] - log_probabilities / batch_size
        np.matmul(action_costs, targets.T, out=leaf_costs)
        _backward_splits(tanh_logits, path_probabilities, leaf_costs)
        logit_gradients = tanh_logits
        leaf_gradients = (leaf_masses[:, None] * np.exp(log_probabilities) - action_masses) / batch_size
        return np.append(logit_gradients @ inputs * inverse_temperature, leaf_gradients)

    def get_splits(self) -> Splits:
        """Return the hard splits on unnormalized inputs, with the batch normalization folded into them."""
        weights = self.split_parameters[:, :-1].astype(np.float64)
        biases = self.split_parameters[:, -1].astype(np.float64)
        if self.batch_norm:
            weights /= np.sqrt(self._running_variance + _BATCH_NORM_EPSILON)
            biases -= weights @ self._running_mean
        num_leaves = len(self.leaf_logits)
        children = np.full((len(weights) + num_leaves, 2), -1)
        for level in range(self.depth):
            nodes = np.arange(2**level) + 2**level - 1
            children[nodes] = np.column_stack([nodes + 2**level, nodes + 2 ** (level + 1)])
        return Splits(children, np.pad(weights, ((0, num_leaves), (0, 0))), np.pad(-biases, (0, num_leaves)))

    def get_state(self) -> dict[str, Any]:
        """Return copies of the parameters and of the running statistics."""
        return {
            "parameters": self.parameters.copy(),
            "running_mean": self._running_mean.copy(),
            "running_variance": self._running_variance.copy(),
            "batch_count": self._batch_count,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the parameters and the running statistics.

        Args:
            state: The result of `get_state`.

        Raises:
            CavokError: If `state` is of a tree with another depth, number of inputs or number of actions.
        """
        shapes = (np.shape(state["parameters"]), np.shape(state["running_mean"]))
        expected_shapes = (self.parameters.shape, self._running_mean.shape)
        if shapes != expected_shapes:
            raise CavokError(
                f"The soft tree's saved parameters and running mean have shapes {shapes}; expected {expected_shapes}."
            )
        # Assign in place, because `split_parameters` and `leaf_logits` are views.
        self.parameters[:] = state["parameters"]
        self._running_mean[:] = state["running_mean"]
        self._running_variance[:] = state["running_variance"]
        self._batch_count = int(state["batch_count"])

    def _get_workspace(self, batch_size: int) -> list[np.ndarray]:
        if not self._workspace or len(self._workspace[0]) != batch_size:
            num_splits, num_columns = self._split_shape
            shapes = [
                (batch_size, num_columns),
                (num_splits, batch_size),
                (2 * num_splits + 1, batch_size),
                (num_splits + 1, batch_size),
            ]
            # The last column of the inputs is never overwritten: it is the constant 1 that multiplies the bias.
            self._workspace = [np.ones(shape, np.float32) for shape in shapes]
        return self._workspace

    def _update_running_statistics(self, mean: np.ndarray, variance: np.ndarray) -> None:
        self._batch_count += 1
        momentum = max(_BATCH_NORM_MOMENTUM, 1 / self._batch_count)
        self._running_mean += momentum * (mean - self._running_mean)
        self._running_variance += momentum * (variance - self._running_variance)
