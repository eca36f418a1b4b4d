"""shap's KernelExplainer as an attributor. Copy this file to adapt an explainer of NumPy functions."""

import numpy as np

from cavok import Policy
from explainers.bench import Decisions, NotApplicable

try:
    import shap
except ModuleNotFoundError:
    raise NotApplicable('This explainer needs shap: pip install ".[bench]"') from None

SAMPLE_COUNT = 300
BACKGROUND_SIZE = 8


def attribute_with_kernel_explainer(policy: Policy, decisions: Decisions) -> np.ndarray:
    """Attribute each decision with Kernel SHAP over individual features.

    Args:
        policy: The policy to explain.
        decisions: The `n` decisions to explain.

    Returns:
        The Shapley values for the selected action's probability, `[n, features]`.
    """
    explainer = shap.KernelExplainer(policy.probabilities, decisions.background[:BACKGROUND_SIZE])
    shapley_values = explainer.shap_values(decisions.observations, nsamples=SAMPLE_COUNT, l1_reg=False, silent=True)
    return np.asarray(shapley_values[np.arange(len(decisions)), :, decisions.actions])
