"""Linearly estimated gradients (LEG): a linear fit to a policy's outputs around one decision."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from cavok.env.features import Factors
from cavok.env.spaces import get_default_action_names
from cavok.errors import CavokError, UnknownNameError
from cavok.evaluation.determinism import check_deterministic_on
from cavok.policy.basic import convert_outputs_to_array
from cavok.utils.validation import validate_int
from explainers.saliency.result import Saliency

METHODS = ("least-squares", "equation-1")
MAX_SAMPLES = 1_000_000
_MIN_RADIUS_FRACTION = 1e-3
"""With a smaller fraction of a factor's radius, rounding the observation to float32 would dominate the gradient."""


class _Design(NamedTuple):
    """The perturbations, and the parts of the regression that depend only on them.

    Attributes:
        offsets: `[1 + samples, factors]` in [-1, 1]. The first row is 0, for the decision itself.
        matrix: `[samples, 1 + factors]`, the design matrix with an intercept column.
        pseudoinverse: `[1 + factors, samples]`, from outputs to coefficients.
        variance_weights: `[1 + factors, samples]`, from squared residuals to the coefficients' HC2 variances.
    """

    offsets: np.ndarray
    matrix: np.ndarray
    pseudoinverse: np.ndarray
    variance_weights: np.ndarray


@lru_cache(maxsize=16)
def _build_design(sample_count: int, factor_count: int, seed: int) -> _Design:
    """Build a design. Decisions share it through the cache, which reduces each fit to a matrix product."""
    offsets = np.random.default_rng(seed).uniform(-1, 1, (sample_count + 1, factor_count))
    offsets[0] = 0
    matrix = np.column_stack([np.ones(sample_count), offsets[1:]])
    pseudoinverse = np.linalg.inv(matrix.T @ matrix) @ matrix.T
    leverage = np.einsum("ij,ji->i", matrix, pseudoinverse)
    return _Design(offsets, matrix, pseudoinverse, pseudoinverse**2 / (1 - leverage))


def _estimate_by_least_squares(design: _Design, output_changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients per unit offset and their variances, both `[factors, actions]`."""
    coefficients = design.pseudoinverse @ output_changes
    # HC2 variances remain valid when the policy is less linear in some directions than in others.
    variances = design.variance_weights @ (output_changes - design.matrix @ coefficients) ** 2
    return coefficients[1:], variances[1:]


def _estimate_by_equation_1(design: _Design, output_changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the paper's estimate of the gradients per unit offset and their variances, both `[factors, actions]`."""
    sample_count = len(output_changes)
    weights = design.offsets[1:].T * 3  # A uniform offset has the variance 1/3.
    gradients = weights @ output_changes / sample_count
    second_moments = weights**2 @ output_changes**2 / sample_count
    return gradients, np.maximum(second_moments - gradients**2, 0) / (sample_count - 1)


def _compute_outputs(policy: Callable[[np.ndarray], Any], observations: np.ndarray) -> np.ndarray:
    """Return float64 `[n, outputs]`: a policy's probabilities or clipped mean action, or a function's outputs."""
    continuous_actions = getattr(policy, "continuous_actions", None)
    if continuous_actions is not None:
        actions: np.ndarray = continuous_actions.clip(policy(observations))
        return actions
    outputs = getattr(policy, "probabilities", policy)(observations)
    return convert_outputs_to_array(outputs).astype(np.float64, copy=False)


def leg(
    policy: Callable[[np.ndarray], Any],
    factors: Factors,
    *,
    samples: int = 1000,
    seed: int = 0,
    method: str = "least-squares",
) -> Saliency:
    """Estimate the gradient of each action's probability, or of a continuous action, with respect to each factor.

    Factors are perturbed uniformly and symmetrically within their `radius`, or less near the end of a valid range.

    Args:
        policy: A deterministic `Policy`, whose `probabilities` or clipped mean action are differentiated, or any
            function from observations `[n, features]` to `[n, actions]`, whose outputs are.
        factors: The factors of the decision.
        samples: The number of perturbed states, from `2 * factors + 2` to `MAX_SAMPLES`.
        seed: The seed of the perturbations.
        method: "least-squares", or "equation-1" for the paper's estimator, which is noisier: it is not exact even
            on a linear function.

    Returns:
        The saliency.

    Raises:
        CavokError: If an argument is invalid, or the policy is not deterministic or has non-finite outputs.
    """
    if method not in METHODS:
        raise UnknownNameError("method", method, METHODS)
    factor_count = len(factors.values)
    sample_count = validate_int("samples", samples, 2 * factor_count + 2, MAX_SAMPLES)
    design = _build_design(sample_count, factor_count, validate_int("seed", seed, 0))
    radius = np.minimum(factors.radius, np.minimum(factors.values - factors.low, factors.high - factors.values))
    radius = np.where(radius > _MIN_RADIUS_FRACTION * factors.radius, radius, 0.0)
    observations = factors.observe(factors.values + design.offsets * radius)
    outputs = _compute_outputs(policy, observations)
    if outputs.ndim != 2 or len(outputs) != sample_count + 1 or not np.isfinite(outputs).all():
        raise CavokError(f"LEG needs finite outputs [n, actions] from the policy; it got the shape {outputs.shape}.")
    output_changes = outputs[1:] - outputs[0]
    check_deterministic_on(policy, observations, "Saliency")
    estimate_gradients = _estimate_by_least_squares if method == "least-squares" else _estimate_by_equation_1
    gradients, variances = estimate_gradients(design, output_changes)
    inverse_radius = np.divide(1, radius, out=np.zeros(factor_count), where=radius > 0)
    return Saliency(
        factors=factors,
        gradient=gradients.T * inverse_radius,
        standard_error=np.sqrt(variances).T * inverse_radius,
        radius=radius,
        outputs=outputs[0].copy(),
        action_names=getattr(policy, "action_names", None) or get_default_action_names(outputs.shape[1]),
        action_sizes=getattr(policy, "action_sizes", outputs.shape[1:]),
        continuous_actions=getattr(policy, "continuous_actions", None),
        compute_outputs=partial(_compute_outputs, policy),
    )
