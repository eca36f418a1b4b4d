"""A proof, in exact rational arithmetic, that rules tile their box and equal their network.

Every float is a rational number, so the rules are checked exactly as they are stored. They were rounded when they
were computed, so the result is a bound that holds at every state and has the magnitude of that rounding.

- No gaps: the tree's cells tile the box by construction, and a rule's inequalities are tests on its cell's path.
- No overlaps: each vertex of a rule, enumerated by cddlib, passes all the tests on that path.
- Equality: each unit has the same sign at all vertices, so the network is affine between them, and equals the
  rule's map at each.
"""

from dataclasses import asdict, dataclass
from fractions import Fraction
from math import lcm
from typing import Any, NamedTuple

import numpy as np

from cavok.env.spaces import get_control_slices
from cavok.errors import CavokError
from cavok.utils.validation import require_extra
from explainers.rules.extraction import as_piecewise_network
from explainers.rules.geometry.polytope import MAX_INPUTS_FOR_VERTICES
from explainers.rules.layers import Layers, PiecewiseNetwork
from explainers.rules.ruleset import RuleSet

TOLERANCE = 1e-8
"""The largest bound that passes: in box widths for overlap, and relative to the largest output for error and regret."""


@dataclass(frozen=True)
class Certificate:
    """The bounds that `certify` proved.

    Attributes:
        rules: The number of rules.
        vertices: The total number of their vertices.
        overlap: The maximum depth to which a rule extends into another, in box widths.
        error: The maximum difference between an output of a rule and of the network, at any state of the rule.
        regret: The maximum amount by which a rule's action scores below the best of that rule's outputs.
        largest_output: The largest absolute output of the network.
        failed: The indices of the rules whose overlap, error or regret exceeds `TOLERANCE`.
    """

    rules: int
    vertices: int
    overlap: float
    error: float
    regret: float
    largest_output: float
    failed: tuple[int, ...]

    @property
    def holds(self) -> bool:
        """Whether every rule passed."""
        return not self.failed

    def to_dict(self) -> dict[str, Any]:
        """Return `holds` and the fields as a dict."""
        return {"holds": self.holds} | asdict(self)

    def sentence(self) -> str:
        """Return a description of the result and its bounds."""
        bounds = (
            f"overlap by at most {self.overlap:.1e} of its width, differ from the network by at most {self.error:.1e}, "
            f"and name an action within {self.regret:.1e} of the best"
        )
        if self.holds:
            return (
                f"Certified in exact arithmetic, from {self.vertices:,} vertices: "
                f"the {self.rules:,} rules cover the box, {bounds}."
            )
        return (
            f"Not certified: {len(self.failed):,} of {self.rules:,} rules fail, the first being rule {self.failed[0]}. "
            f"All that could be proved is that they cover the box, {bounds}."
        )


class _RuleBounds(NamedTuple):
    overlap: float
    error: float
    regret: float
    largest_output: float
    vertex_count: int


