"""Synthetic policies with known attributions, and the computation of that ground truth."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cavok.env.features import Features
from cavok.networks import NetworkPolicy, TorchPolicy
from cavok.policy.base import Policy
from explainers.bench.protocol import Decisions, get_group_names

_SCORE_STD = 1.5
"""The standard deviation of a score over the observations. Every action is then sometimes best, and none is certain."""
_UNITS_PER_GROUP = 4
_MIXING_UNIT_COUNT = 16
_FINITE_DIFFERENCE_STEP = 0.01
"""In units of a factor's radius."""


class SingleGroupModule(nn.Module):
    """A function that is linear in one of several interchangeable feature groups, plus a linear term of all features.

    The attribute names of its parameters are the tensor names of an exported suite.

    Args:
        columns: The observation columns of each group, `[groups, group_size]`.
        feature_count: The length of an observation.
        action_count: The number of actions.

    Attributes:
        pick: The weights whose highest dot product with a group selects it, `[group_size]`.
        heeded: The weights of the selected group's features, `[group_size, action_count]`.
        hidden: The weights of all features, `[feature_count, action_count]`.
        bias: `[action_count]`.
    """

    def __init__(self, columns: np.ndarray, feature_count: int, action_count: int) -> None:
        super().__init__()
        self.columns = torch.from_numpy(columns)
        self.pick = nn.Parameter(torch.zeros(columns.shape[1]))
        self.heeded = nn.Parameter(torch.zeros(columns.shape[1], action_count))
        self.hidden = nn.Parameter(torch.zeros(feature_count, action_count))
        self.bias = nn.Parameter(torch.zeros(action_count))

    def select_group(self, observations: Tensor) -> Tensor:
        """Extract the features of the selected group.

        Args:
            observations: `[n, feature_count]`.

        Returns:
            `[n, group_size]`.
        """
        groups = observations[:, self.columns]
        return groups[torch.arange(len(groups)), (groups @ self.pick).argmax(1)]

    def forward(self, observations: Tensor) -> Tensor:
        return self.select_group(observations) @ self.heeded + observations @ self.hidden + self.bias


@torch.no_grad()
def create_single_group_policy(
    features: Features,
    observations: np.ndarray,
    action_count: int,
    selector_feature: str,
    active_features: Sequence[str],
    hidden_features: Sequence[str],
) -> Policy:
    """Create a policy that depends on only one of the largest feature groups.

    As an active or hidden feature increases, the first action becomes less probable and the last more probable.

    Args:
        features: The description of an observation's columns.
        observations: Observations `[n, features]` on which the scores are standardized.
        action_count: The number of actions.
        selector_feature: The name of the feature whose largest value selects the group.
        active_features: The names of the selected group's features that the policy uses.
        hidden_features: The labels of further features that the policy uses.

    Returns:
        A policy whose module is a `SingleGroupModule`.
    """
    group_columns = [
        [column for column, feature in enumerate(features) if feature.group == group] for group in features.groups
    ]
    max_group_size = max(map(len, group_columns))
    columns = np.array([indices for indices in group_columns if len(indices) == max_group_size])
    feature_names = [features[column].name for column in columns[0]]
    inputs = torch.from_numpy(observations)
    action_weights = torch.linspace(-_SCORE_STD, _SCORE_STD, action_count)
    module = SingleGroupModule(columns, len(features), action_count)
    module.pick[feature_names.index(selector_feature)] = 1
    for column in map(feature_names.index, active_features):
        module.heeded[column] = action_weights / module.select_group(inputs)[:, column].std()
    for column in map(features.labels.index, hidden_features):
        module.hidden[column] = action_weights / inputs[:, column].std()
    module.bias.copy_(_SCORE_STD / 2 - action_weights.abs() / 2 - module(inputs).mean(0))
    return TorchPolicy(module, [action_count], len(features))


class _LayerSpec(NamedTuple):
    """The initialization of one layer of `create_relu_policy`."""

    weight_scales: np.ndarray | float
    """A multiplier of the random weights. Zero removes a connection."""
    output_std: float
    output_mean: float


