"""The record by which a tree identifies the policy that it was distilled from."""

from dataclasses import dataclass

import numpy as np

from cavok.errors import FileFormatError
from cavok.policy.base import Policy

PROBE_COUNT = 48
_MAX_CANDIDATE_COUNT = 4096
# An exported or converted network rounds differently, and one more training iteration changes far more than this.
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class TeacherRecord:
    """A policy's outputs on some observations. Unlike a file checksum, this also identifies a Python function.

    Attributes:
        observations: float32 `[probes, features]`.
        scores: The policy's outputs, float32 `[probes, outputs]`.
    """

    observations: np.ndarray
    scores: np.ndarray

    @classmethod
    def from_policy(cls, policy: Policy, observations: np.ndarray) -> TeacherRecord:
        """Record a policy on at most `PROBE_COUNT` observations.

        Args:
            policy: The teacher.
            observations: The candidates, `[n, features]`. Rare actions are selected as often as frequent ones,
                because two scripts differ only there.

        Returns:
            The record.
        """
        rng = np.random.default_rng(0)
        candidates = observations[rng.permutation(len(observations))[:_MAX_CANDIDATE_COUNT]].astype(np.float32)
        _, groups, group_sizes = np.unique(policy(candidates.copy()).argmax(1), return_inverse=True, return_counts=True)
        probes = candidates[np.argsort(rng.random(len(groups)) * group_sizes[groups])[:PROBE_COUNT]]
        return cls(probes, _compute_finite_scores(policy, probes))

    @classmethod
    def from_arrays(cls, observations: np.ndarray, scores: np.ndarray, num_features: int) -> TeacherRecord:
        """Validate the arrays of a policy file.

        Args:
            observations: The stored observations.
            scores: The stored outputs.
            num_features: The length of the tree's observations.

        Returns:
            The record.

        Raises:
            FileFormatError: If a shape or a value is invalid.
        """
        has_valid_shapes = scores.ndim == 2 and scores.size and observations.shape == (len(scores), num_features)
        if not has_valid_shapes or not all(
            array.dtype == np.float32 and np.isfinite(array).all() for array in (observations, scores)
        ):
            raise FileFormatError(
                f"teacher_observations and teacher_scores must be finite float32 arrays of shapes (n, {num_features}) "
                f"and (n, outputs), not {observations.shape} and {scores.shape}."
            )
        return cls(observations, scores)

    def matches(self, policy: Policy) -> bool:
        """Test whether a policy reproduces the recorded outputs, up to rounding.

        Args:
            policy: Any policy.
        """
        if policy.num_features not in (None, self.observations.shape[1]):
            return False
        scores = _compute_finite_scores(policy, self.observations)
        tolerance = _TOLERANCE * float(np.median(np.abs(self.scores)))
        return scores.shape == self.scores.shape and np.allclose(scores, self.scores, _TOLERANCE, tolerance)


def _compute_finite_scores(policy: Policy, observations: np.ndarray) -> np.ndarray:
    """Call `policy` on a copy, which it may modify. The -inf of a masked action becomes 0, which JSON can store."""
    return np.nan_to_num(policy(observations.copy()), posinf=0, neginf=0).astype(np.float32)