class _RationalArray(NamedTuple):
    """A matrix of Python integers over a denominator, which is one integer or one for each column."""

    numerators: np.ndarray
    denominator: Any

    @classmethod
    def from_floats(cls, values: np.ndarray) -> _RationalArray:
        ratios = [value.as_integer_ratio() for value in values.ravel().tolist()]
        # The denominators are powers of two, so the largest is a common multiple.
        common_denominator = max((denominator for _, denominator in ratios), default=1)
        numerators = [numerator * (common_denominator // denominator) for numerator, denominator in ratios]
        return cls(np.array(numerators, object).reshape(values.shape), common_denominator)

    @classmethod
    def from_points(cls, points: list[list[Fraction]]) -> _RationalArray:
        """Return a matrix with one column for each point."""
        denominators = [lcm(*(coordinate.denominator for coordinate in point)) for point in points]
        numerators = [
            [int(coordinate * denominator) for coordinate in point]
            for point, denominator in zip(points, denominators, strict=True)
        ]
        return cls(np.array(numerators, object).T, np.array(denominators, object))

    def evaluate(self, points: _RationalArray) -> _RationalArray:
        """Evaluate each row as an affine function at `points`, `[num_inputs, num_points]`."""
        homogeneous_points = np.vstack([points.numerators, points.denominator])
        return _RationalArray(self.numerators @ homogeneous_points, self.denominator * points.denominator)

    def subtract(self, other: _RationalArray) -> _RationalArray:
        numerators = self.numerators * other.denominator - other.numerators * self.denominator
        return _RationalArray(numerators, self.denominator * other.denominator)

    def multiply(self, other: _RationalArray) -> _RationalArray:
        return _RationalArray(self.numerators * other.numerators, self.denominator * other.denominator)

    def to_floats(self) -> np.ndarray:
        """Round to the nearest floats, which preserves signs and 16 significant digits."""
        return np.asarray(self.numerators / self.denominator, np.float64)


def check_certifiable(num_inputs: int) -> None:
    """Check the preconditions of `certify`, so that a caller can fail before it extracts rules.

    Args:
        num_inputs: The number of inputs of the network.

    Raises:
        MissingExtraError: If cddlib is not installed.
        CavokError: If there are too many inputs to enumerate vertices.
    """
    require_extra("exact")
    if num_inputs > MAX_INPUTS_FOR_VERTICES:
        raise CavokError(
            f"A certificate enumerates vertices, so it supports up to {MAX_INPUTS_FOR_VERTICES} inputs, "
            f"not {num_inputs}."
        )


def compute_exact_vertices(halfspaces: np.ndarray) -> list[list[Fraction]] | None:
    """Enumerate the vertices of a polytope in exact arithmetic.

    Args:
        halfspaces: Rows that mean `row @ (x, 1) <= 0`, `[num_halfspaces, num_inputs + 1]`.

    Returns:
        The coordinates of each vertex, or None if the polytope is unbounded.
    """
    import cdd.gmp

    # cddlib's rows are (b, -A), for the inequalities b - A x >= 0.
    cdd_rows = [[-Fraction(value) for value in (row[-1], *row[:-1])] for row in halfspaces.tolist()]
    matrix = cdd.gmp.matrix_from_array(cdd_rows, rep_type=cdd.RepType.INEQUALITY)
    generators = cdd.gmp.copy_generators(cdd.gmp.polyhedron_from_matrix(matrix)).array
    # A generator that starts with 0 is a ray. If every plane passes through the origin, cddlib returns the rays of
    # the cone and omits its apex.
    if any(not generator[0] for generator in generators):
        return None
    return [list(generator[1:]) for generator in generators]


def certify(rules: RuleSet, network: Any) -> Certificate:
    """Verify rules against a network, independently of the computations that extracted them.

    Args:
        rules: The rules.
        network: The network, as for `extract_rules`.

    Returns:
        The proved bounds. `holds` is True if they are all within `TOLERANCE`.

    Raises:
        MissingExtraError: If cddlib is not installed.
        CavokError: If there are more than 8 inputs, or the network's shape differs from that of the rules.
    """
    check_certifiable(len(rules.box))
    piecewise_network = as_piecewise_network(network, rules.box.low, rules.box.high)
    if piecewise_network.num_outputs != rules.maps.shape[1]:
        raise CavokError(
            f"The rules have {rules.maps.shape[1]} outputs, and the network has {piecewise_network.num_outputs}."
        )
    exact_experts = [
        [_RationalArray.from_floats(layer.affine_matrix) for layer in expert] for expert in piecewise_network.experts
    ]
    bounds = [_compute_rule_bounds(rules, cell, piecewise_network, exact_experts) for cell in range(len(rules))]
    overlaps, errors, regrets, largest_outputs, vertex_counts = np.array(bounds).T
    output_tolerance = TOLERANCE * largest_outputs.max()
    has_failed = (overlaps > TOLERANCE) | (errors > output_tolerance) | (regrets > output_tolerance)
    return Certificate(
        rules=len(rules),
        vertices=int(vertex_counts.sum()),
        overlap=float(overlaps.max()),
        error=float(errors.max()),
        regret=float(regrets.max()),
        largest_output=float(largest_outputs.max()),
        failed=tuple(np.flatnonzero(has_failed).tolist()),
    )


def _compute_rule_bounds(
    rules: RuleSet, cell: int, network: PiecewiseNetwork, exact_experts: list[list[_RationalArray]]
) -> _RuleBounds:
    box = rules.box
    partition = rules.partition
    gate = network.gate
    rule_halfspaces = partition.halfspaces[rules.facets.get_row(cell)]
    vertices = compute_exact_vertices(rule_halfspaces)
    min_overlap = 0.0
    if vertices is None:
        # An inequality is missing, so the rule fails. Its part inside the box still has finite bounds.
        vertices = compute_exact_vertices(np.concatenate([rule_halfspaces, box.faces]))
        min_overlap = 1.0
    if not vertices:
        return _RuleBounds(min_overlap, error=0.0, regret=0.0, largest_output=0.0, vertex_count=0)
    points = _RationalArray.from_points(vertices)

    interior_point = points.to_floats().mean(1).clip(box.low, box.high)
    gate_cell = gate.locate(interior_point[None])[0]
    constraints = np.concatenate(
        [partition.halfspaces[partition.paths.get_row(cell)], gate.halfspaces[gate.paths.get_row(gate_cell)], box.faces]
    )
    norms = np.linalg.norm(constraints[:, :-1] * box.width, axis=1).clip(np.finfo(float).tiny)
    violations = _RationalArray.from_floats(constraints).evaluate(points).to_floats().max(1)

    expert_index = network.expert_indices[gate_cell]
    network_outputs, linearization_errors = _evaluate_linearized(
        network.experts[expert_index], exact_experts[expert_index], points
    )
    rule_outputs = _RationalArray.from_floats(rules.maps[cell]).evaluate(points)
    vertex_errors = np.abs(rule_outputs.subtract(network_outputs).to_floats()).max(1)
    return _RuleBounds(
        overlap=max((violations / norms).max(), min_overlap),
        error=(vertex_errors + linearization_errors).max(),
        regret=_compute_regret(rules, cell, rule_outputs),
        largest_output=np.abs(network_outputs.to_floats()).max(),
        vertex_count=len(vertices),
    )


def _evaluate_linearized(
    layers: Layers, exact_layers: list[_RationalArray], points: _RationalArray
) -> tuple[_RationalArray, np.ndarray]:
    """Evaluate a network at `points` with each unit fixed to its dominant sign.

    Returns:
        The outputs, `[num_outputs, num_points]`, and a bound on their difference from the true network anywhere in
        the convex hull of `points`, `[num_outputs]`.
    """
    activations = points
    error_bounds = np.zeros(len(points.numerators))
    for layer, exact_layer in zip(layers, exact_layers, strict=True):
        preactivations = exact_layer.evaluate(activations)
        values = preactivations.to_floats()
        is_positive = values.max(1) > -values.min(1)
        sign_violations = np.where(is_positive, -values.min(1), values.max(1)).clip(0)
        propagated_errors = max(1.0, abs(layer.slope)) * (np.abs(layer.weight) @ error_bounds)
        error_bounds = propagated_errors + abs(1 - layer.slope) * sign_violations
        slopes = _RationalArray.from_floats(layer.get_activation_slopes(is_positive)[:, None])
        activations = preactivations.multiply(slopes)
    return activations, error_bounds


def _compute_regret(rules: RuleSet, cell: int, scores: _RationalArray) -> float:
    """Return the largest margin by which an output in `scores` exceeds that of the rule's action."""
    if rules.actions is None:
        return 0.0
    control_offsets = np.array([control_slice.start for control_slice in get_control_slices(rules.action_sizes)])
    action_rows = np.repeat(control_offsets + rules.actions[cell], rules.action_sizes)
    margins = _RationalArray(scores.numerators - scores.numerators[action_rows], scores.denominator)
    return float(margins.to_floats().max())