def _average_within_classes(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Replace each value by the mean of the values of its class."""
    means: np.ndarray = (np.bincount(classes, values) / np.bincount(classes))[classes]
    return means


@torch.no_grad()
def create_relu_policy(features: Features, observations: np.ndarray, action_count: int, seed: int) -> Policy:
    """Create a random ReLU network that depends on a few feature groups, which differ between observations.

    Each unit of the first layer reads one group and is inactive for most observations. Groups with the same feature
    names share their weights; otherwise the output would be discontinuous where two such groups swap positions.

    Args:
        features: The description of an observation's columns.
        observations: Observations `[n, features]` on which each layer's outputs are standardized.
        action_count: The number of actions.
        seed: The seed of the weights.

    Returns:
        A policy with two hidden layers.
    """
    rng = np.random.default_rng(seed)
    feature_groups = np.array(get_group_names(features))
    feature_names = np.array([feature.name for feature in features])
    signatures = {group: ",".join(feature_names[feature_groups == group]) for group in feature_groups}
    units = [(group, unit_index) for group in signatures for unit_index in range(_UNITS_PER_GROUP)]

    # In each layer, starting with the input, the units that have equal keys share their weights.
    sharing_keys = (
        [f"{signatures[group]} {name}" for group, name in zip(feature_groups, feature_names, strict=True)],
        [f"{signatures[group]} {unit_index}" for group, unit_index in units],
        range(_MIXING_UNIT_COUNT),
        range(action_count),
    )
    unit_classes = [np.unique(keys, return_inverse=True)[1] for keys in sharing_keys]
    is_connected = np.array([feature_groups == group for group, _ in units])
    input_stds = _average_within_classes(observations.std(0), unit_classes[0])
    input_scales = np.divide(is_connected, input_stds, out=np.zeros(is_connected.shape), where=input_stds > 1e-3)
    layer_specs = [
        _LayerSpec(input_scales, output_std=1, output_mean=-0.6),
        _LayerSpec(1, output_std=1, output_mean=0.3),
        _LayerSpec(1, output_std=_SCORE_STD, output_mean=0),
    ]

    policy = NetworkPolicy({"type": "mlp", "hidden": [len(units), _MIXING_UNIT_COUNT]}, [action_count], len(features))
    layers = [layer for layer in policy.module.modules() if isinstance(layer, nn.Linear)]
    activations = observations.astype(float)
    for layer, (input_classes, output_classes), spec in zip(layers, pairwise(unit_classes), layer_specs, strict=True):
        weight = rng.normal(size=layer.weight.shape)[np.ix_(output_classes, input_classes)] * spec.weight_scales
        output_stds = _average_within_classes((activations @ weight.T).std(0), output_classes)
        weight *= spec.output_std / np.maximum(output_stds, 1e-6)[:, None]
        bias = spec.output_mean - _average_within_classes((activations @ weight.T).mean(0), output_classes)
        layer.weight.copy_(torch.from_numpy(weight))
        layer.bias.copy_(torch.from_numpy(bias))
        activations = np.maximum(activations @ weight.T + bias, 0)
    return policy


def compute_true_gradient(policy: Policy, decisions: Decisions) -> np.ndarray:
    """Compute the exact gradient of each selected action's probability with respect to the observation.

    Args:
        policy: A policy whose module is a `SingleGroupModule` or a ReLU network.
        decisions: The `n` decisions.

    Returns:
        The gradients, `[n, features]`.
    """
    from explainers.rules import rule_around

    observations = decisions.observations
    if isinstance(policy.module, SingleGroupModule):
        jacobian = torch.autograd.functional.jacobian(
            lambda inputs: policy.module(inputs).sum(0), torch.tensor(observations)
        )
        score_gradients = jacobian.transpose(0, 1).double().numpy()
    else:
        score_gradients = np.array([rule_around(policy.module, row, row - 1, row + 1).weight for row in observations])
    probabilities = policy.probabilities(observations)
    one_hot_actions = np.eye(probabilities.shape[1])[decisions.actions]
    softmax_gradients = (probabilities * one_hot_actions).sum(1)[:, None] * (one_hot_actions - probabilities)
    gradient: np.ndarray = np.einsum("na,naf->nf", softmax_gradients, score_gradients)
    return gradient


def convert_gradient_to_factors(gradient: np.ndarray, decisions: Decisions) -> np.ndarray:
    """Convert a gradient with respect to features to one with respect to factors, by central differences.

    Args:
        gradient: The gradient, `[n, features]`.
        decisions: The `n` decisions.

    Returns:
        The change for one radius of each factor, `[n, factors]`.
    """
    offsets = np.eye(len(decisions.factor_groups)) * _FINITE_DIFFERENCE_STEP
    upper_values = decisions.nearby(offsets)
    lower_values = decisions.nearby(-offsets)
    step_sizes = np.einsum("nkk->nk", upper_values - lower_values) / decisions.stack_factor_attribute("radius")
    changes = np.einsum("nkf,nf->nk", decisions.observe(upper_values) - decisions.observe(lower_values), gradient)
    return np.divide(changes, step_sizes, out=np.zeros(step_sizes.shape), where=step_sizes > 0)
