"""Captum's explainers as attributors. Copy this file to adapt an explainer of torch functions."""

import torch

from cavok import Policy
from explainers.bench import Decisions, NotApplicable

try:
    from captum.attr import IntegratedGradients, KernelShap
except ModuleNotFoundError:
    raise NotApplicable('This explainer needs captum: pip install ".[bench]"') from None

SAMPLE_COUNT = 200


def attribute_with_integrated_gradients(policy: Policy, decisions: Decisions) -> torch.Tensor:
    """Attribute each decision with integrated gradients, starting from the mean observation.

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        Scores `[n, features]`.

    Raises:
        NotApplicable: If `policy` has no torch module.
    """
    if policy.module is None:
        raise NotApplicable("The policy must have a torch module.")
    explainer = IntegratedGradients(lambda observations: policy.module(observations).softmax(1))
    inputs = torch.tensor(decisions.observations)
    baseline = torch.tensor(decisions.baseline)[None]
    scores: torch.Tensor = explainer.attribute(inputs, baseline, target=torch.tensor(decisions.actions))
    return scores


def attribute_with_kernel_shap(policy: Policy, decisions: Decisions) -> torch.Tensor:
    """Attribute each decision with Kernel SHAP over groups. A group's value is divided equally among its features.

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        Scores `[n, features]`.
    """
    explainer = KernelShap(lambda inputs: torch.tensor(policy.probabilities(inputs.numpy()), dtype=torch.float32))
    group_indices = torch.tensor(decisions.feature_groups)[None]
    baseline = torch.tensor(decisions.baseline)[None]
    options = {"feature_mask": group_indices, "n_samples": SAMPLE_COUNT, "perturbations_per_eval": SAMPLE_COUNT}
    shapley_values = [
        explainer.attribute(torch.tensor(observation)[None], baseline, target=int(action), **options)
        for observation, action in zip(decisions.observations, decisions.actions, strict=True)
    ]
    return torch.cat(shapley_values) / group_indices[0].bincount()[group_indices]
