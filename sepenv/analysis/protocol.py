"""The interface through which the analysis reads a sector batch, without importing it."""

from typing import NamedTuple, Protocol

import numpy as np


class Junction(NamedTuple):
    """A point at which two routes cross or merge.

    Attributes:
        first_route: The lower of the two route indices.
        first_nm: The distance of the point along that route.
        second_route: The higher of the two route indices.
        second_nm: The distance of the point along that route.
    """

    first_route: int
    first_nm: float
    second_route: int
    second_nm: float


class TrafficSource(Protocol):
    """The members that `SectorBatch` adds to `BatchEnv` for the pattern detectors."""

    @property
    def junctions(self) -> list[Junction]:
        """Every point at which two routes cross or merge."""

    def get_aircraft_records(self) -> np.ndarray:
        """Return the `AIRCRAFT_DTYPE` records, `[envs, slots]`."""
