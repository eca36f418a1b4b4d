"""PoWSA's weighting: a factor that is 1 at a weak area and decays exponentially with the distance from it."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cavok.errors import CavokError
from cavok.jit.decorators import jit_kernel
from explainers.fusion.records import read_record
from explainers.fusion.weak_areas import WeakAreas
from explainers.rules.geometry.box import Box
from explainers.rules.geometry.partition import Partition, find_cells

CenterMethod = Literal["volume", "visits"]
REPLAY_KAPPA = 0.25
EXPLORATION_KAPPA = 0.5
MAX_KAPPA = 200.0
# The factor is 1 within this fraction of the box's diagonal: the paper's 5 m in an 80 m square.
_MIN_RELATIVE_DISTANCE = 5 / (80 * math.sqrt(2))
# States are processed in blocks of this size, so that the inner loops vectorize.
_BLOCK_SIZE = 128


@jit_kernel
def _compute_factors(
    states: np.ndarray, low: np.ndarray, width: np.ndarray, normalized_centers: np.ndarray, kappa: float
) -> np.ndarray:
    """Return exp(-κ max(0, d - d_min) / (d_max - d_min)), for the distance d to the nearest center in the unit box."""
    num_inputs = len(low)
    diagonal = math.sqrt(num_inputs)
    factors = np.empty(len(states))
    normalized_states = np.empty((num_inputs, _BLOCK_SIZE))
    squared_distances = np.empty(_BLOCK_SIZE)
    min_squared_distances = np.empty(_BLOCK_SIZE)
    for start in range(0, len(states), _BLOCK_SIZE):
        row_count = min(_BLOCK_SIZE, len(states) - start)
        for axis in range(num_inputs):
            for row in range(row_count):
                normalized_states[axis, row] = (states[start + row, axis] - low[axis]) / width[axis]
        min_squared_distances[:] = diagonal**2
        for center_index in range(len(normalized_centers)):
            squared_distances[:] = 0.0
            for axis in range(num_inputs):
                coordinate = normalized_centers[center_index, axis]
                for row in range(row_count):
                    squared_distances[row] += (normalized_states[axis, row] - coordinate) ** 2
            for row in range(row_count):
                min_squared_distances[row] = min(min_squared_distances[row], squared_distances[row])
        for row in range(row_count):
            excess_distance = max(0.0, math.sqrt(min_squared_distances[row]) / diagonal - _MIN_RELATIVE_DISTANCE)
            factors[start + row] = math.exp(-kappa * excess_distance / (1 - _MIN_RELATIVE_DISTANCE))
    return factors


def validate_kappa(kappa: Any) -> float:
    """Validate a decay rate.

    Args:
        kappa: The value to validate.

    Returns:
        `kappa` as a float.

    Raises:
        CavokError: If `kappa` is not a number from 0 to `MAX_KAPPA`.
    """
    if isinstance(kappa, bool) or not isinstance(kappa, int | float) or not 0 <= kappa <= MAX_KAPPA:
        raise CavokError(f"kappa must be a number from 0 to {MAX_KAPPA:g}, not {kappa!r}.")
    return float(kappa)


# Few cells are ever visited, so each centroid is computed on first use.
@lru_cache(maxsize=2**14)
def _compute_centroid(partition: Partition, cell: int) -> np.ndarray:
    return partition.get_polytope(cell).centroid


class Weighting:
    """PoWSA's factors for the weak areas of a box. Without weak areas, every factor is 1.

    Args:
        low: The lower bound of the box: one number, or one for each input.
        high: The upper bound of the box: one number, or one for each input.
        centres: The center of each weak area, `[num_areas, num_inputs]`. The name is the key in `fusion.json`.
        partition: If set, exploration factors use the centroid of a state's cell instead of the state, as in the paper.

    Raises:
        CavokError: If the bounds are invalid, or a center is outside the box.
    """

    def __init__(self, low: Any, high: Any, centres: Any, partition: Partition | None = None) -> None:
        num_inputs = max(np.size(low), np.size(high), np.shape(centres)[-1])
        self.box = Box.from_bounds(low, high, num_inputs)
        self.partition = partition
        self.centres = self.box.validate_states(centres) if len(centres) else np.empty((0, num_inputs))
        self._box_width = self.box.width
        self._normalized_centers = self.box.normalize(self.centres)
        # For each kappa, the factor of each cell, or 0 if it has not been computed.
        self._cell_factors: dict[float, np.ndarray] = {}

    @classmethod
    def from_weak_areas(cls, weak_areas: WeakAreas, center_method: CenterMethod = "visits") -> Weighting:
        """Create the weighting of some weak areas.

        Args:
            weak_areas: The weak areas.
            center_method: "volume" centers an area on its polytope's centroid. "visits" centers it on the mean of its
                states that preceded a failure.

        Returns:
            The weighting.
        """
        partition = weak_areas.partition
        box = partition.box
        if center_method == "visits":
            return cls(box.low, box.high, weak_areas.mean_states[weak_areas.is_weak])
        centroids = [_compute_centroid(partition, cell) for cell in weak_areas.visited_cells[weak_areas.is_weak]]
        return cls(box.low, box.high, np.reshape(centroids, (-1, len(box))), partition)

    @classmethod
    def from_dict(cls, content: Any) -> Weighting:
        """Parse the result of `to_dict`.

        Args:
            content: A mapping with the keys "low", "high" and "centres".

        Returns:
            The weighting.

        Raises:
            CavokError: If a key is missing or its value is invalid.
        """
        try:
            return cls(content["low"], content["high"], np.array(content["centres"], np.float64))
        except CavokError:
            # It is a ValueError, and its message is more specific than the one below.
            raise
        except KeyError, TypeError, ValueError, IndexError:
            raise CavokError(
                "Weak areas must be a mapping with low and high (the bounds of the states) and centres (a list of "
                f"states), not {content!r:.80}."
            ) from None

    @classmethod
    def from_file(cls, path: Path) -> Weighting:
        """Read the weak areas of a saved fusion.

        Args:
            path: The `fusion.json` file.

        Returns:
            The weighting.

        Raises:
            CavokError: If the file cannot be read, or is not a fusion record.
        """
        return cls.from_dict(read_record(path, "fusion").get("weak_areas"))

    def compute_replay_factors(self, states: np.ndarray, kappa: float) -> np.ndarray:
        """Compute the factors that multiply replay priorities.

        Args:
            states: The states, `[n, num_inputs]`.
            kappa: The decay rate.

        Returns:
            The factors, in (0, 1], `[n]`.

        Raises:
            CavokError: If `states` has another shape.
        """
        if states.ndim != 2 or states.shape[1] != len(self.box):
            raise CavokError(f"These weak areas are for states [n, {len(self.box)}], not {states.shape}.")
        if not len(self.centres):
            return np.ones(len(states))
        return _compute_factors(states, self.box.low, self._box_width, self._normalized_centers, kappa)

    def compute_exploration_factors(self, states: np.ndarray, kappa: float) -> np.ndarray:
        """Compute the factors that multiply the probability of a random action.

        Args:
            states: The states, `[n, num_inputs]`.
            kappa: The decay rate.

        Returns:
            The factors, in (0, 1], `[n]`.

        Raises:
            CavokError: If `states` has another shape.
        """
        partition = self.partition
        if partition is None or states.shape[1:] != (len(self.box),):
            return self.compute_replay_factors(states, kappa)
        if kappa not in self._cell_factors:
            self._cell_factors[kappa] = np.zeros(len(partition))
        cell_factors = self._cell_factors[kappa]
        cell_indices = find_cells(partition.planes, partition.children, states)
        if not cell_factors[cell_indices].all():
            new_cells = np.unique(cell_indices[cell_factors[cell_indices] == 0])
            centroids = np.array([_compute_centroid(partition, cell) for cell in new_cells])
            cell_factors[new_cells] = self.compute_replay_factors(centroids, kappa)
        return np.asarray(cell_factors[cell_indices])

    def to_dict(self) -> dict[str, Any]:
        """Return the box and the centers as JSON-serializable values."""
        return {"low": self.box.low.tolist(), "high": self.box.high.tolist(), "centres": self.centres.tolist()}
